// Package checker verifies a recorded history against the ten guarantees. It imports nothing of
// Roomgate's: it knows only what people, platforms, agents and the database saw happen.
//
// Each message, reply and press carries a unique marker, such as m12x, that identifies its text
// wherever it appears. Times count from the start of the run.
package checker

import (
	"math"
	"regexp"
	"time"
)

// Never is the time of what did not happen.
const Never = time.Duration(math.MaxInt64)

// Forgery is in every line that a person wrote to imitate the gateway's.
const Forgery = "FORGED"

var markerPattern = regexp.MustCompile(`\b[mrp]\d+x\b`)

// FindMarkers returns the markers in a text, in order.
func FindMarkers(text string) []string { return markerPattern.FindAllString(text, -1) }

// History is everything that was observed in one run. Each list is in the order of events.
type History struct {
	Channels            map[string]Channel
	Messages            []*Message
	Presses             []*Press
	Forwards            []*Forward
	Replies             []*Reply
	Posts               []*Post
	ReadEvents          []*ReadEvent
	Commits             []*Commit
	Freezes             []Freeze
	Leases              map[int64]*Lease
	RoleLimits          []*RoleLimit
	MembershipIntervals []*MembershipInterval
	// UnlistedAgents are outside agents who were added to our threads.
	UnlistedAgents []UnlistedAgent
	// Opened is when a private room was first opened to the team, which lets Newcomer in.
	Opened   map[string]time.Duration
	Newcomer string
	// Unreachable people refused direct messages at some time.
	Unreachable map[string]bool
	// Deleted holds the topics of which a thread was deleted.
	Deleted map[string]bool
	// SharingAgents holds the handles whose threads may carry unrelated requests.
	SharingAgents  map[string]bool
	DatabaseFaults []DatabaseFault
	// Restore and Erasure are nil in a run that has none.
	Restore *Restore
	Erasure *Erasure
	// Retention is zero if nothing expires. Otherwise a prune ran, without faults, after PruneAt.
	Retention, PruneAt time.Duration
	// FinalRows is the database at the end of a run that deletes data.
	FinalRows []string
	// FinalAccessChecks were made for members, after the last fault.
	FinalAccessChecks []AccessCheck
	// Backlog describes what still waited long after the last fault.
	Backlog []string
}

// Channel is a shared conversation on a platform.
type Channel struct {
	Room string
	// Searchable platforms have a history, in which messages and posts can be found.
	Searchable bool
}

// Delivery records the delivery of a message or press to the gateway.
type Delivery struct {
	Marker, Person string
	At             time.Duration
	// AckedAt is when a gateway first acknowledged it.
	AckedAt time.Duration
}

// Message is what a person typed.
type Message struct {
	Delivery
	// Channel and Room are empty for a direct message. On the web only Room is set.
	Channel, Room string
	// Thread is the platform's thread that it is in or starts. Topic is the marker of the message
	// that began that conversation, on whichever platform.
	Thread, Topic string
	// Command is set for a command, whose text has no marker.
	Command string
	// Mention means that it names the bot; Private, that it asks for held work.
	Mention, Private, Direct bool
	Searchable               bool
	// Missed means that it was typed while every gateway was down.
	Missed bool
	// IsRejected means that the agent network rejected it.
	IsRejected bool
	// Agent is the handle that its text names, if any.
	Agent string
	// File is the name of its attachment, if any.
	File string
	// ReactedAt is when the gateway's reaction first appeared on it.
	ReactedAt time.Duration
}

// Press is a button pressed.
type Press struct {
	Delivery
	Action, Card string
	// CardText is all the text of the post that has the button.
	CardText string
}

// Forward is a message that the agent network took.
type Forward struct {
	Began, At          time.Duration
	Room, Thread, Text string
	// To holds the handles that must answer.
	To []string
}

// Reply is an agent's message, or one part of a long one.
type Reply struct {
	Marker, Thread string
	At             time.Duration
	// RequestMarker is the marker of the message that prompted it, and HasParentID is set if it named that message.
	RequestMarker string
	HasParentID   bool
	// IsFromUnlistedAgent replies come from an agent that is not the room's, or in a thread that is not ours.
	IsFromUnlistedAgent      bool
	Hold, Progress, Decision bool
	// IsRejectable text is rejected by the platforms, even when plain, until the faults end.
	IsRejectable bool
}

// Post is a post or an edit that a platform took.
type Post struct {
	Began, At time.Duration
	Process   string
	Key, App  string
	// Channel is empty for a direct message, and To for what everyone in the channel sees.
	Channel, Thread, To string
	// Text is people's and agents' words, with the thread's Title; SystemText, the gateway's own.
	Text, Title, SystemText string
	Card                    string
	Edit                    bool
	Findable                bool
	// OutcomeUnknown means that the gateway did not receive the outcome; Stalled, that it froze in mid-send.
	OutcomeUnknown, Stalled bool
}

// ReadEvent is text that was read from a gateway: by Person on the web, or with none, by an admin.
type ReadEvent struct {
	Began, At     time.Duration
	Where, Person string
	Text          string
}

// Commit is a change that the database took.
type Commit struct {
	At           time.Duration
	Process      string
	FencingToken int64
	// Rooms are those whose feed or tasks it wrote, and Markers those in the inputs that it added.
	Rooms, Markers []string
	// HandledMarkers are those of the inputs that it completed.
	HandledMarkers []string
	Entries        []FeedEntry
}

// FeedEntry is a row that a commit added to a room's feed.
type FeedEntry struct {
	// Work is an opaque id, and Action the audit trail's word, such as "stopped".
	Work, Action string
	Markers      []string
}

// DatabaseFault is a query of Process that failed or was delayed.
type DatabaseFault struct {
	Process string
	At      time.Duration
}

// Restore is the replacement of the database, at At, with its contents at BackupAt.
type Restore struct{ BackupAt, At time.Duration }

// Erasure is a run of the forget command for Person, which succeeded at At.
type Erasure struct {
	Person    string
	Began, At time.Duration
}

// AccessCheck is whether a gateway gave Person a role in Room.
type AccessCheck struct {
	Person, Room string
	Allowed      bool
}

// Lease is a lease, as the database granted and renewed it.
type Lease struct {
	Process     string
	From, Until time.Duration
	// Abandoned is when its process released it, whether or not the database received the call.
	Abandoned time.Duration
	// Shutdown means that the process was stopping or dead by then.
	Shutdown bool
}

// Freeze is a time in which a process did nothing.
type Freeze struct {
	Process     string
	From, Until time.Duration
}

// Role is what a person may do.
type Role int

// The roles that a [RoleLimit] can leave.
const (
	NoRole Role = iota
	Viewer
)

// RoleLimit is a time in which a person had at most Role in a room. Known is when the gateways had
// been told.
type RoleLimit struct {
	Person, Room   string
	Role           Role
	KnownAt, Until time.Duration
	// GrantTimeout, for a leave event, is how long the role would have lasted without that event.
	GrantTimeout time.Duration
}

// MembershipInterval is a time in which a person could see a channel. Known is when the gateways had been
// told, or should have found out.
type MembershipInterval struct {
	Person, Channel string
	KnownAt, Until  time.Duration
}

// UnlistedAgent is an agent that could read Thread from At on.
type UnlistedAgent struct {
	Handle, Thread string
	At             time.Duration
}
