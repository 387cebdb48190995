// Package publish appends entries to a room's feed and decides who gets each one: the room on all of
// its surfaces, or one person. It also closes and updates cards.
package publish

import (
	"cmp"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/directory"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

const (
	maxTitleRunes = 60
	// maxRejectionsPerMinute keeps one account from making the gateway flood a platform.
	maxRejectionsPerMinute = 20
)

// Requester is a person at the destination where they wrote or pressed, to which private responses go.
type Requester struct {
	Account identity.Account
	Surface chat.SurfaceKey
	// Thread, ReplyToID and Token become those of a notice.
	Thread, ReplyToID, Token string
	// Topic, once known, lets a pull app show a notice in its thread.
	Topic string
}

// NewRequester returns the author of m. t is m's topic, or nil.
func NewRequester(m *chat.Message, t *topic.Topic) Requester {
	requester := Requester{Account: m.Account, Surface: m.GetSurface(), Thread: m.Thread, ReplyToID: m.ID}
	if m.Channel != "" {
		requester.Thread = m.GetRootID()
	}
	if t != nil {
		requester.Topic = t.ID
	}
	return requester
}

// NewPressRequester returns the person who made press.
func NewPressRequester(press *chat.Press) Requester {
	requester := Requester{Account: press.Account, Surface: press.GetSurface(), Token: press.Token}
	if press.Channel != "" {
		requester.Thread = press.Thread
	}
	return requester
}

// Publisher writes one room's feed.
type Publisher struct {
	tx     *actor.Tx
	people *directory.Cache
	topics *topic.Repository
	outbox *delivery.Outbox
	// rejectionCounts counts the rejections by account since rejectionWindowStart.
	rejectionCounts      map[identity.Account]int
	rejectionWindowStart time.Time
}

// NewPublisher returns the publisher of tx's room.
func NewPublisher(tx *actor.Tx, people *directory.Cache, topics *topic.Repository, outbox *delivery.Outbox) *Publisher {
	return &Publisher{tx: tx, people: people, topics: topics, outbox: outbox}
}

// PublishEntry adds entry to w, and posts it to whoever may see it. This is the one function that
// decides between the room and one person.
func (p *Publisher) PublishEntry(t *topic.Topic, w *topic.Work, entry *feed.Entry) *feed.Entry {
	entry.Topic, entry.Work, entry.Private, entry.HeldFor = t.ID, w.ID, w.Private, cmp.Or(entry.HeldFor, w.HeldFor)
	if entry.HeldFor == "" {
		p.PublishShared(t, entry)
		return entry
	}
	if p.appendToTopic(t, entry); entry.Kind != feed.KindUserMessage && entry.Kind != feed.KindEnded {
		p.sendDirect(entry, w)
	}
	return entry
}

// PublishShared adds entry to t for the whole room, even if its work is held.
func (p *Publisher) PublishShared(t *topic.Topic, entry *feed.Entry) {
	p.appendToTopic(t, entry)
	p.broadcastEntry(t, entry)
}

// PublishWarning adds a warning from the gateway to w.
func (p *Publisher) PublishWarning(t *topic.Topic, w *topic.Work, text string) {
	p.PublishEntry(t, w, &feed.Entry{Kind: feed.KindWarning, SystemText: text})
}

// PublishAction adds a note to w that requester did action, which the audit trail shows.
func (p *Publisher) PublishAction(t *topic.Topic, w *topic.Work, requester Requester, action, text string) *feed.Entry {
	return p.PublishEntry(t, w, &feed.Entry{Kind: feed.KindNote, SystemText: text, Actor: requester.Account, Surface: requester.Surface, AuditAction: action})
}

func (p *Publisher) appendToTopic(t *topic.Topic, entry *feed.Entry) {
	isSharedRoot := entry.HeldFor == "" && entry.OnlySurface == "" && !t.IsShared && entry.Kind != feed.KindEnded
	entry.IsTopicRoot = isSharedRoot || t.FirstSeq == 0
	if p.tx.AppendEntry(entry); entry.IsTopicRoot {
		t.FirstSeq, t.IsShared = cmp.Or(t.FirstSeq, entry.Seq), t.IsShared || isSharedRoot
		p.tx.Save(t)
	}
}

func (p *Publisher) broadcastEntry(t *topic.Topic, entry *feed.Entry) {
	for _, surface := range p.tx.Room.Surfaces {
		if entry.Kind == feed.KindEnded || p.tx.Config.IsPullApp(surface.App()) || entry.OnlySurface != "" && entry.OnlySurface != surface {
			continue
		}
		readers := topic.Readers{Surface: surface, IsPrivate: entry.Private}
		if t.Titles[readers] == "" && entry.Text != "" {
			maputil.Set(&t.Titles, readers, textutil.TruncateToSingleLine(entry.Text, maxTitleRunes))
		}
		if isEcho := entry.Kind == feed.KindUserMessage && entry.Surface == surface; !isEcho {
			p.outbox.Enqueue(entry, &delivery.Post{Surface: surface, Title: t.Titles[readers]})
		}
	}
}

// sendDirect posts entry as a direct message. Someone who asked on a pull app reads it there instead.
func (p *Publisher) sendDirect(entry *feed.Entry, w *topic.Work) {
	isPull := p.tx.Config.IsPullApp(w.Surface.App())
	to := p.outbox.FindReachableAccount(entry.HeldFor, nil)
	if to == "" || isPull && (entry.Kind != feed.KindConfirmation || w.HeldFor != "") {
		return
	}
	post := &delivery.Post{Surface: chat.NewDirectKey(to.App(), to), To: to}
	if !isPull && !w.Surface.IsDirect() {
		post.Origin = w.Surface
	}
	if thread, found := strings.CutPrefix(w.DirectThread, post.Surface.FormatThreadKey("")); found {
		post.Thread = thread
	}
	p.outbox.Enqueue(entry, post)
}

// AnnounceHeld tells the channel where held work was requested that something waits, and no more.
func (p *Publisher) AnnounceHeld(t *topic.Topic, w *topic.Work) {
	if w.HeldFor == "" || w.Announced || w.Surface.IsDirect() || p.tx.Config.IsPullApp(w.Surface.App()) {
		return
	}
	w.Announced = true
	p.tx.Save(t)
	p.broadcastEntry(t, p.tx.AppendEntry(&feed.Entry{
		Kind: feed.KindNote, Topic: t.ID, OnlySurface: w.Surface, Actor: w.HeldFor, Private: w.Private,
		SystemText: "Something waits for {actor}, in private.",
	}))
}

// AppendNotice adds entry to the feed for requester alone, on their surface. It posts nothing.
func (p *Publisher) AppendNotice(requester Requester, entry *feed.Entry) *feed.Entry {
	entry.Kind = cmp.Or(entry.Kind, feed.KindNotice)
	entry.HeldFor, entry.OnlySurface, entry.Topic = requester.Account, requester.Surface, requester.Topic
	return p.tx.AppendEntry(entry)
}

// PostNotice posts entry, unless it is nil, where requester is. post has any further options.
func (p *Publisher) PostNotice(requester Requester, entry *feed.Entry, post delivery.Post) {
	if entry != nil && !p.tx.Config.IsPullApp(requester.Surface.App()) {
		post.Surface, post.To, post.IsNotice = requester.Surface, requester.Account, true
		post.Thread, post.ReplyToID, post.Token = requester.Thread, requester.ReplyToID, requester.Token
		p.outbox.Enqueue(entry, &post)
	}
}

// SendNotice tells requester alone something brief.
func (p *Publisher) SendNotice(requester Requester, text string) { p.SendDetails(requester, text, "") }

// SendDetails is SendNotice with a body in Markdown.
func (p *Publisher) SendDetails(requester Requester, text, body string) {
	p.PostNotice(requester, p.AppendNotice(requester, &feed.Entry{SystemText: text, Text: body}), delivery.Post{})
}

// RepeatEntry posts the entry at seq, which is requester's own, again where they are now.
func (p *Publisher) RepeatEntry(requester Requester, seq int64) {
	p.PostNotice(requester, p.tx.GetEntry(seq), delivery.Post{})
}

// SendRejection tells requester why nothing was done. They need no role, so reason must contain nothing of the room's.
func (p *Publisher) SendRejection(requester Requester, reason string) {
	if profile, _ := p.people.GetProfile(requester.Account); profile.Status == identity.Bot {
		return
	}
	if p.tx.Now.Sub(p.rejectionWindowStart) > time.Minute {
		p.rejectionCounts, p.rejectionWindowStart = map[identity.Account]int{}, p.tx.Now
	}
	if p.rejectionCounts[requester.Account]++; p.rejectionCounts[requester.Account] <= maxRejectionsPerMinute {
		p.PostNotice(requester, p.AppendNotice(requester, &feed.Entry{SystemText: reason}), delivery.Post{IsRejection: true})
	}
}
