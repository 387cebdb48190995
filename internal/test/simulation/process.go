package simulation

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// process is one run of one gateway. Once it has crashed, nothing that its engine does has any effect.
type process struct {
	*simulator
	name         string
	engine       *conversation.Engine
	agentBackend *simulatedBackend
	apps         map[string]chat.Surface
	// alive ends with a crash; running, also with a request to stop.
	alive, running context.Context
	kill, stop     context.CancelFunc

	// The simulator's lock guards the rest.
	connected bool
	// It is frozen before frozenUntil, and can't reach the database before disconnectedUntil.
	frozenUntil, disconnectedUntil time.Duration
	// notifications is nil while it does not listen.
	notifications chan storage.Notification
}

// superviseGateway restarts a gateway whenever it ends.
func (w *simulator) superviseGateway(slot int) {
	for incarnation := 1; ; incarnation++ {
		name := fmt.Sprintf("%c%d", 'A'+slot, incarnation)
		random := w.newRandomSource(name)
		if !retry.Sleep(w.runCtx, random.drawDuration(pickItem(random, 300*time.Millisecond, 6*time.Second))) {
			return
		}
		for readLocked(w, &w.isDown) {
			w.waitForDowntimeEnd()
			time.Sleep(random.drawDuration(3 * time.Second))
		}
		p := w.newProcess(name)
		w.runLocked(func() {
			w.gateways[slot] = p
			p.engine.Configure(p.buildSetup())
		})
		p.runEngine()
	}
}

func (w *simulator) newProcess(name string) *process {
	p := &process{simulator: w, name: name}
	p.alive, p.kill = context.WithCancel(w.runCtx)
	p.running, p.stop = context.WithCancel(p.alive)
	p.agentBackend = &simulatedBackend{process: p}
	p.apps = map[string]chat.Surface{slack: historyApp{&app{p, slack}}, teams: &app{p, teams}}
	p.engine = conversation.New(conversation.Options{Store: &database{Store: w.store, process: p}, Log: slog.New(slog.NewTextHandler(logSink{p}, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return attr
		},
	}))})
	w.appendTraceWithLock("%s starts", name)
	return p
}

func (p *process) runEngine() {
	if p.engine.Start(p.alive) == nil {
		p.connectApps()
		<-p.running.Done()
	}
	p.runLocked(func() { p.connected = false })
	if p.alive.Err() == nil {
		p.engine.Stop()
	} else {
		p.actors.Go(p.engine.Stop)
	}
	p.kill()
	p.runLocked(func() {
		p.appendTrace("%s ends", p.name)
		for _, token := range p.History.Leases {
			if token.Process == p.name && token.Until == checker.Never {
				token.Until = p.getElapsed()
			}
		}
	})
}

func (p *process) connectApps() {
	p.engine.MarkConnected(slack)
	p.engine.MarkConnected(teams)
	p.runLocked(func() { p.connected = p.running.Err() == nil })
}

// passCrashPoint is called before and after every commit and network call.
func (p *process) passCrashPoint(random randomSource, where string) {
	isCrashDrawn := random.drawBool(p.plan.CrashRate)
	p.runLocked(func() {
		if !p.faultsEnabled || p.alive.Err() != nil {
			return
		}
		if p.CrashPointCount++; isCrashDrawn || p.CrashPointCount == p.plan.CrashAt {
			p.CrashCount++
			p.appendTrace("%s crashes %s", p.name, where)
			p.kill()
		}
	})
}

// freezeProcess needs the simulator's lock.
func (p *process) freezeProcess(length time.Duration) {
	p.frozenUntil = max(p.frozenUntil, p.getElapsed()+length)
	p.History.Freezes = append(p.History.Freezes, checker.Freeze{Process: p.name, From: p.getElapsed(), Until: p.frozenUntil})
}

// waitUntilUnfrozen blocks during a freeze, and reports whether there was one. Each caller resumes at a different instant.
func (p *process) waitUntilUnfrozen(random randomSource) (froze bool) {
	stagger := random.drawDuration(time.Millisecond)
	for p.getElapsed() < readLocked(p.simulator, &p.frozenUntil) && retry.Sleep(p.alive, readLocked(p.simulator, &p.frozenUntil)-p.getElapsed()+stagger) {
		froze = true
	}
	return froze
}

// pickConnectedGateway returns a process that takes events, or nil.
func (w *simulator) pickConnectedGateway(random randomSource) (p *process) {
	first := random.IntN(len(w.gateways))
	w.runLocked(func() {
		for i := range w.gateways {
			if each := w.gateways[(first+i)%len(w.gateways)]; p == nil && each != nil && each.connected && each.alive.Err() == nil {
				p = each
			}
		}
	})
	return p
}

// sendToGateway hands an event to some gateway, as a platform does, and reports whether it was acknowledged.
func (w *simulator) sendToGateway(random randomSource, event func(context.Context, *conversation.Engine) error) bool {
	p := w.pickConnectedGateway(random)
	if p == nil {
		return false
	}
	p.waitUntilUnfrozen(random)
	return p.alive.Err() == nil && event(p.alive, p.engine) == nil && p.alive.Err() == nil
}

var idPattern = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f-]{27}`)

type logSink struct{ *process }

func (s logSink) Write(line []byte) (int, error) {
	s.runLocked(func() {
		text := strings.TrimSpace(string(line))
		if strings.Contains(text, "panic=") && !strings.Contains(text, injectedPanic) {
			s.History.Backlog = append(s.History.Backlog, text)
		}
		if s.alive.Err() == nil {
			s.History.ReadEvents = append(s.History.ReadEvents, &checker.ReadEvent{At: s.getElapsed(), Where: "the log", Text: text})
			// A stack has addresses, which differ between runs.
			withoutStack, _, _ := strings.Cut(text, " stack=")
			s.appendTrace("%s logs %s", s.name, idPattern.ReplaceAllString(withoutStack, "ID"))
		}
	})
	return len(line), nil
}
