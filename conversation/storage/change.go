package storage

import (
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
)

// DocumentVersion is the version of the documents that this program writes, and the highest that it reads.
const DocumentVersion = 2

// Change is one atomic write.
type Change struct {
	// FencingToken, if not zero, must belong to a valid lease for the change to apply.
	FencingToken int64
	Inputs       []Input
	// Handled inputs keep their key, so that a redelivery is ignored. Dropped ones are deleted.
	Handled []string
	Dropped []string
	Entries []*feed.Entry
	// Redactions replace the stored entries that have the same Room and Seq.
	Redactions    []*feed.Entry
	Records       []Record
	Notifications []Notification
}

// Input is a document for a room to handle.
type Input struct {
	Key  string
	Room string
	// Doc is nil for an input that is stored as already handled.
	Doc []byte
	// Version is set on reads. A write stores [DocumentVersion].
	Version int
	// Inserted is set by [Committer.Commit] if no input had Key before.
	Inserted bool
}

// Table is a kind of [Record].
type Table string

// The tables. The ids of agent sessions, cards and directory records are unique across rooms.
const (
	// Topics are chat threads, with their work.
	Topics Table = "topics"
	// ThreadMappings map a platform's thread or message to a topic that began elsewhere.
	ThreadMappings Table = "thread_mappings"
	AgentSessions  Table = "agent_sessions"
	// Routes map a message in an agent session to its work and its person.
	Routes Table = "routes"
	// Cards are the posts that have buttons or can change.
	Cards Table = "cards"
	// Tasks are the turns, posts and deadlines that are pending. A task's tag is its kind.
	Tasks Table = "tasks"
	// States are the singleton records of each room and inbox.
	States Table = "states"
	// Directory holds profiles, links, grants and room definitions, which every process keeps in memory.
	Directory Table = "directory"
)

const (
	// ClosedCardTagPrefix precedes the account in the tag of a held card that needs no decision.
	ClosedCardTagPrefix = "past/"
	// HeldTopicTag marks a topic with held work in a channel's thread. The record has no text, and
	// retention keeps it so that later replies in the thread stay held.
	HeldTopicTag = "held"
)

// Record is a JSON document that the engine owns.
type Record struct {
	Table Table
	Room  string
	ID    string
	// Tag lets a few records be found across rooms.
	Tag string
	At  time.Time
	// Doc is nil to delete the record.
	Doc []byte
	// Version is set on reads. A write stores [DocumentVersion].
	Version int
}

// Match selects records by each field that is set.
type Match struct {
	Room string
	IDs  []string
	Tags []string
}

// NotificationKind is what another process should read again.
type NotificationKind string

// The kinds of notification.
const (
	NotifyAll       NotificationKind = "all"
	NotifyInputs    NotificationKind = "inputs"
	NotifyFeed      NotificationKind = "feed"
	NotifySessions  NotificationKind = "sessions"
	NotifyLeases    NotificationKind = "leases"
	NotifyAudience  NotificationKind = "audience"
	NotifyDirectory NotificationKind = "directory"
	NotifyProfile   NotificationKind = "profile"
	NotifyMembers   NotificationKind = "members"
	NotifyErasure   NotificationKind = "erasure"
)

// Notification tells other processes of a change, so that none has to poll.
type Notification struct {
	Kind NotificationKind `json:"k"`
	// Subject is a room's name, a surface's key or a directory record's id.
	Subject string           `json:"s,omitempty"`
	Profile identity.Profile `json:"p,omitzero"`
}
