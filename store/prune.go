package store

import (
	"context"
	"encoding/json"
	"time"

	"github.com/roomgate/roomgate/conversation/storage"
)

// sweepChunkSize bounds one clean-up transaction, so that live commits wait only briefly behind it.
const sweepChunkSize = 1000

// A blanked entry keeps its seq, so that a room's last seq never decreases.
const blankEntryAssignments = `kind = 'ended', body = '', actor = '', flags = flags & 2, doc = '{"kind":"ended"}'`

var (
	feedKey    = []string{"room text", "seq bigint"}
	deleteFeed = newBulkOp("DELETE FROM feed WHERE (COLUMNS) IN (ROWS)", feedKey...)
	blankFeed  = newBulkOp("UPDATE feed SET "+blankEntryAssignments+" WHERE (COLUMNS) IN (ROWS)", feedKey...)
)

// backlogGracePeriod lets a room expire its own tasks and inputs, and notify their people, before PruneRecords deletes them.
const backlogGracePeriod = 24 * time.Hour

// PruneRecords implements [storage.Store].
func (s *Store) PruneRecords(ctx context.Context, seenBefore, keepFrom time.Time) error {
	if err := s.runTransaction(ctx, statement{sql: "DELETE FROM key_values WHERE expires < $1", args: []any{time.Now().UnixMicro()}}); err != nil {
		return err
	}
	whereOlderThan := func(cutoff time.Time) *whereClause {
		return s.newWhereClause().addCondition("at < ?", convertToMicros(cutoff))
	}
	sweeps := []sweep{{op: deleteInputs, selection: "key FROM inputs", where: whereOlderThan(seenBefore).addCondition("doc IS NULL")}}
	if keepFrom.IsZero() {
		return s.runSweeps(ctx, sweeps...)
	}
	err := s.runSweeps(ctx, append(sweeps,
		sweep{op: deleteFeed, selection: "room, seq FROM feed", where: whereOlderThan(keepFrom).addCondition("seq < (SELECT max(seq) FROM feed newest WHERE newest.room = feed.room)")},
		sweep{op: blankFeed, selection: "room, seq FROM feed", where: whereOlderThan(keepFrom)},
		sweep{op: recordTables[storage.Topics].remove, selection: "room, id FROM topics", where: whereOlderThan(keepFrom).addCondition("tag <> ?", storage.HeldTopicTag)},
		sweep{op: recordTables[storage.Routes].remove, selection: "room, id FROM routes", where: whereOlderThan(keepFrom)},
		sweep{op: recordTables[storage.AgentSessions].remove, selection: "id FROM agent_sessions", where: whereOlderThan(keepFrom)},
		sweep{op: recordTables[storage.Cards].remove, selection: "id FROM cards", where: whereOlderThan(keepFrom)},
		sweep{op: recordTables[storage.Tasks].remove, selection: "room, id FROM tasks", where: whereOlderThan(keepFrom.Add(-backlogGracePeriod))},
		sweep{op: markHandled, selection: "key FROM inputs", where: whereOlderThan(keepFrom.Add(-backlogGracePeriod)).addCondition("doc IS NOT NULL")},
	)...)
	if err != nil {
		return err
	}
	return s.pruneThreadMappings(ctx, whereOlderThan(keepFrom))
}

// pruneThreadMappings deletes the mappings that match expired, except those to a held topic of any age.
func (s *Store) pruneThreadMappings(ctx context.Context, expired *whereClause) error {
	type topicKey struct{ room, id string }
	heldTopics := map[topicKey]bool{}
	err := s.runQuery(ctx, "SELECT room, id FROM topics WHERE tag = $1", []any{storage.HeldTopicTag}, func(row scanner) error {
		var key topicKey
		err := row.Scan(&key.room, &key.id)
		heldTopics[key] = true
		return err
	})
	if err != nil {
		return err
	}
	return s.runSweeps(ctx, sweep{
		op: recordTables[storage.ThreadMappings].remove, selection: "room, id, doc FROM thread_mappings", where: expired,
		convert: func(row scanner) ([]any, error) {
			var room, id string
			var doc []byte
			if err := row.Scan(&room, &id, &doc); err != nil {
				return nil, err
			}
			var target struct{ Topic string }
			if json.Unmarshal(doc, &target) == nil && heldTopics[topicKey{room, target.Topic}] {
				return nil, nil
			}
			return []any{room, id}, nil
		},
	})
}

// sweep applies op to the rows that a query selects.
type sweep struct {
	op        *bulkOp
	selection string
	where     *whereClause
	// convert returns op's arguments for a row, or nil to skip the row. If convert is nil, the
	// selected columns are the arguments.
	convert func(scanner) ([]any, error)
}

func (s sweep) scanArguments(row scanner) ([]any, error) {
	if s.convert != nil {
		return s.convert(row)
	}
	arguments, targets := make([]any, len(s.op.types)), make([]any, len(s.op.types))
	for i := range arguments {
		targets[i] = &arguments[i]
	}
	return arguments, row.Scan(targets...)
}

// runSweeps scans once on a reading connection and writes in chunks as it goes.
func (s *Store) runSweeps(ctx context.Context, sweeps ...sweep) error {
	for _, current := range sweeps {
		var rows [][]any
		flush := func() error {
			if len(rows) == 0 {
				return nil
			}
			defer func() { rows = nil }()
			return s.runTransaction(ctx, s.dialect.buildBulkStatements(current.op, rows, nil)...)
		}
		err := s.runQuery(ctx, "SELECT "+current.selection+current.where.String(), current.where.args, func(row scanner) error {
			arguments, err := current.scanArguments(row)
			if err != nil || arguments == nil {
				return err
			}
			if rows = append(rows, arguments); len(rows) < sweepChunkSize {
				return nil
			}
			return flush()
		})
		if err == nil {
			err = flush()
		}
		if err != nil {
			return err
		}
	}
	return nil
}
