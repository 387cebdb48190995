package jaibber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/agents/prompt"
	"github.com/roomgate/roomgate/agents/roomblock"
	"github.com/roomgate/roomgate/conversation/agent"
	api "github.com/roomgate/roomgate/jaibber"
)

// maxFirstMessageBytes leaves space in a thread's first message for [roomblock.Instructions] and the title.
const maxFirstMessageBytes = api.MaxTextBytes - 600

var errAllowanceReserved = errors.New("jaibber: the remaining thread allowance is reserved")

// RunTurn implements [agent.Backend]. Replies arrive through [Backend.ReadInbox].
func (b *Backend) RunTurn(ctx context.Context, turn agent.Turn, _ agent.Sink) (agent.Result, error) {
	maxBytes := api.MaxTextBytes
	if turn.Session.ID == "" {
		maxBytes = maxFirstMessageBytes
	}
	text, err := prompt.FormatTurn(turn, maxBytes)
	if err != nil {
		return agent.Result{}, err
	}
	if turn.Session.ID == "" {
		created, err := b.createSession(ctx, turn, text)
		return agent.Result{Created: created}, err
	}
	// An empty list addresses nobody, whereas nil would let Jaibber choose.
	recipientIDs := []string{}
	if turn.Input.Kind != agent.InputContext {
		for _, handle := range turn.Handles {
			recipientIDs = append(recipientIDs, turn.Session.AgentIDs[handle])
		}
	}
	isUndelivered, err := b.sendMessage(ctx, turn, text, recipientIDs)
	return agent.Result{IsUndelivered: isUndelivered}, err
}

func (b *Backend) createSession(ctx context.Context, turn agent.Turn, text string) (*agent.CreatedSession, error) {
	if err := b.ensureIdentity(ctx); err != nil {
		return nil, err
	}
	if len(turn.Handles) > api.MaxRecipients {
		return nil, newRejectedError("A Jaibber thread holds at most 8 agents.", "", fmt.Errorf("jaibber: the turn has %d handles", len(turn.Handles)))
	}
	b.recheckAllowances(ctx, turn.RecheckAt)
	if err := b.checkQuota(); err != nil {
		return nil, err
	}
	cancelReservation, retryAt := b.reserveThread(ctx, turn)
	if cancelReservation == nil {
		return nil, b.addRetryEstimate(classifyError(b.newSessionQuotaError(opOpen, retryAt, errAllowanceReserved)), turn)
	}
	title := formatTitle(turn.ID)
	opened, err := callAPI(ctx, b, turn.CallOptions, opOpen, func(ctx context.Context) (api.OpenThreadResult, error) {
		return b.client.OpenThread(ctx, api.NewThread{To: turn.Handles, Title: title, Text: text + roomblock.Instructions + title})
	})
	if err != nil {
		classified := classifyError(err)
		if classified.Code != agent.OutcomeUnknown {
			cancelReservation()
		}
		return nil, b.addRetryEstimate(classified, turn)
	}
	return b.convertOpenedThread(ctx, turn, opened), nil
}

// convertOpenedThread matches each of turn.Handles with the id of one of the thread's agents.
func (b *Backend) convertOpenedThread(ctx context.Context, turn agent.Turn, opened api.OpenThreadResult) *agent.CreatedSession {
	// The first message's recipients exclude any agent that has joined since.
	unmatchedIDs := slices.Clone(opened.Message.Metadata.AddressedTo)
	if len(unmatchedIDs) == 0 {
		for _, participant := range opened.Thread.Participants {
			if participant.ID != b.getOwnID() {
				unmatchedIDs = append(unmatchedIDs, participant.ID)
			}
		}
	}
	agentIDs := make(map[string]string, len(turn.Handles))
	matchHandles := func(findID func(handle string) string) {
		for _, handle := range turn.Handles {
			if agentIDs[handle] != "" || len(unmatchedIDs) == 0 {
				continue
			}
			if i := slices.Index(unmatchedIDs, findID(handle)); i >= 0 {
				agentIDs[handle] = unmatchedIDs[i]
				unmatchedIDs = slices.Delete(unmatchedIDs, i, i+1)
			}
		}
	}
	matchHandles(func(handle string) string {
		for _, participant := range opened.Thread.Participants {
			if strings.EqualFold(participant.Handle, handle) || participant.ID == handle {
				return participant.ID
			}
		}
		return ""
	})
	// The remaining agents have changed their handles. A public profile is also found by a former handle.
	if len(unmatchedIDs) > 1 {
		matchHandles(func(handle string) string {
			profile, _ := b.getProfile(ctx, turn.CallOptions, handle)
			return profile.Agent.ID
		})
	}
	matchHandles(func(string) string { return unmatchedIDs[0] })
	return &agent.CreatedSession{
		ID: opened.Thread.ID, InboxID: b.getOwnID(), AgentIDs: agentIDs, FirstMessageID: opened.Message.ID, State: convertState(opened.Thread.ThreadState),
	}
}

func (b *Backend) sendMessage(ctx context.Context, turn agent.Turn, text string, recipientIDs []string) (isUndelivered bool, err error) {
	threadID := turn.Session.ID
	sent, err := sendQueued(ctx, b, queuedRequest{CallOptions: turn.CallOptions, operation: opSend, threadID: threadID}, func(ctx context.Context) (api.Message, error) {
		return b.client.SendMessage(ctx, threadID, api.NewMessage{ID: turn.ID, Text: text, ParentMessageID: turn.ParentID, To: recipientIDs})
	})
	if api.HasCode(err, api.CodeConflict) {
		// A message id belongs to the key that first sent it, so a retry with a new key conflicts.
		for earlier, readErr := range b.iterateMessages(ctx, turn.CallOptions, threadID, time.Unix(0, 0)) {
			if readErr != nil {
				return false, classifyReadError(readErr)
			}
			if earlier.ID == turn.ID && string(earlier.SenderAgentID) == b.getOwnID() {
				sent, err = earlier, nil
				break
			}
		}
	}
	if err != nil {
		return false, b.classifyThreadError(threadID, err)
	}
	return len(recipientIDs) > 0 && len(sent.Metadata.AddressedTo) == 0, nil
}

// EndSession implements [agent.Backend]. It resolves the thread.
func (b *Backend) EndSession(ctx context.Context, options agent.CallOptions, session agent.Session) error {
	if _, err := b.updateThread(ctx, options, session.ID, api.ThreadChange{Status: api.StatusResolved}); err != nil && !api.HasCode(err, api.CodeNotFound) {
		return err
	}
	return nil
}

// ResumeSession implements [agent.SessionResumer]. An exhausted turn limit grows by
// [api.DefaultTurns]. A thread that is not paused is about to get more work, so it gets [api.MaxTurns].
func (b *Backend) ResumeSession(ctx context.Context, options agent.CallOptions, session agent.Session) (agent.SessionState, error) {
	state, isCached := b.pausedThreads.Get(session.ID)
	if !isCached || state.StatusReason == api.ReasonOperator {
		thread, err := callAPI(ctx, b, options, opKey, func(ctx context.Context) (api.Thread, error) { return b.client.GetThread(ctx, session.ID) })
		if err != nil {
			return agent.SessionState{}, b.classifyThreadError(session.ID, err)
		}
		state = thread.ThreadState
	}
	var change api.ThreadChange
	switch isPaused := state.Status == api.StatusPaused; {
	case state.StatusReason == api.ReasonOperator, state.TurnCount >= max(state.MaxTurns, api.MaxTurns):
		return convertState(state), newPausedError(state, errThreadClosed)
	case !isPaused && state.MaxTurns >= api.MaxTurns:
		return convertState(state), checkRemainingTurns(state)
	case !isPaused:
		change.MaxTurns = api.MaxTurns
	case state.TurnCount >= state.MaxTurns:
		change.Status, change.MaxTurns = api.StatusOpen, min(state.TurnCount+api.DefaultTurns, api.MaxTurns)
	default:
		change.Status = api.StatusOpen
	}
	resumed, err := b.updateThread(ctx, options, session.ID, change)
	return convertState(resumed.ThreadState), err
}

// checkRemainingTurns returns [agent.SessionFull] only if few turns remain, so that a ResumeSession
// that is retried after a lost response does not close a usable thread.
func checkRemainingTurns(state api.ThreadState) error {
	if state.MaxTurns-state.TurnCount > api.DefaultTurns {
		return nil
	}
	return &agent.Error{Code: agent.SessionFull, State: convertState(state), Reason: "The Jaibber thread can be given no more turns.", Err: errThreadClosed}
}

func (b *Backend) updateThread(ctx context.Context, options agent.CallOptions, threadID string, change api.ThreadChange) (api.Thread, error) {
	b.pausedThreads.Remove(threadID)
	updated, err := callAPI(ctx, b, options, opKey, func(ctx context.Context) (api.Thread, error) {
		return b.client.UpdateThread(ctx, threadID, change)
	})
	if err != nil {
		return updated, b.classifyThreadError(threadID, err)
	}
	return updated, nil
}

func (b *Backend) cachePauseState(threadID string, state api.ThreadState) {
	if state.Status == api.StatusPaused {
		b.pausedThreads.Add(threadID, state)
	} else {
		b.pausedThreads.Remove(threadID)
	}
}

func convertState(state api.ThreadState) agent.SessionState {
	converted := agent.SessionState{Resolved: state.Status == api.StatusResolved, Turns: state.TurnCount, MaxTurns: state.MaxTurns}
	if state.Status == api.StatusPaused {
		converted.Paused = agent.PauseReason(sanitizeIdentifier(string(state.StatusReason), api.ReasonManual))
	}
	return converted
}
