package slack_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

func TestGateway_PausesRoomWhenVisibilityWidens(t *testing.T) {
	for name, setOpen := range map[string]func(*slacktest.Channel, bool){
		"public": func(c *slacktest.Channel, isOpen bool) { c.Private = !isOpen },
		"shared": func(c *slacktest.Channel, isOpen bool) { c.Shared = isOpen },
	} {
		t.Run(name, func(t *testing.T) {
			f := startGatewayFixture(t, slacktest.Options{})
			root := f.sendMessage("", mention+" go")
			turn := f.WaitForTurn("\ngo")
			f.slack.ChangeChannel(launch, func(c *slacktest.Channel) { setOpen(c, true) })
			f.waitForPost(alice, "Roomgate")
			posts := f.slack.CountCalls("chat.postMessage")
			turn.SendReply("the secret plan")
			testutil.WaitUntil(t, "the reply to be queued", func() bool { return f.countPendingPosts() > 0 })
			assert.Equal(t, posts, f.slack.CountCalls("chat.postMessage"))
			f.slack.ChangeChannel(launch, func(c *slacktest.Channel) { setOpen(c, false) })
			assert.Equal(t, root, f.waitForPost(alice, "the secret plan").Thread)
		})
	}
}

func TestMembersFrom_TracksChannelMembership(t *testing.T) {
	t.Parallel()
	const carol = "U0CAROL"
	f := newGatewayFixture(t, storetest.SQLite(t), slacktest.Options{})
	f.configureRoom(e2e.Map{"members_from": "slack:" + launch}, launch)
	f.slack.PutUser(slacktest.User{ID: carol})
	f.StartGateway()
	f.slack.JoinChannel(launch, carol)
	f.waitForAcks()
	f.slack.SendMessage(slacktest.UserMessage{Channel: launch, User: carol, Text: mention + " private: my review"})
	turn := f.WaitForTurn("my review")
	turn.SendReply("it went well")
	held := e2e.WaitForMessage(t, f.platform, carol, "it went well")

	f.slack.LeaveChannel(launch, carol)
	f.waitForAcks()
	f.requireTurnCount("", 1)
	release, _ := held.FindButton("Release")
	before := len(f.platform.ListVisibleMessages(carol))
	assert.NoError(t, f.platform.PressButton(t.Context(), carol, held, release))
	testutil.WaitUntil(t, "a rejection notice", func() bool { return len(f.platform.ListVisibleMessages(carol)) > before })
	assert.Empty(t, f.listVisiblePosts(alice, "it went well"))
}

func TestHeldWork_NeedsNoOptionalScope(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{WithoutScopes: []string{"im:write", "im:history", "files:read", "files:write", "reactions:write"}})
	f.sendMessage("", mention+" private: my salary")
	f.WaitForTurn("my salary").SendReply("the figure")
	assert.Equal(t, alice, e2e.WaitForMessage(t, f.platform, alice, "the figure").To)
}

func TestGateway_AddsReactionBeforeSlowReply(t *testing.T) {
	f := startGatewayFixture(t, slacktest.Options{})
	f.sendMessage("", mention+" go")
	testutil.WaitUntil(t, "the reaction", func() bool { return len(f.slack.ListMessages(launch, alice)[0].Reactions) == 1 })
}
