package slack

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"
	slackapi "github.com/slack-go/slack"

	"github.com/roomgate/roomgate/conversation/chat"
)

// apiClient calls the Web API as the bot, within Slack's rate limits.
type apiClient struct {
	*rateLimiter
	baseURL, botToken string
	// apiURL is baseURL, parsed.
	apiURL      *url.URL
	http        *http.Client
	api         *slackapi.Client
	botIdentity atomic.Pointer[slackapi.AuthTestResponse]
	// directChannels maps a user id to the id of that user's direct conversation with the bot.
	directChannels *lru.Cache[string, string]
}

// checkRedirect follows redirects only for downloads, so that a post, its token or a socket URL is never
// sent twice. It returns errSignInRedirect for a redirect to the sign-in page.
func checkRedirect(request *http.Request, via []*http.Request) error {
	if via[0].Method != http.MethodGet || via[0].Header.Get("Upgrade") != "" || len(via) > 5 {
		return http.ErrUseLastResponse
	}
	if request.URL.Query().Has("redir") {
		return errSignInRedirect
	}
	return nil
}

// getBotIdentity returns the bot's ids and scopes from auth.test, and caches them.
func (c *apiClient) getBotIdentity(ctx context.Context) (*slackapi.AuthTestResponse, error) {
	if self := c.botIdentity.Load(); self != nil {
		return self, nil
	}
	var self *slackapi.AuthTestResponse
	err := c.callReadMethod(ctx, "auth.test", func(ctx context.Context) (err error) {
		if self, err = c.api.AuthTestContext(ctx); err == nil && self.UserID == "" {
			err = errors.New("the response has no user_id, so api_url may not be Slack's Web API")
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	c.botIdentity.Store(self)
	return self, nil
}

func (c *apiClient) mayHaveScope(scope string) bool {
	self := c.botIdentity.Load()
	return self == nil || !lacksScope(self, scope)
}

// resolveChannel returns destination's channel id, for methods that do not accept a user id.
func (c *apiClient) resolveChannel(ctx context.Context, destination chat.Destination) (string, error) {
	if destination.Channel != "" {
		return destination.Channel, nil
	}
	if channel, known := c.directChannels.Get(destination.User); known {
		return channel, nil
	}
	var id string
	err := c.callReadMethod(ctx, "conversations.open", func(ctx context.Context) error {
		channel, _, _, err := c.api.OpenConversationContext(ctx, &slackapi.OpenConversationParameters{Users: []string{destination.User}})
		if err != nil || channel == nil {
			return cmp.Or(err, errors.New("the response has no channel"))
		}
		id = channel.ID
		c.directChannels.Add(destination.User, id)
		return nil
	})
	return id, err
}

// isSlackURL reports whether address is on the Web API's host or, if that is Slack's, on another Slack host.
func (c *apiClient) isSlackURL(address string) bool {
	link, err := url.Parse(address)
	return err == nil && link.Scheme == c.apiURL.Scheme &&
		(link.Host == c.apiURL.Host || isSlackHost(link.Hostname()) && isSlackHost(c.apiURL.Hostname()))
}
