package conversation_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
)

func (f *engineFixture) requireSuccess(err error) {
	f.Helper()
	require.NoError(f, err)
	f.waitUntilIdle()
}

func (f *engineFixture) sendMessage(s userMessage) string {
	f.Helper()
	id, err := f.chat.SendMessage(f.Context(), s)
	f.requireSuccess(err)
	return id
}

func (f *engineFixture) receiveMessage(message chat.Message) bool {
	f.Helper()
	isNew, err := f.engine.Receive(f.Context(), message)
	f.requireSuccess(err)
	return isNew
}

func (f *engineFixture) sendMention(user, text string) (thread string) {
	f.Helper()
	return f.sendMessage(userMessage{User: user, Channel: launch, Text: text, Mention: true})
}

func (f *engineFixture) sendReply(user, thread, text string) {
	f.Helper()
	f.sendMessage(userMessage{User: user, Channel: launch, Thread: thread, Text: text})
}

func (f *engineFixture) sendDirectMessage(user, text string) {
	f.Helper()
	f.sendMessage(userMessage{User: user, Text: text})
}

// startWork starts work, and returns its thread and the forward that the agent received.
func (f *engineFixture) startWork(user, text string) (string, forward) {
	f.Helper()
	before := len(f.agent.ListForwards())
	thread := f.sendMention(user, text)
	require.Len(f, f.agent.ListForwards(), before+1, "%q was not forwarded once", text)
	return thread, f.getLastForward()
}

func (f *engineFixture) sendAgentReplies(to forward, replies ...reply) {
	f.agent.SendReplies(to, replies...)
	f.waitUntilIdle()
}

// createProposal starts work that ends in an open proposal.
func (f *engineFixture) createProposal() (string, forward, visibleMessage) {
	f.Helper()
	thread, sent := f.startWork("alice", "move the launch")
	f.sendAgentReplies(sent, reply{Text: "a proposal", Diff: diff})
	return thread, sent, f.requireCard("alice", "Accept")
}

func (f *engineFixture) getLastForward() forward {
	f.Helper()
	forwards := f.agent.ListForwards()
	require.NotEmpty(f, forwards)
	return forwards[len(forwards)-1]
}

func (f *engineFixture) findForwards(text string) []forward {
	return slices.DeleteFunc(f.agent.ListForwards(), func(f forward) bool { return !strings.Contains(f.Text, text) })
}

// requireOneForward returns the only forward that contains text.
func (f *engineFixture) requireOneForward(text string) forward {
	f.Helper()
	require.Len(f, f.findForwards(text), 1, "forwards of %q", text)
	return f.findForwards(text)[0]
}

func filterByText(messages []visibleMessage, text string) []visibleMessage {
	return slices.DeleteFunc(slices.Clone(messages), func(m visibleMessage) bool { return !strings.Contains(m.Text, text) })
}

// requireVisible returns the one message with text that a user sees in chat.
func (f *engineFixture) requireVisible(user, text string) visibleMessage {
	f.Helper()
	found := filterByText(f.chat.ListVisibleMessages(user), text)
	require.Len(f, found, 1, "messages to %s with %q", user, text)
	return found[0]
}

// readWebView returns all the text that person can read of the room on the page.
func (f *engineFixture) readWebView(person string) string {
	items, err := f.engine.ReadFeed(f.Context(), "page", identity.NewListedAccount(person), feed.Query{Room: launch, Limit: 500})
	if !errors.Is(err, feed.ErrForbidden) {
		require.NoError(f, err)
	}
	var all strings.Builder
	for _, item := range items {
		all.WriteString(strings.Join([]string{item.Text, item.Post.Title, item.Post.SystemText, item.Post.Text, item.Post.Code, item.Post.Outcome, ""}, "\n"))
	}
	return all.String()
}

// assertNotVisible checks every surface, the titles of threads included.
func (f *engineFixture) assertNotVisible(user, text string) {
	f.Helper()
	assert.Empty(f, filterByText(slices.Concat(f.chat.ListVisibleMessages(user), f.other.ListVisibleMessages(user)), text), "%s sees %q", user, text)
	assert.NotContains(f, f.readWebView(user), text, "on %s's page", user)
	for _, post := range slices.Concat(f.chat.ListPosts(), f.other.ListPosts()) {
		if post.Destination.User == user {
			assert.NotContains(f, post.Title, text)
		}
	}
}

func (f *engineFixture) findCards(user, label string) []visibleMessage {
	return slices.DeleteFunc(f.chat.ListVisibleMessages(user), func(m visibleMessage) bool {
		_, found := m.FindButton(label)
		return !found
	})
}

// requireCard returns the newest message in chat that offers a user a button.
func (f *engineFixture) requireCard(user, label string) visibleMessage {
	f.Helper()
	cards := f.findCards(user, label)
	require.NotEmpty(f, cards, "%s is not offered %q", user, label)
	return cards[len(cards)-1]
}

func (f *engineFixture) pressButton(user string, message visibleMessage, label string) {
	f.Helper()
	button, found := message.FindButton(label)
	require.True(f, found, "no %q on %+v", label, message)
	f.requireSuccess(f.chat.PressButton(f.Context(), user, message, button))
}

func (f *engineFixture) pressConfirm(user string) {
	f.Helper()
	f.pressButton(user, f.requireCard(user, "Confirm"), "Confirm")
}

// captureMessages returns the messages that action adds to chat.
func (f *engineFixture) captureMessages(action func()) []visibleMessage {
	before := len(f.chat.ListAllMessages())
	action()
	f.waitUntilIdle()
	return f.chat.ListAllMessages()[before:]
}

// requirePrivateReply checks that action causes only private replies to user, and returns their text.
func (f *engineFixture) requirePrivateReply(user string, action func()) (text string) {
	f.Helper()
	forwards := len(f.agent.ListForwards())
	messages := f.captureMessages(action)
	require.NotEmpty(f, messages, "%s received no reply", user)
	for _, message := range messages {
		require.Equal(f, user, message.To, "%+v", message)
		text += message.Text + "\n"
	}
	require.Len(f, f.agent.ListForwards(), forwards, "something was forwarded")
	return text
}

func (f *engineFixture) getRoomStatus() feed.RoomStatus {
	f.Helper()
	status, err := f.engine.GetStatus(f.Context(), launch)
	require.NoError(f, err)
	require.Len(f, status.Rooms, 1)
	return status.Rooms[0]
}

// enableEchoReplies makes agents answer "answer to" and the first line that was typed.
func (f *engineFixture) enableEchoReplies() {
	f.agent.SetScript(func(f forward) []reply {
		_, typed, _ := strings.Cut(f.Text, "\n")
		line, _, _ := strings.Cut(strings.TrimSpace(typed), "\n")
		return []reply{{Text: "answer to " + line}}
	})
}

// blockCalls makes calls to a method wait, until release is called or they time out.
func blockCalls(before func(func(context.Context, string) error), methods ...string) (release func()) {
	released := make(chan struct{})
	before(func(ctx context.Context, method string) error {
		if slices.Contains(methods, method) {
			select {
			case <-released:
			case <-ctx.Done():
			}
		}
		return nil
	})
	return func() {
		close(released)
		synctest.Wait()
	}
}

func matchPostText(text string) func(chat.Post) bool {
	return func(post chat.Post) bool { return strings.Contains(post.Text, text) }
}
