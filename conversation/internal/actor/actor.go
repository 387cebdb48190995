package actor

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/lease"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
)

// idleTimeout is how long an idle room stays in memory.
const idleTimeout = 10 * time.Minute

// Handler is the logic of one room. Its methods run one at a time, within a step.
type Handler interface {
	// ListStates returns the room's singleton documents, which are decoded when it loads.
	ListStates() []Document
	// Load is called once, after the states and tasks have been read.
	Load()
	// Reconfigure is called after Load, and whenever [Tx.Config] has changed.
	Reconfigure()
	// IsEnabled reports whether the room may handle inputs and run tasks. If not, HandleDisabled is called instead.
	IsEnabled() bool
	HandleDisabled()
	// HasWatchers reports whether an app reads the room's feed.
	HasWatchers() bool

	GetQueueKey(in *input.Input) string
	// HandleInput returns false if in must wait. It is tried again when its queue is marked ready.
	HandleInput(in *input.Input) bool
	// RunTask takes the next step of a task: it finishes it, starts a call, or arranges to be woken.
	RunTask(task Payload)
	// DeadLetterTask and DeadLetterInput tell the people concerned about a task or input that panicked.
	DeadLetterTask(task Payload)
	DeadLetterInput(in *input.Input)

	// GetNextSweepTime returns when Sweep is next needed, or zero. The room stays in memory until then.
	GetNextSweepTime() time.Time
	Sweep()
	// TrimCaches is called after each commit, and with isEvicted when the room leaves memory.
	TrimCaches(isEvicted bool)
}

// actor is one instance of a room in memory. An idle one has no goroutine and no timer.
type actor struct {
	system  *System
	shard   *lease.Shard
	tx      Tx
	handler Handler

	mu        sync.Mutex
	mailbox   []func()
	isRunning bool
	isEvicted bool
	// sweepAt is when the process's timer should next visit, in Unix nanoseconds.
	sweepAt atomic.Int64

	isLoaded     bool
	lastActiveAt time.Time
	// callCtx ends when this instance is evicted.
	callCtx       context.Context
	cancelCalls   context.CancelFunc
	callsInFlight sync.WaitGroup
	failures
}

func newActor(system *System, shard *lease.Shard, name string) *actor {
	a := &actor{system: system, shard: shard, lastActiveAt: time.Now()}
	a.callCtx, a.cancelCalls = context.WithCancel(shard.CallCtx)
	tx := &a.tx
	*tx = Tx{Env: system.env, Name: name, actor: a, Inputs: InputQueue{tx: tx}, Tasks: TaskQueue{tx: tx}, Errors: ErrorSet{tx: tx}}
	a.handler = system.options.NewHandler(tx)
	return a
}

// enqueueJob returns false if the actor has been evicted or its shard drained.
func (a *actor) enqueueJob(job func()) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isEvicted || !a.isRunning && !a.shard.BeginOperation() {
		return false
	}
	a.mailbox = append(a.mailbox, job)
	if !a.isRunning {
		a.isRunning = true
		go a.runSteps()
	}
	return true
}

// runSteps empties the mailbox, and then ends the operation that its caller began.
func (a *actor) runSteps() {
	defer a.shard.EndOperation()
	for {
		a.mu.Lock()
		jobs := a.mailbox
		a.mailbox = nil
		a.isRunning = len(jobs) > 0 && !a.isEvicted && a.shard.Lease.Ctx.Err() == nil
		isRunning := a.isRunning
		a.mu.Unlock()
		if !isRunning {
			return
		}
		a.runStep(jobs)
	}
}

// runStep is the only way in which a room changes: it runs jobs, then the inputs and tasks that have
// become ready, then commits once, and only then starts the calls.
func (a *actor) runStep(jobs []func()) {
	defer a.recoverStep()
	tx, previous := &a.tx, a.tx.Config
	tx.Config, tx.Now = tx.Env.GetConfig(), time.Now()
	tx.Room = tx.Config.GetRoom(tx.Name)
	if !a.isLoaded {
		a.load()
	} else if previous != tx.Config {
		a.reconfigure()
	}
	for i := 0; i < len(jobs) && tx.err == nil; i++ {
		jobs[i]()
	}
	if tx.err == nil && !tx.IsDraining() {
		a.runReady()
	}
	if tx.err == nil && tx.commit(a.handler.HasWatchers()) {
		a.lastActiveAt = tx.Now
	}
	if tx.err != nil {
		return
	}
	a.failureCount = 0
	if tx.IsIdle() {
		// Maps and queues keep their largest size, so they are replaced.
		tx.dirty, tx.Inputs.byKey, tx.Inputs.queues = nil, nil, keyedQueues[*input.Input]{}
		tx.Tasks = TaskQueue{tx: tx, lastOrder: tx.Tasks.lastOrder}
	}
	a.handler.TrimCaches(false)
	a.sweepAt.Store(timeutil.GetEarliest(a.lastActiveAt.Add(idleTimeout), a.handler.GetNextSweepTime()).UnixNano())
}

func (a *actor) load() {
	tx := &a.tx
	a.isLoaded = true
	tx.loadStates(append(a.handler.ListStates(), &tx.Errors))
	lastSeq, err := tx.Env.Store.GetLastSeq(tx.GetContext(), tx.Name)
	tx.lastSeq = lastSeq
	tx.RecordError(err)
	tx.Tasks.load(a.system.options.TaskPrototypes)
	tx.Inputs.Refetch()
	if tx.err == nil {
		a.handler.Load()
		a.reconfigure()
		a.deadLetterFailures()
	}
}

func (a *actor) reconfigure() {
	a.tx.Inputs.MarkAllReady()
	a.tx.Tasks.queues.markAllReady()
	a.handler.Reconfigure()
}

func (a *actor) runReady() {
	if !a.handler.IsEnabled() {
		a.handler.HandleDisabled()
		return
	}
	for tx := &a.tx; ; {
		tx.Inputs.handleReadyInputs()
		tx.Tasks.runReadyTasks()
		if len(tx.Inputs.queues.ready) == 0 || tx.err != nil {
			return
		}
	}
}

func (a *actor) sweep() {
	a.handler.Sweep()
	if a.tx.Now.Sub(a.lastActiveAt) < idleTimeout {
		return
	}
	a.lastActiveAt = a.tx.Now
	a.tx.RunAfterCommit(func() {
		if a.tx.IsIdle() && a.handler.GetNextSweepTime().IsZero() {
			a.system.evictIfUnused(a)
		}
	})
}

// releaseResources ends what would outlive an evicted actor.
func (a *actor) releaseResources() {
	a.cancelCalls()
	a.handler.TrimCaches(true)
	for _, payload := range a.tx.Tasks.byID {
		payload.GetTask().stopTimer()
	}
}
