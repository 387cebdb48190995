package slack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/roomgate/roomgate/conversation/chat"
)

var errSignInRedirect = errors.New("redirected to Slack's sign-in page: the bot token cannot read this file")

// ReadFile implements [chat.FileReader].
func (a *App) ReadFile(ctx context.Context, file chat.File, limit int) ([]byte, error) {
	switch {
	case !a.client.isDownloadURL(file.Ref):
		return nil, chat.NewError(chat.DestinationNotFound, errors.New("download: the file is not hosted by Slack"))
	case !a.client.mayHaveScope("files:read"):
		return nil, chat.NewError(chat.DestinationNotFound, fmt.Errorf("download: %s", formatScopeHint("files:read")))
	}
	var content []byte
	err := a.client.callReadMethod(ctx, "download", func(ctx context.Context) (err error) {
		content, err = a.client.fetchBody(ctx, http.MethodGet, file.Ref, nil, limit+1)
		return err
	})
	switch status := getStatusCode(err); {
	case err == nil:
		return content, nil
	case errors.Is(err, errSignInRedirect):
		return nil, chat.NewError(chat.DestinationNotFound, fmt.Errorf("download: %w", errSignInRedirect))
	case status != 0 && status < http.StatusInternalServerError && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests:
		return nil, chat.NewError(chat.DestinationNotFound, fmt.Errorf("download: HTTP status %d", status))
	}
	return nil, err
}

// isDownloadURL reports whether the bot token may be sent to address. Files are on Slack's hosts even if
// api_url is a proxy.
func (c *apiClient) isDownloadURL(address string) bool {
	link, err := url.Parse(address)
	return c.isSlackURL(address) || err == nil && link.Scheme == "https" && isSlackHost(link.Hostname())
}
