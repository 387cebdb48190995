package slacktest

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

const (
	maxPostChars       = 40_000
	maxUpdateBytes     = 4_000
	maxResponseURLUses = 5
	responseURLTTL     = 30 * time.Minute
)

// findWritableChannel resolves a post's channel. A user id selects that user's direct conversation.
func (api *webAPI) findWritableChannel(id string) (*conversation, *apiError) {
	if api.users[id] != nil {
		id = api.findOrCreateDirect(id).ID
	}
	c, apiErr := api.findVisibleChannel(id)
	switch {
	case apiErr != nil:
		return nil, apiErr
	case !c.isMember[api.options.BotUser]:
		return nil, newAPIError("not_in_channel")
	case c.Archived:
		return nil, newAPIError("is_archived")
	case c.directUser == "":
	case api.users[c.directUser].Deleted:
		return nil, newAPIError("user_disabled")
	case api.users[c.directUser].NoDirectMessages:
		return nil, newAPIError("messages_tab_disabled")
	}
	return c, nil
}

// parsePost validates a post's arguments and returns its message.
func (api *webAPI) parsePost(args arguments) (*Message, *apiError) {
	m := &Message{
		User: api.options.BotUser, BotID: BotID, AppID: AppID, Thread: args.Get("thread_ts"), Text: args.Get("text"),
		linkNames: isTrue(args.Get("link_names")) || args.Get("parse") == "full",
		unfurls:   args.Get("unfurl_links") != "false" || args.Get("unfurl_media") != "false",
	}
	blocks := args.Get("blocks")
	if markdown := args.Get("markdown_text"); markdown != "" {
		if m.Text != "" || blocks != "" {
			return nil, newAPIError("markdown_text_conflict")
		}
		m.Text, blocks = markdown, string(fakeserver.EncodeJSON([]object{{"type": "markdown", "text": markdown}}))
	}
	if blocks != "" && blocks != "[]" {
		m.Blocks = json.RawMessage(blocks)
		if json.Unmarshal(m.Blocks, &m.parsed) != nil {
			return nil, newAPIError("invalid_blocks_format")
		}
		if apiErr := checkBlocks(m.parsed); apiErr != nil {
			return nil, apiErr
		}
	}
	switch {
	case strings.TrimSpace(m.Text) == "" && m.Blocks == nil:
		return nil, newAPIError("no_text")
	case args.Has("thread_ts") && (m.Thread == "" || parseMicros(m.Thread) < 0):
		return nil, newAPIError("invalid_thread_ts")
	case utf8.RuneCountInString(m.Text) > maxPostChars:
		m.Text = string([]rune(m.Text)[:maxPostChars])
	}
	if metadata := args.Get("metadata"); metadata != "" {
		if json.Unmarshal([]byte(metadata), &m.Metadata) != nil || m.Metadata == nil {
			return nil, newAPIError("invalid_metadata_format")
		}
		// Slack silently drops metadata whose event_type has an unsupported character.
		if api.options.NoMetadata || strings.ContainsFunc(m.Metadata.EventType, func(r rune) bool { return r != '_' && (r < 'a' || r > 'z') }) {
			m.Metadata = nil
		}
	}
	return m, nil
}

func (api *webAPI) parseChannelPost(args arguments) (*conversation, *Message, *apiError) {
	c, apiErr := api.findWritableChannel(args.Get("channel"))
	if apiErr != nil {
		return nil, nil, apiErr
	}
	m, apiErr := api.parsePost(args)
	return c, m, apiErr
}

func (api *webAPI) postMessage(args arguments) (any, *apiError) {
	c, m, apiErr := api.parseChannelPost(args)
	if apiErr != nil {
		return nil, apiErr
	}
	return slices.Concat(json.RawMessage(`{"ok":true,"message":`), api.publishPost(c, m), []byte(`,"channel":"`+c.ID+`","ts":"`+m.TS+`"}`)), nil
}

func (api *webAPI) publishPost(c *conversation, m *Message) json.RawMessage {
	encoded := api.publishMessage(c, m)
	api.markVisible(m)
	return encoded
}

// markVisible queues a copy of m for [Options.OnVisible]. Only the copy keeps the parsed blocks, to save
// memory.
func (api *webAPI) markVisible(m *Message) {
	api.newlyVisible = append(api.newlyVisible, *m)
	m.parsed = nil
}

func (api *webAPI) postEphemeral(args arguments) (any, *apiError) {
	c, m, apiErr := api.parseChannelPost(args)
	if apiErr != nil {
		return nil, apiErr
	}
	if !c.isMember[args.Get("user")] {
		return nil, newAPIError("user_not_in_channel")
	}
	api.storeEphemeral(c, m, args.Get("user"))
	return object{"ok": true, "message_ts": m.TS}, nil
}

// storeEphemeral stores m for user, unless m's thread has no replies.
func (api *webAPI) storeEphemeral(c *conversation, m *Message, user string) {
	m.Type, m.Channel, m.TS, m.Recipient, m.Metadata, m.unfurls = "message", c.ID, api.newTS(), user, nil, false
	root := c.byTS[m.Thread]
	if m.Thread == "" || root != nil && root.ReplyCount > 0 {
		c.ephemerals = append(c.ephemerals, m)
		api.markVisible(m)
	}
}

func (api *webAPI) findOwnPost(args arguments, foreignPostCode string) (*conversation, *Message, *apiError) {
	c, apiErr := api.findVisibleChannel(args.Get("channel"))
	if apiErr != nil {
		return nil, nil, apiErr
	}
	switch m := c.byTS[args.Get("ts")]; {
	case m == nil:
		return nil, nil, newAPIError("message_not_found")
	case m.User != api.options.BotUser:
		return nil, nil, newAPIError(foreignPostCode)
	default:
		return c, m, nil
	}
}

func (api *webAPI) updatePost(args arguments) (any, *apiError) {
	c, m, apiErr := api.findOwnPost(args, "cant_update_message")
	if apiErr != nil {
		return nil, apiErr
	}
	if len(args.Get("text")) > maxUpdateBytes {
		return nil, newAPIError("msg_too_long")
	}
	next, apiErr := api.parsePost(args)
	if apiErr != nil {
		return nil, apiErr
	}
	api.replaceContent(c, m, next)
	return object{"ok": true, "channel": c.ID, "ts": m.TS, "message": m}, nil
}

func (api *webAPI) replaceContent(c *conversation, m, next *Message) {
	before := *m
	m.Text, m.Blocks, m.linkNames, m.Edited = next.Text, next.Blocks, next.linkNames, &Edited{User: m.User, TS: api.newTS()}
	if next.Metadata != nil {
		m.Metadata = next.Metadata
	}
	api.markVisible(m)
	if m.Recipient == "" {
		api.emitMessageChanged(c, before, m)
	}
}

func (api *webAPI) deletePost(args arguments) (any, *apiError) {
	c, m, apiErr := api.findOwnPost(args, "cant_delete_message")
	if apiErr != nil {
		return nil, apiErr
	}
	api.removeMessage(c, m)
	return object{"ok": true, "channel": c.ID, "ts": m.TS}, nil
}

func (api *webAPI) addReaction(args arguments) (any, *apiError) {
	c, apiErr := api.findVisibleChannel(args.Get("channel"))
	if apiErr != nil {
		return nil, apiErr
	}
	m, name := c.byTS[args.Get("timestamp")], args.Get("name")
	switch {
	case m == nil:
		return nil, newAPIError("message_not_found")
	case name == "" || strings.Contains(name, ":"):
		return nil, newAPIError("invalid_name")
	case !m.addReaction(api.options.BotUser, name):
		return nil, newAPIError("already_reacted")
	}
	return okResponse, nil
}

// responseURLState is the target and usage of one response_url.
type responseURLState struct {
	channel      *conversation
	user, source string
	issuedAt     time.Time
	useCount     int
}

func (api *webAPI) serveResponseURL(w http.ResponseWriter, r *http.Request) {
	args, err := readArguments(r)
	if err != nil || args.Has("markdown_text") {
		writeResponse(w, nil, &apiError{Code: "invalid_payload", status: http.StatusBadRequest})
		return
	}
	api.serveCall(w, Call{Method: ResponseURL, Args: args}, func() (any, *apiError) {
		to := api.responseURLs[r.PathValue("id")]
		switch {
		case to == nil || time.Since(to.issuedAt) > responseURLTTL:
			return nil, &apiError{Code: "expired_url", status: http.StatusNotFound}
		case to.useCount == maxResponseURLUses:
			return nil, &apiError{Code: "used_url", status: http.StatusNotFound}
		}
		to.useCount++
		m, apiErr := api.parsePost(args)
		if apiErr != nil {
			apiErr.status = http.StatusBadRequest
			return nil, apiErr
		}
		api.applyResponse(to, m, args)
		return okResponse, nil
	})
}

// applyResponse replaces the pressed message, even a shared one, unless replace_original is false.
func (api *webAPI) applyResponse(to *responseURLState, m *Message, args arguments) {
	c := to.channel
	source := c.byTS[to.source]
	if index, found := slices.BinarySearchFunc(c.ephemerals, to.source, func(m *Message, ts string) int { return compareTS(m.TS, ts) }); found {
		source = c.ephemerals[index]
	}
	switch {
	case args.Get("replace_original") != "false" && source != nil:
		api.replaceContent(c, source, m)
	case args.Get("response_type") == "in_channel":
		api.publishPost(c, m)
	default:
		api.storeEphemeral(c, m, to.user)
	}
}
