package store

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/storage"
)

const (
	maxBatchSize  = 512
	commitTimeout = 15 * time.Second
)

var errClosed = errors.New("the database is closed")

// pendingChange is a change that waits for the next commit.
type pendingChange struct {
	change *storage.Change
	// feedRows holds the rows of the change's entries, then those of its redactions.
	feedRows [][]any
	done     chan error
}

// Commit implements [storage.Store]. A change is written at once when the writer is idle, and
// otherwise together with all changes that arrive during the commit in progress.
func (s *Store) Commit(ctx context.Context, change *storage.Change) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	queued := &pendingChange{change: change, done: make(chan error, 1)}
	for _, entry := range slices.Concat(change.Entries, change.Redactions) {
		row, err := encodeFeedRow(entry)
		if err != nil {
			return err
		}
		queued.feedRows = append(queued.feedRows, row)
	}
	select {
	case s.queue <- queued:
	case <-ctx.Done():
		return ctx.Err()
	case <-s.closed:
		return errClosed
	}
	// A queued change may be applied even if ctx ends, so wait for its outcome.
	select {
	case err := <-queued.done:
		return err
	case <-s.closed:
		select {
		case err := <-queued.done:
			return err
		default:
			return errClosed
		}
	}
}

func (s *Store) runCommitLoop() {
	defer close(s.closed)
	batch := make([]*pendingChange, 0, maxBatchSize)
	for {
		select {
		case first := <-s.queue:
			batch = append(batch, first)
		case <-s.closing:
			return
		}
		// Under load this lets the work that is ready to run join the batch. When idle it costs nothing.
		runtime.Gosched()
		for len(batch) < maxBatchSize && len(s.queue) > 0 {
			batch = append(batch, <-s.queue)
		}
		s.commitBatch(batch)
		clear(batch)
		batch = batch[:0]
	}
}

// commitBatch commits a batch. An expired lease fails only the changes made under it, and data that
// the database rejects fails only its own change.
func (s *Store) commitBatch(batch []*pendingChange) {
	err := s.writeBatch(batch)
	if errors.Is(err, storage.ErrLeaseLost) {
		changesByToken := map[int64][]*pendingChange{}
		for _, queued := range batch {
			changesByToken[queued.change.FencingToken] = append(changesByToken[queued.change.FencingToken], queued)
		}
		if len(changesByToken) > 1 {
			for _, group := range changesByToken {
				s.commitBatch(group)
			}
			return
		}
	}
	if len(batch) > 1 && err != nil && s.dialect.isDataError(err) {
		s.commitBatch(batch[:len(batch)/2])
		s.commitBatch(batch[len(batch)/2:])
		return
	}
	for _, queued := range batch {
		queued.done <- err
	}
}

func (s *Store) writeBatch(batch []*pendingChange) error {
	var (
		rows          rowSets
		tokens        []int64
		notifications []storage.Notification
		inputs        = map[string]*storage.Input{}
		records       []*storage.Record
		now           = time.Now().UnixMicro()
	)
	for _, input := range listSortedInputs(batch) {
		input.Inserted = false
		if key := sanitizeText(input.Key); inputs[key] == nil {
			inputs[key] = input
			rows.addRow(insertInputs, key, input.Room, now, input.Doc)
		}
	}
	for _, queued := range batch {
		change := queued.change
		for _, key := range change.Handled {
			rows.addRow(markHandled, key)
		}
		for _, key := range change.Dropped {
			rows.addRow(deleteInputs, key)
		}
		for _, row := range queued.feedRows[:len(change.Entries)] {
			rows.addRow(insertFeed, row...)
		}
		for _, row := range queued.feedRows[len(change.Entries):] {
			rows.addRow(replaceFeed, row...)
		}
		for i := range change.Records {
			records = append(records, &change.Records[i])
		}
		if change.FencingToken != 0 && !slices.Contains(tokens, change.FencingToken) {
			tokens = append(tokens, change.FencingToken)
		}
		notifications = append(notifications, change.Notifications...)
	}
	rows.addRecords(records)

	var statements []statement
	for _, op := range bulkOps {
		opRows := rows[op]
		if len(opRows) == 0 {
			continue
		}
		var scanRow func(scanner) error
		if op == insertInputs {
			scanRow = func(row scanner) error {
				var key string
				if err := row.Scan(&key); err != nil {
					return err
				}
				inputs[key].Inserted = true
				return nil
			}
		}
		statements = append(statements, s.dialect.buildBulkStatements(op, opRows, scanRow)...)
	}
	notifyStatements, afterCommit := s.dialect.prepareNotifications(notifications)
	statements = append(statements, notifyStatements...)
	// Last, so that a process that freezes while sending holds no lock on its lease.
	for _, token := range tokens {
		statements = append(statements, s.dialect.buildFencingCheck(token))
	}

	if len(statements) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
		defer cancel()
		s.commitCount.Add(1)
		s.changeCount.Add(int64(len(batch)))
		if err := s.dialect.runTransaction(ctx, statements); err != nil {
			return err
		}
	}
	if afterCommit != nil {
		afterCommit()
	}
	return nil
}

// listSortedInputs orders the changes by key, so that two processes that receive the same events can't deadlock.
// The inputs of one change keep their order: they are the engine's own, and no other process has them.
func listSortedInputs(batch []*pendingChange) (inputs []*storage.Input) {
	batch = slices.DeleteFunc(slices.Clone(batch), func(queued *pendingChange) bool { return len(queued.change.Inputs) == 0 })
	slices.SortStableFunc(batch, func(a, b *pendingChange) int { return cmp.Compare(a.change.Inputs[0].Key, b.change.Inputs[0].Key) })
	for _, queued := range batch {
		for i := range queued.change.Inputs {
			inputs = append(inputs, &queued.change.Inputs[i])
		}
	}
	return inputs
}

// rowSets holds the rows of one commit, by operation.
type rowSets map[*bulkOp][][]any

func (r *rowSets) addRow(op *bulkOp, row ...any) {
	if *r == nil {
		*r = rowSets{}
	}
	(*r)[op] = append((*r)[op], sanitizeArgs(row))
}

// addRecords keeps the last write to each record, in key order.
func (r *rowSets) addRecords(records []*storage.Record) {
	order := func(a, b *storage.Record) int {
		if a.Table != b.Table {
			return cmp.Compare(a.Table, b.Table)
		}
		if a.Room != b.Room && recordTables[a.Table].isKeyedByRoom {
			return cmp.Compare(a.Room, b.Room)
		}
		return cmp.Compare(a.ID, b.ID)
	}
	slices.SortStableFunc(records, order)
	for i, record := range records {
		table := recordTables[record.Table]
		switch {
		case i+1 < len(records) && order(record, records[i+1]) == 0:
		case record.Doc != nil:
			r.addRow(table.upsert, record.Room, record.ID, record.Tag, convertToMicros(record.At), record.Doc)
		case table.isKeyedByRoom:
			r.addRow(table.remove, record.Room, record.ID)
		default:
			r.addRow(table.remove, record.ID)
		}
	}
}
