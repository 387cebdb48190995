package surfaces

import (
	"context"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
)

// Engine is the part of the engine to which an app reports what happens.
type Engine interface {
	// Receive commits a message. Acknowledge it to the platform only after this returns nil, and
	// make no platform call before. Pass every message from a person: the engine drops what is not
	// for a room. isNew is false for a redelivery or a dropped message. Concurrent calls share a
	// commit, so serialise them only within a thread, as [KeyedExecutor] does. An error that wraps
	// [chat.ErrInvalid] is permanent, so acknowledge it.
	Receive(ctx context.Context, message chat.Message) (isNew bool, err error)
	// Press commits a press, under the same conditions. Any answer comes later, as a private post.
	Press(ctx context.Context, press chat.Press) (isNew bool, err error)
	// RecheckAudience reports that who can see a channel may have changed. An empty channel means
	// any of the app's. It reaches whichever process serves the room.
	RecheckAudience(ctx context.Context, app, channel string) error
	// RemoveMember reports that user can no longer see channel. Any access that the channel gave
	// them ends without a platform call. It includes RecheckAudience for that channel.
	RemoveMember(ctx context.Context, app, channel, user string) error
	// IsPostRecorded reports whether postID belongs to a post that the engine has recorded as
	// complete. A [chat.Finder] that matches by content skips those.
	IsPostRecorded(ctx context.Context, app, channel, postID string) (bool, error)
	// UpdateProfile reports an account's new name or status, or signs one in for the first time.
	UpdateProfile(ctx context.Context, profile identity.Profile) error
	// MarkConnected reports that the app receives events, after a period in which it may have missed some.
	// The engine rechecks audiences and backfills in the background.
	MarkConnected(app string)
	// MarkDisconnected reports that the app receives no events until it next calls MarkConnected.
	MarkDisconnected(app string)
	// IsChannelServed reports whether a room is shown in a channel or takes its members from it.
	IsChannelServed(app, channel string) bool
}

// Views is the part of the engine that a [Kind.IsPull] app reads from. Each
// call recomputes access, and fails with [feed.ErrForbidden] without it.
type Views interface {
	// GetPerson returns who an account belongs to, after refreshing a stale profile.
	GetPerson(ctx context.Context, account identity.Account) identity.Person
	// AdmitVisitor lets account use those of rooms in which it has no role, as a visitor: it sees
	// only its own conversations and cannot release them. Admissions accumulate, so the app must
	// still restrict each session to the rooms that it was granted.
	AdmitVisitor(ctx context.Context, account identity.Account, rooms []string) error
	// GetErasureCount increases whenever `forget` has erased text that an open page may show. The
	// callback of WatchFeeds is then called with an empty room. It does no I/O.
	GetErasureCount() int64
	// GetRole returns an account's role in a room. It does no I/O.
	GetRole(account identity.Account, room string) identity.Role
	// ListRooms lists the rooms that are shown on app and that the account may see.
	ListRooms(app string, account identity.Account) []feed.RoomView
	// ReadFeed returns what the account may see of a room that is shown on app. The answers to an
	// account's direct messages are in the room named by [feed.FormatDirectRoomName].
	ReadFeed(ctx context.Context, app string, account identity.Account, query feed.Query) ([]feed.Item, error)
	// TailFeed reads a room without an access filter, so that one query can serve many connections.
	// Pass each item through CanSee before showing it.
	TailFeed(ctx context.Context, query feed.Query) ([]feed.Item, error)
	// CanSee reports whether the account may see an entry on app. It does no I/O.
	CanSee(app string, account identity.Account, entry *feed.Entry) bool
	// ListWaitingItems returns the held items and confirmations that wait for the account's person.
	ListWaitingItems(ctx context.Context, app string, account identity.Account) ([]feed.Item, error)
	// WatchFeeds calls onChange, which must not block, when a room's feed grows on any process. An empty
	// room means that anything may have changed, access included.
	WatchFeeds(onChange func(room string)) (stop func())
	// GetStatus describes the named rooms, or with none, everything. The caller checks for an owner.
	GetStatus(ctx context.Context, rooms ...string) (feed.Status, error)
	// ListAuditRecords returns what people did, paged like ReadFeed. The caller checks for an owner.
	ListAuditRecords(ctx context.Context, query feed.Query) ([]feed.AuditRecord, error)
}
