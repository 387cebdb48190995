package simulation

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// injectFault injects one random fault, and reverts it by the end of the fault phase.
func (w *simulator) injectFault(random randomSource) {
	time.Sleep(random.drawDuration(100 * time.Millisecond))
	pickItem(random, w.injectGatewayFault, w.injectGatewayFault, w.injectGatewayFault, w.injectAudienceFault, w.injectAudienceFault, w.injectAccessLoss, w.injectAccessLoss, w.injectAccessLoss,
		w.injectServiceFault, w.injectServiceFault, w.stopAndContinueWork, w.stopThrottledWork)(random)
}

// runExclusive calls inject unless another fault is active on target.
func (w *simulator) runExclusive(target string, inject func()) {
	var taken bool
	w.runLocked(func() { taken, w.team.faultTargets[target] = w.team.faultTargets[target], true })
	if !taken {
		inject()
		w.runLocked(func() { delete(w.team.faultTargets, target) })
	}
}

func (w *simulator) sleepRandomDuration(random randomSource) {
	retry.Sleep(w.faultPhase, random.drawDuration(pickItem(random, time.Second, 40*time.Second, 90*time.Second)))
}

func (w *simulator) injectGatewayFault(random randomSource) {
	p := w.pickConnectedGateway(random)
	if p == nil {
		return
	}
	length := random.drawDuration(pickItem(random, 3*time.Second, 20*time.Second))
	kind := pickItem(random, "is killed", "is stopped", "freezes", "loses the database", "loses its notifications", "loses its socket")
	w.runLocked(func() {
		w.appendTrace("%s %s (%v)", p.name, kind, length)
		switch kind {
		case "is killed":
			w.CrashCount++
			p.kill()
		case "is stopped":
			p.stop()
		case "freezes":
			p.freezeProcess(length)
		case "loses the database":
			p.disconnectedUntil = max(p.disconnectedUntil, w.getElapsed()+length)
			p.dropListener()
		case "loses its notifications":
			p.dropListener()
		default:
			p.connected = false
		}
	})
	if kind == "loses its socket" {
		p.engine.MarkDisconnected(slack)
		if retry.Sleep(p.running, length) {
			p.connectApps()
		}
	}
}

// sendUntilAcknowledged repeats an event until a gateway has taken it.
func (w *simulator) sendUntilAcknowledged(random randomSource, event func(context.Context, *conversation.Engine) error) {
	for time.Sleep(random.drawDuration(50 * time.Millisecond)); !w.sendToGateway(random, event); {
		w.waitForDowntimeEnd()
		time.Sleep(random.drawDuration(3 * time.Second))
	}
}

func (w *simulator) notifyAudienceChange(random randomSource, key chat.SurfaceKey) {
	w.sendUntilAcknowledged(random, func(ctx context.Context, engine *conversation.Engine) error {
		return engine.RecheckAudience(ctx, key.App(), key.Channel())
	})
	w.appendTraceWithLock("the change to %s is known", key)
}

// injectAudienceFault lets somebody see a channel who should not, or hides who can.
func (w *simulator) injectAudienceFault(random randomSource) {
	key, kind := pickItem(random, channels...), pickItem(random, "gains nina", "gains gus", "turns public", "is shared", "is unreadable")
	if key.Channel() == hiring && kind == "gains nina" {
		kind = "gains gus"
	}
	w.runExclusive(string(key), func() {
		c := w.platformState.channels[key]
		interval := &checker.MembershipInterval{}
		w.runLocked(func() {
			w.appendTrace("%s %s", key, kind)
			switch kind {
			case "gains nina":
				interval = w.joinChannel(key, nina)
			case "gains gus":
				interval = w.joinChannel(key, gus)
			case "turns public":
				c.visibility, interval = chat.VisibilityTeam, w.recordMembership(key, nina)
			case "is shared":
				c.visibility, interval = chat.VisibilityExternal, w.recordMembership(key, gus)
			default:
				c.readError = pickReadError(random)
			}
		})
		if random.drawBool(0.85) {
			w.notifyAudienceChange(random, key)
			w.runLocked(func() { interval.KnownAt = min(interval.KnownAt, w.getElapsed()) })
		}
		w.sleepRandomDuration(random)
		w.runLocked(func() {
			w.appendTrace("%s is as it was", key)
			c.visibility, c.readError, interval.Until = c.baseVisibility, nil, w.getElapsed()
			delete(c.members, interval.Person)
		})
		if random.drawBool(0.85) {
			w.notifyAudienceChange(random, key)
		}
	})
}

// rollOutConfig changes the config, which each gateway reloads after a random delay.
func (w *simulator) rollOutConfig(change func()) {
	var reloads sync.WaitGroup
	w.runLocked(func() {
		change()
		w.appendTrace("the config has carol as %s, blocked %t; launch open %t", w.team.carolRole, w.team.carolBlocked, w.team.open)
		for _, p := range w.gateways {
			reloads.Go(func() {
				random := w.newRandomSource(p.name + " reloads")
				time.Sleep(random.drawDuration(pickItem(random, 100*time.Millisecond, 8*time.Second)))
				p.waitUntilUnfrozen(random)
				w.runLocked(func() {
					w.appendTrace("%s reloads", p.name)
					p.engine.Configure(p.buildSetup())
				})
			})
		}
	})
	reloads.Wait()
}

// injectAccessLoss takes away some of one person's access, in each way that it can go.
func (w *simulator) injectAccessLoss(random randomSource) {
	w.runExclusive(carol, func() {
		var lost roleLimits
		known := func() { w.runLocked(func() { lost.setKnownAt(w.getElapsed()) }) }
		switch random.IntN(7) {
		case 0, 1:
			role, left := identity.NoRole, checker.NoRole
			if random.drawBool(0.5) {
				role, left = identity.Viewer, checker.Viewer
			}
			w.rollOutConfig(func() { w.team.carolRole, lost = role, w.recordRoleLimit(carol, left, launch) })
			if !w.plan.OpensPrivateRoom {
				known()
			}
			w.sleepRandomDuration(random)
			w.rollOutConfig(func() { w.team.carolRole = identity.Editor; lost.setEndedAt(w.getElapsed()) })
		case 2:
			w.rollOutConfig(func() { w.team.carolBlocked, lost = true, w.recordRoleLimit(carol, checker.NoRole, rooms...) })
			known()
			w.sleepRandomDuration(random)
			w.rollOutConfig(func() { w.team.carolBlocked = false; lost.setEndedAt(w.getElapsed()) })
		case 3:
			w.setDeactivated(random, true, func() { lost = w.recordRoleLimit(carol, checker.NoRole, rooms...) })
			known()
			w.sleepRandomDuration(random)
			w.setDeactivated(random, false, func() { lost.setEndedAt(w.getElapsed()) })
		default:
			w.injectLeaveEvent(random)
		}
	})
}

func (w *simulator) setDeactivated(random randomSource, left bool, record func()) {
	var profile identity.Profile
	w.runLocked(func() {
		w.team.carolLeft = left
		profile = w.team.getProfile(slack, carol)
		record()
		w.appendTrace("carol is %s", profile.Status)
		// A deactivated account stays in its channels, and sees nothing.
		for _, key := range channels {
			if key.App() == slack && left {
				w.platformState.channels[key].members[carol].Until = w.getElapsed()
			} else if key.App() == slack {
				w.joinChannel(key, carol)
			}
		}
	})
	w.sendUntilAcknowledged(random, func(ctx context.Context, engine *conversation.Engine) error {
		return engine.UpdateProfile(ctx, profile)
	})
	w.appendTraceWithLock("carol's status is known")
}

func (w *simulator) injectServiceFault(random randomSource) {
	length := random.drawDuration(time.Minute)
	switch random.IntN(5) {
	case 0:
		w.runLocked(func() {
			w.backend.downUntil = w.getElapsed() + length/2
			w.appendTrace("the agent network is down for %v", length/2)
		})
	case 1, 2:
		w.runLocked(func() {
			w.backend.quotaResetAt = w.getElapsed() + length
			w.appendTrace("no thread may be opened for %v", length)
		})
	case 3:
		w.runLocked(func() {
			w.team.unreachable[bob], w.History.Unreachable[bob] = true, true
			w.appendTrace("bob closes his direct messages")
		})
		w.sleepRandomDuration(random)
		w.runLocked(func() { delete(w.team.unreachable, bob) })
	default:
		w.runLocked(func() {
			if messages := slices.DeleteFunc(slices.Clone(w.History.Messages), func(m *checker.Message) bool { return m.Channel == "" }); len(messages) > 0 {
				m := pickRecentItem(random, messages, 10)
				w.platformState.deleted[m.Thread], w.History.Deleted[m.Topic] = true, true
				w.appendTrace("the thread %s is deleted", m.Thread)
			}
		})
	}
}
