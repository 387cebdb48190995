package teams

import (
	"context"
	"net/http"
	"slices"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

// connectorClient calls the Bot Framework Connector at the tenant's service URL.
type connectorClient struct {
	apiClient
	references        *referenceStore
	defaultServiceURL string
}

func (c *connectorClient) readResource(ctx context.Context, path string, result any) error {
	return apiutil.MarkRetryable(c.callResource(ctx, http.MethodGet, path, nil, result))
}

func (c *connectorClient) sendActivity(ctx context.Context, conversationID, query string, message outgoingActivity) (string, error) {
	var posted reference
	err := c.callResource(ctx, http.MethodPost, "conversations/"+escapePathSegment(conversationID)+"/activities"+query, message, &posted)
	return posted.ID, err
}

func (c *connectorClient) callResource(ctx context.Context, method, path string, body, result any) error {
	base, err := c.getBaseURL(ctx)
	if err != nil {
		return err
	}
	return c.callEndpoint(ctx, method, base+path, body, result)
}

// getBaseURL returns the API base under the stored service URL or, if that is missing or untrusted, under
// service_url.
func (c *connectorClient) getBaseURL(ctx context.Context) (string, error) {
	base, err := c.references.serviceURL.getValue(ctx, "")
	if !c.isTrustedURL(base) {
		base = c.defaultServiceURL
	}
	return base + "v3/", err
}

func (c *connectorClient) findListedChannel(ctx context.Context, team, channel string) (listedChannel, bool, error) {
	var list struct{ Conversations []listedChannel }
	err := c.readResource(ctx, "teams/"+escapePathSegment(team)+"/conversations", &list)
	if i := slices.IndexFunc(list.Conversations, func(listed listedChannel) bool { return listed.ID == channel }); i >= 0 && err == nil {
		return list.Conversations[i], true, nil
	}
	return listedChannel{}, false, err
}

// resolveTeam returns a channel's team with both of its ids.
func (c *connectorClient) resolveTeam(ctx context.Context, channel string) (teamDetails, error) {
	id, err := c.references.channelTeams.getValue(ctx, channel)
	if id == "" && err == nil {
		if id, err = c.searchTeams(ctx, channel); err == nil {
			_, err = c.references.channelTeams.setValue(ctx, channel, id)
		}
	}
	if err != nil {
		return teamDetails{}, err
	}
	team, err := c.references.teams.getValue(ctx, id)
	if team.GroupID != "" || err != nil {
		return team, err
	}
	if err := c.readResource(ctx, "teams/"+escapePathSegment(id), &team); err != nil {
		return team, err
	}
	team.ID = id
	return team, c.references.storeTeam(ctx, team)
}

// searchTeams returns the team id of a channel from which no activity has been received.
func (c *connectorClient) searchTeams(ctx context.Context, channel string) (string, error) {
	// A team has the id of its first channel.
	var team teamDetails
	err := c.readResource(ctx, "teams/"+escapePathSegment(channel), &team)
	if err == nil && team.ID == channel {
		return channel, c.references.storeTeam(ctx, team)
	}
	if err != nil && !isAbsent(err) {
		return "", err
	}
	teams, err := c.references.teams.listKeys(ctx)
	if err != nil {
		return "", err
	}
	for _, id := range teams {
		if _, listed, err := c.findListedChannel(ctx, id, channel); listed || err != nil && !isAbsent(err) {
			return id, err
		}
	}
	return "", chat.NewError(chat.ChannelUnavailable, errNoTeam)
}
