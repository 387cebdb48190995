package conversation_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/surfacetest"
)

func TestHeldThread(t *testing.T) {
	cases{
		"a reply after stop stays held, with the same agent": func(w *world) {
			thread, _ := w.ask("alice", "@coder private: secret letter")
			w.reply("alice", thread, "stop")
			w.reply("alice", thread, "secret follow-up")
			assert.Equal(w, []string{surfacetest.AgentID("coder")}, w.got("secret follow-up").To)
			w.answer(w.last(), reply{Text: "secret answer"})
			w.seen("alice", "secret answer")
			w.keptFromOthers()
		},
		"a direct message after stop goes to the same held agent": func(w *world) {
			w.direct("alice", "@mail secret payslip")
			w.direct("alice", "stop")
			w.direct("alice", "secret follow-up")
			assert.Equal(w, []string{surfacetest.AgentID("mail")}, w.got("secret follow-up").To)
		},
		"shared work resumes with the agent that was asked": func(w *world) {
			thread, _ := w.ask("alice", "@coder write it")
			w.reply("alice", thread, "stop")
			w.reply("alice", thread, "try again but shorter")
			assert.Equal(w, []string{surfacetest.AgentID("coder")}, w.got("try again").To)
		},
		"a second stop leaves the room's work alone until it says public": func(w *world) {
			thread, shared := w.ask("bob", "draft it")
			w.reply("alice", thread, "private: secret aside")
			w.reply("alice", thread, "stop")
			assert.Contains(w, w.told("alice", func() { w.reply("alice", thread, "stop") }), "public: stop")
			w.answer(shared, reply{Text: "a draft"})
			w.seen("bob", "a draft")
			w.reply("alice", thread, "public: stop")
			w.seen("bob", "Stopped by alice")
		},
		"a reply stays held after forget": func(w *world) {
			thread, _, _ := w.heldAnswer()
			w.must(w.engine.Forget(w.Context(), "chat:alice"))
			w.reply("alice", thread, "secret follow-up")
			w.answer(w.got("secret follow-up"), reply{Text: "secret again"})
			w.keptFromOthers()
		},
		"a mention stays held after retention removed the thread's entries": func(w *world) {
			w.setRetention(time.Hour)
			thread, _, _ := w.heldAnswer()
			w.wait(2*time.Hour + 2*time.Minute)
			require.NotContains(w, w.view("alice"), "secret")
			w.say(speech{User: "alice", Channel: launch, Thread: thread, Text: "secret follow-up", Mention: true})
			w.answer(w.got("secret follow-up"), reply{Text: "secret again"})
			w.seen("alice", "secret again")
			w.keptFromOthers()
		},
		"a mention stays held after the room is renamed": func(w *world) {
			thread, _, _ := w.heldAnswer()
			w.reconfigure(func(setup *conversation.Setup) {
				setup.Policy.Rooms = map[string]identity.Access{"liftoff": setup.Policy.Rooms[launch]}
				setup.Rooms[0].Name, setup.Rooms[0].Surfaces = "liftoff", []conversation.SurfaceKey{"chat:launch"}
			})
			w.say(speech{User: "alice", Channel: launch, Thread: thread, Text: "secret follow-up", Mention: true})
			w.answer(w.got("secret follow-up"), reply{Text: "secret again"})
			w.seen("alice", "secret again")
			w.unseen("bob", "secret")
		},
		"after a release the author is told that a reply is held, and public reaches the room": func(w *world) {
			thread, held, answer := w.heldAnswer()
			w.press("alice", answer, "Release")
			w.reply("alice", thread, "what do you think")
			w.seen("alice", "Start with `public:`")
			w.unseen("bob", "what do you think")

			w.reply("alice", thread, "public: shall we ship it")
			assert.Contains(w, w.view("bob"), "shall we ship it")
			assert.Len(w, holding(w.other.Sees("bob"), "shall we ship it"), 1)
			shared := w.got("shall we ship it")
			assert.NotEqual(w, held.Thread, shared.Thread)
			assert.NotRegexp(w, "secret request|what do you think", shared.Text)
		},
		"public is refused for a held agent and in a direct message": func(w *world) {
			assert.Contains(w, w.told("alice", func() { w.mention("alice", "public: @mail find it") }), "always works in private")
			w.direct("alice", "a request")
			assert.Contains(w, w.told("alice", func() { w.direct("alice", "public: hello") }), "only in a thread")
		},
		"a mistyped handle is not forwarded": func(w *world) {
			assert.Contains(w, w.told("alice", func() { w.mention("alice", "@mial find my secret payslip") }), "Did you mean `@mail`")
			w.keptFromOthers()
		},
		"a refused private request leaves its thread held": func(w *world) {
			for i, text := range []string{"private:", "private: @codr secret", "@mial secret", "private: " + strings.Repeat("x", 300<<10)} {
				w.reply("alice", w.mention("alice", text), fmt.Sprint("secret correction ", i))
				w.answer(w.got(fmt.Sprint("secret correction ", i)), reply{Text: "secret answer"})
			}
			w.keptFromOthers()
		},
		"a correction of a mistyped handle is heard without a mention": func(w *world) {
			w.reply("alice", w.mention("alice", "@codr fix it"), "fix the build")
			assert.Equal(w, []string{surfacetest.AgentID("coder")}, w.got("fix the build").To)
		},
		"a confirmation quotes the item that it releases": func(w *world) {
			thread, sent := w.ask("alice", "private: two answers")
			w.answer(sent, reply{Text: "answer one"})
			w.reply("alice", thread, "release")
			w.answer(sent, reply{Text: "answer two"})
			assert.Contains(w, w.card("alice", "Confirm").Text, "answer one")
			w.confirm("alice")
			w.seen("bob", "answer one")
			w.unseen("bob", "answer two")
		},
		"discard erases the item and its copies": func(w *world) {
			thread, sent := w.ask("alice", "private: a request")
			w.answer(sent, reply{Text: "secret answer", Diff: strings.ReplaceAll(diff, "Friday", "secret")})
			w.press("alice", w.card("alice", "Discard"), "Full change")
			w.reply("alice", thread, "discard")
			w.confirm("alice")
			assert.NotContains(w, w.dumpDatabase(), "secret")
			assert.NotContains(w, w.view("alice"), "secret")
			assert.Contains(w, w.view("alice"), "Discarded")
		},
		"a decision that answers a message lost in a restore goes to nobody": func(w *world) {
			_, sent := w.ask("bob", "a request")
			w.answer(sent, reply{Parent: "01936c5e-0000-7000-8000-000000000000-0", Decision: &conversation.Decision{Summary: "secret refund"}})
			w.unseen("bob", "secret")
			w.got("did not say whom it answers")
		},
		"an answer goes to the direct thread that asked": func(w *world) {
			root := w.say(speech{User: "alice", Text: "help"})
			w.say(speech{User: "alice", Thread: root, Text: "a request"})
			w.answer(w.got("a request"), reply{Text: "an answer"})
			posts := w.chat.Posts()
			assert.Equal(w, conversation.Place{User: "alice", Thread: root}, posts[len(posts)-1].Place)
		},
	}.run(t)
}

func TestRejectionReasons(t *testing.T) {
	cases{
		"too many files": func(w *world) {
			message := w.chat.Record(speech{User: "alice", Channel: launch, Text: "read these", Mention: true})
			message.Files = slices.Repeat([]conversation.File{{Name: "a.txt", Text: "a"}}, 21)
			notice := w.told("alice", func() { w.receive(message) })
			assert.Contains(w, notice, "21 files")
			assert.NotContains(w, notice, "KiB")
		},
		"a message that another app sent under a person's name": func(w *world) {
			message := w.chat.Record(speech{User: "alice", Channel: launch, Text: "refund it", Mention: true})
			message.ViaApp = true
			assert.Contains(w, w.told("alice", func() { w.receive(message) }), "Another app")
		},
		"a full thread takes follow-ups but no new work": func(w *world) {
			thread, _ := w.ask("alice", "first")
			for i := range 199 {
				w.reply("bob", thread, fmt.Sprint("private: aside ", i))
			}
			w.reply("alice", thread, "a follow-up")
			w.got("a follow-up")
			assert.Contains(w, w.told("bob", func() { w.reply("bob", thread, "private: one more") }), "200")
		},
	}.run(t)
}
