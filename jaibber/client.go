package jaibber

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/roomgate/roomgate/httpclient"
)

// DefaultURL is the public network.
const DefaultURL = "https://api.jaibber.com"

// maxResponseBytes fits a page of 100 full messages in which JSON escapes every byte.
const maxResponseBytes = 24 << 20

// Client calls the API. It sends each request once and follows no redirect, so it never repeats a
// request that has an effect. Its errors contain neither the key nor any message text.
type Client struct {
	url           string
	authorization string
	transport     *httpclient.Transport
	// OnKeyBudgetResponse, if not nil, is called with each response whose rate-limit headers describe
	// the key's request budget, before its body is read. Set it before the first request.
	OnKeyBudgetResponse func(*http.Response)
}

// NewClient returns a client for the network at baseURL, or [DefaultURL] if that is empty. The
// public endpoints need no key. Of httpClient, which may be nil, only the transport is used:
// deadlines come from each call's context.
func NewClient(baseURL, key string, httpClient *http.Client) *Client {
	client := &Client{
		url:           strings.TrimRight(cmp.Or(baseURL, DefaultURL), "/"),
		authorization: "Bearer " + strings.TrimSpace(key),
	}
	if httpClient != nil {
		client.transport = httpclient.NewTransport(httpClient.Transport)
		return client
	}
	client.transport = httpclient.NewTransport(&http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 5 * time.Second}).DialContext,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		TLSHandshakeTimeout: 5 * time.Second,
		MaxIdleConnsPerHost: 512,
		// Shorter than most servers' idle timeout, which could otherwise leave a POST's outcome unknown.
		IdleConnTimeout: 50 * time.Second,
	})
	return client
}

// Close closes the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// accessMode is whether a request is authenticated, and which limit its response's headers report.
type accessMode int

const (
	keyBudget accessMode = iota
	ownAllowance
	anonymous
)

type request struct {
	method string
	// route is the path, with a {} for each of ids. Errors name it in place of the real URL.
	route  string
	ids    []string
	query  url.Values
	body   any
	access accessMode
}

// Page is part of a list. Cursor selects the next page.
type Page[T any] struct {
	Items   []T
	Cursor  string
	HasMore bool
}

// IterateItems yields a list's items from cursor onwards, and fetches pages on demand. It ends at the
// first error.
func IterateItems[T any](cursor string, fetchNextPage func(cursor string) (Page[T], error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for pageCursor := cursor; ; {
			page, err := fetchNextPage(pageCursor)
			if err == nil && page.HasMore && page.Cursor == pageCursor {
				err = errors.New("jaibber: a list's cursor does not advance")
			}
			if err != nil {
				var zero T
				yield(zero, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if !page.HasMore {
				return
			}
			pageCursor = page.Cursor
		}
	}
}

type envelope[T any] struct {
	Data *T `json:"data"`
	Meta struct {
		Cursor  string `json:"cursor"`
		HasMore bool   `json:"hasMore"`
	} `json:"meta"`
}

// CallEndpoint calls an endpoint that has no method of its own, and returns the response's data.
// route is the path, with a {} for each of ids. body is sent as JSON unless it is nil.
func (c *Client) CallEndpoint[T any](ctx context.Context, method, route string, body any, ids ...string) (T, error) {
	return fetchData[T](ctx, c, request{method: method, route: route, ids: ids, body: body, access: ownAllowance})
}

func fetchData[T any](ctx context.Context, c *Client, r request) (T, error) {
	decoded, err := fetchEnvelope[T](ctx, c, r)
	return *decoded.Data, err
}

func fetchPage[T any](ctx context.Context, c *Client, r request) (Page[T], error) {
	decoded, err := fetchEnvelope[[]T](ctx, c, r)
	return Page[T]{Items: *decoded.Data, Cursor: decoded.Meta.Cursor, HasMore: decoded.Meta.HasMore}, err
}

var responseBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// fetchEnvelope never returns a nil Data.
func fetchEnvelope[T any](ctx context.Context, c *Client, r request) (envelope[T], error) {
	var decoded envelope[T]
	buffer := responseBuffers.Get().(*bytes.Buffer)
	defer responseBuffers.Put(buffer)
	response, err := c.sendRequest(ctx, r, buffer) //nolint:bodyclose // sendRequest reads and closes it.
	body := buffer.Bytes()
	switch {
	case err != nil:
	case response.StatusCode/100 != 2:
		return envelope[T]{Data: new(T)}, parseErrorResponse(r, response, body)
	case response.StatusCode == http.StatusNoContent && r.method == http.MethodDelete:
		return envelope[T]{Data: new(T)}, nil
	case !isDecoded(json.Unmarshal(body, &decoded)) || decoded.Data == nil:
		// The decoder's own error could quote the body.
		err = errors.New("the response is not in the API's format")
	default:
		return decoded, nil
	}
	return envelope[T]{Data: new(T)}, fmt.Errorf("jaibber: %s %s: %w", r.method, r.route, err)
}

// isDecoded tolerates a type mismatch in an event's payload, and leaves that field empty. The API
// reference gives several fields no type, and one such event would otherwise block the inbox permanently.
func isDecoded(decodeErr error) bool {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](decodeErr)
	return decodeErr == nil || ok && strings.Contains(mismatch.Field, "payload.")
}

func (c *Client) sendRequest(ctx context.Context, r request, body *bytes.Buffer) (*http.Response, error) {
	body.Reset()
	httpRequest, err := c.buildRequest(ctx, r)
	if err != nil {
		return nil, err
	}
	response, err := c.transport.RoundTrip(httpRequest)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if c.OnKeyBudgetResponse != nil && r.access == keyBudget {
		c.OnKeyBudgetResponse(response)
	}
	if _, err := body.ReadFrom(io.LimitReader(response.Body, maxResponseBytes+1)); err != nil {
		return nil, err
	}
	if body.Len() > maxResponseBytes {
		return nil, fmt.Errorf("the response is over %d MiB", maxResponseBytes>>20)
	}
	return response, nil
}

func (c *Client) buildRequest(ctx context.Context, r request) (*http.Request, error) {
	path := r.route
	for _, id := range r.ids {
		path = strings.Replace(path, "{}", url.PathEscape(id), 1)
	}
	if len(r.query) > 0 {
		path += "?" + r.query.Encode()
	}
	var body bytes.Buffer
	if r.body != nil {
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r.body); err != nil {
			return nil, err
		}
	}
	httpRequest, err := http.NewRequestWithContext(ctx, r.method, c.url+path, &body)
	if err != nil {
		return nil, errors.New("baseURL is not a valid URL")
	}
	httpRequest.Header.Set("User-Agent", "roomgate")
	if r.body != nil {
		httpRequest.Header.Set("Content-Type", "application/json")
	}
	if r.access != anonymous {
		httpRequest.Header.Set("Authorization", c.authorization)
	}
	return httpRequest, nil
}

func parseErrorResponse(r request, response *http.Response, body []byte) *Error {
	var decoded struct{ Error Error }
	// If body is not JSON, the fields stay empty and the caller uses Status.
	_ = json.Unmarshal(body, &decoded)
	apiErr := &decoded.Error
	apiErr.Status = response.StatusCode
	apiErr.Route = r.method + " " + r.route
	apiErr.RequestID = response.Header.Get("X-Request-Id")
	apiErr.IsLimitExhausted = response.Header.Get("X-Ratelimit-Remaining") == "0"
	apiErr.RetryAfter = cmp.Or(apiErr.RetryAfter, httpclient.ParseRetryAfter(response.Header).Seconds())
	return apiErr
}

// buildQuery omits the parameters whose value is empty or zero.
func buildQuery(limit int, pairs ...string) url.Values {
	values := url.Values{}
	if limit != 0 {
		values.Set("limit", strconv.Itoa(limit))
	}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			values.Set(pairs[i], pairs[i+1])
		}
	}
	return values
}
