package storetest

import (
	"errors"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// deleteAllRows empties every table of the current schema except the list of applied migrations.
const deleteAllRows = `DO $$ DECLARE name text; BEGIN
	FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename <> 'goose_db_version' LOOP
		EXECUTE format('DELETE FROM %I', name);
	END LOOP;
END $$`

// SchemaPool reuses PostgreSQL schemas between tests, which saves creating and dropping their tables.
// The zero value is ready to use. Call [SchemaPool.Close] from TestMain.
type SchemaPool struct {
	mu        sync.Mutex
	freeDSNs  []string
	dropFuncs []func() error
}

// RunOnEachDatabase is [Each], except that the PostgreSQL schema may already have its tables, with
// no rows. test must not change their definitions.
func (p *SchemaPool) RunOnEachDatabase(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Helper()
	runOnDatabases(t, p.acquireSchema, test)
}

func (p *SchemaPool) acquireSchema(t *testing.T) (dsn string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.freeDSNs) > 0 {
		dsn, p.freeDSNs = p.freeDSNs[0], p.freeDSNs[1:]
	} else {
		var drop func() error
		dsn, drop = createSchema(t)
		p.dropFuncs = append(p.dropFuncs, drop)
	}
	t.Cleanup(func() {
		db := OpenSQL(t, dsn)
		defer db.Close()
		_, err := db.Exec(deleteAllRows)
		require.NoError(t, err)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.freeDSNs = append(p.freeDSNs, dsn)
	})
	return dsn
}

// Close drops the pool's schemas. Every test that uses the pool must have ended.
func (p *SchemaPool) Close() (err error) {
	for _, drop := range p.dropFuncs {
		err = errors.Join(err, drop())
	}
	return err
}
