package simulation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// database is one process's connection to the real store. It delivers notifications itself, since a socket
// would keep the bubble's clock from moving.
type database struct {
	storage.Store
	process *process
}

// serverCtx is the context at the database's end, which the caller can't cancel.
var serverCtx = context.Background()

func newQueryRequest(name string) request { return request{name: name, isPeriodic: true} }

func (db *database) Commit(ctx context.Context, change *storage.Change) error {
	p, sent := db.process, *change
	sent.Inputs, sent.Notifications = slices.Clone(change.Inputs), nil
	notifications := change.Notifications
	commit := &checker.Commit{Process: p.name, FencingToken: change.FencingToken}
	for _, input := range change.Inputs {
		if input.Doc != nil {
			commit.Markers = append(commit.Markers, checker.FindMarkers(input.Key+"x "+string(input.Doc))...)
		}
	}
	commit.Markers = slices.Compact(commit.Markers)
	for _, key := range change.Handled {
		commit.HandledMarkers = append(commit.HandledMarkers, checker.FindMarkers(key+"x")...)
	}
	for _, entry := range change.Entries {
		commit.Entries = append(commit.Entries, checker.FeedEntry{Work: entry.Work, Action: entry.AuditAction, Markers: checker.FindMarkers(entry.Text)})
	}
	for _, record := range change.Records {
		if record.Table == storage.Tasks && !slices.Contains(commit.Rooms, record.Room) {
			commit.Rooms = append(commit.Rooms, record.Room)
		}
	}
	slices.Sort(commit.Rooms)
	name := fmt.Sprint("commit ", commit.Rooms, commit.Markers)
	for _, notification := range notifications {
		name += " " + string(notification.Kind) + ":" + notification.Subject
	}
	err := simulateVoidCall(ctx, p, request{name: name, hasEffect: true}, func() error {
		if err := db.Store.Commit(serverCtx, &sent); err != nil {
			return err
		}
		p.runLocked(func() {
			commit.At = p.getElapsed()
			p.History.Commits = append(p.History.Commits, commit)
			p.appendTrace("%s: %s", p.name, name)
			db.broadcastNotifications(notifications)
		})
		return nil
	})
	if err == nil {
		copy(change.Inputs, sent.Inputs)
	}
	return err
}

func (db *database) broadcastNotifications(notifications []storage.Notification) {
	for _, other := range db.process.gateways {
		for i := 0; other != nil && other != db.process && other.notifications != nil && i < len(notifications); i++ {
			select {
			case other.notifications <- notifications[i]:
			default:
				other.dropListener()
			}
		}
	}
}

// dropListener breaks the listening connection, which loses notifications. It needs the lock.
func (p *process) dropListener() {
	if p.notifications != nil {
		close(p.notifications)
		p.notifications = nil
	}
}

func (db *database) ListenForNotifications(ctx context.Context, notification func(storage.Notification)) {
	p := db.process
	random := p.newRandomSource(p.name + " listens")
	for gap := time.Millisecond; retry.Sleep(ctx, random.drawDuration(gap)); gap = time.Second {
		if p.getElapsed() < readLocked(p.simulator, &p.disconnectedUntil) {
			continue
		}
		notifications := make(chan storage.Notification, 1024)
		p.runLocked(func() { p.notifications = notifications })
		for next, open := (storage.Notification{Kind: storage.NotifyAll}), true; open; {
			time.Sleep(random.drawDuration(time.Millisecond))
			p.waitUntilUnfrozen(random)
			notification(next)
			select {
			case next, open = <-notifications:
			case <-ctx.Done():
				return
			}
		}
	}
}

func (db *database) AcquireLease(ctx context.Context, name, policy string) (token int64, ttl time.Duration, err error) {
	p := db.process
	acquiredToken, err := simulateCall(ctx, p, request{name: "join"}, func() (int64, error) {
		if token, ttl, err = db.Store.AcquireLease(serverCtx, name, policy); err != nil {
			return 0, err
		}
		p.runLocked(func() {
			p.appendTrace("%s acquires lease %d", p.name, token)
			p.History.Leases[token] = &checker.Lease{Process: p.name, From: p.getElapsed(), Until: checker.Never, Abandoned: checker.Never}
			if p.team.leaseTTL = ttl; ttl != 0 {
				p.History.Leases[token].Until = p.getElapsed() + ttl
			}
		})
		return token, nil
	})
	return acquiredToken, ttl, err
}

func (db *database) RenewLease(ctx context.Context, token int64, policy string) ([]feed.Holder, error) {
	p := db.process
	return simulateCall(ctx, p, newQueryRequest("renew"), func() ([]feed.Holder, error) {
		holders, err := db.Store.RenewLease(serverCtx, token, policy)
		p.runLocked(func() {
			// An expired lease stays expired, whatever the store returns.
			if held := p.History.Leases[token]; err == nil && p.team.leaseTTL != 0 && p.getElapsed() <= held.Until {
				held.Until = p.getElapsed() + p.team.leaseTTL
			}
		})
		return holders, err
	})
}

func (db *database) ClaimShards(ctx context.Context, token int64, shards []int) ([]int, error) {
	return simulateCall(ctx, db.process, request{name: "claim", hasEffect: true}, func() ([]int, error) { return db.Store.ClaimShards(serverCtx, token, shards) })
}

func (db *database) ReleaseShard(ctx context.Context, token int64, shard int) error {
	return simulateVoidCall(ctx, db.process, request{name: fmt.Sprint("release ", shard), hasEffect: true}, func() error { return db.Store.ReleaseShard(serverCtx, token, shard) })
}

func (db *database) ReleaseLease(ctx context.Context, token int64) error {
	p := db.process
	p.runLocked(func() {
		p.History.Leases[token].Abandoned, p.History.Leases[token].Shutdown = p.getElapsed(), p.running.Err() != nil
	})
	return simulateVoidCall(ctx, p, request{name: "leave", hasEffect: true}, func() error {
		p.runLocked(func() {
			p.appendTrace("%s releases lease %d", p.name, token)
			p.History.Leases[token].Until = min(p.History.Leases[token].Until, p.getElapsed())
		})
		return db.Store.ReleaseLease(serverCtx, token)
	})
}

func (db *database) ListInputs(ctx context.Context, room string) ([]storage.Input, error) {
	return simulateCall(ctx, db.process, newQueryRequest("inputs "+room), func() ([]storage.Input, error) { return db.Store.ListInputs(serverCtx, room) })
}

func (db *database) CountBacklog(ctx context.Context) (map[string]int, error) {
	return simulateCall(ctx, db.process, newQueryRequest("backlog"), func() (map[string]int, error) { return db.Store.CountBacklog(serverCtx) })
}

// checkConnection replaces simulateCall for a query that the engine runs under a mutex. Such a query must
// take no time, because a bubble's clock does not advance while a goroutine waits for a mutex.
func (db *database) checkConnection() error {
	p := db.process
	if p.alive.Err() != nil || p.getElapsed() < readLocked(p.simulator, &p.disconnectedUntil) {
		p.runLocked(p.recordDatabaseFault)
		return errNotSent
	}
	return nil
}

func (db *database) ListRecords(ctx context.Context, table storage.Table, match storage.Match) ([]storage.Record, error) {
	p := db.process
	if table == storage.Directory {
		if err := db.checkConnection(); err != nil {
			return nil, err
		}
		return db.Store.ListRecords(serverCtx, table, match)
	}
	name := fmt.Sprint("read ", table, " ", match.Room, " ", idPattern.ReplaceAllString(strings.Join(match.IDs, " "), "ID"))
	return simulateCall(ctx, p, newQueryRequest(name), func() ([]storage.Record, error) { return db.Store.ListRecords(serverCtx, table, match) })
}

func (db *database) ListEntries(ctx context.Context, q feed.Query, filter feed.Filter) ([]feed.Entry, error) {
	return simulateCall(ctx, db.process, newQueryRequest("feed "+q.Room), func() ([]feed.Entry, error) { return db.Store.ListEntries(serverCtx, q, filter) })
}

func (db *database) GetValue(ctx context.Context, key string) ([]byte, error) {
	return simulateCall(ctx, db.process, newQueryRequest("value "+key), func() ([]byte, error) { return db.Store.GetValue(serverCtx, key) })
}

func (db *database) UpdateValue(ctx context.Context, key string, ttl time.Duration, change func([]byte) ([]byte, error)) error {
	if strings.HasPrefix(key, "deferred-read/") {
		if err := db.checkConnection(); err != nil {
			return err
		}
		return db.Store.UpdateValue(serverCtx, key, ttl, change)
	}
	return simulateVoidCall(ctx, db.process, request{name: "set " + key}, func() error { return db.Store.UpdateValue(serverCtx, key, ttl, change) })
}

func (db *database) FindInputKeys(ctx context.Context, keys []string) ([]string, error) {
	return simulateCall(ctx, db.process, newQueryRequest("find input keys"), func() ([]string, error) { return db.Store.FindInputKeys(serverCtx, keys) })
}

func (db *database) EraseAccounts(ctx context.Context, accounts []identity.Account) error {
	return simulateVoidCall(ctx, db.process, request{name: "erase"}, func() error { return db.Store.EraseAccounts(serverCtx, accounts) })
}

func (db *database) PruneRecords(ctx context.Context, seenBefore, keepFrom time.Time) error {
	return simulateVoidCall(ctx, db.process, newQueryRequest("prune"), func() error { return db.Store.PruneRecords(serverCtx, seenBefore, keepFrom) })
}
