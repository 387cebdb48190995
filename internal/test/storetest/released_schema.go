package storetest

import (
	"database/sql"
	"embed"
	"io/fs"
	"testing"

	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/store"
)

// releasedMigrations are verbatim copies of the SQL that released versions ran.
//
//go:embed testdata
var releasedMigrations embed.FS

// OpenSQL opens dsn without migrating it. The caller closes the result.
func OpenSQL(t testing.TB, dsn string) *sql.DB {
	t.Helper()
	driver := "sqlite"
	if store.IsPostgres(dsn) {
		driver = "pgx"
	}
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	return db
}

// CreateReleasedSchema creates, in the empty database dsn, the schema of a released format version.
func CreateReleasedSchema(t testing.TB, dsn string, version int64) {
	t.Helper()
	dialect, directory := goose.DialectSQLite3, "testdata/sqlite"
	if store.IsPostgres(dsn) {
		dialect, directory = goose.DialectPostgres, "testdata/postgres"
	}
	files, err := fs.Sub(releasedMigrations, directory)
	require.NoError(t, err)
	db := OpenSQL(t, dsn)
	defer db.Close()
	provider, err := goose.NewProvider(dialect, db, files)
	require.NoError(t, err)
	_, err = provider.UpTo(t.Context(), version)
	require.NoError(t, err)
}
