package teams_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/testkit/conformance"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func TestGatewayRepeatsNoPostAfterUnknownOutcome(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		var failureTimes, retryTimes sync.Map
		failFirstAttempt := func(replies map[string]*teamstest.Reply) func(teamstest.Call) *teamstest.Reply {
			return func(call teamstest.Call) *teamstest.Reply {
				for text, reply := range replies {
					if call.Name != "send" || !strings.Contains(string(call.Body), text) {
						continue
					}
					if _, isRetry := failureTimes.LoadOrStore(text, time.Now()); !isRetry {
						return reply
					}
					retryTimes.Store(text, time.Now())
				}
				return nil
			}
		}
		rejected := map[string]*teamstest.Reply{
			"rejected 429": {Status: http.StatusTooManyRequests, RetryAfter: "2"},
			"rejected 412": teamstest.NewErrorReply(http.StatusPreconditionFailed, "PreconditionFailed"),
			"rejected 502": teamstest.NewErrorReply(http.StatusBadGateway, ""),
		}
		stored := map[string]*teamstest.Reply{
			"stored 503":  teamstest.NewErrorReply(http.StatusServiceUnavailable, ""),
			"stored 408":  teamstest.NewErrorReply(http.StatusRequestTimeout, ""),
			"stored drop": {Drop: true},
		}
		server := teamstest.NewInMemory(t, teamstest.Options{Before: failFirstAttempt(rejected), After: failFirstAttempt(stored)})
		fixture := conformance.NewInMemoryFixture(t, server)
		_, forward := fixture.StartWork("send several replies")
		texts := slices.AppendSeq(slices.Sorted(maps.Keys(rejected)), maps.Keys(stored))
		for _, text := range texts {
			fixture.Backend.SendReplies(forward, agent.Reply{Text: text})
		}
		time.Sleep(5 * time.Minute)
		for _, text := range texts {
			assert.Equal(t, 1, countMessages(server, text), text)
		}
		throttledAt, _ := failureTimes.Load("rejected 429")
		retriedAt, _ := retryTimes.Load("rejected 429")
		assert.GreaterOrEqual(t, retriedAt.(time.Time).Sub(throttledAt.(time.Time)), 2*time.Second)
	})
}

func TestGatewayDeliversBurstAboveRateLimit(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		server := teamstest.NewInMemory(t, teamstest.Options{RateLimits: true})
		fixture := conformance.NewInMemoryFixture(t, server)
		var threads []string
		for i := range 15 {
			thread, _ := fixture.StartWork(fmt.Sprintf("request %d.", i))
			threads = append(threads, thread)
		}
		for i := range threads {
			fixture.Backend.SendReplies(fixture.WaitForForward(fmt.Sprintf("request %d.", i)), agent.Reply{Text: fmt.Sprintf("answer %d.", i)})
		}
		for i, thread := range threads {
			text := fmt.Sprintf("answer %d.", i)
			assert.Equal(t, thread, fixture.Bob.WaitForMessage(text).Thread)
			assert.Equal(t, 1, countMessages(server, text))
		}
	})
}
