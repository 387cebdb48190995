package actor

import (
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/lease"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/internal/retry"
)

// A step that fails leaves the room's memory ahead of the database. The actor is then replaced by a
// new one that loads from the database, as after a crash. No other room is affected.

// reportedFailureCount is the number of consecutive failed steps from which `status` shows the room's error.
const reportedFailureCount = 4

var reloadBackoff = retry.Backoff{Min: 250 * time.Millisecond, Max: 5 * time.Second}

// failures is what an actor inherits from the one that it replaces.
type failures struct {
	// failureCount is the number of consecutive steps that have failed.
	failureCount int
	// panicCounts holds the number of panics by task id. It is nil until the first panic.
	panicCounts     map[string]int
	failedInputKeys []string
}

// callPanic carries a panic from a call's goroutine into a step.
type callPanic struct {
	value any
	stack []byte
}

func callRecovering(ctx context.Context, call func(context.Context) func()) (job func()) {
	defer func() {
		if value := recover(); value != nil {
			cause := callPanic{value, debug.Stack()}
			job = func() { panic(cause) }
		}
	}()
	return call(ctx)
}

func (a *actor) recoverStep() {
	value, tx := recover(), &a.tx
	if value == nil && tx.err == nil {
		return
	}
	if lease.IsFatal(tx.err) || tx.GetContext().Err() != nil {
		a.shard.Lease.End(tx.err)
		return
	}
	next := newActor(a.system, a.shard, tx.Name)
	next.failures = a.failures
	next.failureCount++
	cause := tx.err
	if cause != nil {
		// A panic after a failed read follows from that read.
		tx.Env.Log.Warn("a database operation failed, so the room is loaded again", "room", tx.Name, "error", cause)
	} else {
		cause = errors.New("an internal error stops this room; the log has the details")
		recovered, isFromCall := value.(callPanic)
		if !isFromCall {
			recovered = callPanic{value, debug.Stack()}
		}
		tx.Env.LogPanic(tx.Name, recovered.value, recovered.stack)
		maputil.Set(&next.panicCounts, tx.taskID, next.panicCounts[tx.taskID]+1)
		if tx.inputKey != "" {
			a.system.deadLetterKeys.Store(tx.inputKey, true)
			next.failedInputKeys = append(next.failedInputKeys, tx.inputKey)
		}
	}
	// Until next starts, its mailbox collects the room's jobs.
	next.mailbox, next.isRunning = []func(){next.tx.Inputs.Refetch}, a.shard.BeginOperation()
	a.system.replaceActor(a, next)
	go func() {
		a.callsInFlight.Wait()
		next.restart(cause)
	}()
}

func (a *actor) restart(cause error) {
	ctx, tx := a.shard.AcceptCtx, &a.tx
	if subject := "room " + tx.Name; a.failureCount >= reportedFailureCount {
		tx.Env.ReportError(ctx, subject, cause, tx.Name)
		tx.Post(func() { tx.RunAfterCommit(func() { tx.Env.ReportError(ctx, subject, nil) }) })
	}
	for attempt := a.failureCount; retry.Sleep(ctx, reloadBackoff.ComputeDelay(attempt)) && a.system.options.PrepareReload(ctx, tx.Name) != nil; {
		attempt++
	}
	a.mu.Lock()
	a.isEvicted = ctx.Err() != nil
	a.mu.Unlock()
	a.runSteps()
}

// deadLetterFailures sets aside the tasks and inputs that made an earlier actor panic.
func (a *actor) deadLetterFailures() {
	tx := &a.tx
	if !a.handler.IsEnabled() {
		return
	}
	for id, count := range a.panicCounts {
		payload := tx.Tasks.Get(id)
		if payload == nil {
			continue
		}
		if tx.taskID = id; count == 1 {
			a.handler.DeadLetterTask(payload)
		} else {
			// DeadLetterTask panicked too, so no more of the handler's code runs for it.
			tx.Tasks.Finish(payload.GetTask())
			tx.Errors.ReportLoss("internal error", "A task was dropped. The log has the details.")
		}
		tx.RunAfterCommit(func() { delete(a.panicCounts, id) })
	}
	if tx.taskID = ""; len(a.failedInputKeys) == 0 {
		return
	}
	inputs, err := tx.Env.Store.ListInputs(tx.GetContext(), tx.Name)
	tx.RecordError(err)
	for _, stored := range inputs {
		errorKey := deadLetterErrorPrefix + stored.Key
		if in, err := input.Decode(stored); err == nil && slices.Contains(a.failedInputKeys, stored.Key) && tx.Errors.ByKey[errorKey] == nil {
			tx.Errors.Set(errorKey, "internal error", "A message could not be handled. It is kept, and `roomgate retry` tries it again. The log has the details.")
			a.handler.DeadLetterInput(in)
		}
	}
	tx.RunAfterCommit(func() { a.failedInputKeys = nil })
}
