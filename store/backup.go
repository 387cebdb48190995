package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// BackupSQLite writes a consistent copy of the SQLite database dsn to the new file destination. A
// gateway may be running. It does not migrate, so the copy has the format of the original.
func BackupSQLite(ctx context.Context, dsn, destination string) error {
	if IsPostgres(dsn) {
		return errors.New("back up PostgreSQL with pg_dump")
	}
	path, err := filepath.Abs(dsn)
	if err != nil {
		return err
	}
	// mode=rw does not create a missing file.
	source, err := sql.Open("sqlite", formatSQLiteDSN(path)+"&mode=rw")
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(destination, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%w: a backup never overwrites a file, so choose another name", err)
	} else if err != nil {
		return err
	}
	defer file.Close()
	if _, err := source.ExecContext(ctx, "VACUUM INTO ?1", destination); err != nil {
		return fmt.Errorf("database %s: %w", path, errors.Join(err, os.Remove(destination)))
	}
	return file.Sync()
}
