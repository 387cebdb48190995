package slack_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// gatewayFixture is an [e2e.Fixture] with the fake Slack server and a manual agent. Alice and Bob are
// the editors of one private room.
type gatewayFixture struct {
	*testing.T
	*e2e.Fixture
	*e2e.ManualAgent
	slack    *slacktest.Server
	platform *slacktest.Platform
	gateway  *e2e.Gateway
}

func newGatewayFixture(t *testing.T, database string, options slacktest.Options) *gatewayFixture {
	platform := slacktest.NewPlatform(options)
	t.Cleanup(platform.Close)
	jaibber := e2e.NewJaibber(t, sandbox.Options{NoLimits: true})
	f := &gatewayFixture{T: t, Fixture: e2e.NewFixture(t, database, jaibber, platform), ManualAgent: jaibber.AddManualAgent(), slack: platform.Server, platform: platform}
	for name, id := range map[string]string{"alice": alice, "bob": bob} {
		f.slack.PutUser(slacktest.User{ID: id})
		f.SetPerson(name, e2e.Map{"slack": id})
	}
	f.slack.CreateChannel(slacktest.Channel{ID: launch, Private: true}, alice, bob)
	f.configureRoom(e2e.Map{"members": e2e.Map{"alice": "editor", "bob": "editor"}}, launch)
	return f
}

func startGatewayFixture(t *testing.T, options slacktest.Options) *gatewayFixture {
	t.Parallel()
	f := newGatewayFixture(t, storetest.SQLite(t), options)
	f.gateway = f.StartGateway()
	return f
}

func (f *gatewayFixture) configureRoom(entry e2e.Map, channel string) {
	entry["agents"], entry["channels"] = []string{e2e.AgentHandle}, []string{"slack:" + channel}
	f.SetRoom("launch", entry)
}

func (f *gatewayFixture) sendMessage(thread, text string) string {
	return f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: alice, Thread: thread, Text: text})
}

func (f *gatewayFixture) listVisiblePosts(user, text string) []slacktest.Message {
	return slices.DeleteFunc(f.slack.ListMessages(launch, user), func(m slacktest.Message) bool {
		return m.User != slacktest.BotUser || !strings.Contains(m.GetVisibleText(), text)
	})
}

// waitForPost waits until user sees a post in the channel that contains text, and returns the first.
func (f *gatewayFixture) waitForPost(user, text string) slacktest.Message {
	f.Helper()
	testutil.WaitUntil(f, user+" to see "+text, func() bool { return len(f.listVisiblePosts(user, text)) > 0 })
	return f.listVisiblePosts(user, text)[0]
}

func (f *gatewayFixture) waitForAcks() {
	testutil.WaitUntil(f, "acknowledgements", func() bool { return f.slack.GetDeliveryStats().Pending == 0 })
}

// requireTurnCount requires that the agent has had expected turns. It first completes one extra turn
// in thread, so that every earlier message there has been handled.
func (f *gatewayFixture) requireTurnCount(thread string, expected int) {
	f.Helper()
	f.waitForAcks()
	f.sendMessage(thread, mention+" anything else?")
	f.WaitForTurn("anything else?").SendReply("nothing else")
	f.waitForPost(alice, "nothing else")
	require.Len(f, f.ListTurns(""), expected+1)
}

func formatRoomBlock(event string) string { return "```room\n" + event + "\n```" }

func (f *gatewayFixture) countPendingPosts() int {
	var status feed.Status
	require.NoError(f, json.Unmarshal([]byte(f.MustRunCommand("status", "--json")), &status))
	return status.Rooms[0].Posts
}
