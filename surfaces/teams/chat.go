package teams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

// chatThreadTTL is how long after a person's last reply in a 1:1 thread answers are posted there.
const chatThreadTTL = 30 * 24 * time.Hour

var errNoContact = errors.New("the user is in no team that has the app, and has never sent the bot a message")

func (a *app) postInChat(ctx context.Context, post chat.Post) (chat.Receipt, error) {
	recipient, err := a.resolveContact(ctx, post.Destination.User)
	if err != nil {
		return chat.Receipt{}, err
	}
	var id string
	message := a.composeActivity(post)
	if recipient.ChatID != "" {
		id, err = a.sendToChat(ctx, recipient.ChatID, post.Destination, message)
	}
	if recipient.ChatID == "" || extractAPIError(err).status == http.StatusNotFound {
		if recipient.ChatID, err = a.openChat(ctx, post.Destination.User, recipient); err == nil {
			id, err = a.sendToChat(ctx, recipient.ChatID, post.Destination, message)
		}
	}
	if err != nil {
		return chat.Receipt{}, err
	}
	receipt := chat.Receipt{ID: id, Channel: recipient.ChatID, Thread: post.Destination.Thread}
	if post.Destination.Channel == "" {
		receipt.Thread = cmp.Or(receipt.Thread, id)
	}
	return receipt, nil
}

// sendToChat posts in destination.Thread if the user has replied in that thread, and otherwise at the top level:
// destination.Thread can also be a quoted message.
func (a *app) sendToChat(ctx context.Context, chatID string, destination chat.Destination, message outgoingActivity) (string, error) {
	if destination.Channel == "" && destination.Thread != "" {
		stored, err := a.env.Values.GetValue(ctx, a.references.formatChatThreadKey(destination.User, destination.Thread))
		if err != nil {
			return "", chat.NewError(chat.Unavailable, fmt.Errorf("reading the threads of a 1:1 chat: %w", err))
		}
		if stored != nil {
			var posted reference
			err := a.connector.callResource(ctx, http.MethodPost, "conversations/"+escapePathSegment(chatID)+"/replyChains/"+escapePathSegment(destination.Thread), message, &posted)
			if !isRejected(err) {
				return posted.ID, err
			}
		}
	}
	return a.connector.sendActivity(ctx, chatID, "", message)
}

func (a *app) storeChatThread(ctx context.Context, user, rootID string) error {
	return a.env.Values.UpdateValue(ctx, a.references.formatChatThreadKey(user, rootID), chatThreadTTL, func([]byte) ([]byte, error) { return []byte("true"), nil })
}

func (r *referenceStore) formatChatThreadKey(user, rootID string) string {
	return r.prefix + chatThreadsPrefix + user + "/" + rootID
}

// resolveContact returns the stored contact of user. If there is none, it searches the rosters and stores the
// result.
func (a *app) resolveContact(ctx context.Context, user string) (contact, error) {
	recipient, err := a.references.contacts.getValue(ctx, user)
	if recipient.ID != "" || err != nil {
		return recipient, err
	}
	found, ok, err := a.findMember(ctx, user)
	if !ok {
		return contact{}, cmp.Or(err, chat.NewError(chat.DestinationNotFound, errNoContact))
	}
	recipient = contact{ID: found.ID, RosterID: found.rosterID}
	return recipient, a.references.storeContact(ctx, user, recipient)
}

// openChat needs the "29:" id: by object id, Teams opens a chat only with people who installed the app.
func (a *app) openChat(ctx context.Context, user string, recipient contact) (string, error) {
	var created reference
	err := apiutil.MarkRetryable(a.connector.callResource(ctx, http.MethodPost, "conversations", map[string]any{
		"isGroup":     false,
		"bot":         reference{ID: a.getBotID()},
		"members":     []reference{{ID: recipient.ID}},
		"tenantId":    a.settings.TenantID,
		"channelData": map[string]reference{"tenant": {ID: a.settings.TenantID}},
	}, &created))
	switch {
	case isAbsent(err):
		return "", chat.NewError(chat.DestinationNotFound, extractAPIError(err))
	case err != nil:
		return "", err
	case created.ID == "":
		return "", chat.NewError(chat.Unrecognized, errors.New("the Connector returned no id for the created chat"))
	}
	return created.ID, a.references.updateContact(ctx, user, func(stored *contact) {
		if !stored.requiresRoster() {
			stored.RosterID = ""
		}
		stored.ChatID = created.ID
	})
}
