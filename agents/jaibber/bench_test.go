package jaibber_test

import (
	"fmt"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	jaibberbackend "github.com/roomgate/roomgate/agents/jaibber"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

// BenchmarkAnswer opens a thread and reads its answer over loopback, 64 at a time. Its figures
// cover the back end and the sandbox together.
func BenchmarkAnswer(b *testing.B) {
	network := sandbox.New(sandbox.Options{NoLimits: true})
	server := httptest.NewServer(network)
	defer server.Close()
	defer network.Close()
	network.MustAddAgent(sandbox.AgentSpec{Handle: "echo", Respond: sandbox.NewTextResponder(extractUserText)})
	backend := jaibberbackend.NewBackend(jaibberbackend.Options{URL: server.URL, Key: network.MustAddAgent(sandbox.AgentSpec{Handle: "room"}).Key, Values: &memoryStore{}})
	defer backend.Close()

	var next atomic.Int64
	var workers sync.WaitGroup
	b.ReportAllocs()
	before := measureHeapBytes()
	b.ResetTimer()
	for range 64 {
		workers.Go(func() {
			for n := next.Add(1); n <= int64(b.N); n = next.Add(1) {
				must(backend.RunTurn(b.Context(), agent.Turn{
					CallOptions: normalPriority, ID: fmt.Sprintf("%038d", n), Handles: []string{"echo"}, Input: agent.Input{Text: "How is the launch going?"},
					Requester: agent.Requester{ID: "ana", Name: "Ana", Role: "editor", Platform: "Slack"},
				}, nil))
			}
		})
	}
	for answers, cursor := 0, ""; answers < b.N; {
		events, after, err := backend.ReadInbox(b.Context(), cursor)
		require.NoError(b, err)
		answers, cursor = answers+len(events), after
	}
	workers.Wait()
	b.StopTimer()
	b.ReportMetric(float64(network.CountRequests("").Calls)/float64(b.N), "calls/op")
	b.ReportMetric((measureHeapBytes()-before)/float64(b.N), "kept-B/op")
}

func measureHeapBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
