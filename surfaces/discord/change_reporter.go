package discord

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

const (
	anyChannel = ""
	// maxConcurrentReports lets the reports for a bulk role change share commits.
	maxConcurrentReports = 64
)

// changeReporter reports access changes to the engine, outside the read loop. It coalesces duplicate
// changes.
type changeReporter struct {
	app    *app
	notify chan struct{}

	mu       sync.Mutex
	channels map[string]bool
	removals map[memberRemoval]bool
	profiles map[identity.Account]identity.Profile
	// reported is closed when the engine has received every change enqueued so far.
	reported chan struct{}
}

type memberRemoval struct{ channel, user string }

func newChangeReporter(a *app) *changeReporter {
	c := &changeReporter{app: a, notify: make(chan struct{}, 1), reported: make(chan struct{})}
	close(c.reported)
	return c
}

func (c *changeReporter) enqueueRecheck(channel string) {
	c.recordChange(func() { c.channels[channel] = true })
}

func (c *changeReporter) enqueueRemoval(channel, user string) {
	c.recordChange(func() { c.removals[memberRemoval{channel, user}] = true })
}

func (c *changeReporter) enqueueProfile(profile identity.Profile) {
	c.recordChange(func() { c.profiles[profile.Account] = profile })
}

func (c *changeReporter) recordChange(record func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.channels == nil {
		c.channels, c.profiles, c.reported = map[string]bool{}, map[identity.Account]identity.Profile{}, make(chan struct{})
		c.removals = map[memberRemoval]bool{}
		c.notify <- struct{}{}
	}
	record()
}

// wrapJob returns a function that runs job after the changes enqueued so far are reported, so that job
// cannot use a revoked role.
func (c *changeReporter) wrapJob(ctx context.Context, job func()) func() {
	c.mu.Lock()
	defer c.mu.Unlock()
	reported := c.reported
	return func() {
		select {
		case <-reported:
			job()
		case <-ctx.Done():
		}
	}
}

func (c *changeReporter) runReportLoop(ctx context.Context, retryStep func(step func() error)) {
	for {
		select {
		case <-c.notify:
		case <-ctx.Done():
			return
		}
		c.mu.Lock()
		channels, removals, profiles, reported := c.channels, c.removals, c.profiles, c.reported
		c.channels, c.removals, c.profiles = nil, nil, nil
		c.mu.Unlock()

		retryStep(func() error { return c.sendChanges(ctx, channels, removals, profiles) })
		if ctx.Err() != nil {
			return
		}
		close(reported)
	}
}

func (c *changeReporter) sendChanges(ctx context.Context, channels map[string]bool, removals map[memberRemoval]bool, profiles map[identity.Account]identity.Profile) error {
	engine := c.app.env.Engine
	var group errgroup.Group
	group.SetLimit(maxConcurrentReports)
	for removal := range removals {
		group.Go(func() error { return engine.RemoveMember(ctx, c.app.name, removal.channel, removal.user) })
	}
	for channel := range channels {
		group.Go(func() error { return engine.RecheckAudience(ctx, c.app.name, channel) })
	}
	for _, profile := range profiles {
		group.Go(func() error {
			if err := engine.UpdateProfile(ctx, profile); !errors.Is(err, chat.ErrInvalid) {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}
