package dispatch

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
	"github.com/roomgate/roomgate/identity"
)

const (
	// delayNoticeThreshold is how long a request may be delayed before its person is told why.
	delayNoticeThreshold = 10 * time.Second
	// failureTimeout is how long a call may fail, or wait for a paused surface, before it is given up.
	// A wait for a quota or a paused session has no timeout. minFailureCount keeps downtime from counting as failure.
	failureTimeout  = 24 * time.Hour
	minFailureCount = 10

	errorSubject = "agent network"
	// rejectedPrefix starts the key of an error that the agents' next accepted turn clears.
	rejectedPrefix = "rejected/"
)

// Call is a task that calls a back end.
type Call interface {
	actor.Payload
	getCall() *call
}

// call is the common part of every [Call].
type call struct {
	actor.Task
	From    identity.Account `json:"from,omitempty"`
	Surface chat.SurfaceKey  `json:"surface,omitempty"`
	Handles []string         `json:"handles,omitempty"`

	// NoticeSent reports that the person has been told of a delay. NextNoticeAt is when the time that
	// they were given has passed, and NoticeCount how often that has happened.
	NoticeSent   bool      `json:"noticeSent,omitempty"`
	NextNoticeAt time.Time `json:"nextNoticeAt,omitzero"`
	NoticeCount  int       `json:"noticeCount,omitempty"`
	// FailingSince is the start of the failures that count towards failureTimeout.
	FailingSince time.Time `json:"failingSince,omitzero"`
	// OutcomeUnknown reports that some attempt may have reached the agent.
	OutcomeUnknown bool `json:"outcomeUnknown,omitempty"`

	// isOverQuota reports a rejection with [agent.QuotaExceeded].
	isOverQuota bool
	recheckAt   time.Time
	// cancel ends the call in flight.
	cancel context.CancelFunc
}

func (c *call) getCall() *call { return c }

// calls makes the calls of a room, and retries or fails them.
type calls struct {
	*parts
	countByAccount map[identity.Account]int
	totalCount     int
}

func (c *calls) countCall(task Call, delta int) {
	from := task.getCall().From
	c.totalCount += delta
	if maputil.Set(&c.countByAccount, from, c.countByAccount[from]+delta); c.countByAccount[from] == 0 {
		delete(c.countByAccount, from)
	}
}

func (c *calls) addCall(task Call) {
	c.Tx.Tasks.Add(task)
	c.countCall(task, 1)
}

// deleteCall ends task without telling anyone, and unblocks whatever waits for it.
func (c *calls) deleteCall(task Call) {
	if task.GetTask().IsDone() {
		return
	}
	c.Tx.Tasks.Finish(task.GetTask())
	c.countCall(task, -1)
	switch task := task.(type) {
	case *resumeSession:
		c.Sessions.wakeWaiters(task.Session)
	case *Turn:
		c.quota.leaveQueue(task)
		if task.IsHire && c.state.Hires[task.Handles[0]] == task.ID {
			c.Hires.deleteReference(task.Handles[0])
		}
	}
}

// callBackend runs request after the commit, and its job in a later step even if task has ended meanwhile.
func (c *calls) callBackend(task Call, isHighPriority bool, request func(context.Context, agent.CallOptions) (job func())) {
	tx, base := c.Tx, task.getCall()
	ctx, cancel := context.WithCancel(tx.GetCallContext())
	base.cancel = cancel
	options := agent.CallOptions{Room: tx.Name, HighPriority: isHighPriority, RecheckAt: base.recheckAt, OnDelay: func(until time.Time) {
		tx.Post(func() { c.handleRateLimitDelay(task, until) })
	}}
	tx.Tasks.CallAfterCommit(&base.Task, func(context.Context) func() {
		defer cancel()
		job := request(ctx, options)
		return func() {
			base.cancel = nil
			job()
		}
	})
}

// retryCall schedules the next attempt of task after cause, or fails task at failureTimeout.
func (c *calls) retryCall(task Call, cause *agent.Error) {
	tx, base := c.Tx, task.getCall()
	if tx.IsDraining() {
		return
	}
	if cause.Code == agent.QuotaExceeded {
		base.isOverQuota = true
		c.recordQuotaWait(task, cause)
		c.notifyDelay(task, cause.Reason+" This is kept, and will be sent when the quota is renewed.", tx.Now.Add(24*time.Hour))
		tx.Tasks.Postpone(&base.Task, timeutil.GetLatest(cause.RetryAt, tx.Now.Add(time.Second)))
		return
	}
	base.FailingSince = cmp.Or(base.FailingSince, tx.Now)
	if tx.Now.Sub(base.FailingSince) >= failureTimeout && base.FailureCount >= minFailureCount {
		c.expireCall(task, cause)
		return
	}
	tx.Tasks.RetryLater(&base.Task, errorSubject, cause.Error())
	// After five failures the back-off has added up to delayNoticeThreshold.
	if base.FailureCount >= 5 || cause.Hint != "" && base.FailureCount > 1 {
		for _, delayed := range append(c.listBlockedCalls(task), task) {
			c.notifyDelay(delayed, cause.Reason+" This is kept for 24 hours, and will be sent as soon as it can be.", tx.Now.Add(time.Hour))
		}
	}
}

// listBlockedCalls returns the calls of other queues that wait for task to resume their session.
func (c *calls) listBlockedCalls(task Call) []Call {
	if resume, ok := task.(*resumeSession); ok {
		return c.Tx.Tasks.ListWaiters[Call](formatSessionEvent(resume.Session))
	}
	return nil
}

// expireCall fails task, which has failed with cause until failureTimeout.
func (c *calls) expireCall(task Call, cause *agent.Error) {
	tx, base, blocked := c.Tx, task.getCall(), c.listBlockedCalls(task)
	tx.Env.Log.Error("gave up a call to an agent back end after 24 hours", "room", tx.Name, "kind", task.GetKind(), "error", cause)
	tx.Errors.ReportLoss(errorSubject, "A request was given up after 24 hours. "+cause.Reason)
	c.failWithUnknownOutcome(task, "It was tried for 24 hours. "+cause.Reason)
	// The calls behind task have been delayed by the same failures.
	for _, next := range append(blocked, tx.Tasks.ListQueue[Call](base.Queue)...) {
		next.getCall().FailingSince = timeutil.GetLatest(base.FailingSince, time.Unix(next.GetTask().CreatedAt, 0))
		tx.Tasks.Save(next.GetTask())
	}
	if resume, ok := task.(*resumeSession); ok && resume.Work == "" {
		// Otherwise the waiting turns would queue the same automatic resume again.
		c.Sessions.CloseForSending(c.Sessions.GetSession(resume.Session))
	}
}

// failCall ends task, which did not reach its agent, and tells its work reason.
func (c *calls) failCall(task Call, reason string) { c.publishFailure(task, render.NotSent+reason) }

// failWithUnknownOutcome is failCall for a task that may have reached its agent.
func (c *calls) failWithUnknownOutcome(task Call, reason string) {
	if base := task.getCall(); base.OutcomeUnknown || !base.AttemptedAt.IsZero() {
		c.publishFailure(task, "That may not have been sent. "+reason+" Check whether the agent acted on it before you send it again.")
	} else {
		c.failCall(task, reason)
	}
}

func (c *calls) publishFailure(task Call, text string) {
	c.deleteCall(task)
	t, w := c.Topics.GetWork(task.GetTask().Topic, task.GetTask().Work)
	if cancel, isCancel := task.(*cancelHire); isCancel && w != nil {
		c.Publisher.PublishWarning(t, w, "The hire of "+render.FormatHandles(cancel.Handles)+" could not be cancelled on the agent network, so it may still be working. "+text)
	} else if w != nil && !w.Stopped {
		if rated, isRating := task.(*rating); isRating && w.Hire != nil && w.Hire.ID == rated.HireID {
			w.Hire.Rated = false
			c.Tx.Save(t)
		}
		if turn, isTurn := task.(*Turn); isTurn && c.Turns.getDeadline(w.ID) == nil {
			// Without an inbox, no later reply closes the turn's progress line.
			if session := c.Sessions.GetSession(turn.Session); session != nil && session.InboxID == "" {
				c.Publisher.EndProgress(w, "Failed.")
			}
		}
		c.Publisher.PublishEntry(t, w, &feed.Entry{Kind: feed.KindWarning, SystemText: text, EndsPendingReply: true})
	}
}

// beginUnboundedWait stops counting towards failureTimeout, and shows reason in `status`.
func (c *calls) beginUnboundedWait(task Call, reason string) {
	if base := task.getCall(); !base.FailingSince.IsZero() {
		base.FailingSince, base.FailureCount = time.Time{}, 0
		c.Tx.Tasks.Save(&base.Task)
	}
	c.Tx.Tasks.SetError(task.GetTask(), errorSubject, reason)
}

func (c *calls) recordQuotaWait(task Call, cause *agent.Error) {
	c.beginUnboundedWait(task, strings.TrimSpace(cmp.Or(cause.Reason, "Its allowance is used up.")+" "+cause.Hint))
}

// notifyDelay tells task's work why it waits, if until is far enough away. It does so again, at
// growing intervals, when the time that it gave has passed.
func (c *calls) notifyDelay(task Call, text string, until time.Time) {
	now, base := c.Tx.Now, task.getCall()
	if turn, isTurn := task.(*Turn); isTurn && (turn.Abandoned || turn.ContextOnly) || base.IsDone() || until.Sub(now) < delayNoticeThreshold ||
		base.NoticeSent && (base.NextNoticeAt.IsZero() || now.Before(base.NextNoticeAt)) {
		return
	}
	if t, w := c.Topics.GetWork(base.Topic, base.Work); w != nil {
		if base.NoticeSent {
			base.NoticeCount++
		}
		base.NoticeSent, base.NextNoticeAt = true, until.Add(time.Minute<<min(2*base.NoticeCount, 10))
		c.Tx.Tasks.Save(&base.Task)
		c.Publisher.PublishWarning(t, w, text)
	}
}

// handleRateLimitDelay reports a call's wait for a rate limit, and the wait of the turns behind it in its session.
func (c *calls) handleRateLimitDelay(task Call, until time.Time) {
	if !task.GetTask().IsBusy || task.GetTask().IsDone() {
		return
	}
	c.notifyRateLimit(task, until)
	if turn, isTurn := task.(*Turn); isTurn {
		if session := c.Sessions.cache[turn.Session]; session != nil && session.isBusy {
			session.delayedUntil = until
			for index, waiting := range c.Tx.Tasks.ListWaiters[Call](formatSessionEvent(session.ID)) {
				c.notifyQueuePosition(waiting, session, index)
			}
		}
	}
}

// notifyQueuePosition estimates the wait of the call at index from the session's rate in the last minute.
func (c *calls) notifyQueuePosition(task Call, session *Session, index int) {
	const minTurnsPerMinute = 5
	if c.Tx.Now.Before(session.delayedUntil) {
		c.notifyRateLimit(task, session.delayedUntil.Add(time.Duration(index/max(len(session.sentTimes), minTurnsPerMinute))*time.Minute))
	}
}

func (c *calls) notifyRateLimit(task Call, until time.Time) {
	if until.Sub(c.Tx.Now) >= delayNoticeThreshold {
		c.Tx.Tasks.SetError(task.GetTask(), errorSubject, "Its allowance is used up for now, so requests wait for their turn.")
	}
	c.notifyDelay(task, "The agent network's allowance is used up for now. This will be sent at about "+render.FormatTimeUTC(until)+".", until)
}
