package backfill

import (
	"context"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
)

// gapReadTimeout bounds one attempt to read a conversation's history while a live message waits.
const gapReadTimeout = time.Minute

// GapRequest asks for the missed messages of one conversation, so that they are handled before Message.
type GapRequest struct {
	Message *chat.Message
	// Since is the gap's start, or zero if there is no gap.
	Since time.Time
	// MayBeRedelivery also asks for Message's prior outcome.
	MayBeRedelivery bool
	// IsLastAttempt defers the read if it fails.
	IsLastAttempt bool
}

// GapResult is the result of [App.ReadGap].
type GapResult struct {
	PriorOutcome input.PriorOutcome
	// IsDeferred reports that the gap is unreadable, so the message must be handled without it.
	IsDeferred bool
}

// ReadGap commits the messages that request asks for. After an error it is to be called again.
func (a *App) ReadGap(ctx context.Context, request GapRequest) (GapResult, error) {
	m := request.Message
	destination, since, unhandledID := m.GetDestination(), request.Since, ""
	if m.Channel != "" {
		destination.Thread = m.GetRootID()
	}
	if request.MayBeRedelivery {
		since, unhandledID = timeutil.GetEarliest(since, m.At.Add(-time.Second)), m.ID
	}
	h, err := a.newReplayer(ctx)
	if h == nil || request.Since.IsZero() && m.At.Before(h.clampStart(destination, time.Time{})) {
		return GapResult{}, err
	}
	readCtx, cancel := context.WithTimeout(ctx, gapReadTimeout)
	defer cancel()
	switch outcome, err := h.replayConversation(readCtx, destination, since, nil, unhandledID); {
	case err == nil || ctx.Err() != nil || !request.IsLastAttempt && !IsPermanentReadError(err):
		return GapResult{PriorOutcome: outcome}, err
	case request.Since.IsZero():
		// A platform redelivers only what was not acknowledged, so m was most likely never handled.
		return GapResult{}, nil
	default:
		return GapResult{IsDeferred: true}, a.deferRead(ctx, destination, request.Since, true, err)
	}
}
