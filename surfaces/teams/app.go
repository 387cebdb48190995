package teams

import (
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/httpclient"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/markdown"
)

// app is one bot in one tenant.
type app struct {
	*surfaces.ServerClock
	env        surfaces.Env
	settings   Settings
	client     *http.Client
	verifier   *tokenVerifier
	references *referenceStore
	layout     markdown.Layout
	connector  *connectorClient
	graph      *graphClient
	rosters    sharedReader[chat.Audience]
	posts      *postTracker
	// markConnectedOnce runs before the first activity is recorded, so that the engine has loaded the backfill
	// checkpoint by then.
	markConnectedOnce func()
	// gapSignal notifies Run of a failed activity that the engine does not backfill.
	gapSignal chan struct{}
}

var _ interface {
	surfaces.App
	surfaces.Router
	surfaces.Doctor
	chat.Surface
	chat.Splitter
	chat.Editor
	chat.Acknowledger
	chat.FileReader
	chat.HistoryReader
	chat.Finder
	chat.PlatformClock
} = (*app)(nil)

// Open implements [surfaces.Settings].
func (s *Settings) Open(env surfaces.Env) (surfaces.App, error) {
	if fieldErrors := s.Check(); len(fieldErrors) > 0 {
		return nil, fmt.Errorf("%s %s. %s", fieldErrors[0].Key, fieldErrors[0].Message, fieldErrors[0].Hint)
	}
	settings := s.normalizeValues()
	serverClock := new(surfaces.ServerClock)
	client := newHTTPClient(env.Transport, serverClock)
	references := newReferenceStore(env, valuesPrefix+settings.AppID+"/"+settings.TenantID+"/")
	return &app{
		ServerClock:       serverClock,
		posts:             newPostTracker(),
		env:               env,
		settings:          settings,
		client:            client,
		markConnectedOnce: sync.OnceFunc(func() { env.Engine.MarkConnected(env.Name) }),
		gapSignal:         make(chan struct{}, 1),
		layout:            newLayout(settings.TextFormat),
		verifier:          newTokenVerifier(settings.AppID, &signingKeySet{url: settings.KeysURL, client: client}, serverClock),
		references:        references,
		connector: &connectorClient{
			references: references, defaultServiceURL: settings.ServiceURL,
			client: client, trustedOrigins: settings.listTrustedOrigins(),
			tokens: newTokenSource(settings, settings.BotTenantID, "https://api.botframework.com/.default", client),
		},
		graph: &graphClient{
			client: client, baseURL: settings.GraphURL, trustedOrigins: []string{settings.GraphURL},
			tokens: newTokenSource(settings, settings.TenantID, "https://graph.microsoft.com/.default", client),
			// Without this header, Graph reports the membershipType of a shared channel as unknownFutureValue.
			preferHeader: "include-unknown-enum-members",
		},
	}, nil
}

// newHTTPClient returns a client that uses base, if that is not nil, and updates serverClock from
// each response. It follows no redirect, so tokens and posts go only to the requested URL.
func newHTTPClient(base http.RoundTripper, serverClock *surfaces.ServerClock) *http.Client {
	if base == nil {
		pool := http.DefaultTransport.(*http.Transport).Clone()
		pool.MaxIdleConns, pool.MaxIdleConnsPerHost = 1024, 512
		// Close before the server does: a post written to a closing connection has an unknown outcome.
		pool.IdleConnTimeout = 50 * time.Second
		base = pool
	}
	transport := httpclient.NewTransport(base)
	transport.OnResponse = func(response *http.Response) {
		// A cached response has an Age header and the Date of the original response.
		if response.Header.Get("Age") == "" {
			serverClock.ObserveResponse(response.Header)
		}
	}
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

func (a *app) getBotID() string { return botPrefix + a.settings.AppID }
