// Package retry provides a cancellable sleep and exponential back-off.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

// Sleep waits for delay. It returns false if ctx has ended, or ends first.
func Sleep(ctx context.Context, delay time.Duration) bool {
	if delay > 0 {
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// Backoff doubles a delay from Min to Max.
type Backoff struct{ Min, Max time.Duration }

// ComputeDelay returns the delay after failureCount consecutive failures, reduced at random by up
// to a quarter. The jitter is seeded from the clock, so it is reproducible under a fake one.
func (b Backoff) ComputeDelay(failureCount int) time.Duration {
	delay := b.Min
	for i := 1; i < failureCount && delay < b.Max; i++ {
		delay *= 2
	}
	delay = min(delay, b.Max)
	jitter := rand.NewPCG(uint64(time.Now().UnixNano()), uint64(failureCount)).Uint64() % uint64(delay/4+1)
	return delay - time.Duration(jitter)
}
