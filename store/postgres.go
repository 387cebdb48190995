package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/roomgate/roomgate/conversation/storage"
)

const (
	postgresReaderCount = 8
	// Commits, renewals and values each need a connection that no backlog of reads can take.
	postgresWriterCount = 4
	connectTimeout      = 5 * time.Second
	migrationLockID     = 0x726f6f6d67617465
	leaseExpiredCode    = "RG001"
)

type postgres struct {
	readers, writers *pgxpool.Pool
	clientID         string
	// channel carries the notifications. Each schema has its own, so teams can share a database.
	channel string
}

func openPostgres(ctx context.Context, url, client string, options Options) (dialect, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's own message can quote the password.
		return nil, errors.New("database: not a valid PostgreSQL URL: write postgres://USER:PASSWORD@HOST:PORT/NAME, percent-encoding the password")
	}
	settings := config.ConnConfig
	settings.RuntimeParams["application_name"] = client
	if settings.ConnectTimeout == 0 {
		settings.ConnectTimeout = connectTimeout
	}
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		// Every query here has an index, but a plan cached while a table was empty would scan it.
		_, err := conn.Exec(ctx, "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off")
		return err
	}
	schema, err := migratePostgres(ctx, settings, options)
	if err != nil {
		return nil, fmt.Errorf("database %s on %s:%d: %w", settings.Database, settings.Host, settings.Port, err)
	}
	p := &postgres{clientID: client, channel: fmt.Sprint("roomgate_", schema)}
	config.MaxConns = postgresReaderCount
	if p.readers, err = pgxpool.NewWithConfig(ctx, config.Copy()); err != nil {
		return nil, err
	}
	config.MaxConns = postgresWriterCount
	if p.writers, err = pgxpool.NewWithConfig(ctx, config); err != nil {
		p.readers.Close()
		return nil, err
	}
	return p, nil
}

// migratePostgres waits on an advisory lock, which closing the one connection releases. It returns
// the id of the schema that the URL selects.
func migratePostgres(ctx context.Context, settings *pgx.ConnConfig, options Options) (schema int64, err error) {
	db := stdlib.OpenDB(*settings)
	defer db.Close()
	db.SetMaxOpenConns(1)
	err = db.QueryRowContext(ctx, "SELECT oid::bigint FROM pg_namespace WHERE nspname = current_schema()").Scan(&schema)
	if errors.Is(err, sql.ErrNoRows) {
		return 0, errors.New("no schema of its search_path exists: create one with CREATE SCHEMA")
	} else if err != nil {
		return 0, err
	}
	if _, err := db.ExecContext(ctx, "SELECT pg_advisory_lock($1)", migrationLockID^schema); err != nil {
		return 0, err
	}
	return schema, migrateSchema(ctx, db, goose.DialectPostgres, excludeLeaseHolders, options)
}

// excludeLeaseHolders fails if a lease is valid. Its table lock blocks new leases until tx ends.
func excludeLeaseHolders(ctx context.Context, tx *sql.Tx) error {
	if _, err := tx.ExecContext(ctx, "LOCK TABLE holders"); err != nil {
		return err
	}
	var processes sql.NullString
	err := tx.QueryRowContext(ctx, "SELECT string_agg(process, ', ') FROM holders WHERE expires > micros()").Scan(&processes)
	if err == nil && processes.Valid {
		return fmt.Errorf("%w (leases are held by %s; a killed gateway's lease expires within %s)", errOlderGatewayRunning, processes.String, defaultLeaseTTL)
	}
	return err
}

func (p *postgres) runQuery(ctx context.Context, query string, args []any, scanRow func(scanner) error) error {
	rows, err := p.readers.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return scanRows(rows, scanRow)
}

func scanRows(rows pgx.Rows, scanRow func(scanner) error) error {
	for rows.Next() {
		if err := scanRow(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// runTransaction sends the statements as one pipeline, which is one implicit transaction and one round trip.
func (p *postgres) runTransaction(ctx context.Context, statements []statement) error {
	batch := &pgx.Batch{}
	for _, current := range statements {
		queued := batch.Queue(current.sql, current.args...)
		if current.scanRow != nil {
			queued.Query(func(rows pgx.Rows) error { return scanRows(rows, current.scanRow) })
		}
	}
	err := p.writers.SendBatch(ctx, batch).Close()
	if serverErr, ok := errors.AsType[*pgconn.PgError](err); ok && serverErr.Code == leaseExpiredCode {
		return storage.ErrLeaseLost
	} else if _, isConnectError := errors.AsType[*pgconn.ConnectError](err); err != nil && !ok && !isConnectError && !pgconn.SafeToRetry(err) {
		// The server has sent no result, and may still be running the transaction.
		return errors.Join(storage.ErrOutcomeUnknown, err)
	}
	return err
}

func (*postgres) isDataError(err error) bool {
	// The classes are: data exception, constraint violation, rollback, program limit and raised exception.
	serverErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains([]string{"22", "23", "40", "54", "P0"}, serverErr.Code[:2])
}

func (*postgres) buildBulkStatements(op *bulkOp, rows [][]any, scanRow func(scanner) error) []statement {
	columns := make([]any, len(op.types))
	for i, kind := range op.types {
		switch kind {
		case "text":
			columns[i] = extractColumn[string](rows, i)
		case "bigint":
			columns[i] = extractColumn[int64](rows, i)
		default:
			columns[i] = extractColumn[[]byte](rows, i)
		}
	}
	return []statement{{op.perBatchSQL, columns, scanRow}}
}

func extractColumn[T any](rows [][]any, index int) []T {
	values := make([]T, len(rows))
	for i, row := range rows {
		values[i] = row[index].(T)
	}
	return values
}

func (*postgres) formatInCondition(column, parameter string) string {
	return column + " = ANY(" + parameter + ")"
}

func (*postgres) encodeList(values []string) any { return values }

func (*postgres) formatContainsCondition(column, parameter string) string {
	return "strpos(lower(" + column + "), " + parameter + ") > 0"
}

func (*postgres) buildFencingCheck(token int64) statement {
	return statement{sql: "SELECT require_fencing_token($1)", args: []any{token}}
}

// buildEvictionStatements also terminates the open transactions of a frozen holder, whose row locks would block the next holder.
// A holder whose own row is locked is left for the next renewal, so that a renewal never waits.
func (*postgres) buildEvictionStatements() []statement {
	return []statement{
		{sql: `SELECT (SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
				WHERE application_name = client AND usename = current_user AND backend_xid IS NOT NULL AND pid <> pg_backend_pid())
			FROM holders WHERE expires <= micros()`},
		{sql: "DELETE FROM holders WHERE fencing_token IN (SELECT fencing_token FROM holders WHERE expires <= micros() FOR UPDATE SKIP LOCKED)"},
	}
}

func (p *postgres) closeConnections() error {
	p.readers.Close()
	p.writers.Close()
	return nil
}
