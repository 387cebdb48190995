package slack

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

var (
	userMessageSubtypes = []string{"", "file_share", "thread_broadcast", "me_message"}
	// systemUsers are Slack's built-in accounts, for which is_bot is false.
	systemUsers = []string{"USLACKBOT", "USLACK"}
)

type file struct {
	ID       string `json:"id"`
	Name     string `json:"name"`
	Type     string `json:"mimetype"`
	Size     int64  `json:"size"`
	URL      string `json:"url_private_download"`
	External bool   `json:"is_external"`
}

// attachment is a forwarded message, a pasted table or a link's preview.
type attachment struct {
	Shared bool            `json:"is_share"`
	Author string          `json:"author_name"`
	Text   string          `json:"text"`
	Files  []file          `json:"files"`
	Blocks json.RawMessage `json:"blocks"`
}

func isDirect(channel string) bool { return strings.HasPrefix(channel, "D") }

// parseMessageHeader sets App, Channel, ID, Thread and At. It reports false if e has no channel or no valid ts.
func (a *App) parseMessageHeader(e *event) (chat.Message, bool) {
	timestamp, isValid := parseTS(e.TS)
	message := chat.Message{App: a.env.Name, ID: e.TS, At: timestamp}
	if e.ChannelType != "im" && !isDirect(e.Channel) {
		message.Channel = e.Channel
	}
	if e.Thread != e.TS {
		message.Thread = e.Thread
	}
	return message, isValid && e.Channel != ""
}

// parseMessage converts a person's message. It ignores the event type, so that a mention's two events and
// its history entry give the same result.
func (a *App) parseMessage(e *event, bot string) (chat.Message, bool) {
	user := e.User.id
	message, isValid := a.parseMessageHeader(e)
	if !isValid || user == "" || user == bot ||
		slices.Contains(systemUsers, user) || !slices.Contains(userMessageSubtypes, e.Subtype) {
		return chat.Message{}, false
	}
	parsed := parseText(e.Text, a.env.Name, bot)
	message.Account, message.Text, message.Mentions = identity.NewAccount(a.env.Name, user), parsed.text, parsed.mentions
	message.MentionsBot, message.Files = isBotMentioned(parsed, e.Blocks, bot), convertFiles(e.Files)
	// A bot and an app that uses a person's token send the same fields. isFromBot distinguishes them with
	// an API call, which is skipped for a top-level message without a mention.
	message.ViaApp = e.BotID != "" || e.AppID != ""
	if e.BotID != "" && message.Channel != "" && message.Thread == "" && !message.MentionsBot {
		return chat.Message{}, false
	}
	for _, attached := range e.Attachments {
		if attached.Shared {
			message.Quotes = append(message.Quotes, chat.Quote{Author: attached.Author, Text: parseText(attached.Text, a.env.Name, "").text, Forwarded: true})
			message.Files = append(message.Files, convertFiles(attached.Files)...)
		} else if tables := formatTables(attached.Blocks); tables != "" {
			message.Text = strings.TrimSpace(message.Text + tables)
		}
	}
	return message, true
}

// isBotMentioned reports whether bot is mentioned outside code. If blocks and parsed disagree, blocks
// decide.
func isBotMentioned(parsed parsedText, blocks []byte, bot string) bool {
	if !parsed.mentionsBot && !parsed.mentionsBotInCode {
		return false
	}
	if !bytes.Contains(blocks, []byte(`"rich_text"`)) {
		return parsed.mentionsBot
	}
	if !bytes.Contains(blocks, []byte(`"code"`)) && !bytes.Contains(blocks, []byte(`"rich_text_preformatted"`)) {
		return true
	}
	return containsMention(decodeElements(blocks), bot)
}

func convertFiles(files []file) []chat.File {
	var converted []chat.File
	for _, f := range files {
		if f.External {
			f.URL = ""
		}
		converted = append(converted, chat.File{Name: cmp.Or(f.Name, f.ID), Type: f.Type, Size: f.Size, Ref: f.URL})
	}
	return converted
}

// parseTS parses ts as integers, because it has more digits than a float64 can represent.
func parseTS(ts string) (time.Time, bool) {
	whole, fraction, _ := strings.Cut(ts, ".")
	seconds, secondsErr := strconv.ParseUint(whole, 10, 36)
	micros, microsErr := strconv.ParseUint(fraction, 10, 20)
	return time.Unix(int64(seconds), int64(micros)*1000).UTC(), secondsErr == nil && microsErr == nil && len(fraction) == 6
}

// formatTS formats t as a history bound. It returns "" for the zero time.
func formatTS(t time.Time) string {
	if t.Unix() <= 0 {
		return ""
	}
	return fmt.Sprintf("%d.%06d", t.Unix(), t.Nanosecond()/1000)
}
