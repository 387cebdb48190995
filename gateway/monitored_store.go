package gateway

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/store"
)

const (
	writeProbeKey     = "gateway/write-probe"
	writeProbeTimeout = 2 * time.Second
)

// monitoredStore detects a database that rejects writes while the lease is valid, as on a full disk.
type monitoredStore struct {
	*store.Store
	ignoresNotifications bool
	// commitFailed is set by a failed commit, and cleared by a successful probe.
	commitFailed atomic.Bool
	probes       singleflight.Group
}

func (s *monitoredStore) Commit(ctx context.Context, change *storage.Change) error {
	err := s.Store.Commit(ctx, change)
	if err != nil {
		s.commitFailed.Store(true)
	}
	return err
}

func (s *monitoredStore) ListenForNotifications(ctx context.Context, handle func(storage.Notification)) {
	if s.ignoresNotifications {
		// Like any new subscription, this reports that earlier changes may have been missed.
		handle(storage.Notification{Kind: storage.NotifyAll})
		return
	}
	s.Store.ListenForNotifications(ctx, handle)
}

// checkWritable makes a test write only if a commit has failed, since the cause may be that one change.
func (s *monitoredStore) checkWritable() error {
	if !s.commitFailed.Load() {
		return nil
	}
	_, err, _ := s.probes.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), writeProbeTimeout)
		defer cancel()
		err := s.UpdateValue(ctx, writeProbeKey, time.Hour, func([]byte) ([]byte, error) { return []byte(rand.Text()), nil })
		s.commitFailed.Store(err != nil)
		return nil, err
	})
	return err
}
