package jaibber

import (
	"math"
	"net/http"
	"strconv"
	"time"
)

// Fractions of the key budget. The two reserves shrink in proportion to the time left in the
// window, so other requests can use what polls and high-priority requests did not.
const (
	// pollReserve is reserved for inbox polls.
	pollReserve = 0.12
	// highPriorityReserve is additionally reserved for high-priority requests.
	highPriorityReserve = 0.08
	// burstFraction is how far usage may exceed a uniform rate before polls are delayed.
	burstFraction = 0.2
	// highLoadFraction, when used or queued within one window, counts as high load.
	highLoadFraction = 0.15
)

// budgetReport holds one response's rate-limit headers. A zero limit means that there is none.
type budgetReport struct {
	limit, remaining int
	resetUnix        int64
	// clockSkew is how far the server's clock is ahead of the local one.
	clockSkew time.Duration
}

func parseBudgetReport(response *http.Response) (report budgetReport, isValid bool) {
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		// Date is truncated to a second and delayed in transit, so a small skew is ignored.
		if skew := time.Until(date); skew.Abs() > 3*time.Second {
			report.clockSkew = skew
		}
	}
	limit := response.Header.Get("X-Ratelimit-Limit")
	if limit == "" {
		return report, response.StatusCode/100 == 2
	}
	var errs [3]error
	report.limit, errs[0] = strconv.Atoi(limit)
	report.remaining, errs[1] = strconv.Atoi(response.Header.Get("X-Ratelimit-Remaining"))
	report.resetUnix, errs[2] = strconv.ParseInt(response.Header.Get("X-Ratelimit-Reset"), 10, 64)
	return report, errs == [3]error{} && report.limit > 0
}

// keyBudget estimates the key's remaining requests. Every response corrects it, so it includes the
// usage of other processes with the same key.
type keyBudget struct {
	limit, remaining int
	// window is the longest observed time to a reset.
	window    time.Duration
	windowEnd time.Time
	// resetUnix is the newest reset header, which identifies a response's window.
	resetUnix int64
	// isExtrapolated reports that a new window has started since the last response.
	isExtrapolated bool
}

func (b *keyBudget) isLimited() bool { return b.limit > 0 }

// applyReport corrects the estimate. pendingCount is the number of requests that report may not include.
func (b *keyBudget) applyReport(report budgetReport, pendingCount int, now time.Time) {
	switch {
	case report.limit == 0:
		*b = keyBudget{}
	case report.resetUnix > b.resetUnix:
		b.limit, b.remaining = report.limit, max(report.remaining-pendingCount, 0)
		b.resetUnix, b.isExtrapolated = report.resetUnix, false
		b.windowEnd = time.Unix(report.resetUnix, 0).Add(-report.clockSkew)
		b.window = max(b.window, b.windowEnd.Sub(now), time.Second)
	case report.resetUnix == b.resetUnix && !b.isExtrapolated:
		b.remaining = min(b.remaining, report.remaining)
	}
}

func (b *keyBudget) advanceWindow(now time.Time) {
	if b.isLimited() && !now.Before(b.windowEnd) {
		b.remaining, b.windowEnd, b.isExtrapolated = b.limit, now.Add(b.window), true
	}
}

// computeReadyTime returns when a request can be sent without using reserve, a fraction of the limit.
func (b *keyBudget) computeReadyTime(reserve float64) time.Time {
	if !b.isLimited() {
		return time.Time{}
	}
	reserveRatio := float64(b.remaining) / (reserve * float64(b.limit))
	if b.remaining > 0 && reserveRatio > 1 {
		return time.Time{}
	}
	return b.windowEnd.Add(-time.Duration(max(reserveRatio, 0) * float64(b.window)))
}

// computePollTime returns when the poll after the one at lastPollAt can be sent.
func (b *keyBudget) computePollTime(lastPollAt, now time.Time) time.Time {
	if !b.isLimited() {
		return time.Time{}
	}
	if b.remaining <= 0 {
		return b.windowEnd
	}
	windowLeft := float64(b.windowEnd.Sub(now)) / float64(b.window)
	if float64(b.remaining) >= float64(b.limit)*max(windowLeft-burstFraction, windowLeft*(pollReserve+highPriorityReserve)+0.01) {
		return time.Time{}
	}
	return lastPollAt.Add(time.Duration(float64(b.window) / (pollReserve * float64(b.limit))))
}

// estimateStartTime estimates when a request is sent that has precedingCount requests before it.
func (b *keyBudget) estimateStartTime(precedingCount int, reserve float64, now time.Time) time.Time {
	windowLeft := float64(b.windowEnd.Sub(now)) / float64(b.window)
	deficit := float64(precedingCount+1-b.remaining) + math.Floor(reserve*float64(b.limit)*windowLeft)
	if !b.isLimited() || deficit <= 0 {
		return now
	}
	windowCount := math.Floor(deficit / ((1 - pollReserve) * float64(b.limit)))
	return b.windowEnd.Add(time.Duration(windowCount) * b.window)
}
