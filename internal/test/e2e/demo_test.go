package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/internal/test/e2e"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/testutil"
	"github.com/roomgate/roomgate/testkit/webtest"
)

// checkDemo runs a binary's demo in an empty directory, and uses the editor's link.
func checkDemo(t *testing.T, binary string) {
	t.Helper()
	cmd := exec.Command(binary, "demo", "--agent", "shout=tr a-z A-Z")
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + cmd.Dir}
	demo := e2e.StartProcess(t, cmd)
	session, err := webtest.SignIn(t.Context(), demo.WaitForOutput(`editor +(\S+)\n`))
	require.NoError(t, err)
	var frames testutil.LockedBuffer
	conn, err := session.Dial(t.Context(), func(frame wire.Frame) { _, _ = frames.Write(frame.Bytes()) })
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.OpenRoom(t.Context(), "demo", "")
	require.NoError(t, err)
	for request, answer := range map[string]string{"hello": "HELLO", "@formatter func add(a,b int)int{return a+b}": "func add(a, b int) int"} {
		require.NoError(t, conn.SendMessage(t.Context(), "demo", "", request))
		testutil.WaitUntil(t, answer, func() bool { return strings.Contains(frames.String(), answer) })
	}
	demo.Stop()
	assert.NotContains(t, demo.GetOutput(), "level=")
	remainingFiles, err := os.ReadDir(cmd.Dir)
	require.NoError(t, err)
	assert.Empty(t, remainingFiles)
}

func TestDemoAnswersAndDeletesItsFiles(t *testing.T) {
	t.Parallel()
	checkDemo(t, e2e.BuildBinary(t))
}

func TestAReleaseAndAnInstallRunTheDemoOutsideTheCheckout(t *testing.T) {
	skipUnlessSlow(t)
	t.Parallel()
	root, err := filepath.Abs("../../..")
	require.NoError(t, err)
	clone, outputDirectory := t.TempDir(), t.TempDir()
	runCommand := func(name string, args ...string) string {
		cmd := exec.Command(name, args...)
		cmd.Dir, cmd.Env = clone, append(os.Environ(), "GOBIN="+outputDirectory)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return strings.TrimSpace(string(output))
	}
	runCommand("git", "clone", "file://"+root, ".")
	runCommand("go", "install", "./cmd/roomgate")
	runCommand("deploy/release.sh", outputDirectory, runtime.GOOS+"/"+runtime.GOARCH)
	archives, _ := filepath.Glob(filepath.Join(outputDirectory, "*.tar.gz"))
	require.Len(t, archives, 1)
	runCommand("tar", "-xzf", archives[0], "-C", outputDirectory)
	released := filepath.Join(strings.TrimSuffix(archives[0], ".tar.gz"), "roomgate")
	assert.Contains(t, runCommand(released, "version"), runCommand("git", "describe", "--tags", "--always", "--abbrev=7"))
	require.NoError(t, os.RemoveAll(clone))

	checkDemo(t, filepath.Join(outputDirectory, "roomgate"))
	checkDemo(t, released)
}
