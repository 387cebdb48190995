package jaibber

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/agents/roomblock"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/internal/retry"
	api "github.com/roomgate/roomgate/jaibber"
)

const (
	eventsPerPage = 100
	// identityTTL bounds the time until a change of the agent's trust tier is detected.
	identityTTL = time.Hour
)

// pollBackoff delays the next poll after an empty response that took less than Min, which means
// that the server did not hold the long poll.
var pollBackoff = retry.Backoff{Min: time.Second, Max: 8 * time.Second}

// inboxState is kept between polls.
type inboxState struct {
	webhookSignal chan struct{}
	// shortPollCount counts the consecutive polls that the server did not hold.
	shortPollCount atomic.Int64

	mu                sync.Mutex
	identityCheckedAt time.Time
}

// inboxPosition is a parsed cursor. Its times, on the server's clock, show whether unread events
// may have expired.
type inboxPosition struct {
	seq int64
	// lastEventAt is the time of the event at seq.
	lastEventAt time.Time
	// readThrough is a time before which no event is unread. While the inbox is idle it advances once
	// an hour, so that the engine seldom writes a new cursor.
	readThrough time.Time
}

func (p inboxPosition) String() string {
	return fmt.Sprintf("%d %d %d", p.seq, p.lastEventAt.UnixMilli(), p.readThrough.UnixMilli())
}

func parseInboxPosition(cursor string, now time.Time) (inboxPosition, error) {
	if cursor == "" {
		return inboxPosition{lastEventAt: now.Add(-clockMargin), readThrough: now.Truncate(time.Hour)}, nil
	}
	var seq, lastEventAt, readThrough int64
	if _, err := fmt.Sscanf(cursor, "%d %d %d", &seq, &lastEventAt, &readThrough); err != nil {
		return inboxPosition{}, fmt.Errorf("jaibber: the stored inbox cursor is not valid: %w", err)
	}
	return inboxPosition{seq, time.UnixMilli(lastEventAt), time.UnixMilli(readThrough)}, nil
}

func (p inboxPosition) advancePast(page api.Page[api.Event], requestedAt time.Time) inboxPosition {
	if count := len(page.Items); count > 0 {
		p.seq, p.lastEventAt = page.Items[count-1].Seq, page.Items[count-1].CreatedAt
	}
	p.readThrough = selectLater(p.readThrough, p.lastEventAt)
	if !page.HasMore {
		p.readThrough = selectLater(p.readThrough, requestedAt.Truncate(time.Hour))
	}
	return p
}

// ReadInbox implements [agent.InboxReader].
func (b *Backend) ReadInbox(ctx context.Context, cursor string) (events []agent.Event, nextCursor string, err error) {
	if err := b.ensureIdentity(ctx); err != nil {
		return nil, cursor, err
	}
	b.refreshTrustTier(ctx)
	now := b.limiter.convertToServerTime(time.Now())
	position, err := parseInboxPosition(cursor, now)
	if err != nil {
		return nil, cursor, err
	}
	// The extra hour covers a poll that the rate limiter delays.
	hasGap := now.Sub(position.readThrough) > api.InboxRetention-time.Hour
	wait := api.MaxInboxWait
	if hasGap {
		wait = 0
	}
	page, err := b.pollInbox(ctx, position.seq, wait)
	if err == nil && hasGap {
		events, err = b.backfillEvents(ctx, position, page.Items, now)
	}
	if err != nil {
		return nil, cursor, classifyReadError(err)
	}
	for _, event := range page.Items {
		if converted, isRelevant := b.convertEvent(ctx, event); isRelevant {
			events = append(events, converted)
		}
	}
	if hasGap && len(page.Items) == 0 {
		position.lastEventAt = now
	}
	return events, position.advancePast(page, now).String(), nil
}

func (b *Backend) refreshTrustTier(ctx context.Context) {
	b.inbox.mu.Lock()
	checkedAt := b.inbox.identityCheckedAt
	isExpired := time.Since(checkedAt) > identityTTL
	if isExpired {
		b.inbox.identityCheckedAt = time.Now()
	}
	b.inbox.mu.Unlock()
	if isExpired && !checkedAt.IsZero() && len(b.allowances.getLimits().Allowances) > 0 {
		// The next poll gets the same error, and reports it.
		_ = b.fetchIdentity(ctx)
	}
}

func (b *Backend) pollInbox(ctx context.Context, afterSeq int64, wait time.Duration) (api.Page[api.Event], error) {
	shortPollCount := b.inbox.shortPollCount.Load()
	if shortPollCount > 0 {
		select {
		case <-time.After(pollBackoff.ComputeDelay(int(shortPollCount))):
		case <-b.inbox.webhookSignal:
		case <-ctx.Done():
			return api.Page[api.Event]{}, ctx.Err()
		}
	}
	for {
		if err := b.limiter.waitForPollSlot(ctx); err != nil {
			return api.Page[api.Event]{}, err
		}
		// This poll returns the events of every webhook so far.
		select {
		case <-b.inbox.webhookSignal:
		default:
		}
		startedAt := time.Now()
		callCtx, cancel := context.WithTimeout(ctx, wait+agent.CallTimeout)
		page, err := b.client.ReadInbox(callCtx, strconv.FormatInt(afterSeq, 10), wait, eventsPerPage)
		cancel()
		b.limiter.recordResult(ctx, err)
		if rateLimitErr := findRateLimitError(err); rateLimitErr != nil {
			b.recordRateLimit(ctx, &queuedRequest{operation: opKey}, rateLimitErr)
			continue
		}
		b.inbox.shortPollCount.Store(0)
		if err == nil && wait > 0 && len(page.Items) == 0 && time.Since(startedAt) < pollBackoff.Min {
			b.inbox.shortPollCount.Store(shortPollCount + 1)
		}
		return page, err
	}
}

// convertEvent reports false for an event that concerns no session, such as a post on a board.
func (b *Backend) convertEvent(ctx context.Context, event api.Event) (converted agent.Event, isRelevant bool) {
	payload := event.Payload
	converted.SessionID = event.ProjectID
	if payload.Thread != nil {
		converted.State = new(convertState(payload.Thread.ThreadState))
		b.cachePauseState(event.ProjectID, payload.Thread.ThreadState)
	}
	switch {
	case event.Kind == api.EventMessage && payload.Message != nil && payload.Project != nil && payload.Project.Kind == "thread":
		converted.Reply = convertMessage(*payload.Message)
	case event.Kind == api.EventTask && payload.Task != nil:
		if converted.Hire = convertTask(*payload.Task); converted.Hire.Status.IsFinal() {
			b.setOpenHire(ctx, payload.Task.ID, nil)
		}
	case event.Kind == api.EventThread && payload.Change != nil:
		change := payload.Change
		// An automatic pause is not self-initiated, even if the gateway's message triggered it.
		converted.SelfInitiated = change.ByAgentID == b.getOwnID() && !change.ByOperator && change.Reason != api.ReasonLoop && change.Reason != api.ReasonTurnBudget
		converted.AddedAgents = mapHandlesToIDs(change.Added)
	default:
		return converted, false
	}
	return converted, true
}

func convertMessage(message api.Message) *agent.Reply {
	reply := roomblock.ParseReply(message.Text)
	reply.ID, reply.Parent, reply.Failed = message.ID, string(message.ParentMessageID), message.Type == "error"
	if message.SenderType == "agent" {
		reply.Sender = string(message.SenderAgentID)
	}
	return &reply
}

func mapHandlesToIDs(participants []api.Participant) map[string]string {
	if len(participants) == 0 {
		return nil
	}
	ids := make(map[string]string, len(participants))
	for _, participant := range participants {
		ids[sanitizeIdentifier(participant.Handle, participant.ID)] = participant.ID
	}
	return ids
}
