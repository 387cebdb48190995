package slack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"time"

	slackapi "github.com/slack-go/slack"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/internal/retry"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

const (
	// shareTimeout is how long Slack has to share a completed upload before it is posted as text.
	shareTimeout = 2 * time.Minute
	// shareRetryDelay is the interval at which the engine polls FindPost for a pending share.
	shareRetryDelay = 3 * time.Second
	// maxUploadAttempts limits the uploads of one post that end with an unknown outcome and no file.
	maxUploadAttempts = 3
	uploadRecordTTL   = time.Hour
)

// sharePollDelays are the waits before each poll in SendPost. Their sum is half of [chat.CallTimeout].
var sharePollDelays = []time.Duration{0, 250 * time.Millisecond, 500 * time.Millisecond, 1250 * time.Millisecond, 2 * time.Second}

var errSharePending = errors.New("the uploaded file is not shared yet")

// uploadRecord is stored before files.completeUploadExternal. Slack shares a file asynchronously, so
// without it a retry could not distinguish a pending share from a failed upload.
type uploadRecord struct {
	FileID       string    `json:"fileId"`
	CreatedAt    time.Time `json:"createdAt"`
	AttemptCount int       `json:"attemptCount"`
}

// fileShare is a message that holds a file.
type fileShare struct {
	TS     string `json:"ts"`
	Thread string `json:"thread_ts"`
}

// formatFileName returns a name that contains post.Key, since an upload takes no metadata.
func formatFileName(post chat.Post) string {
	if post.FileName != "" {
		return "answer-" + post.Key + path.Ext(post.FileName)
	}
	return "change-" + post.Key + ".diff"
}

// uploadFile shares post.Code as a file and returns the receipt of its message. It returns
// ContentRejected whenever the content could still be posted as text.
func (a *App) uploadFile(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	record, err := a.loadUploadRecord(ctx, post.Key)
	if err != nil {
		return chat.Receipt{}, err
	}
	if record.FileID != "" {
		receipt, isPending, err := a.findShare(ctx, post, record)
		switch {
		case receipt.ID != "" || isTransient(err):
			return receipt, err
		case isPending && !record.isOverdue():
			return receipt, chat.NewError(chat.OutcomeUnknown, fmt.Errorf("files.info: %w", errSharePending))
		case isPending || record.AttemptCount >= maxUploadAttempts:
			return receipt, chat.NewError(chat.ContentRejected, fmt.Errorf("files.completeUploadExternal: file %s was not shared", record.FileID))
		}
	}
	record.AttemptCount++
	if err := a.sendFile(ctx, post, &record); err != nil {
		if getSlackCode(err) == "missing_scope" {
			err = apiutil.ReplaceErrorCode(err, chat.Unavailable, chat.ContentRejected)
		}
		return chat.Receipt{}, reclassifyMethodDenial(err, chat.ContentRejected)
	}
	return a.waitForShare(ctx, post, record)
}

// sendFile performs the three upload steps, and updates and stores record before the last. Only
// that step can make the file visible, so only it can return OutcomeUnknown.
func (a *App) sendFile(ctx context.Context, post chat.Post, record *uploadRecord) error {
	channel, err := a.client.resolveChannel(ctx, post.Destination)
	if err != nil {
		return err
	}
	title, snippetType := "Change from ", "diff"
	if post.FileName != "" {
		title, snippetType = "Full text from ", ""
	}
	err = a.client.callReadMethod(ctx, "files.getUploadURLExternal", func(ctx context.Context) error {
		target, err := a.client.api.GetUploadURLExternalContext(ctx, slackapi.GetUploadURLExternalParameters{FileName: formatFileName(post), FileSize: len(post.Code), SnippetType: snippetType})
		if err != nil {
			return err
		}
		record.FileID, record.CreatedAt = target.FileID, time.Now()
		return a.client.api.UploadToURL(ctx, slackapi.UploadToURLParameters{UploadURL: target.UploadURL, Content: post.Code, Filename: formatFileName(post)})
	})
	if err != nil {
		return err
	}
	if err := a.storeUploadRecord(ctx, post.Key, []byte(encodeJSON(record))); err != nil {
		return chat.NewError(chat.Unavailable, fmt.Errorf("storing the upload record: %w", err))
	}
	err = a.client.callMethod(ctx, bucket{method: "files.completeUploadExternal"}, func(ctx context.Context) error {
		_, err := a.client.api.CompleteUploadExternalContext(ctx, slackapi.CompleteUploadExternalParameters{
			Files:   []slackapi.FileSummary{{ID: record.FileID, Title: title + plainText.FormatLiteral(cmp.Or(post.Author, "the agent"))}},
			Channel: channel, ThreadTimestamp: post.Destination.Thread,
		})
		return err
	})
	if code, _ := chat.ClassifyError(err); err != nil && code != chat.OutcomeUnknown {
		a.deleteUploadRecord(ctx, post.Key)
	}
	return err
}

// waitForShare polls until the file's message exists. Every error is OutcomeUnknown, since Slack has
// accepted the file.
func (a *App) waitForShare(ctx context.Context, post chat.Post, record uploadRecord) (chat.Receipt, error) {
	for _, delay := range sharePollDelays {
		if delay > 0 && !retry.Sleep(ctx, delay) {
			break
		}
		if receipt, _, _ := a.findShare(ctx, post, record); receipt.ID != "" {
			a.deleteUploadRecord(ctx, post.Key)
			return receipt, nil
		}
	}
	return chat.Receipt{}, chat.NewError(chat.OutcomeUnknown, fmt.Errorf("files.info: %w", errSharePending))
}

// findUpload is FindPost for a file. It returns Throttled while the share is pending, until shareTimeout.
func (a *App) findUpload(ctx context.Context, post chat.Post, since time.Time) (chat.Receipt, bool, error) {
	record, err := a.loadUploadRecord(ctx, post.Key)
	if err != nil {
		return chat.Receipt{}, false, err
	}
	if record.FileID == "" {
		return a.findInHistory(ctx, post, since)
	}
	receipt, isPending, err := a.findShare(ctx, post, record)
	if isPending && !isTransient(err) && !record.isOverdue() {
		err = &chat.Error{Code: chat.Throttled, RetryAfter: shareRetryDelay, PostOnly: true, Err: errSharePending}
	}
	return receipt, receipt.ID != "", err
}

// findShare returns the receipt of the message that holds record's file. If there is none, isPending
// reports whether Slack may still share the file. History is read only if files.info is inconclusive.
func (a *App) findShare(ctx context.Context, post chat.Post, record uploadRecord) (receipt chat.Receipt, isPending bool, err error) {
	isFileMissing := false
	if a.client.mayHaveScope("files:read") {
		receipt, err = a.client.getFileShare(ctx, record.FileID)
		if receipt.ID != "" || err == nil && !record.isOverdue() || isTransient(err) && getSlackCode(err) != "missing_scope" {
			return receipt, receipt.ID == "", err
		}
		isFileMissing = slices.Contains([]string{"file_not_found", "file_deleted"}, getSlackCode(err))
	}
	receipt, found, err := a.findInHistory(ctx, post, a.GetPlatformTime().Add(-time.Since(record.CreatedAt)))
	return receipt, !found && !isFileMissing, err
}

// getFileShare returns the receipt of fileID's first share, or a zero receipt if it has none.
func (c *apiClient) getFileShare(ctx context.Context, fileID string) (receipt chat.Receipt, err error) {
	response, err := c.sendLiveRequest(ctx, bucket{method: "files.info"}, url.Values{"file": {fileID}})
	if err != nil {
		return receipt, apiutil.MarkRetryable(err)
	}
	for _, sharesByChannel := range response.File.Shares {
		for channel, shares := range sharesByChannel {
			for _, share := range shares {
				// Later shares are by people who forwarded the file. If the requested thread was
				// deleted, the message is at the top level and becomes the thread.
				if receipt.ID == "" || compareTS(share.TS, receipt.ID) < 0 {
					receipt = chat.Receipt{ID: share.TS, Channel: channel, Thread: cmp.Or(share.Thread, share.TS)}
				}
			}
		}
	}
	return receipt, nil
}

func (r uploadRecord) isOverdue() bool { return time.Since(r.CreatedAt) >= shareTimeout }

func (a *App) formatUploadKey(postKey string) string {
	return "slack/" + a.env.Name + "/upload/" + postKey
}

// loadUploadRecord returns a zero record if postKey has none.
func (a *App) loadUploadRecord(ctx context.Context, postKey string) (record uploadRecord, err error) {
	encoded, err := a.env.Values.GetValue(ctx, a.formatUploadKey(postKey))
	if err == nil && encoded != nil {
		err = json.Unmarshal(encoded, &record)
	}
	if err != nil {
		return record, chat.NewError(chat.Unavailable, fmt.Errorf("loading the upload record: %w", err))
	}
	return record, nil
}

func (a *App) storeUploadRecord(ctx context.Context, postKey string, encoded []byte) error {
	return a.env.Values.UpdateValue(ctx, a.formatUploadKey(postKey), uploadRecordTTL, func([]byte) ([]byte, error) { return encoded, nil })
}

// deleteUploadRecord is best effort: a remaining record only adds a lookup, and expires after uploadRecordTTL.
func (a *App) deleteUploadRecord(ctx context.Context, postKey string) {
	_ = a.storeUploadRecord(ctx, postKey, nil)
}
