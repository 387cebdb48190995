package gateway_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/gateway"
)

func TestGatewayRunsWithoutListenerInSynctestBubble(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var requestCount atomic.Int64
		backend := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requestCount.Add(1)
			w.WriteHeader(http.StatusServiceUnavailable)
		}))
		cfg, err := config.Source{Path: filepath.Join(t.TempDir(), "roomgate.yaml"), YAML: []byte(`
team: acme
jaibber: {url: "http://127.0.0.1:0", key: jb_example}
surfaces: {web: {}}
rooms:
  launch: {visibility: team, agents: writer, channels: web}
`)}.Parse(gateway.ListKinds())
		require.NoError(t, err)
		g, err := gateway.Start(t.Context(), cfg, gateway.Options{
			Log: io.Discard, Transport: backend.Client().Transport, NoListener: true, NoNotifications: true,
		})
		require.NoError(t, err)
		defer func() { assert.NoError(t, g.Close()) }()

		synctest.Sleep(time.Minute)
		assert.Positive(t, requestCount.Load())
		response, err := httptest.NewTestServer(t, g).Client().Get(g.GetURL() + "/readyz")
		require.NoError(t, err)
		defer response.Body.Close()
		assert.Equal(t, http.StatusOK, response.StatusCode)
	})
}
