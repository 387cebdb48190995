package jaibber

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	api "github.com/roomgate/roomgate/jaibber"
)

// backfillEvents reconstructs, from threads and hires, the unread events that expired from the
// inbox: those between position and retained, which is the first page that the inbox still has.
func (b *Backend) backfillEvents(ctx context.Context, position inboxPosition, retained []api.Event, now time.Time) ([]agent.Event, error) {
	ownID, options, gapEnd := b.getOwnID(), agent.CallOptions{}, now.Add(-api.InboxRetention+time.Hour)
	if len(retained) > 0 {
		gapEnd = retained[0].CreatedAt
	}
	openHires, err := b.values.ListByPrefix(ctx, b.formatHireKey(""))
	if err != nil {
		return nil, fmt.Errorf("reading the open hires: %w", err)
	}
	hireThreadIDs := map[string]bool{}
	for _, threadID := range openHires {
		hireThreadIDs[string(threadID)] = true
	}
	threads, err := b.listActiveThreads(ctx, options, position.lastEventAt.Add(-clockMargin))
	if err != nil {
		return nil, err
	}
	slices.SortFunc(threads, func(x, y api.Thread) int { return x.CreatedAt.Compare(y.CreatedAt) })

	var events []agent.Event
	replyCount := 0
	for _, thread := range threads {
		if thread.CreatedByAgentID != ownID && !hireThreadIDs[thread.ID] {
			continue
		}
		for message, err := range b.iterateMessages(ctx, options, thread.ID, position.lastEventAt) {
			if err != nil {
				return nil, err
			}
			if message.CreatedAt.After(gapEnd) || slices.ContainsFunc(retained, func(e api.Event) bool { return string(e.MessageID) == message.ID }) {
				break
			}
			if string(message.SenderAgentID) != ownID {
				reply := convertMessage(message)
				reply.Backfilled = true
				events = append(events, agent.Event{SessionID: thread.ID, Reply: reply})
				replyCount++
			}
		}
		stateEvent := agent.Event{SessionID: thread.ID, State: new(convertState(thread.ThreadState))}
		// Any of the others may have joined during the gap. The engine knows which of them it invited.
		if others := slices.DeleteFunc(slices.Clone(thread.Participants), func(p api.Participant) bool { return p.ID == ownID }); len(others) > 1 {
			stateEvent.AddedAgents = mapHandlesToIDs(others)
		}
		events = append(events, stateEvent)
	}
	for key, threadID := range openHires {
		task, err := b.getTask(ctx, options, strings.TrimPrefix(key, b.formatHireKey("")))
		if err != nil && !api.HasCode(err, api.CodeNotFound) {
			return nil, err
		}
		if err == nil && !task.UpdatedAt.After(gapEnd) && task.UpdatedAt.After(position.lastEventAt) {
			events = append(events, agent.Event{SessionID: string(threadID), Hire: convertTask(task)})
		}
	}
	b.log.WarnContext(ctx, "the Jaibber inbox went unread for as long as it keeps events, so the missed replies were read from their threads",
		"agent", b.identity.Load().Handle, "unread_since", position.readThrough, "recovered", replyCount)
	return events, nil
}
