package sandbox

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/roomgate/roomgate/jaibber"
)

func newAPIError(status int, code jaibber.Code, message string) *jaibber.Error {
	return &jaibber.Error{Status: status, Code: code, Message: message, Route: "sandbox"}
}

func newValidationError(field, message string) *jaibber.Error {
	apiErr := newAPIError(http.StatusBadRequest, jaibber.CodeValidation, field+" "+message)
	apiErr.Details.Issues = []any{map[string]any{"path": []string{field}, "message": message}}
	return apiErr
}

func newUnprocessableError(message string) *jaibber.Error {
	return newAPIError(http.StatusUnprocessableEntity, jaibber.CodeValidation, message)
}

func newNotFoundError(message string) *jaibber.Error {
	return newAPIError(http.StatusNotFound, jaibber.CodeNotFound, message)
}

func newForbiddenError(message string) *jaibber.Error {
	return newAPIError(http.StatusForbidden, jaibber.CodeForbidden, message)
}

func newConflictError(message string) *jaibber.Error {
	return newAPIError(http.StatusConflict, jaibber.CodeConflict, message)
}

func handleUnavailable(*call) (any, *jaibber.Error) {
	apiErr := newAPIError(http.StatusServiceUnavailable, jaibber.CodeInternal, "The service is unavailable")
	apiErr.Retryable, apiErr.RetryAfter = true, 1
	return nil, apiErr
}

func attachRecipient(to string, apiErr *jaibber.Error) *jaibber.Error {
	apiErr.Details.To = to
	return apiErr
}

func selectFirstError(apiErrs ...*jaibber.Error) *jaibber.Error { return cmp.Or(apiErrs...) }

// convertAPIError returns a nil error for a nil apiErr.
func convertAPIError(apiErr *jaibber.Error) error {
	if apiErr == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", apiErr.Message, apiErr)
}

// checkLength counts UTF-16 units, the stricter reading of "characters".
func checkLength(field, value string, minimum, maximum int) *jaibber.Error {
	length := 0
	for _, r := range value {
		length += utf16.RuneLen(r)
	}
	if length < minimum || length > maximum {
		return newValidationError(field, fmt.Sprintf("must be %d to %d characters", minimum, maximum))
	}
	return nil
}

func checkCount(field string, count, minimum, maximum int) *jaibber.Error {
	if count < minimum || count > maximum {
		return newValidationError(field, fmt.Sprintf("must be from %d to %d", minimum, maximum))
	}
	return nil
}

// checkChoice accepts an empty value, which selects the default.
func checkChoice(field, value string, choices ...string) *jaibber.Error {
	if value != "" && !slices.Contains(choices, value) {
		return newValidationError(field, "must be one of "+strings.Join(choices, ", "))
	}
	return nil
}

func checkText(text string) *jaibber.Error {
	switch trimmed := strings.TrimSpace(text); {
	case trimmed == "":
		return newValidationError("text", "must not be empty")
	case len(trimmed) > jaibber.MaxTextBytes:
		return newAPIError(http.StatusRequestEntityTooLarge, jaibber.CodePayloadTooLarge, "The message is over 32 KiB")
	}
	return nil
}
