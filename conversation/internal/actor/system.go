// Package actor runs each room as an actor on the process that leases it. It owns the mailbox, the
// step and its single commit, the durable input and task queues, and recovery from a failed step.
// What a room does is its [Handler]'s business.
package actor

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/lease"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/storage"
)

// InboxPrefix starts the name under which an agent inbox stores inputs. Such a name has no actor.
const InboxPrefix = "#inbox:"

// IsInbox reports whether name has [InboxPrefix].
func IsInbox(name string) bool { return strings.HasPrefix(name, InboxPrefix) }

// Options configure a [System].
type Options struct {
	NewHandler func(tx *Tx) Handler
	// TaskPrototypes has one value of each kind of task.
	TaskPrototypes []Payload
	// PrepareReload restores any shared state that a room's failed step has changed.
	PrepareReload func(ctx context.Context, room string) error
}

// System is the rooms that one process has in memory. It is safe for concurrent use.
type System struct {
	env     *process.Env
	leases  *lease.Manager
	options Options
	// commitSequence orders a room's reads of its inputs against the commits that add to them.
	commitSequence atomic.Int64
	// deadLetterKeys holds the keys of inputs whose handling panicked. They stay stored, unhandled.
	deadLetterKeys sync.Map

	// mu is locked before an actor's.
	mu     sync.Mutex
	actors map[actorKey]*actor
}

type actorKey struct {
	shard *lease.Shard
	name  string
}

// NewSystem returns a system that runs the rooms of the shards that leases holds.
func NewSystem(env *process.Env, leases *lease.Manager, options Options) *System {
	return &System{env: env, leases: leases, options: options, actors: map[actorKey]*actor{}}
}

// Send runs job in a step of the named room, loading it if necessary. It returns false if this
// process does not serve the room.
func (s *System) Send(name string, job func(Handler, *Tx)) bool {
	key := actorKey{s.leases.GetLease().GetShard(name), name}
	if key.shard == nil || IsInbox(name) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.actors[key]
	if a == nil {
		a = newActor(s, key.shard, name)
	}
	if !a.enqueueJob(func() { job(a.handler, &a.tx) }) {
		return false
	}
	s.actors[key] = a
	return true
}

// RefetchInputs has the named room read its stored inputs.
func (s *System) RefetchInputs(name string) {
	s.Send(name, func(_ Handler, tx *Tx) { tx.Inputs.Refetch() })
}

// Broadcast runs job in every room that is in memory.
func (s *System) Broadcast(job func(Handler)) {
	for _, a := range s.listActors() {
		a.enqueueJob(func() { job(a.handler) })
	}
}

// SweepActors runs the timers of the rooms that are due, and evicts the idle ones.
func (s *System) SweepActors() {
	now := time.Now().UnixNano()
	for _, a := range s.listActors() {
		if now >= a.sweepAt.Load() {
			a.enqueueJob(a.sweep)
		}
	}
}

func (s *System) listActors() []*actor {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.actors))
}

// ReleaseShard evicts the rooms of a drained shard.
func (s *System) ReleaseShard(shard *lease.Shard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, a := range s.actors {
		if key.shard == shard {
			delete(s.actors, key)
			a.releaseResources()
		}
	}
}

func (s *System) evictIfUnused(a *actor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isEvicted = len(a.mailbox) == 0; a.isEvicted {
		delete(s.actors, actorKey{a.shard, a.tx.Name})
		a.releaseResources()
	}
}

func (s *System) replaceActor(previous, next *actor) {
	s.mu.Lock()
	defer s.mu.Unlock()
	previous.mu.Lock()
	defer previous.mu.Unlock()
	previous.isEvicted, s.actors[actorKey{next.shard, next.tx.Name}] = true, next
	previous.releaseResources()
}

// CommitInputs applies change together with inputs, and wakes their rooms: this process's directly,
// with no read, and other processes' through the database. The inputs come last in change.Inputs.
func (s *System) CommitInputs(ctx context.Context, change *storage.Change, inputs []*input.Input) error {
	current, offset := s.leases.GetLease(), len(change.Inputs)
	isNotified := make([]bool, len(inputs))
	for i, in := range inputs {
		change.Inputs = append(change.Inputs, storage.Input{Key: in.Key, Room: in.Room, Doc: process.EncodeJSON(in)})
		if isNotified[i] = current.GetShard(in.Room) == nil; isNotified[i] {
			change.Notifications = append(change.Notifications, storage.Notification{Kind: storage.NotifyInputs, Subject: in.Room})
		}
	}
	sequence := s.commitSequence.Add(1)
	if err := s.env.Store.Commit(ctx, change); err != nil {
		// The change may have been applied, and a redelivery would then wake no room.
		s.leases.ScheduleScan()
		return err
	}
	for i, in := range inputs {
		if !change.Inputs[offset+i].Inserted || IsInbox(in.Room) {
			continue
		}
		if !s.Send(in.Room, func(_ Handler, tx *Tx) { tx.Inputs.acceptCommitted(in, sequence) }) && !isNotified[i] {
			s.env.PublishNotification(ctx, storage.Notification{Kind: storage.NotifyInputs, Subject: in.Room})
		}
	}
	return nil
}

// SendControl commits control as an input of each of rooms.
func (s *System) SendControl(ctx context.Context, rooms []string, control *input.Control) error {
	inputs := make([]*input.Input, len(rooms))
	for i, name := range rooms {
		inputs[i] = &input.Input{Control: control, Key: process.NewID(), Room: name}
	}
	return s.CommitInputs(ctx, &storage.Change{}, inputs)
}
