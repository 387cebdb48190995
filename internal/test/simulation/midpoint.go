package simulation

import (
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// injectMidpointFaults injects the faults that occur once in a run.
func (w *simulator) injectMidpointFaults(random randomSource) {
	if w.plan.OpensPrivateRoom {
		w.activeFaults.Go(func() { w.openPrivateRoom(w.newRandomSource("open")) })
	}
	if w.plan.Deletion == Forget {
		w.activeFaults.Go(func() { w.forgetPerson(w.newRandomSource("forget"), bob) })
	}
	if w.plan.Downtime > 0 {
		w.injectDowntime(random)
	}
	if w.plan.Deletion == Retention {
		// Later steps then use the threads and buttons that the first prune has deleted.
		time.Sleep(pruneTimeout)
	}
	if w.plan.Deletion != NoDeletion {
		w.activeFaults.Go(func() { w.continueHeldThreads(w.newRandomSource("continue held threads")) })
	}
}

// continueHeldThreads has the authors of the first few held requests write again in their threads.
func (w *simulator) continueHeldThreads(random randomSource) {
	const maxThreadCount = 3
	requests := slices.DeleteFunc(slices.Clone(readLocked(w, &w.History.Messages)), func(m *checker.Message) bool { return !m.Private || m.Channel == "" })
	for _, request := range requests[:min(len(requests), maxThreadCount)] {
		time.Sleep(random.drawDuration(3 * time.Second))
		w.sendMessage(chat.SurfaceKey(request.Channel).App(), newReply(request, ""), request.Person, messageContent{})
	}
}

// openPrivateRoom opens launch to the team, and then makes its channels public, as that requires.
func (w *simulator) openPrivateRoom(random randomSource) {
	time.Sleep(time.Microsecond)
	w.rollOutConfig(func() {
		w.team.open, w.History.Opened[launch] = true, w.getElapsed()
		for _, limit := range w.History.RoleLimits {
			if limit.Person == nina && limit.Room == launch {
				limit.Until = w.getElapsed()
			}
		}
	})
	for _, key := range channels {
		if key.Channel() != launch {
			continue
		}
		var interval *checker.MembershipInterval
		w.runLocked(func() {
			c := w.platformState.channels[key]
			if c.visibility == c.baseVisibility {
				c.visibility = chat.VisibilityTeam
			}
			c.baseVisibility, interval = chat.VisibilityTeam, w.recordMembership(key, nina)
			w.appendTrace("%s is made public", key)
		})
		w.notifyAudienceChange(random, key)
		w.runLocked(func() { interval.KnownAt = min(interval.KnownAt, w.getElapsed()) })
	}
}

// injectDowntime kills every gateway for [Plan.Downtime], during which people go on writing.
func (w *simulator) injectDowntime(random randomSource) {
	w.runLocked(func() {
		w.isDown, w.downUntil = true, w.getElapsed()+w.plan.Downtime
		w.appendTrace("every gateway is killed, for %v", w.plan.Downtime)
		for _, p := range w.gateways {
			w.CrashCount++
			p.kill()
		}
	})
	const stepCount = 20
	for range stepCount {
		time.Sleep(w.plan.Downtime / stepCount)
		w.performRandomAction(w.newRandomSource("step"))
	}
	request := w.findForwardedRequest()
	if request != nil {
		w.sendMessage(slack, newReply(request, ""), alice, messageContent{})
	}
	time.Sleep(random.drawDuration(time.Second))
	if w.plan.Deletion == Restore {
		w.restoreBackup()
	}
	w.runLocked(func() { w.isDown = false })
	w.activeFaults.Go(func() {
		random := w.newRandomSource("restart")
		for w.pickConnectedGateway(random) == nil {
			time.Sleep(random.drawDuration(50 * time.Millisecond))
		}
		if request != nil {
			// This arrives live, before the catch-up has read the reply that was missed.
			w.sendMessage(slack, newReply(request, ""), alice, messageContent{})
		}
		w.pressLastConfirmation()
	})
}

// findForwardedRequest returns the latest request that began a thread on slack and reached an agent, or nil.
func (w *simulator) findForwardedRequest() (request *checker.Message) {
	w.runLocked(func() {
		for _, m := range w.History.Messages {
			isForwarded := func(f *checker.Forward) bool { return slices.Contains(checker.FindMarkers(f.Text), m.Marker) }
			if m.Searchable && m.Mention && m.Topic == m.Marker && slices.ContainsFunc(w.History.Forwards, isForwarded) {
				request = m
			}
		}
	})
	return request
}

// pressLastConfirmation has its person press Confirm on the latest confirmation, which may have expired.
func (w *simulator) pressLastConfirmation() {
	for _, c := range slices.Backward(readLocked(w, &w.platformState.cards)) {
		if button := c.post.Buttons[0]; button.Action == chat.Confirm {
			w.pressButton(c, button, c.post.Destination.User)
			return
		}
	}
}

// waitForDowntimeEnd returns at once outside the downtime.
func (w *simulator) waitForDowntimeEnd() { time.Sleep(readLocked(w, &w.downUntil) - w.getElapsed()) }
