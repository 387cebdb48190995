package config_test

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
)

type chatSettings struct {
	BotToken string        `yaml:"bot_token"`
	Guild    string        `yaml:"guild"`
	Roles    []string      `yaml:"roles"`
	Timeout  time.Duration `yaml:"timeout"`
	Retries  int           `yaml:"retries"`
	Proxy    *struct {
		Host string `yaml:"host"`
	} `yaml:"proxy"`
}

func (s *chatSettings) Check() (validationErrors []settings.FieldError) {
	if s.BotToken == "" {
		validationErrors = append(validationErrors, settings.FieldError{Key: "bot_token", Message: "bot_token is missing", Hint: "copy it from the app's page"})
	}
	if s.Proxy != nil && s.Proxy.Host == "nowhere" {
		validationErrors = append(validationErrors, settings.FieldError{Key: "proxy.host", Message: "no such host", Hint: "name a host"})
	}
	return validationErrors
}

func (*chatSettings) Open(surfaces.Env) (surfaces.App, error) { return nil, errors.ErrUnsupported }

type pageSettings struct{}

func (*pageSettings) Check() []settings.FieldError            { return nil }
func (*pageSettings) Open(surfaces.Env) (surfaces.App, error) { return nil, errors.ErrUnsupported }

var channelID = regexp.MustCompile(`^(?:https://chat\.example/archives/)?(C[0-9A-Z]+)(?:\?.*)?$`)

var kinds = []surfaces.Kind{
	{
		Type:        "chat",
		NewSettings: func() surfaces.Settings { return &chatSettings{Retries: 3} },
		ParseChannel: func(raw string) (string, error) {
			if match := channelID.FindStringSubmatch(raw); match != nil {
				return match[1], nil
			}
			return "", fmt.Errorf("%q is no id: copy the channel's link", raw)
		},
	},
	{Type: "web", NewSettings: func() surfaces.Settings { return &pageSettings{} }},
}

const validYAML = `team: acme
jaibber:
  key: ${JAIBBER_KEY}
surfaces:
  chat:
    bot_token: ${BOT_TOKEN}
    guild: "081384788765712384999"
    roles: ["@everyone"]
  web: {}
people:
  alice: {name: Alice Ng, email: alice@acme.example, chat: U0ALICE}
  bob: {chat: "80351110224678912"}
rooms:
  launch:
    members: {alice: owner, bob: editor}
    agents: [writer, {handle: mail-reader, held: true, about: Reads mail, share_threads: true}]
    channels: ["chat:C0LAUNCH", web]
  helpdesk:
    visibility: team
    agents: [support]
    channels: ["chat:C0HELP"]
  hiring:
    members_from: chat:C0HIRING
    agents: [recruiter]
    channels: []
`

const (
	jaibberKey = "jb_0123456789abcdef"
	botToken   = "tok-pa$SWORD-0123456789"
	validEnv   = "JAIBBER_KEY=" + jaibberKey + "\nBOT_TOKEN=" + botToken + "\n"
)

func parseConfig(yaml, env string) (*config.Config, error) {
	return config.Source{Path: "roomgate.yaml", YAML: []byte(yaml), DotEnv: []byte(env)}.Parse(kinds)
}

func editConfig(t *testing.T, oldNew ...string) string {
	t.Helper()
	for i := 0; i < len(oldNew); i += 2 {
		require.Contains(t, validYAML, oldNew[i])
	}
	return strings.NewReplacer(oldNew...).Replace(validYAML)
}

func parseComparableConfig(t *testing.T, yaml, env string) *config.Config {
	t.Helper()
	loaded, err := parseConfig(yaml, env)
	require.NoError(t, err)
	for i := range loaded.Apps {
		loaded.Apps[i].Kind, loaded.Apps[i].Fingerprint = surfaces.Kind{}, [32]byte{}
	}
	return loaded
}

func TestParseValidConfig(t *testing.T) {
	t.Parallel()
	assert.Equal(t, &config.Config{
		Team: "acme", Listen: "127.0.0.1:8080", Database: "roomgate.db",
		Jaibber: config.Jaibber{URL: "https://api.jaibber.com", Key: jaibberKey},
		Apps: []config.App{
			{Name: "chat", Settings: &chatSettings{BotToken: botToken, Guild: "081384788765712384999", Roles: []string{"@everyone"}, Retries: 3}},
			{Name: "web", Settings: &pageSettings{}},
		},
		Policy: identity.Policy{
			People: map[string]identity.PersonConfig{
				"alice": {Name: "Alice Ng", Email: "alice@acme.example", Accounts: []identity.Account{"chat:U0ALICE"}},
				"bob":   {Accounts: []identity.Account{"chat:80351110224678912"}},
			},
			Rooms: map[string]identity.Access{
				"launch":   {Members: map[string]identity.Role{"alice": identity.Owner, "bob": identity.Editor}},
				"helpdesk": {TeamRole: identity.Editor},
				"hiring":   {MembersFrom: "chat:C0HIRING"},
			},
		},
		Rooms: []config.Room{
			{
				Name: "launch", Key: jaibberKey, Surfaces: []chat.SurfaceKey{"chat:C0LAUNCH", "web:launch"},
				Agents: []agent.RoomAgent{{Handle: "writer"}, {Handle: "mail-reader", Held: true, About: "Reads mail", ShareThreads: true}},
			},
			{Name: "helpdesk", Key: jaibberKey, Surfaces: []chat.SurfaceKey{"chat:C0HELP"}, Agents: []agent.RoomAgent{{Handle: "support"}}},
			{Name: "hiring", Key: jaibberKey, Surfaces: []chat.SurfaceKey{}, Agents: []agent.RoomAgent{{Handle: "recruiter"}}},
		},
		Secrets: []string{jaibberKey, botToken},
	}, parseComparableConfig(t, validYAML, validEnv))
}

func TestParseAcceptsEquivalentSpellings(t *testing.T) {
	t.Parallel()
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(validYAML)
	require.NoError(t, err)
	expected := parseComparableConfig(t, validYAML, validEnv)
	for name, yaml := range map[string]string{
		"CRLF":               strings.ReplaceAll(validYAML, "\n", "\r\n"),
		"BOM":                "\ufeff" + validYAML,
		"UTF-16":             utf16,
		"document markers":   "---\n" + validYAML + "---\n",
		"letter case":        editConfig(t, "editor}", "Editor}", "visibility: team", "Visibility: TEAM", "launch:", "Launch:", "{alice: owner", "{Alice: OWNER", "held: true", "held: Yes", "alice@", "Alice@", `"chat:C0HELP"`, "Chat:C0HELP"),
		"key styles":         editConfig(t, "bot_token", "botToken", "members_from", "members-from"),
		"unquoted @":         editConfig(t, "[writer", "[@Writer", `"@everyone"`, "@everyone", "{alice: owner", "{@alice: owner"),
		"unquoted ids":       editConfig(t, `"081384788765712384999"`, "081384788765712384999", `"80351110224678912"`, "80351110224678912"),
		"pasted links":       editConfig(t, `"chat:C0LAUNCH"`, "https://chat.example/archives/C0LAUNCH?from=menu", "chat:C0HIRING", "chat:https://chat.example/archives/C0HIRING"),
		"extra spaces":       editConfig(t, "${BOT_TOKEN}", "' "+botToken+"\u200b '", `"chat:C0HELP"`, "chat: C0HELP", `"chat:C0LAUNCH"`, `"chat: C0LAUNCH "`),
		"variable in braces": editConfig(t, "jaibber:\n  key: ${JAIBBER_KEY}", "jaibber: {key: ${JAIBBER_KEY}}"),
		"lists of one":       editConfig(t, "[support]", "support", `["chat:C0HELP"]`, "chat:C0HELP"),
		"channels as a map":  editConfig(t, `["chat:C0LAUNCH", web]`, "{chat: C0LAUNCH, web: }"),
		"bare web":           editConfig(t, "web: {}", "web:"),
		"a channel repeated": editConfig(t, `"chat:C0HELP"`, "chat:C0HELP, chat:C0HELP"),
		"anchors":            "x-base: &base {visibility: team, agents: [other]}\nx-key: &key ${JAIBBER_KEY}\n" + editConfig(t, "visibility: team", "<<: *base", "${JAIBBER_KEY}", "*key"),
		"explicit defaults":  "listen: 8080\nretention: Forever\nlog: {level: INFO}\n" + editConfig(t, "jaibber:\n", "jaibber:\n  url: HTTPS://API.jaibber.com/api/\n"),
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, expected, parseComparableConfig(t, yaml, validEnv)) })
	}
	for name, env := range map[string]string{
		"CRLF and BOM": "\ufeff" + strings.ReplaceAll(validEnv, "\n", "\r\n"),
		"shell style":  "# keys\n\nexport JAIBBER_KEY='" + jaibberKey + "'\n  BOT_TOKEN = \"" + botToken + " \" # the bot",
		"placeholder":  "BOT_TOKEN=\n" + validEnv + validEnv,
	} {
		t.Run(".env "+name, func(t *testing.T) { assert.Equal(t, expected, parseComparableConfig(t, validYAML, env)) })
	}
}

func TestParseOptionalKeys(t *testing.T) {
	t.Parallel()
	loaded := parseComparableConfig(t, `public_url: https://Rooms.example/
database: PostgreSQL://gate:s3cret-word@db/rooms
retention: 12 weeks
log: {level: warning, format: json}
metrics: {token: "$${literal}"}
`+editConfig(t, "visibility: team", "visibility: team\n    team_role: viewer\n    jaibber_key: jb_own\n    hire_key: jb_hire",
		"  web: {}", "  web: {}\n  Second: {type: Chat, bot_token: other, timeout: 5s, retries: '7'}"), validEnv)
	assert.Equal(t, "https://rooms.example", loaded.PublicURL)
	assert.Equal(t, "postgres://gate:s3cret-word@db/rooms", loaded.Database)
	assert.Contains(t, loaded.Secrets, "s3cret-word")
	assert.Equal(t, 84*24*time.Hour, loaded.Retention)
	assert.Equal(t, slog.LevelWarn, loaded.LogLevel)
	assert.True(t, loaded.LogJSON)
	assert.Equal(t, "${literal}", loaded.MetricsToken)
	assert.Equal(t, identity.Viewer, loaded.Policy.Rooms["helpdesk"].TeamRole)
	assert.Equal(t, []string{"jb_own", "jb_hire"}, []string{loaded.Rooms[1].Key, loaded.Rooms[1].HireKey})
	assert.Equal(t, config.App{Name: "second", Settings: &chatSettings{BotToken: "other", Timeout: 5 * time.Second, Retries: 7}}, loaded.Apps[2])
	assert.Equal(t, []string{"C0HELP", "C0HIRING", "C0LAUNCH"}, loaded.ListChannels("chat"))
}

func TestLoadReadsDotEnvAndPrefersEnvironment(t *testing.T) {
	directory := t.TempDir()
	path := filepath.Join(directory, "team.yaml")
	_, err := config.Load(path, kinds)
	require.ErrorContains(t, err, "roomgate init")

	require.NoError(t, os.WriteFile(path, []byte(validYAML), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(directory, ".env"), []byte(validEnv), 0o600))
	t.Setenv("JAIBBER_KEY", " jb_from_the_environment\n")
	loaded, err := config.Load(path, kinds)
	require.NoError(t, err)
	assert.Equal(t, "jb_from_the_environment", loaded.Jaibber.Key)
	assert.Equal(t, filepath.Join(directory, "roomgate.db"), loaded.Database)
}

func TestFingerprintDependsOnlyOnAppSettings(t *testing.T) {
	t.Parallel()
	valueType := func(yaml, env string) [32]byte {
		loaded, err := parseConfig(yaml, env)
		require.NoError(t, err)
		return loaded.Apps[0].Fingerprint
	}
	assert.Equal(t, valueType(validYAML, validEnv), valueType("# shifts the lines\n"+editConfig(t, "bob: editor", "bob: viewer"), validEnv))
	assert.NotEqual(t, valueType(validYAML, validEnv), valueType(validYAML, strings.Replace(validEnv, "tok-", "new-", 1)))
}

func TestResolveAccount(t *testing.T) {
	t.Parallel()
	loaded, err := parseConfig(validYAML, validEnv)
	require.NoError(t, err)
	for raw, expected := range map[string]identity.Account{"@Alice": "person:alice", "Alice@acme.example": "person:alice", "Chat:U0NEW": "chat:U0NEW"} {
		account, err := loaded.ResolveAccount(raw)
		require.NoError(t, err)
		assert.Equal(t, expected, account)
	}
	_, err = loaded.ResolveAccount("alise")
	require.ErrorContains(t, err, `did you mean "alice"`)
}

func FuzzParse(f *testing.F) {
	f.Add(validYAML, validEnv)
	f.Add("x-a: &a {<<: [*a]}\nrooms: {r: *a}\n", "A='")
	f.Add("surfaces: {chat: {proxy: {host: [1]}, retries: {a: b}}}\n? [a]\n: !x ${A\n", "export")
	f.Fuzz(func(t *testing.T, yaml, env string) {
		loaded, err := parseConfig(yaml, env)
		if err == nil {
			require.NotEmpty(t, loaded.Rooms)
			for _, room := range loaded.Rooms {
				require.NotEmpty(t, room.Key)
				require.NotEmpty(t, room.Agents)
			}
			return
		}
		var validationErrors config.ValidationErrors
		require.ErrorAs(t, err, &validationErrors)
		for _, validationErr := range validationErrors {
			require.Positive(t, validationErr.Line)
			require.NotEmpty(t, validationErr.Hint)
		}
	})
}
