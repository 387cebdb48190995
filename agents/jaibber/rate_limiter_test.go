package jaibber_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	jaibberbackend "github.com/roomgate/roomgate/agents/jaibber"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

func (f *backendFixture) createThreads(count int) []*agent.CreatedSession {
	threads := make([]*agent.CreatedSession, count)
	for i := range threads {
		threads[i] = f.createThread(i)
	}
	return threads
}

// sendConcurrently sends count messages at once, spread over threads, and returns once all are queued.
func (f *backendFixture) sendConcurrently(backend *jaibberbackend.Backend, options agent.CallOptions, threads []*agent.CreatedSession, count int) *sync.WaitGroup {
	var sending sync.WaitGroup
	for i := range count {
		sending.Go(func() {
			assert.NoError(f.t, f.runTurn(backend, newLaterTurn(options, threads[i%len(threads)], fmt.Sprint(options.Room, i))))
		})
	}
	synctest.Wait()
	return &sending
}

func TestWithoutLimitsNothingWaitsOrWritesToTheDatabase(t *testing.T) {
	runBackendTest(t, withoutLimits, "", func(t *testing.T, f *backendFixture) {
		start := time.Now()
		var opens sync.WaitGroup
		for i := range 2000 {
			optional := newFirstTurn(normalPriority, i)
			optional.MayUseReservedQuota = false
			opens.Go(func() { must(f.backend.RunTurn(f.ctx, optional, nil)) })
		}
		opens.Wait()
		assert.Len(t, f.ListThreads(), 2000)
		assert.Zero(t, time.Since(start))
		assert.Equal(t, 1, f.values.accessCount)
	})
}

func TestBusyRoomDoesNotDelayOtherRoomsHighPriorityCallsOrPolls(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, "", func(t *testing.T, f *backendFixture) {
		threads, start := f.createThreads(10), time.Now()
		var mu sync.Mutex
		var latest time.Time
		busy := f.sendConcurrently(f.backend, agent.CallOptions{Room: "busy", OnDelay: func(until time.Time) {
			mu.Lock()
			defer mu.Unlock()
			if until.After(latest) {
				latest = until
			}
		}}, threads, 500)

		require.NoError(t, f.runTurn(f.backend, newLaterTurn(agent.CallOptions{Room: "busy", HighPriority: true}, threads[0], "urgent")))
		f.sendReply(threads[0], "answer")
		assert.Len(t, f.readInbox(), 1)
		assert.Zero(t, time.Since(start))
		f.sendConcurrently(f.backend, agent.CallOptions{Room: "quiet"}, threads, 20).Wait()
		assert.LessOrEqual(t, time.Since(start), 61*time.Second)

		timeoutCtx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		_, err := f.backend.RunTurn(timeoutCtx, newLaterTurn(agent.CallOptions{Room: "busy"}, threads[0], "late"), nil)
		assert.Equal(t, agent.Unavailable, requireAgentError(t, err).Code)
		busy.Wait()
		assert.Less(t, time.Since(start), 6*time.Minute)
		assert.WithinDuration(t, time.Now(), latest, time.Minute, "the last request's estimate")
		assert.Zero(t, f.CountRequests("").Throttled)
	})
}

func TestRateLimiterToleratesClockSkew(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			runBackendTest(t, sandbox.Options{ClockSkew: skew}, "", func(t *testing.T, f *backendFixture) {
				start := time.Now()
				f.sendConcurrently(f.backend, normalPriority, f.createThreads(10), 250).Wait()
				assert.Less(t, time.Since(start), 3*time.Minute)
				assert.Zero(t, f.CountRequests("").Throttled)
				assert.NotNil(t, must(f.backend.FindSession(f.ctx, newFirstTurn(normalPriority, 0), start)))
			})
		})
	}
}

func TestTwoProcessesShareOneKeysBudget(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, "", func(t *testing.T, f *backendFixture) {
		threads, start := f.createThreads(20), time.Now()
		f.InjectFault(sandbox.Fault{Latency: 50 * time.Millisecond})
		other := f.sendConcurrently(f.newBackend(f.roomAgent.Key), agent.CallOptions{Room: "other"}, threads, 500)
		f.sendConcurrently(f.backend, normalPriority, threads, 500).Wait()
		other.Wait()
		assert.Less(t, time.Since(start), 12*time.Minute)
		assert.Less(t, f.CountRequests("").Throttled, 20)
	})
}

func TestExhaustedAllowanceBlocksOnlyItsOperationInEveryProcess(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, jaibber.TierUnclaimed, func(t *testing.T, f *backendFixture) {
		threads, start := f.createThreads(5), time.Now()
		sending := f.sendConcurrently(f.backend, normalPriority, threads, 50)
		throttled := f.CountRequests("").Throttled
		assert.LessOrEqual(t, throttled, 7)
		other := f.newBackend(f.roomAgent.Key)
		require.NoError(t, other.EndSession(f.ctx, normalPriority, agent.Session{ID: threads[0].ID}))
		assert.Zero(t, time.Since(start))

		var estimate time.Time
		require.NoError(t, f.runTurn(other, newLaterTurn(agent.CallOptions{OnDelay: func(until time.Time) { estimate = until }}, threads[0], "other")))
		sending.Wait()
		assert.Equal(t, time.Minute, time.Since(start))
		assert.Equal(t, time.Minute, estimate.Sub(start))
		assert.Equal(t, throttled, f.CountRequests("").Throttled)
	})
}

func TestKeyBudgetErrorIsNotRecordedAsAThreadAllowance(t *testing.T) {
	// The server's window ends just after the back end expects.
	runBackendTest(t, sandbox.Options{ClockSkew: -2 * time.Second}, "", func(t *testing.T, f *backendFixture) {
		f.createThread(1)
		for range 98 {
			must(f.NewClient(f.roomAgent.Key).GetIdentity(f.ctx))
		}
		time.Sleep(59 * time.Second)
		f.createThread(2)
		assert.Equal(t, 1, f.CountRequests("").Throttled)
		assert.Empty(t, must(jaibberbackend.ListAllowances(f.ctx, &f.values)))
	})
}

func TestOneThreadsLimitBlocksOnlyThatThread(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, "", func(t *testing.T, f *backendFixture) {
		threads, start := f.createThreads(2), time.Now()
		sending := f.sendConcurrently(f.backend, normalPriority, threads[:1], 70)
		require.NoError(t, f.runTurn(f.backend, newLaterTurn(normalPriority, threads[1], "free")))
		assert.Zero(t, time.Since(start))
		sending.Wait()
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestPartOfAKnownThreadAllowanceIsReserved(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, jaibber.TierUnclaimed, func(t *testing.T, f *backendFixture) {
		f.createThreads(10)
		other := f.newBackend(f.roomAgent.Key)
		for _, backend := range []*jaibberbackend.Backend{f.backend, other} {
			err := f.runTurn(backend, newFirstTurn(highPriority, "over"))
			assert.Equal(t, time.Hour, time.Until(requireAgentError(t, err).RetryAt))
			assert.Contains(t, requireAgentError(t, err).Hint, "Claim")
		}
		assert.Equal(t, 1, f.CountRequests("").Throttled)
		allowances := must(jaibberbackend.ListAllowances(f.ctx, &f.values))
		require.Len(t, allowances, 1)
		assert.Equal(t, jaibberbackend.Allowance{Agent: "room", Operation: "new threads", Limit: 10, WindowSeconds: 3600, Until: allowances[0].Until}, allowances[0])

		attempts := 0
		countCreated := func(options agent.CallOptions, mayUseReservedQuota bool, attemptCount int) (count int) {
			for range attemptCount {
				time.Sleep(61 * time.Second)
				attempts++
				turn := newFirstTurn(options, attempts)
				turn.MayUseReservedQuota = mayUseReservedQuota
				if f.runTurn([]*jaibberbackend.Backend{f.backend, other}[attempts%2], turn) == nil {
					count++
				}
			}
			return count
		}
		time.Sleep(time.Hour)
		assert.Equal(t, 6, countCreated(normalPriority, false, 10))
		assert.Equal(t, 2, countCreated(normalPriority, true, 5))
		assert.Equal(t, 1, countCreated(agent.CallOptions{Room: "new"}, true, 2))
		assert.Equal(t, 1, countCreated(highPriority, true, 1))
		assert.Equal(t, 1, f.CountRequests("").Throttled)

		f.ClaimAgent("room", "acme")
		must(f.newBackend(f.roomAgent.Key).GetInboxID(f.ctx))
		assert.Equal(t, 20, countCreated(normalPriority, false, 20), "claiming invalidates the old limit")
	})
}

func TestBurstDoesNotExhaustAnUnknownThreadAllowance(t *testing.T) {
	runBackendTest(t, sandbox.Options{}, jaibber.TierUnclaimed, func(t *testing.T, f *backendFixture) {
		for i := range 50 {
			if err := f.runTurn(f.backend, newFirstTurn(normalPriority, i)); err != nil {
				assert.Equal(t, agent.SessionQuotaExceeded, requireAgentError(t, err).Code)
				assert.LessOrEqual(t, time.Until(requireAgentError(t, err).RetryAt), time.Minute)
			}
		}
		require.NoError(t, f.runTurn(f.backend, newFirstTurn(agent.CallOptions{Room: "second"}, "second")))
		f.createThread("held")
		assert.Len(t, f.ListThreads(), 7)
	})
}
