package discord_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

func TestThrottledThreadCreationDelaysOnlyItsOwnPosts(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.startEngine()
		existingThread := f.completeRequest("the plan")
		f.InjectFault(discordtest.RouteStartThread, 1, Fault{Status: http.StatusTooManyRequests, RetryAfter: 250 * time.Second})
		delayedThread := f.sendMention("the budget")
		f.sendAgentReply("the budget", "delayed")
		f.waitUntil("the thread to be looked up", func() bool { return f.GetCallCounts()[discordtest.RouteChannel] > 0 })
		f.sendAgentReply("the plan", "not delayed")
		f.waitForPost(existingThread, "not delayed")
		assert.Empty(t, f.listPosts(delayedThread, ""))
	})
}

func TestRateLimitIsPostOnlyUnlessItCoversChannel(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		for _, testCase := range []struct {
			route              string
			isInThread         bool
			isGlobal, expected bool
		}{
			{discordtest.RouteStartThread, true, false, true},
			{discordtest.RouteStartThread, true, true, false},
			{discordtest.RoutePost, true, false, true},
			{discordtest.RoutePost, false, false, false},
		} {
			f.InjectFault(testCase.route, 1, Fault{Status: http.StatusTooManyRequests, RetryAfter: 250 * time.Second, Global: testCase.isGlobal})
			destination := Destination{Channel: f.channel}
			if testCase.isInThread {
				destination.Thread = f.sendMention("go")
			}
			// The second attempt is rejected by the app's own limiter.
			for range 2 {
				_, err := f.app.SendPost(t.Context(), f.buildPart(destination, "hi"))
				actual, _ := errors.AsType[*chat.Error](err)
				require.NotNil(t, actual)
				assert.Equal(t, chat.Error{Code: chat.Throttled, RetryAfter: 250 * time.Second, PostOnly: testCase.expected, Err: actual.Err}, *actual)
			}
			synctest.Sleep(250 * time.Second)
		}

		f.InjectFault(discordtest.RouteStartThread, 1, Fault{Status: http.StatusTooManyRequests, RetryAfter: 250 * time.Second})
		thread := f.createThread()
		f.sendPost(Post{Destination: Destination{Channel: f.channel, Thread: thread}, Text: "a person started this thread"})
		assert.Len(t, f.listPosts(thread, ""), 1)
	})
}

func TestRoutesWithSameBucketShareLimit(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{RateLimits: true, SharedBuckets: map[string]string{discordtest.RouteEdit: discordtest.RoutePost}})
		destination := Destination{Channel: f.channel}
		receipt := f.sendPost(Post{Destination: destination, Text: "first"})
		for range 4 {
			require.NoError(t, f.app.EditPost(t.Context(), receipt, f.buildPart(destination, "edited")))
		}
		ctx, cancel := context.WithTimeout(t.Context(), 6*time.Second)
		defer cancel()
		_, err := f.app.SendPost(ctx, f.buildPart(destination, "sixth"))
		assertErrorCode(t, chat.Throttled, err)
		assert.Zero(t, f.GetCallCounts()[discordtest.RateLimited])
		f.sendPost(Post{Destination: Destination{User: f.alice}, Text: "another channel has its own limit"})
	})
}

func TestFirstHeartbeatHasJitter(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		// All 20 delays are in the same half of the interval with probability 2 in a million.
		const processCount = 20
		for range processCount {
			f.connectApp()
		}
		synctest.Sleep(discordtest.HeartbeatInterval / 2)
		assert.Positive(t, f.GetConnectionCounts().Heartbeats)
		assert.Less(t, f.GetConnectionCounts().Heartbeats, processCount)
		synctest.Sleep(discordtest.HeartbeatInterval / 2)
		assert.Equal(t, processCount, f.GetConnectionCounts().Heartbeats)
	})
}

// memoryValues holds one value, and counts its updates.
type memoryValues struct {
	storage.KeyValueStore
	mu          sync.Mutex
	value       []byte
	updateCount atomic.Int32
	err         error
}

func (v *memoryValues) UpdateValue(_ context.Context, _ string, _ time.Duration, change func([]byte) ([]byte, error)) (err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.updateCount.Add(1); v.err != nil {
		return v.err
	}
	v.value, err = change(v.value)
	return err
}

// sendRequests starts an app that makes requestCount requests in sequence, and returns its count of completed ones.
func (f *fixture) sendRequests(values storage.KeyValueStore, requestCount int) *atomic.Int32 {
	f.settings.RequestsPerSecond = 50
	f.openApp(nil, values)
	process, completedCount := f.app, &atomic.Int32{}
	var running sync.WaitGroup
	running.Go(func() {
		for range requestCount {
			if _, err := process.GetProfile(f.Context(), "1000000000000000777"); err != nil {
				return
			}
			completedCount.Add(1)
		}
	})
	f.Cleanup(running.Wait)
	return completedCount
}

func TestProcessesShareGlobalLimit(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{RateLimits: true})
		values := &memoryValues{}
		first := f.sendRequests(values, 10_000)
		synctest.Sleep(2500 * time.Millisecond)
		assert.Greater(t, first.Load(), int32(95), "one process has the whole limit")

		second, third := f.sendRequests(values, 10_000), f.sendRequests(values, 10_000)
		synctest.Sleep(3500 * time.Millisecond)
		countsBefore := []int32{first.Load(), second.Load(), third.Load()}
		synctest.Sleep(3 * time.Second)
		for index, count := range []*atomic.Int32{first, second, third} {
			assert.InDelta(t, 40, count.Load()-countsBefore[index], 5, "each process has a third of the limit")
		}
		assert.Zero(t, f.GetCallCounts()[discordtest.RateLimited])
		assert.LessOrEqual(t, values.updateCount.Load(), int32(3*9), "each process updates its share once a second")
	})
}

func TestRequestsContinueWhenSharesCannotBeStored(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{RateLimits: true})
		completedCount := f.sendRequests(&memoryValues{err: assert.AnError}, 70)
		f.waitUntil("the requests", func() bool { return completedCount.Load() == 70 })
		assert.Zero(t, f.GetCallCounts()[discordtest.RateLimited])
		assert.True(t, f.hasLogged("requests_per_second"))
	})
}
