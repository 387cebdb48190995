package sandbox

import (
	"iter"
	"slices"
	"sort"
)

// activityIndex orders one agent's threads. A thread that becomes active is appended again and its
// older entry becomes stale, so both updating and resuming from a cursor are cheap.
type activityIndex struct {
	entries []activityEntry
	latest  map[*thread]int64
}

type activityEntry struct {
	sequence int64
	thread   *thread
}

func (a *activityIndex) isStale(entry activityEntry) bool {
	return a.latest[entry.thread] != entry.sequence
}

func (a *activityIndex) recordActivity(t *thread, sequence int64) {
	a.latest[t] = sequence
	a.entries = append(a.entries, activityEntry{sequence, t})
	if len(a.entries) > 2*len(a.latest) {
		a.entries = slices.DeleteFunc(a.entries, a.isStale)
	}
}

// iterateBefore yields the threads that precede sequence, newest first. Zero means all.
func (a *activityIndex) iterateBefore(sequence int64) iter.Seq2[*thread, int64] {
	return func(yield func(*thread, int64) bool) {
		end := sort.Search(len(a.entries), func(i int) bool { return sequence != 0 && a.entries[i].sequence >= sequence })
		for _, entry := range slices.Backward(a.entries[:end]) {
			if !a.isStale(entry) && !yield(entry.thread, entry.sequence) {
				return
			}
		}
	}
}
