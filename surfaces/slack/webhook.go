package slack

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	// At most maxConcurrentLargeBodies bodies over largeBodyThreshold are read at once. This bounds the
	// memory of unauthenticated requests, since a signature can be verified only after the whole body.
	largeBodyThreshold       = 64 << 10
	maxConcurrentLargeBodies = 4
	// maxSignatureAge limits the replay of a signed request.
	maxSignatureAge = 5 * time.Minute
)

// RegisterRoutes implements [surfaces.Router]. One path receives both events and presses.
func (a *App) RegisterRoutes(mux *http.ServeMux) {
	if a.settings.SigningSecret != "" {
		mux.HandleFunc("POST /"+a.env.Name+eventsPath, a.serveEvent)
	}
}

func (a *App) serveEvent(w http.ResponseWriter, r *http.Request) {
	// slack-go's verifier is not used, because it compares the timestamp with the local clock only.
	timestamp := r.Header.Get("X-Slack-Request-Timestamp")
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	signature, hasVersion := strings.CutPrefix(r.Header.Get("X-Slack-Signature"), "v0=")
	if err != nil || !hasVersion || !a.isSignatureRecent(time.Unix(seconds, 0)) {
		http.Error(w, "the request is not signed, or X-Slack-Request-Timestamp differs from the current time by more than 5 minutes", http.StatusUnauthorized)
		return
	}
	mac := hmac.New(sha256.New, []byte(a.settings.SigningSecret))
	_, _ = io.WriteString(mac, "v0:"+timestamp+":")
	body, err := a.readBody(r.Context(), io.TeeReader(http.MaxBytesReader(w, r.Body, maxEventBytes), mac))
	if err != nil {
		http.Error(w, "the body is truncated or exceeds 4 MiB", http.StatusRequestEntityTooLarge)
		return
	}
	if !hmac.Equal([]byte(signature), hex.AppendEncode(nil, mac.Sum(nil))) {
		http.Error(w, "the signature does not match signing_secret", http.StatusUnauthorized)
		return
	}
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		form, _ := url.ParseQuery(string(body))
		if form.Has("ssl_check") {
			return
		}
		body = []byte(form.Get("payload"))
	}
	var p payload
	switch {
	case decodeLeniently(body, &p) != nil:
		w.Header().Set("X-Slack-No-Retry", "1")
		http.Error(w, "the payload is not JSON", http.StatusBadRequest)
	case p.Type == "url_verification":
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, p.Challenge)
	case a.client.botIdentity.Load() == nil:
		http.Error(w, "the app has not authenticated with Slack yet", http.StatusServiceUnavailable)
	default:
		done := make(chan bool, 1)
		a.handlePayload(r.Context(), &p, func(isCommitted bool) { done <- isCommitted })
		if !<-done {
			http.Error(w, "the event could not be recorded", http.StatusServiceUnavailable)
		}
	}
}

// isSignatureRecent compares signedAt with the platform time. It also accepts the local time, because
// after the local clock is corrected the platform time is wrong until the next Web API response.
func (a *App) isSignatureRecent(signedAt time.Time) bool {
	return min(a.GetPlatformTime().Sub(signedAt).Abs(), time.Since(signedAt).Abs()) <= maxSignatureAge
}

func (a *App) readBody(ctx context.Context, body io.Reader) ([]byte, error) {
	prefix, err := io.ReadAll(io.LimitReader(body, largeBodyThreshold))
	if err != nil || len(prefix) < largeBodyThreshold {
		return prefix, err
	}
	if err := a.largeBodySemaphore.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer a.largeBodySemaphore.Release(1)
	return io.ReadAll(io.MultiReader(bytes.NewReader(prefix), body))
}
