// Package process holds what all parts of one engine share: the store, the log, the active config,
// the counters and the default retry policy.
package process

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/retry"
)

// SweepInterval is the period of the process's one timer, which inspects only what is in memory.
const SweepInterval = 5 * time.Second

// Backoff is the delay between attempts at a call that failed.
var Backoff = retry.Backoff{Min: 250 * time.Millisecond, Max: time.Minute}

// ClampRetryAfter returns the delay that a platform requested, but never so short that a retry would spin.
func ClampRetryAfter(requested time.Duration) time.Duration { return max(requested, Backoff.Min) }

// Env is safe for concurrent use.
type Env struct {
	Store storage.Store
	// Log never gets anybody's text.
	Log      *slog.Logger
	Counters Counters
	// Ctx ends when the engine stops, which then waits for Background.
	Ctx        context.Context
	Background sync.WaitGroup
	IsStarted  atomic.Bool
	// OnAccessChanged is called by InvalidateAudiences.
	OnAccessChanged func(app string)

	config atomic.Pointer[Config]
	// epochs maps an app's name, or "" for all apps, to an *atomic.Int64.
	epochs   sync.Map
	watchers sync.Map
}

// Counters are the running totals of one process.
type Counters struct {
	Messages, Presses, Forwards, ForwardFailures, Replies       atomic.Int64
	Posts, PostFailures, RepeatedPosts, DeadLetters, LeasesLost atomic.Int64
}

// GetConfig returns the active config.
func (e *Env) GetConfig() *Config { return e.config.Load() }

// SetConfig makes config the active one.
func (e *Env) SetConfig(config *Config) {
	config.buildIndexes()
	e.config.Store(config)
}

// PublishNotification notifies the other processes. One that misses it has lost its connection, and
// reads everything again when it reconnects.
func (e *Env) PublishNotification(ctx context.Context, notification storage.Notification) {
	if err := e.Store.Commit(ctx, &storage.Change{Notifications: []storage.Notification{notification}}); err != nil && ctx.Err() == nil {
		e.Log.Warn("could not notify the other processes", "error", err)
	}
}

// InvalidateAudiences invalidates the audience checks of app, or of all apps if it is empty.
func (e *Env) InvalidateAudiences(app string) {
	e.getEpochCounter(app).Add(1)
	e.OnAccessChanged(app)
	e.NotifyWatchers("")
}

// GetAudienceEpoch returns a number that increases whenever app's audience checks are invalidated.
func (e *Env) GetAudienceEpoch(app string) int64 {
	return e.getEpochCounter("").Load() + e.getEpochCounter(app).Load()
}

func (e *Env) getEpochCounter(app string) *atomic.Int64 {
	counter, found := e.epochs.Load(app)
	if !found {
		counter, _ = e.epochs.LoadOrStore(app, new(atomic.Int64))
	}
	return counter.(*atomic.Int64)
}

// AddWatcher registers onChange for NotifyWatchers.
func (e *Env) AddWatcher(onChange func(room string)) (remove func()) {
	e.watchers.Store(&onChange, nil)
	return func() { e.watchers.Delete(&onChange) }
}

// NotifyWatchers reports that a room's feed has grown, or with "", that anything may have changed.
func (e *Env) NotifyWatchers(room string) {
	for onChange := range e.watchers.Range {
		(*onChange.(*func(string)))(room)
	}
}

// NewID returns a UUID that sorts by time, which keeps inserts at the end of an index.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }

// EncodeJSON panics for a type that JSON can't represent, which is a programming error.
func EncodeJSON(value any) []byte {
	doc, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return doc
}
