package discord

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

var (
	fileHosts           = []string{"cdn.discordapp.com", "media.discordapp.net"}
	errDownloadRejected = errors.New("the file server rejected the URL")
)

func (m *wireMessage) listAttachments() []wireAttachment {
	all := slices.Clip(m.Attachments)
	for _, snapshot := range m.Snapshots {
		all = append(all, snapshot.Message.Attachments...)
	}
	return all
}

// convertFiles returns wire's attachments. Each Ref includes the message ID, so that an expired URL
// can be refreshed.
func convertFiles(wire *wireMessage) (files []chat.File) {
	for _, attachment := range wire.listAttachments() {
		mediaType, _, _ := strings.Cut(attachment.ContentType, ";")
		files = append(files, chat.File{
			Name: attachment.Filename, Type: mediaType, Size: attachment.Size,
			Ref: strings.Join([]string{wire.ChannelID, wire.ID, attachment.ID, attachment.URL}, " "),
		})
	}
	return files
}

// ReadFile implements [chat.FileReader]. It refreshes a rejected URL once, by fetching its message.
func (a *app) ReadFile(ctx context.Context, file chat.File, limit int) ([]byte, error) {
	ref := strings.SplitN(file.Ref, " ", 4)
	if len(ref) != 4 {
		return nil, chat.NewError(chat.DestinationNotFound, errors.New("the file is not from Discord"))
	}
	data, err := a.downloadFile(ctx, ref[3], limit)
	if !errors.Is(err, errDownloadRejected) {
		return data, err
	}
	wire, refetchErr := a.fetchMessage(ctx, ref[0], ref[1])
	if isPermanent(refetchErr) || apiutil.HasErrorCode(refetchErr, chat.Unrecognized) {
		return nil, overrideErrorCode(chat.DestinationNotFound, refetchErr)
	} else if refetchErr != nil {
		return nil, apiutil.MarkRetryable(refetchErr)
	}
	for _, attachment := range wire.listAttachments() {
		if attachment.ID == ref[2] {
			return a.downloadFile(ctx, attachment.URL, limit)
		}
	}
	return nil, err
}

// downloadFile sends no token, and requests only fileHosts and the host of api_url.
func (a *app) downloadFile(ctx context.Context, address string, limit int) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || !a.isFileHost(request.URL) {
		return nil, chat.NewError(chat.DestinationNotFound, errors.New("the file is not on Discord's servers"))
	}
	response, err := a.rest.transport.RoundTrip(request)
	if err != nil {
		return nil, chat.NewError(chat.Unavailable, err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusOK:
		data, err := io.ReadAll(io.LimitReader(response.Body, int64(limit)+1))
		if err != nil {
			return nil, chat.NewError(chat.Unavailable, err)
		}
		return data, nil
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return nil, chat.NewError(chat.Unavailable, fmt.Errorf("the file server returned HTTP %d", status))
	default:
		return nil, chat.NewError(chat.DestinationNotFound, fmt.Errorf("%w with HTTP %d", errDownloadRejected, status))
	}
}

func (a *app) isFileHost(address *url.URL) bool {
	return (address.Scheme == "https" && slices.Contains(fileHosts, address.Host)) ||
		strings.HasPrefix(a.rest.baseURL+"/", address.Scheme+"://"+address.Host+"/")
}
