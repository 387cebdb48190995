// Package e2e runs the real roomgate binary against fake servers on loopback, for tests and benchmarks.
package e2e

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/gofrs/flock"

	// Imported so that a change to the binary's source invalidates a cached test result.
	_ "github.com/roomgate/roomgate/gateway/cli"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// T is the part of [testing.TB] that this package uses, so that a program can supply its own.
type T interface {
	surfacetest.T
	Cleanup(func())
	TempDir() string
	Failed() bool
	Logf(format string, values ...any)
}

// RequireNoError fails the test if err is not nil.
func RequireNoError(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// BuildBinary returns the path of roomgate, built from this checkout unless ROOMGATE_TEST_BINARY names one.
func BuildBinary(t T) string {
	t.Helper()
	path, err := buildOnce()
	RequireNoError(t, err)
	return path
}

// buildOnce caches one binary for each checkout, which the toolchain relinks only when it is stale.
// The binary has the race detector if the test has it.
var buildOnce = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("ROOMGATE_TEST_BINARY"); path != "" {
		return path, nil
	}
	goModPath, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env: %w", err)
	}
	cacheDirectory, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	buildInfo, _ := debug.ReadBuildInfo()
	raceFlag := fmt.Sprint("-race=", slices.Contains(buildInfo.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
	directory := filepath.Join(cacheDirectory, "roomgate-e2e", fmt.Sprintf("%.6x", sha256.Sum256(append(goModPath, raceFlag...))))
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(directory, "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	path := filepath.Join(directory, "roomgate")
	if output, err := exec.Command("go", "build", "-buildvcs=false", raceFlag, "-o", path, "github.com/roomgate/roomgate/cmd/roomgate").CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, strings.TrimSpace(string(output)))
	}
	return path, nil
})
