package gateway

import (
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/roomgate/roomgate/config"
)

// redactingLog removes the config's secrets from every log line, because a library's error may quote a
// request.
type redactingLog struct {
	logger *slog.Logger
	level  slog.LevelVar
	out    io.Writer

	mu       sync.Mutex
	secrets  []string
	redactor *strings.Replacer
}

func newRedactingLog(out io.Writer, cfg *config.Config) *redactingLog {
	l := &redactingLog{out: out}
	l.level.Set(cfg.LogLevel)
	l.addSecrets(cfg.Secrets)
	options := &slog.HandlerOptions{Level: &l.level}
	l.logger = slog.New(slog.NewTextHandler(l, options))
	if cfg.LogJSON {
		l.logger = slog.New(slog.NewJSONHandler(l, options))
	}
	return l
}

// addSecrets keeps previous secrets too, because calls that use them may still be active.
func (l *redactingLog) addSecrets(secrets []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.secrets = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.secrets, secrets))))
	l.redactor = config.NewRedactor(l.secrets)
}

func (l *redactingLog) redactSecrets(text string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.redactor.Replace(text)
}

func (l *redactingLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err := io.WriteString(l.out, l.redactor.Replace(string(line)))
	return len(line), err
}
