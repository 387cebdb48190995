package store

import (
	"bytes"
	"context"
	"math"
	"time"
)

// GetValue implements [storage.KeyValueStore].
func (s *Store) GetValue(ctx context.Context, key string) (value []byte, err error) {
	err = s.runQuery(ctx, "SELECT value FROM key_values WHERE key = $1 AND expires > $2", []any{key, time.Now().UnixMicro()},
		func(row scanner) error { return scanValue(row, &value) })
	return value, err
}

// scanValue distinguishes an empty value from a missing one.
func scanValue(row scanner, value *[]byte, rest ...any) error {
	err := row.Scan(append([]any{value}, rest...)...)
	if *value == nil {
		*value = []byte{}
	}
	return err
}

// ListByPrefix implements [storage.KeyValueStore].
func (s *Store) ListByPrefix(ctx context.Context, prefix string) (map[string][]byte, error) {
	values := map[string][]byte{}
	return values, s.runQuery(ctx, "SELECT value, key FROM key_values WHERE key >= $1 AND key < $2 AND expires > $3",
		[]any{prefix, computePrefixEnd(prefix), time.Now().UnixMicro()},
		func(row scanner) error {
			var key string
			var value []byte
			err := scanValue(row, &value, &key)
			values[key] = value
			return err
		})
}

// UpdateValue implements [storage.KeyValueStore] by compare-and-swap, so that no transaction is open
// while change runs.
func (s *Store) UpdateValue(ctx context.Context, key string, ttl time.Duration, change func(old []byte) ([]byte, error)) error {
	for {
		old, err := s.GetValue(ctx, key)
		if err != nil {
			return err
		}
		value, err := change(bytes.Clone(old))
		if err != nil || old == nil && value == nil {
			return err
		}
		now := time.Now()
		expires := int64(math.MaxInt64)
		if ttl != 0 {
			expires = now.Add(ttl).UnixMicro()
		}
		var swap statement
		switch {
		case value == nil:
			swap = statement{sql: "DELETE FROM key_values WHERE key = $1 AND value = $2", args: []any{key, old}}
		case old == nil:
			swap = statement{sql: `INSERT INTO key_values (key, value, expires) VALUES ($1, $2, $3) ON CONFLICT (key)
				DO UPDATE SET value = excluded.value, expires = excluded.expires WHERE key_values.expires <= $4`,
				args: []any{key, value, expires, now.UnixMicro()}}
		default:
			swap = statement{sql: "UPDATE key_values SET value = $2, expires = $3 WHERE key = $1 AND value = $4",
				args: []any{key, value, expires, old}}
		}
		swapped := false
		swap.sql += " RETURNING 1"
		swap.scanRow = func(scanner) error { swapped = true; return nil }
		if err := s.runTransaction(ctx, swap); err != nil || swapped {
			return err
		}
	}
}
