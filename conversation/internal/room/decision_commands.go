package room

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

// A typed decision only requests a confirmation. Text alone carries nothing out.

const maxBriefRunes = 19000

func (h *messages) confirmIfValid(call invocation, w *topic.Work, action *topic.PendingAction) {
	action.Command, action.Text = call.Name, call.Text
	if reason := h.confirmations.validateAction(w, action); reason != "" {
		h.publisher.SendNotice(call.requester, reason)
	} else {
		h.confirmations.requestConfirmation(call.requester, call.topic, w, action)
	}
}

// confirmCardDecision requests a confirmation about target, which may be nil.
func (h *messages) confirmCardDecision(call invocation, target *topic.Card) {
	target = cmp.Or(target, &topic.Card{})
	_, w := h.topics.GetWork(target.Topic, target.Work)
	h.confirmIfValid(call, w, &topic.PendingAction{Target: target.ID, Handle: target.Agent})
}

// confirmProposalDecision is about the newest open proposal in the thread that the person may decide.
func (h *messages) confirmProposalDecision(call invocation) {
	t, account := cmp.Or(call.topic, &topic.Topic{}), call.requester.Account
	ids := []string{t.Released}
	for _, w := range t.Works {
		ids = append(ids, w.Proposal)
	}
	var newest *topic.Card
	for _, id := range ids {
		if card := h.topics.GetCard(id); card.IsOpen() && (card.HeldFor == "" || h.people.IsSamePerson(account, card.HeldFor)) &&
			h.buttons.getCardRole(account, card) >= identity.Editor && (newest == nil || card.Seq > newest.Seq) {
			newest = card
		}
	}
	h.confirmCardDecision(call, newest)
}

// confirmHeldItemDecision is about the newest item in the thread that is held for the person.
func (h *messages) confirmHeldItemDecision(call invocation) {
	var newest *topic.Card
	for _, card := range h.topics.ListPendingCards(h.people.GetPerson(call.requester.Account).Accounts) {
		if (card.Kind == topic.CardHeld || card.Kind == topic.CardProposal) && call.topic != nil && card.Topic == call.topic.ID {
			newest = card
		}
	}
	h.confirmCardDecision(call, newest)
}

func (h *messages) confirmResume(call invocation) {
	w, action := h.topics.FindWorkOf(call.topic, call.requester.Account), &topic.PendingAction{}
	if w != nil {
		if session := h.agents.Pauses.FindPausedSession(w); session != nil {
			action.Target = session.ID
		}
	}
	h.confirmIfValid(call, w, action)
}

func (h *messages) confirmRating(call invocation) {
	w, action := h.topics.FindWorkOf(call.topic, call.requester.Account), &topic.PendingAction{}
	action.Score, _ = strconv.Atoi(call.Argument) // The grammar allows only a digit.
	if hired := call.topic.FindLastWork(func(each *topic.Work) bool { return each.Hire != nil && (each.HeldFor == "" || each == w) }); hired != nil {
		w, action.Handle = hired, hired.Hire.Handle
	}
	h.confirmIfValid(call, w, action)
}

func (h *messages) confirmHire(call invocation) {
	m, w := call.Message, h.topics.FindWorkOf(call.topic, call.requester.Account)
	if h.agents.Hires.EndHireWithoutSession(call.topic, w); m.Channel == "" {
		w = &topic.Work{HeldFor: m.Account}
	}
	reason, brief := h.confirmations.validateHire(w, call.Argument), call.Text
	for _, quote := range m.Quotes {
		brief += "\n\n> " + textutil.TruncateToSingleLine(cmp.Or(quote.Author, "someone"), render.MaxNameRunes) + ": " + strings.ReplaceAll(quote.Text, "\n", "\n> ")
	}
	switch {
	case reason != "":
	case len(m.Files) > 0:
		reason = "Nobody was hired, because a brief can't have attachments. Send the `hire` without them, then attach them to a reply in its thread."
	case call.Text == "" || utf8.RuneCountInString(brief) > maxBriefRunes:
		reason = fmt.Sprintf("A hire needs a brief of up to %d characters: `hire @AGENT: BRIEF`.", maxBriefRunes)
	}
	if reason != "" {
		h.publisher.SendNotice(call.requester, reason)
		return
	}
	t := h.ensureTopic(call.Input, call.topic)
	if w == nil {
		w = h.createWork(t, m, false)
	}
	h.topics.RecordAuthor(w, m.Account)
	h.publisher.PublishEntry(t, w, &feed.Entry{Kind: feed.KindUserMessage, Actor: m.Account, Surface: m.GetSurface(), Message: m.ID, Text: m.Text, AuditAction: "asked"})
	h.confirmations.requestConfirmation(publish.NewRequester(m, t), t, w, &topic.PendingAction{Command: command.Hire, Handle: call.Argument, Text: brief})
}
