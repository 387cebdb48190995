package room

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/dispatch"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
)

// maxPendingPerPerson and maxPendingPerRoom bound the requests that have not reached an agent.
const (
	maxPendingPerPerson = 500
	maxPendingPerRoom   = 10000
)

func (h *messages) hasAgents() bool {
	return slices.ContainsFunc(h.tx.Room.Agents, func(each agent.RoomAgent) bool { return each.Backend != nil })
}

func (h *messages) handlePublic(call invocation) {
	switch {
	case call.Message.Channel == "":
		h.publisher.SendRejection(call.requester, render.NotSent+"`public:` works only in a thread of the room. Use Release to show the room an answer.")
	case call.topic != nil && call.isPublicStop():
		h.stopWork(call.requester, call.topic, h.topics.FindSharedWork(call.topic))
	default:
		h.handleRequest(call)
	}
}

// handleRequest adds a person's message to new or existing work, and queues it for the agents. Of a
// message with a prior outcome it rebuilds the work, and sends nothing.
func (h *messages) handleRequest(call invocation) {
	tx, m := h.tx, call.Message
	if call.topic == nil && m.Channel != "" && m.Thread != "" {
		call.topic = h.inheritHeldWork(call.Input)
	}
	t, text, isPrivate, isPublic := call.topic, m.Text, call.Name == command.Private, call.Name == command.Public
	if isPrivate || isPublic {
		text = call.Text
	}
	w, named := h.findPreviousWork(t, m.Account, isPublic), command.ListNamedAgents(text, tx.Room.Agents)
	if reason := h.validateRequest(m, t, w, text, named); reason != "" &&
		(call.PriorOutcome == "" || len(tx.Room.Agents) == 0 || !command.MayStartHeldWork(m, tx.Room.Agents)) {
		h.rejectRequest(call, reason)
		return
	}

	handles, isVisitor := h.selectAgents(w, named), h.people.IsVisitor(m.Account, tx.Name)
	isContextOnly := !m.MentionsBot && m.Channel != "" && len(named) == 0 && len(m.Mentions) > 0 && !isVisitor
	targetsHeldAgent, continuesHeldWork := tx.Room.HasHeldAgent(handles), w != nil && w.HeldFor != ""
	// The audience of a channel that the room has lost since m was received is unknown.
	isFromRemovedChannel := tx.Config.IsInSharedChannel(m) && !tx.Room.HasSurface(m.GetSurface())
	isHeld := isPrivate || isFromRemovedChannel || targetsHeldAgent && (!isPublic || !isContextOnly) || m.Channel == "" || continuesHeldWork || isVisitor
	continuesWork := w != nil && h.topics.IsActive(w) && !isPrivate && isHeld == continuesHeldWork &&
		(!targetsHeldAgent || len(w.Handles) == 0 || slices.Equal(handles, w.Handles))
	switch {
	case isPublic && isHeld:
		h.rejectRequest(call, render.NotSent+render.FormatHandles(handles)+" always works in private. Name another agent, or leave out `public:`.")
		return
	case isContextOnly && !isPrivate && !isPublic && !continuesHeldWork && !continuesWork:
		return
	case !continuesWork && t != nil && len(t.Works) >= topic.MaxWorkCount:
		h.rejectRequest(call, fmt.Sprintf(render.NotSent+"It would start other work, and this thread already has %d pieces. Start a new thread.", topic.MaxWorkCount))
		return
	}

	t = h.ensureTopic(call.Input, t)
	if !continuesWork {
		w = h.createWork(t, m, isHeld)
	}
	w.Handles = handles
	if h.topics.RecordAuthor(w, m.Account); call.PriorOutcome != "" {
		return
	}
	if m.Channel == "" {
		w.DirectThread = m.GetSurface().FormatThreadKey(m.Thread)
	} else if isHeld && !isVisitor {
		h.explainHeldMessage(publish.NewRequester(m, t), continuesHeldWork && !isPrivate && (t.IsShared || len(m.Mentions) > 0))
	}
	if !isVisitor {
		text = h.expandMentions(text, m.Mentions)
	}
	h.sendRequest(t, w, m, dispatch.Message{Text: text, Quotes: m.Quotes, Files: m.Files, ContextOnly: isContextOnly})
}

func (h *messages) createWork(t *topic.Topic, m *chat.Message, isHeld bool) *topic.Work {
	var heldFor identity.Account
	if isHeld {
		heldFor = m.Account
	}
	w := h.topics.CreateWork(t, m.GetSurface(), heldFor)
	w.Visitor = h.people.IsVisitor(m.Account, h.tx.Name)
	return w
}

// sendRequest publishes m, and queues content for w's agents.
func (h *messages) sendRequest(t *topic.Topic, w *topic.Work, m *chat.Message, content dispatch.Message) {
	requester := publish.NewRequester(m, t)
	entry := &feed.Entry{
		Kind: feed.KindUserMessage, Actor: m.Account, Surface: requester.Surface, Message: m.ID, Text: content.Text,
		AuditAction: "asked", StartsPendingReply: !content.ContextOnly,
	}
	for _, file := range m.Files {
		entry.Files = append(entry.Files, render.FormatFileName(file))
	}
	content.Seq = h.publisher.PublishEntry(t, w, entry).Seq
	if question := h.topics.GetCard(w.Question); question.IsOpen() && !content.ContextOnly {
		h.publisher.DecideCard(question, "Answered by {actor}.", requester, "")
	}
	if t.MentionsOnly && m.Channel != "" {
		content.Before = m.At
	}
	if turn := h.agents.Turns.EnqueueTurn(t, w, requester, w.Handles, content); !content.ContextOnly {
		h.agents.Turns.ScheduleAcknowledgement(turn, m)
	}
}

// findPreviousWork returns the work in t that account's message follows, even if it has ended, or nil.
func (h *messages) findPreviousWork(t *topic.Topic, account identity.Account, isSharedOnly bool) *topic.Work {
	if w := h.topics.FindHeldWork(t, account); w != nil && !isSharedOnly {
		return w
	}
	return cmp.Or(h.topics.FindSharedWork(t), t.FindLastWork(func(w *topic.Work) bool { return w.HeldFor == "" }))
}

// selectAgents returns the agents that the person named, else those of w so far, else the room's first.
func (h *messages) selectAgents(w *topic.Work, named []string) []string {
	if len(named) == 0 && w != nil {
		named = slices.DeleteFunc(slices.Clone(w.Handles), func(handle string) bool {
			return h.tx.Room.FindAgent(handle) == nil && (w.Hire == nil || w.Hire.Handle != handle)
		})
	}
	if len(named) == 0 {
		return []string{h.tx.Room.Agents[0].Handle}
	}
	return named
}

// validateRequest returns why m can't be sent, or "".
func (h *messages) validateRequest(m *chat.Message, t *topic.Topic, w *topic.Work, text string, named []string) string {
	if typed, suggestion := h.findMistypedHandle(m, w, text); typed != "" {
		return render.NotSent + "This room has no agent `@" + typed + "`. Did you mean `@" + suggestion + "`? Send the whole request again."
	}
	if !h.hasAgents() {
		return "This room has no agents yet. An admin can add them."
	}
	size, maxBytes := input.MeasureMessage(m), h.agents.Turns.GetMaxInputBytes(h.selectAgents(w, named))
	exceededAgentLimit := h.agents.Turns.GetExceededAgentLimit(named)
	switch ownCount, totalCount := h.agents.CountPending(m.Account); {
	case strings.TrimSpace(text) == "" && len(m.Files)+len(m.Quotes) == 0 && (m.Thread == "" || t != nil || text != m.Text):
		return "There was nothing in that message to send. Type `help` to see what I can do."
	case size > maxBytes:
		return render.NotSent + render.FormatSizeError(size, maxBytes)
	case exceededAgentLimit > 0:
		return fmt.Sprintf("That was not sent: one message can go to %d agents at most.", exceededAgentLimit)
	case ownCount >= maxPendingPerPerson:
		return fmt.Sprintf("That was not sent: %d of your messages are already waiting in this room. Send it again once they have gone.", maxPendingPerPerson)
	case totalCount >= maxPendingPerRoom:
		return fmt.Sprintf("That was not sent: %d messages are already waiting in this room. Send it again once they have gone.", maxPendingPerRoom)
	}
	return ""
}

// findMistypedHandle checks text against the room's agents and the hire of w, which may be nil.
func (h *messages) findMistypedHandle(m *chat.Message, w *topic.Work, text string) (typed, suggestion string) {
	if !strings.Contains(text, "@") {
		return "", ""
	}
	var handles []string
	for _, each := range h.tx.Room.Agents {
		handles = append(handles, each.Handle)
	}
	if w != nil && w.Hire != nil {
		handles = append(handles, w.Hire.Handle)
	}
	return command.FindMistypedHandle(text, m.Mentions, handles)
}

// rejectRequest tells the author reason. If the request was private or had a mistyped handle, it is
// recorded as stopped work, so that a correction in its thread goes to the intended agent and stays held.
func (h *messages) rejectRequest(call invocation, reason string) {
	tx, m, t := h.tx, call.Message, call.topic
	// A request with a prior outcome has already been rejected.
	if call.PriorOutcome == "" {
		h.publisher.SendRejection(call.requester, reason)
	}
	if m.Channel == "" || !call.IsRequest() || call.Name == command.Public || len(tx.Room.Agents) == 0 ||
		t == nil && tx.Config.IsPullApp(m.App) || t != nil && (h.topics.FindHeldWork(t, m.Account) != nil || len(t.Works) >= topic.MaxWorkCount) {
		return
	}
	handles := command.ListNamedAgents(m.Text, tx.Room.Agents)
	_, suggestion := h.findMistypedHandle(m, nil, cmp.Or(call.Text, m.Text))
	if suggestion != "" {
		handles = []string{suggestion}
	}
	if isHeld := call.Name == command.Private || tx.Room.HasHeldAgent(handles); isHeld || suggestion != "" && t == nil {
		w := h.createWork(h.ensureTopic(call.Input, t), m, isHeld)
		w.Stopped, w.Handles = true, handles
	}
}

// explainHeldMessage tells the author of a held message in a channel who will see what.
// mayBeForRoom is true if the message is held only because earlier work in its thread is.
func (h *messages) explainHeldMessage(requester publish.Requester, mayBeForRoom bool) {
	switch {
	case mayBeForRoom:
		h.publisher.SendNotice(requester, "That reply is part of your private work in this thread, so it was not passed on to the room and any answer "+
			"comes to you alone. Start with `public:` to reply to the room.")
	case !h.tx.Config.IsPullApp(requester.Surface.App()) && !h.state.Warned[requester.Account]:
		maputil.Set(&h.state.Warned, requester.Account, true)
		h.tx.Save(&h.state)
		h.publisher.SendNotice(requester, "The answers will come to you alone. What you type in this channel is still seen by everyone in it; "+
			"send me a direct message to keep that private too.")
	}
}

// expandMentions replaces each of mentions in text with its person's name.
func (h *messages) expandMentions(text string, mentions []chat.Mention) string {
	var pairs []string
	for _, mention := range mentions[:min(len(mentions), command.MaxMentions)] {
		if _, isKnown := h.people.GetProfile(mention.Account); isKnown && mention.Text != "" {
			pairs = append(pairs, mention.Text, "@"+h.people.GetName(mention.Account))
		}
	}
	if len(pairs) == 0 {
		return text
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
