package store

import (
	"context"
	"math"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
)

// defaultLeaseTTL is short enough that another process takes over within five seconds of a crash.
const defaultLeaseTTL = 3500 * time.Millisecond

func (s *Store) getLeaseMicros() int64 {
	if s.isExclusive {
		return math.MaxInt64 / 2
	}
	return s.leaseTTL.Microseconds()
}

// AcquireLease implements [storage.LeaseStore].
func (s *Store) AcquireLease(ctx context.Context, process, policy string) (token int64, ttl time.Duration, err error) {
	statements := []statement{{
		sql:     "INSERT INTO holders (process, policy, client, expires, version) VALUES ($1, $2, $3, micros() + $4, $5) RETURNING fencing_token",
		args:    []any{process, policy, s.clientID, s.getLeaseMicros(), storage.DocumentVersion},
		scanRow: func(row scanner) error { return row.Scan(&token) },
	}}
	if s.isExclusive {
		// The file lock proves that every earlier holder has exited.
		statements = append([]statement{{sql: "DELETE FROM holders"}}, statements...)
	} else {
		ttl = s.leaseTTL
	}
	err = s.runTransaction(ctx, statements...)
	return token, ttl, err
}

// RenewLease implements [storage.LeaseStore]. It costs one round trip however many rooms there are.
func (s *Store) RenewLease(ctx context.Context, token int64, policy string) (holders []feed.Holder, err error) {
	renewed := false
	statements := append([]statement{{
		sql:     "UPDATE holders SET expires = micros() + $3, policy = $2 WHERE fencing_token = $1 AND expires > micros() RETURNING 1",
		args:    []any{token, policy, s.getLeaseMicros()},
		scanRow: func(scanner) error { renewed = true; return nil },
	}}, s.dialect.buildEvictionStatements()...)
	statements = append(statements, statement{sql: selectHolders, scanRow: collectHolders(&holders)})
	if err = s.runTransaction(ctx, statements...); err == nil && !renewed {
		err = storage.ErrLeaseLost
	}
	return holders, err
}

const selectHolders = `SELECT holders.fencing_token, process, policy, coalesce(shard, -1) FROM holders
	LEFT JOIN leases ON leases.fencing_token = holders.fencing_token WHERE expires > micros() ORDER BY holders.fencing_token, shard`

func collectHolders(holders *[]feed.Holder) func(scanner) error {
	return func(row scanner) error {
		var holder feed.Holder
		var shard int
		if err := row.Scan(&holder.FencingToken, &holder.Process, &holder.Policy, &shard); err != nil {
			return err
		}
		if len(*holders) == 0 || (*holders)[len(*holders)-1].FencingToken != holder.FencingToken {
			*holders = append(*holders, holder)
		}
		if last := &(*holders)[len(*holders)-1]; shard >= 0 {
			last.Shards = append(last.Shards, shard)
		}
		return nil
	}
}

// ListHolders implements [storage.LeaseStore].
func (s *Store) ListHolders(ctx context.Context) (holders []feed.Holder, err error) {
	query := selectHolders
	if file, ok := s.dialect.(*sqlite); ok && !file.isGatewayRunning() {
		// A gateway that was killed leaves a lease that never expires.
		query = `SELECT * FROM (` + query + `) WHERE fencing_token IN (SELECT fencing_token FROM holders WHERE expires < micros() * 2)`
	}
	err = s.runQuery(ctx, query, nil, collectHolders(&holders))
	return holders, err
}

// ClaimShards implements [storage.LeaseStore].
func (s *Store) ClaimShards(ctx context.Context, token int64, shards []int) (claimed []int, err error) {
	statements := []statement{s.dialect.buildFencingCheck(token)}
	for _, shard := range shards {
		statements = append(statements, statement{
			sql:     "INSERT INTO leases (shard, fencing_token) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING 1",
			args:    []any{shard, token},
			scanRow: func(scanner) error { claimed = append(claimed, shard); return nil },
		})
	}
	err = s.runTransaction(ctx, statements...)
	return claimed, err
}

// ReleaseShard implements [storage.LeaseStore].
func (s *Store) ReleaseShard(ctx context.Context, token int64, shard int) error {
	return s.runTransaction(ctx, statement{sql: "DELETE FROM leases WHERE shard = $1 AND fencing_token = $2", args: []any{shard, token}})
}

// ReleaseLease implements [storage.LeaseStore].
func (s *Store) ReleaseLease(ctx context.Context, token int64) error {
	return s.runTransaction(ctx, statement{sql: "DELETE FROM holders WHERE fencing_token = $1", args: []any{token}})
}
