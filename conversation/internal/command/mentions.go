package command

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
)

// MaxMentions bounds the mentions of one message that are matched or looked up.
const MaxMentions = 20

var (
	handlePattern = regexp.MustCompile(`(?i)(?:^|[^\pL\pN_@./-])@([a-z0-9][a-z0-9-]*)`)
	codePattern   = regexp.MustCompile("(?s)```.*?(?:```|$)|`[^`\n]*`")
)

// extendMention returns the longest of mentions that text starts with, if it is longer than token.
func extendMention(token, text string, mentions []chat.Mention) string {
	for _, mention := range mentions[:min(len(mentions), MaxMentions)] {
		if len(mention.Text) > len(token) && strings.HasPrefix(mention.Text, "@") && strings.HasPrefix(text, mention.Text) {
			token = mention.Text
		}
	}
	return token
}

// skipMentions returns text after the mentions that it starts with.
func skipMentions(text string, mentions []chat.Mention) string {
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == ':' }
	rest := strings.TrimLeftFunc(strings.TrimFunc(text, isSpaceOrFormat), isSeparator)
	for strings.HasPrefix(rest, "@") {
		token := rest
		if length := strings.IndexFunc(rest, isSeparator); length >= 0 {
			token = rest[:length]
		}
		rest = strings.TrimLeftFunc(rest[len(extendMention(token, rest, mentions)):], isSeparator)
	}
	return rest
}

// ListNamedAgents returns the sorted handles of those of agents that text mentions outside code.
func ListNamedAgents(text string, agents []agent.RoomAgent) (handles []string) {
	if !strings.Contains(text, "@") {
		return nil
	}
	for _, match := range handlePattern.FindAllStringSubmatch(codePattern.ReplaceAllString(text, " "), -1) {
		handle := strings.TrimRight(strings.ToLower(match[1]), "-")
		if slices.ContainsFunc(agents, func(each agent.RoomAgent) bool { return each.Handle == handle }) {
			handles = append(handles, handle)
		}
	}
	return maputil.MergeSorted(handles)
}

// FindMistypedHandle returns a leading mention of text that is neither one of mentions nor one of
// handles but is similar to a handle, and that handle. Both are empty if there is none.
func FindMistypedHandle(text string, mentions []chat.Mention, handles []string) (typed, suggestion string) {
	leading, _, _ := scanPrefix(text, mentions)
	for _, mention := range leading {
		typed = strings.ToLower(mention[1:])
		if slices.Contains(handles, typed) || slices.ContainsFunc(mentions, func(m chat.Mention) bool { return m.Text == mention }) {
			continue
		}
		if index := slices.IndexFunc(handles, func(handle string) bool { return isSimilarHandle(typed, handle) }); index >= 0 {
			return typed, handles[index]
		}
	}
	return "", ""
}

// isSimilarHandle reports whether typed is handle with a few edits, or with a word added or removed at its end.
func isSimilarHandle(typed, handle string) bool {
	return len(typed) <= 2*len(handle) &&
		(isMisspelling(typed, handle, min(1+len(handle)/6, 3)) || strings.HasPrefix(handle, typed+"-") || strings.HasPrefix(typed, handle+"-"))
}

// isMisspelling reports whether typed differs from word by at most maxEdits edits, or by two swapped letters.
func isMisspelling(typed, word string, maxEdits int) bool {
	distance := levenshtein.ComputeDistance(typed, word)
	return distance <= maxEdits || distance == 2 && slices.Equal(slices.Sorted(slices.Values([]byte(typed))), slices.Sorted(slices.Values([]byte(word))))
}
