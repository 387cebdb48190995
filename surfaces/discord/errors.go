package discord

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/roomgate/roomgate/conversation/chat"
)

// apiError is an error response from Discord. Its message is a fixed string without user content.
type apiError struct {
	status, code int
	message      string
}

func (e apiError) Error() string {
	text := fmt.Sprintf("Discord returned HTTP %d", e.status)
	if e.code != 0 {
		text += fmt.Sprintf(", code %d: %.120s", e.code, e.message)
	}
	if e.isInvalidToken() {
		text += ": the token is wrong or was reset"
	}
	return text
}

func (e apiError) isInvalidToken() bool { return e.status == http.StatusUnauthorized && e.code == 0 }

func (e apiError) classifyResponse() chat.ErrorCode {
	known, found := errorCodesByAPICode[e.code]
	switch {
	case e.status == http.StatusTooManyRequests:
		return chat.Throttled
	case found:
		return known
	case e.status >= http.StatusInternalServerError:
		return chat.OutcomeUnknown
	case e.status == http.StatusRequestEntityTooLarge:
		return chat.ContentRejected
	case e.isInvalidToken(), e.status == http.StatusProxyAuthRequired, e.status == http.StatusRequestTimeout:
		return chat.Unavailable
	default:
		return chat.Unrecognized
	}
}

// overrideErrorCode reclassifies err, for a call in which the default code has another meaning.
func overrideErrorCode(kind chat.ErrorCode, err error) error {
	if classified, ok := errors.AsType[*chat.Error](err); ok {
		err = classified.Err
	}
	return chat.NewError(kind, err)
}

func isPermanent(err error) bool {
	code, _ := chat.ClassifyError(err)
	return code.IsPermanent()
}

// extractAPIError returns the apiError that err wraps, or the zero value.
func extractAPIError(err error) apiError {
	apiErr, _ := errors.AsType[apiError](err)
	return apiErr
}

func getAPICode(err error) int { return extractAPIError(err).code }
