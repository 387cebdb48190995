package simulation_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/test/simulation"
	"github.com/roomgate/roomgate/store"
)

// openStorage must be called inside the bubble.
func openStorage(t *testing.T, dsn string, exclusive bool) simulation.Storage {
	database, err := store.Open(t.Context(), dsn, store.Options{Gateway: exclusive})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, database.Close()) })
	if !store.IsPostgres(dsn) {
		return testDatabase{database, t, dsn}
	}
	pool, err := pgxpool.New(t.Context(), dsn)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	_, err = pool.Exec(t.Context(), `CREATE UNLOGGED SEQUENCE clock;
		CREATE OR REPLACE FUNCTION micros() RETURNS bigint LANGUAGE sql VOLATILE AS 'SELECT last_value FROM clock'`)
	require.NoError(t, err)
	return testDatabase{fakeClockStore{database, t, pool}, t, dsn}
}

// fakeClockStore puts PostgreSQL's leases on the bubble's clock, by setting its time before each use.
type fakeClockStore struct {
	storage.Store
	t    *testing.T
	pool *pgxpool.Pool
}

func (c fakeClockStore) syncClock() storage.Store {
	if _, err := c.pool.Exec(context.Background(), "SELECT setval('clock', $1)", time.Now().UnixMicro()); err != nil {
		c.t.Error(err)
	}
	return c.Store
}

func (c fakeClockStore) Commit(ctx context.Context, change *storage.Change) error {
	return c.syncClock().Commit(ctx, change)
}

func (c fakeClockStore) AcquireLease(ctx context.Context, process, policy string) (int64, time.Duration, error) {
	return c.syncClock().AcquireLease(ctx, process, policy)
}

func (c fakeClockStore) RenewLease(ctx context.Context, token int64, policy string) ([]feed.Holder, error) {
	return c.syncClock().RenewLease(ctx, token, policy)
}

func (c fakeClockStore) ClaimShards(ctx context.Context, token int64, shards []int) ([]int, error) {
	return c.syncClock().ClaimShards(ctx, token, shards)
}
