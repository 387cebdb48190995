package slacktest

import (
	"encoding/json"
	"slices"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// Message is a stored message, which marshals as the Web API returns it.
type Message struct {
	Type        string          `json:"type"`
	Subtype     string          `json:"subtype,omitempty"`
	TS          string          `json:"ts"`
	Thread      string          `json:"thread_ts,omitempty"`
	User        string          `json:"user,omitempty"`
	BotID       string          `json:"bot_id,omitempty"`
	AppID       string          `json:"app_id,omitempty"`
	Team        string          `json:"team,omitempty"`
	Text        string          `json:"text"`
	Blocks      json.RawMessage `json:"blocks,omitempty"`
	Attachments json.RawMessage `json:"attachments,omitempty"`
	Files       []File          `json:"files,omitempty"`
	Metadata    *Metadata       `json:"metadata,omitempty"`
	Edited      *Edited         `json:"edited,omitempty"`
	ReplyCount  int             `json:"reply_count,omitempty"`
	LatestReply string          `json:"latest_reply,omitempty"`
	Reactions   []Reaction      `json:"reactions,omitempty"`

	Channel string `json:"-"`
	// Recipient is the only user who sees an ephemeral message.
	Recipient string `json:"-"`

	linkNames, unfurls, deleted bool
	replies                     []*Message
	// parsed caches the decoded Blocks.
	parsed []node
}

// Metadata is what an app attached to its post.
type Metadata struct {
	EventType    string          `json:"event_type"`
	EventPayload json.RawMessage `json:"event_payload,omitempty"`
}

// Reaction is one emoji on a message. Users always includes the bot if it reacted.
type Reaction struct {
	Name  string   `json:"name"`
	Users []string `json:"users"`
	Count int      `json:"count"`
}

// addReaction reports false if user has already reacted with name. It copies Reactions, which
// earlier copies of the message share.
func (m *Message) addReaction(user, name string) bool {
	reactions := slices.Clone(m.Reactions)
	index := slices.IndexFunc(reactions, func(reaction Reaction) bool { return reaction.Name == name })
	if index < 0 {
		index, reactions = len(reactions), append(reactions, Reaction{Name: name})
	}
	reaction := &reactions[index]
	if slices.Contains(reaction.Users, user) {
		return false
	}
	reaction.Users, reaction.Count = append(slices.Clip(reaction.Users), user), reaction.Count+1
	m.Reactions = reactions
	return true
}

// Edited is the author and time of a message's last edit.
type Edited struct {
	User string `json:"user"`
	TS   string `json:"ts"`
}

// IsReply reports whether m is a thread reply. A root with replies also has Thread set.
func (m *Message) IsReply() bool { return m.Thread != "" && m.Thread != m.TS }

// storeMessage assigns m's ts and thread. Like Slack, it silently stores a reply to a missing root at the
// top level.
func (s *Server) storeMessage(c *conversation, m *Message) {
	if m.Type, m.Channel, m.Team = "message", c.ID, TeamID; m.TS == "" {
		m.TS = s.newTS()
	}
	root := c.byTS[m.Thread]
	if root != nil && root.IsReply() {
		root = c.byTS[root.Thread]
	}
	m.Thread = ""
	if root != nil {
		m.Thread, root.Thread, root.LatestReply = root.TS, root.TS, m.TS
		root.ReplyCount++
		root.replies = append(root.replies, m)
	}
	if root == nil || m.Subtype == "thread_broadcast" {
		c.topLevel = append(c.topLevel, m)
	}
	c.byTS[m.TS] = m
	c.messages = append(c.messages, m)
}

// publishMessage stores m, sends its event and returns its JSON encoding.
func (s *Server) publishMessage(c *conversation, m *Message) json.RawMessage {
	s.storeMessage(c, m)
	encoded := fakeserver.EncodeJSON(m)
	s.emitMessageEvent(c, m, encoded)
	return encoded
}

func (s *Server) emitMessageEvent(c *conversation, m *Message, encoded []byte) {
	if s.isSubscribed(c, m) {
		s.emitMessage(`{"type":"message","channel_type":"`+c.getType(), m, encoded)
	}
}

// emitMessage sends encoded, whose first field must be its type, as an event. start replaces that field,
// and ends inside a JSON string.
func (s *Server) emitMessage(start string, m *Message, encoded []byte) {
	s.delivery.emitEncoded([]byte(start+`","channel":"`+m.Channel+`","event_ts":"`+m.TS+`"`), encoded[len(`{"type":"message"`):])
}

func (s *Server) isSubscribed(c *conversation, m *Message) bool {
	return c.isMember[s.options.BotUser] && (m.BotID != BotID || !s.options.NoEcho)
}

func (s *Server) emitMessageChanged(c *conversation, before Message, after *Message) {
	if s.isSubscribed(c, after) {
		ts := s.newTS()
		s.delivery.emitEvent(object{
			"type": "message", "subtype": "message_changed", "hidden": true, "channel": c.ID, "channel_type": c.getType(),
			"ts": ts, "event_ts": ts, "message": after, "previous_message": before,
		})
	}
}

// removeMessage deletes a message. A root with replies stays, as a tombstone.
func (s *Server) removeMessage(c *conversation, m *Message) {
	before := *m
	if m.ReplyCount > 0 {
		m.Subtype, m.User, m.Text, m.Blocks, m.Files, m.Metadata = "tombstone", "USLACKBOT", "This message was deleted.", nil, nil, nil
		s.emitMessageChanged(c, before, m)
		return
	}
	m.deleted = true
	delete(c.byTS, m.TS)
	if root := c.byTS[m.Thread]; root != nil {
		root.ReplyCount--
	}
	if s.isSubscribed(c, m) {
		ts := s.newTS()
		s.delivery.emitEvent(object{
			"type": "message", "subtype": "message_deleted", "hidden": true, "channel": c.ID, "channel_type": c.getType(),
			"ts": ts, "event_ts": ts, "deleted_ts": m.TS, "previous_message": before,
		})
	}
}

// ListMessages returns what a user sees in a channel, threads and their own ephemeral messages
// included, oldest first. With no user it returns the durable messages.
func (s *Server) ListMessages(channel, user string) []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustGetChannel(channel)
	if user != "" && !s.canRead(c, user) {
		return nil
	}
	var visible []Message
	for _, m := range slices.Concat(c.messages, c.ephemerals) {
		if !m.deleted && (m.Recipient == "" || m.Recipient == user) {
			visible = append(visible, *m)
		}
	}
	slices.SortFunc(visible, func(a, b Message) int { return compareTS(a.TS, b.TS) })
	return visible
}

// ListPosts returns the app's durable messages in a channel, oldest first.
func (s *Server) ListPosts(channel string) []Message {
	return slices.DeleteFunc(s.ListMessages(channel, ""), func(m Message) bool { return m.User != s.options.BotUser })
}

func (s *Server) canRead(c *conversation, id string) bool {
	user := s.mustGetUser(id)
	return c.isMember[id] || !c.Private && !user.Guest && !user.SingleChannelGuest && user.Team == ""
}
