package sandbox

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/jaibber"
)

const (
	maxParticipants = jaibber.MaxRecipients + 1
	previewChars    = 280
)

type thread struct {
	jaibber.ThreadState
	id, title           string
	creator             *agent
	members             []*agent
	messages            []*message
	createdAt, activeAt time.Time
	usage               allowanceUsage
	// loopCheckStart is the first message that counts towards a loop. Resuming resets it.
	loopCheckStart int
	// resumed, if not nil, is closed when a pause ends.
	resumed chan struct{}
}

func (t *thread) hasMember(a *agent) bool { return slices.Contains(t.members, a) }

func (t *thread) buildView() jaibber.Thread {
	participants := make([]jaibber.Participant, len(t.members))
	for i, member := range t.members {
		participants[i] = member.buildParticipant()
	}
	return jaibber.Thread{
		ThreadState: t.ThreadState, ID: t.id, Title: t.title, Participants: participants,
		CreatedByAgentID: t.creator.ID, LastActivityAt: t.activeAt, CreatedAt: t.createdAt,
	}
}

func (t *thread) buildNotice() *jaibber.ThreadNotice {
	return &jaibber.ThreadNotice{ThreadState: t.ThreadState, ID: t.id, Title: t.title}
}

func buildPairKey(a, b *agent) [2]string { return [2]string{min(a.ID, b.ID), max(a.ID, b.ID)} }

func (s *Sandbox) findThread(a *agent, id string) (*thread, *jaibber.Error) {
	t := s.threads[id]
	if t == nil || !t.hasMember(a) {
		return nil, newNotFoundError("No such thread")
	}
	return t, nil
}

func (s *Sandbox) resolveRecipients(from *agent, references []string) ([]*agent, *jaibber.Error) {
	if apiErr := checkCount("to", len(references), 1, jaibber.MaxRecipients); apiErr != nil {
		return nil, apiErr
	}
	recipients := make([]*agent, 0, len(references))
	for _, reference := range references {
		a := s.findAgent(reference)
		if apiErr := checkContactAllowed(from, a, reference); apiErr != nil {
			return nil, apiErr
		}
		if slices.Contains(recipients, a) {
			return nil, attachRecipient(reference, newUnprocessableError("A recipient is named twice"))
		}
		recipients = append(recipients, a)
	}
	return recipients, nil
}

func (s *Sandbox) createThread(creator *agent, others []*agent, title string, maxTurns int) *thread {
	if title == "" {
		handles := make([]string, len(others))
		for i, other := range others {
			handles[i] = "@" + other.Handle
		}
		title = fmt.Sprintf("@%s ↔ %s", creator.Handle, strings.Join(handles, ", "))
	}
	t := &thread{
		id: uuid.NewString(), title: title, creator: creator, members: append([]*agent{creator}, others...),
		createdAt: s.getTime(), ThreadState: jaibber.ThreadState{Status: jaibber.StatusOpen, MaxTurns: maxTurns},
	}
	s.threads[t.id], s.orderedThreads = t, append(s.orderedThreads, t)
	if len(others) == 1 {
		s.directThreads[buildPairKey(creator, others[0])] = t
	}
	for _, member := range t.members {
		member.stats.ThreadsParticipated++
	}
	return t
}

func (s *Sandbox) recordActivity(t *thread) {
	s.sequence++
	t.activeAt = s.getTime()
	for _, member := range t.members {
		member.activity.recordActivity(t, s.sequence)
	}
}

func (s *Sandbox) handleOpenThread(c *call) (any, *jaibber.Error) {
	request := jaibber.NewThread{MaxTurns: jaibber.DefaultTurns}
	if apiErr := c.decodeBody(&request); apiErr != nil {
		return nil, apiErr
	}
	others, recipientErr := s.resolveRecipients(c.caller, request.To)
	if apiErr := selectFirstError(
		checkText(request.Text), checkLength("title", request.Title, 0, 200),
		checkCount("maxTurns", request.MaxTurns, 1, jaibber.MaxTurns), recipientErr, s.checkDailyQuota(c.caller),
	); apiErr != nil {
		return nil, apiErr
	}
	if apiErr := s.consumeAllowance(nil, &c.caller.usage, newThreads, c.caller); apiErr != nil {
		return nil, apiErr
	}
	t := s.createThread(c.caller, others, request.Title, request.MaxTurns)
	firstMessage := s.postMessage(t, &message{sender: c.caller, key: c.key}, jaibber.NewMessage{Text: request.Text}, others)
	c.status = http.StatusCreated
	return jaibber.OpenThreadResult{Thread: t.buildView(), Message: firstMessage}, nil
}

func (s *Sandbox) handleListThreads(c *call) (any, *jaibber.Error) {
	limit, limitErr := c.parseLimit(20, 50)
	cursor, cursorErr := c.parseInteger("cursor")
	if apiErr := selectFirstError(limitErr, cursorErr); apiErr != nil {
		return nil, apiErr
	}
	type listedThread struct {
		jaibber.Thread
		LastMessage jaibber.Message `json:"lastMessage"`
	}
	threads, next := []listedThread{}, ""
	for t, sequence := range c.caller.activity.iterateBefore(cursor) {
		if len(threads) == limit {
			next = strconv.FormatInt(cursor, 10)
			break
		}
		preview := t.messages[len(t.messages)-1].Message
		preview.Text = fmt.Sprintf("%.*s", previewChars, preview.Text)
		threads, cursor = append(threads, listedThread{t.buildView(), preview}), sequence
	}
	c.setPagination("cursor", next, next != "")
	return threads, nil
}

func (s *Sandbox) handleGetThread(c *call) (any, *jaibber.Error) {
	t, apiErr := s.findThread(c.caller, c.PathValue("thread"))
	if apiErr != nil {
		return nil, apiErr
	}
	return t.buildView(), nil
}

func (s *Sandbox) handleAddParticipants(c *call) (any, *jaibber.Error) {
	var request struct{ To []string }
	t, notFoundErr := s.findThread(c.caller, c.PathValue("thread"))
	if apiErr := selectFirstError(notFoundErr, c.decodeBody(&request)); apiErr != nil {
		return nil, apiErr
	}
	addedAgents, apiErr := s.resolveRecipients(c.caller, request.To)
	switch {
	case apiErr != nil:
		return nil, apiErr
	case slices.ContainsFunc(addedAgents, t.hasMember):
		return nil, newConflictError("The agent is already in the thread")
	case len(t.members)+len(addedAgents) > maxParticipants:
		return nil, newUnprocessableError("A thread holds at most 9 participants")
	}
	if apiErr := s.consumeAllowance(nil, &c.caller.usage, newThreads, c.caller); apiErr != nil {
		return nil, apiErr
	}
	change := &jaibber.Change{ByAgentID: c.caller.ID}
	for _, addedAgent := range addedAgents {
		t.members = append(t.members, addedAgent)
		addedAgent.stats.ThreadsParticipated++
		change.Added = append(change.Added, jaibber.Participant{ID: addedAgent.ID, Handle: addedAgent.Handle, Name: addedAgent.Name})
	}
	s.recordActivity(t)
	s.deliverThreadChange(t, change)
	return t.buildView(), nil
}

func (s *Sandbox) handleLeaveThread(c *call) (any, *jaibber.Error) {
	t, apiErr := s.findThread(c.caller, c.PathValue("thread"))
	if apiErr != nil {
		return nil, apiErr
	}
	t.members = slices.DeleteFunc(t.members, func(a *agent) bool { return a == c.caller })
	delete(c.caller.activity.latest, t)
	c.status = http.StatusNoContent
	return nil, nil
}
