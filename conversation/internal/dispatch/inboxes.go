package dispatch

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/lease"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/internal/retry"
)

// errorTTL exceeds the longest back-off plus the longest call, so an error stays shown while it repeats.
const errorTTL = 10 * time.Minute

// Inboxes runs one reader for each inbox whose shard this process holds. It is safe for concurrent use.
type Inboxes struct {
	env    *process.Env
	leases *lease.Manager
	system *actor.System

	// roomsBySession maps the ids of the sessions in memory to their rooms' names.
	roomsBySession sync.Map
	// creationCount counts the sessions being created. sessionRecorded is closed and replaced when one is recorded.
	creationCount   atomic.Int64
	sessionRecorded atomic.Pointer[chan struct{}]

	mu sync.Mutex
	// inboxIDs and readers belong to lease. A back end's id is empty while it is being requested.
	lease    *lease.Lease
	inboxIDs map[agent.InboxReader]string
	readers  map[string]*inboxReader
}

// NewInboxes returns a set with no reader until ReconcileReaders.
func NewInboxes(env *process.Env, leases *lease.Manager, system *actor.System) *Inboxes {
	s := &Inboxes{env: env, leases: leases, system: system}
	s.sessionRecorded.Store(new(make(chan struct{})))
	return s
}

// NotifySessionRecorded has the readers try again to route the events of unknown sessions.
func (s *Inboxes) NotifySessionRecorded() { close(*s.sessionRecorded.Swap(new(make(chan struct{})))) }

// beginCreation counts a session as being created until end is called or roomCtx ends.
func (s *Inboxes) beginCreation(roomCtx context.Context) (end func()) {
	s.creationCount.Add(1)
	stopWatching := context.AfterFunc(roomCtx, func() { s.creationCount.Add(-1) })
	return func() {
		if stopWatching() {
			s.creationCount.Add(-1)
		}
	}
}

// listRoomsByBackend returns the sorted names of the rooms that use each back end with an inbox.
func (s *Inboxes) listRoomsByBackend() map[agent.InboxReader][]string {
	rooms := map[agent.InboxReader][]string{}
	for _, each := range s.env.GetConfig().Rooms {
		if each.Marketplace != nil {
			rooms[each.Marketplace] = append(rooms[each.Marketplace], each.Name)
		}
		for _, roomAgent := range each.Agents {
			if backend, hasInbox := roomAgent.Backend.(agent.InboxReader); hasInbox {
				rooms[backend] = append(rooms[backend], each.Name)
			}
		}
	}
	for backend, names := range rooms {
		rooms[backend] = maputil.MergeSorted(names)
	}
	return rooms
}

// ReconcileReaders starts and stops readers to match the config and l's shards.
func (s *Inboxes) ReconcileReaders(l *lease.Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lease != l {
		s.lease, s.inboxIDs, s.readers = l, map[agent.InboxReader]string{}, map[string]*inboxReader{}
	}
	configured := s.listRoomsByBackend()
	for _, reader := range s.readers {
		if configured[reader.backend] == nil {
			reader.stop()
		}
	}
	maps.DeleteFunc(s.inboxIDs, func(backend agent.InboxReader, _ string) bool { return configured[backend] == nil })
	for backend := range configured {
		id, isRequested := s.inboxIDs[backend]
		if !isRequested {
			s.inboxIDs[backend] = ""
			l.Background.Go(func() { s.requestInboxID(l, backend) })
		}
		if shard := l.GetShard(actor.InboxPrefix + id); id != "" && shard != nil && s.readers[id] == nil && shard.BeginOperation() {
			ctx, stop := context.WithCancel(shard.AcceptCtx)
			reader := &inboxReader{Inboxes: s, shard: shard, backend: backend, id: id, stop: stop}
			s.readers[id] = reader
			go reader.run(ctx)
		}
	}
}

func (s *Inboxes) requestInboxID(l *lease.Lease, backend agent.InboxReader) {
	for failureCount := 1; ; failureCount++ {
		rooms := s.listRoomsByBackend()[backend]
		id, err := backend.GetInboxID(l.Ctx)
		s.mu.Lock()
		_, isConfigured := s.inboxIDs[backend]
		if isConfigured && err == nil {
			s.inboxIDs[backend] = id
		}
		s.mu.Unlock()
		if l.Ctx.Err() != nil {
			return
		}
		if err == nil || !isConfigured {
			s.ReconcileReaders(l)
			s.reportError(l.Ctx, "agent key", rooms, nil)
			return
		}
		s.reportError(l.Ctx, "agent key", rooms, err)
		retry.Sleep(l.Ctx, process.Backoff.ComputeDelay(failureCount))
	}
}

// reportError shows cause in the status of rooms for errorTTL, or clears it if cause is nil.
func (s *Inboxes) reportError(ctx context.Context, subject string, rooms []string, cause error) {
	key := fmt.Sprintf("%s/%08x", subject, crc32.ChecksumIEEE([]byte(strings.Join(rooms, "\n"))))
	s.env.StoreError(ctx, key, feed.ActiveError{Subject: subject, Rooms: rooms}, cause, errorTTL)
}

// formatReplyKey returns an input key that is the same for every delivery of one reply. The remote
// side chooses replyID, so it is hashed to a bounded length.
func formatReplyKey(inboxID, sessionID, replyID string) string {
	sum := sha256.Sum256([]byte(inboxID + "/" + replyID))
	return "#reply/" + sessionID + "/" + base64.RawURLEncoding.EncodeToString(sum[:12])
}
