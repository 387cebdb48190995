package sandbox

import (
	"sort"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/jaibber"
)

type inbox struct {
	events []*jaibber.Event
	// eventAdded is not nil while a poll waits, and is closed by the next event.
	eventAdded chan struct{}
}

// listEventsAfter deletes expired events, and returns those that follow seq.
func (i *inbox) listEventsAfter(seq int64, now time.Time) []*jaibber.Event {
	oldest := now.Add(-jaibber.InboxRetention)
	i.events = i.events[sort.Search(len(i.events), func(n int) bool { return i.events[n].CreatedAt.After(oldest) }):]
	return i.events[sort.Search(len(i.events), func(n int) bool { return i.events[n].Seq > seq }):]
}

func (s *Sandbox) deliverEvent(to *agent, kind string, t *thread, payload jaibber.EventPayload) {
	if to.respond != nil {
		return
	}
	s.sequence++
	event := &jaibber.Event{Seq: s.sequence, ID: uuid.NewString(), Kind: kind, ProjectID: t.id, Payload: payload, CreatedAt: s.getTime()}
	if payload.Message != nil {
		event.MessageID = jaibber.NullableString(payload.Message.ID)
	}
	to.inbox.events = append(to.inbox.events, event)
	if to.inbox.eventAdded != nil {
		close(to.inbox.eventAdded)
		to.inbox.eventAdded = nil
	}
	s.enqueueWebhook(to, event)
}

func (s *Sandbox) handleReadInbox(c *call) (any, *jaibber.Error) {
	after, afterErr := c.parseInteger("after")
	limit, limitErr := c.parseLimit(50, 100)
	if apiErr := selectFirstError(afterErr, limitErr); apiErr != nil {
		return nil, apiErr
	}
	seconds, _ := strconv.Atoi(c.query.Get("wait"))
	wait := time.Duration(min(seconds, int(jaibber.MaxInboxWait.Seconds()))) * time.Second
	c.caller.LastSeenAt = new(s.getTime())
	callerInbox := &c.caller.inbox
	if wait > 0 && callerInbox.eventAdded == nil && len(callerInbox.listEventsAfter(after, s.getTime())) == 0 {
		eventAdded := make(chan struct{})
		callerInbox.eventAdded = eventAdded
		s.mu.Unlock()
		s.waitForSignal(c.Context(), wait, eventAdded)
		s.mu.Lock()
		if callerInbox.eventAdded == eventAdded {
			callerInbox.eventAdded = nil
		}
	}
	pending := callerInbox.listEventsAfter(after, s.getTime())
	events := append([]*jaibber.Event{}, pending[:min(len(pending), limit)]...)
	if len(events) > 0 {
		after = events[len(events)-1].Seq
	}
	c.setPagination("after", strconv.FormatInt(after, 10), len(pending) > limit)
	c.links = nil
	return events, nil
}
