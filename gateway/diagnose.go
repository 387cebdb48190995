package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces"
)

const (
	maxConcurrentChecks = 4
	// checkTimeout applies to each check, and allows for a platform's rate limits.
	checkTimeout = 30 * time.Second
)

type diagnosticCheck func(ctx context.Context) []settings.Diagnostic

// RunDiagnostics checks the config against the database, Jaibber and each platform. It posts nothing.
func (g *Gateway) RunDiagnostics(ctx context.Context) []settings.Diagnostic {
	current := g.current.Load()
	keys := listKeyUsages(current.config, g.newHTTPClient())
	checks := []diagnosticCheck{g.checkDatabase}
	for _, key := range keys {
		checks = append(checks, key.checkKey)
	}
	diagnostics := runChecks(ctx, checks)
	diagnostics = append(diagnostics, checkHireKeys(keys)...)
	for _, app := range current.apps {
		diagnostics = append(diagnostics, g.checkApp(ctx, app, current.config)...)
	}
	for i := range diagnostics {
		diagnostics[i].Detail, diagnostics[i].Hint = g.logs.redactSecrets(diagnostics[i].Detail), g.logs.redactSecrets(diagnostics[i].Hint)
	}
	return diagnostics
}

func runChecks(ctx context.Context, checks []diagnosticCheck) []settings.Diagnostic {
	results := make([][]settings.Diagnostic, len(checks))
	var group errgroup.Group
	group.SetLimit(maxConcurrentChecks)
	for i, check := range checks {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, checkTimeout)
			defer cancel()
			results[i] = check(ctx)
			return nil
		})
	}
	_ = group.Wait()
	return slices.Concat(results...)
}

func (g *Gateway) checkDatabase(ctx context.Context) []settings.Diagnostic {
	status, err := g.GetStatus(ctx)
	if err != nil {
		return []settings.Diagnostic{{Subject: "database", Detail: err.Error(), Hint: "Check that the database is running and that its user may read and write."}}
	}
	diagnostics := []settings.Diagnostic{{Subject: "database", Detail: "SQLite at " + g.initialConfig.Database}}
	if g.initialConfig.UsesPostgres() {
		diagnostics[0].Detail = "PostgreSQL is reachable"
	}
	addErrors := func(subject string, activeErrors []feed.ActiveError) {
		for _, activeError := range activeErrors {
			diagnostics = append(diagnostics, settings.Diagnostic{
				Subject: subject, Detail: activeError.Subject + ": " + activeError.Reason,
				Hint: "Fix the cause, then run `roomgate retry` and `roomgate status`.", Optional: true,
			})
		}
	}
	addErrors("gateway", status.Errors)
	for _, room := range status.Rooms {
		addErrors("room "+room.Name, room.Errors)
		if len(room.DeadLetters) > 0 {
			diagnostics = append(diagnostics, settings.Diagnostic{
				Subject: "room " + room.Name, Detail: fmt.Sprintf("dead letters: %d, the first because %s", len(room.DeadLetters), room.DeadLetters[0].Reason),
				Hint: "Fix the cause, then run `roomgate retry " + room.Name + "`.", Optional: true,
			})
		}
	}
	return diagnostics
}

func (g *Gateway) checkApp(ctx context.Context, app *app, cfg *config.Config) []settings.Diagnostic {
	var diagnostics []settings.Diagnostic
	if doctor, ok := app.App.(surfaces.Doctor); ok {
		channels := cfg.ListChannels(app.name)
		ctx, cancel := context.WithTimeout(ctx, checkTimeout+time.Duration(len(channels))*3*time.Second)
		defer cancel()
		diagnostics = doctor.Diagnose(ctx, channels)
		for i, diagnostic := range diagnostics {
			if !strings.HasPrefix(strings.ToLower(diagnostic.Subject), app.name) {
				diagnostics[i].Subject = app.name + " " + diagnostic.Subject
			}
		}
	}
	if _, isSurface := app.App.(chat.Surface); !isSurface {
		return diagnostics
	}
	hasAppFailed := slices.ContainsFunc(diagnostics, func(f settings.Diagnostic) bool { return f.Hint != "" && !f.Optional })
	var checks []diagnosticCheck
	for _, room := range cfg.Rooms {
		if from := chat.SurfaceKey(cfg.Policy.Rooms[room.Name].MembersFrom); from.App() == app.name {
			checks = append(checks, func(ctx context.Context) []settings.Diagnostic { return checkMembersFrom(ctx, app, room.Name, from) })
		}
		for _, surface := range room.Surfaces {
			if surface.App() == app.name {
				checks = append(checks, func(ctx context.Context) []settings.Diagnostic {
					return []settings.Diagnostic{diagnoseAudience(room.Name, surface, g.engine.CheckAudience(ctx, surface), hasAppFailed)}
				})
			}
		}
	}
	return append(diagnostics, runChecks(ctx, checks)...)
}

// diagnoseAudience describes the audience check of surface. pause is nil if the check passed.
func diagnoseAudience(room string, surface chat.SurfaceKey, pause *feed.Pause, hasAppFailed bool) settings.Diagnostic {
	diagnostic := settings.Diagnostic{Subject: "room " + room, Detail: "everyone in " + string(surface) + " may see it"}
	if pause == nil {
		return diagnostic
	}
	diagnostic.Detail = fmt.Sprintf("paused in %s: %s", surface, pause.Reason)
	switch {
	case pause.Unknown && hasAppFailed:
		diagnostic.Hint = "Fix the errors of " + surface.App() + " above first."
	case pause.Unknown:
		diagnostic.Detail = strings.TrimSpace(diagnostic.Detail + " " + pause.Detail)
		diagnostic.Hint = "Check the channel's id, and that the bot is in it and may list its members."
	case len(pause.UnauthorizedViewers) > 0:
		diagnostic.Detail += " Unauthorized viewers: " + FormatUnauthorizedViewers(*pause)
		diagnostic.Hint = "Remove them from the channel, or list them under people and in the room's members."
	default:
		diagnostic.Hint = "Use a channel that is not shared with another organisation; for a private room use a private one, or set `visibility: team`."
	}
	// The engine's hint takes precedence: for a blocked viewer, an entry in members would have no effect.
	diagnostic.Hint = cmp.Or(pause.Hint, diagnostic.Hint)
	return diagnostic
}

// FormatUnauthorizedViewers lists the people who cause pause, with the accounts to use in the config.
func FormatUnauthorizedViewers(pause feed.Pause) string {
	names := make([]string, len(pause.UnauthorizedViewers))
	for i, profile := range pause.UnauthorizedViewers {
		names[i] = fmt.Sprintf("%s (%s, %s)", cmp.Or(profile.Name, "unnamed"), profile.Account, cmp.Or(profile.Status, "outsider"))
	}
	return strings.Join(names, ", ")
}

// GetChannelVisibility reads the visibility of the channel key from its platform.
func (g *Gateway) GetChannelVisibility(ctx context.Context, key chat.SurfaceKey) (chat.Visibility, error) {
	surface := g.current.Load().setup.Surfaces[key.App()]
	if surface == nil {
		return chat.VisibilityUnknown, fmt.Errorf("the config has no app named %q", key.App())
	}
	audience, err := surface.GetAudience(ctx, key.Channel())
	if err != nil {
		return chat.VisibilityUnknown, errors.New(g.logs.redactSecrets(err.Error()))
	}
	return audience.Visibility, nil
}

func checkMembersFrom(ctx context.Context, app *app, room string, from chat.SurfaceKey) []settings.Diagnostic {
	diagnostic := settings.Diagnostic{Subject: "room " + room, Detail: "takes its members from " + string(from)}
	if audience, err := app.App.(chat.Surface).GetAudience(ctx, from.Channel()); err != nil {
		diagnostic.Detail += ", which cannot be read: " + err.Error()
		diagnostic.Hint = "Check the channel's id, and that the bot is in it."
	} else if audience.Visibility != chat.VisibilityMembers {
		diagnostic.Detail += ", which is public or shared and so grants nobody a role"
		diagnostic.Hint = "Point members_from at a private channel, or replace it with `visibility: team` to open the room to the whole team."
	}
	return []settings.Diagnostic{diagnostic}
}
