package jaibber_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

func TestRejectionFailsOnlyThatMessageAndIsExplained(t *testing.T) {
	runEngineTest(t, engineOptions{agents: []string{"echo", "picky", "costly", "gone"}}, func(f *engineFixture) {
		f.network.MustAddAgent(sandbox.AgentSpec{Handle: "picky", ContactPolicy: "allowlist"})
		f.network.MustAddAgent(sandbox.AgentSpec{Handle: "costly", ContactPolicy: "paid"})
		for _, c := range []struct{ handle, reason, hint string }{
			{"picky", "contact policy of @picky", "allowlist"},
			{"costly", "paid contact with @costly", "another agent"},
			{"gone", "can't find @gone", "Check the handle"},
		} {
			thread := f.sendRequest("@" + c.handle + " help me")
			assert.Contains(f, f.getPublicText(thread), c.reason)
			assert.Contains(f, f.getActiveErrors(), c.hint)
			f.sendInThread("ana", thread, "@echo you then")
			assert.Contains(f, f.getPublicText(thread), "re: @echo you then")
		}
		assert.Equal(f, 6, f.network.CountRequests(sandbox.RouteOpenThread).Calls)
	})
}

func TestARevokedKeyKeepsTheWorkForItsReplacement(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		before := f.sendRequest("one")
		revoked := f.roomAgent.Key
		f.roomAgent.Key = must(f.network.NewClient(revoked).CallEndpoint[jaibber.Key](f.Context(), http.MethodPost, "/api/agents/{}/keys", jaibber.NewKey{RevokeCurrent: true}, "room")).Key
		f.advanceTime(time.Minute)
		f.sendAgentReply(f.writer, f.requireOneForward("one"), "First.")
		during := f.sendRequest("two")
		f.sendInThread("ana", before, "three")
		f.advanceTime(10 * time.Minute)
		assert.Equal(f, 1, strings.Count(f.getPublicText(during), "doesn't accept this room's key"))
		assert.Contains(f, f.getActiveErrors(), "revoked")

		f.configureProcess(f.running[0])
		f.advanceTime(time.Minute)
		f.sendAgentReply(f.writer, f.requireOneForward("two"), "Second.")
		assert.Equal(f, f.requireOneForward("one").ProjectID, f.requireOneForward("three").ProjectID)
		assert.Equal(f, 1, strings.Count(f.getPublicText(before), "First."))
		assert.Contains(f, f.getPublicText(during), "Second.")
		assert.Empty(f, f.getActiveErrors())
		assert.NotContains(f, f.logOutput.String(), revoked)
	})
}

func TestAnHourWithoutJaibberLosesAndRepeatsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		fault  sandbox.Fault
		reason string
	}{
		"no connection": {sandbox.Fault{Kind: sandbox.Down}, "can't be reached"},
		"503":           {sandbox.Fault{Kind: sandbox.Unavailable}, "unavailable"},
		"no answer":     {sandbox.Fault{Kind: sandbox.Down, Latency: time.Hour}, "no clear answer"},
	} {
		t.Run(name, func(t *testing.T) {
			runEngineTest(t, engineOptions{shareThreads: true, rooms: 3, agents: []string{"echo"}}, func(f *engineFixture) {
				threadsByText := map[string]string{"before": f.sendRequest("before")}
				clearFault := f.network.InjectFault(c.fault)
				f.sendInThread("ana", threadsByText["before"], "a follow-up")
				for i := range 60 {
					if i == 30 {
						f.stopProcesses()
						f.startProcesses()
					}
					text := fmt.Sprint("request ", i)
					threadsByText[text] = f.sendMention(i%3, "ben", text)
					f.advanceTime(time.Minute)
					require.Regexp(f, "Jaibber.*This is kept", f.getPublicText(threadsByText[text]), i)
				}
				assert.Contains(f, f.getPublicText(threadsByText["request 0"]), c.reason)
				assert.Contains(f, f.getActiveErrors(), c.reason)
				dropped := f.sendRequest("never mind")
				f.sendInThread("ana", dropped, "stop")
				assert.Contains(f, f.getPublicText(dropped), "Stopped")

				clearFault()
				f.advanceTime(4 * time.Minute)
				for text, thread := range threadsByText {
					f.requireOneForward(text)
					assert.Equal(f, 1, strings.Count(f.getPublicText(thread), "re: "+text+"\n"), text)
					assert.LessOrEqual(f, strings.Count(f.getPublicText(thread), "This is kept"), 1)
				}
				assert.Contains(f, f.getPublicText(threadsByText["before"]), "re: a follow-up")
				assert.Empty(f, f.listForwards("never mind"))
				assert.Empty(f, f.getActiveErrors())
			})
		})
	}
}

func TestTransient503IsNotReported(t *testing.T) {
	runEngineTest(t, engineOptions{agents: []string{"echo"}}, func(f *engineFixture) {
		f.network.InjectFault(sandbox.Fault{Kind: sandbox.Unavailable, Route: sandbox.RouteOpenThread, Times: 2})
		assert.Equal(f, "@echo re: one\n", f.getPublicText(f.sendRequest("one")))
	})
}

func TestRepliesThatTheInboxDroppedStillArrive(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		thread := f.sendRequest("one")
		one := f.requireOneForward("one")
		f.sendAgentReply(f.writer, one, "Seen.")
		f.stopProcesses()
		f.sendAgentReply(f.writer, one, "Dropped.")
		f.sendAgentReply(f.writer, one, "Dropped, and secret."+holdBlock)
		f.advanceTime(15 * 24 * time.Hour)
		f.sendAgentReply(f.writer, one, "Kept, and secret.")
		f.startProcesses()
		f.advanceTime(time.Minute)
		assert.Regexp(f, "^@writer Seen.\nThis comes late.* Dropped.\n", f.getPublicText(thread))
		assert.NotContains(f, f.getPublicText(thread), "secret")
		assert.Regexp(f, "(?s)Dropped, and secret.*Kept, and secret", f.getPrivateText("ana"))
		assert.Contains(f, f.logOutput.String(), "recovered=2")
	})
}

func TestWebhookTriggersAPollWhenLongPollingIsUnavailable(t *testing.T) {
	for _, webhooks := range []bool{false, true} {
		t.Run(fmt.Sprint("webhooks ", webhooks), func(t *testing.T) {
			runEngineTest(t, engineOptions{webhooks: webhooks}, func(f *engineFixture) {
				f.network.InjectFault(sandbox.Fault{Kind: sandbox.NoLongPoll, Route: sandbox.RouteInbox})
				thread := f.sendRequest("one")
				f.advanceTime(10*time.Minute + time.Second/2)
				assert.Less(f, f.network.CountRequests(sandbox.RouteInbox).Calls, 200, "two readers, neither of which spins")
				must(f.writer.SendMessage(f.Context(), f.requireOneForward("one").ProjectID, jaibber.NewMessage{Text: "First."}))
				f.advanceTime(time.Millisecond)
				assert.Equal(f, webhooks, strings.Contains(f.getPublicText(thread), "First."))
				f.advanceTime(8 * time.Second)
				assert.Equal(f, 1, strings.Count(f.getPublicText(thread), "First."))
			})
		})
	}
}

func TestRequestsWaitForTheDailyQuota(t *testing.T) {
	for name, renewQuota := range map[string]func(f *engineFixture){
		"the next day": func(f *engineFixture) {
			f.stopProcesses()
			f.advanceTime(23*time.Hour + 30*time.Minute)
			f.startProcesses()
			f.advanceTime(15 * time.Minute)
		},
		"a raised quota, then retry": func(f *engineFixture) {
			f.network.SetDailyMessageQuota("acme", 100)
			require.NoError(f, f.running[0].RetryTasks(f.Context(), ""))
			f.advanceTime(20 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			runEngineTest(t, engineOptions{agents: []string{"echo"}}, func(f *engineFixture) {
				f.network.SetDailyMessageQuota("acme", 6)
				for i := range 5 {
					f.sendRequest(fmt.Sprint("earlier ", i))
				}
				threads := map[string]string{"a follow-up": f.sendRequest("the last one")}
				f.sendInThread("ana", threads["a follow-up"], "a follow-up")
				for i := range 4 {
					threads[fmt.Sprint("request ", i)] = f.sendRequest(fmt.Sprint("request ", i))
				}
				f.sendRequest("hire @writer: a job")
				f.pressButton("ana", "Confirm")
				assert.Equal(f, 6, f.network.CountRequests(sandbox.RouteOpenThread).Calls, "one rejection is enough")
				f.advanceTime(20 * time.Minute)
				assert.Contains(f, f.getActiveErrors(), "daily messages")
				renewQuota(f)
				for text, thread := range threads {
					f.requireOneForward(text)
					assert.Equal(f, 1, strings.Count(f.getPublicText(thread), "when the quota is renewed"), text)
					assert.Contains(f, f.getPublicText(thread), "re: "+text)
				}
				_, tasks := f.listHires(f.writer)
				assert.Len(f, tasks, 1)
				assert.NotContains(f, f.getActiveErrors(), "daily messages")
			})
		})
	}
}

func TestUnlistedRoomAgentWithEmptyAllowlistGetsReplies(t *testing.T) {
	runEngineTest(t, engineOptions{agents: []string{"echo"}}, func(f *engineFixture) {
		must(f.network.NewClient(f.roomAgent.Key).UpdateProfile(f.Context(), "room", jaibber.ProfileChange{ContactPolicy: new("allowlist"), Discoverable: new(false)}))
		_, err := f.writer.OpenThread(f.Context(), jaibber.NewThread{To: []string{"room"}, Text: "Hello."})
		assert.True(f, jaibber.HasCode(err, jaibber.CodeNotFound), err)
		assert.Equal(f, "@echo re: one\n", f.getPublicText(f.sendRequest("one")))
	})
}
