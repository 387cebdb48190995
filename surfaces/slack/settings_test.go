package slack_test

import (
	"encoding/json"
	"testing"

	slackapi "github.com/slack-go/slack"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/slack"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

func TestCheck_ValidatesSettings(t *testing.T) {
	t.Parallel()
	for message, change := range map[string]func(*slack.Settings){
		"":                          func(s *slack.Settings) { s.BotToken, s.APIURL = " xoxb-canary\r\n", "http://127.0.0.1:1/api" },
		"are swapped":               func(s *slack.Settings) { s.BotToken, s.AppToken = s.AppToken, s.BotToken },
		"bot_token is missing":      func(s *slack.Settings) { s.BotToken = "" },
		"does not start with xoxb-": func(s *slack.Settings) { s.BotToken = "xoxp-canary" },
		"rotating":                  func(s *slack.Settings) { s.BotToken = "xoxe.xoxb-canary" },
		"does not start with xapp-": func(s *slack.Settings) { s.AppToken = "canary" },
		"signing_secret is needed":  func(s *slack.Settings) { s.AppToken = "" },
		"https":                     func(s *slack.Settings) { s.APIURL = "http://slack.example/api/" },
		"from 1 to 10":              func(s *slack.Settings) { s.Sockets = 11 },
	} {
		settings := slack.Kind.NewSettings().(*slack.Settings)
		settings.BotToken, settings.AppToken = "xoxb-canary", "xapp-canary"
		change(settings)
		fieldErrors := settings.Check()
		if message == "" {
			assert.Empty(t, fieldErrors)
			assert.Equal(t, "http://127.0.0.1:1/api/", settings.APIURL)
		} else if assert.Len(t, fieldErrors, 1, message) {
			assert.Contains(t, fieldErrors[0].Message, message)
			assert.NotContains(t, fieldErrors[0].Message+fieldErrors[0].Hint, "canary")
		}
	}
}

func TestKind_ParsesPastedIDs(t *testing.T) {
	t.Parallel()
	for _, input := range []string{
		"C0LAUNCH", " c0launch\r", "<#C0LAUNCH|launch>", "https://acme.slack.com/archives/C0LAUNCH", "slack://channel?team=T1&id=C0LAUNCH",
		"https://acme.slack.com/archives/C0LAUNCH/p1767224888280449?thread_ts=1.2", "https://app.slack.com/client/T0ACME/C0LAUNCH/",
	} {
		id, err := slack.Kind.ParseChannel(input)
		require.NoError(t, err, input)
		assert.Equal(t, "C0LAUNCH", id)
	}
	for _, input := range []string{"", "#general", "general", "c", "D0DIRECT", "U0ALICE", "https://discord.com/channels/1/C0LAUNCH", "https://notslack.com/archives/C0LAUNCH"} {
		_, err := slack.Kind.ParseChannel(input)
		assert.ErrorContains(t, err, "Copy link", input)
	}
	for _, input := range []string{"U0ALICE", "u0alice", "<@U0ALICE>", "https://acme.slack.com/team/U0ALICE"} {
		id, err := slack.Kind.ParseUser(input)
		require.NoError(t, err, input)
		assert.Equal(t, "U0ALICE", id)
	}
	_, err := slack.Kind.ParseUser("ursula")
	assert.ErrorContains(t, err, "Copy member ID")
}

func TestDiagnose_ReportsEachMissingScope(t *testing.T) {
	t.Parallel()
	result, err := slack.Kind.BuildManifest(surfaces.ManifestRequest{BotName: "Helper", AppName: "chat", PublicURL: "https://rooms.example"})
	require.NoError(t, err)
	assert.Contains(t, result.Instructions, "https://rooms.example/chat/events")
	var manifest slackapi.Manifest
	require.NoError(t, json.Unmarshal(result.Content, &manifest))
	assert.True(t, manifest.Settings.SocketModeEnabled && manifest.Settings.Interactivity.IsEnabled && manifest.Features.AppHome.MessagesTabEnabled)
	assert.Subset(t, manifest.Settings.EventSubscriptions.BotEvents, []string{"message.groups", "message.im", "member_joined_channel", "user_change"})
	require.Contains(t, manifest.OAuthConfig.Scopes.Bot, "chat:write")

	for _, scope := range manifest.OAuthConfig.Scopes.Bot {
		t.Run(scope, func(t *testing.T) {
			runWithFixture(t, slacktest.Options{WithoutScopes: []string{scope}}, func(t *testing.T, f *fixture) {
				diagnostic := f.app.Diagnose(t.Context(), nil)[1]
				assert.Contains(t, diagnostic.Hint, "add the bot scope "+scope+" ")
				if diagnostic.Optional {
					f.runApp()
				} else {
					assert.ErrorContains(t, f.app.Run(t.Context()), diagnostic.Hint)
				}
			})
		})
	}
}

func TestRun_ReportsInvalidToken(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		for _, c := range []struct{ bot, app, expected string }{
			{slacktest.AppToken, slacktest.BotToken, "bot_token: Slack refuses it (not_allowed_token_type)"},
			{"xoxb-old", slacktest.AppToken, "bot_token: Slack refuses it (invalid_auth)"},
			{slacktest.BotToken, "xapp-old", "app_token: Slack refuses it (invalid_auth): create a token"},
		} {
			f.settings.BotToken, f.settings.AppToken = c.bot, c.app
			assert.ErrorContains(t, f.openApp().Run(t.Context()), c.expected)
		}
	})
}

func TestDiagnose_ChecksEachChannel(t *testing.T) {
	runWithFixture(t, slacktest.Options{}, func(t *testing.T, f *fixture) {
		f.slack.CreateChannel(slacktest.Channel{ID: "C1", Archived: true})
		f.slack.CreateChannel(slacktest.Channel{ID: "C2", Shared: true})
		f.slack.CreateChannel(slacktest.Channel{ID: "C3"})
		f.slack.LeaveChannel("C3", slacktest.BotUser)
		var hints []string
		for _, diagnostic := range f.app.Diagnose(t.Context(), []string{launch, "C1", "C2", "C3", "C4"}) {
			hints = append(hints, diagnostic.Hint)
		}
		assert.Equal(t, []string{
			"", "", "", "unarchive it, or take it out of the config", "stop sharing it, or use another channel",
			"type /invite @roomgate in the channel", "check the id, and type /invite @roomgate in the channel",
		}, hints)
		assert.Zero(t, f.slack.CountSockets())
	})
}

func TestManifest_UsesASCIIBotName(t *testing.T) {
	t.Parallel()
	for name, expected := range map[string]string{
		"Team Helper": "Team Helper", "助手": "Roomgate", "Помощник 2": "Roomgate", "Aide équipe": "Aide equipe", "助手 Bot 🤖": "Bot", "Ｂｏｔ": "Bot",
	} {
		result, err := slack.Kind.BuildManifest(surfaces.ManifestRequest{BotName: name})
		require.NoError(t, err)
		var manifest slackapi.Manifest
		require.NoError(t, json.Unmarshal(result.Content, &manifest))
		assert.Equal(t, name, manifest.Display.Name)
		assert.Equal(t, expected, manifest.Features.BotUser.DisplayName)
		assert.Contains(t, result.Instructions, "/invite @"+expected+"\n")
	}
}

func TestDiagnose_ReportsUnconfirmedEmails(t *testing.T) {
	runWithFixture(t, slacktest.Options{PageSize: 2}, func(t *testing.T, f *fixture) {
		f.slack.PutUser(slacktest.User{ID: "U0FORMER", Email: "former@acme.example", UnconfirmedEmail: true, Deleted: true})
		f.slack.PutUser(slacktest.User{ID: "U0CAROL", Name: "Carol", Email: "carol@acme.example", UnconfirmedEmail: true})
		diagnostics := f.app.Diagnose(t.Context(), nil)
		diagnostic := diagnostics[len(diagnostics)-1]
		assert.Contains(t, diagnostic.Detail, "is_email_confirmed")
		assert.Contains(t, diagnostic.Detail, "Carol (U0CAROL)")
		assert.NotContains(t, diagnostic.Detail, "U0FORMER")
		assert.Contains(t, diagnostic.Hint, "{slack: U0CAROL}")
		assert.True(t, diagnostic.Optional)
	})
}
