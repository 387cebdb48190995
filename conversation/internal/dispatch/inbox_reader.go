package dispatch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/lease"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/retry"
)

const (
	cursorID = "cursor"
	// creationGracePeriod is how long a reader waits for a session that this process is recording,
	// before it takes the slower path of storing the event as unrouted.
	creationGracePeriod = 20 * time.Millisecond
	// unroutedEventTTL is the least time that an event in an unknown session is kept.
	unroutedEventTTL  = time.Minute
	maxUnroutedEvents = 10000
)

var inboxBackoff = retry.Backoff{Min: 250 * time.Millisecond, Max: 15 * time.Second}

// inboxReader commits the events of one inbox as inputs of their rooms.
type inboxReader struct {
	*Inboxes
	shard   *lease.Shard
	backend agent.InboxReader
	id      string
	stop    context.CancelFunc
	// unroutedEvents, oldest first, are in sessions that no room has recorded yet.
	unroutedEvents  []*input.Input
	lastExpiryCheck time.Time
}

type inboxPage struct {
	events []agent.Event
	cursor string
}

func (r *inboxReader) getName() string { return actor.InboxPrefix + r.id }

func (r *inboxReader) reportInboxError(ctx context.Context, cause error) {
	r.reportError(ctx, "inbox of agent "+r.id, r.listRoomsByBackend()[r.backend], cause)
}

func (r *inboxReader) run(ctx context.Context) {
	defer r.shard.EndOperation()
	if err := r.commitPages(ctx); lease.IsFatal(err) {
		r.shard.Lease.End(err)
	} else if err != nil && ctx.Err() == nil {
		// The next reader starts from the stored cursor.
		r.reportInboxError(ctx, err)
		retry.Sleep(ctx, time.Second)
	}
	r.stop()
	r.mu.Lock()
	delete(r.readers, r.id)
	r.mu.Unlock()
	r.leases.RequestScan()
}

// commitPages commits each page of events together with its cursor, while the next page is being read.
func (r *inboxReader) commitPages(ctx context.Context) error {
	cursor, err := r.loadCursor(ctx)
	if err != nil {
		return err
	}
	pages := make(chan inboxPage)
	var polling sync.WaitGroup
	defer polling.Wait()
	pollCtx, stopPolling := context.WithCancel(ctx)
	defer stopPolling()
	polling.Go(func() { r.pollInbox(pollCtx, cursor, pages) })

	for page := (inboxPage{}); ; {
		sessionRecorded := *r.sessionRecorded.Load()
		if err := r.routeEvents(page); err != nil {
			return err
		}
		var expiry <-chan time.Time
		if page = (inboxPage{}); len(r.unroutedEvents) == 0 {
			sessionRecorded = nil
		} else {
			expiry = time.After(unroutedEventTTL)
		}
		select {
		case page = <-pages:
		case <-sessionRecorded:
		case <-expiry:
		case <-ctx.Done():
			return nil
		}
	}
}

// loadCursor also loads the unrouted events.
func (r *inboxReader) loadCursor(ctx context.Context) (cursor string, err error) {
	records, err := r.env.Store.ListRecords(ctx, storage.States, storage.Match{Room: r.getName(), IDs: []string{cursorID}})
	if len(records) > 0 {
		err = json.Unmarshal(records[0].Doc, &cursor)
	}
	stored, inputsErr := r.env.Store.ListInputs(ctx, r.getName())
	for _, each := range stored {
		if in, decodeErr := input.Decode(each); decodeErr == nil && in.Event != nil {
			r.unroutedEvents = append(r.unroutedEvents, in)
		}
	}
	return cursor, errors.Join(err, inputsErr)
}

func (r *inboxReader) pollInbox(ctx context.Context, cursor string, pages chan<- inboxPage) {
	// An earlier reader may have left an error.
	for failureCount, hasError := 0, true; r.shard.Lease.IsValid(); {
		events, nextCursor, err := r.backend.ReadInbox(ctx, cursor)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			if failureCount++; failureCount >= 3 {
				hasError = true
				r.reportInboxError(ctx, err)
			}
			retry.Sleep(ctx, inboxBackoff.ComputeDelay(failureCount))
			continue
		}
		if len(events) > 0 || nextCursor != cursor {
			select {
			case pages <- inboxPage{events, nextCursor}:
			case <-ctx.Done():
			}
		}
		if hasError {
			r.reportInboxError(ctx, nil)
		}
		cursor, failureCount, hasError = nextCursor, 0, false
	}
}

// routeEvents gives each event to the room of its session, and stores the rest as unrouted.
func (r *inboxReader) routeEvents(page inboxPage) error {
	now, storedCount, events := time.Now(), len(r.unroutedEvents), r.unroutedEvents
	for i := range page.events {
		events = append(events, &input.Input{Event: &page.events[i], Inbox: r.id, Received: now})
	}
	// The cutoff comes first: a session that is recorded after it was still being created.
	cutoff, err := r.computeExpiryCutoff(now)
	if err != nil {
		return err
	}
	rooms, err := r.findRooms(events, len(page.events) > 0)
	if err != nil {
		return err
	}
	change := storage.Change{FencingToken: r.shard.Lease.FencingToken}
	var inputs, unrouted []*input.Input
	for i, in := range events {
		name, isStored := rooms[in.Event.SessionID], i < storedCount
		if name == "" && isStored && !in.Received.Before(cutoff) && len(events)-i <= maxUnroutedEvents {
			unrouted = append(unrouted, in)
			continue
		}
		if isStored {
			if change.Dropped = append(change.Dropped, in.Key); name == "" {
				continue
			}
		}
		if in.Key, in.Room = process.NewID(), cmp.Or(name, r.getName()); name == "" {
			unrouted = append(unrouted, in)
		} else if reply := in.Event.Reply; reply != nil && reply.ID != "" {
			in.Key = formatReplyKey(r.id, in.Event.SessionID, reply.ID)
		}
		inputs = append(inputs, in)
	}
	if page.cursor != "" {
		change.Records = []storage.Record{{Table: storage.States, Room: r.getName(), ID: cursorID, At: now, Doc: process.EncodeJSON(page.cursor)}}
	}
	if r.unroutedEvents = unrouted; len(inputs)+len(change.Dropped)+len(change.Records) == 0 {
		return nil
	}
	return r.system.CommitInputs(r.shard.Lease.Ctx, &change, inputs)
}

// findRooms returns the room of each event's session: from memory, with mayWait after a grace period, or from the store.
func (r *inboxReader) findRooms(events []*input.Input, mayWait bool) (map[string]string, error) {
	rooms := make(map[string]string, len(events))
	var unknownIDs []string
	for _, in := range events {
		if _, isListed := rooms[in.Event.SessionID]; !isListed {
			rooms[in.Event.SessionID], unknownIDs = "", append(unknownIDs, in.Event.SessionID)
		}
	}
	for deadline := time.After(creationGracePeriod); ; {
		sessionRecorded, isCreating := *r.sessionRecorded.Load(), r.creationCount.Load() > 0
		unknownIDs = slices.DeleteFunc(unknownIDs, func(id string) bool {
			name, isKnown := r.roomsBySession.Load(id)
			if isKnown {
				rooms[id] = name.(string)
			}
			return isKnown
		})
		if len(unknownIDs) == 0 {
			return rooms, nil
		}
		if !mayWait || !isCreating {
			break
		}
		select {
		case <-sessionRecorded:
		case <-deadline:
			mayWait = false
		}
	}
	records, err := r.env.Store.ListRecords(r.shard.Lease.Ctx, storage.AgentSessions, storage.Match{IDs: unknownIDs})
	for _, record := range records {
		rooms[record.ID] = record.Room
	}
	return rooms, err
}

// computeExpiryCutoff returns the time before which unrouted events can be deleted: the earlier of now and
// the oldest unfinished attempt to create a session, minus unroutedEventTTL. Zero means delete nothing.
func (r *inboxReader) computeExpiryCutoff(now time.Time) (time.Time, error) {
	cutoff := now.Add(-unroutedEventTTL)
	if len(r.unroutedEvents) == 0 || !r.unroutedEvents[0].Received.Before(cutoff) || now.Sub(r.lastExpiryCheck) < unroutedEventTTL {
		return time.Time{}, nil
	}
	r.lastExpiryCheck = now
	records, err := r.env.Store.ListRecords(r.shard.Lease.Ctx, storage.Tasks, storage.Match{})
	for _, record := range records {
		if turn, isTurn := actor.DecodeTask(record, &Turn{}).(*Turn); isTurn && turn.mayHaveCreatedSession() {
			cutoff = timeutil.GetEarliest(cutoff, turn.AttemptedAt.Add(-unroutedEventTTL))
		}
	}
	return cutoff, err
}
