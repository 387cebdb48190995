package room

import (
	"slices"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// getThreadKey returns the key of m's thread. On a pull app, a thread's id is its topic's.
func (h *messages) getThreadKey(m *chat.Message) string {
	if m.Thread != "" && h.tx.Config.IsPullApp(m.App) {
		return m.Thread
	}
	return m.GetSurface().FormatThreadKey(m.GetRootID())
}

// findTopic returns the topic of in's message, or nil.
func (h *messages) findTopic(in *input.Input) *topic.Topic {
	switch m := in.Message; {
	case in.Topic != "":
		return h.topics.GetTopic(in.Topic)
	case m.Thread != "":
		return h.topics.GetMappedTopic(h.getThreadKey(m))
	case m.At.After(h.state.LastInThreadMentionAt):
		// This saves a read for nearly every new request.
		return h.topics.GetCachedTopic(h.getThreadKey(m))
	default:
		return h.topics.GetTopic(h.getThreadKey(m))
	}
}

// ensureTopic returns t or, if that is nil, a new topic for in's message.
func (h *messages) ensureTopic(in *input.Input, t *topic.Topic) *topic.Topic {
	m := in.Message
	key, isPull := h.getThreadKey(m), h.tx.Config.IsPullApp(m.App)
	switch {
	case t == nil && m.Channel == "":
		t = h.topics.CreateTopic(in.Topic)
	case t == nil && isPull:
		// A client can't choose a topic's id, which could otherwise claim another surface's thread.
		t = h.topics.CreateTopic(input.FormatMessageKey(m))
	case t == nil:
		t = h.topics.CreateTopic(key)
		t.Roots = map[chat.SurfaceKey]string{m.GetSurface(): m.GetRootID()}
		if t.MentionsOnly = m.Thread != ""; t.MentionsOnly && m.At.After(h.state.LastInThreadMentionAt) {
			h.state.LastInThreadMentionAt = m.At
			h.tx.Save(&h.state)
		}
	case m.Channel != "" && !isPull && t.ID != key:
		// Writing the mapping again tells backfill that the thread is active.
		h.topics.SetRoot(t, m.GetSurface(), t.Roots[m.GetSurface()])
	}
	if m.Channel != "" && m.Thread == "" {
		t.MentionsOnly = false
		h.intake.requeueOrphans(key)
	}
	h.tx.Save(t)
	return t
}

// inheritHeldWork creates a topic for in's thread if that thread had held work in a room that was
// shown in the same channel before, so that renaming a room does not make the thread public. It
// returns nil otherwise.
func (h *messages) inheritHeldWork(in *input.Input) (t *topic.Topic) {
	key := h.getThreadKey(in.Message)
	for _, definition := range h.people.ListDefinitions() {
		if definition.Room == h.tx.Name || !slices.Contains(definition.Surfaces, in.Message.GetSurface()) {
			continue
		}
		ref, previous := topic.Ref{Topic: key}, topic.Topic{}
		h.tx.ReadRecordOf(definition.Room, storage.ThreadMappings, key, &ref)
		h.tx.ReadRecordOf(definition.Room, storage.Topics, ref.Topic, &previous)
		for _, held := range previous.Works {
			if held.HeldFor == "" {
				continue
			}
			if t == nil {
				t = h.ensureTopic(in, nil)
				t.MentionsOnly = previous.MentionsOnly
			}
			w := h.topics.CreateWork(t, held.Surface, held.HeldFor)
			w.Stopped, w.Handles = true, held.Handles
		}
	}
	return t
}

// holdIfThreadUnknown makes in a `private:` request if its thread's history is unreadable and the
// room has no work there for its author, because an unread message may have made the thread private.
func (h *messages) holdIfThreadUnknown(in *input.Input) {
	m := in.Message
	if !in.Prerequisites.HasUnreadGap || m.Channel == "" || m.Text == "" || command.Parse(m).Name != "" ||
		h.topics.FindWorkOf(h.findTopic(in), m.Account) != nil || h.getRole(m.Account) < identity.Editor {
		return
	}
	m.Text = string(command.Private) + ": " + m.Text
	h.publisher.SendNotice(publish.NewRequester(m, nil), "I cannot read this thread's earlier messages, so I cannot tell whether it is private. The answer will come to you alone.")
}
