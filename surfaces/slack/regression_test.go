package slack_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// These tests run the real binary against bugs reported in other Slack bots. The app's unit tests cover
// the variations.

func TestGateway_RepliesToRecordedMentionInThread(t *testing.T) {
	t.Parallel()
	payloads := loadRecordedPayloads(t)
	const channel, user, thread = "C00FAKECHAN1", "U00FAKEUSER1", "1767224888.280449"
	storetest.Each(t, func(t *testing.T, database string) {
		f := newGatewayFixture(t, database, slacktest.Options{BotUser: recordedBot})
		f.slack.PutUser(slacktest.User{ID: user})
		f.slack.CreateChannel(slacktest.Channel{ID: channel}, user)
		f.configureRoom(e2e.Map{"visibility": "team"}, channel)
		f.StartGateway()
		f.slack.ReplayEvent(payloads["mention"])
		f.WaitForTurn("\nHey").SendReply("Hello there")
		assert.Equal(t, thread, e2e.WaitForMessage(t, f.platform, user, "Hello there").Thread)
		f.slack.ReplayEvent(payloads["followUp"])
		assert.Equal(t, f.WaitForTurn("\nHey").Message.ProjectID, f.WaitForTurn("\nHi").Message.ProjectID)
	})
}

func TestGateway_DeduplicatesRetriedEvents(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	root := f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Text: mention + " any news?", SkipEvent: true})
	sendRetry := func(attempt int) {
		f.slack.SendFrame(fmt.Sprintf(`{"envelope_id":"e%d","type":"events_api","retry_attempt":%[1]d,"retry_reason":"timeout","payload":{"type":"event_callback",
			"event":{"type":"message","channel":%q,"user":%q,"ts":%q,"text":"%s any news?"}}}`, attempt, launch, alice, root, mention))
	}
	sendRetry(2)
	f.WaitForTurn("any news?").SendReply("all well")
	f.waitForPost(alice, "all well")
	f.gateway.Restart()
	sendRetry(3)
	f.slack.RedeliverMessage(launch, root)
	f.requireTurnCount(root, 1)
}

func TestGateway_BackfillsMissedMessagesOnce(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{NoRetries: true, PageSize: 2})
	root := f.sendMessage("", mention+" first")
	f.WaitForTurn("first").SendReply("done")
	f.waitForPost(alice, "done")
	sendWithoutEvents := func(when string) {
		for _, message := range []slacktest.UserMessage{{Text: mention + " mention " + when}, {Thread: root, Text: "reply " + when}, {Text: "lunch?"}} {
			message.Channel, message.User, message.SkipEvent = launch, alice, true
			f.slack.SendMessage(message)
		}
	}
	f.gateway.Kill()
	sendWithoutEvents("while down")
	f.slack.PutUser(slacktest.User{ID: "U0GUEST", Guest: true})
	f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: "U0GUEST", Text: mention + " let me in", SkipEvent: true})
	f.gateway.Restart()
	f.WaitForTurn("mention while down")
	assert.Equal(t, f.WaitForTurn("first").Message.ProjectID, f.WaitForTurn("reply while down").Message.ProjectID)

	sendWithoutEvents("between sockets")
	f.slack.DropSockets()
	f.WaitForTurn("mention between sockets")
	f.WaitForTurn("reply between sockets")
	f.gateway.Stop()
	f.gateway.Restart()
	f.requireTurnCount(root, 5)
}

func TestGateway_DeduplicatesMentionEventsAcrossProcesses(t *testing.T) {
	t.Parallel()
	f := newGatewayFixture(t, storetest.Postgres(t), slacktest.Options{})
	// With one socket per process, a mention's two events go to different processes, in alternating order.
	f.Config["surfaces"].(e2e.Map)["slack"].(e2e.Map)["sockets"] = 1
	f.StartGateway()
	f.StartGateway()
	var root string
	for i := range 20 {
		root = f.sendMessage("", fmt.Sprintf("%s status %d?", mention, i))
	}
	for i := range 20 {
		f.WaitForTurn(fmt.Sprintf("status %d?", i))
	}
	f.requireTurnCount(root, 20)
}

func TestGateway_IgnoresMessageEdits(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	root := f.sendMessage("", mention+" read <https://example.com/a>")
	turn := f.WaitForTurn("read https://example.com/a")
	f.slack.UnfurlLink(launch, root, "https://example.com/a")
	f.slack.EditMessage(launch, root, mention+" read it twice")
	turn.SendReply("I read it")
	f.slack.UnfurlLink(launch, f.waitForPost(alice, "I read it").TS, "https://example.com/a")
	f.requireTurnCount(root, 1)
}

func TestGateway_ForwardsUserMessageSubtypes(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	root := f.sendMessage("", mention+" first")
	thread := f.WaitForTurn("first").Message.ProjectID
	for text, message := range map[string]slacktest.UserMessage{
		"out of memory": {Text: "see the log", Files: []slacktest.File{{Name: "a.log", Type: "text/plain", Content: []byte("out of memory")}}},
		"plan.png":      {Files: []slacktest.File{{Name: "plan.png", Type: "image/png", Content: []byte{0x89, 0}}}},
		"ship it":       {Text: "ship it", Subtype: "thread_broadcast"},
		"nods":          {Text: "nods", Subtype: "me_message"},
	} {
		message.Channel, message.Thread, message.User = launch, root, bob
		f.slack.SendMessage(message)
		assert.Equal(t, thread, f.WaitForTurn(text).Message.ProjectID)
	}
	f.slack.LeaveChannel(launch, bob)
	f.slack.JoinChannel(launch, bob)
	f.requireTurnCount(root, 5)
}

func TestGateway_IgnoresMentionInCode(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	f.sendMessage("", "write `"+mention+"` to call it")
	f.sendMessage("", "```"+mention+" hello```")
	root := f.sendMessage("", mention+" what is `"+mention+"`?")
	f.WaitForTurn("what is")
	f.requireTurnCount(root, 1)
}

func TestGateway_DecodesAndEncodesEntitiesOnce(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	f.sendMessage("", mention+" is a &lt; b &amp;&amp; c? I typed &amp;lt;")
	f.WaitForTurn("\nis a < b && c? I typed &lt;").SendReply("You said `is a < b && c? I typed &lt;`")
	f.waitForPost(alice, "You said `is a < b && c? I typed &lt;`")
}

func TestGateway_ShowsRejectionToNonMember(t *testing.T) {
	for name, externalUser := range map[string]slacktest.User{
		"guest": {Guest: true}, "single-channel guest": {SingleChannelGuest: true}, "another organisation": {Team: "T2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newGatewayFixture(t, storetest.SQLite(t), slacktest.Options{})
			f.slack.CreateChannel(slacktest.Channel{ID: launch}, alice, bob)
			f.configureRoom(e2e.Map{"visibility": "team"}, launch)
			f.StartGateway()
			root := f.sendMessage("", mention+" change it")
			f.WaitForTurn("change it").SendReply("```diff\n-a\n+b\n```")
			card := f.waitForPost(alice, "+b")

			externalUser.ID = "U9"
			f.slack.PutUser(externalUser)
			f.slack.JoinChannel(launch, "U9")
			for _, c := range []struct {
				sendRequest    func()
				expectedThread string
			}{
				{func() {
					f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: "U9", Text: mention + " let me in"})
				}, ""},
				{func() {
					f.slack.SendMessage(slacktest.UserMessage{Channel: launch, Thread: root, User: "U9", Text: mention + " let me in"})
				}, root},
				{func() { f.slack.ClickButton("U9", card, "accept") }, root},
			} {
				var notice slacktest.Message
				before := f.slack.ListMessages(launch, "U9")
				c.sendRequest()
				testutil.WaitUntil(t, "a rejection notice", func() bool {
					for _, notice = range f.slack.ListMessages(launch, "U9")[len(before):] {
						if notice.Recipient == "U9" {
							return true
						}
					}
					return false
				})
				assert.Equal(t, c.expectedThread, notice.Thread)
			}
			f.slack.LeaveChannel(launch, "U9")
			f.requireTurnCount(root, 1)
			assert.NotEmpty(t, f.waitForPost(alice, "+b").ListButtons())
		})
	}
}

func TestGateway_ExecutesLongConfirmationOnceAndClosesCard(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	root := f.sendMessage("", mention+" ship it")
	summary, _ := json.Marshal(strings.Repeat("&", 20) + strings.Repeat("a", 2970))
	f.WaitForTurn("ship it").SendReply(formatRoomBlock(`{"event":"decision","data":{"summary":` + string(summary) + `}}`))
	var card slacktest.Message
	findCard := func() slacktest.Message {
		for _, m := range f.slack.ListPosts(f.slack.GetDirectChannel(alice)) {
			if len(m.ListButtons()) > 0 || m.TS == card.TS {
				return m
			}
		}
		return slacktest.Message{}
	}
	testutil.WaitUntil(t, "the card", func() bool { card = findCard(); return card.TS != "" })
	f.slack.InjectFault(slacktest.Fault{Method: "chat.update", Code: "update_failed", Times: -1})
	f.slack.ClickButton(alice, card, "confirm")
	testutil.WaitUntil(t, "the update to fail", func() bool { return f.slack.CountCalls("chat.update") > 0 })
	f.slack.ClickButton(alice, card, "confirm")
	f.waitForAcks()
	f.slack.ClearFaults()
	testutil.WaitUntil(t, "the buttons to be removed", func() bool { return len(findCard().ListButtons()) == 0 })
	f.requireTurnCount(root, 2)
}

func TestGateway_PostsOnceAfterLostResponse(t *testing.T) {
	for name, fault := range map[string]slacktest.Fault{
		"applied, then aborted": {Applied: true}, "applied, then 502": {Applied: true, Status: 502}, "not applied": {Code: "internal_error"},
	} {
		t.Run(name, func(t *testing.T) {
			f := startGatewayFixture(t, slacktest.Options{})
			root := f.sendMessage("", mention+" go")
			fault.Method = "chat.postMessage"
			f.slack.InjectFault(fault)
			f.WaitForTurn("\ngo").SendReply("the answer")
			f.waitForPost(alice, "the answer")
			f.requireTurnCount(root, 1)
			assert.Len(t, f.listVisiblePosts(alice, "the answer"), 1)
		})
	}
}

func TestGateway_UsesOneThreadAfterRootDeletion(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	root := f.sendMessage("", mention+" go")
	turn := f.WaitForTurn("\ngo")
	f.slack.DeleteMessage(launch, root)
	for _, text := range []string{"one", "two", "three"} {
		turn.SendReply("part " + text)
	}
	newRoot := f.waitForPost(alice, "part one").TS
	assert.Equal(t, []string{newRoot, newRoot}, []string{f.waitForPost(alice, "part two").Thread, f.waitForPost(alice, "part three").Thread})
	f.sendMessage(newRoot, "and a reply")
	assert.Equal(t, turn.Message.ProjectID, f.WaitForTurn("and a reply").Message.ProjectID)
}

func TestGateway_EscapesAgentMentions(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	const mentionText = "<!channel> <!subteam^S1> @here <@U0BOB>"
	f.sendMessage("", mention+" go")
	turn := f.WaitForTurn("\ngo")
	f.slack.InjectFault(slacktest.Fault{Method: "chat.postMessage", Code: "invalid_blocks"})
	turn.SendReply("Plain " + mentionText)
	turn.SendError("Failed " + mentionText)
	turn.SendReply("Done " + mentionText)
	f.waitForPost(alice, "Done <!channel>")
	require.Len(t, f.listVisiblePosts(alice, "<!channel>"), 3)
	for _, m := range f.slack.ListPosts(launch) {
		assert.Empty(t, m.ListPings())
	}
}

func TestGateway_PostsReplyWhileProgressEditIsThrottled(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	root := f.sendMessage("", mention+" go")
	turn := f.WaitForTurn("\ngo")
	turn.SendReply("first half")
	turn.SendReply(formatRoomBlock(`{"event":"progress","data":{"text":"thinking"}}`))
	f.waitForPost(alice, "thinking")
	f.slack.InjectFault(slacktest.Fault{Method: "chat.update", RetryAfter: time.Hour})
	turn.SendReply(formatRoomBlock(`{"event":"progress","data":{"text":"still thinking"}}`))
	turn.SendReply("second half")
	assert.Equal(t, root, f.waitForPost(alice, "second half").Thread)
	f.requireTurnCount(root, 1)
	assert.Len(t, f.listVisiblePosts(alice, " half"), 2)
}
