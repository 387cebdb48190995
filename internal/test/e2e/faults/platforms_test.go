//go:build linux

package faults

import (
	"net/http"
	"testing"
	"time"

	"github.com/roomgate/roomgate/testkit/discordtest"
	"github.com/roomgate/roomgate/testkit/slacktest"
	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/teamstest"
	"github.com/roomgate/roomgate/testkit/webtest"
)

// latency keeps calls in flight for long enough that a fault interrupts some.
const latency = 10 * time.Millisecond

// platformSpec describes a fake platform.
type platformSpec struct {
	name string
	// startPlatform starts a fake server that reports each of its steps to failpoint.
	startPlatform func(t *testing.T, failpoint *failpoint) surfacetest.Platform
	steps         []step
	// mayRepeatPrivatePosts reports that the platform cannot search private posts, so one with an
	// unknown outcome may be sent again.
	mayRepeatPrivatePosts bool
}

var (
	postSteps = []step{postLost, postLate, postApplied}

	slack     = platformSpec{name: "slack", startPlatform: startSlack(false), steps: append([]step{eventSent, ackLost, ackReceived}, postSteps...)}
	slackHTTP = platformSpec{name: "slack-http", startPlatform: startSlack(true), steps: []step{eventSent, ackReceived}}
	discord   = platformSpec{name: "discord", startPlatform: startDiscord, steps: append([]step{chatThreadLost, chatThreadApplied}, postSteps...)}
	teams     = platformSpec{name: "teams", startPlatform: startTeams, steps: postSteps, mayRepeatPrivatePosts: true}
	web       = platformSpec{name: "web", startPlatform: startWeb}

	platforms = []platformSpec{slack, slackHTTP, discord, teams, web}
	// combinedPlatforms are the platforms that one gateway serves at once.
	combinedPlatforms = []platformSpec{slack, discord, teams, web}
)

func startSlack(overHTTP bool) func(*testing.T, *failpoint) surfacetest.Platform {
	return func(t *testing.T, failpoint *failpoint) surfacetest.Platform {
		p := slacktest.NewPlatform(slacktest.Options{Latency: latency})
		p.OverHTTP = overHTTP
		t.Cleanup(p.Close)
		p.Server.SetHook(func(call slacktest.Call) {
			switch {
			case call.Method == slacktest.Event && call.After != overHTTP:
				failpoint.triggerAt(eventSent)
			case call.Method == slacktest.Ack && call.After:
				failpoint.triggerAt(ackReceived)
			case call.Method == slacktest.Ack && failpoint.triggerAt(ackLost):
				p.Server.InjectFault(slacktest.Fault{Method: slacktest.Ack})
			case call.Method == "chat.postMessage" && call.After:
				failpoint.triggerAt(postApplied)
			case call.Method == "chat.postMessage":
				failpoint.interceptCall(postLost, postLate)
			}
		})
		return p
	}
}

func startDiscord(t *testing.T, failpoint *failpoint) surfacetest.Platform {
	p := discordtest.NewPlatform(discordtest.Options{
		Latency: latency,
		Before: func(call *discordtest.Call) *discordtest.Fault {
			if call.Route == discordtest.RoutePost {
				failpoint.interceptCall(postLost, postLate)
			} else if call.Route == discordtest.RouteStartThread && failpoint.triggerAt(chatThreadLost) {
				panic(http.ErrAbortHandler)
			}
			return nil
		},
		After: func(call *discordtest.Call) {
			switch call.Route {
			case discordtest.RoutePost:
				failpoint.triggerAt(postApplied)
			case discordtest.RouteStartThread:
				failpoint.triggerAt(chatThreadApplied)
			}
		},
	})
	t.Cleanup(p.Close)
	return p
}

func startTeams(t *testing.T, failpoint *failpoint) surfacetest.Platform {
	newPostHook := func(action func()) func(teamstest.Call) *teamstest.Reply {
		return func(call teamstest.Call) *teamstest.Reply {
			// Typing indicators use the same call.
			if call.Name == "send" && answerPattern.Match(call.Body) {
				action()
			}
			return nil
		}
	}
	p := teamstest.New(teamstest.Options{
		Latency: latency,
		Before:  newPostHook(func() { failpoint.interceptCall(postLost, postLate) }),
		After:   newPostHook(func() { failpoint.triggerAt(postApplied) }),
	})
	t.Cleanup(p.Close)
	return p
}

func startWeb(t *testing.T, _ *failpoint) surfacetest.Platform {
	p := webtest.New()
	t.Cleanup(p.Close)
	return p
}
