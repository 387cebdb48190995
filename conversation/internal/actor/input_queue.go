package actor

import (
	"maps"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
)

// InputQueue is a room's unhandled inputs.
type InputQueue struct {
	tx     *Tx
	byKey  map[string]*input.Input
	queues keyedQueues[*input.Input]
	// fetchSequence is the system's commit sequence at which the inputs were last read from the database.
	fetchSequence int64
	isStale       bool
	// undecodableKeys are the stored inputs that the last fetch skipped.
	undecodableKeys []string
}

// Refetch makes the room read its inputs from the database before it next handles one.
func (q *InputQueue) Refetch() { q.isStale = true }

// acceptCommitted takes in directly from the commit that began at commitSequence. If the room has
// read its inputs since, it may already have finished this one. If a read is pending, in must not
// overtake what that finds.
func (q *InputQueue) acceptCommitted(in *input.Input, commitSequence int64) {
	if q.isStale || q.fetchSequence > commitSequence {
		q.Refetch()
	} else {
		q.addInput(in)
	}
}

// Fetch reads the stored inputs if Refetch was called.
func (q *InputQueue) Fetch() {
	if !q.isStale {
		return
	}
	tx := q.tx
	stored, err := tx.Env.Store.ListInputs(tx.GetContext(), tx.Name)
	tx.RecordError(err)
	q.isStale, q.fetchSequence = false, tx.actor.system.commitSequence.Add(1)
	alreadyLogged := q.undecodableKeys
	q.undecodableKeys = nil
	for _, each := range stored {
		if q.byKey[each.Key] != nil || slices.Contains(tx.Change.Handled, each.Key) || slices.Contains(tx.Change.Dropped, each.Key) {
			continue
		}
		if in, err := input.Decode(each); err == nil {
			q.addInput(in)
		} else if q.undecodableKeys = append(q.undecodableKeys, each.Key); !slices.Contains(alreadyLogged, each.Key) {
			tx.Env.Log.Warn("skipping a stored input that cannot be decoded", "room", tx.Name, "input", each.Key, "error", err)
		}
	}
}

func (q *InputQueue) addInput(in *input.Input) {
	if _, isDeadLetter := q.tx.actor.system.deadLetterKeys.Load(in.Key); !isDeadLetter && q.byKey[in.Key] == nil {
		in.Queue = q.tx.actor.handler.GetQueueKey(in)
		maputil.Set(&q.byKey, in.Key, in)
		q.Enqueue(in)
	}
}

// Enqueue puts in into its queue. Messages are in the platform's order, however they arrived.
func (q *InputQueue) Enqueue(in *input.Input) {
	q.queues.insertItem(in.Queue, in, func(other *input.Input) bool { return in.Message != nil && other.Message.At.After(in.Message.At) })
}

// Dequeue takes in out of its queue, but leaves it unhandled.
func (q *InputQueue) Dequeue(in *input.Input) { q.queues.removeItem(in.Queue, in) }

// Complete ends in. With keepKey a redelivery is ignored.
func (q *InputQueue) Complete(in *input.Input, keepKey bool) {
	delete(q.byKey, in.Key)
	q.Dequeue(in)
	if change := &q.tx.Change; keepKey {
		change.Handled = append(change.Handled, in.Key)
	} else {
		change.Dropped = append(change.Dropped, in.Key)
	}
}

// List returns the unhandled inputs, in no order.
func (q *InputQueue) List() []*input.Input { return slices.Collect(maps.Values(q.byKey)) }

// MarkReady has the head of in's queue tried again.
func (q *InputQueue) MarkReady(in *input.Input) { q.queues.markReady(in.Queue) }

// MarkAllReady has the head of every queue tried again.
func (q *InputQueue) MarkAllReady() { q.queues.markAllReady() }

// RetryDeadLetters handles the inputs again that an earlier panic set aside.
func (q *InputQueue) RetryDeadLetters() {
	for key := range q.tx.Errors.ByKey {
		if inputKey, found := strings.CutPrefix(key, deadLetterErrorPrefix); found {
			q.tx.actor.system.deadLetterKeys.Delete(inputKey)
			q.tx.RunAfterCommit(func() { q.tx.Post(q.Refetch) })
		}
	}
}

func (q *InputQueue) handleReadyInputs() {
	q.Fetch()
	tx := q.tx
	for in := range q.queues.takeReadyHeads {
		if tx.err != nil {
			return
		}
		tx.inputKey = in.Key
		if !slices.ContainsFunc(q.queues.listItems(in.Queue), func(each *input.Input) bool { return each.IsBusy }) && tx.actor.handler.HandleInput(in) {
			q.Complete(in, in.MayBeRedelivered())
		}
		tx.inputKey = ""
	}
}
