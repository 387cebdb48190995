package teams

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/settings"
)

const regrantHint = "Upload the package from `roomgate manifest teams`, then have an owner remove the app from the team and add it again. The tenant must allow resource-specific consent."

// Diagnose implements [surfaces.Doctor].
func (a *app) Diagnose(ctx context.Context, channels []string) []settings.Diagnostic {
	_, botErr := a.connector.tokens.getToken(ctx)
	_, graphErr := a.graph.tokens.getToken(ctx)
	diagnostics := []settings.Diagnostic{
		newDiagnostic("credentials", "the bot can sign in", botErr,
			"Check app_id, tenant_id and app_secret, and that the secret has not expired."),
		newDiagnostic("signing keys", "Microsoft's keys can be fetched", a.verifier.keys.refreshKeys(ctx),
			"Allow outbound connections to "+a.settings.KeysURL+"."),
		a.diagnoseEndpoint(ctx),
	}
	if botErr != nil {
		return diagnostics
	}
	diagnostics = append(diagnostics, newDiagnostic("Graph", "the bot can sign in to Microsoft Graph", graphErr,
		"The app registration must be known to the tenant in tenant_id."))
	if graphErr != nil {
		return diagnostics
	}
	for _, channel := range channels {
		diagnostics = append(diagnostics, a.diagnoseChannel(ctx, channel)...)
	}
	return diagnostics
}

func newDiagnostic(subject, successDetail string, err error, hint string) settings.Diagnostic {
	if err != nil {
		return settings.Diagnostic{Subject: subject, Detail: err.Error(), Hint: hint}
	}
	return settings.Diagnostic{Subject: subject, Detail: successDetail}
}

func (a *app) diagnoseEndpoint(ctx context.Context) settings.Diagnostic {
	const subject = "messaging endpoint"
	endpoint := a.env.PublicURL + formatEndpointPath(a.env.Name)
	serviceURL, err := a.references.serviceURL.getValue(ctx, "")
	switch {
	case err != nil:
		return newDiagnostic(subject, "", err, "Check the database.")
	case serviceURL != "":
		return settings.Diagnostic{Subject: subject, Detail: "an activity was received from " + serviceURL}
	case !strings.HasPrefix(endpoint, "https://") && strings.HasPrefix(a.settings.ServiceURL, "https://"):
		return settings.Diagnostic{
			Subject: subject, Detail: "Teams cannot call " + endpoint,
			Hint: "Set public_url to an https address that reaches the gateway from the internet.",
		}
	}
	return settings.Diagnostic{
		Subject: subject, Detail: "no activity has been received from Teams", Optional: true,
		Hint: "Set the Azure Bot's messaging endpoint to " + endpoint + ", turn on its Microsoft Teams channel, and mention the bot while the gateway runs.",
	}
}

func (a *app) diagnoseChannel(ctx context.Context, channel string) []settings.Diagnostic {
	subject := string(chat.NewSurfaceKey(a.env.Name, channel))
	audience, err := a.GetAudience(ctx, channel)
	switch {
	case errors.Is(err, errNotPermitted):
		return []settings.Diagnostic{newDiagnostic(subject, "", err, regrantHint)}
	case err != nil:
		return []settings.Diagnostic{newDiagnostic(subject, "", err,
			"Add the app to the team, and to the channel itself if that is private. Then mention the bot there while the gateway runs.")}
	case audience.Visibility == chat.VisibilityExternal:
		return []settings.Diagnostic{{Subject: subject, Detail: "this is a shared channel", Hint: "Use a standard or a private channel."}}
	}
	visibility := "only they can see it"
	if audience.Visibility == chat.VisibilityTeam {
		visibility = "anyone in the organisation may join them"
	}
	diagnostics := []settings.Diagnostic{{Subject: subject, Detail: fmt.Sprintf("the bot is installed; members: %d, and %s", len(audience.Members), visibility)}}
	resource, err := a.resolveChannelResource(ctx, channel)
	if err == nil {
		err = wrapPermissionError(permissionMessages, a.graph.readResource(ctx, resource, "/messages?$top=1", &struct{}{}))
	}
	if err != nil {
		diagnostics = append(diagnostics, settings.Diagnostic{
			Subject: subject, Hint: regrantHint, Optional: true,
			Detail: "replies need a mention, missed messages are not backfilled, and a crash may repeat a post: " + err.Error(),
		})
	}
	return diagnostics
}
