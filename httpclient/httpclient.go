// Package httpclient is the HTTP layer of every app and back end. It tells whether a failed request
// may have been sent, parses Retry-After, and keeps URLs, which can contain secrets, out of errors.
package httpclient

import (
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// maxIdleConnections lets a burst of concurrent calls to one host reuse its connections.
const maxIdleConnections = 256

// Transport is an [http.RoundTripper] whose errors work with [IsUnsent].
type Transport struct {
	base http.RoundTripper
	// OnResponse, if not nil, is called with each response before its body is read.
	OnResponse func(*http.Response)
}

// NewTransport wraps base. If base is nil, it uses a new connection pool with Go's default settings.
func NewTransport(base http.RoundTripper) *Transport {
	if base == nil {
		pool := http.DefaultTransport.(*http.Transport).Clone()
		pool.MaxIdleConns, pool.MaxIdleConnsPerHost = 0, maxIdleConnections
		// Without pings, every call on a dead HTTP/2 connection times out until TCP detects it.
		pool.HTTP2 = &http.HTTP2Config{SendPingTimeout: 20 * time.Second}
		base = pool
	}
	return &Transport{base: base}
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	// A base that does not report to httptrace leaves isDialing false, so its errors count as sent.
	var isDialing, isConnected atomic.Bool
	response, err := t.base.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { isDialing.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { isConnected.Store(true) },
	})))
	if err != nil && isDialing.Load() && !isConnected.Load() {
		return nil, unsentError{err}
	}
	if err == nil && t.OnResponse != nil {
		t.OnResponse(response)
	}
	return response, err
}

// CloseIdleConnections closes the idle connections of the underlying transport.
func (t *Transport) CloseIdleConnections() { (&http.Client{Transport: t.base}).CloseIdleConnections() }

type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// IsUnsent reports whether err is from a [Transport] that got no connection, as after a DNS, dial,
// proxy or TLS failure. After any other error the server may have acted on the request.
func IsUnsent(err error) bool {
	_, isUnsent := errors.AsType[unsentError](err)
	return isUnsent
}

// RemoveURL returns the cause of an [url.Error], whose own message quotes the URL, or else err.
func RemoveURL(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err
	}
	return err
}

// ParseRetryAfter returns the delay in the Retry-After header, given in seconds or as a date. It is
// zero if the header is missing or invalid, and at most a week.
func ParseRetryAfter(header http.Header) time.Duration {
	const maxDelay = 7 * 24 * time.Hour
	value := strings.TrimSpace(header.Get("Retry-After"))
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxDelay.Seconds()) * float64(time.Second))
	}
	retryAt, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(retryAt.Sub(now), 0), maxDelay)
}
