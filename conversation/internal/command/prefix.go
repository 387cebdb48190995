package command

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/roomgate/roomgate/conversation/chat"
)

const (
	markdownMarks = "*_~`"
	// maxPrefixTokens bounds the greetings and mentions that are skipped at the start of a message.
	maxPrefixTokens = 64
)

var (
	// greetingPattern matches an emoji code, or a greeting with the name that may follow it.
	greetingPattern = regexp.MustCompile(`(?i)^(?:[a-z0-9_+-]+:(?:\s|$)|(?:h+i+|he+y+|hello+|hiya|howdy|yo|dear|greetings|` +
		`(?:good\s+)?(?:morning|afternoon|evening)|hola|bonjour|salut|hallo|ciao|hej|please|pls|thanks|ok(?:ay)?|sorry|also|and|there|again|team|all|everyone|bot)\b)`)
	addresseePattern = regexp.MustCompile(`^\s+[\pL\pN-]+\s*[,!，]`)
	// privatePattern matches the word and its separator. A hyphen or a full stop inside a word, as
	// in "private-equity" or "private.key", is not a separator.
	privatePattern = regexp.MustCompile("(?i)^private(?:ly|\\s+(?:question|request|message|msg|note|matter|task|one|please|pls|q))?(?:[*_~`\"'”’]*[\\pZ\\t\\p{Cf}]*(?:[:：,，、;；—–…。\\])】|\\r\\n]+|[.!>-]+(?:\\s|$)|$)|\\pZ+-+|[*_]+\\s)")
	// laterPrivatePattern matches "private:" after a short opening clause, and the word as a command or a tag.
	laterPrivatePattern = regexp.MustCompile(`(?i)^(?:[^\n]{0,60}?[,.;:!?)—–-]\s+[*_]*private[*_]*\s*[:：]|(?:\s*@\S+)*\s*[/#!]private\s)`)
	labelPattern        = regexp.MustCompile(`^([A-Za-z]{6,8})[*_]*\s*[:：]`)
	publicPattern       = regexp.MustCompile("(?i)^public[*_~`]*(?:\\s*[:：]|\\s+[-—–]+\\s)")
	handlePrefixPattern = regexp.MustCompile(`^@[\pL\pN_.-]*[\pL\pN]`)
)

// scanPrefix skips the greetings, mentions, emoji and formatting at the start of text, stopping at
// the word "private". It returns the mentions, the Markdown marks that directly precede rest, and rest.
func scanPrefix(text string, mentions []chat.Mention) (leading []string, marks, rest string) {
	rest = text
	for range maxPrefixTokens {
		trimmed := strings.TrimLeftFunc(rest, func(r rune) bool { return r != '@' && !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		skipped := rest[:len(rest)-len(trimmed)]
		marks, rest = skipped[len(strings.TrimRight(skipped, markdownMarks)):], trimmed
		token := extendMention(handlePrefixPattern.FindString(rest), rest, mentions)
		switch {
		case token != "":
			leading = append(leading, token)
		case privatePattern.MatchString(rest):
			return leading, marks, rest
		default:
			token = greetingPattern.FindString(rest)
			if isEmojiCode := strings.Contains(token, ":"); token == "" || isEmojiCode && !strings.HasSuffix(skipped, ":") {
				return leading, marks, rest
			}
			if name := addresseePattern.FindString(rest[len(token):]); !privatePattern.MatchString(strings.TrimSpace(name)) {
				token += name
			}
		}
		rest = rest[len(token):]
	}
	return leading, marks, rest
}

// cutAudiencePrefix returns Private or Public if text asks for that audience, and the request
// with its leading mentions. A near miss of "private:" counts, since publishing can't be undone.
func cutAudiencePrefix(text string, mentions []chat.Mention) (request string, name Name) {
	leading, marks, rest := scanPrefix(text, mentions)
	prefix, name := privatePattern.FindString(rest), Private
	if label := labelPattern.FindStringSubmatch(rest); prefix == "" && label != nil && isMisspelling(strings.ToLower(label[1]), string(Private), 1) {
		prefix = label[0]
	}
	if prefix == "" {
		if trimmed := strings.TrimFunc(text, isSpaceOrFormat); laterPrivatePattern.MatchString(trimmed) {
			return trimmed, Private
		}
		if prefix, name = publicPattern.FindString(rest), Public; prefix == "" {
			return "", ""
		}
	}
	if request = rest[len(prefix):]; !strings.ContainsAny(prefix, markdownMarks) {
		request = removeClosingMarks(request, marks)
	}
	if request = strings.TrimFunc(request, isSpaceOrFormat); request == "" {
		return "", name
	}
	return strings.Join(append(leading, request), " "), name
}

func isSpaceOrFormat(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// removeClosingMarks removes the first run of Markdown marks in text that closes openingMarks.
func removeClosingMarks(text, openingMarks string) string {
	closing := []byte(openingMarks)
	slices.Reverse(closing)
	return strings.Replace(text, string(closing), "", 1)
}
