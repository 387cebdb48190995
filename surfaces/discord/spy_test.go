package discord_test

import (
	"context"
	"slices"
	"sync"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

// spy records the app's calls to the engine, and forwards them if engine is not nil.
type spy struct {
	engine *conversation.Engine

	mu         sync.Mutex
	channels   []string
	record     record
	commitHook func(ctx context.Context, subject any) error
}

type removal struct{ channel, user string }

type record struct {
	removals        []removal
	messages        []chat.Message
	presses         []chat.Press
	profiles        []identity.Profile
	rechecks        []string
	connectionCount int
	isConnected     bool
}

func (s *spy) getRecord() record {
	s.mu.Lock()
	defer s.mu.Unlock()
	snapshot := s.record
	snapshot.messages = slices.Clone(snapshot.messages)
	return snapshot
}

func (s *spy) runLocked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *spy) clearRecord() {
	s.runLocked(func() {
		s.record.messages, s.record.profiles, s.record.rechecks, s.record.removals = nil, nil, nil, nil
	})
}

// setCommitHook sets a function that runs before each commit and may block or fail it.
func (s *spy) setCommitHook(permissions func(ctx context.Context, subject any) error) {
	s.runLocked(func() { s.commitHook = permissions })
}

func (s *spy) recordCall(ctx context.Context, subject any, apply func()) error {
	s.mu.Lock()
	permissions := s.commitHook
	s.mu.Unlock()
	if permissions != nil {
		if err := permissions(ctx, subject); err != nil {
			return err
		}
	}
	if ctx.Err() == nil {
		s.runLocked(apply)
	}
	return ctx.Err()
}

func (s *spy) Receive(ctx context.Context, message chat.Message) (bool, error) {
	if err := s.recordCall(ctx, message, func() { s.record.messages = append(s.record.messages, message) }); err != nil || s.engine == nil {
		return err == nil, err
	}
	return s.engine.Receive(ctx, message)
}

func (s *spy) Press(ctx context.Context, press chat.Press) (bool, error) {
	if err := s.recordCall(ctx, press, func() { s.record.presses = append(s.record.presses, press) }); err != nil || s.engine == nil {
		return err == nil, err
	}
	return s.engine.Press(ctx, press)
}

func (s *spy) RecheckAudience(ctx context.Context, app, channel string) error {
	if err := s.recordCall(ctx, channel, func() { s.record.rechecks = append(s.record.rechecks, channel) }); err != nil || s.engine == nil {
		return err
	}
	return s.engine.RecheckAudience(ctx, app, channel)
}

func (s *spy) UpdateProfile(ctx context.Context, profile identity.Profile) error {
	if err := s.recordCall(ctx, profile, func() { s.record.profiles = append(s.record.profiles, profile) }); err != nil || s.engine == nil {
		return err
	}
	return s.engine.UpdateProfile(ctx, profile)
}

func (s *spy) MarkConnected(app string) {
	if s.engine != nil {
		s.engine.MarkConnected(app)
	}
	s.runLocked(func() { s.record.connectionCount, s.record.isConnected = s.record.connectionCount+1, true })
}

func (s *spy) MarkDisconnected(app string) {
	if s.engine != nil {
		s.engine.MarkDisconnected(app)
	}
	s.runLocked(func() { s.record.isConnected = false })
}

func (s *spy) IsChannelServed(app, channel string) bool {
	if s.engine != nil {
		return s.engine.IsChannelServed(app, channel)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.channels, channel)
}

func (s *spy) RemoveMember(ctx context.Context, app, channel, user string) error {
	removed := removal{channel, user}
	if err := s.recordCall(ctx, removed, func() { s.record.removals = append(s.record.removals, removed) }); err != nil || s.engine == nil {
		return err
	}
	return s.engine.RemoveMember(ctx, app, channel, user)
}

func (*spy) IsPostRecorded(context.Context, string, string, string) (bool, error) { return false, nil }
