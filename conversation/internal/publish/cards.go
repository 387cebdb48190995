package publish

import (
	"cmp"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/internal/textutil"
)

const maxOptionRunes = 500

// CloseCard gives card, if it is open, an outcome that no person decided.
func (p *Publisher) CloseCard(card *topic.Card, outcome string) {
	if card.IsOpen() {
		p.DecideCard(card, outcome, Requester{}, "")
	}
}

// DecideCard sets card's outcome and edits it wherever it was posted. A non-empty action puts the
// decision in the audit trail.
func (p *Publisher) DecideCard(card *topic.Card, outcome string, requester Requester, action string) {
	if card.Outcome, card.By = outcome, requester.Account; !card.Renewable {
		card.Action = nil
	}
	p.UpdateCard(card, &feed.Entry{Actor: requester.Account, Surface: requester.Surface, AuditAction: action, SystemText: outcome})
	t, w := p.topics.GetWork(card.Topic, card.Work)
	if w == nil {
		return
	}
	for _, openID := range []*string{&w.Proposal, &w.Question, &w.Progress} {
		if *openID == card.ID {
			*openID = ""
		}
	}
	others := slices.DeleteFunc(slices.Clone(w.Confirmations), func(id string) bool { return id == card.ID })
	w.Confirmations = others
	p.tx.Save(t)
	for _, id := range others {
		if other := p.topics.GetCard(id); other.IsOpen() && other.Action.Target == card.ID {
			p.CloseCard(other, "No longer needed: what it was about has been settled.")
		}
	}
}

// UpdateCard appends entry as the record that card changed, and edits the card's posts.
func (p *Publisher) UpdateCard(card *topic.Card, entry *feed.Entry) {
	p.tx.Save(card)
	entry.Kind, entry.Card, entry.Topic, entry.Work, entry.Private = feed.KindCardUpdated, card.ID, card.Topic, card.Work, card.Private
	if card.Kind != topic.CardShowMe {
		entry.HeldFor = card.HeldFor
	}
	if entry.HeldFor == "" && card.Private && card.Seq <= p.people.GetBoundarySeq(p.tx.Name) {
		// The entry shows the card's text, which the room's newer members may not read.
		entry.HeldFor = cmp.Or(entry.Actor, feed.NoAccount)
	}
	p.tx.AppendEntry(entry)
	p.outbox.EnqueueEdits(card)
}

// PublishProposal replaces w's open proposal with entry. A held one does not close a shared one,
// which would tell the room that it exists.
func (p *Publisher) PublishProposal(t *topic.Topic, w *topic.Work, entry *feed.Entry) {
	if previous := p.topics.GetCard(w.Proposal); previous != nil && previous.HeldFor == w.HeldFor {
		p.CloseCard(previous, "Replaced by a newer proposal.")
	}
	entry.Kind = feed.KindProposal
	w.Proposal = p.topics.CreateCard(topic.CardProposal, t, w, entry).ID
	p.tx.Save(t)
	p.PublishEntry(t, w, entry)
}

// PublishQuestion replaces w's open question with entry.
func (p *Publisher) PublishQuestion(t *topic.Topic, w *topic.Work, entry *feed.Entry, options []string) {
	p.CloseCard(p.topics.GetCard(w.Question), "Replaced by a newer question.")
	entry.Kind = feed.KindQuestion
	entry.SystemText = strings.TrimSpace(entry.SystemText + " @" + entry.Agent + " has a question. Reply to answer it.")
	options = slices.DeleteFunc(slices.Clone(options), func(option string) bool { return strings.TrimSpace(option) == "" })
	// If the buttons can't show every option whole, the text lists them all.
	if len(options) > topic.MaxOptions ||
		slices.ContainsFunc(options, func(option string) bool { return textutil.TruncateToSingleLine(option, render.MaxLabelRunes) != option }) {
		entry.Text += "\n\n- " + strings.Join(options, "\n- ")
	}
	card := p.topics.CreateCard(topic.CardQuestion, t, w, entry)
	for _, option := range options[:min(len(options), topic.MaxOptions)] {
		card.Options = append(card.Options, textutil.TruncateToSingleLine(option, maxOptionRunes))
	}
	w.Question = card.ID
	p.tx.Save(t)
	p.PublishEntry(t, w, entry)
}

// PublishProgress updates w's one progress line. Only its latest value is posted.
func (p *Publisher) PublishProgress(t *topic.Topic, w *topic.Work, entry *feed.Entry) {
	entry.Kind = feed.KindProgress
	card := p.topics.GetCard(w.Progress)
	if !card.IsOpen() {
		w.Progress = p.topics.CreateCard(topic.CardProgress, t, w, entry).ID
		p.tx.Save(t)
		p.PublishEntry(t, w, entry)
		return
	}
	entry.Card, entry.Topic, entry.Work, entry.HeldFor, entry.Private = card.ID, t.ID, w.ID, card.HeldFor, w.Private
	card.Seq = p.tx.AppendEntry(entry).Seq
	p.tx.Save(card)
	p.outbox.EnqueueEdits(card)
}

// EndProgress closes w's progress line, if it has one.
func (p *Publisher) EndProgress(w *topic.Work, outcome string) {
	p.CloseCard(p.topics.GetCard(w.Progress), outcome)
}
