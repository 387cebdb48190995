// Package conformance checks a surface against a real gateway, with SQLite and a scripted back end.
// [Fixture] is that set-up, for further tests of a surface.
package conformance

import (
	"testing"
	"testing/synctest"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

var testCases = []struct {
	name  string
	check func(*Fixture)
}{
	{"a mention is answered in its thread", checkMention},
	{"a reply continues the work", checkReply},
	{"unrelated messages are ignored", checkUnrelatedMessages},
	{"a mention in an existing thread starts work there", checkMentionInThread},
	{"a proposal is decided by role", checkProposal},
	{"a question is answered by button", checkQuestion},
	{"a confirmation is private to one person", checkConfirmation},
	{"progress is edited in place", checkProgress},
	{"held work is private until released", checkHeldWork},
	{"held work waits behind Show me", checkClosedDirectMessages},
	{"a direct message is answered there", checkDirectMessage},
	{"a command is answered privately", checkCommand},
	{"a long answer is not truncated", checkLongAnswer},
	{"a long diff is not truncated", checkLongDiff},
	{"no text triggers a notification", checkPings},
	{"an unauthorized viewer pauses the room", checkAudience},
	{"a viewer is rejected", checkViewer},
	{"a guest is ignored", checkIgnoredAccount(identity.Guest)},
	{"an external account is ignored", checkIgnoredAccount(identity.External)},
	{"a bot is ignored", checkIgnoredAccount(identity.Bot)},
	{"deactivation ends access", checkDeactivation},
	{"a post with an unknown outcome is not lost", checkFault(surfacetest.AcceptThenDrop)},
	{"rejected content is resent as plain text", checkFault(surfacetest.RejectContent)},
	{"a throttled post is retried", checkFault(surfacetest.Throttle)},
	{"work continues after a restart", checkRestart},
	{"missed messages are backfilled", checkBackfill},
	{"a restore repeats no request", checkRestore},
}

// Run checks every requirement on a surface, on loopback sockets and the real clock. Each case runs
// in parallel on a new platform, and is skipped if that lacks the capability.
func Run(t *testing.T, newPlatform func(t *testing.T) surfacetest.Platform) {
	runCases(t, func(t *testing.T, check func(*Fixture)) { check(NewFixture(t, newPlatform(t))) })
}

// RunInBubble is [Run] with each case in a synctest bubble, where timeouts take no real time.
// newPlatform is called in the bubble, and must meet the conditions of [NewInMemoryFixture].
func RunInBubble(t *testing.T, newPlatform func(t *testing.T) surfacetest.Platform) {
	runCases(t, func(t *testing.T, check func(*Fixture)) {
		synctest.Test(t, func(t *testing.T) { check(NewInMemoryFixture(t, newPlatform(t))) })
	})
}

func runCases(t *testing.T, runCase func(t *testing.T, check func(*Fixture))) {
	for _, testCase := range testCases {
		t.Run(testCase.name, func(t *testing.T) {
			t.Parallel()
			runCase(t, testCase.check)
		})
	}
}
