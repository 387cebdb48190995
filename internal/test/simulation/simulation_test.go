package simulation_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/simulation"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
	"github.com/roomgate/roomgate/internal/test/storetest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 12, "how many seeds to run")
	steps     = flag.Int("steps", 6, "how many things people do while every crash point is tried")
	traces    = flag.String("traces", "", "a directory for the trace of each run that fails")
)

func runPlan(t *testing.T, plan simulation.Plan, dsn string) (result simulation.Result) {
	synctest.Test(t, func(t *testing.T) { result = simulation.Run(plan, openStorage(t, dsn, plan.GatewayCount == 1)) })
	return result
}

func assertNoViolations(t *testing.T, plan simulation.Plan, result simulation.Result) checker.Report {
	report := checker.CheckHistory(result.History)
	if len(report.Violations) == 0 {
		return report
	}
	for _, violation := range report.Violations[:min(len(report.Violations), 30)] {
		t.Error(violation)
	}
	t.Logf("%+v\nreplay: go test ./internal/test/simulation -run '%s' -seed %d -seeds 1 -cpu 1 -traces DIRECTORY", plan, t.Name(), plan.Seed)
	if *traces != "" {
		name := filepath.Join(*traces, strings.ReplaceAll(t.Name(), "/", "-")+".txt")
		require.NoError(t, os.WriteFile(name, []byte(strings.Join(slices.Concat(result.Trace, result.History.FinalRows), "\n")+"\n"), 0o600))
	}
	return report
}

func TestSeeds(t *testing.T) {
	var mu sync.Mutex
	var tested [11]int
	var messages, posts, crashes int
	t.Cleanup(func() {
		t.Logf("%d messages, %d posts, %d crashes; assertions by guarantee: %v", messages, posts, crashes, tested[1:])
		if *seeds >= 12 && messages > 500 {
			assert.NotContains(t, tested[1:], 0, "a guarantee was never checked")
		}
	})
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			plan := simulation.NewPlan(seed)
			result := runPlan(t, plan, storetest.SQLite(t))
			report := assertNoViolations(t, plan, result)
			mu.Lock()
			defer mu.Unlock()
			messages, posts, crashes = messages+len(result.History.Messages), posts+len(result.History.Posts), crashes+result.CrashCount
			for guarantee, count := range report.AssertionCounts {
				tested[guarantee] += count
			}
		})
	}
}

// TestRegressionSeeds runs the seeds that found faults in long runs.
func TestRegressionSeeds(t *testing.T) {
	for _, seed := range []uint64{81, 223, 265, 638} {
		plan := simulation.NewPlan(seed)
		assertNoViolations(t, plan, runPlan(t, plan, storetest.SQLite(t)))
	}
}

func TestOnPostgres(t *testing.T) {
	for seed := *firstSeed; seed <= *firstSeed+*seeds/8; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			plan := simulation.NewPlan(seed)
			plan.GatewayCount = max(plan.GatewayCount, 2)
			assertNoViolations(t, plan, runPlan(t, plan, storetest.Postgres(t)))
		})
	}
}

// TestEveryCrashPoint repeats a short run without faults, killing the gateway before or after one more of its
// commits and calls each time.
func TestEveryCrashPoint(t *testing.T) {
	for _, gateways := range []int{1, 2} {
		plan := simulation.Plan{Seed: *firstSeed, GatewayCount: gateways, StepCount: *steps}
		points := runPlan(t, plan, storetest.SQLite(t)).CrashPointCount
		t.Logf("%d gateways pass %d crash points", gateways, points)
		for point := 1; point <= points; point++ {
			plan := plan
			plan.CrashAt = point
			t.Run(fmt.Sprintf("%d-%d", gateways, point), func(t *testing.T) {
				t.Parallel()
				assertNoViolations(t, plan, runPlan(t, plan, storetest.SQLite(t)))
			})
		}
	}
}

// TestReplay measures how often a seed gives the very same trace twice.
func TestReplay(t *testing.T) {
	same, runs := 0, max(*seeds/4, 1)
	for seed := *firstSeed; seed < *firstSeed+runs; seed++ {
		first, second := runPlan(t, simulation.NewPlan(seed), storetest.SQLite(t)).Trace, runPlan(t, simulation.NewPlan(seed), storetest.SQLite(t)).Trace
		shared := 0
		for shared < min(len(first), len(second)) && first[shared] == second[shared] {
			shared++
		}
		if shared == len(first) {
			same++
		} else {
			t.Logf("seed %d diverges at line %d of %d:\n%s\n%s", seed, shared+1, len(first), first[shared], second[shared])
		}
		assert.Greater(t, shared, 20)
	}
	t.Logf("%d of %d seeds gave the same trace twice", same, runs)
}
