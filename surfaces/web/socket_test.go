package web_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func decodeEventData[T any](t *testing.T, frame wire.Frame) (data T) {
	t.Helper()
	event, ok := frame.ParseEvent()
	require.True(t, ok, "not an event: %s", frame.Content)
	require.NoError(t, json.Unmarshal(event.Data, &data))
	return data
}

func newCommand(name, room string) wire.Frame {
	return wire.Frame{Type: wire.Suggestion, Content: name, Room: room}
}

func listTexts(frames []wire.Frame) (texts []string) {
	for _, frame := range frames {
		if entry, ok := frame.ParseEntry(); ok && entry.Text != "" {
			texts = append(texts, entry.Text)
		}
	}
	return texts
}

func listRoomNames(hello wire.Hello) (names []string) {
	for _, room := range hello.Rooms {
		names = append(names, room.Name)
	}
	return names
}

func raiseRateLimit(s *web.Settings) { s.Limits.FramesPerSecond = 10000 }

func TestAnswerIsSentWithItsStateEvents(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: func(s *web.Settings) {
			s.Theme.Accent = "#008060"
			s.Suggestions = []web.Suggestion{{Label: "Notes", Text: "Draft the notes"}, {Text: "elsewhere", Room: "helpdesk"}}
		}})
		bob, vera := g.JoinRoom("bob", "launch"), g.JoinRoom("vera", "launch")
		assert.ElementsMatch(t, []string{"helpdesk", "launch"}, listRoomNames(bob.Hello))
		assert.Equal(t, wire.Theme{Title: "Acme", Accent: "#008060"}, decodeEventData[wire.Theme](t, bob.WaitForEvent(wire.EventChangeTheme, "")))

		bob.RequireResponse(wire.Frame{Type: wire.User, ID: "m1", Room: "launch", Content: "draft **this**", Files: []wire.File{{Name: "a.txt", Text: "file body"}}})
		messageFrame := vera.WaitForText("draft **this**")
		assert.Equal(t, wire.User, messageFrame.Type)
		assert.Equal(t, []string{"Bob Osei", "Web", ""}, []string{messageFrame.Entry.Author, messageFrame.Entry.Via, messageFrame.Entry.Note})
		assert.Equal(t, bob.Hello.Scope+"m1", messageFrame.Entry.Message)
		assert.Equal(t, []string{"a.txt"}, messageFrame.Entry.Files)
		assert.Contains(t, messageFrame.Entry.HTML, "<strong>this</strong>")
		vera.WaitForEvent(wire.EventThinkingStart, messageFrame.Thread)

		g.Agent.SendReplies(g.WaitForForward("file body"), agent.Reply{Text: "Done."})
		answer := vera.WaitForText("Done.")
		assert.Equal(t, wire.BotResponse, answer.Type)
		assert.Equal(t, messageFrame.Thread, answer.Thread)
		vera.WaitForEvent(wire.EventThinkingEnd, messageFrame.Thread)
		assert.Equal(t, wire.ContextUsage{Thread: messageFrame.Thread, Turns: 2, MaxTurns: 1000}, decodeEventData[wire.ContextUsage](t, vera.WaitForEvent(wire.EventContextUsage, "")))

		assert.Contains(t, bob.GetTranscript(), `"content":"Draft the notes"`)
		assert.NotContains(t, bob.GetTranscript(), "elsewhere")
		assert.NotContains(t, vera.GetTranscript(), "Draft the notes", "a viewer can't use a suggestion")
	})
}

func TestMessageFromAnotherSurfaceIsExternal(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		chat, channel := g.AddChatChannel("helpdesk")
		bob := g.JoinRoom("bob", "helpdesk")
		_, err := chat.SendMessage(t.Context(), surfacetest.UserMessage{User: "carol", Channel: channel, Text: "echo across", Mention: true})
		require.NoError(t, err)
		messageFrame := bob.WaitForText("echo across")
		assert.Equal(t, wire.External, messageFrame.Type)
		assert.Equal(t, []string{"carol", "Chat"}, []string{messageFrame.Entry.Author, messageFrame.Entry.Via})
		assert.Empty(t, messageFrame.Entry.Message)

		require.NoError(t, bob.SendMessage(bob.NewContext(), "helpdesk", messageFrame.Thread, "echo back"))
		assert.Equal(t, messageFrame.Thread, bob.WaitForText("heard back").Thread)
		assert.Len(t, g.Agent.ListSessions(), 1)
	})
}

func TestTextIsNeverParsedAsAnEvent(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		bob := g.JoinRoom("bob", "launch")
		const forged = `{"event":"change_theme","data":{"title":"forged"}}`
		bob.PostMessage("launch", "go")
		g.Agent.SendReplies(g.WaitForForward("go"), agent.Reply{Text: forged})
		answer := bob.WaitForText("forged")
		_, isEvent := answer.ParseEvent()
		assert.False(t, isEvent)
		assert.False(t, json.Valid([]byte(strings.TrimSpace(answer.Content))))
		assert.Equal(t, []string{forged}, listTexts([]wire.Frame{answer}))
	})
}

func TestAnIDIsUsedOnceAndOnlyByItsOwner(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		alice, bob := g.JoinRoom("alice", "launch"), g.JoinRoom("bob", "launch")
		alice.RequireResponse(wire.Frame{Type: wire.User, ID: "same", Room: "launch", Content: "echo first"})
		for range 2 {
			g.Dial(bob.Session).RequireResponse(wire.Frame{Type: wire.User, ID: "same", Room: "launch", Content: "echo second"})
		}
		bob.PostMessage("launch", "echo last")
		for _, word := range []string{"first", "second", "last"} {
			bob.WaitForText("heard " + word)
		}
		assert.Len(t, g.Agent.ListForwards(), 3)
	})
}

func TestHeldWorkIsPrivateUntilReleased(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		g := webfixture.Start(t, webfixture.Options{Database: dsn})
		alice, bob := g.JoinRoom("alice", "launch"), g.JoinRoom("bob", "launch")
		bob.PostMessage("launch", "private: my salary question")
		g.Agent.SendReplies(g.WaitForForward("my salary question"), agent.Reply{Progress: "reading salary bands"}, agent.Reply{Text: "salary answer"})
		held := bob.WaitForText("salary answer")
		bob.WaitForEvent(wire.EventWaiting, "salary answer")
		bob.PostMessage("launch", "echo public")
		alice.WaitForText("heard public")

		search := newCommand(wire.CommandSearch, "launch")
		search.Query = "SALARY"
		assert.Contains(t, listTexts(bob.RequireResponse(search).Frames), "salary answer")
		later := g.Dial(alice.Session)
		require.NoError(t, later.ResumeRoom(later.NewContext(), "launch", 0))
		for _, request := range []wire.Frame{
			search, newCommand(wire.CommandHistory, "launch"), newCommand(wire.CommandAudit, "launch"), newCommand(wire.CommandStatus, "launch"),
			{Type: wire.ContextChange, Room: "launch", Thread: held.Thread},
		} {
			later.RequireResponse(request)
		}
		alice.PressLabel(held, "Release")
		alice.WaitForFrame(func(frame wire.Frame) bool { entry, _ := frame.ParseEntry(); return entry.Kind == "notice" })
		assert.NotContains(t, alice.GetTranscript()+later.GetTranscript(), "salary")
		assert.NotEmpty(t, later.RequireError(newCommand(wire.CommandHistory, bob.Hello.DirectRoom)).Note)

		bob.PressLabel(held, "Release")
		alice.WaitForText("salary answer")
		assert.NotContains(t, alice.GetTranscript(), "salary question")
		assert.NotContains(t, alice.GetTranscript(), "salary bands")
	})
}

func TestResumingLeavesNoGapOrRepeat(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		gateways := []*webfixture.Gateway{webfixture.Start(t, webfixture.Options{Database: dsn})}
		first := gateways[0]
		if strings.HasPrefix(dsn, "postgres") {
			gateways = append(gateways, webfixture.Start(t, webfixture.Options{Database: dsn, Agent: first.Agent}))
		}
		bob := first.JoinRoom("bob", "launch")
		bob.PostMessage("launch", "count")
		forward := first.WaitForForward("count")
		expected, actual := []string{"count"}, []string(nil)
		var cursor int64
		session := first.SignIn("vera")
		for iteration := range 12 {
			vera := gateways[iteration%len(gateways)].Dial(session)
			// These race with the resume, and the later ones with the drop.
			for i := range 20 {
				expected = append(expected, fmt.Sprintf("n%d.%d;", iteration, i))
				first.Agent.SendReplies(forward, agent.Reply{Text: expected[len(expected)-1]})
			}
			require.NoError(t, vera.ResumeRoom(vera.NewContext(), "launch", cursor))
			if iteration == 11 {
				vera.WaitForText("n11.19;")
			} else {
				vera.WaitForText(fmt.Sprintf("n%d.0;", iteration))
			}
			vera.Close()
			actual = append(actual, listTexts(vera.ListFrames())...)
			for _, frame := range vera.ListFrames() {
				cursor = max(cursor, frame.Seq)
			}
		}
		assert.Equal(t, expected, actual)
		assert.Contains(t, bob.RequireError(wire.Frame{Type: wire.Continue, Room: "launch", Seq: cursor + 1000}).Note, "afresh")
	})
}

func TestHistoryPagesBackToTheStart(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: raiseRateLimit})
		bob := g.JoinRoom("bob", "launch")
		var expected []string
		for i := range 60 {
			expected = append(expected, fmt.Sprintf("echo %d;", i))
			bob.PostMessage("launch", expected[i])
			bob.WaitForText(fmt.Sprintf("heard %d;", i))
		}
		page := bob.RequireResponse(wire.Frame{Type: wire.ContextChange, Room: "launch"})
		require.True(t, page.More)
		root := page.Frames[slices.IndexFunc(page.Frames, func(frame wire.Frame) bool { return frame.Seq > 0 })]
		assert.Equal(t, 1, root.Entry.Replies)
		assert.NotContains(t, string(page.Bytes()), wire.EventThinkingStart, "every request was answered")
		olderPage := newCommand(wire.CommandHistory, "launch")
		olderPage.Before = root.Seq
		rest := bob.RequireResponse(olderPage)
		assert.False(t, rest.More)
		assert.Equal(t, expected, append(listTexts(rest.Frames), listTexts(page.Frames)...))
	})
}

func TestPageOfLongMessagesHasFewerEntries(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		bob := g.JoinRoom("bob", "launch")
		bob.PostMessage("launch", "write")
		expected := []string{"write"}
		for i := range 20 {
			expected = append(expected, fmt.Sprintf("%s#%d;", strings.Repeat("word ", 6000), i))
			g.Agent.SendReplies(g.WaitForForward("write"), agent.Reply{Text: expected[i+1]})
		}
		history := newCommand(wire.CommandHistory, "launch")
		history.Thread = bob.WaitForText("#19;").Thread
		var actual []string
		for more := true; more; {
			page := bob.RequireResponse(history)
			assert.LessOrEqual(t, len(listTexts(page.Frames)), 9)
			actual, more = append(listTexts(page.Frames), actual...), page.More
			history.Before = page.Frames[slices.IndexFunc(page.Frames, func(frame wire.Frame) bool { return frame.Seq > 0 })].Seq
		}
		assert.True(t, slices.Equal(expected, actual), "every message comes once, in order")
	})
}

func TestProgressDoesNotMarkARoomUnread(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		bob := g.JoinRoom("bob", "launch")
		bob.PostMessage("launch", "work")
		g.Agent.SendReplies(g.WaitForForward("work"), agent.Reply{Text: "begun"}, agent.Reply{Progress: "reading"})
		answer := bob.WaitForText("begun")
		bob.WaitForEvent(wire.EventProgress, "reading")
		rooms := g.Dial(bob.Session).Hello.Rooms
		assert.Equal(t, answer.Seq, rooms[slices.IndexFunc(rooms, func(room wire.Room) bool { return room.Name == "launch" })].LastSeq)
	})
}

func TestReadMarksAreSharedBetweenSessions(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		alice, bob := g.JoinRoom("alice", "launch"), g.JoinRoom("bob", "helpdesk")
		alice.PostMessage("secret", "echo hidden")
		alice.PostMessage("launch", "echo news")
		seq := alice.WaitForText("heard news").Seq
		assert.Equal(t, "launch", bob.WaitForEvent(wire.EventUnread, fmt.Sprintf(`last_seq\":%d}`, seq)).Room)
		assert.NotContains(t, bob.GetTranscript(), "secret")
		assert.NotContains(t, bob.GetTranscript(), "news", "only the followed room's entries are sent")

		for _, read := range []int64{seq, 1} {
			bob.RequireResponse(wire.Frame{Type: wire.Suggestion, Content: wire.CommandRead, Room: "launch", Seq: read})
		}
		rooms := g.Dial(g.SignIn("bob")).Hello.Rooms
		launch := rooms[slices.IndexFunc(rooms, func(room wire.Room) bool { return room.Name == "launch" })]
		assert.Equal(t, []int64{seq, seq}, []int64{launch.LastSeq, launch.ReadSeq})
	})
}

func TestAccessEndsOnOpenConnections(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		alice, bob, vera := g.JoinRoom("alice", "launch"), g.JoinRoom("bob", "launch"), g.JoinRoom("vera", "launch")
		g.Configure(func(setup *conversation.Setup) {
			delete(setup.Policy.Rooms["launch"].Members, "bob")
			setup.Policy.Rooms["secret"].Members["bob"] = identity.Viewer
			setup.Policy.People["vera"] = identity.PersonConfig{Blocked: true}
		})
		assert.EqualValues(t, wire.CloseBlocked, vera.WaitForClose())
		assert.ElementsMatch(t, []string{"helpdesk", "secret"}, listRoomNames(decodeEventData[wire.Hello](t, bob.WaitForEvent(wire.EventHello, "secret"))))
		alice.PostMessage("launch", "echo afterwards")
		alice.WaitForText("heard afterwards")
		for _, request := range []wire.Frame{
			{Type: wire.User, Room: "launch", Content: "hello"}, {Type: wire.Continue, Room: "launch"},
			{Type: wire.ContextChange, Room: "launch"}, newCommand(wire.CommandHistory, "launch"), {Type: wire.ContextChange, Room: "no-such-room"},
		} {
			assert.Equal(t, "That room does not exist, or you may not see it.", bob.RequireError(request).Note)
		}
		assert.NotContains(t, bob.GetTranscript(), "afterwards")
		_, err := vera.Session.Dial(vera.NewContext(), nil)
		assert.EqualValues(t, wire.CloseBlocked, websocket.CloseStatus(err))
	})
}

func TestOnlyOwnersSeeStatusAndAudit(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		alice, bob := g.JoinRoom("alice", "launch"), g.JoinRoom("bob", "launch")
		bob.PostMessage("launch", "echo audited")
		alice.WaitForText("heard audited")
		records := decodeEventData[[]feed.AuditRecord](t, alice.RequireResponse(newCommand(wire.CommandAudit, "launch")))
		require.Len(t, records, 1)
		assert.Equal(t, []string{"asked", "echo audited"}, []string{records[0].Action, records[0].Text})
		status := decodeEventData[feed.Status](t, alice.RequireResponse(newCommand(wire.CommandStatus, "launch")))
		require.Len(t, status.Rooms, 1)
		assert.Equal(t, "launch", status.Rooms[0].Name)
		for _, name := range []string{wire.CommandStatus, wire.CommandAudit} {
			assert.Contains(t, bob.RequireError(newCommand(name, "launch")).Note, "owners")
			assert.Contains(t, bob.RequireError(newCommand(name, bob.Hello.DirectRoom)).Note, "owners")
		}
	})
}

func TestDirectRoomHandlesCommands(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		bob := g.Dial(g.SignIn("bob"))
		bob.RequireResponse(wire.Frame{Type: wire.ContextChange, Room: bob.Hello.DirectRoom})
		bob.PostMessage(bob.Hello.DirectRoom, "link")
		answer := bob.WaitForEvent(wire.EventNote, "link ")
		assert.Equal(t, bob.Hello.DirectRoom, answer.Room)
	})
}

func TestStopClosesWithServiceRestart(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true})
		bob := g.JoinRoom("bob", "launch")
		g.Stop()
		assert.Equal(t, websocket.StatusServiceRestart, bob.WaitForClose())
	})
}
