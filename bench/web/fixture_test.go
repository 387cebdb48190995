// Package web measures the web surface of the real binary, through real sockets, on Linux.
//
//	go test ./bench/web -run '^$' -bench . -benchtime 200x -timeout 30m
//
// Add -short for small sizes, and -postgres to use ROOMGATE_TEST_POSTGRES in place of SQLite. The
// gateway shares the machine with its clients and with the sandbox.
package web

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/testutil"
	"github.com/roomgate/roomgate/testkit/webtest"
)

const (
	hostSecret      = "a secret that only this benchmark uses"
	timestampPrefix = "answered at "
)

var (
	onPostgres = flag.Bool("postgres", false, "use ROOMGATE_TEST_POSTGRES in place of SQLite")
	startTime  = time.Now()
)

func selectSize(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

type benchmarkFixture struct {
	*e2e.Gateway
	b         *testing.B
	roomCount int
}

type fixtureOptions struct {
	// The people are spread evenly over private rooms, which they all own.
	personCount, roomCount int
	// agentDelay is the delay before the agent answers with a timestamp.
	agentDelay time.Duration
	limits     e2e.Map
}

func startFixture(b *testing.B, options fixtureOptions) benchmarkFixture {
	network := e2e.NewJaibber(b, sandbox.Options{NoLimits: true})
	network.MustAddAgent(sandbox.AgentSpec{Handle: "writer", Respond: sandbox.NewTextResponder(func(string) string {
		time.Sleep(options.agentDelay)
		return fmt.Sprintf("%s%d;\n\n%s", timestampPrefix, time.Since(startTime), strings.Repeat("An answer of **usual** length. ", 16))
	})})
	database := storetest.SQLite
	if *onPostgres {
		database = storetest.Postgres
	}
	team := e2e.NewFixture(b, database(b), network)
	settings := e2e.Map{"host_tokens": e2e.Map{"secret": hostSecret}}
	if options.limits != nil {
		settings["limits"] = options.limits
	}
	team.Config["surfaces"] = e2e.Map{"web": settings}
	for room := range options.roomCount {
		members := e2e.Map{}
		for person := room; person < options.personCount; person += options.roomCount {
			team.SetPerson(formatPersonName(person), e2e.Map{"web": "host/" + formatPersonName(person)})
			members[formatPersonName(person)] = "owner"
		}
		team.SetRoom(formatRoomName(room), e2e.Map{"members": members, "agents": []string{"writer"}, "channels": []string{"web"}})
	}
	return benchmarkFixture{team.StartGateway(), b, options.roomCount}
}

func formatPersonName(n int) string { return "p" + strconv.Itoa(n) }
func formatRoomName(n int) string   { return "r" + strconv.Itoa(n) }

func (s benchmarkFixture) signIn(person int) (webtest.Session, error) {
	token, err := webtest.SignToken(hostSecret, formatPersonName(person), map[string]any{"rooms": []string{formatRoomName(person % s.roomCount)}})
	if err != nil {
		return webtest.Session{}, err
	}
	return webtest.SignInWithToken(s.b.Context(), s.URL+"/web/", token)
}

// connectPerson signs a person in, and opens a room unless it is empty.
func (s benchmarkFixture) connectPerson(person int, room string, onFrame func(wire.Frame)) *webtest.Conn {
	session, err := s.signIn(person)
	require.NoError(s.b, err)
	conn, err := session.Dial(s.b.Context(), onFrame)
	require.NoError(s.b, err)
	s.b.Cleanup(conn.Close)
	if room != "" {
		_, err = conn.OpenRoom(s.b.Context(), room, "")
		require.NoError(s.b, err)
	}
	return conn
}

func (s benchmarkFixture) readProc(file, pattern string) (sum float64) {
	content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.GetPID(), file))
	require.NoError(s.b, err)
	for _, digits := range regexp.MustCompile(pattern).FindSubmatch(content)[1:] {
		number, err := strconv.ParseFloat(string(digits), 64)
		require.NoError(s.b, err)
		sum += number
	}
	return sum
}

func (s benchmarkFixture) readResidentKiB() float64 { return s.readProc("status", `VmRSS:\s+(\d+)`) }
func (s benchmarkFixture) readPeakKiB() float64     { return s.readProc("status", `VmHWM:\s+(\d+)`) }

// readCPUMillis returns the gateway's CPU time, which depends little on the machine's load.
func (s benchmarkFixture) readCPUMillis() float64 {
	const millisPerTick = 10
	return millisPerTick * s.readProc("stat", `\) (?:\S+ ){11}(\d+) (\d+)`)
}

// parseAnswerLatency returns the time since the timestamp in text, or false if text has none.
func parseAnswerLatency(text string) (time.Duration, bool) {
	_, rest, _ := strings.Cut(text, timestampPrefix)
	timestamp, _, _ := strings.Cut(rest, ";")
	at, err := strconv.ParseInt(timestamp, 10, 64)
	return time.Since(startTime) - time.Duration(at), err == nil
}

func receiveWithTimeout[T any](b *testing.B, values <-chan T) (value T) {
	select {
	case value = <-values:
	case <-time.After(testutil.Timeout):
		b.Fatal("an answer did not arrive")
	}
	return value
}

func reportLatency(b *testing.B, samples []time.Duration) {
	slices.Sort(samples)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(samples[len(samples)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(samples[len(samples)*99/100].Seconds()*1000, "p99-ms")
}
