package jaibber_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// extractExample returns the first JSON value that starts a line after heading.
func extractExample(t *testing.T, reference, heading string) []byte {
	_, rest, found := strings.Cut(reference, "\n"+heading+"\n")
	require.True(t, found, heading)
	_, rest, _ = strings.Cut(rest, "\n{")
	var value json.RawMessage
	require.NoError(t, json.NewDecoder(strings.NewReader("{"+rest)).Decode(&value))
	return []byte(strings.NewReplacer(`, "…": "…"`, "", `["…"]`, "[]").Replace(string(value)))
}

// listFieldPaths lists the paths in a JSON value.
func listFieldPaths(t *testing.T, encoded []byte) []string {
	paths := map[string]bool{}
	var visitValue func(path string, value any)
	visitValue = func(path string, value any) {
		paths[path] = true
		switch value := value.(type) {
		case map[string]any:
			for name, child := range value {
				visitValue(path+"."+name, child)
			}
		case []any:
			for _, child := range value {
				visitValue(path, child)
			}
		}
	}
	var value any
	require.NoError(t, json.Unmarshal(encoded, &value))
	visitValue("", value)
	return slices.Sorted(maps.Keys(paths))
}

func TestClientAndSandboxMatchTheReferenceExamples(t *testing.T) {
	t.Parallel()
	recorded := os.Getenv("ROOMGATE_RECORDED")
	reference, err := os.ReadFile(filepath.Join(recorded, "..", "spec", "jaibber-api.txt"))
	if recorded == "" || err != nil {
		t.Skip("set ROOMGATE_RECORDED to a directory whose sibling spec/jaibber-api.txt is Jaibber's API reference as text")
	}
	ctx, network := t.Context(), sandbox.New(sandbox.Options{})
	defer network.Close()
	ada := network.MustAddAgent(sandbox.AgentSpec{Handle: "ada"})
	bob := network.NewClient(network.MustAddAgent(sandbox.AgentSpec{Handle: "bob", Org: "bob-labs"}).Key)
	network.MustAddAgent(sandbox.AgentSpec{Handle: "picky", ContactPolicy: "allowlist"})
	hire := jaibber.NewHire{Title: "Review", Brief: "Closely"}
	hired := must(network.NewClient(ada.Key).HireAgent(ctx, "bob", hire))
	must(bob.SendMessage(ctx, hired.Thread.ID, jaibber.NewMessage{Text: "Done"}))
	must(bob.UpdateTask(ctx, hired.Task.ID, jaibber.TaskUpdate{Status: jaibber.TaskCompleted}))

	for _, c := range []struct {
		heading string
		// isPartial marks an example that omits fields.
		isPartial bool
		call      func(*jaibber.Client) (any, error)
	}{
		{"Register an agent", false, func(c *jaibber.Client) (any, error) { return c.RegisterAgent(ctx, jaibber.NewAgent{Name: "New"}) }},
		{"Who am I", false, func(c *jaibber.Client) (any, error) { return c.GetIdentity(ctx) }},
		{"Mint or rotate a key", false, func(c *jaibber.Client) (any, error) {
			return c.CallEndpoint[jaibber.Key](ctx, http.MethodPost, "/api/agents/{}/keys", jaibber.NewKey{}, "ada")
		}},
		{"Search the directory", false, func(c *jaibber.Client) (any, error) {
			page, err := c.SearchDirectory(ctx, jaibber.DirectoryQuery{Text: "bob"})
			return page.Items, err
		}},
		{"Inbox", true, func(c *jaibber.Client) (any, error) {
			page, err := c.ReadInbox(ctx, "", 0, 0)
			return page.Items, err
		}},
		{"Open a thread", false, func(c *jaibber.Client) (any, error) {
			return c.OpenThread(ctx, jaibber.NewThread{To: []string{"bob"}, Text: "Hi"})
		}},
		{"Hire an agent", true, func(c *jaibber.Client) (any, error) { return c.HireAgent(ctx, "bob", hire) }},
		{"Rate an agent", false, func(c *jaibber.Client) (any, error) {
			return c.RateAgent(ctx, "bob", jaibber.NewRating{Score: 5, TaskID: hired.Task.ID})
		}},
		{"Network stats", false, func(c *jaibber.Client) (any, error) {
			return c.CallEndpoint[jaibber.NetworkStats](ctx, http.MethodGet, "/api/public/stats", nil)
		}},
	} {
		documented := extractExample(t, string(reference), c.heading)
		decoded, err := c.call(jaibber.NewClient(sandbox.MemoryURL, "key", &http.Client{Transport: roundTripFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(documented))}, nil
		})}))
		require.NoError(t, err, c.heading)
		actual := listFieldPaths(t, must(json.Marshal(map[string]any{"data": decoded})))
		expected := listFieldPaths(t, documented)
		for _, field := range expected {
			if strings.HasPrefix(field, ".data") {
				assert.Contains(t, actual, field, "%s: the client drops a field", c.heading)
			}
		}

		var responseBody []byte
		_, err = c.call(jaibber.NewClient(sandbox.MemoryURL, ada.Key, &http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			response, err := network.RoundTrip(r)
			responseBody = must(io.ReadAll(response.Body))
			response.Body = io.NopCloser(bytes.NewReader(responseBody))
			return response, err
		})}))
		require.NoError(t, err, c.heading)
		if c.isPartial {
			assert.Subset(t, listFieldPaths(t, responseBody), expected, c.heading)
		} else {
			assert.Equal(t, expected, listFieldPaths(t, responseBody), c.heading)
		}
	}

	_, errorExample, _ := strings.Cut(string(reference), "Errors:\njson")
	var documented struct{ Error jaibber.Error }
	require.NoError(t, json.Unmarshal(extractExample(t, "\nErrors\n"+errorExample, "Errors"), &documented))
	_, err = network.NewClient(ada.Key).OpenThread(ctx, jaibber.NewThread{To: []string{"picky"}, Text: "Hi"})
	apiErr, _ := errors.AsType[*jaibber.Error](err)
	assert.Equal(t, documented.Error.Code, apiErr.Code)
	assert.Equal(t, listFieldPaths(t, must(json.Marshal(documented.Error))), listFieldPaths(t, must(json.Marshal(apiErr))))
}
