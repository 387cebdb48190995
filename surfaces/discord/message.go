package discord

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

// isUserMessage reports whether a person wrote m. A system message, such as a rename, also has a
// person as its author.
func (m *wireMessage) isUserMessage() bool {
	return (m.Type == discordgo.MessageTypeDefault || m.Type == discordgo.MessageTypeReply) &&
		m.ID != "" && m.Author.ID != "" && !m.Author.Bot && !m.Author.System && m.WebhookID == ""
}

// getCreationTime returns the message's time on Discord's clock, in the order of message ids.
func (m *wireMessage) getCreationTime() time.Time {
	return m.Timestamp.UTC().Truncate(time.Millisecond).Add(computeSubmillisecondOffset(m.ID))
}

// messageConverter converts Discord messages to [chat.Message], both from events and from history.
type messageConverter struct {
	app, botID string
	guild      *guild
}

// convertMessage reports false for a message without usable content, such as only a sticker.
func (r messageConverter) convertMessage(wire *wireMessage, destination chat.Destination) (chat.Message, bool) {
	message := chat.Message{
		App: r.app, Channel: destination.Channel, Thread: destination.Thread, ID: wire.ID,
		Account: identity.NewAccount(r.app, wire.Author.ID),
		At:      wire.getCreationTime(),
		Files:   convertFiles(wire),
	}
	message.Text, message.Mentions, message.MentionsBot = r.convertText(wire.wireContent)
	// A reply that notifies the bot has no mention token in its content.
	message.MentionsBot = message.MentionsBot || slices.ContainsFunc(wire.MentionRoles, r.isBotRole) ||
		slices.ContainsFunc(wire.Mentions, func(user wireUser) bool { return user.ID == r.botID })

	for _, snapshot := range wire.Snapshots {
		if text := r.formatQuote(snapshot.Message); text != "" {
			message.Quotes = append(message.Quotes, chat.Quote{Text: text, Forwarded: true})
		}
	}
	switch target := wire.Referenced; {
	case wire.Type != discordgo.MessageTypeReply:
	case destination.Channel == "":
		message.Thread = wire.Reference.MessageID
	case target != nil && (destination.Thread == "" || target.Author.ID != r.botID):
		// A reply does not start a thread, so its target is quoted. In a thread, the agent already has the
		// bot's posts.
		if text := r.formatQuote(target.wireContent); text != "" {
			message.Quotes = append(message.Quotes, chat.Quote{Author: target.Author.getDisplayName(), Text: text})
		}
	}
	return message, message.MentionsBot || message.Text != "" || len(message.Quotes)+len(message.Files) > 0
}

func (r messageConverter) isBotRole(id string) bool { return r.guild.roles[id].Tags.BotID == r.botID }

// formatQuote includes embeds, because many bots' alerts have no other content.
func (r messageConverter) formatQuote(wire wireContent) string {
	text, _, _ := r.convertText(wire)
	lines := []string{removeWatermark(text)}
	for _, embed := range wire.Embeds {
		lines = append(lines, embed.Title, embed.Description)
		for _, field := range embed.Fields {
			lines = append(lines, field.Name+": "+field.Value)
		}
	}
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")
}

// tokenPattern matches code and escapes first, because a mention inside them is literal text.
var tokenPattern = regexp.MustCompile("(?s)```.+?```|``.+?``|`[^`]+`|" + `\\.|<(@!?|@&|#|a?:\w+:)(\d+)>( ?)`)

// convertText replaces mention, channel and emoji tokens with their display text, and removes mentions
// of the bot.
func (r messageConverter) convertText(wire wireContent) (text string, mentions []chat.Mention, mentionsBot bool) {
	var out strings.Builder
	addMention := func(mention chat.Mention) {
		out.WriteString(mention.Text)
		if !slices.Contains(mentions, mention) {
			mentions = append(mentions, mention)
		}
	}
	source, copiedEnd := wire.Content, 0
	for _, match := range tokenPattern.FindAllStringSubmatchIndex(source, -1) {
		if match[2] < 0 {
			continue
		}
		out.WriteString(source[copiedEnd:match[0]])
		kind, id := strings.TrimSuffix(source[match[2]:match[3]], "!"), source[match[4]:match[5]]
		// Keep the space after a token, unless the token is removed and a space precedes it.
		copiedEnd = match[6]
		switch user := slices.IndexFunc(wire.Mentions, func(user wireUser) bool { return user.ID == id }); {
		case (kind == "@" && id == r.botID) || (kind == "@&" && r.isBotRole(id)):
			mentionsBot = true
			if strings.HasSuffix(out.String(), " ") {
				copiedEnd = match[7]
			}
		case kind == "@" && user >= 0:
			addMention(chat.Mention{Text: "@" + wire.Mentions[user].getDisplayName()})
		case kind == "@":
			addMention(chat.Mention{Text: "@" + id, Account: identity.NewAccount(r.app, id)})
		case kind == "@&":
			addMention(chat.Mention{Text: "@" + strings.TrimPrefix(truncateName(r.guild.roles[id].Name, threadNameLimit, "deleted-role"), "@")})
		case kind == "#":
			out.WriteString("#" + truncateName(r.guild.channels[id].Name, threadNameLimit, id))
		default:
			out.WriteString(strings.TrimPrefix(kind, "a"))
		}
	}
	out.WriteString(source[copiedEnd:])
	return strings.TrimSpace(out.String()), mentions, mentionsBot
}
