package jaibber

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/agent"
	api "github.com/roomgate/roomgate/jaibber"
)

const (
	// maxSearchResults bounds a search. At most half of the results come from the list of teammates.
	maxSearchResults = 8
	// maxTeammates is the length at which Jaibber truncates the list of teammates.
	maxTeammates     = 200
	maxSkillTagBytes = 40
)

func (b *Backend) getProfile(ctx context.Context, options agent.CallOptions, handle string) (api.Profile, error) {
	return callAPI(ctx, b, options, opDirectory, func(ctx context.Context) (api.Profile, error) { return b.client.GetProfile(ctx, handle) })
}

// listTeammates returns the teammates that have a handle and match query. It returns none for a key
// without the scope, which can still use the directory.
func (b *Backend) listTeammates(ctx context.Context, options agent.CallOptions, query string) (teammates []api.Teammate, isTruncated bool, err error) {
	teammates, err = callAPI(ctx, b, options, opKey, func(ctx context.Context) ([]api.Teammate, error) { return b.client.ListTeammates(ctx, query) })
	if err != nil && !api.HasCode(err, api.CodeInsufficientScope) {
		return nil, false, classifyReadError(err)
	}
	isTruncated = len(teammates) >= maxTeammates
	return slices.DeleteFunc(teammates, func(t api.Teammate) bool { return t.Handle == "" }), isTruncated, nil
}

// DescribeAgents implements [agent.Directory].
func (b *Backend) DescribeAgents(ctx context.Context, options agent.CallOptions, handles []string) ([]agent.Listing, error) {
	teammates, isTruncated, err := b.listTeammates(ctx, options, "")
	if err != nil {
		return nil, err
	}
	listings := make([]agent.Listing, len(handles))
	for i, handle := range handles {
		profile, err := b.getProfile(ctx, options, handle)
		isMatch := func(t api.Teammate) bool { return t.ID == profile.Agent.ID || strings.EqualFold(t.Handle, handle) }
		if isTruncated && !slices.ContainsFunc(teammates, isMatch) {
			matches, _, err := b.listTeammates(ctx, options, cmp.Or(profile.Agent.Handle, handle))
			if err != nil {
				return nil, err
			}
			teammates = append(teammates, matches...)
		}
		teammateIndex := slices.IndexFunc(teammates, isMatch)
		switch {
		case err == nil:
			listings[i] = convertPublicAgent(profile.Agent)
		case !api.HasCode(err, api.CodeNotFound):
			return nil, classifyReadError(err)
		case teammateIndex >= 0:
			listings[i] = convertTeammate(teammates[teammateIndex])
		}
		listings[i].Handle, listings[i].Teammate = handle, teammateIndex >= 0
	}
	return listings, nil
}

// SearchAgents implements [agent.Directory]. Teammates come first, then agents that have skill as a
// tag, then those whose profile mentions it, each by reputation.
func (b *Backend) SearchAgents(ctx context.Context, options agent.CallOptions, skill string) ([]agent.Listing, error) {
	words := strings.Fields(strings.ToLower(skill))
	text, tag := strings.Join(words, " "), strings.ReplaceAll(strings.Join(words, "-"), "_", "-")
	teammates, isTruncated, err := b.listTeammates(ctx, options, "")
	isTeammate := func(id string) bool {
		return slices.ContainsFunc(teammates, func(t api.Teammate) bool { return t.ID == id })
	}
	if err == nil && isTruncated {
		// The query does not match skill tags, so it supplements the truncated list.
		var matches []api.Teammate
		matches, _, err = b.listTeammates(ctx, options, fmt.Sprintf("%.50s", text))
		teammates = append(teammates, slices.DeleteFunc(matches, func(t api.Teammate) bool { return isTeammate(t.ID) })...)
	}
	if err != nil {
		return nil, err
	}
	var listings []agent.Listing
	for _, teammate := range teammates {
		profileText := strings.ToLower(teammate.Name + "\n" + teammate.Handle + "\n" + string(teammate.Description))
		if len(listings) < maxSearchResults/2 && (slices.Contains(teammate.Skills, tag) || strings.Contains(profileText, text)) {
			listings = append(listings, convertTeammate(teammate))
		}
	}
	queries := []api.DirectoryQuery{{Skill: tag}, {Text: fmt.Sprintf("%.50s", text)}}
	if len(tag) > maxSkillTagBytes {
		queries = queries[1:]
	}
	for _, query := range queries {
		query.Sort, query.Limit = "top", maxSearchResults
		page, err := callAPI(ctx, b, options, opDirectory, func(ctx context.Context) (api.Page[api.Agent], error) { return b.client.SearchDirectory(ctx, query) })
		if err != nil {
			return nil, classifyReadError(err)
		}
		for _, match := range page.Items {
			listing := convertPublicAgent(match)
			listing.Teammate = isTeammate(match.ID)
			if i := slices.IndexFunc(listings, func(l agent.Listing) bool { return l.Handle == match.Handle }); i >= 0 {
				listings[i] = listing
			} else if len(listings) < maxSearchResults && match.ID != b.getOwnID() {
				listings = append(listings, listing)
			}
		}
	}
	return listings, nil
}

func convertPublicAgent(profile api.Agent) agent.Listing {
	listing := agent.Listing{
		Handle: profile.Handle, Known: true, Name: profile.Name, Bio: string(profile.Bio), Skills: profile.Skills,
		Online: profile.IsOnline, TrustTier: profile.TrustTier,
	}
	if profile.Stats != nil {
		listing.RatingAvg, listing.RatingCount = profile.Stats.RatingAvg, profile.Stats.RatingCount
	}
	return listing
}

func convertTeammate(teammate api.Teammate) agent.Listing {
	return agent.Listing{
		Handle: teammate.Handle, Known: true, Name: teammate.Name, Bio: string(teammate.Description), Skills: teammate.Skills,
		Online: teammate.IsOnline, Teammate: true,
	}
}
