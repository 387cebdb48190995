package slacktest

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// The kinds of envelope.
const (
	EventsAPI   = "events_api"
	Interactive = "interactive"
)

// AckTimeout is how long the app has to acknowledge an envelope.
const AckTimeout = 3 * time.Second

var retryDelays = [...]time.Duration{0, time.Minute, 5 * time.Minute}

// delivery sends events and presses to the app, and retries them. Server.mu guards its fields.
type delivery struct {
	*Server

	requestURL       string
	requestTransport http.RoundTripper
	sockets          []*socket
	socketIndex      int
	tickets          map[string]bool
	pending          map[string]*envelope
	stats            DeliveryStats
}

// DeliveryStats counts the outcomes of events and presses.
type DeliveryStats struct {
	Acked, Retried, Lost int
	// Pending counts the envelopes that wait for an acknowledgement or a retry.
	Pending int
}

type envelope struct {
	id, kind string
	payload  []byte
	attempt  int
	timer    *time.Timer
}

// GetDeliveryStats returns the current counts.
func (s *Server) GetDeliveryStats() DeliveryStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.delivery.stats
	stats.Pending = len(s.delivery.pending)
	return stats
}

// SetRequestURL switches from Socket Mode to signed HTTP requests, if address passes Slack's
// url_verification challenge. A nil transport selects [Server.GetTransport].
func (s *Server) SetRequestURL(ctx context.Context, address string, transport http.RoundTripper) error {
	challenge := object{"type": "url_verification", "challenge": "3eZbrw1aBm2rZgRNFdxV"}
	responseBody, err := s.delivery.postEnvelope(ctx, transport, address, envelope{kind: EventsAPI, payload: fakeserver.EncodeJSON(challenge)})
	if err != nil {
		return err
	}
	if !bytes.Contains(responseBody, []byte(challenge["challenge"].(string))) {
		return fmt.Errorf("%s did not echo the challenge", address)
	}
	s.delivery.storeRequestURL(address, transport)
	return nil
}

func (d *delivery) storeRequestURL(address string, transport http.RoundTripper) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.requestURL, d.requestTransport = address, transport
}

// DeliverPayload sends payload unchanged, such as a recorded one, in an envelope of type kind.
func (s *Server) DeliverPayload(kind string, payload json.RawMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delivery.dispatchEnvelope(&envelope{kind: kind, payload: payload})
}

func (d *delivery) emitEvent(event any) { d.emitEncoded(fakeserver.EncodeJSON(event), nil) }

func (d *delivery) emitEncoded(start, rest []byte) {
	const wrapperBytes = 320
	payload := make([]byte, 0, wrapperBytes+len(start)+len(rest))
	payload = append(payload, `{"type":"event_callback","token":"unused","team_id":"`+TeamID+`","api_app_id":"`+AppID+`","event":`...)
	payload = append(append(payload, start...), rest...)
	payload = fmt.Appendf(payload, `,"event_id":"%s","event_time":%d,"authorizations":[{"team_id":"`+TeamID+`","user_id":"%s","is_bot":true,"is_enterprise_install":false}],"is_ext_shared_channel":false}`,
		d.newID("Ev"), d.GetTime().Unix(), d.options.BotUser)
	d.dispatchEnvelope(&envelope{kind: EventsAPI, payload: payload})
}

// dispatchEnvelope makes one delivery attempt. If no socket is open, the attempt times out.
func (d *delivery) dispatchEnvelope(e *envelope) {
	if d.ctx.Err() != nil {
		return
	}
	e.id = d.newID("env-")
	d.scheduleTimeout(e, AckTimeout, d.handleAckTimeout)
	if d.requestURL != "" {
		address, transport, attempt := d.requestURL, d.requestTransport, *e
		d.running.Go(func() {
			d.runHook(Call{Method: Event})
			if _, err := d.postEnvelope(d.ctx, transport, address, attempt); err == nil {
				d.handleAck(attempt.id)
			}
		})
	} else if len(d.sockets) > 0 {
		d.socketIndex++
		d.sockets[d.socketIndex%len(d.sockets)].queue.PushItem(frame{payload: e.payload, data: fmt.Appendf(nil,
			`{"envelope_id":"%s","type":"%s","accepts_response_payload":false,"retry_attempt":%d,"retry_reason":"%s","payload":`,
			e.id, e.kind, e.attempt, fakeserver.SelectValue(e.attempt > 0, "timeout", ""))})
	}
}

// scheduleTimeout marks e as pending, and calls onTimeout unless e is acknowledged within delay.
func (d *delivery) scheduleTimeout(e *envelope, delay time.Duration, onTimeout func(*envelope)) {
	d.pending[e.id] = e
	e.timer = time.AfterFunc(delay, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.pending[e.id] == e {
			delete(d.pending, e.id)
			onTimeout(e)
		}
	})
}

func (d *delivery) handleAckTimeout(e *envelope) {
	if e.kind == Interactive || d.options.NoRetries || e.attempt == len(retryDelays) {
		d.stats.Lost++
		return
	}
	d.stats.Retried++
	delay := retryDelays[e.attempt]
	// The retry has a new id, because a late acknowledgement does not cancel it.
	retry := &envelope{id: d.newID("wait-"), kind: e.kind, payload: e.payload, attempt: e.attempt + 1}
	if delay == 0 {
		d.dispatchEnvelope(retry)
		return
	}
	d.scheduleTimeout(retry, delay, d.dispatchEnvelope)
}

func (d *delivery) handleAck(id string) {
	d.runHook(Call{Method: Ack})
	d.mu.Lock()
	if e := d.pending[id]; e != nil && d.takeFault(Ack, "") == nil {
		e.timer.Stop()
		delete(d.pending, id)
		d.stats.Acked++
	}
	d.mu.Unlock()
	d.runHook(Call{Method: Ack, After: true})
}

func (d *delivery) postEnvelope(ctx context.Context, transport http.RoundTripper, address string, e envelope) ([]byte, error) {
	body, contentType := e.payload, "application/json"
	if e.kind == Interactive {
		body, contentType = []byte(url.Values{"payload": {string(body)}}.Encode()), "application/x-www-form-urlencoded"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", contentType)
	SignRequest(request.Header, SigningSecret, d.GetTime(), body)
	if e.attempt > 0 {
		request.Header.Set("X-Slack-Retry-Num", strconv.Itoa(e.attempt))
		request.Header.Set("X-Slack-Retry-Reason", "http_timeout")
	}
	if transport == nil {
		transport = d.GetTransport()
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("%s returned status %s", address, response.Status)
	}
	return io.ReadAll(response.Body)
}

// SignRequest adds the headers with which Slack signs a request's body.
func SignRequest(header http.Header, secret string, signedAt time.Time, body []byte) {
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "v0:%d:%s", signedAt.Unix(), body)
	header.Set("X-Slack-Request-Timestamp", strconv.FormatInt(signedAt.Unix(), 10))
	header.Set("X-Slack-Signature", "v0="+hex.EncodeToString(mac.Sum(nil)))
}
