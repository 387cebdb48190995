package simulation

import (
	"context"
	"time"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// pickReadError returns an error for every read of a channel's members.
func pickReadError(random randomSource) error {
	return pickItem(random,
		newSurfaceError(chat.Unavailable, "500"),
		newSurfaceError(chat.Unrecognized, "undocumented error code"),
		error(&chat.Error{Code: chat.Throttled, RetryAfter: retryAfter, Err: errThrottled}))
}

// removeFromSource removes carol from the channel that gives room its members, and may make that
// channel unreadable. It sends no event. The returned function reverts both and sends one.
func (w *simulator) removeFromSource(random randomSource, room string) (lost roleLimits, revert func()) {
	source := chat.NewSurfaceKey(slack, room)
	c := w.platformState.channels[source]
	w.runLocked(func() {
		w.leaveChannel(source, carol)
		lost = w.recordRoleLimit(carol, checker.NoRole, room)
		if random.drawBool(0.6) {
			c.readError = pickReadError(random)
		}
		w.appendTrace("carol leaves %s; reads of its members fail with %v", source, c.readError)
	})
	return lost, func() {
		w.runLocked(func() {
			w.joinChannel(source, carol)
			lost.setEndedAt(w.getElapsed())
			w.appendTrace("carol joins %s", source)
		})
		// The event precedes the recovery, so only a retry of the failed read can restore her access.
		w.notifyAudienceChange(random, source)
		time.Sleep(random.drawDuration(time.Second))
		w.runLocked(func() { c.readError = nil })
	}
}

// injectLeaveEvent has carol leave a members_from channel, and then read the web view.
func (w *simulator) injectLeaveEvent(random randomSource) {
	room := pickItem(random, hiring, payroll)
	w.runExclusive(string(chat.NewSurfaceKey(slack, room)), func() {
		w.sendRandomMessage(random, web, &checker.Message{Room: room, Mention: true}, alice)
		time.Sleep(random.drawDuration(2 * time.Second))
		lost, revert := w.removeFromSource(random, room)
		w.sendUntilAcknowledged(random, func(ctx context.Context, engine *conversation.Engine) error {
			return engine.RemoveMember(ctx, slack, room, carol)
		})
		w.runLocked(func() {
			lost.setKnownAt(w.getElapsed())
			lost[0].GrantTimeout = grantExpiryTimeout
			w.appendTrace("carol's leave event is acknowledged")
		})
		w.browseAfterPropagation(random, carol)
		w.sleepRandomDuration(random)
		revert()
	})
}

// grantExpiryTimeout is how long after the first failed read of its members a channel gives no
// access: audienceTTL, plus the longest back-off and the sweep interval.
const grantExpiryTimeout = audienceTTL + 65*time.Second

// injectUnreportedLeave has carol leave the source channel of the web-only room with no event. An
// idle room reads its members at its first use after audienceTTL, and her access must end with that read.
func (w *simulator) injectUnreportedLeave(random randomSource) {
	sendRequest := func() { w.sendMessage(web, &checker.Message{Room: payroll, Mention: true}, alice, messageContent{}) }
	sendRequest()
	time.Sleep(15 * time.Second)
	lost, revert := w.removeFromSource(random, payroll)
	time.Sleep(audienceTTL)
	pickItem(random, sendRequest, func() { w.readWebViews(random, carol) })()
	if readLocked(w, &w.platformState.channels["slack:payroll"].readError) != nil {
		time.Sleep(grantExpiryTimeout)
	}
	w.runLocked(func() { lost.setKnownAt(w.getElapsed()) })
	w.browseAfterPropagation(random, carol)
	revert()
}

// browseAfterPropagation reads the web view once every gateway must have applied a revocation.
func (w *simulator) browseAfterPropagation(random randomSource, person string) {
	time.Sleep(checker.PropagationTimeout + random.drawDuration(time.Second))
	w.readWebViews(random, person)
	// The checker ignores a read that ends at the instant when access returns.
	time.Sleep(time.Millisecond)
}

// recordFinalAccess records whether each member can read each room. Call it after the last fault.
func (w *simulator) recordFinalAccess(random randomSource) {
	w.sendUntilAcknowledged(random, func(_ context.Context, engine *conversation.Engine) error {
		for _, person := range []string{alice, bob, carol} {
			for _, room := range rooms {
				check := checker.AccessCheck{Person: person, Room: room, Allowed: engine.GetRole(getAccount(web, person), room) != identity.NoRole}
				w.runLocked(func() { w.History.FinalAccessChecks = append(w.History.FinalAccessChecks, check) })
			}
		}
		return nil
	})
}
