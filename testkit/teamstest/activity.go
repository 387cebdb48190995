package teamstest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// Activity is a request from Teams to the bot. A test may modify it before delivery.
type Activity struct {
	Type           string       `json:"type"`
	Name           string       `json:"name,omitempty"`
	ID             string       `json:"id"`
	Timestamp      time.Time    `json:"timestamp"`
	ChannelID      string       `json:"channelId"`
	ServiceURL     string       `json:"serviceUrl"`
	From           Account      `json:"from"`
	Recipient      Account      `json:"recipient"`
	Conversation   Conversation `json:"conversation"`
	ReplyToID      string       `json:"replyToId,omitempty"`
	Text           string       `json:"text,omitempty"`
	TextFormat     string       `json:"textFormat,omitempty"`
	Attachments    []Attachment `json:"attachments,omitempty"`
	Entities       []any        `json:"entities,omitempty"`
	ChannelData    ChannelData  `json:"channelData"`
	Value          any          `json:"value,omitempty"`
	MembersAdded   []Account    `json:"membersAdded,omitempty"`
	MembersRemoved []Account    `json:"membersRemoved,omitempty"`
}

// Account is a person or a bot in an activity.
type Account struct {
	ID         string `json:"id"`
	Name       string `json:"name,omitempty"`
	ObjectID   string `json:"aadObjectId,omitempty"`
	IsTargeted bool   `json:"isTargeted,omitempty"`
}

// Conversation identifies the channel or chat of an activity. In a channel, ID includes the thread's root id.
type Conversation struct {
	ID       string `json:"id"`
	Type     string `json:"conversationType,omitempty"`
	TenantID string `json:"tenantId,omitempty"`
	IsGroup  bool   `json:"isGroup,omitempty"`
}

// Attachment is a file, or the HTML form of the message.
type Attachment struct {
	ContentType string `json:"contentType"`
	Name        string `json:"name,omitempty"`
	Content     any    `json:"content,omitempty"`
}

// Reference is an object that has only an id.
type Reference struct {
	ID string `json:"id"`
}

// ChannelData holds the Teams-specific fields of an activity.
type ChannelData struct {
	Tenant     Reference `json:"tenant,omitzero"`
	Team       Reference `json:"team,omitzero"`
	Channel    Reference `json:"channel,omitzero"`
	Chat       Reference `json:"chat,omitzero"`
	ReplyChain Reference `json:"replyChain,omitzero"`
	EventType  string    `json:"eventType,omitempty"`
}

// Mention is the entity for an <at> tag.
type Mention struct {
	Type      string  `json:"type"`
	Text      string  `json:"text,omitempty"`
	Mentioned Account `json:"mentioned"`
}

// NewMention returns the entity for "<at>name</at>".
func NewMention(id, name string) Mention {
	return Mention{Type: "mention", Text: "<at>" + name + "</at>", Mentioned: Account{ID: id, Name: name}}
}

// EncodeJSON returns the request body for a.
func (a *Activity) EncodeJSON() []byte { return fakeserver.EncodeJSON(a) }

func (u *user) getAccount() Account { return Account{ID: u.ID, Name: u.Name, ObjectID: u.ObjectID} }

func (s *Server) newActivity(kind string, from *user, conversation *channel, thread string) *Activity {
	activity := &Activity{
		Type: kind, Timestamp: s.getPlatformTime().UTC(), ChannelID: "msteams", ServiceURL: s.GetServiceURL(),
		From: from.getAccount(), Recipient: Account{ID: BotID, Name: BotName},
		Conversation: Conversation{ID: conversation.id, Type: "personal", TenantID: TenantID},
		ChannelData:  ChannelData{Tenant: Reference{TenantID}},
	}
	if conversation.team != nil {
		activity.Conversation.Type, activity.Conversation.IsGroup = "channel", true
		activity.ChannelData.Team, activity.ChannelData.Channel = Reference{conversation.team.id}, Reference{conversation.id}
		if thread != "" {
			activity.Conversation.ID += threadSuffix + thread
		}
	}
	return activity
}

// findParticipants returns the user and the channel or, if channelID is empty, the user's 1:1 chat. It requires
// s.mu to be held.
func (s *Server) findParticipants(userID, channelID string) (*user, *channel, error) {
	actor, conversation := s.users[userID], s.channels[channelID]
	switch {
	case actor == nil:
		return nil, nil, fmt.Errorf("unknown userID %q", userID)
	case channelID == "":
		return actor, s.getOrCreateChat(actor), nil
	case conversation == nil:
		return nil, nil, fmt.Errorf("unknown channelID %q", channelID)
	}
	return actor, conversation, nil
}

var botMention = NewMention(BotID, BotName)

// NewMessageActivity stores input in its conversation and returns its activity, undelivered.
func (s *Server) NewMessageActivity(input surfacetest.UserMessage) (*Activity, error) {
	activity, _, err := s.addUserMessage(input)
	return activity, err
}

// ReplyInChatThread adds a reply to the thread of rootID in userID's 1:1 chat, and returns its
// activity, undelivered. The thread has a conversation id of its own.
func (s *Server) ReplyInChatThread(userID, rootID, text string) (*Activity, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	author, chat, err := s.findParticipants(userID, "")
	if err != nil {
		return nil, err
	}
	reply := &message{from: author, text: text, root: chat.messages[rootID]}
	if reply.root == nil {
		return nil, fmt.Errorf("the chat has no message with rootID %q", rootID)
	}
	s.storeMessage(chat, reply)
	activity := s.newActivity("message", author, chat, "")
	activity.ID, activity.Text, activity.Conversation.ID = reply.id, text, chat.id+"-"+rootID
	activity.ChannelData.Chat, activity.ChannelData.ReplyChain = Reference{chat.id}, Reference{rootID}
	s.chatThreads[activity.Conversation.ID] = conversationRef{chat, reply.root}
	return activity, nil
}

// addUserMessage stores input. isDelivered reports whether Teams would send its activity to the bot.
func (s *Server) addUserMessage(input surfacetest.UserMessage) (activity *Activity, isDelivered bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	actor, conversation, err := s.findParticipants(input.User, input.Channel)
	if err != nil {
		return nil, false, err
	}
	added := &message{from: actor, text: input.Text, mentionsBot: input.Mention}
	thread := input.Thread
	if conversation.team == nil {
		actor.installed, isDelivered = true, true
	} else {
		if added.root = conversation.messages[thread]; thread != "" && (added.root == nil || added.root.threadElement == nil) {
			return nil, false, fmt.Errorf("unknown thread %q", thread)
		}
		if conversation.members[actor.key] == nil && conversation.isVisibleTo(actor) {
			conversation.addMember(actor)
		}
		isDelivered = !conversation.team.botRemoved && (input.Mention || conversation.kind == Standard && !conversation.team.revokedPermissions[permissionMessages])
	}
	s.storeMessage(conversation, added)
	activity = s.newActivity("message", actor, conversation, cmp.Or(thread, added.id))
	activity.ID, activity.Timestamp, activity.Text, activity.TextFormat = added.id, added.createdAt.UTC(), input.Text, "plain"
	mention := ""
	if input.Mention {
		activity.Text, activity.Entities = botMention.Text+" "+input.Text, []any{&botMention}
		mention = `<span itemtype="http://schema.skype.com/Mention" itemscope="" itemid="0">` + BotName + "</span>"
	}
	activity.Attachments = []Attachment{{ContentType: "text/html", Content: formatClientHTML(mention, input.Text)}}
	if conversation.team == nil && input.Thread != "" {
		// A reply at the top level of a chat is a quote.
		quote := object{"messageId": input.Thread}
		if quoted := conversation.messages[input.Thread]; quoted != nil {
			quote["preview"], quote["senderName"] = fmt.Sprintf("%.200s", quoted.text), BotName
			if quoted.from != nil {
				quote["senderName"] = actor.Name
			}
		}
		activity.Text = `<quoted messageId="` + input.Thread + `"/>` + activity.Text
		activity.Entities = append(activity.Entities, object{"type": "quotedReply", "quotedReply": quote})
	}
	return activity, isDelivered, nil
}

// NewPressActivity returns the activity for a press, undelivered. If submit is set, it uses the Action.Submit
// fallback of old clients.
func (s *Server) NewPressActivity(userID string, card surfacetest.Message, button surfacetest.Button, submit bool) (*Activity, error) {
	var action buttonValue
	if json.Unmarshal([]byte(button.Value), &action) != nil {
		return nil, fmt.Errorf("button.Value %q is not from a card on this server", button.Value)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	actor, conversation, err := s.findParticipants(userID, card.Channel)
	if err != nil {
		return nil, err
	}
	activity := s.newActivity("message", actor, conversation, cmp.Or(card.Thread, card.ID))
	activity.ID, activity.ReplyToID, activity.Value = "f:"+s.newGUID(), card.ID, action.Data
	if !submit && action.Type == "Action.Execute" {
		activity.Type, activity.Name, activity.Value = "invoke", "adaptiveCard/action", object{"action": action, "trigger": "manual"}
	}
	return activity, nil
}
