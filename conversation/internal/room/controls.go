package room

import (
	"cmp"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/dispatch"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/identity"
)

const expiredReason = "It waited for longer than this gateway keeps messages."

// controls carries out the requests of admins, timers and other rooms.
type controls struct{ *parts }

func (c *controls) handleControl(control *input.Control) {
	switch {
	case control.Retry:
		c.retryAll()
	case !control.ExpireBefore.IsZero():
		c.expireBacklog(control.ExpireBefore)
	case control.Left != "":
		c.audience.RevokeGrant(control.Surface, control.Left)
	case control.Link != nil:
		c.router.requestLinkConfirmation(publish.Requester{Account: c.router.account, Surface: control.Link.LocalSurface}, *control.Link)
	case control.Notice != "":
		c.publisher.SendNotice(publish.Requester{Account: c.router.account, Surface: control.Surface}, control.Notice)
	case control.Forget != nil:
		c.forgetAccounts(control.Forget, control.ForgetAt)
	}
}

// retryAll tries every dead letter and every task that is backing off, and clears the reports of past losses.
func (c *controls) retryAll() {
	tx := c.tx
	tx.Inputs.RetryDeadLetters()
	tx.Errors.ClearPrefix(actor.ReportPrefix)
	c.outbox.RetryDeadLetters()
	for _, payload := range tx.Tasks.List() {
		if task := payload.GetTask(); task.Error != nil {
			task.FailureCount = 0
			tx.Tasks.StartNow(task)
		}
	}
	if tx.Room != nil {
		c.agents.Retry()
		c.audience.RetryNow()
		for _, key := range tx.Room.Surfaces {
			c.backfill.RetryDeferredReads(key)
		}
	}
}

// forgetAccounts drops what waits for or from accounts, and the copies in memory. It keeps what is newer than requestedAt.
func (c *controls) forgetAccounts(accounts []identity.Account, requestedAt time.Time) {
	requestedAt = cmp.Or(requestedAt, c.tx.Now)
	for _, payload := range c.tx.Tasks.List() {
		base := payload.GetTask()
		if base.CreatedAt > requestedAt.Unix() {
			continue
		}
		if t, w := c.topics.GetWork(base.Topic, base.Work); w != nil && slices.Contains(accounts, w.HeldFor) {
			w.Stopped = true
			c.tx.Save(t)
		}
		switch task := payload.(type) {
		case dispatch.Call:
			c.agents.Forget(task, accounts)
		case *delivery.Post:
			c.outbox.Forget(task, accounts)
		}
	}
	if c.topics.ForgetAccounts(accounts); c.tx.Room != nil {
		c.agents.Pauses.RefreshErrors()
	}
	c.intake.dropInputs(func(in *input.Input) bool {
		return slices.Contains(accounts, in.GetAccount()) && !in.Received.After(requestedAt)
	})
	if c.router != nil && slices.Contains(accounts, c.router.account) {
		c.router.forgetState(requestedAt)
	}
}

// expireBacklog drops the room's tasks and waiting messages that are older than cutoff.
func (c *controls) expireBacklog(cutoff time.Time) {
	c.topics.ClearTitles()
	for _, payload := range c.tx.Tasks.List() {
		c.expireTask(payload, cutoff)
	}
	for _, in := range c.intake.dropInputs(func(in *input.Input) bool {
		return in.Message != nil && in.Message.At.Before(cutoff) && in.Received.Before(cutoff)
	}) {
		c.publisher.SendRejection(publish.NewRequester(in.Message, nil), render.NotSent+expiredReason)
	}
	if c.router != nil {
		c.router.expirePending(cutoff)
	} else {
		c.agents.Pauses.RefreshErrors()
	}
}

// expireTask drops a post or a call that is older than cutoff, tells its people and the admin, and returns true.
func (c *controls) expireTask(payload actor.Payload, cutoff time.Time) bool {
	if base := payload.GetTask(); base.IsDone() || !base.IsCreatedBefore(cutoff) {
		return false
	}
	switch task := payload.(type) {
	case *delivery.Post:
		c.outbox.Expire(task, expiredReason)
	case dispatch.Call:
		c.agents.AbortCall(task, expiredReason)
		c.tx.Errors.ReportLoss("retention", "A request was dropped, because it could not be sent within the retention period.")
	default:
		return false
	}
	return true
}
