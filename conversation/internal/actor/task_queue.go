package actor

import (
	"cmp"
	"context"
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/storage"
)

// Task is the common part of something that a room still has to do. Each kind of task is a struct
// that embeds it, and is stored until it is finished.
type Task struct {
	ID string `json:"id"`
	// Order sorts the tasks of one room.
	Order int64 `json:"order"`
	// CreatedAt is in Unix seconds.
	CreatedAt int64 `json:"createdAt,omitempty"`
	// Queue is the key of the FIFO queue that the task waits in. It defaults to ID.
	Queue string `json:"queue"`
	Topic string `json:"topic,omitempty"`
	Work  string `json:"work,omitempty"`
	// AttemptedAt is committed before a call with an effect. While it is set, that effect may have happened.
	AttemptedAt time.Time `json:"attempted,omitzero"`
	// Error is why the task is waiting, for the admin.
	Error *feed.ActiveError `json:"error,omitempty"`
	// DeadLettered keeps the task stored but out of its queue.
	DeadLettered bool `json:"deadLettered,omitempty"`

	// IsBusy is set while a call is in flight.
	IsBusy bool `json:"-"`
	// FailureCount is the number of consecutive failures that this process has seen.
	FailureCount int `json:"-"`
	// OutcomeUnknownSince is when the last attempt ended without a result, or when the task was loaded.
	OutcomeUnknownSince time.Time `json:"-"`
	// OnFinish, if not nil, is called when the task or its replacement is finished.
	OnFinish func() `json:"-"`

	payload          Payload
	notBefore        time.Time
	timer            *time.Timer
	isStored, isDone bool
}

// Payload is a struct that embeds [Task].
type Payload interface {
	Document
	GetTask() *Task
	// GetKind returns the name under which the type is stored.
	GetKind() string
}

// GetTask implements [Payload].
func (t *Task) GetTask() *Task { return t }

// GetRecordKey implements [Document].
func (t *Task) GetRecordKey() (storage.Table, string, string) {
	return storage.Tasks, t.ID, t.payload.GetKind()
}

// IsDone reports whether the task has been finished or replaced.
func (t *Task) IsDone() bool { return t.isDone }

// IsCreatedBefore reports whether the task is older than cutoff.
func (t *Task) IsCreatedBefore(cutoff time.Time) bool { return t.CreatedAt < cutoff.Unix() }

func (t *Task) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// DecodeTask returns the payload among prototypes that record holds. It returns nil for a document
// that is malformed or that a newer version wrote.
func DecodeTask(record storage.Record, prototypes ...Payload) Payload {
	index := slices.IndexFunc(prototypes, func(each Payload) bool { return each.GetKind() == record.Tag })
	if index < 0 || record.Version > storage.DocumentVersion {
		return nil
	}
	payload := reflect.New(reflect.TypeOf(prototypes[index]).Elem()).Interface().(Payload)
	if json.Unmarshal(record.Doc, payload) != nil || payload.GetTask().ID != record.ID {
		return nil
	}
	return payload
}

// TaskQueue is a room's tasks. Only the head of each queue runs.
type TaskQueue struct {
	tx        *Tx
	byID      map[string]Payload
	queues    keyedQueues[*Task]
	lastOrder int64
	// waiters holds, by event, the keys of the queues that wait for it.
	waiters map[string]map[string]bool
}

func (q *TaskQueue) load(prototypes []Payload) {
	tx := q.tx
	records, err := tx.Env.Store.ListRecords(tx.GetContext(), storage.Tasks, storage.Match{Room: tx.Name})
	tx.RecordError(err)
	for _, record := range records {
		payload := DecodeTask(record, prototypes...)
		if payload == nil {
			tx.Env.Log.Warn("a stored task can't be read, and is left for a newer version", "room", tx.Name, "id", record.ID)
			continue
		}
		t := payload.GetTask()
		t.payload, t.isStored, t.OutcomeUnknownSince = payload, true, tx.Now
		maputil.Set(&q.byID, t.ID, payload)
	}
	for _, payload := range q.List() {
		t := payload.GetTask()
		if q.lastOrder = t.Order; !t.DeadLettered {
			q.enqueueTask(t)
		}
	}
}

func (q *TaskQueue) enqueueTask(t *Task) {
	q.queues.insertItem(t.Queue, t, func(other *Task) bool {
		return other.Order > t.Order && other.AttemptedAt.IsZero() && !other.IsBusy
	})
}

// Add stores payload and puts it into its queue, at the end unless its Order is set.
func (q *TaskQueue) Add(payload Payload) {
	t := payload.GetTask()
	q.lastOrder++
	t.payload, t.ID, t.Order, t.CreatedAt = payload, cmp.Or(t.ID, process.NewID()), cmp.Or(t.Order, q.lastOrder), q.tx.Now.Unix()
	t.Queue = cmp.Or(t.Queue, t.ID)
	maputil.Set(&q.byID, t.ID, payload)
	q.enqueueTask(t)
	q.Save(t)
}

// Replace finishes previous and adds next in the same row, which saves a write.
func (q *TaskQueue) Replace(previous *Task, next Payload) {
	t := next.GetTask()
	t.ID, t.Order, t.isStored, t.OnFinish = previous.ID, previous.Order, previous.isStored, previous.OnFinish
	previous.isStored, previous.OnFinish = false, nil
	q.Finish(previous)
	q.Add(next)
}

// Save writes t at the end of the step, unless it is done.
func (q *TaskQueue) Save(t *Task) {
	if t.isDone {
		return
	}
	if !t.isStored {
		q.tx.RunAfterCommit(func() { t.isStored = true })
	}
	q.tx.Save(t.payload)
}

// Finish deletes t. It is idempotent.
func (q *TaskQueue) Finish(t *Task) {
	if t.isDone {
		return
	}
	t.isDone = true
	if t.stopTimer(); t.OnFinish != nil {
		t.OnFinish()
	}
	delete(q.byID, t.ID)
	q.queues.removeItem(t.Queue, t)
	if t.isStored {
		maputil.Set(&q.tx.dirty, Document(t.payload), false)
	} else {
		q.tx.CancelSave(t.payload)
	}
}

// SetDeadLettered takes t out of its queue, or puts it back.
func (q *TaskQueue) SetDeadLettered(t *Task, isDeadLettered bool) {
	if t.DeadLettered = isDeadLettered; isDeadLettered {
		q.queues.removeItem(t.Queue, t)
	} else {
		q.enqueueTask(t)
	}
	q.Save(t)
}

// Get returns the task with id, or nil.
func (q *TaskQueue) Get(id string) Payload { return q.byID[id] }

// Count returns the number of tasks.
func (q *TaskQueue) Count() int { return len(q.byID) }

// GetLastOrder returns a number that increases with each new task.
func (q *TaskQueue) GetLastOrder() int64 { return q.lastOrder }

// List returns all tasks, oldest first.
func (q *TaskQueue) List() []Payload { return q.ListKind[Payload]() }

// ListKind returns the tasks of type P, oldest first.
func (q *TaskQueue) ListKind[P Payload]() (tasks []P) {
	for _, payload := range q.byID {
		if typed, ok := payload.(P); ok {
			tasks = append(tasks, typed)
		}
	}
	return sortByOrder(tasks)
}

func sortByOrder[P Payload](tasks []P) []P {
	slices.SortFunc(tasks, func(a, b P) int { return cmp.Compare(a.GetTask().Order, b.GetTask().Order) })
	return tasks
}

// ListQueue returns the tasks of type P in the queue with key, head first.
func (q *TaskQueue) ListQueue[P Payload](key string) (tasks []P) {
	for _, t := range q.queues.listItems(key) {
		if typed, ok := t.payload.(P); ok {
			tasks = append(tasks, typed)
		}
	}
	return tasks
}

// GetHead returns the first task of the queue with key, or nil.
func (q *TaskQueue) GetHead(key string) Payload {
	if tasks := q.queues.listItems(key); len(tasks) > 0 {
		return tasks[0].payload
	}
	return nil
}

// MarkReady has the head of the queue with key tried again, unless it is postponed.
func (q *TaskQueue) MarkReady(key string) { q.queues.markReady(key) }

// StartNow ends any postponement of t.
func (q *TaskQueue) StartNow(t *Task) {
	t.notBefore = time.Time{}
	q.MarkReady(t.Queue)
}

// Postpone blocks t, and so its queue, until a time.
func (q *TaskQueue) Postpone(t *Task, until time.Time) {
	q.SetTimer(t, until)
	t.notBefore = until
}

// SetTimer has t tried again at a time, but does not block it until then.
func (q *TaskQueue) SetTimer(t *Task, at time.Time) {
	t.stopTimer()
	t.notBefore = time.Time{}
	t.timer = time.AfterFunc(time.Until(at), func() { q.tx.Post(func() { q.MarkReady(t.Queue) }) })
}

// SetError stores the reason that `status` shows for t, and reports whether it is new.
func (q *TaskQueue) SetError(t *Task, subject, reason string) bool {
	if t.Error != nil && t.Error.Reason == reason {
		return false
	}
	t.Error = &feed.ActiveError{Subject: subject, Reason: reason, Since: q.tx.Now}
	q.Save(t)
	return true
}

// RetryLater counts a temporary failure of t, shows its reason in `status`, and backs off.
func (q *TaskQueue) RetryLater(t *Task, subject, reason string) {
	t.FailureCount++
	if q.SetError(t, subject, reason) {
		q.tx.Env.Log.Warn("a call failed and will be tried again", "room", q.tx.Name, "to", subject, "error", reason)
	}
	q.Save(t)
	q.Postpone(t, q.tx.Now.Add(process.Backoff.ComputeDelay(t.FailureCount)))
}

// DeferUntilCallTimeout postpones t and returns true if searchTime is less than callTimeout after
// t.OutcomeUnknownSince, because the earlier request may still complete.
func (q *TaskQueue) DeferUntilCallTimeout(t *Task, searchTime time.Time, callTimeout time.Duration) bool {
	deadline := t.OutcomeUnknownSince.Add(callTimeout)
	if !searchTime.Before(deadline) {
		return false
	}
	q.Postpone(t, deadline)
	return true
}

// WaitFor has t's queue tried again when WakeWaiters is called with event.
func (q *TaskQueue) WaitFor(event string, t *Task) {
	if q.waiters[event] == nil {
		maputil.Set(&q.waiters, event, map[string]bool{})
	}
	q.waiters[event][t.Queue] = true
}

// CountWaiters returns the number of queues that wait for event.
func (q *TaskQueue) CountWaiters(event string) int { return len(q.waiters[event]) }

// ListWaiters returns the tasks of type P that wait for event, oldest first.
func (q *TaskQueue) ListWaiters[P Payload](event string) (heads []P) {
	for key := range q.waiters[event] {
		if head, ok := q.GetHead(key).(P); ok {
			heads = append(heads, head)
		}
	}
	return sortByOrder(heads)
}

// WakeWaiters starts the tasks that wait for event, oldest first.
func (q *TaskQueue) WakeWaiters(event string) {
	for _, head := range q.ListWaiters[Payload](event) {
		q.StartNow(head.GetTask())
	}
	delete(q.waiters, event)
}

// CallAfterCommit is [Tx.CallAfterCommit] for a call of t, which blocks t's queue until the job
// runs. The job runs even if t has been finished meanwhile.
func (q *TaskQueue) CallAfterCommit(t *Task, call func(ctx context.Context) (job func())) {
	t.IsBusy = true
	q.tx.CallAfterCommit(func(ctx context.Context) func() {
		job := call(ctx)
		return func() {
			t.IsBusy = false
			q.MarkReady(t.Queue)
			job()
		}
	})
}

func (q *TaskQueue) runReadyTasks() {
	tx := q.tx
	for t := range q.queues.takeReadyHeads {
		switch tx.taskID = t.ID; {
		case tx.err != nil:
			return
		case t.IsBusy || tx.Now.Before(t.notBefore):
		case tx.actor.panicCounts != nil && !t.isStored:
			// After a panic a task is committed before it starts, so that the next panic has a stored cause.
			tx.RunAfterCommit(func() { tx.Post(func() { q.MarkReady(t.Queue) }) })
		default:
			tx.actor.handler.RunTask(t.payload)
		}
	}
	tx.taskID = ""
}
