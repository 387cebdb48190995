package conversation

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

const maxWaitingItems = 100

// isShownOn reports whether the pull app shows room.
func (e *Engine) isShownOn(app, room string) bool {
	shown := e.env.GetConfig().GetRoomOfSurface(chat.NewSurfaceKey(app, room))
	return shown != nil && shown.Name == room
}

// buildFilter returns what account may see of room on a pull app, or [feed.ErrForbidden].
func (e *Engine) buildFilter(app string, account identity.Account, room string) (feed.Filter, error) {
	person := e.people.GetPerson(account)
	switch roles := e.people.GetRoles(account, room); {
	case room == feed.FormatDirectRoomName(account) && !person.Blocked:
		return feed.Filter{Viewer: person.Accounts, App: app}, nil
	case !e.isShownOn(app, room):
	case roles.Current != identity.NoRole:
		return feed.Filter{Viewer: person.Accounts, App: app, SkipPrivate: roles.Private == identity.NoRole, PrivateAfter: e.people.GetHiddenSeq(account, room)}, nil
	case e.people.IsVisitor(account, room):
		return feed.Filter{Viewer: []identity.Account{account}, App: app, SkipShared: true}, nil
	}
	return feed.Filter{}, feed.ErrForbidden
}

// CanSee reports whether an account may see an entry on a pull app.
func (e *Engine) CanSee(app string, account identity.Account, entry *feed.Entry) bool {
	filter, err := e.buildFilter(app, account, entry.Room)
	return err == nil && (entry.OnlySurface == "" || entry.OnlySurface.App() == app) &&
		(!entry.Private || !filter.SkipPrivate && entry.Seq > filter.PrivateAfter) &&
		(entry.HeldFor == "" && !filter.SkipShared || slices.Contains(filter.Viewer, entry.HeldFor))
}

// ListRooms lists the rooms that are shown on app and that the account may see.
func (e *Engine) ListRooms(app string, account identity.Account) (views []feed.RoomView) {
	config := e.env.GetConfig()
	for _, each := range config.Rooms {
		if filter, err := e.buildFilter(app, account, each.Name); err == nil {
			view := feed.RoomView{Name: each.Name, Role: e.GetRole(account, each.Name), Private: config.IsPrivate(each.Name), Agents: slices.Clone(each.Agents)}
			for i := range view.Agents {
				view.Agents[i].Backend = nil
			}
			if view.Visitor = filter.SkipShared; view.Visitor {
				view.Role = identity.Editor
			} else {
				e.requestGrantRefresh(each.Name)
			}
			views = append(views, view)
		}
	}
	slices.SortFunc(views, func(a, b feed.RoomView) int { return strings.Compare(a.Name, b.Name) })
	return views
}

// ReadFeed returns what an account may see of a room that is shown on app.
func (e *Engine) ReadFeed(ctx context.Context, app string, account identity.Account, query feed.Query) ([]feed.Item, error) {
	return e.readUnderLease(ctx, func() ([]feed.Item, error) { return e.readFeed(ctx, app, account, query) })
}

// readUnderLease repeats read until one lease has covered all of it, because a process that was
// suspended past its lease has stale roles. An engine that is only loaded has no lease.
func (e *Engine) readUnderLease(ctx context.Context, read func() ([]feed.Item, error)) ([]feed.Item, error) {
	for e.env.IsStarted.Load() {
		current := e.leases.WaitForLease(ctx)
		if current == nil {
			return nil, errNoLease
		}
		if items, err := read(); err != nil || current.IsValid() {
			return items, err
		}
	}
	return read()
}

func (e *Engine) readFeed(ctx context.Context, app string, account identity.Account, query feed.Query) ([]feed.Item, error) {
	filter, err := e.buildFilter(app, account, query.Room)
	if err != nil {
		return nil, err
	}
	if !filter.SkipShared {
		e.requestGrantRefresh(query.Room)
	}
	items, err := e.listItems(ctx, query, filter)
	if err != nil || !query.RootsOnly || len(items) == 0 {
		return items, err
	}
	topicIDs := make([]string, len(items))
	for i := range items {
		topicIDs[i] = items[i].Topic
	}
	sizes, err := e.env.Store.GetTopicSizes(ctx, query.Room, topicIDs, filter)
	for i := range items {
		size := sizes[items[i].Topic]
		items[i].Replies, items[i].LastSeq = max(size.Messages-1, 0), max(size.LastSeq, items[i].Seq)
	}
	return items, err
}

// TailFeed reads a room for nobody in particular. Pass each item through CanSee before showing it.
func (e *Engine) TailFeed(ctx context.Context, query feed.Query) ([]feed.Item, error) {
	return e.readUnderLease(ctx, func() ([]feed.Item, error) { return e.listItems(ctx, query, feed.Filter{}) })
}

func (e *Engine) listItems(ctx context.Context, query feed.Query, filter feed.Filter) ([]feed.Item, error) {
	entries, err := e.env.Store.ListEntries(ctx, query, filter)
	if err != nil {
		return nil, err
	}
	var cardIDs []string
	bySeq, cards := map[int64]*feed.Entry{}, map[string]*topic.Card{}
	for i, entry := range entries {
		if bySeq[entry.Seq] = &entries[i]; entry.Card != "" {
			cardIDs = append(cardIDs, entry.Card)
		}
	}
	if len(cardIDs) > 0 {
		records, err := e.env.Store.ListRecords(ctx, storage.Cards, storage.Match{IDs: cardIDs})
		for _, record := range records {
			cards[record.ID] = &topic.Card{}
			err = errors.Join(err, json.Unmarshal(record.Doc, cards[record.ID]))
		}
		if err != nil {
			return nil, err
		}
	}
	items := make([]feed.Item, len(entries))
	for i, entry := range entries {
		shown, card := &entries[i], cards[entry.Card]
		// A card's update shows the card's own entry, which has the same audience.
		if entry.Kind == feed.KindCardUpdated && card != nil {
			if shown = bySeq[card.Seq]; shown == nil {
				if shown, err = actor.ReadEntry(ctx, e.env.Store, query.Room, card.Seq); err != nil {
					return nil, err
				}
			}
		}
		if items[i].Entry = entry; shown != nil {
			items[i].Post = render.BuildPost(e.people, shown, card)
		}
	}
	return items, nil
}

// ListWaitingItems returns the held items and confirmations that wait for an account's person, oldest first.
func (e *Engine) ListWaitingItems(ctx context.Context, app string, account identity.Account) ([]feed.Item, error) {
	return e.readUnderLease(ctx, func() ([]feed.Item, error) { return e.listWaitingItems(ctx, app, account) })
}

func (e *Engine) listWaitingItems(ctx context.Context, app string, account identity.Account) (items []feed.Item, err error) {
	cards, err := topic.ListPendingCards(ctx, e.env.Store, e.people.GetPerson(account).Accounts)
	for i := 0; err == nil && i < len(cards) && len(items) < maxWaitingItems; i++ {
		var entry *feed.Entry
		if entry, err = actor.ReadEntry(ctx, e.env.Store, cards[i].Room, cards[i].Seq); entry != nil && e.CanSee(app, account, entry) {
			items = append(items, feed.Item{Entry: *entry, Post: render.BuildPost(e.people, entry, cards[i])})
		}
	}
	return items, err
}
