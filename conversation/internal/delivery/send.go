package delivery

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
)

const (
	// progressInterval keeps frequent progress updates from using up a channel's rate limit.
	progressInterval = 2 * time.Second
	// maxPartCount is the most parts that one message is posted in. A longer one is a preview and a file.
	maxPartCount = 15
)

// RunPost takes the next step of p: it checks the audience, then posts, edits or searches.
func (o *Outbox) RunPost(p *Post) {
	surface, isShared := o.tx.Config.Surfaces[p.Surface.App()], p.To == ""
	_, canFind := surface.(chat.Finder)
	switch {
	case surface == nil || isShared && !o.tx.Room.HasSurface(p.Surface) || p.Cancelled && (p.AttemptedAt.IsZero() || !canFind):
		o.finishPost(p)
	case o.hasTimedOut(p):
		o.DeadLetter(p, errors.New("it failed for 24 hours: "+cmp.Or(p.Error, &feed.ActiveError{Reason: "the platform kept throttling it"}).Reason))
	case isShared && !p.IsPauseNotice && !o.audience.IsApproved(p.Surface, &p.Task):
	case !isShared && !p.IsRejection && !o.audience.IsRoleKnown(p.To, &p.Task):
	case o.getLimiter(p.Surface).acquireSlot(p):
		if o.startCall(p, surface); !p.IsBusy {
			o.getLimiter(p.Surface).releaseSlot()
		}
	}
}

func (o *Outbox) getLimiter(key chat.SurfaceKey) *limiter {
	if o.limiters[key] == nil {
		maputil.Set(&o.limiters, key, &limiter{tx: o.tx})
	}
	return o.limiters[key]
}

func (o *Outbox) startCall(p *Post, surface chat.Surface) {
	card := o.topics.GetCard(p.Card)
	content, isVisible := o.buildPost(p, card)
	if !isVisible {
		o.finishPost(p)
		return
	}
	if !o.resolveDestination(p, &content) {
		return
	}
	var receipt chat.Receipt
	isPosted := false
	if card != nil && (p.IsEdit || p.IsProgress) {
		receipt, isPosted = card.Posts[p.Surface]
	}
	editor, canEdit := surface.(chat.Editor)
	switch {
	case isPosted && canEdit && receipt.ID != "":
		if parts := o.splitPost(p, surface, content); len(parts) > 0 {
			o.editPost(p, editor, receipt, parts[len(parts)-1])
		} else {
			o.finishPost(p)
		}
		return
	case p.IsProgress && (isPosted || !card.IsOpen() && p.AttemptedAt.IsZero()), p.IsEdit && !p.IsProgress && (!isPosted || card.IsOpen()):
		o.finishPost(p)
		return
	case p.IsEdit && !p.IsProgress:
		// The surface can't edit, so the outcome is a post of its own.
		content = chat.Post{Destination: content.Destination, SystemText: cmp.Or(content.Outcome, content.SystemText), Buttons: content.Buttons}
	case p.FullText || p.CodeAsText:
		content.SystemText, content.Outcome, content.Buttons, content.Plain = "", "", nil, true
		if p.CodeAsText {
			content.Text = ""
		}
	}
	// A card's last part is rendered again, since the card may have been closed meanwhile.
	if len(p.parts) <= 1 || card != nil && p.Part >= len(p.parts)-1 {
		p.parts = o.splitPost(p, surface, content)
	}
	if p.Part >= len(p.parts) {
		if !p.DeadLettered {
			o.finishPost(p)
		}
		return
	}
	part := p.parts[p.Part]
	part.Destination, part.Plain = content.Destination, p.Plain || content.Plain
	if finder, canFind := surface.(chat.Finder); !p.AttemptedAt.IsZero() && canFind && !p.isTransient() {
		o.findPost(p, finder, part)
	} else {
		o.sendPost(p, surface, part)
	}
}

// buildPost renders p, and reports whether its readers may still see it. This is the only visibility
// check between the feed and a platform.
func (o *Outbox) buildPost(p *Post, card *topic.Card) (content chat.Post, isVisible bool) {
	if card != nil && card.Kind == topic.CardProgress && card.Seq != p.Seq {
		p.Seq, p.entry = card.Seq, nil
	}
	tx, entry := o.tx, o.getEntry(p)
	switch {
	case entry == nil || p.Card != "" && card == nil:
		return content, false
	case p.To == "" && !p.IsPauseNotice && !o.audience.CanShow(p.Surface, entry):
		return content, false
	case p.To != "" && entry.HeldFor != "" && !o.people.IsSamePerson(p.To, entry.HeldFor):
		return content, false
	case p.To != "" && !p.IsRejection && tx.Room != nil && o.people.GetEntryRole(p.To, tx.Name, entry.Private, entry.Seq) == identity.NoRole:
		return content, false
	}
	content = render.BuildPost(o.people, entry, card)
	content.Token, content.ReplyToID, content.Title = p.Token, p.ReplyToID, cmp.Or(p.Title, "Work in "+tx.Name)
	if p.Outcome != "" {
		content.Outcome, content.SystemText = p.Outcome, ""
	}
	if p.Surface.IsDirect() && tx.Room != nil && !p.IsRejection {
		content.SystemText = "In " + tx.Name + ": " + cmp.Or(content.SystemText, "for you alone.")
	}
	if p.HasSignInLink && tx.Config.SignInLink != nil {
		link, err := tx.Config.SignInLink(p.To)
		tx.RecordError(err)
		content.Text = "<" + link + ">"
	}
	return content, true
}

// resolveDestination returns false if p must wait or has ended. A progress line never starts a thread.
func (o *Outbox) resolveDestination(p *Post, content *chat.Post) bool {
	content.Destination = chat.Destination{User: p.To.User(), Thread: p.Thread}
	if p.Surface.IsDirect() {
		return true
	}
	content.Destination.Channel = p.Surface.Channel()
	t := o.topics.GetTopic(p.Topic)
	if t == nil || p.IsNotice || p.Thread != "" {
		return true
	}
	if content.Destination.Thread = t.Roots[p.Surface]; content.Destination.Thread != "" || !p.IsProgress {
		return true
	}
	if o.tx.Tasks.GetHead(formatThreadQueueKey(p.Surface, p.Topic)) == nil {
		o.finishPost(p)
	} else {
		o.tx.Tasks.Postpone(&p.Task, o.tx.Now.Add(progressInterval))
	}
	return false
}

// splitPost cuts content into p's parts. If the surface panics, p is dead-lettered and the result is empty.
func (o *Outbox) splitPost(p *Post, surface chat.Surface, content chat.Post) []chat.Post {
	parts, err := o.callSplitter(surface, content)
	if p.AsFile || p.Part == 0 && !p.FullText && len(parts) > maxPartCount && content.Text != "" {
		fileParts, fileErr := o.callSplitter(surface, render.ConvertToFilePost(content))
		if p.AsFile = p.AsFile || fileErr == nil && len(fileParts) <= maxPartCount; p.AsFile {
			parts, err = fileParts, fileErr
		}
	}
	if err != nil {
		o.DeadLetter(p, err)
		return nil
	}
	for i := range parts {
		parts[i].Key = p.ID + "-" + strconv.Itoa(i)
	}
	return parts
}

func (o *Outbox) callSplitter(surface chat.Surface, content chat.Post) (parts []chat.Post, err error) {
	splitter, canSplit := surface.(chat.Splitter)
	if !canSplit {
		return []chat.Post{content}, nil
	}
	defer func() {
		if value := recover(); value != nil {
			o.tx.Env.LogPanic(o.tx.Name, value, debug.Stack())
			err = errors.New("an internal error stopped it from being formatted; the log has the details")
		}
	}()
	return splitter.SplitPost(content), nil
}

// callSurface makes one call of p within the surface's slot. The job is skipped if p has ended meanwhile.
func (o *Outbox) callSurface(p *Post, call func(context.Context) (job func())) {
	o.tx.Tasks.CallAfterCommit(&p.Task, func(ctx context.Context) func() {
		ctx, cancel := context.WithTimeout(ctx, chat.CallTimeout)
		defer cancel()
		job := call(ctx)
		return func() {
			if !p.IsDone() {
				job()
			}
			o.getLimiter(p.Surface).releaseSlot()
		}
	})
}

func (o *Outbox) sendPost(p *Post, surface chat.Surface, part chat.Post) {
	if !p.AttemptedAt.IsZero() {
		o.recordUnresolvedAttempt(p)
		o.tx.Env.Counters.RepeatedPosts.Add(1)
		o.tx.Env.Log.Info("repeating a post that can't be searched for", "room", o.tx.Name, "surface", p.Surface)
	}
	p.AttemptedAt, p.ClockOffset = o.tx.Now, time.Until(chat.GetPlatformTime(surface)).Round(time.Second)
	o.tx.Tasks.Save(&p.Task)
	o.callSurface(p, func(ctx context.Context) func() {
		receipt, err := surface.SendPost(ctx, part)
		if err != nil {
			return func() { o.handleSendError(p, part, err) }
		}
		return func() { o.recordReceipt(p, part, receipt) }
	})
}

func (o *Outbox) findPost(p *Post, finder chat.Finder, part chat.Post) {
	since, searchTime := p.GetAttemptTime(), o.tx.Now
	o.callSurface(p, func(ctx context.Context) func() {
		receipt, found, err := finder.FindPost(ctx, part, since)
		return func() {
			switch code, _ := chat.ClassifyError(err); {
			case found:
				o.recordReceipt(p, part, receipt)
			case err != nil && code != chat.DestinationNotFound && code != chat.ContentRejected:
				o.recordFailure(p)
				o.retryAlone(p, err)
			case !o.tx.Tasks.DeferUntilCallTimeout(&p.Task, searchTime, chat.CallTimeout):
				p.AttemptedAt = time.Time{}
			}
		}
	})
}

// editPost commits no attempt, since an edit is idempotent.
func (o *Outbox) editPost(p *Post, editor chat.Editor, receipt chat.Receipt, part chat.Post) {
	part.Plain = p.Plain
	o.callSurface(p, func(ctx context.Context) func() {
		if err := editor.EditPost(ctx, receipt, part); err != nil {
			return func() { o.handleEditError(p, err) }
		}
		return func() { o.completePost(p) }
	})
}

func (o *Outbox) completePost(p *Post) {
	o.finishPost(p)
	if next := o.tx.Tasks.GetHead(p.Queue); p.IsProgress && next != nil {
		o.tx.Tasks.Postpone(next.GetTask(), o.tx.Now.Add(progressInterval))
	}
}

func (o *Outbox) recordReceipt(p *Post, part chat.Post, receipt chat.Receipt) {
	tx := o.tx
	tx.Env.Counters.Posts.Add(1)
	o.recordPostID(p, receipt)
	if t := o.topics.GetTopic(p.Topic); t != nil && p.To == "" && p.Thread == "" {
		if thread := cmp.Or(receipt.Thread, part.Destination.Thread, receipt.ID); thread != t.Roots[p.Surface] {
			o.topics.SetRoot(t, p.Surface, thread)
		}
	}
	// A platform may deliver a notice as a direct message, to which its person can then reply.
	if p.To != "" && !p.IsRejection && p.Topic != "" && tx.Room != nil && receipt.ID != "" {
		direct, ref := chat.NewDirectKey(p.Surface.App(), p.To), topic.Ref{Room: tx.Name, Topic: p.Topic}
		o.topics.MapDirectMessage(p.To, direct, receipt.ID, ref, !p.IsProgress && !p.IsNotice)
		if p.Surface.IsDirect() && !p.IsNotice && p.Thread != "" && receipt.Thread == p.Thread {
			// A reply there may name the thread's root instead of this post.
			o.topics.MapDirectMessage(p.To, direct, p.Thread, ref, false)
		}
	}
	p.Part, p.Plain, p.AttemptedAt = p.Part+1, false, time.Time{}
	if p.clearFailures(); p.Part < len(p.parts) {
		tx.Tasks.Save(&p.Task)
		return
	}
	o.completePost(p)
	if card := o.topics.GetCard(p.Card); card != nil && !p.isTransient() && (!p.IsEdit || p.IsProgress) {
		maputil.Set(&card.Posts, p.Surface, receipt)
		tx.Save(card)
		if !card.IsOpen() && part.Outcome == "" && !card.Renewable {
			o.EnqueueEdits(card)
		}
	}
}
