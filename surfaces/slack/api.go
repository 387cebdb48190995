package slack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	slackapi "github.com/slack-go/slack"

	"github.com/roomgate/roomgate/httpclient"
)

// maxResponseBytes exceeds the size of a page of maximum-length messages.
const maxResponseBytes = 64 << 20

// apiResponse has the fields that the app uses from responses that contain messages.
type apiResponse struct {
	OK     bool   `json:"ok"`
	Error  string `json:"error"`
	Needed string `json:"needed"`

	Channel string `json:"channel"`
	TS      string `json:"ts"`
	Message struct {
		Thread string `json:"thread_ts"`
	} `json:"message"`

	File struct {
		// Shares is keyed by "public" or "private", then by channel id.
		Shares map[string]map[string][]fileShare `json:"shares"`
	} `json:"file"`

	Messages []historyMessage `json:"messages"`
	Paging   struct {
		Next string `json:"next_cursor"`
	} `json:"response_metadata"`
}

// historyMessage is a message in a history response. It embeds event, so both use one parser.
type historyMessage struct {
	event
	LatestReply string     `json:"latest_reply"`
	ReplyCount  int        `json:"reply_count"`
	Reactions   []reaction `json:"reactions"`
	Metadata    struct {
		Payload struct {
			Key string `json:"key"`
		} `json:"event_payload"`
	} `json:"metadata"`
}

// reaction is one emoji on a message. Slack may truncate Users, but never omits the calling bot.
type reaction struct {
	Name  string   `json:"name"`
	Users []string `json:"users"`
}

// sendLiveRequest is sendRequest for b.method, subject to b's rate limit.
func (c *apiClient) sendLiveRequest(ctx context.Context, b bucket, arguments url.Values) (response *apiResponse, err error) {
	err = c.callMethod(ctx, b, func(ctx context.Context) (err error) {
		response, err = c.sendRequest(ctx, b.method, arguments)
		return err
	})
	return response, err
}

// sendRequest calls a method whose response contains messages, and returns slack-go's error types.
// slack-go itself rejects a whole response that has one unknown block, so another app's post could
// permanently block a channel's backfill.
func (c *apiClient) sendRequest(ctx context.Context, method string, arguments url.Values) (*apiResponse, error) {
	body, err := c.fetchBody(ctx, http.MethodPost, c.baseURL+method, arguments, maxResponseBytes)
	var result apiResponse
	switch {
	case err != nil || decodeLeniently(body, &result) != nil || !result.OK && result.Error == "":
		return nil, cmp.Or(err, errors.New("the body is not a Slack Web API response"))
	case !result.OK:
		return nil, slackapi.SlackErrorResponse{Err: result.Error, Needed: result.Needed}
	}
	return &result, nil
}

// fetchBody sends form to address with the bot token, and returns at most maxBytes of the response.
func (c *apiClient) fetchBody(ctx context.Context, httpMethod, address string, form url.Values, maxBytes int) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, httpMethod, address, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + c.botToken}, "Content-Type": {"application/x-www-form-urlencoded"}}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, int64(maxBytes)))
	switch response.StatusCode {
	case http.StatusOK:
		return body, err
	case http.StatusTooManyRequests:
		return nil, &slackapi.RateLimitedError{RetryAfter: httpclient.ParseRetryAfter(response.Header)}
	}
	return nil, slackapi.StatusCodeError{Code: response.StatusCode, Status: response.Status}
}

// encodeJSON ignores errors, so value must be of a type that always marshals.
func encodeJSON(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}
