package teams

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/httpclient"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

var errNotDownloadable = errors.New("the file's URL is not on SharePoint or a trusted Connector host")

// ReadFile implements [chat.FileReader]. file.Ref is a pre-authenticated URL, so the request has no access token.
func (a *app) ReadFile(ctx context.Context, file chat.File, limit int) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, file.Ref, nil)
	if err != nil || !a.isTrustedFileURL(request.URL) {
		return nil, chat.NewError(chat.DestinationNotFound, errNotDownloadable)
	}
	client := http.Client{Transport: a.client.Transport, CheckRedirect: func(next *http.Request, previousRequests []*http.Request) error {
		if len(previousRequests) > 3 || !a.isTrustedFileURL(next.URL) {
			return errNotDownloadable
		}
		return nil
	}}
	response, err := client.Do(request)
	if errors.Is(err, errNotDownloadable) {
		return nil, chat.NewError(chat.DestinationNotFound, errNotDownloadable)
	}
	if err != nil {
		return nil, chat.NewError(chat.Unavailable, httpclient.RemoveURL(err))
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		return nil, chat.NewError(chat.DestinationNotFound, errors.New("the file's download URL has expired"))
	}
	if response.StatusCode != http.StatusOK {
		return nil, apiutil.MarkRetryable(newAPIError(response, nil).classifyError())
	}
	content, err := io.ReadAll(io.LimitReader(response.Body, int64(limit)+1))
	if err != nil {
		return nil, chat.NewError(chat.Unavailable, err)
	}
	return content, nil
}

func (a *app) isTrustedFileURL(address *url.URL) bool {
	return address.Scheme == "https" && strings.HasSuffix(strings.ToLower(address.Host), ".sharepoint.com") ||
		a.connector.isTrustedURL(address.String())
}
