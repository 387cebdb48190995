package e2e_test

import (
	"flag"
	"strings"
	"sync"
	"testing"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

var runsSlowTests = flag.Bool("slow", false, "also run the tests that build releases or wait for the retention timer")

func skipUnlessSlow(t *testing.T) {
	t.Helper()
	if !*runsSlowTests {
		t.Skip("slow: run `go test ./internal/test/e2e -slow`")
	}
}

const requestPrefix = "repeat "

// slackFixture has one private room on Slack, whose agent repeats the word after requestPrefix.
type slackFixture struct {
	*e2e.Fixture
	slack      *slacktest.Server
	alice, bob *surfacetest.User
	channel    string

	mu            sync.Mutex
	forwardCounts map[string]int
}

func newSlackFixture(t *testing.T, database string, options slacktest.Options) *slackFixture {
	t.Helper()
	platform := slacktest.NewPlatform(options)
	t.Cleanup(platform.Close)
	f := &slackFixture{slack: platform.Server, forwardCounts: map[string]int{}}
	f.Fixture = e2e.NewFixture(t, database, e2e.NewJaibber(t, sandbox.Options{NoLimits: true}), platform)
	f.Jaibber.MustAddAgent(sandbox.AgentSpec{Handle: e2e.AgentHandle, Respond: sandbox.NewTextResponder(f.handleForward)})
	f.AddPerson("alice", e2e.Map{"name": "Alice Ng"})
	f.AddPerson("bob", e2e.Map{})
	surface := f.Surfaces[0]
	f.AddRoom("launch", e2e.Map{"members": e2e.Map{"alice": "owner", "bob": "editor"}}, surface)
	f.alice, f.bob, f.channel = surface.Users["alice"], surface.Users["bob"], surface.Channels[0]
	return f
}

func (f *slackFixture) handleForward(text string) string {
	_, request, found := strings.CutLast(text, requestPrefix)
	if !found {
		return "Noted."
	}
	word := strings.Fields(request)[0]
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forwardCounts[word]++
	return formatAnswer(word)
}

func (f *slackFixture) countForwards(word string) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.forwardCounts[word]
}

func formatAnswer(word string) string { return "You said " + word + "." }

// requireAnswer sends a request for word as user, and returns the answer.
func requireAnswer(user *surfacetest.User, word string) surfacetest.Message {
	user.T.Helper()
	user.SendMention(requestPrefix + word)
	return user.WaitForMessage(formatAnswer(word))
}

func requireHeldAnswer(user *surfacetest.User, word string) surfacetest.Message {
	user.T.Helper()
	user.SendMention("private: " + requestPrefix + word)
	return user.WaitForMessage(formatAnswer(word))
}

// requireRejection sends a request for word as user, and waits for any response.
func requireRejection(user *surfacetest.User, word string) {
	user.T.Helper()
	messageCount := len(user.ListMessages(""))
	user.SendMention(requestPrefix + word)
	user.WaitForNthMessage(messageCount+1, "")
}
