//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/discordtest"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
	"github.com/roomgate/roomgate/testkit/testutil"
	"github.com/roomgate/roomgate/testkit/webtest"
)

type database struct {
	name   string
	create func(storetest.T) string
}

var databases = []database{{"SQLite", storetest.SQLite}}

// fixtureOptions overrides the defaults: Slack, 100 channels, 50 people and no delay.
type fixtureOptions struct {
	platform             string
	roomCount, userCount int
	// delay is added to each call to the platform and to Jaibber.
	delay time.Duration
	// body follows the marker in each answer.
	body string
}

// benchmarkFixture is the fake servers of one run, and the gateway or peer that uses them.
type benchmarkFixture struct {
	*scope
	*e2e.Fixture
	*e2e.Surface
	// gateway is nil if process is a peer.
	gateway *e2e.Gateway
	process *e2e.Process
	// requestCount is the number of requests so far, which gives each a unique marker.
	requestCount int
}

func newFixture(s *scope, dsn string, options fixtureOptions) *benchmarkFixture {
	jaibber := e2e.NewJaibber(s, sandbox.Options{NoLimits: true})
	var platform interface {
		surfacetest.Platform
		Close()
	}
	switch options.platform {
	case "discord":
		platform = discordtest.NewPlatform(discordtest.Options{Latency: options.delay})
	case "teams":
		platform = teamstest.New(teamstest.Options{Latency: options.delay})
	case "web":
		platform = webtest.New()
	default:
		platform = slacktest.NewPlatform(slacktest.Options{Latency: options.delay, NoEcho: true})
	}
	s.Cleanup(platform.Close)
	f := &benchmarkFixture{scope: s, Fixture: e2e.NewFixture(s, dsn, jaibber, platform)}
	f.Surface = f.Surfaces[0]
	for i := range cmp.Or(options.userCount, 50) {
		name := fmt.Sprint("person", i)
		if f.AddUser(name); f.App == "web" {
			f.SetPerson(name, e2e.Map{})
		}
	}
	for i := range cmp.Or(options.roomCount, 100) {
		f.AddRoom(formatRoomName(i), e2e.Map{"visibility": "team"}, f.Surface)
	}
	if *profile != "" {
		f.Flags = []string{"--pprof", "127.0.0.1:0"}
	}
	if options.delay > 0 {
		f.Jaibber.SetHooks(sandbox.Hooks{After: func(*http.Request, int) { time.Sleep(options.delay) }})
	}
	f.Jaibber.MustAddAgent(sandbox.AgentSpec{Handle: e2e.AgentHandle, Respond: func(_ context.Context, turn *sandbox.Turn) {
		if marker, isRequest := parseMarker(turn.Message.Text, requestMarker); isRequest {
			turn.SendReply(fmt.Sprint(answerMarker, marker, " is ready.", options.body))
		}
	}})
	return f
}

func formatRoomName(i int) string { return fmt.Sprint("room", i) }

// startGateway starts Roomgate, and returns the time until it was ready.
func (f *benchmarkFixture) startGateway() time.Duration {
	f.gateway = f.StartGateway()
	f.process = f.gateway.Process
	return time.Since(f.process.StartTime)
}

// startPeer starts another bot, which is ready once its socket is open.
func (f *benchmarkFixture) startPeer(command string) time.Duration {
	slack := f.Platform.(*slacktest.Platform).Server
	words := strings.Fields(command)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env = append(os.Environ(), "NODE_ENV=production", fmt.Sprint("DATABASE_URL=", f.Config["database"]),
		"SLACK_API_URL="+slack.GetAPIURL(), "SLACK_BOT_TOKEN="+slacktest.BotToken, "SLACK_APP_TOKEN="+slacktest.AppToken,
		"JAIBBER_URL="+f.Jaibber.URL, "JAIBBER_KEY="+f.Jaibber.Key, "JAIBBER_AGENT="+e2e.AgentHandle)
	f.process = e2e.StartProcess(f, cmd)
	testutil.WaitUntil(f, "the peer to connect", func() bool { return slack.CountSockets() > 0 })
	return time.Since(f.process.StartTime)
}
