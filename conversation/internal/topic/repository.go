package topic

import (
	"cmp"
	"maps"
	"slices"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// People answers the repository's questions about identity.
type People interface {
	IsSamePerson(a, b identity.Account) bool
	// GetGeneration returns the number of times that a room has been redefined.
	GetGeneration(room string) int
}

// Repository reads and creates one room's topics and cards.
type Repository struct {
	// OnThreadMapped is called with the key of a thread that has become a topic's.
	OnThreadMapped func(threadKey string)

	tx     *actor.Tx
	people People
	topics actor.Cache[Topic]
	cards  actor.Cache[Card]
}

// NewRepository returns the repository of tx's room.
func NewRepository(tx *actor.Tx, people People) *Repository {
	return &Repository{tx: tx, people: people}
}

// GetTopic returns the topic with id, or nil. If the room has become private, so does the topic's
// work, because everything that it adds from now on is.
func (r *Repository) GetTopic(id string) *Topic {
	t := r.topics.Get(r.tx, storage.Topics, id)
	if t != nil && r.tx.Config.IsPrivate(r.tx.Name) {
		for _, w := range t.Works {
			if !w.Private {
				w.Private = true
				r.tx.Save(t)
			}
		}
	}
	return t
}

// GetCachedTopic is GetTopic for a topic that can exist only in memory.
func (r *Repository) GetCachedTopic(id string) *Topic { return r.topics[id] }

// GetMappedTopic returns the topic of the thread with threadKey, wherever the topic began, or nil.
func (r *Repository) GetMappedTopic(threadKey string) *Topic {
	if t := r.GetTopic(threadKey); t != nil {
		return t
	}
	var ref Ref
	r.tx.ReadRecord(storage.ThreadMappings, threadKey, &ref)
	return r.GetTopic(ref.Topic)
}

// GetWork returns a piece of work and its topic, or two nils.
func (r *Repository) GetWork(topicID, workID string) (*Topic, *Work) {
	t := r.GetTopic(topicID)
	if w := t.FindLastWork(func(w *Work) bool { return w.ID == workID }); w != nil {
		return t, w
	}
	return nil, nil
}

// GetCard returns the card with id, or nil.
func (r *Repository) GetCard(id string) *Card { return r.cards.Get(r.tx, storage.Cards, id) }

// CreateTopic stores an empty topic.
func (r *Repository) CreateTopic(id string) *Topic {
	t := &Topic{ID: id}
	r.topics.Put(id, t)
	r.tx.Save(t)
	return t
}

// CreateWork adds work to t. It is shared if heldFor is empty.
func (r *Repository) CreateWork(t *Topic, surface chat.SurfaceKey, heldFor identity.Account) *Work {
	w := &Work{ID: process.NewID(), Surface: surface, HeldFor: heldFor, Private: r.tx.Config.IsPrivate(r.tx.Name), Generation: r.people.GetGeneration(r.tx.Name)}
	t.Works = append(t.Works, w)
	r.tx.Save(t)
	return w
}

// CreateCard stores a card for entry, which must be the next one appended. t and w may be nil.
func (r *Repository) CreateCard(kind CardKind, t *Topic, w *Work, entry *feed.Entry) *Card {
	card := &Card{ID: process.NewID(), Kind: kind, Seq: r.tx.GetLastSeq() + 1, Agent: entry.Agent, HeldFor: entry.HeldFor}
	if t != nil {
		card.Topic = t.ID
	}
	if w != nil {
		card.Work, card.Private, card.Visitor, card.HeldFor = w.ID, w.Private, w.Visitor, cmp.Or(card.HeldFor, w.HeldFor)
	}
	entry.Card = card.ID
	r.cards.Put(card.ID, card)
	r.tx.Save(card)
	return card
}

// SetRoot records t's thread on surface.
func (r *Repository) SetRoot(t *Topic, surface chat.SurfaceKey, thread string) {
	maputil.Set(&t.Roots, surface, thread)
	r.tx.Save(t)
	if key := surface.FormatThreadKey(thread); key != t.ID {
		r.tx.WriteRecord(storage.Record{Table: storage.ThreadMappings, ID: key}, Ref{r.tx.Name, t.ID})
		r.OnThreadMapped(key)
	}
}

// MapDirectMessage records that a message in account's direct conversation on surface belongs to
// ref. With isLatest, ref also becomes the conversation's [LastDirectRefID].
func (r *Repository) MapDirectMessage(account identity.Account, surface chat.SurfaceKey, messageID string, ref Ref, isLatest bool) {
	record := storage.Record{Table: storage.ThreadMappings, Room: feed.FormatDirectRoomName(account), ID: surface.FormatThreadKey(messageID)}
	r.tx.WriteRecord(record, ref)
	if isLatest {
		// The tag lets backfill find the app's direct conversations.
		record.ID, record.Tag = LastDirectRefID, account.App()
		r.tx.WriteRecord(record, ref)
	}
}

// IsActive reports whether w can continue. Opening a room to the team, or redefining it, ends the
// work that began in private.
func (r *Repository) IsActive(w *Work) bool {
	return !w.Stopped && (!w.Private || r.tx.Config.IsPrivate(r.tx.Name)) && !r.IsFromEarlierDefinition(w)
}

// IsFromEarlierDefinition reports whether w, which may be nil, is private work of the room's former members.
func (r *Repository) IsFromEarlierDefinition(w *Work) bool {
	return w != nil && w.Private && w.Generation != r.people.GetGeneration(r.tx.Name)
}

// IsHeldFor reports whether w is held for account's person.
func (r *Repository) IsHeldFor(w *Work, account identity.Account) bool {
	return w.HeldFor != "" && r.people.IsSamePerson(account, w.HeldFor)
}

// FindHeldWork returns the newest work in t that is held for account's person, even if it has ended.
func (r *Repository) FindHeldWork(t *Topic, account identity.Account) *Work {
	return t.FindLastWork(func(w *Work) bool { return r.IsHeldFor(w, account) })
}

// FindSharedWork returns t's active shared work, or nil.
func (r *Repository) FindSharedWork(t *Topic) *Work {
	return t.FindLastWork(func(w *Work) bool { return w.HeldFor == "" && r.IsActive(w) })
}

// FindWorkOf returns the work that account's reply in t belongs to: their held work, else the shared work.
func (r *Repository) FindWorkOf(t *Topic, account identity.Account) *Work {
	return cmp.Or(r.FindHeldWork(t, account), r.FindSharedWork(t))
}

// RecordAuthor records that account has written in w.
func (r *Repository) RecordAuthor(w *Work, account identity.Account) {
	if w.SoleAuthor == "" {
		w.SoleAuthor = account
	} else if !r.people.IsSamePerson(account, w.SoleAuthor) {
		w.HasMultipleAuthors = true
	}
}

// ListPendingCards returns the room's pending cards of accounts, oldest first.
func (r *Repository) ListPendingCards(accounts []identity.Account) (cards []*Card) {
	stored, err := ListPendingCards(r.tx.GetContext(), r.tx.Env.Store, accounts)
	r.tx.RecordError(err)
	for _, card := range stored {
		if card.Room == r.tx.Name && r.cards[card.ID] == nil {
			r.cards.Put(card.ID, card)
		}
	}
	for _, card := range r.cards {
		if card.IsPending() && slices.Contains(accounts, card.HeldFor) {
			cards = append(cards, card)
		}
	}
	slices.SortFunc(cards, func(a, b *Card) int { return cmp.Compare(a.Seq, b.Seq) })
	return cards
}

// ClearTitles drops the thread titles in memory, which quote entries that may no longer be shown.
func (r *Repository) ClearTitles() {
	for _, t := range r.topics {
		t.Titles = nil
	}
}

// ForgetAccounts drops what is in memory of accounts, whose stored data has been erased.
func (r *Repository) ForgetAccounts(accounts []identity.Account) {
	r.ClearTitles()
	maps.DeleteFunc(r.cards, func(_ string, card *Card) bool {
		if slices.Contains(accounts, card.By) {
			card.By = ""
		}
		// A card that this step has changed is not in the database yet, so it can't be read again.
		return !r.tx.IsSaved(card)
	})
}

// CountCached returns the number of records in memory.
func (r *Repository) CountCached() int { return len(r.topics) + len(r.cards) }

// EvictExcept drops every cached record but the topics in topicIDs.
func (r *Repository) EvictExcept(topicIDs map[string]bool) {
	maps.DeleteFunc(r.topics, func(id string, _ *Topic) bool { return !topicIDs[id] })
	if r.cards = nil; len(r.topics) == 0 {
		r.topics = nil
	}
}
