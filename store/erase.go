package store

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// ListActors implements [storage.Store].
func (s *Store) ListActors(ctx context.Context) (actors []identity.Account, err error) {
	err = s.runQuery(ctx, "SELECT DISTINCT actor FROM feed WHERE actor <> ''", nil, func(row scanner) error {
		var actor string
		err := row.Scan(&actor)
		actors = append(actors, identity.Account(actor))
		return err
	})
	return actors, err
}

// HasEntries implements [storage.Store].
func (s *Store) HasEntries(ctx context.Context, accounts []identity.Account) (found bool, err error) {
	for _, column := range []string{"actor", "held_for"} {
		w := s.newWhereClause().addInCondition(column, convertToStrings(accounts))
		err = s.runQuery(ctx, "SELECT 1 FROM feed"+w.String()+" LIMIT 1", w.args, func(scanner) error {
			found = true
			return nil
		})
		if found || err != nil {
			break
		}
	}
	return found, err
}

// EraseAccounts implements [storage.Store].
func (s *Store) EraseAccounts(ctx context.Context, accounts []identity.Account) error {
	var directRooms, tags []string
	for _, account := range accounts {
		directRooms = append(directRooms, feed.FormatDirectRoomName(account))
		tags = append(tags, string(account), storage.ClosedCardTagPrefix+string(account))
	}
	redactEntries := func(column string) sweep {
		return sweep{op: replaceFeed, selection: entryColumns + " FROM feed", where: s.newWhereClause().addInCondition(column, convertToStrings(accounts)), convert: func(row scanner) ([]any, error) {
			entry, err := scanEntry(row)
			if err != nil {
				return nil, err
			}
			return encodeFeedRow(redactEntry(entry, accounts))
		}}
	}
	cards := recordTables[storage.Cards]
	return s.runSweeps(ctx,
		redactEntries("held_for"),
		redactEntries("actor"),
		sweep{op: cards.remove, selection: "id FROM cards", where: s.newWhereClause().addCondition("tag <> ''").addInCondition("tag", tags)},
		sweep{op: cards.remove, selection: "id FROM cards", where: s.newWhereClause().addInCondition("room", directRooms)},
		sweep{op: cards.upsert, selection: "room, id, tag, at, doc FROM cards", where: s.newWhereClause().addCondition("tag = ''"), convert: func(row scanner) ([]any, error) {
			return removeCardActor(row, accounts)
		}},
		sweep{op: recordTables[storage.ThreadMappings].remove, selection: "room, id FROM thread_mappings", where: s.newWhereClause().addInCondition("room", directRooms)},
		sweep{op: recordTables[storage.States].remove, selection: "room, id FROM states", where: s.newWhereClause().addInCondition("room", directRooms)},
	)
}

// redactEntry returns what remains of an entry that is by, or held for, one of accounts. The record
// of a decision remains, and so does an agent's answer that they released.
func redactEntry(entry feed.Entry, accounts []identity.Account) *feed.Entry {
	redacted := &feed.Entry{Room: entry.Room, Seq: entry.Seq, At: entry.At, Topic: entry.Topic, Private: entry.Private}
	switch {
	case slices.Contains(accounts, entry.HeldFor):
		if redacted.Kind, redacted.HeldFor = feed.KindEnded, feed.NoAccount; entry.Kind != feed.KindUserMessage {
			redacted.AuditAction = entry.AuditAction
		}
	case entry.Kind == feed.KindUserMessage:
		redacted.Kind, redacted.SystemText, redacted.IsTopicRoot, redacted.HeldFor = feed.KindNote, "This message was removed.", entry.IsTopicRoot, entry.HeldFor
	default:
		if entry.Actor = ""; entry.Surface.IsDirect() {
			entry.Surface = chat.NewSurfaceKey(entry.Surface.App(), "@")
		}
		return &entry
	}
	return redacted
}

// removeCardActor returns the row of a card that one of accounts decided, without that account, or nil.
func removeCardActor(row scanner, accounts []identity.Account) ([]any, error) {
	var room, id, tag string
	var at int64
	var doc []byte
	if err := row.Scan(&room, &id, &tag, &at, &doc); err != nil || !bytes.Contains(doc, []byte(`"by"`)) {
		return nil, err
	}
	var fields map[string]json.RawMessage
	var actor identity.Account
	if json.Unmarshal(doc, &fields) != nil || json.Unmarshal(fields["by"], &actor) != nil || !slices.Contains(accounts, actor) {
		return nil, nil
	}
	delete(fields, "by")
	doc, err := json.Marshal(fields)
	return []any{room, id, tag, at, doc}, err
}
