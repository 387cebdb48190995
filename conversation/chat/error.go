package chat

import (
	"errors"
	"fmt"
	"time"
)

// ErrInvalid marks a message or press that can never be recorded.
var ErrInvalid = errors.New("invalid input")

// ErrorCode classifies a failed call to a platform.
type ErrorCode int

// The error codes. An error that is no [Error] counts as OutcomeUnknown.
const (
	// OutcomeUnknown means that the platform may have acted, so the engine searches before it repeats.
	OutcomeUnknown ErrorCode = iota
	// Unavailable means that nothing happened and the cause may be temporary, a bad token included.
	Unavailable
	// Throttled means that nothing happened, and this channel or user must wait for RetryAfter.
	Throttled
	// ContentRejected means that the platform will never accept this content in this form.
	ContentRejected
	// DestinationNotFound means that this thread, message or person can't be written to.
	DestinationNotFound
	// ChannelUnavailable means that the whole channel can't be used until an admin acts.
	ChannelUnavailable
	// Unrecognized means that the platform rejected the call with a code that the app does not
	// classify. The engine retries a few times, then treats it as permanent.
	Unrecognized
)

var errorCodeNames = [...]string{
	"outcome unknown", "unavailable", "throttled", "content rejected", "destination not found", "channel unavailable", "unrecognized error",
}

func (c ErrorCode) String() string { return errorCodeNames[c] }

// IsPermanent reports whether repeating the same call at once cannot succeed.
func (c ErrorCode) IsPermanent() bool {
	return c == ChannelUnavailable || c == DestinationNotFound || c == ContentRejected
}

// Error is a classified failure of a platform.
type Error struct {
	Code       ErrorCode
	RetryAfter time.Duration
	// PostOnly limits a [Throttled] error to this post: the channel's other posts need not wait.
	PostOnly bool
	// Err is logged and shown to admins, so it must contain no message text and no secret.
	Err error
}

// NewError classifies err with code.
func NewError(code ErrorCode, err error) error { return &Error{Code: code, Err: err} }

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.Code, e.Err) }

func (e *Error) Unwrap() error { return e.Err }

// ClassifyError returns the code of any error from a surface, and the delay that the platform requested.
func ClassifyError(err error) (ErrorCode, time.Duration) {
	if classified, ok := errors.AsType[*Error](err); ok {
		return classified.Code, classified.RetryAfter
	}
	return OutcomeUnknown, 0
}
