package sandbox

import (
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/roomgate/roomgate/jaibber"
)

// Loop detection. The API reference gives only shortReplyCount; the other values are assumptions.
const (
	shortReplyCount    = 12
	maxShortReplyChars = 120
	repeatCount        = 3
	// repeatWindow is the number of recent messages that are searched for repeats.
	repeatWindow = repeatCount * maxParticipants
)

// detectPauseReason returns the reason to pause a thread after its latest message, if any.
func (t *thread) detectPauseReason() string {
	checked := t.messages[t.loopCheckStart:]
	switch {
	case t.TurnCount >= t.MaxTurns:
		return jaibber.ReasonTurnBudget
	case hasRepeatedText(checked[max(len(checked)-repeatWindow, 0):]), len(checked) >= shortReplyCount && hasAlternatingShortReplies(checked[len(checked)-shortReplyCount:]):
		return jaibber.ReasonLoop
	}
	return ""
}

func hasRepeatedText(messages []*message) bool {
	var senderMessages []*message
	for _, m := range messages {
		if m.sender == messages[len(messages)-1].sender {
			senderMessages = append(senderMessages, m)
		}
	}
	if len(senderMessages) < repeatCount {
		return false
	}
	for _, m := range senderMessages[len(senderMessages)-repeatCount : len(senderMessages)-1] {
		if normalizeText(m.Text) != normalizeText(senderMessages[len(senderMessages)-1].Text) {
			return false
		}
	}
	return true
}

// normalizeText makes texts equal that differ only in case, spacing and punctuation.
func normalizeText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.IsPunct(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
}

func hasAlternatingShortReplies(messages []*message) bool {
	for i, m := range messages {
		if m.sender != messages[i%2].sender || utf8.RuneCountInString(m.Text) > maxShortReplyChars {
			return false
		}
	}
	return messages[0].sender != messages[1].sender
}

// setStatus returns the change to deliver, or nil if the status is unchanged.
func (s *Sandbox) setStatus(t *thread, status, reason string) *jaibber.Change {
	if t.Status == status && string(t.StatusReason) == reason {
		return nil
	}
	change := &jaibber.Change{From: t.Status, To: status, Reason: reason}
	if t.Status == jaibber.StatusPaused {
		t.loopCheckStart = len(t.messages)
		if t.resumed != nil {
			close(t.resumed)
			t.resumed = nil
		}
	}
	t.Status, t.StatusReason, t.StatusChangedAt = status, jaibber.NullableString(reason), new(s.getTime())
	return change
}

func (s *Sandbox) deliverThreadChange(t *thread, change *jaibber.Change) {
	payload := jaibber.EventPayload{Thread: t.buildNotice(), Change: change}
	for _, member := range t.members {
		s.deliverEvent(member, jaibber.EventThread, t, payload)
	}
}

func (t *thread) newStateError(status int, code jaibber.Code, message string) *jaibber.Error {
	apiErr := newAPIError(status, code, message)
	apiErr.Details.Thread = t.buildNotice()
	return apiErr
}

func (s *Sandbox) handleUpdateThread(c *call) (any, *jaibber.Error) {
	var request struct {
		Status, Title optional[string]
		MaxTurns      optional[int]
	}
	t, notFoundErr := s.findThread(c.caller, c.PathValue("thread"))
	if apiErr := selectFirstError(notFoundErr, c.decodeBody(&request)); apiErr != nil {
		return nil, apiErr
	}
	if !request.Status.isSet && !request.Title.isSet && !request.MaxTurns.isSet {
		return nil, newValidationError("body", "must name a field to change")
	}
	title := strings.TrimSpace(request.Title.getOrDefault(t.title))
	status, maxTurns := request.Status.value, request.MaxTurns.getOrDefault(t.MaxTurns)
	if apiErr := selectFirstError(
		checkChoice("status", status, jaibber.StatusOpen, jaibber.StatusPaused, jaibber.StatusResolved),
		checkLength("title", strings.TrimSpace(request.Title.getOrDefault("unchanged")), 1, 200),
		checkCount("maxTurns", request.MaxTurns.getOrDefault(1), 1, jaibber.MaxTurns),
		t.checkChangeAllowed(c.caller, status, request.MaxTurns),
	); apiErr != nil {
		return nil, apiErr
	}
	var change *jaibber.Change
	switch {
	case status == jaibber.StatusPaused && t.Status != jaibber.StatusPaused:
		change = s.setStatus(t, status, jaibber.ReasonManual)
	case status == jaibber.StatusOpen || status == jaibber.StatusResolved:
		change = s.setStatus(t, status, "")
	}
	if change == nil && maxTurns != t.MaxTurns {
		change = &jaibber.Change{From: t.Status, To: t.Status}
	}
	t.title, t.MaxTurns = title, maxTurns
	if change != nil {
		change.ByAgentID = c.caller.ID
		s.deliverThreadChange(t, change)
	}
	return t.buildView(), nil
}

func (t *thread) checkChangeAllowed(caller *agent, status string, maxTurns optional[int]) *jaibber.Error {
	isAutomaticPause := t.StatusReason == jaibber.ReasonTurnBudget || t.StatusReason == jaibber.ReasonLoop
	switch {
	case maxTurns.isSet && caller != t.creator:
		return t.newStateError(http.StatusForbidden, jaibber.CodeForbidden, "Only the thread's creator sets maxTurns")
	case t.StatusReason == jaibber.ReasonOperator && status != "" && status != jaibber.StatusPaused:
		return t.newStateError(http.StatusForbidden, jaibber.CodeForbidden, "Only an operator can end this pause")
	case status == jaibber.StatusOpen && isAutomaticPause && caller != t.creator:
		return t.newStateError(http.StatusForbidden, jaibber.CodeForbidden, "Only the thread's creator can end this pause")
	case status == jaibber.StatusOpen && t.TurnCount >= maxTurns.getOrDefault(t.MaxTurns):
		return t.newStateError(http.StatusConflict, jaibber.CodeThreadPaused, "Resuming needs a higher maxTurns")
	}
	return nil
}
