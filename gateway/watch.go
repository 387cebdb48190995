package gateway

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces"
)

// debounceDelay lets an editor finish writing before the file is read.
const debounceDelay = 200 * time.Millisecond

const (
	// reloadNoticeInterval limits notices about one active config, since an editor may save on each keystroke.
	reloadNoticeInterval = time.Hour
	noticeRetryDelay     = 30 * time.Second
)

// WatchConfig reloads when source's files change and on each signal from force, until ctx ends. If a reload
// fails, the previous config stays active, the file's blocks are added to it if the file is valid YAML, and
// the owners are notified.
func (g *Gateway) WatchConfig(ctx context.Context, source config.Source, kinds []surfaces.Kind, force <-chan os.Signal) {
	w := &configWatcher{gateway: g, kinds: kinds, lastSource: source, activeYAML: source.YAML}
	var events <-chan fsnotify.Event
	var watchErrors <-chan error
	var err error
	if w.watcher, err = fsnotify.NewWatcher(); err != nil {
		g.log.Warn("the config cannot be watched, so it reloads only on SIGHUP", "error", err)
	} else {
		defer w.watcher.Close()
		events, watchErrors = w.watcher.Events, w.watcher.Errors
	}
	// Kubernetes updates a mounted file by replacing the ..data symlink in its directory.
	names := []string{filepath.Base(source.Path), filepath.Base(config.GetDotEnvPath(source.Path)), "..data"}
	// The initial timer detects a change made since source was read.
	debounceTimer := time.NewTimer(debounceDelay)
	defer debounceTimer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-events:
			if slices.Contains(names, filepath.Base(event.Name)) {
				debounceTimer.Reset(debounceDelay)
			}
		case <-watchErrors: //nolint:errcheck // After any watch error, a change may have been missed.
			debounceTimer.Reset(debounceDelay)
		case <-debounceTimer.C:
			if w.reloadFiles(false) {
				debounceTimer.Reset(debounceDelay)
			}
		case <-w.noticeDue:
			w.notifyOwners(ctx)
		case <-force:
			w.reloadFiles(true)
			debounceTimer.Reset(debounceDelay)
		}
	}
}

type configWatcher struct {
	gateway    *Gateway
	kinds      []surfaces.Kind
	watcher    *fsnotify.Watcher
	lastSource config.Source
	// activeYAML is the last file that loaded. It identifies a failure across processes.
	activeYAML []byte
	// blocksApplied reports that the last failed file was valid YAML.
	blocksApplied bool
	// noticeDue is nil unless a notice about a failed reload is pending.
	noticeDue <-chan time.Time
}

// reloadFiles reports whether it attempted a reload, after which the watches must be renewed.
func (w *configWatcher) reloadFiles(forced bool) bool {
	w.renewWatches()
	source, err := config.ReadSource(w.lastSource.Path)
	if !forced && bytes.Equal(source.YAML, w.lastSource.YAML) && bytes.Equal(source.DotEnv, w.lastSource.DotEnv) {
		return false
	}
	w.lastSource = source
	var cfg *config.Config
	if err == nil {
		cfg, err = source.Parse(w.kinds)
	}
	if err == nil {
		err = w.gateway.ReloadConfig(cfg)
	}
	if err != nil {
		w.blocksApplied, w.noticeDue = w.gateway.applyBlocks(source), time.After(0)
		w.gateway.processErrors.setError(reloadSubject, "the reload failed, so the previous config is active. "+w.describeAppliedChanges()+" Run `roomgate check`, or see the log.", 0)
	} else {
		w.activeYAML, w.noticeDue = source.YAML, nil
		w.gateway.processErrors.setError(reloadSubject, "", 0)
	}
	w.gateway.metrics.hasReloadFailed.Store(err != nil)
	if validationErrors, ok := errors.AsType[config.ValidationErrors](err); ok {
		for _, m := range validationErrors {
			w.gateway.log.Error("config error", "file", m.File, "line", m.Line, "problem", m.Message, "remedy", m.Hint)
		}
		err = errors.New("the config has errors")
	}
	if err != nil {
		w.gateway.log.Error("config reload failed, so the previous config is active. "+w.describeAppliedChanges(), "error", err)
	}
	return true
}

// describeAppliedChanges states which changes in the file apply after a failed reload.
func (w *configWatcher) describeAppliedChanges() string {
	if w.blocksApplied {
		return "Each `blocked: true` in the new file applies. No other change does, including the removal of a member."
	}
	return "The new file is unreadable or is not valid YAML, so no change in it applies, including `blocked: true` and the removal of a member."
}

// notifyOwners sends a fixed text: an error could name a room or a person that an owner may not see.
func (w *configWatcher) notifyOwners(ctx context.Context) {
	note := "Roomgate could not reload its config, so the previous config is still active. " + w.describeAppliedChanges()
	key := fmt.Sprintf("reload/%.8x/%t/%d", sha256.Sum256(w.activeYAML), w.blocksApplied, time.Now().Truncate(reloadNoticeInterval).Unix())
	ctx, cancel := context.WithTimeout(ctx, chat.CallTimeout)
	defer cancel()
	w.noticeDue = nil
	if err := w.gateway.engine.NotifyOwners(ctx, key, note+" An admin can run `roomgate check` to list the errors."); err != nil {
		w.gateway.log.Warn("could not notify owners of the failed reload", "retry_in", noticeRetryDelay, "error", err)
		w.noticeDue = time.After(noticeRetryDelay)
	}
}

// renewWatches adds the watches again, because editors replace files. It watches the directory only when
// necessary: by default that holds the database, so every commit would cause an event.
func (w *configWatcher) renewWatches() {
	if w.watcher == nil {
		return
	}
	path, needsDirectory := w.lastSource.Path, w.gateway.metrics.hasReloadFailed.Load()
	for _, file := range []string{path, config.GetDotEnvPath(path)} {
		_ = w.watcher.Remove(file)
		// If a missing file is required, the reload reports it.
		if err := w.watcher.Add(file); err != nil && !errors.Is(err, os.ErrNotExist) {
			w.gateway.log.Warn("a file cannot be watched, so it reloads only on SIGHUP", "file", file, "error", err)
		}
		if _, err := os.Readlink(file); err == nil {
			needsDirectory = true
		}
	}
	if needsDirectory {
		_ = w.watcher.Add(filepath.Dir(path))
	} else {
		_ = w.watcher.Remove(filepath.Dir(path))
	}
}
