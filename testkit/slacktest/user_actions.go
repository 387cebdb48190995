package slacktest

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// UserMessage is a message to be sent by a person.
type UserMessage struct {
	Channel, Thread, User string
	// Text is as Slack sends it: escaped, with mentions as <@U…>.
	Text string
	// Subtype is set to file_share if Files is not empty.
	Subtype string
	// Blocks default to the rich text that Slack's composer would make of Text.
	Blocks      json.RawMessage
	Attachments json.RawMessage
	Files       []File
	// TS overrides the timestamp, for example to match a recorded event. Send such messages first, in
	// order.
	TS string
	// ViaApp sends the message with User's token through another app, which adds bot_id and app_id.
	ViaApp bool
	// SkipEvent stores the message without an event, as if every delivery had failed.
	SkipEvent bool
}

// FormatMention returns the token that mentions the bot in a message's text.
func (s *Server) FormatMention() string { return "<@" + s.options.BotUser + ">" }

// SendMessage stores a user's message and returns its ts. In a channel, a mention of the bot sends both
// `message` and `app_mention`, in alternating order.
func (s *Server) SendMessage(message UserMessage) string {
	m := &Message{TS: message.TS, User: message.User, Thread: message.Thread, Text: message.Text, Subtype: message.Subtype, Blocks: message.Blocks, Attachments: message.Attachments}
	if m.Blocks == nil && m.Text != "" {
		m.Blocks = composeRichText(m.Text)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustGetChannel(message.Channel)
	if s.mustGetUser(message.User).Bot || message.ViaApp {
		m.BotID, m.AppID = "B"+message.User[1:], "A0OTHERAPP"
	}
	for _, file := range message.Files {
		m.Subtype = "file_share"
		m.Files = append(m.Files, *s.addFile(file))
	}
	s.storeMessage(c, m)
	if !message.SkipEvent {
		s.emitUserMessage(c, m)
	}
	return m.TS
}

// RedeliverMessage delivers a person's message again, under new event ids.
func (s *Server) RedeliverMessage(channel, ts string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustGetChannel(channel)
	s.emitUserMessage(c, c.byTS[ts])
}

func (s *Server) emitUserMessage(c *conversation, m *Message) {
	encoded := fakeserver.EncodeJSON(m)
	if len(c.messages)%2 == 0 {
		s.emitMention(c, m, encoded)
		s.emitMessageEvent(c, m, encoded)
		return
	}
	s.emitMessageEvent(c, m, encoded)
	s.emitMention(c, m, encoded)
}

func (s *Server) emitMention(c *conversation, m *Message, encoded []byte) {
	if c.directUser == "" && s.isSubscribed(c, m) && strings.Contains(m.Text, s.FormatMention()) && s.hasScope("app_mentions:read") {
		s.emitMessage(`{"type":"app_mention`, m, encoded)
	}
}

// EditMessage replaces the text of the message ts. If text mentions the bot, it sends app_mention again.
func (s *Server) EditMessage(channel, ts, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustGetChannel(channel)
	m := c.byTS[ts]
	before := *m
	m.Text, m.Blocks, m.Edited = text, composeRichText(text), &Edited{User: m.User, TS: s.newTS()}
	s.emitMessageChanged(c, before, m)
	s.emitMention(c, m, fakeserver.EncodeJSON(m))
}

// UnfurlLink adds a link preview to a message, which arrives as message_changed.
func (s *Server) UnfurlLink(channel, ts, link string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustGetChannel(channel)
	m := c.byTS[ts]
	before := *m
	m.Attachments = fakeserver.EncodeJSON([]object{{"id": 1, "from_url": link, "title": link, "text": "A preview"}})
	s.emitMessageChanged(c, before, m)
}

// AddReaction adds user's reaction with the emoji name to the message ts. It sends no event.
func (s *Server) AddReaction(channel, ts, user, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mustGetChannel(channel).byTS[ts].addReaction(user, name)
}

// DeleteMessage deletes the message ts as its author.
func (s *Server) DeleteMessage(channel, ts string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustGetChannel(channel)
	s.removeMessage(c, c.byTS[ts])
}

// ClickButton presses the button actionID of m as user. m may be stale. Slack never retries a press.
func (s *Server) ClickButton(user string, m Message, actionID string) {
	buttons := m.ListButtons()
	index := slices.IndexFunc(buttons, func(button Button) bool { return button.ActionID == actionID })
	if index < 0 {
		panic("slacktest: the message has no button " + actionID)
	}
	s.sendButtonClick(user, m, buttons[index])
}

func (s *Server) sendButtonClick(user string, m Message, button Button) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, id := s.mustGetChannel(m.Channel), s.newID("R")
	s.api.responseURLs[id] = &responseURLState{channel: c, user: user, source: m.TS, issuedAt: time.Now()}
	container := object{"type": "message", "message_ts": m.TS, "channel_id": c.ID, "is_ephemeral": m.Recipient != ""}
	if m.Thread != "" {
		container["thread_ts"] = m.Thread
	}
	payload := object{
		"type": "block_actions", "api_app_id": AppID, "trigger_id": id, "container": container,
		"user":         object{"id": user, "team_id": s.mustGetUser(user).buildPayload(false)["team_id"]},
		"team":         object{"id": TeamID},
		"channel":      object{"id": c.ID, "name": fakeserver.SelectValue(c.directUser != "", "directmessage", c.Name)},
		"response_url": s.baseURL + "/actions/" + id,
		"actions":      []object{{"type": "button", "action_id": button.ActionID, "value": button.Value, "action_ts": s.newTS()}},
	}
	if m.Recipient == "" {
		payload["message"] = m
	}
	s.delivery.dispatchEnvelope(&envelope{kind: Interactive, payload: fakeserver.EncodeJSON(payload)})
}

var composerToken = regexp.MustCompile("(?s)```.+?```|`[^`\n]+`|<@[A-Z0-9]+>")

type composedElement struct {
	Type   string          `json:"type"`
	Text   string          `json:"text,omitempty"`
	UserID string          `json:"user_id,omitempty"`
	Style  json.RawMessage `json:"style,omitempty"`
}

// composeRichText builds the rich text blocks for text. A mention inside code becomes a text element.
func composeRichText(text string) json.RawMessage {
	var elements []composedElement
	appendText := func(text string) {
		if text != "" {
			elements = append(elements, composedElement{Type: "text", Text: unescapeText(text)})
		}
	}
	offset := 0
	for _, span := range composerToken.FindAllStringIndex(text, -1) {
		appendText(text[offset:span[0]])
		if token := text[span[0]:span[1]]; token[0] == '<' {
			elements = append(elements, composedElement{Type: "user", UserID: token[2 : len(token)-1]})
		} else {
			elements = append(elements, composedElement{Type: "text", Text: unescapeText(strings.Trim(token, "`")), Style: []byte(`{"code":true}`)})
		}
		offset = span[1]
	}
	appendText(text[offset:])
	return slices.Concat([]byte(`[{"type":"rich_text","block_id":"r1","elements":[{"type":"rich_text_section","elements":`), fakeserver.EncodeJSON(elements), []byte(`}]}]`))
}

// ReplayEvent stores the message of a recorded event under its ts, so that it can have replies, and
// delivers payload unchanged.
func (s *Server) ReplayEvent(payload json.RawMessage) {
	var recorded struct {
		Event struct {
			Message
			Channel string `json:"channel"`
		} `json:"event"`
	}
	if err := json.Unmarshal(payload, &recorded); err != nil {
		panic("slacktest: " + err.Error())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c, m := s.mustGetChannel(recorded.Event.Channel), &recorded.Event.Message
	m.Type, m.Channel, c.byTS[m.TS] = "message", c.ID, m
	c.messages = append(c.messages, m)
	s.delivery.dispatchEnvelope(&envelope{kind: EventsAPI, payload: payload})
}
