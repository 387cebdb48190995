package slack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	slackapi "github.com/slack-go/slack"
	"golang.org/x/sync/semaphore"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/httpclient"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
)

const (
	// maxUncommittedEvents is the number of pending commits at which the sockets stop being read.
	maxUncommittedEvents   = 4096
	directChannelCacheSize = 10_000
	// maxRejections is the limit of rejectionCounter.
	maxRejections    = 10
	botUserCacheSize = 10_000
	// callTimeout bounds a call whose context has no deadline.
	callTimeout = time.Minute
)

var reconnectBackoff = retry.Backoff{Min: 500 * time.Millisecond, Max: 30 * time.Second}

// App is one Slack app, installed in one workspace.
type App struct {
	surfaces.ServerClock

	settings Settings
	env      surfaces.Env
	client   apiClient
	executor *surfaces.KeyedExecutor
	// botUsers caches whether the author of a message with bot_id is a bot user.
	botUsers    *lru.Cache[string, bool]
	directory   directory
	connections connectionState
	// committedMessages holds recent messages, so that a mention's second event needs no commit.
	committedMessages  *lru.Cache[messageKey, struct{}]
	largeBodySemaphore *semaphore.Weighted
}

var (
	_ surfaces.Router    = (*App)(nil)
	_ surfaces.Doctor    = (*App)(nil)
	_ chat.Splitter      = (*App)(nil)
	_ chat.Finder        = (*App)(nil)
	_ chat.Editor        = (*App)(nil)
	_ chat.Acknowledger  = (*App)(nil)
	_ chat.FileReader    = (*App)(nil)
	_ chat.HistoryReader = (*App)(nil)
	_ chat.PlatformClock = (*App)(nil)
)

// Open implements [surfaces.Settings].
func (s *Settings) Open(env surfaces.Env) (surfaces.App, error) {
	s.normalizeValues()
	apiURL, err := url.Parse(s.APIURL)
	if err != nil {
		return nil, fmt.Errorf("api_url: %w", err)
	}
	// lru.New fails only for a size below 1.
	directChannels, _ := lru.New[string, string](directChannelCacheSize)
	committedMessages, _ := lru.New[messageKey, struct{}](maxUncommittedEvents)
	botUsers, _ := lru.New[string, bool](botUserCacheSize)
	transport := httpclient.NewTransport(env.Transport)
	client := &http.Client{Transport: transport, CheckRedirect: checkRedirect}
	app := &App{
		settings: *s, env: env, committedMessages: committedMessages, botUsers: botUsers,
		client: apiClient{
			rateLimiter: &rateLimiter{buckets: map[bucket]*bucketState{}, lowPrioritySemaphore: semaphore.NewWeighted(1)},
			baseURL:     s.APIURL, botToken: s.BotToken, apiURL: apiURL, http: client, directChannels: directChannels,
			api: slackapi.New(s.BotToken, slackapi.OptionAPIURL(s.APIURL), slackapi.OptionAppLevelToken(s.AppToken), slackapi.OptionHTTPClient(client)),
		},
		executor:           surfaces.NewKeyedExecutor(maxUncommittedEvents),
		directory:          directory{semaphore: semaphore.NewWeighted(1)},
		largeBodySemaphore: semaphore.NewWeighted(maxConcurrentLargeBodies),
	}
	app.connections = connectionState{env: env, directory: &app.directory}
	transport.OnResponse = func(response *http.Response) {
		// An error response may come from a proxy, and a download from a cache, so their Date is ignored.
		if response.StatusCode == http.StatusOK && response.Request.URL.Host == apiURL.Host {
			app.ObserveResponse(response.Header)
		}
	}
	return app, nil
}

// Run implements [surfaces.App].
func (a *App) Run(ctx context.Context) error {
	defer a.client.http.CloseIdleConnections()
	if err := a.authenticateBot(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	if a.settings.AppToken == "" {
		a.connections.handleConnect()
		defer a.connections.handleDisconnect(false)
		<-ctx.Done()
		return nil
	}
	socketCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var sockets sync.WaitGroup
	for range a.settings.Sockets {
		sockets.Go(func() { stop(a.runSocketLoop(socketCtx, &sockets)) })
	}
	sockets.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(socketCtx)
}

// authenticateBot retries auth.test until it succeeds or ctx ends, and reports missing scopes.
func (a *App) authenticateBot(ctx context.Context) error {
	var rejections rejectionCounter
	for failureCount := 1; ; failureCount++ {
		self, err := a.client.getBotIdentity(ctx)
		if err == nil {
			return a.reportDiagnostics(diagnoseScopes(self))
		}
		if isBadToken(err) {
			return a.reportDiagnostics([]settings.Diagnostic{diagnoseTokenError("bot_token", err, botTokenHint)})
		}
		if err := rejections.recordResult(err); err != nil {
			return err
		}
		if !a.waitBeforeRetry(ctx, failureCount, err) {
			return nil
		}
	}
}

// rejectionCounter counts consecutive connection attempts that Slack rejected. Outages do not count:
// the app reconnects after one of any length, and reports itself as disconnected meanwhile.
type rejectionCounter int

// recordResult returns an error once maxRejections consecutive values of err were rejections.
func (c *rejectionCounter) recordResult(err error) error {
	if isTransient(err) || getSlackCode(err) == "" && getStatusCode(err) != http.StatusNotFound {
		*c = 0
	} else if *c++; *c >= maxRejections {
		return fmt.Errorf("%d consecutive connection attempts were rejected: %w: check api_url and the Slack app's settings", maxRejections, err)
	}
	return nil
}

// reportDiagnostics logs the optional diagnostics as warnings, and returns the other failures as an error.
func (a *App) reportDiagnostics(diagnostics []settings.Diagnostic) error {
	var fatal []error
	for _, d := range diagnostics {
		if d.Optional {
			a.env.Log.Warn("Slack: "+d.Subject+": "+d.Detail, "remedy", d.Hint)
		} else if d.Hint != "" {
			fatal = append(fatal, fmt.Errorf("%s: %s: %s", d.Subject, d.Detail, d.Hint))
		}
	}
	return errors.Join(fatal...)
}

// waitBeforeRetry sleeps for the back-off of failureCount, or for cause's Retry-After if that is longer.
// It returns false if ctx ended.
func (a *App) waitBeforeRetry(ctx context.Context, failureCount int, cause error) bool {
	if ctx.Err() != nil {
		return false
	}
	_, retryAfter := chat.ClassifyError(cause)
	delay := max(retryAfter, reconnectBackoff.ComputeDelay(failureCount))
	a.env.Log.Warn("cannot connect to Slack", "error", cause, "retry_in", delay)
	return retry.Sleep(ctx, delay)
}
