package discord

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

const (
	defaultThreadName    = "Request"
	archiveMinutes       = 1440
	acknowledgementEmoji = "👀"
	// longThreadCreationWait is the smallest RetryAfter for which ensureThread checks whether the thread
	// already exists.
	longThreadCreationWait = time.Minute
)

// messageBody is the body of a post or an edit.
type messageBody struct {
	Content         string                           `json:"content"`
	AllowedMentions discordgo.MessageAllowedMentions `json:"allowed_mentions"`
	Flags           discordgo.MessageFlags           `json:"flags"`
	Components      []discordgo.ActionsRow           `json:"components"`
	Nonce           string                           `json:"nonce,omitempty"`
	EnforceNonce    bool                             `json:"enforce_nonce,omitempty"`
}

func newMessageBody(post chat.Post) messageBody {
	return messageBody{
		Content: renderContent(post), Components: buildComponents(post.Buttons), Flags: discordgo.MessageFlagsSuppressEmbeds,
		AllowedMentions: discordgo.MessageAllowedMentions{Parse: []discordgo.AllowedMentionType{}},
	}
}

func buildUpload(post chat.Post) *discordgo.File {
	if !post.File {
		return nil
	}
	name := cmp.Or(post.FileName, "change.diff")
	extension := path.Ext(name)
	return &discordgo.File{Name: strings.TrimSuffix(name, extension) + "-" + post.Key + extension, ContentType: "text/plain; charset=utf-8", Reader: strings.NewReader(post.Code)}
}

// SendPost implements [chat.Surface].
func (a *app) SendPost(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	destination := post.Destination
	switch {
	case destination.User != "":
		return a.sendPrivatePost(ctx, post)
	case destination.Thread == "":
		id, err := a.createMessage(ctx, destination.Channel, post)
		return buildReceipt(destination, destination.Channel, id), widenRateLimit(err)
	}
	if err := a.ensureThread(ctx, post); err != nil {
		return chat.Receipt{}, err
	}
	id, err := a.createMessage(ctx, destination.Thread, post)
	return buildReceipt(destination, destination.Thread, id), classifyThreadError(err)
}

// buildReceipt sets Channel to the thread ID for a post in a thread, as Discord's routes require.
func buildReceipt(destination chat.Destination, channel, id string) chat.Receipt {
	receipt := chat.Receipt{ID: id, Channel: channel}
	if destination.User == "" {
		receipt.Thread = cmp.Or(destination.Thread, id)
	}
	return receipt
}

// widenRateLimit applies a route's rate limit to the whole channel. A backlog of top-level posts
// then waits once, and each of them is not retried on its own.
func widenRateLimit(err error) error {
	if classified, ok := errors.AsType[*chat.Error](err); ok {
		classified.PostOnly = false
	}
	return err
}

// classifyThreadError converts an unknown thread to DestinationNotFound, so that its parent channel
// stays available.
func classifyThreadError(err error) error {
	if getAPICode(err) == discordgo.ErrCodeUnknownChannel {
		return overrideErrorCode(chat.DestinationNotFound, err)
	}
	return err
}

// sendPrivatePost sends an ephemeral follow-up for a press, and otherwise a direct message. Discord
// has no other message that only one user can see.
func (a *app) sendPrivatePost(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	if post.Token != "" && post.Destination.Channel != "" {
		if err := a.sendFollowUp(ctx, post); !apiutil.HasErrorCode(err, chat.DestinationNotFound) {
			return chat.Receipt{}, err
		}
	}
	channel, err := a.getDirectChannel(ctx, post.Destination.User)
	if err != nil {
		return chat.Receipt{}, apiutil.MarkRetryable(apiutil.ReplaceErrorCode(err, chat.ContentRejected, chat.DestinationNotFound))
	}
	id, err := a.createMessage(ctx, channel, post)
	if apiutil.HasErrorCode(err, chat.ChannelUnavailable) {
		a.directChannels.Remove(post.Destination.User)
		err = overrideErrorCode(chat.DestinationNotFound, err)
	}
	return buildReceipt(post.Destination, channel, id), err
}

// ensureThread creates the thread on post's root message, unless the thread is cached.
func (a *app) ensureThread(ctx context.Context, post chat.Post) error {
	destination := post.Destination
	if known, found := a.threads.Get(destination.Thread); found && known.isDeleted {
		return chat.NewError(chat.DestinationNotFound, errors.New("the thread was deleted"))
	} else if found {
		return nil
	}
	createThread := func(name string) error {
		return a.rest.sendRequest(ctx, request{
			method: http.MethodPost, path: "/channels/" + destination.Channel + "/messages/" + destination.Thread + "/threads",
			body: map[string]any{"name": name, "auto_archive_duration": archiveMinutes},
		}, nil)
	}
	err := createThread(truncateName(post.Title, threadNameLimit, defaultThreadName))
	if apiutil.HasErrorCode(err, chat.ContentRejected) {
		// AutoMod also filters thread names.
		err = createThread(defaultThreadName)
	}
	switch code := getAPICode(err); {
	case err == nil, code == discordgo.ErrCodeThreadAlreadyCreatedForThisMessage:
		a.threads.ContainsOrAdd(destination.Thread, thread{parentID: destination.Channel})
		return nil
	case apiutil.HasErrorCode(err, chat.DestinationNotFound):
		// A thread can exist without a root message. If it does not exist, the post fails.
		return nil
	}
	if classified, ok := errors.AsType[*chat.Error](err); ok && classified.PostOnly && classified.RetryAfter >= longThreadCreationWait {
		// The thread may exist without being cached: it was archived, or the app has just started.
		if a.lookUpThread(ctx, destination.Thread) == nil && a.threads.Contains(destination.Thread) {
			return nil
		}
	}
	return apiutil.MarkRetryable(err)
}

// createMessage creates a message. For a repeated nonce, Discord returns the original message.
func (a *app) createMessage(ctx context.Context, channel string, post chat.Post) (id string, err error) {
	body := newMessageBody(post)
	sum := sha256.Sum256([]byte(channel + "/" + post.Key))
	body.Nonce, body.EnforceNonce = hex.EncodeToString(sum[:12]), true
	var created struct {
		ID string `json:"id"`
	}
	err = a.callWithUnarchive(ctx, channel, func() error {
		return a.rest.sendRequest(ctx, request{method: http.MethodPost, path: "/channels/" + channel + "/messages", body: body, file: buildUpload(post)}, &created)
	})
	switch code := getAPICode(err); {
	case code == discordgo.ErrCodeUnknownMessage:
		// An earlier attempt created the message, which has since been deleted.
		return "", nil
	case code == discordgo.ErrCodeMissingPermissions && post.File:
		return "", overrideErrorCode(chat.ContentRejected, err)
	}
	return created.ID, err
}

// EditPost implements [chat.Editor].
func (a *app) EditPost(ctx context.Context, receipt chat.Receipt, post chat.Post) error {
	if receipt.ID == "" {
		return chat.NewError(chat.DestinationNotFound, errors.New("the receipt has no message ID"))
	}
	edit := request{method: http.MethodPatch, path: "/channels/" + receipt.Channel + "/messages/" + receipt.ID, body: newMessageBody(post)}
	return classifyThreadError(a.callWithUnarchive(ctx, receipt.Channel, func() error { return a.rest.sendRequest(ctx, edit, nil) }))
}

// callWithUnarchive runs call. If channel is an archived thread, it unarchives it and runs call again.
func (a *app) callWithUnarchive(ctx context.Context, channel string, call func() error) error {
	if err := call(); getAPICode(err) != discordgo.ErrCodePerformedOperationOnArchivedThread {
		return err
	}
	switch err := a.rest.sendRequest(ctx, request{method: http.MethodPatch, path: "/channels/" + channel, body: map[string]bool{"archived": false}}, nil); {
	case apiutil.HasErrorCode(err, chat.ChannelUnavailable):
		// The bot has access to the thread, so the cause is that it is locked.
		return chat.NewError(chat.DestinationNotFound, errors.New("the thread is locked and can't be unarchived"))
	case err != nil:
		return apiutil.MarkRetryable(err)
	}
	return call()
}

// AcknowledgeMessage implements [chat.Acknowledger]. It shows the typing indicator in a thread or
// direct channel. A top-level mention gets a reaction, because its reply will be in a thread.
func (a *app) AcknowledgeMessage(ctx context.Context, destination chat.Destination, messageID string) error {
	channel := destination.Thread
	switch {
	case destination.Channel == "":
		var err error
		if channel, err = a.getDirectChannel(ctx, destination.User); err != nil {
			return err
		}
	case destination.Thread == "" || destination.Thread == messageID:
		return a.addReaction(ctx, destination.Channel, messageID, acknowledgementEmoji)
	}
	return a.rest.sendRequest(ctx, request{method: http.MethodPost, path: "/channels/" + channel + "/typing", priority: priorityBestEffort}, nil)
}

func (a *app) addReaction(ctx context.Context, channel, messageID, emoji string) error {
	return a.rest.sendRequest(ctx, request{
		method: http.MethodPut, path: "/channels/" + channel + "/messages/" + messageID + "/reactions/" + url.PathEscape(emoji) + "/@me",
		priority: priorityBestEffort,
	}, nil)
}
