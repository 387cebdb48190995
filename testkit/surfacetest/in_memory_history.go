package surfacetest

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
)

// SetClockSkew sets the platform's time minus the local time. Call it before the first message.
func (m *InMemorySurface) SetClockSkew(skew time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clockSkew = skew
}

// GetPlatformTime implements [chat.PlatformClock].
func (m *InMemorySurface) GetPlatformTime() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Now().Add(m.clockSkew)
}

// allocateTimestamp returns strictly increasing platform times, even if a fake clock has not
// advanced. The caller holds mu.
func (m *InMemorySurface) allocateTimestamp() time.Time {
	if now := time.Now().Add(m.clockSkew); now.After(m.lastTimestamp) {
		m.lastTimestamp = now
	}
	m.lastTimestamp = m.lastTimestamp.Add(time.Microsecond)
	return m.lastTimestamp
}

// ListMessages implements [chat.HistoryReader].
func (m *InMemorySurface) ListMessages(ctx context.Context, destination chat.Destination, since time.Time) (messages []chat.Message, err error) {
	err = m.runCall(ctx, "ListMessages", newEmptyPost(destination), func() error {
		hasReplies := map[string]bool{}
		for _, message := range slices.Backward(m.history) {
			hasReplies[message.Thread] = true
			matches := message.Thread == destination.Thread || message.ID == destination.Thread
			if destination.Channel == "" {
				matches = message.Account.User() == destination.User
			}
			if !matches || message.Channel != destination.Channel || !message.At.After(since) {
				continue
			}
			if message.OwnPost {
				message.Account = ""
			} else {
				message.Acknowledged, message.HasReplies = slices.Contains(m.acknowledgedIDs, message.ID), hasReplies[message.ID]
			}
			messages = append(messages, message)
		}
		slices.Reverse(messages)
		return nil
	})
	return messages, err
}

// ListUpdatedThreads implements [chat.HistoryReader].
func (m *InMemorySurface) ListUpdatedThreads(ctx context.Context, channel string, knownThreadIDs []string, since time.Time) (threads []string, err error) {
	err = m.runCall(ctx, "ListUpdatedThreads", newEmptyPost(chat.Destination{Channel: channel}), func() error {
		updated := map[string]bool{}
		for _, message := range m.history {
			if message.Channel == channel && message.Thread != "" && message.At.After(since) {
				updated[message.Thread] = true
			}
		}
		for _, thread := range knownThreadIDs {
			if updated[thread] {
				threads = append(threads, thread)
				delete(updated, thread)
			}
		}
		threads = append(threads, slices.Sorted(maps.Keys(updated))...)
		return nil
	})
	return threads, err
}
