package cli

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/config"
)

// runCommand runs the root command with args, reading stdin as its standard input.
func runCommand(t testing.TB, stdin string, args ...string) (stdout string, err error) {
	var out bytes.Buffer
	root := NewRootCommand()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(io.Discard)
	err = root.ExecuteContext(t.Context())
	return out.String(), err
}

const minimalConfig = `team: acme
jaibber: {url: "http://127.0.0.1:1", key: jb_0123456789}
surfaces:
  slack: {bot_token: xoxb-1, app_token: xapp-1, api_url: "http://127.0.0.1:1/api/"}
  web: {}
people:
  alice: {slack: U0ALICE}
rooms:
  launch: {members: {alice: owner}, agents: writer, channels: web}
`

func writeConfig(t testing.TB, yaml string) string {
	path := filepath.Join(t.TempDir(), "roomgate.yaml")
	require.NoError(t, os.WriteFile(path, []byte(yaml), 0o600))
	return path
}

func TestCheckListsEveryErrorAsTextOrJSON(t *testing.T) {
	t.Parallel()
	output, err := runCommand(t, "", "check", writeConfig(t, minimalConfig))
	require.NoError(t, err)
	assert.Contains(t, output, "is valid: 2 apps, 1 room, 1 listed")

	invalidPath := writeConfig(t, strings.NewReplacer("owner", "onwer", "people", "peple").Replace(minimalConfig))
	_, err = runCommand(t, "", "check", invalidPath)
	require.ErrorContains(t, err, "has 2 errors\n"+invalidPath+":6:")
	output, err = runCommand(t, "", "check", "--json", "-c", invalidPath)
	require.Error(t, err)
	var validationErrors config.ValidationErrors
	require.NoError(t, json.Unmarshal([]byte(output), &validationErrors))
	require.Len(t, validationErrors, 2)
	assert.Equal(t, 9, validationErrors[1].Line)
}

func TestInvalidCommandLineReportsExpectedUsage(t *testing.T) {
	t.Parallel()
	path := writeConfig(t, minimalConfig)
	for line, expected := range map[string]string{
		"docter":                      "doctor",
		"serve --port 80":             "roomgate serve --help",
		"login":                       "roomgate login alice",
		"login alise":                 `did you mean "alice"`,
		"status":                      "creates it on its first start",
		"audit --since yesterday":     "write 2027-01-31",
		"manifest irc":                "choose from slack, discord, teams",
		"demo --agent shout":          "HANDLE=COMMAND",
		"demo --listen nowhere":       "not a host and port",
		"sandbox --agent a=no-such-1": "not found",
		"serve --pprof :6060":         "only a loopback address",
		"serve --pprof 0.0.0.0:6060":  "only a loopback address",
		"check missing.yaml":          "roomgate init",
	} {
		_, err := runCommand(t, "", append(strings.Fields(line), "--config", path)...)
		assert.ErrorContains(t, err, expected, line)
	}
}

func TestManifestForEachPlatform(t *testing.T) {
	t.Parallel()
	output, err := runCommand(t, "", "manifest", "Slack", "--name", "Helper")
	require.NoError(t, err)
	assert.True(t, json.Valid([]byte(output)), "the instructions must not be on standard output")
	assert.Contains(t, output, `"Helper"`)

	output, err = runCommand(t, "", "manifest", "discord", "--app-id", "1234567890123456789")
	require.NoError(t, err)
	assert.Contains(t, output, "client_id=1234567890123456789")

	path := filepath.Join(t.TempDir(), "app.zip")
	teams := []string{"manifest", "teams", "--app-id", "11111111-2222-3333-4444-555555555555", "--public-url", "https://rooms.example.com/", "-o", path}
	_, err = runCommand(t, "", teams...)
	require.NoError(t, err)
	_, err = runCommand(t, "", teams...)
	require.ErrorContains(t, err, "already exists")
	archive, err := zip.OpenReader(path)
	require.NoError(t, err)
	defer archive.Close()
	_, err = archive.Open("manifest.json")
	require.NoError(t, err)
}

func TestCompletionOffersRoomsAndPeople(t *testing.T) {
	t.Parallel()
	path := writeConfig(t, minimalConfig)
	for command, expected := range map[string]string{"status": "launch\n", "forget": "alice\n", "manifest": "slack\n"} {
		output, err := runCommand(t, "", "__complete", command, "--config", path, "")
		require.NoError(t, err)
		assert.Contains(t, output, expected)
	}
}

func TestProfilesRequireLoopbackHost(t *testing.T) {
	t.Parallel()
	url, stop, err := serveProfiles("0")
	require.NoError(t, err)
	defer stop()
	getProfile := func(path, host string) (int, []byte) {
		request, err := http.NewRequest(http.MethodGet, url+path, nil)
		require.NoError(t, err)
		request.Host = host
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		return response.StatusCode, body
	}
	for _, path := range []string{"heap?gc=1", "profile?seconds=1"} {
		_, body := getProfile(path, "")
		assert.Equal(t, "application/x-gzip", http.DetectContentType(body), path)
	}
	status, _ := getProfile("profile?seconds=9999", "")
	assert.Equal(t, http.StatusBadRequest, status)
	status, _ = getProfile("heap", "rebound.example:6060")
	assert.Equal(t, http.StatusForbidden, status)
}

func BenchmarkCheck(b *testing.B) {
	for _, rooms := range []int{100, 10_000} {
		var people, list strings.Builder
		for i := range rooms {
			fmt.Fprintf(&people, "  p%d: {name: Person %[1]d, email: p%[1]d@acme.example, slack: U%09[1]d}\n", i)
			fmt.Fprintf(&list, "  room-%d:\n    members: {alice: owner, p%[1]d: editor}\n    agents: [writer, support]\n    channels: [\"slack:C%09[1]d\", web]\n", i)
		}
		path := writeConfig(b, strings.Replace(minimalConfig, "rooms:\n", people.String()+"rooms:\n"+list.String(), 1))
		b.Run(fmt.Sprint(rooms, " rooms"), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_, err := runCommand(b, "", "check", path)
				require.NoError(b, err)
			}
		})
	}
}
