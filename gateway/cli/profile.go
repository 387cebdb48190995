package cli

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"runtime/pprof"
	"strconv"
	"time"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/internal/retry"
)

const maxProfileSeconds = 300

// serveProfiles serves `go tool pprof` on a loopback address. It avoids net/http/pprof, whose import registers
// handlers on the default mux of any program that imports this package.
func serveProfiles(address string) (url string, stop func(), err error) {
	host, _, err := net.SplitHostPort(config.AddDefaultHost(address))
	if err != nil || !net.ParseIP(host).IsLoopback() {
		return "", nil, fmt.Errorf("--pprof takes only a loopback address, such as 127.0.0.1:6060, and %q is not one", address)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /debug/pprof/profile", writeCPUProfile)
	mux.HandleFunc("GET /debug/pprof/{name}", writeProfile)
	url, stop, err = startHTTPServer(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Checking Host prevents DNS rebinding from a browser on this machine.
		if name, _, _ := net.SplitHostPort(r.Host); name != "localhost" && !net.ParseIP(name).IsLoopback() {
			http.Error(w, "Host must be localhost or a loopback address", http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	if err != nil {
		return "", nil, fmt.Errorf("--pprof: %w", err)
	}
	return url + "/debug/pprof/", stop, nil
}

func writeCPUProfile(w http.ResponseWriter, r *http.Request) {
	seconds, err := strconv.Atoi(cmp.Or(r.FormValue("seconds"), "30"))
	if err != nil || seconds < 1 || seconds > maxProfileSeconds {
		http.Error(w, fmt.Sprintf("seconds must be from 1 to %d", maxProfileSeconds), http.StatusBadRequest)
		return
	}
	if err := pprof.StartCPUProfile(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer pprof.StopCPUProfile()
	retry.Sleep(r.Context(), time.Duration(seconds)*time.Second)
}

func writeProfile(w http.ResponseWriter, r *http.Request) {
	profile := pprof.Lookup(r.PathValue("name"))
	if profile == nil {
		http.Error(w, "unknown profile: use profile, heap, allocs or goroutine", http.StatusNotFound)
		return
	}
	if r.FormValue("gc") != "" {
		runtime.GC()
	}
	debug, _ := strconv.Atoi(r.FormValue("debug"))
	_ = profile.WriteTo(w, debug)
}
