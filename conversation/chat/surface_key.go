package chat

import (
	"strings"

	"github.com/roomgate/roomgate/identity"
)

// SurfaceKey names one channel in which a room is shown: "slack:C0LAUNCH", or "web:launch" on an
// app that has no channels of its own.
type SurfaceKey string

// NewSurfaceKey returns the key of an app's channel.
func NewSurfaceKey(app, channel string) SurfaceKey { return SurfaceKey(app + ":" + channel) }

// NewDirectKey returns the key of account's direct conversation with the bot on app.
func NewDirectKey(app string, account identity.Account) SurfaceKey {
	return NewSurfaceKey(app, "@"+account.User())
}

func selectSurfaceKey(app, channel string, account identity.Account) SurfaceKey {
	if channel == "" {
		return NewDirectKey(app, account)
	}
	return NewSurfaceKey(app, channel)
}

// App is the name of the app that serves the surface.
func (k SurfaceKey) App() string {
	app, _, _ := strings.Cut(string(k), ":")
	return app
}

// Channel is the platform's id for the surface.
func (k SurfaceKey) Channel() string {
	_, channel, _ := strings.Cut(string(k), ":")
	return channel
}

// IsDirect reports whether the key is a direct conversation's.
func (k SurfaceKey) IsDirect() bool { return strings.HasPrefix(k.Channel(), "@") }

// FormatThreadKey returns an id for a thread or message of the surface that is unique across surfaces.
func (k SurfaceKey) FormatThreadKey(id string) string { return string(k) + "/" + id }
