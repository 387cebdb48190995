package teams

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	jsonv2 "encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/httpclient"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

const (
	callTimeout      = 30 * time.Second
	maxResponseBytes = 64 << 20
	// maxPages bounds a paginated listing. At 500 members per page it far exceeds the maximum team size.
	maxPages = 400
	// maxPageWait exceeds the Connector's 30-second rate limit window, but not its one-hour window.
	maxPageWait = time.Minute
)

var errPageLimit = fmt.Errorf("the listing exceeds the limit of %d pages", maxPages)

// apiClient calls one of Microsoft's JSON services: the Connector or Graph.
type apiClient struct {
	client *http.Client
	tokens *tokenSource
	// trustedOrigins are the URL prefixes to which the access token may be sent. Each has a slash after its host.
	trustedOrigins []string
	preferHeader   string
}

func (a *apiClient) isTrustedURL(address string) bool {
	return slices.ContainsFunc(a.trustedOrigins, func(origin string) bool { return strings.HasPrefix(address, origin) })
}

// readJSON sends a GET request to address and decodes the response into result.
func (a *apiClient) readJSON(ctx context.Context, address string, result any) error {
	return apiutil.MarkRetryable(a.callEndpoint(ctx, http.MethodGet, address, nil, result))
}

// readPage is readJSON that retries after a 429 response if pageIndex > 0. A listing that restarted would be
// throttled at the same page each time.
func (a *apiClient) readPage(ctx context.Context, address string, pageIndex int, result any) error {
	for remainingWait := maxPageWait; ; {
		err := a.readJSON(ctx, address, result)
		errorCode, retryAfter := chat.ClassifyError(err)
		if remainingWait -= retryAfter; errorCode != chat.Throttled || pageIndex == 0 || remainingWait < 0 || !retry.Sleep(ctx, retryAfter) {
			return err
		}
	}
}

// callEndpoint sends a request, and repeats it once with a new token after a 401 response, which has no side
// effect. Every error is a [chat.Error].
func (a *apiClient) callEndpoint(ctx context.Context, method, address string, body, result any) error {
	if !a.isTrustedURL(address) {
		return chat.NewError(chat.Unrecognized, errors.New("the request URL is outside the trusted origins"))
	}
	payload, err := encodeJSON(body)
	if err != nil {
		return chat.NewError(chat.ContentRejected, err)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for isRenewed := false; ; isRenewed = true {
		token, err := a.tokens.getToken(ctx)
		if err != nil {
			return chat.NewError(chat.Unavailable, err)
		}
		err = a.sendRequest(ctx, method, address, token, payload, result)
		if apiErr := extractAPIError(err); isRenewed || apiErr.status != http.StatusUnauthorized || apiErr.code == "BotNotRegistered" {
			return err
		}
		a.tokens.invalidateToken(token)
	}
}

func encodeJSON(body any) ([]byte, error) {
	if body == nil {
		return nil, nil
	}
	// HTML escapes would count against the payload size limit.
	return jsonv2.Marshal(body, json.DefaultOptionsV1(), jsontext.EscapeForHTML(false))
}

func (a *apiClient) sendRequest(ctx context.Context, method, address string, token *accessToken, payload []byte, result any) error {
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(payload))
	if err != nil {
		return chat.NewError(chat.Unavailable, httpclient.RemoveURL(err))
	}
	request.Header.Set("Authorization", token.header)
	if len(payload) > 0 {
		request.Header.Set("Content-Type", "application/json; charset=utf-8")
	}
	if a.preferHeader != "" {
		request.Header.Set("Prefer", a.preferHeader)
	}
	response, err := a.client.Do(request)
	if httpclient.IsUnsent(err) {
		return chat.NewError(chat.Unavailable, httpclient.RemoveURL(err))
	}
	if err != nil {
		return chat.NewError(chat.OutcomeUnknown, httpclient.RemoveURL(err))
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	if response.StatusCode/100 != 2 {
		return newAPIError(response, content).classifyError()
	}
	// Teams can accept a post with status 202 and an empty body.
	if err == nil && result != nil && (len(content) > 0 || method == http.MethodGet) {
		if err = json.Unmarshal(content, result); err != nil && method == http.MethodGet {
			return chat.NewError(chat.Unrecognized, fmt.Errorf("decoding Microsoft's response: %w", err))
		}
	}
	if err != nil {
		return chat.NewError(chat.OutcomeUnknown, fmt.Errorf("reading Microsoft's response: %w", err))
	}
	return nil
}

// escapePathSegment percent-encodes id as Microsoft's SDKs do.
func escapePathSegment(id string) string { return strings.ReplaceAll(url.QueryEscape(id), "+", "%20") }
