// Package topic stores a room's conversations: topics, their work and their cards. These refer to
// each other and change in one transaction, so one [Repository] holds them all.
package topic

import (
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// MaxWorkCount bounds the pieces of work in one topic.
const MaxWorkCount = 200

// Topic is one thread across all of a room's surfaces. It has at most one piece of active shared
// work, and any held work that people began in it.
type Topic struct {
	// ID is the key of the thread that it began in, so the usual look-up needs no mapping.
	ID string `json:"id"`
	// Roots is the id of its thread on each surface.
	Roots map[chat.SurfaceKey]string `json:"roots,omitempty"`
	// MentionsOnly marks a thread that people began, where only mentions of the bot are handled.
	MentionsOnly bool `json:"mentionsOnly,omitempty"`
	// FirstSeq is the Seq of its first entry, and IsShared reports that it has a shared root entry.
	FirstSeq int64   `json:"first,omitempty"`
	IsShared bool    `json:"shown,omitempty"`
	Works    []*Work `json:"works,omitempty"`
	// Released is the card of the proposal that was last released from held work.
	Released string `json:"released,omitempty"`
	// ShowMe is the latest Show me card of each person who can't be sent a direct message.
	ShowMe map[identity.Account]string `json:"showMe,omitempty"`

	// Titles name its thread after the first text that the same readers were sent, so that new readers
	// learn nothing older. They are not stored, so that text is stored only in the feed.
	Titles map[Readers]string `json:"-"`
}

// Readers are the people on a surface, while its room is private or while it is not.
type Readers struct {
	Surface   chat.SurfaceKey
	IsPrivate bool
}

// GetRecordKey implements [actor.Document].
func (t *Topic) GetRecordKey() (storage.Table, string, string) {
	if len(t.Roots) > 0 && slices.ContainsFunc(t.Works, func(w *Work) bool { return w.HeldFor != "" }) {
		return storage.Topics, t.ID, storage.HeldTopicTag
	}
	return storage.Topics, t.ID, ""
}

// FindLastWork returns the newest work of t, which may be nil, that matches.
func (t *Topic) FindLastWork(matches func(*Work) bool) *Work {
	if t != nil {
		for _, w := range slices.Backward(t.Works) {
			if matches(w) {
				return w
			}
		}
	}
	return nil
}

// Work is a request and all that follows from it.
type Work struct {
	ID string `json:"id"`
	// Surface is where it was requested, or where its holder last wrote before it became held.
	Surface chat.SurfaceKey  `json:"surface,omitempty"`
	HeldFor identity.Account `json:"heldFor,omitempty"`
	// Private reports that the room has been private at some time since the work began.
	Private bool `json:"private,omitempty"`
	Stopped bool `json:"stopped,omitempty"`
	// Visitor reports that HeldFor asked as a visitor, so nothing can be released.
	Visitor bool `json:"visitor,omitempty"`
	// Generation is the number of times that the room had been redefined when the work began.
	Generation int `json:"generation,omitempty"`
	// DirectThread is the thread key of the holder's latest direct message, where the answers go.
	DirectThread string `json:"directThread,omitempty"`
	// SoleAuthor is the first person who wrote in it, and the only one unless HasMultipleAuthors.
	SoleAuthor         identity.Account `json:"soleAuthor,omitempty"`
	HasMultipleAuthors bool             `json:"hasMultipleAuthors,omitempty"`
	// Handles are the agents who were last addressed.
	Handles  []string          `json:"handles,omitempty"`
	Sessions []*SessionBinding `json:"sessions,omitempty"`
	// Proposal, Question and Progress are its open cards, and Confirmations those that may be open.
	Proposal      string   `json:"proposal,omitempty"`
	Question      string   `json:"question,omitempty"`
	Progress      string   `json:"status,omitempty"`
	Confirmations []string `json:"confirmations,omitempty"`
	// Announced reports that Surface has been told that something waits for the holder.
	Announced bool `json:"announced,omitempty"`
	// Hire is the work's latest hire.
	Hire *Hire `json:"hire,omitempty"`
}

// FindSession returns w's binding to the agent session with id, or nil.
func (w *Work) FindSession(id string) *SessionBinding {
	for _, each := range w.Sessions {
		if each.ID == id {
			return each
		}
	}
	return nil
}

// HasOpenHire reports whether w, which may be nil, has a hire that has not ended.
func (w *Work) HasOpenHire() bool { return w != nil && w.Hire != nil && !w.Hire.Status.IsFinal() }

// SessionBinding is an agent session that carries a piece of work.
type SessionBinding struct {
	ID string `json:"id"`
	// Root is the work's first message there, if the session was created for other work.
	Root string `json:"root,omitempty"`
	// Seq and HistorySentUntil are how much of the feed and of the chat thread its agents have been sent.
	Seq              int64     `json:"seq,omitempty"`
	HistorySentUntil time.Time `json:"historySentUntil,omitzero"`
}

// Hire is an agent from outside the room that was hired for a piece of work.
type Hire struct {
	ID      string           `json:"id"`
	Handle  string           `json:"handle"`
	AgentID string           `json:"agentID"`
	Status  agent.HireStatus `json:"status"`
	Rated   bool             `json:"rated,omitempty"`
}

// Ref is a thread mapping: the topic that a platform's thread or message belongs to.
type Ref struct {
	Room  string `json:"room"`
	Topic string `json:"topic"`
}

// LastDirectRefID is the id of the mapping to the work that last posted in a direct conversation.
const LastDirectRefID = "last"
