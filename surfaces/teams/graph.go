package teams

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/roomgate/roomgate/conversation/chat"
)

// The resource-specific permissions, which a team's owner grants by adding the app.
const (
	permissionChannelMembers  = "ChannelMember.Read.Group"
	permissionChannelSettings = "ChannelSettings.Read.Group"
	permissionMessages        = "ChannelMessage.Read.Group"
	permissionTeamSettings    = "TeamSettings.Read.Group"
)

var permissions = []string{permissionChannelMembers, permissionChannelSettings, permissionMessages, permissionTeamSettings}

var errNotPermitted = errors.New("the team has not granted the app")

// wrapPermissionError wraps errNotPermitted with permission if err is a 403 response.
func wrapPermissionError(permission string, err error) error {
	if apiErr := extractAPIError(err); apiErr.status == http.StatusForbidden {
		return chat.NewError(chat.Unavailable, fmt.Errorf("%w %s: %s", errNotPermitted, permission, apiErr.Error()))
	}
	return err
}

// maxGraphAttempts bounds how often one request is sent while Graph responds with 429.
const maxGraphAttempts = 10

// graphClient reads from Microsoft Graph within its rate limits.
type graphClient struct {
	apiClient
	baseURL string
	limiter graphRateLimiter
	// firstPages lets concurrent reads in a channel share its first page of threads, because Graph allows only one
	// request per second there.
	firstPages sharedReader[graphPage[graphMessage]]
	// activeReads maps a channel id to an *atomic.Int64 that counts its readMessages calls.
	activeReads sync.Map
}

// graphResource is a team, or one of its channels if channel is set.
type graphResource struct{ url, groupID, channel string }

func (g *graphClient) newResource(team teamDetails, channel string) graphResource {
	resource := graphResource{url: g.baseURL + "teams/" + escapePathSegment(team.GroupID), groupID: team.GroupID, channel: channel}
	if channel != "" {
		resource.url += "/channels/" + escapePathSegment(channel)
	}
	return resource
}

func (a *app) resolveChannelResource(ctx context.Context, channel string) (graphResource, error) {
	team, err := a.connector.resolveTeam(ctx, channel)
	return a.graph.newResource(team, channel), err
}

// readResource decodes the response for path, which is relative to resource, into result.
func (g *graphClient) readResource(ctx context.Context, resource graphResource, path string, result any) error {
	return g.readURL(ctx, resource, resource.url+path, result)
}

// readURL retries a throttled request, so that a listing does not restart at its first page.
func (g *graphClient) readURL(ctx context.Context, resource graphResource, url string, result any) (err error) {
	for range maxGraphAttempts {
		if err := g.limiter.acquireSlot(ctx, resource); err != nil {
			return err
		}
		err = classifyByStatus(g.readJSON(ctx, url, result))
		errorCode, retryAfter := chat.ClassifyError(err)
		if errorCode != chat.Throttled {
			return err
		}
		g.limiter.recordThrottling(resource, retryAfter)
	}
	return err
}

type graphPage[T any] struct {
	Items   []T    `json:"value"`
	NextURL string `json:"@odata.nextLink"`
}

// visitPages calls visit with each page of the collection at path until visit returns false.
func (g *graphClient) visitPages[T any](ctx context.Context, resource graphResource, path string, visit func(graphPage[T]) bool) error {
	url := resource.url + path
	for range maxPages {
		var page graphPage[T]
		if err := g.readURL(ctx, resource, url, &page); err != nil {
			return err
		}
		if url = page.NextURL; !visit(page) || url == "" {
			return nil
		}
	}
	return chat.NewError(chat.Unrecognized, errPageLimit)
}
