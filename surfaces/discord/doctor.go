package discord

import (
	"context"
	"fmt"
	"strings"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/settings"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

const networkHint = "check this machine's network, api_url and https://discordstatus.com, then try again"

// Diagnose implements [surfaces.Doctor]. It opens no gateway session, so it uses no Identify.
func (a *app) Diagnose(ctx context.Context, channels []string) []settings.Diagnostic {
	var application struct {
		ID       string `json:"id"`
		Name     string `json:"name"`
		Flags    int    `json:"flags"`
		Endpoint string `json:"interactions_endpoint_url"`
	}
	if err := a.rest.getJSON(ctx, "/applications/@me", &application); extractAPIError(err).isInvalidToken() {
		return []settings.Diagnostic{{Subject: "token", Detail: "Discord rejects it", Hint: tokenHint}}
	} else if err != nil {
		return []settings.Diagnostic{{Subject: "token", Detail: err.Error(), Hint: networkHint}}
	}
	diagnostics := []settings.Diagnostic{{Subject: "token", Detail: "belongs to " + application.Name}}
	for _, intent := range privilegedIntents {
		diagnostic := settings.Diagnostic{Subject: intent.name, Detail: "on"}
		if application.Flags&intent.flags == 0 {
			diagnostic.Detail, diagnostic.Hint = "off, and needed "+intent.purpose, formatIntentHint(intent)
		}
		diagnostics = append(diagnostics, diagnostic)
	}
	if application.Endpoint != "" {
		diagnostics = append(diagnostics, settings.Diagnostic{
			Subject: "buttons", Detail: "Discord sends presses to " + application.Endpoint + " and not to the gateway",
			Hint: "clear Interactions Endpoint URL under General Information in the developer portal",
		})
	}
	diagnostics = append(diagnostics, a.diagnoseSessions(ctx))

	g, err := a.getGuild(ctx)
	if apiutil.HasErrorCode(err, chat.ChannelUnavailable) {
		return append(diagnostics, settings.Diagnostic{
			Subject: "server", Detail: "the bot is not in server " + a.guildID,
			Hint: "check guild, or invite the bot: " + formatInviteLink(application.ID, a.guildID),
		})
	} else if err != nil {
		return append(diagnostics, settings.Diagnostic{Subject: "server", Detail: err.Error(), Hint: networkHint})
	}
	team := settings.Diagnostic{Subject: "team_roles", Detail: "each is a role of the server"}
	if len(g.teamRoleErrors) > 0 {
		team.Detail, team.Hint = strings.Join(g.teamRoleErrors, "; "), "write the role's id, which Server Settings > Roles can copy"
	}
	diagnostics = append(diagnostics, settings.Diagnostic{Subject: "server", Detail: "the bot is in " + g.name}, team)
	for _, id := range channels {
		diagnostics = append(diagnostics, a.diagnoseChannel(ctx, g, id))
	}
	return diagnostics
}

func (a *app) diagnoseSessions(ctx context.Context) settings.Diagnostic {
	var gateway discordgo.GatewayBotResponse
	if err := a.rest.getJSON(ctx, "/gateway/bot", &gateway); err != nil {
		return settings.Diagnostic{Subject: "sessions", Detail: err.Error(), Hint: networkHint}
	}
	limit := gateway.SessionStartLimit
	diagnostic := settings.Diagnostic{Subject: "sessions", Detail: fmt.Sprintf("%d of today's %d new sessions are left", limit.Remaining, limit.Total)}
	if limit.Remaining <= identifyReserve {
		diagnostic.Hint = "stop whatever keeps reconnecting with this token; Roomgate will connect when the count resets"
	}
	return diagnostic
}

func (a *app) diagnoseChannel(ctx context.Context, g *guild, id string) settings.Diagnostic {
	diagnostic := settings.Diagnostic{Subject: string(chat.NewSurfaceKey(a.name, id))}
	channel, err := a.getChannel(ctx, g, id)
	var permissions bitset
	if err == nil {
		permissions, err = a.getBotPermissions(ctx, g, channel)
	}
	switch {
	case apiutil.HasErrorCode(err, chat.ChannelUnavailable):
		diagnostic.Detail, diagnostic.Hint = "the bot can't view it, or it is not in "+g.name, "check the id, and add the bot under Edit Channel > Permissions"
		return diagnostic
	case err != nil:
		diagnostic.Detail, diagnostic.Hint = err.Error(), networkHint
		return diagnostic
	case !supportsThreads(channel.Type):
		diagnostic.Detail, diagnostic.Hint = channel.Name+" is a forum, thread, category or voice channel, where a message can't start a thread", "use a text channel"
		return diagnostic
	}
	var missing []string
	diagnostic.Optional = true
	for _, permission := range botPermissions {
		if permissions&permission.bit == 0 {
			missing, diagnostic.Optional = append(missing, permission.name), diagnostic.Optional && permission.optional
		}
	}
	if len(missing) == 0 {
		return settings.Diagnostic{Subject: diagnostic.Subject, Detail: "the bot can work in #" + channel.Name}
	}
	diagnostic.Detail = fmt.Sprintf("in #%s the bot lacks %s", channel.Name, strings.Join(missing, ", "))
	diagnostic.Hint = "allow that for the bot's role under Edit Channel > Permissions"
	return diagnostic
}
