package httpclient

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIsUnsentOnlyWithoutAConnection(t *testing.T) {
	abort := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	aborting, untrusted, closed := httptest.NewServer(abort), httptest.NewTLSServer(abort), httptest.NewServer(abort)
	defer aborting.Close()
	defer untrusted.Close()
	closed.Close()
	client := &http.Client{Transport: NewTransport(nil)}
	for server, expected := range map[*httptest.Server]bool{aborting: false, untrusted: true, closed: true} {
		_, err := client.Post(server.URL+"/secret", "", nil) //nolint:bodyclose // Every request fails.
		require.Error(t, err)
		assert.Equal(t, expected, IsUnsent(RemoveURL(err)), err)
		assert.NotContains(t, RemoveURL(err).Error(), "secret")
	}
}

func TestParseRetryAfter(t *testing.T) {
	for value, expected := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "NaN": 0, "30": 30 * time.Second, " 0.25 ": 250 * time.Millisecond, "1e99": 7 * 24 * time.Hour,
		"Sat, 01 Jan 2000 00:01:00 GMT": time.Minute,
	} {
		assert.Equal(t, expected, ParseRetryAfter(http.Header{"Retry-After": {value}, "Date": {"Sat, 01 Jan 2000 00:00:00 GMT"}}), value)
	}
}
