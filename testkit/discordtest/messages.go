package discordtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// Message is a message by a person or by the bot.
type Message struct {
	// Channel is a channel, thread or direct conversation. Empty means the author's conversation
	// with the bot.
	ID, Channel, Author string
	Content             string
	// Type is Discord's message type. Zero is a user message.
	Type int
	// ReplyTo is the ID of the message that this one replies to. With MentionsAuthor, its author is
	// mentioned.
	ReplyTo        string
	MentionsAuthor bool
	// Forwarded is the text of the message that this one forwards.
	Forwarded string
	Files     []File
	// Extra is more fields for the message's JSON, without braces: `"webhook_id":"1"`.
	Extra string
	// Missed keeps the message in history and sends no event for it.
	Missed bool

	// The remaining fields are set by the bot's calls. OnlyFor is the recipient of an ephemeral message.
	Buttons   []Button
	OnlyFor   string
	Nonce     string
	EditCount int
	Reactions []string

	isDeleted, hasThread, canNotify bool
}

// Button is a button on one of the bot's messages.
type Button struct {
	Type     int    `json:"type"`
	Style    int    `json:"style"`
	Label    string `json:"label"`
	CustomID string `json:"custom_id"`
	Disabled bool   `json:"disabled"`
}

// File is an attachment.
type File struct {
	Name, Type string
	Content    []byte
	id         string
}

// SendMessage posts a message as a person, and returns its id. A thread that is archived reopens.
func (s *Server) SendMessage(message Message) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.channels[message.Channel]
	if message.Channel == "" {
		c = s.ensureDirectChannel(message.Author)
	}
	if c == nil || s.users[message.Author] == nil {
		panic(fmt.Sprintf("discordtest: no channel %q or no user %q", message.Channel, message.Author))
	}
	s.storeMessage(c, &message)
	return message.ID
}

// FormatMention returns the token that mentions the bot.
func (s *Server) FormatMention() string { return "<@" + s.Bot + ">" }

// RedeliverMessage dispatches message id again as event. Use "MESSAGE_UPDATE" for an edit or a link
// preview.
func (s *Server) RedeliverMessage(event, channel, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.channels[channel]
	s.dispatchMessage(event, c, s.encodeMessage(c, c.findMessage(id)))
}

// DeleteMessage deletes a message, but not a thread that was started on it.
func (s *Server) DeleteMessage(channel, id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.channels[channel]
	c.findMessage(id).isDeleted = true
	c.messages = slices.DeleteFunc(c.messages, func(message *Message) bool { return message.isDeleted })
}

// ListMessages returns what is in a channel, thread or direct conversation, oldest first. Ephemeral
// messages are among them.
func (s *Server) ListMessages(channel string) []Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	var messages []Message
	if c := s.channels[channel]; c != nil {
		for _, message := range c.messages {
			messages = append(messages, *message)
		}
	}
	return messages
}

// GetTypingCount returns the number of typing indicators that the bot has sent in channel.
func (s *Server) GetTypingCount(channel string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.channels[channel]; c != nil {
		return c.typingCount
	}
	return 0
}

// GetDirectChannel returns the ID of user's direct channel with the bot.
func (s *Server) GetDirectChannel(user string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ensureDirectChannel(user).ID
}

func (s *Server) ensureDirectChannel(user string) *channel {
	if s.directChannels[user] == nil {
		c := &channel{Channel: Channel{ID: s.newID(), Type: Direct}, recipient: user}
		s.directChannels[user], s.channels[c.ID] = c, c
	}
	return s.directChannels[user]
}

func (c *channel) findMessageIndex(id string) (int, bool) {
	return slices.BinarySearchFunc(c.messages, id, func(message *Message, id string) int { return compareIDs(message.ID, id) })
}

func (c *channel) findMessage(id string) *Message {
	if index, found := c.findMessageIndex(id); found {
		return c.messages[index]
	}
	return nil
}

// storeMessage stores and dispatches message, and returns its REST representation.
func (s *Server) storeMessage(c *channel, message *Message) json.RawMessage {
	message.ID, message.Channel = s.newID(), c.ID
	message.Files = slices.Clone(message.Files)
	for i := range message.Files {
		message.Files[i].id = s.newID()
		s.files[message.Files[i].id] = &message.Files[i]
	}
	if c.Archived && message.OnlyFor == "" {
		reopened := c.Channel
		reopened.Archived = false
		s.putChannel(reopened)
	}
	c.messages = append(c.messages, message)
	body := s.encodeMessage(c, message)
	if message.OnlyFor == "" && !message.Missed {
		s.dispatchMessage("MESSAGE_CREATE", c, body)
	}
	return body
}

// dispatchMessage dispatches body with the fields that only gateway events have.
func (s *Server) dispatchMessage(event string, c *channel, body json.RawMessage) {
	if !s.hasPermissions(s.Bot, c, ViewChannel) {
		return
	}
	intent, extras := intentDirectMessages, `{"channel_type":`+strconv.Itoa(int(c.Type))+`,`
	if c.Type != Direct {
		intent, extras = intentMessages, extras+`"guild_id":"`+s.Guild+`",`
	}
	s.gateway.dispatchRaw(intent, event, append([]byte(extras), body[1:]...))
}

type messageBody struct {
	ID           string          `json:"id"`
	ChannelID    string          `json:"channel_id"`
	Type         int             `json:"type"`
	Author       *userBody       `json:"author"`
	Content      string          `json:"content"`
	Timestamp    time.Time       `json:"timestamp"`
	Mentions     []*userBody     `json:"mentions"`
	MentionRoles []string        `json:"mention_roles"`
	Attachments  []object        `json:"attachments"`
	Components   []row           `json:"components,omitempty"`
	Reference    object          `json:"message_reference,omitempty"`
	Referenced   json.RawMessage `json:"referenced_message,omitempty"`
	Snapshots    []object        `json:"message_snapshots,omitempty"`
	Reactions    []object        `json:"reactions,omitempty"`
	Flags        int             `json:"flags,omitempty"`
	Thread       *channelBody    `json:"thread,omitempty"`
}

type row struct {
	Type       int      `json:"type"`
	Components []Button `json:"components"`
}

func (s *Server) encodeMessage(c *channel, message *Message) json.RawMessage {
	body := messageBody{
		ID: message.ID, ChannelID: c.ID, Type: message.Type, Author: buildUserBody(s.users[message.Author]),
		Content: message.Content, Timestamp: parseIDTime(message.ID),
		Mentions: []*userBody{}, MentionRoles: []string{}, Attachments: []object{},
	}
	for _, rest := range strings.Split(message.Content, "<@")[1:] {
		id, _, _ := strings.Cut(strings.TrimPrefix(rest, "!"), ">")
		if role, isRole := strings.CutPrefix(id, "&"); isRole && s.roles[role] != nil {
			body.MentionRoles = append(body.MentionRoles, role)
		} else if user := s.findMember(id); user != nil {
			body.Mentions = append(body.Mentions, buildUserBody(user))
		}
	}
	if message.ReplyTo != "" {
		body.Type, body.Referenced = 19, json.RawMessage("null")
		body.Reference = object{"type": 0, "message_id": message.ReplyTo, "channel_id": c.ID}
		if target := c.findMessage(message.ReplyTo); target != nil {
			targetCopy := *target
			targetCopy.ReplyTo = ""
			body.Referenced = s.encodeMessage(c, &targetCopy)
			if message.MentionsAuthor {
				body.Mentions = append(body.Mentions, buildUserBody(s.users[target.Author]))
			}
		}
	}
	for _, file := range message.Files {
		body.Attachments = append(body.Attachments, object{
			"id": file.id, "filename": file.Name, "size": len(file.Content), "content_type": file.Type,
			"url": fmt.Sprintf("%s/attachments/%s/%s?ex=%x", s.baseURL, file.id, url.PathEscape(file.Name), s.getTime().Add(24*time.Hour).Unix()),
		})
	}
	if message.Forwarded != "" {
		body.Reference = object{"type": 1, "message_id": s.Guild, "channel_id": c.ID}
		body.Snapshots = []object{{"message": object{"content": message.Forwarded, "attachments": body.Attachments}}}
		body.Attachments = []object{}
	}
	for _, emoji := range message.Reactions {
		body.Reactions = append(body.Reactions, object{"count": 1, "me": true, "emoji": object{"id": nil, "name": emoji}})
	}
	if thread := s.channels[message.ID]; thread != nil {
		body.Flags, body.Thread = flagHasThread, new(s.buildChannelBody(thread))
	}
	for buttons := range slices.Chunk(message.Buttons, 5) {
		body.Components = append(body.Components, row{Type: 1, Components: buttons})
	}
	encoded := fakeserver.EncodeJSON(body)
	if message.Extra != "" {
		encoded = append(encoded[:len(encoded)-1], ","+message.Extra+"}"...)
	}
	return encoded
}

func (api *restAPI) serveFile(w http.ResponseWriter, r *http.Request) {
	api.mu.Lock()
	file := api.files[r.PathValue("id")]
	if r.Header.Get("Authorization") != "" {
		api.violations = append(api.violations, "the token was sent to the file server")
	}
	api.calls[RouteDownload]++
	fault := api.takeFault(&Call{Route: RouteDownload, Request: r})
	api.mu.Unlock()
	if fault != nil {
		http.Error(w, http.StatusText(fault.Status), fault.Status)
		return
	}
	expiry, _ := strconv.ParseInt(r.URL.Query().Get("ex"), 16, 64)
	if file == nil || api.getTime().Unix() > expiry {
		http.Error(w, "This content is no longer available.", http.StatusNotFound)
		return
	}
	w.Header().Set("Content-Type", cmp.Or(file.Type, "application/octet-stream"))
	w.Write(file.Content) //nolint:errcheck // The client may stop reading at its limit.
}

// StartThread starts a public thread on a message as a person would, unless it has one.
func (s *Server) StartThread(channel, message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channels[message] == nil {
		s.putChannel(Channel{ID: message, Name: "Thread", Type: PublicThread, Parent: channel})
	}
}
