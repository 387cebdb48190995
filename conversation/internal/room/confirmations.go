package room

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/dispatch"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

const (
	confirmationTTL = 10 * time.Minute
	// maxOpenConfirmations bounds those of one piece of work. A further one replaces the oldest.
	maxOpenConfirmations = 20
	maxSummaryBytes      = 4000
	maxQuotedItemRunes   = 300
	maxRatingRunes       = 2000
)

// confirmationDeadline expires a confirmation.
type confirmationDeadline struct {
	actor.Task
	Due  time.Time `json:"due"`
	Card string    `json:"card"`
}

func (*confirmationDeadline) GetKind() string { return "confirmation_deadline" }

// confirmations asks one person to confirm an action, and carries it out.
type confirmations struct{ *parts }

// describeAction returns the gateway's own statement of what Confirm will do.
func (c *confirmations) describeAction(action *topic.PendingAction) string {
	mention := "@" + action.Handle
	switch action.Command {
	case command.Accept, command.Reject:
		return "Confirm to " + string(action.Command) + " the proposal from @" + cmp.Or(action.Proposer, action.Handle) + "."
	case command.Release:
		return "Confirm to show the room the whole of this item, which " + mention + " sent you in private."
	case command.Discard:
		return "Confirm to erase this item, which " + mention + " sent you in private."
	case command.Resume:
		return "Confirm to resume the paused conversation."
	case command.Hire:
		return "Confirm to hire " + mention + " with this brief. It and its operator will be able to read it."
	case command.Rate:
		return fmt.Sprintf("Confirm to rate %s %d out of 5. Ratings are public.", mention, action.Score)
	case command.Link:
		return c.router.describeLink(action.Other)
	}
	return "Confirm to tell " + mention + " to go ahead with what it describes here."
}

// validateAction returns why action can't be done now, or "". It is called before the confirmation, and again at it.
func (c *confirmations) validateAction(w *topic.Work, action *topic.PendingAction) string {
	switch action.Command {
	case command.Accept, command.Reject:
		if !c.topics.GetCard(action.Target).IsOpen() || w == nil {
			return "There is no open proposal in this thread."
		}
		return ""
	case command.Release, command.Discard:
		if !c.topics.GetCard(action.Target).IsOpen() || w == nil {
			return "Nothing is held for you in this thread. `status` shows all that waits for you."
		}
		return ""
	case command.Resume:
		if session := c.agents.Sessions.GetSession(action.Target); session == nil || session.ClosedForSending || session.State.Paused == "" || w == nil {
			return "Nothing is paused in this thread."
		} else if !session.CanResume() {
			return session.DescribePause()
		}
	case command.Rate:
		return validateRating(w, action.Text)
	case command.Link:
		return c.router.validateLink(action.Other)
	}
	if w == nil || w.Stopped {
		return "That work has been stopped."
	}
	if action.Command == command.Hire {
		return c.validateHire(w, action.Handle)
	}
	return ""
}

func (c *confirmations) validateHire(w *topic.Work, handle string) string {
	switch isHired := c.agents.Hires.IsHired(handle); {
	case c.tx.Room.Marketplace == nil:
		return "This room can't hire. An admin can give it a `hire_key`."
	case w != nil && w.HeldFor != "" || c.tx.Room.HasHeldAgent([]string{handle}):
		return "A hire can't be private. Type it in the room's channel, outside private work."
	case isHired:
		return "This room already has an open hire of @" + handle + ". Wait for it to end, or `stop` it in its thread."
	case w.HasOpenHire():
		return "This work already has an open hire. Start a new thread for another."
	}
	return ""
}

func validateRating(w *topic.Work, text string) string {
	switch {
	case w == nil || w.Hire == nil || w.Hire.Status != agent.HireCompleted:
		return "Only a completed hire can be rated, in its own thread."
	case w.Hire.Rated:
		return "That hire has been rated already."
	case w.HeldFor != "":
		return "Ratings are public, so private work can't be rated."
	case utf8.RuneCountInString(text) > maxRatingRunes:
		return fmt.Sprintf("A rating can have %d characters at most.", maxRatingRunes)
	}
	return ""
}

// createConfirmation stores the card that asks account, and returns its entry, which must be appended next.
func (c *confirmations) createConfirmation(account identity.Account, t *topic.Topic, w *topic.Work, action *topic.PendingAction) *feed.Entry {
	if w != nil && len(w.Confirmations) >= maxOpenConfirmations {
		c.publisher.CloseCard(c.topics.GetCard(w.Confirmations[0]), "Replaced by a newer confirmation.")
		w.Confirmations = w.Confirmations[max(0, len(w.Confirmations)-maxOpenConfirmations+1):]
	}
	entry := &feed.Entry{Kind: feed.KindConfirmation, HeldFor: account, SystemText: c.describeAction(action), Text: action.Text}
	if action.IsPrepared {
		entry.Agent = action.Handle
	}
	card := c.topics.CreateCard(topic.CardConfirmation, t, w, entry)
	card.Action, card.Expires = action, c.tx.Now.Add(confirmationTTL)
	if action.Command == command.Release || action.Command == command.Discard {
		target := c.topics.GetCard(action.Target)
		if item := c.tx.GetEntry(target.Seq); item != nil {
			entry.Agent, entry.Text = item.Agent, textutil.TruncateToSingleLine(item.Text+"\n"+item.Code, maxQuotedItemRunes)
			target.Copies = append(target.Copies, card.Seq)
			c.tx.Save(target)
		}
	}
	if w != nil {
		entry.Topic, entry.Work, entry.Private = t.ID, w.ID, w.Private
		w.Confirmations = append(w.Confirmations, card.ID)
		c.tx.Save(t)
	}
	c.tx.Tasks.Add(&confirmationDeadline{Task: actor.Task{Topic: card.Topic}, Due: card.Expires, Card: card.ID})
	return entry
}

// requestConfirmation asks requester where they are.
func (c *confirmations) requestConfirmation(requester publish.Requester, t *topic.Topic, w *topic.Work, action *topic.PendingAction) {
	c.publisher.PostNotice(requester, c.tx.AppendEntry(c.createConfirmation(requester.Account, t, w, action)), delivery.Post{})
}

// requestAgentDecision asks account about a decision that handle prepared. It uses a direct
// message, since the person may be away by now.
func (c *confirmations) requestAgentDecision(t *topic.Topic, w *topic.Work, handle string, account identity.Account, decision *agent.Decision) {
	action := &topic.PendingAction{Command: topic.ActionProceed, Handle: handle, IsPrepared: true, Text: decision.Summary}
	if len(action.Text) > maxSummaryBytes {
		action.Text = strings.ToValidUTF8(action.Text[:maxSummaryBytes], "") + " (… cut short)"
	}
	if name := command.Name(decision.Action); name == command.Accept || name == command.Reject {
		proposal := c.topics.GetCard(w.Proposal)
		if !proposal.IsOpen() {
			c.agents.Turns.EnqueueTurn(t, w, publish.Requester{Account: account, Surface: w.Surface}, []string{handle}, dispatch.Message{
				Seq: c.tx.GetLastSeq(), Report: "Nobody was asked to confirm your decision, because this work has no open proposal.",
			})
			return
		}
		action.Command, action.Target, action.Proposer = name, proposal.ID, proposal.Agent
	}
	c.publisher.PublishEntry(t, w, c.createConfirmation(account, t, w, action))
	c.publisher.AnnounceHeld(t, w)
}

func (c *confirmations) cancelAction(requester publish.Requester, card *topic.Card) {
	c.publisher.DecideCard(card, "Cancelled.", requester, "cancelled")
	c.buttons.reportToAgent(requester, card, "{actor} cancelled the decision that you prepared. Do not go ahead.", "")
}

// confirmAction closes card and carries out its action, in one commit.
func (c *confirmations) confirmAction(requester publish.Requester, card *topic.Card) {
	action := card.Action
	t, w := c.topics.GetWork(card.Topic, card.Work)
	if reason := c.validateAction(w, action); reason != "" {
		c.publisher.DecideCard(card, "Not done. "+reason, requester, "")
		return
	}
	c.publisher.DecideCard(card, "Confirmed.", requester, "")
	switch action.Command {
	case command.Accept, command.Reject:
		target, reason := c.topics.GetCard(action.Target), action.Text
		if action.IsPrepared {
			reason = ""
		}
		if c.buttons.decideProposal(requester, target, action.Command == command.Accept, reason); action.IsPrepared && target.Agent != action.Handle {
			c.buttons.reportToAgent(requester, card, "{actor} confirmed the decision that you prepared.", "")
		}
	case command.Release:
		c.buttons.releaseItem(requester, c.topics.GetCard(action.Target))
	case command.Discard:
		c.buttons.discardItem(requester, c.topics.GetCard(action.Target))
	case command.Resume:
		c.publisher.PublishAction(t, w, requester, "resumed", "{actor} resumed the conversation.")
		c.agents.Pauses.EnqueueResume(c.agents.Sessions.GetSession(action.Target), t.ID, w.ID)
	case command.Hire:
		entry := c.publisher.PublishAction(t, w, requester, "hired", "{actor} hired @"+action.Handle+".")
		entry.StartsPendingReply = true
		c.agents.Hires.EnqueueHire(t, w, requester, action.Handle, action.Text, entry.Seq)
	case command.Rate:
		c.publisher.PublishAction(t, w, requester, "rated", fmt.Sprintf("{actor} rated @%s %d out of 5, in public.", w.Hire.Handle, action.Score))
		c.agents.Hires.EnqueueRating(t, w, requester.Account, action.Score, action.Text)
	case command.Link:
		c.router.confirmLink(action.LinkRequest)
	default:
		c.publisher.PublishAction(t, w, requester, "confirmed", "{actor} confirmed a decision that @"+action.Handle+" prepared.").StartsPendingReply = true
		c.buttons.reportToAgent(requester, card, "{actor} confirmed the decision that you prepared. It was:", action.Text)
	}
}

func (c *confirmations) handleDeadline(deadline *confirmationDeadline) {
	if c.tx.Now.Before(deadline.Due) {
		c.tx.Tasks.Postpone(&deadline.Task, deadline.Due)
		return
	}
	c.tx.Tasks.Finish(&deadline.Task)
	c.expireIfDue(c.topics.GetCard(deadline.Card))
}

// expireIfDue closes card, which may be nil, if it is an open confirmation whose time has passed.
func (c *confirmations) expireIfDue(card *topic.Card) {
	if !card.IsOpen() || card.Kind != topic.CardConfirmation || c.tx.Now.Before(card.Expires) {
		return
	}
	// A renewable card keeps its text, which must not outlive retention.
	retention := c.tx.Config.Retention
	card.Renewable = card.Action.Command != command.Link && (retention == 0 || c.tx.Now.Sub(card.Expires)+confirmationTTL < retention)
	c.publisher.CloseCard(card, "This expired after 10 minutes.")
	if _, w := c.topics.GetWork(card.Topic, card.Work); w != nil {
		c.buttons.reportToAgent(publish.Requester{Account: card.HeldFor, Surface: w.Surface}, card,
			"{actor} did not confirm the decision that you prepared, and it has expired. Do not go ahead.", "")
	}
}

// renewConfirmation replaces an expired confirmation, once, if its action is still valid.
func (c *confirmations) renewConfirmation(requester publish.Requester, card *topic.Card) {
	action := card.Action
	t, w := c.topics.GetWork(card.Topic, card.Work)
	card.Renewable = false
	if reason := c.validateAction(w, action); reason != "" {
		c.publisher.DecideCard(card, "Expired. "+reason, publish.Requester{}, "")
		return
	}
	c.publisher.DecideCard(card, "Expired, and asked again.", publish.Requester{}, "")
	c.requestConfirmation(requester, t, w, action)
}
