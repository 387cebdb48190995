package slack

import (
	"cmp"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

// Slack has these three entities and no others.
var (
	escapeText   = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace
	unescapeText = strings.NewReplacer("&amp;", "&", "&lt;", "<", "&gt;", ">").Replace
)

// parsedText is a message's text without Slack's encoding.
type parsedText struct {
	text                           string
	mentions                       []chat.Mention
	mentionsBot, mentionsBotInCode bool
}

// parseText resolves the <…> tokens in encoded, and decodes each entity exactly once.
func parseText(encoded, app, bot string) parsedText {
	var (
		r    parsedText
		out  strings.Builder
		seen = map[string]bool{}
	)
	addMention := func(text string, account identity.Account) {
		if !seen[text] {
			seen[text] = true
			r.mentions = append(r.mentions, chat.Mention{Text: text, Account: account})
		}
	}
	for encoded != "" {
		var span string
		var inCode bool
		span, encoded, inCode = cutSpan(encoded)
		for span != "" {
			var before, token string
			before, token, span = cutToken(span)
			out.WriteString(unescapeText(before))
			target, label, _ := strings.Cut(token, "|")
			switch {
			case token == "":
			case bot != "" && target == "@"+bot && !inCode:
				r.mentionsBot = true
				if strings.HasSuffix(before, " ") {
					span = strings.TrimPrefix(span, " ")
				}
			case inCode:
				r.mentionsBotInCode = r.mentionsBotInCode || target == "@"+bot
				out.WriteString(unescapeText(cmp.Or(label, target)))
			case strings.HasPrefix(target, "@"):
				addMention(target, identity.NewAccount(app, target[1:]))
				out.WriteString(target)
			case strings.HasPrefix(target, "!") && !strings.HasPrefix(target, "!date^"):
				group := "@" + strings.TrimPrefix(unescapeText(cmp.Or(label, target[1:])), "@")
				addMention(group, "")
				out.WriteString(group)
			default:
				out.WriteString(formatLink(unescapeText(target), unescapeText(label)))
			}
		}
	}
	r.text = strings.TrimSpace(out.String())
	return r
}

// cutSpan splits off the leading code span with its backticks, or the text before the next backtick.
func cutSpan(encoded string) (span, rest string, inCode bool) {
	start := strings.IndexByte(encoded, '`')
	if start < 0 {
		return encoded, "", false
	}
	if start > 0 {
		return encoded[:start], encoded[start:], false
	}
	if strings.HasPrefix(encoded, "```") {
		if end := strings.Index(encoded[3:], "```"); end >= 0 {
			return encoded[:end+6], encoded[end+6:], true
		}
		return encoded[:3], encoded[3:], false
	}
	if end := strings.IndexAny(encoded[1:], "`\n"); end >= 0 && encoded[1+end] == '`' {
		return encoded[:end+2], encoded[end+2:], true
	}
	return encoded[:1], encoded[1:], false
}

func cutToken(span string) (before, token, rest string) {
	before, after, opened := strings.Cut(span, "<")
	token, rest, closed := strings.Cut(after, ">")
	if !opened || !closed {
		return span, "", ""
	}
	return before, token, rest
}

// formatLink restores the typed form of a channel, date or link token. Slack converts URL-like text to a
// link whose label is the typed text.
func formatLink(target, label string) string {
	switch {
	case strings.HasPrefix(target, "#"):
		return "#" + cmp.Or(label, target[1:])
	case label == "":
		return strings.TrimPrefix(target, "mailto:")
	case strings.HasPrefix(target, "!"), target == label, strings.HasSuffix(target, "://"+label), target == "mailto:"+label, target == "tel:"+label:
		return label
	}
	return "[" + label + "](" + target + ")"
}
