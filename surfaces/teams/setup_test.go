package teams_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"image/png"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func TestParseChannelIDAcceptsIDsAndLinks(t *testing.T) {
	t.Parallel()
	const id = "19:8j-Mn_a1@thread.tacv2"
	for _, input := range []string{
		id, " " + id + "\r\n", "19:8j-Mn_a1@THREAD.TACV2", "19%3A8j-Mn_a1%40thread.tacv2", id + ";messageid=17",
		"https://teams.microsoft.com/l/channel/19%3A8j-Mn_a1%40thread.tacv2/R%26D%20100%25?groupId=g&tenantId=t",
		"https://teams.cloud.microsoft/l/message/" + id + "/17?parentMessageId=17",
		"https://teams.microsoft.com/l/team/19%3a8j-Mn_a1%40thread.tacv2/conversations?groupId=g",
		"https://teams.microsoft.com/_#/conversations/General?threadId=" + id + "&ctx=channel",
	} {
		actual, err := teams.Kind.ParseChannel(input)
		require.NoError(t, err, input)
		assert.Equal(t, id, actual)
	}
	for input, expectedError := range map[string]string{
		"General": "not a Teams channel", "": "not a Teams channel", "https://acme.slack.com/archives/C0LAUNCH": "not a Teams channel",
		"https://teams.microsoft.com/l/chat/19:abc@thread.v2/conversations": "group chat",
	} {
		_, err := teams.Kind.ParseChannel(input)
		assert.ErrorContains(t, err, expectedError)
	}
}

func FuzzChannel(f *testing.F) {
	f.Add("https://teams.microsoft.com/l/channel/19%3Aa%40thread.skype/x?threadId=1#y")
	f.Fuzz(func(t *testing.T, input string) {
		if id, err := teams.Kind.ParseChannel(input); err == nil {
			reparsedID, err := teams.Kind.ParseChannel(id)
			require.NoError(t, err)
			require.Equal(t, id, reparsedID)
		}
	})
}

func TestParseUserIDAcceptsObjectIDVariants(t *testing.T) {
	t.Parallel()
	for _, input := range []string{buttonTarget, " {" + strings.ToUpper(buttonTarget) + "} ", "8:orgid:" + buttonTarget} {
		actual, err := teams.Kind.ParseUser(input)
		require.NoError(t, err)
		assert.Equal(t, buttonTarget, actual)
	}
	_, err := teams.Kind.ParseUser("alice@acme.example")
	assert.ErrorContains(t, err, "Object ID")
}

func TestSettingsValidation(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for key, mutate := range map[string]func(*teams.Settings){
			"app_id":        func(s *teams.Settings) { s.AppID = "roomgate" },
			"app_secret":    func(s *teams.Settings) { s.AppSecret = buttonTarget },
			"tenant_id":     func(s *teams.Settings) { s.TenantID = "acme.example" },
			"bot_tenant_id": func(s *teams.Settings) { s.BotTenantID = "common" },
			"text_format":   func(s *teams.Settings) { s.TextFormat = "xml" },
			"notices":       func(s *teams.Settings) { s.Notices = "channel" },
			"service_url":   func(s *teams.Settings) { s.ServiceURL = "smba.trafficmanager.net" },
			"login_url":     func(s *teams.Settings) { s.LoginURL = "http://login.example/" },
			"keys_url":      func(s *teams.Settings) { s.KeysURL = "" },
			"graph_url":     func(s *teams.Settings) { s.GraphURL = "ftp://127.0.0.1/" },
		} {
			settings := teams.NewDefaultSettings()
			settings.AppID, settings.AppSecret, settings.TenantID = teamstest.AppID, teamstest.AppSecret, teamstest.TenantID
			require.Empty(t, settings.Check())
			mutate(settings)
			fieldErrors := settings.Check()
			require.Len(t, fieldErrors, 1, key)
			assert.Equal(t, key, fieldErrors[0].Key)
		}

		fixture := newAppFixture(t, teamstest.Options{}, func(s *teams.Settings) {
			s.TenantID, s.TextFormat = "{"+strings.ToUpper(s.TenantID)+"}", "ExtendedMarkdown"
			s.LoginURL = strings.TrimSuffix(s.LoginURL, "/")
		})
		fixture.sendPost(chat.Post{Destination: chat.Destination{Channel: fixture.channel, Thread: fixture.receiveMessage(fixture.newMentionActivity("hi")).ID}, Text: "hello"})
	})
}

func TestManifest(t *testing.T) {
	t.Parallel()
	request := surfaces.ManifestRequest{BotName: "Acme Rooms", AppName: "office", PublicURL: "https://rooms.acme.example/", AppID: teamstest.AppID}
	appPackage, err := teams.Kind.BuildManifest(request)
	require.NoError(t, err)
	assert.Contains(t, appPackage.Instructions, "https://rooms.acme.example/office/messages")
	files, err := zip.NewReader(bytes.NewReader(appPackage.Content), int64(len(appPackage.Content)))
	require.NoError(t, err)
	text, err := fs.ReadFile(files, "manifest.json")
	require.NoError(t, err)
	var manifest struct {
		Version       string
		Bots          []map[string]any
		Icons         struct{ Color, Outline string }
		Authorization struct {
			Permissions struct{ ResourceSpecific []struct{ Name string } }
		}
	}
	require.NoError(t, json.Unmarshal(text, &manifest))
	assert.Equal(t, []map[string]any{{"botId": teamstest.AppID, "scopes": []any{"team", "personal"}, "supportsFiles": true}}, manifest.Bots)
	assert.Regexp(t, `^1\.[1-9]\d{4}\.\d+$`, manifest.Version)
	assert.Len(t, manifest.Authorization.Permissions.ResourceSpecific, len(teams.Permissions))
	for name, size := range map[string]int{manifest.Icons.Color: 192, manifest.Icons.Outline: 32} {
		file, err := files.Open(name)
		require.NoError(t, err)
		icon, err := png.DecodeConfig(file)
		require.NoError(t, err)
		assert.Equal(t, []int{size, size}, []int{icon.Width, icon.Height})
	}

	for expectedError, invalid := range map[string]surfaces.ManifestRequest{
		"app id":        {PublicURL: request.PublicURL},
		"public URL":    {AppID: request.AppID, PublicURL: "http://127.0.0.1:8080"},
		"30 characters": {AppID: request.AppID, PublicURL: request.PublicURL, BotName: strings.Repeat("x", 31)},
	} {
		_, err := teams.Kind.BuildManifest(invalid)
		assert.ErrorContains(t, err, expectedError)
	}
}

func TestPackageVersionIncreasesWithTime(t *testing.T) {
	t.Parallel()
	midnight := time.Date(2027, 1, 9, 0, 0, 0, 0, time.UTC)
	assert.Equal(t, "1.20826.86399", teams.FormatPackageVersion(midnight.Add(-time.Second)))
	assert.Equal(t, "1.20827.0", teams.FormatPackageVersion(midnight))
}

func (fixture *appFixture) listDiagnosticErrors(channels ...string) string {
	var details []string
	for _, diagnostic := range fixture.Diagnose(fixture.Context(), channels) {
		if diagnostic.Hint != "" {
			details = append(details, diagnostic.Detail)
		}
	}
	return strings.Join(details, "\n")
}

func TestDoctor(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		fixture := newAppFixture(t, teamstest.Options{})
		assert.Equal(t, "no activity has been received from Teams", fixture.listDiagnosticErrors(fixture.channel))
		fixture.receiveMessage(fixture.newMentionActivity("hi"))
		assert.Empty(t, fixture.listDiagnosticErrors(fixture.channel))
		assert.Contains(t, fixture.listDiagnosticErrors(fixture.server.AddChannelTo(fixture.channel, "shared", teamstest.Shared)), "shared channel")
		assert.Contains(t, fixture.listDiagnosticErrors("19:unknown@thread.tacv2"), "add the app to the team")
		require.NoError(t, fixture.server.RemoveBot(fixture.channel))
		assert.NotEmpty(t, fixture.listDiagnosticErrors(fixture.channel))

		fixture = newAppFixture(t, teamstest.Options{}, func(s *teams.Settings) { s.AppSecret = "wrong~secret" })
		assert.Contains(t, fixture.listDiagnosticErrors(fixture.channel), "AADSTS7000215")
	})
}

func TestDoctorReportsEachMissingPermission(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		for _, permission := range teams.Permissions {
			fixture := newAppFixture(t, teamstest.Options{UntypedChannels: true})
			require.NoError(t, fixture.server.RevokePermission(fixture.channel, permission))
			assert.Contains(t, fixture.listDiagnosticErrors(fixture.channel, fixture.server.AddChannelTo(fixture.channel, "private", teamstest.Private, fixture.alice)), permission)
		}
	})
}
