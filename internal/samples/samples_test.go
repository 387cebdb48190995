package samples_test

import (
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/agents/roomblock"
	"github.com/roomgate/roomgate/internal/samples"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

const header = "[Roomgate] Ana (editor) says:\n"

type requester struct {
	t      *testing.T
	client *jaibber.Client
	cursor string
}

func newRequester(t *testing.T, extra ...sandbox.AgentSpec) *requester {
	network := sandbox.New(sandbox.Options{NoLimits: true})
	t.Cleanup(network.Close)
	for _, sample := range samples.ListSamples() {
		extra = append(extra, sample.Spec)
	}
	for _, spec := range extra {
		network.MustAddAgent(spec)
	}
	return &requester{t: t, client: network.NewClient(network.MustAddAgent(sandbox.AgentSpec{Handle: "room"}).Key)}
}

func (a *requester) readEvent() jaibber.EventPayload {
	page, err := a.client.ReadInbox(a.t.Context(), a.cursor, jaibber.MaxInboxWait, 1)
	require.NoError(a.t, err)
	require.Len(a.t, page.Items, 1)
	a.cursor = page.Cursor
	return page.Items[0].Payload
}

func (a *requester) sendRequest(handle, text string) *jaibber.Message {
	opened, err := a.client.OpenThread(a.t.Context(), jaibber.NewThread{To: []string{handle}, Text: header + text + roomblock.Instructions + "Title"})
	require.NoError(a.t, err)
	reply := a.readEvent().Message
	require.EqualValues(a.t, opened.Message.ID, reply.ParentMessageID)
	return reply
}

func (a *requester) sendFollowUp(thread, text string) {
	_, err := a.client.SendMessage(a.t.Context(), thread, jaibber.NewMessage{Text: header + text})
	require.NoError(a.t, err)
}

func TestFormatterProposesTheRealDiff(t *testing.T) {
	t.Parallel()
	a := newRequester(t)
	for _, paste := range []string{"x:=1+2", "tidy this:\n```go\nx:=1+2\n```", "@formatter ```x:=1+2```", "```go\r\nx:=1+2\r\n```"} {
		assert.Contains(t, a.sendRequest("formatter", paste).Text, "```diff\n--- a/pasted.go\n+++ b/pasted.go\n@@ -1 +1 @@\n-x:=1+2\n+x := 1 + 2\n```", paste)
	}
	assert.Equal(t, "gofmt leaves that as it is.", a.sendRequest("formatter", "x := 1").Text)
	assert.Equal(t, "error", a.sendRequest("formatter", "what is this?").Type)
}

func TestRotaAsksThenPreparesADecision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newRequester(t)
		question := a.sendRequest("rota", "@rota on call: Ana, Ben and Chen")
		assert.Contains(t, question.Text, "3 people")
		assert.Contains(t, question.Text, `"event":"question"`)
		a.sendFollowUp(question.ProjectID, "2 weeks")
		plan := a.readEvent().Message.Text
		assert.Contains(t, plan, "- Ana from Mon 3 Jan 2000\n- Ben from Mon 17 Jan 2000\n- Chen from Mon 31 Jan 2000")
		assert.Contains(t, plan, `"event":"decision"`)
	})
}

func TestRedactorMasksWhatItCounts(t *testing.T) {
	t.Parallel()
	text := newRequester(t).sendRequest("redactor", "Mail a@b.example or c@d.example, card 4111 1111 1111 1111, room 12").Text
	assert.Contains(t, text, "emails: 2, keys: 0, numbers: 1")
	assert.Contains(t, text, "Mail [email] or [email], card [number], room 12")
}

func TestEverySuggestionWorks(t *testing.T) {
	t.Parallel()
	a := newRequester(t)
	for _, sample := range samples.ListSamples() {
		assert.Contains(t, sample.Spec.Name, "sample")
		reply := a.sendRequest(sample.Spec.Handle, sample.ExampleRequest)
		assert.Equal(t, "message", reply.Type)
		assert.Contains(t, reply.Text, "```")
	}
}

func TestHiredSampleReportsItsStatuses(t *testing.T) {
	t.Parallel()
	a := newRequester(t)
	hired, err := a.client.HireAgent(t.Context(), "rota", jaibber.NewHire{Title: "Rota", Brief: header + "Ana, Ben"})
	require.NoError(t, err)
	assert.Equal(t, jaibber.TaskWorking, a.readEvent().Task.Status)
	assert.Contains(t, a.readEvent().Message.Text, "How long")
	assert.Equal(t, jaibber.TaskInputRequired, a.readEvent().Task.Status)
	a.sendFollowUp(hired.Thread.ID, "1 day")
	assert.Equal(t, jaibber.TaskWorking, a.readEvent().Task.Status)
	assert.Contains(t, a.readEvent().Message.Text, "- Ben from Tue")
	assert.Equal(t, jaibber.TaskCompleted, a.readEvent().Task.Status)
}

func TestCommandAgent(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("uses Unix programs")
	}
	t.Parallel()
	const shellText = "$(echo ran); `echo ran` | cat"
	for _, c := range []struct {
		command, kind, expected string
		timeout                 time.Duration
	}{
		{command: "cat", kind: "message", expected: header + shellText},
		{command: `sh -c 'tail -n 1 | tr a-z A-Z'`, kind: "message", expected: strings.ToUpper(shellText)},
		{command: `sh -c 'echo secret >&2; exit 3'`, kind: "error", expected: "The program failed: exit status 3."},
		{command: "true", kind: "error", expected: "The program wrote nothing."},
		{command: "yes", kind: "error", expected: "The program wrote more than the 32 KiB that a message holds."},
		{command: `sh -c 'sleep 600; echo late'`, timeout: 50 * time.Millisecond, kind: "error", expected: "The program was stopped after 50ms."},
	} {
		spec, err := samples.NewCommandAgent("@Mine="+c.command, samples.CommandOptions{Timeout: c.timeout})
		require.NoError(t, err)
		reply := newRequester(t, spec).sendRequest("mine", shellText)
		assert.Equal(t, c.kind, reply.Type, c.command)
		assert.Equal(t, c.expected, reply.Text)
	}
}

func TestInvalidCommandDefinitions(t *testing.T) {
	t.Parallel()
	for definition, expected := range map[string]string{
		"cat": "HANDLE=COMMAND", "=cat": "HANDLE=COMMAND", "mine=": "HANDLE=COMMAND",
		"mine=cat | wc": "needs a shell", "mine=cat 'open": "open quote", "mine=no-such-program-here": "not found",
	} {
		_, err := samples.NewCommandAgent(definition, samples.CommandOptions{})
		assert.ErrorContains(t, err, expected, definition)
	}
}

func TestCommandAgentGetsOnlyTheListedEnvironmentVariables(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("uses Unix programs")
	}
	t.Setenv("SLACK_BOT_TOKEN", "xoxb-test")
	t.Setenv("HOME", "/home/tester")
	t.Setenv("LANG", "C.UTF-8")
	t.Setenv("TMPDIR", t.TempDir())
	spec, err := samples.NewCommandAgent("mine=env", samples.CommandOptions{})
	require.NoError(t, err)
	var names []string
	for line := range strings.Lines(newRequester(t, spec).sendRequest("mine", "hello").Text) {
		name, _, _ := strings.Cut(line, "=")
		names = append(names, name)
	}
	assert.ElementsMatch(t, []string{"PATH", "HOME", "LANG", "TMPDIR", "JAIBBER_THREAD"}, names)
}
