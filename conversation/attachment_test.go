package conversation_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/agenttest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

func (f *engineFixture) mentionWithFiles(user, text string, files ...chat.File) (thread string) {
	f.Helper()
	message := f.chat.RecordMessage(userMessage{User: user, Channel: launch, Text: text, Mention: true}, func(m *chat.Message) { m.Files = files })
	f.receiveMessage(message)
	return message.ID
}

func TestAttachedFiles(t *testing.T) {
	addNotes := func(f *engineFixture) chat.File {
		return f.chat.AddFile("notes.txt", "text/plain", []byte("ship on Friday"))
	}
	testCases{
		"a permanent error omits the file at once, and both sides are told": func(f *engineFixture) {
			f.mentionWithFiles("alice", "read these", chat.File{Name: "deleted.txt", Ref: "missing"}, addNotes(f))
			assert.Contains(f, f.requireOneForward("ship on Friday").Text, `"deleted.txt", which is not included because it could not be read.`)
			notice := f.requireVisible("alice", "could not be read")
			assert.Contains(f, notice.Text, "deleted.txt")
			assert.NotContains(f, notice.Text, "notes.txt")
			f.assertNotVisible("bob", "could not be read")
		},
		"any other error omits it after a few attempts, and later messages follow": func(f *engineFixture) {
			f.chat.InjectFailure(surfacetest.Failure{Method: "ReadFile", Code: chat.Unavailable, Times: surfacetest.Always})
			thread := f.mentionWithFiles("alice", "read these", addNotes(f), addNotes(f))
			f.sendReply("alice", thread, "and be brief")
			assert.Empty(f, f.agent.ListForwards())
			require.Len(f, f.getRoomStatus().Errors, 1)
			assert.Equal(f, "chat", f.getRoomStatus().Errors[0].Subject)
			f.advanceClock(15 * time.Second)
			assert.Equal(f, []forward{f.requireOneForward("could not be read"), f.requireOneForward("and be brief")}, f.agent.ListForwards())
			f.requireVisible("alice", "could not be read")
			assert.Empty(f, f.getRoomStatus().Errors)
		},
		"a throttled download is retried after the stated delay": func(f *engineFixture) {
			f.chat.InjectFailure(surfacetest.Failure{Method: "ReadFile", Code: chat.Throttled, RetryAfter: 30 * time.Second})
			f.mentionWithFiles("alice", "read these", addNotes(f))
			f.advanceClock(29 * time.Second)
			assert.Empty(f, f.agent.ListForwards())
			f.advanceClock(time.Second)
			f.requireOneForward("ship on Friday")
			f.assertNotVisible("alice", "without these files")
		},
		"the author is told every reason, once": func(f *engineFixture) {
			f.agent.InjectFailure(agenttest.Failure{Err: agent.Error{Code: agent.Unavailable}, Times: 2})
			f.mentionWithFiles("alice", "read these", f.chat.AddFile("logo.png", "image/png", []byte("PNG")),
				f.chat.AddFile("empty.txt", "text/plain", nil), f.chat.AddFile("latin1.txt", "text/plain", []byte("caf\xe9")))
			f.advanceClock(time.Second)
			const expected = "(?s)logo.png.*it is not text.*empty.txt.*it is empty.*latin1.txt.*it is not UTF-8 text"
			assert.Regexp(f, expected, f.requireVisible("alice", "without these files").Text)
			assert.Regexp(f, expected, f.requireOneForward("read these").Text)
		},
		"a file is downloaded before the request waits for an allowance": func(f *engineFixture) {
			f.agent.SetSessionQuota(0, time.Now().Add(time.Hour))
			f.mentionWithFiles("alice", "read these", addNotes(f))
			f.chat.InjectFailure(surfacetest.Failure{Method: "ReadFile", Code: chat.DestinationNotFound, Times: surfacetest.Always})
			f.restartEngine()
			f.advanceClock(time.Hour)
			f.requireOneForward("ship on Friday")
		},
		"stop ends a request whose file is being downloaded": func(f *engineFixture) {
			release := blockCalls(f.chat.SetCallHook, "ReadFile")
			f.sendReply("alice", f.mentionWithFiles("alice", "read these", addNotes(f)), "stop")
			release()
			assert.Empty(f, f.agent.ListForwards())
			assert.Zero(f, f.getRoomStatus().Forwards)
		},
		"a file of backticks is sent whole": func(f *engineFixture) {
			backticks := strings.Repeat("`", 11<<10)
			f.mentionWithFiles("alice", "read this", f.chat.AddFile("ticks.txt", "text/plain", []byte(backticks)))
			f.requireOneForward("\n~~~\n" + backticks + "\n~~~")
		},
		"a file that is too large refuses the request": func(f *engineFixture) {
			f.mentionWithFiles("alice", "read this", f.chat.AddFile("log.txt", "text/plain", []byte(strings.Repeat("é", 20<<10))))
			f.requireVisible("alice", "32 KiB or more")
			assert.Empty(f, f.agent.ListForwards())
		},
	}.runCases(t)
}
