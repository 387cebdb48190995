package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/gofrs/flock"
	"github.com/pressly/goose/v3"
	modernc "modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/roomgate/roomgate/conversation/storage"
)

const (
	sqliteReaderCount = 4
	// lockTimeout allows for a gateway that is still exiting, and for a `status` that is testing the lock.
	lockTimeout = time.Second
)

func init() {
	// An embedded database's clock is the process's own.
	modernc.MustRegisterScalarFunction("micros", 0, func(*modernc.FunctionContext, []driver.Value) (driver.Value, error) {
		return time.Now().UnixMicro(), nil
	})
	// SQLite's own lower() and LIKE fold only ASCII.
	modernc.MustRegisterDeterministicScalarFunction("contains_fold", 2, func(_ *modernc.FunctionContext, args []driver.Value) (driver.Value, error) {
		text, _ := args[0].(string)
		part, _ := args[1].(string)
		return strings.Contains(strings.ToLower(text), part), nil
	})
}

type sqlite struct {
	path string
	// gatewayLock is nil in a process that is not the gateway.
	gatewayLock *flock.Flock

	readers        *sql.DB
	readStatements sync.Map

	writers *sql.DB
	// writeLock is held for a whole write. It is a channel so that a wait can be cancelled.
	writeLock       chan struct{}
	writer          *sql.Conn
	writeStatements map[string]*sql.Stmt
}

func openSQLite(ctx context.Context, path string, options Options) (_ dialect, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	s := &sqlite{path: path, writeLock: make(chan struct{}, 1), writeStatements: map[string]*sql.Stmt{}}
	defer func() {
		if err != nil {
			err = fmt.Errorf("database %s: %w", path, errors.Join(err, s.closeConnections()))
		}
	}()
	// The file holds private messages, and SQLite gives its other files the same mode. An existing
	// one is not opened here: closing any descriptor of it would drop this process's locks on it.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600); err == nil {
		_ = file.Close()
	} else if !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	// Taking this lock first means that a gateway of this version never holds the gateway lock of an
	// unmigrated file while another process is migrating it.
	migrationLock := flock.New(path + "-opening")
	if err := migrationLock.Lock(); err != nil {
		return nil, err
	}
	defer migrationLock.Close()
	lock := flock.New(path + "-lock")
	if options.Gateway {
		s.gatewayLock = lock
		errInUse := errors.New("another gateway is using it: stop that one first, also to upgrade (only PostgreSQL supports several gateways)")
		if err := acquireGatewayLock(ctx, lock, errInUse); err != nil {
			return nil, err
		}
	} else {
		defer lock.Close()
	}

	dsn := formatSQLiteDSN(path)
	// A commit touches a page or two for each of many rooms, so small pages halve what it writes.
	s.writers, err = sql.Open("sqlite", dsn+"&_pragma=page_size(2048)&_journal_mode=WAL&_pragma=synchronous(FULL)&_pragma=foreign_keys(1)"+
		"&_pragma=secure_delete(FAST)&_pragma=cache_size(-6000)&_pragma=wal_autocheckpoint(8000)&_pragma=temp_store(MEMORY)")
	if err != nil {
		return nil, err
	}
	excludeGateways := func(ctx context.Context, _ *sql.Tx) error {
		return acquireGatewayLock(ctx, lock, errOlderGatewayRunning)
	}
	if err := migrateSchema(ctx, s.writers, goose.DialectSQLite3, excludeGateways, options); err != nil {
		return nil, err
	}
	if s.writer, err = s.writers.Conn(ctx); err != nil {
		return nil, err
	}
	if s.readers, err = sql.Open("sqlite", dsn+"&_pragma=cache_size(-1000)"); err != nil {
		return nil, err
	}
	s.readers.SetMaxOpenConns(sqliteReaderCount)
	s.readers.SetMaxIdleConns(sqliteReaderCount)
	return s, nil
}

func formatSQLiteDSN(absolutePath string) string {
	return "file:" + (&url.URL{Path: filepath.ToSlash(absolutePath)}).EscapedPath() + "?_pragma=busy_timeout(10000)"
}

// acquireGatewayLock returns errInUse if another process holds lock.
func acquireGatewayLock(ctx context.Context, lock *flock.Flock, errInUse error) error {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	locked, err := lock.TryLockContext(ctx, lockTimeout/20)
	if !locked && (err == nil || errors.Is(err, context.DeadlineExceeded)) {
		return errInUse
	}
	return err
}

func (s *sqlite) isGatewayRunning() bool {
	if s.gatewayLock != nil {
		return true
	}
	probe := flock.New(s.path + "-lock")
	defer probe.Close()
	free, _ := probe.TryRLock()
	return !free
}

func (s *sqlite) runQuery(ctx context.Context, query string, args []any, scanRow func(scanner) error) error {
	stmt, ok := s.readStatements.Load(query)
	if !ok {
		prepared, err := s.readers.PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		if stmt, ok = s.readStatements.LoadOrStore(query, prepared); ok {
			defer prepared.Close()
		}
	}
	return queryRows(ctx, stmt.(*sql.Stmt), args, scanRow)
}

// queryRows checks ctx between rows, since handing it to the driver costs a goroutine per query.
func queryRows(ctx context.Context, stmt *sql.Stmt, args []any, scanRow func(scanner) error) error {
	rows, err := stmt.Query(args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := errors.Join(ctx.Err(), scanRow(rows)); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (s *sqlite) runTransaction(ctx context.Context, statements []statement) error {
	select {
	case s.writeLock <- struct{}{}:
		defer func() { <-s.writeLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := s.execStatement(statement{sql: "BEGIN IMMEDIATE"})
	for i := 0; err == nil && i < len(statements); i++ {
		err = s.execStatement(statements[i])
	}
	if err == nil {
		err = s.execStatement(statement{sql: "COMMIT"})
	}
	if err != nil {
		// This fails if SQLite has rolled back by itself, as it does on a full disk.
		_ = s.execStatement(statement{sql: "ROLLBACK"})
	}
	return err
}

func (*sqlite) isDataError(err error) bool {
	coded, ok := errors.AsType[*modernc.Error](err)
	const primaryCodeMask = 0xff
	return ok && slices.Contains([]int{sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH}, coded.Code()&primaryCodeMask)
}

func (s *sqlite) execStatement(current statement) (err error) {
	stmt := s.writeStatements[current.sql]
	if stmt == nil {
		if stmt, err = s.writer.PrepareContext(context.Background(), current.sql); err != nil {
			return err
		}
		s.writeStatements[current.sql] = stmt
	}
	if current.scanRow != nil {
		return queryRows(context.Background(), stmt, current.args, current.scanRow)
	}
	_, err = stmt.Exec(current.args...)
	return err
}

func (*sqlite) buildBulkStatements(op *bulkOp, rows [][]any, scanRow func(scanner) error) []statement {
	statements := make([]statement, len(rows))
	for i, row := range rows {
		statements[i] = statement{op.perRowSQL, row, scanRow}
	}
	return statements
}

func (*sqlite) formatInCondition(column, parameter string) string {
	return column + " IN (SELECT value FROM json_each(" + parameter + "))"
}

func (*sqlite) encodeList(values []string) any {
	list, _ := json.Marshal(values)
	return string(list)
}

func (*sqlite) formatContainsCondition(column, parameter string) string {
	return "contains_fold(" + column + ", " + parameter + ")"
}

func (*sqlite) buildFencingCheck(token int64) statement {
	return statement{
		sql:  "SELECT count(*) FROM holders WHERE fencing_token = ?1 AND expires > ?2",
		args: []any{token, time.Now().UnixMicro()},
		scanRow: func(row scanner) error {
			var leaseCount int
			if err := row.Scan(&leaseCount); err != nil || leaseCount > 0 {
				return err
			}
			return storage.ErrLeaseLost
		},
	}
}

func (*sqlite) buildEvictionStatements() []statement {
	return []statement{{sql: "DELETE FROM holders WHERE expires <= micros()"}}
}

// prepareNotifications lets a command notify the gateway on the same file, by writing to a file that the gateway watches.
func (s *sqlite) prepareNotifications(notifications []storage.Notification) ([]statement, func()) {
	if s.gatewayLock != nil || len(notifications) == 0 {
		return nil, nil
	}
	// If this fails, the gateway finds the change when it next starts.
	return nil, func() { _ = os.WriteFile(s.path+"-wake", []byte{'\n'}, 0o600) }
}

func (s *sqlite) listenForNotifications(ctx context.Context, handle func(storage.Notification)) {
	if s.gatewayLock == nil {
		return
	}
	listenWithReconnect(ctx, func() error {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return err
		}
		defer watcher.Close()
		if err := errors.Join(os.WriteFile(s.path+"-wake", nil, 0o600), watcher.Add(s.path+"-wake")); err != nil {
			return err
		}
		for {
			handle(storage.Notification{Kind: storage.NotifyAll})
			select {
			case event := <-watcher.Events:
				if !event.Has(fsnotify.Write) {
					return errors.New("the notification file was replaced")
				}
			case err := <-watcher.Errors:
				return err
			case <-ctx.Done():
				return nil
			}
		}
	})
}

func (s *sqlite) closeConnections() error {
	var errs []error
	if s.readers != nil {
		errs = append(errs, s.readers.Close())
	}
	if s.writer != nil {
		s.writeLock <- struct{}{}
		defer func() { <-s.writeLock }()
		for _, stmt := range s.writeStatements {
			errs = append(errs, stmt.Close())
		}
		errs = append(errs, s.writer.Close())
	}
	if s.writers != nil {
		errs = append(errs, s.writers.Close())
	}
	if s.gatewayLock != nil {
		errs = append(errs, s.gatewayLock.Close())
	}
	return errors.Join(errs...)
}
