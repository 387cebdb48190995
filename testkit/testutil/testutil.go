// Package testutil provides polling and output capture for tests.
package testutil

import (
	"bytes"
	"sync"
	"time"
)

// Timeout bounds [WaitUntil]. It covers a lease takeover or a repeated post on a loaded machine.
const Timeout = 90 * time.Second

const maxPollInterval = 50 * time.Millisecond

// T is the part of testing.TB that this package uses, so that a benchmark program can supply its own.
type T interface {
	Helper()
	Fatalf(format string, values ...any)
}

// WaitUntil polls condition, and fails the test if it is still false after [Timeout]. It calls
// condition on the caller's goroutine. In a synctest bubble it advances the fake clock.
func WaitUntil(t T, description string, condition func() bool) {
	t.Helper()
	WaitUntilWithin(t, Timeout, description, condition)
}

// WaitUntilWithin is [WaitUntil] with another timeout.
func WaitUntilWithin(t T, timeout time.Duration, description string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for interval := time.Millisecond; !condition(); interval = min(interval+interval/8, maxPollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %s waiting for %s", timeout, description)
		}
		time.Sleep(interval)
	}
}

// LockedBuffer is a buffer that is safe for concurrent use. The zero value is empty.
type LockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

// Write implements [io.Writer].
func (b *LockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

// String returns everything written so far.
func (b *LockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
