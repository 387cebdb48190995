package dispatch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/directory"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
)

const (
	// maxContextMessages bounds the earlier messages that are read for a back end that keeps its own
	// history, and maxHistoryEntries the entries for one that does not.
	maxContextMessages = 30
	maxHistoryEntries  = 500
)

// turnBuilder holds a copy of everything for an [agent.Turn], so that it can be completed outside the step.
type turnBuilder struct {
	turn   agent.Turn
	people *directory.Cache
	// reader, if not nil, reads what people wrote to each other in thread between since and before.
	reader        chat.HistoryReader
	thread        chat.Destination
	since, before time.Time
}

// newTurnBuilder prepares turn for session, which is nil if the turn creates one.
func (s *Turns) newTurnBuilder(turn *Turn, t *topic.Topic, w *topic.Work, backend agent.Backend, session *Session) *turnBuilder {
	b := &turnBuilder{people: s.People, turn: agent.Turn{
		ID: turn.getTurnID(), IsRetry: turn.OutcomeUnknown || !turn.AttemptedAt.IsZero(), Checkpoint: turn.Checkpoint, Handles: turn.Handles,
		ConversationID: w.ID, IsHeld: w.HeldFor != "", Requester: s.buildRequester(turn), Input: buildInput(turn), IsResend: turn.ResendCount > 0,
	}}
	binding := &topic.SessionBinding{}
	if session != nil {
		b.turn.Session, binding = session.describe(), cmp.Or(w.FindSession(session.ID), binding)
		if session.Shared && session.Work == w.ID {
			b.turn.ParentID = session.First.ID
		} else if session.Shared {
			b.turn.ParentID, b.turn.IsNewInSharedSession = binding.Root, binding.Root == ""
		}
	}
	needsHistory := backend.GetCapabilities().NeedsHistory
	if needsHistory {
		binding = &topic.SessionBinding{}
	}
	if thread := t.Roots[turn.Surface]; !turn.Before.IsZero() && thread != "" {
		b.reader, b.thread = s.Tx.Config.GetHistoryReader(turn.Surface.App()), chat.Destination{Channel: turn.Surface.Channel(), Thread: thread}
		b.since, b.before = binding.HistorySentUntil, turn.Before
	}
	// With one piece of work in one session, its agents have been sent everything.
	if turn.Seq > t.FirstSeq && (binding.Seq == 0 || len(t.Works) > 1 || len(w.Sessions) > 1) && !turn.IsHire && (session == nil || !session.IsHire) {
		b.turn.History = s.listHistory(turn, t, w, session, binding.Seq, needsHistory)
	}
	return b
}

func (s *Turns) buildRequester(turn *Turn) agent.Requester {
	requester := agent.Requester{
		ID: s.People.GetPerson(turn.From).ID, Name: s.People.GetName(turn.From),
		Role: s.People.GetRoles(turn.From, s.Tx.Name).Current.String(), Platform: render.FormatPlatformName(cmp.Or(turn.Surface, "chat:")),
	}
	if s.People.IsVisitor(turn.From, s.Tx.Name) {
		requester.Role = "visitor"
	}
	// A sign-in provider's subject can be an email address.
	if strings.Contains(requester.ID, "@") {
		requester.ID = fmt.Sprintf("sha256:%.16x", sha256.Sum256([]byte(requester.ID)))
	}
	return requester
}

func buildInput(turn *Turn) agent.Input {
	content := agent.Input{Report: turn.Report, Text: turn.Text}
	if turn.Report != "" {
		content.Kind = agent.InputReport
	} else if turn.ContextOnly {
		content.Kind = agent.InputContext
	}
	for _, quote := range turn.Quotes {
		content.Quotes = append(content.Quotes, agent.Message{Author: cmp.Or(quote.Author, "someone"), Text: quote.Text, IsForwarded: quote.Forwarded})
	}
	for i, result := range turn.FileResults {
		content.Files = append(content.Files, agent.File{Name: render.FormatFileName(turn.Files[i]), Text: result.Text, OmissionReason: result.Omission})
	}
	return content
}

// listHistory returns the messages of t after afterSeq that session may read and has not been sent.
// It omits all other held work.
func (s *Turns) listHistory(turn *Turn, t *topic.Topic, w *topic.Work, session *Session, afterSeq int64, needsHistory bool) (history []agent.Message) {
	tx := s.Tx
	query := feed.Query{Room: tx.Name, Topic: t.ID, Before: turn.Seq, Limit: 4 * maxContextMessages}
	if needsHistory {
		// The answer to the previous turn can follow this turn's entry.
		query.Before, query.Limit = tx.GetLastSeq()+1, maxHistoryEntries
	}
	entries, err := tx.Env.Store.ListEntries(tx.GetContext(), query, feed.Filter{})
	tx.RecordError(err)
	for _, appended := range tx.Change.Entries {
		if appended.Topic == t.ID && appended.Seq < query.Before {
			entries = append(entries, *appended)
		}
	}
	for _, entry := range entries {
		_, entryWork := s.Topics.GetWork(t.ID, entry.Work)
		isReleased := entry.Agent != "" && entry.Actor != "" || entry.AuditAction == "released"
		switch {
		case entry.Seq <= afterSeq || !entry.Kind.IsMessage() || entry.Private && (!w.Private || entry.Seq <= s.People.GetBoundarySeq(tx.Name)):
		case entryWork != w && (entry.HeldFor != "" || entryWork != nil && (entryWork.HeldFor != "" && !isReleased || entryWork.Stopped)):
		case entry.Kind == feed.KindUserMessage:
			if entry.Seq < turn.Seq {
				history = append(history, agent.Message{At: entry.At, Author: s.People.GetName(entry.Actor), Text: entry.Text})
			}
		case entryWork == w && (isReleased || session != nil && afterSeq > 0 && session.AgentIDs[entry.Agent] != ""):
		default:
			history = append(history, agent.Message{At: entry.At, Author: "@" + entry.Agent, Text: strings.TrimSpace(entry.Text + "\n" + entry.Code), IsFromAgent: true})
		}
	}
	return history
}

// buildTurn adds what the room's members wrote to each other in a thread that people began.
func (b *turnBuilder) buildTurn(ctx context.Context, options agent.CallOptions) agent.Turn {
	turn := b.turn
	if turn.CallOptions = options; b.reader == nil {
		return turn
	}
	ctx, cancel := context.WithTimeout(ctx, chat.CallTimeout)
	defer cancel()
	messages, err := b.reader.ListMessages(ctx, b.thread, b.since)
	if err != nil {
		turn.History = append(turn.History, agent.Message{At: b.before, Author: "Roomgate", Text: "(The earlier messages of this chat thread could not be read.)"})
		return turn
	}
	// The messages that mention the bot are in the feed, which records whether they were held.
	messages = slices.DeleteFunc(messages, func(m chat.Message) bool {
		return m.OwnPost || m.ViaApp || m.MentionsBot || !m.At.Before(b.before) || !m.At.After(b.since)
	})
	for _, m := range messages[max(0, len(messages)-maxContextMessages):] {
		if profile, err := b.people.FetchProfile(ctx, m.Account); err == nil && b.people.GetProfileRoles(profile, options.Room).Current != identity.NoRole {
			turn.History = append(turn.History, agent.Message{At: m.At, Author: b.people.GetName(m.Account), Text: m.Text})
		}
	}
	slices.SortStableFunc(turn.History, func(a, b agent.Message) int { return a.At.Compare(b.At) })
	return turn
}
