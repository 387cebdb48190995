package teams

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/internal/retry"
)

// Graph allows an app 1 request per second per channel and 4 per team. The intervals add 10% for
// network jitter.
const (
	graphChannelInterval = 1100 * time.Millisecond
	graphTeamInterval    = 275 * time.Millisecond
	// maxGraphWait is the longest Retry-After that a request waits for instead of failing.
	maxGraphWait = time.Minute
)

var errGraphRateLimit = errors.New("the request is delayed by the rate limit of Microsoft Graph")

// graphRateLimiter spaces Graph requests per channel and per team, from the first 429 response on.
type graphRateLimiter struct {
	isEnabled atomic.Bool
	// buckets maps a channel id or a team's group id to its *rateBucket.
	buckets sync.Map
}

type rateBucket struct {
	interval time.Duration
	// lock is a FIFO mutex that a context can interrupt.
	lock chan struct{}

	mu        sync.Mutex
	notBefore time.Time
}

func (b *rateBucket) postponeUntil(notBefore time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if notBefore.After(b.notBefore) {
		b.notBefore = notBefore
	}
}

func (b *rateBucket) getWait() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Until(b.notBefore)
}

// getBuckets returns the buckets that a request for resource counts against, narrowest first.
func (l *graphRateLimiter) getBuckets(resource graphResource) []*rateBucket {
	getBucket := func(key string, interval time.Duration) *rateBucket {
		bucket, _ := l.buckets.LoadOrStore(key, &rateBucket{interval: interval, lock: make(chan struct{}, 1)})
		return bucket.(*rateBucket)
	}
	teamBucket := getBucket(resource.groupID, graphTeamInterval)
	if resource.channel == "" {
		return []*rateBucket{teamBucket}
	}
	return []*rateBucket{getBucket(resource.channel, graphChannelInterval), teamBucket}
}

// acquireSlot blocks until a request for resource may be sent. It returns a Throttled error if ctx
// ends first or the wait exceeds maxGraphWait.
func (l *graphRateLimiter) acquireSlot(ctx context.Context, resource graphResource) error {
	if !l.isEnabled.Load() {
		return nil
	}
	buckets := l.getBuckets(resource)
	for _, bucket := range buckets {
		select {
		case bucket.lock <- struct{}{}:
			defer func() { <-bucket.lock }()
		case <-ctx.Done():
			return newThrottledError(bucket.interval, errGraphRateLimit)
		}
		if err := bucket.waitUntilReady(ctx); err != nil {
			return err
		}
	}
	for _, bucket := range buckets {
		bucket.postponeUntil(time.Now().Add(bucket.interval))
	}
	return nil
}

func (b *rateBucket) waitUntilReady(ctx context.Context) error {
	// A 429 response to another request can extend the wait.
	for wait := b.getWait(); wait > 0; wait = b.getWait() {
		if wait > maxGraphWait || !retry.Sleep(ctx, wait) {
			return newThrottledError(wait, errGraphRateLimit)
		}
	}
	return nil
}

// recordThrottling enables pacing, and delays requests for resource by retryAfter.
func (l *graphRateLimiter) recordThrottling(resource graphResource, retryAfter time.Duration) {
	l.getBuckets(resource)[0].postponeUntil(time.Now().Add(retryAfter))
	l.isEnabled.Store(true)
}

func newThrottledError(retryAfter time.Duration, cause error) error {
	return &chat.Error{Code: chat.Throttled, RetryAfter: retryAfter, Err: cause}
}
