//go:build linux

package faults

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/store"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// TestSoak sends one gateway rounds of requests on every platform, and measures its resources between
// rounds. Under `go test -race` the gateway is built with the race detector too.
func TestSoak(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, database string) {
		f := newFaultFixture(t, database, 4, combinedPlatforms...)
		f.Flags = []string{"--pprof", "127.0.0.1:0"}
		g := f.addGateway()
		profiles := g.GetProfilesURL()
		directStore, err := store.Open(t.Context(), database, store.Options{})
		require.NoError(t, err)
		defer directStore.Close()

		var goroutines, descriptors, heap []int
		rounds := selectSize(6, 30)
		for range rounds {
			f.sendBurst(selectSize(40, 200))
			f.waitForAnswers()
			testutil.WaitUntil(f, "the delivery tables to empty", func() bool { return isBacklogEmpty(t, directStore) })
			waitUntilIdle(t, g)
			openFiles, err := os.ReadDir("/proc/" + strconv.Itoa(g.GetPID()) + "/fd")
			require.NoError(t, err)
			descriptors = append(descriptors, len(openFiles))
			goroutines = append(goroutines, fetchMeasurement(t, profiles+"goroutine?debug=1", `total (\d+)`))
			measureHeap := func() int { return fetchMeasurement(t, profiles+"heap?debug=1&gc=1", `# HeapAlloc = (\d+)`) >> 10 }
			// It takes two collections to empty the pools of spare buffers.
			measureHeap()
			heap = append(heap, measureHeap())
		}
		// Pools fill in the first third. The tolerance is for connections that a larger burst leaves idle.
		assertNoGrowth := func(name string, series []int, tolerance int) {
			middle, last := slices.Max(series[rounds/3:rounds*2/3]), slices.Max(series[rounds*2/3:])
			t.Logf("%s in each third: %d, %d, %d", name, slices.Max(series[:rounds/3]), middle, last)
			assert.LessOrEqual(t, last, middle+tolerance, name)
		}
		assertNoGrowth("most goroutines", goroutines, 200)
		assertNoGrowth("most open files and sockets", descriptors, 100)
		assertNoGrowth("most KiB of live heap", heap, 3<<10)
		f.finishAndVerify(g)
	})
}

// isBacklogEmpty reports whether no room has an unhandled input or a task.
func isBacklogEmpty(t *testing.T, directStore *store.Store) bool {
	backlog, err := directStore.CountBacklog(t.Context())
	require.NoError(t, err)
	return len(backlog) == 0
}

// waitUntilIdle waits until the query counter is stable, which means that open pages are up to date.
func waitUntilIdle(t *testing.T, g *e2e.Gateway) {
	last, unchangedCount := 0, 0
	testutil.WaitUntil(t, "the gateway to stop reading", func() bool {
		queryCount := parseMeasurement(t, g.GetMetrics(), `\nroomgate_store_queries_total (\S+)`)
		if unchangedCount++; queryCount != last {
			last, unchangedCount = queryCount, 0
		}
		return unchangedCount == 10
	})
}

func fetchMeasurement(t *testing.T, url, pattern string) int {
	_, page := e2e.FetchURL(t, url)
	return parseMeasurement(t, page, pattern)
}

func parseMeasurement(t *testing.T, page, pattern string) int {
	value, err := strconv.ParseFloat(regexp.MustCompile(pattern).FindStringSubmatch(page)[1], 64)
	require.NoError(t, err)
	return int(value)
}
