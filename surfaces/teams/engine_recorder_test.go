package teams_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
)

// engineRecorder is a fake engine and key-value store that records its calls.
type engineRecorder struct {
	surfaces.Engine
	surfaces.Views
	commit func(ctx context.Context) error

	mu          sync.Mutex
	messages    []chat.Message
	presses     []chat.Press
	rechecks    []string
	connections []string
	// removals holds "CHANNEL USER" for each RemoveMember call.
	removals         []string
	profiles         []identity.Profile
	recordedPosts    sync.Map
	unservedChannels sync.Map
	erasureCount     atomic.Int64
	// isDiskFull makes UpdateValue fail.
	isDiskFull bool
	values     map[string][]byte
	writeCount int
}

func recordCall[T any](ctx context.Context, r *engineRecorder, list *[]T, item T) (bool, error) {
	r.mu.Lock()
	commit := r.commit
	r.mu.Unlock()
	if commit != nil {
		if err := commit(ctx); err != nil {
			return false, err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, item)
	return true, nil
}

func drainCalls[T any](r *engineRecorder, list *[]T) (items []T) {
	r.mu.Lock()
	defer r.mu.Unlock()
	items, *list = *list, nil
	return items
}

func (r *engineRecorder) setCommitHook(commit func(context.Context) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.commit = commit
}

func (r *engineRecorder) Receive(ctx context.Context, message chat.Message) (bool, error) {
	return recordCall(ctx, r, &r.messages, message)
}

func (r *engineRecorder) Press(ctx context.Context, press chat.Press) (bool, error) {
	return recordCall(ctx, r, &r.presses, press)
}

func (r *engineRecorder) RecheckAudience(ctx context.Context, _, channel string) error {
	_, err := recordCall(ctx, r, &r.rechecks, channel)
	return err
}

func (r *engineRecorder) MarkConnected(string)    { r.recordConnection("connected") }
func (r *engineRecorder) MarkDisconnected(string) { r.recordConnection("disconnected") }

func (r *engineRecorder) recordConnection(change string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.connections = append(r.connections, change)
}

func (r *engineRecorder) IsChannelServed(_, channel string) bool {
	_, isUnserved := r.unservedChannels.Load(channel)
	return !isUnserved
}

func (r *engineRecorder) RemoveMember(ctx context.Context, _, channel, user string) error {
	_, err := recordCall(ctx, r, &r.removals, channel+" "+user)
	return err
}

func (r *engineRecorder) UpdateProfile(ctx context.Context, profile identity.Profile) error {
	_, err := recordCall(ctx, r, &r.profiles, profile)
	return err
}

func (r *engineRecorder) IsPostRecorded(_ context.Context, _, channel, postID string) (bool, error) {
	_, isRecorded := r.recordedPosts.Load(channel + " " + postID)
	return isRecorded, nil
}

func (r *engineRecorder) GetErasureCount() int64 { return r.erasureCount.Load() }

func (r *engineRecorder) GetValue(_ context.Context, key string) ([]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.values[key], nil
}

func (r *engineRecorder) ListByPrefix(_ context.Context, prefix string) (map[string][]byte, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	matching := maps.Clone(r.values)
	maps.DeleteFunc(matching, func(key string, _ []byte) bool { return !strings.HasPrefix(key, prefix) })
	return matching, nil
}

func (r *engineRecorder) UpdateValue(_ context.Context, key string, _ time.Duration, change func([]byte) ([]byte, error)) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.isDiskFull {
		return errors.New("the disk is full")
	}
	r.writeCount++
	if r.values[key], err = change(r.values[key]); r.values[key] == nil {
		delete(r.values, key)
	}
	return err
}
