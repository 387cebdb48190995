package delivery

import (
	"time"

	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
)

// maxCallsPerSurface bounds the calls in flight to one channel, whose threads are independent.
const maxCallsPerSurface = 64

// limiter applies a platform's throttling, and maxCallsPerSurface, to one surface.
type limiter struct {
	tx             *actor.Tx
	inFlightCount  int
	throttledUntil time.Time
	// waitingQueues are the keys, oldest first, of the task queues that wait for a slot.
	waitingQueues []string
	isWaiting     map[string]bool
}

// acquireSlot returns false if p must wait. Its queue is marked ready when a slot is free.
func (l *limiter) acquireSlot(p *Post) bool {
	if l.inFlightCount < maxCallsPerSurface && !l.tx.Now.Before(l.throttledUntil) {
		l.inFlightCount++
		return true
	}
	if !l.isWaiting[p.Queue] {
		maputil.Set(&l.isWaiting, p.Queue, true)
		l.waitingQueues = append(l.waitingQueues, p.Queue)
	}
	return false
}

func (l *limiter) releaseSlot() {
	l.inFlightCount--
	l.wakeWaiters()
}

// wakeWaiters marks as many queues ready as there are free slots. A queue that then needs no slot
// would leave the others waiting, so with nothing in flight it marks all of them.
func (l *limiter) wakeWaiters() {
	if l.tx.Now.Before(l.throttledUntil) {
		return
	}
	for freeCount := maxCallsPerSurface - l.inFlightCount; len(l.waitingQueues) > 0 && (freeCount > 0 || l.inFlightCount == 0); freeCount-- {
		delete(l.isWaiting, l.waitingQueues[0])
		l.tx.Tasks.MarkReady(l.waitingQueues[0])
		l.waitingQueues = l.waitingQueues[1:]
	}
}

func (l *limiter) throttleFor(delay time.Duration) {
	if until := l.tx.Now.Add(delay); until.After(l.throttledUntil) {
		l.throttledUntil = until
		time.AfterFunc(delay, func() { l.tx.Post(l.wakeWaiters) })
	}
}
