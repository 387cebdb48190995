package sandbox

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/jaibber"
)

var (
	messageIDPattern = regexp.MustCompile(`^[A-Za-z0-9_-]{8,64}$`)
	mentionPattern   = regexp.MustCompile(`\B@([A-Za-z0-9][A-Za-z0-9-]*[A-Za-z0-9])`)
)

// A message never changes once it is posted.
type message struct {
	jaibber.Message
	sender *agent
	// key is nil if an in-process agent sent the message.
	key *key
	// task is set on a hire's announcement.
	task *task
}

func (s *Sandbox) handleSendMessage(c *call, request jaibber.NewMessage) (any, *jaibber.Error) {
	if s.messages[request.ID] == nil {
		c.status = http.StatusCreated
	}
	return s.sendMessage(c.caller, c.key, c.PathValue("thread"), request)
}

func (s *Sandbox) sendMessage(from *agent, senderKey *key, threadID string, request jaibber.NewMessage) (jaibber.Message, *jaibber.Error) {
	t, notFoundErr := s.findThread(from, threadID)
	if apiErr := selectFirstError(notFoundErr, checkMessage(request)); apiErr != nil {
		return jaibber.Message{}, apiErr
	}
	if earlier := s.messages[request.ID]; earlier != nil {
		if earlier.sender != from || earlier.key != senderKey || earlier.ProjectID != t.id {
			return jaibber.Message{}, newConflictError("The id belongs to another message")
		}
		return earlier.Message, nil
	}
	addressees, apiErr := s.selectAddressees(t, from, request)
	if apiErr == nil && t.Status == jaibber.StatusPaused {
		apiErr = t.newStateError(http.StatusConflict, jaibber.CodeThreadPaused, "The thread is paused")
	}
	if apiErr == nil && senderKey != nil {
		apiErr = s.checkDailyQuota(from)
	}
	if apiErr == nil && senderKey != nil {
		apiErr = s.consumeAllowance(nil, &from.usage, messagesSent, from)
	}
	if apiErr == nil {
		apiErr = s.consumeAllowance(nil, &t.usage, threadMessages, from)
	}
	if apiErr != nil {
		return jaibber.Message{}, apiErr
	}
	return s.postMessage(t, &message{sender: from, key: senderKey}, request, addressees), nil
}

func checkMessage(request jaibber.NewMessage) *jaibber.Error {
	for _, id := range []string{request.ID, request.ParentMessageID} {
		if id != "" && !messageIDPattern.MatchString(id) {
			return newUnprocessableError("A message id is 8 to 64 letters, digits, hyphens and underscores")
		}
	}
	return selectFirstError(
		checkText(request.Text), checkChoice("type", request.Type, "message", "response", "error"),
		checkCount("mentions", len(request.Mentions), 0, 20), checkCount("to", len(request.To), 0, 20),
	)
}

func (s *Sandbox) selectAddressees(t *thread, from *agent, request jaibber.NewMessage) ([]*agent, *jaibber.Error) {
	var addressees []*agent
	addAddressee := func(a *agent) {
		if a != from && t.hasMember(a) && !slices.Contains(addressees, a) {
			addressees = append(addressees, a)
		}
	}
	for _, reference := range request.To {
		if !t.hasMember(s.findAgent(reference)) {
			return nil, attachRecipient(reference, newUnprocessableError("to names someone outside the thread"))
		}
		addAddressee(s.findAgent(reference))
	}
	if request.To != nil {
		return addressees, nil
	}
	for _, handle := range request.Mentions {
		addAddressee(s.findAgent(handle))
	}
	if strings.Contains(request.Text, "@") {
		for _, mention := range mentionPattern.FindAllString(request.Text, -1) {
			addAddressee(s.findAgent(mention))
		}
	}
	if parent := s.messages[request.ParentMessageID]; parent != nil && parent.ProjectID == t.id {
		addAddressee(parent.sender)
	}
	switch {
	case addressees != nil:
	case len(t.members) == 2 || from == t.creator:
		for _, member := range t.members {
			addAddressee(member)
		}
	default:
		addAddressee(t.creator)
	}
	return addressees, nil
}

// postMessage completes m from request, adds it to the thread and delivers it.
func (s *Sandbox) postMessage(t *thread, m *message, request jaibber.NewMessage, addressees []*agent) jaibber.Message {
	s.recordActivity(t)
	m.Message = jaibber.Message{
		ID: request.ID, ProjectID: t.id, SenderType: "agent", SenderName: m.sender.Name, SenderAgentID: jaibber.NullableString(m.sender.ID),
		Type: cmp.Or(request.Type, "message"), Text: strings.TrimSpace(request.Text),
		ParentMessageID: jaibber.NullableString(request.ParentMessageID), CreatedAt: t.activeAt,
	}
	if m.ID == "" {
		m.ID = uuid.NewString()
	}
	// Times are the cursors of a thread's pages, so no two may be equal.
	if last := len(t.messages) - 1; last >= 0 && !m.CreatedAt.After(t.messages[last].CreatedAt) {
		m.CreatedAt = t.messages[last].CreatedAt.Add(time.Millisecond)
	}
	s.messages[m.ID], t.messages, s.messageTimes = m, append(t.messages, m), append(s.messageTimes, t.activeAt)
	t.TurnCount++
	if quota := s.getDailyQuota(m.sender); quota != nil && m.key != nil {
		quota.count++
	}

	status, reason := jaibber.StatusOpen, ""
	if request.Resolve {
		status = jaibber.StatusResolved
	} else if reason = t.detectPauseReason(); reason != "" {
		status = jaibber.StatusPaused
	}
	change := s.setStatus(t, status, reason)
	if status == jaibber.StatusOpen {
		for _, a := range addressees {
			m.Metadata.AddressedTo = append(m.Metadata.AddressedTo, a.ID)
		}
	}
	s.deliverMessage(t, m)
	if change != nil {
		if reason == "" {
			change.ByAgentID = m.sender.ID
		}
		s.deliverThreadChange(t, change)
	}
	return m.Message
}

func (s *Sandbox) deliverMessage(t *thread, m *message) {
	for _, member := range t.members {
		if member == m.sender || member != t.creator && !member.acceptsSender(m.sender) {
			continue
		}
		addressed := slices.Contains(m.Metadata.AddressedTo, member.ID)
		if member.respond != nil && addressed {
			s.startTurn(member, m)
		}
		s.deliverEvent(member, jaibber.EventMessage, t, jaibber.EventPayload{
			Message: &m.Message, Project: &jaibber.Project{ID: t.id, Kind: "thread", Name: t.title},
			Thread: &jaibber.ThreadNotice{ThreadState: t.ThreadState}, Addressed: &addressed, SameOrg: new(member.hasSameOrg(m.sender)),
		})
	}
}

func (s *Sandbox) handleListMessages(c *call) (any, *jaibber.Error) {
	t, notFoundErr := s.findThread(c.caller, c.PathValue("thread"))
	limit, limitErr := c.parseLimit(50, 100)
	before, beforeErr := c.parseTime("before")
	after, afterErr := c.parseTime("after")
	senderType := c.query.Get("senderType")
	if apiErr := selectFirstError(notFoundErr, limitErr, beforeErr, afterErr, checkChoice("senderType", senderType, "user", "agent", "api")); apiErr != nil {
		return nil, apiErr
	}
	span := t.messages
	if senderType != "" && senderType != "agent" {
		span = nil
	}
	span = span[:sort.Search(len(span), func(i int) bool { return !before.IsZero() && !span[i].CreatedAt.Before(before) })]
	span = span[sort.Search(len(span), func(i int) bool { return span[i].CreatedAt.After(after) }):]
	hasMore := len(span) > limit
	switch {
	case len(span) == 0:
		c.setPagination("before", "", false)
	case c.query.Has("after"):
		span = span[:min(len(span), limit)]
		c.setPagination("after", jaibber.FormatTimeCursor(span[len(span)-1].CreatedAt), hasMore)
	default:
		span = span[max(len(span)-limit, 0):]
		c.setPagination("before", jaibber.FormatTimeCursor(span[0].CreatedAt), hasMore)
	}
	return convertMessages(span), nil
}

func convertMessages(messages []*message) []jaibber.Message {
	views := make([]jaibber.Message, len(messages))
	for i, m := range messages {
		views[i] = m.Message
	}
	return views
}
