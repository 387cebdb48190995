package cli

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
)

// enterEmptyDirectory also unsets any real secrets in the environment.
func enterEmptyDirectory(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("ROOMGATE_CONFIG", "")
	t.Setenv(keyVariable, "")
	for _, settings := range defaultAppSettings {
		for _, variable := range settings {
			t.Setenv(variable.variable, "")
		}
	}
}

func TestInitWritesAConfigThatLoadsFromTypedAnswers(t *testing.T) {
	const guid = "11111111-2222-3333-4444-555555555555"
	const secret = `a~b#c$d"e\f'g_0123456789`
	for platform, c := range map[string]struct {
		answers []string
		surface chat.SurfaceKey
	}{
		"Slack":   {[]string{"", " xoxb-1-secret ", "xapp-1-secret", "https://acme.slack.com/archives/C0123ABCD"}, "slack:C0123ABCD"},
		"discord": {[]string{"", "MTIz.secret.token", "81384788765712384", "@everyone", "81384788765712390"}, "discord:81384788765712390"},
		"teams":   {[]string{"https://rooms.example.com", "", guid, secret, guid, "19:abc@thread.tacv2"}, "teams:19:abc@thread.tacv2"},
		"web":     {[]string{""}, "web:general"},
	} {
		t.Run(platform, func(t *testing.T) {
			enterEmptyDirectory(t)
			stdin := "Zoë's team: #1\r\nZoë\r\n" + platform + "\n" + strings.Join(c.answers, "\n") + "\n@Writer\nn\njb_0123456789\n"
			// --visibility keeps init from calling the real platform.
			_, err := runCommand(t, stdin, "init", "--visibility", "Team")
			require.NoError(t, err)
			cfg, err := config.Load("roomgate.yaml", gateway.ListKinds())
			require.NoError(t, err)
			assert.Equal(t, "Zoë's team: #1", cfg.Team)
			assert.Equal(t, c.surface, cfg.Rooms[0].Surfaces[0])
			assert.Equal(t, "writer", cfg.Rooms[0].Agents[0].Handle)
			assert.Equal(t, platform == "teams", strings.Contains(strings.Join(cfg.Secrets, " "), secret))
			file, err := os.ReadFile("roomgate.yaml")
			require.NoError(t, err)
			for _, secret := range cfg.Secrets {
				assert.NotContains(t, string(file), secret)
			}
		})
	}
}

func TestInitLeavesEmptyVariablesThatCheckReports(t *testing.T) {
	enterEmptyDirectory(t)
	output, err := runCommand(t, "", "init", "--yes")
	require.NoError(t, err)
	assert.Contains(t, output, "Fill in JAIBBER_API_KEY, AGENT_HANDLE, SLACK_BOT_TOKEN, SLACK_APP_TOKEN, SLACK_CHANNEL in .env")
	_, err = runCommand(t, "", "check")
	require.ErrorContains(t, err, "has 6 errors")
}

func TestInitOverwritesNothing(t *testing.T) {
	for _, existing := range []string{"roomgate.yaml", ".env"} {
		enterEmptyDirectory(t)
		require.NoError(t, os.WriteFile(existing, []byte("mine"), 0o600))
		_, err := runCommand(t, "", "init", "--yes")
		require.ErrorContains(t, err, existing+" already exists")
		content, err := os.ReadFile(existing)
		require.NoError(t, err)
		assert.Equal(t, "mine", string(content))
		files, _ := filepath.Glob("*")
		assert.Len(t, files, 1)
	}
}

func TestInitWritesNothingWhenItFails(t *testing.T) {
	network := sandbox.New(sandbox.Options{})
	defer network.Close()
	network.InjectFault(sandbox.Fault{Kind: sandbox.Unavailable})
	server := httptest.NewServer(network)
	defer server.Close()
	for flags, expected := range map[string]string{
		"--channel #general":  "not a channel of slack",
		"--visibility open":   "team or private",
		"--surface irc":       "not a platform",
		"--set bot_tokn=xoxb": `did you mean "bot_token"`,
		"--register":          "registering failed",
	} {
		enterEmptyDirectory(t)
		_, err := runCommand(t, "", append([]string{"init", "--yes", "--jaibber-url", server.URL}, strings.Fields(flags)...)...)
		require.ErrorContains(t, err, expected)
		files, _ := filepath.Glob("*")
		assert.Empty(t, files)
	}
}

func TestInitPromptsAgainAfterInvalidAnswer(t *testing.T) {
	enterEmptyDirectory(t)
	_, err := runCommand(t, strings.Join([]string{
		"acme", "Dana", "irc", "slack", "two words", "launch", "xapp-1-misplaced", "xoxb-1-secret", "xapp-1-secret",
		"#general", "C0123ABCD", "writer", "n", "jb_0123456789",
	}, "\n"), "init", "--visibility", "private")
	require.NoError(t, err)
	cfg, err := config.Load("roomgate.yaml", gateway.ListKinds())
	require.NoError(t, err)
	assert.Equal(t, []chat.SurfaceKey{"slack:C0123ABCD", "web:launch"}, cfg.Rooms[0].Surfaces)
	assert.Equal(t, []string{"jb_0123456789", "xapp-1-secret", "xoxb-1-secret"}, cfg.Secrets)
}

// Any input either round-trips through the config and .env, or fails validation.
func FuzzConfigTemplate(f *testing.F) {
	f.Add("acme", `pa$$'wo"rd\`)
	f.Add("${HOME}: [x", "a #b")
	f.Add("null", `\n'`)
	f.Fuzz(func(t *testing.T, team, secret string) {
		s := configTemplate{
			team: team, owner: "dana", room: "general", app: "web",
			agent: setting{value: "writer"}, key: setting{value: "jb_0123456789"},
			settings: []setting{{key: "token_secret", variable: "SECRET", isSecret: true, value: secret}},
		}
		cfg, err := config.Source{Path: "roomgate.yaml", YAML: s.formatYAML(), DotEnv: s.formatDotEnv()}.Parse(gateway.ListKinds(secretKind))
		if err == nil && replaceControlCharacters(team+secret) == team+secret && !strings.ContainsFunc(team+secret, func(r rune) bool { return r > '~' }) {
			assert.Equal(t, strings.TrimSpace(team), cfg.Team)
			assert.Contains(t, cfg.Secrets, strings.TrimSpace(secret))
		}
	})
}

type secretSettings struct {
	surfaces.Settings `yaml:"-"`
	Secret            string `yaml:"token_secret"`
}

func (*secretSettings) Check() []settings.FieldError { return nil }

var secretKind = surfaces.Kind{Type: "web", NewSettings: func() surfaces.Settings { return &secretSettings{} }}
