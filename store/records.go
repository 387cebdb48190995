package store

import (
	"context"
	"time"

	"github.com/roomgate/roomgate/conversation/storage"
)

// ListInputs implements [storage.Store].
func (s *Store) ListInputs(ctx context.Context, room string) (inputs []storage.Input, err error) {
	const query = "SELECT key, version, doc FROM inputs WHERE room = $1 AND doc IS NOT NULL ORDER BY id"
	err = s.runQuery(ctx, query, []any{room}, func(row scanner) error {
		input := storage.Input{Room: room}
		err := row.Scan(&input.Key, &input.Version, &input.Doc)
		inputs = append(inputs, input)
		return err
	})
	return inputs, err
}

// FindInputKeys implements [storage.Store].
func (s *Store) FindInputKeys(ctx context.Context, keys []string) (found []string, err error) {
	w := s.newWhereClause().addInCondition("key", keys)
	err = s.runQuery(ctx, "SELECT key FROM inputs"+w.String(), w.args, func(row scanner) error {
		var key string
		err := row.Scan(&key)
		found = append(found, key)
		return err
	})
	return found, err
}

// CountBacklog implements [storage.Store].
func (s *Store) CountBacklog(ctx context.Context) (map[string]int, error) {
	const query = `SELECT room, count(*) FROM inputs WHERE doc IS NOT NULL GROUP BY room
		UNION ALL SELECT room, 0 FROM tasks GROUP BY room`
	backlog := map[string]int{}
	return backlog, s.runQuery(ctx, query, nil, func(row scanner) error {
		var room string
		var count int
		err := row.Scan(&room, &count)
		backlog[room] += count
		return err
	})
}

// ListRecords implements [storage.Store].
func (s *Store) ListRecords(ctx context.Context, table storage.Table, match storage.Match) ([]storage.Record, error) {
	w := s.newWhereClause()
	if match.Room != "" {
		w.addCondition("room = ?", match.Room)
	}
	if match.IDs != nil {
		w.addInCondition("id", match.IDs)
	}
	if match.Tags != nil {
		// The partial index is used only when the query repeats its condition.
		w.addCondition("tag <> ''").addInCondition("tag", match.Tags)
	}
	return s.queryRecords(ctx, table, "doc", w, "")
}

// ListRecentRecords implements [storage.Store].
func (s *Store) ListRecentRecords(ctx context.Context, table storage.Table, room, prefix string, since time.Time) ([]storage.Record, error) {
	w := s.newWhereClause().addCondition("room = ? AND id >= ? AND id < ? AND at > ?", room, prefix, computePrefixEnd(prefix), convertToMicros(since))
	return s.queryRecords(ctx, table, "NULL", w, " ORDER BY at DESC")
}

func (s *Store) queryRecords(ctx context.Context, table storage.Table, doc string, w *whereClause, order string) (queryRecords []storage.Record, err error) {
	query := "SELECT room, id, tag, at, version, " + doc + " FROM " + string(table) + w.String() + order
	err = s.runQuery(ctx, query, w.args, func(row scanner) error {
		record := storage.Record{Table: table}
		var at int64
		err := row.Scan(&record.Room, &record.ID, &record.Tag, &at, &record.Version, &record.Doc)
		record.At = time.UnixMicro(at)
		queryRecords = append(queryRecords, record)
		return err
	})
	return queryRecords, err
}
