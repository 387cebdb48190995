package discord

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/roomgate/roomgate/internal/retry"

	"github.com/roomgate/roomgate/conversation/chat"
)

// priority selects how the global rate limit applies to a call. The zero value waits in FIFO order.
type priority int

const (
	// priorityExempt is for interaction responses, which the global limit does not count.
	priorityExempt priority = iota + 1
	// priorityBestEffort calls fail instead of waiting for the global limit.
	priorityBestEffort
)

// bucketTTL is how long the size of an unused bucket is kept.
const bucketTTL = 10 * time.Minute

var errRateLimited = errors.New("waiting for Discord's rate limit")

func newThrottledError(wait time.Duration, isRouteLimit bool) error {
	return &chat.Error{Code: chat.Throttled, RetryAfter: wait, PostOnly: isRouteLimit, Err: errRateLimited}
}

// rateLimiter keeps calls within the limits in Discord's responses, because Discord bans a host after
// too many 429s.
type rateLimiter struct {
	global *globalLimiter

	mu sync.Mutex
	// bucketIDs maps a route's template to its X-RateLimit-Bucket, which several routes may share.
	bucketIDs map[string]string
	buckets   map[bucketKey]bucket
	// blockedUntil has the end of each route's last 429, which may come from a limit that its
	// bucket's headers do not show. The key globalRoute blocks every route.
	blockedUntil map[route]time.Time
	sweptAt      time.Time
}

var globalRoute route

type bucketKey struct{ id, resource string }

// bucket is decremented when a call is sent, so that at most size waiting calls are sent after a
// reset.
type bucket struct {
	size, remaining int
	window          time.Duration
	resetAt         time.Time
}

func newRateLimiter(global *globalLimiter) *rateLimiter {
	return &rateLimiter{global: global, bucketIDs: map[string]string{}, buckets: map[bucketKey]bucket{}, blockedUntil: map[route]time.Time{}}
}

func (l *rateLimiter) getBucketKey(r route) bucketKey {
	return bucketKey{id: cmp.Or(l.bucketIDs[r.template], r.template), resource: r.resource}
}

// observeHeaders records the rate limit headers of a response on route r.
func (l *rateLimiter) observeHeaders(r route, header http.Header) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.sweptAt) > time.Minute {
		maps.DeleteFunc(l.buckets, func(_ bucketKey, b bucket) bool { return now.Sub(b.resetAt) > bucketTTL })
		maps.DeleteFunc(l.blockedUntil, func(_ route, until time.Time) bool { return now.After(until) })
		l.sweptAt = now
	}
	remaining, err := strconv.Atoi(header.Get("X-Ratelimit-Remaining"))
	if err != nil {
		return
	}
	if id := header.Get("X-Ratelimit-Bucket"); id != "" {
		l.bucketIDs[r.template] = id
	}
	key, resetAfter := l.getBucketKey(r), parseSeconds(header.Get("X-Ratelimit-Reset-After"))
	b, known := l.buckets[key]
	if !known || remaining < b.remaining {
		b.remaining = remaining
	}
	if size, _ := strconv.Atoi(header.Get("X-Ratelimit-Limit")); size > 0 {
		b.size, b.window = size, min(max(b.window, resetAfter), bucketTTL)
	}
	if reset := now.Add(resetAfter); reset.After(b.resetAt) {
		b.resetAt = reset
	}
	l.buckets[key] = b
}

func (l *rateLimiter) blockRoute(r route, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := time.Now().Add(wait); until.After(l.blockedUntil[r]) {
		l.blockedUntil[r] = until
	}
}

// takeToken takes one token from r's bucket, or returns the delay before the next attempt.
func (l *rateLimiter) takeToken(r route, priority priority) (wait time.Duration, isRouteLimit bool) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if until := l.blockedUntil[globalRoute]; priority != priorityExempt && now.Before(until) {
		return until.Sub(now), false
	}
	if until := l.blockedUntil[r]; now.Before(until) {
		return until.Sub(now), true
	}
	key := l.getBucketKey(r)
	b, known := l.buckets[key]
	switch {
	case !known:
		return 0, false
	case !now.Before(b.resetAt):
		b.remaining, b.resetAt = max(1, b.size), now.Add(b.window)
	case b.remaining <= 0:
		return b.resetAt.Sub(now), true
	}
	b.remaining--
	l.buckets[key] = b
	return 0, false
}

// waitForLimits returns when a call may be made, or with Throttled as soon as that is more than maxWait away.
func (l *rateLimiter) waitForLimits(ctx context.Context, r route, priority priority, maxWait time.Duration) error {
	for wait, isRouteLimit := l.takeToken(r, priority); wait > 0; wait, isRouteLimit = l.takeToken(r, priority) {
		if wait > maxWait {
			return newThrottledError(wait, isRouteLimit)
		}
		if maxWait -= wait; !retry.Sleep(ctx, wait) {
			return chat.NewError(chat.Unavailable, ctx.Err())
		}
	}
	switch priority {
	case priorityExempt:
		return nil
	case priorityBestEffort:
		maxWait = 0
	}
	return l.global.acquireToken(ctx, maxWait)
}
