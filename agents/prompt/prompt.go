// Package prompt formats a turn as one text message, for a back end whose agents read only text.
// docs/agents.md specifies the format.
package prompt

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/internal/textutil"
)

// Tag starts every line that the gateway itself writes, and no other line.
const Tag = "[Roomgate] "

// HeaderBytes is the part of a message's size limit to reserve for its header line.
const HeaderBytes = 400

const (
	maxNameRunes           = 64
	maxFileNameRunes       = 100
	maxHistoryMessages     = 30
	maxHistoryBytes        = 8 << 10
	maxHistoryMessageBytes = 2000
)

const parentRequest = Tag + "Your last message was for one person, but several have spoken here and it did not say whom it answers, " +
	"so it was shown to nobody. Please send it again with parentMessageId set to their message."

// FormatTurn returns the input of turn, followed by as much of turn.History as fits in maxBytes. The
// input is never truncated: if it exceeds maxBytes, the error has the code [agent.Rejected].
func FormatTurn(turn agent.Turn, maxBytes int) (string, error) {
	text := FormatInput(turn)
	if len(text) > maxBytes {
		return "", &agent.Error{
			Code: agent.Rejected, Err: fmt.Errorf("prompt: the input has %d bytes, and maxBytes is %d", len(text), maxBytes),
			Reason: fmt.Sprintf("With its attachments, their code fences and the gateway's own lines it is %d KiB or more, "+
				"and an agent can take %d KiB in one message. Shorten it, or send it in parts.", len(text)>>10, max(maxBytes-HeaderBytes, 0)>>10),
		}
	}
	return text + formatHistory(turn.History, min(maxBytes-len(text), maxHistoryBytes)), nil
}

// FormatInput returns the header line, text, quotes and files of turn, with no size limit.
func FormatInput(turn agent.Turn) string {
	if turn.Input.Kind == agent.InputParentRequest {
		return parentRequest
	}
	var text strings.Builder
	text.WriteString(formatHeaderLine(turn))
	if turn.Input.Text != "" {
		text.WriteString("\n" + escapeTag(turn.Input.Text))
	}
	for _, quote := range turn.Input.Quotes {
		verb := "quoted"
		if quote.IsForwarded {
			verb = "forwarded"
		}
		fmt.Fprintf(&text, "\n\n%sThey %s this:\n%s", Tag, verb, formatQuote(cmp.Or(quote.Author, "someone"), quote.Text))
	}
	for _, file := range turn.Input.Files {
		text.WriteString(formatFile(file))
	}
	return text.String()
}

// headerMetadata is the JSON object that ends the header line.
type headerMetadata struct {
	Conversation string          `json:"conversation"`
	Requester    headerRequester `json:"requester"`
}

type headerRequester struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Role string `json:"role"`
}

// bracketReplacer prevents a name from imitating Tag or the start of headerMetadata.
var bracketReplacer = strings.NewReplacer("[", "(", "]", ")", "{", "(", "}", ")")

func formatHeaderLine(turn agent.Turn) string {
	requester := headerRequester{
		ID: turn.Requester.ID, Name: bracketReplacer.Replace(textutil.TruncateToSingleLine(turn.Requester.Name, maxNameRunes)), Role: turn.Requester.Role,
	}
	actor := fmt.Sprintf("%s (%s of %s, on %s)", requester.Name, requester.Role, turn.Room, turn.Requester.Platform)
	var sentence string
	switch {
	case turn.Input.Kind == agent.InputReport:
		sentence = strings.Replace(turn.Input.Report, "{actor}", actor, 1)
	case turn.Input.Kind == agent.InputContext:
		sentence = actor + " says to colleagues:"
	case turn.IsHeld:
		sentence = actor + " says, in private:"
	case turn.IsNewInSharedSession:
		sentence = actor + " says, as new work:"
	default:
		sentence = actor + " says:"
	}
	if turn.IsResend {
		sentence = "This is sent again, since it paused the thread and so reached nobody. " + sentence
	}
	metadata, _ := json.Marshal(headerMetadata{turn.ConversationID, requester}) // Strings always marshal.
	return Tag + sentence + " " + escapeTag(string(metadata))
}

// formatHistory quotes the newest messages that fit in maxBytes. Its heading says if any are omitted.
func formatHistory(history []agent.Message, maxBytes int) string {
	const heading, omissionNote = "\n\n" + Tag + "Earlier in this chat thread", " (older messages left out)"
	remainingBytes := maxBytes - len(heading) - len(omissionNote) - 1
	var quotes []string
	for _, message := range slices.Backward(history) {
		if len(message.Text) > maxHistoryMessageBytes {
			message.Text = strings.ToValidUTF8(message.Text[:maxHistoryMessageBytes], "") + " (… cut short)"
		}
		quote := "\n" + formatQuote(message.Author, message.Text)
		if remainingBytes -= len(quote); remainingBytes < 0 || len(quotes) == maxHistoryMessages {
			break
		}
		quotes = append(quotes, quote)
	}
	slices.Reverse(quotes)
	switch len(quotes) {
	case 0:
		return ""
	case len(history):
		return heading + ":" + strings.Join(quotes, "")
	}
	return heading + omissionNote + ":" + strings.Join(quotes, "")
}

func formatQuote(author, text string) string {
	return "> " + escapeTag(textutil.TruncateToSingleLine(author, maxNameRunes)+": "+strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n> "))
}

func formatFile(file agent.File) string {
	name := cmp.Or(textutil.TruncateToSingleLine(file.Name, maxFileNameRunes), "file")
	heading := fmt.Sprintf("\n\n%sThey attached %q", Tag, escapeTag(name))
	if file.OmissionReason != "" {
		return heading + ", which is not included because " + file.OmissionReason + "."
	}
	return heading + ":\n" + FormatCodeBlock("", escapeTag(file.Text))
}
