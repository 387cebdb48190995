package cli

import (
	"context"
	"io"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/store"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

func TestInitDerivesRoomAccessFromChannel(t *testing.T) {
	slack := slacktest.NewPlatform(slacktest.Options{})
	defer slack.Close()
	user := slack.AddUser("dana", identity.Member)
	publicChannel, privateChannel := slack.AddChannel("town", false, user), slack.AddChannel("hiring", true, user)
	for name, c := range map[string]struct {
		channel, botToken, answer string
		expectTeam                bool
	}{
		"public":                {publicChannel, slacktest.BotToken, "", true},
		"private":               {privateChannel, slacktest.BotToken, "y", false},
		"unreadable":            {"C0UNKNOWN", slacktest.BotToken, "", false},
		"revoked token":         {publicChannel, "xoxb-revoked", "", false},
		"unreadable, confirmed": {"C0UNKNOWN", slacktest.BotToken, "y", true},
	} {
		t.Run(name, func(t *testing.T) {
			enterEmptyDirectory(t)
			t.Setenv("SLACK_BOT_TOKEN", c.botToken)
			t.Setenv("SLACK_APP_TOKEN", slacktest.AppToken)
			t.Setenv(keyVariable, "jb_0123456789")
			_, err := runCommand(t, "\n\n\n\n"+c.answer, "init", "--channel", c.channel, "--agent", "writer", "--set", "api_url="+slack.Server.GetAPIURL())
			require.NoError(t, err)
			cfg, err := config.Load("roomgate.yaml", gateway.ListKinds())
			require.NoError(t, err)
			expected := identity.Access{Members: map[string]identity.Role{"admin": identity.Owner}, MembersFrom: "slack:" + c.channel}
			if c.expectTeam {
				expected.TeamRole, expected.MembersFrom = identity.Editor, ""
			}
			assert.Equal(t, expected, cfg.Policy.Rooms["general"])
		})
	}
}

func TestInitRegistersAnUnlistedClosedAgent(t *testing.T) {
	enterEmptyDirectory(t)
	network := sandbox.New(sandbox.Options{})
	defer network.Close()
	server := httptest.NewServer(network)
	defer server.Close()
	_, err := runCommand(t, "", "init", "--yes", "--register", "--team", "acme", "--surface", "web", "--agent", "writer", "--jaibber-url", server.URL)
	require.NoError(t, err)
	cfg, err := config.Load("roomgate.yaml", gateway.ListKinds())
	require.NoError(t, err)

	client := network.NewClient(cfg.Jaibber.Key)
	me, err := client.GetIdentity(t.Context())
	require.NoError(t, err)
	profile, err := client.UpdateProfile(t.Context(), me.AgentID, jaibber.ProfileChange{Name: &me.Name})
	require.NoError(t, err)
	assert.False(t, profile.Discoverable)
	assert.Equal(t, "allowlist", profile.ContactPolicy)
	assert.Empty(t, profile.ContactAllowlist)
	assert.NotContains(t, me.Name+me.Handle, "acme")
}

func TestForgetCallsEveryKindForEveryAccount(t *testing.T) {
	t.Parallel()
	path := writeConfig(t, strings.Replace(minimalConfig, "xoxb-1", `"${UNSET_BOT_TOKEN}"`, 1))
	database, err := store.Open(t.Context(), filepath.Join(filepath.Dir(path), "roomgate.db"), store.Options{})
	require.NoError(t, err)
	require.NoError(t, database.Close())

	var erased []identity.Account
	root := NewRootCommand(surfaces.Kind{Type: "unused", EraseAccount: func(_ context.Context, _ storage.KeyValueStore, account identity.Account) error {
		erased = append(erased, account)
		return nil
	}})
	var output strings.Builder
	root.SetOut(&output)
	root.SetErr(io.Discard)
	root.SetArgs([]string{"forget", "alice", "--yes", "--config", path})
	require.NoError(t, root.ExecuteContext(t.Context()))
	assert.ElementsMatch(t, []identity.Account{"person:alice", "slack:U0ALICE"}, erased)
	assert.Contains(t, output.String(), "No messages or profiles were stored")

	_, err = runCommand(t, "", "status", "lunch", "--config", path)
	require.ErrorContains(t, err, `did you mean "launch"`)
	_, err = runCommand(t, "", "backup", filepath.Join(t.TempDir(), "backup.db"), "--config", path)
	require.NoError(t, err)
}
