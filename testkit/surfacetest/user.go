package surfacetest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/testkit/testutil"
)

// T is the part of testing.TB that a [User] needs.
type T interface {
	testutil.T
	Context() context.Context
}

// User acts as one user of a [Platform]. Its methods fail T on any error.
type User struct {
	T        T
	Platform Platform
	// ID is the result of [Platform.AddUser].
	ID string
	// Channel is the destination of SendMention and SendReply.
	Channel string
}

// SendMessage sends message as this user, and returns its id.
func (u *User) SendMessage(message UserMessage) string {
	u.T.Helper()
	message.User = u.ID
	id, err := u.Platform.SendMessage(u.T.Context(), message)
	if err != nil {
		u.T.Fatalf("send a message as %s: %v", u.ID, err)
	}
	return id
}

// SendMention mentions the bot at the top level of Channel, and returns the new thread's id.
func (u *User) SendMention(text string) string {
	u.T.Helper()
	return u.SendMessage(UserMessage{Channel: u.Channel, Text: text, Mention: true})
}

// SendReply writes in a thread of Channel, without a mention.
func (u *User) SendReply(thread, text string) {
	u.T.Helper()
	u.SendMessage(UserMessage{Channel: u.Channel, Thread: thread, Text: text})
}

// SendDirectMessage writes to the bot directly.
func (u *User) SendDirectMessage(text string) {
	u.T.Helper()
	u.SendMessage(UserMessage{Text: text})
}

// PressButton presses the button of message that has this label.
func (u *User) PressButton(message Message, label string) {
	u.T.Helper()
	button, found := message.FindButton(label)
	if !found {
		u.T.Fatalf("no button %q in %+v", label, message)
	}
	if err := u.Platform.PressButton(u.T.Context(), u.ID, message, button); err != nil {
		u.T.Fatalf("press %q as %s: %v", label, u.ID, err)
	}
}

// FilterMessages returns the messages visible to the user for which matches is true, oldest first.
func (u *User) FilterMessages(matches func(Message) bool) []Message {
	return slices.DeleteFunc(u.Platform.ListVisibleMessages(u.ID), func(message Message) bool { return !matches(message) })
}

// ListMessages returns the messages visible to the user that contain text, oldest first.
func (u *User) ListMessages(text string) []Message {
	return u.FilterMessages(func(message Message) bool { return strings.Contains(message.Text, text) })
}

// WaitForMessage waits for a visible message that contains text, and returns the first.
func (u *User) WaitForMessage(text string) Message {
	u.T.Helper()
	return u.WaitForNthMessage(1, text)
}

// WaitForNthMessage waits until count visible messages contain text, and returns the last of those.
func (u *User) WaitForNthMessage(count int, text string) Message {
	u.T.Helper()
	var messages []Message
	testutil.WaitUntil(u.T, fmt.Sprintf("%s to see %q in %d messages", u.ID, text, count), func() bool {
		messages = u.ListMessages(text)
		return len(messages) >= count
	})
	return messages[count-1]
}

// WaitForMatch waits for a visible message for which matches is true, and returns the first.
func (u *User) WaitForMatch(description string, matches func(Message) bool) Message {
	u.T.Helper()
	var messages []Message
	testutil.WaitUntil(u.T, u.ID+" to see "+description, func() bool {
		messages = u.FilterMessages(matches)
		return len(messages) > 0
	})
	return messages[0]
}
