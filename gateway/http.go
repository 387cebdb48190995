package gateway

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/roomgate/roomgate/surfaces"
)

// Limits for every request. An app may set lower ones, and WebSockets have separate limits.
const (
	maxConnections = 20_000
	maxHeaderBytes = 64 << 10
	maxBodyBytes   = 8 << 20
	headerTimeout  = 10 * time.Second
	readTimeout    = 30 * time.Second
	writeTimeout   = time.Minute
	idleTimeout    = 2 * time.Minute
)

const (
	webhookPath  = "/jaibber/webhook"
	metricsRoute = "GET /metrics"
)

// ServeHTTP serves the health checks and the routes of the active config's apps.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength > maxBodyBytes {
		http.Error(w, fmt.Sprintf("the body is larger than %d MiB", maxBodyBytes>>20), http.StatusRequestEntityTooLarge)
		return
	}
	http.MaxBytesHandler(g.current.Load().routes, maxBodyBytes).ServeHTTP(w, r)
}

// startServer serves handler on listener until Close.
func (g *Gateway) startServer(listener net.Listener, handler http.Handler) {
	server := &http.Server{
		Handler:           handler,
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
	}
	g.servers = append(g.servers, server)
	go func() {
		if err := server.Serve(limitConnections(listener.(*net.TCPListener), maxConnections, g.log)); !errors.Is(err, http.ErrServerClosed) {
			g.reportFailure(err)
		}
	}()
}

func (g *Gateway) buildRoutes(next *runtimeConfig) (mux *http.ServeMux, err error) {
	// ServeMux panics on a route conflict, which must not terminate the process during a reload.
	defer func() {
		if conflict := recover(); conflict != nil {
			err = fmt.Errorf("an app's routes conflict: %v", conflict)
		}
	}()
	mux = http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := g.CheckReadiness(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ready")
	})
	if token := next.config.MetricsToken; token != "" && g.initialConfig.MetricsListen == "" {
		mux.Handle(metricsRoute, g.metrics.newHandler(token))
	} else {
		mux.HandleFunc(metricsRoute, func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "/metrics is not served on this address: see metrics.listen and metrics.token", http.StatusNotFound)
		})
	}
	if webhook := next.getWebhookHandler(); webhook != nil {
		mux.Handle("POST "+webhookPath, webhook)
	}
	for _, app := range next.apps {
		if router, ok := app.App.(surfaces.Router); ok {
			router.RegisterRoutes(mux)
		}
	}
	return mux, nil
}
