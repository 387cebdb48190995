package teams_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func TestChatThreadReceivesOnlyItsOwnReplies(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		root := fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Text: "first"})).ID
		quoted := fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Text: "second"})).ID
		require.Equal(t, quoted, fixture.receiveMessage(fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Thread: quoted, Text: "a quote"})).Thread)
		reply, err := fixture.server.ReplyInChatThread(fixture.alice, root, "in the thread")
		require.NoError(t, err)
		require.Equal(t, root, fixture.receiveMessage(reply).Thread)
		fixture.restartApp()

		for thread, expectedThread := range map[string]string{"": "", root: root, quoted: ""} {
			receipt := fixture.sendPost(chat.Post{Destination: chat.Destination{User: fixture.alice, Thread: thread}, SystemText: "Ship?", Buttons: confirmButtons})
			assert.Equal(t, expectedThread, fixture.getLastMessage(fixture.alice).Thread, "Destination.Thread=%q", thread)
			assert.Equal(t, fixture.alice, fixture.getLastMessage(fixture.alice).To)
			require.NoError(t, fixture.EditPost(t.Context(), receipt, chat.Post{SystemText: "Ship?", Outcome: "Confirmed."}))
		}
	})
}

func TestUnavailableChatThreadFallsBackToChat(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{Before: func(call teamstest.Call) *teamstest.Reply {
			if call.Request.PathValue("root") != "" {
				return teamstest.NewErrorReply(http.StatusNotFound, "ConversationNotFound")
			}
			return nil
		}})
		reply, err := fixture.server.ReplyInChatThread(fixture.alice, fixture.newMessageActivity(surfacetest.UserMessage{User: fixture.alice, Text: "first"}).ID, "in the thread")
		require.NoError(t, err)
		fixture.sendPost(chat.Post{Destination: chat.Destination{User: fixture.alice, Thread: fixture.receiveMessage(reply).Thread}, Text: "answer"})
		assert.Equal(t, []string{fixture.alice, ""}, []string{fixture.getLastMessage(fixture.alice).To, fixture.getLastMessage(fixture.alice).Thread})
	})
}
