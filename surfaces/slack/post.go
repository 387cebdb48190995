package slack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	slackapi "github.com/slack-go/slack"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

const (
	// postEventType identifies the app's metadata. Slack silently drops a type that contains a dot.
	postEventType        = "roomgate_post"
	acknowledgementEmoji = "eyes"
)

// SendPost implements [chat.Surface].
func (a *App) SendPost(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	send := a.postMessage
	switch {
	case post.Destination.User != "" && post.Destination.Channel != "":
		send = a.postEphemeral
	case post.File && !post.Plain:
		send = a.uploadFile
	}
	receipt, err := send(ctx, post)
	if post.Destination.Channel == "" {
		err = reclassifyDirectError(err)
	}
	return receipt, err
}

// reclassifyDirectError limits a direct message's error to its destination, so that no room's channel is
// blocked.
func reclassifyDirectError(err error) error {
	if getSlackCode(err) == "missing_scope" {
		return apiutil.ReplaceErrorCode(err, chat.Unavailable, chat.DestinationNotFound)
	}
	return apiutil.ReplaceErrorCode(err, chat.ChannelUnavailable, chat.DestinationNotFound)
}

func (a *App) postMessage(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	c := renderPost(post)
	if utf8.RuneCountInString(c.text) > maxPlainChars {
		return chat.Receipt{}, chat.NewError(chat.ContentRejected, fmt.Errorf("chat.postMessage: Slack would truncate the text at %d characters", maxPlainChars))
	}
	// chat.postMessage accepts a user id as the channel, which avoids a call to conversations.open.
	channel := cmp.Or(post.Destination.Channel, post.Destination.User)
	c.setBlockID(post.Key)
	arguments := c.buildArguments(channel, post.Destination.Thread)
	arguments.Set("metadata", `{"event_type":"`+postEventType+`","event_payload":{"key":`+encodeJSON(post.Key)+`}}`)
	posted, err := a.client.sendLiveRequest(ctx, bucket{"chat.postMessage", channel}, arguments)
	if err != nil {
		return chat.Receipt{}, err
	}
	if post.Destination.Channel == "" {
		a.client.directChannels.Add(post.Destination.User, posted.Channel)
	}
	// If the root was deleted the post is at the top level, and becomes the thread.
	return chat.Receipt{ID: posted.TS, Channel: posted.Channel, Thread: cmp.Or(posted.Message.Thread, posted.TS)}, nil
}

// postEphemeral sends a message that only one user sees. Its receipt has no ID.
func (a *App) postEphemeral(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	c, destination := renderPost(post), post.Destination
	// Slack hides an ephemeral message in a thread without replies. The thread is known to have one only
	// if post responds to a reply or to a press.
	if post.Token == "" && (post.ReplyToID == "" || post.ReplyToID == destination.Thread) {
		destination.Thread = ""
	}
	receipt := chat.Receipt{Channel: destination.Channel, Thread: post.Destination.Thread}
	if address, ephemeral := strings.CutPrefix(post.Token, ephemeralPrefix); a.client.isSlackURL(address) {
		reply := &slackapi.WebhookMessage{
			Text: c.text, ResponseType: slackapi.ResponseTypeEphemeral, ThreadTimestamp: destination.Thread,
			ReplaceOriginal: ephemeral && post.Outcome != "", UnfurlLinks: new(false), UnfurlMedia: new(false),
		}
		if len(c.blocks) > 0 {
			reply.Blocks = &slackapi.Blocks{BlockSet: c.blocks}
		}
		err := a.client.callMethod(ctx, bucket{"response_url", destination.User}, func(ctx context.Context) error {
			return slackapi.PostWebhookCustomHTTPContext(ctx, address, a.client.http, reply)
		})
		// Slack rejects an exhausted or expired response_url. Fall back to the Web API in that case.
		if code, _ := chat.ClassifyError(err); code == chat.OutcomeUnknown || code == chat.Throttled {
			return receipt, err
		}
	}
	arguments := c.buildArguments(destination.Channel, destination.Thread)
	arguments.Set("user", destination.User)
	_, err := a.client.sendLiveRequest(ctx, bucket{method: "chat.postEphemeral"}, arguments)
	return receipt, err
}

// ephemeralPrefix marks the token of a press on an ephemeral message.
const ephemeralPrefix = "ephemeral "

// EditPost implements [chat.Editor].
func (a *App) EditPost(ctx context.Context, receipt chat.Receipt, post chat.Post) error {
	if receipt.ID == "" {
		return chat.NewError(chat.DestinationNotFound, errors.New("chat.update: an ephemeral message or a file cannot be edited"))
	}
	channel := cmp.Or(receipt.Channel, post.Destination.Channel)
	arguments := renderPost(post).buildArguments(channel, "")
	arguments.Set("ts", receipt.ID)
	_, err := a.client.sendLiveRequest(ctx, bucket{method: "chat.update"}, arguments)
	if isDirect(channel) {
		return reclassifyDirectError(err)
	}
	return reclassifyMethodDenial(err, chat.DestinationNotFound)
}

// AcknowledgeMessage implements [chat.Acknowledger] with a reaction.
func (a *App) AcknowledgeMessage(ctx context.Context, destination chat.Destination, messageID string) error {
	if !a.client.mayHaveScope("reactions:write") {
		return nil
	}
	channel, err := a.client.resolveChannel(ctx, destination)
	if err != nil {
		return err
	}
	err = a.client.callMethod(ctx, bucket{method: "reactions.add"}, func(ctx context.Context) error {
		return a.client.api.AddReactionContext(ctx, acknowledgementEmoji, slackapi.NewRefToMessage(channel, messageID))
	})
	if getSlackCode(err) == "already_reacted" {
		return nil
	}
	return err
}
