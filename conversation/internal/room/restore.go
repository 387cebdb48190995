package room

import (
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

// maxExcerptRunes bounds the part of a lost message that is quoted to its author.
const maxExcerptRunes = 100

// recoverLostMessage handles a message that has a prior outcome. It rebuilds the state that
// determines how later messages are routed and who sees their answers, and forwards nothing.
func (h *messages) recoverLostMessage(in *input.Input) {
	m := in.Message
	if h.getRejectionReason(in) != "" {
		return
	}
	var isEditor bool
	if h.router != nil {
		isEditor = len(h.router.listReachableRooms(m.GetSurface(), identity.Editor)) > 0
		h.router.recoverRouting(m)
	} else {
		isEditor = h.getRole(m.Account) >= identity.Editor
		switch call := h.newInvocation(in); {
		case call.Name == command.Stop && isEditor:
			h.recoverStop(call, h.topics.FindWorkOf(call.topic, m.Account))
		case call.isPublicStop():
			if isEditor {
				h.recoverStop(call, h.topics.FindSharedWork(call.topic))
			}
			return
		case call.IsRequest() && (isEditor || command.MayStartHeldWork(m, h.tx.Room.Agents)):
			// The restore may also have lost the link that gave the author their role.
			h.handleRequest(call)
		}
	}
	if isEditor && in.PriorOutcome != input.OutcomeAnswered && command.ExpectsAnswer(m) {
		h.askToResend(in)
	}
}

// recoverStop stops w again. It posts a note only if the backup had w in progress.
func (h *messages) recoverStop(call invocation, w *topic.Work) {
	switch {
	case w == nil || w.Stopped:
	case len(w.Sessions) > 0 || h.agents.Turns.HasPendingTurns(w):
		h.stopWork(call.requester, call.topic, w)
	default:
		w.Stopped = true
		h.tx.Save(call.topic)
	}
}

// askToResend uses a direct message, since a notice in a channel may vanish before it is read.
func (h *messages) askToResend(in *input.Input) {
	m := in.Message
	requester, post := publish.Requester{Account: m.Account, Surface: chat.NewDirectKey(m.App, m.Account)}, delivery.Post{}
	if m.Channel != "" {
		post.Origin, requester.Topic = m.GetSurface(), publish.NewRequester(m, h.findTopic(in)).Topic
	}
	h.publisher.PostNotice(requester, h.publisher.AppendNotice(requester, &feed.Entry{
		SystemText: "I have no record of your message below, probably because my database was restored from a backup. " +
			"An agent may already have acted on it, so I did not forward it. If it has no answer and you still need one, send it again.",
		Text: textutil.TruncateToSingleLine(m.Text, maxExcerptRunes),
	}), post)
}
