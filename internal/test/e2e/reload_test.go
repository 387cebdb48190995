package e2e_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

func TestReloadsUnderTrafficDropNothing(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newSlackFixture(t, database, slacktest.Options{})
		g := f.StartGateway()
		threads := map[string]string{}
		// sendRequestsDuring calls change, and keeps 8 requests in flight until line is logged once more.
		sendRequestsDuring := func(line string, change func()) {
			initialCount := strings.Count(g.GetOutput(), line)
			change()
			testutil.WaitUntil(t, line, func() bool {
				for range 8 - (len(threads) - len(f.alice.ListMessages("You said"))) {
					word := fmt.Sprint("word", len(threads))
					threads[word] = f.alice.SendMention(requestPrefix + word)
				}
				return strings.Count(g.GetOutput(), line) > initialCount
			})
		}

		f.SetRoom("second", e2e.Map{"visibility": "team", "agents": "writer", "channels": []string{}})
		sendRequestsDuring("config reloaded", f.WriteConfig)
		sendRequestsDuring("config reloaded", func() { g.SendSignal(syscall.SIGHUP) })
		sendRequestsDuring("config reload failed", func() { require.NoError(t, os.WriteFile(f.ConfigPath, []byte("rooms: ["), 0o600)) })
		metrics := g.GetMetrics()
		assert.Contains(t, metrics, "roomgate_config_refused 1\n")
		assert.Contains(t, metrics, "roomgate_rooms 2\n")
		sendRequestsDuring("config reloaded", f.WriteConfig)
		assert.Equal(t, 1, f.slack.CountCalls("apps.connections.open")/f.slack.CountSockets(), "an unchanged app keeps its sockets")

		f.Config["public_url"] = g.URL + "/moved"
		sendRequestsDuring("msg=connected", f.WriteConfig)
		f.GetSection("jaibber")["webhook_secret"] = "makes-another-room-agent"
		sendRequestsDuring("config reloaded", f.WriteConfig)

		requireAnswer(f.alice, "last")
		for word := range threads {
			f.alice.WaitForMessage(formatAnswer(word))
		}
		g.Stop()
		for word, thread := range threads {
			answers := f.alice.ListMessages(formatAnswer(word))
			require.Len(t, answers, 1, word)
			assert.Equal(t, thread, answers[0].Thread)
			assert.Equal(t, 1, f.countForwards(word), word)
		}
		t.Logf("%d requests", len(threads))
	})
}

func TestBlockAppliesWhileGatewayConfigsDiffer(t *testing.T) {
	t.Parallel()
	f := newSlackFixture(t, storetest.Postgres(t), slacktest.Options{})
	// The stale gateway reads a file that never changes.
	stale := *f.Fixture
	stale.ConfigPath += ".stale.yaml"
	old, current := stale.StartGateway(), f.StartGateway()
	requireAnswer(f.bob, "before")

	f.GetSection("people", "bob")["blocked"] = true
	current.ReloadConfig()
	f.WaitForCommandOutput("different access rules", "status")
	requireRejection(f.bob, "during")
	old.Kill()
	e2e.StartProcess(t, stale.NewCommand("serve")).WaitForOutput("msg=ready")
	requireRejection(f.bob, "restarted")

	f.slack.LeaveChannel(f.channel, f.bob.ID)
	requireAnswer(f.alice, "after")
	assert.Zero(t, f.countForwards("during")+f.countForwards("restarted"))
}

func TestFailedReloadAppliesBlocksAndNotifiesOwners(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newSlackFixture(t, database, slacktest.Options{})
		g := f.StartGateway()
		requireAnswer(f.bob, "before")

		f.GetSection("people", "bob")["blocked"] = true
		f.SetRoom("secret-project", e2e.Map{"agnets": "writer", "jaibber_key": "${UNSET_KEY}"})
		f.WriteConfig()
		notice := f.alice.WaitForMessage("could not reload its config")
		assert.NotRegexp(t, "secret-project|bob|UNSET", notice.Text)
		assert.Empty(t, f.bob.ListMessages("could not reload"))
		f.WaitForCommandOutput("Unauthorized viewers: bob", "status", "launch")
		requireRejection(f.bob, "first")
		assert.Zero(t, f.countForwards("first"))
		assert.Contains(t, f.MustRunCommand("audit"), "repeat before")

		f.GetSection("people", "bob")["blocked"] = false
		f.WriteConfig()
		testutil.WaitUntil(t, "the second failed reload", func() bool { return strings.Count(g.GetOutput(), "config reload failed") == 2 })
		require.NoError(t, os.WriteFile(f.ConfigPath, []byte("database: "+database+"\nrooms: ["), 0o600))
		f.alice.WaitForMessage("not valid YAML")
		assert.Len(t, f.alice.ListMessages("could not reload"), 2)
		requireRejection(f.bob, "second")
		assert.Zero(t, f.countForwards("second"))
		assert.Contains(t, f.MustRunCommand("audit", "launch"), "repeat before")
		assert.Contains(t, f.MustRunCommand("status"), "launch")
		f.MustRunCommand("retry")
		assert.Contains(t, f.MustRunCommand("forget", "slack:"+f.bob.ID, "--yes"), "Erased")

		delete(f.GetSection("rooms"), "secret-project")
		g.ReloadConfig()
		requireAnswer(f.bob, "after")
	})
}
