package gateway

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/discord"
	"github.com/roomgate/roomgate/surfaces/slack"
	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/surfaces/web"
)

// ListKinds returns the built-in app kinds and extra. An extra kind replaces a built-in kind of the same type.
func ListKinds(extra ...surfaces.Kind) []surfaces.Kind {
	builtIn := []surfaces.Kind{slack.Kind, discord.Kind, teams.Kind, web.Kind}
	return append(slices.DeleteFunc(builtIn, func(kind surfaces.Kind) bool {
		return slices.ContainsFunc(extra, func(other surfaces.Kind) bool { return other.Type == kind.Type })
	}), extra...)
}

// appIdentity holds the inputs to an app's Open. A reload reuses an app whose identity is unchanged.
type appIdentity struct {
	name      string
	settings  [32]byte
	team      string
	publicURL string
}

// app is a [surfaces.App] and the state of its connection.
type app struct {
	surfaces.App
	appIdentity
	gateway *Gateway
	cancel  context.CancelFunc
	done    chan struct{}
	// hasFailed is set once Run has returned an error.
	isConnected, hasFailed atomic.Bool
}

func (g *Gateway) getOrOpenApp(id appIdentity, entry config.App, previous *runtimeConfig) (*app, error) {
	for _, running := range previous.apps {
		if running.appIdentity == id && !running.hasFailed.Load() {
			return running, nil
		}
	}
	a := &app{appIdentity: id, gateway: g, done: make(chan struct{})}
	var err error
	a.App, err = entry.Settings.Open(surfaces.Env{
		Name: id.name, Team: id.team, PublicURL: id.publicURL, Log: g.log.With("app", id.name),
		Engine: appEngine{g.engine, a}, Views: g.engine, Values: g.store, Transport: g.options.Transport,
	})
	return a, err
}

// startApp runs the app in a goroutine. Its failure does not stop other apps.
func (a *app) startApp() {
	var ctx context.Context
	ctx, a.cancel = context.WithCancel(context.Background())
	a.reportDisconnected()
	go func() {
		defer close(a.done)
		err := a.Run(ctx)
		if a.isConnected.Swap(false) {
			a.gateway.engine.MarkDisconnected(a.name)
		}
		if err == nil || ctx.Err() != nil {
			return
		}
		a.hasFailed.Store(true)
		a.setError("stopped until the next reload: "+a.gateway.logs.redactSecrets(err.Error()), 0)
		a.gateway.log.Error("app stopped: fix the cause, then save the config or send SIGHUP", "app", a.name, "error", err)
		if !slices.ContainsFunc(a.gateway.current.Load().apps, func(other *app) bool { return !other.hasFailed.Load() }) {
			a.gateway.reportFailure(errors.New(a.gateway.logs.redactSecrets(a.name + ": " + err.Error())))
		}
	}()
}

// setError sets what `roomgate status` reports about the app. An empty reason clears it.
func (a *app) setError(reason string, gracePeriod time.Duration) {
	a.gateway.processErrors.setError("app "+a.name, reason, gracePeriod)
}

func (a *app) reportDisconnected() {
	a.setError("not connected to its platform: see the log", reconnectGracePeriod)
}

func stopApps(apps []*app) {
	for _, app := range apps {
		app.cancel()
	}
	for _, app := range apps {
		<-app.done
		app.setError("", 0)
	}
}

// appEngine records an app's connection state and forwards it to the engine.
type appEngine struct {
	surfaces.Engine
	app *app
}

func (e appEngine) MarkConnected(name string) {
	e.Engine.MarkConnected(name)
	e.app.isConnected.Store(true)
	e.app.setError("", 0)
	e.app.gateway.log.Info("connected", "app", name)
	e.app.gateway.updateReadiness()
}

func (e appEngine) MarkDisconnected(name string) {
	e.app.isConnected.Store(false)
	e.app.reportDisconnected()
	e.Engine.MarkDisconnected(name)
}

func (g *Gateway) updateReadiness() {
	if len(g.listDisconnectedApps()) == 0 && !g.haveAppsConnected.Swap(true) {
		g.log.Info("ready")
	}
}

func (g *Gateway) listDisconnectedApps() (names []string) {
	for _, app := range g.current.Load().apps {
		if !app.isConnected.Load() {
			names = append(names, app.name)
		}
	}
	return names
}
