package teams

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/httpclient"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

// defaultRetryAfter is the sustained interval between posts that Teams allows in one conversation.
const defaultRetryAfter = 2 * time.Second

// apiError is an error response from Microsoft. It omits the response's message, which can contain post text.
type apiError struct {
	status      int
	code        string
	operationID string
	retryAfter  time.Duration
}

func newAPIError(response *http.Response, content []byte) apiError {
	var body struct{ Error struct{ Code string } }
	_ = json.Unmarshal(content, &body) // Some error responses have no code or are not JSON.
	apiErr := apiError{
		status: response.StatusCode, code: body.Error.Code,
		retryAfter:  min(cmp.Or(httpclient.ParseRetryAfter(response.Header), defaultRetryAfter), time.Hour),
		operationID: cmp.Or(response.Header.Get("X-Correlating-OperationId"), response.Header.Get("Request-Id")),
	}
	if apiErr.code == "" && bytes.Contains(content, []byte("MessageWritesBlocked")) {
		apiErr.code = "MessageWritesBlocked"
	}
	return apiErr
}

func (e apiError) Error() string {
	text := fmt.Sprintf("Microsoft returned %d %s", e.status, cmp.Or(e.code, http.StatusText(e.status)))
	if e.operationID != "" {
		text += " (operation " + e.operationID + ")"
	}
	if e.code == codeInvalidHost {
		text += "; for a GCC tenant, set service_url to https://smba.infra.gcc.teams.microsoft.com/teams/"
	}
	return text
}

const (
	codeBotDisabled         = "BotDisabledByAdmin"
	codeInvalidHost         = "InvalidBotApiHost"
	codeNotPermitted        = "NotEnoughPermissions"
	statusBandwidthExceeded = 509
)

// errorCodesByStatus classifies the documented statuses of the Connector, Graph and SharePoint, other than server
// errors, for a call in a thread or a chat. [classifyChannelError] adjusts them for a channel.
var errorCodesByStatus = map[int]chat.ErrorCode{
	http.StatusBadRequest:            chat.ContentRejected,
	http.StatusUnauthorized:          chat.Unavailable,
	http.StatusForbidden:             chat.DestinationNotFound,
	http.StatusNotFound:              chat.DestinationNotFound,
	http.StatusMethodNotAllowed:      chat.ContentRejected,
	http.StatusRequestTimeout:        chat.OutcomeUnknown,
	http.StatusConflict:              chat.Unavailable,
	http.StatusGone:                  chat.DestinationNotFound,
	http.StatusPreconditionFailed:    chat.Unavailable,
	http.StatusRequestEntityTooLarge: chat.ContentRejected,
	http.StatusUnsupportedMediaType:  chat.ContentRejected,
	http.StatusLocked:                chat.Unavailable,
	http.StatusTooManyRequests:       chat.Throttled,
	http.StatusNotImplemented:        chat.ContentRejected,
	statusBandwidthExceeded:          chat.Throttled,
}

// connectorCodes lists the known error codes of the statuses whose meaning depends on the code.
var connectorCodes = map[int][]string{
	http.StatusBadRequest: {"BadArgument", "Bad Argument", "BadRequest", "BadSyntax", "MissingProperty"},
	http.StatusForbidden: {
		"BadArgument", codeBotDisabled, "BotNotInConversationRoster", "ConversationBlockedByUser", "Forbidden",
		"ForbiddenOperationException", "MessageWritesBlocked", codeNotPermitted,
	},
	http.StatusNotFound: {
		"ActivityNotFoundInConversation", "ConversationNotFound", "MemberNotFoundInConversation", "NotFound",
		"TARGETED_MESSAGE_EXPIRED_OR_DELETED",
	},
}

// classifyError returns e as a [chat.Error].
func (e apiError) classifyError() error {
	codes, dependsOnCode := connectorCodes[e.status]
	switch {
	case e.code == codeInvalidHost:
		// The next activity supplies the tenant's service URL.
		return chat.NewError(chat.Unavailable, e)
	case dependsOnCode && e.code != "" && !slices.Contains(codes, e.code):
		return chat.NewError(chat.Unrecognized, e)
	}
	return e.classifyStatus()
}

func (e apiError) classifyStatus() error {
	errorCode, isListed := errorCodesByStatus[e.status]
	switch {
	case errorCode == chat.Throttled:
		return newThrottledError(e.retryAfter, e)
	case isListed:
		return chat.NewError(errorCode, e)
	case e.status >= http.StatusInternalServerError:
		return chat.NewError(chat.OutcomeUnknown, e)
	}
	return chat.NewError(chat.Unrecognized, e)
}

// classifyByStatus classifies the error of a Graph read, whose codes are not a closed set.
func classifyByStatus(err error) error {
	if apiErr := extractAPIError(err); apiErr.status != 0 {
		return apiutil.MarkRetryable(apiErr.classifyStatus())
	}
	return err
}

// classifyChannelError converts DestinationNotFound to ChannelUnavailable, unless err concerns only one thread,
// message or operation.
func classifyChannelError(err error, isTopLevel bool) error {
	apiErr := extractAPIError(err)
	if errorCode, _ := chat.ClassifyError(err); errorCode == chat.DestinationNotFound && apiErr.code != codeNotPermitted &&
		(apiErr.status == http.StatusForbidden || apiErr.status != 0 && isTopLevel) {
		return chat.NewError(chat.ChannelUnavailable, apiErr)
	}
	return err
}

// extractAPIError returns the apiError that err wraps, or the zero value.
func extractAPIError(err error) apiError {
	apiErr, _ := errors.AsType[apiError](err)
	return apiErr
}

// isRejected reports whether Microsoft rejected a call for a reason that is not known to be transient.
func isRejected(err error) bool {
	return apiutil.HasErrorCode(err, chat.DestinationNotFound, chat.ContentRejected, chat.Unrecognized)
}

// isAbsent reports whether a lookup failed because its subject does not exist or is outside the bot's
// conversations. It is false for codeBotDisabled, which implies neither.
func isAbsent(err error) bool {
	apiErr := extractAPIError(err)
	_, isLookupStatus := connectorCodes[apiErr.status]
	return isRejected(err) && isLookupStatus && apiErr.code != codeBotDisabled
}
