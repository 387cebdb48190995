package backfill

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
)

const (
	checkpointPrefix   = "checkpoint/"
	checkpointInterval = time.Minute
	// servedChannelsKey stores, by app and channel, the platform time at which a room first listed the channel.
	servedChannelsKey = "served-channels"
	// checkpointOverlap covers events that were still being redelivered when the checkpoint was written.
	checkpointOverlap = 6 * time.Minute
)

// checkpoint is stored for each app that is a [chat.HistoryReader]. All its times are platform times.
type checkpoint struct {
	// Every message between First and Until has been received, or is covered by a [deferredRead].
	First time.Time `json:"first"`
	Until time.Time `json:"until"`
	// PostsRecordedFrom is the time from which every post has a record. Format 1 recorded none,
	// and removes this field whenever it writes the checkpoint.
	PostsRecordedFrom time.Time `json:"postsRecordedFrom,omitzero"`
	// LegacyPostsUntil is when format 1 would have advanced Until again, had it still been connected.
	LegacyPostsUntil time.Time `json:"legacyPostsUntil,omitzero"`
	// RestoredFrom is the start of the latest period that a database restore is known to have lost.
	RestoredFrom time.Time `json:"restoredFrom,omitzero"`
}

// getGapStart returns the time from which a run reads after a connection.
func (c checkpoint) getGapStart() time.Time {
	return timeutil.GetLatest(c.First, c.Until.Add(-checkpointOverlap))
}

// loadCheckpoint returns a's checkpoint. It creates a missing one, which sets isCreated, and migrates
// one from format 1.
func (a *App) loadCheckpoint(ctx context.Context) (current checkpoint, isCreated bool, err error) {
	doc, err := a.env.Store.GetValue(ctx, checkpointPrefix+a.name)
	if err != nil {
		return current, false, err
	}
	if isCreated = json.Unmarshal(doc, &current) != nil; isCreated || current.PostsRecordedFrom.IsZero() {
		current, err = a.updateCheckpoint(ctx, func(*checkpoint) {})
	} else {
		a.setRestoredFrom(current.RestoredFrom)
	}
	return current, isCreated, err
}

func (a *App) updateCheckpoint(ctx context.Context, update func(*checkpoint)) (current checkpoint, err error) {
	now := a.convertToPlatformTime(time.Now())
	first := a.convertToPlatformTime(cmp.Or(a.getFirstConnectionTime(), time.Now()))
	err = a.env.Store.UpdateValue(ctx, checkpointPrefix+a.name, 0, func(stored []byte) ([]byte, error) {
		current = checkpoint{}
		if json.Unmarshal(stored, &current) != nil {
			current = checkpoint{First: first, Until: first, PostsRecordedFrom: first}
		} else if current.PostsRecordedFrom.IsZero() {
			// Format 1 stored local times.
			current.First = a.convertToPlatformTime(current.First)
			current.Until = a.convertToPlatformTime(current.Until)
			current.LegacyPostsUntil = current.Until.Add(2 * checkpointInterval)
			current.PostsRecordedFrom = timeutil.GetLatest(now.Add(delivery.ClockMargin), current.LegacyPostsUntil)
		}
		if now.Sub(current.RestoredFrom) > 2*MaxDowntime {
			current.RestoredFrom = time.Time{}
		}
		update(&current)
		return process.EncodeJSON(current), nil
	})
	if err == nil {
		a.setRestoredFrom(current.RestoredFrom)
	}
	return current, err
}

// syncServedChannels stores the channels that the config lists, and returns the time from which
// each of app's has been served. That time is zero for the channels that app had at its first call.
func (a *App) syncServedChannels(ctx context.Context) (servedFrom map[string]time.Time, err error) {
	app := a.name
	update := func(stored []byte) ([]byte, error) {
		config := a.env.GetConfig()
		var byApp map[string]map[string]time.Time
		_ = json.Unmarshal(stored, &byApp) // the value is missing at first
		for name, channels := range byApp {
			for channel := range channels {
				if config.GetRoomOfSurface(chat.NewSurfaceKey(name, channel)) == nil {
					delete(channels, channel)
				}
			}
		}
		addedAt := chat.GetPlatformTime(config.Surfaces[app])
		if byApp[app] == nil {
			maputil.Set(&byApp, app, map[string]time.Time{})
			addedAt = time.Time{}
		}
		servedFrom = byApp[app]
		for _, each := range config.Rooms {
			for _, key := range each.Surfaces {
				if _, isStored := servedFrom[key.Channel()]; !isStored && key.App() == app {
					servedFrom[key.Channel()] = addedAt
				}
			}
		}
		return process.EncodeJSON(byApp), nil
	}
	stored, err := a.env.Store.GetValue(ctx, servedChannelsKey)
	if err != nil {
		return nil, err
	}
	if updated, _ := update(stored); !bytes.Equal(updated, stored) {
		err = a.env.Store.UpdateValue(ctx, servedChannelsKey, 0, update)
	}
	return servedFrom, err
}

// advanceCheckpoint records that the app has received everything so far, if it has no gap. It is
// repeated after checkpointInterval, and an old checkpoint only makes a run read more, so errors are ignored.
func (a *App) advanceCheckpoint() {
	now := time.Now()
	until := a.convertToPlatformTime(now)
	a.mu.Lock()
	isDue := a.isConnected && a.since.IsZero() && a.assumedSince.IsZero() && now.Sub(a.checkpointedAt) >= checkpointInterval
	if isDue {
		a.checkpointedAt = now
	}
	a.mu.Unlock()
	if !isDue {
		return
	}
	ctx, cancel := context.WithTimeout(a.env.Ctx, chat.CallTimeout)
	defer cancel()
	_, _ = a.updateCheckpoint(ctx, func(current *checkpoint) { current.Until = until })
	_, _ = a.syncServedChannels(ctx)
	_, _ = a.loadDeferredReads(ctx)
}
