package teamstest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/surfaces"
)

const (
	responseTimeout = 15 * time.Second
	resendDelay     = time.Second
	maxInFlight     = 512
)

// EndpointResponse is the gateway's response to an activity.
type EndpointResponse struct {
	Status int
	Body   string
}

type messagingEndpoint struct {
	url    string
	client *http.Client
}

// activitySender posts activities to the messaging endpoint.
type activitySender struct {
	getToken func() string
	// networkTransport is used unless the gateway has a transport of its own.
	networkTransport *http.Transport
	endpoint         atomic.Pointer[messagingEndpoint]
	executor         *surfaces.KeyedExecutor
	ctx              context.Context
	cancel           context.CancelFunc
}

func newActivitySender(getToken func() string) *activitySender {
	ctx, cancel := context.WithCancel(context.Background())
	return &activitySender{
		getToken: getToken, executor: surfaces.NewKeyedExecutor(maxInFlight), ctx: ctx, cancel: cancel,
		networkTransport: &http.Transport{MaxIdleConnsPerHost: maxInFlight, DisableCompression: true},
	}
}

func (a *activitySender) Close() {
	a.cancel()
	a.executor.Wait()
	a.networkTransport.CloseIdleConnections()
}

// enqueueActivity sends body after the earlier activities of conversationID. Like Teams, it retries once, after
// resendDelay.
func (a *activitySender) enqueueActivity(ctx context.Context, conversationID string, body []byte) error {
	queued := a.executor.Go(ctx, conversationID, func() {
		response, err := a.postActivity(a.ctx, "Bearer "+a.getToken(), body)
		if (err != nil || response.Status >= http.StatusInternalServerError) && retry.Sleep(a.ctx, resendDelay) {
			_, _ = a.postActivity(a.ctx, "Bearer "+a.getToken(), body) // Teams discards the activity after a second failure.
		}
	})
	if !queued {
		return ctx.Err()
	}
	return nil
}

func (a *activitySender) postActivity(ctx context.Context, authorization string, body []byte) (EndpointResponse, error) {
	endpoint := a.endpoint.Load()
	if endpoint == nil {
		return EndpointResponse{}, errors.New("no gateway is connected")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint.url, bytes.NewReader(body))
	if err != nil {
		return EndpointResponse{}, err
	}
	request.Header["Content-Type"] = []string{"application/json; charset=utf-8"}
	if authorization != "" {
		request.Header["Authorization"] = []string{authorization}
	}
	response, err := endpoint.client.Do(request)
	if err != nil {
		return EndpointResponse{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return EndpointResponse{Status: response.StatusCode, Body: string(content)}, err
}

// DeliverActivity posts body to the messaging endpoint once, with a valid token, and returns the response.
func (s *Server) DeliverActivity(ctx context.Context, body []byte) (EndpointResponse, error) {
	return s.sender.postActivity(ctx, "Bearer "+s.getActivityToken(), body)
}

// DeliverWithAuthorization is DeliverActivity with authorization as the Authorization header.
func (s *Server) DeliverWithAuthorization(ctx context.Context, authorization string, body []byte) (EndpointResponse, error) {
	return s.sender.postActivity(ctx, authorization, body)
}
