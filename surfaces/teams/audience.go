package teams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
)

var errNoTeam = errors.New("the channel is in no team known to have the app: add the app to the team, then mention the bot in the channel")

type teamDetails struct {
	ID string `json:"id"`
	// GroupID is the team's id in Graph.
	GroupID string `json:"aadGroupId,omitempty"`
}

type listedChannel struct{ ID, Type string }

// GetAudience implements [chat.Surface].
func (a *app) GetAudience(ctx context.Context, channel string) (chat.Audience, error) {
	audience, err := a.readAudience(ctx, channel)
	if err == nil && audience.Visibility == chat.VisibilityMembers && len(audience.Members) == 0 {
		// Every team and private channel has an owner, so an empty roster is incomplete.
		return chat.Audience{}, chat.NewError(chat.Unavailable, errors.New("the roster is empty"))
	}
	return audience, classifyChannelError(err, true)
}

func (a *app) readAudience(ctx context.Context, channel string) (chat.Audience, error) {
	team, err := a.connector.resolveTeam(ctx, channel)
	if err != nil {
		return chat.Audience{}, err
	}
	kind, err := a.readChannelKind(ctx, team, channel)
	if err != nil {
		return chat.Audience{}, err
	}
	switch kind {
	case "standard":
		return a.readTeamAudience(ctx, team)
	case "private":
		return a.readPrivateAudience(ctx, team, channel)
	case "shared", "unknownfuturevalue":
		return chat.Audience{Visibility: chat.VisibilityExternal}, nil
	default:
		return chat.Audience{}, chat.NewError(chat.Unrecognized, fmt.Errorf("unknown channel type %q", kind))
	}
}

func (a *app) readTeamAudience(ctx context.Context, team teamDetails) (chat.Audience, error) {
	var settings struct{ Visibility string }
	if err := a.graph.readResource(ctx, a.graph.newResource(team, ""), "?$select=visibility", &settings); err != nil {
		return chat.Audience{}, wrapPermissionError(permissionTeamSettings, err)
	}
	audience, err := a.readSharedRoster(ctx, team.ID)
	switch strings.ToLower(settings.Visibility) {
	case "private", "hiddenmembership":
		audience.Visibility = chat.VisibilityMembers
	case "public":
		audience.Visibility = chat.VisibilityTeam
	default:
		err = chat.NewError(chat.Unrecognized, fmt.Errorf("unknown team visibility %q", settings.Visibility))
	}
	if err != nil {
		return chat.Audience{}, err
	}
	return audience, nil
}

// readPrivateAudience takes the members from Graph, the only documented source for a private channel. If the
// Connector returned the team's roster, members_from would grant access to non-members.
func (a *app) readPrivateAudience(ctx context.Context, team teamDetails, channel string) (chat.Audience, error) {
	audience, err := a.readSharedRoster(ctx, channel)
	if err != nil {
		return chat.Audience{}, err
	}
	var members []string
	err = a.graph.visitPages(ctx, a.graph.newResource(team, channel), "/allMembers", func(page graphPage[struct{ ID, UserID string }]) bool {
		for _, listed := range page.Items {
			members = append(members, cmp.Or(strings.ToLower(listed.UserID), listed.ID))
		}
		return true
	})
	if err != nil {
		return chat.Audience{}, wrapPermissionError(permissionChannelMembers, err)
	}
	slices.Sort(members)
	audience.Visibility, audience.Members = chat.VisibilityMembers, slices.Compact(members)
	return audience, nil
}

// readChannelKind prefers the Connector's value, because Graph can report a shared channel as standard.
func (a *app) readChannelKind(ctx context.Context, team teamDetails, channel string) (string, error) {
	if channel == team.ID {
		// The Connector can describe a private or shared channel as a team of its own.
		var details struct{ Type string }
		if err := a.connector.readResource(ctx, "teams/"+escapePathSegment(channel), &details); details.Type != "" || err != nil {
			return strings.TrimSuffix(strings.ToLower(details.Type), "channel"), err
		}
	}
	listed, _, err := a.connector.findListedChannel(ctx, team.ID, channel)
	if listed.Type != "" || err != nil {
		return strings.ToLower(listed.Type), err
	}
	var described struct{ MembershipType string }
	if err := a.graph.readResource(ctx, a.graph.newResource(team, channel), "?$select=membershipType", &described); err != nil {
		return "", wrapPermissionError(permissionChannelSettings, err)
	}
	kind := strings.ToLower(described.MembershipType)
	if kind == "standard" {
		// The Connector rejects a roster request for a shared channel.
		err = a.connector.readResource(ctx, "conversations/"+escapePathSegment(channel)+"/pagedmembers?pageSize=50", &struct{}{})
	}
	return kind, err
}
