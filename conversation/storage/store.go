// Package storage is the contract between the engine and its database. Package store implements it.
package storage

import (
	"context"
	"errors"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
)

var (
	// ErrLeaseLost means that a fencing token has expired, so nothing more can be committed under it.
	ErrLeaseLost = errors.New("the lease has expired")
	// ErrOutcomeUnknown means that a commit may still be applied after [Committer.Commit] has returned.
	ErrOutcomeUnknown = errors.New("the outcome of the commit is unknown")
)

// Store is the engine's database.
type Store interface {
	Committer
	RecordReader
	FeedReader
	LeaseStore
	KeyValueStore
	Pruner
}

// Committer applies changes and delivers their notifications.
type Committer interface {
	// Commit applies change atomically and durably. Concurrent changes share a transaction. After an
	// error the change has been applied or never will be, unless the error is [ErrOutcomeUnknown].
	Commit(ctx context.Context, change *Change) error
	// ListenForNotifications calls handle for other processes' notifications until ctx ends. Whenever
	// some may have been missed, it passes [NotifyAll].
	ListenForNotifications(ctx context.Context, handle func(Notification))
}

// RecordReader reads inputs and records.
type RecordReader interface {
	// ListInputs returns a room's unhandled inputs, oldest first.
	ListInputs(ctx context.Context, room string) ([]Input, error)
	// FindInputKeys returns those of keys that an input has, whether handled or not.
	FindInputKeys(ctx context.Context, keys []string) ([]string, error)
	// CountBacklog returns the number of unhandled inputs of each room that has inputs or tasks.
	CountBacklog(ctx context.Context) (map[string]int, error)
	ListRecords(ctx context.Context, table Table, match Match) ([]Record, error)
	// ListRecentRecords returns a room's records, without Doc, whose ids start with prefix and that
	// changed after since, newest first.
	ListRecentRecords(ctx context.Context, table Table, room, prefix string, since time.Time) ([]Record, error)
}

// FeedReader reads feed entries.
type FeedReader interface {
	ListEntries(ctx context.Context, query feed.Query, filter feed.Filter) ([]feed.Entry, error)
	// GetLastSeq returns the Seq of the room's newest entry, or zero.
	GetLastSeq(ctx context.Context, room string) (int64, error)
	// GetTopicSizes counts the messages that pass filter in each of topics.
	GetTopicSizes(ctx context.Context, room string, topics []string, filter feed.Filter) (map[string]TopicSize, error)
	// ListActors returns each account that is the actor of an entry.
	ListActors(ctx context.Context) ([]identity.Account, error)
	// HasEntries reports whether any entry is by, or held for, one of accounts.
	HasEntries(ctx context.Context, accounts []identity.Account) (bool, error)
}

// TopicSize is the number of messages in a topic, and the Seq of the newest.
type TopicSize struct {
	Messages int
	LastSeq  int64
}

// LeaseStore assigns shards to processes. A process has one lease, identified by its fencing token
// and renewed as a whole, and any number of shards under it. Expiry uses the database's clock.
type LeaseStore interface {
	// AcquireLease starts a lease. A ttl of zero means that no other process can run, so it needs no renewal.
	AcquireLease(ctx context.Context, process, policy string) (token int64, ttl time.Duration, err error)
	// RenewLease extends a lease, deletes the expired ones and returns the rest.
	RenewLease(ctx context.Context, token int64, policy string) ([]feed.Holder, error)
	// ClaimShards takes those of shards that are free, and returns them.
	ClaimShards(ctx context.Context, token int64, shards []int) ([]int, error)
	ReleaseShard(ctx context.Context, token int64, shard int) error
	// ReleaseLease ends a lease. Once it returns, no commit with token can be applied.
	ReleaseLease(ctx context.Context, token int64) error
	ListHolders(ctx context.Context) ([]feed.Holder, error)
}

// KeyValueStore is durable state that all processes share, such as sign-in sessions and observed
// rate limits. Start each key with the name of its owner.
type KeyValueStore interface {
	// GetValue returns nil for a key that is missing or has expired.
	GetValue(ctx context.Context, key string) ([]byte, error)
	// ListByPrefix returns every unexpired value whose key starts with prefix.
	ListByPrefix(ctx context.Context, prefix string) (map[string][]byte, error)
	// UpdateValue replaces a value atomically. It expires after ttl, or never if that is zero. change
	// gets nil for a missing value, returns nil to delete it, and may be called more than once.
	UpdateValue(ctx context.Context, key string, ttl time.Duration, change func(old []byte) ([]byte, error)) error
}

// Pruner deletes data in bulk.
type Pruner interface {
	// PruneRecords deletes expired values, the keys of inputs handled before seenBefore, and the entries
	// and records last written before keepFrom, except topics with [HeldTopicTag] and their thread
	// mappings. Rooms expire their own tasks and inputs; those that are a day older still are deleted too.
	PruneRecords(ctx context.Context, seenBefore, keepFrom time.Time) error
	// EraseAccounts removes what accounts wrote and what was held for them.
	EraseAccounts(ctx context.Context, accounts []identity.Account) error
}
