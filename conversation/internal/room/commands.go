package room

import (
	"fmt"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

// invocation is one message with what every command needs of it.
type invocation struct {
	*input.Input
	command.Command
	// topic is nil if the message's thread has no work that its author may see.
	topic     *topic.Topic
	requester publish.Requester
}

// commandHandler defines who may use a command in a room, and what it does. A command for the direct
// conversation itself, such as `link`, has its handler in router.go.
type commandHandler struct {
	minRole identity.Role
	run     func(*messages, invocation)
	// runForVisitor is nil if a visitor may not use the command.
	runForVisitor func(*messages, invocation)
}

var commandHandlers = map[command.Name]commandHandler{
	"":              {identity.Editor, (*messages).handleRequest, (*messages).handleRequest},
	command.Private: {identity.Editor, (*messages).handleRequest, (*messages).handleRequest},
	command.Public:  {identity.Editor, (*messages).handlePublic, nil},
	command.Stop:    {identity.Editor, (*messages).handleStop, (*messages).handleStop},
	command.Accept:  {identity.Editor, (*messages).confirmProposalDecision, (*messages).confirmProposalDecision},
	command.Reject:  {identity.Editor, (*messages).confirmProposalDecision, (*messages).confirmProposalDecision},
	command.Release: {identity.Editor, (*messages).confirmHeldItemDecision, nil},
	command.Discard: {identity.Editor, (*messages).confirmHeldItemDecision, nil},
	command.Resume:  {identity.Editor, (*messages).confirmResume, (*messages).confirmResume},
	command.Hire:    {identity.Editor, (*messages).confirmHire, nil},
	command.Rate:    {identity.Editor, (*messages).confirmRating, nil},
	command.Help:    {identity.Viewer, (*messages).showHelp, (*messages).showVisitorHelp},
	command.Status:  {identity.Viewer, (*messages).showStatus, (*messages).showVisitorHelp},
	command.Agents:  {identity.Viewer, (*messages).listAgents, (*messages).showVisitorHelp},
	command.Find:    {identity.Viewer, (*messages).listAgents, nil},
	command.Link:    {identity.Viewer, (*messages).explainDirectOnly, nil},
	command.Login:   {identity.Viewer, (*messages).explainDirectOnly, nil},
}

// messages handles what people type in a room, or what their direct room routes to it.
type messages struct {
	*parts
	state messageState
}

type messageState struct {
	// LastInThreadMentionAt is the time of the latest mention in a thread that people began. Only a
	// top-level message older than this can already have a topic.
	LastInThreadMentionAt time.Time `json:"lastInThreadMentionAt,omitzero"`
	// Warned accounts have been told that what they type in a channel is seen there.
	Warned map[identity.Account]bool `json:"warned,omitempty"`
}

func (*messageState) GetRecordKey() (storage.Table, string, string) {
	return storage.States, "room", ""
}

func (h *messages) newInvocation(in *input.Input) invocation {
	m, t := in.Message, h.findTopic(in)
	if t != nil && h.people.IsVisitor(m.Account, h.tx.Name) && (len(t.Works) == 0 || !t.Works[0].Visitor || t.Works[0].HeldFor != m.Account) {
		t = nil
	}
	return invocation{in, command.Parse(m), t, publish.NewRequester(m, t)}
}

func (h *messages) handleMessage(in *input.Input) {
	h.holdIfThreadUnknown(in)
	m, call := in.Message, h.newInvocation(in)
	handler, role, isVisitor := commandHandlers[call.Name], h.getRole(m.Account), h.people.IsVisitor(m.Account, h.tx.Name)
	switch reason := h.getRejectionReason(in); {
	case role == identity.NoRole && !isVisitor:
		h.rejectNonMember(call.requester)
	case reason != "":
		h.rejectRequest(call, reason)
	case isVisitor && handler.runForVisitor == nil:
		h.publisher.SendRejection(call.requester, "`"+string(call.Name)+"` is not available here. Type `help` to see what is.")
	case isVisitor:
		handler.runForVisitor(h, call)
	case role >= handler.minRole:
		handler.run(h, call)
	case m.MentionsBot || m.Channel == "" || len(m.Mentions) == 0:
		// A viewer's remark to a colleague gets no response.
		h.publisher.SendRejection(call.requester, "You are a viewer in this room, so you can read but not ask or decide. An owner can make you an editor.")
	}
}

// getRejectionReason returns why in's message can't be acted on in any room, or "".
func (p *parts) getRejectionReason(in *input.Input) string {
	switch {
	case in.Message.ViaApp:
		return render.NotSent + "Another app posted it under your name, and I act only on what people send themselves. Please type it again."
	case in.FileCount > 0:
		return fmt.Sprintf(render.NotSent+"It has %d files, and one message can have %d. Send them in several messages.", in.FileCount, input.MaxFileCount)
	case in.Oversize > 0:
		maxBytes := input.MaxMessageBytes
		if p.tx.Room != nil && len(p.tx.Room.Agents) > 0 {
			maxBytes = p.agents.Turns.GetMaxInputBytes([]string{p.tx.Room.Agents[0].Handle})
		}
		return render.NotSent + render.FormatSizeError(in.Oversize, maxBytes)
	}
	return ""
}

func (h *messages) showHelp(call invocation) {
	var agents strings.Builder
	for _, each := range h.tx.Room.Agents {
		if agents.WriteString("\n- `@" + each.Handle + "`"); each.Held {
			agents.WriteString(" (always private)")
		}
		if each.About != "" {
			agents.WriteString(": " + each.About)
		}
	}
	h.publisher.SendDetails(call.requester, "This is "+h.tx.Name+".", command.FormatHelp()+"\n\nThe agents here, the first of which answers by default:\n"+agents.String())
}

func (h *messages) showVisitorHelp(call invocation) {
	h.publisher.SendDetails(call.requester, "Only you see your conversations here.", "Type a request, and reply in its thread to go on. `stop` ends the thread's work.")
}

func (h *messages) explainDirectOnly(call invocation) {
	h.publisher.SendNotice(call.requester, "`"+string(call.Name)+"` works only in a direct message to me, where nobody else can see it.")
}

func (h *messages) listAgents(call invocation) {
	switch pendingCount, _ := h.agents.CountPending(call.requester.Account); {
	case call.Name == command.Find && call.Text == "":
		h.publisher.SendNotice(call.requester, "Say what to look for, such as `find: code review`.")
	case !h.hasAgents() || pendingCount >= maxPendingPerPerson:
		h.publisher.SendRejection(call.requester, "The agent network can't be asked right now.")
	default:
		h.agents.ListAgents(call.requester, textutil.TruncateToSingleLine(call.Text, 100))
	}
}

func (h *messages) showStatus(call invocation) {
	account := call.requester.Account
	person, text := h.people.GetPerson(account), "You are an "+h.getRole(account).String()
	if h.getRole(account) == identity.Viewer {
		text = "You are a viewer"
	}
	text += " in " + h.tx.Name + "."
	if pause := h.audience.GetPause(call.requester.Surface); pause != nil {
		text += " It is paused here: " + pause.Reason
	}
	unsentCount, unansweredCount := 0, h.agents.Turns.CountAwaitingReply(account)
	for _, each := range person.Accounts {
		count, _ := h.agents.CountPending(each)
		unsentCount += count
	}
	if unsentCount+unansweredCount > 0 {
		text += fmt.Sprintf(" Of your requests, %d wait to be sent and %d wait for an answer.", unsentCount, unansweredCount)
	}
	cards := h.topics.ListPendingCards(person.Accounts)
	switch {
	case len(cards) == 0:
		text += " Nothing waits for you."
	case len(cards) > topic.MaxRepeatedItems:
		text += fmt.Sprintf(" %d things wait for you; here are the oldest %d.", len(cards), topic.MaxRepeatedItems)
	default:
		text += fmt.Sprintf(" Waiting for you: %d.", len(cards))
	}
	h.publisher.SendNotice(call.requester, text)
	for _, card := range cards[:min(len(cards), topic.MaxRepeatedItems)] {
		h.publisher.RepeatEntry(call.requester, card.Seq)
	}
}
