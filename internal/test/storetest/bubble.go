package storetest

import (
	"context"
	"sync"
	"testing"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/store"
)

// Store is a real store whose notifications are delivered in memory. A listening socket would keep the clock of a
// [testing/synctest] bubble from ever moving; with this, either database works inside one.
type Store struct {
	*store.Store
	bus *notificationBus
}

type notificationBus struct {
	mu        sync.Mutex
	listeners map[*Store]chan storage.Notification
}

var busesByDSN sync.Map

// Open opens dsn until the test ends. Stores on one dsn notify each other and share its leases, even
// on SQLite, so a test can run several engines. Call it inside the bubble.
//
// Leases run on the database's clock, which is the bubble's for SQLite and the real one for
// PostgreSQL. There, end a crashed engine's lease with ReleaseLease rather than wait for it.
func Open(t testing.TB, dsn string) *Store {
	t.Helper()
	return OpenWith(t, dsn, store.Options{})
}

// OpenWith is Open with options.
func OpenWith(t testing.TB, dsn string, options store.Options) *Store {
	t.Helper()
	opened, err := store.Open(context.Background(), dsn, options)
	if err != nil {
		t.Fatal(err)
	}
	shared, _ := busesByDSN.LoadOrStore(dsn, &notificationBus{listeners: map[*Store]chan storage.Notification{}})
	t.Cleanup(func() {
		busesByDSN.Delete(dsn)
		if err := opened.Close(); err != nil {
			t.Error(err)
		}
	})
	return &Store{opened, shared.(*notificationBus)}
}

// CloneWithSharedConnections returns a store that uses the connections of s, but is a separate
// sender and receiver of notifications.
func (s *Store) CloneWithSharedConnections() *Store { return &Store{s.Store, s.bus} }

// Commit implements [storage.Store].
func (s *Store) Commit(ctx context.Context, change *storage.Change) error {
	notifications := change.Notifications
	change.Notifications = nil
	err := s.Store.Commit(ctx, change)
	change.Notifications = notifications
	if err != nil {
		return err
	}
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	for listener, queue := range s.bus.listeners {
		for i := 0; listener != s && i < len(notifications); i++ {
			select {
			case queue <- notifications[i]:
			default:
				// As on a real connection, a listener that falls far behind starts again.
				close(queue)
				delete(s.bus.listeners, listener)
				i = len(notifications)
			}
		}
	}
	return nil
}

// ListenForNotifications implements [storage.Store].
func (s *Store) ListenForNotifications(ctx context.Context, handle func(storage.Notification)) {
	for ctx.Err() == nil {
		queue := make(chan storage.Notification, 1024)
		s.bus.mu.Lock()
		s.bus.listeners[s] = queue
		s.bus.mu.Unlock()
		for next, open := (storage.Notification{Kind: storage.NotifyAll}), true; open; {
			handle(next)
			select {
			case next, open = <-queue:
			case <-ctx.Done():
				open = false
			}
		}
	}
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	delete(s.bus.listeners, s)
}
