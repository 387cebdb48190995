// Package storetest gives tests new SQLite and PostgreSQL databases.
package storetest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
)

// Variable names a PostgreSQL server on which tests may create databases.
const Variable = "ROOMGATE_TEST_POSTGRES"

// T is the part of [testing.TB] that making a database needs, so that a program can supply its own.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Skip(values ...any)
	Fatalf(format string, values ...any)
}

// Each runs a test in parallel on a fresh SQLite file and on a fresh PostgreSQL schema.
func Each(t *testing.T, test func(t *testing.T, dsn string)) {
	t.Helper()
	runOnDatabases(t, func(t *testing.T) string { return PostgresSchema(t) }, test)
}

func runOnDatabases(t *testing.T, createPostgres func(*testing.T) string, test func(t *testing.T, dsn string)) {
	t.Helper()
	createSQLite := func(t *testing.T) string { return SQLite(t) }
	for name, createDatabase := range map[string]func(*testing.T) string{"sqlite": createSQLite, "postgres": createPostgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, createDatabase(t))
		})
	}
}

// SQLite returns the path of a database that does not exist yet.
func SQLite(t T) string { return filepath.Join(t.TempDir(), "roomgate.db") }

// Postgres returns the URL of an empty database, or skips the test if no server is given.
func Postgres(t T) string {
	t.Helper()
	address, name, drop := createServerObject(t, "CREATE DATABASE %s TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C.UTF-8'", "DROP DATABASE %s WITH (FORCE)")
	dropAtCleanup(t, drop)
	address.Path = "/" + name
	return address.String()
}

// PostgresSchema is Postgres for a test that needs only a schema, which is much quicker to make.
func PostgresSchema(t T) string {
	t.Helper()
	dsn, drop := createSchema(t)
	dropAtCleanup(t, drop)
	return dsn
}

func createSchema(t T) (dsn string, drop func() error) {
	t.Helper()
	address, name, drop := createServerObject(t, "CREATE SCHEMA %s", "DROP SCHEMA %s CASCADE")
	query := address.Query()
	query.Set("options", "-csearch_path="+name)
	address.RawQuery = query.Encode()
	return address.String(), drop
}

func dropAtCleanup(t T, drop func() error) {
	t.Cleanup(func() {
		if err := drop(); err != nil {
			t.Fatalf("%v", err)
		}
	})
}

// createServerObject runs createFormat with a new name. drop runs dropFormat with the same name.
func createServerObject(t T, createFormat, dropFormat string) (server *url.URL, name string, drop func() error) {
	t.Helper()
	address := os.Getenv(Variable)
	if address == "" {
		t.Skip("PostgreSQL tests are off: set " + Variable + "=postgres://USER@127.0.0.1:5432/postgres to turn them on")
	}
	server, err := url.Parse(address)
	if err != nil {
		t.Fatalf("%s is not a URL", Variable)
	}
	name = "roomgate_test_" + strings.ReplaceAll(uuid.NewString(), "-", "")
	execStatement := func(format string) error {
		ctx := context.Background()
		conn, err := pgx.Connect(ctx, address)
		if err != nil {
			return err
		}
		defer conn.Close(ctx)
		_, err = conn.Exec(ctx, fmt.Sprintf(format, name))
		return err
	}
	if err := execStatement(createFormat); err != nil {
		t.Fatalf("%v", err)
	}
	return server, name, func() error { return execStatement(dropFormat) }
}
