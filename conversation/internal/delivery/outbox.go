// Package delivery is a room's outbox. It posts each entry to a surface once: it checks the audience,
// commits the attempt, searches for a post whose outcome is unknown, and retries, falls back or
// dead-letters after an error. The retry rules for posts are in failure.go.
package delivery

import (
	"maps"
	"slices"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/audience"
	"github.com/roomgate/roomgate/conversation/internal/directory"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
)

// Outbox holds one room's pending posts.
type Outbox struct {
	tx       *actor.Tx
	people   *directory.Cache
	topics   *topic.Repository
	audience *audience.Checker
	limiters map[chat.SurfaceKey]*limiter
}

// NewOutbox returns the outbox of tx's room.
func NewOutbox(tx *actor.Tx, people *directory.Cache, topics *topic.Repository, checker *audience.Checker) *Outbox {
	return &Outbox{tx: tx, people: people, topics: topics, audience: checker}
}

// Enqueue posts entry as p describes.
func (o *Outbox) Enqueue(entry *feed.Entry, p *Post) {
	p.Topic, p.Seq, p.Card, p.IsProgress = entry.Topic, entry.Seq, entry.Card, entry.Kind == feed.KindProgress && !p.IsNotice
	if o.audience.GetPause(p.Surface) == nil {
		p.entry = entry
	}
	p.Queue = p.formatQueueKey()
	o.tx.Tasks.Add(p)
}

// EnqueueEdits edits each post of card, whether it has been made or is still pending.
func (o *Outbox) EnqueueEdits(card *topic.Card) {
	surfaces := slices.Collect(maps.Keys(card.Posts))
	if card.HeldFor == "" && o.tx.Room != nil {
		surfaces = append(surfaces, o.tx.Room.Surfaces...)
	} else if to := o.FindReachableAccount(card.HeldFor, nil); to != "" {
		surfaces = append(surfaces, chat.NewDirectKey(to.App(), to))
	}
	for _, surface := range maputil.MergeSorted(surfaces) {
		p := &Post{Surface: surface, Seq: card.Seq, Card: card.ID, IsEdit: true, IsProgress: card.Kind == topic.CardProgress}
		if surface.IsDirect() {
			p.To = identity.NewAccount(surface.App(), surface.Channel()[1:])
		}
		p.Topic = card.Topic
		p.Queue = p.formatQueueKey()
		// A post that has not begun will show the card as it is by then.
		if !o.tx.Config.IsPullApp(surface.App()) && !slices.ContainsFunc(o.tx.Tasks.ListQueue[*Post](p.Queue), func(other *Post) bool {
			return other.Card == card.ID && !other.IsBusy && other.AttemptedAt.IsZero()
		}) {
			o.tx.Tasks.Add(p)
		}
	}
}

// FindReachableAccount returns an account of account's person that takes direct messages and is not in tried, or "".
func (o *Outbox) FindReachableAccount(account identity.Account, tried []identity.Account) identity.Account {
	for _, each := range o.people.GetPerson(account).Accounts {
		if o.people.HasPlatform(each) && !slices.Contains(tried, each) && (each == account || o.people.GetRoles(each, o.tx.Name).Current != identity.NoRole) {
			return each
		}
	}
	return ""
}

// getEntry returns p's entry, or nil if retention or `forget` has removed it.
func (o *Outbox) getEntry(p *Post) *feed.Entry {
	if p.entry == nil {
		p.entry = o.tx.GetEntry(p.Seq)
	}
	return p.entry
}

func (o *Outbox) finishPost(p *Post) {
	if !p.IsDone() {
		o.recordUnresolvedAttempt(p)
		o.tx.Tasks.Finish(&p.Task)
	}
}

// cancelPost drops p. If it may be in flight, its outcome is resolved first, so that the next post in
// the thread cannot overtake it.
func (o *Outbox) cancelPost(p *Post) {
	if !p.IsBusy && (p.AttemptedAt.IsZero() || p.DeadLettered) {
		o.finishPost(p)
		return
	}
	p.Cancelled = true
	o.tx.Tasks.Save(&p.Task)
}

// CancelAgentOutput cancels the posts of what w's agents wrote, and returns how many messages that affects.
func (o *Outbox) CancelAgentOutput(t *topic.Topic, w *topic.Work) (messageCount int) {
	cancelledSeqs := map[int64]bool{}
	for _, p := range o.tx.Tasks.ListKind[*Post]() {
		if p.Topic != t.ID || p.IsEdit || p.IsNotice {
			continue
		}
		// An agent's entry has an actor only if that person released it.
		if entry := o.getEntry(p); entry != nil && entry.Work == w.ID && entry.Agent != "" && entry.Actor == "" {
			if entry.Kind.IsMessage() && !p.IsBusy {
				cancelledSeqs[entry.Seq] = true
			}
			o.cancelPost(p)
		}
	}
	return len(cancelledSeqs)
}

// CancelEntries cancels the posts of the entries at seqs, which are being erased. Their edits go on.
func (o *Outbox) CancelEntries(seqs []int64) {
	for _, p := range o.tx.Tasks.ListKind[*Post]() {
		if slices.Contains(seqs, p.Seq) {
			if p.entry = nil; !p.IsEdit {
				o.cancelPost(p)
			}
		}
	}
}

// Forget drops p if it is for one of accounts, and otherwise its cached copies of erased text.
func (o *Outbox) Forget(p *Post, accounts []identity.Account) {
	if slices.Contains(accounts, p.To) {
		o.finishPost(p)
	} else if !p.IsBusy {
		p.entry, p.parts, p.Title = nil, nil, ""
		o.tx.Tasks.Save(&p.Task)
	}
}
