package teams

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/roomgate/roomgate/conversation/chat"
)

const (
	targetedQuery = "?isTargetedActivity=true"
	// targetedIDPrefix marks the receipt id of a targeted message, so that EditPost keeps it private.
	targetedIDPrefix = "targeted:"
	eyesReaction     = "1f440_eyes"
)

// SendPost implements [chat.Surface].
func (a *app) SendPost(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	switch destination := post.Destination; {
	case destination.User == "":
		return a.postInChannel(ctx, post)
	case destination.Channel == "" || a.settings.Notices == noticesInChat:
		return a.postInChat(ctx, post)
	}
	// A targeted message is a preview feature, expires after 24 hours and is hidden by old clients. It is
	// therefore preferred for gateway text, and is only the fallback for user or agent text.
	sendPreferred, sendFallback := a.postTargeted, a.postInChat
	if post.Text != "" || post.Code != "" {
		sendPreferred, sendFallback = sendFallback, sendPreferred
	}
	receipt, err := sendPreferred(ctx, post)
	if isRejected(err) {
		return sendFallback(ctx, post)
	}
	return receipt, err
}

func (a *app) postInChannel(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	destination := post.Destination
	finishSend := a.posts.trackSend(post)
	id, err := a.connector.sendActivity(ctx, formatConversationID(destination), "", a.composeActivity(post))
	finishSend(id)
	if err != nil {
		return chat.Receipt{}, classifyChannelError(err, destination.Thread == "")
	}
	return chat.Receipt{ID: id, Channel: destination.Channel, Thread: cmp.Or(destination.Thread, id)}, nil
}

func (a *app) postTargeted(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	recipient, err := a.resolveContact(ctx, post.Destination.User)
	if err != nil {
		return chat.Receipt{}, err
	}
	message := a.composeActivity(post)
	message.Recipient = &reference{ID: recipient.ID}
	id, err := a.connector.sendActivity(ctx, formatConversationID(post.Destination), targetedQuery, message)
	if apiErr := extractAPIError(err); apiErr.status == http.StatusNotImplemented || apiErr.status == http.StatusBadRequest {
		// A tenant without targeted messages returns these statuses, so a retry as plain text would also fail.
		err = chat.NewError(chat.DestinationNotFound, apiErr)
	}
	if err != nil {
		return chat.Receipt{}, err
	}
	if id != "" {
		id = targetedIDPrefix + id
	}
	return chat.Receipt{ID: id, Channel: post.Destination.Channel, Thread: post.Destination.Thread}, nil
}

// EditPost implements [chat.Editor]. The edit is visible to all viewers of the message.
func (a *app) EditPost(ctx context.Context, receipt chat.Receipt, post chat.Post) error {
	id, isTargeted := strings.CutPrefix(receipt.ID, targetedIDPrefix)
	if id == "" || receipt.Channel == "" {
		return chat.NewError(chat.DestinationNotFound, errors.New("the post has no id"))
	}
	destination := chat.Destination{Channel: receipt.Channel}
	if channelPattern.MatchString(receipt.Channel) {
		destination.Thread = receipt.Thread
	}
	path := formatActivityPath(formatConversationID(destination), id)
	if isTargeted {
		path += targetedQuery
	}
	err := a.connector.callResource(ctx, http.MethodPut, path, a.composeActivity(post), nil)
	if destination.Thread != "" && !isTargeted {
		return classifyChannelError(err, false)
	}
	return err
}

// AcknowledgeMessage implements [chat.Acknowledger]. It sends a typing indicator in a chat, and adds a reaction in
// a channel, where Teams has no typing indicator.
func (a *app) AcknowledgeMessage(ctx context.Context, destination chat.Destination, messageID string) error {
	if destination.Channel != "" {
		destination.Thread = cmp.Or(destination.Thread, messageID)
		return a.connector.callResource(ctx, http.MethodPut, formatActivityPath(formatConversationID(destination), messageID)+"/reactions/"+eyesReaction, nil, nil)
	}
	recipient, err := a.references.contacts.getValue(ctx, destination.User)
	if recipient.ChatID != "" {
		_, err = a.connector.sendActivity(ctx, recipient.ChatID, "", outgoingActivity{Type: "typing"})
	}
	return err
}

// formatConversationID returns the id of a channel or thread. No other request field selects the thread.
func formatConversationID(destination chat.Destination) string {
	if destination.Thread == "" {
		return destination.Channel
	}
	return destination.Channel + threadSuffix + destination.Thread
}

func formatActivityPath(conversationID, id string) string {
	return "conversations/" + escapePathSegment(conversationID) + "/activities/" + escapePathSegment(id)
}
