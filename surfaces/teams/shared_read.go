package teams

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/roomgate/roomgate/conversation/chat"
)

const sharedReadTimeout = 2 * time.Minute

// sharedReader batches concurrent reads of one resource. A caller never joins a fetch that has
// started, because its result may predate the event that caused the call.
type sharedReader[T any] struct {
	queued singleflight.Group
	// locks maps each key to a channel of capacity 1 that is full during its fetch. A goroutine that
	// waits for a sync.Mutex would stop the clock of package testing/synctest.
	locks sync.Map
}

// readShared returns the result of the next fetch for key. Callers must not modify the result.
func (s *sharedReader[T]) readShared(ctx context.Context, key string, fetch func(context.Context) (T, error)) (T, error) {
	results := s.queued.DoChan(key, func() (any, error) {
		stored, _ := s.locks.LoadOrStore(key, make(chan struct{}, 1))
		lock := stored.(chan struct{})
		lock <- struct{}{}
		defer func() { <-lock }()
		s.queued.Forget(key)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sharedReadTimeout)
		defer cancel()
		return fetch(ctx)
	})
	select {
	case result := <-results:
		return result.Val.(T), result.Err
	case <-ctx.Done():
		var zero T
		return zero, chat.NewError(chat.Unavailable, ctx.Err())
	}
}
