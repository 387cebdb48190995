// Package teamstest is a fake Microsoft Teams server: the Connector, the token service, the signing keys and the
// Graph endpoints that the app reads. It returns Teams' documented errors, sends signed activities, and implements
// [surfacetest.Platform]. Sending and posting take constant time, so it can also generate load in a benchmark.
package teamstest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// The credentials that the server accepts, and the bot's id and name in activities.
const (
	AppID     = "11111111-2222-3333-4444-555555555555"
	AppSecret = "fake~secret"
	TenantID  = "a1b2c3d4-e5f6-7890-abcd-ef1234567890"
	BotID     = "28:" + AppID
	BotName   = "Roomgate"
)

const maxRequestBytes = 1 << 20

// Options configures a [Server]. The zero value is a tenant with every feature, no latency and no rate limits.
type Options struct {
	// Latency delays each call to the Connector and to Graph.
	Latency time.Duration
	// Before runs before each call, and may block. If it returns a non-nil reply, that is the response and the
	// call has no effect. After runs once the call has had its effect, and may replace the response.
	Before, After func(Call) *Reply
	// RateLimits enables the Connector's limits on sending to one conversation and reading its
	// members, and Graph's limits per channel and per team.
	RateLimits bool
	// NoTargetedMessages disables targeted messages, a preview feature.
	NoTargetedMessages bool
	// UntypedChannels omits each channel's type from the Connector's channel list and team details.
	UntypedChannels bool
	// ChannelsAsTeams makes the Connector return team details for the id of a private or shared
	// channel, with the type privateChannel or sharedChannel.
	ChannelsAsTeams bool
	// ThreadsByCreation makes Graph order threads by the root's creation time, as one real tenant
	// does, instead of the documented last modification time.
	ThreadsByCreation bool
	// OmitCardIDs makes Graph return cards without element ids.
	OmitCardIDs bool
	// ClockSkew is added to the time in tokens, messages and Date headers.
	ClockSkew time.Duration
	// KeysPadding is the approximate size, in bytes, of the unused keys that precede the signing key.
	KeysPadding int
}

// Call is one request to the server.
type Call struct {
	// Name is token, keys, download, send, edit, react, open, roster, member, team or channels; or
	// graph-team, graph-channel, graph-members, graph-threads, graph-message or graph-replies.
	Name string
	// Conversation is the id in the Connector's path, with its thread.
	Conversation string
	Request      *http.Request
	Body         []byte
}

// Reply is the response to a [Call].
type Reply struct {
	Status     int
	RetryAfter string
	// Body is sent unchanged if it is a []byte, and otherwise as JSON.
	Body any
	// Drop closes the connection without a response.
	Drop bool
}

// NewErrorReply returns an error response in the format of the Connector and Graph.
func NewErrorReply(status int, code string) *Reply {
	return &Reply{Status: status, Body: object{"error": object{"code": code, "message": code}}}
}

type object = map[string]any

func newOKReply(body any) *Reply { return &Reply{Status: http.StatusOK, Body: body} }

// Server is one tenant with one bot.
type Server struct {
	surfacetest.Transcript
	// URL has no trailing slash.
	URL string

	options    Options
	httpServer *httptest.Server
	signer     signer
	sender     *activitySender
	connector  connectorAPI
	graph      graphAPI

	mu       sync.Mutex
	users    map[string]*user
	teams    map[string]*team
	channels map[string]*channel
	chats    map[string]*channel
	// chatThreads maps the conversation id of a thread in a 1:1 chat to that thread.
	chatThreads map[string]conversationRef
	files       map[string][]byte
	// accessTokens maps the Authorization header of each issued token to its scope.
	accessTokens  map[string]string
	callCounts    map[string]int
	lastID        int64
	lastCreatedAt time.Time
	guidCount     int
}

// New starts a server on a loopback port. The caller must call [Server.Close].
func New(options Options) *Server {
	s, handler := newServer(options)
	s.httpServer = httptest.NewServer(handler)
	s.URL = s.httpServer.URL
	return s
}

// NewInMemory starts a server on an in-memory network, for use with package testing/synctest. The app
// must use [Server.GetTransport]. The server is closed when t ends.
func NewInMemory(t testing.TB, options Options) *Server {
	s, handler := newServer(options)
	s.httpServer, s.URL = httptest.NewTestServer(t, handler), "https://teams.invalid"
	t.Cleanup(s.sender.Close)
	return s
}

// GetTransport returns a transport that reaches s, for [surfaces.Env.Transport].
func (s *Server) GetTransport() http.RoundTripper { return s.httpServer.Client().Transport }

func newServer(options Options) (*Server, http.Handler) {
	s := &Server{
		options: options,
		users:   map[string]*user{}, teams: map[string]*team{}, channels: map[string]*channel{}, chats: map[string]*channel{},
		chatThreads: map[string]conversationRef{}, files: map[string][]byte{}, accessTokens: map[string]string{}, callCounts: map[string]int{},
	}
	s.CanView, s.connector, s.graph = s.canView, connectorAPI{s}, graphAPI{Server: s}
	s.signer.keys = []signingKey{{id: "key-1", privateKey: getInitialKey(), endorsements: []string{"msteams", "webchat"}}}
	s.sender = newActivitySender(s.getActivityToken)

	mux := http.NewServeMux()
	s.registerRoute(mux, "POST /login/{tenant}/oauth2/v2.0/token", "token", "", s.issueToken)
	s.registerRoute(mux, "GET /keys", "keys", "", s.publishKeys)
	s.registerRoute(mux, "GET /files/{id}", "download", "", s.downloadFile)
	for _, base := range []string{"/teams/v3/", "/amer/" + TenantID + "/v3/"} {
		s.connector.registerRoutes(mux, base)
	}
	s.graph.registerRoutes(mux)
	return s, mux
}

// Close stops sending activities and serving requests.
func (s *Server) Close() {
	s.sender.Close()
	s.httpServer.CloseClientConnections()
	s.httpServer.Close()
}

// GetServiceURL returns the regional Connector URL that activities contain.
func (s *Server) GetServiceURL() string { return s.URL + "/amer/" + TenantID + "/" }

// GetCallCount returns the number of requests whose [Call.Name] is name, including rejected ones.
func (s *Server) GetCallCount(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.callCounts[name]
}

// GetGraphThrottleCount returns how many Graph requests exceeded a rate limit.
func (s *Server) GetGraphThrottleCount() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.graph.throttleCount
}

func (s *Server) getPlatformTime() time.Time { return time.Now().Add(s.options.ClockSkew) }

// registerRoute registers handle for pattern. Unless scope is empty, a request needs a token for scope.
func (s *Server) registerRoute(mux *http.ServeMux, pattern, name, scope string, handle func(Call) *Reply) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if s.options.ClockSkew != 0 {
			w.Header().Set("Date", s.getPlatformTime().UTC().Format(http.TimeFormat))
		}
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
		if err != nil {
			writeReply(w, NewErrorReply(http.StatusRequestEntityTooLarge, "MessageSizeTooBig"))
			return
		}
		call := Call{Name: name, Conversation: r.PathValue("conversation"), Request: r, Body: body}
		s.mu.Lock()
		s.callCounts[name]++
		authorized := scope == "" || s.accessTokens[r.Header.Get("Authorization")] == scope
		s.mu.Unlock()
		if scope != "" {
			time.Sleep(s.options.Latency)
		}
		if !authorized {
			writeReply(w, &Reply{Status: http.StatusUnauthorized, Body: object{"message": "Authorization has been denied for this request."}})
			return
		}
		reply := runHook(s.options.Before, call)
		if reply == nil {
			reply = handle(call)
			reply = cmp.Or(runHook(s.options.After, call), reply)
		}
		writeReply(w, reply)
	})
}

func runHook(hook func(Call) *Reply, call Call) *Reply {
	if hook == nil {
		return nil
	}
	return hook(call)
}

func writeReply(w http.ResponseWriter, reply *Reply) {
	if reply.Drop {
		panic(http.ErrAbortHandler)
	}
	if reply.RetryAfter != "" {
		w.Header().Set("Retry-After", reply.RetryAfter)
	}
	if reply.Status >= http.StatusBadRequest {
		w.Header().Set("X-Correlating-OperationId", "fake")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(reply.Status)
	if raw, isRaw := reply.Body.([]byte); isRaw {
		_, _ = w.Write(raw)
	} else if reply.Body != nil {
		_ = json.NewEncoder(w).Encode(reply.Body)
	}
}

// newGUID requires s.mu to be held.
func (s *Server) newGUID() string {
	s.guidCount++
	return fmt.Sprintf("%08x-0000-4000-8000-00000000abcd", s.guidCount)
}
