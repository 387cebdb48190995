// Package slacktest is a fake server for one Slack workspace with one installed app: the Web API, Socket
// Mode and the signed Events API. It rejects the requests that Slack rejects, and reproduces the behaviors
// that lose or duplicate messages. Storing a message takes constant time, so it also serves as a load
// generator.
package slacktest

import (
	"cmp"
	"context"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// The installation's identities and secrets.
const (
	TeamID        = "T0ACME"
	EnterpriseID  = "E0ACME"
	AppID         = "A0ROOMGATE"
	BotID         = "B0ROOMGATE"
	BotUser       = "U0ROOMGATE"
	BotToken      = "xoxb-slacktest"
	AppToken      = "xapp-slacktest"
	SigningSecret = "5ac7e575ac7e575ac7e575ac7e575ac7"
)

// Options configure a [Server]. The zero value has no latency and no rate limits.
type Options struct {
	// ClockOffset is added to the time in message timestamps, Date headers and request signatures, to
	// simulate a gateway whose clock is skewed. A negative value puts the gateway ahead of Slack.
	ClockOffset time.Duration
	// Latency is added to every Web API call.
	Latency time.Duration
	// ShareDelay is the time between files.completeUploadExternal and the file's message.
	// A negative value accepts each upload and never shares it.
	ShareDelay time.Duration
	// PageSize, if not zero, limits every page below the requested size, as Slack may.
	PageSize int
	// WithoutScopes are omitted from the bot token's scopes.
	WithoutScopes []string
	// BotUser replaces the bot's user id, to replay payloads recorded elsewhere.
	BotUser string
	// NoEcho suppresses the events for the app's own posts and edits.
	NoEcho bool
	// NoMetadata silently drops the metadata of every post.
	NoMetadata bool
	// NoRetries drops an event whose first delivery is not acknowledged.
	NoRetries bool
	// NoPings suppresses WebSocket pings, so an idle socket looks like a failed connection.
	NoPings bool
	// OnVisible is called for each post, edit and ephemeral message of the app that a user can see.
	OnVisible func(Message)
}

// Server is the workspace. Its methods are safe for concurrent use, and panic on an id that the
// test never added.
type Server struct {
	options Options
	scopes  []string
	http    *httptest.Server
	baseURL string
	hook    atomic.Pointer[func(Call)]
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu             sync.Mutex
	serial         int64
	lastMicros     int64
	users          map[string]*User
	userOrder      []string
	channels       map[string]*conversation
	directChannels map[string]*conversation
	files          map[string]*File
	faults         []*Fault
	api            webAPI
	delivery       delivery
}

// New starts a workspace on a loopback port. Its only user is the bot. The caller must call Close.
func New(options Options) *Server {
	s := newServer(options)
	s.http = httptest.NewServer(s.newHandler())
	s.baseURL = s.http.URL
	return s
}

// NewInMemory starts a workspace on an in-memory network, for use with testing/synctest. Only
// [Server.GetTransport] can reach it. It is closed when t ends.
func NewInMemory(t testing.TB, options Options) *Server {
	s := newServer(options)
	s.http = httptest.NewTestServer(t, s.newHandler())
	// The config accepts http only on loopback, and port 0 fails if a client omits the transport.
	s.baseURL = "http://127.0.0.1:0"
	t.Cleanup(s.Close)
	return s
}

func newServer(options Options) *Server {
	options.BotUser = cmp.Or(options.BotUser, BotUser)
	s := &Server{
		options:        options,
		users:          map[string]*User{},
		channels:       map[string]*conversation{},
		directChannels: map[string]*conversation{},
		files:          map[string]*File{},
	}
	s.api = webAPI{Server: s, responseURLs: map[string]*responseURLState{}, limits: map[string]*rateLimit{}, callCounts: map[string]int{}}
	s.delivery = delivery{Server: s, tickets: map[string]bool{}, pending: map[string]*envelope{}}
	s.scopes = slices.DeleteFunc(slices.Clone(allScopes), func(scope string) bool {
		return slices.Contains(options.WithoutScopes, scope)
	})
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.PutUser(User{ID: options.BotUser, Name: "roomgate", Bot: true})
	return s
}

func (s *Server) newHandler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/api/{method}", s.api.serveAPI)
	mux.HandleFunc("GET /link/", s.delivery.serveSocket)
	mux.HandleFunc("POST /upload/{file}", s.api.serveUpload)
	mux.HandleFunc("GET /files/{file}", s.api.serveDownload)
	mux.HandleFunc("GET /signin", serveSignIn)
	mux.HandleFunc("POST /actions/{id}", s.api.serveResponseURL)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", s.GetTime().UTC().Format(http.TimeFormat))
		mux.ServeHTTP(w, r)
	})
}

// Close stops the workspace and waits for its sockets.
func (s *Server) Close() {
	s.mu.Lock()
	s.stop()
	for _, pending := range s.delivery.pending {
		pending.timer.Stop()
	}
	s.mu.Unlock()
	s.http.CloseClientConnections()
	s.http.Close()
	s.running.Wait()
}

// GetAPIURL returns the Web API's base URL, with a trailing slash.
func (s *Server) GetAPIURL() string { return s.baseURL + "/api/" }

// GetTransport returns a transport that reaches the server.
func (s *Server) GetTransport() http.RoundTripper { return s.http.Client().Transport }

// GetTime returns the workspace's current time, which includes [Options.ClockOffset].
func (s *Server) GetTime() time.Time { return time.Now().Add(s.options.ClockOffset) }

// Call is one request between the app and the server.
type Call struct {
	// Method is a Web API method, or one of the constants below.
	Method string
	Args   url.Values
	// After is false before the call takes effect, and true between its effect and its response.
	After bool
}

// The values of [Call.Method] that are not Web API methods.
const (
	// Event is the delivery of an event or a press to the app.
	Event = "event"
	// Ack is the app's acknowledgement of an Event.
	Ack = "ack"
	// ResponseURL is a post to a press's response_url.
	ResponseURL = "response_url"
	// Download is a request for a file's content. It is subject to faults, but not to hooks.
	Download = "download"
)

// SetHook runs hook synchronously before and after each call takes effect. A nil hook removes it.
func (s *Server) SetHook(hook func(Call)) { s.hook.Store(&hook) }

func (s *Server) runHook(call Call) {
	if hook := s.hook.Load(); hook != nil && *hook != nil {
		(*hook)(call)
	}
}

// CountCalls returns the number of calls to method, including rejected ones.
func (s *Server) CountCalls(method string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.api.callCounts[method]
}

func (s *Server) newID(prefix string) string {
	s.serial++
	return prefix + strconv.FormatInt(1_000_000_000+s.serial, 10)
}

// newTS returns the current time as a strictly increasing message id.
func (s *Server) newTS() string {
	s.lastMicros = max(s.lastMicros+1, s.GetTime().UnixMicro())
	return strconv.FormatInt(s.lastMicros/1e6, 10) + "." + strconv.FormatInt(1e6+s.lastMicros%1e6, 10)[1:]
}
