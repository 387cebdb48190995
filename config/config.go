// Package config parses and validates the file that describes a team's apps, people and rooms. It does not use
// the network, reports all errors at once with their lines and hints, and quotes no secret.
package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces"
)

// Defaults for omitted keys.
const (
	DefaultListen     = "127.0.0.1:8080"
	defaultDatabase   = "roomgate.db"
	defaultJaibberURL = "https://api.jaibber.com"
)

// maxFileBytes is the size limit of a config or .env file. 10,000 rooms take about 1 MiB.
const maxFileBytes = 16 << 20

// Config is a validated config file, with defaults applied and names normalized.
type Config struct {
	Team   string
	Listen string
	// PublicURL has no trailing slash, and is empty if public_url is not set.
	PublicURL string
	// Database is a postgres:// URL or the path of a SQLite file.
	Database string
	// Retention is zero to keep everything.
	Retention time.Duration
	LogLevel  slog.Level
	LogJSON   bool
	// MetricsListen, if set, is the only address that serves /metrics.
	MetricsListen string
	// MetricsToken, if set, is the bearer token that /metrics requires.
	MetricsToken string
	Jaibber      Jaibber
	Apps         []App
	Policy       identity.Policy
	Rooms        []Room
	// Secrets lists every token, key and password in the file, for redaction.
	Secrets []string
}

// Jaibber holds the connection settings of the Jaibber back end.
type Jaibber struct {
	URL string
	// Key is the API key of rooms that have no jaibber_key.
	Key string
	// WebhookSecret belongs to Key's agent.
	WebhookSecret string
}

// App is one entry under `surfaces:`.
type App struct {
	Name     string
	Kind     surfaces.Kind
	Settings surfaces.Settings
	// Fingerprint changes whenever a setting does.
	Fingerprint [32]byte
}

// Room is one entry under `rooms:`. Its access rules are in [Config.Policy].
type Room struct {
	Name     string
	Agents   []agent.RoomAgent
	Surfaces []chat.SurfaceKey
	// Key is the room's own Jaibber key, or else the team's.
	Key string
	// HireKey is empty if the room can't hire.
	HireKey string
}

// Load reads the file at path. ${NAME} comes from the environment, or else from [GetDotEnvPath]. If the
// files can be read, any error is a [ValidationErrors].
func Load(path string, kinds []surfaces.Kind) (*Config, error) {
	source, err := ReadSource(path)
	if err != nil {
		return nil, err
	}
	return source.Parse(kinds)
}

// GetDotEnvPath returns the path of the .env file for the config at path.
func GetDotEnvPath(path string) string { return filepath.Join(filepath.Dir(path), ".env") }

// Source is the content of a config and its .env, before validation.
type Source struct {
	// Path is the file name in errors. A relative database path is resolved against its directory.
	Path   string
	YAML   []byte
	DotEnv []byte
	// Getenv, if not nil, takes precedence over DotEnv.
	Getenv func(name string) string
}

// ReadSource reads the file at path and the .env in its directory.
func ReadSource(path string) (Source, error) {
	source := Source{Path: path, Getenv: os.Getenv}
	var err error
	if source.YAML, err = readLimitedFile(path); errors.Is(err, fs.ErrNotExist) {
		return source, fmt.Errorf("%w: write a config with `roomgate init`, or name yours with --config", err)
	} else if err != nil {
		return source, err
	}
	if source.DotEnv, err = readLimitedFile(GetDotEnvPath(path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return source, err
	}
	return source, nil
}

func readLimitedFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxFileBytes+1))
}

// Parse validates the source. Any error is a [ValidationErrors].
func (s Source) Parse(kinds []surfaces.Kind) (*Config, error) {
	r := &reader{path: s.Path, getenv: s.Getenv, kinds: kinds}
	r.readDotEnv(s.DotEnv)
	var config *Config
	if root := r.parseYAML(s.YAML); root != nil {
		var file document
		r.decodeNode(root, &file, "the file")
		config = r.buildConfig(&file)
	}
	if len(r.validationErrors) > 0 {
		return nil, r.listSortedErrors()
	}
	return config, nil
}

// UsesPostgres reports whether Database is a server rather than a file.
func (c *Config) UsesPostgres() bool { return strings.HasPrefix(c.Database, "postgres://") }

// ListChannels lists the channels of an app that rooms are shown in or take their members from.
func (c *Config) ListChannels(app string) []string {
	var channels []string
	for _, room := range c.Rooms {
		from := chat.SurfaceKey(c.Policy.Rooms[room.Name].MembersFrom)
		for _, key := range append([]chat.SurfaceKey{from}, room.Surfaces...) {
			if key.App() == app {
				channels = append(channels, key.Channel())
			}
		}
	}
	slices.Sort(channels)
	return slices.Compact(channels)
}

// ResolveAccount returns the account for raw, which is a person's key or email, or "app:id".
func (c *Config) ResolveAccount(raw string) (identity.Account, error) {
	raw = strings.TrimSpace(raw)
	if email, isEmail := ParseEmailArgument(raw); isEmail {
		raw = email
	}
	if name, user, found := strings.Cut(raw, ":"); found {
		account := identity.NewAccount(strings.ToLower(name), user)
		for _, app := range c.Apps {
			if app.Name == account.App() {
				return app.parseAccount(user)
			}
		}
		// Accounts of an app that was removed from the config can still have stored data.
		return account, nil
	}
	key := normalizePersonKey(raw)
	if _, listed := c.Policy.People[key]; listed {
		return identity.NewListedAccount(key), nil
	}
	for name, person := range c.Policy.People {
		if person.Email != "" && person.Email == key {
			return identity.NewListedAccount(name), nil
		}
	}
	return "", fmt.Errorf("%q is not under people: %s", raw,
		PrependSuggestion(key, listSortedKeys(c.Policy.People), "give a key from there, or an account such as slack:U0123ABCD"))
}

// ParseEmailArgument returns the address in a command-line argument that is an email, not "app:id".
func ParseEmailArgument(raw string) (email string, isEmail bool) {
	email, err := parseEmail(strings.TrimSpace(raw))
	return email, err == nil && !strings.Contains(strings.TrimPrefix(strings.ToLower(raw), "mailto:"), ":")
}

func (a App) parseAccount(raw string) (identity.Account, error) {
	if a.Kind.ParseUser == nil {
		return identity.NewAccount(a.Name, raw), nil
	}
	user, err := a.Kind.ParseUser(raw)
	return identity.NewAccount(a.Name, user), err
}

// NewRedactor returns a replacer that substitutes a placeholder for each of secrets.
func NewRedactor(secrets []string) *strings.Replacer {
	// Anything shorter would also match ordinary words.
	const minSecretLength = 8
	var pairs []string
	for _, secret := range slices.SortedFunc(slices.Values(secrets), func(a, b string) int { return len(b) - len(a) }) {
		if len(secret) >= minSecretLength {
			pairs = append(pairs, secret, "[secret]")
		}
	}
	return strings.NewReplacer(pairs...)
}
