package teams

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/infracloudio/msbotbuilder-go/schema"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

type identitySet struct{ User, Application, Conversation, Tag reference }

// graphMessage is a channel message as Graph returns it. Its id equals its activity's.
type graphMessage struct {
	ID, ReplyToID, MessageType            string
	CreatedDateTime, LastModifiedDateTime time.Time
	DeletedDateTime                       string
	From                                  identitySet
	Body                                  struct{ ContentType, Content string }
	Attachments                           []struct{ Name, ContentType, Content string }
	Mentions                              []struct {
		MentionText string
		Mentioned   identitySet
	}
	Reactions []graphReaction
	// Replies and NextRepliesURL are set only on a root in a listing of threads.
	Replies        []graphMessage
	NextRepliesURL string `json:"replies@odata.nextLink"`
}

type graphReaction struct{ User identitySet }

// isVisibleAfter reports whether m is an undeleted post that was created after since.
func (m graphMessage) isVisibleAfter(since time.Time) bool {
	return m.MessageType == "message" && m.DeletedDateTime == "" && m.CreatedDateTime.After(since)
}

// getModificationTime allows for a null lastModifiedDateTime.
func (m graphMessage) getModificationTime() time.Time {
	return cmp.Or(m.LastModifiedDateTime, m.CreatedDateTime)
}

func compareCreationTime(left, right graphMessage) int {
	return cmp.Or(left.CreatedDateTime.Compare(right.CreatedDateTime), cmp.Compare(left.ID, right.ID))
}

func (a *app) isOwnIdentity(actor identitySet) bool {
	return strings.EqualFold(actor.Application.ID, a.settings.AppID)
}

func (a *app) convertGraphMessage(channel string, source graphMessage) chat.Message {
	message := chat.Message{App: a.env.Name, Channel: channel, ID: source.ID, Thread: source.ReplyToID, At: source.CreatedDateTime}
	if message.OwnPost = a.isOwnIdentity(source.From); message.OwnPost {
		return message
	}
	message.Account = identity.NewAccount(a.env.Name, strings.ToLower(source.From.User.ID))
	message.HasReplies = len(source.Replies) > 0 || source.NextRepliesURL != ""
	// The app's only reaction is the acknowledgement.
	message.Acknowledged = slices.ContainsFunc(source.Reactions, func(reaction graphReaction) bool { return a.isOwnIdentity(reaction.User) })
	body := htmlBody{text: source.Body.Content}
	if source.Body.ContentType == "html" {
		body = readHTML(source.Body.Content)
	}
	message.Quotes = body.quotes
	var mentions []schema.Mention
	for _, mention := range source.Mentions {
		mentioned := mention.Mentioned
		id := cmp.Or(mentioned.User.ID, mentioned.Conversation.ID, mentioned.Tag.ID, botPrefix+mentioned.Application.ID)
		mentions = append(mentions, schema.Mention{Mentioned: schema.ChannelAccount{ID: id, Name: mention.MentionText}})
	}
	readMentions(&message, body.text, mentions, a.getBotID())
	for _, attachment := range source.Attachments {
		if attachment.Name != "" {
			message.Files = append(message.Files, chat.File{Name: attachment.Name})
		}
	}
	return message
}
