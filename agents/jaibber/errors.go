package jaibber

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/httpclient"
	api "github.com/roomgate/roomgate/jaibber"
)

const (
	invalidKeyReason  = "Jaibber doesn't accept this room's key."
	unreachableReason = "Jaibber can't be reached just now."
)

// quotaRetryInterval is the delay after QUOTA_EXCEEDED, which does not say when the quota is renewed.
const quotaRetryInterval = 5 * time.Minute

var errThreadClosed = errors.New("jaibber: the thread accepts no more messages")

// safeIdentifier matches the values from a response that may be shown to people.
var safeIdentifier = regexp.MustCompile(`^[A-Za-z0-9:-]{1,40}$`)

// sanitizeIdentifier returns value if it may be shown to people, and otherwise fallback.
func sanitizeIdentifier(value, fallback string) string {
	if safeIdentifier.MatchString(strings.ReplaceAll(value, "_", "-")) {
		return value
	}
	return fallback
}

func newUnsentError(cause error) *agent.Error {
	return &agent.Error{Code: agent.Unavailable, Reason: "The request was still waiting for its turn on Jaibber.", Err: cause}
}

func newRejectedError(reason, hint string, cause error) *agent.Error {
	return &agent.Error{Code: agent.Rejected, Reason: reason, Hint: hint, Err: cause}
}

// findRateLimitError returns the 429 response in err, or nil.
func findRateLimitError(err error) *api.Error {
	if apiErr, ok := errors.AsType[*api.Error](err); ok && apiErr.Status == http.StatusTooManyRequests {
		return apiErr
	}
	return nil
}

// classifyError classifies the error of a request that has an effect.
func classifyError(err error) *agent.Error {
	if classified, ok := errors.AsType[*agent.Error](err); ok {
		return classified
	}
	classified := &agent.Error{Code: agent.OutcomeUnknown, Reason: "Jaibber gave no clear answer.", Err: err}
	apiErr, hasResponse := errors.AsType[*api.Error](err)
	switch {
	case httpclient.IsUnsent(err):
		classified.Code, classified.Reason = agent.Unavailable, unreachableReason
		classified.Hint = "If this lasts, check jaibber.url and that the gateway can connect to it."
	case !hasResponse:
	case apiErr.Status == http.StatusUnauthorized:
		classified.Code, classified.Reason = agent.Unavailable, invalidKeyReason
		classified.Hint = "The key is unknown, revoked or expired: put a working key of the same agent in the config, and the waiting work goes out."
	case apiErr.Code == api.CodeInsufficientScope:
		classified.Code, classified.Reason = agent.Unavailable, invalidKeyReason
		classified.Hint = fmt.Sprintf("The key lacks the scope %s: put a key with the agent-operator scopes in the config.", sanitizeIdentifier(apiErr.Details.RequiredScope, "for this"))
	case apiErr.Status == http.StatusServiceUnavailable && apiErr.Retryable, apiErr.Status == http.StatusTooManyRequests:
		// Any other 503 may follow the request's effect, or come from a proxy that forwarded it.
		classified.Code, classified.Reason = agent.Unavailable, "Jaibber is unavailable just now."
	case apiErr.Status >= http.StatusInternalServerError:
	case apiErr.Code == "":
		// The response is not from Jaibber, so it must not fail the work permanently.
		classified.Code, classified.Reason = agent.Unavailable, unreachableReason
		classified.Hint = "Something other than Jaibber answered: check jaibber.url and any proxy."
	default:
		return classifyRejection(apiErr)
	}
	return classified
}

func classifyRejection(apiErr *api.Error) *agent.Error {
	recipient := "the agent"
	if handle := strings.TrimPrefix(apiErr.Details.To, "@"); safeIdentifier.MatchString(handle) {
		recipient = "@" + handle
	}
	switch apiErr.Code {
	case api.CodePaymentRequired:
		return newRejectedError("Jaibber only allows paid contact with "+recipient+", and has no payments yet.", "Give the room another agent.", apiErr)
	case api.CodeContactNotAllowed:
		return newRejectedError("The contact policy of "+recipient+" doesn't admit this room.",
			"Claim the room's agent on Jaibber, ask to have it put on the allowlist of "+recipient+", or give the room another agent.", apiErr)
	case api.CodeNotFound:
		return newRejectedError("Jaibber can't find "+recipient+", or doesn't let this room reach it.",
			"Check the handle, and that the agent is listed, is in your organisation or allowlists the room's agent.", apiErr)
	case api.CodeQuotaExceeded:
		return &agent.Error{
			Code: agent.QuotaExceeded, RetryAt: time.Now().Add(quotaRetryInterval), Err: apiErr,
			Reason: "Your organisation has used up its daily messages, or another quota, on Jaibber.",
			Hint:   "Wait for the quota to be renewed, or raise it on Jaibber and run `roomgate retry`.",
		}
	case api.CodePayloadTooLarge:
		return newRejectedError("The message is over Jaibber's limit of 32 KiB.", "", apiErr)
	case api.CodeValidation:
		return newRejectedError("Jaibber refused the request as not valid.", "Check that the room names each agent once, and doesn't name its own agent.", apiErr)
	}
	return newRejectedError("Jaibber refused the request.", "Ask Jaibber about the request id in the gateway's log.", apiErr)
}

// classifyReadError classifies the error of a request that has no effect, and so can always be retried.
func classifyReadError(err error) error {
	classified := *classifyError(err)
	classified.Code = agent.Unavailable
	return &classified
}

// classifyThreadError classifies the error of a request that acts on threadID.
func (b *Backend) classifyThreadError(threadID string, err error) error {
	apiErr, hasResponse := errors.AsType[*api.Error](err)
	switch {
	case !hasResponse:
	case apiErr.Code == api.CodeNotFound:
		return &agent.Error{Code: agent.SessionGone, Reason: "The Jaibber thread no longer exists.", Err: err}
	case apiErr.Status == http.StatusUnprocessableEntity && apiErr.Details.To != "":
		return &agent.Error{Code: agent.SessionGone, Reason: "The agent has left the Jaibber thread.", Err: err}
	case apiErr.Details.Thread != nil:
		b.cachePauseState(threadID, apiErr.Details.Thread.ThreadState)
		return newPausedError(apiErr.Details.Thread.ThreadState, err)
	case apiErr.Code == api.CodeThreadPaused:
		return newPausedError(api.ThreadState{Status: api.StatusPaused}, err)
	}
	return classifyError(err)
}

// newPausedError returns [agent.SessionPaused] or [agent.SessionFull], with the reason that state gives.
func newPausedError(state api.ThreadState, cause error) error {
	err := &agent.Error{Code: agent.SessionPaused, State: convertState(state), Err: cause}
	switch {
	case state.StatusReason == api.ReasonOperator:
		err.Reason, err.Hint = "An operator has paused the Jaibber thread.", "Only an operator of one of its agents can resume it, under My agents on Jaibber."
	case state.TurnCount >= max(state.MaxTurns, api.MaxTurns):
		err.Code, err.Reason = agent.SessionFull, "The Jaibber thread has used every turn that it can have."
	case state.TurnCount >= state.MaxTurns && state.MaxTurns > 0:
		err.State.Paused, err.Reason = agent.PausedByTurnLimit, "The Jaibber thread has used up its turn budget."
	case state.StatusReason == api.ReasonLoop:
		err.Reason = "Jaibber paused the thread because it looked like a loop."
	default:
		err.Reason = "An agent has paused the Jaibber thread."
	}
	return err
}
