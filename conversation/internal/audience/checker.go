// Package audience checks that everyone who can see a channel may see its room, pauses the room
// there if not, and keeps the members that a room takes from a channel current.
package audience

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/conversation/internal/directory"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

const (
	// checkTTL is how long a check is valid, and how long an unreadable audience goes unannounced.
	checkTTL = 5 * time.Minute
	// RecheckInterval is the first interval at which a paused surface is checked. It doubles up to checkTTL.
	RecheckInterval = time.Minute
	// PausedTag is the tag of a [State] that has a pause.
	PausedTag = "paused"
)

// State is the stored part of a [Checker].
type State struct {
	Pauses map[chat.SurfaceKey]*feed.Pause `json:"pauses,omitempty"`
}

// StateID is the id of a [State] in the States table.
const StateID = "pauses"

// GetRecordKey implements [actor.Document].
func (s *State) GetRecordKey() (storage.Table, string, string) {
	if len(s.Pauses) == 0 {
		return storage.States, StateID, ""
	}
	return storage.States, StateID, PausedTag
}

// check is the latest audience check of one surface.
type check struct {
	key       chat.SurfaceKey
	isRunning bool
	startedAt time.Time
	// epoch is the process's when the check began, and invalidationCount counts the surface's events since.
	epoch             int64
	invalidationCount int

	visibility           chat.Visibility
	allowsPrivateEntries bool
	// hiddenSeq is the highest [directory.Cache.GetHiddenSeq] of anyone in the audience.
	hiddenSeq int64

	// failureCount and pausedCount count the consecutive checks that failed, and that ended in a pause.
	failureCount, pausedCount int
	retryAt                   time.Time
}

// Checker holds one room's audience checks.
type Checker struct {
	// Announce posts entry on its [feed.Entry.OnlySurface], even while that is paused.
	Announce func(entry *feed.Entry)

	tx     *actor.Tx
	people *directory.Cache
	state  State
	checks map[chat.SurfaceKey]*check
}

// NewChecker returns the checker of tx's room.
func NewChecker(tx *actor.Tx, people *directory.Cache) *Checker {
	return &Checker{tx: tx, people: people}
}

// GetState returns the document to load.
func (c *Checker) GetState() actor.Document { return &c.state }

// GetPause returns why the room is paused on key, or nil.
func (c *Checker) GetPause(key chat.SurfaceKey) *feed.Pause { return c.state.Pauses[key] }

func (c *Checker) getCheck(key chat.SurfaceKey) *check {
	if c.checks[key] == nil {
		maputil.Set(&c.checks, key, &check{key: key})
	}
	return c.checks[key]
}

func (c *Checker) isValid(ch *check) bool {
	return ch.invalidationCount == 0 && c.tx.Now.Sub(ch.startedAt) < checkTTL && ch.epoch == c.tx.Env.GetAudienceEpoch(ch.key.App())
}

func formatWaitKey(key chat.SurfaceKey) string { return "audience/" + string(key) }

// IsApproved reports whether the room may post and work on key now. If not, t waits until it may.
func (c *Checker) IsApproved(key chat.SurfaceKey, t *actor.Task) bool {
	ch, isPaused := c.getCheck(key), c.GetPause(key) != nil
	if c.EnsureMembersCurrent() && !isPaused && c.isValid(ch) {
		return true
	}
	if !isPaused {
		c.startCheck(ch)
	}
	c.tx.Tasks.WaitFor(formatWaitKey(key), t)
	return false
}

// CanShow reports whether the approved audience of key may see entry.
func (c *Checker) CanShow(key chat.SurfaceKey, entry *feed.Entry) bool {
	ch := c.getCheck(key)
	return entry.HeldFor == "" && (!entry.Private || ch.allowsPrivateEntries && entry.Seq > ch.hiddenSeq)
}

// IsVisibleToTeam reports whether key is currently known to be a channel that the whole team can see.
// If that is unknown it starts a check, after which the room's inputs are tried again.
func (c *Checker) IsVisibleToTeam(key chat.SurfaceKey) bool {
	ch := c.getCheck(key)
	if c.isValid(ch) {
		return ch.visibility == chat.VisibilityTeam
	}
	if c.GetPause(key) == nil {
		c.startCheck(ch)
	}
	return false
}

// Invalidate checks key again now.
func (c *Checker) Invalidate(key chat.SurfaceKey) {
	if c.tx.Room != nil && !c.tx.Config.IsPullApp(key.App()) {
		ch := c.getCheck(key)
		ch.invalidationCount, ch.pausedCount = ch.invalidationCount+1, 0
		c.startCheck(ch)
	}
}

// Refresh checks again each surface that is in use or paused, if the process has invalidated its check.
func (c *Checker) Refresh() {
	if c.tx.Room == nil || !c.EnsureMembersCurrent() {
		return
	}
	for _, key := range c.tx.Room.Surfaces {
		isUsed := c.checks[key] != nil && !c.checks[key].startedAt.IsZero()
		if (isUsed || c.GetPause(key) != nil) && c.getCheck(key).epoch != c.tx.Env.GetAudienceEpoch(key.App()) {
			c.startCheck(c.getCheck(key))
		}
	}
}

// Reconfigure applies a new config to a room that it has.
func (c *Checker) Reconfigure() {
	if c.getSource() == "" {
		c.tx.Errors.Clear(grantErrorKey)
	}
	for key := range c.state.Pauses {
		if !c.tx.Room.HasSurface(key) {
			delete(c.state.Pauses, key)
			c.tx.Save(&c.state)
		}
	}
	c.Refresh()
}

// listRetriedChecks returns the checks that run on a timer: those of paused surfaces, and of a
// members_from channel whose last read failed.
func (c *Checker) listRetriedChecks() (checks []*check) {
	for key := range c.state.Pauses {
		checks = append(checks, c.getCheck(key))
	}
	if source := c.getSource(); c.isGrantFailing() && c.GetPause(source) == nil {
		checks = append(checks, c.getCheck(source))
	}
	return checks
}

// GetNextRetryTime returns when RunDueRetries is next needed, or zero.
func (c *Checker) GetNextRetryTime() (next time.Time) {
	for _, ch := range c.listRetriedChecks() {
		next = timeutil.GetEarliest(next, cmp.Or(ch.retryAt, c.tx.Now))
	}
	return next
}

// RunDueRetries starts the checks whose timer has expired.
func (c *Checker) RunDueRetries() {
	for _, ch := range c.listRetriedChecks() {
		if !c.tx.Now.Before(ch.retryAt) {
			c.startCheck(ch)
		}
	}
}

// RetryNow starts every check that runs on a timer.
func (c *Checker) RetryNow() {
	for _, ch := range c.listRetriedChecks() {
		c.Invalidate(ch.key)
	}
}

func (c *Checker) startCheck(ch *check) {
	// Other surfaces are evaluated against the members that the source gives, so it goes first.
	if ch.isRunning || ch.key != c.getSource() && !c.EnsureMembersCurrent() {
		return
	}
	tx := c.tx
	ch.isRunning, ch.retryAt = true, tx.Now.Add(min(RecheckInterval<<min(ch.pausedCount, 3), checkTTL))
	startedAt, epoch, invalidationCount := tx.Now, tx.Env.GetAudienceEpoch(ch.key.App()), ch.invalidationCount
	tx.CallAfterCommit(func(ctx context.Context) func() {
		result := fetchAudience(ctx, tx.Env.GetConfig(), c.people, ch.key)
		return func() {
			switch ch.isRunning = false; {
			case ctx.Err() != nil || tx.Room == nil:
			case invalidationCount != ch.invalidationCount || epoch != tx.Env.GetAudienceEpoch(ch.key.App()):
				// The audience may have changed during the read.
				c.startCheck(ch)
			default:
				ch.startedAt, ch.epoch, ch.invalidationCount = startedAt, epoch, 0
				c.applySnapshot(ch, result)
			}
		}
	})
}

func (c *Checker) applySnapshot(ch *check, s snapshot) {
	tx := c.tx
	if s.err == nil {
		ch.failureCount = 0
	} else {
		ch.failureCount++
		_, retryAfter := chat.ClassifyError(s.err)
		ch.retryAt = tx.Now.Add(max(retryAfter, process.Backoff.ComputeDelay(ch.failureCount)))
	}
	tx.Inputs.MarkAllReady()
	if ch.key == c.getSource() {
		c.updateGrant(ch.key, s)
		defer c.Refresh()
		for _, key := range append([]chat.SurfaceKey{ch.key}, tx.Room.Surfaces...) {
			tx.Tasks.WakeWaiters(formatWaitKey(key))
		}
	}
	if !tx.Room.HasSurface(ch.key) {
		return
	}
	var pause *feed.Pause
	pause, ch.allowsPrivateEntries = evaluateAudience(tx.Config, c.people, tx.Name, ch.key, s)
	if ch.visibility, ch.hiddenSeq = s.visibility, 0; c.people.GetGeneration(tx.Name) > 0 {
		for _, profile := range s.listViewers() {
			ch.hiddenSeq = max(ch.hiddenSeq, c.people.GetHiddenSeq(profile.Account, tx.Name))
		}
	}
	if pause == nil {
		ch.pausedCount = 0
		c.endPause(ch.key)
		return
	}
	if slices.ContainsFunc(pause.UnauthorizedViewers, func(profile identity.Profile) bool { return c.HasExpiredGrant(profile.Account) }) {
		pause = &feed.Pause{Surface: ch.key, Since: pause.Since, Reason: "I can't find out who belongs to this channel's room."}
	}
	ch.pausedCount++
	c.setPause(pause)
}

func (c *Checker) endPause(key chat.SurfaceKey) {
	if previous := c.GetPause(key); previous != nil {
		delete(c.state.Pauses, key)
		c.tx.Save(&c.state)
		c.tx.Env.Log.Info("resumed", "room", c.tx.Name, "surface", key)
		if previous.NoticeSent {
			c.Announce(&feed.Entry{Kind: feed.KindNote, OnlySurface: key, SystemText: "I can work here again, and am catching up."})
		}
	}
	c.tx.Tasks.WakeWaiters(formatWaitKey(key))
}

// setPause stops the room on pause's surface, and announces that there once.
func (c *Checker) setPause(pause *feed.Pause) {
	previous := cmp.Or(c.GetPause(pause.Surface), &feed.Pause{Since: pause.Since})
	pause.Since, pause.NoticeSent = previous.Since, previous.NoticeSent
	if !pause.NoticeSent && (!pause.Unknown || c.tx.Now.Sub(pause.Since) >= checkTTL) {
		pause.NoticeSent = true
		c.Announce(&feed.Entry{Kind: feed.KindWarning, OnlySurface: pause.Surface,
			SystemText: "I have paused here. " + pause.Reason + " Nothing is lost, and I will catch up when that changes. An admin can run `roomgate doctor`."})
	}
	if previous.Reason != pause.Reason {
		c.tx.Env.Log.Warn("paused", "room", c.tx.Name, "surface", pause.Surface, "reason", pause.Reason, "error", pause.Detail)
	}
	if previous.Reason != pause.Reason || previous.Hint != pause.Hint || previous.NoticeSent != pause.NoticeSent ||
		!slices.Equal(previous.UnauthorizedViewers, pause.UnauthorizedViewers) {
		maputil.Set(&c.state.Pauses, pause.Surface, pause)
		c.tx.Save(&c.state)
	}
}
