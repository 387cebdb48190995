package retry

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestComputeDelayDoublesToTheMaximumWithJitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backoff := Backoff{Min: time.Second, Max: 10 * time.Second}
		for failureCount, expected := range map[int]time.Duration{0: 1, 1: 1, 2: 2, 4: 8, 5: 10, 1000: 10} {
			distinct := map[time.Duration]bool{}
			for range 20 {
				time.Sleep(time.Millisecond)
				delay := backoff.ComputeDelay(failureCount)
				assert.True(t, delay <= expected*time.Second && delay >= expected*750*time.Millisecond, "%d failures: %v", failureCount, delay)
				distinct[delay] = true
			}
			assert.Greater(t, len(distinct), 10)
		}
	})
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		start := time.Now()
		assert.True(t, Sleep(ctx, time.Second))
		assert.False(t, Sleep(ctx, time.Hour))
		assert.False(t, Sleep(ctx, 0))
		assert.Equal(t, time.Minute, time.Since(start))
	})
}
