package topic

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// CardKind is what a card asks of its readers.
type CardKind string

// The kinds of card.
const (
	CardProposal     CardKind = "proposal"
	CardQuestion     CardKind = "question"
	CardHeld         CardKind = "held"
	CardConfirmation CardKind = "confirmation"
	CardProgress     CardKind = "progress"
	CardShowMe       CardKind = "show-me"
	CardChoice       CardKind = "choice"
)

const (
	// MaxOptions bounds the buttons of a card.
	MaxOptions = 10
	// MaxRepeatedItems bounds how many waiting items one `status` or Show me repeats.
	MaxRepeatedItems = 10
	// ActionProceed is an agent's decision that is about no proposal.
	ActionProceed command.Name = "proceed"
)

// Card is the mutable part of a post: its buttons and, once closed, who decided what. Its text is
// in the feed entry at Seq.
type Card struct {
	ID    string   `json:"id"`
	Kind  CardKind `json:"kind"`
	Topic string   `json:"topic,omitempty"`
	Work  string   `json:"work,omitempty"`
	Seq   int64    `json:"seq"`
	// HeldFor is the one person who may press it.
	HeldFor identity.Account `json:"for,omitempty"`
	Private bool             `json:"private,omitempty"`
	// Visitor reports that HeldFor is a visitor, who cannot release the card.
	Visitor bool `json:"visitor,omitempty"`
	// Copies are the later entries that repeat its text, and are erased with it.
	Copies []int64 `json:"copies,omitempty"`
	// Agent is the handle that is told the outcome.
	Agent   string   `json:"agent,omitempty"`
	Options []string `json:"options,omitempty"`
	// Action and Expires belong to a confirmation.
	Action  *PendingAction `json:"action,omitempty"`
	Expires time.Time      `json:"expires,omitzero"`
	// Undelivered are the entries that a Show me button shows. Once it is Pressed, later entries get a new button.
	Undelivered []int64 `json:"undelivered,omitempty"`
	Pressed     bool    `json:"pressed,omitempty"`

	// Outcome closes the card. In it "{actor}" stands for By.
	Outcome string           `json:"outcome,omitempty"`
	By      identity.Account `json:"by,omitempty"`
	// Renewable marks an expired confirmation that has not been requested again.
	Renewable bool `json:"renewable,omitempty"`
	// Posts are its receipts, so that it can be edited.
	Posts map[chat.SurfaceKey]chat.Receipt `json:"posts,omitempty"`

	// Room is set by ListPendingCards.
	Room string `json:"-"`
}

// PendingAction is what a confirmation carries out.
type PendingAction struct {
	Command command.Name `json:"verb"`
	// Target is the card that it decides, or the session that it resumes.
	Target string `json:"target,omitempty"`
	// Handle is the agent that it concerns, and IsPrepared reports that this agent requested it.
	Handle     string `json:"handle,omitempty"`
	IsPrepared bool   `json:"prepared,omitempty"`
	// Proposer is the agent whose proposal a prepared action decides.
	Proposer string `json:"owner,omitempty"`
	// Text is a reason, a brief or a rating; for a prepared action, the agent's summary.
	Text  string `json:"text,omitempty"`
	Score int    `json:"score,omitempty"`
	input.LinkRequest
}

// IsOpen reports whether c, which may be nil, has no outcome yet.
func (c *Card) IsOpen() bool { return c != nil && c.Outcome == "" }

// IsPending reports whether c is on one person's list of things to decide.
func (c *Card) IsPending() bool {
	return c.IsOpen() && c.HeldFor != "" && c.Kind != CardProgress && c.Kind != CardShowMe && c.Kind != CardChoice
}

// GetRecordKey implements [actor.Document].
func (c *Card) GetRecordKey() (storage.Table, string, string) {
	if c.IsPending() || c.HeldFor == "" {
		return storage.Cards, c.ID, string(c.HeldFor)
	}
	return storage.Cards, c.ID, storage.ClosedCardTagPrefix + string(c.HeldFor)
}

// ListPendingCards reads the pending cards of accounts in all rooms, oldest first.
func ListPendingCards(ctx context.Context, store storage.RecordReader, accounts []identity.Account) (cards []*Card, err error) {
	tags := make([]string, len(accounts))
	for i, account := range accounts {
		tags[i] = string(account)
	}
	records, err := store.ListRecords(ctx, storage.Cards, storage.Match{Tags: tags})
	for _, record := range records {
		card := &Card{Room: record.Room}
		cards, err = append(cards, card), errors.Join(err, json.Unmarshal(record.Doc, card))
	}
	slices.SortFunc(cards, func(a, b *Card) int { return strings.Compare(a.ID, b.ID) })
	return cards, err
}
