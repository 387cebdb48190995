package discordtest

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

const (
	flagSuppressEmbeds = 1 << 2
	flagHasThread      = 1 << 5
	flagEphemeral      = 1 << 6
	// nonceWindow is a lower bound for the "few minutes" in Discord's documentation.
	nonceWindow = 2 * time.Minute
)

// messageRequest is the body of a call that creates or edits a message.
type messageRequest struct {
	Content         string `json:"content"`
	Nonce           string `json:"nonce"`
	EnforceNonce    bool   `json:"enforce_nonce"`
	Flags           int    `json:"flags"`
	Components      *[]row `json:"components"`
	AllowedMentions struct {
		Parse       []string `json:"parse"`
		Users       []string `json:"users"`
		RepliedUser bool     `json:"replied_user"`
	} `json:"allowed_mentions"`
	Attachments []struct {
		ID       string `json:"id"`
		Filename string `json:"filename"`
	} `json:"attachments"`

	buttons   []Button
	canNotify bool
}

// countUTF16Units counts UTF-16 units, the strictest reading of Discord's limits.
func countUTF16Units(text string) int { return len(utf16.Encode([]rune(text))) }

// decodeBody rejects fields that the fake server does not implement.
func decodeBody(call *Call, result any) error {
	decoder := json.NewDecoder(bytes.NewReader(call.Body))
	decoder.DisallowUnknownFields()
	return decoder.Decode(result)
}

// parseMessageRequest returns the validated request, or an error response.
func (api *restAPI) parseMessageRequest(call *Call, allowedFlags int) (request messageRequest, errorResponse any) {
	if err := decodeBody(call, &request); err != nil {
		return request, api.recordViolation(call, err.Error())
	}
	if message := request.findViolation(allowedFlags, len(call.Files)); message != "" {
		return request, api.recordViolation(call, message)
	}
	if slices.ContainsFunc(call.Files, func(file File) bool { return len(file.Content) > 10<<20 }) {
		return request, apiError{http.StatusRequestEntityTooLarge, 40005, "Request entity too large"}
	}
	if allowed := request.AllowedMentions; allowed.Parse == nil || len(allowed.Parse)+len(allowed.Users) > 0 {
		request.canNotify = strings.Contains(request.Content, "@")
		api.violations = append(api.violations, call.Route+": allowed_mentions lets the message notify users")
	}
	if request.Flags&flagSuppressEmbeds == 0 && strings.Contains(request.Content, "://") {
		api.violations = append(api.violations, call.Route+": the message makes Discord fetch a link")
	}
	return request, nil
}

func (request *messageRequest) findViolation(allowedFlags, files int) string {
	var rows []row
	if request.Components != nil {
		rows = *request.Components
	}
	switch {
	case countUTF16Units(request.Content) > 2000:
		return "content is over 2000 characters"
	case strings.TrimSpace(request.Content) == "" && files == 0 && len(rows) == 0:
		return "the message is empty"
	case len(request.Nonce) > 25:
		return "nonce is over 25 characters"
	case request.Flags&^allowedFlags != 0:
		return "flags has a bit that can't be set here"
	case len(rows) > 5 || files > 10 || len(request.Attachments) > files:
		return "too many rows or files"
	}
	for _, row := range rows {
		if row.Type != 1 || len(row.Components) < 1 || len(row.Components) > 5 {
			return "a row must contain 1 to 5 buttons"
		}
		for _, button := range row.Components {
			switch {
			case button.Type != 2 || button.Style < 1 || button.Style > 4:
				return "a component is not a button"
			case button.Label == "" || countUTF16Units(button.Label) > 80 || button.CustomID == "" || countUTF16Units(button.CustomID) > 100:
				return "a label must have 1 to 80 characters, and a custom_id 1 to 100"
			case slices.ContainsFunc(request.buttons, func(other Button) bool { return other.CustomID == button.CustomID }):
				return "a custom_id is repeated"
			}
			request.buttons = append(request.buttons, button)
		}
	}
	return ""
}

func (api *restAPI) createMessage(call *Call, c *channel) any {
	request, errorResponse := api.parseMessageRequest(call, flagSuppressEmbeds|1<<12)
	if errorResponse != nil {
		return errorResponse
	}
	required := fakeserver.SelectValue(c.isThread(), SendInThreads, SendMessages)
	if len(call.Files) > 0 {
		required |= AttachFiles
	}
	switch {
	case c.Type == Forum:
		return apiError{http.StatusBadRequest, 50008, "Cannot send messages in a non-text channel"}
	case c.Type == Direct && api.findMember(c.recipient) == nil:
		return apiError{http.StatusForbidden, 50278, "Cannot send messages to this user due to having no mutual guilds"}
	case c.Type == Direct && api.users[c.recipient].ClosedDMs:
		return apiError{http.StatusForbidden, 50007, "Cannot send messages to this user"}
	case !api.hasPermissions(api.Bot, c, required):
		return noPermission
	case c.Locked && !api.hasPermissions(api.Bot, c, ManageThreads):
		return threadLocked
	}
	if first := api.nonces[request.Nonce]; request.EnforceNonce && first != nil && api.getTime().Sub(parseIDTime(first.ID)) < nonceWindow {
		if first.isDeleted || api.channels[first.Channel] == nil {
			return unknownMessage
		}
		return api.encodeMessage(api.channels[first.Channel], first)
	}
	message := &Message{Nonce: request.Nonce}
	if request.Nonce != "" {
		api.nonces[request.Nonce] = message
	}
	return api.storeBotMessage(call, c, request, message)
}

func (api *restAPI) storeBotMessage(call *Call, c *channel, request messageRequest, message *Message) any {
	message.Author, message.Content, message.Buttons, message.Files = api.Bot, strings.TrimSpace(request.Content), request.buttons, call.Files
	message.canNotify = request.canNotify
	body := api.storeMessage(c, message)
	call.Posted = new(*message)
	return body
}

func (api *restAPI) editMessage(call *Call, c *channel, message *Message) any {
	request, errorResponse := api.parseMessageRequest(call, flagSuppressEmbeds)
	switch {
	case errorResponse != nil:
		return errorResponse
	case message.Author != api.Bot:
		return apiError{http.StatusForbidden, 50005, "Cannot edit a message authored by another user"}
	case c.Archived:
		return threadArchived
	}
	message.Content, message.canNotify = strings.TrimSpace(request.Content), request.canNotify
	message.EditCount++
	if request.Components != nil {
		message.Buttons = request.buttons
	}
	body := api.encodeMessage(c, message)
	api.dispatchMessage("MESSAGE_UPDATE", c, body)
	call.Posted = new(*message)
	return body
}

func (api *restAPI) startThread(call *Call, c *channel, message *Message) any {
	var body struct {
		Name    string `json:"name"`
		Minutes int    `json:"auto_archive_duration"`
	}
	switch {
	case decodeBody(call, &body) != nil || strings.TrimSpace(body.Name) == "" || countUTF16Units(body.Name) > 100:
		return api.recordViolation(call, "name must have 1 to 100 characters")
	case !slices.Contains([]int{0, 60, 1440, 4320, 10080}, body.Minutes):
		return api.recordViolation(call, "auto_archive_duration is not one of the choices")
	case c.Type != Text && c.Type != Announcement:
		return wrongChannel
	case !api.hasPermissions(api.Bot, c, CreateThreads):
		return noPermission
	case message.hasThread || api.channels[message.ID] != nil:
		return apiError{http.StatusBadRequest, 160004, "A thread has already been created for this message"}
	}
	message.hasThread = true
	return api.buildChannelBody(api.putChannel(Channel{ID: message.ID, Name: body.Name, Type: PublicThread, Parent: c.ID}))
}

func (api *restAPI) unarchiveThread(call *Call, c *channel) any {
	var body struct {
		Archived *bool `json:"archived"`
	}
	switch {
	case decodeBody(call, &body) != nil || body.Archived == nil || *body.Archived || !c.isThread():
		return api.recordViolation(call, "the bot may only unarchive a thread")
	case c.Locked && !api.hasPermissions(api.Bot, c, ManageThreads):
		return threadLocked
	}
	reopened := c.Channel
	reopened.Archived = false
	return api.buildChannelBody(api.putChannel(reopened))
}

func (api *restAPI) addReaction(call *Call, c *channel, message *Message) any {
	switch emoji := call.Request.PathValue("emoji_name"); {
	case !api.hasPermissions(api.Bot, c, AddReactions|ReadHistory):
		return noPermission
	case c.Archived:
		return threadArchived
	case !slices.Contains(message.Reactions, emoji):
		message.Reactions = append(slices.Clip(message.Reactions), emoji)
	}
	return nil
}

func (api *restAPI) openDirectChannel(call *Call) any {
	var body struct {
		Recipient string `json:"recipient_id"`
	}
	if err := decodeBody(call, &body); err != nil {
		return api.recordViolation(call, err.Error())
	}
	if api.users[body.Recipient] == nil {
		return apiError{http.StatusBadRequest, 50033, "Invalid Recipient(s)"}
	}
	return api.buildChannelBody(api.ensureDirectChannel(body.Recipient))
}
