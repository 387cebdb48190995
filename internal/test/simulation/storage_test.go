package simulation_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/store"
)

const backupPrefix = "backup_"

// testDatabase implements simulation.Storage with SQL that both databases run. It copies tables, not
// files, so the open store stays usable across a restore.
type testDatabase struct {
	storage.Store
	t   *testing.T
	dsn string
}

// visitTables calls visit for each table of data, in one transaction. It skips the lease tables,
// whose rows expire during the downtime, so that the checker sees each fencing token only once.
func (s testDatabase) visitTables(visit func(tx *sql.Tx, table string)) {
	driver, listQuery := "sqlite", "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
	options := &sql.TxOptions{}
	if store.IsPostgres(s.dsn) {
		driver, listQuery = "pgx", "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
		options.Isolation = sql.LevelRepeatableRead
	}
	db, err := sql.Open(driver, s.dsn)
	require.NoError(s.t, err)
	defer db.Close()
	tx, err := db.BeginTx(context.Background(), options)
	require.NoError(s.t, err)
	for _, table := range s.queryRows(tx, listQuery) {
		if table != "holders" && table != "leases" && !strings.HasPrefix(table, "goose") && !strings.HasPrefix(table, backupPrefix) {
			visit(tx, table)
		}
	}
	require.NoError(s.t, tx.Commit())
}

// queryRows returns each row of query as its columns' text, separated by spaces.
func (s testDatabase) queryRows(tx *sql.Tx, query string) (texts []string) {
	rows, err := tx.Query(query)
	require.NoError(s.t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	require.NoError(s.t, err)
	for rows.Next() {
		values, targets := make([]string, len(columns)), make([]any, len(columns))
		for index := range targets {
			targets[index] = new([]byte)
		}
		require.NoError(s.t, rows.Scan(targets...))
		for index, target := range targets {
			values[index] = string(*target.(*[]byte))
		}
		texts = append(texts, strings.Join(values, " "))
	}
	require.NoError(s.t, rows.Err())
	return texts
}

func (s testDatabase) CreateBackup() {
	s.visitTables(func(tx *sql.Tx, table string) {
		_, err := tx.Exec(fmt.Sprintf("CREATE TABLE %s%s AS SELECT * FROM %[2]s", backupPrefix, table))
		require.NoError(s.t, err)
	})
}

func (s testDatabase) RestoreBackup() {
	identityClause := ""
	if store.IsPostgres(s.dsn) {
		identityClause = "OVERRIDING SYSTEM VALUE"
	}
	s.visitTables(func(tx *sql.Tx, table string) {
		_, err := tx.Exec(fmt.Sprintf("DELETE FROM %s; INSERT INTO %[1]s %s SELECT * FROM %s%[1]s", table, identityClause, backupPrefix))
		require.NoError(s.t, err)
	})
}

func (s testDatabase) DumpRows() (rows []string) {
	s.visitTables(func(tx *sql.Tx, table string) {
		for _, row := range s.queryRows(tx, "SELECT * FROM "+table) {
			rows = append(rows, table+": "+row)
		}
	})
	return rows
}
