package web_test

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/oauth2-proxy/mockoidc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/webtest"
)

type refreshFixture struct {
	*webfixture.Gateway
	user    *mockoidc.MockUser
	session webtest.Session
	// failureStatus, if not zero, is the HTTP status of each refresh response.
	failureStatus atomic.Int32
	refreshCount  atomic.Int32
	refreshToken  atomic.Value
}

func signInWithOIDC(t *testing.T, dsn string, issuesRefreshToken bool) *refreshFixture {
	t.Helper()
	f := &refreshFixture{user: &mockoidc.MockUser{Subject: "s1", Groups: []string{"staff"}}}
	provider, err := mockoidc.NewServer(nil)
	require.NoError(t, err)
	// Server only supplies the issuer's address: the handlers are mounted on the gateway's in-memory server.
	provider.Server = &http.Server{Addr: "localhost"}
	handleToken := func(w http.ResponseWriter, r *http.Request) {
		if status := f.failureStatus.Load(); status != 0 && r.FormValue("grant_type") == "refresh_token" {
			w.WriteHeader(int(status))
			return
		}
		recorder := httptest.NewRecorder()
		provider.Token(recorder, r)
		var tokens map[string]any
		if json.Unmarshal(recorder.Body.Bytes(), &tokens) == nil && tokens["refresh_token"] != nil {
			if f.refreshToken.Store(tokens["refresh_token"]); r.FormValue("grant_type") == "refresh_token" {
				f.refreshCount.Add(1)
			}
			if !issuesRefreshToken {
				delete(tokens, "refresh_token")
				recorder.Body.Reset()
				assert.NoError(t, json.NewEncoder(recorder.Body).Encode(tokens))
			}
		}
		maps.Copy(w.Header(), recorder.Header())
		w.WriteHeader(recorder.Code)
		_, _ = recorder.Body.WriteTo(w)
	}
	provider.QueueUser(f.user)
	f.Gateway = webfixture.Start(t, webfixture.Options{InMemory: true, Database: dsn, Settings: func(s *web.Settings) {
		s.OIDC = &web.OIDC{
			Issuer: provider.Issuer(), ClientID: provider.ClientID, ClientSecret: provider.ClientSecret, Scopes: []string{"groups"}, TeamGroups: []string{"staff"},
		}
	}})
	f.Mux.HandleFunc(mockoidc.DiscoveryEndpoint, provider.Discovery)
	f.Mux.HandleFunc(mockoidc.JWKSEndpoint, provider.JWKS)
	f.Mux.HandleFunc(mockoidc.AuthorizationEndpoint, provider.Authorize)
	f.Mux.HandleFunc(mockoidc.UserinfoEndpoint, provider.Userinfo)
	f.Mux.HandleFunc(mockoidc.TokenEndpoint, handleToken)
	callback, cookie := beginOIDC(t, f.Gateway)
	f.session = webtest.Session{PageURL: f.PageURL, Transport: f.Transport, Secret: sendHTTP(t, f.Gateway, http.MethodGet, callback, "", cookie).cookies[1].Value}
	return f
}

// connectAfter ages the session by delay, and returns the result of a new connection.
func (f *refreshFixture) connectAfter(t *testing.T, delay time.Duration) (wire.Hello, error) {
	f.AgeSessions(delay)
	conn, err := f.session.Dial(t.Context(), nil)
	if err != nil {
		return wire.Hello{}, err
	}
	conn.Close()
	return conn.Hello, nil
}

func (f *refreshFixture) assertValidAfter(t *testing.T, delay time.Duration, expected bool) {
	t.Helper()
	if _, err := f.connectAfter(t, delay); expected {
		assert.NoError(t, err)
	} else {
		assert.EqualValues(t, wire.CloseSignedOut, websocket.CloseStatus(err), err)
	}
}

func TestOIDCSessionIsRefreshedOnceAndFollowsTheProvider(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		synctest.Test(t, func(t *testing.T) {
			f := signInWithOIDC(t, dsn, true)
			values, err := f.Store.ListByPrefix(t.Context(), "web/web/session/")
			require.NoError(t, err)
			for _, value := range values {
				var stored struct {
					Token []byte `json:"encrypted_refresh_token"`
				}
				require.NoError(t, json.Unmarshal(value, &stored))
				assert.NotEmpty(t, stored.Token)
				assert.NotContains(t, string(value)+string(stored.Token), f.refreshToken.Load())
			}

			f.AgeSessions(50 * time.Minute)
			var tabs sync.WaitGroup
			for range 4 {
				tabs.Go(func() { f.assertValidAfter(t, 0, true) })
			}
			tabs.Wait()
			assert.EqualValues(t, 1, f.refreshCount.Load())

			f.user.Groups = nil
			hello, err := f.connectAfter(t, 24*time.Hour)
			require.NoError(t, err)
			assert.Empty(t, hello.Rooms, "the account has left the team's group")
			f.assertValidAfter(t, 6*24*time.Hour, false)
		})
	})
}

func TestOIDCSessionEndsWithinAnHourWithoutConfirmation(t *testing.T) {
	t.Parallel()
	t.Run("rejected refresh", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := signInWithOIDC(t, "", true)
			f.failureStatus.Store(http.StatusBadRequest)
			f.assertValidAfter(t, 45*time.Minute, false)
			f.failureStatus.Store(0)
			f.assertValidAfter(t, time.Minute, false)
		})
	})
	t.Run("provider outage", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := signInWithOIDC(t, "", true)
			f.failureStatus.Store(http.StatusServiceUnavailable)
			f.assertValidAfter(t, 59*time.Minute, true)
			f.assertValidAfter(t, time.Minute, false)
			f.failureStatus.Store(0)
			f.assertValidAfter(t, time.Minute, true)
		})
	})
	t.Run("no refresh token", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := signInWithOIDC(t, "", false)
			f.assertValidAfter(t, time.Hour-time.Second, true)
			client := f.Dial(f.session)
			client.RequireResponse(newCommand(wire.CommandHistory, "helpdesk"))
			time.Sleep(time.Second)
			assert.EqualValues(t, wire.CloseSignedOut, client.WaitForClose())
		})
	})
}
