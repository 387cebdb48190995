package store

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// The bits of feed.flags: what queries filter on, beside the columns.
const (
	flagTopicRoot = 1 << iota
	flagPrivate
	flagAuditAction
	flagMessage
)

const (
	defaultPageSize = 100
	maxPageSize     = 500
)

func encodeFeedRow(entry *feed.Entry) ([]any, error) {
	doc, err := json.Marshal(entry)
	var flags int64
	setFlag := func(flag int64, on bool) {
		if on {
			flags |= flag
		}
	}
	setFlag(flagTopicRoot, entry.IsTopicRoot)
	setFlag(flagPrivate, entry.Private)
	setFlag(flagAuditAction, entry.AuditAction != "")
	setFlag(flagMessage, entry.Kind.IsMessage())
	return []any{
		entry.Room, entry.Seq, convertToMicros(entry.At), entry.Topic, flags,
		string(entry.HeldFor), entry.OnlySurface.App(), string(entry.Actor), entry.Text, doc, string(entry.Kind),
	}, err
}

// entryColumns are the columns that scanEntry reads.
const entryColumns = "room, seq, at, topic, flags, held_for, actor, body, doc"

func scanEntry(row scanner) (entry feed.Entry, err error) {
	var at, flags int64
	var heldFor, actor string
	var doc []byte
	if err := row.Scan(&entry.Room, &entry.Seq, &at, &entry.Topic, &flags, &heldFor, &actor, &entry.Text, &doc); err != nil {
		return entry, err
	}
	entry.At, entry.IsTopicRoot = time.UnixMicro(at), flags&flagTopicRoot != 0
	entry.HeldFor, entry.Actor = identity.Account(heldFor), identity.Account(actor)
	if json.Unmarshal(doc, &entry) != nil {
		// One damaged entry must not make the rest of the room unreadable.
		entry.Kind, entry.Text, entry.SystemText = feed.KindWarning, "", "This entry is damaged and can't be shown."
	}
	entry.Private = flags&flagPrivate != 0
	return entry, nil
}

func formatFlagCondition(flag int) string { return "flags & " + strconv.Itoa(flag) + " <> 0" }

func (s *Store) buildFeedClause(room string, filter feed.Filter) *whereClause {
	w := s.newWhereClause().addCondition("room = ?", room)
	if filter.Viewer != nil {
		w.addInCondition("held_for", append(convertToStrings(filter.Viewer), ""))
	}
	if filter.App != "" {
		w.addCondition("only_app IN ('', ?)", filter.App)
	}
	if filter.SkipPrivate {
		w.addCondition("NOT (" + formatFlagCondition(flagPrivate) + ")")
	}
	if filter.PrivateAfter > 0 {
		w.addCondition("(seq > ? OR NOT ("+formatFlagCondition(flagPrivate)+"))", filter.PrivateAfter)
	}
	if filter.SkipShared {
		w.addCondition("held_for <> ''")
	}
	if filter.AuditOnly {
		w.addCondition(formatFlagCondition(flagAuditAction))
	}
	return w
}

// ListEntries implements [storage.Store].
func (s *Store) ListEntries(ctx context.Context, query feed.Query, filter feed.Filter) (entries []feed.Entry, err error) {
	w := s.buildFeedClause(query.Room, filter)
	if query.Topic != "" {
		w.addCondition("topic = ?", query.Topic)
	}
	if query.RootsOnly {
		w.addCondition(formatFlagCondition(flagTopicRoot))
	}
	if query.Search != "" {
		w.addCondition(s.dialect.formatContainsCondition("body", w.addParameter(strings.ToLower(query.Search))))
	}
	if query.Before > 0 {
		w.addCondition("seq < ?", query.Before)
	}
	order := " ORDER BY seq DESC"
	if query.After != 0 {
		w.addCondition("seq > ?", query.After)
		order = " ORDER BY seq"
	}
	limit := w.addParameter(min(cmp.Or(max(query.Limit, 0), defaultPageSize), maxPageSize))
	sql := "SELECT " + entryColumns + " FROM feed" + w.String() + order + " LIMIT " + limit
	err = s.runQuery(ctx, sql, w.args, func(row scanner) error {
		entry, err := scanEntry(row)
		entries = append(entries, entry)
		return err
	})
	if query.After == 0 {
		slices.Reverse(entries)
	}
	return entries, err
}

// GetLastSeq implements [storage.Store].
func (s *Store) GetLastSeq(ctx context.Context, room string) (seq int64, err error) {
	err = s.runQuery(ctx, "SELECT seq FROM feed WHERE room = $1 ORDER BY seq DESC LIMIT 1", []any{room},
		func(row scanner) error { return row.Scan(&seq) })
	return seq, err
}

// GetTopicSizes implements [storage.Store].
func (s *Store) GetTopicSizes(ctx context.Context, room string, topics []string, filter feed.Filter) (map[string]storage.TopicSize, error) {
	w := s.buildFeedClause(room, filter).addInCondition("topic", topics).addCondition(formatFlagCondition(flagMessage))
	sizes := map[string]storage.TopicSize{}
	return sizes, s.runQuery(ctx, "SELECT topic, count(*), max(seq) FROM feed"+w.String()+" GROUP BY topic", w.args,
		func(row scanner) error {
			var topic string
			var size storage.TopicSize
			err := row.Scan(&topic, &size.Messages, &size.LastSeq)
			sizes[topic] = size
			return err
		})
}
