package store

import (
	"fmt"
	"strings"

	"github.com/roomgate/roomgate/conversation/storage"
)

// bulkOp is one write applied to many rows. SQLite runs it once for each row, which costs no round
// trip there; PostgreSQL runs it once, on a column-wise array of all the rows.
type bulkOp struct {
	perRowSQL, perBatchSQL string
	types                  []string
}

// newBulkOp builds both forms from SQL in which ROWS stands for the rows. Each column is given as
// its name and its PostgreSQL type, and COLUMNS stands for their names. VERSIONED_ROWS is ROWS with
// [storage.DocumentVersion] as an additional, constant column.
func newBulkOp(sql string, columns ...string) *bulkOp {
	op := &bulkOp{}
	var names, parameters, arrays []string
	for i, column := range columns {
		name, kind, _ := strings.Cut(column, " ")
		names = append(names, name)
		op.types = append(op.types, kind)
		parameters = append(parameters, fmt.Sprintf("?%d", i+1))
		arrays = append(arrays, fmt.Sprintf("$%d::%s[]", i+1, kind))
	}
	named, row := strings.Join(names, ", "), strings.Join(parameters, ", ")
	source := " FROM unnest(" + strings.Join(arrays, ", ") + ")"
	version := fmt.Sprint(", ", storage.DocumentVersion)
	op.perRowSQL = strings.NewReplacer("COLUMNS", named, "IN (ROWS)", "= ("+row+")",
		"VERSIONED_ROWS", "VALUES ("+row+version+")", "ROWS", "VALUES ("+row+")").Replace(sql)
	op.perBatchSQL = strings.NewReplacer("COLUMNS", named, "VERSIONED_ROWS", "SELECT *"+version+source, "ROWS", "SELECT *"+source).Replace(sql)
	return op
}

var (
	insertInputs = newBulkOp("INSERT INTO inputs (COLUMNS, version) VERSIONED_ROWS ON CONFLICT (key) DO NOTHING RETURNING key",
		"key text", "room text", "at bigint", "doc bytea")
	markHandled  = newBulkOp("UPDATE inputs SET doc = NULL WHERE (COLUMNS) IN (ROWS)", "key text")
	deleteInputs = newBulkOp("DELETE FROM inputs WHERE (COLUMNS) IN (ROWS)", "key text")
	feedColumns  = []string{"room text", "seq bigint", "at bigint", "topic text",
		"flags bigint", "held_for text", "only_app text", "actor text", "body text", "doc bytea", "kind text"}
	insertFeed  = newBulkOp("INSERT INTO feed (COLUMNS) ROWS", feedColumns...)
	replaceFeed = newBulkOp("INSERT INTO feed (COLUMNS) ROWS ON CONFLICT (room, seq) DO UPDATE SET flags = excluded.flags, "+
		"held_for = excluded.held_for, actor = excluded.actor, body = excluded.body, doc = excluded.doc, kind = excluded.kind", feedColumns...)
)

type recordTable struct {
	// isKeyedByRoom is set if an id is unique only within its room.
	isKeyedByRoom  bool
	upsert, remove *bulkOp
}

// bulkOps is the order of a commit's writes. Inputs are first: only they can wait for another
// process, and by then the transaction holds nothing else.
var recordTables, bulkOps = func() (map[storage.Table]recordTable, []*bulkOp) {
	tables := map[storage.Table]recordTable{}
	ops := []*bulkOp{insertInputs, markHandled, deleteInputs, insertFeed, replaceFeed}
	add := func(key []string, names ...storage.Table) {
		conflict := strings.ReplaceAll(strings.Join(key, ", "), " text", "")
		for _, name := range names {
			table := recordTable{
				isKeyedByRoom: len(key) == 2,
				upsert: newBulkOp("INSERT INTO "+string(name)+" (COLUMNS, version) VERSIONED_ROWS ON CONFLICT ("+conflict+")"+
					" DO UPDATE SET tag = excluded.tag, at = excluded.at, version = excluded.version, doc = excluded.doc",
					"room text", "id text", "tag text", "at bigint", "doc bytea"),
				remove: newBulkOp("DELETE FROM "+string(name)+" WHERE (COLUMNS) IN (ROWS)", key...),
			}
			tables[name] = table
			ops = append(ops, table.upsert, table.remove)
		}
	}
	add([]string{"room text", "id text"},
		storage.Topics, storage.ThreadMappings, storage.Routes, storage.Tasks, storage.States)
	add([]string{"id text"}, storage.AgentSessions, storage.Cards, storage.Directory)
	return tables, ops
}()
