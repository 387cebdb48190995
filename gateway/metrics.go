package gateway

import (
	"context"
	"crypto/subtle"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/roomgate/roomgate/conversation/feed"
)

const (
	// statusTTL limits the database load from frequent scrapes.
	statusTTL     = 5 * time.Second
	statusTimeout = 3 * time.Second
)

// metrics is a Prometheus collector. It exports only totals: no series names a room or a person.
type metrics struct {
	gateway         *Gateway
	scrapeHandler   http.Handler
	hasReloadFailed atomic.Bool

	mu       sync.Mutex
	readAt   time.Time
	status   feed.Status
	statusOK bool
}

func newMetrics(g *Gateway) *metrics {
	m := &metrics{gateway: g}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.scrapeHandler = promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8, DisableCompression: true})
	return m
}

func (m *metrics) newHandler(token string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) != 1 {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send metrics.token as a bearer token", http.StatusUnauthorized)
			return
		}
		m.scrapeHandler.ServeHTTP(w, r)
	})
}

// startServer serves only /metrics on listener, with the active config's token.
func (m *metrics) startServer(listener net.Listener) {
	g, mux := m.gateway, http.NewServeMux()
	mux.HandleFunc(metricsRoute, func(w http.ResponseWriter, r *http.Request) { m.newHandler(g.GetConfig().MetricsToken).ServeHTTP(w, r) })
	g.startServer(listener, mux)
	g.log.Info("serving metrics", "address", formatLocalURL(listener.Addr().String())+"/metrics")
}

// Describe makes this an unchecked collector, because the engine defines the counter names.
func (*metrics) Describe(chan<- *prometheus.Desc) {}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	addGauge := func(name, help string, value int, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("roomgate_"+name, help, nil, labels), prometheus.GaugeValue, float64(value))
	}
	g, current := m.gateway, m.gateway.current.Load()
	addGauge("build_info", "Always 1.", 1, prometheus.Labels{"version": GetVersion()})
	addGauge("ready", "1 while /readyz passes.", convertBoolToInt(g.CheckReadiness() == nil), nil)
	addGauge("config_refused", "1 while the last config reload has failed.", convertBoolToInt(m.hasReloadFailed.Load()), nil)
	addGauge("rooms", "Rooms in the active config.", len(current.config.Rooms), nil)
	for _, app := range current.apps {
		addGauge("app_connected", "1 while the app is connected to its platform.", convertBoolToInt(app.isConnected.Load()), prometheus.Labels{"app": app.name})
	}
	counters := g.engine.GetCounters()
	maps.Copy(counters, g.store.GetCounters())
	for name, total := range counters {
		description := prometheus.NewDesc("roomgate_"+name+"_total", "Counted by this process since it started.", nil, nil)
		out <- prometheus.MustNewConstMetric(description, prometheus.CounterValue, float64(total))
	}

	status, ok := m.getCachedStatus()
	if addGauge("database_up", "1 if the team's status could be read.", convertBoolToInt(ok), nil); !ok {
		return
	}
	backlog, policies := map[string]int{"unhandled": 0, "forwards": 0, "awaited": 0, "posts": 0}, map[string]bool{}
	pauseCount, deadLetterCount, activeErrors := 0, 0, len(status.Errors)
	for _, room := range status.Rooms {
		backlog["unhandled"] += room.Unhandled
		backlog["forwards"] += room.Forwards
		backlog["awaited"] += room.AwaitingReply
		backlog["posts"] += room.Posts
		pauseCount, deadLetterCount, activeErrors = pauseCount+len(room.Pauses), deadLetterCount+len(room.DeadLetters), activeErrors+len(room.Errors)
	}
	for _, holder := range status.Holders {
		policies[holder.Policy] = true
	}
	for step, waiting := range backlog {
		addGauge("backlog", "Pending items at each step, across the team.", waiting, prometheus.Labels{"step": step})
	}
	addGauge("paused_surfaces", "Surfaces on which a room is paused, across the team.", pauseCount, nil)
	addGauge("parked_posts", "Dead letters, which are posts that a platform rejected, across the team.", deadLetterCount, nil)
	addGauge("troubles", "Active errors, such as a revoked key, a silent agent or a paused thread, across the team.", activeErrors, nil)
	addGauge("policies", "Distinct sets of access rules among the running gateways.", len(policies), nil)
}

func (m *metrics) getCachedStatus() (feed.Status, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.readAt) > statusTTL {
		ctx, cancel := context.WithTimeout(context.Background(), statusTimeout)
		defer cancel()
		status, err := m.gateway.engine.GetStatus(ctx)
		m.status, m.statusOK, m.readAt = status, err == nil, time.Now()
	}
	return m.status, m.statusOK
}

func convertBoolToInt(condition bool) int {
	if condition {
		return 1
	}
	return 0
}
