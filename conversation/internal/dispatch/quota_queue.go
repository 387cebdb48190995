package dispatch

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
)

// quotaRecheckInterval bounds the delay of a queue's members while its head's surface is paused.
const quotaRecheckInterval = 10 * time.Minute

// quotaQueue is the turns that wait for a back end's session quota, in FIFO order. Only its head calls
// the back end. It is not stored: it forms again from the first rejection after a restart.
type quotaQueue struct {
	head *Turn
	// members excludes head, and is sorted by Order.
	members []*Turn
}

func (q *quotaQueue) addMember(turn *Turn) (index int) {
	index, found := slices.BinarySearchFunc(q.members, turn, func(a, b *Turn) int { return cmp.Compare(a.Order, b.Order) })
	if turn.queue = q; !found {
		q.members = slices.Insert(q.members, index, turn)
	}
	return index
}

func (q *quotaQueue) setHead(turn *Turn) {
	q.members = slices.DeleteFunc(q.members, func(member *Turn) bool { return member == turn })
	q.head, turn.queue = turn, q
}

type quotaQueueKey struct {
	backend        agent.Backend
	isHighPriority bool
}

// quotaQueues holds a room's quota queues.
type quotaQueues struct {
	*parts
	byKey map[quotaQueueKey]*quotaQueue
}

// waitInQueue postpones turn and returns true, unless it may create a session now.
func (s *quotaQueues) waitInQueue(turn *Turn, w *topic.Work) bool {
	tx, key := s.Tx, quotaQueueKey{s.Turns.getBackend(turn.Handles[0]), turn.isHighPriority(w)}
	if turn.queue != s.byKey[key] {
		s.leaveQueue(turn)
	}
	q, isRejected := s.byKey[key], tx.Now.Before(turn.quotaResetAt)
	if q == nil && !isRejected {
		return false
	} else if q == nil {
		q = &quotaQueue{}
		maputil.Set(&s.byKey, key, q)
	}
	head := q.head
	if head != nil && s.Audience.GetPause(head.Surface) != nil {
		head = nil
	}
	if head == nil && isRejected {
		head = turn
		q.setHead(turn)
	} else if head != nil && turn.Order < head.Order && !head.IsBusy {
		turn.quotaError = cmp.Or(turn.quotaError, head.quotaError)
		q.addMember(head)
		head = turn
		q.setHead(turn)
	}
	if !isRejected && (head == nil || head == turn) {
		return false
	}
	wakeAt := turn.quotaResetAt
	if head == turn {
		for i, member := range q.members {
			s.notifyWait(member, head.quotaError, i+1)
		}
		s.notifyWait(turn, head.quotaError, 0)
	} else {
		s.notifyWait(turn, head.quotaError, q.addMember(turn)+1)
		wakeAt = tx.Now.Add(quotaRecheckInterval)
	}
	if turn.NextNoticeAt.After(tx.Now) && turn.NextNoticeAt.Before(wakeAt) {
		// The time that the requester was given is too early, and is corrected when it has passed.
		wakeAt = turn.NextNoticeAt
	}
	tx.Tasks.Postpone(&turn.Task, wakeAt)
	return true
}

// leaveQueue removes turn from its queue, if any, and starts the next member if turn was the head.
func (s *quotaQueues) leaveQueue(turn *Turn) {
	q := turn.queue
	if q == nil {
		return
	}
	turn.queue, q.members = nil, slices.DeleteFunc(q.members, func(member *Turn) bool { return member == turn })
	if q.head == turn {
		if q.head = nil; len(q.members) > 0 {
			q.setHead(q.members[0])
			q.head.quotaError, q.head.quotaResetAt = turn.quotaError, time.Time{}
			s.Tx.Tasks.StartNow(&q.head.Task)
		}
	}
	maps.DeleteFunc(s.byKey, func(_ quotaQueueKey, each *quotaQueue) bool { return each.head == nil && len(each.members) == 0 })
}

// notifyWait tells the requester and the admin that turn waits behind queueIndex others.
func (s *quotaQueues) notifyWait(turn *Turn, cause *agent.Error, queueIndex int) {
	until := cause.RetryAt
	if queueIndex > 0 && cause.EstimateRetryTime != nil {
		until = cause.EstimateRetryTime(queueIndex)
	}
	s.calls.recordQuotaWait(turn, cause)
	s.calls.notifyDelay(turn, "The agent network's allowances leave no new thread until "+render.FormatTimeUTC(until)+". This waits for one.", until)
}
