package teams

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/surfaces"
)

const (
	cacheCapacity = 50_000
	// cacheTTL bounds how long a cached value can be stale after a write by another process.
	cacheTTL = 10 * time.Minute
)

type cacheEntry[T any] struct {
	value    T
	cachedAt time.Time
	// erasureCount is [surfaces.Views.GetErasureCount] from before value was read.
	erasureCount int64
}

// cachedStore is a read-through cache of the stored values under prefix. The zero value of T means missing and is
// never cached, because another process may store a value at any time.
type cachedStore[T comparable] struct {
	values storage.KeyValueStore
	views  surfaces.Views
	prefix string
	cache  *lru.Cache[string, cacheEntry[T]]
}

func newCachedStore[T comparable](env surfaces.Env, prefix string) cachedStore[T] {
	cache, _ := lru.New[string, cacheEntry[T]](cacheCapacity) // lru.New fails only for a capacity below 1.
	return cachedStore[T]{values: env.Values, views: env.Views, prefix: prefix, cache: cache}
}

func (s cachedStore[T]) getValue(ctx context.Context, key string) (value T, err error) {
	erasureCount := s.views.GetErasureCount()
	if entry, ok := s.cache.Get(key); ok && entry.erasureCount == erasureCount && time.Since(entry.cachedAt) < cacheTTL {
		return entry.value, nil
	}
	stored, err := s.values.GetValue(ctx, s.prefix+key)
	if err == nil && stored != nil {
		err = json.Unmarshal(stored, &value)
	}
	if err != nil {
		return value, chat.NewError(chat.Unavailable, fmt.Errorf("reading %s: %w", s.prefix, err))
	}
	s.cacheValue(key, value, erasureCount)
	return value, nil
}

// updateValue stores the result of change for key if it differs from the current value, and reports whether it
// did.
func (s cachedStore[T]) updateValue(ctx context.Context, key string, change func(T) T) (bool, error) {
	erasureCount := s.views.GetErasureCount()
	value, err := s.getValue(ctx, key)
	if err != nil || change(value) == value {
		return false, err
	}
	err = s.values.UpdateValue(ctx, s.prefix+key, 0, func(stored []byte) ([]byte, error) {
		var old, missing T
		if stored != nil {
			if err := json.Unmarshal(stored, &old); err != nil {
				return nil, err
			}
		}
		if value = change(old); value == missing {
			return nil, nil
		}
		return json.Marshal(value)
	})
	if err != nil {
		return false, chat.NewError(chat.Unavailable, fmt.Errorf("writing %s: %w", s.prefix, err))
	}
	s.cacheValue(key, value, erasureCount)
	return true, nil
}

func (s cachedStore[T]) setValue(ctx context.Context, key string, value T) (bool, error) {
	return s.updateValue(ctx, key, func(T) T { return value })
}

func (s cachedStore[T]) cacheValue(key string, value T, erasureCount int64) {
	var missing T
	if value == missing {
		s.cache.Remove(key)
		return
	}
	s.cache.Add(key, cacheEntry[T]{value: value, cachedAt: time.Now(), erasureCount: erasureCount})
}

// listValues bypasses the cache.
func (s cachedStore[T]) listValues(ctx context.Context) (map[string]T, error) {
	stored, err := s.values.ListByPrefix(ctx, s.prefix)
	values := make(map[string]T, len(stored))
	for key, encoded := range stored {
		var value T
		err = cmp.Or(err, json.Unmarshal(encoded, &value))
		values[strings.TrimPrefix(key, s.prefix)] = value
	}
	if err != nil {
		return nil, chat.NewError(chat.Unavailable, fmt.Errorf("reading %s: %w", s.prefix, err))
	}
	return values, nil
}

func (s cachedStore[T]) listKeys(ctx context.Context) ([]string, error) {
	values, err := s.listValues(ctx)
	return slices.Sorted(maps.Keys(values)), err
}
