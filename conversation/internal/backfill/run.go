package backfill

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/retry"
)

const (
	// threadTTL is how long an inactive thread or direct conversation is still checked after downtime.
	threadTTL = 30 * 24 * time.Hour
	// maxDirectThreads is how many of a direct conversation's latest messages are checked for replies.
	maxDirectThreads = 5
	// maxThrottledReads is how often one read waits for a rate limit before it is deferred.
	maxThrottledReads = 20
	// maxRetriedDeferrals is the number of consecutive deferred reads after which a run stops
	// retrying, so that an outage costs one call for each remaining destination.
	maxRetriedDeferrals = 3
)

// run is one pass over an app's history. It reads one destination at a time, so it never crowds
// out live traffic: channels first, then threads and direct conversations, the most recently active
// first. A read that fails is deferred and does not fail the run.
type run struct {
	// since is the start of the app's gap, in platform time. If it is zero and usesCheckpoint is
	// false, the run covers only dueReads.
	since          time.Time
	usesCheckpoint bool
	unrecorded     map[chat.Destination]bool
	dueReads       map[chat.Destination]bool

	*replayer
	deferredReads map[chat.Destination]deferredRead
	// targets are the threads and direct conversations to read; completed, the destinations that were read.
	targets       []*runTarget
	byDestination map[chat.Destination]*runTarget
	completed     []chat.Destination

	deferredCount, consecutiveDeferrals int
}

type runTarget struct {
	destination chat.Destination
	// activeAt is a local time.
	activeAt time.Time
	// listed are the thread's messages that its channel's top level returned.
	listed []chat.Message
}

// execute returns an error only if the database fails or the engine stops.
func (r *run) execute(ctx context.Context, a *App) (err error) {
	if r.replayer, err = a.newReplayer(ctx); r.replayer == nil {
		return err
	}
	if r.usesCheckpoint {
		r.since = timeutil.GetEarliest(r.since, r.checkpoint.getGapStart())
	}
	if !r.since.IsZero() && r.since.Before(r.limit) {
		a.env.Log.Warn("the downtime exceeds the catch-up limit, so older messages are not read", "app", a.name, "since", r.since, "limit", r.limit)
	}
	if r.deferredReads, err = a.loadDeferredReads(ctx); err != nil {
		return err
	}
	if err := a.pruneDeferredReads(ctx, r.deferredReads); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{r.readChannels, r.addDirectTargets, r.readTargets} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	// A channel's deferred read covers its threads, so it is deleted only after each was read or deferred.
	for _, destination := range r.completed {
		if read, isDeferred := r.deferredReads[destination]; isDeferred {
			if err := a.deleteDeferredRead(ctx, read); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run) getStart(destination chat.Destination) time.Time {
	return timeutil.GetEarliest(r.since, findDeferredStart(r.deferredReads, destination))
}

func (r *run) addTarget(destination chat.Destination, activeAt time.Time) *runTarget {
	target := r.byDestination[destination]
	if target == nil {
		target = &runTarget{destination: destination}
		r.targets = append(r.targets, target)
		maputil.Set(&r.byDestination, destination, target)
	}
	target.activeAt = timeutil.GetLatest(target.activeAt, activeAt)
	return target
}

// readChannels receives each channel's top level, and then adds its updated threads to the targets.
func (r *run) readChannels(ctx context.Context) error {
	config, now := r.app.env.GetConfig(), time.Now()
	var readable []chat.SurfaceKey
	for _, shown := range config.Rooms {
		for _, key := range shown.Surfaces {
			destination := chat.Destination{Channel: key.Channel()}
			if key.App() != r.app.name || r.getStart(destination).IsZero() || r.since.IsZero() && !r.dueReads[destination] {
				continue
			}
			isRead, err := r.readOrDefer(ctx, destination, func(since time.Time) error {
				threads, err := r.replayTopLevel(ctx, destination.Channel, since)
				for _, listed := range threads {
					r.addTarget(chat.Destination{Channel: destination.Channel, Thread: listed[0].GetRootID()}, now).listed = listed
				}
				return err
			})
			if err != nil {
				return err
			}
			if isRead {
				readable = append(readable, key)
			}
		}
	}
	for _, key := range readable {
		known, activeAt, err := r.listKnownThreads(ctx, config.GetRoomOfSurface(key).Name, key, storage.Topics, storage.ThreadMappings)
		if err != nil {
			return err
		}
		destination := chat.Destination{Channel: key.Channel()}
		isRead, err := r.readOrDefer(ctx, destination, func(since time.Time) error {
			updated, err := r.history.ListUpdatedThreads(ctx, destination.Channel, known, r.clampStart(destination, since))
			for _, thread := range updated {
				r.addTarget(chat.Destination{Channel: destination.Channel, Thread: thread}, activeAt[thread])
			}
			return err
		})
		if err != nil {
			return err
		}
		if isRead {
			r.completed = append(r.completed, destination)
		}
	}
	return nil
}

func (r *run) addDirectTargets(ctx context.Context) error {
	if r.since.IsZero() {
		return nil
	}
	app := r.app.name
	mappings, err := r.app.env.Store.ListRecords(ctx, storage.ThreadMappings, storage.Match{Tags: []string{app}})
	if err != nil {
		return err
	}
	for _, mapping := range mappings {
		if time.Since(mapping.At) > threadTTL {
			continue
		}
		account, _ := feed.ParseDirectRoomName(mapping.Room)
		r.addTarget(chat.Destination{User: account.User()}, mapping.At)
		threads, activeAt, err := r.listKnownThreads(ctx, mapping.Room, chat.NewDirectKey(app, account), storage.ThreadMappings)
		if err != nil {
			return err
		}
		for _, thread := range threads[:min(len(threads), maxDirectThreads)] {
			if r.since.Sub(r.app.convertToPlatformTime(activeAt[thread])) < 24*time.Hour {
				r.addTarget(chat.Destination{User: account.User(), Thread: thread}, activeAt[thread])
			}
		}
	}
	return nil
}

func (r *run) readTargets(ctx context.Context) error {
	for destination := range r.unrecorded {
		if !isTopLevel(destination) {
			r.addTarget(destination, time.Now())
		}
	}
	for destination := range r.deferredReads {
		if !isTopLevel(destination) && (r.dueReads[destination] || !r.since.IsZero()) {
			r.addTarget(destination, time.Time{})
		}
	}
	slices.SortStableFunc(r.targets, func(a, b *runTarget) int { return b.activeAt.Compare(a.activeAt) })
	for _, target := range r.targets {
		isRead, err := r.readOrDefer(ctx, target.destination, func(since time.Time) error {
			_, err := r.replayConversation(ctx, target.destination, since, target.listed, "")
			return err
		})
		if err != nil {
			return err
		}
		if isRead {
			r.completed = append(r.completed, target.destination)
		}
	}
	return nil
}

func isTopLevel(destination chat.Destination) bool {
	return destination.Channel != "" && destination.Thread == ""
}

// listKnownThreads returns a surface's threads that belong to work, the most recently active first.
func (r *run) listKnownThreads(
	ctx context.Context, room string, key chat.SurfaceKey, tables ...storage.Table,
) (threads []string, activeAt map[string]time.Time, err error) {
	prefix := string(key) + "/"
	activeAt = map[string]time.Time{}
	for _, table := range tables {
		records, err := r.app.env.Store.ListRecentRecords(ctx, table, room, prefix, time.Now().Add(-threadTTL))
		if err != nil {
			return nil, nil, err
		}
		for _, record := range records {
			thread := strings.TrimPrefix(record.ID, prefix)
			threads, activeAt[thread] = append(threads, thread), record.At
		}
	}
	slices.SortStableFunc(threads, func(a, b string) int { return activeAt[b].Compare(activeAt[a]) })
	return threads, activeAt, nil
}

// readOrDefer calls read, with a few retries unless destination is already deferred. If read keeps failing
// it defers destination. It returns an error only if that cannot be stored, or if ctx has ended.
func (r *run) readOrDefer(ctx context.Context, destination chat.Destination, read func(since time.Time) error) (isRead bool, err error) {
	since := r.getStart(destination)
	_, isDeferred := r.deferredReads[destination]
	mayRetry := !isDeferred && r.consecutiveDeferrals < maxRetriedDeferrals
	for failureCount, throttledCount := 0, 0; ; {
		cause := read(since)
		if cause == nil {
			r.consecutiveDeferrals = 0
			return true, nil
		}
		switch code, retryAfter := chat.ClassifyError(cause); {
		case ctx.Err() != nil:
			return false, ctx.Err()
		case code == chat.Throttled && throttledCount < maxThrottledReads:
			throttledCount++
			retry.Sleep(ctx, process.ClampRetryAfter(retryAfter))
		case mayRetry && failureCount < MaxReadRetries && code != chat.Throttled && !IsPermanentReadError(cause):
			failureCount++
			retry.Sleep(ctx, process.Backoff.ComputeDelay(failureCount))
		default:
			r.deferredCount++
			r.consecutiveDeferrals++
			return false, r.app.deferRead(ctx, destination, since, !r.since.IsZero(), cause)
		}
	}
}

// IsPermanentReadError reports whether repeating a read at once cannot succeed.
func IsPermanentReadError(err error) bool {
	code, _ := chat.ClassifyError(err)
	return code == chat.ChannelUnavailable || code == chat.DestinationNotFound || code == chat.ContentRejected
}
