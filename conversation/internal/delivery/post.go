package delivery

import (
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/actor"
	"github.com/roomgate/roomgate/identity"
)

// Post is one entry on its way to one surface. It is committed with its entry and deleted once
// posted, so one stuck post delays no other thread.
type Post struct {
	actor.Task
	Surface chat.SurfaceKey `json:"surface"`
	Seq     int64           `json:"seq"`
	Card    string          `json:"card,omitempty"`
	Title   string          `json:"title,omitempty"`
	// To makes it private: a direct message or, with IsNotice, a response where they wrote.
	To        identity.Account `json:"to,omitempty"`
	IsNotice  bool             `json:"notice,omitempty"`
	Thread    string           `json:"thread,omitempty"`
	ReplyToID string           `json:"replyToID,omitempty"`
	Token     string           `json:"token,omitempty"`
	// Origin is where a Show me button goes if the person can't be reached at any account.
	Origin        chat.SurfaceKey    `json:"origin,omitempty"`
	TriedAccounts []identity.Account `json:"tried,omitempty"`
	// A rejection and a pause notice contain nothing of the room's, so they skip the checks that they explain.
	IsRejection   bool `json:"isRejection,omitempty"`
	IsPauseNotice bool `json:"isPauseNotice,omitempty"`
	// IsWarning marks the warning that replaced a failed post. If it fails too, nothing replaces it.
	IsWarning bool `json:"isWarning,omitempty"`
	// Outcome replaces the text of a notice that responds to a press.
	Outcome string `json:"outcome,omitempty"`
	// HasSignInLink adds a link that is created as the post is sent, and never stored.
	HasSignInLink bool `json:"signIn,omitempty"`
	// IsEdit edits the card's post. IsProgress does so too, once that post exists.
	IsEdit     bool `json:"isEdit,omitempty"`
	IsProgress bool `json:"progress,omitempty"`
	// AsFile posts a preview and uploads the text. FullText and CodeAsText post what could not be uploaded.
	AsFile     bool `json:"asFile,omitempty"`
	FullText   bool `json:"fullText,omitempty"`
	CodeAsText bool `json:"codeAsText,omitempty"`

	// Part is the index of the next part to post.
	Part  int  `json:"part,omitempty"`
	Plain bool `json:"plain,omitempty"`
	// ClockOffset is the platform's time minus the local time at the last attempt.
	ClockOffset time.Duration `json:"clockOffset,omitempty"`
	// Cancelled ends the post once the outcome of its last attempt is known.
	Cancelled bool `json:"cancelled,omitempty"`
	// FailingSince is the time of the first failure since the last success.
	FailingSince time.Time `json:"failingSince,omitzero"`

	// totalFailureCount counts the failures since FailingSince that this process has seen.
	totalFailureCount int
	// entry and parts are caches.
	entry *feed.Entry
	parts []chat.Post
}

// GetKind implements [actor.Payload].
func (*Post) GetKind() string { return "post" }

// isTransient reports whether p is a notice in a channel, which can be neither searched for nor edited.
func (p *Post) isTransient() bool { return p.IsNotice && !p.Surface.IsDirect() }

// isDisposable reports whether losing p loses no message.
func (p *Post) isDisposable() bool { return p.IsProgress || p.IsNotice || p.IsPauseNotice || p.IsEdit }

// formatQueueKey keeps one thread on one surface in order, and apart from every other.
func (p *Post) formatQueueKey() string {
	switch {
	case p.IsProgress:
		return "progress/" + string(p.Surface) + "/" + p.Card
	case p.isTransient():
		return "notice/" + string(p.Surface) + "/" + string(p.To)
	case p.IsNotice:
		return formatThreadQueueKey(p.Surface, "")
	}
	return formatThreadQueueKey(p.Surface, p.Topic)
}

func formatThreadQueueKey(surface chat.SurfaceKey, topicID string) string {
	return "post/" + string(surface) + "/" + topicID
}
