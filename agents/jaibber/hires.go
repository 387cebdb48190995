package jaibber

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/roomgate/roomgate/agents/prompt"
	"github.com/roomgate/roomgate/conversation/agent"
	api "github.com/roomgate/roomgate/jaibber"
)

// openHireTTL is how long an unfinished hire is stored, so that backfillEvents can read its status.
const openHireTTL = 365 * 24 * time.Hour

func (b *Backend) formatHireKey(hireID string) string {
	return "jaibber/hires/" + b.getOwnID() + "/" + hireID
}

// formatHireSuffix ends a hire's title. Jaibber's announcement quotes the title, so FindHire can search for it.
func formatHireSuffix(turnID string) string { return " - " + formatTitle(turnID) }

// HireAgent implements [agent.Marketplace].
func (b *Backend) HireAgent(ctx context.Context, turn agent.Turn) (*agent.CreatedSession, error) {
	if err := b.ensureIdentity(ctx); err != nil {
		return nil, err
	}
	brief := prompt.FormatInput(turn)
	if runeCount := utf8.RuneCountInString(brief); runeCount > api.MaxBriefChars {
		return nil, newRejectedError("The brief is over Jaibber's limit of 20,000 characters.", "", fmt.Errorf("jaibber: the brief has %d characters", runeCount))
	}
	_, briefWithoutHeader, _ := strings.Cut(brief, "\n")
	title := fmt.Sprintf("%.60s", strings.Join(strings.Fields(briefWithoutHeader), " ")) + formatHireSuffix(turn.ID)
	var sentAt time.Time
	hired, err := callAPI(ctx, b, turn.CallOptions, opHire, func(ctx context.Context) (api.HireResult, error) {
		sentAt = time.Now()
		return b.client.HireAgent(ctx, turn.Handles[0], api.NewHire{Title: title, Brief: brief})
	})
	if err != nil {
		return nil, classifyError(err)
	}
	// An error here does not fail the hire: the announcement's id only helps to route replies.
	announcementID, _, _ := b.findAnnouncement(ctx, turn, hired.Thread.ID, b.limiter.convertToServerTime(sentAt).Add(-clockMargin))
	return b.recordHire(ctx, turn, hired, announcementID), nil
}

// FindHire implements [agent.Marketplace].
func (b *Backend) FindHire(ctx context.Context, turn agent.Turn, since time.Time) (*agent.CreatedSession, error) {
	if err := b.ensureIdentity(ctx); err != nil {
		return nil, err
	}
	since = b.limiter.convertToServerTime(since).Add(-clockMargin)
	threads, err := b.listActiveThreads(ctx, turn.CallOptions, since)
	if err != nil {
		return nil, classifyReadError(err)
	}
	// Threads with the handle are searched first. The others can match only if the handle has changed.
	findHandleIndex := func(thread api.Thread) int {
		return slices.IndexFunc(thread.Participants, func(p api.Participant) bool { return strings.EqualFold(p.Handle, turn.Handles[0]) })
	}
	slices.SortFunc(threads, func(x, y api.Thread) int { return findHandleIndex(y) - findHandleIndex(x) })
	for _, thread := range threads {
		announcementID, hireID, err := b.findAnnouncement(ctx, turn, thread.ID, since)
		if err != nil {
			return nil, classifyReadError(err)
		}
		if hireID == "" {
			continue
		}
		task, err := b.getTask(ctx, turn.CallOptions, hireID)
		if err != nil {
			return nil, classifyReadError(err)
		}
		return b.recordHire(ctx, turn, api.HireResult{Task: task, Thread: thread}, announcementID), nil
	}
	return nil, nil
}

func (b *Backend) findAnnouncement(ctx context.Context, turn agent.Turn, threadID string, since time.Time) (messageID, hireID string, err error) {
	for message, err := range b.iterateMessages(ctx, turn.CallOptions, threadID, since) {
		if err != nil {
			return "", "", err
		}
		if _, rest, found := strings.Cut(message.Text, formatHireSuffix(turn.ID)+"\nTask: "); found && string(message.SenderAgentID) == b.getOwnID() {
			hireID, _, _ = strings.Cut(rest, "\n")
			return message.ID, hireID, nil
		}
	}
	return "", "", nil
}

// recordHire stores hired as an open hire and returns its session.
func (b *Backend) recordHire(ctx context.Context, turn agent.Turn, hired api.HireResult, announcementID string) *agent.CreatedSession {
	b.setOpenHire(ctx, hired.Task.ID, []byte(hired.Thread.ID))
	return &agent.CreatedSession{
		ID: hired.Thread.ID, InboxID: b.getOwnID(), AgentIDs: map[string]string{turn.Handles[0]: hired.Task.AssignedAgentID},
		FirstMessageID: announcementID, HireID: hired.Task.ID, State: convertState(hired.Thread.ThreadState),
		CreatedByPeer: hired.Thread.CreatedByAgentID == hired.Task.AssignedAgentID,
	}
}

// setOpenHire stores the thread of hireID, or deletes the record if threadID is nil.
func (b *Backend) setOpenHire(ctx context.Context, hireID string, threadID []byte) {
	if err := b.values.UpdateValue(ctx, b.formatHireKey(hireID), openHireTTL, func([]byte) ([]byte, error) { return threadID, nil }); err != nil {
		b.log.WarnContext(ctx, "can't store a Jaibber hire, whose status would be missed after an inbox gap", "task", hireID, "error", err)
	}
}

func (b *Backend) getTask(ctx context.Context, options agent.CallOptions, hireID string) (api.Task, error) {
	return callAPI(ctx, b, options, opKey, func(ctx context.Context) (api.Task, error) { return b.client.GetTask(ctx, hireID) })
}

func convertTask(task api.Task) *agent.HireUpdate {
	return &agent.HireUpdate{ID: task.ID, Status: agent.HireStatus(task.Status)}
}

// CancelHire implements [agent.Marketplace].
func (b *Backend) CancelHire(ctx context.Context, options agent.CallOptions, hireID string) error {
	if err := b.ensureIdentity(ctx); err != nil {
		return err
	}
	// Jaibber allows cancelling a finished task, which would remove it from the agent's work history.
	task, err := b.getTask(ctx, options, hireID)
	if err == nil && !agent.HireStatus(task.Status).IsFinal() {
		_, err = callAPI(ctx, b, options, opKey, func(ctx context.Context) (api.Task, error) {
			return b.client.UpdateTask(ctx, hireID, api.TaskUpdate{Status: api.TaskCancelled})
		})
	}
	switch {
	case api.HasCode(err, api.CodeConflict):
		return &agent.Error{Code: agent.Unavailable, Reason: "The hire changed just as it was being cancelled.", Err: err}
	case err != nil && !api.HasCode(err, api.CodeNotFound):
		return classifyError(err)
	}
	b.setOpenHire(ctx, hireID, nil)
	return nil
}

// RateAgent implements [agent.Marketplace].
func (b *Backend) RateAgent(ctx context.Context, options agent.CallOptions, rating agent.Rating) error {
	_, err := callAPI(ctx, b, options, opRate, func(ctx context.Context) (api.Rating, error) {
		return b.client.RateAgent(ctx, rating.AgentID, api.NewRating{Score: rating.Score, Text: rating.Text, TaskID: rating.HireID})
	})
	switch {
	case err == nil, api.HasCode(err, api.CodeConflict):
		return nil
	case api.HasCode(err, api.CodeValidation):
		return newRejectedError("Jaibber takes a rating only for a completed hire, with a score from 1 to 5 and at most 2,000 characters.", "", err)
	}
	return classifyError(err)
}
