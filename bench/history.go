//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/store"
)

// historyAge is the age of the oldest stored message.
const historyAge = 100 * 24 * time.Hour

// createHistory returns a database with stored messages. A real gateway handles one request, and its rows are
// then copied under other ids, since a million real messages would exhaust the fake servers' memory.
func createHistory(s *scope, db database, roomCount, messages int) (dsn string) {
	dsn = db.create(s)
	runInScope(func(s *scope) {
		f := newFixture(s, dsn, fixtureOptions{roomCount: 1})
		f.startGateway()
		f.runLoad(load{count: 1, window: 1})
		f.gateway.Stop()
	})
	ctx := context.Background()
	opened, err := store.Open(ctx, dsn, store.Options{})
	e2e.RequireNoError(s, err)
	defer opened.Close()
	entries, err := opened.ListEntries(ctx, feed.Query{Room: formatRoomName(0)}, feed.Filter{})
	e2e.RequireNoError(s, err)
	var records []storage.Record
	for _, table := range []storage.Table{storage.Topics, storage.AgentSessions} {
		found, err := opened.ListRecords(ctx, table, storage.Match{})
		e2e.RequireNoError(s, err)
		records = append(records, found...)
	}

	var change storage.Change
	topicCount, now := messages/len(entries), time.Now()
	for i := range topicCount {
		room, at := formatRoomName(i%roomCount), now.Add(-historyAge/time.Duration(topicCount)*time.Duration(topicCount-i))
		topic := fmt.Sprintf("slack:C%08d/%d.%06d", i%roomCount, at.Unix(), i%1e6)
		change.Inputs = append(change.Inputs, storage.Input{Key: topic, Room: room, Doc: []byte("{}")})
		change.Handled = append(change.Handled, topic)
		for j, entry := range entries {
			entry.Room, entry.Topic, entry.At, entry.Seq = room, topic, at, int64((i/roomCount+1)*len(entries)+j+1)
			if entry.Actor != "" {
				entry.Actor = newHistoryAccount(i % 50)
			}
			change.Entries = append(change.Entries, &entry)
		}
		for _, record := range records {
			if record.Room, record.ID, record.At = room, topic, at; record.Table == storage.AgentSessions {
				record.ID = uuid.NewString()
			}
			change.Records = append(change.Records, record)
		}
		if len(change.Inputs) == 5000 || i == topicCount-1 {
			e2e.RequireNoError(s, opened.Commit(ctx, &change))
			change = storage.Change{}
		}
	}
	return dsn
}

func newHistoryAccount(i int) identity.Account {
	return identity.NewAccount("slack", fmt.Sprintf("U0PAST%04d", i))
}
