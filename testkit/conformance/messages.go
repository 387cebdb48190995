package conformance

import (
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

const sampleDiff = "--- a/plan.txt\n+++ b/plan.txt\n@@ -1 +1 @@\n-if a < b && Monday\n+if a < b && Friday\n"

func checkMention(f *Fixture) {
	var observed atomic.Bool
	defer f.Platform.ObserveMessages(func(message surfacetest.Message) {
		if strings.Contains(message.Text, "It is") {
			observed.Store(true)
		}
	})()
	const inputText = "is a < b && c > d? I typed &lt; and 漢字"
	thread, forward := f.StartWork(inputText)
	header, _, _ := strings.Cut(forward.Text, "\n")
	assert.Contains(f, header, "alice")
	assert.Contains(f, forward.Text, "\n"+inputText, "the mention of the bot is removed")

	f.Backend.SendReplies(forward, agent.Reply{Text: "It is: a < b && 漢字"})
	answer := f.Bob.WaitForMessage("It is: a < b && 漢字")
	assert.Equal(f, []string{f.Channel, thread, ""}, []string{answer.Channel, answer.Thread, answer.To})
	assert.Contains(f, answer.Text, "writer", "an answer names its author")
	f.CompleteRoundTrip()
	testutil.WaitUntil(f, "ObserveMessages to report the answer", observed.Load)
	assert.Len(f, f.ListForwards(inputText), 1)
	assert.Len(f, f.Bob.ListMessages("It is"), 1)
}

func checkReply(f *Fixture) {
	thread, first := f.StartWork("draft the post")
	f.Backend.SendReplies(first, agent.Reply{Text: "a draft"})
	f.Bob.WaitForMessage("a draft")
	for i := range 5 {
		f.Bob.SendReply(thread, fmt.Sprint("change ", i))
	}
	last := f.WaitForForward("change 4")
	for i, forward := range f.ListForwards("change ") {
		assert.Equal(f, first.SessionID, forward.SessionID)
		assert.Contains(f, forward.Text, fmt.Sprint("change ", i))
	}
	f.Backend.SendReplies(last, agent.Reply{Text: "changed"})
	assert.Equal(f, thread, f.Alice.WaitForMessage("changed").Thread)
}

func checkUnrelatedMessages(f *Fixture) {
	thread := f.Alice.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Text: "lunch anyone"})
	if !f.isPullApp() {
		f.Bob.SendReply(thread, "lunch at noon")
	}
	f.CompleteRoundTrip()
	assert.Empty(f, f.ListForwards("lunch"))
}

func checkMentionInThread(f *Fixture) {
	f.skipUnless(!f.isPullApp(), "threads that users start")
	thread := f.Alice.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Text: "the build is red"})
	f.Bob.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Thread: thread, Text: "find out why", Mention: true})
	forward := f.WaitForForward("find out why")
	if hasInterface[chat.HistoryReader](f.App) {
		assert.Contains(f, forward.Text, "the build is red", "earlier messages are included")
	}
	f.Backend.SendReplies(forward, agent.Reply{Text: "a flaky test"})
	assert.Equal(f, thread, f.Alice.WaitForMessage("a flaky test").Thread)
}

func checkProposal(f *Fixture) {
	thread, forward := f.StartWork("move the launch")
	f.Backend.SendReplies(forward, agent.Reply{Text: "I propose this.", Diff: sampleDiff})
	card := waitForButton(f.Vera, "Accept")
	assert.Equal(f, thread, card.Thread)
	f.Vera.WaitForMessage("+if a < b && Friday")

	f.requirePrivateReply(f.Vera, func() { f.Vera.PressButton(card, "Accept") })
	f.requirePrivateReply(f.Alice, func() { f.Alice.PressButton(card, "Full change") })
	f.Alice.WaitForMatch("the full change", func(m surfacetest.Message) bool {
		return isPrivate(m) && strings.Contains(m.Text, "+if a < b && Friday")
	})
	assert.Len(f, f.Backend.ListForwards(), 1, "a viewer decides nothing")

	f.Bob.PressButton(card, "Accept")
	assert.Equal(f, forward.SessionID, f.WaitForForward("bob").SessionID)
	f.requireCardClosed(f.Vera, "Accept")
	f.requirePrivateReply(f.Alice, func() { f.Alice.PressButton(card, "Accept") })
	assert.Len(f, f.Backend.ListForwards(), 2, "a stale press decides nothing")
}

func checkQuestion(f *Fixture) {
	thread, forward := f.StartWork("plan the launch")
	options := []string{"Monday", "R&D <day>", "3", "4", "5", "6", strings.Repeat("long ", 14) + "day"}
	f.Backend.SendReplies(forward, agent.Reply{Text: "Which day?", Question: &agent.Question{Options: options}})
	card := waitForButton(f.Bob, "Monday")
	assert.Equal(f, thread, card.Thread)
	assert.Len(f, card.Buttons, len(options))
	f.Bob.PressButton(card, "R&D <day>")
	assert.Equal(f, forward.SessionID, f.WaitForForward("R&D <day>").SessionID)
	f.requireCardClosed(f.Alice, "Monday")
}

func checkConfirmation(f *Fixture) {
	_, forward := f.StartWork("ship it")
	f.Backend.SendReplies(forward, agent.Reply{Decision: &agent.Decision{Summary: "Deploy build 7"}})
	card := waitForButton(f.Alice, "Confirm")
	assert.Equal(f, f.Alice.ID, card.To)
	f.Alice.WaitForMessage("Deploy build 7")
	f.Alice.PressButton(card, "Confirm")
	testutil.WaitUntil(f, "the back end to receive the outcome", func() bool { return len(f.Backend.ListForwards()) == 2 })
	f.requirePrivateReply(f.Alice, func() { f.Alice.PressButton(card, "Confirm") })
	assert.Len(f, f.Backend.ListForwards(), 2, "a confirmation works once")
	assert.Empty(f, f.Bob.FilterMessages(matchButton("Confirm")))
}

func checkProgress(f *Fixture) {
	f.skipUnless(hasInterface[chat.Editor](f.App) || f.isPullApp(), "edits")
	_, forward := f.StartWork("run the tests")
	for _, step := range []string{"step one", "step two"} {
		f.Backend.SendReplies(forward, agent.Reply{Progress: step})
		f.Bob.WaitForMessage(step)
	}
	assert.Empty(f, f.Bob.ListMessages("step one"))
}

func checkHeldWork(f *Fixture) {
	_, forward := f.StartWork("private: what is my salary")
	f.Backend.SendReplies(forward, agent.Reply{Text: "first figure"}, agent.Reply{Text: "second figure"})
	first, second := f.Alice.WaitForMessage("first figure"), f.Alice.WaitForMessage("second figure")
	assert.Equal(f, f.Alice.ID, first.To)
	f.CompleteRoundTrip()
	assert.Empty(f, f.Bob.ListMessages("figure"))

	f.Alice.PressButton(first, "Discard")
	f.Alice.PressButton(second, "Release")
	assert.Empty(f, f.Bob.WaitForMessage("second figure").To)
	assert.Empty(f, f.Bob.ListMessages("first figure"))
	assert.Empty(f, f.Bob.ListMessages("salary"))
}

func checkClosedDirectMessages(f *Fixture) {
	f.skipUnless(f.Platform.GetCapabilities().CloseDirect, "closed direct messages")
	require.NoError(f, f.Platform.CloseDirectMessages(f.Alice.ID))
	_, forward := f.StartWork("private: what is my salary")
	f.Backend.SendReplies(forward, agent.Reply{Text: "the figure"})
	card := waitForButton(f.Bob, "Show me")
	f.requirePrivateReply(f.Bob, func() { f.Bob.PressButton(card, "Show me") })
	f.Alice.PressButton(card, "Show me")
	assert.Equal(f, f.Alice.ID, f.Alice.WaitForMessage("the figure").To)
	assert.Empty(f, f.Bob.ListMessages("the figure"))
}

func checkDirectMessage(f *Fixture) {
	f.skipUnless(f.Platform.GetCapabilities().Direct, "direct messages")
	f.Alice.SendDirectMessage("between us")
	f.Backend.SendReplies(f.WaitForForward("between us"), agent.Reply{Text: "just for you"})
	answer := f.Alice.WaitForMessage("just for you")
	assert.Equal(f, f.Alice.ID, answer.To)
	// A pull app shows it as a private thread in its room.
	assert.True(f, answer.Channel == "" || f.isPullApp(), "it is in channel %s", answer.Channel)
	assert.Empty(f, f.Bob.ListMessages(""))
}

func checkCommand(f *Fixture) {
	f.Alice.SendMention("HELP")
	assert.Equal(f, f.Alice.ID, f.Alice.WaitForMessage("private:").To)
	assert.Empty(f, f.Backend.ListForwards())
	assert.Empty(f, f.Bob.ListMessages(""))
}

func checkLongAnswer(f *Fixture) {
	thread, forward := f.StartWork("write it all")
	text, markers := generateLines(400)
	prose, code, _ := strings.Cut(text, "+item200x")
	f.Backend.SendReplies(forward, agent.Reply{Text: prose + "\n```\nitem200x" + code + "\n```"})
	f.requireMarkers(f.Bob, func(message surfacetest.Message) bool { return message.Thread == thread }, markers)
}

func checkLongDiff(f *Fixture) {
	_, forward := f.StartWork("rewrite it all")
	diff, markers := generateLines(400)
	f.Backend.SendReplies(forward, agent.Reply{Text: "A rewrite.", Diff: diff})
	f.Alice.PressButton(waitForButton(f.Alice, "Full change"), "Full change")
	f.requireMarkers(f.Alice, isPrivate, markers)
}

func checkPings(f *Fixture) {
	pings := "@everyone @here @channel <!channel> <!subteam^S1> <@&300> <at>bob</at> <@" + f.Bob.ID + "> [x](!here)"
	_, forward := f.StartWork("tell them all")
	f.Backend.SendReplies(forward,
		agent.Reply{Progress: pings},
		agent.Reply{Text: pings + " `" + pings + "`\n```\n" + pings + "\n```"},
		agent.Reply{Text: pings, Question: &agent.Question{Options: []string{"<!here> @everyone"}}},
		agent.Reply{Decision: &agent.Decision{Summary: pings}},
		agent.Reply{Text: pings, Diff: "```\n" + pings},
	)
	f.Bob.PressButton(waitForButton(f.Bob, "<!here> @everyone"), "<!here> @everyone")
	f.requireCardClosed(f.Alice, "<!here> @everyone")
	f.Bob.PressButton(waitForButton(f.Bob, "Accept"), "Accept")
	f.requireCardClosed(f.Alice, "Accept")
	waitForButton(f.Alice, "Confirm")
	assert.Empty(f, f.Alice.FilterMessages(func(message surfacetest.Message) bool { return message.Pinged }))
}
