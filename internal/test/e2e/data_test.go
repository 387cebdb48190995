package e2e_test

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

func isPostgres(database string) bool { return strings.HasPrefix(database, "postgres") }

// openDatabase opens a database without package store, and lists its tables.
func openDatabase(t *testing.T, database string) (db *sql.DB, tables []string) {
	t.Helper()
	driver, list := "sqlite", "SELECT name FROM sqlite_schema WHERE type = 'table'"
	if isPostgres(database) {
		driver, list = "pgx", "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()"
	}
	db, err := sql.Open(driver, database)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return db, queryCells(t, db, list)
}

func queryCells(t *testing.T, db *sql.DB, query string) (values []string) {
	t.Helper()
	rows, err := db.Query(query)
	require.NoError(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(t, err)
	row := make([]any, len(columns))
	for rows.Next() {
		for i := range row {
			row[i] = new(sql.NullString)
		}
		require.NoError(t, rows.Scan(row...))
		for _, cell := range row {
			values = append(values, cell.(*sql.NullString).String)
		}
	}
	require.NoError(t, rows.Err())
	return values
}

// dumpDatabase returns every value in a database.
func dumpDatabase(t *testing.T, database string) string {
	t.Helper()
	db, tables := openDatabase(t, database)
	defer db.Close()
	var values strings.Builder
	for _, table := range tables {
		fmt.Fprintf(&values, "%s: %s\n", table, queryCells(t, db, "SELECT * FROM "+table))
	}
	return values.String()
}

// The commands are those of docs/operations.md.
func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		if isPostgres(database) {
			if _, err := exec.LookPath("pg_dump"); err != nil {
				t.Skip("put pg_dump and pg_restore on PATH to enable this test")
			}
			database = storetest.Postgres(t)
		}
		runProgram := func(name string, args ...string) {
			output, err := exec.Command(name, args...).CombinedOutput()
			require.NoError(t, err, "%s", output)
		}
		f := newSlackFixture(t, database, slacktest.Options{})
		g := f.StartGateway()
		first := requireAnswer(f.alice, "first")
		held := requireHeldAnswer(f.bob, "held")
		f.WaitForCommandOutput(`"posts": 0`, "status", "--json")
		auditTrail := f.MustRunCommand("audit", "--json")

		backup := filepath.Join(t.TempDir(), "monday")
		if isPostgres(database) {
			runProgram("pg_dump", "--format=custom", "--file="+backup, database)
		} else {
			f.MustRunCommand("backup", backup)
			_, err := f.RunCommand("backup", backup)
			require.ErrorContains(t, err, "exists")
		}
		requireAnswer(f.alice, "refund")
		g.Kill()
		if isPostgres(database) {
			f.Config["database"] = storetest.Postgres(t)
			runProgram("pg_restore", "--no-owner", "--single-transaction", fmt.Sprint("--dbname=", f.Config["database"]), backup)
		} else {
			for _, suffix := range []string{"", "-wal", "-shm"} {
				require.NoError(t, os.RemoveAll(database+suffix))
			}
			runProgram("cp", backup, database)
		}

		restored := f.StartGateway()
		assert.Contains(t, f.MustRunCommand("audit", "--json"), strings.TrimSuffix(auditTrail, "\n]\n"))
		f.bob.PressButton(held, "Release")
		f.alice.WaitForMessage(formatAnswer("held"))
		f.alice.SendReply(first.Thread, requestPrefix+"again")
		assert.Equal(t, first.Thread, f.alice.WaitForMessage(formatAnswer("again")).Thread)
		assert.Len(t, f.alice.ListMessages(formatAnswer("first")), 1)
		restored.WaitForOutput("as after a restore")
		requireAnswer(f.alice, "last")
		assert.Equal(t, 1, f.countForwards("refund"))
		assert.Len(t, f.alice.ListMessages(formatAnswer("refund")), 1)
	})
}

func TestRetentionDeletesOnlyExpiredRecords(t *testing.T) {
	skipUnlessSlow(t)
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newSlackFixture(t, database, slacktest.Options{})
		g := f.StartGateway()
		requireAnswer(f.alice, "ancient")
		requireHeldAnswer(f.bob, "ancient-held")
		f.WaitForCommandOutput(`"posts": 0`, "status", "--json")
		g.Stop()
		db, tables := openDatabase(t, database)
		for _, table := range tables {
			// Not every table has the column; the assertions below show that enough do.
			_, _ = db.Exec(fmt.Sprintf("UPDATE %s SET at = at - %d", table, (10 * 24 * time.Hour).Microseconds()))
		}
		require.NoError(t, db.Close())

		g = f.StartGateway()
		requireAnswer(f.alice, "recent")
		assert.Contains(t, f.MustRunCommand("audit"), "ancient")
		f.Config["retention"] = "1 week"
		g.ReloadConfig()
		testutil.WaitUntilWithin(t, 3*time.Minute, "the retention pass", func() bool { return !strings.Contains(f.MustRunCommand("audit"), "ancient") })
		assert.Contains(t, f.MustRunCommand("audit"), "recent")
		requireAnswer(f.alice, "afterwards")
		g.Stop()
		assert.NotContains(t, dumpDatabase(t, database), "ancient")
	})
}
