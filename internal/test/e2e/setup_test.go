package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/webtest"
)

func TestANewUserGetsAFirstAnswerInSlack(t *testing.T) {
	t.Parallel()
	slack := slacktest.NewPlatform(slacktest.Options{})
	t.Cleanup(slack.Close)
	user := slack.AddUser("dana", identity.Member)
	channel := slack.AddChannel("general", false, user)
	directory := t.TempDir()
	newCommand := func(args ...string) *exec.Cmd {
		cmd := exec.Command(e2e.BuildBinary(t), args...)
		cmd.Dir = directory
		cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
		return cmd
	}
	runCommand := func(cmd *exec.Cmd) string {
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		t.Logf("%s\n%s", cmd.Args[1:], output)
		return string(output)
	}

	jaibber := e2e.StartProcess(t, newCommand("sandbox", "--listen", "0", "--agent", "shout=tr a-z A-Z"))
	assert.Contains(t, runCommand(newCommand("manifest", "slack")), "https://api.slack.com/apps?new_app=1")
	initCommand := newCommand("init", "--register", "--jaibber-url", jaibber.WaitForOutput(`url: (\S+)\n`), "--agent", "@Shout",
		"--channel", "https://acme.slack.com/archives/"+channel, "--set", "api_url="+slack.Server.GetAPIURL(), "--listen", "127.0.0.1:0")
	initCommand.Env = append(initCommand.Env, "SLACK_BOT_TOKEN= "+slacktest.BotToken, "SLACK_APP_TOKEN="+slacktest.AppToken)
	assert.Contains(t, runCommand(initCommand), "Claim it now")
	secrets, err := os.Stat(filepath.Join(directory, ".env"))
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), secrets.Mode().Perm())
	assert.Contains(t, runCommand(newCommand("doctor")), "No problems, 1 warning.", "the agent is unclaimed")
	assert.Contains(t, runCommand(newCommand("doctor", "--claim")), "Claim @")

	gateway := e2e.StartProcess(t, newCommand("serve"))
	gateway.WaitForOutput("msg=ready")
	thread, err := slack.SendMessage(t.Context(), surfacetest.UserMessage{User: user, Channel: channel, Mention: true, Text: "hello $(id); `there`"})
	require.NoError(t, err)
	assert.Equal(t, thread, e2e.WaitForMessage(t, slack, user, "HELLO $(ID);").Thread)

	_, err = webtest.SignIn(t.Context(), strings.TrimSpace(runCommand(newCommand("login", "admin"))))
	require.NoError(t, err)
	gateway.Stop()
	assert.NotRegexp(t, "level=(WARN|ERROR)", gateway.GetOutput())
	jaibber.Stop()
}

func TestDoctorReportsCauseAndHintForCommonErrors(t *testing.T) {
	t.Parallel()
	setConfigValue := func(value any, path ...string) func(*slackFixture) {
		return func(f *slackFixture) { f.GetSection(path[:len(path)-1]...)[path[len(path)-1]] = value }
	}
	for name, testCase := range map[string]struct {
		setUp        func(*slackFixture)
		missingScope string
		cause, hint  string
	}{
		"swapped tokens": {setUp: func(f *slackFixture) {
			slack := f.GetSection("surfaces", "slack")
			slack["bot_token"], slack["app_token"] = slack["app_token"], slack["bot_token"]
		}, cause: "bot_token", hint: "swap"},
		"a revoked bot token":  {setUp: setConfigValue("xoxb-revoked-long-ago", "surfaces", "slack", "bot_token"), cause: "Slack refuses it", hint: "Bot User OAuth Token"},
		"an invalid app token": {setUp: setConfigValue("xapp-of-another-app", "surfaces", "slack", "app_token"), cause: "app_token: Slack refuses it", hint: "connections:write"},
		"an unset variable":    {setUp: setConfigValue("${NO_SUCH_KEY}", "jaibber", "key"), cause: "${NO_SUCH_KEY} is not set", hint: "add NO_SUCH_KEY=... to"},
		"a missing scope":      {setUp: func(*slackFixture) {}, missingScope: "chat:write", cause: "nothing can be posted", hint: "add the bot scope chat:write"},
		"the bot not invited":  {setUp: func(f *slackFixture) { f.slack.LeaveChannel(f.channel, slacktest.BotUser) }, cause: "the bot is not in", hint: "/invite @"},
		"a channel by name":    {setUp: setConfigValue("slack:#launch", "rooms", "launch", "channels"), cause: "not a channel of slack", hint: "link"},
		"a misspelled role":    {setUp: setConfigValue("edtior", "rooms", "launch", "members", "bob"), cause: "not a role", hint: `did you mean "editor"`},
		"a private room in a public channel": {setUp: func(f *slackFixture) {
			f.GetSection("rooms", "launch")["channels"] = "slack:" + f.Surfaces[0].Platform.AddChannel("town", false, f.alice.ID)
		}, cause: "room launch: paused", hint: "`visibility: team`"},
		"a team room in a private channel": {setUp: setConfigValue("team", "rooms", "launch", "visibility"), cause: "This channel is private", hint: "with `members_from: "},
		"an unauthorized viewer": {setUp: func(f *slackFixture) {
			f.slack.JoinChannel(f.channel, f.Surfaces[0].Platform.AddUser("mallory", identity.Guest))
		}, cause: "mallory", hint: "Remove them from the channel"},
		"an invalid Jaibber key": {setUp: setConfigValue("jb_mistyped_or_revoked", "jaibber", "key"), cause: "Jaibber rejects the key", hint: "copy it again"},
		"a misspelled agent":     {setUp: setConfigValue("wirter", "rooms", "launch", "agents"), cause: "agent @wirter", hint: "spelling"},
		"an agent that rejects unverified callers": {setUp: func(f *slackFixture) {
			f.Jaibber.MustAddAgent(sandbox.AgentSpec{Handle: "picky", ContactPolicy: "verified"})
			f.GetSection("rooms", "launch")["agents"] = "picky"
		}, cause: "does not allow @room-agent", hint: "Ask its operator"},
		"Jaibber failing": {setUp: func(f *slackFixture) { f.Jaibber.InjectFault(sandbox.Fault{Kind: sandbox.Unavailable}) }, cause: "jaibber.key", hint: "again later"},
		"a database that cannot be created": {setUp: func(f *slackFixture) {
			f.Config["database"] = filepath.Join(filepath.Dir(f.ConfigPath), "roomgate.yaml", "data", "roomgate.db")
		}, cause: "database", hint: "directory writable"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newSlackFixture(t, storetest.SQLite(t), slacktest.Options{WithoutScopes: strings.Fields(testCase.missingScope)})
			testCase.setUp(f)
			f.WriteConfig()
			output, err := f.RunCommand("doctor")
			output += fmt.Sprint(err)
			t.Log(output)
			require.ErrorContains(t, err, "exit status 1")
			assert.Contains(t, output, testCase.cause)
			assert.Contains(t, output, testCase.hint)
			assert.NotRegexp(t, `xoxb-\w|xapp-\w|jb_\w`, output)
		})
	}
}

func TestServeExplainsWhyItCannotStart(t *testing.T) {
	t.Parallel()
	f := newSlackFixture(t, storetest.SQLite(t), slacktest.Options{})
	first := f.StartGateway()
	other := newSlackFixture(t, f.Config["database"].(string), slacktest.Options{})
	requireStartFailure := func(expected string) {
		t.Helper()
		other.WriteConfig()
		process := e2e.StartProcess(t, other.NewCommand("serve"))
		assert.Equal(t, 1, process.Wait().ExitCode())
		t.Log(process.GetOutput())
		assert.Contains(t, process.GetOutput(), expected)
	}
	requireStartFailure("another gateway")

	other.Config["database"], other.Config["listen"] = storetest.SQLite(t), strings.TrimPrefix(first.URL, "http://")
	requireStartFailure("change `listen`")

	other.Config["listen"], other.GetSection("surfaces", "slack")["bot_token"] = 0, "xoxb-revoked-long-ago"
	requireStartFailure("Bot User OAuth Token")
	requireAnswer(f.alice, "undisturbed")
}
