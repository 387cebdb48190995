package teams

import (
	"context"
	"net/url"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

// readSharedRoster shares one read among a team's standard channels, which are all checked after one event.
// Callers must not modify the returned members or profiles.
func (a *app) readSharedRoster(ctx context.Context, id string) (chat.Audience, error) {
	return a.rosters.readShared(ctx, id, func(ctx context.Context) (chat.Audience, error) { return a.readRoster(ctx, id) })
}

func (a *app) readRoster(ctx context.Context, id string) (chat.Audience, error) {
	audience := chat.Audience{Profiles: map[string]identity.Profile{}}
	base, err := a.connector.getBaseURL(ctx)
	if err != nil {
		return audience, err
	}
	query := url.Values{"pageSize": {"500"}}
	for pageIndex := range maxPages {
		var page struct {
			Members           []member
			ContinuationToken string
		}
		if err := a.connector.readPage(ctx, base+"conversations/"+escapePathSegment(id)+"/pagedmembers?"+query.Encode(), pageIndex, &page); err != nil {
			return audience, err
		}
		for _, m := range page.Members {
			if _, seen := audience.Profiles[m.getUserID()]; !seen {
				audience.Members = append(audience.Members, m.getUserID())
				audience.Profiles[m.getUserID()] = a.buildProfile(m)
			}
		}
		if page.ContinuationToken == "" {
			return audience, nil
		}
		query.Set("continuationToken", page.ContinuationToken)
	}
	return audience, chat.NewError(chat.Unrecognized, errPageLimit)
}
