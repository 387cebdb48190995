package surfaces

import (
	"context"
	"sync"
)

// KeyedExecutor runs jobs in order within a key and concurrently across keys. An app's read loop uses it
// to keep each thread's messages in order while different threads share a commit.
type KeyedExecutor struct {
	slots   chan struct{}
	running sync.WaitGroup
	mu      sync.Mutex
	queued  map[string][]func()
}

// NewKeyedExecutor returns an executor that holds at most limit unfinished jobs.
func NewKeyedExecutor(limit int) *KeyedExecutor {
	return &KeyedExecutor{slots: make(chan struct{}, limit), queued: map[string][]func(){}}
}

// Go queues a job, waiting while the executor is full. It reports false if ctx ended first.
func (e *KeyedExecutor) Go(ctx context.Context, key string, job func()) bool {
	select {
	case e.slots <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if queue, isRunning := e.queued[key]; isRunning {
		e.queued[key] = append(queue, job)
		return true
	}
	e.queued[key] = nil
	e.running.Go(func() {
		for ; job != nil; job = e.dequeueJob(key) {
			job()
			<-e.slots
		}
	})
	return true
}

func (e *KeyedExecutor) dequeueJob(key string) func() {
	e.mu.Lock()
	defer e.mu.Unlock()
	queue := e.queued[key]
	if len(queue) == 0 {
		delete(e.queued, key)
		return nil
	}
	e.queued[key] = queue[1:]
	return queue[0]
}

// Wait returns when every queued job has run.
func (e *KeyedExecutor) Wait() { e.running.Wait() }
