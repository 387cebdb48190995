package room

import (
	"fmt"

	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/topic"
)

func (call invocation) isPublicStop() bool {
	return call.Name == command.Public && command.ParseText(call.Text, call.Message.Mentions, false).Name == command.Stop
}

// handleStop never stops the room's work in a thread that has work held for the person, so that
// typing it twice cannot end what colleagues are waiting for.
func (h *messages) handleStop(call invocation) {
	t, requester := call.topic, call.requester
	w := h.topics.FindWorkOf(t, requester.Account)
	if w == nil || w.HeldFor == "" {
		h.stopWork(requester, t, w)
		return
	}
	if held := t.FindLastWork(func(each *topic.Work) bool { return !each.Stopped && h.topics.IsHeldFor(each, requester.Account) }); held != nil {
		h.stopWork(requester, t, held)
		return
	}
	text := "Your private work in this thread is stopped already."
	if h.topics.FindSharedWork(t) != nil && !requester.Surface.IsDirect() && !w.Visitor {
		text += " `public: stop` stops the room's work here."
	}
	h.publisher.SendNotice(requester, text)
}

// stopWork ends w, which may be nil, and cancels whatever it has not yet sent or posted.
func (h *messages) stopWork(requester publish.Requester, t *topic.Topic, w *topic.Work) {
	if w == nil {
		text := "There is no work to stop here. Type `stop` in the thread of the work."
		if t.FindLastWork(func(each *topic.Work) bool { return each.HeldFor == "" && each.Stopped }) != nil {
			text = "The room's work in this thread is stopped already."
		}
		h.publisher.SendNotice(requester, text)
		return
	}
	w.Stopped = true
	h.tx.Save(t)
	text := "Stopped by {actor}."
	for _, id := range append([]string{w.Proposal, t.Released, w.Question, w.Progress}, w.Confirmations...) {
		if card := h.topics.GetCard(id); card.IsOpen() && card.Work == w.ID {
			h.publisher.DecideCard(card, text, requester, "")
		}
	}
	h.agents.Turns.CancelWork(t, w)
	if count := h.outbox.CancelAgentOutput(t, w); count > 0 {
		text += fmt.Sprintf(" Messages that were still to be posted are cancelled: %d.", count)
	}
	h.publisher.PublishAction(t, w, requester, "stopped", text).EndsPendingReply = true
}
