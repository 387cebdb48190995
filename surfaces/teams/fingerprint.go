package teams

import (
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/yuin/goldmark/v2/parser"
	htmlrenderer "github.com/yuin/goldmark/v2/renderer/html"
	"golang.org/x/net/html"
)

// cardKeyPrefix precedes [chat.Post.Key] in the id of a card's first element.
const cardKeyPrefix = "post-"

// fingerprint is the part of a post that is invariant under Teams' conversion of Markdown to HTML and its
// serialization of cards.
type fingerprint struct {
	// key is set only for a card: a text message has no field that Graph returns unchanged.
	key  string
	text string
	// links holds link targets and button targets.
	links []string
}

// matchesMessage reports whether actual, read from Graph, can be the post that f describes. Teams
// may add links to bare addresses.
func (f fingerprint) matchesMessage(actual fingerprint) bool {
	if actual.key != "" {
		return actual.key == f.key
	}
	return actual.text == f.text && !slices.ContainsFunc(f.links, func(link string) bool { return !slices.Contains(actual.links, link) })
}

func computeActivityFingerprint(message outgoingActivity) fingerprint {
	switch {
	case len(message.Attachments) > 0:
		return computeCardFingerprint(message.Attachments[0].Content)
	case message.TextFormat == "plain":
		return fingerprint{text: normalizeText(message.Text)}
	}
	var rendered strings.Builder
	source := []byte(message.Text)
	_ = htmlrenderer.New().Render(&rendered, source, parser.New().Parse(source)) // A strings.Builder accepts every write.
	return computeHTMLFingerprint(rendered.String())
}

func computeGraphFingerprint(message graphMessage) fingerprint {
	for _, attachment := range message.Attachments {
		var content card
		if attachment.ContentType == adaptiveCardType && json.Unmarshal([]byte(attachment.Content), &content) == nil {
			return computeCardFingerprint(content)
		}
	}
	if message.Body.ContentType == "html" {
		return computeHTMLFingerprint(message.Body.Content)
	}
	return fingerprint{text: normalizeText(message.Body.Content)}
}

func computeCardFingerprint(content card) fingerprint {
	result := fingerprint{text: normalizeText(extractPlainText(content.Body))}
	for _, block := range content.Body {
		if key, hasKey := strings.CutPrefix(block.ID, cardKeyPrefix); hasKey {
			result.key = key
		}
		for _, button := range block.Actions {
			if button.Data != nil {
				result.links = append(result.links, button.Data.ID)
			}
		}
	}
	return result
}

func computeHTMLFingerprint(source string) (result fingerprint) {
	var text strings.Builder
	for tokens := html.NewTokenizer(strings.NewReader(source)); tokens.Next() != html.ErrorToken; {
		token := tokens.Token()
		if token.Type == html.TextToken {
			text.WriteString(token.Data)
		}
		for _, attribute := range token.Attr {
			switch attribute.Key {
			case "alt": // Teams replaces an emoji with an element.
				text.WriteString(attribute.Val)
			case "href":
				link, _ := url.PathUnescape(attribute.Val) // An invalid escape gives the same result on both sides.
				result.links = append(result.links, strings.TrimSuffix(link, "/"))
			}
		}
	}
	result.text = normalizeText(text.String())
	return result
}

// normalizeText removes the characters on which Markdown renderers differ.
func normalizeText(text string) string {
	return strings.Map(func(character rune) rune {
		if unicode.IsSpace(character) || unicode.In(character, unicode.Cf, unicode.Variation_Selector) || strings.ContainsRune("\\*_~`", character) {
			return -1
		}
		return character
	}, text)
}
