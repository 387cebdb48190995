package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strings"
)

// migrationPageSize is the number of records that one statement converts.
const migrationPageSize = 100

// migratedRecord is a row of a record table.
type migratedRecord struct {
	room, id, tag string
	at            int64
	doc           jsonObject
}

// recordConverter converts record in place. It returns any further records to store in the same table.
type recordConverter func(record *migratedRecord) ([]migratedRecord, error)

// convertDocumentsToFormat2 is the step of migration 2 that rewrites documents. One that can't be
// decoded is left as it is, at version 1.
func convertDocumentsToFormat2(ctx context.Context, tx *sql.Tx) error {
	for _, conversion := range []struct {
		table, keyColumns, condition string
		convert                      recordConverter
	}{
		{"tasks", "room, id", "TRUE", convertTask},
		{"topics", "room, id", "TRUE", convertTopic},
		{"states", "room, id", "id = 'state'", splitRoomState},
		{"agent_sessions", "id", "TRUE", convertAgentSession},
		{"cards", "id", "TRUE", convertCard},
	} {
		if err := convertRecords(ctx, tx, conversion.table, conversion.keyColumns, conversion.condition, conversion.convert); err != nil {
			return fmt.Errorf("converting table %s: %w", conversion.table, err)
		}
	}
	if err := convertInputs(ctx, tx); err != nil {
		return fmt.Errorf("converting table inputs: %w", err)
	}
	_, err := tx.ExecContext(ctx, `
		DELETE FROM states WHERE id = 'state' AND version = 2;
		UPDATE key_values SET key = 'checkpoint/' || substr(key, 7) WHERE substr(key, 1, 6) = 'heard/';
		UPDATE key_values SET key = 'error/' || substr(key, 9) WHERE substr(key, 1, 8) = 'trouble/'`)
	return err
}

// convertRecords applies convert to the rows of table that match condition, one page at a time.
func convertRecords(ctx context.Context, tx *sql.Tx, table, keyColumns, condition string, convert recordConverter) error {
	pageCondition := condition
	var lastKey []any
	for {
		var converted []migratedRecord
		rowCount := 0
		query := fmt.Sprintf("SELECT room, id, tag, at, doc FROM %s WHERE %s ORDER BY %s LIMIT %d", table, pageCondition, keyColumns, migrationPageSize)
		err := queryInTransaction(ctx, tx, query, lastKey, func(row scanner) error {
			var record migratedRecord
			var doc []byte
			if err := row.Scan(&record.room, &record.id, &record.tag, &record.at, &doc); err != nil {
				return err
			}
			rowCount++
			if keyColumns == "id" {
				lastKey, pageCondition = []any{record.id}, condition+" AND id > $1"
			} else {
				lastKey, pageCondition = []any{record.room, record.id}, condition+" AND (room, id) > ($1, $2)"
			}
			if json.Unmarshal(doc, &record.doc) == nil && record.doc != nil {
				if added, err := convert(&record); err == nil {
					converted = append(append(converted, record), added...)
				}
			}
			return nil
		})
		if err == nil && len(converted) > 0 {
			err = upsertMigratedRecords(ctx, tx, table, keyColumns, converted)
		}
		if err != nil || rowCount < migrationPageSize {
			return err
		}
	}
}

func upsertMigratedRecords(ctx context.Context, tx *sql.Tx, table, keyColumns string, records []migratedRecord) error {
	var rows []string
	var args []any
	for _, record := range records {
		offset := len(args)
		rows = append(rows, fmt.Sprintf("($%d, $%d, $%d, $%d, $%d, 2)", offset+1, offset+2, offset+3, offset+4, offset+5))
		args = append(args, record.room, record.id, record.tag, record.at, []byte(encodeJSON(record.doc)))
	}
	_, err := tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s (room, id, tag, at, doc, version) VALUES %s ON CONFLICT (%s) "+
		"DO UPDATE SET tag = excluded.tag, doc = excluded.doc, version = 2", table, strings.Join(rows, ", "), keyColumns), args...)
	return err
}

func convertInputs(ctx context.Context, tx *sql.Tx) error {
	docsByKey := map[string][]byte{}
	err := queryInTransaction(ctx, tx, "SELECT key, doc FROM inputs WHERE doc IS NOT NULL", nil, func(row scanner) error {
		var key string
		var doc []byte
		err := row.Scan(&key, &doc)
		var input jsonObject
		if json.Unmarshal(doc, &input) == nil && input["order"] != nil {
			input.renameKeys(keyRenames{"order": "control"})
			docsByKey[key] = encodeJSON(input)
		}
		return err
	})
	if err != nil {
		return err
	}
	for key, doc := range docsByKey {
		if _, err := tx.ExecContext(ctx, "UPDATE inputs SET doc = $1, version = 2 WHERE key = $2", doc, key); err != nil {
			return err
		}
	}
	return nil
}

func queryInTransaction(ctx context.Context, tx *sql.Tx, query string, args []any, scanRow func(scanner) error) error {
	rows, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scanRow(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
