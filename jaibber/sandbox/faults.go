package sandbox

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"syscall"
	"time"

	"github.com/roomgate/roomgate/jaibber"
)

// FaultKind is the effect of a [Fault] on a request.
type FaultKind int

// The faults.
const (
	// Slow only adds the fault's latency.
	Slow FaultKind = iota
	// Down closes the connection without handling the request. In memory, it refuses the connection.
	Down
	// Unavailable responds with 503 without handling the request.
	Unavailable
	// DropResponse handles the request, then closes the connection.
	DropResponse
	// NoLongPoll responds to a poll at once, as Jaibber does when too many are waiting.
	NoLongPoll
)

// Fault makes requests fail or slows them.
type Fault struct {
	Kind FaultKind
	// Route is one such as [RouteOpenThread], or empty for all.
	Route string
	// Times is how many requests it affects, or zero for all until it is removed.
	Times int
	// Latency is the delay before the request is handled.
	Latency time.Duration
}

// InjectFault adds a fault. The first one that matches a request applies.
func (s *Sandbox) InjectFault(fault Fault) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, &fault)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.faults = slices.DeleteFunc(s.faults, func(f *Fault) bool { return f == &fault })
	}
}

// Hooks run around each request, whose Pattern is its route. They may block and may call the
// sandbox.
type Hooks struct {
	Before func(r *http.Request)
	// After runs once the request has had its effect, before the response is written.
	After func(r *http.Request, status int)
}

// SetHooks replaces the hooks.
func (s *Sandbox) SetHooks(hooks Hooks) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hooks = hooks
}

func (s *Sandbox) takeFaultAndHooks(route string) (Fault, Hooks) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, fault := range s.faults {
		if fault.Route != "" && fault.Route != route {
			continue
		}
		if fault.Times == 1 {
			s.faults = slices.Delete(s.faults, i, i+1)
		}
		fault.Times = max(fault.Times-1, 0)
		return *fault, s.hooks
	}
	return Fault{}, s.hooks
}

var errDown = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}

func abortConnection(w http.ResponseWriter, cause error) {
	recorded, inMemory := w.(*responseRecorder)
	if !inMemory {
		panic(http.ErrAbortHandler)
	}
	recorded.err = cause
}

// MemoryURL is a base URL to use with [Sandbox.NewHTTPClient], which ignores the host.
const MemoryURL = "http://127.0.0.1"

// NewHTTPClient returns a client that calls the sandbox without a socket, so it works in a synctest bubble.
func (s *Sandbox) NewHTTPClient() *http.Client { return &http.Client{Transport: s} }

// NewClient returns an API client that calls the sandbox in memory with key.
func (s *Sandbox) NewClient(key string) *jaibber.Client {
	return jaibber.NewClient(MemoryURL, key, s.NewHTTPClient())
}

// RoundTrip implements [http.RoundTripper] by serving the request in memory.
func (s *Sandbox) RoundTrip(r *http.Request) (*http.Response, error) {
	incoming := r.WithContext(r.Context())
	incoming.RemoteAddr, incoming.Host = "127.0.0.1:1", r.URL.Host
	if incoming.Body == nil {
		incoming.Body = http.NoBody
	}
	defer incoming.Body.Close()
	recorded := &responseRecorder{header: http.Header{}}
	if r.Context().Err() == nil {
		s.ServeHTTP(recorded, incoming)
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	if trace := httptrace.ContextClientTrace(r.Context()); errors.Is(recorded.err, errDown) && trace != nil && trace.GetConn != nil {
		// GetConn without GotConn is how a transport reports that it could not connect.
		trace.GetConn(r.URL.Host)
	}
	if recorded.err != nil {
		return nil, recorded.err
	}
	return &http.Response{
		StatusCode: recorded.status, Header: recorded.header, Request: r,
		ContentLength: int64(recorded.Len()), Body: io.NopCloser(recorded),
	}, nil
}

type responseRecorder struct {
	bytes.Buffer
	header http.Header
	status int
	err    error
}

func (r *responseRecorder) Header() http.Header    { return r.header }
func (r *responseRecorder) WriteHeader(status int) { r.status = status }
