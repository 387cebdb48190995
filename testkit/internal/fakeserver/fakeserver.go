// Package fakeserver holds the logic that the fake Slack, Discord and Teams servers share.
package fakeserver

import (
	"context"
	"encoding/json"
	"iter"
	"strconv"
	"sync"
	"time"
)

// Queue is an unbounded FIFO queue with one consumer.
type Queue[T any] struct {
	signal chan struct{}
	mu     sync.Mutex
	items  []T
}

// NewQueue returns an empty queue.
func NewQueue[T any]() *Queue[T] { return &Queue[T]{signal: make(chan struct{}, 1)} }

// PushItem appends item. It never blocks.
func (q *Queue[T]) PushItem(item T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.items = append(q.items, item); len(q.items) == 1 {
		q.signal <- struct{}{}
	}
}

// ConsumeItems yields the queued items, and waits for more until ctx ends.
func (q *Queue[T]) ConsumeItems(ctx context.Context) iter.Seq[T] {
	return func(yield func(T) bool) {
		for {
			select {
			case <-q.signal:
			case <-ctx.Done():
				return
			}
			q.mu.Lock()
			items := q.items
			q.items = nil
			q.mu.Unlock()
			for _, item := range items {
				if !yield(item) {
					return
				}
			}
		}
	}
}

// RateWindows counts calls in fixed windows, by bucket name. It is not safe for concurrent use.
type RateWindows map[string]struct {
	endsAt    time.Time
	callCount int
}

// CountCall counts a call in bucket. remainingCount is negative if more than limit calls were made in period.
func (w RateWindows) CountCall(bucket string, limit int, period time.Duration) (remainingCount int, resetAfter time.Duration) {
	now, window := time.Now(), w[bucket]
	if !now.Before(window.endsAt) {
		window.endsAt, window.callCount = now.Add(period), 0
	}
	window.callCount++
	w[bucket] = window
	return limit - window.callCount, window.endsAt.Sub(now)
}

// FormatRetryAfter returns delay in seconds, rounded up, for a Retry-After header.
func FormatRetryAfter(delay time.Duration) string {
	return strconv.Itoa(int((delay + time.Second - 1) / time.Second))
}

// EncodeJSON returns a [json.RawMessage] unchanged and marshals any other value. It panics on an error.
func EncodeJSON(value any) json.RawMessage {
	if encoded, isEncoded := value.(json.RawMessage); isEncoded {
		return encoded
	}
	encoded, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return encoded
}

// SelectValue returns ifTrue if condition is true, and otherwise ifFalse.
func SelectValue[T any](condition bool, ifTrue, ifFalse T) T {
	if condition {
		return ifTrue
	}
	return ifFalse
}
