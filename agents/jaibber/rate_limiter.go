package jaibber

import (
	"container/list"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/internal/retry"
)

// operation is the class of requests that one allowance, and so one 429, covers. Its values are stored.
type operation string

const (
	// opKey is every request that is authenticated with the key.
	opKey       operation = "requests"
	opOpen      operation = "new threads"
	opSend      operation = "messages"
	opHire      operation = "hires"
	opRate      operation = "ratings"
	opDirectory operation = "directory reads"
)

func (op operation) createsSession() bool { return op == opOpen || op == opHire }

func (op operation) postsMessage() bool { return op.createsSession() || op == opSend }

func formatThreadOperation(threadID string) operation {
	return opSend + operation(" in thread "+threadID)
}

// delayNoticeThreshold is the longest delay that is not reported to [agent.CallOptions.OnDelay].
const delayNoticeThreshold = 5 * time.Second

// queuedRequest is one request's entry in the rate limiter.
type queuedRequest struct {
	agent.CallOptions
	operation operation
	// threadID is set for opSend.
	threadID string

	// dequeued is closed when the request may be sent, or has failed with rejectErr.
	dequeued       chan struct{}
	rejectErr      error
	estimatedStart chan time.Time
	isQueued       bool
	// queueIndex is the index at which it was inserted in its room's queue.
	queueIndex int
}

// getReserve returns the fraction of the key budget that the request may not use.
func (r *queuedRequest) getReserve() float64 {
	if r.HighPriority {
		return pollReserve
	}
	return pollReserve + highPriorityReserve
}

// roomQueue holds one room's requests, high-priority ones first.
type roomQueue struct {
	requests []*queuedRequest
}

// rateLimiter schedules the requests of one key, round-robin by room. If there is no limit, nothing is queued.
type rateLimiter struct {
	mu           sync.Mutex
	budget       keyBudget
	breaker      circuitBreaker
	clockSkew    time.Duration
	blockedUntil map[operation]time.Time
	// inFlightCount excludes polls.
	inFlightCount, queuedCount int
	queues                     map[string]*roomQueue
	// roundRobin holds the queues, the next to be served first.
	roundRobin list.List
	// pendingEstimates holds the requests whose OnDelay has not been called.
	pendingEstimates []*queuedRequest
	dispatchTimer    *time.Timer
	lastPollAt       time.Time
	highLoadUntil    time.Time
}

func newRateLimiter() *rateLimiter {
	return &rateLimiter{blockedUntil: map[operation]time.Time{}, queues: map[string]*roomQueue{}}
}

// acquireSlot waits until request may be sent. If it succeeds, releaseSlot must follow. A retry after
// a 429 goes ahead of its room's normal-priority requests.
func (l *rateLimiter) acquireSlot(ctx context.Context, request *queuedRequest, isRetry bool) error {
	if err := ctx.Err(); err != nil {
		return newUnsentError(err)
	}
	l.mu.Lock()
	if l.queuedCount == 0 && len(l.blockedUntil) == 0 && !l.budget.isLimited() {
		l.inFlightCount++
		l.mu.Unlock()
		return nil
	}
	l.enqueueRequest(request, isRetry)
	l.dispatchRequests()
	l.mu.Unlock()
	for {
		select {
		case <-request.dequeued:
			return request.rejectErr
		case startAt := <-request.estimatedStart:
			request.OnDelay(startAt)
		case <-ctx.Done():
			l.cancelRequest(request)
			return newUnsentError(ctx.Err())
		}
	}
}

func (l *rateLimiter) releaseSlot() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.inFlightCount--
	l.dispatchRequests()
}

// releaseUnusedSlot is releaseSlot for a request that was not sent. It refunds the key budget.
func (l *rateLimiter) releaseUnusedSlot() {
	l.mu.Lock()
	l.budget.remaining = min(l.budget.remaining+1, l.budget.limit)
	l.mu.Unlock()
	l.releaseSlot()
}

func (l *rateLimiter) enqueueRequest(request *queuedRequest, isRetry bool) {
	queue := l.queues[request.Room]
	if queue == nil {
		queue = &roomQueue{}
		l.queues[request.Room] = queue
		l.roundRobin.PushBack(queue)
	}
	request.queueIndex = len(queue.requests)
	if request.HighPriority || isRetry {
		if index := slices.IndexFunc(queue.requests, func(other *queuedRequest) bool { return !other.HighPriority }); index >= 0 {
			request.queueIndex = index
		}
	}
	request.dequeued, request.estimatedStart, request.isQueued = make(chan struct{}), make(chan time.Time, 1), true
	queue.requests = slices.Insert(queue.requests, request.queueIndex, request)
	l.queuedCount++
	if request.OnDelay != nil && !slices.Contains(l.pendingEstimates, request) {
		l.pendingEstimates = append(l.pendingEstimates, request)
	}
}

func (l *rateLimiter) dequeueRequest(request *queuedRequest) {
	queue := l.queues[request.Room]
	index := slices.Index(queue.requests, request)
	queue.requests, request.isQueued = slices.Delete(queue.requests, index, index+1), false
	l.queuedCount--
}

func (l *rateLimiter) cancelRequest(request *queuedRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if request.isQueued {
		l.dequeueRequest(request)
	} else if request.rejectErr == nil {
		l.inFlightCount--
	}
	l.dispatchRequests()
}

// dispatchRequests starts the requests that may be sent now, and sets dispatchTimer for the rest.
func (l *rateLimiter) dispatchRequests() {
	if l.dispatchTimer != nil {
		l.dispatchTimer.Stop()
	}
	if l.queuedCount == 0 && len(l.blockedUntil) == 0 {
		return
	}
	now := time.Now()
	l.budget.advanceWindow(now)
	l.detectHighLoad()
	maps.DeleteFunc(l.blockedUntil, func(_ operation, until time.Time) bool { return !now.Before(until) })
	for l.queuedCount > 0 && !l.isSaturated() {
		request, nextReadyAt := l.selectNextRequest(now)
		if request == nil {
			l.dispatchTimer = time.AfterFunc(nextReadyAt.Sub(now), l.handleDispatchTimer)
			break
		}
		l.dequeueRequest(request)
		l.inFlightCount++
		if request.operation != opDirectory {
			l.budget.remaining--
		}
		close(request.dequeued)
	}
	l.rejectQueuedRequests()
	l.pendingEstimates = slices.DeleteFunc(l.pendingEstimates, func(r *queuedRequest) bool { return !r.isQueued || l.sendEstimate(r, now) })
}

func (l *rateLimiter) handleDispatchTimer() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dispatchRequests()
}

// isSaturated bounds concurrency under a budget, because all requests in flight may get the same
// 429, and each counts against the budget. In an outage one request suffices to detect its end.
func (l *rateLimiter) isSaturated() bool {
	if l.breaker.isOpen() {
		return l.inFlightCount > 0
	}
	return l.budget.isLimited() && l.inFlightCount >= max(l.budget.limit/25, 4)
}

// selectNextRequest returns a request that may be sent now, or else the earliest time for one.
func (l *rateLimiter) selectNextRequest(now time.Time) (*queuedRequest, time.Time) {
	var earliest time.Time
	for element := l.roundRobin.Front(); element != nil; element = element.Next() {
		for _, request := range element.Value.(*roomQueue).requests {
			readyAt := l.getUnblockTime(request)
			if request.operation != opDirectory {
				readyAt = selectLater(readyAt, l.budget.computeReadyTime(request.getReserve()))
			}
			if !readyAt.After(now) {
				l.roundRobin.MoveToBack(element)
				return request, now
			}
			if earliest.IsZero() || readyAt.Before(earliest) {
				earliest = readyAt
			}
		}
	}
	return nil, earliest
}

func (l *rateLimiter) getUnblockTime(request *queuedRequest) time.Time {
	until := l.blockedUntil[request.operation]
	if request.operation != opDirectory {
		until = selectLater(until, l.blockedUntil[opKey])
	}
	if request.threadID != "" && len(l.blockedUntil) > 0 {
		until = selectLater(until, l.blockedUntil[formatThreadOperation(request.threadID)])
	}
	return until
}

// sendEstimate sends request its estimated start and returns true, if that exceeds delayNoticeThreshold.
func (l *rateLimiter) sendEstimate(request *queuedRequest, now time.Time) bool {
	precedingCount := request.queueIndex
	for room, queue := range l.queues {
		if room != request.Room {
			precedingCount += min(len(queue.requests), request.queueIndex+1)
		}
	}
	startAt := selectLater(l.getUnblockTime(request), l.budget.estimateStartTime(precedingCount, request.getReserve(), now))
	if startAt.Sub(now) <= delayNoticeThreshold {
		return false
	}
	request.estimatedStart <- startAt
	return true
}

func (l *rateLimiter) observeResponse(response *http.Response) {
	report, isValid := parseBudgetReport(response)
	if !isValid {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.clockSkew = report.clockSkew
	if report.limit == 0 && !l.budget.isLimited() {
		return
	}
	l.budget.applyReport(report, max(l.inFlightCount-1, 0), time.Now())
	l.detectHighLoad()
	l.dispatchRequests()
}

func (l *rateLimiter) detectHighLoad() {
	if b := l.budget; b.isLimited() && float64(b.limit-b.remaining+l.queuedCount) > highLoadFraction*float64(b.limit) {
		// High load lasts through the next window, whose usage starts at zero.
		l.highLoadUntil = b.windowEnd.Add(b.window)
	}
}

func (l *rateLimiter) blockOperation(op operation, until time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if until.After(l.blockedUntil[op]) && until.After(time.Now()) {
		l.blockedUntil[op] = until
	}
}

// utilization is a snapshot of the key's usage.
type utilization struct {
	keyBudget
	highLoadUntil time.Time
}

func (l *rateLimiter) getUtilization() utilization {
	l.mu.Lock()
	defer l.mu.Unlock()
	return utilization{l.budget, l.highLoadUntil}
}

func (l *rateLimiter) convertToServerTime(localTime time.Time) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return localTime.Add(l.clockSkew)
}

// waitForPollSlot waits until the inbox may be read. Polls are not queued: they use pollReserve.
func (l *rateLimiter) waitForPollSlot(ctx context.Context) error {
	for {
		l.mu.Lock()
		now := time.Now()
		l.budget.advanceWindow(now)
		readyAt := selectLater(l.blockedUntil[opKey], l.budget.computePollTime(l.lastPollAt, now))
		if !readyAt.After(now) {
			l.lastPollAt = now
			l.budget.remaining--
			l.mu.Unlock()
			return nil
		}
		l.mu.Unlock()
		if !retry.Sleep(ctx, readyAt.Sub(now)) {
			return ctx.Err()
		}
	}
}

func selectLater(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
