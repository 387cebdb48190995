package delivery

import (
	"cmp"
	"strconv"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
)

// The ids of completed posts, and the times of attempts whose outcome was never learned, are kept as
// input keys. Backfill uses them to tell the gateway's known posts from those that a restore has lost.

const (
	// ClockMargin bounds the error of a [chat.PlatformClock].
	ClockMargin = 10 * time.Second
	// attemptBucket is the resolution at which an attempt's time window is stored.
	attemptBucket = 5 * time.Second
)

// FormatPostKey returns the key under which a post's id is recorded. channel is empty for a private post.
func FormatPostKey(app, channel, postID string) string {
	return "#post/" + string(chat.NewSurfaceKey(app, channel)) + "/" + postID
}

// FormatAttemptKey returns the key of the time bucket that contains platformTime.
func FormatAttemptKey(conversationKey string, platformTime time.Time) string {
	return "#attempt/" + conversationKey + "/" + strconv.FormatInt(platformTime.Truncate(attemptBucket).Unix(), 10)
}

// GetAttemptWindow returns the platform times between which an attempt at attemptedAt can have made its post.
func GetAttemptWindow(attemptedAt time.Time) (from, until time.Time) {
	return attemptedAt.Add(-ClockMargin), attemptedAt.Add(chat.CallTimeout + ClockMargin)
}

// GetConversationKey identifies the direct conversation, or the topic on a surface, that p goes to.
func (p *Post) GetConversationKey() string {
	if p.To != "" {
		return string(chat.NewDirectKey(p.Surface.App(), p.To))
	}
	return p.Surface.FormatThreadKey(cmp.Or(p.Topic, p.Surface.FormatThreadKey(p.Thread)))
}

// GetAttemptTime returns the platform's time of the last attempt.
func (p *Post) GetAttemptTime() time.Time { return p.AttemptedAt.Add(p.ClockOffset) }

func (o *Outbox) recordPostID(p *Post, receipt chat.Receipt) {
	if o.tx.Config.GetHistoryReader(p.Surface.App()) == nil || receipt.ID == "" {
		return
	}
	channel := p.Surface.Channel()
	if p.To != "" {
		channel = ""
	}
	o.tx.RecordKey(FormatPostKey(p.Surface.App(), channel, receipt.ID))
}

// recordUnresolvedAttempt must be called before p's attempt is overwritten or deleted.
func (o *Outbox) recordUnresolvedAttempt(p *Post) {
	if p.AttemptedAt.IsZero() || o.tx.Config.GetHistoryReader(p.Surface.App()) == nil {
		return
	}
	from, until := GetAttemptWindow(p.GetAttemptTime())
	for bucket := from.Truncate(attemptBucket); !bucket.After(until); bucket = bucket.Add(attemptBucket) {
		o.tx.RecordKey(FormatAttemptKey(p.GetConversationKey(), bucket))
	}
}
