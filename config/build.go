package config

import (
	"cmp"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// builder converts a document to a Config and validates the references between its sections.
type builder struct {
	*reader
	*Config
	// apps has an entry for each name under `surfaces:`, which is nil if its type is unknown.
	apps map[string]*App
}

func (r *reader) buildConfig(file *document) *Config {
	b := builder{reader: r, Config: &Config{Team: file.Team.value}, apps: map[string]*App{}}
	if !file.Team.isSet() {
		r.reportError(file.Team.line, "team is missing", "add the team's name, as in `team: acme`")
	}
	b.Listen = b.parseListenAddress(file.Listen, "listen")
	b.PublicURL = b.parseBaseURL(file.PublicURL, "public_url", "https://rooms.example.com")
	b.Database = b.parseDatabase(file.Database)
	b.Retention = b.parseRetention(file.Retention)
	if strings.EqualFold(file.Log.Level.value, "warning") {
		file.Log.Level.value = "warn"
	}
	b.LogLevel = map[string]slog.Level{"debug": slog.LevelDebug, "warn": slog.LevelWarn, "error": slog.LevelError}[b.parseChoice(file.Log.Level, "a log level", "debug", "info", "warn", "error")]
	b.LogJSON = b.parseChoice(file.Log.Format, "a log format", "text", "json") == "json"
	if file.Metrics.Listen.isSet() {
		b.MetricsListen = b.parseListenAddress(file.Metrics.Listen, "metrics.listen")
		if b.MetricsListen == b.Listen && !strings.HasSuffix(b.Listen, ":0") {
			b.rejectValue(file.Metrics.Listen, "metrics.listen is the same address as listen", "use another port, or replace it with metrics.token")
		}
	}
	b.MetricsToken = b.parseSecret(file.Metrics.Token, "metrics.token")
	b.buildJaibber(file.Jaibber)
	b.buildApps(file.Surfaces)
	b.buildPeople(file.People)
	b.buildRooms(file.Rooms, file.Jaibber.Key)
	b.Secrets = slices.Compact(slices.Sorted(slices.Values(r.secrets)))
	return b.Config
}

// parseChoice returns the element of choices that raw matches, or "".
func (r *reader) parseChoice(raw scalar, label string, choices ...string) string {
	if slices.Contains(choices, raw.toLower()) {
		return raw.toLower()
	}
	if raw.isSet() {
		r.rejectValue(raw, raw.String()+" is not "+label, formatSuggestion(r.suggestCandidate(raw.value, choices), "use "+formatAlternatives(choices)))
	}
	return ""
}

func (r *reader) parseSecret(raw scalar, label string) string {
	if strings.ContainsFunc(raw.value, func(c rune) bool { return c <= ' ' || c > '~' || c == '"' || c == '\'' }) {
		r.rejectValue(raw, label+" has a space, a quote or an unusual character in it", "paste it again, with nothing before or after it")
	}
	return raw.value
}

// AddDefaultHost prefixes address with the loopback host if it is a bare port.
func AddDefaultHost(address string) string {
	if !strings.Contains(address, ":") {
		return "127.0.0.1:" + address
	}
	return address
}

func (r *reader) parseListenAddress(raw scalar, key string) string {
	address := AddDefaultHost(cmp.Or(raw.value, DefaultListen))
	host, port, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || strings.ContainsAny(host, "/ ") {
		r.rejectValue(raw, key+" is not a host and port", "write 127.0.0.1:8080, or 0.0.0.0:8080 to accept other machines")
	}
	return address
}

func (r *reader) parseBaseURL(raw scalar, label, example string) string {
	if !raw.isSet() {
		return ""
	}
	parsed, err := url.Parse(raw.value)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.Hostname() == "" ||
		parsed.User != nil || strings.ContainsAny(raw.value, "?#") {
		r.rejectValue(raw, label+" is not an http or https URL without credentials, query or fragment", "write it like "+example)
		return ""
	}
	parsed.Host = strings.ToLower(parsed.Host)
	return strings.TrimRight(parsed.String(), "/")
}

func (b *builder) buildJaibber(section jaibberSection) {
	// Jaibber's documentation ends the URL in /api, which the client appends itself.
	address := strings.TrimSuffix(b.parseBaseURL(section.URL, "jaibber.url", defaultJaibberURL), "/api")
	if parsed, err := url.Parse(address); err == nil && parsed.Scheme == "http" &&
		parsed.Hostname() != "localhost" && !net.ParseIP(parsed.Hostname()).IsLoopback() {
		b.rejectValue(section.URL, "jaibber.url would send the key and all messages unencrypted", "use https; http is only for a sandbox on this machine")
	}
	b.Jaibber = Jaibber{
		URL:           cmp.Or(address, defaultJaibberURL),
		Key:           b.parseSecret(section.Key, "jaibber.key"),
		WebhookSecret: b.parseSecret(section.WebhookSecret, "jaibber.webhook_secret"),
	}
	if section.WebhookSecret.isSet() && !section.Key.isSet() {
		b.rejectValue(section.WebhookSecret, "jaibber.webhook_secret belongs to jaibber.key, which is missing", "add that key, or remove the secret")
	}
}

var unsupportedDatabasePattern = regexp.MustCompile(`^[A-Za-z][\w+]+:|(^| )(host|dbname|user|password)=`)

func (r *reader) parseDatabase(raw scalar) string {
	path := cmp.Or(raw.value, defaultDatabase)
	if scheme, rest, _ := strings.Cut(path, "://"); strings.EqualFold(scheme, "postgres") || strings.EqualFold(scheme, "postgresql") {
		dsn := "postgres://" + rest
		if parsed, err := url.Parse(dsn); err != nil || strings.Contains(parsed.Path+parsed.Fragment, "@") {
			r.rejectValue(raw, "database is not a valid URL", "write postgres://user:password@host:5432/name, and percent-encode any / ? # or % in the password")
		} else {
			password, _ := parsed.User.Password()
			// Redacting a password that equals the user name would also redact every use of that name.
			if password != parsed.User.Username() {
				r.secrets = append(r.secrets, password, parsed.Query().Get("password"))
			}
		}
		return dsn
	}
	if unsupportedDatabasePattern.MatchString(path) || slices.Contains([]string{":memory:", "postgres", "postgresql", "sqlite"}, strings.ToLower(path)) {
		r.rejectValue(raw, "database is neither a file nor a PostgreSQL URL", "write a path such as roomgate.db, or postgres://user:password@host:5432/name")
	}
	if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
		home, err := os.UserHomeDir()
		if err != nil {
			r.rejectValue(raw, "database starts with ~, and there is no home directory", "write an absolute path")
		}
		return filepath.Join(home, rest)
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(r.path), path)
}

var periodPattern = regexp.MustCompile(`^(\d{1,6}) ?(h|hours?|d|days?|w|weeks?|y|years?)$`)

func (r *reader) parseRetention(raw scalar) time.Duration {
	if !raw.isSet() || raw.toLower() == "forever" {
		return 0
	}
	match := periodPattern.FindStringSubmatch(raw.toLower())
	if match == nil {
		r.rejectValue(raw, "retention "+raw.String()+" is not a valid duration", "write a whole number of hours, days, weeks or years, such as 90d; or forever")
		return 0
	}
	count, _ := strconv.Atoi(match[1])
	hours := count * map[byte]int{'h': 1, 'd': 24, 'w': 7 * 24, 'y': 365 * 24}[match[2][0]]
	if hours < 24 || hours > 100*365*24 {
		r.rejectValue(raw, "retention must be between a day and 100 years", "write 1d or more; or forever, to keep everything")
		return 0
	}
	return time.Duration(hours) * time.Hour
}
