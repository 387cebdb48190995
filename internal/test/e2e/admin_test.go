package e2e_test

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/slacktest"
)

func TestStatusReportsABlockedRoomAndRetryUnblocksIt(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newSlackFixture(t, database, slacktest.Options{})
		g := f.StartGateway()
		requireAnswer(f.alice, "first")
		assert.NotContains(t, f.WaitForCommandOutput("Gateways:", "status"), "Needs attention")

		mallory := f.Surfaces[0].Platform.AddUser("mallory", identity.Member)
		f.slack.JoinChannel(f.channel, mallory)
		f.WaitForCommandOutput("Unauthorized viewers: mallory (slack:"+mallory, "status", "Launch")
		f.slack.LeaveChannel(f.channel, mallory)
		f.WaitForCommandOutput(`"pauses": []`, "status", "--json")

		requireAnswer(f.alice, "resumed")
		f.slack.InjectFault(slacktest.Fault{Method: "chat.postMessage", Code: "invalid_blocks", Times: 2})
		f.alice.SendMention(requestPrefix + "undeliverable")
		f.WaitForCommandOutput("roomgate retry launch", "status")
		assert.Contains(t, f.MustRunCommand("retry"), "Requeued 1 dead letter.")
		f.alice.WaitForMessage(formatAnswer("undeliverable"))

		restoreKey := f.Jaibber.RevokeKey(f.Jaibber.Key)
		f.alice.SendMention(requestPrefix + "waiting")
		f.WaitForCommandOutput("key", "status")
		restoreKey()
		f.MustRunCommand("retry", "launch")
		f.alice.WaitForMessage(formatAnswer("waiting"))

		g.Stop()
		assert.Contains(t, f.MustRunCommand("status"), "No gateway is running")
	})
}

func TestAuditAndForgetWhileAGatewayRuns(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newSlackFixture(t, database, slacktest.Options{})
		g := f.StartGateway()
		f.alice.SendMention("=1+1 " + requestPrefix + "byalice")
		f.alice.WaitForMessage(formatAnswer("byalice"))
		requireAnswer(f.bob, "bybob")
		requireHeldAnswer(f.bob, "confidential")
		held := requireHeldAnswer(f.alice, "publishable")
		f.alice.PressButton(held, "Release")
		f.bob.WaitForMessage(formatAnswer("publishable"))

		listAuditActions := func(args ...string) (lines []string) {
			var records []feed.AuditRecord
			require.NoError(t, json.Unmarshal([]byte(f.MustRunCommand(append([]string{"audit", "--json"}, args...)...)), &records))
			for _, record := range records {
				lines = append(lines, fmt.Sprint(record.Person, " ", record.Action, " held=", record.Held))
			}
			return lines
		}
		t.Log(f.MustRunCommand("audit"))
		assert.Subset(t, listAuditActions(), []string{"Alice Ng asked held=false", "bob asked held=true", "Alice Ng released held=false"})
		assert.Equal(t, []string{"bob asked held=false", "bob asked held=true"}, listAuditActions("--person", "Bob", "--since", "1h"))
		assert.Empty(t, listAuditActions("--since", "2999-01-01"))
		for _, format := range []string{"--json", "--csv", "launch"} {
			assert.NotContains(t, f.MustRunCommand("audit", format), "confidential")
		}
		rows, err := csv.NewReader(strings.NewReader(f.MustRunCommand("audit", "--csv"))).ReadAll()
		require.NoError(t, err)
		assert.Equal(t, "'=1+1 repeat byalice", rows[1][len(rows[1])-1])

		_, err = f.RunCommand("forget", "bob")
		require.ErrorContains(t, err, "nothing was erased")
		_, err = f.RunCommand("forget", "slack:U0MISTYPED", "--yes")
		require.ErrorContains(t, err, "nothing is stored")
		assert.Contains(t, f.MustRunCommand("forget", "bob", "--yes"), "still lists bob")
		assert.Empty(t, listAuditActions("--person", "bob"))
		requireAnswer(f.alice, "afterwards")
		g.Stop()
		stored := dumpDatabase(t, database)
		assert.Contains(t, stored, "repeat byalice")
		assert.NotContains(t, stored, "confidential")
		assert.NotContains(t, stored, "repeat bybob")
	})
}

func TestNoSecretOrTextReachesLogsMetricsOrErrors(t *testing.T) {
	t.Parallel()
	f := newSlackFixture(t, storetest.SQLite(t), slacktest.Options{})
	f.Config["log"] = e2e.Map{"level": "debug", "format": "json"}
	g := f.StartGateway()
	requireAnswer(f.alice, "canary-shared")
	requireHeldAnswer(f.bob, "canary-held")
	f.Jaibber.InjectFault(sandbox.Fault{Kind: sandbox.Unavailable, Times: 2})
	f.slack.InjectFault(slacktest.Fault{Method: "chat.postMessage", Applied: true})
	requireAnswer(f.alice, "canary-retried")
	f.slack.InjectFault(slacktest.Fault{Method: "chat.postMessage", Code: "invalid_blocks", Times: 2})
	f.alice.SendMention(requestPrefix + "canary-undeliverable")
	commandOutput := f.WaitForCommandOutput("became a dead letter", "status") + f.MustRunCommand("status", "--json") + f.MustRunCommand("doctor")

	metrics := g.GetMetrics()
	for _, series := range []string{"roomgate_messages_received_total 4", "roomgate_parked_posts 1", `roomgate_app_connected{app="slack"} 1`} {
		assert.Contains(t, metrics, series+"\n")
	}
	assert.NotRegexp(t, "launch|alice|"+f.alice.ID, metrics)
	g.Stop()
	t.Log(g.GetOutput())
	for line := range strings.Lines(g.GetOutput()) {
		assert.True(t, json.Valid([]byte(line)), line)
	}
	for _, secret := range []string{"canary", slacktest.BotToken, slacktest.AppToken, f.Jaibber.Key} {
		assert.NotContains(t, commandOutput+metrics+g.GetOutput(), secret)
	}
}

func TestStatusExitCodeAndMetricsReportProblems(t *testing.T) {
	t.Parallel()
	f := newSlackFixture(t, storetest.SQLite(t), slacktest.Options{})
	g := f.StartGateway()
	requireAnswer(f.alice, "first")
	getExitCode := func(args ...string) int {
		return e2e.StartProcess(t, f.NewCommand(append([]string{"status"}, args...)...)).Wait().ExitCode()
	}
	assert.Equal(t, 0, getExitCode())
	assert.Equal(t, 1, getExitCode("no-such-room"))

	clearFault := f.Jaibber.InjectFault(sandbox.Fault{Kind: sandbox.Unavailable})
	f.alice.SendMention(requestPrefix + "delayed")
	f.WaitForCommandOutput("  launch: ", "status")
	assert.Equal(t, 2, getExitCode())
	assert.Equal(t, 2, getExitCode("launch", "--json"))
	assert.Regexp(t, `roomgate_troubles [1-9]`, g.GetMetrics())
	clearFault()

	f.GetSection("rooms", "launch")["visibility"] = "team"
	g.ReloadConfig()
	f.alice.SendMention(requestPrefix + "paused")
	f.WaitForCommandOutput("with `members_from: ", "status")
}

func TestForgetByEmailAfterRemovalFromPeople(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newSlackFixture(t, database, slacktest.Options{})
		f.slack.PutUser(slacktest.User{ID: f.bob.ID, Name: "bob", Email: "bob@acme.example"})
		g := f.StartGateway()
		requireAnswer(f.bob, "bybob")
		g.Stop()
		delete(f.GetSection("people"), "bob")
		delete(f.GetSection("rooms", "launch", "members"), "bob")
		f.WriteConfig()

		assert.Contains(t, f.MustRunCommand("audit", "--person", "bob@acme.example"), "repeat bybob")
		assert.Contains(t, f.MustRunCommand("forget", " <Bob@Acme.example> ", "--yes"), "Erased bob [slack:"+f.bob.ID+"]")
		assert.NotRegexp(t, "repeat bybob|bob@acme", dumpDatabase(t, database))
		_, err := f.RunCommand("forget", "bob@acme.example", "--yes")
		require.ErrorContains(t, err, "no stored profile has the email")
	})
}
