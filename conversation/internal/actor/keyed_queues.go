package actor

import (
	"slices"

	"github.com/roomgate/roomgate/conversation/internal/maputil"
)

// keyedQueues keeps items in FIFO order within a key, and independent across keys. A queue is
// visited only after it is marked ready, so a step costs what changed and not what waits.
type keyedQueues[T comparable] struct {
	byKey map[string]*queue[T]
	ready []*queue[T]
}

type queue[T comparable] struct {
	items   []T
	isReady bool
}

// insertItem adds item after the last one for which isLater is false.
func (q *keyedQueues[T]) insertItem(key string, item T, isLater func(other T) bool) {
	target := q.byKey[key]
	if target == nil {
		target = &queue[T]{}
		maputil.Set(&q.byKey, key, target)
	}
	index := len(target.items)
	for index > 0 && isLater(target.items[index-1]) {
		index--
	}
	target.items = slices.Insert(target.items, index, item)
	q.markReady(key)
}

func (q *keyedQueues[T]) removeItem(key string, item T) {
	target := q.byKey[key]
	if target == nil {
		return
	}
	if index := slices.Index(target.items, item); index == 0 {
		target.items = target.items[1:]
	} else if index > 0 {
		target.items = slices.Delete(target.items, index, index+1)
	}
	if len(target.items) == 0 {
		delete(q.byKey, key)
	}
	q.markReady(key)
}

func (q *keyedQueues[T]) listItems(key string) []T {
	if target := q.byKey[key]; target != nil {
		return target.items
	}
	return nil
}

func (q *keyedQueues[T]) markReady(key string) {
	if target := q.byKey[key]; target != nil && !target.isReady {
		target.isReady = true
		q.ready = append(q.ready, target)
	}
}

func (q *keyedQueues[T]) markAllReady() {
	for key := range q.byKey {
		q.markReady(key)
	}
}

// takeReadyHeads yields the first item of each ready queue, including those that become ready meanwhile.
func (q *keyedQueues[T]) takeReadyHeads(yield func(T) bool) {
	for len(q.ready) > 0 {
		target := q.ready[0]
		q.ready, target.isReady = q.ready[1:], false
		if len(target.items) > 0 && !yield(target.items[0]) {
			return
		}
	}
}
