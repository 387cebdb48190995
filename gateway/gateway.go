// Package gateway builds the store, the engine, the agent back ends and the apps from a config, and runs them.
// Package cli provides the command line.
package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/chanutil"
	"github.com/roomgate/roomgate/store"
)

// shutdownTimeout limits how long Close waits for active HTTP requests.
const shutdownTimeout = 5 * time.Second

// addressKey stores the URL of a gateway on an ephemeral port, for CLI commands.
const addressKey = "gateway/address"

// Options holds the settings that are not in the config.
type Options struct {
	// Log is standard error if nil.
	Log io.Writer
	// Transport, if not nil, carries every request of the apps and the agent back ends.
	Transport http.RoundTripper
	// NoListener makes [Start] ignore `listen` and `metrics.listen`. The caller serves the Gateway,
	// which is an [http.Handler], and sets `public_url` to that server's address.
	NoListener bool
	// NoNotifications makes the gateway ignore other processes on its database. Set it in a
	// [testing/synctest] bubble, whose clock does not advance while a goroutine waits on a file or socket.
	NoNotifications bool
	// Backend, if not nil, replaces the agent back end of every room.
	Backend agent.Backend
}

// Gateway is one gateway process.
type Gateway struct {
	options       Options
	logs          *redactingLog
	log           *slog.Logger
	store         *monitoredStore
	engine        *conversation.Engine
	metrics       *metrics
	processErrors *processErrors
	// stopPublishing ends the goroutine that stores processErrors, and waits for it.
	stopPublishing func()
	// initialConfig holds the settings that take effect only at start.
	initialConfig *config.Config
	url           string
	servers       []*http.Server

	// reloadMu serializes reloads and Close.
	reloadMu  sync.Mutex
	current   atomic.Pointer[runtimeConfig]
	isServing atomic.Bool
	// haveAppsConnected is set once every app has connected. It is never cleared, so that one platform's
	// outage does not remove every process from a load balancer.
	haveAppsConnected atomic.Bool
	failures          chan error
}

// Start runs a gateway until [Gateway.Close]. It returns once the gateway is listening; apps connect in the
// background. ctx limits only the startup.
func Start(ctx context.Context, cfg *config.Config, options Options) (*Gateway, error) {
	return openGateway(ctx, cfg, options, store.Options{Gateway: true}, (*Gateway).listenAndStart)
}

func (g *Gateway) listenAndStart(ctx context.Context) (err error) {
	if g.options.NoListener {
		return g.startServices(ctx)
	}
	var listener, metricsListener net.Listener
	defer func() {
		for _, opened := range []net.Listener{listener, metricsListener} {
			if err != nil && opened != nil {
				_ = opened.Close()
			}
		}
	}()
	if listener, err = net.Listen("tcp", g.initialConfig.Listen); err != nil {
		return fmt.Errorf("%w: stop the process that uses that address, or change `listen`", err)
	}
	if address := g.initialConfig.MetricsListen; address != "" {
		if metricsListener, err = net.Listen("tcp", address); err != nil {
			return fmt.Errorf("%w: stop the process that uses that address, or change `metrics.listen`", err)
		}
	}
	host, _, _ := net.SplitHostPort(g.initialConfig.Listen)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	g.url = formatLocalURL(net.JoinHostPort(host, port))
	if g.hasEphemeralPort() {
		if err := g.store.UpdateValue(ctx, addressKey, 0, func([]byte) ([]byte, error) { return []byte(g.url), nil }); err != nil {
			return fmt.Errorf("database: %w", err)
		}
	}
	if err := g.startServices(ctx); err != nil {
		return err
	}
	g.startServer(listener, g)
	if metricsListener != nil {
		g.metrics.startServer(metricsListener)
	}
	return nil
}

// Open returns a gateway that takes no leases and serves no requests, for queries and admin operations. Other
// gateways may be running on the same database.
func Open(ctx context.Context, cfg *config.Config, options Options) (*Gateway, error) {
	return openGateway(ctx, cfg, options, store.Options{}, (*Gateway).loadEngine)
}

func openGateway(ctx context.Context, cfg *config.Config, options Options, storeOptions store.Options, initialize func(*Gateway, context.Context) error) (*Gateway, error) {
	g := &Gateway{logs: newRedactingLog(cmp.Or[io.Writer](options.Log, os.Stderr), cfg), options: options, initialConfig: cfg, failures: make(chan error, 1)}
	g.log, g.url = g.logs.logger, formatLocalURL(cfg.Listen)
	storeOptions.BeforeUpgrade = func(storedFormat, newFormat int64) error {
		// A migration can't be undone, so no query or admin command starts one.
		if !storeOptions.Gateway {
			return fmt.Errorf("it has format %d, and this version needs format %d: stop every older gateway, take a backup, then run `roomgate serve` to upgrade it", storedFormat, newFormat)
		}
		g.log.Warn("upgrading the database; older versions will refuse it", "from_format", storedFormat, "to_format", newFormat)
		return nil
	}
	database, err := store.Open(ctx, cfg.Database, storeOptions)
	if err != nil {
		// A driver's error may quote the URL.
		return nil, errors.New(g.logs.redactSecrets(err.Error()))
	}
	g.store = &monitoredStore{Store: database, ignoresNotifications: options.NoNotifications}
	g.engine = conversation.New(conversation.Options{Store: g.store, Log: g.log})
	g.metrics, g.processErrors = newMetrics(g), newProcessErrors()
	g.current.Store(&runtimeConfig{})
	if err := initialize(g, ctx); err != nil {
		return nil, errors.Join(err, g.store.Close())
	}
	return g, nil
}

func (g *Gateway) startServices(ctx context.Context) error {
	if err := g.applyConfig(g.initialConfig); err != nil {
		return err
	}
	if err := g.engine.Start(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	publishCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var publisher sync.WaitGroup
	publisher.Go(func() { g.processErrors.publishErrors(publishCtx, g.store) })
	g.stopPublishing = func() {
		cancel()
		publisher.Wait()
	}
	g.isServing.Store(true)
	g.log.Info("listening", "url", g.url, "team", g.initialConfig.Team, "rooms", len(g.initialConfig.Rooms), "version", GetVersion())
	for _, app := range g.current.Load().apps {
		app.startApp()
	}
	return nil
}

func (g *Gateway) loadEngine(ctx context.Context) error {
	if g.hasEphemeralPort() {
		address, err := g.store.GetValue(ctx, addressKey)
		if err != nil {
			return fmt.Errorf("database: %w", err)
		}
		g.url = cmp.Or(string(address), g.url)
	}
	if err := g.applyConfig(g.initialConfig); err != nil {
		return err
	}
	return g.engine.Load(ctx)
}

func (g *Gateway) hasEphemeralPort() bool { return strings.HasSuffix(g.initialConfig.Listen, ":0") }

func formatLocalURL(address string) string {
	host, port, _ := net.SplitHostPort(address)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port)
}

// GetURL returns the listen address as a URL for clients on this host.
func (g *Gateway) GetURL() string { return g.url }

// GetConfig returns the active config.
func (g *Gateway) GetConfig() *config.Config { return g.current.Load().config }

// GetEngine returns the engine, for status, audit, retry and forget operations.
func (g *Gateway) GetEngine() *conversation.Engine { return g.engine }

// GetKeyValueStore returns the store that holds the apps' own data.
func (g *Gateway) GetKeyValueStore() storage.KeyValueStore { return g.store }

// CreateSignInLink returns a single-use link that signs account in to the web page.
func (g *Gateway) CreateSignInLink(ctx context.Context, account identity.Account) (string, error) {
	page := g.current.Load().page
	if page == nil {
		return "", errors.New("there is no web page to sign in to: add `web: {}` under surfaces")
	}
	return page.SignInLink(ctx, account)
}

// CheckReadiness returns an error if the gateway should not receive traffic.
func (g *Gateway) CheckReadiness() error {
	if !g.isServing.Load() {
		return errors.New("not serving")
	}
	if !g.haveAppsConnected.Load() {
		return fmt.Errorf("%s has not connected: see the log", strings.Join(g.listDisconnectedApps(), ", "))
	}
	if err := g.engine.CheckReadiness(); err != nil {
		// The engine logs the cause. It can contain host names, and /readyz is unauthenticated.
		return errors.New("the engine is not ready: see the log")
	}
	if g.store.checkWritable() != nil {
		return errors.New("the database rejects writes: see the log")
	}
	return nil
}

// GetFailureChannel returns a channel that receives a fatal error. The caller should then call Close.
func (g *Gateway) GetFailureChannel() <-chan error { return g.failures }

func (g *Gateway) reportFailure(err error) {
	chanutil.TrySend(g.failures, err)
}

// Close stops accepting events, waits for active work and releases the leases.
func (g *Gateway) Close() error {
	g.reloadMu.Lock()
	defer g.reloadMu.Unlock()
	if g.isServing.Swap(false) {
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		for _, server := range g.servers {
			if server.Shutdown(ctx) != nil {
				_ = server.Close()
			}
		}
		g.stopPublishing()
		stopApps(g.current.Load().apps)
		g.engine.Stop()
		g.log.Info("stopped")
	}
	g.current.Load().closeAgents(nil)
	return g.store.Close()
}
