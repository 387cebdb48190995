// Package maputil has the collection helpers that the standard library lacks.
package maputil

import (
	"cmp"
	"slices"
)

// Set stores value under key, and creates the map if it is nil.
func Set[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

// MergeSorted returns the distinct elements of lists, sorted.
func MergeSorted[T cmp.Ordered](lists ...[]T) []T {
	merged := slices.Concat(lists...)
	slices.Sort(merged)
	return slices.Compact(merged)
}
