package oneroom

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// requireRelayed checks that a person's message appears once on each other surface, with their name
// and platform, and is not echoed. Call it after a later message in the same thread has appeared.
func (f *roomFixture) requireRelayed(from *e2e.Surface, person, text string, threads map[string]string) {
	f.t.Helper()
	for _, surface := range f.Surfaces {
		copies := surface.Users["vera"].ListMessages(text)
		if surface == from {
			assert.Empty(f.t, copies, "an echo on %s", surface.App)
			continue
		}
		require.Len(f.t, copies, 1, "%q on %s", text, surface.App)
		assert.Contains(f.t, copies[0].Text, fmt.Sprintf("%s (%s)", displayNames[person], platformNames[from.App]), surface.App)
		assert.Equal(f.t, threads[surface.App], getThreadID(copies[0]), "%q on %s", text, surface.App)
	}
}

func TestAskedInSlackContinuedInDiscordAcceptedInTeamsReadOnTheWeb(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newRoomFixture(t, database)
		gateway := f.StartGateway()
		asked := f.slack.Users["alice"].SendMention("when do we launch")
		first := f.agent.WaitForTurn("when do we launch")
		assert.Contains(t, first.Message.Text, "Alice Ng (editor of launch, on Slack)")
		first.SendReply("The plan says next week.")
		threads := f.waitOnAllSurfaces("The plan says next week.")
		assert.Equal(t, asked, threads[f.slack.App])

		f.discord.Users["bob"].SendReply(threads[f.discord.App], "make it later")
		second := f.agent.WaitForTurn("make it later")
		assert.Contains(t, second.Message.Text, "Bob Oduya (editor of launch, on Discord)")
		second.SendReply(proposal)
		assert.Equal(t, threads, f.waitOnAllSurfaces("I propose Friday."))

		gateway.Stop()
		f.StartGateway()
		card := f.teams.Users["alice"].WaitForMessage("I propose Friday.")
		f.teams.Users["vera"].PressButton(card, "Accept")
		assert.NotEmpty(t, f.teams.Users["vera"].WaitForMessage("You are a viewer").To)
		f.teams.Users["alice"].PressButton(card, "Accept")
		outcome := f.agent.WaitForTurn("accepted your proposal")
		assert.Contains(t, outcome.Message.Text, "Alice Ng")
		outcome.SendReply("The launch has moved.")
		assert.Equal(t, threads, f.waitOnAllSurfaces("The launch has moved."))
		for _, surface := range f.Surfaces {
			f.requireCardClosed(surface.Users["vera"], "I propose Friday.", "Accepted by Alice Ng.")
			assert.Empty(t, surface.Users["bob"].ListMessages("You are a viewer"))
		}
		f.requireRelayed(f.slack, "alice", "when do we launch", threads)
		f.requireRelayed(f.discord, "bob", "make it later", threads)
		assert.Len(t, f.agent.ListTurns(""), 3)
		assert.Len(t, f.Jaibber.ListThreads(), 1)

		f.web.Users["bob"].WaitForMessage("The launch has moved.")
		var texts []string
		for _, message := range f.web.Users["bob"].ListMessages("") {
			texts = append(texts, message.Text)
		}
		assert.Regexp(t, `(?s)^Alice Ng \(Slack\)\nwhen do we launch\n@writer\nThe plan says next week.\nBob Oduya \(Discord\)\nmake it later\n`+
			`@writer\nI propose Friday.*\+Friday.*Accepted by Alice Ng.\n@writer\nThe launch has moved.$`, strings.Join(texts, "\n"))
	})
}

func TestWorkFromAnySurfaceIsJoinedFromEveryOther(t *testing.T) {
	t.Parallel()
	f := newRoomFixture(t, storetest.SQLite(t))
	f.StartGateway()
	for i, origin := range f.Surfaces {
		request := "started on " + origin.App
		asked := origin.Users["alice"].SendMention(request)
		firstTurn := f.agent.WaitForTurn(request)
		firstTurn.SendReply("taken from " + origin.App)
		threads := f.waitOnAllSurfaces("taken from " + origin.App)
		assert.Equal(t, asked, threads[origin.App])

		formatReply := func(surface *e2e.Surface) string { return surface.App + " adds to " + origin.App }
		for _, surface := range f.Surfaces {
			surface.Users["bob"].SendReply(threads[surface.App], formatReply(surface))
			assert.Equal(t, firstTurn.Message.ProjectID, f.agent.WaitForTurn(formatReply(surface)).Message.ProjectID)
		}

		question := "Which day suits " + origin.App + "?"
		firstTurn.SendReply(question + "\n```room\n" + `{"event":"question","data":{"options":["day ` + origin.App + `","never"]}}` + "\n```")
		assert.Equal(t, threads, f.waitOnAllSurfaces(question))
		pressSurface := f.Surfaces[(i+1)%len(f.Surfaces)]
		pressSurface.Users["bob"].PressButton(pressSurface.Users["bob"].WaitForMessage(question), "day "+origin.App)
		assert.Equal(t, firstTurn.Message.ProjectID, f.agent.WaitForTurn("day "+origin.App).Message.ProjectID)

		f.requireRelayed(origin, "alice", request, threads)
		for _, surface := range f.Surfaces {
			f.requireRelayed(surface, "bob", formatReply(surface), threads)
			f.requireCardClosed(surface.Users["vera"], question, "Bob Oduya chose: day "+origin.App)
		}
	}
	assert.Len(t, f.Jaibber.ListThreads(), len(f.Surfaces))
}

func TestConcurrentPressesOnEverySurfaceDecideOnce(t *testing.T) {
	t.Parallel()
	f := newRoomFixture(t, storetest.SQLite(t))
	f.StartGateway()
	thread := f.teams.Users["alice"].SendMention("move the launch")
	f.agent.WaitForTurn("move the launch").SendReply(proposal)
	cards := map[*e2e.Surface]surfacetest.Message{}
	for _, surface := range f.Surfaces {
		cards[surface] = surface.Users["bob"].WaitForMessage("I propose Friday.")
	}
	for surface, card := range cards {
		surface.Users["bob"].PressButton(card, "Accept")
	}
	for _, surface := range f.Surfaces {
		f.requireCardClosed(surface.Users["vera"], "I propose Friday.", "Accepted by Bob Oduya.")
	}
	testutil.WaitUntil(t, "the three late presses to be rejected", func() bool {
		rejectionCount := 0
		for _, surface := range f.Surfaces {
			rejectionCount += len(surface.Users["bob"].ListMessages("settled already"))
		}
		return rejectionCount == 3
	})
	f.teams.Users["alice"].SendReply(thread, "anything else")
	f.agent.WaitForTurn("anything else")
	assert.Len(t, f.agent.ListTurns("accepted your proposal"), 1)
}

var stepPattern = regexp.MustCompile(`step \d`)

func TestPausingOneSurfaceLeavesTheOthersRunning(t *testing.T) {
	t.Parallel()
	chatPlatforms := []string{"Slack", "Discord", "Teams"}
	for i, name := range chatPlatforms {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newRoomFixture(t, storetest.SQLite(t))
			f.StartGateway()
			paused, other := f.Surfaces[i], f.Surfaces[(i+1)%len(chatPlatforms)]
			other.Users["alice"].SendMention("plan the launch")
			f.agent.WaitForTurn("plan the launch").SendReply("step 1")
			threads := f.waitOnAllSurfaces("step 1")

			require.NoError(t, paused.Platform.JoinChannel(paused.Channels[0], paused.AddUser("nina").ID))
			paused.Users["nina"].WaitForMessage("I have paused here")
			other.Users["bob"].SendReply(threads[other.App], "step 2")
			f.agent.WaitForTurn("step 2").SendReply("step 3 " + proposal)
			other.Users["bob"].PressButton(other.Users["bob"].WaitForMessage("step 3"), "Accept")
			f.agent.WaitForTurn("accepted your proposal").SendReply("step 4")
			f.web.Users["alice"].SendMention("other work")
			f.agent.WaitForTurn("other work").SendReply("its answer")
			for _, surface := range f.Surfaces {
				if surface != paused {
					surface.Users["vera"].WaitForMessage("step 4")
					surface.Users["vera"].WaitForMessage("its answer")
					assert.Empty(t, surface.Users["vera"].ListMessages("I have paused here"), surface.App)
				}
			}
			status := f.MustRunCommand("status")
			assert.Contains(t, status, paused.Channels[0])
			assert.Len(t, paused.Users["nina"].ListMessages("step "), 1, "only what was posted before nina joined")
			assert.Empty(t, paused.Users["nina"].ListMessages("other work"))

			require.NoError(t, paused.Platform.LeaveChannel(paused.Channels[0], paused.Users["nina"].ID))
			paused.Users["vera"].WaitForMessage("step 4")
			f.requireCardClosed(paused.Users["vera"], "step 3", "Accepted by Bob Oduya.")
			var steps []string
			for _, message := range paused.Users["vera"].ListMessages("step ") {
				steps = append(steps, stepPattern.FindString(message.Text))
				assert.Equal(t, threads[paused.App], message.Thread)
			}
			assert.Equal(t, []string{"step 1", "step 2", "step 3", "step 4"}, steps)
			assert.Equal(t, getThreadID(paused.Users["vera"].WaitForMessage("other work")), paused.Users["vera"].WaitForMessage("its answer").Thread)
		})
	}
}
