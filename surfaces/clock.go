package surfaces

import (
	"net/http"
	"sync/atomic"
	"time"
)

// clockTolerance is the largest difference from a Date header that counts as no skew. The header
// has a resolution of one second, and the response takes time to arrive.
const clockTolerance = 5 * time.Second

// ServerClock tracks a platform's clock from the Date headers of its responses. An app that embeds
// it implements [chat.PlatformClock]. The zero value reports the local time.
type ServerClock struct {
	offset atomic.Int64
}

// ObserveResponse updates the clock from the headers of a response that has just arrived.
func (c *ServerClock) ObserveResponse(header http.Header) {
	serverTime, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		return
	}
	offset := time.Until(serverTime)
	if offset.Abs() <= clockTolerance {
		offset = 0
	}
	c.offset.Store(int64(offset))
}

// GetPlatformTime implements [chat.PlatformClock].
func (c *ServerClock) GetPlatformTime() time.Time {
	return time.Now().Add(time.Duration(c.offset.Load()))
}
