package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/roomgate/roomgate/testkit/surfacetest"
	"github.com/roomgate/roomgate/testkit/testutil"
)

// Map is a mapping in a config.
type Map = map[string]any

// Fixture is a config file in a temporary directory, and the fake servers that it refers to.
type Fixture struct {
	// Config is the file's content. WriteConfig and StartGateway save it.
	Config     Map
	ConfigPath string
	// Flags are passed to `serve`.
	Flags []string
	// LoadBalancerURL, if set, is the address that platforms call in place of each gateway's own.
	LoadBalancerURL string
	Jaibber         *Jaibber
	// Surfaces has one element for each platform passed to [NewFixture], in order.
	Surfaces []*Surface

	t T
}

// NewFixture creates a config with an app for each platform, named by its type, and no people or
// rooms. database is a path or a URL from package storetest.
func NewFixture(t T, database string, jaibber *Jaibber, platforms ...surfacetest.Platform) *Fixture {
	apps := Map{}
	f := &Fixture{t: t, Jaibber: jaibber, ConfigPath: filepath.Join(t.TempDir(), "roomgate.yaml"), Config: Map{
		"team": "acme", "listen": "127.0.0.1:0", "database": database, "metrics": Map{"listen": "127.0.0.1:0"},
		"jaibber":  Map{"url": jaibber.URL, "key": jaibber.Key},
		"surfaces": apps, "people": Map{}, "rooms": Map{},
	}}
	for _, platform := range platforms {
		app := platform.GetKind().Type
		apps[app] = platform.GetSettings()
		f.Surfaces = append(f.Surfaces, &Surface{t: t, Platform: platform, App: app, Users: map[string]*surfacetest.User{}})
	}
	return f
}

// GetSection returns the mapping at a path of keys in Config.
func (f *Fixture) GetSection(path ...string) Map {
	section := f.Config
	for _, key := range path {
		section = section[key].(Map)
	}
	return section
}

// SetPerson sets an entry under `people:`, such as Map{"slack": id}.
func (f *Fixture) SetPerson(name string, entry Map) { f.GetSection("people")[name] = entry }

// SetRoom sets an entry under `rooms:`.
func (f *Fixture) SetRoom(name string, entry Map) { f.GetSection("rooms")[name] = entry }

// WriteConfig saves Config if it has changed, which makes running gateways reload it.
func (f *Fixture) WriteConfig() {
	f.t.Helper()
	content, err := yaml.Marshal(f.Config)
	RequireNoError(f.t, err)
	if saved, _ := os.ReadFile(f.ConfigPath); !bytes.Equal(saved, content) {
		f.ReplaceConfigFile(content)
	}
}

// ReplaceConfigFile atomically replaces the config file with content.
func (f *Fixture) ReplaceConfigFile(content []byte) {
	f.t.Helper()
	RequireNoError(f.t, os.WriteFile(f.ConfigPath+".new", content, 0o600))
	RequireNoError(f.t, os.Rename(f.ConfigPath+".new", f.ConfigPath))
}

// NewCommand prepares a subcommand that uses the config as last written.
func (f *Fixture) NewCommand(args ...string) *exec.Cmd {
	f.t.Helper()
	return exec.Command(BuildBinary(f.t), append([]string{"--config", f.ConfigPath}, args...)...)
}

// RunCommand runs a subcommand and returns its standard output. An error contains its standard
// error. Exit code 2, with which `status` reports a problem in a room, is not an error.
func (f *Fixture) RunCommand(args ...string) (string, error) {
	f.t.Helper()
	output, err := f.NewCommand(args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if exit.ExitCode() == 2 && args[0] == "status" && len(output) > 0 {
			return string(output), nil
		}
		err = fmt.Errorf("%w: %s", err, exit.Stderr)
	}
	return string(output), err
}

// MustRunCommand is RunCommand, but fails the test on an error.
func (f *Fixture) MustRunCommand(args ...string) string {
	f.t.Helper()
	output, err := f.RunCommand(args...)
	RequireNoError(f.t, err)
	return output
}

// WaitForCommandOutput repeats a subcommand until its output contains text, and returns that output.
func (f *Fixture) WaitForCommandOutput(text string, args ...string) (output string) {
	f.t.Helper()
	testutil.WaitUntil(f.t, "roomgate "+strings.Join(args, " ")+" to print "+text, func() bool {
		output = f.MustRunCommand(args...)
		return strings.Contains(output, text)
	})
	return output
}
