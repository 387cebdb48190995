// Package store holds all of Roomgate's SQL. It runs on SQLite, embedded, or on PostgreSQL, where
// any number of processes share the work. Each query is written once; a dialect supplies only how
// rows are sent in bulk, how a fencing token is checked and how other processes are notified.
package store

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/conversation/storage"
)

// Options are the choices made when opening a database.
type Options struct {
	// Gateway is set if this process will serve rooms. On SQLite it takes a file lock that excludes
	// a second gateway, so it need not wait for an earlier lease to expire.
	Gateway bool
	// LeaseTTL replaces the 3.5 seconds that a lease lasts without renewal. A longer one saves
	// thousands of renewals in a test that advances a fake clock by hours.
	LeaseTTL time.Duration
	// BeforeUpgrade, if not nil, is called before existing data is migrated. An error prevents the migration.
	BeforeUpgrade func(storedFormat, newFormat int64) error
}

// Store is an open database.
type Store struct {
	dialect dialect
	// clientID distinguishes this store's notifications and connections from those of others.
	clientID    string
	isExclusive bool
	leaseTTL    time.Duration

	queue     chan *pendingChange
	closing   chan struct{}
	closeOnce sync.Once
	closed    chan struct{}

	commitCount, changeCount, queryCount atomic.Int64
}

var _ storage.Store = (*Store)(nil)

// dialect is what differs between SQLite and PostgreSQL.
type dialect interface {
	// runQuery runs a query, calling scanRow for every row.
	runQuery(ctx context.Context, sql string, args []any, scanRow func(scanner) error) error
	// runTransaction runs the statements as one transaction.
	runTransaction(ctx context.Context, statements []statement) error
	// isDataError reports whether a write failed because of its own rows, so that others may succeed.
	isDataError(err error) bool
	// buildBulkStatements applies an operation to many rows.
	buildBulkStatements(op *bulkOp, rows [][]any, scanRow func(scanner) error) []statement
	// formatInCondition tests a column against a list, given as a parameter whose value is from encodeList.
	formatInCondition(column, parameter string) string
	encodeList(values []string) any
	// formatContainsCondition tests for a lower-case parameter within a column, in any letter case.
	formatContainsCondition(column, parameter string) string
	// buildFencingCheck fails its transaction with [storage.ErrLeaseLost] unless token's lease is valid.
	buildFencingCheck(token int64) statement
	// buildEvictionStatements returns the statements that delete expired leases and end their open transactions.
	buildEvictionStatements() []statement
	// prepareNotifications returns the statements that notify other processes, or a function that does so after the commit.
	prepareNotifications(notifications []storage.Notification) (statements []statement, afterCommit func())
	listenForNotifications(ctx context.Context, handle func(storage.Notification))
	closeConnections() error
}

type scanner interface{ Scan(into ...any) error }

type statement struct {
	sql  string
	args []any
	// each, if not nil, is called for each of the rows that the statement returns.
	scanRow func(scanner) error
}

// Open opens a SQLite file or a postgres:// URL, and brings its schema up to date.
func Open(ctx context.Context, dsn string, options Options) (*Store, error) {
	s := &Store{
		clientID: "roomgate-" + uuid.NewString(),
		leaseTTL: cmp.Or(options.LeaseTTL, defaultLeaseTTL),
		queue:    make(chan *pendingChange, maxBatchSize),
		closing:  make(chan struct{}),
		closed:   make(chan struct{}),
	}
	var err error
	if IsPostgres(dsn) {
		s.dialect, err = openPostgres(ctx, dsn, s.clientID, options)
	} else {
		s.isExclusive = options.Gateway
		s.dialect, err = openSQLite(ctx, dsn, options)
	}
	if err != nil {
		return nil, err
	}
	go s.runCommitLoop()
	return s, nil
}

// IsPostgres reports whether a dsn names PostgreSQL rather than a SQLite file.
func IsPostgres(dsn string) bool {
	scheme, _, _ := strings.Cut(strings.ToLower(dsn), "://")
	return scheme != strings.ToLower(dsn) && (scheme == "postgres" || scheme == "postgresql")
}

// Close finishes the commit in progress and closes the database.
func (s *Store) Close() (err error) {
	s.closeOnce.Do(func() {
		close(s.closing)
		<-s.closed
		err = s.dialect.closeConnections()
	})
	return err
}

// Ping returns an error unless the database responds.
func (s *Store) Ping(ctx context.Context) error {
	return s.runQuery(ctx, "SELECT 1", nil, func(scanner) error { return nil })
}

// ListenForNotifications implements [storage.Store].
func (s *Store) ListenForNotifications(ctx context.Context, handle func(storage.Notification)) {
	s.dialect.listenForNotifications(ctx, handle)
}

// GetCounters returns how many commits were made, how many changes they carried, and how many
// queries were run.
func (s *Store) GetCounters() map[string]int64 {
	return map[string]int64{
		"store_commits": s.commitCount.Load(),
		"store_changes": s.changeCount.Load(),
		"store_queries": s.queryCount.Load(),
	}
}

func (s *Store) runQuery(ctx context.Context, sql string, args []any, scanRow func(scanner) error) error {
	s.queryCount.Add(1)
	return s.dialect.runQuery(ctx, sql, sanitizeArgs(args), scanRow)
}

func (s *Store) runTransaction(ctx context.Context, statements ...statement) error {
	s.commitCount.Add(1)
	for _, current := range statements {
		sanitizeArgs(current.args)
	}
	return s.dialect.runTransaction(ctx, statements)
}

// sanitizeText replaces the bytes that PostgreSQL rejects, so that no input can fail a shared commit.
func sanitizeText(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

func sanitizeArgs(args []any) []any {
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			if sanitized := sanitizeText(text); sanitized != text {
				args[i] = sanitized
			}
		}
	}
	return args
}

func convertToMicros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

// computePrefixEnd returns a string that sorts after every string that starts with prefix.
func computePrefixEnd(prefix string) string { return prefix + "\U0010FFFF" }
