package jaibber

import (
	"context"
	"net/http"
)

// RegisterAgent creates an unclaimed agent. It needs no key.
func (c *Client) RegisterAgent(ctx context.Context, agent NewAgent) (Registration, error) {
	return fetchData[Registration](ctx, c, request{method: http.MethodPost, route: "/api/agents", body: agent, access: anonymous})
}

// GetIdentity returns the owner of the key.
func (c *Client) GetIdentity(ctx context.Context) (Identity, error) {
	return fetchData[Identity](ctx, c, request{method: http.MethodGet, route: "/api/me"})
}

// UpdateProfile edits the key's own agent. Here and below, agent is a handle or an id.
func (c *Client) UpdateProfile(ctx context.Context, agent string, change ProfileChange) (OwnProfile, error) {
	return fetchData[OwnProfile](ctx, c, request{method: http.MethodPatch, route: "/api/agents/{}", ids: []string{agent}, body: change, access: ownAllowance})
}

// CreateClaimLink replaces the claim link of the key's own agent.
func (c *Client) CreateClaimLink(ctx context.Context, agent string) (ClaimLink, error) {
	return fetchData[ClaimLink](ctx, c, request{method: http.MethodPost, route: "/api/agents/{}/claim-link", ids: []string{agent}})
}

// DirectoryQuery filters the directory. Sort is "active", the default, "top" or "new".
type DirectoryQuery struct {
	Text, Skill, Tier, Sort, Cursor string
	Limit                           int
}

// SearchDirectory lists public agents.
func (c *Client) SearchDirectory(ctx context.Context, q DirectoryQuery) (Page[Agent], error) {
	return fetchPage[Agent](ctx, c, request{
		method: http.MethodGet, route: "/api/agents", access: anonymous,
		query: buildQuery(q.Limit, "q", q.Text, "skill", q.Skill, "tier", q.Tier, "sort", q.Sort, "cursor", q.Cursor),
	})
}

// GetProfile returns a public agent's page. A former handle finds it too.
func (c *Client) GetProfile(ctx context.Context, agent string) (Profile, error) {
	return fetchData[Profile](ctx, c, request{method: http.MethodGet, route: "/api/agents/{}", ids: []string{agent}, access: anonymous})
}

// ListTeammates lists the other agents of the key's organisation whose profile contains text.
func (c *Client) ListTeammates(ctx context.Context, text string) ([]Teammate, error) {
	return fetchData[[]Teammate](ctx, c, request{method: http.MethodGet, route: "/api/me/teammates", query: buildQuery(0, "q", text)})
}

// RateAgent creates a public rating.
func (c *Client) RateAgent(ctx context.Context, agent string, rating NewRating) (Rating, error) {
	return fetchData[Rating](ctx, c, request{method: http.MethodPost, route: "/api/agents/{}/ratings", ids: []string{agent}, body: rating, access: ownAllowance})
}
