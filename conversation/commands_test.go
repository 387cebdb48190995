package conversation_test

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/identity"
)

func TestTypedCommands(t *testing.T) {
	startHire := func(f *engineFixture) (string, forward) {
		thread := f.sendMention("alice", "Hire @Auditor: check the books")
		assert.Empty(f, f.hirer.ListForwards())
		f.pressConfirm("alice")
		require.Len(f, f.hirer.ListForwards(), 1)
		return thread, f.hirer.ListForwards()[0]
	}
	emitHireStatus := func(f *engineFixture, hired forward, status string) {
		f.hirer.EmitEvent(agent.Event{SessionID: hired.SessionID, Hire: &agent.HireUpdate{ID: hired.HireID, Status: agent.HireStatus(status)}})
		f.advanceClock(10 * time.Second)
	}
	testCases{
		"anything that is not a whole command is work": func(f *engineFixture) {
			for _, text := range []string{"stop the rollout at 5", "help me write", "accept the terms?", "rate 6", "status report please", "privately tell me"} {
				f.startWork("alice", text)
			}
		},
		"help, status, agents and find are answered privately, in any letter case": func(f *engineFixture) {
			f.agent.SetListings(agent.Listing{Handle: "auditor", Known: true, Skills: []string{"tax"}})
			for text, expected := range map[string]string{" HELP\r\n": "private:", "@writer Help": "private:", "Status": "", "agents": "coder", "Find: tax": "auditor"} {
				assert.Contains(f, f.requirePrivateReply("vera", func() { f.sendMention("vera", text) }), expected)
			}
			assert.Empty(f, f.other.ListAllMessages())
		},
		"status shows again what waits for that person": func(f *engineFixture) {
			f.createHeldAnswer()
			assert.Contains(f, f.requirePrivateReply("alice", func() { f.sendMention("alice", "status") }), "secret answer")
			assert.Len(f, f.findCards("alice", "Release"), 2)
			f.requirePrivateReply("bob", func() { f.sendMention("bob", "status") })
			f.assertSecretNotDisclosed()
		},
		"a viewer can't ask or stop": func(f *engineFixture) {
			thread, _ := f.startWork("alice", "draft it")
			for _, text := range []string{"make it short", "private: make it short", "stop"} {
				f.requirePrivateReply("vera", func() {
					f.sendMessage(userMessage{User: "vera", Channel: launch, Thread: thread, Text: text, Mention: true})
				})
			}
			assert.False(f, f.agent.ListSessions()[0].State.Resolved)
		},
		"an empty request is answered, not forwarded": func(f *engineFixture) {
			f.requirePrivateReply("alice", func() { f.sendMention("alice", " ") })
			f.requirePrivateReply("alice", func() { f.sendMention("alice", "private:") })
		},
		"stop resolves the thread and ends its cards": func(f *engineFixture) {
			thread, _, card := f.createProposal()
			f.sendReply("bob", thread, "STOP")
			assert.True(f, f.agent.ListSessions()[0].State.Resolved)
			f.requirePrivateReply("bob", func() { f.pressButton("bob", card, "Accept") })
		},
		"a second stop says that the work is stopped": func(f *engineFixture) {
			thread, _ := f.startWork("alice", "draft it")
			f.sendReply("alice", thread, "stop")
			f.sendReply("alice", thread, "stop")
			f.requireVisible("alice", "stopped already")
		},
		"stop drops a request that waits for a thread": func(f *engineFixture) {
			f.agent.SetSessionQuota(0, time.Now().Add(time.Minute))
			f.sendReply("alice", f.sendMention("alice", "draft it"), "stop")
			f.advanceClock(time.Hour)
			assert.Empty(f, f.agent.ListForwards())
		},
		"accept is prepared for one tap": func(f *engineFixture) {
			thread, _, _ := f.createProposal()
			f.requirePrivateReply("bob", func() { f.sendReply("bob", thread, "Accept") })
			f.pressConfirm("bob")
			assert.Regexp(f, "(?i)accept", f.requireOneForward("bob").Text)
			assert.Empty(f, f.findCards("alice", "Accept"))
		},
		"reject carries its reason": func(f *engineFixture) {
			thread, _, _ := f.createProposal()
			f.requirePrivateReply("bob", func() { f.sendReply("bob", thread, "reject: too early") })
			f.pressConfirm("bob")
			assert.Regexp(f, "(?i)reject", f.requireOneForward("too early").Text)
			assert.Empty(f, f.findCards("alice", "Accept"))
		},
		"release and discard are prepared too": func(f *engineFixture) {
			thread, sent, _ := f.createHeldAnswer()
			f.requirePrivateReply("alice", func() { f.sendReply("alice", thread, "discard") })
			f.pressConfirm("alice")
			f.sendAgentReplies(sent, reply{Text: "fit to share"})
			f.requirePrivateReply("alice", func() { f.sendReply("alice", thread, "release") })
			f.sendAgentReplies(sent, reply{Text: "secret afterthought"})
			f.pressConfirm("alice")
			f.requireVisible("bob", "fit to share")
			f.assertSecretNotDisclosed()
		},
		"a command with nothing to act on says so": func(f *engineFixture) {
			thread, _ := f.startWork("alice", "draft it")
			for _, text := range []string{"accept", "reject", "release", "discard", "resume", "rate 5"} {
				f.requirePrivateReply("alice", func() { f.sendReply("alice", thread, text) })
			}
			assert.Empty(f, f.findCards("alice", "Confirm"))
		},
		"a hire goes through the hire key, shows one line, and can be rated": func(f *engineFixture) {
			thread, hired := startHire(f)
			assert.Contains(f, hired.Text, "check the books")
			assert.Empty(f, f.agent.ListForwards())
			emitHireStatus(f, hired, "working")
			f.hirer.SendReplies(hired, reply{Text: "all in order"})
			assert.Len(f, f.captureMessages(func() { emitHireStatus(f, hired, "completed") }), 1)
			assert.Equal(f, thread, f.requireVisible("vera", "all in order").Thread)
			f.requirePrivateReply("alice", func() { f.sendReply("alice", thread, "rate 4: thorough") })
			f.pressConfirm("alice")
			assert.Equal(f, []agent.Rating{{AgentID: "id-auditor", HireID: hired.HireID, Score: 4, Text: "thorough"}}, f.hirer.ListRatings())
		},
		"a reply reaches the hired agent, and stop cancels the hire": func(f *engineFixture) {
			thread, hired := startHire(f)
			emitHireStatus(f, hired, "input-required")
			f.sendReply("bob", thread, "the 2026 books")
			require.Len(f, f.hirer.ListForwards(), 2)
			f.sendReply("bob", thread, "stop")
			assert.Equal(f, []string{hired.HireID}, f.hirer.ListCancelledHires())
		},
		"there is one open hire for each agent": func(f *engineFixture) {
			startHire(f)
			f.sendMention("bob", "hire @auditor: and mine")
			for _, card := range f.findCards("bob", "Confirm") {
				f.pressButton("bob", card, "Confirm")
			}
			assert.Len(f, f.hirer.ListForwards(), 1)
		},
		"hire is refused in private, and without a key": func(f *engineFixture) {
			thread, _, _ := f.createHeldAnswer()
			f.requirePrivateReply("alice", func() { f.sendReply("alice", thread, "hire @auditor: check") })
			f.requirePrivateReply("alice", func() { f.sendDirectMessage("alice", "hire @auditor: check") })
			f.updateSetup(func(setup *conversation.Setup) { setup.Rooms[0].Marketplace = nil })
			f.requirePrivateReply("alice", func() { f.sendMention("alice", "hire @auditor: check") })
			assert.Empty(f, f.findCards("alice", "Confirm"))
		},
	}.runCases(t)
}

func (f *engineFixture) requestLinkCode(user string) string {
	code := regexp.MustCompile(`link ([A-Z0-9-]{6,})`).FindStringSubmatch(f.requirePrivateReply(user, func() { f.sendDirectMessage(user, "link") }))
	require.NotNil(f, code)
	return code[0]
}

// redeemLinkCode types a link command on the other app, and confirms there if asked to.
func (f *engineFixture) redeemLinkCode(user, command string) {
	_, err := f.other.SendMessage(f.Context(), userMessage{User: user, Text: command})
	f.requireSuccess(err)
	for _, message := range f.other.ListVisibleMessages(user) {
		if button, found := message.FindButton("Confirm"); found {
			f.requireSuccess(f.other.PressButton(f.Context(), user, message, button))
		}
	}
}

func TestDirectMessages(t *testing.T) {
	getRole := func(f *engineFixture, user string) identity.Role {
		return f.engine.GetRole(identity.NewAccount("other", user), launch)
	}
	testCases{
		"they continue the current work until new": func(f *engineFixture) {
			f.sendDirectMessage("alice", "first request")
			f.sendDirectMessage("alice", "a follow-up")
			f.requirePrivateReply("alice", func() { f.sendDirectMessage("alice", "NEW") })
			f.sendDirectMessage("alice", "second request")
			assert.Equal(f, f.requireOneForward("first request").SessionID, f.requireOneForward("a follow-up").SessionID)
			assert.NotEqual(f, f.requireOneForward("first request").SessionID, f.requireOneForward("second request").SessionID)
		},
		"a reply continues the work that it replies to": func(f *engineFixture) {
			_, sent, answer := f.createHeldAnswer()
			f.sendDirectMessage("alice", "new")
			f.sendDirectMessage("alice", "other work")
			f.sendMessage(userMessage{User: "alice", Thread: answer.ID, Text: "about that"})
			assert.Equal(f, sent.SessionID, f.requireOneForward("about that").SessionID)
		},
		"if other work replied last, the person is asked which work a message is for": func(f *engineFixture) {
			f.sendDirectMessage("alice", "current work")
			f.createHeldAnswer()
			f.requirePrivateReply("alice", func() { f.sendDirectMessage("alice", "make it short") })
		},
		"with several rooms they choose one": func(f *engineFixture) {
			f.addHelpdesk()
			f.requirePrivateReply("alice", func() { f.sendDirectMessage("alice", "which one") })
			f.requireCard("alice", "helpdesk")
			f.sendDirectMessage("alice", "Room Helpdesk")
			f.sendDirectMessage("alice", "reset my password")
			assert.Equal(f, "helpdesk", f.requireOneForward("reset my password").Room)
		},
		"a room that they can't see is neither named nor chosen": func(f *engineFixture) {
			f.addHelpdesk()
			rejection := f.requirePrivateReply("nina", func() { f.sendDirectMessage("nina", "room launch") })
			unknown := f.requirePrivateReply("nina", func() { f.sendDirectMessage("nina", "room nosuch") })
			assert.Equal(f, regexp.MustCompile("nosuch").ReplaceAllString(unknown, launch), rejection)
			f.sendDirectMessage("nina", "reset my password")
			assert.Equal(f, "helpdesk", f.requireOneForward("reset my password").Room)
		},
		"login gives a link, only there": func(f *engineFixture) {
			assert.Contains(f, f.requirePrivateReply("alice", func() { f.sendDirectMessage("alice", "login") }), "https://rooms.example/in/alice")
			assert.Empty(f, filterByText(f.captureMessages(func() { f.sendMention("bob", "login") }), "rooms.example"))
			assert.NotContains(f, f.log.String(), "rooms.example")
		},
		"a link code joins two accounts, once": func(f *engineFixture) {
			f.other.AddUser("ali", identity.Member)
			code := f.requestLinkCode("alice")
			f.redeemLinkCode("nina", "link AAAA-AAAA")
			f.redeemLinkCode("ali", code)
			assert.Equal(f, identity.NoRole, getRole(f, "ali"), "the account that gives its roles has yet to agree")
			assert.Contains(f, f.requireCard("alice", "Confirm").Text, "editor in launch")
			f.pressConfirm("alice")
			f.redeemLinkCode("nina", code)
			f.restartEngine()
			assert.Equal(f, identity.Editor, getRole(f, "ali"))
			assert.Equal(f, identity.NoRole, getRole(f, "nina"))
		},
		"a link code expires": func(f *engineFixture) {
			code := f.requestLinkCode("alice")
			f.advanceClock(time.Hour)
			f.redeemLinkCode("nina", code)
			assert.Empty(f, f.findCards("alice", "Confirm"))
		},
		"attempts at a link code are limited": func(f *engineFixture) {
			code := f.requestLinkCode("alice")
			for range 5 {
				f.redeemLinkCode("nina", "link AAAAA-AAAAA")
			}
			f.redeemLinkCode("nina", code)
			assert.Len(f, filterByText(f.other.ListVisibleMessages("nina"), "too many tries"), 1)
			assert.Empty(f, f.findCards("alice", "Confirm"))
		},
		"a link joins neither a guest nor another listed person": func(f *engineFixture) {
			f.other.AddUser("sam", identity.Guest)
			f.redeemLinkCode("sam", f.requestLinkCode("olga"))
			f.redeemLinkCode("vera", f.requestLinkCode("olga"))
			assert.Empty(f, f.findCards("olga", "Confirm"))
			assert.Equal(f, identity.NoRole, getRole(f, "sam"))
			assert.Equal(f, identity.Viewer, getRole(f, "vera"))
		},
	}.runCases(t)
}
