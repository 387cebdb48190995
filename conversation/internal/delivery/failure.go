package delivery

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
)

const (
	// maxUnrecognizedAttempts is how often a call that fails with [chat.Unrecognized] is made before
	// the error counts as permanent.
	maxUnrecognizedAttempts = 6
	// failureTimeout is how long a post may keep failing before it is dead-lettered. minFailureCount
	// keeps downtime from counting as failure.
	failureTimeout  = 24 * time.Hour
	minFailureCount = 10
)

func (p *Post) clearFailures() {
	p.FailingSince, p.Error, p.FailureCount, p.totalFailureCount = time.Time{}, nil, 0, 0
}

func (o *Outbox) recordFailure(p *Post) {
	if p.totalFailureCount++; p.FailingSince.IsZero() {
		p.FailingSince = o.tx.Now
		o.tx.Tasks.Save(&p.Task)
	}
}

func (o *Outbox) hasTimedOut(p *Post) bool {
	return p.totalFailureCount >= minFailureCount && o.tx.Now.Sub(p.FailingSince) >= failureTimeout
}

// classifyError returns permanentCode if err is [chat.Unrecognized] and has repeated, and otherwise err's code.
func (p *Post) classifyError(err error, permanentCode chat.ErrorCode) chat.ErrorCode {
	code, _ := chat.ClassifyError(err)
	if code != chat.Unrecognized || p.FailureCount+1 < maxUnrecognizedAttempts {
		return code
	}
	p.FailureCount = 0
	return permanentCode
}

// retryAlone retries p without delaying the surface's other posts.
func (o *Outbox) retryAlone(p *Post, err error) {
	if code, retryAfter := chat.ClassifyError(err); code == chat.Throttled {
		o.tx.Tasks.Postpone(&p.Task, o.tx.Now.Add(process.ClampRetryAfter(retryAfter)))
	} else {
		o.tx.Tasks.RetryLater(&p.Task, string(p.Surface), err.Error())
	}
}

func (o *Outbox) handleEditError(p *Post, err error) {
	o.recordFailure(p)
	switch code := p.classifyError(err, chat.ContentRejected); {
	case code == chat.DestinationNotFound || code == chat.ContentRejected && p.Plain:
		o.completePost(p)
	case code == chat.ContentRejected:
		p.Plain = true
	default:
		o.retryAlone(p, err)
	}
}

func (o *Outbox) handleSendError(p *Post, part chat.Post, err error) {
	o.tx.Env.Counters.PostFailures.Add(1)
	o.recordFailure(p)
	o.tx.Tasks.Save(&p.Task)
	permanentCode := chat.ContentRejected
	if p.To != "" && p.Plain {
		permanentCode = chat.DestinationNotFound
	}
	code := p.classifyError(err, permanentCode)
	if code == chat.OutcomeUnknown {
		p.OutcomeUnknownSince = o.tx.Now
	} else {
		p.AttemptedAt = time.Time{}
	}
	switch classified, _ := errors.AsType[*chat.Error](err); {
	case code == chat.Throttled && !p.isTransient() && !classified.PostOnly:
		o.getLimiter(p.Surface).throttleFor(process.ClampRetryAfter(classified.RetryAfter))
	case code == chat.ContentRejected && part.File:
		o.sendFileAsText(p)
	case code == chat.ContentRejected && !p.Plain:
		p.Plain = true
	case code == chat.ContentRejected, code == chat.DestinationNotFound && p.To == "" && part.Destination.Thread == "":
		o.DeadLetter(p, err)
	case code == chat.DestinationNotFound && p.Surface.IsDirect() && p.Thread != "":
		p.Thread = ""
	case p.To != "" && (code == chat.DestinationNotFound || code == chat.ChannelUnavailable):
		o.handleUnreachable(p)
	case code == chat.DestinationNotFound:
		// The thread is gone, so the work continues in a new one.
		p.Thread = ""
		if t := o.topics.GetTopic(p.Topic); t != nil && t.Roots[p.Surface] == part.Destination.Thread {
			delete(t.Roots, p.Surface)
			o.tx.Save(t)
		}
	case code == chat.ChannelUnavailable:
		if o.audience.Invalidate(p.Surface); p.FailureCount+1 == maxUnrecognizedAttempts {
			o.notifyRequester(p, "The platform does not let me post in the channel where you asked. The answer is kept, and an admin can see why with `roomgate status`.")
		}
		o.retryAlone(p, err)
	case !errors.Is(err, context.Canceled):
		o.retryAlone(p, err)
	}
}

// sendFileAsText replaces an upload that the platform rejects with a post of its own.
func (o *Outbox) sendFileAsText(p *Post) {
	o.tx.Tasks.Add(&Post{
		Task: actor.Task{Queue: p.Queue, Topic: p.Topic}, Surface: p.Surface, Seq: p.Seq, Title: p.Title,
		To: p.To, IsNotice: p.IsNotice, Thread: p.Thread, Token: p.Token, CodeAsText: !p.AsFile, FullText: p.AsFile,
	})
	if p.Part++; p.Part >= len(p.parts) {
		o.finishPost(p)
	}
}

// notifyRequester sends text by direct message to whoever began the work that p answers, if they asked on p's surface.
func (o *Outbox) notifyRequester(p *Post, text string) {
	entry := o.getEntry(p)
	if entry == nil || !entry.Kind.IsMessage() || entry.Agent == "" {
		return
	}
	if _, w := o.topics.GetWork(p.Topic, entry.Work); w != nil && w.Surface == p.Surface && o.people.HasPlatform(w.SoleAuthor) {
		direct := chat.NewDirectKey(w.SoleAuthor.App(), w.SoleAuthor)
		notice := o.tx.AppendEntry(&feed.Entry{Kind: feed.KindNotice, HeldFor: w.SoleAuthor, OnlySurface: direct, SystemText: text})
		o.Enqueue(notice, &Post{Surface: direct, To: w.SoleAuthor, IsNotice: true})
	}
}

// DeadLetter sets p aside for RetryDeadLetters, so that its thread can continue.
func (o *Outbox) DeadLetter(p *Post, cause error) {
	env := o.tx.Env
	if p.isDisposable() || p.IsWarning {
		o.finishPost(p)
		env.Log.Warn("a notice or an edit could not be posted and is dropped", "room", o.tx.Name, "surface", p.Surface, "error", cause)
		return
	}
	env.Counters.DeadLetters.Add(1)
	env.Log.Error("a post failed and is dead-lettered; see `roomgate status`", "room", o.tx.Name, "surface", p.Surface, "id", p.ID, "error", cause)
	entry := cmp.Or(o.getEntry(p), &feed.Entry{})
	p.entry, p.parts = nil, nil
	p.clearFailures()
	o.tx.Tasks.SetError(&p.Task, string(p.Surface), cause.Error())
	o.tx.Tasks.SetDeadLettered(&p.Task, true)
	if entry.Kind.IsMessage() || entry.Kind == feed.KindConfirmation {
		o.postWarningInstead(p, entry.HeldFor, entry.Private,
			"The platform refused a message that belongs here. It is kept, and an admin can send it again with `roomgate retry`.")
	}
}

// RetryDeadLetters puts every dead-lettered post back into its queue.
func (o *Outbox) RetryDeadLetters() {
	for _, p := range o.tx.Tasks.ListKind[*Post]() {
		if p.DeadLettered {
			p.Plain, p.Error = false, nil
			o.tx.Tasks.SetDeadLettered(&p.Task, false)
			o.tx.Tasks.StartNow(&p.Task)
		}
	}
}

// Expire drops p, whose text is past retention, and tells its readers reason.
func (o *Outbox) Expire(p *Post, reason string) {
	o.finishPost(p)
	// A warning that has not been attempted is renewed, since its entry is pruned too.
	if p.isDisposable() || p.Cancelled || p.IsWarning && !p.FailingSince.IsZero() {
		return
	}
	o.tx.Errors.ReportLoss(p.Surface.App(), "A message was dropped, because it could not be posted within the retention period.")
	keepFrom := o.tx.Now.Add(-o.tx.Config.Retention)
	if !slices.ContainsFunc(o.tx.Tasks.ListQueue[*Post](p.Queue), func(other *Post) bool { return other.IsWarning && !other.IsCreatedBefore(keepFrom) }) {
		p.Title = ""
		o.postWarningInstead(p, p.To, false, "A message that belongs here could not be posted, and has been deleted. "+reason)
	}
}

func (o *Outbox) postWarningInstead(p *Post, heldFor identity.Account, isPrivate bool, text string) {
	warning := o.tx.AppendEntry(&feed.Entry{Kind: feed.KindWarning, Topic: p.Topic, HeldFor: heldFor, Private: isPrivate, OnlySurface: p.Surface, SystemText: text})
	o.Enqueue(warning, &Post{Surface: p.Surface, To: p.To, Title: p.Title, IsWarning: true})
}

// handleUnreachable handles a private post that its person can't be sent. It goes to another of
// their accounts, or behind a Show me button. Its content never goes to the channel.
func (o *Outbox) handleUnreachable(p *Post) {
	tx := o.tx
	o.finishPost(p)
	entry := tx.GetEntry(p.Seq)
	// A person without a role can't make the gateway post in the channel.
	if entry == nil || p.IsProgress || p.IsEdit || p.Token != "" || tx.Room == nil ||
		p.IsRejection && (!p.isTransient() || o.people.GetRoles(p.To, tx.Name).Current == identity.NoRole) {
		return
	}
	tried := append(slices.Clone(p.TriedAccounts), p.To)
	switch other := o.FindReachableAccount(p.To, tried); {
	case other != "" && !p.IsNotice:
		o.Enqueue(entry, &Post{Surface: chat.NewDirectKey(other.App(), other), To: other, Origin: p.Origin, TriedAccounts: tried})
	case p.isTransient():
		o.offerShowMe(entry, &Post{Surface: p.Surface, Thread: p.Thread})
	case p.Origin != "":
		o.offerShowMe(entry, &Post{Surface: p.Origin})
	case entry.Kind.IsMessage() || entry.Kind == feed.KindConfirmation:
		tx.Errors.ReportLoss(p.Surface.App(), "The platform refused a direct message. Its person can get what waits for them by typing `status`.")
	}
}

// offerShowMe adds entry to its holder's unpressed Show me button in the topic, or posts a new one as button describes.
func (o *Outbox) offerShowMe(entry *feed.Entry, button *Post) {
	t := o.topics.GetTopic(entry.Topic)
	if t != nil {
		if card := o.topics.GetCard(t.ShowMe[entry.HeldFor]); card != nil && len(card.Undelivered) < topic.MaxRepeatedItems && !card.Pressed {
			card.Undelivered = append(card.Undelivered, entry.Seq)
			o.tx.Save(card)
			return
		}
	}
	offer := &feed.Entry{
		Kind: feed.KindNote, Topic: entry.Topic, OnlySurface: button.Surface, Actor: entry.HeldFor, Private: entry.Private,
		SystemText: "Something waits for {actor}, and I can't send them a direct message. Only they can see it.",
	}
	card := o.topics.CreateCard(topic.CardShowMe, t, nil, offer)
	card.HeldFor, card.Undelivered = entry.HeldFor, []int64{entry.Seq}
	if t != nil {
		maputil.Set(&t.ShowMe, entry.HeldFor, card.ID)
		o.tx.Save(t)
	}
	o.Enqueue(o.tx.AppendEntry(offer), button)
}
