package teams

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"
)

const (
	tokenTimeout      = 15 * time.Second
	tokenExpiryMargin = 2 * time.Minute
)

type accessToken struct {
	header  string
	renewAt time.Time
}

// tokenSource caches the bot's access token for one service. Unlike oauth2.ReuseTokenSource, it supports
// invalidation and per-call cancellation.
type tokenSource struct {
	config     clientcredentials.Config
	client     *http.Client
	fetchGroup singleflight.Group
	current    atomic.Pointer[accessToken]
}

func newTokenSource(settings Settings, tenant, scope string, client *http.Client) *tokenSource {
	t := &tokenSource{client: client, config: clientcredentials.Config{
		ClientID: settings.AppID, ClientSecret: settings.AppSecret, Scopes: []string{scope},
		TokenURL: settings.LoginURL + tenant + "/oauth2/v2.0/token", AuthStyle: oauth2.AuthStyleInParams,
	}}
	t.current.Store(&accessToken{})
	return t
}

func (t *tokenSource) getToken(ctx context.Context) (*accessToken, error) {
	if token := t.current.Load(); time.Now().Before(token.renewAt) {
		return token, nil
	}
	if err := runSingleFlight(ctx, &t.fetchGroup, "", t.fetchToken); err != nil {
		return nil, err
	}
	return t.current.Load(), nil
}

func (t *tokenSource) fetchToken(ctx context.Context) error {
	if time.Now().Before(t.current.Load().renewAt) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, t.client), tokenTimeout)
	defer cancel()
	token, err := t.config.Token(ctx)
	if apiErr, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		reason, _, _ := strings.Cut(apiErr.ErrorDescription, "\r\n")
		return fmt.Errorf("the token service returned %d %s %s", apiErr.Response.StatusCode, apiErr.ErrorCode, reason)
	}
	if err != nil {
		return fmt.Errorf("requesting an access token: %w", err)
	}
	t.current.Store(&accessToken{header: "Bearer " + token.AccessToken, renewAt: token.Expiry.Add(-tokenExpiryMargin)})
	return nil
}

// invalidateToken makes the next getToken fetch a new token, unless rejected has already been replaced.
func (t *tokenSource) invalidateToken(rejected *accessToken) {
	t.current.CompareAndSwap(rejected, &accessToken{header: rejected.header})
}
