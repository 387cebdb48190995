//go:build linux

package faults

import (
	"net/http"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/testutil"
)

const outageRooms = 4

func getOutageMentionCount() int { return selectSize(40, 400) }

func waitUntilUnready(gateways ...*e2e.Gateway) {
	for _, g := range gateways {
		g.WaitForReadiness(http.StatusServiceUnavailable)
	}
}

// suspendGateway suspends a gateway, which keeps its sockets, and removes it from the load balancer.
func (f *faultFixture) suspendGateway(g *e2e.Gateway) {
	g.SendSignal(syscall.SIGSTOP)
	f.recordFault()
	f.loadBalancer.removeTarget(getAddress(g))
	f.loadBalancer.resetConnections(func(l *connection) bool { return l.target == getAddress(g) })
}

func (f *faultFixture) resumeGateway(g *e2e.Gateway) {
	g.SendSignal(syscall.SIGCONT)
	g.WaitUntilReady()
	f.loadBalancer.addTarget(getAddress(g))
}

// TestSuspendAtEachStep resumes the old lease holder only after its successor has finished the work.
func TestSuspendAtEachStep(t *testing.T) {
	t.Parallel()
	for _, targetStep := range []step{createThreadLost, createThreadApplied, answerRead, postLost, postApplied} {
		t.Run(string(targetStep), func(t *testing.T) {
			t.Parallel()
			f := newFaultFixture(t, storetest.Postgres(t), 1, slack)
			f.installJaibberHooks()
			suspended, suspendedSignal := f.addGateway(), make(chan struct{})
			f.failpoint.trigger.Store(&failpointTrigger{targetStep, func() {
				f.suspendGateway(suspended)
				close(suspendedSignal)
			}})
			f.sendMention(false)
			<-suspendedSignal
			successor := f.addGateway()
			f.waitForAnswers()
			f.resumeGateway(suspended)
			f.finishAndVerify(suspended, successor)
		})
	}
}

func TestSuspendUnderLoad(t *testing.T) {
	t.Parallel()
	c := newFaultFixture(t, storetest.Postgres(t), outageRooms, combinedPlatforms...).startCluster(2)
	suspended, successor := c.gateways[0], c.gateways[1]
	c.sendBurstAndWaitRandomly(getOutageMentionCount())
	c.suspendGateway(suspended)
	c.mu.Lock()
	c.suspensions = slices.Clone(c.faults)
	c.mu.Unlock()
	c.waitForTakeover(successor)
	// Slack still delivers to the suspended process's sockets, so wait only for forwarded requests.
	testutil.WaitUntil(t, "the successor to answer every forwarded request", func() bool {
		return len(c.filterRequests(func(r *request) bool { return len(r.forwards) > len(r.answers) })) == 0
	})
	c.sendBurstAndWaitRandomly(getOutageMentionCount())
	c.resumeGateway(suspended)
	c.sendBurst(getOutageMentionCount())
	c.waitForRebalance(c.gateways...)
	c.finishAndVerify(c.gateways...)
}

func TestPostgresRestarted(t *testing.T) {
	t.Parallel()
	postgres := startPostgresServer(t)
	c := newFaultFixture(t, postgres.url, outageRooms, combinedPlatforms...).startCluster(2)
	c.sendBurstAndWaitRandomly(getOutageMentionCount())
	c.recordFault()
	postgres.crash()
	c.sendBurst(getOutageMentionCount())
	waitUntilUnready(c.gateways...)
	postgres.start()
	c.finishAndVerify(c.gateways...)
}

func TestPostgresPartitioned(t *testing.T) {
	t.Parallel()
	for name, resets := range map[string]bool{"its traffic arrives late": false, "its connections are reset": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database, databaseProxy := startDatabaseProxy(t, storetest.Postgres(t))
			c := newFaultFixture(t, database, outageRooms, combinedPlatforms...).startCluster(2)
			c.sendBurstAndWaitRandomly(getOutageMentionCount())
			c.recordFault()
			databaseProxy.setStalled(true)
			c.sendBurst(getOutageMentionCount())
			waitUntilUnready(c.gateways...)
			if resets {
				databaseProxy.resetConnections(func(*connection) bool { return true })
			}
			databaseProxy.setStalled(false)
			c.finishAndVerify(c.gateways...)
		})
	}
}

// TestNotificationsLost sends nothing more until all is answered, since any later message would
// wake the rooms.
func TestNotificationsLost(t *testing.T) {
	t.Parallel()
	database, databaseProxy := startDatabaseProxy(t, storetest.Postgres(t))
	c := newFaultFixture(t, database, outageRooms, combinedPlatforms...).startCluster(2)
	c.sendBurst(getOutageMentionCount())
	c.waitForAnswers()
	require.GreaterOrEqual(t, databaseProxy.blackholeListeners(), len(c.gateways))
	lost := time.Now()
	c.sendBurst(getOutageMentionCount())
	c.waitForAnswers()
	t.Logf("all was answered %.1f s after the loss", time.Since(lost).Seconds())
	c.finishAndVerify(c.gateways...)
}

// TestDiskFull limits the size of the gateway's files, which needs no privilege: as on a full disk,
// the write that would make the log grow is cut short and fails.
func TestDiskFull(t *testing.T) {
	t.Parallel()
	database := storetest.SQLite(t)
	f := newFaultFixture(t, database, outageRooms, combinedPlatforms...)
	g := f.addGateway()
	f.sendBurst(getOutageMentionCount() / 4)
	f.waitForAnswers()
	log, err := os.Stat(database + "-wal")
	require.NoError(t, err)
	limitFileSize := func(size uint64) {
		require.NoError(t, unix.Prlimit(g.GetPID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
	}
	f.sendBurstAndWaitRandomly(getOutageMentionCount())
	limitFileSize(uint64(log.Size()) / 2)
	f.recordFault()
	f.sendBurst(getOutageMentionCount())
	g.WaitForOutput(`(?i)disk`)
	waitUntilUnready(g)
	assert.NotEmpty(t, f.listUnanswered())
	limitFileSize(unix.RLIM_INFINITY)
	f.finishAndVerify(g)
}

func TestJaibberDown(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newFaultFixture(t, database, outageRooms, combinedPlatforms...)
		g := f.addGateway()
		f.sendBurstAndWaitRandomly(getOutageMentionCount())
		f.Jaibber.InjectFault(sandbox.Fault{Kind: sandbox.DropResponse, Times: getOutageMentionCount() / 4})
		clearFault := f.Jaibber.InjectFault(sandbox.Fault{Kind: sandbox.Down})
		f.sendBurst(getOutageMentionCount())
		g.WaitForOutput("a service can't be used")
		clearFault()
		f.finishAndVerify(g)
	})
}

// TestRollingRestart records no fault, so not even a Teams 1:1 chat may repeat an answer.
func TestRollingRestart(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		c := newFaultFixture(t, database, outageRooms, combinedPlatforms...).startCluster(3)
		for i, old := range c.gateways {
			c.sendBurstAndWaitRandomly(getOutageMentionCount())
			c.stopGateway(old)
			c.sendBurst(getOutageMentionCount() / 4)
			c.gateways[i] = c.addGateway()
			c.waitForRebalance(c.gateways...)
		}
		c.finishAndVerify(c.gateways...)
	})
}
