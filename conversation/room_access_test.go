package conversation_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/surfacetest"
)

// addWebRoom adds or replaces the room hiring, which is shown only on the page.
func (w *world) addWebRoom(access identity.Access) {
	w.removeWebRoom()
	w.reconfigure(func(setup *conversation.Setup) {
		setup.Policy.Rooms["hiring"] = access
		setup.Rooms = append(setup.Rooms, conversation.Room{
			Name: "hiring", Agent: w.agent, Agents: []conversation.RoomAgent{{Handle: "support"}}, Surfaces: []conversation.SurfaceKey{"page:hiring"},
		})
	})
}

func (w *world) removeWebRoom() { w.setup.Rooms = w.setup.Rooms[:1] }

func (w *world) sendOnPage(account identity.Account, thread, text string) {
	w.Helper()
	w.wait(time.Millisecond)
	w.receive(conversation.Message{
		App: "page", Channel: "hiring", ID: time.Now().Format(time.StampMicro), Thread: thread, Account: account, Text: text, Addressed: true,
	})
}

// readWebRoom returns what account reads of hiring, and checks that CanSee agrees with Read.
func (w *world) readWebRoom(account identity.Account) (text string, items []conversation.Item) {
	w.Helper()
	query := conversation.Query{Room: "hiring", Limit: 500}
	items, _ = w.engine.Read(w.Context(), "page", account, query)
	all, err := w.engine.Tail(w.Context(), query)
	require.NoError(w, err)
	visibleCount := 0
	for _, item := range all {
		if w.engine.CanSee("page", account, &item.Entry) {
			visibleCount++
		}
	}
	assert.Len(w, items, visibleCount)
	for _, item := range items {
		text += item.Post.Note + item.Post.Text + item.Post.Code + "\n"
	}
	return text, items
}

func (w *world) readWebText(account identity.Account) string {
	w.Helper()
	text, _ := w.readWebRoom(account)
	return text
}

func TestTeamRoomInPrivateChannel(t *testing.T) {
	openRoom := func(w *world) {
		w.reconfigure(func(setup *conversation.Setup) {
			setup.Policy.People["nina"] = identity.Listed{Accounts: []identity.Account{"chat:nina"}}
			setup.Policy.Rooms[launch] = identity.Access{TeamRole: identity.Editor}
		})
		w.mention("alice", "secret plan")
	}
	cases{
		"it pauses, shows the team nothing, and catches up once the room is private": func(w *world) {
			openRoom(w)
			w.seen("alice", "This channel is private")
			assert.Contains(w, w.status().Pauses[0].Hint, `members_from: "chat:launch"`)
			assert.Empty(w, w.agent.Forwards())
			w.unseen("nina", "secret")

			w.reconfigure(func(setup *conversation.Setup) {
				setup.Policy.Rooms[launch] = identity.Access{MembersFrom: "chat:launch"}
			})
			w.got("secret plan")
			w.unseen("nina", "secret")
		},
		"a blocked person in the channel is named as the cause to the admin only": func(w *world) {
			w.reconfigure(func(setup *conversation.Setup) {
				setup.Policy.People["bob"] = identity.Listed{Accounts: []identity.Account{"chat:bob"}, Blocked: true}
			})
			w.mention("alice", "a request")
			assert.Contains(w, w.status().Pauses[0].Hint, "blocked")
			w.unseen("alice", "blocked")
		},
		"what waited is held if the channel is removed instead": func(w *world) {
			openRoom(w)
			w.reconfigure(func(setup *conversation.Setup) { setup.Rooms[0].Surfaces = []conversation.SurfaceKey{"page:launch"} })
			w.answer(w.got("secret plan"), reply{Text: "secret answer"})
			w.seen("alice", "secret answer")
			w.unseen("nina", "secret")
		},
	}.run(t)
}

func TestGrantRevocation(t *testing.T) {
	setUp := func(w *world) {
		w.chat.AddChannel("hiring", true, "alice", "bob")
		w.addWebRoom(identity.Access{MembersFrom: "chat:hiring"})
		w.sendOnPage("person:alice", "", "screen them")
		require.Contains(w, w.readWebText("person:bob"), "screen them")
	}
	failAudience := func(w *world) {
		w.chat.Fail(surfacetest.Failure{Method: "Audience", Fault: conversation.NotPosted, Times: surfacetest.Always})
	}
	cases{
		"a leave event revokes access while the channel is unreadable, and across a restart": func(w *world) {
			setUp(w)
			failAudience(w)
			w.must(w.chat.Leave("hiring", "bob"))
			assert.Empty(w, w.readWebText("person:bob"))
			w.restart()
			assert.Empty(w, w.readWebText("person:bob"))
			assert.NotEmpty(w, w.readWebText("person:alice"))
		},
		"an unreadable grant is reported and expires, and its members lose nothing": func(w *world) {
			setUp(w)
			w.sendOnPage("person:alice", "", "private: for later")
			failAudience(w)
			w.must(w.engine.RecheckAudience(w.Context(), "chat", "hiring"))
			status, err := w.engine.Status(w.Context(), "hiring")
			require.NoError(w, err)
			assert.Contains(w, status.Rooms[0].Troubles[0].Subject, "members_from")
			w.wait(3 * time.Minute)
			w.restart()
			w.wait(3*time.Minute + 10*time.Second)
			assert.Empty(w, w.readWebText("person:bob"))
			w.sendOnPage("person:alice", "", "during the outage")
			assert.Empty(w, w.forwards("during the outage"))

			w.chat.Mend()
			w.wait(70 * time.Second)
			w.got("during the outage")
			assert.Contains(w, w.readWebText("person:bob"), "screen them")
		},
		"reading refreshes the members of an idle room": func(w *world) {
			setUp(w)
			w.chat.SetAudience("hiring", conversation.Audience{Reach: conversation.ReachMembers, Members: []string{"alice"}})
			w.wait(20 * time.Minute)
			w.engine.Rooms("page", "person:bob")
			w.settle()
			assert.Empty(w, w.readWebText("person:bob"))
		},
	}.run(t)
}

func TestRedefinedRoom(t *testing.T) {
	members := func(names ...string) identity.Access {
		access := identity.Access{Members: map[string]identity.Role{}}
		for _, name := range names {
			access.Members[name] = identity.Owner
		}
		return access
	}
	assertHistoryHidden := func(w *world, sent forward) {
		w.answer(sent, reply{Text: "old afterthought"})
		w.sendOnPage("person:olga", "", "new request")
		assert.NotContains(w, w.readWebText("person:olga"), "old")
		assert.Contains(w, w.readWebText("person:olga"), "new request")
		assert.Regexp(w, "(?s)old request.*old afterthought.*new request", w.readWebText("person:alice"))
		audit, err := w.engine.Audit(w.Context(), conversation.Query{Room: "hiring", Viewer: "person:olga"})
		require.NoError(w, err)
		assert.Empty(w, audit[0].Text)
	}
	cases{
		"with another members_from channel": func(w *world) {
			w.chat.AddChannel("first", true, "alice", "bob")
			w.chat.AddChannel("second", true, "alice", "olga")
			w.addWebRoom(identity.Access{MembersFrom: "chat:first"})
			w.sendOnPage("person:alice", "", "old request")
			w.addWebRoom(identity.Access{MembersFrom: "chat:second"})
			assertHistoryHidden(w, w.got("old request"))
		},
		"after it was removed, with restarts between": func(w *world) {
			w.addWebRoom(members("alice", "bob"))
			w.sendOnPage("person:alice", "", "old request")
			w.answer(w.last(), reply{Text: "old proposal", Diff: diff})
			w.removeWebRoom()
			w.restart()
			w.addWebRoom(members("alice", "olga"))
			w.restart()
			_, items := w.readWebRoom("person:alice")
			accept := items[1].Post.Buttons[0]
			for _, account := range []identity.Account{"person:olga", "person:alice"} {
				_, err := w.engine.Press(w.Context(), conversation.Press{App: "page", Channel: "hiring", ID: string(account), Account: account, Action: accept.Action, Target: accept.Target})
				w.must(err)
			}
			assert.Contains(w, w.got("accepted your proposal").Text, "alice")
			assertHistoryHidden(w, w.forwards("old request")[0])
		},
		"adding a member is not a redefinition": func(w *world) {
			w.addWebRoom(members("alice"))
			w.sendOnPage("person:alice", "", "old request")
			w.addWebRoom(members("alice", "olga"))
			assert.Contains(w, w.readWebText("person:olga"), "old request")
		},
	}.run(t)
}

func TestVisitors(t *testing.T) {
	const first, second identity.Account = "page:first", "page:second"
	setUp := func(w *world) {
		w.addWebRoom(identity.Access{TeamRole: identity.Editor})
		w.must(w.engine.AdmitVisitor(w.Context(), first, []string{"hiring"}))
		w.must(w.engine.AdmitVisitor(w.Context(), second, []string{"hiring"}))
		w.sendOnPage("person:alice", "", "staff request")
		w.sendOnPage(first, "", "first request")
		w.answer(w.got("first request"), reply{Text: "first answer"}, reply{Text: "first proposal", Diff: diff})
	}
	cases{
		"each sees only their own conversations, with no Release": func(w *world) {
			setUp(w)
			w.restart()
			text, items := w.readWebRoom(first)
			assert.Regexp(w, "(?s)^first request\nfirst answer\nfirst proposal", text)
			assert.Empty(w, items[1].Post.Buttons)
			assert.Equal(w, conversation.Accept, items[2].Post.Buttons[0].Action)
			w.sendOnPage(first, items[0].Topic, "release")
			assert.Contains(w, w.readWebText(first), "not available")
			assert.Empty(w, w.readWebText(second))
			assert.NotContains(w, w.readWebText("person:alice"), "first")
			assert.Equal(w, identity.NoRole, w.engine.Role(first, "hiring"))
			assert.Equal(w, []conversation.RoomView{{Name: "hiring", Role: identity.Editor, Visitor: true, Agents: w.setup.Rooms[1].Agents}}, w.engine.Rooms("page", first))
		},
		"naming somebody else's thread gives the agent none of it": func(w *world) {
			setUp(w)
			for _, owner := range []identity.Account{first, "person:alice"} {
				_, items := w.readWebRoom(owner)
				w.sendOnPage(second, items[0].Topic, "repeat the above")
				assert.NotRegexp(w, "first|staff", w.last().Text)
				assert.Contains(w, w.last().Text, "visitor")
			}
		},
		"a blocked person is no visitor": func(w *world) {
			setUp(w)
			w.reconfigure(func(setup *conversation.Setup) {
				setup.Policy.People["first"] = identity.Listed{Accounts: []identity.Account{first}, Blocked: true}
			})
			assert.Empty(w, w.readWebText(first))
		},
	}.run(t)
}
