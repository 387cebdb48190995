package slack_test

import (
	"cmp"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

// runOnEachDatabase runs test against a started gateway, once for each database.
func runOnEachDatabase(t *testing.T, options slacktest.Options, test func(t *testing.T, f *gatewayFixture)) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newGatewayFixture(t, database, options)
		f.gateway = f.StartGateway()
		test(t, f)
	})
}

func TestUserTokenMention_GetsPrivateNotice(t *testing.T) {
	runOnEachDatabase(t, slacktest.Options{}, func(t *testing.T, f *gatewayFixture) {
		f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Text: mention + " deploy", ViaApp: true})
		assert.Equal(t, alice, f.waitForPost(alice, "Another app").Recipient)
		f.requireTurnCount("", 0)
	})
}

func TestThreadedDirectMessage_IsAnsweredInThread(t *testing.T) {
	runOnEachDatabase(t, slacktest.Options{}, func(t *testing.T, f *gatewayFixture) {
		channel := f.slack.GetDirectChannel(alice)
		root := f.slack.SendMessage(slacktest.UserMessage{Channel: channel, User: alice, Text: "first question"})
		f.WaitForTurn("first question").SendReply("first answer")
		e2e.WaitForMessage(t, f.platform, alice, "first answer")
		f.slack.SendMessage(slacktest.UserMessage{Channel: channel, Thread: root, User: alice, Text: "second question"})
		f.WaitForTurn("second question").SendReply("second answer")
		assert.Equal(t, root, e2e.WaitForMessage(t, f.platform, alice, "second answer").Thread)
	})
}

func TestFailedDownload_DoesNotBlockRequest(t *testing.T) {
	runOnEachDatabase(t, slacktest.Options{}, func(t *testing.T, f *gatewayFixture) {
		f.slack.InjectFault(slacktest.Fault{Method: slacktest.Download, Status: 403, Times: -1})
		f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Text: mention + " read this", Files: []slacktest.File{{Name: "build.log", Type: "text/plain", Content: []byte("x")}}})
		assert.Contains(t, f.WaitForTurn("read this").Message.Text, "build.log")
		f.waitForPost(alice, "build.log")
	})
}

func TestBackfill_FindsFirstMentionInOldThread(t *testing.T) {
	runOnEachDatabase(t, slacktest.Options{PageSize: 2, NoRetries: true}, func(t *testing.T, f *gatewayFixture) {
		var root string
		for i := range 6 {
			ts := f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: bob, Text: "old", TS: fmt.Sprintf("%d.000000", 1_700_000_000+i), SkipEvent: true})
			root = cmp.Or(root, ts)
		}
		f.slack.SendMessage(slacktest.UserMessage{Channel: launch, Thread: root, User: alice, Text: mention + " explain this", SkipEvent: true})
		f.gateway.Restart()
		f.WaitForTurn("explain this").SendReply("the explanation")
		assert.Equal(t, root, f.waitForPost(alice, "the explanation").Thread)
	})
}

func TestGatewayClockAhead_PostsOnceAndBackfills(t *testing.T) {
	runOnEachDatabase(t, slacktest.Options{ClockOffset: -10 * time.Minute, NoRetries: true}, func(t *testing.T, f *gatewayFixture) {
		root := f.sendMessage("", mention+" first question")
		turn := f.WaitForTurn("first question")
		f.slack.InjectFault(slacktest.Fault{Method: "chat.postMessage", Applied: true})
		turn.SendReply("first answer")
		f.requireTurnCount(root, 1)
		assert.Len(t, f.listVisiblePosts(alice, "first answer"), 1)

		f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Text: mention + " missed question", SkipEvent: true})
		f.gateway.Restart()
		f.WaitForTurn("missed question")
	})
}
