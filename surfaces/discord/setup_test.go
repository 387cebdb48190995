package discord_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/discord"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

// listDiagnosticErrors returns the diagnostics that have a hint, one per line.
func (f *fixture) listDiagnosticErrors(channel string) string {
	var lines []string
	for _, diagnostic := range f.app.Diagnose(f.Context(), []string{channel}) {
		if diagnostic.Optional {
			diagnostic.Subject = "warning"
		}
		if diagnostic.Hint != "" {
			lines = append(lines, diagnostic.Subject+": "+diagnostic.Detail+": "+diagnostic.Hint)
		}
	}
	return strings.Join(lines, "\n")
}

func TestDiagnose_ReportsEachErrorWithHint(t *testing.T) {
	t.Parallel()
	denyPermissions := func(bits int64) func(*fixture) {
		return func(f *fixture) { f.addOverwrites(Overwrite{ID: f.Bot, Member: true, Deny: bits}) }
	}
	setChannelType := func(kind discordtest.ChannelType) func(*fixture) {
		return func(f *fixture) { f.ChangeChannel(f.channel, func(c *Channel) { c.Type = kind }) }
	}
	for name, c := range map[string]struct {
		options       Options
		injectFailure func(*fixture)
		expected      string
	}{
		"nothing":         {expected: `^$`},
		"announcements":   {injectFailure: setChannelType(discordtest.Announcement), expected: `^$`},
		"a pasted prefix": {injectFailure: func(f *fixture) { f.settings.Token = " Bot " + discordtest.Token + "\r\n" }, expected: `^$`},
		"a wrong token":   {injectFailure: func(f *fixture) { f.settings.Token = "wrong" }, expected: `^token: .*Reset Token`},
		"an outage": {injectFailure: func(f *fixture) {
			f.InjectFault("GET /applications/@me", 1, Fault{Status: http.StatusBadGateway})
		}, expected: `HTTP 502.*network`},
		"no members":           {options: Options{IntentsOff: discordtest.IntentMembers}, expected: `^Server Members Intent: off.*switch on`},
		"no content":           {options: Options{IntentsOff: discordtest.IntentContent}, expected: `^Message Content Intent: off.*switch on`},
		"an endpoint":          {options: Options{InteractionsEndpoint: "https://old.example/presses"}, expected: `^buttons: .*clear Interactions Endpoint URL`},
		"no sessions":          {options: Options{IdentifiesUsed: 990}, expected: `^sessions: 10 of`},
		"not invited":          {injectFailure: func(f *fixture) { f.settings.Guild = "1000000000000000002" }, expected: `^server: .*client_id=1000000000000000900&guild_id=1000000000000000002`},
		"a misspelt role":      {injectFailure: func(f *fixture) { f.settings.TeamRoles = []string{"Staf"} }, expected: `^team_roles: the server has no role "Staf"`},
		"duplicate role names": {injectFailure: func(f *fixture) { f.PutRole(Role{Name: "Staff"}) }, expected: `^team_roles: several roles`},
		"not in channel":       {injectFailure: denyPermissions(viewPermission), expected: `can't view it.*add the bot`},
		"a forum":              {injectFailure: setChannelType(discordtest.Forum), expected: `use a text channel`},
		"no threads":           {injectFailure: denyPermissions(discordtest.CreateThreads | discordtest.AddReactions), expected: `^discord:\d+: .*lacks Create Public Threads, Add Reactions`},
		"no reactions":         {injectFailure: denyPermissions(discordtest.AddReactions), expected: `^warning: .*lacks Add Reactions`},
	} {
		t.Run(name, func(t *testing.T) {
			runInBubble(t, func(t *testing.T) {
				f := newFixture(t, c.options)
				if c.injectFailure != nil {
					c.injectFailure(f)
				}
				f.openApp(nil, nil)
				diagnosticErrors := f.listDiagnosticErrors(f.channel)
				assert.Regexp(t, c.expected, diagnosticErrors)
				assert.NotContains(t, diagnosticErrors, "\n", "one error produces one diagnostic")
				assert.Zero(t, f.GetConnectionCounts().Opened)
			})
		})
	}
}

func TestManifest(t *testing.T) {
	manifest, err := discord.Kind.BuildManifest(surfaces.ManifestRequest{AppID: " 1000000000000000900 "})
	require.NoError(t, err)
	const permissions = viewPermission | discordtest.SendMessages | discordtest.CreateThreads | discordtest.SendInThreads |
		discordtest.ReadHistory | discordtest.AttachFiles | discordtest.AddReactions
	require.EqualValues(t, 309237746752, permissions)
	assert.Contains(t, manifest.Instructions, "https://discord.com/oauth2/authorize?client_id=1000000000000000900&permissions=309237746752&scope=bot")
	assert.Regexp(t, `Server Members Intent.*\n.*Message Content Intent`, manifest.Instructions)

	manifest, err = discord.Kind.BuildManifest(surfaces.ManifestRequest{})
	require.NoError(t, err)
	assert.Contains(t, manifest.Instructions, "in place of APPLICATION_ID")

	_, err = discord.Kind.BuildManifest(surfaces.ManifestRequest{AppID: discordtest.Token})
	require.ErrorContains(t, err, "Application ID")
	assert.NotContains(t, err.Error(), discordtest.Token, "a token passed as AppID is not echoed")
}

func TestKind_ParsesIDsMentionsAndLinks(t *testing.T) {
	const id = "81384788765712390"
	for _, input := range []string{
		id, " " + id + "\r", "<#" + id + ">", "https://discord.com/channels/81384788765712384/" + id,
		"HTTPS://PTB.Discord.com/channels/1/" + id + "/", "<https://discordapp.com/channels/1/" + id + "/2?x=1>",
	} {
		actual, err := discord.Kind.ParseChannel(input)
		require.NoError(t, err)
		assert.Equal(t, id, actual)
	}
	for _, input := range []string{"", "#launch", "123", "8.138478876571239e+16", "<@" + id + ">", "https://discord.com/channels/" + id, "https://discord.com.example/channels/1/" + id, id + id} {
		_, err := discord.Kind.ParseChannel(input)
		assert.ErrorContains(t, err, "is not a Discord channel", input)
	}
	for _, input := range []string{id, "<@" + id + ">", "<@!" + id + ">", "https://discord.com/users/" + id} {
		actual, err := discord.Kind.ParseUser(input)
		require.NoError(t, err)
		assert.Equal(t, id, actual)
	}
}

func TestCheck_ReportsAllFieldErrors(t *testing.T) {
	keys := func(settings surfaces.Settings) (keys []string) {
		for _, fieldError := range settings.Check() {
			assert.NotEmpty(t, fieldError.Hint)
			assert.NotContains(t, fieldError.Message, "hunter")
			keys = append(keys, fieldError.Key)
		}
		return keys
	}
	assert.Equal(t, []string{"token", "guild", "team_roles"}, keys(discord.Kind.NewSettings()))
	assert.Equal(t, []string{"token", "guild", "team_roles", "requests_per_second", "api_url"},
		keys(&discord.Settings{Token: "hunter 2", Guild: "Acme", TeamRoles: []string{"@"}, APIURL: "http://discord.example/api"}))
}
