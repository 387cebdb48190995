package actor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/lease"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/storage"
)

// Document is something that a room stores as a [storage.Record].
type Document interface {
	GetRecordKey() (table storage.Table, id, tag string)
}

// Tx is a room's view of its current step. It collects the step's writes, which are committed
// together, and the calls that start after that commit. It is not safe for concurrent use, except Post.
//
// A failed read returns "not found" and fails the step, so nothing that follows from it is committed.
type Tx struct {
	Env  *process.Env
	Name string
	// Config, Room and Now are fixed for one step. Room is nil if Config lacks the room, as it does a direct room.
	Config *process.Config
	Room   *process.Room
	Now    time.Time

	Inputs InputQueue
	Tasks  TaskQueue
	Errors ErrorSet
	// Change is what the step will commit, besides the saved documents.
	Change storage.Change

	actor   *actor
	lastSeq int64
	err     error
	// dirty documents are written at the commit, or deleted if false.
	dirty        map[Document]bool
	routedInputs []*input.Input
	effects      []func()
	callCount    int
	// inputKey and taskID identify the input or task whose code is running, so that a panic can be attributed.
	inputKey, taskID string
}

// GetContext returns the context for a database operation within the step.
func (tx *Tx) GetContext() context.Context { return tx.actor.shard.Lease.Ctx }

// GetCallContext returns a context that ends with this instance of the room.
func (tx *Tx) GetCallContext() context.Context { return tx.actor.callCtx }

// GetLease returns the lease that the room runs under.
func (tx *Tx) GetLease() *lease.Lease { return tx.actor.shard.Lease }

// IsDraining reports whether the room is being handed over, and so starts nothing new.
func (tx *Tx) IsDraining() bool { return tx.actor.shard.AcceptCtx.Err() != nil }

// GetInputKey returns the key of the input being handled.
func (tx *Tx) GetInputKey() string { return tx.inputKey }

// RecordError fails the step if err is not nil.
func (tx *Tx) RecordError(err error) {
	if tx.err == nil {
		tx.err = err
	}
}

// Save writes doc, as it is at the end of the step.
func (tx *Tx) Save(doc Document) { maputil.Set(&tx.dirty, doc, true) }

// IsSaved reports whether the step will write doc.
func (tx *Tx) IsSaved(doc Document) bool { return tx.dirty[doc] }

// CancelSave undoes Save.
func (tx *Tx) CancelSave(doc Document) { delete(tx.dirty, doc) }

// WriteRecord writes value at once into the step's change. ReadRecord sees it.
func (tx *Tx) WriteRecord(record storage.Record, value any) {
	record.Room, record.At, record.Doc = cmp.Or(record.Room, tx.Name), tx.Now, process.EncodeJSON(value)
	tx.Change.Records = append(tx.Change.Records, record)
}

// ReadRecord decodes one of the room's records into target, and reports whether it exists.
func (tx *Tx) ReadRecord(table storage.Table, id string, target any) bool {
	return tx.ReadRecordOf(tx.Name, table, id, target)
}

// ReadRecordOf is ReadRecord for any room. A record that can't be decoded panics, which dead-letters
// the input or task that needs it.
func (tx *Tx) ReadRecordOf(room string, table storage.Table, id string, target any) bool {
	for _, record := range slices.Backward(tx.Change.Records) {
		if record.Table == table && record.ID == id && record.Room == room {
			decodeRecord(record, target)
			return true
		}
	}
	records, err := tx.Env.Store.ListRecords(tx.GetContext(), table, storage.Match{Room: room, IDs: []string{id}})
	if tx.RecordError(err); len(records) == 0 {
		return false
	}
	decodeRecord(records[0], target)
	return true
}

func decodeRecord(record storage.Record, target any) {
	err := json.Unmarshal(record.Doc, target)
	if record.Version > storage.DocumentVersion {
		err = fmt.Errorf("its version is %d", record.Version)
	}
	if err != nil {
		panic(fmt.Sprintf("cannot decode record %s of table %s: %v", record.ID, record.Table, err))
	}
}

// loadStates reads docs, which are singleton records of the States table, in one query.
func (tx *Tx) loadStates(docs []Document) {
	ids := make([]string, len(docs))
	for i, doc := range docs {
		_, ids[i], _ = doc.GetRecordKey()
	}
	records, err := tx.Env.Store.ListRecords(tx.GetContext(), storage.States, storage.Match{Room: tx.Name, IDs: ids})
	tx.RecordError(err)
	for _, record := range records {
		decodeRecord(record, docs[slices.Index(ids, record.ID)])
	}
}

// GetLastSeq returns the Seq of the room's newest entry.
func (tx *Tx) GetLastSeq() int64 { return tx.lastSeq }

// AppendEntry adds entry to the feed.
func (tx *Tx) AppendEntry(entry *feed.Entry) *feed.Entry {
	tx.lastSeq++
	entry.Room, entry.Seq, entry.At = tx.Name, tx.lastSeq, tx.Now
	tx.Change.Entries = append(tx.Change.Entries, entry)
	return entry
}

// GetEntry returns the entry at seq, or nil if retention or `forget` has removed it.
func (tx *Tx) GetEntry(seq int64) *feed.Entry {
	if appended := tx.Change.Entries; len(appended) > 0 && seq >= appended[0].Seq {
		return appended[seq-appended[0].Seq]
	}
	for _, redacted := range tx.Change.Redactions {
		if redacted.Seq == seq {
			return redacted
		}
	}
	entry, err := ReadEntry(tx.GetContext(), tx.Env.Store, tx.Name, seq)
	tx.RecordError(err)
	return entry
}

// ReadEntry is [Tx.GetEntry] outside a step.
func ReadEntry(ctx context.Context, store storage.FeedReader, room string, seq int64) (*feed.Entry, error) {
	entries, err := store.ListEntries(ctx, feed.Query{Room: room, Before: seq + 1, Limit: 1}, feed.Filter{})
	if err != nil || len(entries) == 0 || entries[0].Seq != seq || entries[0].Kind == feed.KindEnded {
		return nil, err
	}
	return &entries[0], nil
}

// RecordKey stores key as a handled input, which is kept for as long as backfill can need it.
func (tx *Tx) RecordKey(key string) {
	tx.Change.Inputs = append(tx.Change.Inputs, storage.Input{Key: key, Room: tx.Name})
}

// HasKey reports whether an input, or RecordKey, has used key.
func (tx *Tx) HasKey(key string) bool {
	found, err := tx.Env.Store.FindInputKeys(tx.GetContext(), []string{key})
	tx.RecordError(err)
	return len(found) > 0 || slices.ContainsFunc(tx.Change.Inputs, func(each storage.Input) bool { return each.Key == key })
}

// RouteInput passes in to another room, in this step's commit.
func (tx *Tx) RouteInput(room string, in *input.Input) {
	in.Key, in.Room, in.Received = process.NewID(), room, tx.Now
	tx.routedInputs = append(tx.routedInputs, in)
}

// RunAfterCommit runs effect once the step has been committed.
func (tx *Tx) RunAfterCommit(effect func()) { tx.effects = append(tx.effects, effect) }

// Post runs job in a later step. It is safe for concurrent use, and does nothing once this instance
// of the room has left memory.
func (tx *Tx) Post(job func()) { tx.actor.enqueueJob(job) }

// CallAfterCommit runs call on its own goroutine once the step has been committed, and the job that
// it returns, if not nil, in a later step. A call that the lease no longer covers is never made.
func (tx *Tx) CallAfterCommit(call func(ctx context.Context) (job func())) {
	tx.callCount++
	inputKey, taskID := tx.inputKey, tx.taskID
	tx.RunAfterCommit(func() {
		a := tx.actor
		a.shard.BeginOperation()
		a.callsInFlight.Go(func() {
			defer a.shard.EndOperation()
			if !a.shard.Lease.IsValid() {
				return
			}
			job := callRecovering(a.callCtx, call)
			tx.Post(func() {
				tx.callCount--
				if tx.inputKey, tx.taskID = inputKey, taskID; job != nil {
					job()
				}
				tx.inputKey, tx.taskID = "", ""
			})
		})
	})
}

// IsIdle reports whether the room has no input, task or call.
func (tx *Tx) IsIdle() bool { return len(tx.Tasks.byID)+len(tx.Inputs.byKey)+tx.callCount == 0 }

// commit applies the step's change, and on success runs its effects. It reports whether anything was written.
func (tx *Tx) commit(hasWatchers bool) bool {
	for doc, isKept := range tx.dirty {
		record := storage.Record{Room: tx.Name, At: tx.Now}
		if record.Table, record.ID, record.Tag = doc.GetRecordKey(); isKept {
			record.Doc = process.EncodeJSON(doc)
		}
		tx.Change.Records = append(tx.Change.Records, record)
	}
	clear(tx.dirty)
	change, effects, routed := tx.Change, tx.effects, tx.routedInputs
	tx.Change, tx.effects, tx.routedInputs = storage.Change{}, nil, nil
	hasWrites := len(change.Inputs)+len(change.Handled)+len(change.Dropped)+len(change.Entries)+len(change.Records)+len(routed) > 0
	if hasWrites {
		change.FencingToken = tx.GetLease().FencingToken
		if hasWatchers = hasWatchers && len(change.Entries) > 0; hasWatchers {
			change.Notifications = append(change.Notifications, storage.Notification{Kind: storage.NotifyFeed, Subject: tx.Name})
		}
		if tx.err = tx.actor.system.CommitInputs(tx.GetContext(), &change, routed); tx.err != nil {
			return false
		}
		if hasWatchers {
			tx.Env.NotifyWatchers(tx.Name)
		}
	}
	for _, effect := range effects {
		effect()
	}
	return hasWrites
}

// Cache holds the records of one table that a room has read or written. Only the lease holder writes
// them, so they never go stale. A pointer from it is valid for one step; calls and tasks keep ids.
type Cache[T any] map[string]*T

// Get returns the record with id, reading it if necessary, or nil.
func (c *Cache[T]) Get(tx *Tx, table storage.Table, id string) *T {
	if doc := (*c)[id]; doc != nil || id == "" {
		return doc
	}
	doc := new(T)
	if !tx.ReadRecord(table, id, doc) {
		return nil
	}
	c.Put(id, doc)
	return doc
}

// Put adds doc to the cache.
func (c *Cache[T]) Put(id string, doc *T) { maputil.Set((*map[string]*T)(c), id, doc) }
