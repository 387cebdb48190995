// Package surfaces defines an app: one connection to a chat platform, serving many channels.
// Each platform is a package below this one, and a developer's own main can add another.
package surfaces

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/settings"
)

// Kind is a type of app that the config can select.
type Kind struct {
	// Type is the key under `surfaces:`, or the value of `type`.
	Type string
	// IsPull marks an app that shows each person their own view, read through [Views]. The engine never
	// posts to it or checks its audience. Its channels are room names, and its threads are topic ids.
	IsPull bool
	// NewSettings returns a pointer to a struct with its defaults filled in. The config's entry is
	// decoded into it by `yaml` tags, and `doc` tags describe the keys in the JSON Schema.
	NewSettings func() Settings
	// ParseChannel converts the text after "app:", which may be a pasted link, to the platform's
	// id. It is also given whole links that name no app. Nil means that the app has no channels of
	// its own: a room lists the app's bare name, and the channel is the room's name.
	ParseChannel func(input string) (string, error)
	// ParseUser does the same for an account under `people:`. Nil leaves it unchanged.
	ParseUser func(input string) (string, error)
	// BuildManifest, if not nil, returns what the platform needs to create the app.
	BuildManifest func(request ManifestRequest) (Manifest, error)
	// EraseAccount, if not nil, deletes what apps of this kind store about account in [Env.Values].
	// `roomgate forget` calls it for each of a person's accounts, whichever app the account is on.
	EraseAccount func(ctx context.Context, values storage.KeyValueStore, account identity.Account) error
}

// Settings is one app's entry in the config.
type Settings interface {
	// Check validates the settings without using the network.
	Check() []settings.FieldError
	// Open creates the app, also without using the network.
	Open(env Env) (App, error)
}

// Env is what the gateway gives an app.
type Env struct {
	// Name is the app's key in the config, and the prefix of its accounts and surfaces.
	Name string
	Team string
	// PublicURL has no trailing slash. Without public_url it is the address being listened on.
	PublicURL string
	Log       *slog.Logger
	// Transport, if not nil, replaces the network for all of the app's requests. Tests set it.
	Transport http.RoundTripper
	Engine    Engine
	Views     Views
	Values    storage.KeyValueStore
}

// App is one connection to a platform. It is also a [chat.Surface], unless its kind is [Kind.IsPull].
type App interface {
	// Run passes the platform's events to [Env.Engine] until ctx ends, reconnecting by itself. It
	// calls [Engine.MarkConnected] once it receives events. It returns an error, with a hint, only if
	// a retry cannot succeed. The Surface methods work without it.
	Run(ctx context.Context) error
}

// Router is an app that serves HTTP, under "/"+[Env.Name]+"/" unless it is the web page.
type Router interface {
	RegisterRoutes(mux *http.ServeMux)
}

// Doctor is an app that can check its own set-up against the platform.
type Doctor interface {
	// Diagnose checks the credentials and permissions, and the bot's access to each channel.
	Diagnose(ctx context.Context, channels []string) []settings.Diagnostic
}

// ManifestRequest is what `roomgate manifest` knows about the app to be created.
type ManifestRequest struct {
	// BotName is what people will see; AppName is [Env.Name].
	BotName   string
	AppName   string
	PublicURL string
	// AppID is the platform's id for the application, where a manifest needs it.
	AppID string
}

// Manifest is what a platform needs to create the app.
type Manifest struct {
	// Instructions are printed for the admin, with any link.
	Instructions string
	// FileName and Content are the manifest itself, if the platform takes one.
	FileName string
	Content  []byte
}
