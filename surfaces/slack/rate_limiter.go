package slack

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

const (
	// rateLimitWindow is the period over which Slack counts calls.
	rateLimitWindow = time.Minute
	// rateTTL is how long a call interval derived from a 429 applies.
	rateTTL = 10 * time.Minute
	// priorityWindow is how long after a block ends that low-priority calls wait for a throttled live
	// call.
	priorityWindow = 5 * time.Second
	// maxRateLimitWait is the longest that one low-priority call waits before it returns Throttled.
	maxRateLimitWait = 10 * time.Minute
)

// bucket is the scope of a rate limit: a method and, for posts, a channel.
type bucket struct{ method, channel string }

// rateLimiter derives Slack's rate limits from 429 responses. It delays no call before the first 429.
type rateLimiter struct {
	// lowPrioritySemaphore serializes low-priority calls, so that a backfill is never a burst.
	lowPrioritySemaphore *semaphore.Weighted

	mu      sync.Mutex
	buckets map[bucket]*bucketState
}

type bucketState struct {
	blockedUntil time.Time

	// callCount is the number of low-priority calls since windowStart. A 429 derives callInterval from it.
	windowStart       time.Time
	callCount         int
	callInterval      time.Duration
	nextLowPriorityAt time.Time
}

// callMethod makes one live call, or returns Throttled without a request if b is blocked.
func (l *rateLimiter) callMethod(ctx context.Context, b bucket, call func(context.Context) error) error {
	if delay := l.getBlockDuration(b); delay > 0 {
		return newThrottledError(b, delay)
	}
	return l.attemptCall(ctx, b, false, call)
}

// callReadMethod is callMethod for a method without side effects, so it never returns OutcomeUnknown.
func (l *rateLimiter) callReadMethod(ctx context.Context, method string, call func(context.Context) error) error {
	return apiutil.MarkRetryable(l.callMethod(ctx, bucket{method: method}, call))
}

// readAtLowPriority is callReadMethod for backfill. It yields to live calls, and waits for rate limits
// until ctx's deadline or maxRateLimitWait.
func (l *rateLimiter) readAtLowPriority(ctx context.Context, method string, call func(context.Context) error) error {
	b, startTime := bucket{method: method}, time.Now()
	for {
		delay, err := l.attemptAtLowPriority(ctx, b, call)
		if delay <= 0 {
			return apiutil.MarkRetryable(err)
		}
		if time.Since(startTime)+delay > maxRateLimitWait {
			return newThrottledError(b, delay)
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < delay || !retry.Sleep(ctx, delay) {
			return newThrottledError(b, delay)
		}
	}
}

func (l *rateLimiter) attemptAtLowPriority(ctx context.Context, b bucket, call func(context.Context) error) (time.Duration, error) {
	if err := l.lowPrioritySemaphore.Acquire(ctx, 1); err != nil {
		return 0, classifyError(b.method, err)
	}
	defer l.lowPrioritySemaphore.Release(1)
	if delay := l.reserveCall(b); delay > 0 {
		return delay, nil
	}
	err := l.attemptCall(ctx, b, true, call)
	_, delay := chat.ClassifyError(err)
	return delay, err
}

func (l *rateLimiter) attemptCall(ctx context.Context, b bucket, isLowPriority bool, call func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return chat.NewError(chat.Unavailable, fmt.Errorf("%s: %w", b.method, err))
	}
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callTimeout)
		defer cancel()
	}
	err := call(ctx)
	if err == nil {
		return nil
	}
	classified := classifyError(b.method, err)
	if classified.Code == chat.Throttled {
		l.recordThrottle(b, classified.RetryAfter, isLowPriority)
	}
	return classified
}

func newThrottledError(b bucket, delay time.Duration) error {
	return &chat.Error{Code: chat.Throttled, RetryAfter: delay, Err: fmt.Errorf("%s: blocked by Slack's rate limit", b.method)}
}

// getBlockDuration returns how long a live call must wait. If that is positive, low-priority calls are
// deferred by a further priorityWindow.
func (l *rateLimiter) getBlockDuration(b bucket) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.buckets[b]
	if state == nil {
		return 0
	}
	delay := time.Until(state.blockedUntil)
	if delay > 0 {
		state.deferLowPriority(state.blockedUntil.Add(priorityWindow))
	} else if b.channel != "" {
		delete(l.buckets, b)
	}
	return delay
}

// reserveCall counts a low-priority call and returns 0, or returns how long the call must wait.
func (l *rateLimiter) reserveCall(b bucket) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	state, now := l.getBucketState(b), time.Now()
	if delay := state.nextLowPriorityAt.Sub(now); delay > 0 {
		return delay
	}
	if now.Sub(state.windowStart) > rateLimitWindow {
		state.windowStart, state.callCount = now, 0
	}
	state.callCount++
	if now.Sub(state.blockedUntil) < rateTTL {
		state.nextLowPriorityAt = now.Add(state.callInterval)
	}
	return 0
}

func (l *rateLimiter) recordThrottle(b bucket, delay time.Duration, isLowPriority bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.getBucketState(b)
	state.blockedUntil = time.Now().Add(delay)
	if !isLowPriority {
		state.deferLowPriority(state.blockedUntil.Add(priorityWindow))
		return
	}
	// The successful calls used the window's whole quota. 80% of that rate leaves capacity for live calls.
	allowedInterval := state.blockedUntil.Sub(state.windowStart) / time.Duration(max(state.callCount-1, 1))
	state.callInterval = min(allowedInterval, delay) * 5 / 4
	state.windowStart, state.callCount = state.blockedUntil, 0
	state.deferLowPriority(state.blockedUntil)
}

func (l *rateLimiter) getBucketState(b bucket) *bucketState {
	if l.buckets[b] == nil {
		l.buckets[b] = &bucketState{}
	}
	return l.buckets[b]
}

func (s *bucketState) deferLowPriority(until time.Time) {
	if until.After(s.nextLowPriorityAt) {
		s.nextLowPriorityAt = until
	}
}
