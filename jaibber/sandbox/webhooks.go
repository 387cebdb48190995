package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/jaibber"
)

const (
	webhookTimeout     = 5 * time.Second
	maxPendingWebhooks = 500
	cooldownThreshold  = 5
	minCooldown        = 2 * time.Minute
	maxCooldown        = 30 * time.Minute
)

var retryDelays = []time.Duration{time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 12 * time.Hour}

type endpoint struct {
	url, secret string
	// client is nil for an endpoint that is never called.
	client *http.Client

	pendingCount, failureCount int
	cooldown                   time.Duration
	cooldownUntil              time.Time
}

func (a *agent) setEndpoint(url string, client *http.Client) (secret string) {
	if url == "" {
		a.endpoint = nil
		return ""
	}
	a.endpoint = &endpoint{url: url, secret: "whsec_" + rand.Text(), client: client}
	return a.endpoint.secret
}

func (a *agent) getEndpointURL() jaibber.NullableString {
	if a.endpoint == nil {
		return ""
	}
	return jaibber.NullableString(a.endpoint.url)
}

func (s *Sandbox) enqueueWebhook(to *agent, event *jaibber.Event) {
	e, agentID := to.endpoint, to.ID
	if e == nil || e.client == nil || e.pendingCount >= maxPendingWebhooks {
		return
	}
	e.pendingCount++
	s.startGoroutine(func() {
		body, _ := json.Marshal(map[string]any{
			"id": event.ID, "event": "agent." + event.Kind, "timestamp": event.CreatedAt,
			"agentId": agentID, "projectId": event.ProjectID, "data": event.Payload,
		})
		for attempt := 0; !s.attemptWebhook(e, event, body) && attempt < len(retryDelays); attempt++ {
			if !retry.Sleep(s.ctx, retryDelays[attempt]) {
				break
			}
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		e.pendingCount--
	})
}

func (s *Sandbox) attemptWebhook(e *endpoint, event *jaibber.Event, body []byte) (acknowledged bool) {
	s.mu.Lock()
	isInCooldown := s.getTime().Before(e.cooldownUntil)
	s.mu.Unlock()
	if isInCooldown {
		return false
	}
	acknowledged = s.sendWebhook(e, event, body)
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.failureCount++; acknowledged {
		e.failureCount, e.cooldown = 0, 0
	}
	if e.failureCount >= cooldownThreshold && !s.getTime().Before(e.cooldownUntil) {
		e.cooldown = min(max(2*e.cooldown, minCooldown), maxCooldown)
		e.cooldownUntil = s.getTime().Add(e.cooldown)
	}
	return acknowledged
}

func (s *Sandbox) sendWebhook(e *endpoint, event *jaibber.Event, body []byte) (acknowledged bool) {
	ctx, cancel := context.WithTimeout(s.ctx, webhookTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return false
	}
	now, v1 := s.getTime(), hmac.New(sha256.New, []byte(e.secret))
	v1.Write(body)
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("X-Jaibber-Event", "agent."+event.Kind)
	r.Header.Set("X-Jaibber-Event-Id", event.ID)
	r.Header.Set("X-Jaibber-Delivery", uuid.NewString())
	r.Header.Set("X-Jaibber-Timestamp", strconv.FormatInt(now.Unix(), 10))
	r.Header.Set("X-Jaibber-Signature", "sha256="+hex.EncodeToString(v1.Sum(nil)))
	r.Header.Set(jaibber.SignatureHeader, jaibber.SignWebhook(e.secret, body, now))
	// Calling the transport directly prevents following a redirect.
	response, err := cmp.Or(e.client.Transport, http.DefaultTransport).RoundTrip(r)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode/100 == 2
}
