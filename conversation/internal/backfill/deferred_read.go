package backfill

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
)

const (
	deferredReadPrefix   = "deferred-read/"
	maxDeferredReadDelay = 5 * time.Minute
)

// deferredRead is a stored history read that failed. It lets the app's checkpoint advance while
// one channel, thread or direct conversation is unreadable.
type deferredRead struct {
	// Destination without Thread or User stands for a channel's top level and all its threads.
	Destination chat.Destination `json:"place"`
	// Since is the platform time from which messages may be missing.
	Since time.Time `json:"since"`
	// LastGapAt is the local time after which every message of Destination was received live.
	LastGapAt    time.Time `json:"lastGapAt"`
	FailureCount int       `json:"failures"`
	RetryAt      time.Time `json:"retryAt"`

	// doc is the stored document, which every later failure changes.
	doc []byte
}

func formatDeferredReadKey(app string, destination chat.Destination) string {
	return deferredReadPrefix + app + "/" + destination.Channel + "/" + destination.User + "/" + destination.Thread
}

// formatErrorSubject names a channel, or with an empty channel the app's direct conversations, in `status`.
func formatErrorSubject(app, channel string) string {
	if channel == "" {
		return "catch-up of direct messages on " + app
	}
	return "catch-up of " + string(chat.NewSurfaceKey(app, channel))
}

// listRoomsOfChannel returns the name of the room that is shown in channel, if there is one.
func (a *App) listRoomsOfChannel(channel string) []string {
	if shown := a.getRoom(channel); shown != nil {
		return []string{shown.Name}
	}
	return nil
}

// findDeferredStart returns the earliest Since of the reads in byDestination that cover destination, or zero.
func findDeferredStart(byDestination map[chat.Destination]deferredRead, destination chat.Destination) time.Time {
	return timeutil.GetEarliest(byDestination[destination].Since, byDestination[chat.Destination{Channel: destination.Channel, User: destination.User}].Since)
}

// loadDeferredReads refreshes a's copy from the database, and returns a snapshot.
func (a *App) loadDeferredReads(ctx context.Context) (map[chat.Destination]deferredRead, error) {
	a.deferredReadsMu.Lock()
	defer a.deferredReadsMu.Unlock()
	docs, err := a.env.Store.ListByPrefix(ctx, deferredReadPrefix+a.name+"/")
	if err != nil {
		return nil, err
	}
	byDestination := map[chat.Destination]deferredRead{}
	for _, doc := range docs {
		if read := (deferredRead{doc: doc}); json.Unmarshal(doc, &read) == nil {
			byDestination[read.Destination] = read
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.deferredReads = maps.Clone(byDestination)
	return byDestination, nil
}

// deferRead stores that destination could not be read from since, and reports cause in `status`. isNewGap
// is false for the failed retry of a read that is already deferred.
func (a *App) deferRead(ctx context.Context, destination chat.Destination, since time.Time, isNewGap bool, cause error) error {
	a.deferredReadsMu.Lock()
	defer a.deferredReadsMu.Unlock()
	_, retryAfter := chat.ClassifyError(cause)
	var read deferredRead
	// The TTL only removes the values of an app that has left the config.
	err := a.env.Store.UpdateValue(ctx, formatDeferredReadKey(a.name, destination), 2*MaxDowntime, func(stored []byte) ([]byte, error) {
		read = deferredRead{Destination: destination}
		if json.Unmarshal(stored, &read) != nil || isNewGap {
			read.LastGapAt = time.Now()
		}
		read.Since = timeutil.GetEarliest(read.Since, since)
		read.RetryAt = time.Now().Add(max(retryAfter, min(process.SweepInterval<<min(read.FailureCount, 8), maxDeferredReadDelay)))
		read.FailureCount++
		read.doc = process.EncodeJSON(read)
		return read.doc, nil
	})
	if err != nil {
		return err
	}
	a.mu.Lock()
	maputil.Set(&a.deferredReads, destination, read)
	a.mu.Unlock()
	a.env.ReportError(ctx, formatErrorSubject(a.name, destination.Channel), fmt.Errorf(
		"the history cannot be read, so messages sent after %s may be missing; the read is retried (see `roomgate doctor`): %w",
		read.Since.UTC().Format(time.RFC3339), cause), a.listRoomsOfChannel(destination.Channel)...)
	return nil
}

// deleteDeferredRead removes read unless another failure has changed it since it was loaded. When no
// read of its channel remains, it clears the channel's error in `status`.
func (a *App) deleteDeferredRead(ctx context.Context, read deferredRead) error {
	a.deferredReadsMu.Lock()
	defer a.deferredReadsMu.Unlock()
	isUnchanged := false
	err := a.env.Store.UpdateValue(ctx, formatDeferredReadKey(a.name, read.Destination), 2*MaxDowntime, func(stored []byte) ([]byte, error) {
		if isUnchanged = stored == nil || bytes.Equal(stored, read.doc); isUnchanged {
			return nil, nil
		}
		return stored, nil
	})
	if err != nil || !isUnchanged {
		return err
	}
	a.mu.Lock()
	delete(a.deferredReads, read.Destination)
	hasOtherReads := false
	for destination := range a.deferredReads {
		if hasOtherReads = destination.Channel == read.Destination.Channel; hasOtherReads {
			break
		}
	}
	a.mu.Unlock()
	if !hasOtherReads {
		a.env.ReportError(ctx, formatErrorSubject(a.name, read.Destination.Channel), nil)
	}
	return nil
}

// pruneDeferredReads deletes, from the database and from byDestination, the reads of channels that no
// room lists, and those whose gap is older than MaxDowntime. It reports the latter in `status`.
func (a *App) pruneDeferredReads(ctx context.Context, byDestination map[chat.Destination]deferredRead) error {
	for destination, read := range byDestination {
		isServed := destination.Channel == "" || a.getRoom(destination.Channel) != nil
		if isServed && time.Since(read.LastGapAt) < MaxDowntime {
			continue
		}
		if err := a.deleteDeferredRead(ctx, read); err != nil {
			return err
		}
		delete(byDestination, destination)
		if isServed {
			a.env.ReportError(ctx, "abandoned "+formatErrorSubject(a.name, destination.Channel), fmt.Errorf(
				"the history was unreadable for %d days, so messages sent between %s and %s may never have been received",
				MaxDowntime/(24*time.Hour), read.Since.UTC().Format(time.RFC3339), read.LastGapAt.UTC().Format(time.RFC3339)),
				a.listRoomsOfChannel(destination.Channel)...)
		}
	}
	return nil
}

// takeDueReads returns the destinations whose deferred read is to be retried now. The caller holds a.mu.
func (a *App) takeDueReads() (due map[chat.Destination]bool) {
	now := time.Now()
	for destination, read := range a.deferredReads {
		if !now.Before(read.RetryAt) || a.expeditedChannels[destination.Channel] || a.expeditedChannels[""] {
			maputil.Set(&due, destination, true)
			// This bounds the retry rate if the database cannot store the outcome.
			read.RetryAt = now.Add(process.SweepInterval)
			a.deferredReads[destination] = read
		}
	}
	a.expeditedChannels = nil
	return due
}
