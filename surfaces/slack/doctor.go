package slack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	slackapi "github.com/slack-go/slack"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/settings"
)

// Diagnose implements [surfaces.Doctor]. It opens no socket, because that would receive some of the events.
func (a *App) Diagnose(ctx context.Context, channels []string) []settings.Diagnostic {
	self, err := a.client.getBotIdentity(ctx)
	if err != nil {
		return []settings.Diagnostic{diagnoseTokenError("bot_token", err, botTokenHint)}
	}
	diagnostics := []settings.Diagnostic{{Subject: "bot_token", Detail: "signed in to " + self.Team + " as @" + self.User}}
	diagnostics = append(diagnostics, diagnoseScopes(self)...)
	diagnostics = append(diagnostics, a.diagnoseEvents(ctx))
	for _, channel := range channels {
		diagnostics = append(diagnostics, a.diagnoseChannel(ctx, channel, self.User))
	}
	return append(diagnostics, a.diagnoseEmails(ctx, self)...)
}

const (
	// maxDiagnosedUserPages keeps diagnoseEmails within half of users.list's rate limit.
	maxDiagnosedUserPages = 10
	maxReportedUsers      = 10
)

// diagnoseEmails warns about active accounts whose email convertUser omits as unconfirmed.
func (a *App) diagnoseEmails(ctx context.Context, self *slackapi.AuthTestResponse) []settings.Diagnostic {
	if lacksScope(self, "users:read") || lacksScope(self, "users:read.email") {
		return nil
	}
	var names []string
	var exampleID, cursor string
	for range maxDiagnosedUserPages {
		page, err := a.client.fetchUserPage(ctx, cursor)
		if err != nil {
			diagnostic := diagnoseFailedCheck("emails", err)
			diagnostic.Optional = true
			return []settings.Diagnostic{diagnostic}
		}
		for i := range page.Users {
			user := &page.Users[i]
			profile := a.convertUser(user, self)
			isActive := (profile.Status == identity.Member || profile.Status == identity.Guest) && !user.IsInvitedUser
			if isActive && user.Profile.Email != "" && profile.Email == "" {
				names, exampleID = append(names, profile.Name+" ("+user.ID+")"), cmp.Or(exampleID, user.ID)
			}
		}
		if cursor = page.Cursor; cursor == "" {
			break
		}
	}
	if len(names) == 0 {
		return nil
	}
	if len(names) > maxReportedUsers {
		names = append(names[:maxReportedUsers], fmt.Sprintf("and %d more", len(names)-maxReportedUsers))
	}
	return []settings.Diagnostic{{
		Subject: "emails", Optional: true,
		Detail: "Slack does not set is_email_confirmed for these accounts, which can happen with single sign-on, " +
			"so they are not matched by email: " + strings.Join(names, ", "),
		Hint: "if the config lists one of them by email, add their member id under people, as in {slack: " + exampleID + "}",
	}}
}

func diagnoseTokenError(key string, err error, hint string) settings.Diagnostic {
	if code := getSlackCode(err); isBadToken(err) || code == "missing_scope" {
		return settings.Diagnostic{Subject: key, Detail: "Slack refuses it (" + code + ")", Hint: hint}
	}
	return diagnoseFailedCheck(key, err)
}

func diagnoseFailedCheck(subject string, err error) settings.Diagnostic {
	if classified, ok := errors.AsType[*chat.Error](err); ok {
		err = classified.Err
	}
	return settings.Diagnostic{Subject: subject, Detail: "can't be checked: " + err.Error(), Hint: "check api_url and the network, and try again"}
}

func formatScopeHint(name string) string {
	return "add the bot scope " + name + " under OAuth & Permissions, reinstall the app and restart the gateway"
}

// lacksScope returns true only if Slack listed the token's scopes and scope is not among them.
func lacksScope(self *slackapi.AuthTestResponse, scope string) bool {
	listed := self.Header.Get("X-OAuth-Scopes")
	return listed != "" && !slices.Contains(strings.FieldsFunc(listed, func(r rune) bool { return r == ',' || r == ' ' }), scope)
}

func diagnoseScopes(self *slackapi.AuthTestResponse) []settings.Diagnostic {
	var diagnostics []settings.Diagnostic
	for _, s := range scopes {
		if lacksScope(self, s.name) {
			diagnostics = append(diagnostics, settings.Diagnostic{Subject: "scope " + s.name, Detail: "missing, so " + s.impact, Hint: formatScopeHint(s.name), Optional: s.optional})
		}
	}
	return diagnostics
}

func (a *App) diagnoseEvents(ctx context.Context) settings.Diagnostic {
	if a.settings.AppToken == "" {
		diagnostic := settings.Diagnostic{Subject: "events", Detail: "the Request URL is " + a.env.PublicURL + "/" + a.env.Name + eventsPath}
		if !strings.HasPrefix(a.env.PublicURL, "https://") {
			diagnostic.Hint, diagnostic.Optional = "set public_url to an https address that Slack can reach, or use app_token", true
		}
		return diagnostic
	}
	if _, err := a.client.getSocketURL(ctx); err != nil {
		return diagnoseTokenError("app_token", err, appTokenHint)
	}
	return settings.Diagnostic{Subject: "app_token", Detail: "may open sockets"}
}

func (a *App) diagnoseChannel(ctx context.Context, channel, bot string) settings.Diagnostic {
	diagnostic := settings.Diagnostic{Subject: "channel " + channel}
	invite := "type /invite @" + bot + " in the channel"
	info, err := a.client.getChannelInfo(ctx, channel)
	switch code := getSlackCode(err); {
	case code == "channel_not_found":
		diagnostic.Detail, diagnostic.Hint = "it doesn't exist, or is private and the bot is not in it", "check the id, and "+invite
	case code == "not_in_channel":
		diagnostic.Detail, diagnostic.Hint = "the bot is not in #"+info.Name, invite
	case code == "is_archived":
		diagnostic.Detail, diagnostic.Hint = "#"+info.Name+" is archived", "unarchive it, or take it out of the config"
	case code == "missing_scope":
		diagnostic.Detail, diagnostic.Hint = "a scope is missing", formatScopeHint("channels:read and groups:read")
	case err != nil:
		return diagnoseFailedCheck(diagnostic.Subject, err)
	case getVisibility(info) == chat.VisibilityExternal:
		diagnostic.Detail, diagnostic.Hint = "#"+info.Name+" is open to people outside the workspace", "stop sharing it, or use another channel"
	case info.IsPrivate:
		diagnostic.Detail = "the bot is in the private channel #" + info.Name
	default:
		diagnostic.Detail = "the bot is in the public channel #" + info.Name
	}
	return diagnostic
}
