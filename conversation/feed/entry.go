// Package feed defines a room's ordered log, and the views and reports that are read from it.
package feed

import (
	"errors"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

// ErrForbidden means that the account may not see the room, or that there is no such room.
var ErrForbidden = errors.New("no access to that room")

// NoAccount is the holder of an entry that nobody may read.
const NoAccount identity.Account = "none:"

// FormatDirectRoomName returns the name of the room that receives an account's direct messages and
// routes them to configured rooms.
func FormatDirectRoomName(account identity.Account) string { return "@" + string(account) }

// ParseDirectRoomName is the inverse of [FormatDirectRoomName].
func ParseDirectRoomName(name string) (account identity.Account, isDirect bool) {
	rest, isDirect := strings.CutPrefix(name, "@")
	return identity.Account(rest), isDirect
}

// Kind is what an [Entry] records.
type Kind string

// The kinds of entry.
const (
	KindUserMessage Kind = "said"
	// KindAnswer, KindFailure, KindProposal and KindQuestion are written by an agent.
	KindAnswer   Kind = "answer"
	KindFailure  Kind = "failure"
	KindProposal Kind = "proposal"
	KindQuestion Kind = "question"
	// KindProgress is a status line. Later entries with the same Card replace it.
	KindProgress Kind = "progress"
	// KindConfirmation asks one person to confirm.
	KindConfirmation Kind = "confirmation"
	// KindCardUpdated records that Card changed. It is shown only by editing that card.
	KindCardUpdated Kind = "settled"
	// KindNote and KindWarning are the gateway's messages in a thread.
	KindNote    Kind = "note"
	KindWarning Kind = "warning"
	// KindNotice is the gateway's response to one person.
	KindNotice Kind = "notice"
	// KindEnded records that the agent finished the work. It has nothing to show.
	KindEnded Kind = "ended"
)

// IsMessage reports whether entries of this kind are written by a person or an agent.
func (k Kind) IsMessage() bool {
	return k == KindUserMessage || k == KindAnswer || k == KindFailure || k == KindProposal || k == KindQuestion
}

// Entry is one record in a room's feed. The fields without a JSON name are stored as columns.
type Entry struct {
	Room string `json:"-"`
	// Seq counts from 1 within the room, in commit order.
	Seq int64     `json:"-"`
	At  time.Time `json:"-"`
	// Topic identifies the thread across all of the room's surfaces. A notice may have none.
	Topic string `json:"-"`
	// IsTopicRoot marks the first shared entry of a topic, and the first entry of one that begins held.
	IsTopicRoot bool `json:"-"`
	// HeldFor is the one account whose person may see the entry. Empty means the room.
	HeldFor identity.Account `json:"-"`
	// Actor is the person who wrote or decided.
	Actor identity.Account `json:"-"`
	// Text is a person's or an agent's Markdown.
	Text string `json:"-"`

	Kind Kind   `json:"kind"`
	Work string `json:"work,omitempty"`
	// Agent is the handle of the agent who wrote Text.
	Agent string `json:"agent,omitempty"`
	// Surface is where the actor wrote or pressed, and Message the id of their message there.
	Surface chat.SurfaceKey `json:"surface,omitempty"`
	Message string          `json:"message,omitempty"`
	// SystemText is written by the gateway. In it "{actor}" stands for the actor's name.
	SystemText string `json:"note,omitempty"`
	Code       string `json:"code,omitempty"`
	// Files are the names of attachments.
	Files []string `json:"files,omitempty"`
	Card  string   `json:"card,omitempty"`
	// AuditAction is what the actor did, for the audit trail: asked, accepted, released and so on.
	AuditAction string `json:"deed,omitempty"`
	// OnlySurface restricts the entry to one surface.
	OnlySurface chat.SurfaceKey `json:"only,omitempty"`
	// Private reports that the room was private when this work began.
	Private bool `json:"private,omitempty"`
	// StartsPendingReply and EndsPendingReply bracket the time in which an agent owes an answer.
	StartsPendingReply bool `json:"awaits,omitempty"`
	EndsPendingReply   bool `json:"concludes,omitempty"`
	// Turns and MaxTurns are the session's turn count and limit after an agent's message.
	Turns    int `json:"turns,omitempty"`
	MaxTurns int `json:"maxTurns,omitempty"`
}

// Item is a rendered entry, with the current state of its card.
type Item struct {
	Entry
	Post chat.Post
	// Replies and LastSeq describe what the viewer may see of the topic, when [Query.RootsOnly] is set.
	Replies int
	LastSeq int64
}

// Query selects entries of one room. Results are oldest first: the newest Limit that match, or
// with After, the oldest Limit that follow it.
type Query struct {
	Room  string
	Topic string
	// RootsOnly selects the entries that have [Entry.IsTopicRoot].
	RootsOnly bool
	// Search selects the entries whose text contains it, in any letter case.
	Search string
	Before int64
	// After is exclusive. Use -1 to read from the start.
	After int64
	// Limit is at most 500, and 100 when zero.
	Limit int
	// Viewer, if set, makes the audit trail omit the text of entries that this account may not read.
	Viewer identity.Account
}

// Filter restricts a query to what one reader may see. The zero value passes everything.
type Filter struct {
	// Viewer, if not nil, passes shared entries and those held for one of these accounts.
	Viewer []identity.Account
	// App, if set, omits entries that are restricted to a surface of another app.
	App string
	// SkipPrivate omits what was written while the room was private.
	SkipPrivate bool
	// PrivateAfter omits the private entries whose Seq is at most this.
	PrivateAfter int64
	// SkipShared omits what is not held.
	SkipShared bool
	// AuditOnly passes only entries that have an [Entry.AuditAction].
	AuditOnly bool
}

// RoomView is a room as one person sees it.
type RoomView struct {
	Name    string
	Role    identity.Role
	Private bool
	// Visitor reports that the account has access only as a visitor.
	Visitor bool
	Agents  []agent.RoomAgent
}

// IsDirectRoom reports whether name is that of an account's direct room.
func IsDirectRoom(name string) bool {
	_, isDirect := ParseDirectRoomName(name)
	return isDirect
}
