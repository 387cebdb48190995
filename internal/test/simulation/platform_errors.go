package simulation

import (
	"context"
	"errors"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
)

// Keywords in a post's text that make a platform fail.
const (
	// These two are always rejected, unless the post is plain text.
	keywordRichRejected, keywordRichUnrecognized = "RICH-REJECTED", "RICH-UNRECOGNIZED"
	// These three fail in any form until the fault phase ends.
	keywordRejected, keywordUnrecognized, keywordPanic = "ALL-REJECTED", "ALL-UNRECOGNIZED", "SPLIT-PANIC"
)

// injectedPanic is the value with which Split panics.
const injectedPanic = "injected-panic"

// fileErrors maps a [chat.File.Ref] to the error of every read of that file.
var fileErrors = map[string]chat.ErrorCode{
	"403": chat.ChannelUnavailable, "404": chat.DestinationNotFound, "sign-in": chat.ContentRejected, "418": chat.Unrecognized,
}

func newSurfaceError(code chat.ErrorCode, cause string) error {
	return &chat.Error{Code: code, Err: errors.New(cause)}
}

// validatePost returns the error with which the platform rejects post, or nil. It needs the lock.
func (a *app) validatePost(post chat.Post) error {
	hasKeyword := func(richKeyword, keyword string) bool {
		return strings.Contains(post.Text, richKeyword) && !post.Plain || strings.Contains(post.Text, keyword) && a.faultsEnabled
	}
	switch c := a.platformState.channels[chat.NewSurfaceKey(a.kind, post.Destination.Channel)]; {
	case c != nil && post.Destination.User == "" && a.getElapsed() < c.throttledUntil:
		return &chat.Error{Code: chat.Throttled, RetryAfter: c.throttledUntil - a.getElapsed(), Err: errThrottled}
	case post.Destination.Channel == "" && a.team.unreachable[post.Destination.User], a.platformState.deleted[post.Destination.Thread] && post.Destination.User == "":
		return newSurfaceError(chat.DestinationNotFound, "not found")
	case hasKeyword(keywordRichRejected, keywordRejected):
		return newSurfaceError(chat.ContentRejected, "invalid blocks")
	case hasKeyword(keywordRichUnrecognized, keywordUnrecognized):
		return newSurfaceError(chat.Unrecognized, "undocumented error code")
	}
	return nil
}

// SplitPost makes a separate post of each paragraph of an agent's reply.
func (a *app) SplitPost(post chat.Post) []chat.Post {
	if strings.Contains(post.Text, keywordPanic) && readLocked(a.simulator, &a.faultsEnabled) {
		a.appendTraceWithLock("%s panics in Split of %s", a.name, describePost(post))
		panic(injectedPanic)
	}
	first, second, long := strings.Cut(post.Text, paragraphBreak)
	if !long {
		return []chat.Post{post}
	}
	head, tail := post, post
	head.Text, head.Code, head.Buttons, head.Outcome = first, "", nil, ""
	tail.Text, tail.SystemText = second, ""
	return []chat.Post{head, tail}
}

func (a *app) ReadFile(ctx context.Context, file chat.File, _ int) ([]byte, error) {
	return callPlatform(ctx, a, request{name: "download " + file.Name}, func() ([]byte, error) {
		if code, fails := fileErrors[file.Ref]; fails {
			return nil, newSurfaceError(code, "download failed: "+file.Ref)
		}
		return []byte("contents of " + file.Name), nil
	})
}
