package slack

import (
	"sync"
	"time"

	"github.com/roomgate/roomgate/surfaces"
)

// resyncDelay coalesces a burst of lost events into one resynchronization.
const resyncDelay = 10 * time.Second

// connectionState tracks whether this process receives events.
type connectionState struct {
	env       surfaces.Env
	directory *directory

	mu              sync.Mutex
	connectionCount int
	// mayHaveLostEvents is set when a connection fails, since events in transit on it may be lost.
	mayHaveLostEvents bool
	isResyncScheduled bool
}

func (s *connectionState) handleConnect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.connectionCount++; s.connectionCount == 1 || s.mayHaveLostEvents {
		s.mayHaveLostEvents = false
		s.startResync()
	}
}

func (s *connectionState) handleDisconnect(isUnexpected bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mayHaveLostEvents = s.mayHaveLostEvents || isUnexpected
	if s.connectionCount--; s.connectionCount == 0 {
		s.env.Engine.MarkDisconnected(s.env.Name)
	}
}

// scheduleResync calls startResync after resyncDelay. Use it for a lost event that the engine does
// not recover by itself: one that Slack dropped, or an access change that was not committed.
func (s *connectionState) scheduleResync() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isResyncScheduled {
		return
	}
	s.isResyncScheduled = true
	time.AfterFunc(resyncDelay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.isResyncScheduled = false; s.connectionCount > 0 {
			s.startResync()
		}
	})
}

// startResync invalidates the user directory, and makes the engine recheck audiences and backfill.
func (s *connectionState) startResync() {
	s.directory.isStale.Store(true)
	s.env.Engine.MarkConnected(s.env.Name)
}
