package process

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
)

// ErrorKeyPrefix starts the key of each stored [feed.ActiveError] that belongs to no room's state.
const ErrorKeyPrefix = "error/"

// ReportError shows cause in `status` for a day, or clears the error if cause is nil. A status request
// for named rooms includes it only if one of them is in rooms.
func (e *Env) ReportError(ctx context.Context, subject string, cause error, rooms ...string) {
	e.StoreError(ctx, subject, feed.ActiveError{Subject: subject, Rooms: rooms}, cause, 24*time.Hour)
}

// StoreError is ReportError with a key and a ttl of the caller's choice.
func (e *Env) StoreError(ctx context.Context, key string, report feed.ActiveError, cause error, ttl time.Duration) {
	var previous feed.ActiveError
	err := e.Store.UpdateValue(ctx, ErrorKeyPrefix+key, ttl, func(stored []byte) ([]byte, error) {
		if cause == nil {
			return nil, nil
		}
		report.Reason, report.Since = cause.Error(), time.Now()
		if json.Unmarshal(stored, &previous) == nil {
			report.Since = previous.Since
		}
		return EncodeJSON(report), nil
	})
	if cause != nil && (err != nil || previous.Reason != report.Reason) {
		e.Log.Error("a service can't be used; see `roomgate status`", "subject", report.Subject, "error", cause)
	}
}

// LogPanic logs a recovered value with the stack at which it was raised.
func (e *Env) LogPanic(room string, value any, stack []byte) {
	e.Log.Error("an internal error in Roomgate; please report it", "room", room, "panic", fmt.Sprint(value), "stack", string(stack))
}
