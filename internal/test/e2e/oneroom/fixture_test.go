package oneroom

import (
	"cmp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/discordtest"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
	"github.com/roomgate/roomgate/testkit/testutil"
	"github.com/roomgate/roomgate/testkit/webtest"
)

const proposal = "I propose Friday.\n```diff\n--- a/plan.txt\n+++ b/plan.txt\n@@ -1 +1 @@\n-Monday\n+Friday\n```"

var (
	displayNames  = map[string]string{"alice": "Alice Ng", "bob": "Bob Oduya", "vera": "Vera Lind"}
	platformNames = map[string]string{"slack": "Slack", "discord": "Discord", "teams": "Teams", "web": "Web"}
)

// roomFixture is a private room whose members each have an account on every platform.
type roomFixture struct {
	*e2e.Fixture
	t                          *testing.T
	slack, discord, teams, web *e2e.Surface
	agent                      *e2e.ManualAgent
}

func newRoomFixture(t *testing.T, database string) *roomFixture {
	slack, discord := slacktest.NewPlatform(slacktest.Options{}), discordtest.NewPlatform(discordtest.Options{})
	teams, web := teamstest.New(teamstest.Options{}), webtest.New()
	for _, closePlatform := range []func(){slack.Close, discord.Close, teams.Close, web.Close} {
		t.Cleanup(closePlatform)
	}
	f := &roomFixture{t: t, Fixture: e2e.NewFixture(t, database, e2e.NewJaibber(t, sandbox.Options{NoLimits: true}), slack, discord, teams, web)}
	f.agent = f.Jaibber.AddManualAgent()
	f.slack, f.discord, f.teams, f.web = f.Surfaces[0], f.Surfaces[1], f.Surfaces[2], f.Surfaces[3]
	for person, name := range displayNames {
		f.AddPerson(person, e2e.Map{"name": name})
		delete(f.GetSection("people", person), "web")
	}
	f.AddRoom("launch", e2e.Map{"members": e2e.Map{"alice": "editor", "bob": "editor", "vera": "viewer"}}, f.Surfaces...)
	return f
}

// waitOnAllSurfaces waits for a shared message on each surface, and returns its thread by app.
func (f *roomFixture) waitOnAllSurfaces(text string) map[string]string {
	f.t.Helper()
	threads := map[string]string{}
	for _, surface := range f.Surfaces {
		threads[surface.App] = getThreadID(surface.Users["vera"].WaitForMessage(text))
	}
	return threads
}

func getThreadID(message surfacetest.Message) string { return cmp.Or(message.Thread, message.ID) }

// requireCardClosed waits until the one card that contains text shows outcome and has no buttons.
func (f *roomFixture) requireCardClosed(user *surfacetest.User, text, outcome string) {
	f.t.Helper()
	testutil.WaitUntil(f.t, user.ID+" to see the outcome "+outcome, func() bool {
		return strings.Contains(user.WaitForMessage(text).Text, outcome)
	})
	cards := user.ListMessages(text)
	require.Len(f.t, cards, 1, user.ID)
	require.Empty(f.t, cards[0].Buttons, user.ID)
}
