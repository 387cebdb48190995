package discordtest

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// RateLimited is the key in [Server.GetCallCounts] of the calls that got a 429.
const RateLimited = "429"

const (
	globalLimit  = 50
	bucketLimit  = 5
	bucketWindow = 5 * time.Second
)

// applyRateLimit sets a call's rate limit headers, and returns a [Fault] if it is over a limit.
func (api *restAPI) applyRateLimit(call *Call, interaction bool) any {
	if !api.options.RateLimits || interaction {
		return nil
	}
	if remaining, wait := api.windows.CountCall("", globalLimit, time.Second); remaining < 0 {
		return Fault{Status: http.StatusTooManyRequests, RetryAfter: wait, Global: true}
	}
	if call.Route != RoutePost && call.Route != RouteEdit && call.Route != RouteStartThread {
		return nil
	}
	bucket := fmt.Sprintf("%.8x", sha256.Sum256([]byte(cmp.Or(api.options.SharedBuckets[call.Route], call.Route))))
	remaining, wait := api.windows.CountCall(bucket+call.Request.PathValue("channel_id"), bucketLimit, bucketWindow)
	call.header.Set("X-RateLimit-Bucket", bucket)
	call.header.Set("X-RateLimit-Limit", strconv.Itoa(bucketLimit))
	call.header.Set("X-RateLimit-Remaining", strconv.Itoa(max(0, remaining)))
	call.header.Set("X-RateLimit-Reset-After", strconv.FormatFloat((wait+time.Millisecond-1).Truncate(time.Millisecond).Seconds(), 'f', 3, 64))
	if remaining < 0 {
		return Fault{Status: http.StatusTooManyRequests, RetryAfter: wait}
	}
	return nil
}
