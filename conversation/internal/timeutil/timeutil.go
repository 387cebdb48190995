// Package timeutil compares times.
package timeutil

import (
	"slices"
	"time"
)

// GetLatest returns the latest of times.
func GetLatest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// GetEarliest returns the earliest of times that is not zero, or zero if there is none.
func GetEarliest(times ...time.Time) (earliest time.Time) {
	for _, each := range times {
		if !each.IsZero() && (earliest.IsZero() || each.Before(earliest)) {
			earliest = each
		}
	}
	return earliest
}
