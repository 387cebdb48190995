package conversation_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func TestGuaranteeShownOnlyToAuthorizedAudience(t *testing.T) {
	allMembers := []string{"alice", "bob", "olga", "vera"}
	assertPausedBy := func(audience chat.Audience, prepare func(f *engineFixture)) func(*engineFixture) {
		return func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			prepare(f)
			f.chat.SetAudience(launch, audience)
			f.requireSuccess(f.engine.RecheckAudience(f.Context(), "chat", launch))
			f.sendAgentReplies(sent, reply{Text: "the plan"})
			assert.Empty(f, filterByText(f.chat.ListAllMessages(), "the plan"))
			assert.Len(f, f.getRoomStatus().Pauses, 1)
		}
	}
	assertPausedByJoinOf := func(status identity.AccountStatus) func(*engineFixture) {
		return assertPausedBy(chat.Audience{Visibility: chat.VisibilityMembers, Members: []string{"alice", "sam"}},
			func(f *engineFixture) { f.chat.AddUser("sam", status) })
	}
	testCases{
		"a public channel stops a private room":           assertPausedBy(chat.Audience{Visibility: chat.VisibilityTeam, Members: allMembers}, func(*engineFixture) {}),
		"a shared channel stops any room":                 assertPausedBy(chat.Audience{Visibility: chat.VisibilityExternal, Members: allMembers}, func(*engineFixture) {}),
		"an unknown visibility stops the room":            assertPausedBy(chat.Audience{Members: allMembers}, func(*engineFixture) {}),
		"a guest counts against the audience":             assertPausedByJoinOf(identity.Guest),
		"an external account counts against the audience": assertPausedByJoinOf(identity.External),
		"a surface pauses, reports the reason once, and catches up": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "draft it")
			f.requireSuccess(f.chat.JoinChannel(launch, "nina"))
			f.sendAgentReplies(sent, reply{Text: "the plan"})
			f.sendMention("bob", "other work")
			f.restartEngine()
			f.advanceClock(time.Hour)
			assert.Empty(f, f.findForwards("other work"))
			assert.Len(f, f.chat.ListVisibleMessages("nina"), 1)
			f.assertNotVisible("nina", "the plan")
			f.assertNotVisible("nina", "draft it")
			assert.Len(f, filterByText(f.other.ListVisibleMessages("bob"), "the plan"), 1, "other surfaces carry on")
			pause := f.engine.CheckAudience(f.Context(), "chat:launch")
			require.NotNil(f, pause)
			require.Len(f, pause.UnauthorizedViewers, 1)
			assert.Equal(f, "nina", pause.UnauthorizedViewers[0].Name)

			assert.Len(f, f.captureMessages(func() { f.requireSuccess(f.chat.LeaveChannel(launch, "nina")) }), 2, "it says so, and posts what waited")
			assert.Equal(f, thread, f.requireVisible("alice", "the plan").Thread)
			f.requireOneForward("other work")
			assert.Empty(f, f.getRoomStatus().Pauses)
		},
		"an unreadable audience pauses the surface, with a notice after five minutes": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(surfacetest.Failure{Method: "GetAudience", Code: chat.Unavailable, Times: surfacetest.Always})
			f.requireSuccess(f.engine.RecheckAudience(f.Context(), "chat", launch))
			f.sendAgentReplies(sent, reply{Text: "the plan"})
			f.advanceClock(4 * time.Minute)
			assert.Empty(f, f.chat.ListVisibleMessages("bob"))
			f.advanceClock(3 * time.Minute)
			assert.Len(f, f.chat.ListVisibleMessages("bob"), 1)
			assert.Empty(f, filterByText(f.chat.ListAllMessages(), "the plan"))
			f.chat.ClearFailures()
			f.advanceClock(6 * time.Minute)
			f.requireVisible("bob", "the plan")
		},
		"a check is valid for five minutes, then refreshed before a post": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			checks := f.chat.GetCallCounts()["GetAudience"]
			f.advanceClock(4 * time.Minute)
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			f.chat.AddChannel(launch, true, "alice", "nina")
			f.advanceClock(61 * time.Second)
			assert.Equal(f, checks, f.chat.GetCallCounts()["GetAudience"])
			f.sendAgentReplies(sent, reply{Text: "the plan"})
			f.assertNotVisible("nina", "the plan")
		},
		"an expired check is refreshed before a forward": func(f *engineFixture) {
			f.startWork("alice", "draft it")
			f.chat.AddChannel(launch, true, "alice", "nina")
			f.advanceClock(301 * time.Second)
			f.sendMention("alice", "other work")
			assert.Empty(f, f.findForwards("other work"))
		},
		"a paused surface is retried with no event": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.requireSuccess(f.chat.JoinChannel(launch, "nina"))
			f.sendAgentReplies(sent, reply{Text: "the plan"})
			f.chat.AddChannel(launch, true, allMembers...)
			f.advanceClock(6 * time.Minute)
			f.requireVisible("bob", "the plan")
		},
		"the audience is checked after a reconnection": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.engine.MarkDisconnected("chat")
			f.chat.AddChannel(launch, true, "alice", "nina")
			f.engine.MarkConnected("chat")
			f.sendAgentReplies(sent, reply{Text: "the plan"})
			f.assertNotVisible("nina", "the plan")
		},
		"the audience is checked after a config change": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.setRole("bob", identity.NoRole)
			f.sendAgentReplies(sent, reply{Text: "the plan"})
			f.assertNotVisible("bob", "the plan")
			f.setRole("bob", identity.Viewer)
			f.requireVisible("bob", "the plan")
		},
		"an event counts whichever process received it": func(f *engineFixture) {
			for _, p := range []*engineProcess{f.engineProcess, f.spawnProcess()} {
				f.routeEventsTo(p)
				_, sent := f.startWork("alice", "draft it")
				f.requireSuccess(f.chat.JoinChannel(launch, "nina"))
				f.sendAgentReplies(sent, reply{Text: "the plan for " + sent.SessionID})
				f.assertNotVisible("nina", "the plan for "+sent.SessionID)
				f.requireSuccess(f.chat.LeaveChannel(launch, "nina"))
				f.requireVisible("bob", "the plan for "+sent.SessionID)
			}
		},
		"a post that waited is checked again before it is sent": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.chat.InjectFailure(surfacetest.Failure{Code: chat.Unavailable})
			f.sendAgentReplies(sent, reply{Text: "the plan"})
			f.requireSuccess(f.chat.JoinChannel(launch, "nina"))
			f.advanceClock(time.Hour)
			f.assertNotVisible("nina", "the plan")
		},
		"a card is not edited while the room is paused": func(f *engineFixture) {
			_, sent := f.startWork("alice", "draft it")
			f.sendAgentReplies(sent, reply{Progress: "reading"})
			f.advanceClock(time.Minute)
			f.requireSuccess(f.chat.JoinChannel(launch, "nina"))
			f.sendAgentReplies(sent, reply{Progress: "the plan"})
			f.advanceClock(time.Minute)
			f.assertNotVisible("nina", "the plan")
		},
		"bots and exempt users are not in the audience, and messages from bots are ignored": func(f *engineFixture) {
			f.chat.AddUser("robot", identity.Bot)
			f.chat.SetAudience(launch, chat.Audience{Visibility: chat.VisibilityMembers, Members: []string{"alice", "robot"}, ExemptUsers: []string{"nina"}})
			f.requireSuccess(f.engine.RecheckAudience(f.Context(), "chat", ""))
			assert.Empty(f, f.captureMessages(func() { f.sendMention("robot", "beep") }))
			f.startWork("alice", "draft it")
			assert.Empty(f, f.findForwards("beep"))
		},
		"a guest is refused in a team room": func(f *engineFixture) {
			f.addHelpdesk()
			f.chat.AddUser("sam", identity.Guest)
			f.requirePrivateReply("sam", func() { f.sendMessage(userMessage{User: "sam", Channel: "helpdesk", Text: "let me in", Mention: true}) })
			f.requirePrivateReply("sam", func() { f.sendDirectMessage("sam", "let me in") })
		},
		"a guest whom the config names is a member of that room alone": func(f *engineFixture) {
			f.addHelpdesk()
			f.chat.AddUser("sam", identity.Guest)
			f.updateSetup(func(setup *conversation.Setup) {
				setup.Policy.People["sam"] = identity.PersonConfig{Accounts: []identity.Account{"chat:sam"}}
				setup.Policy.Rooms[launch].Members["sam"] = identity.Editor
			})
			f.requireSuccess(f.chat.JoinChannel(launch, "sam"))
			f.startWork("sam", "draft it")
			f.requirePrivateReply("sam", func() { f.sendMessage(userMessage{User: "sam", Channel: "helpdesk", Text: "let me in", Mention: true}) })
		},
		"a new surface starts at the feed's end": func(f *engineFixture) {
			f.enableEchoReplies()
			thread, _ := f.startWork("alice", "old request")
			f.chat.AddChannel("annex", true, "alice")
			f.updateSetup(func(setup *conversation.Setup) {
				setup.Rooms[0].Surfaces = []chat.SurfaceKey{"chat:launch", "chat:annex"}
			})
			f.sendReply("alice", thread, "a follow-up")
			f.sendMention("alice", "new request")
			var annex string
			for _, post := range f.chat.ListPosts() {
				if post.Destination.Channel == "annex" {
					annex += post.Title + post.SystemText + post.Text
				}
			}
			assert.Contains(f, annex, "answer to new request")
			assert.NotContains(f, annex, "old request")
		},
		"opening a room to the team does not open what was written before": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "old request")
			f.sendAgentReplies(sent, reply{Text: "old answer"})
			f.chat.AddChannel("open", false, "nina")
			f.updateSetup(func(setup *conversation.Setup) {
				setup.Policy.People["nina"] = identity.PersonConfig{Accounts: []identity.Account{"chat:nina"}}
				setup.Policy.Rooms[launch] = identity.Access{Members: setup.Policy.Rooms[launch].Members, TeamRole: identity.Editor}
				setup.Rooms[0].Surfaces = []chat.SurfaceKey{"chat:launch", "chat:open", "page:launch"}
			})
			f.sendAgentReplies(sent, reply{Text: "old afterthought"})
			f.agent.SetSessionQuota(0, time.Now().Add(time.Minute))
			f.sendMessage(userMessage{User: "nina", Channel: "open", Text: "new request", Mention: true})
			f.advanceClock(2 * time.Minute)
			assert.NotEqual(f, sent.SessionID, f.requireOneForward("new request").SessionID, "the private session is closed")
			f.receiveMessage(chat.Message{App: "page", Channel: launch, ID: "1", Thread: "chat:launch/" + thread, Account: "person:alice", Text: "a follow-up"})
			assert.NotEqual(f, f.requireOneForward("new request").SessionID, f.requireOneForward("a follow-up").SessionID)
			assert.Contains(f, f.readWebView("nina"), "new request")
			for _, old := range []string{"old request", "old answer", "old afterthought"} {
				f.assertNotVisible("nina", old)
			}
			assert.Contains(f, f.readWebView("bob"), "old answer")
		},
		"work that began in a team room is private while its room is": func(f *engineFixture) {
			setTeamRole := func(role identity.Role) {
				f.chat.AddChannel(launch, role == identity.NoRole, "alice", "bob", "olga", "vera")
				f.updateSetup(func(setup *conversation.Setup) {
					setup.Policy.People["nina"] = identity.PersonConfig{Accounts: []identity.Account{"chat:nina"}}
					setup.Policy.Rooms[launch] = identity.Access{Members: setup.Policy.Rooms[launch].Members, TeamRole: role}
				})
			}
			setTeamRole(identity.Editor)
			f.sendMention("nina", "help")
			thread, sent := f.startWork("alice", "open request")
			setTeamRole(identity.NoRole)
			f.sendAgentReplies(sent, reply{Text: "closed answer", Diff: diff})
			f.sendReply("alice", thread, "closed follow-up")
			closed := f.getLastForward()
			setTeamRole(identity.Editor)
			assert.Contains(f, f.readWebView("nina"), "open request")
			assert.NotContains(f, f.readWebView("nina"), "closed")
			f.sendReply("alice", thread, "open again")
			assert.NotEqual(f, closed.SessionID, f.getLastForward().SessionID)
			assert.NotContains(f, f.getLastForward().Text, "closed")
		},
	}.runCases(t)
}

func TestMembersFrom(t *testing.T) {
	addHiringRoom := func(f *engineFixture, members ...string) {
		f.chat.AddChannel("hiring", true, members...)
		f.addRoom("hiring", identity.Access{MembersFrom: "chat:hiring"})
	}
	getRole := func(f *engineFixture, user string) identity.Role {
		return f.engine.GetRole(identity.NewAccount("chat", user), "hiring")
	}
	sendRequest := func(f *engineFixture, user, text string) {
		f.sendMessage(userMessage{User: user, Channel: "hiring", Text: text, Mention: true})
	}
	testCases{
		"the channel's full members are editors until they leave": func(f *engineFixture) {
			addHiringRoom(f, "alice")
			f.requireSuccess(f.chat.JoinChannel("hiring", "nina"))
			sendRequest(f, "nina", "screen them")
			assert.Contains(f, strings.SplitN(f.requireOneForward("screen them").Text, "\n", 2)[0], "editor")
			f.requireSuccess(f.chat.LeaveChannel("hiring", "nina"))
			assert.Equal(f, identity.NoRole, getRole(f, "nina"))
		},
		"a guest in the channel gains nothing": func(f *engineFixture) {
			f.chat.AddUser("sam", identity.Guest)
			addHiringRoom(f, "alice", "sam")
			sendRequest(f, "sam", "screen them")
			assert.Empty(f, f.agent.ListForwards())
			assert.Equal(f, identity.NoRole, getRole(f, "sam"))
		},
		"nobody new is granted while the channel is public": func(f *engineFixture) {
			addHiringRoom(f, "alice")
			sendRequest(f, "alice", "screen them")
			f.chat.AddChannel("hiring", false, "alice")
			f.requireSuccess(f.chat.JoinChannel("hiring", "nina"))
			assert.Equal(f, identity.NoRole, getRole(f, "nina"))
			assert.Equal(f, identity.Editor, getRole(f, "alice"))
		},
		"every process knows the members": func(f *engineFixture) {
			addHiringRoom(f, "alice")
			first, second := f.engineProcess, f.spawnProcess()
			f.requireSuccess(f.chat.JoinChannel("hiring", "nina"))
			for _, p := range []*engineProcess{first, second} {
				p.engine.GetPerson(f.Context(), "chat:nina")
				assert.Equal(f, identity.Editor, p.engine.GetRole("chat:nina", "hiring"))
			}
		},
		"nobody loses the room when an open channel lists no members": func(f *engineFixture) {
			addHiringRoom(f, "alice")
			sendRequest(f, "alice", "screen them")
			f.chat.SetAudience("hiring", chat.Audience{Visibility: chat.VisibilityTeam})
			f.requireSuccess(f.engine.RecheckAudience(f.Context(), "chat", "hiring"))
			assert.Equal(f, identity.Editor, getRole(f, "alice"))
		},
	}.runCases(t)
}

func TestMirroring(t *testing.T) {
	testCases{
		"work is one thread on each surface, and a reply in any joins it": func(f *engineFixture) {
			thread, sent := f.startWork("alice", "draft it")
			f.sendAgentReplies(sent, reply{Text: "a draft"})
			mirrored := f.other.ListVisibleMessages("bob")
			require.Len(f, mirrored, 2)
			assert.Contains(f, mirrored[0].Text, "alice")
			assert.Contains(f, mirrored[0].Text, "draft it")
			assert.Equal(f, mirrored[0].ID, mirrored[1].Thread)
			assert.Empty(f, filterByText(f.chat.ListAllMessages(), "draft it"), "nothing is mirrored back to where it was said")

			f.restartEngine()
			_, err := f.other.SendMessage(f.Context(), userMessage{User: "bob", Channel: launch, Thread: mirrored[0].ID, Text: "make it short"})
			f.requireSuccess(err)
			assert.Equal(f, sent.SessionID, f.requireOneForward("make it short").SessionID)
			assert.Equal(f, thread, f.requireVisible("alice", "make it short").Thread)
			assert.Contains(f, f.readWebView("vera"), "make it short")
		},
		"a decision closes the card everywhere": func(f *engineFixture) {
			_, _, card := f.createProposal()
			f.pressButton("bob", card, "Accept")
			mirrored := filterByText(f.other.ListVisibleMessages("vera"), "a proposal")
			require.Len(f, mirrored, 1)
			_, open := mirrored[0].FindButton("Accept")
			assert.False(f, open)
			assert.Contains(f, mirrored[0].Text, "bob")
		},
		"rooms are kept apart": func(f *engineFixture) {
			f.addHelpdesk()
			f.enableEchoReplies()
			f.sendMention("alice", "the launch date")
			f.sendMessage(userMessage{User: "nina", Channel: "helpdesk", Text: "my password", Mention: true})
			f.assertNotVisible("nina", "the launch date")
			assert.Empty(f, filterByText(f.other.ListAllMessages(), "my password"))
			assert.NotEqual(f, f.requireOneForward("the launch date").SessionID, f.requireOneForward("my password").SessionID)
		},
	}.runCases(t)
}
