package conformance

import (
	"os"
	"slices"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func checkFault(fault surfacetest.Fault) func(*Fixture) {
	return func(f *Fixture) {
		f.skipUnless(slices.Contains(f.Platform.GetCapabilities().Faults, fault), "that fault")
		thread, forward := f.StartWork("draft the post")
		require.NoError(f, f.Platform.FailNextPost(f.Channel, fault))
		f.Backend.SendReplies(forward, agent.Reply{Text: "the first **answer**"}, agent.Reply{Text: "the second answer"})
		f.Bob.WaitForMessage("the second answer")
		assert.Equal(f, thread, f.Bob.WaitForMessage("the first").Thread)
		maxCopies := 1
		if fault == surfacetest.AcceptThenDrop && !hasInterface[chat.Finder](f.App) {
			maxCopies = 2
		}
		assert.LessOrEqual(f, len(f.Bob.ListMessages("the first")), maxCopies)
	}
}

func checkRestart(f *Fixture) {
	thread, forward := f.StartWork("move the launch")
	f.Backend.SendReplies(forward, agent.Reply{Text: "I propose this.", Diff: sampleDiff})
	card := waitForButton(f.Bob, "Accept")
	f.StopGateway()
	f.Backend.SendReplies(forward, agent.Reply{Text: "while you were away"})
	f.StartGateway()
	assert.Equal(f, thread, f.Bob.WaitForMessage("while you were away").Thread)
	f.Bob.PressButton(card, "Accept")
	f.requireCardClosed(f.Alice, "Accept")
	assert.Len(f, f.Bob.ListMessages("I propose this."), 1)
	assert.Len(f, f.ListForwards("move the launch"), 1)
}

func checkBackfill(f *Fixture) {
	f.skipUnless(f.Platform.GetCapabilities().History, "history")
	thread, first := f.StartWork("draft the post")
	f.Backend.SendReplies(first, agent.Reply{Text: "a draft"})
	f.Alice.WaitForMessage("a draft")
	if f.Platform.GetCapabilities().DirectHistory {
		f.Bob.SendDirectMessage("between us")
		f.Backend.SendReplies(f.WaitForForward("between us"), agent.Reply{Text: "just for you"})
		f.Bob.WaitForMessage("just for you")
	}

	f.StopGateway()
	f.Alice.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Text: "lunch anyone", Missed: true})
	f.Alice.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Thread: thread, Text: "a missed reply", Missed: true})
	other := f.Alice.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Text: "a missed mention", Mention: true, Missed: true})
	f.Bob.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Thread: other, Text: "and its reply", Missed: true})
	if f.Platform.GetCapabilities().DirectHistory {
		f.Bob.SendMessage(surfacetest.UserMessage{Text: "a missed direct message", Missed: true})
	}
	f.StartGateway()

	assert.Equal(f, first.SessionID, f.WaitForForward("a missed reply").SessionID)
	assert.Equal(f, f.WaitForForward("a missed mention").SessionID, f.WaitForForward("and its reply").SessionID)
	if f.Platform.GetCapabilities().DirectHistory {
		f.WaitForForward("a missed direct message")
	}
	f.CompleteRoundTrip()
	assert.Len(f, f.ListForwards("draft the post"), 1)
	assert.Empty(f, f.ListForwards("lunch"))
}

func checkRestore(f *Fixture) {
	f.skipUnless(f.Platform.GetCapabilities().History, "history")
	knownThread, first := f.StartWork("draft the post")
	f.Backend.SendReplies(first, agent.Reply{Text: "a draft"})
	f.Alice.WaitForMessage("a draft")
	f.StopGateway()
	// Closing SQLite checkpoints its write-ahead log, so the one file is the whole database.
	backup, err := os.ReadFile(f.config.Database)
	require.NoError(f, err)

	f.StartGateway()
	f.Bob.SendReply(knownThread, "publish it")
	f.Backend.SendReplies(f.WaitForForward("publish it"), agent.Reply{Text: "published"})
	_, refund := f.StartWork("refund order 4711")
	f.Backend.SendReplies(refund, agent.Reply{Text: "refunded"})
	heldThread, held := f.StartWork("private: what is my salary")
	f.Backend.SendReplies(held, agent.Reply{Text: "first figure"})
	for _, text := range []string{"published", "refunded", "first figure", "Something waits"} {
		f.Alice.WaitForMessage(text)
	}
	f.StopGateway()

	require.NoFileExists(f, f.config.Database+"-wal")
	require.NoError(f, os.WriteFile(f.config.Database, backup, 0o600))
	f.Alice.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Text: "a missed mention", Mention: true, Missed: true})
	f.Bob.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Thread: knownThread, Text: "a missed reply", Missed: true})
	f.StartGateway()
	f.WaitForForward("a missed mention")
	f.WaitForForward("a missed reply")
	f.Alice.SendMessage(surfacetest.UserMessage{Channel: f.Channel, Thread: heldThread, Text: "and next year", Mention: true})
	f.Backend.SendReplies(f.WaitForForward("and next year"), agent.Reply{Text: "second figure"})
	assert.Equal(f, f.Alice.ID, f.Alice.WaitForMessage("second figure").To)
	f.CompleteRoundTrip()
	assert.Empty(f, f.Bob.ListMessages("figure"))
	assert.Len(f, f.Backend.ListForwards(), 8, "four requests before the restore and four after it")
}
