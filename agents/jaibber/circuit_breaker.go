package jaibber

import (
	"context"

	"github.com/roomgate/roomgate/conversation/agent"
)

// outageThreshold is the number of consecutive failures that opens the circuit breaker.
const outageThreshold = 4

// circuitBreaker detects an outage. While it is open, a request that would have to wait fails with
// the outage's error, so that the requester is told the real cause instead of a rate limit or nothing.
type circuitBreaker struct {
	failureCount int
	lastErr      agent.Error
}

func (c *circuitBreaker) isOpen() bool { return c.failureCount >= outageThreshold }

// getError returns nil unless the breaker is open.
func (c *circuitBreaker) getError() error {
	if !c.isOpen() {
		return nil
	}
	err := c.lastErr
	err.Code = agent.Unavailable
	return &err
}

// recordResult updates the breaker with the result of an authenticated request.
func (l *rateLimiter) recordResult(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	var transientErr *agent.Error
	if err != nil && findRateLimitError(err) == nil {
		if classified := classifyError(err); classified.Code != agent.Rejected && classified.Code != agent.QuotaExceeded {
			transientErr = classified
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if transientErr == nil {
		l.breaker.failureCount = 0
	} else {
		l.breaker = circuitBreaker{l.breaker.failureCount + 1, *transientErr}
	}
}

func (l *rateLimiter) getOutageError() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.breaker.getError()
}

// rejectQueuedRequests fails every queued request if the breaker is open.
func (l *rateLimiter) rejectQueuedRequests() {
	err := l.breaker.getError()
	if err == nil {
		return
	}
	for _, queue := range l.queues {
		for _, request := range queue.requests {
			request.isQueued, request.rejectErr = false, err
			close(request.dequeued)
		}
		queue.requests = nil
	}
	l.queuedCount = 0
}
