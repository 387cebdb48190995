package backfill

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
)

const (
	// MaxDowntime is the longest gap that is read, and so how long input keys are kept.
	MaxDowntime = 14 * 24 * time.Hour
	// maxUnrecordedCount bounds [App.unrecorded].
	maxUnrecordedCount = 5000
)

// App is what this process knows of one app's connection. It is safe for concurrent use.
type App struct {
	service *Service
	env     *process.Env
	name    string
	// createdAt is the local time at which this process first used the app. A database restore
	// needs every process stopped, so it can have lost only what happened earlier.
	createdAt time.Time
	// deferredReadsMu serialises database access, so that an older read cannot overwrite a newer write in deferredReads.
	deferredReadsMu sync.Mutex

	mu          sync.Mutex
	isConnected bool
	// isGapKnown is set once the first MarkConnected has returned, and hasCompletedRun once a run has read its gap.
	isGapKnown, hasCompletedRun bool
	// firstConnectedAt and checkpointedAt are local times.
	firstConnectedAt, checkpointedAt time.Time
	// needsRun is set from a connection or a failed commit until a run begins.
	needsRun, isRunning bool
	// since is the platform time from which the due or running run reads, or zero.
	since time.Time
	// assumedSince is the gap's start for live messages after MarkConnected failed to read the
	// checkpoint. A run does not use it, and reads the checkpoint again.
	assumedSince time.Time
	// restoredFrom caches [checkpoint.RestoredFrom].
	restoredFrom time.Time
	// unrecorded holds the destinations of messages that could not be committed, which may be known nowhere else.
	unrecorded        map[chat.Destination]bool
	deferredReads     map[chat.Destination]deferredRead
	expeditedChannels map[string]bool
}

// getReader returns nil if the app has no history that the engine reads.
func (a *App) getReader() chat.HistoryReader {
	if config := a.env.GetConfig(); !config.IsPullApp(a.name) {
		return config.GetHistoryReader(a.name)
	}
	return nil
}

// getRoom returns the room that is shown in channel, or nil.
func (a *App) getRoom(channel string) *process.Room {
	return a.env.GetConfig().GetRoomOfSurface(chat.NewSurfaceKey(a.name, channel))
}

// convertToPlatformTime returns what the platform's clock showed at localTime.
func (a *App) convertToPlatformTime(localTime time.Time) time.Time {
	elapsed := time.Since(localTime)
	return chat.GetPlatformTime(a.env.GetConfig().Surfaces[a.name]).Add(-elapsed)
}

// MarkGap sets the Gap and PredatesProcess of in, a message that has been received live.
func (a *App) MarkGap(in *input.Input) {
	m := in.Message
	if !m.MayBeForRoom() || a.getReader() == nil {
		return
	}
	in.PredatesProcess = !m.At.IsZero() && m.At.Before(a.convertToPlatformTime(a.createdAt))
	if m.GetRootID() == m.ID && m.Channel != "" {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if in.Gap = timeutil.GetEarliest(a.since, a.assumedSince, findDeferredStart(a.deferredReads, m.GetDestination())); !a.isGapKnown {
		// A platform that calls the gateway over HTTP can deliver a message before MarkConnected.
		in.Gap = a.convertToPlatformTime(a.createdAt.Add(-MaxDowntime))
	}
}

// HasGap reports whether a backfill of the whole app is due or running.
func (a *App) HasGap() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.since.IsZero() || !a.assumedSince.IsZero()
}

// MayHaveLostMessages reports whether history may yet show messages that a database restore has lost.
func (a *App) MayHaveLostMessages() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.getReader() != nil && (!a.isGapKnown || !a.hasCompletedRun && (a.needsRun || a.isRunning))
}

// getFirstConnectionTime returns the local time of the first MarkConnected, or zero.
func (a *App) getFirstConnectionTime() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.firstConnectedAt
}

// GetRestoredFrom returns the start of the latest period that a database restore is known to have lost, or zero.
func (a *App) GetRestoredFrom() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.restoredFrom
}

func (a *App) setRestoredFrom(restoredFrom time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.restoredFrom = restoredFrom
}

// MarkConnected invalidates the app's audience checks, and starts a backfill from its checkpoint.
func (a *App) MarkConnected() {
	a.mu.Lock()
	a.firstConnectedAt = cmp.Or(a.firstConnectedAt, time.Now())
	a.mu.Unlock()
	// This precedes every live message, so that each carries the start of the gap before it.
	since, err := a.loadGapStart()
	limit := a.convertToPlatformTime(time.Now().Add(-MaxDowntime))
	a.mu.Lock()
	if err != nil {
		a.needsRun, a.assumedSince = true, limit
	} else if !since.IsZero() {
		a.needsRun, a.since = true, timeutil.GetEarliest(a.since, since)
	}
	a.isConnected, a.isGapKnown = true, true
	a.mu.Unlock()
	a.env.InvalidateAudiences(a.name)
	a.startRunIfDue()
}

// loadGapStart loads the app's stored state, and returns the time from which a run reads. That is
// zero at the app's very first connection, and if it has no history.
func (a *App) loadGapStart() (since time.Time, err error) {
	if a.getReader() == nil {
		return since, nil
	}
	ctx, cancel := context.WithTimeout(a.env.Ctx, chat.CallTimeout)
	defer cancel()
	current, isCreated, err := a.loadCheckpoint(ctx)
	if err != nil {
		return since, err
	}
	if _, err = a.syncServedChannels(ctx); err != nil || isCreated {
		return since, err
	}
	_, err = a.loadDeferredReads(ctx)
	return current.getGapStart(), err
}

// MarkDisconnected stops the checkpoint from advancing until the next MarkConnected.
func (a *App) MarkDisconnected() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.isConnected = false
}

// MarkUnrecorded schedules a backfill for m, which could not be committed and may never be redelivered.
func (a *App) MarkUnrecorded(m *chat.Message) {
	if a.getReader() == nil || m.At.IsZero() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.unrecorded) < maxUnrecordedCount {
		maputil.Set(&a.unrecorded, m.GetDestination(), true)
	}
	a.needsRun, a.since = true, timeutil.GetEarliest(a.since, m.At.Add(-time.Second))
}

// startRunIfDue starts a run over the whole app if it has a gap, else over its deferred reads that are due.
func (a *App) startRunIfDue() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isRunning || !a.isConnected || !a.env.IsStarted.Load() {
		return
	}
	r, hasGap := &run{since: a.since, usesCheckpoint: !a.assumedSince.IsZero(), unrecorded: a.unrecorded, dueReads: a.takeDueReads()}, a.needsRun
	if !hasGap && len(r.dueReads) == 0 {
		return
	}
	a.needsRun, a.isRunning, a.unrecorded = false, true, nil
	a.env.Background.Go(func() {
		start := time.Now()
		err := r.execute(a.env.Ctx, a)
		a.mu.Lock()
		if err != nil {
			for destination := range r.unrecorded {
				maputil.Set(&a.unrecorded, destination, true)
			}
		}
		if a.isRunning, a.needsRun = false, a.needsRun || hasGap && err != nil; !a.needsRun {
			a.since, a.assumedSince, a.hasCompletedRun = time.Time{}, time.Time{}, true
		}
		a.mu.Unlock()
		switch {
		case err == nil && hasGap:
			a.env.Log.Info("caught up", "app", a.name, "since", r.since, "deferred", r.deferredCount, "took", time.Since(start).Round(time.Millisecond))
			fallthrough
		case err == nil:
			a.startRunIfDue()
		case a.env.Ctx.Err() == nil:
			a.env.Log.Warn("catching up failed and will be tried again", "app", a.name, "error", err)
		}
	})
}
