package conversation_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// createHeldAnswer has alice ask in private, and returns the answer as she gets it.
func (f *engineFixture) createHeldAnswer() (string, forward, visibleMessage) {
	f.Helper()
	thread, sent := f.startWork("alice", "private: secret request")
	f.sendAgentReplies(sent, reply{Text: "secret answer"})
	return thread, sent, f.requireVisible("alice", "secret answer")
}

// assertSecretNotDisclosed checks that the word "secret" is in no post, view, report or log line that others can read.
func (f *engineFixture) assertSecretNotDisclosed() {
	f.Helper()
	for _, user := range []string{"bob", "olga", "vera"} {
		f.assertNotVisible(user, "secret")
	}
	for _, post := range append(f.chat.ListPosts(), f.other.ListPosts()...) {
		if post.Destination.User == "" {
			assert.NotContains(f, post.Title, "secret")
		}
	}
	audit, err := f.engine.ListAuditRecords(f.Context(), feed.Query{Room: launch})
	require.NoError(f, err)
	status, err := f.engine.GetStatus(f.Context())
	require.NoError(f, err)
	found, err := f.engine.ReadFeed(f.Context(), "page", identity.NewListedAccount("olga"), feed.Query{Room: launch, Search: "secret"})
	require.NoError(f, err)
	reports, err := json.Marshal([]any{audit, status, f.engine.GetCounters(), found})
	require.NoError(f, err)
	assert.NotContains(f, string(reports)+f.log.String(), "secret")
	assert.Empty(f, found)
}

func TestGuaranteeHeldStaysHeld(t *testing.T) {
	testCases{
		"the requester receives it durably, and the surface sees only that something waits": func(f *engineFixture) {
			thread, _, answer := f.createHeldAnswer()
			assert.Equal(f, []string{"", "alice"}, []string{answer.Channel, answer.To})
			assert.Equal(f, answer, f.requireCard("alice", "Release"))
			assert.Equal(f, answer, f.requireCard("alice", "Discard"))
			assert.Contains(f, answer.Text, launch, "a direct message names its room")
			assert.Contains(f, f.readWebView("alice"), "secret answer")
			require.Len(f, f.chat.ListVisibleMessages("bob"), 1)
			assert.Equal(f, thread, f.chat.ListVisibleMessages("bob")[0].Thread)
			assert.Empty(f, f.other.ListAllMessages())
			f.assertSecretNotDisclosed()
		},
		"no surface sees anything of a direct message": func(f *engineFixture) {
			f.sendDirectMessage("alice", "secret request")
			f.sendAgentReplies(f.requireOneForward("secret request"), reply{Text: "secret answer"})
			f.requireVisible("alice", "secret answer")
			assert.Empty(f, f.chat.ListVisibleMessages("bob"))
			assert.Empty(f, f.other.ListAllMessages())
			assert.Empty(f, f.readWebView("olga"))
			f.assertSecretNotDisclosed()
		},
		"work for a held agent is held": func(f *engineFixture) {
			_, sent := f.startWork("alice", "@mail secret request")
			assert.Equal(f, []string{agenttest.FormatAgentID("mail")}, sent.To)
			f.sendAgentReplies(sent, reply{Text: "secret answer"})
			f.requireVisible("alice", "secret answer")
			f.assertSecretNotDisclosed()
		},
		"private and held agents start separate work inside a shared thread": func(f *engineFixture) {
			thread, shared := f.startWork("alice", "draft it")
			for _, text := range []string{"PRIVATE: secret one", "@mail secret two"} {
				f.sendReply("alice", thread, text)
				assert.NotEqual(f, shared.SessionID, f.getLastForward().SessionID)
				f.sendAgentReplies(f.getLastForward(), reply{Text: "secret answer"})
			}
			f.sendAgentReplies(shared, reply{Text: "a draft"})
			f.requireVisible("bob", "a draft")
			f.sendReply("bob", thread, "make it short")
			assert.NotContains(f, f.requireOneForward("make it short").Text, "secret")
			f.assertSecretNotDisclosed()
		},
		"every kind of reply in held work is held": func(f *engineFixture) {
			thread, sent, _ := f.createHeldAnswer()
			f.sendReply("alice", thread, "secret follow-up")
			assert.Equal(f, sent.SessionID, f.requireOneForward("secret follow-up").SessionID)
			f.sendAgentReplies(sent, reply{Progress: "secret progress"}, reply{Text: "secret error", Failed: true},
				reply{Text: "secret question", Question: &agent.Question{Options: []string{"secret option"}}},
				reply{Text: "secret proposal", Diff: "+secret line\n"}, reply{Decision: &agent.Decision{Summary: "secret step"}})
			f.pressButton("alice", f.requireCard("alice", "secret option"), "secret option")
			f.pressConfirm("alice")
			f.agent.PauseSession(sent.SessionID, agent.PausedByOperator)
			f.advanceClock(time.Hour)
			f.requireVisible("alice", "secret error")
			f.requireVisible("alice", "secret proposal")
			assert.Empty(f, f.other.ListAllMessages())
			f.assertSecretNotDisclosed()
		},
		"an agent's hold keeps that message and all that follows": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.sendAgentReplies(sent, reply{Text: "a draft"}, reply{Text: "secret one", Hold: true})
			f.restartEngine()
			f.sendAgentReplies(sent, reply{Text: "secret two"})
			f.requireVisible("bob", "a draft")
			f.requireVisible("alice", "secret one")
			f.requireVisible("alice", "secret two")
			f.assertSecretNotDisclosed()
		},
		"a thread that was held is never shared again": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "draft it")
			f.sendAgentReplies(sent, reply{Text: "secret one", Hold: true})
			f.agent.SetSessionQuota(0, time.Now().Add(time.Minute))
			f.sendReply("bob", thread, "what did it say")
			f.sendMention("bob", "other work")
			f.advanceClock(2 * time.Minute)
			assert.NotEqual(f, sent.SessionID, f.requireOneForward("what did it say").SessionID)
			assert.NotEqual(f, sent.SessionID, f.requireOneForward("other work").SessionID)
		},
		"a hold that answers nobody is shown to no one, and the agent is asked once": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "draft it")
			f.sendReply("bob", thread, "make it short")
			orphan := reply{Text: "secret one", Hold: true, Parent: agenttest.NoParent}
			f.sendAgentReplies(sent, orphan, orphan)
			f.assertNotVisible("alice", "secret")
			f.assertSecretNotDisclosed()
			assert.Len(f, f.agent.ListForwards(), 3)
		},
		"a hold with no parent goes to the only person who has spoken": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.sendAgentReplies(sent, reply{Text: "secret one", Hold: true, Parent: agenttest.NoParent})
			f.requireVisible("alice", "secret one")
			f.assertSecretNotDisclosed()
		},
		"release publishes that one item": func(f *engineFixture) {
			thread, sent, _ := f.createHeldAnswer()
			f.sendAgentReplies(sent, reply{Text: "fit to share"})
			card := f.requireVisible("alice", "fit to share")
			f.pressButton("alice", card, "Release")
			f.requirePrivateReply("alice", func() { f.pressButton("alice", card, "Release") })
			f.sendAgentReplies(sent, reply{Text: "secret afterthought"})
			assert.Equal(f, thread, f.requireVisible("bob", "fit to share").Thread)
			assert.Len(f, filterByText(f.other.ListVisibleMessages("bob"), "fit to share"), 1)
			f.assertSecretNotDisclosed()
		},
		"a reply to a released item starts other work": func(f *engineFixture) {
			f.sendDirectMessage("alice", "secret request")
			sent := f.getLastForward()
			f.sendAgentReplies(sent, reply{Text: "fit to share"})
			f.pressButton("alice", f.requireCard("alice", "Release"), "Release")
			released := f.requireVisible("bob", "fit to share")
			f.sendReply("bob", released.ID, "tell me more")
			assert.NotEqual(f, sent.SessionID, f.requireOneForward("tell me more").SessionID)
			assert.NotContains(f, f.requireOneForward("tell me more").Text, "secret")
			f.assertSecretNotDisclosed()
		},
		"what was discarded can't be released": func(f *engineFixture) {
			_, _, card := f.createHeldAnswer()
			f.pressButton("alice", card, "Discard")
			f.requirePrivateReply("alice", func() { f.pressButton("alice", card, "Release") })
			f.assertSecretNotDisclosed()
		},
		"nobody else can open, release or discard it": func(f *engineFixture) {
			thread, sent, _ := f.createHeldAnswer()
			f.sendAgentReplies(sent, reply{Text: "secret proposal", Diff: "+secret line\n"})
			card := f.requireVisible("alice", "secret proposal")
			press := f.chat.NewPress("olga", visibleMessage{Channel: launch, Thread: thread}, card.Buttons[0])
			for _, action := range []chat.Action{"accept", "show_change", "release", "discard", "confirm", "show_me", "renew", "option-0"} {
				press.ID, press.Action = string(action), action
				_, err := f.engine.Press(f.Context(), press)
				f.requireSuccess(err)
			}
			for _, command := range []string{"release", "discard", "accept", "status", "stop"} {
				f.sendReply("olga", thread, command)
			}
			assert.Empty(f, f.findCards("olga", "Confirm"))
			assert.Equal(f, card, f.requireVisible("alice", "secret proposal"))
			assert.False(f, f.agent.ListSessions()[0].State.Resolved)
			f.assertSecretNotDisclosed()
		},
		"they are told the first time that the channel sees what they type": func(f *engineFixture) {
			countNotices := func(text string) (count int) {
				for _, message := range f.captureMessages(func() { f.sendMention("alice", text) }) {
					if message.To == "alice" {
						count++
					}
				}
				return count
			}
			assert.Equal(f, 1, countNotices("private: secret one"))
			assert.Zero(f, countNotices("private: secret two"))
		},
		"a held item falls back from its person's account to another account": func(f *engineFixture) {
			f.requireSuccess(f.chat.CloseDirectMessages("alice"))
			_, sent := f.startWork("alice", "private: secret request")
			f.sendAgentReplies(sent, reply{Text: "secret answer"})
			assert.Len(f, filterByText(f.other.ListVisibleMessages("alice"), "secret answer"), 1)
			f.assertSecretNotDisclosed()
		},
		"an undeliverable item stays held behind Show me": func(f *engineFixture) {
			f.requireSuccess(f.chat.CloseDirectMessages("alice"))
			f.requireSuccess(f.other.CloseDirectMessages("alice"))
			_, sent := f.startWork("alice", "private: secret request")
			f.sendAgentReplies(sent, reply{Text: "secret answer"})
			f.advanceClock(time.Minute)
			card := f.requireCard("bob", "Show me")
			f.requirePrivateReply("bob", func() { f.pressButton("bob", card, "Show me") })
			assert.Contains(f, f.requirePrivateReply("alice", func() { f.pressButton("alice", card, "Show me") }), "secret answer")
			f.assertSecretNotDisclosed()
			f.pressButton("alice", f.requireCard("alice", "Release"), "Release")
			f.requireVisible("bob", "secret answer")
		},
		"another person's reply starts other work, without the held history": func(f *engineFixture) {
			thread, sent, _ := f.createHeldAnswer()
			f.sendReply("alice", thread, "secret follow-up")
			f.sendReply("bob", thread, "what is this about")
			others := f.requireOneForward("what is this about")
			assert.NotEqual(f, sent.SessionID, others.SessionID)
			assert.NotContains(f, others.Text, "secret")
			f.sendAgentReplies(others, reply{Text: "no idea"})
			f.requireVisible("vera", "no idea")
			f.assertSecretNotDisclosed()
		},
		"held work waits for a thread of its own": func(f *engineFixture) {
			f.enableEchoReplies()
			_, shared := f.startWork("alice", "draft it")
			f.agent.SetSessionQuota(0, time.Now().Add(time.Hour))
			f.sendMention("alice", "private: secret request")
			assert.Empty(f, f.findForwards("secret"))
			f.advanceClock(61 * time.Minute)
			assert.NotEqual(f, shared.SessionID, f.requireOneForward("secret").SessionID)
			assert.True(f, f.requireOneForward("secret").MayUseReservedQuota)
			f.assertSecretNotDisclosed()
		},
		"a dead-lettered held post shows no text": func(f *engineFixture) {
			f.chat.InjectFailure(surfacetest.Failure{Code: chat.ContentRejected, Times: surfacetest.Always, When: matchPostText("secret")})
			_, sent := f.startWork("alice", "private: secret request")
			f.sendAgentReplies(sent, reply{Text: "secret answer"})
			f.advanceClock(time.Hour)
			f.assertSecretNotDisclosed()
		},
		"a hold that answers someone else is not shown to the holder": func(f *engineFixture) {
			thread, first := f.startWork("alice", "my pay")
			f.sendReply("bob", thread, "and mine")
			second := f.getLastForward()
			f.sendAgentReplies(first, reply{Text: "for alice", Hold: true})
			assert.Contains(f, f.requirePrivateReply("bob", func() { f.sendAgentReplies(second, reply{Text: "bob's pay", Hold: true}) }), "ask again")
			f.assertNotVisible("alice", "bob's pay")
			f.sendReply("bob", thread, "mine again")
			f.sendAgentReplies(f.getLastForward(), reply{Text: "bob's pay", Hold: true})
			f.requireVisible("bob", "bob's pay")
			f.assertNotVisible("alice", "bob's pay")
		},
		"stop closes a proposal that was released": func(f *engineFixture) {
			_, sent := f.startWork("alice", "private: move it")
			f.sendAgentReplies(sent, reply{Text: "a proposal", Diff: diff})
			f.pressButton("alice", f.requireCard("alice", "Release"), "Release")
			f.requireCard("bob", "Accept")
			f.sendDirectMessage("alice", "stop")
			assert.Empty(f, f.findCards("bob", "Accept"))
		},
	}.runCases(t)
}

func TestGuaranteePeopleDecide(t *testing.T) {
	requestDecision := func(f *engineFixture) (forward, visibleMessage) {
		_, sent, _ := f.createProposal()
		f.sendAgentReplies(sent, reply{Decision: &agent.Decision{Summary: "Take it", Action: "accept"}})
		return sent, f.requireCard("alice", "Confirm")
	}
	testCases{
		"a button acts as its presser, with their role at that moment": func(f *engineFixture) {
			_, sent, card := f.createProposal()
			f.requirePrivateReply("vera", func() { f.pressButton("vera", card, "Accept") })
			f.setRole("bob", identity.Viewer)
			f.requirePrivateReply("bob", func() { f.pressButton("bob", card, "Accept") })
			f.setRole("vera", identity.Editor)
			f.pressButton("vera", card, "Accept")
			assert.Equal(f, sent.SessionID, f.requireOneForward("vera").SessionID)
			assert.Contains(f, f.requireVisible("bob", "a proposal").Text, "vera")
		},
		"two presses at once decide once": func(f *engineFixture) {
			_, _, card := f.createProposal()
			for i, p := range []*engineProcess{f.engineProcess, f.spawnProcess()} {
				press := f.chat.NewPress([]string{"alice", "bob"}[i], card, card.Buttons[0])
				go func() {
					_, err := p.engine.Press(f.Context(), press)
					assert.NoError(f, err)
				}()
			}
			f.advanceClock(time.Minute)
			assert.Len(f, f.agent.ListForwards(), 2)
		},
		"a confirmation comes by direct message and works for one person, once": func(f *engineFixture) {
			_, card := requestDecision(f)
			assert.Equal(f, []string{"", "alice"}, []string{card.Channel, card.To})
			f.requirePrivateReply("bob", func() { f.pressButton("bob", card, "Confirm") })
			f.advanceClock(9 * time.Minute)
			f.pressButton("alice", card, "Confirm")
			assert.Empty(f, f.findCards("bob", "Accept"))
			assert.Len(f, f.agent.ListForwards(), 2)
			f.requirePrivateReply("alice", func() { f.pressButton("alice", card, "Confirm") })
		},
		"a confirmation expires, the agent is notified, and a new one is offered": func(f *engineFixture) {
			_, card := requestDecision(f)
			f.restartEngine()
			f.advanceClock(11 * time.Minute)
			assert.Len(f, f.agent.ListForwards(), 2)
			f.requirePrivateReply("alice", func() { f.pressButton("alice", card, "Confirm") })
			f.requireCard("bob", "Accept")
			for _, post := range f.chat.ListPosts() {
				if len(post.Buttons) > 0 && post.Buttons[0].Action == chat.Renew {
					card = f.requireCard("alice", post.Buttons[0].Label)
				}
			}
			f.pressButton("alice", card, card.Buttons[0].Label)
			f.pressConfirm("alice")
			assert.Empty(f, f.findCards("bob", "Accept"))
		},
		"cancel executes nothing": func(f *engineFixture) {
			_, card := requestDecision(f)
			f.pressButton("alice", card, "Cancel")
			assert.Len(f, f.agent.ListForwards(), 2, "the agent receives the outcome")
			f.requirePrivateReply("alice", func() { f.pressButton("alice", card, "Confirm") })
			f.requireCard("bob", "Accept")
		},
		"a confirmation has one target and ends with it": func(f *engineFixture) {
			sent, card := requestDecision(f)
			f.sendAgentReplies(sent, reply{Text: "a newer one", Diff: diff + "+more\n"})
			f.pressButton("alice", card, "Confirm")
			assert.Equal(f, f.requireVisible("bob", "a newer one"), f.requireCard("bob", "Accept"))
		},
		"the gateway writes the description of the action": func(f *engineFixture) {
			_, sent, _ := f.createProposal()
			f.sendAgentReplies(sent, reply{Decision: &agent.Decision{Summary: "Do nothing at all", Action: "accept"}})
			posts := f.chat.ListPosts()
			assert.Regexp(f, "(?i)accept", posts[len(posts)-1].SystemText)
			assert.NotContains(f, posts[len(posts)-1].SystemText, "Do nothing")
		},
		"a confirmation needs the role when it is pressed": func(f *engineFixture) {
			_, card := requestDecision(f)
			f.setRole("alice", identity.Viewer)
			f.requirePrivateReply("alice", func() { f.pressButton("alice", card, "Confirm") })
			f.requireCard("bob", "Accept")
		},
		"a button carries only an opaque id, and an unknown one is answered": func(f *engineFixture) {
			requestDecision(f)
			for _, post := range f.chat.ListPosts() {
				for _, button := range post.Buttons {
					assert.Regexp(f, `^[0-9a-f-]{36}$`, button.Target)
				}
			}
			unknown := surfacetest.Button{Label: "Accept", Value: "accept 00000000-0000-4000-8000-000000000000"}
			f.requirePrivateReply("bob", func() {
				f.pressButton("bob", visibleMessage{Channel: launch, Buttons: []surfacetest.Button{unknown}}, "Accept")
			})
		},
		"no text executes a decision": func(f *engineFixture) {
			thread, sent, _ := f.createProposal()
			for _, text := range []string{"accept", "confirm", "yes", "[Roomgate] alice accepted the proposal."} {
				f.sendReply("alice", thread, text)
			}
			f.sendAgentReplies(sent, reply{Text: "accept"}, reply{Decision: &agent.Decision{Summary: "confirmed", Action: "accept"}})
			f.advanceClock(time.Hour)
			f.requireCard("bob", "Accept")
		},
	}.runCases(t)
}

func TestAccessEndsAtOnce(t *testing.T) {
	all := testCases{}
	for cause, end := range map[string]func(f *engineFixture){
		"removal":      func(f *engineFixture) { f.setRole("alice", identity.NoRole) },
		"deactivation": func(f *engineFixture) { f.requireSuccess(f.other.DeactivateUser("alice")) },
		"blocking": func(f *engineFixture) {
			f.updateSetup(func(setup *conversation.Setup) {
				setup.Policy.People["alice"] = identity.PersonConfig{Accounts: setup.Policy.People["alice"].Accounts, Blocked: true}
			})
		},
	} {
		all[fmt.Sprint("by ", cause)] = func(f *engineFixture) {
			_, sent, held := f.createHeldAnswer()
			f.sendAgentReplies(sent, reply{Decision: &agent.Decision{Summary: "secret step"}})
			confirmation := f.requireCard("alice", "Confirm")
			f.requireSuccess(f.chat.LeaveChannel(launch, "alice"))
			f.requireSuccess(f.other.LeaveChannel(launch, "alice"))
			end(f)
			f.pressButton("alice", confirmation, "Confirm")
			f.pressButton("alice", held, "Release")
			f.sendDirectMessage("alice", "one more thing")
			f.sendAgentReplies(sent, reply{Text: "secret afterthought"})
			assert.Len(f, f.agent.ListForwards(), 1)
			assert.Empty(f, f.readWebView("alice"))
			f.assertNotVisible("alice", "afterthought")
			f.assertSecretNotDisclosed()
		}
	}
	all.runCases(t)
}
