package teamstest

import (
	"encoding/json"
	"strings"
	"time"
)

// describeMessage returns stored as a Graph chatMessage.
func (g *graphAPI) describeMessage(stored *message) object {
	bot := object{"application": object{"id": AppID, "displayName": BotName, "applicationIdentityType": "bot"}, "user": nil}
	described := object{
		"id": stored.id, "replyToId": nil, "messageType": "message", "from": bot, "summary": nil, "deletedDateTime": nil,
		"createdDateTime":      stored.createdAt.UTC().Format(time.RFC3339Nano),
		"lastModifiedDateTime": stored.modifiedAt.UTC().Format(time.RFC3339Nano),
	}
	if stored.root != nil {
		described["replyToId"] = stored.root.id
	}
	if stored.hasBotReaction {
		described["reactions"] = []object{{"reactionType": "👀", "user": bot}}
	}
	if stored.from == nil {
		described["body"], described["attachments"] = g.describeBotContent(stored.payload)
		return described
	}
	if stored.from.ObjectID != "" {
		described["from"] = object{"application": nil, "user": object{"id": stored.from.ObjectID, "displayName": stored.from.Name}}
	} else {
		described["from"] = object{"application": object{"id": strings.TrimPrefix(stored.from.ID, "28:")}, "user": nil}
	}
	mention := ""
	if stored.mentionsBot {
		mention = `<at id="0">` + BotName + "</at>"
		described["mentions"] = []object{{"id": 0, "mentionText": BotName, "mentioned": bot}}
	}
	described["body"] = object{"contentType": "html", "content": formatClientHTML(mention, stored.text)}
	return described
}

// describeBotContent converts an activity from the bot as Graph does: Markdown becomes HTML, and a
// card is serialized again, as a string.
func (g *graphAPI) describeBotContent(payload []byte) (body object, attachments []object) {
	var activity struct {
		Text, TextFormat string
		Attachments      []struct {
			ContentType string
			Content     object
		}
	}
	_ = json.Unmarshal(payload, &activity) // parseBotActivity has validated payload.
	var content strings.Builder
	if activity.TextFormat == "plain" {
		content.WriteString(formatClientHTML("", activity.Text))
	} else {
		_ = clientRenderer.RenderStringSource(&content, activity.Text, clientParser.ParseStringSource(activity.Text)) // A strings.Builder accepts every write.
	}
	for _, attachment := range activity.Attachments {
		if elements, _ := attachment.Content["body"].([]any); g.options.OmitCardIDs {
			for _, element := range elements {
				delete(element.(object), "id")
			}
		}
		content.WriteString(`<attachment id="card"></attachment>`)
		attachments = append(attachments, object{
			"id": "card", "contentType": attachment.ContentType, "name": nil,
			"content": string(mustSucceed(json.MarshalIndent(attachment.Content, "", "  "))),
		})
	}
	return object{"contentType": "html", "content": content.String()}, attachments
}
