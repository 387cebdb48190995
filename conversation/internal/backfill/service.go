// Package backfill reads from a platform's history the messages that were sent while the gateway
// could not receive them. It also detects those that were handled before a database restore.
package backfill

import (
	"context"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/directory"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
)

// Service holds the backfill state of each app. It is safe for concurrent use.
type Service struct {
	env    *process.Env
	people *directory.Cache
	// commitMessage stores a message as its room's input.
	commitMessage func(context.Context, *input.Input) (isNew bool, err error)
	// apps maps an app's name to its *App.
	apps sync.Map
}

// NewService returns a service that passes each missed message to commitMessage.
func NewService(env *process.Env, people *directory.Cache, commitMessage func(context.Context, *input.Input) (bool, error)) *Service {
	return &Service{env: env, people: people, commitMessage: commitMessage}
}

// GetApp returns the state of the app with name.
func (s *Service) GetApp(name string) *App {
	app, found := s.apps.Load(name)
	if !found {
		app, _ = s.apps.LoadOrStore(name, &App{service: s, env: s.env, name: name, createdAt: time.Now()})
	}
	return app.(*App)
}

// StartDueRuns starts the backfill of each app that needs one.
func (s *Service) StartDueRuns() {
	for _, app := range s.apps.Range {
		app.(*App).startRunIfDue()
	}
}

// Sweep is StartDueRuns, and also advances the checkpoint of each app that has no gap.
func (s *Service) Sweep() {
	for _, value := range s.apps.Range {
		if app := value.(*App); app.getReader() != nil {
			app.startRunIfDue()
			app.advanceCheckpoint()
		}
	}
}

// Reconfigure stores the channels that a new config lists, in the background. The next checkpoint
// or history read does so again, so an error needs no retry.
func (s *Service) Reconfigure() {
	if !s.env.IsStarted.Load() {
		return
	}
	s.env.Background.Go(func() {
		ctx, cancel := context.WithTimeout(s.env.Ctx, chat.CallTimeout)
		defer cancel()
		for _, value := range s.apps.Range {
			if app := value.(*App); app.getReader() != nil && !app.getFirstConnectionTime().IsZero() {
				_, _ = app.syncServedChannels(ctx)
			}
		}
	})
}

// RetryDeferredReads retries those of key's channel now, or with an empty channel all of the app's,
// because the bot may have regained access.
func (s *Service) RetryDeferredReads(key chat.SurfaceKey) {
	a := s.GetApp(key.App())
	a.mu.Lock()
	if len(a.deferredReads) > 0 || a.isRunning {
		maputil.Set(&a.expeditedChannels, key.Channel(), true)
	}
	a.mu.Unlock()
	a.startRunIfDue()
}
