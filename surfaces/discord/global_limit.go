package discord

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/internal/retry"

	"golang.org/x/time/rate"

	"github.com/roomgate/roomgate/conversation/chat"
)

const (
	// burstFraction of a share is its burst and the rest is its refill rate, so that together they
	// stay within the share in any one second.
	burstFraction = 0.2
	// maxRenewalWait is the longest that a slow database delays requests, in each leaseDuration.
	maxRenewalWait = 200 * time.Millisecond
)

// globalLimiter keeps this process within its share of the bot's global rate limit. Requests
// acquire it in order of arrival, and none is scheduled beyond the current lease.
type globalLimiter struct {
	limiter *rate.Limiter
	// shares is nil without a database. The process then has the whole limit.
	shares      *shareStore
	waiterCount atomic.Int64

	// lock is a mutex with FIFO order. It guards the fields below.
	lock     chan struct{}
	leaseEnd time.Time
	// renewed is closed when the latest renewal has ended, or maxRenewalWait after it began.
	renewed <-chan struct{}
	// isSaturated reports that a request has waited for a token since the latest renewal.
	isSaturated bool
}

func newGlobalLimiter(requestsPerSecond int, shares *shareStore) *globalLimiter {
	return &globalLimiter{limiter: rate.NewLimiter(splitShare(float64(requestsPerSecond))), shares: shares, lock: make(chan struct{}, 1)}
}

func splitShare(share float64) (refillRate rate.Limit, burst int) {
	return rate.Limit(max(1, share*(1-burstFraction))), max(1, int(share*burstFraction))
}

// acquireToken waits for one token. It returns a Throttled error if the wait would exceed maxWait.
func (g *globalLimiter) acquireToken(ctx context.Context, maxWait time.Duration) error {
	position, startedAt := g.waiterCount.Add(1), time.Now()
	defer g.waiterCount.Add(-1)
	if wait := g.estimateWait(position, startedAt); wait > max(0, maxWait) {
		// The next lease may bring a larger share.
		return newThrottledError(min(wait, leaseDuration), false)
	}
	select {
	case g.lock <- struct{}{}:
		defer func() { <-g.lock }()
	case <-ctx.Done():
		return chat.NewError(chat.Unavailable, ctx.Err())
	}
	for {
		if g.renewed != nil {
			<-g.renewed
		}
		now := time.Now()
		isAllowed := g.limiter.AllowN(now, 1)
		g.isSaturated = g.isSaturated || !isAllowed
		if g.shares != nil && !now.Before(g.leaseEnd) {
			// The request that finds the lease expired does not wait for the database.
			g.startRenewal(ctx, now)
		}
		if isAllowed {
			return nil
		}
		wait := max(g.estimateWait(1, now), time.Microsecond)
		if now.Sub(startedAt)+wait > maxWait {
			return newThrottledError(wait, false)
		}
		if g.shares != nil {
			wait = min(wait, g.leaseEnd.Sub(now))
		}
		if !retry.Sleep(ctx, wait) {
			return chat.NewError(chat.Unavailable, ctx.Err())
		}
	}
}

// estimateWait returns the time until tokenCount tokens are available at the current share.
func (g *globalLimiter) estimateWait(tokenCount int64, now time.Time) time.Duration {
	return time.Duration((float64(tokenCount) - g.limiter.TokensAt(now)) / float64(g.limiter.Limit()) * float64(time.Second))
}

func (g *globalLimiter) startRenewal(ctx context.Context, now time.Time) {
	isSaturated := g.isSaturated
	ctx = context.WithoutCancel(ctx)
	renewal, endRenewal := context.WithTimeout(ctx, maxRenewalWait)
	g.leaseEnd, g.renewed, g.isSaturated = now.Add(leaseDuration), renewal.Done(), false
	go func() {
		defer endRenewal()
		if share, isRenewed := g.shares.renewShare(ctx, now, isSaturated); isRenewed {
			refillRate, burst := splitShare(share)
			renewedAt := time.Now()
			g.limiter.SetLimitAt(renewedAt, refillRate)
			g.limiter.SetBurstAt(renewedAt, burst)
		}
	}()
}
