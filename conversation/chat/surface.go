// Package chat is the contract between the engine and a chat platform: the messages and presses
// that an app reports, and the [Surface] through which the engine posts.
package chat

import (
	"context"
	"time"

	"github.com/roomgate/roomgate/identity"
)

// CallTimeout bounds one call to a platform. A post with an unknown outcome is repeated only after
// a search that began at least this long after the attempt.
const CallTimeout = 8 * time.Second

// Surface is what the engine needs from an app, for all of that app's channels. Methods are called
// concurrently, return when ctx ends, never repeat a request that may have had an effect, and
// report failure as an [Error].
type Surface interface {
	// GetProfile reads a user's profile. An unknown user is [identity.External], not an error. The
	// engine caches the result.
	GetProfile(ctx context.Context, user string) (identity.Profile, error)
	// GetAudience reports who can see channel now. It fails if any part of that can't be read.
	GetAudience(ctx context.Context, channel string) (Audience, error)
	// SendPost sends one message.
	SendPost(ctx context.Context, post Post) (Receipt, error)
}

// Visibility is how far a channel's content can travel. The zero value pauses the room.
type Visibility int

// The visibilities of a channel.
const (
	VisibilityUnknown Visibility = iota
	// VisibilityMembers means that only [Audience.Members] can see it.
	VisibilityMembers
	// VisibilityTeam means that any full member can see it, and so can [Audience.Members].
	VisibilityTeam
	// VisibilityExternal means that it is shared with another organisation, or is about to be.
	VisibilityExternal
)

// Audience is who can see a channel.
type Audience struct {
	Visibility Visibility
	// Members are user ids. The engine takes each profile from Profiles, else from its cache or
	// [Surface.GetProfile].
	Members  []string
	Profiles map[string]identity.Profile
	// ExemptUsers are excluded from the audience check by the config, such as server administrators.
	// They neither pause a room nor gain a role through members_from.
	ExemptUsers []string
}

// Splitter is a surface with a Markdown dialect or a size limit.
type Splitter interface {
	// SplitPost returns the parts that SendPost and EditPost will be given, each within the size limit
	// and with Text in the surface's dialect. It is pure. Buttons and Outcome go on the last part and
	// do not affect where the text is cut. The engine sets each part's Key.
	SplitPost(post Post) []Post
}

// Finder is a surface that can search for its own post. Without it, a post with an unknown outcome
// is sent again.
type Finder interface {
	// FindPost searches for a post that was first attempted at about since. It is never called for a notice.
	FindPost(ctx context.Context, post Post, since time.Time) (receipt Receipt, found bool, err error)
}

// Editor is a surface that can edit its own post, to close a card or update a progress line.
type Editor interface {
	EditPost(ctx context.Context, receipt Receipt, post Post) error
}

// Acknowledger is a surface that can show that a message was accepted, by a reaction or a typing
// indicator. The call is never retried.
type Acknowledger interface {
	AcknowledgeMessage(ctx context.Context, destination Destination, messageID string) error
}

// FileReader is a surface that can download an attached file.
type FileReader interface {
	// ReadFile returns at most limit+1 bytes, so that the engine can detect a file that is too long.
	ReadFile(ctx context.Context, file File, limit int) ([]byte, error)
}

// HistoryReader is a surface that can read past messages. The engine uses it to backfill after
// downtime and to give agents a thread's earlier messages.
type HistoryReader interface {
	// ListMessages returns the messages after since at a channel's top level, in a thread (its first
	// message included) or in a direct conversation, oldest first and as Receive would be given them.
	// It includes the app's own posts, marked with [Message.OwnPost].
	ListMessages(ctx context.Context, destination Destination, since time.Time) ([]Message, error)
	// ListUpdatedThreads returns the ids of the threads in channel that may have messages after since.
	// It preserves the order of knownThreadIDs (most recently active first) and appends any other ids.
	ListUpdatedThreads(ctx context.Context, channel string, knownThreadIDs []string, since time.Time) ([]string, error)
}

// PlatformClock is a surface that tracks its platform's clock. The engine then passes since to
// [Finder] and [HistoryReader] in platform time, so a skewed local clock cannot lose or repeat a message.
type PlatformClock interface {
	// GetPlatformTime returns the platform's current time, erring early. It does no I/O.
	GetPlatformTime() time.Time
}

// GetPlatformTime returns the time on surface's platform, or the local time if surface is no [PlatformClock].
func GetPlatformTime(surface Surface) time.Time {
	if clock, isTracked := surface.(PlatformClock); isTracked {
		return clock.GetPlatformTime()
	}
	return time.Now()
}
