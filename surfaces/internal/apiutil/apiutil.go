// Package apiutil holds the logic that the Slack, Discord and Teams API clients share.
package apiutil

import (
	"errors"
	"net"
	"net/url"
	"slices"

	"github.com/roomgate/roomgate/conversation/chat"
)

// ReplaceErrorCode returns err with the code to if its code is from, and otherwise unchanged.
func ReplaceErrorCode(err error, from, to chat.ErrorCode) error {
	if classified, ok := errors.AsType[*chat.Error](err); ok && classified.Code == from {
		return chat.NewError(to, classified.Err)
	}
	return err
}

// MarkRetryable converts OutcomeUnknown to Unavailable. Use it for a call that cannot make a post visible.
func MarkRetryable(err error) error {
	return ReplaceErrorCode(err, chat.OutcomeUnknown, chat.Unavailable)
}

// HasErrorCode reports whether err is not nil and has one of codes.
func HasErrorCode(err error, codes ...chat.ErrorCode) bool {
	code, _ := chat.ClassifyError(err)
	return err != nil && slices.Contains(codes, code)
}

// IsSecureURL reports whether address uses the TLS variant of scheme ("http" or "ws"), or scheme itself on
// loopback.
func IsSecureURL(address, scheme string) bool {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" {
		return false
	}
	isLoopback := parsed.Hostname() == "localhost" || net.ParseIP(parsed.Hostname()).IsLoopback()
	return parsed.Scheme == scheme+"s" || parsed.Scheme == scheme && isLoopback
}

// OrderThreads returns threadIDs without duplicates: first those in knownIDs, in that order, then the others.
func OrderThreads(knownIDs, threadIDs []string) (orderedIDs []string) {
	isPending := make(map[string]bool, len(threadIDs))
	for _, id := range threadIDs {
		isPending[id] = true
	}
	for _, id := range slices.Concat(knownIDs, threadIDs) {
		if isPending[id] {
			orderedIDs, isPending[id] = append(orderedIDs, id), false
		}
	}
	return orderedIDs
}
