package surfacetest

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/markdown"
)

// InMemorySurface is a surface with no platform behind it. It implements every optional
// interface, records its calls, and supports failure injection. It is also its own [Platform]. It opens no socket, so it
// works in a synctest bubble.
//
// A user's id is their name, and so is a channel's. To test a surface without the optional
// interfaces, give the engine struct{ chat.Surface }{surface}.
type InMemorySurface struct {
	Transcript
	// Layout splits posts. The default leaves text unstyled, at 4,000 bytes a part. Set it before use.
	Layout markdown.Layout

	name            string
	mu              sync.Mutex
	engine          surfaces.Engine
	idCounter       int
	lastTimestamp   time.Time
	profiles        map[string]identity.Profile
	channels        map[string]*chat.Audience
	history         []chat.Message
	clockSkew       time.Duration
	posts           []StoredPost
	files           map[string][]byte
	acknowledgedIDs []string
	calls           map[string]int
	failures        []Failure
	hook            func(ctx context.Context, method string) error
}

// StoredPost is a post that an [InMemorySurface] has accepted, with edits applied.
type StoredPost struct {
	chat.Post
	Receipt chat.Receipt
	Edits   int
	// At is the platform's time for the post.
	At time.Time
}

// Failure makes calls to an [InMemorySurface] fail.
type Failure struct {
	// Method is the name of a surface's method. The default is "SendPost".
	Method string
	// When selects the calls that fail. For a method with no post, it is given one with only Destination,
	// or for ReadFile, with the file's name as Title.
	When       func(post chat.Post) bool
	Code       chat.ErrorCode
	RetryAfter time.Duration
	PostOnly   bool
	// Err, if set, is the cause that the [chat.Error] wraps.
	Err error
	// Panic makes the call panic instead of returning an error. A failure of "SplitPost" always panics.
	Panic bool
	// Stored makes a post or an edit take effect before it fails.
	Stored bool
	// Times is how many calls fail: one if zero, and every one until [InMemorySurface.ClearFailures] if [Always].
	Times int
}

// Always is the Times of a failure that lasts until ClearFailures.
const Always = -1

// NewInMemorySurface returns an empty surface for the app with this name.
func NewInMemorySurface(app string) *InMemorySurface {
	m := &InMemorySurface{
		Layout:   markdown.Layout{Limit: 4000},
		name:     app,
		profiles: map[string]identity.Profile{},
		channels: map[string]*chat.Audience{},
		files:    map[string][]byte{},
		calls:    map[string]int{},
	}
	m.CanView = m.canView
	return m
}

// InjectFailure adds a failure. The first that matches a call applies.
func (m *InMemorySurface) InjectFailure(failure Failure) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if failure.Method == "" {
		failure.Method = "SendPost"
	}
	m.failures = append(m.failures, failure)
}

// ClearFailures removes every failure.
func (m *InMemorySurface) ClearFailures() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failures = nil
}

// SetCallHook sets a hook that runs ahead of each call, and may block it or fail it. Nil removes it.
func (m *InMemorySurface) SetCallHook(hook func(ctx context.Context, method string) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hook = hook
}

// SetProfile adds or changes a user, without notifying the engine.
func (m *InMemorySurface) SetProfile(user string, profile identity.Profile) {
	m.mu.Lock()
	defer m.mu.Unlock()
	profile.Account = identity.NewAccount(m.name, user)
	m.profiles[user] = profile
}

// SetAudience adds or changes a channel, without notifying the engine.
func (m *InMemorySurface) SetAudience(channel string, audience chat.Audience) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.channels[channel] = &audience
}

// AddFile returns an attachment that ReadFile can read.
func (m *InMemorySurface) AddFile(name, mediaType string, content []byte) chat.File {
	m.mu.Lock()
	defer m.mu.Unlock()
	file := chat.File{Name: name, Type: mediaType, Size: int64(len(content)), Ref: m.newID("f")}
	m.files[file.Ref] = content
	return file
}

// ListPosts returns the accepted posts, oldest first.
func (m *InMemorySurface) ListPosts() []StoredPost {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.posts)
}

// ListAcknowledgedIDs returns the ids of the messages passed to AcknowledgeMessage.
func (m *InMemorySurface) ListAcknowledgedIDs() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.acknowledgedIDs)
}

// GetCallCounts counts the calls to each method so far, failed ones included.
func (m *InMemorySurface) GetCallCounts() map[string]int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.calls)
}

// newID returns ids in lexicographic order.
func (m *InMemorySurface) newID(prefix string) string {
	m.idCounter++
	return prefix + strconv.Itoa(1_000_000 + m.idCounter)[1:]
}

// runCall runs effect under the lock, unless a hook or a failure prevents it.
func (m *InMemorySurface) runCall(ctx context.Context, method string, post chat.Post, effect func() error) error {
	m.mu.Lock()
	m.calls[method]++
	hook := m.hook
	m.mu.Unlock()
	if hook != nil {
		if err := hook(ctx, method); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return &chat.Error{Code: chat.Unavailable, Err: err}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	failure, found := m.consumeFailure(method, post)
	if !found {
		return effect()
	}
	if failure.Panic {
		panic("injected panic in " + method)
	}
	if failure.Stored {
		if err := effect(); err != nil {
			return err
		}
	}
	return &chat.Error{
		Code: failure.Code, RetryAfter: failure.RetryAfter, PostOnly: failure.PostOnly,
		Err: cmp.Or(failure.Err, errors.New("injected failure")),
	}
}

// consumeFailure returns the first failure that matches a call, and counts the call against its
// Times. The caller holds mu.
func (m *InMemorySurface) consumeFailure(method string, post chat.Post) (failure Failure, found bool) {
	index := slices.IndexFunc(m.failures, func(f Failure) bool { return f.Method == method && (f.When == nil || f.When(post)) })
	if index < 0 {
		return failure, false
	}
	failure = m.failures[index]
	if failure.Times > 1 {
		m.failures[index].Times--
	} else if failure.Times != Always {
		m.failures = slices.Delete(m.failures, index, index+1)
	}
	return failure, true
}

func newEmptyPost(destination chat.Destination) chat.Post { return chat.Post{Destination: destination} }

func newNotFoundError(code chat.ErrorCode, objectType string) error {
	return &chat.Error{Code: code, Err: errors.New("no such " + objectType)}
}

// GetProfile implements [chat.Surface].
func (m *InMemorySurface) GetProfile(ctx context.Context, user string) (profile identity.Profile, err error) {
	err = m.runCall(ctx, "GetProfile", newEmptyPost(chat.Destination{User: user}), func() error {
		profile = m.profiles[user]
		profile.Account = identity.NewAccount(m.name, user)
		return nil
	})
	return profile, err
}

// GetAudience implements [chat.Surface].
func (m *InMemorySurface) GetAudience(ctx context.Context, channel string) (audience chat.Audience, err error) {
	err = m.runCall(ctx, "GetAudience", newEmptyPost(chat.Destination{Channel: channel}), func() error {
		if m.channels[channel] == nil {
			return newNotFoundError(chat.ChannelUnavailable, "channel")
		}
		audience = *m.channels[channel]
		audience.Members = slices.Clone(audience.Members)
		return nil
	})
	return audience, err
}

// SplitPost implements [chat.Splitter].
func (m *InMemorySurface) SplitPost(post chat.Post) []chat.Post {
	m.mu.Lock()
	_, found := m.consumeFailure("SplitPost", post)
	m.mu.Unlock()
	if found {
		panic("injected panic in SplitPost")
	}
	return m.Layout.SplitPost(post)
}

// SendPost implements [chat.Surface]. A notice gets an empty receipt, as it can't be edited.
func (m *InMemorySurface) SendPost(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	var stored *StoredPost
	err := m.runCall(ctx, "SendPost", post, func() error {
		if post.Destination.Channel != "" && m.channels[post.Destination.Channel] == nil {
			return newNotFoundError(chat.ChannelUnavailable, "channel")
		}
		stored = &StoredPost{Post: post, At: m.allocateTimestamp()}
		if post.Destination.Channel == "" || post.Destination.User == "" {
			stored.Receipt = chat.Receipt{ID: m.newID("p"), Channel: post.Destination.Channel, Thread: post.Destination.Thread}
			if post.Destination.Channel == "" {
				stored.Receipt.Channel = "direct-" + post.Destination.User
			}
			if post.Destination.Thread == "" {
				stored.Receipt.Thread = stored.Receipt.ID
			}
			m.history = append(m.history, chat.Message{
				App: m.name, Channel: post.Destination.Channel, ID: stored.Receipt.ID, Thread: post.Destination.Thread, At: stored.At,
				Account: identity.NewAccount(m.name, post.Destination.User), OwnPost: true,
			})
		}
		m.posts = append(m.posts, *stored)
		return nil
	})
	if stored != nil {
		m.RecordPost(stored.toMessage())
	}
	if err != nil {
		return chat.Receipt{}, err
	}
	return stored.Receipt, nil
}

// EditPost implements [chat.Editor].
func (m *InMemorySurface) EditPost(ctx context.Context, receipt chat.Receipt, post chat.Post) error {
	var edited *StoredPost
	err := m.runCall(ctx, "EditPost", post, func() error {
		for i, old := range slices.Backward(m.posts) {
			if receipt.ID != "" && old.Receipt.ID == receipt.ID {
				post.Key, post.Destination = old.Key, old.Destination
				edited = &StoredPost{Post: post, Receipt: old.Receipt, Edits: old.Edits + 1, At: old.At}
				m.posts[i] = *edited
				return nil
			}
		}
		return newNotFoundError(chat.DestinationNotFound, "message")
	})
	if edited != nil {
		m.RecordPost(edited.toMessage())
	}
	return err
}

// FindPost implements [chat.Finder]. Like a real platform's search, it reads back only to
// shortly before since.
func (m *InMemorySurface) FindPost(ctx context.Context, post chat.Post, since time.Time) (receipt chat.Receipt, found bool, err error) {
	err = m.runCall(ctx, "FindPost", post, func() error {
		for _, old := range slices.Backward(m.posts) {
			if old.At.Before(since.Add(-time.Minute)) {
				break
			}
			if old.Key == post.Key && old.Receipt.ID != "" && old.Destination.Channel == post.Destination.Channel && old.Destination.User == post.Destination.User {
				receipt, found = old.Receipt, true
				break
			}
		}
		return nil
	})
	return receipt, found, err
}

// AcknowledgeMessage implements [chat.Acknowledger].
func (m *InMemorySurface) AcknowledgeMessage(ctx context.Context, destination chat.Destination, messageID string) error {
	return m.runCall(ctx, "AcknowledgeMessage", newEmptyPost(destination), func() error {
		m.acknowledgedIDs = append(m.acknowledgedIDs, messageID)
		return nil
	})
}

// ReadFile implements [chat.FileReader].
func (m *InMemorySurface) ReadFile(ctx context.Context, file chat.File, limit int) (content []byte, err error) {
	err = m.runCall(ctx, "ReadFile", chat.Post{Title: file.Name}, func() error {
		fileContent, isKnown := m.files[file.Ref]
		if !isKnown {
			return newNotFoundError(chat.DestinationNotFound, "file")
		}
		content = fileContent[:min(len(fileContent), limit+1)]
		return nil
	})
	return content, err
}

func (p StoredPost) toMessage() Message {
	fields := slices.DeleteFunc([]string{p.SystemText, p.Author, p.Text, p.Code, p.Outcome}, func(field string) bool { return field == "" })
	message := Message{ID: p.Receipt.ID, Channel: p.Destination.Channel, Thread: p.Destination.Thread, To: p.Destination.User, Text: strings.Join(fields, "\n")}
	for _, button := range p.Buttons {
		message.Buttons = append(message.Buttons, Button{Label: button.Label, Value: string(button.Action) + " " + button.Target})
	}
	return message
}
