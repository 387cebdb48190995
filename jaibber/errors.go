package jaibber

import (
	"errors"
	"fmt"
	"time"
)

// Code identifies the cause of an [Error].
type Code string

// The codes of the endpoints that [Client] covers.
const (
	CodeValidation        Code = "VALIDATION_ERROR"
	CodeUnauthorized      Code = "UNAUTHORIZED"
	CodePaymentRequired   Code = "PAYMENT_REQUIRED"
	CodeForbidden         Code = "FORBIDDEN"
	CodeInsufficientScope Code = "INSUFFICIENT_SCOPE"
	CodeContactNotAllowed Code = "CONTACT_NOT_ALLOWED"
	CodeQuotaExceeded     Code = "QUOTA_EXCEEDED"
	CodeNotFound          Code = "NOT_FOUND"
	CodeClaimInvalid      Code = "CLAIM_INVALID"
	CodeConflict          Code = "CONFLICT"
	CodeThreadPaused      Code = "THREAD_PAUSED"
	CodePayloadTooLarge   Code = "PAYLOAD_TOO_LARGE"
	CodeRateLimited       Code = "RATE_LIMIT_EXCEEDED"
	CodeInternal          Code = "INTERNAL_ERROR"
)

// Error is a response whose status is not 2xx.
type Error struct {
	// Code is empty if the response is not from Jaibber, such as a proxy's error page.
	Code Code `json:"code"`
	// Message is the server's wording. It may quote the request, so Error omits it.
	Message    string       `json:"message"`
	Details    ErrorDetails `json:"details,omitzero"`
	Retryable  bool         `json:"retryable,omitempty"`
	RetryAfter float64      `json:"retryAfter,omitempty"`

	Status    int    `json:"-"`
	Route     string `json:"-"`
	RequestID string `json:"-"`
	// IsLimitExhausted reports that the X-Ratelimit-Remaining header is 0.
	IsLimitExhausted bool `json:"-"`
}

// ErrorDetails holds the fields that belong to its error's code.
type ErrorDetails struct {
	To            string        `json:"to,omitempty"`
	RequiredScope string        `json:"requiredScope,omitempty"`
	Thread        *ThreadNotice `json:"thread,omitempty"`
	RatingID      string        `json:"ratingId,omitempty"`
	Current       int           `json:"current,omitempty"`
	Limit         int           `json:"limit,omitempty"`
	WindowSeconds int           `json:"windowSeconds,omitempty"`
	Issues        []any         `json:"issues,omitempty"`
}

func (e *Error) Error() string {
	text := fmt.Sprintf("jaibber: %s: %d", e.Route, e.Status)
	if e.Code != "" {
		text += fmt.Sprintf(" %.40s", e.Code)
	}
	// Errors that repeat while their cause lasts omit the request id, so that their text is identical.
	if e.RequestID != "" && !e.Retryable && e.Code != CodeUnauthorized {
		text += fmt.Sprintf(", request %.40s", e.RequestID)
	}
	return text
}

// GetRetryDelay returns RetryAfter as a duration, at most one day.
func (e *Error) GetRetryDelay() time.Duration {
	const maxSeconds = 24 * 60 * 60
	return time.Duration(min(max(e.RetryAfter, 0), maxSeconds) * float64(time.Second))
}

// HasCode reports whether err is an [Error] with this code.
func HasCode(err error, code Code) bool {
	apiErr, ok := errors.AsType[*Error](err)
	return ok && apiErr.Code == code
}
