// Package discordtest is a fake server for Discord's REST API and gateway, with one guild and one bot.
// It rejects the requests that Discord's documentation says are rejected, and shares no logic with the
// app. Sending a message takes constant time, so it can also generate load.
package discordtest

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// Token is the only bot token that a [Server] accepts.
const Token = "fake.bot.token"

// Permission bits, as Discord numbers them.
const (
	Administrator int64 = 1 << 3
	AddReactions  int64 = 1 << 6
	ViewChannel   int64 = 1 << 10
	SendMessages  int64 = 1 << 11
	AttachFiles   int64 = 1 << 15
	ReadHistory   int64 = 1 << 16
	ManageThreads int64 = 1 << 34
	CreateThreads int64 = 1 << 35
	SendInThreads int64 = 1 << 38
)

// The privileged intents.
const (
	IntentMembers = 1 << 1
	IntentContent = 1 << 15
)

// Options configures a [Server]. The zero value is ready to use.
type Options struct {
	// Guild, Bot and BotRole are the ids of the server, the bot and the bot's managed role.
	Guild, Bot, BotRole string
	// ClockSkew is added to the local time in the times that the server reports: ids, timestamps and Date headers.
	ClockSkew time.Duration
	// Latency is added to every REST call.
	Latency time.Duration
	// Before is called before each REST call is handled, and may block or return a fault.
	Before func(call *Call) *Fault
	// After is called after each REST call is applied, before the response is written.
	After func(call *Call)
	// RateLimits turns on limits like Discord's: in each channel or thread 5 posts, 5 edits and 5 new
	// threads in 5 seconds, and 50 calls a second in all.
	RateLimits bool
	// SharedBuckets maps a route to the route whose rate limit bucket it shares.
	SharedBuckets map[string]string
	// IntentsOff are the privileged intents that are disabled in the developer portal.
	IntentsOff int
	// InteractionsEndpoint is the URL of that name in the developer portal. With one, the gateway gets no presses.
	InteractionsEndpoint string
	// MaxConcurrency is the number of Identifies allowed in 5 seconds. Discord's is normally 1. The
	// default here is 1,000, so that a test can restart a gateway without waiting.
	MaxConcurrency int
	// IdentifiesUsed is the initial count toward the daily limit of 1,000 Identifies.
	IdentifiesUsed int
}

// Server is a fake Discord with one guild that contains the bot. Its methods simulate users and
// Discord.
type Server struct {
	// URL is the value for the app's api_url.
	URL string
	// Guild is the server's id, and that of its @everyone role.
	Guild string
	// Bot is the id of the bot and of its application.
	Bot     string
	BotRole string
	// Staff is a role named "Staff", which has no permissions of its own.
	Staff string

	options Options
	baseURL string
	http    *httptest.Server
	// ctx is the parent of every gateway connection's context. Close cancels it.
	ctx    context.Context
	cancel context.CancelFunc

	mu             sync.Mutex
	lastID         int64
	owner          string
	roles          map[string]*Role
	users          map[string]*Member
	channels       map[string]*channel
	directChannels map[string]*channel
	files          map[string]*File
	interactions   map[string]*interaction
	faults         []*injectedFault
	violations     []string
	calls          map[string]int
	// onPost is called for each post and edit, outside the lock.
	onPost  func(message Message, target destination)
	api     restAPI
	gateway gateway
}

// NewServer starts a fake server on a loopback port. The guild's owner is a bot, so no person can
// view a private channel by default.
func NewServer(options Options) *Server {
	s, handler := buildServer(options)
	s.http = httptest.NewServer(handler)
	s.baseURL, s.URL = s.http.URL, s.http.URL+apiPrefix
	return s
}

// NewInMemoryServer starts a fake server that is reachable only through [Server.GetTransport], and
// closes it when the test ends. A [testing/synctest] bubble starts in 2000, before Discord's epoch,
// so in a bubble it first advances the clock to 2026. Call it before starting any timer.
func NewInMemoryServer(t testing.TB, options Options) *Server {
	time.Sleep(time.Until(time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)))
	s, handler := buildServer(options)
	s.http = httptest.NewTestServer(t, handler)
	s.baseURL = "https://discord.invalid"
	s.URL = s.baseURL + apiPrefix
	t.Cleanup(s.Close)
	return s
}

func buildServer(options Options) (*Server, http.Handler) {
	s := &Server{
		Guild:   cmp.Or(options.Guild, "1000000000000000001"),
		Bot:     cmp.Or(options.Bot, "1000000000000000900"),
		BotRole: cmp.Or(options.BotRole, "1000000000000000901"),
		options: options,
		roles:   map[string]*Role{}, users: map[string]*Member{}, channels: map[string]*channel{},
		directChannels: map[string]*channel{}, files: map[string]*File{},
		interactions: map[string]*interaction{}, calls: map[string]int{},
	}
	s.api = restAPI{Server: s, nonces: map[string]*Message{}, windows: fakeserver.RateWindows{}}
	s.gateway = gateway{Server: s, sessions: map[string]*session{}, identifiesUsed: options.IdentifiesUsed}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.options.MaxConcurrency = cmp.Or(options.MaxConcurrency, 1000)
	s.PutRole(Role{ID: s.Guild, Name: "@everyone", Permissions: ViewChannel | ReadHistory})
	s.PutRole(Role{
		ID: s.BotRole, Name: "Roomgate", ManagedBy: s.Bot,
		Permissions: ViewChannel | ReadHistory | SendMessages | AddReactions | AttachFiles | CreateThreads | SendInThreads,
	})
	s.Staff = s.PutRole(Role{Name: "Staff"})
	s.PutMember(Member{ID: s.Bot, Name: "Roomgate", Bot: true, Roles: []string{s.BotRole}})
	s.owner = s.PutMember(Member{Name: "Founder", Bot: true})

	mux := http.NewServeMux()
	s.api.registerRoutes(mux)
	return s, mux
}

// GetTransport returns a transport that reaches the server, for the app's Env.Transport.
func (s *Server) GetTransport() http.RoundTripper { return s.http.Client().Transport }

// Close ends every connection and stops the server.
func (s *Server) Close() {
	s.cancel()
	s.http.CloseClientConnections()
	s.http.Close()
}

// ListViolations returns the client errors so far: malformed calls, messages that can notify users or
// show a link preview, and tokens sent to the file server.
func (s *Server) ListViolations() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]string(nil), s.violations...)
}

// GetCallCounts counts the REST calls so far by [Call.Route]. Those rejected with a 429 count under [RateLimited] too.
func (s *Server) GetCallCounts() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.calls)
}

func (s *Server) getTime() time.Time { return time.Now().Add(s.options.ClockSkew) }

const epochMillis = 1420070400000

// newID makes a snowflake. Each has its own microsecond, spread over the bits below the millisecond.
func (s *Server) newID() string {
	s.lastID = max(s.lastID+1, s.getTime().UnixMicro())
	return strconv.FormatInt((s.lastID/1000-epochMillis)<<22|(s.lastID%1000<<22+999)/1000, 10)
}

func parseIDTime(id string) time.Time {
	number, _ := strconv.ParseInt(id, 10, 64)
	return time.UnixMilli(number>>22 + epochMillis).UTC()
}

func compareIDs(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }
