package surfaces

import (
	"context"
	"iter"
	"sync"

	"github.com/roomgate/roomgate/conversation/chat"
)

// Scrollback is the message history of an app that has no platform to store one. It is held in
// memory without a size limit. The zero value is empty, and is safe for concurrent use.
type Scrollback struct {
	mu      sync.Mutex
	entries []scrollbackEntry
	// appended, if not nil, is closed by the next AppendText.
	appended chan struct{}
}

type scrollbackEntry struct {
	destination chat.Destination
	text        string
}

// AppendText stores text for destination. It never waits for a reader.
func (s *Scrollback) AppendText(destination chat.Destination, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries = append(s.entries, scrollbackEntry{destination, text})
	if s.appended != nil {
		close(s.appended)
		s.appended = nil
	}
}

// FollowText yields channel's shared texts and user's private texts, oldest first, and then each
// new one until ctx ends.
func (s *Scrollback) FollowText(ctx context.Context, user, channel string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for offset := 0; ctx.Err() == nil; {
			entries, appended := s.readEntries(offset)
			offset += len(entries)
			for _, entry := range entries {
				isVisible := entry.destination.User == user
				if entry.destination.User == "" {
					isVisible = entry.destination.Channel == channel
				}
				if isVisible && !yield(entry.text) {
					return
				}
			}
			select {
			case <-appended:
			case <-ctx.Done():
			}
		}
	}
}

func (s *Scrollback) readEntries(offset int) ([]scrollbackEntry, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.appended == nil {
		s.appended = make(chan struct{})
	}
	return s.entries[offset:], s.appended
}
