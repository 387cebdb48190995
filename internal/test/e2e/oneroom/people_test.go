package oneroom

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

var linkCommandPattern = regexp.MustCompile(`link \w{5}-\w{5}`)

// requestLinkCommand returns the command that user is told to send from their other account.
func requestLinkCommand(user *surfacetest.User) string {
	user.T.Helper()
	const offer = "From your other account"
	offerCount := len(user.ListMessages(offer))
	user.SendDirectMessage("link")
	return linkCommandPattern.FindString(user.WaitForNthMessage(offerCount+1, offer).Text)
}

func (f *roomFixture) requireNotVisible(text string, people ...string) {
	f.t.Helper()
	for _, surface := range f.Surfaces {
		for _, person := range people {
			require.Empty(f.t, surface.Users[person].ListMessages(text), "%s on %s", person, surface.App)
		}
	}
}

func TestLinkRequiresBothAccountsAndListsItsRoles(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newRoomFixture(t, database)
		delete(f.GetSection("people", "alice"), "teams")
		gateway := f.StartGateway()
		f.slack.Users["alice"].SendMention("private: what is my salary")
		f.agent.WaitForTurn("what is my salary").SendReply("the figure")
		f.slack.Users["alice"].WaitForMessage("the figure")
		f.slack.Users["bob"].SendMention("plan the launch")
		f.agent.WaitForTurn("plan the launch").SendReply("the plan")
		// Her Teams account is in the channel, and is not linked yet.
		f.teams.Users["vera"].WaitForMessage("I have paused here")
		f.teams.Users["alice"].SendDirectMessage("status")
		f.teams.Users["alice"].WaitForMessage("not a member of any room")

		command := requestLinkCommand(f.slack.Users["alice"])
		f.teams.Users["alice"].SendDirectMessage(strings.ToLower(command))
		f.teams.Users["alice"].PressButton(f.teams.Users["alice"].WaitForMessage("Confirm only if Alice Ng"), "Confirm")
		second := f.slack.Users["alice"].WaitForMessage("Confirm only if")
		assert.Contains(t, second.Text, "teams:"+f.teams.Users["alice"].ID)
		assert.Contains(t, second.Text, "It will become editor in launch.")
		f.teams.Users["alice"].SendDirectMessage("status")
		f.teams.Users["alice"].WaitForNthMessage(2, "not a member of any room")

		f.slack.Users["alice"].PressButton(second, "Confirm")
		f.slack.Users["alice"].WaitForMessage("Your accounts are linked.")
		f.teams.Users["alice"].WaitForMessage("Your accounts are linked.")
		f.teams.Users["vera"].WaitForMessage("the plan")
		f.discord.Users["bob"].SendDirectMessage(command)
		f.discord.Users["bob"].WaitForMessage("wrong, used or expired")

		// What was held before the link is visible to the linked account, and the link survives a restart.
		gateway.Stop()
		f.StartGateway()
		f.teams.Users["alice"].SendDirectMessage("status")
		held := f.teams.Users["alice"].WaitForMessage("the figure")
		f.requireNotVisible("the figure", "bob", "vera")
		f.teams.Users["alice"].PressButton(held, "Release")
		f.waitOnAllSurfaces("the figure")
		for _, surface := range f.Surfaces {
			assert.Contains(t, surface.Users["bob"].WaitForMessage("the figure").Text, "Released by Alice Ng.")
		}
		f.slack.Users["alice"].WaitForMessage("Released to the room.")
		f.requireNotVisible("salary", "bob", "vera")
	})
}

func TestLinkCodeIsRejectedForAnotherPerson(t *testing.T) {
	t.Parallel()
	f := newRoomFixture(t, storetest.SQLite(t))
	f.StartGateway()
	f.teams.Users["bob"].SendDirectMessage(requestLinkCommand(f.slack.Users["alice"]))
	f.teams.Users["bob"].WaitForMessage("two different people")

	f.discord.AddUser("nina")
	f.discord.Users["nina"].SendDirectMessage(requestLinkCommand(f.slack.Users["alice"]))
	f.discord.Users["nina"].PressButton(f.discord.Users["nina"].WaitForMessage("Confirm only if"), "Confirm")
	f.slack.Users["alice"].PressButton(f.slack.Users["alice"].WaitForMessage("Confirm only if nina"), "Cancel")
	f.requireCardClosed(f.slack.Users["alice"], "Confirm only if nina", "Cancelled.")
	f.discord.Users["nina"].SendDirectMessage("status")
	f.discord.Users["nina"].WaitForMessage("not a member of any room")

	for range 4 {
		f.discord.Users["nina"].SendDirectMessage("link AAAAA-AAAAA")
	}
	f.discord.Users["nina"].WaitForNthMessage(4, "wrong, used or expired")
	f.discord.Users["nina"].SendDirectMessage(requestLinkCommand(f.slack.Users["alice"]))
	f.discord.Users["nina"].WaitForMessage("too many tries")
	assert.Len(t, f.discord.Users["nina"].ListMessages("Confirm only if"), 1)
}

func TestHeldWorkIsDeliveredToEachAccountOfItsPerson(t *testing.T) {
	t.Parallel()
	f := newRoomFixture(t, storetest.SQLite(t))
	f.StartGateway()
	// Teams describes people only within a team, which the app learns of when the room first posts there.
	f.slack.Users["bob"].SendMention("good morning")
	f.agent.WaitForTurn("good morning").SendReply("and to you")
	f.waitOnAllSurfaces("and to you")
	require.NoError(t, f.slack.Platform.CloseDirectMessages(f.slack.Users["alice"].ID))
	require.NoError(t, f.discord.Platform.CloseDirectMessages(f.discord.Users["alice"].ID))
	f.slack.Users["alice"].SendMention("private: what is my salary")
	asked := f.agent.WaitForTurn("what is my salary")
	asked.SendReply("the gross figure")
	held := f.teams.Users["alice"].WaitForMessage("the gross figure")
	assert.Equal(t, f.teams.Users["alice"].ID, held.To)
	f.web.Users["alice"].WaitForMessage("the gross figure")
	f.slack.Users["bob"].WaitForMessage("Something waits for Alice Ng")

	f.teams.Users["alice"].SendMessage(surfacetest.UserMessage{Thread: held.ID, Text: "and after tax"})
	followUp := f.agent.WaitForTurn("and after tax")
	assert.Equal(t, asked.Message.ProjectID, followUp.Message.ProjectID)
	followUp.SendReply("the net figure")
	f.teams.Users["alice"].WaitForMessage("the net figure")

	f.teams.Users["bob"].SendMention("something shared")
	f.agent.WaitForTurn("something shared").SendReply("a shared answer")
	f.waitOnAllSurfaces("a shared answer")
	for _, surface := range []*e2e.Surface{f.discord, f.teams, f.web} {
		assert.Empty(t, surface.Users["bob"].ListMessages("Something waits"), "the notice appears only on the surface of the request")
	}
	f.requireNotVisible("figure", "bob", "vera")

	f.web.Users["alice"].PressButton(f.web.Users["alice"].WaitForMessage("the net figure"), "Release")
	f.waitOnAllSurfaces("the net figure")
	f.teams.Users["alice"].WaitForMessage("Released to the room.")
	for _, text := range []string{"gross", "salary", "after tax"} {
		f.requireNotVisible(text, "bob", "vera")
	}
}
