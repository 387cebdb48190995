package teams

import (
	"cmp"
	"html"
	"regexp"
	"strings"

	"github.com/infracloudio/msbotbuilder-go/schema"

	"github.com/roomgate/roomgate/conversation/chat"
)

const fileDownloadInfo = "application/vnd.microsoft.teams.file.download.info"

// Teams generates only these two tags. It does not escape user input, so any other tag is literal text.
var (
	mentionTagPattern = regexp.MustCompile(`<at(?: [^<>]*)?>([^<>]*)</at>`)
	quotedTagPattern  = regexp.MustCompile(`<quoted messageId="[^"<>]*"\s*/>`)
)

// readContent returns the content of incoming, and the id of the first message that it quotes.
func readContent(incoming *activity) (message chat.Message, quotedID string) {
	var mentions []schema.Mention
	for _, rawEntity := range incoming.Entities {
		switch decoded := rawEntity.value; decoded.Type {
		case "mention":
			mentions = append(mentions, decoded.Mention)
		case "quotedReply":
			quote := decoded.QuotedReply
			quotedID = cmp.Or(quotedID, quote.MessageID)
			if quote.Preview != "" {
				message.Quotes = append(message.Quotes, chat.Quote{Author: quote.SenderName, Text: quote.Preview})
			}
		}
	}
	text, hasQuoteEntities := incoming.Text, len(message.Quotes) > 0
	for _, attachment := range incoming.Attachments {
		switch {
		case attachment.ContentType == "text/html":
			source, _ := attachment.Content.(string)
			if text != "" && !richTagPattern.MatchString(source) {
				continue
			}
			body := readHTML(source)
			text, quotedID = body.text, cmp.Or(quotedID, body.quotedID)
			for _, quote := range body.quotes {
				if quote.Forwarded || !hasQuoteEntities {
					message.Quotes = append(message.Quotes, quote)
				}
			}
		case attachment.ContentType == fileDownloadInfo:
			info, _ := attachment.Content.(map[string]any)
			downloadURL, _ := info["downloadUrl"].(string)
			message.Files = append(message.Files, chat.File{Name: cmp.Or(attachment.Name, "file"), Ref: downloadURL})
		case strings.HasPrefix(attachment.ContentType, "image/"):
			message.Files = append(message.Files, chat.File{Name: cmp.Or(attachment.Name, "image"), Type: attachment.ContentType})
		case attachment.Name != "":
			message.Files = append(message.Files, chat.File{Name: attachment.Name})
		}
	}
	if strings.Contains(text, "<quoted ") {
		text = quotedTagPattern.ReplaceAllString(text, "")
	}
	readMentions(&message, text, mentions, incoming.Recipient.ID)
	return message, quotedID
}

var whitespaceReplacer = strings.NewReplacer("\u00a0", " ", "\r\n", "\n")

// readMentions sets the message's text, without the bot's mentions and with others as "@Name".
func readMentions(message *chat.Message, text string, mentions []schema.Mention, botID string) {
	for _, mention := range mentions {
		message.MentionsBot = message.MentionsBot || botID != "" && strings.EqualFold(mention.Mentioned.ID, botID)
	}
	text = whitespaceReplacer.Replace(text)
	var output strings.Builder
	copiedUntil, isAfterBotMention := 0, false
	copyTextUntil := func(end int) {
		segment := text[copiedUntil:end]
		if written := output.String(); isAfterBotMention && (written == "" || strings.HasSuffix(written, " ") || strings.HasSuffix(written, "\n")) {
			segment = strings.TrimLeft(segment, " ")
		}
		output.WriteString(segment)
	}
	for _, span := range findMentions(text, mentions) {
		copyTextUntil(span.start)
		copiedUntil, isAfterBotMention = span.end, strings.EqualFold(span.id, botID)
		if !isAfterBotMention {
			name := "@" + strings.Join(span.words, " ")
			output.WriteString(name)
			message.Mentions = append(message.Mentions, chat.Mention{Text: name})
		}
	}
	copyTextUntil(len(text))
	message.Text = strings.TrimSpace(output.String())
}

type mentionSpan struct {
	start, end int
	id         string
	words      []string
}

// findMentions pairs each <at> tag in text with an element of mentions, and merges a name that Teams split into
// one mention per word. A tag without an entity is literal text.
func findMentions(text string, mentions []schema.Mention) []mentionSpan {
	if len(mentions) == 0 {
		return nil
	}
	// An entity without Text matches any tag, because its Name can differ from the tag's content.
	const anyName = "<"
	indexesByName := map[string][]int{}
	for i, mention := range mentions {
		name := mention.Mentioned.Name
		if tag := mentionTagPattern.FindStringSubmatch(mention.Text); tag != nil {
			name = tag[1]
		} else {
			indexesByName[anyName] = append(indexesByName[anyName], i)
		}
		indexesByName[normalizeName(name)] = append(indexesByName[normalizeName(name)], i)
	}
	isPaired := make([]bool, len(mentions))
	popMentionID := func(name string) string {
		for len(indexesByName[name]) > 0 {
			i := indexesByName[name][0]
			indexesByName[name] = indexesByName[name][1:]
			if !isPaired[i] {
				isPaired[i] = true
				return mentions[i].Mentioned.ID
			}
		}
		return ""
	}
	var spans []mentionSpan
	for _, tag := range mentionTagPattern.FindAllStringSubmatchIndex(text, -1) {
		name := normalizeName(text[tag[2]:tag[3]])
		id := popMentionID(name)
		if id == "" {
			if id = popMentionID(anyName); id == "" {
				continue
			}
		}
		if last := len(spans) - 1; last >= 0 && spans[last].id == id && strings.Trim(text[spans[last].end:tag[0]], " ") == "" {
			spans[last].end, spans[last].words = tag[1], append(spans[last].words, name)
			continue
		}
		spans = append(spans, mentionSpan{start: tag[0], end: tag[1], id: id, words: []string{name}})
	}
	return spans
}

func normalizeName(name string) string {
	return strings.Join(strings.Fields(html.UnescapeString(name)), " ")
}
