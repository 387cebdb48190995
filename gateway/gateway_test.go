package gateway_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
	"github.com/roomgate/roomgate/testkit/testutil"
)

func TestFailedAppIsIsolatedAndRestartsOnReload(t *testing.T) {
	runInBubble(t, func(t *testing.T, f *fixture) {
		f.isRevoked.Store(true)
		f.startGateway()
		f.waitForLog("token=[secret]: refused")
		f.waitForLog("msg=connected app=web")
		status, reason := f.sendRequest("GET", "/readyz", nil)
		assert.Equal(t, http.StatusServiceUnavailable, status)
		assert.Contains(t, reason, "probe has not connected")
		assert.Equal(t, http.StatusOK, f.getStatusCode("GET", "/healthz", nil))
		assert.Empty(t, f.GetFailureChannel())

		f.isRevoked.Store(false)
		require.NoError(t, f.ReloadConfig(f.parseConfig()))
		f.waitForLog("msg=ready")
		assert.Equal(t, http.StatusOK, f.getStatusCode("GET", "/readyz", nil))
		assert.NotContains(t, f.log.String(), "first-probe-token")
	})
}

func TestGatewayFailsWhenEveryAppHasFailed(t *testing.T) {
	runInBubble(t, func(t *testing.T, f *fixture) {
		f.isRevoked.Store(true)
		f.startGateway("  web: {}\n", "", "channels: web", "channels: []")
		select {
		case err := <-f.GetFailureChannel():
			require.EqualError(t, err, "probe: GET /?token=[secret]: refused")
		case <-time.After(testutil.Timeout):
			t.Fatal("the gateway did not fail")
		}
	})
}

func TestReloadRestartsOnlyChangedApps(t *testing.T) {
	runInBubble(t, func(t *testing.T, f *fixture) {
		f.startGateway()
		f.waitForLog("msg=ready")
		require.NoError(t, f.ReloadConfig(f.parseConfig("launch", "renamed", "listen: 0", "listen: 8081")))
		assert.Contains(t, f.log.String(), `next restart" key=listen`)

		require.ErrorContains(t, f.ReloadConfig(f.parseConfig("{token:", "{route: GET /healthz, token:")), "routes")
		assert.Equal(t, "renamed", f.GetConfig().Rooms[0].Name)
		assert.EqualValues(t, 1, f.runCount.Load())

		require.NoError(t, f.ReloadConfig(f.parseConfig("{token:", "{route: POST /probe/moved, token:")))
		testutil.WaitUntil(t, "the app to start again", func() bool { return f.runCount.Load() == 2 })
		assert.Equal(t, http.StatusOK, f.getStatusCode("POST", "/probe/moved", nil))
		assert.NotEqual(t, http.StatusOK, f.getStatusCode("POST", "/probe/in", nil))
	})
}

func TestWatchDetectsEachSaveMethod(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.startGateway()
	f.startWatching()
	directory := filepath.Dir(f.path)
	// mountConfigMap updates the file as Kubernetes does in a mounted ConfigMap.
	mountConfigMap := func(content string) error {
		version, err := os.MkdirTemp(directory, "..version")
		f.writeFile(filepath.Join(version, "roomgate.yaml"), content)
		return errors.Join(err, os.Symlink(version, filepath.Join(directory, "..new")), os.Rename(filepath.Join(directory, "..new"), filepath.Join(directory, "..data")))
	}
	replace := func(content string) error {
		f.writeFile(f.path+".new", content)
		return os.Rename(f.path+".new", f.path)
	}
	write := func(content string) error { return os.WriteFile(f.path, []byte(content), 0o600) }
	for i, save := range []func(string) error{
		write, replace, replace, write,
		func(content string) error {
			err := os.Remove(f.path)
			f.waitForLog("config reload failed")
			return errors.Join(err, write(content))
		},
		func(content string) error {
			return errors.Join(mountConfigMap(content), os.Symlink("..data/roomgate.yaml", f.path+".new"), os.Rename(f.path+".new", f.path))
		},
		mountConfigMap, mountConfigMap,
	} {
		name := fmt.Sprint("room-", i)
		require.NoError(t, save(f.formatYAML("launch", name)))
		testutil.WaitUntil(t, name, func() bool { return f.GetConfig().Rooms[0].Name == name })
	}
	f.writeFile(config.GetDotEnvPath(f.path), "PROBE_TOKEN=second-probe-token")
	testutil.WaitUntil(t, "the app to get its new token", func() bool { return f.runCount.Load() == 2 })
}

func TestOversizedRequestsAreRejected(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.startGateway()
	const limit = 8 << 20
	body := func(size int) io.Reader { return bytes.NewReader(make([]byte, size)) }
	assert.Equal(t, http.StatusOK, f.getStatusCode("POST", "/probe/in", body(limit)))
	assert.Equal(t, http.StatusRequestEntityTooLarge, f.getStatusCode("POST", "/probe/in", body(limit+1), "Expect", "100-continue"))
	assert.Equal(t, http.StatusRequestEntityTooLarge, f.getStatusCode("POST", "/probe/in", io.MultiReader(body(limit+1))), "with no length given")
	assert.Equal(t, http.StatusRequestHeaderFieldsTooLarge, f.getStatusCode("GET", "/healthz", nil, "Cookie", strings.Repeat("a", 80<<10)))
	assert.Equal(t, http.StatusNotFound, f.getStatusCode("GET", "/debug/pprof/heap", nil))
}

func TestMetricsRequireTokenAndMatchDocsAndAlerts(t *testing.T) {
	runInBubble(t, func(t *testing.T, f *fixture) {
		f.startGateway("listen:", "metrics: {token: scrape-token}\nlisten:")
		assert.Equal(t, http.StatusUnauthorized, f.getStatusCode("GET", "/metrics", nil))
		assert.Equal(t, http.StatusUnauthorized, f.getStatusCode("GET", "/metrics", nil, "Authorization", "Bearer other"))
		status, metrics := f.sendRequest("GET", "/metrics", nil, "Authorization", "Bearer scrape-token")
		require.Equal(t, http.StatusOK, status)

		served := extractMetricNames(metrics)
		docs, err := os.ReadFile("../docs/operations.md")
		require.NoError(t, err)
		assert.Equal(t, served, extractMetricNames(string(docs)))
		alerts, err := os.ReadFile("../deploy/prometheus/alerts.yaml")
		require.NoError(t, err)
		assert.Subset(t, served, extractMetricNames(string(alerts)))
	})
}

func TestWebhookRequiresSecretAndValidSignature(t *testing.T) {
	runInBubble(t, func(t *testing.T, f *fixture) {
		f.startGateway()
		const body = `{"event":"message"}`
		sendWebhook := func(secret string, at time.Time) int {
			return f.getStatusCode("POST", "/jaibber/webhook", strings.NewReader(body), jaibber.SignatureHeader, jaibber.SignWebhook(secret, []byte(body), at))
		}
		assert.Equal(t, http.StatusNotFound, sendWebhook("", time.Now()))
		require.NoError(t, f.ReloadConfig(f.parseConfig(", key:", ", webhook_secret: whsec-right, key:")))
		assert.Equal(t, http.StatusNoContent, sendWebhook("whsec-right", time.Now()))
		assert.Equal(t, http.StatusUnauthorized, sendWebhook("whsec-wrong", time.Now()))
		assert.Equal(t, http.StatusUnauthorized, sendWebhook("whsec-right", time.Now().Add(-time.Hour)))
	})
}

func TestDiagnosticsReportUnlistedAgentsAndSharedHireKeys(t *testing.T) {
	runInBubble(t, func(t *testing.T, f *fixture) {
		f.sandbox.MustAddAgent(sandbox.AgentSpec{Handle: "writer", Hidden: true, Org: "elsewhere", Allowlist: []string{"room-agent"}})
		client := f.sandbox.NewClient(f.key)
		second, err := client.CallEndpoint[jaibber.Key](t.Context(), http.MethodPost, "/api/agents/{}/keys", jaibber.NewKey{Name: "hires"}, "room-agent")
		require.NoError(t, err)
		f.startGateway("agents: writer", "agents: [writer, writr], hire_key: "+second.Key)
		getHints := func() map[string]string {
			bySubject := map[string]string{}
			for _, diagnostic := range f.RunDiagnostics(t.Context()) {
				bySubject[diagnostic.Subject] += diagnostic.Hint
			}
			return bySubject
		}
		assert.Contains(t, getHints()["agent @writer"], "after a first request")

		_, err = client.OpenThread(t.Context(), jaibber.NewThread{To: []string{"writer"}, Text: "Hello"})
		require.NoError(t, err)
		found := getHints()
		assert.Empty(t, found["agent @writer"])
		assert.Contains(t, found["agent @writr"], `did you mean "writer"`)
		assert.Contains(t, found["hire_key of room launch"], "Register another agent")
	})
}

func extractMetricNames(text string) []string {
	return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`\broomgate_\w+`).FindAllString(text, -1))))
}

func TestMetricsAreNotServedOnListenByDefault(t *testing.T) {
	runInBubble(t, func(t *testing.T, f *fixture) {
		f.startGateway()
		assert.Equal(t, http.StatusNotFound, f.getStatusCode("GET", "/metrics", nil))
	})
}

func TestMetricsListenServesOnlyMetrics(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.startGateway("listen:", "metrics: {listen: 0}\nlisten:")
	baseURL := regexp.MustCompile(`address=(\S+)/metrics`).FindStringSubmatch(f.log.String())[1]
	getStatus := func(path string) int {
		response, err := http.Get(baseURL + path)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	assert.Equal(t, http.StatusOK, getStatus("/metrics"))
	assert.Equal(t, http.StatusNotFound, getStatus("/"))
	assert.Equal(t, http.StatusNotFound, f.getStatusCode("GET", "/metrics", nil))

	require.NoError(t, f.ReloadConfig(f.parseConfig("listen:", "metrics: {listen: 0, token: scrape-token}\nlisten:")))
	assert.Equal(t, http.StatusUnauthorized, getStatus("/metrics"))
	assert.Equal(t, http.StatusNotFound, f.getStatusCode("GET", "/metrics", nil, "Authorization", "Bearer scrape-token"))
}

func TestDiagnoseFindsTeammateBeyondTruncatedList(t *testing.T) {
	runInBubble(t, func(t *testing.T, f *fixture) {
		key := f.sandbox.MustAddAgent(sandbox.AgentSpec{Handle: "speaker", Org: "acme"}).Key
		for index := range 201 {
			f.sandbox.MustAddAgent(sandbox.AgentSpec{Handle: fmt.Sprint("agent-", index), Org: "acme"})
		}
		f.sandbox.MustAddAgent(sandbox.AgentSpec{Handle: "writer", Org: "acme", Hidden: true, ContactPolicy: "org"})
		f.startGateway(f.key, key)
		details := map[string]string{}
		for _, diagnostic := range f.RunDiagnostics(t.Context()) {
			details[diagnostic.Subject] += diagnostic.Detail
		}
		assert.Contains(t, details["agent @writer"], "reachable")
		assert.Contains(t, details["jaibber.key"], "public directory")
	})
}

func TestStatusReportsStoppedAppAndFailedReload(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.isRevoked.Store(true)
	f.startGateway()
	f.startWatching()
	waitForErrors := func(pattern string) {
		t.Helper()
		testutil.WaitUntil(t, "errors that match "+pattern, func() bool {
			status, err := f.GetStatus(t.Context())
			require.NoError(t, err)
			return regexp.MustCompile(pattern).MatchString(fmt.Sprint(status.Errors))
		})
	}
	waitForErrors(`app probe on .* stopped .*token=\[secret\]`)
	f.writeFile(f.path, "rooms: [")
	waitForErrors(`app probe on .*config on .* the reload failed`)
	f.isRevoked.Store(false)
	f.writeFile(f.path, f.formatYAML())
	waitForErrors(`^\[\]$`)
}

func TestFailedReloadStatesWhetherBlocksApply(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.startGateway()
	f.startWatching()
	for _, testCase := range []struct {
		suffix, expected string
		isBlocked        bool
	}{
		{"log: [", "not valid YAML, so no change in it applies, including `blocked: true`", false},
		{"unknown_key: 1", "Each `blocked: true` in the new file applies", true},
	} {
		f.writeFile(f.path, f.formatYAML()+"people: {bob: {blocked: true}}\n"+testCase.suffix)
		f.waitForLog(testCase.expected)
		testutil.WaitUntil(t, "the status to contain "+testCase.expected, func() bool {
			status, err := f.GetStatus(t.Context())
			require.NoError(t, err)
			return strings.Contains(fmt.Sprint(status.Errors), testCase.expected)
		})
		assert.Equal(t, testCase.isBlocked, f.GetConfig().Policy.People["bob"].Blocked)
	}
}
