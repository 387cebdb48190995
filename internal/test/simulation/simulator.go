// Package simulation runs the real engine and store among simulated platforms, people and agents,
// under faults that a seed chooses, and records what happens for package checker to verify.
//
// A run belongs in a [testing/synctest] bubble. Each choice is drawn from the seed and the name of
// what is chosen, and each call takes its own number of nanoseconds, so the clock rather than the
// scheduler orders almost everything. What the engine does within one instant still follows Go's
// scheduler and map order, so two runs of one seed can diverge.
package simulation

import (
	"context"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// Plan describes one run.
type Plan struct {
	Seed uint64
	// GatewayCount share the database. One alone holds it exclusively, as on SQLite.
	GatewayCount int
	// StepCount is the number of things that people do.
	StepCount int
	// FaultRate is the probability that a call fails, and CrashRate that its process crashes before or after it.
	FaultRate, CrashRate float64
	// FaultInjectionRate is the probability, at each step, of a freeze, an outage, or a change of members or config.
	FaultInjectionRate float64
	// Downtime stops every gateway for this long, midway.
	Downtime time.Duration
	// OpensPrivateRoom opens the private room to the team, midway.
	OpensPrivateRoom bool
	// Deletion is how committed data is deleted, if at all.
	Deletion Deletion
	// ShareThreads is the setting of the room's first agent, and of one other.
	ShareThreads bool
	// ClockSkew is the platforms' time minus the gateways' time.
	ClockSkew time.Duration
	// UnreportedLeave removes a member from a members_from channel with no event, after the other faults.
	UnreportedLeave bool
	// CrashAt, if not zero, kills the process that reaches this crash point, counting from 1.
	CrashAt int
}

// NewPlan varies the size and the fault rates of a run with its seed. Short runs matter too: in a long
// one, later traffic can restart work that a fault had left blocked.
func NewPlan(seed uint64) Plan {
	random := randomSource{rand.New(rand.NewPCG(seed, 0))}
	plan := Plan{
		Seed: seed, GatewayCount: 1 + int(seed%3), StepCount: pickItem(random, 20, 60, 150, 150),
		FaultRate: pickItem(random, 0, 0.03, 0.1, 0.3), CrashRate: pickItem(random, 0, 0, 0.001, 0.004), FaultInjectionRate: pickItem(random, 0.05, 0.15, 0.4),
		Downtime: pickItem(random, 0, 0, time.Minute, 12*time.Minute), OpensPrivateRoom: random.drawBool(0.2),
		// Any 12 consecutive seeds pair each deletion with each number of gateways.
		Deletion:     []Deletion{NoDeletion, Forget, Restore, Retention}[seed%4],
		ShareThreads: random.drawBool(0.5), ClockSkew: pickItem(random, 0, 0, -10*time.Minute, 10*time.Minute),
	}
	// Idle time is slow to simulate with several gateways, which renew their leases every second.
	plan.UnreportedLeave = plan.GatewayCount == 1 || random.drawBool(0.1)
	switch plan.Deletion {
	case Restore:
		plan.Downtime = max(plan.Downtime, time.Minute)
	case Retention:
		plan.Downtime = retentionPeriod + time.Hour
	}
	return plan
}

// Result is what a run recorded.
type Result struct {
	History *checker.History
	// Trace lists the run's events, one on each line, without the ids that differ between runs.
	Trace []string
	// CrashPointCount counts the crash points that were passed, and CrashCount the crashes.
	CrashPointCount, CrashCount int
}

type simulator struct {
	plan      Plan
	store     Storage
	startedAt time.Time
	// faultPhase ends when the faults do, and runCtx when the run does.
	faultPhase, runCtx context.Context
	// activeFaults counts the injected faults that are not yet reverted; actors, all that has to finish before the run is checked.
	activeFaults, actors sync.WaitGroup

	// mu guards all that follows, and is never held while time passes.
	mu sync.Mutex
	Result
	drawCounts    map[string]uint64
	markerCount   int
	faultsEnabled bool
	isDown        bool
	downUntil     time.Duration
	gateways      []*process
	team          team
	platformState platformState
	backend       backendState
}

// Run executes a plan on an empty database, which must be exclusive if the plan has one gateway.
func Run(plan Plan, store Storage) Result {
	w := &simulator{plan: plan, store: store, startedAt: time.Now(), drawCounts: map[string]uint64{}, gateways: make([]*process, plan.GatewayCount)}
	var endFaultPhase, end context.CancelFunc
	w.runCtx, end = context.WithCancel(context.Background())
	w.faultPhase, endFaultPhase = context.WithCancel(w.runCtx)
	w.History = &checker.History{
		Channels: map[string]checker.Channel{}, Leases: map[int64]*checker.Lease{}, Opened: map[string]time.Duration{},
		Unreachable: map[string]bool{}, Deleted: map[string]bool{}, Newcomer: nina,
		SharingAgents: map[string]bool{writer: plan.ShareThreads, parentless: plan.ShareThreads},
	}
	if plan.Deletion == Retention {
		w.History.Retention = retentionPeriod
	}
	w.initializeTeam()
	var supervisors sync.WaitGroup
	for slot := range plan.GatewayCount {
		supervisors.Go(func() { w.superviseGateway(slot) })
	}
	time.Sleep(10 * time.Second)

	w.runLocked(func() { w.faultsEnabled = true })
	for step := range plan.StepCount {
		random := w.newRandomSource("step")
		time.Sleep(random.drawDuration(pickItem(random, 20*time.Millisecond, time.Second, 3*time.Second)))
		if step == plan.StepCount/4 && plan.Deletion == Restore {
			w.createBackup()
		}
		if step == plan.StepCount/2 {
			w.injectMidpointFaults(random)
		}
		if random.drawBool(plan.FaultInjectionRate) {
			w.activeFaults.Go(func() { w.injectFault(w.newRandomSource("fault")) })
		}
		w.performRandomAction(random)
	}
	time.Sleep(5 * time.Second)
	w.runLocked(func() { w.faultsEnabled = false })
	endFaultPhase()
	w.activeFaults.Wait()
	if plan.UnreportedLeave {
		w.injectUnreportedLeave(w.newRandomSource("unreported leave"))
	}
	w.waitUntilIdle()
	w.recordFinalAccess(w.newRandomSource("final access"))
	if plan.Deletion == Retention {
		w.forcePrune()
	}
	end()
	supervisors.Wait()
	w.actors.Wait()
	if plan.Deletion != NoDeletion {
		w.History.FinalRows = store.DumpRows()
	}
	return w.Result
}

func (w *simulator) getElapsed() time.Duration { return time.Since(w.startedAt) }

func (w *simulator) runLocked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func readLocked[T any](w *simulator, value *T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return *value
}

// appendTrace and generateMarker need the lock.
func (w *simulator) appendTrace(format string, args ...any) {
	w.Trace = append(w.Trace, fmt.Sprintf("%9.4f ", w.getElapsed().Seconds())+fmt.Sprintf(format, args...))
}

func (w *simulator) generateMarker(kind string) string {
	w.markerCount++
	return fmt.Sprintf("%s%dx", kind, w.markerCount)
}

func (w *simulator) appendTraceWithLock(format string, args ...any) {
	w.runLocked(func() { w.appendTrace(format, args...) })
}

type randomSource struct{ *rand.Rand }

// newRandomSource gives the next draw for a name, whatever has been drawn for other names.
func (w *simulator) newRandomSource(name string) randomSource {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.drawCounts[name]++
	hash := fnv.New64a()
	fmt.Fprint(hash, w.drawCounts[name], name)
	return randomSource{rand.New(rand.NewPCG(w.plan.Seed, hash.Sum64()))}
}

func (random randomSource) drawBool(p float64) bool { return random.Float64() < p }

func (random randomSource) drawDuration(limit time.Duration) time.Duration {
	return 1 + time.Duration(random.Int64N(int64(limit)))
}

func pickItem[T any](random randomSource, items ...T) T { return items[random.IntN(len(items))] }

// pickRecentItem picks one of the last few items.
func pickRecentItem[T any](random randomSource, items []T, count int) T {
	return pickItem(random, items[max(0, len(items)-count):]...)
}
