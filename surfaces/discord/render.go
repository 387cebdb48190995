package discord

import (
	"crypto/sha256"
	"regexp"
	"slices"
	"strings"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/markdown"
)

const (
	contentLimit = 2000
	outcomeLimit = 200
	// markupReserve is the length reserved for icons, line breaks between fields and the watermark.
	markupReserve = 64
	buttonsPerRow = 5

	// subtextPrefix starts a line of Discord subtext. Only the gateway writes one: the dialect escapes
	// it in all other text. Embeds are unsuitable, because users can disable them and a link preview can
	// imitate one.
	subtextPrefix = "-# "
	gatewayIcon   = "⚙️ "
	authorIcon    = "💬 "
)

var dialect = markdown.Dialect{
	Escape: escapeText, EscapeCode: escapeCode, Length: markdown.CountUTF16Units,
	Bold: "**", Italic: "*", Strike: "~~", Code: true, Languages: true, Headings: 3,
	Link: func(label, url string) string {
		switch address, isMail := strings.CutPrefix(url, "mailto:"); {
		case isMail && (label == "" || label == escapeText(address)):
			return escapeText(address)
		case isMail:
			return label + " (" + escapeText(address) + ")"
		case label == "":
			return "<" + url + ">"
		default:
			return "[" + label + "](<" + url + ">)"
		}
	},
}

var (
	escapeMarkup   = markdown.NewBackslashEscaper("*_~|`[]<")
	urlPattern     = regexp.MustCompile(`https?://[\w.~:/?#@!$&+,;=%-]*[\w/=#%-]`)
	subtextPattern = regexp.MustCompile(`-(#\s+[^\x00-\x7f])`)
)

// escapeText escapes Markdown in text. Discord parses a backslash inside a URL as part of it, so URLs
// are enclosed in angle brackets instead.
func escapeText(text string) string {
	var out strings.Builder
	if body := strings.TrimLeft(text, " \t"); body != "" && strings.ContainsRune("#->", rune(body[0])) {
		out.WriteString(text[:len(text)-len(body)] + `\`)
		text = body
	}
	for strings.Contains(text, "://") {
		match := urlPattern.FindStringIndex(text)
		if match == nil {
			break
		}
		out.WriteString(escapeNonURL(text[:match[0]]) + "<" + text[match[0]:match[1]] + ">")
		text = text[match[1]:]
	}
	return out.String() + escapeNonURL(text)
}

// escapeNonURL also escapes "://", so that Discord does not parse an incomplete URL and the markup
// after it as a link.
func escapeNonURL(text string) string { return strings.ReplaceAll(escapeMarkup(text), "://", `\://`) }

// escapeCode changes only text that would render as gateway subtext if a client misparsed the fence.
func escapeCode(code string) string {
	if !strings.Contains(code, "-#") {
		return code
	}
	return subtextPattern.ReplaceAllString(code, "-\u200b$1")
}

var layout = markdown.Layout{
	Dialect:      dialect,
	Plain:        &markdown.Dialect{Escape: escapeText, EscapeCode: escapeCode, Length: markdown.CountUTF16Units, Code: true},
	Limit:        contentLimit - outcomeLimit - markupReserve,
	OutcomeLimit: outcomeLimit,
	FileAfter:    2,
}

// SplitPost implements [chat.Splitter].
func (a *app) SplitPost(post chat.Post) []chat.Post {
	post.Author, post.Outcome = collapseWhitespace(post.Author), collapseWhitespace(post.Outcome)
	// Each line of SystemText gets a subtextPrefix, which the layout does not count.
	adjustedLayout, lineBreakCount := layout, strings.Count(post.SystemText, "\n")+strings.Count(post.SystemText, "\r")
	adjustedLayout.Limit = max(layout.Limit-lineBreakCount*len(subtextPrefix), layout.Limit/(1+len(subtextPrefix)))
	// The layout never converts a notice to a file, but a Discord ephemeral message can have one.
	destination := post.Destination
	post.Destination.User = ""
	parts := adjustedLayout.SplitPost(post)
	for i := range parts {
		parts[i].Destination = destination
	}
	return parts
}

func collapseWhitespace(text string) string { return strings.Join(strings.Fields(text), " ") }

// renderContent returns the message content for one part of a post.
func renderContent(post chat.Post) string {
	var lines []string
	if systemText := strings.TrimSpace(post.SystemText); systemText != "" {
		lines = strings.Split(gatewayIcon+dialect.FormatLiteral(systemText), "\n")
		for i, line := range lines {
			if line = strings.TrimSpace(line); line != "" {
				lines[i] = subtextPrefix + line
			}
		}
	}
	if post.Author != "" {
		lines = append(lines, subtextPrefix+authorIcon+dialect.FormatLiteral(collapseWhitespace(post.Author)))
	}
	watermark := computeWatermark(post.Key)
	if len(lines) > 0 {
		// On a subtext line, the watermark is not included when a user copies the text.
		lines[0], watermark = lines[0]+watermark, ""
	}
	if post.Text != "" {
		lines = append(lines, post.Text)
	}
	if post.Code != "" && !post.File {
		language := "diff"
		if post.FileName != "" {
			language = ""
		}
		lines = append(lines, layout.GetDialect(post).FormatCodeBlock(post.Code, language))
	}
	if post.Outcome != "" {
		lines = append(lines, subtextPrefix+gatewayIcon+dialect.FormatLiteral(dialect.TruncateText(collapseWhitespace(post.Outcome), outcomeLimit)))
	}
	return strings.TrimSpace(strings.Join(lines, "\n") + watermark)
}

// The watermark encodes 40 bits of the hash of a post's key in U+2061 to U+2064, which are invisible.
// History omits the nonce and two posts may have the same text, so nothing else identifies a post
// after an outage.
const (
	firstInvisible = '\u2061'
	watermarkRunes = 20
)

func computeWatermark(key string) string {
	sum := sha256.Sum256([]byte(key))
	watermark := make([]rune, watermarkRunes)
	for i := range watermark {
		watermark[i] = firstInvisible + rune(sum[i]%4)
	}
	return string(watermark)
}

var removeWatermark = strings.NewReplacer("\u2061", "", "\u2062", "", "\u2063", "", "\u2064", "").Replace

// buildComponents never returns nil, so that an edit without buttons removes the existing ones.
func buildComponents(buttons []chat.Button) []discordgo.ActionsRow {
	rows := []discordgo.ActionsRow{}
	for group := range slices.Chunk(buttons, buttonsPerRow) {
		var row discordgo.ActionsRow
		for _, button := range group {
			style := discordgo.SecondaryButton
			if button.Primary {
				style = discordgo.PrimaryButton
			}
			row.Components = append(row.Components, discordgo.Button{
				Label: truncateName(button.Label, labelLimit, "…"), Style: style, CustomID: string(button.Action) + ":" + button.Target,
			})
		}
		rows = append(rows, row)
	}
	return rows
}

const (
	labelLimit      = 80
	threadNameLimit = 100
)

// truncateName truncates text to limit for a plain-text field that cannot be empty. It returns
// fallback for blank text.
func truncateName(text string, limit int, fallback string) string {
	if text = collapseWhitespace(text); text == "" {
		return fallback
	}
	return markdown.Dialect{Length: markdown.CountUTF16Units}.TruncateText(text, limit)
}
