package slack

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	slackapi "github.com/slack-go/slack"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/httpclient"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

// defaultRetryAfter applies to a rate limit response without Retry-After.
const defaultRetryAfter = time.Second

var (
	badTokenCodes = []string{"invalid_auth", "not_authed", "account_inactive", "token_revoked", "token_expired", "not_allowed_token_type"}

	// channelStateCodes affect every method in a channel. Other ChannelUnavailable codes may deny only one method.
	channelStateCodes = []string{"channel_not_found", "not_in_channel", "is_archived"}
)

// getSlackCode returns the error field of Slack's response, or "" if err has none.
func getSlackCode(err error) string {
	errorResponse, _ := errors.AsType[slackapi.SlackErrorResponse](err)
	return errorResponse.Err
}

func isBadToken(err error) bool { return slices.Contains(badTokenCodes, getSlackCode(err)) }

// classifyError assigns an error code to a failed call. The message omits URLs, since some are secrets.
func classifyError(method string, err error) *chat.Error {
	err = httpclient.RemoveURL(err)
	classified := &chat.Error{Code: chat.OutcomeUnknown, Err: fmt.Errorf("%s: %w", method, err)}
	if rateLimitErr, ok := errors.AsType[*slackapi.RateLimitedError](err); ok {
		classified.Code, classified.RetryAfter = chat.Throttled, max(rateLimitErr.RetryAfter, 0)
	} else if errorResponse, ok := errors.AsType[slackapi.SlackErrorResponse](err); ok {
		classified.Code = classifySlackCode(errorResponse.Err)
		if errorResponse.Needed != "" {
			classified.Err = fmt.Errorf("%w: %s", classified.Err, formatScopeHint(errorResponse.Needed))
		}
	} else if status, ok := errors.AsType[slackapi.StatusCodeError](err); ok {
		classified.Code = classifyHTTPStatus(status.Code)
	} else if httpclient.IsUnsent(err) {
		classified.Code = chat.Unavailable
	}
	if classified.Code == chat.Throttled {
		classified.RetryAfter = cmp.Or(classified.RetryAfter, defaultRetryAfter)
	}
	return classified
}

func classifySlackCode(code string) chat.ErrorCode {
	for errorCode, names := range errorCodes {
		if slices.Contains(names, code) {
			return errorCode
		}
	}
	if strings.HasPrefix(code, "slack_connect_") {
		return chat.ContentRejected
	}
	return chat.Unrecognized
}

func classifyHTTPStatus(status int) chat.ErrorCode {
	switch {
	case status == http.StatusTooManyRequests:
		return chat.Throttled
	case status == http.StatusRequestEntityTooLarge:
		return chat.ContentRejected
	case status == http.StatusUnauthorized, status == http.StatusProxyAuthRequired, status == http.StatusRequestTimeout:
		return chat.Unavailable
	case status/100 == 4:
		return chat.Unrecognized
	}
	return chat.OutcomeUnknown
}

// reclassifyMethodDenial changes a ChannelUnavailable err to errorCode, unless its code is in channelStateCodes.
// Use it for a method that Slack may deny in a channel where posting still works.
func reclassifyMethodDenial(err error, errorCode chat.ErrorCode) error {
	if slices.Contains(channelStateCodes, getSlackCode(err)) {
		return err
	}
	return apiutil.ReplaceErrorCode(err, chat.ChannelUnavailable, errorCode)
}

// isTransient reports whether the call that returned err may succeed when repeated unchanged.
func isTransient(err error) bool {
	return apiutil.HasErrorCode(err, chat.OutcomeUnknown, chat.Unavailable, chat.Throttled)
}

// getStatusCode returns the HTTP status that caused err, or 0.
func getStatusCode(err error) int {
	status, _ := errors.AsType[slackapi.StatusCodeError](err)
	return status.Code
}
