package gateway

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

// runtimeConfig holds the objects built from one config. It is immutable; a reload replaces it.
type runtimeConfig struct {
	config *config.Config
	setup  conversation.Setup
	apps   []*app
	// agents is keyed by Jaibber key.
	agents map[string]*roomAgent
	page   signInPage
	routes *http.ServeMux
}

// signInPage is an app that people sign in to by link.
type signInPage interface {
	SignInLink(ctx context.Context, account identity.Account) (string, error)
}

// applyConfig activates cfg, reusing unchanged apps and room agents. It does not start or stop apps, and has
// no effect if it fails.
func (g *Gateway) applyConfig(cfg *config.Config) error {
	previous := g.current.Load()
	next := &runtimeConfig{config: cfg, agents: map[string]*roomAgent{}}
	setup := conversation.Setup{Policy: cfg.Policy, Retention: cfg.Retention, Surfaces: map[string]chat.Surface{}}
	for _, entry := range cfg.Apps {
		app, err := g.getOrOpenApp(appIdentity{entry.Name, entry.Fingerprint, cfg.Team, cmp.Or(cfg.PublicURL, g.url)}, entry, previous)
		if err != nil {
			return fmt.Errorf("surfaces.%s: %w", entry.Name, err)
		}
		next.apps = append(next.apps, app)
		if surface, isSurface := app.App.(chat.Surface); entry.Kind.IsPull {
			setup.PullApps = append(setup.PullApps, entry.Name)
		} else if isSurface {
			setup.Surfaces[entry.Name] = surface
		} else {
			return fmt.Errorf("surfaces.%s: the app of type %q does not implement chat.Surface", entry.Name, entry.Kind.Type)
		}
		if page, ok := app.App.(signInPage); ok && next.page == nil {
			next.page = page
			setup.SignInLink = func(account identity.Account) (string, error) {
				ctx, cancel := context.WithTimeout(context.Background(), chat.CallTimeout)
				defer cancel()
				return page.SignInLink(ctx, account)
			}
		}
	}
	for _, roomConfig := range cfg.Rooms {
		room := conversation.Room{Name: roomConfig.Name, Agents: roomConfig.Agents, Surfaces: roomConfig.Surfaces, Backend: g.options.Backend}
		if room.Backend == nil {
			room.Backend = g.getOrCreateAgent(roomConfig.Key, next, previous)
		}
		if roomConfig.HireKey != "" {
			room.Marketplace = g.getOrCreateAgent(roomConfig.HireKey, next, previous)
		}
		setup.Rooms = append(setup.Rooms, room)
	}
	var err error
	if next.routes, err = g.buildRoutes(next); err != nil {
		return err
	}
	next.setup = setup
	g.engine.Configure(setup)
	g.current.Store(next)
	return nil
}

// ReloadConfig activates cfg without losing messages. Apps with unchanged settings keep their connections. On
// error, the previous config stays active.
func (g *Gateway) ReloadConfig(cfg *config.Config) error {
	g.reloadMu.Lock()
	defer g.reloadMu.Unlock()
	if !g.isServing.Load() {
		return g.CheckReadiness()
	}
	previous := g.current.Load()
	g.logs.addSecrets(cfg.Secrets)
	if err := g.applyConfig(cfg); err != nil {
		return err
	}
	g.logs.level.Set(cfg.LogLevel)
	next := g.current.Load()
	stopApps(subtractApps(previous.apps, next.apps))
	for _, app := range subtractApps(next.apps, previous.apps) {
		app.startApp()
	}
	previous.closeAgents(next.agents)
	g.updateReadiness()
	// The other keys are applied regardless, so that removing a member does not require a restart.
	for key, changed := range map[string]bool{
		"listen":         cfg.Listen != g.initialConfig.Listen,
		"metrics.listen": cfg.MetricsListen != g.initialConfig.MetricsListen,
		"database":       cfg.Database != g.initialConfig.Database,
		"log.format":     cfg.LogJSON != g.initialConfig.LogJSON,
	} {
		if changed {
			g.log.Warn("this key takes effect at the next restart", "key", key)
		}
	}
	g.log.Info("config reloaded", "rooms", len(cfg.Rooms))
	return nil
}

// applyBlocks adds the blocks in source to the active config, and reports whether source is valid YAML.
func (g *Gateway) applyBlocks(source config.Source) bool {
	g.reloadMu.Lock()
	defer g.reloadMu.Unlock()
	next := *g.current.Load()
	updated, isValidYAML := next.config.ApplyBlocks(source)
	if isValidYAML && !maps.EqualFunc(updated.Policy.People, next.config.Policy.People, func(a, b identity.PersonConfig) bool { return reflect.DeepEqual(a, b) }) {
		next.config, next.setup.Policy = updated, updated.Policy
		g.engine.Configure(next.setup)
		g.current.Store(&next)
		g.log.Warn("applied the blocks from a config that failed to reload")
	}
	return isValidYAML
}

func subtractApps(apps, others []*app) []*app {
	return slices.DeleteFunc(slices.Clone(apps), func(a *app) bool { return slices.Contains(others, a) })
}
