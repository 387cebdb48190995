package jaibber_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

func TestUnrelatedRequestsGetSeparateThreadsAtOnce(t *testing.T) {
	runEngineTest(t, engineOptions{agents: []string{"echo"}}, func(f *engineFixture) {
		l := newLoadGenerator(f)
		for range 12 {
			l.addRequest(0, false)
			f.advanceTime(3 * time.Second)
		}
		assert.Len(f, f.network.ListThreads(), 12)
	})
}

// The first hour starts with no known allowance, so it has no reserve for held work.
func TestAllowancesWithoutSharing(t *testing.T) {
	for tier, c := range map[string]struct{ limit, heldPerHour int }{jaibber.TierClaimed: {60, 6}, jaibber.TierUnclaimed: {10, 1}} {
		t.Run(tier, func(t *testing.T) {
			runEngineTest(t, engineOptions{tier: tier, rooms: 4, agents: []string{"echo"}}, func(f *engineFixture) {
				l, start := newLoadGenerator(f), time.Now()
				for minute := range 120 {
					for i := range 3 {
						l.addRequest((3*minute+i)%4, false)
						if i == 1 && minute >= 60 && minute%(60/c.heldPerHour) == 5 {
							l.addRequest(0, true)
						}
						f.advanceTime(20 * time.Second)
					}
				}
				listAnswered := func(hour time.Duration, isHeld bool) []*loadRequest {
					return l.listAnswered(func(r *loadRequest) bool { return r.held == isHeld && r.answeredAt.Sub(start)/time.Hour == hour })
				}
				_, longestHeldWait := summarizeLatency(listAnswered(1, true))
				f.Logf("first hour: %d answered; second hour: %d, and %d held, which waited at most %s",
					len(listAnswered(0, false)), len(listAnswered(1, false)), len(listAnswered(1, true)), longestHeldWait)
				assert.Less(f, l.measureThrottledFraction(), 0.01)
				assert.Len(f, listAnswered(0, false), c.limit)
				assert.Len(f, listAnswered(1, false), c.limit-c.heldPerHour)
				assert.Len(f, listAnswered(1, true), c.heldPerHour)
				assert.Less(f, longestHeldWait, 30*time.Second)
				assert.Len(f, f.network.ListThreads(), 2*c.limit)
				for _, r := range l.requests {
					require.True(f, !r.answeredAt.IsZero() || len(r.estimates) > 0, "%s waits without a notice", r.text)
				}
			})
		})
	}
}

func TestQueuedRequestsGetIndividualEstimates(t *testing.T) {
	runEngineTest(t, engineOptions{tier: jaibber.TierUnclaimed, agents: []string{"echo"}}, func(f *engineFixture) {
		l := newLoadGenerator(f)
		for range 30 {
			l.addRequest(0, false)
			f.advanceTime(time.Second)
		}
		f.advanceTime(3*time.Hour + 2*time.Minute)
		require.Len(f, l.listAnswered(includeAll), 30)
		assert.True(f, slices.IsSortedFunc(l.requests, func(a, b *loadRequest) int {
			return f.requireOneForward(a.text).CreatedAt.Compare(f.requireOneForward(b.text).CreatedAt)
		}))
		for _, r := range l.requests[10:] {
			require.Len(f, r.estimates, 1, r.text)
			assert.WithinDuration(f, r.estimates[0], f.requireOneForward(r.text).CreatedAt, time.Minute, r.text)
		}
	})
}

func TestABurstBeyondTheThreadAllowanceStopsAtTheFirstRejections(t *testing.T) {
	runEngineTest(t, engineOptions{rooms: 2, agents: []string{"echo"}}, func(f *engineFixture) {
		l := newLoadGenerator(f)
		for range 300 {
			l.addRequest(0, false)
		}
		f.advanceTime(10 * time.Minute)
		assert.LessOrEqual(f, f.network.CountRequests("").Throttled, 4)
		for _, r := range l.requests {
			if r.answeredAt.IsZero() {
				require.NotEmpty(f, r.estimates, r.text)
				require.Greater(f, time.Until(r.estimates[len(r.estimates)-1]), 45*time.Minute, r.text)
			}
		}
		for range 5 {
			l.addRequest(1, false)
		}
		f.advanceTime(55 * time.Minute)
		assert.Len(f, l.listAnswered(func(r *loadRequest) bool { return r.room == 1 }), 5, "the other room's backlog does not go first")
	})
}

func TestWaitingRequestsAreSentWhenTheAllowanceGrows(t *testing.T) {
	for name, raiseAllowance := range map[string]func(f *engineFixture){
		"another agent's key": func(f *engineFixture) {
			f.roomAgent = f.network.MustAddAgent(sandbox.AgentSpec{Handle: "spare"})
			f.configureProcess(f.running[0])
		},
		"the agent is claimed, then retry": func(f *engineFixture) {
			f.network.ClaimAgent("room", "acme")
			require.NoError(f, f.running[0].RetryTasks(f.Context(), ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runEngineTest(t, engineOptions{tier: jaibber.TierUnclaimed, agents: []string{"echo"}}, func(f *engineFixture) {
				f.exhaustThreadAllowance()
				var threads []string
				for i := range 12 {
					threads = append(threads, f.sendRequest(fmt.Sprint("request ", i)))
				}
				require.NoError(f, f.running[0].RetryTasks(f.Context(), ""))
				f.waitUntilIdle()
				assert.Equal(f, 3, f.network.CountRequests("").Throttled, "exhaustThreadAllowance, the first request and its retry")
				assert.Contains(f, f.getActiveErrors(), "limits new threads")
				raiseAllowance(f)
				f.advanceTime(30 * time.Second)
				for i, thread := range threads {
					assert.Contains(f, f.getPublicText(thread), fmt.Sprint("re: request ", i))
				}
				assert.Empty(f, f.getActiveErrors())
			})
		})
	}
}
