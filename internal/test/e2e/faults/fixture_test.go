//go:build linux

package faults

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

var (
	isFullSize = flag.Bool("full", false, "run the sizes behind the published figures")
	seed       = flag.Uint64("seed", 1, "chooses the requests and the times of the faults")

	people = []string{"alice", "bob", "carol"}
)

func TestMain(m *testing.M) {
	// The cases mostly wait, for leases to expire and calls to time out.
	_ = flag.Set("test.parallel", "12")
	os.Exit(m.Run())
}

// selectSize returns the default size or the full one.
func selectSize(small, large int) int {
	if *isFullSize {
		return large
	}
	return small
}

// faultFixture has one agent, which answers "request7" with "answer7". Everyone is an editor of
// every room, so only held work is hidden from anyone.
type faultFixture struct {
	*testing.T
	*e2e.Fixture
	*eventRecorder
	loadBalancer *proxy
	failpoint    *failpoint
	surfaces     []*testSurface
	random       *rand.Rand
	senders      sync.WaitGroup
	processes    []*e2e.Process
}

// testSurface is a running fake platform. Its UserIDs are in the order of people.
type testSurface struct {
	platformSpec
	*e2e.Surface
}

func newFaultFixture(t *testing.T, database string, roomsPerPlatform int, specs ...platformSpec) *faultFixture {
	jaibber := e2e.NewJaibber(t, sandbox.Options{NoLimits: true})
	f := &faultFixture{
		T: t, eventRecorder: &eventRecorder{}, loadBalancer: newProxy(t, "tcp"), failpoint: &failpoint{}, random: rand.New(rand.NewPCG(*seed, 0)),
	}
	t.Cleanup(f.senders.Wait)
	jaibber.MustAddAgent(sandbox.AgentSpec{Handle: e2e.AgentHandle, Respond: func(_ context.Context, turn *sandbox.Turn) {
		answer := f.recordForward(turn.Message.ProjectID, turn.Message.Text)
		f.failpoint.triggerAt(agentWorking)
		turn.SendReply(answer)
	}})
	var platforms []surfacetest.Platform
	for _, spec := range specs {
		platforms = append(platforms, spec.startPlatform(t, f.failpoint))
	}
	f.Fixture = e2e.NewFixture(t, database, jaibber, platforms...)
	f.LoadBalancerURL = "http://" + f.loadBalancer.address
	f.Config["public_url"] = f.LoadBalancerURL
	members := e2e.Map{}
	for _, name := range people {
		f.AddPerson(name, e2e.Map{})
		members[name] = "editor"
	}
	for i, spec := range specs {
		surface := &testSurface{spec, f.Surfaces[i]}
		f.surfaces = append(f.surfaces, surface)
		t.Cleanup(surface.Platform.ObserveMessages(func(message surfacetest.Message) { f.recordAnswer(surface, message) }))
		for roomIndex := range roomsPerPlatform {
			f.AddRoom(spec.name+"-"+strconv.Itoa(roomIndex), e2e.Map{"members": members}, surface.Surface)
		}
	}
	return f
}

func getAddress(g *e2e.Gateway) string { return strings.TrimPrefix(g.URL, "http://") }

// addGateway starts a gateway, which the load balancer uses once it is ready.
func (f *faultFixture) addGateway() *e2e.Gateway {
	g := f.StartGateway()
	f.processes = append(f.processes, g.Process)
	f.loadBalancer.addTarget(getAddress(g))
	return g
}

func (f *faultFixture) killGateway(g *e2e.Gateway) {
	f.loadBalancer.removeTarget(getAddress(g))
	f.recordFault()
	g.Kill()
}

func (f *faultFixture) stopGateway(g *e2e.Gateway) {
	f.loadBalancer.removeTarget(getAddress(g))
	g.Stop()
}

// sendRequest does not block, since a browser retains a message until a gateway has accepted it.
func (f *faultFixture) sendRequest(r *request) {
	message := surfacetest.UserMessage{User: r.surface.UserIDs[r.person], Channel: r.channel, Thread: r.thread, Mention: r.thread == ""}
	message.Text = "request" + strconv.Itoa(f.recordRequest(r))
	if r.held && r.thread == "" {
		message.Text = "private: " + message.Text
	}
	f.senders.Go(func() {
		id, err := r.surface.Platform.SendMessage(f.Context(), message)
		if f.Context().Err() == nil && assert.NoError(f, err) {
			f.recordMessageID(r, id)
		}
	})
}

func (f *faultFixture) sendMention(held bool) {
	surface := f.surfaces[f.random.IntN(len(f.surfaces))]
	f.sendRequest(&request{surface: surface, person: f.random.IntN(len(people)), channel: surface.Channels[f.random.IntN(len(surface.Channels))], held: held})
}

// sendBurst sends mentions, of which a fifth are held, and after every fourth a reply in an earlier thread.
func (f *faultFixture) sendBurst(mentionCount int) {
	for i := range mentionCount {
		f.sendMention(f.random.IntN(5) == 0)
		if i%4 == 3 {
			if earlier := f.listAnsweredThreads(); len(earlier) > 0 {
				f.sendRequest(earlier[f.random.IntN(len(earlier))].newReply())
			}
		}
	}
}

// sendBurstAndWaitRandomly returns at a random point in the handling of a burst, when its requests
// are at every stage, or after 5 seconds if an earlier fault blocks them.
func (f *faultFixture) sendBurstAndWaitRandomly(mentionCount int) {
	targetProgress, deadline := f.progress.Load()+1+f.random.Int64N(int64(mentionCount)*3/2), time.Now().Add(5*time.Second)
	f.sendBurst(mentionCount)
	for f.progress.Load() < targetProgress && time.Now().Before(deadline) {
		time.Sleep(200 * time.Microsecond)
	}
}

// waitForAnswers fails only if there is no progress for testutil.Timeout.
func (f *faultFixture) waitForAnswers() {
	f.Helper()
	last, deadline := int64(-1), time.Time{}
	for pending := f.listUnanswered(); len(pending) > 0; pending = f.listUnanswered() {
		if now := f.progress.Load(); now != last {
			last, deadline = now, time.Now().Add(testutil.Timeout)
		}
		if time.Now().After(deadline) {
			status, _ := f.RunCommand("status")
			require.FailNowf(f, "requests were lost", "%d have no answer, such as:\n%s\nstatus:\n%s", len(pending), f.formatRequests(pending[:min(len(pending), 10)]...), status)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// finishAndVerify waits for every answer, stops the gateways and checks the recorded events.
func (f *faultFixture) finishAndVerify(gateways ...*e2e.Gateway) {
	f.Helper()
	f.waitForAnswers()
	f.senders.Wait()
	requests := f.countRequests()
	// A thread is handled in order, so any repeat in it comes before the answer to one more reply.
	for i, last := range f.listAnsweredThreads() {
		if f.sendRequest(last.newReply()); i%200 == 199 {
			f.waitForAnswers()
		}
	}
	f.waitForAnswers()
	for _, g := range gateways {
		f.stopGateway(g)
	}
	for _, process := range f.processes {
		assert.Empty(f, markerPattern.FindString(process.GetOutput()), "text in the log")
		assert.NotRegexp(f, "panic|DATA RACE", process.GetOutput())
	}
	violations, repeats := f.findViolations(f.surfaces)
	assert.Zero(f, len(violations), "guarantees violated, such as:\n%s", strings.Join(violations[:min(len(violations), 10)], "\n"))
	f.Logf("%d requests and %d closing replies, %d faults; violations: %d; repeats within the stated bound: %v", requests, f.countRequests()-requests, len(f.faults), len(violations), repeats)
}
