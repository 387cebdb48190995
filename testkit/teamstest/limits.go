package teamstest

import (
	"net/http"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

type rateLimit struct {
	count  int
	window time.Duration
}

// These limits apply to a whole channel. Each list is sorted by window.
var (
	sendLimits   = []rateLimit{{7, time.Second}, {8, 2 * time.Second}, {60, 30 * time.Second}, {1800, time.Hour}}
	memberLimits = []rateLimit{{14, time.Second}, {16, 2 * time.Second}, {120, 30 * time.Second}, {3600, time.Hour}}
)

var (
	graphChannelLimits = []rateLimit{{1, time.Second}}
	graphTeamLimits    = []rateLimit{{4, time.Second}}
)

// reserveCall returns the delay until limits allow another call. If that is zero, it appends the current time to
// calls.
func (s *Server) reserveCall(calls *[]time.Time, limits []rateLimit) (wait time.Duration) {
	if !s.options.RateLimits {
		return 0
	}
	now, callTimes := time.Now(), *calls
	for _, limit := range limits {
		if len(callTimes) >= limit.count {
			wait = max(wait, callTimes[len(callTimes)-limit.count].Add(limit.window).Sub(now))
		}
	}
	if wait == 0 {
		*calls = callTimes[max(0, len(callTimes)-limits[len(limits)-1].count):]
		*calls = append(*calls, now)
	}
	return wait
}

func newThrottledReply(wait time.Duration) *Reply {
	reply := NewErrorReply(http.StatusTooManyRequests, "Throttled")
	reply.RetryAfter = fakeserver.FormatRetryAfter(wait)
	return reply
}
