// Package lease divides names among processes. It acquires and renews this process's lease,
// balances the shards, and provides the fencing token that each commit checks.
package lease

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/internal/chanutil"
	"github.com/roomgate/roomgate/internal/retry"
)

const (
	acquireTimeout    = 8 * time.Second
	leasePollInterval = 100 * time.Millisecond
	// maxStartAttempts lets the first acquisition outlast a database that is briefly slower than a lease.
	maxStartAttempts = 5
)

var (
	errStopping      = errors.New("the engine is stopping")
	reacquireBackoff = retry.Backoff{Min: 250 * time.Millisecond, Max: 2 * time.Second}
)

// Listener is the part of the engine that a lease runs.
type Listener interface {
	// PrepareLease is called before each acquisition.
	PrepareLease(ctx context.Context) error
	// PublishPolicy returns the hash of the access rules that a renewal records, and ComparePolicies
	// gets the holders that the renewal returned.
	PublishPolicy(ctx context.Context, lease *Lease) (hash string, err error)
	ComparePolicies(ctx context.Context, lease *Lease, holders []feed.Holder) error
	// ScanShards starts the stored work of lease's shards. After an error it is called again.
	ScanShards(lease *Lease) error
	// ReleaseShard discards what is in memory for a drained shard. It may be called more than once.
	ReleaseShard(shard *Shard)
}

// Manager holds one lease after another until the engine stops.
type Manager struct {
	env         *process.Env
	listener    Listener
	current     atomic.Pointer[Lease]
	renewSignal chan struct{}
	needsScan   atomic.Bool
}

// NewManager returns a manager that has no lease until Start.
func NewManager(env *process.Env, listener Listener) *Manager {
	return &Manager{env: env, listener: listener, renewSignal: make(chan struct{}, 1)}
}

// GetLease returns the current lease, or nil.
func (m *Manager) GetLease() *Lease { return m.current.Load() }

// WaitForLease returns the current lease once it is valid. A process without one may have missed
// changes of access. It returns nil after acquireTimeout, or when ctx ends.
func (m *Manager) WaitForLease(ctx context.Context) *Lease {
	for deadline := time.Now().Add(acquireTimeout); ; {
		if l := m.current.Load(); l != nil && l.isReady.Load() && l.IsValid() {
			return l
		}
		if time.Now().After(deadline) || !retry.Sleep(ctx, leasePollInterval) {
			return nil
		}
	}
}

// RequestRenewal renews and rebalances ahead of the timer.
func (m *Manager) RequestRenewal() {
	chanutil.TrySend(m.renewSignal, struct{}{})
}

// ScheduleScan makes the next renewal call [Listener.ScanShards].
func (m *Manager) ScheduleScan() { m.needsScan.Store(true) }

// RequestScan is ScheduleScan with a renewal now.
func (m *Manager) RequestScan() {
	m.ScheduleScan()
	m.RequestRenewal()
}

// RunScheduledScan requests a renewal if a scan is scheduled, since a lease without a TTL has no timer.
func (m *Manager) RunScheduledScan() {
	if m.needsScan.Load() {
		m.RequestRenewal()
	}
}

// Start acquires the first lease, and from then on keeps one in the background.
func (m *Manager) Start(ctx context.Context) error {
	for attempt := 1; ; attempt++ {
		first, err := m.acquireLease(ctx)
		if err == nil {
			m.env.Background.Go(func() { m.runLeaseLoop(first) })
		}
		if attempt == maxStartAttempts || ctx.Err() != nil || !IsFatal(err) && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
	}
}

func (m *Manager) acquireLease(ctx context.Context) (*Lease, error) {
	if err := m.listener.PrepareLease(ctx); err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	start := time.Now()
	token, ttl, err := m.env.Store.AcquireLease(ctx, fmt.Sprintf("%s/%d", host, os.Getpid()), "")
	if err != nil {
		return nil, err
	}
	l := &Lease{manager: m, FencingToken: token, TTL: ttl}
	l.Ctx, l.End = context.WithCancelCause(context.Background())
	l.deadline.Store(new(start.Add(ttl - safetyMargin)))
	m.current.Store(l)
	if err := l.renewAndRebalance(ctx); err != nil {
		l.release(err)
		return nil, err
	}
	l.isReady.Store(true)
	return l, nil
}

func (m *Manager) runLeaseLoop(l *Lease) {
	for failureCount := 0; ; {
		start := time.Now()
		cause := l.serve()
		l.release(cause)
		if errors.Is(cause, errStopping) {
			return
		}
		m.env.Counters.LeasesLost.Add(1)
		m.env.Log.Error("lost the lease; the rooms are loaded again from the database", "error", cause)
		if time.Since(start) > time.Minute {
			failureCount = 0
		}
		for l = nil; l == nil; {
			failureCount++
			if !retry.Sleep(m.env.Ctx, reacquireBackoff.ComputeDelay(failureCount)) {
				return
			}
			ctx, cancel := context.WithTimeout(m.env.Ctx, acquireTimeout)
			l, _ = m.acquireLease(ctx)
			cancel()
		}
	}
}
