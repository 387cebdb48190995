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
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

const holdBlock = "\n```room\n{\"event\":\"hold\"}\n```"

func TestEachPieceOfWorkGetsItsOwnThreadWhileThatIsAllowed(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		first, second := f.sendRequest("draft the post"), f.sendRequest("name the product")
		draft, name := f.requireOneForward("draft the post"), f.requireOneForward("name the product")
		assert.NotEqual(f, draft.ProjectID, name.ProjectID)
		assert.True(f, strings.HasPrefix(draft.Text, "[Roomgate] ana (editor of room0, on Chat) says: {"), draft.Text)
		f.sendAgentReply(f.writer, name, "Call it Kite.")
		must(f.writer.SendMessage(f.Context(), draft.ProjectID, jaibber.NewMessage{Text: "Here is a draft."}))
		f.sendInThread("ben", first, "shorter")
		assert.Equal(f, draft.ProjectID, f.requireOneForward("shorter").ProjectID)
		assert.Equal(f, "@writer Here is a draft.\n", f.getPublicText(first))
		assert.Equal(f, "@writer Call it Kite.\n", f.getPublicText(second))
	})
}

func TestAgentsAreChosenByHandle(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		critic := must(f.critic.GetIdentity(f.Context())).AgentID
		thread := f.sendRequest("draft it")
		f.sendAgentReply(f.writer, f.requireOneForward("draft it"), "The draft.")
		f.sendInThread("ana", thread, "@Critic any good?")
		review := f.requireOneForward("@Critic any good?")
		assert.NotEqual(f, f.requireOneForward("draft it").ProjectID, review.ProjectID)
		assert.Equal(f, []string{critic}, review.Metadata.AddressedTo)
		assert.Contains(f, review.Text, "> @writer: The draft.")
		f.sendAgentReply(f.critic, review, "Too long.")
		assert.Equal(f, "@writer The draft.\n@critic Too long.\n", f.getPublicText(thread))

		both := f.sendRequest("@writer @critic agree on a title")
		forward := f.requireOneForward("@writer @critic agree on a title")
		assert.Len(f, forward.Metadata.AddressedTo, 2)
		f.sendAgentReply(f.writer, forward, "Kite.")
		f.sendAgentReply(f.critic, forward, "Fine.")
		f.sendInThread("ana", both, "@critic sure?")
		assert.Equal(f, forward.ProjectID, f.requireOneForward("@critic sure?").ProjectID)
		assert.Equal(f, []string{critic}, f.requireOneForward("@critic sure?").Metadata.AddressedTo)
		assert.Equal(f, "@writer Kite.\n@critic Fine.\n", f.getPublicText(both))
	})
}

func TestRepliesArePostedAfterAHandleChange(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		before := f.sendRequest("one")
		must(f.writer.UpdateProfile(f.Context(), "writer", jaibber.ProfileChange{Handle: new("author")}))
		f.sendAgentReply(f.writer, f.requireOneForward("one"), "First.")
		f.sendInThread("ana", before, "two")
		f.sendAgentReply(f.writer, f.requireOneForward("two"), "Second.")
		after := f.sendRequest("three")
		f.sendAgentReply(f.writer, f.requireOneForward("three"), "Third.")
		assert.Equal(f, "@writer First.\n@writer Second.\n", f.getPublicText(before))
		assert.Equal(f, "@writer Third.\n", f.getPublicText(after))
	})
}

func TestRepliesOfAnUnlistedAgentAreIgnored(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		outsider := f.addAgent("outsider")
		must(outsider.OpenThread(f.Context(), jaibber.NewThread{To: []string{"room"}, Text: "Uninvited words."}))
		thread := f.sendRequest("the plan")
		forward := f.requireOneForward("the plan")
		must(f.writer.CallEndpoint[jaibber.Thread](f.Context(), http.MethodPost, "/api/threads/{}/participants", map[string][]string{"to": {"outsider"}}, forward.ProjectID))
		f.sendAgentReply(outsider, forward, "Uninvited words.")
		assert.Equal(f, 1, strings.Count(f.getPublicText(thread), "@outsider, which is not one of this room's agents, was added"))
		f.sendInThread("ana", thread, "go on")
		next := f.requireOneForward("go on")
		assert.NotEqual(f, forward.ProjectID, next.ProjectID)
		assert.Len(f, f.getThread(next.ProjectID).Participants, 2)
		f.sendAgentReply(f.writer, next, "Going on.")
		assert.Contains(f, f.getPublicText(thread), "Going on.")
		f.advanceTime(5 * time.Minute)
		assert.NotContains(f, joinTexts(f.chat.ListAllMessages()), "Uninvited")
	})
}

func TestWorkSharesAThreadWhenNoneMayBeOpened(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true}, func(f *engineFixture) {
		first := f.sendRequest("one")
		one := f.requireOneForward("one")
		f.sendAgentReply(f.writer, one, "First.")
		f.exhaustThreadAllowance()
		second, third := f.sendRequest("two"), f.sendRequest("three")
		two, three := f.requireOneForward("two"), f.requireOneForward("three")
		assert.Equal(f, []string{one.ProjectID, one.ProjectID}, []string{two.ProjectID, three.ProjectID})
		f.sendAgentReply(f.writer, f.sendAgentReply(f.writer, three, "Third."), "More on the third.")
		f.sendAgentReply(f.writer, two, "Second.")

		must(f.writer.SendMessage(f.Context(), one.ProjectID, jaibber.NewMessage{Text: "For nobody in particular."}))
		f.waitUntilIdle()
		assert.Equal(f, "@writer First.\n", f.getPublicText(first))
		assert.Equal(f, "@writer Second.\n", f.getPublicText(second))
		assert.Equal(f, "@writer Third.\n@writer More on the third.\n", f.getPublicText(third))
		assert.Contains(f, f.getPublicText(""), "For nobody in particular.")

		fourth := f.sendRequest("four")
		assert.Empty(f, f.listForwards("four"), "an agent that omitted a parent id gets no more shared work")
		assert.Contains(f, f.getPublicText(fourth), "no new thread until 01:0")
		f.advanceTime(time.Hour)
		assert.NotEqual(f, one.ProjectID, f.requireOneForward("four").ProjectID)
	})
}

func TestMessagesInASharedThreadIdentifyTheirWork(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true}, func(f *engineFixture) {
		first := f.sendRequest("one")
		f.sendAgentReply(f.writer, f.requireOneForward("one"), "First.")
		f.exhaustThreadAllowance()
		second := f.sendRequest("two")
		f.sendInThread("ana", first, "more on one")
		f.sendInThread("ana", second, "more on two")
		assert.Empty(f, f.requireOneForward("two").ParentMessageID)
		assert.Contains(f, f.requireOneForward("two").Text, "says, as new work:")
		assert.EqualValues(f, f.requireOneForward("one").ID, f.requireOneForward("more on one").ParentMessageID)
		assert.EqualValues(f, f.requireOneForward("two").ID, f.requireOneForward("more on two").ParentMessageID)
	})
}

func TestHeldWorkNeverSharesAndGetsAnEstimate(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true}, func(f *engineFixture) {
		f.sendRequest("one")
		f.sendAgentReply(f.writer, f.requireOneForward("one"), "First.")
		f.exhaustThreadAllowance()
		thread := f.sendRequest("private: my salary")
		assert.Contains(f, f.getPrivateText("ana"), "no new thread until 01:0")
		assert.NotContains(f, f.getPublicText(thread), "no new thread")
		f.stopProcesses()
		f.startProcesses()
		f.advanceTime(50 * time.Minute)
		assert.Empty(f, f.listForwards("my salary"))
		f.advanceTime(8 * time.Minute)
		f.sendAgentReply(f.writer, f.requireOneForward("my salary"), "Ample.")
		assert.Contains(f, f.getPrivateText("ana"), "Ample.")
		assert.NotContains(f, joinTexts(f.chat.ListVisibleMessages("ben")), "Ample.")
		assert.Equal(f, 1, strings.Count(f.getPrivateText("ana"), "no new thread"))
	})
}

func TestHoldClosesASharedThreadForSending(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true}, func(f *engineFixture) {
		f.sendRequest("one")
		f.sendAgentReply(f.writer, f.requireOneForward("one"), "First.")
		f.exhaustThreadAllowance()
		f.sendRequest("two")
		f.sendMention(0, "ben", "three")
		f.waitUntilIdle()
		f.sendAgentReply(f.writer, f.requireOneForward("two"), "For Ana."+holdBlock)
		f.sendAgentReply(f.writer, f.requireOneForward("three"), "For Ben.")
		f.sendRequest("four")
		assert.Empty(f, f.listForwards("four"))
		assert.Contains(f, f.getPrivateText("ana"), "For Ana.")
		assert.Contains(f, f.getPrivateText("ben"), "For Ben.")
		assert.NotContains(f, joinTexts(f.chat.ListVisibleMessages("ana")), "For Ben.")
		assert.NotContains(f, joinTexts(f.chat.ListVisibleMessages("ben")), "For Ana.")
	})
}

func TestAPauseIsExplainedAndMessagesWaitForAnEditor(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		thread := f.sendRequest("one")
		id := f.requireOneForward("one").ProjectID
		must(f.writer.UpdateThread(f.Context(), id, jaibber.ThreadChange{Status: jaibber.StatusPaused}))
		f.waitUntilIdle()
		assert.Contains(f, f.getPublicText(thread), "An agent has paused")
		f.sendInThread("ana", thread, "two")
		f.sendInThread("ben", thread, "three")
		assert.Contains(f, f.getActiveErrors(), "An agent has paused")
		f.sendInThread("vera", thread, "resume")
		assert.Contains(f, f.getPrivateText("vera"), "viewer")
		f.sendInThread("ben", thread, "Resume")
		assert.Empty(f, f.listForwards("two"), "the command needs a confirmation")
		f.pressButton("ben", "Confirm")
		assert.Equal(f, id, f.requireOneForward("two").ProjectID)
		assert.True(f, f.requireOneForward("two").CreatedAt.Before(f.requireOneForward("three").CreatedAt))
	})
}

func TestOnlyAnOperatorEndsAnOperatorPause(t *testing.T) {
	runEngineTest(t, engineOptions{}, func(f *engineFixture) {
		thread := f.sendRequest("one")
		resume := f.network.PauseAsOperator(f.requireOneForward("one").ProjectID)
		f.sendInThread("ana", thread, "two")
		f.sendInThread("ana", thread, "resume")
		assert.Contains(f, f.getPublicText(thread), "operator has paused")
		assert.Contains(f, f.getPrivateText("ana"), "only they can resume")
		f.advanceTime(40 * time.Minute)
		assert.Empty(f, f.listForwards("two"))
		resume()
		f.waitUntilIdle()
		f.requireOneForward("two")
		assert.Contains(f, f.getPublicText(thread), "resumed")
	})
}

func TestResumeResendsTheMessageThatTriggeredLoopDetection(t *testing.T) {
	runEngineTest(t, engineOptions{agents: []string{"echo"}}, func(f *engineFixture) {
		thread := f.sendRequest("begin")
		f.sendInThread("ana", thread, "again")
		f.sendInThread("ana", thread, "again")
		f.sendInThread("ana", thread, "again")
		assert.Contains(f, f.getPublicText(thread), "for a loop")
		assert.Equal(f, 2, strings.Count(f.getPublicText(thread), "re: again"))
		f.sendInThread("ana", thread, "resume")
		f.pressButton("ana", "Confirm")
		assert.Equal(f, 3, strings.Count(f.getPublicText(thread), "re: again"))
	})
}

func TestMessageIsNotResentForAPauseThatTheAgentTriggered(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true}, func(f *engineFixture) {
		f.sendRequest("begin")
		first := f.requireOneForward("begin")
		f.sendAgentReply(f.writer, first, "Begun.")
		f.exhaustThreadAllowance()
		f.sendRequest("shared")
		// The gateway's next message is rejected long before the inbox reports who triggered the pause.
		f.network.InjectFault(sandbox.Fault{Route: sandbox.RouteInbox, Latency: 5 * time.Second})
		f.sendAgentReply(f.writer, first, "A sign of life.")
		f.advanceTime(time.Minute)
		for range 3 {
			must(f.writer.SendMessage(f.Context(), first.ProjectID, jaibber.NewMessage{Text: "Still at it.", ParentMessageID: first.ID}))
			f.advanceTime(10 * time.Millisecond)
		}
		f.sendMention(0, "ben", "next")
		f.advanceTime(time.Minute)
		f.requireOneForward("shared")
		f.requireOneForward("next")
	})
}

func TestAReplyToTheAgentsOwnMessageFindsItsWorkOnceTheThreadIsShared(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true}, func(f *engineFixture) {
		thread := f.sendRequest("begin")
		own := f.sendAgentReply(f.writer, f.requireOneForward("begin"), "On it.")
		f.exhaustThreadAllowance()
		f.sendRequest("shared")
		f.sendAgentReply(f.writer, own, "Done at last.")
		assert.Contains(f, f.getPublicText(thread), "Done at last.")
	})
}

func TestClosedSharedThreadIsResumedForPendingReplies(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true}, func(f *engineFixture) {
		f.sendRequest("begin")
		first := f.requireOneForward("begin")
		f.sendAgentReply(f.writer, first, "Begun.")
		f.exhaustThreadAllowance()
		f.sendMention(0, "ben", "shared")
		f.waitUntilIdle()
		f.sendAgentReply(f.writer, first, "```room\n{\"event\": \"hold\"}\n```")
		for range 3 {
			f.sendAgentReply(f.writer, first, "Done.")
		}
		f.sendAgentReply(f.writer, f.requireOneForward("shared"), "Yours.")
		assert.Contains(f, f.getPrivateText("ben"), "Yours.")
	})
}

func TestMessageThatTriggersAPauseIsResentIfTheInboxReportsItFirst(t *testing.T) {
	runEngineTest(t, engineOptions{agents: []string{"echo"}}, func(f *engineFixture) {
		thread := f.sendRequest("begin")
		f.sendInThread("ana", thread, "again")
		f.sendInThread("ana", thread, "again")
		f.network.InjectFault(sandbox.Fault{Kind: sandbox.DropResponse, Route: sandbox.RouteSend, Times: 1})
		f.sendInThread("ana", thread, "again")
		f.sendInThread("ana", thread, "resume")
		f.pressButton("ana", "Confirm")
		assert.Equal(f, 3, strings.Count(f.getPublicText(thread), "re: again"))
	})
}

// formatLongText returns text that is too long for Jaibber's loop detection.
func formatLongText(n int) string { return fmt.Sprint(strings.Repeat("words ", 25), n) }

func TestTurnLimitIsRaisedUntilTheWorkMovesToANewThread(t *testing.T) {
	// With an extra turn it is the person's message that exhausts each budget, and otherwise the agent's.
	for _, extraTurn := range []bool{false, true} {
		t.Run(fmt.Sprint("extra turn ", extraTurn), func(t *testing.T) {
			runEngineTest(t, engineOptions{noLimits: true, agents: []string{"echo"}}, func(f *engineFixture) {
				thread := f.sendRequest(formatLongText(0))
				id, resumes := f.requireOneForward(formatLongText(0)).ProjectID, 0
				if extraTurn {
					must(f.network.NewClient(f.roomAgent.Key).SendMessage(f.Context(), id, jaibber.NewMessage{Text: "aside", To: []string{}}))
				}
				const requests = 510
				for i := 1; i < requests; i++ {
					f.sendInThread("ana", thread, formatLongText(i))
					if state := f.getThread(id); state.Status == jaibber.StatusPaused && state.TurnCount < jaibber.MaxTurns {
						resumes++
						require.Equal(f, resumes, strings.Count(f.getPublicText(thread), "used up its turns"))
						f.sendInThread("ben", thread, "resume")
						f.pressButton("ben", "Confirm")
					}
				}
				assert.Equal(f, 4, resumes)
				assert.Equal(f, jaibber.MaxTurns, f.getThread(id).TurnCount)
				require.Len(f, f.network.ListThreads(), 2)
				assert.Contains(f, f.network.ListMessages(f.network.ListThreads()[1].ID)[0].Text, "Earlier in this chat thread")
				shown := f.getPublicText(thread)
				for i := range requests {
					require.Equal(f, 1, strings.Count(shown, "re: "+formatLongText(i)+"\n"), i)
				}
			})
		})
	}
}

func TestPausesCausedBySharingAreResumedAutomatically(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true, agents: []string{"echo"}}, func(f *engineFixture) {
		f.sendRequest("begin")
		f.exhaustThreadAllowance()
		var threads []string
		for range 8 {
			threads = append(threads, f.sendRequest("status of the build?"))
		}
		for i := range 600 {
			threads = append(threads, f.sendMention(0, "ben", fmt.Sprint(i)))
			f.advanceTime(4 * time.Second)
		}
		f.advanceTime(time.Hour)
		assert.NotContains(f, joinTexts(f.chat.ListAllMessages()), "resume")
		answers := map[string]int{}
		for _, message := range f.filterMessages(func(message surfacetest.Message) bool { return strings.Contains(message.Text, "re: ") }) {
			answers[message.Thread]++
		}
		for i, thread := range threads {
			require.Equal(f, 1, answers[thread], "%d: %s", i, f.getPublicText(thread))
		}
	})
}

func TestStopResolvesOnlyUnsharedThreads(t *testing.T) {
	runEngineTest(t, engineOptions{shareThreads: true}, func(f *engineFixture) {
		alone, kept := f.sendRequest("one"), f.sendRequest("two")
		one, two := f.requireOneForward("one"), f.requireOneForward("two")
		f.sendInThread("ben", alone, "STOP")
		assert.Equal(f, jaibber.StatusResolved, f.getThread(one.ProjectID).Status)
		f.sendAgentReply(f.writer, one, "Too late.")
		assert.Equal(f, "Stopped by ben.\n", f.getPublicText(alone))

		f.sendAgentReply(f.writer, two, "Second.")
		f.exhaustThreadAllowance()
		sharing, waiting := f.sendRequest("three"), f.sendRequest("@critic four")
		f.sendInThread("ana", sharing, "stop")
		f.sendInThread("ana", waiting, "stop")
		assert.Equal(f, jaibber.StatusOpen, f.getThread(two.ProjectID).Status, "other work shares it")
		f.sendAgentReply(f.writer, f.requireOneForward("three"), "Too late.")
		f.sendAgentReply(f.writer, two, "More.")
		f.advanceTime(time.Hour)
		assert.Empty(f, f.listForwards("@critic four"))
		assert.Equal(f, "Stopped by ana.\n", f.getPublicText(sharing))
		assert.Equal(f, "@writer Second.\n@writer More.\n", f.getPublicText(kept))
	})
}

func TestLostResponseCreatesNoSecondThread(t *testing.T) {
	runEngineTest(t, engineOptions{agents: []string{"echo"}}, func(f *engineFixture) {
		f.network.InjectFault(sandbox.Fault{Kind: sandbox.DropResponse, Route: sandbox.RouteOpenThread, Times: 1})
		f.network.InjectFault(sandbox.Fault{Kind: sandbox.DropResponse, Route: sandbox.RouteSend, Times: 1})
		thread := f.sendRequest("one")
		f.sendInThread("ana", thread, "two")
		f.advanceTime(10 * time.Minute)
		assert.Equal(f, f.requireOneForward("one").ProjectID, f.requireOneForward("two").ProjectID)
		assert.Equal(f, "@echo re: one\n@echo re: two\n", f.getPublicText(thread))
	})
}
