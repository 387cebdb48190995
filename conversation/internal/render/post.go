// Package render turns entries and cards into posts, and formats the gateway's text. It is pure.
package render

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

const (
	// A proposal shows this much of its diff. Full change shows the rest.
	diffPreviewLines = 40
	diffPreviewBytes = 1400
	textPreviewBytes = 1000
	// OptionPrefix starts the action of a question's option, and is followed by its index.
	OptionPrefix = "option-"
	// MaxLabelRunes bounds a button's label.
	MaxLabelRunes = 75
)

// Names provides people's display names.
type Names interface {
	GetName(account identity.Account) string
}

// BuildPost returns what people see of entry, with card, which may be nil, in its current state. It
// depends only on its arguments, so every attempt at a post has the same parts.
func BuildPost(names Names, entry *feed.Entry, card *topic.Card) chat.Post {
	post := chat.Post{SystemText: ExpandActorName(names, entry.SystemText, entry.Actor), Text: entry.Text, Code: entry.Code}
	switch {
	case entry.Kind == feed.KindUserMessage:
		post.Author = names.GetName(entry.Actor) + " (" + FormatPlatformName(entry.Surface) + ")"
		if len(entry.Files) > 0 {
			post.SystemText = "Attached: " + strings.Join(entry.Files, ", ")
		}
	case entry.Agent != "":
		post.Author = "@" + entry.Agent
	}
	if entry.Kind == feed.KindFailure {
		post.SystemText = strings.TrimSpace(post.SystemText + " @" + entry.Agent + " reports a failure.")
	}
	if entry.Kind == feed.KindProposal {
		post.Code = TruncateDiff(entry.Code)
	}
	if card == nil {
		return post
	}
	post.Outcome, post.Buttons = ExpandActorName(names, card.Outcome, card.By), ListButtons(card)
	if card.Renewable {
		// A surface shows an outcome in place of the buttons, and this card needs both.
		post.SystemText, post.Outcome = post.Outcome+" "+post.SystemText, ""
	}
	return post
}

// ExpandActorName replaces [ActorPlaceholder] in text with account's name.
func ExpandActorName(names Names, text string, account identity.Account) string {
	if !strings.Contains(text, ActorPlaceholder) {
		return text
	}
	return strings.Replace(text, ActorPlaceholder, names.GetName(account), 1)
}

// TruncateDiff returns the part of diff that a proposal shows.
func TruncateDiff(diff string) string {
	keptBytes, lineCount := 0, 0
	for line := range strings.Lines(diff) {
		if lineCount++; lineCount > diffPreviewLines || keptBytes+len(line) > diffPreviewBytes {
			return diff[:keptBytes] + "… (see Full change)"
		}
		keptBytes += len(line)
	}
	return diff
}

// ConvertToFilePost returns post with the start of its text as a preview, and the whole text as a file.
func ConvertToFilePost(post chat.Post) chat.Post {
	preview := strings.ToValidUTF8(post.Text[:min(len(post.Text), textPreviewBytes)], "")
	if end := strings.LastIndexByte(preview, '\n'); end > textPreviewBytes/2 {
		preview = preview[:end]
	}
	post.SystemText = strings.TrimSpace(post.SystemText + " This is long, so here is its start. The whole text follows.")
	post.Text, post.Code, post.FileName = preview, strings.TrimSpace(post.Text+"\n\n"+post.Code), "answer.md"
	return post
}

// ListButtons returns the buttons that card offers now.
func ListButtons(card *topic.Card) (buttons []chat.Button) {
	addButton := func(action chat.Action, label string, isPrimary bool) {
		buttons = append(buttons, chat.Button{Action: action, Target: card.ID, Label: label, Primary: isPrimary})
	}
	switch {
	case card.Renewable:
		addButton(chat.Renew, "Ask me again", true)
	case !card.IsOpen():
	case card.Kind == topic.CardProposal && (card.HeldFor == "" || card.Visitor):
		addButton(chat.Accept, "Accept", true)
		addButton(chat.ShowChange, "Full change", false)
	case card.Kind == topic.CardProposal || card.Kind == topic.CardHeld:
		addButton(chat.Release, "Release", true)
		addButton(chat.Discard, "Discard", false)
		if card.Kind == topic.CardProposal {
			addButton(chat.ShowChange, "Full change", false)
		}
	case card.Kind == topic.CardConfirmation:
		addButton(chat.Confirm, "Confirm", true)
		addButton(chat.Cancel, "Cancel", false)
	case card.Kind == topic.CardShowMe:
		addButton(chat.ShowMe, "Show me", true)
	default:
		for i, option := range card.Options {
			addButton(chat.Action(OptionPrefix+strconv.Itoa(i)), cmp.Or(textutil.TruncateToSingleLine(option, MaxLabelRunes), "…"), false)
		}
	}
	return buttons
}
