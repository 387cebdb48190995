package discord

import (
	"cmp"
	"strconv"
	"time"
)

// A snowflake ID is the milliseconds since Discord's epoch, followed by 22 bits that make it unique.
const (
	epochMillis  = 1420070400000
	sequenceBits = 22
)

func isSnowflake(id string) bool {
	_, err := strconv.ParseUint(id, 10, 64)
	return err == nil && len(id) >= 17 && id[0] != '0'
}

// compareIDs orders ids as numbers.
func compareIDs(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// computeCursor returns the largest ID below every ID created in or after timestamp's millisecond.
func computeCursor(timestamp time.Time) string {
	millis := timestamp.UnixMilli() - epochMillis
	if millis <= 0 {
		return "0"
	}
	return strconv.FormatUint(uint64(millis)<<sequenceBits-1, 10)
}

// computeSubmillisecondOffset maps id's low bits to an offset within a millisecond, so that times sort
// in ID order.
func computeSubmillisecondOffset(id string) time.Duration {
	number, _ := strconv.ParseUint(id, 10, 64)
	return time.Duration(number%(1<<sequenceBits)*1000>>sequenceBits) * time.Microsecond
}
