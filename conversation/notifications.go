package conversation

import (
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/retry"
)

var directoryReloadBackoff = retry.Backoff{Min: 250 * time.Millisecond, Max: time.Second}

// handleNotification acts on another process's change.
func (e *Engine) handleNotification(notification storage.Notification) {
	switch subject := notification.Subject; notification.Kind {
	case storage.NotifyInputs:
		e.rooms.RefetchInputs(subject)
	case storage.NotifyFeed:
		e.env.NotifyWatchers(subject)
	case storage.NotifySessions:
		e.inboxes.NotifySessionRecorded()
	case storage.NotifyLeases:
		e.leases.RequestRenewal()
	case storage.NotifyAudience:
		e.invalidateAudience(chat.SurfaceKey(subject))
	case storage.NotifyMembers:
		e.refreshRoomAudience(subject)
	case storage.NotifyErasure:
		e.notifyErasure()
	case storage.NotifyProfile:
		e.people.ReplaceCachedProfile(notification.Profile)
	case storage.NotifyDirectory:
		e.reloadDirectory(subject)
	default:
		// Notifications may have been missed.
		e.reloadDirectory()
		e.leases.RequestScan()
		e.env.InvalidateAudiences("")
		e.notifyErasure()
		e.inboxes.NotifySessionRecorded()
	}
}

// reloadDirectory retries until the engine stops, since a missed record could be somebody's removal.
func (e *Engine) reloadDirectory(ids ...string) {
	for failureCount := 1; e.people.LoadRecords(e.env.Ctx, ids...) != nil && retry.Sleep(e.env.Ctx, directoryReloadBackoff.ComputeDelay(failureCount)); {
		failureCount++
	}
}

// WatchFeeds calls onChange, which must not block, when a room's feed grows on any process. An empty
// room means that anything may have changed, access included.
func (e *Engine) WatchFeeds(onChange func(room string)) (stop func()) {
	return e.env.AddWatcher(onChange)
}

// GetErasureCount returns a counter that increases whenever `forget` has erased text that an open page may show.
func (e *Engine) GetErasureCount() int64 { return e.erasureCount.Load() }

func (e *Engine) notifyErasure() {
	e.erasureCount.Add(1)
	e.env.NotifyWatchers("")
}
