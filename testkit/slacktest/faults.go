package slacktest

import (
	"net/http"
	"slices"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// Fault makes calls fail. If Code, Status and RetryAfter are zero, the connection is closed without a
// response.
type Fault struct {
	// Method is a Web API method, [ResponseURL], [Download], or [Ack] to lose acknowledgements.
	Method string
	// Channel, if set, limits the fault to calls for that channel.
	Channel string
	// Times is the number of calls that fail: one if zero, and all until [Server.ClearFaults] if negative.
	Times int
	// Applied makes the call take effect before it fails.
	Applied bool

	Code       string
	Status     int
	RetryAfter time.Duration
}

// InjectFault queues a fault.
func (s *Server) InjectFault(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, &fault)
}

// ClearFaults removes every fault and rate limit.
func (s *Server) ClearFaults() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = nil
	clear(s.api.limits)
}

func (s *Server) takeFault(method, channel string) *Fault {
	for i, fault := range s.faults {
		if fault.Method != method || fault.Channel != "" && fault.Channel != channel {
			continue
		}
		if fault.Times == 0 || fault.Times == 1 {
			s.faults = slices.Delete(s.faults, i, i+1)
		} else if fault.Times > 0 {
			fault.Times--
		}
		return fault
	}
	return nil
}

func (f *Fault) buildError() *apiError {
	if f.RetryAfter > 0 {
		return newRateLimitError(f.RetryAfter)
	}
	return &apiError{Code: f.Code, status: f.Status, shouldAbort: f.Code == "" && f.Status == 0}
}

func newRateLimitError(delay time.Duration) *apiError {
	return &apiError{Code: "ratelimited", status: http.StatusTooManyRequests, retryAfter: delay}
}

type rateLimit struct {
	maxCalls int
	period   time.Duration
	windows  fakeserver.RateWindows
}

// SetRateLimit makes method return 429 after maxCalls calls per period. chat.postMessage is limited per
// channel.
func (s *Server) SetRateLimit(method string, maxCalls int, period time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.api.limits[method] = &rateLimit{maxCalls: maxCalls, period: period, windows: fakeserver.RateWindows{}}
}

func (api *webAPI) consumeRateLimit(method, channel string) *apiError {
	l := api.limits[method]
	if l == nil {
		return nil
	}
	if method != "chat.postMessage" {
		channel = ""
	}
	if remainingCount, resetAfter := l.windows.CountCall(channel, l.maxCalls, l.period); remainingCount < 0 {
		return newRateLimitError(resetAfter)
	}
	return nil
}
