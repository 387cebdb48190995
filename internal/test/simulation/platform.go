package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// platformState is what the platforms hold.
type platformState struct {
	channels map[chat.SurfaceKey]*channel
	messages []chat.Message
	posts    []*storedPost
	// cards are the posts and web items that had buttons, which people may press at any later time.
	cards   []*card
	deleted map[string]bool
}

type channel struct {
	// visibility returns to baseReach when a fault ends.
	visibility, baseVisibility chat.Visibility
	// readError, if not nil, fails every read of the members.
	readError      error
	throttledUntil time.Duration
	members        map[string]*checker.MembershipInterval
}

type storedPost struct {
	app     string
	post    chat.Post
	receipt chat.Receipt
	// at is in platform time.
	at time.Time
}

type card struct {
	app  string
	post chat.Post
}

// app is a process's connection to a platform that can post and edit.
type app struct {
	*process
	kind string
}

// callPlatform runs effect on the platform, under the lock.
func callPlatform[T any](ctx context.Context, a *app, r request, effect func() (T, error)) (T, error) {
	r.target, r.name = toPlatform, a.kind+" "+r.name
	result, err := simulateCall(ctx, a.process, r, func() (T, error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		return effect()
	})
	switch {
	case errors.Is(err, errNotSent):
		err = &chat.Error{Code: chat.Unavailable, Err: err}
	case errors.Is(err, errThrottled):
		err = &chat.Error{Code: chat.Throttled, RetryAfter: retryAfter, Err: err}
	}
	return result, err
}

func (a *app) GetProfile(ctx context.Context, user string) (identity.Profile, error) {
	return callPlatform(ctx, a, request{name: "profile " + user}, func() (identity.Profile, error) { return a.team.getProfile(a.kind, user), nil })
}

func (a *app) GetAudience(ctx context.Context, name string) (chat.Audience, error) {
	return callPlatform(ctx, a, request{name: "audience " + name}, func() (chat.Audience, error) {
		c := a.platformState.channels[chat.NewSurfaceKey(a.kind, name)]
		if c.readError != nil {
			return chat.Audience{}, c.readError
		}
		return chat.Audience{Visibility: c.visibility, Members: slices.Sorted(maps.Keys(c.members))}, nil
	})
}

func (a *app) newPostRecord(post chat.Post) *checker.Post {
	recorded := &checker.Post{
		Began: a.getElapsed(), Process: a.name, Key: post.Key, App: a.kind, Thread: post.Destination.Thread, To: post.Destination.User,
		Text: post.Text + " " + post.Code, Title: post.Title, SystemText: strings.TrimSpace(post.SystemText + " " + post.Outcome),
		Findable: a.kind == slack && (post.Destination.User == "" || post.Destination.Channel == ""),
	}
	if post.Destination.Channel != "" {
		recorded.Channel = a.kind + ":" + post.Destination.Channel
	}
	if len(post.Buttons) > 0 {
		recorded.Card = post.Buttons[0].Target
	}
	return recorded
}

func describePost(post chat.Post) string {
	return fmt.Sprintf("%v %q %q %q", post.Destination, post.SystemText, post.Text, post.Outcome)
}

func (a *app) recordPost(recorded *checker.Post, post chat.Post) {
	recorded.At = a.getElapsed()
	a.History.Posts = append(a.History.Posts, recorded)
	if len(post.Buttons) > 0 {
		a.platformState.cards = append(a.platformState.cards, &card{app: a.kind, post: post})
	}
}

func (a *app) SendPost(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	recorded := a.newPostRecord(post)
	receipt, err := callPlatform(ctx, a, request{name: "post " + describePost(post), hasEffect: true, stalled: &recorded.Stalled}, func() (chat.Receipt, error) {
		if err := a.validatePost(post); err != nil {
			return chat.Receipt{}, err
		}
		id := a.generateMarker("b")
		recorded.Thread = cmp.Or(recorded.Thread, id)
		a.recordPost(recorded, post)
		a.appendTrace("%s posts %s on %s: %s", a.name, id, a.kind, describePost(post))
		receipt := chat.Receipt{ID: id, Channel: post.Destination.Channel, Thread: recorded.Thread}
		a.platformState.posts = append(a.platformState.posts, &storedPost{a.kind, post, receipt, a.getMessageTime(a.kind)})
		return receipt, nil
	})
	a.runLocked(func() { recorded.OutcomeUnknown = err != nil })
	return receipt, err
}

func (a *app) EditPost(ctx context.Context, receipt chat.Receipt, post chat.Post) error {
	began := a.getElapsed()
	_, err := callPlatform(ctx, a, request{name: "edit " + receipt.ID, hasEffect: true}, func() (bool, error) {
		// An edit is seen where the post is, wherever the engine believes that to be.
		post.Destination = a.platformState.posts[slices.IndexFunc(a.platformState.posts, func(p *storedPost) bool { return p.receipt.ID == receipt.ID })].post.Destination
		if err := a.validatePost(post); err != nil {
			return false, err
		}
		recorded := a.newPostRecord(post)
		recorded.Began, recorded.Edit = began, true
		a.recordPost(recorded, post)
		a.appendTrace("%s edits %s: %s", a.name, receipt.ID, describePost(post))
		return true, nil
	})
	return err
}
