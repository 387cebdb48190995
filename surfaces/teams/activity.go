package teams

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/infracloudio/msbotbuilder-go/schema"
)

const (
	botPrefix = "28:"
	// threadSuffix separates the channel id from the root message id in a thread's conversation id.
	threadSuffix = ";messageid="
)

// activity is a request body at the messaging endpoint. Its fields override those that package schema decodes
// incompletely or rejects.
type activity struct {
	schema.Activity
	Timestamp      string          `json:"timestamp"`
	LocalTimestamp json.RawMessage `json:"localTimestamp"`
	Expiration     json.RawMessage `json:"expiration"`
	Recipient      struct {
		ID         string `json:"id"`
		IsTargeted bool   `json:"isTargeted"`
	} `json:"recipient"`
	Entities    []lenientJSON[entity]    `json:"entities"`
	ChannelData lenientJSON[channelData] `json:"channelData"`
	Value       json.RawMessage          `json:"value"`
}

// lenientJSON decodes a field that has no fixed schema. It ignores values that do not match T.
type lenientJSON[T any] struct{ value T }

func (l *lenientJSON[T]) UnmarshalJSON(data []byte) error {
	_ = json.Unmarshal(data, &l.value)
	return nil
}

type entity struct {
	schema.Mention
	QuotedReply struct{ MessageID, SenderName, Preview string }
}

type reference struct {
	ID string `json:"id"`
}

type channelData struct {
	Tenant, Channel, Chat, ReplyChain reference
	Team                              teamDetails
	EventType                         string
}

func (a *activity) getTenantID() string {
	return strings.ToLower(cmp.Or(a.ChannelData.value.Tenant.ID, a.Conversation.TenantID))
}

func (a *activity) isPersonal() bool { return a.Conversation.ConversationType == "personal" }

// getChatThread returns the root id of the thread in a 1:1 chat that a is in, or "" if it is in none.
func (a *activity) getChatThread() string {
	_, root, _ := strings.Cut(a.Conversation.ID, threadSuffix)
	if root = cmp.Or(a.ChannelData.value.ReplyChain.ID, root); !a.isPersonal() || root == a.ID {
		return ""
	}
	return root
}

// getChatID returns the id of a's 1:1 chat, or "" if a does not carry it. In a thread,
// Conversation.ID can be the thread's own.
func (a *activity) getChatID() string {
	conversationID, _, hasSuffix := strings.Cut(a.Conversation.ID, threadSuffix)
	switch chatID := a.ChannelData.value.Chat.ID; {
	case !a.isPersonal():
		return ""
	case chatID != "" || a.getChatThread() != "" && !hasSuffix:
		return chatID
	}
	return conversationID
}

// getChannelAndRoot returns the channel id and the thread's root id, or empty strings in any chat. It ignores
// replyToId, which Teams omits from replies.
func (a *activity) getChannelAndRoot() (channel, root string) {
	channel, root, hasThread := strings.Cut(a.Conversation.ID, threadSuffix)
	if kind := a.Conversation.ConversationType; kind != "channel" && (kind != "" || !hasThread) {
		return "", ""
	}
	return channel, cmp.Or(a.ChannelData.value.ReplyChain.ID, root)
}

// getTimestamp returns a.Timestamp, else a.ID parsed as Unix milliseconds, else now.
func (a *activity) getTimestamp(now time.Time) time.Time {
	if timestamp, err := time.Parse(time.RFC3339Nano, a.Timestamp); err == nil {
		return timestamp
	}
	if millis, err := strconv.ParseInt(a.ID, 10, 64); err == nil && len(a.ID) == 13 {
		return time.UnixMilli(millis).UTC()
	}
	return now
}

func (a *activity) isFromBot() bool {
	return strings.HasPrefix(a.From.ID, botPrefix) || a.From.Role == schema.BOT
}

// buttonData is the payload of a button. Action.Execute repeats Action as its verb.
type buttonData struct {
	Action string `json:"action"`
	ID     string `json:"id"`
}

// isSubmit reports whether a is a press of Action.Submit, which has the activity type "message".
func (a *activity) isSubmit() bool {
	return a.Type == schema.Message && len(a.Value) > 0 && string(a.Value) != "null"
}

// parseButtonData returns the payload of the pressed button, or false if the app did not create that button.
func (a *activity) parseButtonData() (buttonData, bool) {
	var data buttonData
	if a.Type == schema.Invoke {
		var value struct {
			Action struct {
				Verb string
				Data buttonData
			}
			Trigger string
		}
		// Teams sends an action with the trigger "automatic" when a card is displayed.
		if json.Unmarshal(a.Value, &value) != nil || value.Trigger == "automatic" {
			return data, false
		}
		data = buttonData{Action: cmp.Or(value.Action.Verb, value.Action.Data.Action), ID: value.Action.Data.ID}
	} else if json.Unmarshal(a.Value, &data) != nil {
		return data, false
	}
	const maxFieldLength = 64
	return data, data.Action != "" && data.ID != "" && len(data.Action) <= maxFieldLength && len(data.ID) <= maxFieldLength
}
