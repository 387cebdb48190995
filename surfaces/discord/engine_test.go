package discord_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/conformance"
	"github.com/roomgate/roomgate/testkit/discordtest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	conformance.RunInBubble(t, func(t *testing.T) surfacetest.Platform { return newPlatform(t, Options{}) })
}

// completeRequest sends a request as alice, waits for the agent's reply and returns the thread ID.
func (f *fixture) completeRequest(text string) string {
	f.Helper()
	thread := f.sendMention(text)
	f.sendAgentReply(text, "on it: "+text)
	f.waitForPost(thread, "on it: "+text)
	return thread
}

func (f *fixture) sendAgentReply(request, text string) {
	f.Helper()
	f.agent.SendReplies(f.waitForForward(request), agent.Reply{Text: text})
}

func TestBackfill_HandlesMissedMessagesOnceInOrder(t *testing.T) {
	t.Parallel()
	for name, gap := range map[string][2]func(*fixture){
		"a restart": {func(f *fixture) { f.stop() }, (*fixture).startEngine},
		"a lost session": {func(f *fixture) { f.SetEventLoss(true) }, func(f *fixture) {
			f.SetHandshakeFaults(discordtest.ReconnectForReady)
			f.Disconnect(4009)
			f.SetEventLoss(false)
			f.waitForConnection(2)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				f.startEngine()
				thread, archived := f.completeRequest("the plan"), f.completeRequest("the budget")
				f.SendMessage(Message{Author: f.alice, Content: "a private word"})
				f.waitForForward("a private word")
				sendMessage := func(channel, text string) { f.SendMessage(Message{Channel: channel, Author: f.alice, Content: text}) }

				gap[0](f)
				missed := f.SendMessage(Message{Channel: f.channel, Author: f.alice, Content: "<@&" + f.BotRole + "> m501"})
				f.StartThread(f.channel, missed)
				sendMessage(missed, "n501")
				sendMessage(thread, "r502")
				sendMessage(thread, "r503")
				sendMessage(archived, "a505")
				f.ChangeChannel(archived, func(c *Channel) { c.Archived = true })
				sendMessage("", "d506")
				for range 120 {
					sendMessage(f.channel, "chatter")
				}
				f.sendMention("m507")
				gap[1](f)
				sendMessage(thread, "r504")

				texts := []string{"m501", "n501", "r502", "r503", "r504", "a505", "d506", "m507"}
				position := map[string]int{}
				for _, text := range texts {
					f.waitForForward(text)
					position[text] = slices.IndexFunc(f.agent.ListForwards(), func(forward agenttest.Forward) bool { return strings.Contains(forward.Text, text) })
				}
				assert.IsIncreasing(t, []int{position["r502"], position["r503"], position["r504"]})
				assert.Less(t, position["m501"], position["n501"])

				f.stop()
				sendMessage("", "d508")
				f.startEngine()
				f.waitForForward("d508")
				f.completeRequest("the last word")
				for _, text := range texts {
					assert.Len(t, f.listForwards(text), 1, text)
				}
				assert.Empty(t, f.listForwards("chatter"))
			})
		})
	}
}

func TestEngine_PostsEachPartOnceAfterUnknownOutcome(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.startEngine()
		thread := f.sendMention("repeat yourself")
		f.InjectFault(discordtest.RouteStartThread, 1, Fault{Status: http.StatusBadGateway, Applied: true})
		f.InjectFault(discordtest.RoutePost, 2, Fault{Status: http.StatusBadGateway, Applied: true})
		f.sendAgentReply("repeat yourself", strings.Repeat("the same line\n\n", 500)+"the end")
		f.waitForPost(thread, "the end")
		lines := 0
		for _, message := range f.listPosts(thread, "") {
			lines += strings.Count(message.Content, "the same line")
		}
		assert.Equal(t, 500, lines)
		assert.Empty(t, f.listPosts(f.channel, ""))
	})
}

func TestEngine_LabelsForwardedMessage(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.startEngine()
		thread := f.completeRequest("the outage")
		f.SendMessage(Message{Channel: thread, Author: f.bob, Type: 4, Content: "Launch plan"})
		f.SendMessage(Message{Channel: thread, Author: f.bob, Forwarded: "disk is full", Files: []discordtest.File{{Name: "message.txt", Type: "text/plain", Content: []byte("100% used")}}})
		forward := f.waitForForward("disk is full")
		assert.Regexp(t, `(?is)forwarded.*disk is full`, forward.Text)
		assert.Contains(t, forward.Text, "100% used")
		assert.Empty(t, f.listForwards("Launch plan"))
	})
}

func TestEngine_ReplacesLockedOrDeletedThread(t *testing.T) {
	t.Parallel()
	for name, injectFailure := range map[string]func(f *fixture, id string){
		"locked":  func(f *fixture, id string) { f.ChangeChannel(id, func(c *Channel) { c.Locked = true }) },
		"deleted": func(f *fixture, id string) { f.DeleteChannel(id) },
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, Options{})
				f.startEngine()
				injectFailure(f, f.completeRequest("the plan"))
				f.sendAgentReply("the plan", "one more thing")
				f.sendAgentReply("the plan", "and another")
				root := f.waitForPost(f.channel, "one more thing")
				f.waitForPost(root.ID, "and another")
				f.SendMessage(Message{Channel: root.ID, Author: f.bob, Content: "go on"})
				assert.Equal(t, f.waitForForward("the plan").SessionID, f.waitForForward("go on").SessionID)
			})
		})
	}
}

func TestEngine_PausesRoomWhenRoleGrantsAccess(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		eve := f.PutMember(Member{Name: "Eve"})
		f.startEngine()
		thread := f.completeRequest("the plan")
		f.setRoles(eve, f.PutRole(Role{Name: "Admins", Permissions: discordtest.Administrator}))
		f.waitForPost(f.channel, "paused")
		f.sendAgentReply("the plan", "the secret")
		f.flushEvents()
		assert.Empty(t, f.listPosts(thread, "the secret"))
		f.setRoles(eve)
		f.waitForPost(thread, "the secret")
	})
}

func TestEngine_MembersFromTracksChannelRoles(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		crewRole, carol := f.PutRole(Role{Name: "Crew"}), f.platform.AddUser("Carol", identity.Member)
		f.addOverwrites(Overwrite{ID: crewRole, Allow: viewPermission})
		f.access = identity.Access{MembersFrom: "discord:" + f.channel}
		f.startEngine()
		f.completeRequest("the plan")
		f.setRoles(carol, f.Staff, crewRole)
		thread := f.SendMessage(Message{Channel: f.channel, Author: carol, Content: f.FormatMention() + " my turn"})
		f.sendAgentReply("my turn", "welcome")
		f.waitForPost(thread, "welcome")

		f.setRoles(carol, f.Staff)
		f.SendMessage(Message{Author: carol, Content: "what did I miss"})
		f.waitForPost(f.GetDirectChannel(carol), "")
		assert.Empty(t, f.listForwards("what did I miss"))
	})
}

func TestPress_IsAcknowledgedOnceByTwoProcesses(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.startEngine()
		// The second app has a session of its own, and records in the same database.
		f.openApp(f.spy.engine, f.getDatabase())
		f.runApp(func() {})
		f.waitForConnection(1)
		thread := f.sendMention("change it")
		f.agent.SendReplies(f.waitForForward("change it"), agent.Reply{Text: "like this", Diff: "--- a\n+++ b\n@@ -1 +1 @@\n-a\n+b\n"})
		press := f.pressButton(f.bob, f.waitForPost(thread, "like this"), "Accept")
		f.waitForPost(thread, "Accepted")
		f.waitUntil("the acknowledgement", func() bool { return f.GetCallCounts()[discordtest.RouteCallback] > 0 })
		f.stop()
		_, attempts := f.GetAcknowledgement(press)
		assert.Equal(t, 1, attempts)
		assert.Len(t, f.listForwards("change it"), 1)
	})
}

func TestEngine_ReplyUsesTwoCalls(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.startEngine()
		f.completeRequest("warm up")
		before := f.GetCallCounts()
		for i := range 20 {
			f.completeRequest(fmt.Sprintf("request %02d", i))
		}
		usedCount := map[string]int{}
		for route, count := range f.GetCallCounts() {
			// A slow answer is preceded by a reaction.
			if count > before[route] && !strings.Contains(route, "reactions") {
				usedCount[route] = count - before[route]
			}
		}
		require.Equal(t, map[string]int{discordtest.RouteStartThread: 20, discordtest.RoutePost: 20}, usedCount)
	})
}
