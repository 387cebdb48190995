package lease

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// shardCount is the number of shards, whatever the number of rooms. All processes must agree on it.
const shardCount = 16

// drainTimeout is how long calls in flight get to finish before a shard is released.
const drainTimeout = 3 * time.Second

// Shard is a set of names that one process serves, for as long as its [Lease] is valid.
type Shard struct {
	Lease *Lease
	// AcceptCtx ends when draining begins, and CallCtx at most drainTimeout later.
	AcceptCtx, CallCtx context.Context

	number                    int
	stopAccepting, stopCalls  context.CancelFunc
	isHandingOver, isReleased atomic.Bool

	mu sync.Mutex
	// operationCount counts the unmatched calls of BeginOperation. When it reaches zero while
	// draining, drained closes.
	operationCount int
	isDraining     bool
	drained        chan struct{}
}

func newShard(lease *Lease, number int) *Shard {
	s := &Shard{Lease: lease, number: number, drained: make(chan struct{})}
	s.CallCtx, s.stopCalls = context.WithCancel(lease.Ctx)
	s.AcceptCtx, s.stopAccepting = context.WithCancel(s.CallCtx)
	return s
}

// BeginOperation keeps the shard from being released until EndOperation. It returns false if the
// shard has been drained.
func (s *Shard) BeginOperation() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isDraining && s.operationCount == 0 {
		return false
	}
	s.operationCount++
	return true
}

// EndOperation ends an operation for which BeginOperation returned true.
func (s *Shard) EndOperation() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.operationCount--; s.operationCount == 0 && s.isDraining {
		close(s.drained)
	}
}

// drain ends AcceptCtx, and returns when every operation has ended.
func (s *Shard) drain() {
	s.stopAccepting()
	s.mu.Lock()
	if !s.isDraining && s.operationCount == 0 {
		close(s.drained)
	}
	s.isDraining = true
	s.mu.Unlock()
	timeoutTimer := time.AfterFunc(drainTimeout, s.stopCalls)
	<-s.drained
	timeoutTimer.Stop()
	s.stopCalls()
	s.Lease.manager.listener.ReleaseShard(s)
}
