package e2e_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/bwmarrin/discordgo"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/discordtest"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

type closablePlatform interface {
	surfacetest.Platform
	Close()
}

// newPlatformFixture writes a config with one private room on platform, and returns its owner.
func newPlatformFixture(t *testing.T, platform closablePlatform) (*e2e.Fixture, *surfacetest.User) {
	t.Cleanup(platform.Close)
	f := e2e.NewFixture(t, storetest.SQLite(t), e2e.NewJaibber(t, sandbox.Options{}), platform)
	f.Jaibber.MustAddAgent(sandbox.AgentSpec{Handle: e2e.AgentHandle, Respond: sandbox.NewTextResponder(func(string) string { return "A first answer" })})
	f.Config["public_url"] = "https://rooms.acme.example"
	f.AddPerson("alice", e2e.Map{})
	f.AddRoom("launch", e2e.Map{"members": e2e.Map{"alice": "owner"}}, f.Surfaces...)
	f.WriteConfig()
	return f, f.Surfaces[0].Users["alice"]
}

func TestDoctorAndFirstAnswerOnDiscordAndTeams(t *testing.T) {
	t.Parallel()
	for secret, platform := range map[string]closablePlatform{
		"token": discordtest.NewPlatform(discordtest.Options{}), "app_secret": teamstest.New(teamstest.Options{}),
	} {
		app := platform.GetKind().Type
		t.Run(app, func(t *testing.T) {
			t.Parallel()
			fixture, user := newPlatformFixture(t, platform)
			output, err := fixture.RunCommand("doctor")
			require.NoError(t, err, output)
			assert.Contains(t, output, "everyone in "+app+":"+user.Channel+" may see it")

			g := fixture.StartGateway()
			user.SendMention("Hello")
			user.WaitForMessage("A first answer")
			g.Stop()

			settings := fixture.GetSection("surfaces", app)
			settings[secret] = settings[secret].(string) + "x"
			fixture.WriteConfig()
			output, err = fixture.RunCommand("doctor")
			require.Error(t, err)
			t.Log(output)
			assert.Regexp(t, `FAIL  `+app+`.*\n +-> .*(?i:token|secret)`, output)
		})
	}
}

func TestDoctorNamesADiscordIntentThatIsOff(t *testing.T) {
	t.Parallel()
	fixture, _ := newPlatformFixture(t, discordtest.NewPlatform(discordtest.Options{IntentsOff: int(discordgo.IntentMessageContent)}))
	output, err := fixture.RunCommand("doctor")
	require.Error(t, err)
	assert.Regexp(t, `(?i)FAIL.*message content.*\n +-> `, output)
}

func TestARecordedSlackMentionIsAnsweredInItsThread(t *testing.T) {
	t.Parallel()
	directory := os.Getenv("ROOMGATE_RECORDED")
	if directory == "" {
		t.Skip("set ROOMGATE_RECORDED to the directory that holds slack.json")
	}
	file, err := os.ReadFile(filepath.Join(directory, "slack.json"))
	require.NoError(t, err)
	var recorded struct {
		BotUserID string
		Mention   json.RawMessage
	}
	var mention struct {
		Event struct{ User, Channel, TS string }
	}
	require.NoError(t, json.Unmarshal(file, &recorded))
	require.NoError(t, json.Unmarshal(recorded.Mention, &mention))
	event := mention.Event

	f := newSlackFixture(t, storetest.SQLite(t), slacktest.Options{BotUser: recorded.BotUserID})
	f.slack.PutUser(slacktest.User{ID: event.User, Name: "dana"})
	f.slack.CreateChannel(slacktest.Channel{ID: event.Channel, Name: "general"}, event.User)
	f.slack.SendMessage(slacktest.UserMessage{Channel: event.Channel, User: event.User, TS: event.TS, Text: "recorded", SkipEvent: true})
	f.SetRoom("general", e2e.Map{"visibility": "team", "agents": "writer", "channels": "slack:" + event.Channel})
	f.StartGateway()
	f.slack.DeliverPayload(slacktest.EventsAPI, recorded.Mention)
	assert.Equal(t, event.TS, e2e.WaitForMessage(t, f.Surfaces[0].Platform, event.User, "Noted.").Thread)
	assert.Len(t, f.Jaibber.ListThreads(), 1)
}
