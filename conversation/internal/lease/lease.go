package lease

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
)

const (
	// safetyMargin makes a lease expire locally before it does in the database.
	safetyMargin   = 250 * time.Millisecond
	releaseTimeout = 3 * time.Second
)

// Lease is one period in which this process may commit under a fencing token. Everything that the
// process holds in memory about rooms belongs to a lease and ends with it.
type Lease struct {
	FencingToken int64
	// TTL is zero if no other process can run.
	TTL time.Duration
	// Ctx ends when End is called or the lease expires.
	Ctx context.Context
	End context.CancelCauseFunc
	// Background is waited for before the lease is released.
	Background sync.WaitGroup

	manager *Manager
	// isReady is set once the directory and the other processes' policies have been read under this lease.
	isReady atomic.Bool
	// deadline is counted from before the last renewal was sent.
	deadline atomic.Pointer[time.Time]
	shards   [shardCount]atomic.Pointer[Shard]
}

// IsFatal reports whether err leaves no safe way to continue under the current lease.
func IsFatal(err error) bool {
	return errors.Is(err, storage.ErrLeaseLost) || errors.Is(err, storage.ErrOutcomeUnknown)
}

// IsValid reports whether the deadline is in the future, and ends the lease if it is not. Call it
// before each network call: after a process suspension the renewal timer fires too late.
func (l *Lease) IsValid() bool {
	if l.TTL != 0 && time.Now().After(*l.deadline.Load()) {
		l.End(storage.ErrLeaseLost)
	}
	return l.Ctx.Err() == nil
}

// GetShard returns the shard that name hashes to, or nil if l, which may be nil, does not serve it.
func (l *Lease) GetShard(name string) *Shard {
	if l == nil {
		return nil
	}
	shard := l.shards[crc32.ChecksumIEEE([]byte(name))%shardCount].Load()
	if shard == nil || shard.AcceptCtx.Err() != nil {
		return nil
	}
	return shard
}

// serve renews the lease until it is lost or the engine has stopped and every shard is drained.
func (l *Lease) serve() error {
	var ticks <-chan time.Time
	if l.TTL != 0 {
		// Two consecutive renewals may fail before the lease is lost.
		ticks = time.Tick(l.TTL * 2 / 7)
	}
	stopping, drained := l.manager.env.Ctx.Done(), make(chan struct{})
	for {
		select {
		case <-ticks:
		case <-l.manager.renewSignal:
		case <-l.Ctx.Done():
			return context.Cause(l.Ctx)
		case <-drained:
			return errStopping
		case <-stopping:
			// Renewals continue meanwhile, so that the last results can be committed.
			stopping = nil
			l.Background.Go(func() {
				l.drainShards()
				close(drained)
			})
		}
		if err := l.renewAndRebalance(l.Ctx); errors.Is(err, storage.ErrLeaseLost) || !l.IsValid() {
			return errors.Join(err, context.Cause(l.Ctx))
		} else if err != nil {
			l.manager.env.Log.Warn("could not renew the lease", "error", err)
		}
	}
}

func (l *Lease) renewAndRebalance(ctx context.Context) error {
	m := l.manager
	if l.TTL != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, *l.deadline.Load())
		defer cancel()
	}
	policy, err := m.listener.PublishPolicy(ctx, l)
	if err != nil {
		return err
	}
	start := time.Now()
	holders, err := m.env.Store.RenewLease(ctx, l.FencingToken, policy)
	if err != nil {
		return err
	}
	l.deadline.Store(new(start.Add(l.TTL - safetyMargin)))
	if m.env.Ctx.Err() != nil {
		return nil
	}
	if err := m.listener.ComparePolicies(ctx, l, holders); err != nil {
		return err
	}
	if err := l.rebalance(ctx, holders); err != nil {
		return err
	}
	if m.needsScan.Swap(false) {
		l.Background.Go(func() {
			if m.listener.ScanShards(l) != nil {
				m.needsScan.Store(true)
			}
		})
	}
	return nil
}

// rebalance claims or hands over shards until this process has an equal part of them.
func (l *Lease) rebalance(ctx context.Context, holders []feed.Holder) error {
	var isTaken [shardCount]bool
	var owned, shardsToClaim []int
	targetCount := shardCount / max(len(holders), 1)
	for rank, holder := range holders {
		for _, number := range holder.Shards {
			isTaken[number] = true
		}
		if holder.FencingToken == l.FencingToken {
			if owned = holder.Shards; rank < shardCount%len(holders) {
				targetCount++
			}
		}
	}
	for number := 0; number < shardCount && len(owned)+len(shardsToClaim) < targetCount; number++ {
		if !isTaken[number] && l.shards[number].Load() == nil {
			shardsToClaim = append(shardsToClaim, number)
		}
	}
	if len(shardsToClaim) > 0 {
		claimed, err := l.manager.env.Store.ClaimShards(ctx, l.FencingToken, shardsToClaim)
		if err != nil {
			return err
		}
		owned = slices.Concat(owned, claimed)
	}
	keptCount := 0
	for _, number := range owned {
		shard := l.shards[number].Load()
		if shard == nil {
			shard = newShard(l, number)
			l.shards[number].Store(shard)
			l.manager.needsScan.Store(true)
		}
		if shard.isHandingOver.Load() {
			continue
		}
		if keptCount++; keptCount > targetCount {
			shard.isHandingOver.Store(true)
			l.Background.Go(func() { l.handOverShard(shard) })
		}
	}
	// A shard is removed only once the database agrees, or a stale list of holders would restore it.
	for number := range l.shards {
		if shard := l.shards[number].Load(); shard != nil && shard.isReleased.Load() && !slices.Contains(owned, number) {
			l.shards[number].Store(nil)
			l.manager.RequestRenewal()
		}
	}
	return nil
}

func (l *Lease) handOverShard(shard *Shard) {
	shard.drain()
	if err := l.manager.env.Store.ReleaseShard(l.Ctx, l.FencingToken, shard.number); err != nil {
		l.End(err)
		return
	}
	shard.isReleased.Store(true)
	l.manager.env.PublishNotification(l.Ctx, storage.Notification{Kind: storage.NotifyLeases})
}

func (l *Lease) drainShards() {
	var draining sync.WaitGroup
	for number := range l.shards {
		if shard := l.shards[number].Load(); shard != nil {
			draining.Go(shard.drain)
		}
	}
	draining.Wait()
}

// release drains every shard and invalidates the fencing token.
func (l *Lease) release(cause error) {
	l.End(cause)
	l.manager.current.Store(nil)
	l.drainShards()
	l.Background.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), releaseTimeout)
	defer cancel()
	// If this fails the lease expires instead, and its shards stay taken until then.
	if env := l.manager.env; env.Store.ReleaseLease(ctx, l.FencingToken) == nil && l.TTL != 0 {
		env.PublishNotification(ctx, storage.Notification{Kind: storage.NotifyLeases})
	}
}
