package agent

import (
	"errors"
	"fmt"
	"time"
)

// ErrorCode classifies a failed call to a back end.
type ErrorCode int

// The error codes. An error that is no [Error] counts as OutcomeUnknown.
const (
	// OutcomeUnknown means that the remote side may have acted.
	OutcomeUnknown ErrorCode = iota
	// Unavailable means that nothing happened and the cause may be temporary: no connection, a 503, a
	// revoked key, or ctx ending while the call waited for a rate limit.
	Unavailable
	// SessionQuotaExceeded means that no session may be created, or agent hired, before RetryAt.
	SessionQuotaExceeded
	// Rejected means that this request will never be accepted.
	Rejected
	// SessionGone means that the session no longer exists, or that its agents have left.
	SessionGone
	// SessionPaused means that the session rejects turns, and State says why.
	SessionPaused
	// SessionFull means that the session has reached its highest possible turn limit.
	SessionFull
	// QuotaExceeded means that nothing happened because a quota with no stated renewal time is
	// exhausted. RetryAt is when to try again.
	QuotaExceeded
)

// Error is a classified failure of a back end.
type Error struct {
	Code ErrorCode
	// Reason is one sentence for the requester. It quotes nothing from the remote side.
	Reason string
	// Hint is one sentence for the admin, if they can fix the cause.
	Hint    string
	RetryAt time.Time
	// EstimateRetryTime, if not nil, refines RetryAt for [SessionQuotaExceeded]: it returns the time
	// for a request that has queueIndex of the room's requests ahead of it. It does no I/O.
	EstimateRetryTime func(queueIndex int) time.Time
	State             SessionState
	// Err is logged, so it must contain no message text and no secret.
	Err error
}

func (e *Error) Error() string { return fmt.Sprintf("%s (%v) %s", e.Reason, e.Err, e.Hint) }

func (e *Error) Unwrap() error { return e.Err }

// IsRetryable reports whether the same call may succeed later, in the same session.
func (e *Error) IsRetryable() bool {
	return e.Code == OutcomeUnknown || e.Code == Unavailable || e.Code == QuotaExceeded
}

// ClassifyError returns any error from a back end as an [Error].
func ClassifyError(err error) *Error {
	if classified, ok := errors.AsType[*Error](err); ok {
		return classified
	}
	return &Error{Code: OutcomeUnknown, Reason: "The agent network is not answering.", Err: err}
}
