package room

import (
	"slices"
	"strconv"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/dispatch"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

const missingTargetText = "That button no longer leads anywhere: what it was for has expired, was erased, or was lost when a backup was restored."

// buttons carries out a press for the person who made it, with the role that they have now.
type buttons struct{ *parts }

// getCardRole returns the role with which account may press card's buttons.
func (b *buttons) getCardRole(account identity.Account, card *topic.Card) identity.Role {
	if b.router != nil || card.HeldFor == account && b.people.IsVisitor(account, b.tx.Name) {
		return identity.Editor
	}
	return b.people.GetEntryRole(account, b.tx.Name, card.Private, card.Seq)
}

func (b *buttons) handlePress(press *chat.Press) {
	requester, card, isPull := publish.NewPressRequester(press), b.topics.GetCard(press.Target), b.tx.Config.IsPullApp(press.App)
	if card == nil || isPull && press.Channel != "" && press.Channel != b.tx.Name {
		b.publisher.SendRejection(requester, missingTargetText)
		return
	}
	role := b.getCardRole(press.Account, card)
	if role == identity.NoRole {
		b.rejectNonMember(requester)
		return
	}
	if card.HeldFor != "" && !b.people.IsSamePerson(press.Account, card.HeldFor) {
		b.publisher.SendRejection(requester, "That button is for someone else.")
		return
	}
	requester.Topic = card.Topic
	b.confirmations.expireIfDue(card)
	switch isOffered := slices.ContainsFunc(render.ListButtons(card), func(each chat.Button) bool { return each.Action == press.Action }); {
	case press.Action == chat.ShowChange && card.Kind == topic.CardProposal:
		b.showChange(requester, card)
	case !isOffered && card.Renewable:
		if b.publisher.RepeatEntry(requester, card.Seq); isPull {
			b.publisher.SendNotice(requester, card.Outcome)
		}
	case !isOffered && !card.IsOpen():
		b.publisher.SendNotice(requester, "That has been settled already. "+render.ExpandActorName(b.people, card.Outcome, card.By))
	case !isOffered:
		b.publisher.SendRejection(requester, missingTargetText)
	case press.Action == chat.ShowMe:
		card.Pressed = true
		b.tx.Save(card)
		for _, seq := range card.Undelivered {
			b.publisher.RepeatEntry(requester, seq)
		}
	case press.Action == chat.Release && b.people.IsVisitor(press.Account, b.tx.Name):
		b.rejectNonMember(requester)
	case role < identity.Editor && press.Action != chat.Cancel && press.Action != chat.Discard:
		b.publisher.SendRejection(requester, "You are a viewer in this room, so you can't decide that. An editor can.")
	default:
		b.runAction(requester, card, press.Action)
	}
}

// runAction carries out one of the actions that card offers.
func (b *buttons) runAction(requester publish.Requester, card *topic.Card, action chat.Action) {
	switch action {
	case chat.Accept:
		b.decideProposal(requester, card, true, "")
	case chat.Release:
		b.releaseItem(requester, card)
	case chat.Discard:
		b.discardItem(requester, card)
	case chat.Confirm:
		b.confirmations.confirmAction(requester, card)
	case chat.Cancel:
		b.confirmations.cancelAction(requester, card)
	case chat.Renew:
		b.confirmations.renewConfirmation(requester, card)
	default:
		index, _ := strconv.Atoi(strings.TrimPrefix(string(action), render.OptionPrefix)) // Only an option's action remains.
		if card.Kind == topic.CardChoice {
			b.router.handleChoice(requester, card, index)
		} else {
			b.answerQuestion(requester, card, card.Options[index])
		}
	}
	// A card that was posted only as a notice can't be edited, so the press gets the outcome instead.
	if _, isEditable := card.Posts[requester.Surface]; !isEditable && card.HeldFor != "" && !card.IsOpen() && !b.tx.Config.IsPullApp(requester.Surface.App()) {
		outcome := render.ExpandActorName(b.people, card.Outcome, card.By)
		b.publisher.PostNotice(requester, b.publisher.AppendNotice(requester, &feed.Entry{SystemText: outcome}), delivery.Post{Outcome: outcome})
	}
}

func (b *buttons) showChange(requester publish.Requester, card *topic.Card) {
	proposal := b.tx.GetEntry(card.Seq)
	if proposal == nil || proposal.Code == "" {
		b.publisher.SendNotice(requester, missingTargetText)
		return
	}
	change := b.publisher.AppendNotice(requester, &feed.Entry{SystemText: "The full change that @" + card.Agent + " proposed.", Code: proposal.Code, Private: card.Private})
	if card.HeldFor != "" {
		card.Copies = append(card.Copies, change.Seq)
		b.tx.Save(card)
	}
	app := requester.Surface.App()
	if render.TruncateDiff(proposal.Code) == proposal.Code || requester.Surface.IsDirect() || b.tx.Config.IsPullApp(app) {
		b.publisher.PostNotice(requester, change, delivery.Post{})
		return
	}
	// A long diff is sent as a file, which a transient notice can't carry.
	b.publisher.SendNotice(requester, "The full change is long, so it comes as a direct message.")
	b.outbox.Enqueue(change, &delivery.Post{Surface: chat.NewDirectKey(app, requester.Account), To: requester.Account, Origin: requester.Surface})
}

// decideProposal accepts or rejects a proposal, and tells its agent in the same commit.
func (b *buttons) decideProposal(requester publish.Requester, card *topic.Card, isAccepted bool, reason string) {
	action, outcome := "accepted", "Accepted by {actor}."
	if !isAccepted {
		action, outcome = "rejected", "Rejected by {actor}."
	}
	report := "{actor} " + action + " your proposal."
	if reason != "" {
		report += " Their reason:"
	}
	b.publisher.DecideCard(card, outcome, requester, action)
	b.reportToAgent(requester, card, report, reason)
}

// reportToAgent tells card's agent, if it has one, the card's outcome.
func (b *buttons) reportToAgent(requester publish.Requester, card *topic.Card, report, text string) {
	if t, w := b.topics.GetWork(card.Topic, card.Work); w != nil && !w.Stopped && card.Agent != "" {
		b.agents.Turns.EnqueueTurn(t, w, requester, []string{card.Agent}, dispatch.Message{Seq: b.tx.GetLastSeq(), Report: report, Text: text})
	}
}

func (b *buttons) answerQuestion(requester publish.Requester, card *topic.Card, option string) {
	t, w := b.topics.GetWork(card.Topic, card.Work)
	if w == nil {
		b.publisher.SendNotice(requester, missingTargetText)
		return
	}
	b.publisher.DecideCard(card, "{actor} chose: "+textutil.TruncateToSingleLine(option, render.MaxLabelRunes), requester, "answered")
	b.tx.GetEntry(b.tx.GetLastSeq()).StartsPendingReply = true
	b.topics.RecordAuthor(w, requester.Account)
	b.agents.Turns.EnqueueTurn(t, w, requester, []string{card.Agent}, dispatch.Message{Seq: b.tx.GetLastSeq(), Text: option})
}

// releaseItem publishes one held item. The rest of its work stays held.
func (b *buttons) releaseItem(requester publish.Requester, card *topic.Card) {
	t, w := b.topics.GetWork(card.Topic, card.Work)
	held := b.tx.GetEntry(card.Seq)
	if w == nil || held == nil {
		b.publisher.SendNotice(requester, missingTargetText)
		return
	}
	b.publisher.DecideCard(card, "Released to the room.", requester, "")
	entry := &feed.Entry{
		Kind: held.Kind, Agent: held.Agent, Text: held.Text, Code: held.Code, SystemText: "Released by {actor}.",
		Actor: requester.Account, Surface: requester.Surface, AuditAction: "released",
		// Its holder has chosen to show it to the room as that is now.
		Topic: t.ID, Work: w.ID, Private: b.tx.Config.IsPrivate(b.tx.Name),
	}
	if held.Kind == feed.KindProposal && !w.Stopped {
		if previous := b.topics.GetCard(t.Released); previous != nil && previous.Work == w.ID {
			b.publisher.CloseCard(previous, "Replaced by a newer proposal.")
		}
		shared := b.topics.CreateCard(topic.CardProposal, t, w, entry)
		shared.HeldFor, shared.Private, t.Released = "", entry.Private, shared.ID
		b.tx.Save(t)
	}
	b.publisher.PublishShared(t, entry)
}

// discardItem erases one held item from the feed, with every entry that repeats it.
func (b *buttons) discardItem(requester publish.Requester, card *topic.Card) {
	seqs := append([]int64{card.Seq}, card.Copies...)
	b.outbox.CancelEntries(seqs)
	var quotingCards []string
	for _, seq := range seqs {
		entry := b.tx.GetEntry(seq)
		if entry == nil {
			continue
		}
		if entry.Text, entry.Code, entry.Agent = "", "", ""; entry.Kind == feed.KindConfirmation {
			quotingCards = append(quotingCards, entry.Card)
		} else {
			entry.Kind, entry.SystemText = feed.KindNote, "This item was erased."
		}
		b.tx.Change.Redactions = append(b.tx.Change.Redactions, entry)
	}
	b.publisher.DecideCard(card, "Discarded.", requester, "discarded")
	// A confirmation that was closed earlier still shows the quotation where it was posted.
	for _, id := range quotingCards {
		if confirmation := b.topics.GetCard(id); confirmation != nil {
			b.publisher.UpdateCard(confirmation, &feed.Entry{})
		}
	}
}
