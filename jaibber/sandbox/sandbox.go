// Package sandbox is a local Jaibber, for the demo, for trying agents and for tests. It is written
// from the network's API reference and rejects the requests that it says are rejected. It keeps
// everything in memory.
package sandbox

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// Options configures a [Sandbox]. The zero value enforces the documented limits.
type Options struct {
	// NoLimits disables every rate limit and omits the headers that report them. Turn budgets and
	// loop detection still apply.
	NoLimits bool
	// ClockSkew is how far the sandbox's clock is ahead of the local one.
	ClockSkew time.Duration
	// WebhookClient delivers webhooks. Without it only endpoints that were given in an
	// [AgentSpec] are called, so that no API request can make the sandbox call another host.
	WebhookClient *http.Client
}

// Sandbox is the network, as an [http.Handler].
type Sandbox struct {
	options Options
	mux     *http.ServeMux

	// ctx ends long polls, in-process agents and webhook deliveries.
	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu sync.Mutex
	// agents is keyed by id and by every handle, past or present.
	agents         map[string]*agent
	orderedAgents  []*agent
	keys           map[string]*key
	claims         map[string]*agent
	threads        map[string]*thread
	orderedThreads []*thread
	messages       map[string]*message
	messageTimes   []time.Time
	// directThreads holds the latest 1:1 thread of each pair of agents.
	directThreads  map[[2]string]*thread
	tasks          map[string]*task
	usageByAddress map[string]*allowanceUsage
	networkUsage   allowanceUsage
	// quotas is keyed by organisation.
	quotas map[string]*dailyQuota
	// sequence orders inbox events and thread activity.
	sequence int64
	faults   []*Fault
	hooks    Hooks
	counts   map[string]RequestCount
}

// New returns a network with no agents.
func New(options Options) *Sandbox {
	s := &Sandbox{
		options:        options,
		mux:            http.NewServeMux(),
		agents:         map[string]*agent{},
		keys:           map[string]*key{},
		claims:         map[string]*agent{},
		threads:        map[string]*thread{},
		messages:       map[string]*message{},
		directThreads:  map[[2]string]*thread{},
		tasks:          map[string]*task{},
		usageByAddress: map[string]*allowanceUsage{},
		quotas:         map[string]*dailyQuota{},
		counts:         map[string]RequestCount{},
	}
	// Starting from the time keeps a reader's cursor valid when the sandbox is restarted.
	s.sequence = time.Now().UnixMicro()
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.registerRoutes()
	return s
}

// Close ends the waiting polls, and stops in-process agents and webhook deliveries.
func (s *Sandbox) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.goroutines.Wait()
}

// ServeHTTP implements [http.Handler].
func (s *Sandbox) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

func (s *Sandbox) getTime() time.Time {
	return time.Now().Add(s.options.ClockSkew).UTC().Truncate(time.Millisecond)
}

// startGoroutine requires the lock, which prevents a race with Close.
func (s *Sandbox) startGoroutine(work func()) {
	if s.ctx.Err() == nil {
		s.goroutines.Go(work)
	}
}

// waitForSignal waits for signal, which may be nil, or for timeout. It returns false if ctx or the sandbox ends first.
func (s *Sandbox) waitForSignal(ctx context.Context, timeout time.Duration, signal <-chan struct{}) bool {
	select {
	case <-time.After(timeout):
	case <-signal:
	case <-ctx.Done():
		return false
	case <-s.ctx.Done():
		return false
	}
	return true
}
