package web

import (
	"cmp"
	"strings"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/surfaces/markdown"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// buildEntryFrame returns the frame that carries item and its seq.
func buildEntryFrame(app string, item *feed.Item) wire.Frame {
	post := item.Post
	entry := wire.Entry{
		Kind: string(item.Kind), At: item.At.UTC(), IsThreadRoot: item.IsTopicRoot, Private: item.HeldFor != "",
		Card: item.Card, Agent: item.Agent, Files: item.Files, Replies: item.Replies, LastSeq: item.LastSeq,
		Note: post.SystemText, Author: post.Author, Code: post.Code, Outcome: post.Outcome,
	}
	isFromThisApp := item.Surface.App() == app
	if isFromThisApp {
		entry.Message = item.Message
	}
	if item.Kind == feed.KindUserMessage {
		// On chat platforms SystemText names the platform and the attachments; the page uses Via and Files.
		entry.Note = ""
		if index := strings.LastIndex(post.Author, " ("); index >= 0 {
			entry.Author, entry.Via = post.Author[:index], strings.TrimSuffix(post.Author[index+len(" ("):], ")")
		}
	}
	if post.Text != "" {
		entry.HTML = markdown.RenderHTML(post.Text)
	}
	for _, button := range post.Buttons {
		entry.Buttons = append(entry.Buttons, wire.Button{Action: string(button.Action), Target: button.Target, Label: button.Label, Primary: button.Primary})
	}

	frame := wire.Frame{Type: wire.External, Content: post.Text, Entry: &entry}
	switch event := getEventName(item); {
	case event != "":
		entry.Text = post.Text
		frame = wire.NewEvent(event, entry)
	case item.Kind != feed.KindUserMessage:
		frame.Type, frame.Content = wire.BotResponse, wire.EscapeText(post.Text)
	case isFromThisApp:
		frame.Type = wire.User
	}
	frame.Room, frame.Thread, frame.Seq = item.Room, item.Topic, item.Seq
	return frame
}

// getEventName returns the event that carries item, or "" if item is sent as plain text.
func getEventName(item *feed.Item) wire.EventName {
	switch item.Kind {
	case feed.KindCardUpdated:
		return wire.EventSettled
	case feed.KindProgress:
		return wire.EventProgress
	case feed.KindEnded:
		return wire.EventEnded
	case feed.KindWarning:
		return wire.EventWarn
	case feed.KindUserMessage:
		return ""
	case feed.KindAnswer, feed.KindFailure:
		if item.Card == "" {
			return ""
		}
	case feed.KindNote, feed.KindNotice:
		if item.Card == "" {
			return wire.EventNote
		}
	}
	return wire.EventCard
}

// buildItemFrames returns item's state events followed by its entry, so that a client which resumes from
// the entry's seq has received all of them.
func buildItemFrames(app string, item *feed.Item) []wire.Frame {
	var frames []wire.Frame
	appendSignal := func(name wire.EventName, data any) {
		frame := wire.NewEvent(name, data)
		frame.Room, frame.Thread = item.Room, item.Topic
		frames = append(frames, frame)
	}
	// A root entry with later replies does not indicate whether a reply is still pending.
	isSuperseded := item.LastSeq > item.Seq
	if item.StartsPendingReply && !isSuperseded {
		appendSignal(wire.EventThinkingStart, wire.Thinking{Thread: item.Topic})
	} else if item.EndsPendingReply {
		appendSignal(wire.EventThinkingEnd, wire.Thinking{Thread: item.Topic})
	}
	if item.MaxTurns > 0 {
		appendSignal(wire.EventContextUsage, wire.ContextUsage{Thread: item.Topic, Turns: item.Turns, MaxTurns: item.MaxTurns})
	}
	return append(frames, buildEntryFrame(app, item))
}

// countsAsUnread reports whether an entry makes its room unread.
func countsAsUnread(kind feed.Kind) bool {
	return kind != feed.KindCardUpdated && kind != feed.KindProgress && kind != feed.KindEnded
}

// buildSuggestionFrames returns room's configured suggestions, or else one per agent, then the commands.
func (a *App) buildSuggestionFrames(room wire.Room) []wire.Frame {
	var frames []wire.Frame
	appendSuggestion := func(label, text string) {
		frames = append(frames, wire.Frame{Type: wire.Suggestion, Room: room.Name, Label: cmp.Or(label, text), Content: text})
	}
	for _, suggestion := range a.settings.Suggestions {
		if suggestion.Room == "" || suggestion.Room == room.Name {
			appendSuggestion(suggestion.Label, suggestion.Text)
		}
	}
	if len(frames) == 0 {
		for _, agent := range room.Agents {
			appendSuggestion("Ask @"+agent.Handle, "@"+agent.Handle+" ")
		}
	}
	if !room.Visitor {
		appendSuggestion("Ask privately", "private: ")
	}
	appendSuggestion("Help", "help")
	return frames
}
