package discord

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/httpclient"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces"
)

const (
	callTimeout = 20 * time.Second
	// A call waits at most this long for a rate limit before it returns Throttled. maxWriteWait exceeds
	// the 5-second window of a channel's post limit. maxReadWait is longer, because a failed page
	// discards all earlier pages.
	maxWriteWait = 5500 * time.Millisecond
	maxReadWait  = 30 * time.Second
	// callReserve is the time before a deadline that is reserved for the request itself.
	callReserve     = 2 * time.Second
	maxReadAttempts = 3
)

// restClient sends each request once through discordgo. The library's retries and waits are disabled:
// they repeat POSTs, ignore the context, and hold a per-route lock during the request.
type restClient struct {
	baseURL     string
	session     *discordgo.Session
	transport   *httpclient.Transport
	limiter     *rateLimiter
	serverClock *surfaces.ServerClock
}

func newRESTClient(settings *Settings, transport http.RoundTripper, limiter *rateLimiter, serverClock *surfaces.ServerClock) *restClient {
	session, _ := discordgo.New("Bot " + settings.normalizeToken()) // It never fails.
	session.ShouldRetryOnRateLimit, session.MaxRestRetries, session.LogLevel = false, 0, -1
	return &restClient{
		baseURL:     strings.TrimRight(settings.APIURL, "/"),
		session:     session,
		serverClock: serverClock,
		limiter:     limiter,
		transport:   httpclient.NewTransport(transport),
	}
}

type request struct {
	method, path string
	body         any
	file         *discordgo.File
	priority     priority
}

// getJSON sends a GET and decodes the response into result. It retries after HTTP 429.
func (r *restClient) getJSON(ctx context.Context, path string, result any) (err error) {
	call := request{method: http.MethodGet, path: path}
	for range maxReadAttempts {
		err = r.sendRequest(ctx, call, result)
		if extractAPIError(err).status != http.StatusTooManyRequests {
			break
		}
	}
	return err
}

// visitPages calls visit for each item of a list that is paginated by ID. visit returns the item's
// ID. pathPrefix must end with "?" or "&".
func (r *restClient) visitPages[T any](ctx context.Context, pathPrefix string, limit int, visit func(T) string) error {
	for after := "0"; ; {
		var page []T
		if err := r.getJSON(ctx, fmt.Sprintf("%slimit=%d&after=%s", pathPrefix, limit, after), &page); err != nil {
			return err
		}
		for _, item := range page {
			if id := visit(item); compareIDs(id, after) > 0 {
				after = id
			}
		}
		if len(page) < limit {
			return nil
		}
	}
}

// sendRequest sends one request. Its error is a [chat.Error] without the URL, because interaction URLs
// contain a token.
func (r *restClient) sendRequest(ctx context.Context, call request, result any) error {
	contentType, body, err := call.encodeBody()
	if err != nil {
		return chat.NewError(chat.ContentRejected, err)
	}
	callRoute, maxWait := parseRoute(call.method, call.path), maxWriteWait
	if call.method == http.MethodGet {
		maxWait = maxReadWait
	}
	if deadline, hasDeadline := ctx.Deadline(); hasDeadline {
		maxWait = min(maxWait, time.Until(deadline)-callReserve)
	}
	if err := r.limiter.waitForLimits(ctx, callRoute, call.priority, maxWait); err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// discordgo returns neither the status nor the headers.
	response, transport := &http.Response{}, *r.transport
	transport.OnResponse = func(received *http.Response) { response = received }
	responseBody, err := r.session.RequestWithLockedBucket(call.method, r.baseURL+call.path, contentType, body,
		discordgo.NewRatelimiter().LockBucket(""), 0,
		discordgo.WithContext(ctx), discordgo.WithClient(&http.Client{Transport: &transport, CheckRedirect: rejectRedirect}))
	r.serverClock.ObserveResponse(response.Header)
	r.limiter.observeHeaders(callRoute, response.Header)
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		return r.handleErrorResponse(callRoute, response, responseBody)
	case httpclient.IsUnsent(err):
		return chat.NewError(chat.Unavailable, httpclient.RemoveURL(err))
	case err != nil:
		return chat.NewError(chat.OutcomeUnknown, httpclient.RemoveURL(err))
	case result != nil:
		if err := json.Unmarshal(responseBody, result); err != nil {
			return chat.NewError(chat.OutcomeUnknown, fmt.Errorf("decoding Discord's response: %w", err))
		}
	}
	return nil
}

func (c request) encodeBody() (contentType string, body []byte, err error) {
	switch {
	case c.file != nil:
		return discordgo.MultipartBodyWithJSON(c.body, []*discordgo.File{c.file})
	case c.body != nil:
		body, err = json.Marshal(c.body)
	}
	return "application/json", body, err
}

func (r *restClient) handleErrorResponse(callRoute route, response *http.Response, responseBody []byte) error {
	var body struct {
		Code       int         `json:"code"`
		Message    string      `json:"message"`
		RetryAfter json.Number `json:"retry_after"`
		Global     bool        `json:"global"`
	}
	fromProxy := json.Unmarshal(responseBody, &body) != nil
	apiErr := apiError{status: response.StatusCode, code: body.Code, message: body.Message}
	classified := &chat.Error{Code: apiErr.classifyResponse(), Err: apiErr}
	if classified.Code == chat.Throttled {
		classified.RetryAfter = cmp.Or(parseSeconds(body.RetryAfter.String()), httpclient.ParseRetryAfter(response.Header), time.Second)
		if body.Global || fromProxy {
			callRoute = globalRoute
		}
		classified.PostOnly = callRoute != globalRoute
		r.limiter.blockRoute(callRoute, classified.RetryAfter)
	}
	return classified
}

func rejectRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// parseSeconds parses a delay in seconds. It returns zero unless input is a positive number, and at
// most 24 hours.
func parseSeconds(input string) time.Duration {
	if number, _ := strconv.ParseFloat(input, 64); number > 0 {
		return time.Duration(min(number, 24*60*60) * float64(time.Second))
	}
	return 0
}
