package discordtest

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

type interaction struct {
	user           string
	channel        *channel
	createdAt      time.Time
	isAcknowledged bool
	attemptCount   int
}

const tokenPrefix = "secret-of-"

// ClickButton presses a button on one of the bot's messages, and returns the interaction ID. As on
// Discord, the press is lost if no session receives it.
func (s *Server) ClickButton(user, channel, message, customID string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.channels[channel]
	pressed := c.findMessage(message)
	if pressed == nil {
		panic(fmt.Sprintf("discordtest: no message %s in %s", message, channel))
	}
	id := s.newID()
	s.interactions[id] = &interaction{user: user, channel: c, createdAt: s.getTime()}
	body := object{
		"id": id, "application_id": s.Bot, "token": tokenPrefix + id, "type": 3, "version": 1,
		"channel_id": c.ID, "channel": s.buildChannelBody(c), "message": s.encodeMessage(c, pressed),
		"data": object{"component_type": 2, "custom_id": customID},
	}
	if c.Type == Direct {
		body["user"] = buildUserBody(s.users[user])
	} else {
		body["guild_id"], body["member"] = s.Guild, buildMemberBody(s.users[user])
	}
	if s.options.InteractionsEndpoint == "" {
		s.gateway.dispatchJSON(0, "INTERACTION_CREATE", body)
	}
	return id
}

// GetAcknowledgement reports whether interaction id was acknowledged within 3 seconds, and the number
// of attempts.
func (s *Server) GetAcknowledgement(id string) (inTime bool, attempts int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.interactions[id].isAcknowledged, s.interactions[id].attemptCount
}

func (api *restAPI) acknowledgeInteraction(call *Call) any {
	var body struct {
		Type int `json:"type"`
	}
	if decodeBody(call, &body) != nil || !slices.Contains([]int{5, 6}, body.Type) {
		return api.recordViolation(call, "the fake server accepts only deferred responses (type 5 or 6)")
	}
	unknown := apiError{http.StatusNotFound, 10062, "Unknown interaction"}
	id := call.Request.PathValue("interaction_id")
	press := api.interactions[id]
	if press == nil || call.Request.PathValue("interaction_token") != tokenPrefix+id {
		return unknown
	}
	press.attemptCount++
	switch {
	case press.isAcknowledged:
		return apiError{http.StatusBadRequest, 40060, "Interaction has already been acknowledged."}
	case api.getTime().Sub(press.createdAt) > 3*time.Second:
		return unknown
	}
	press.isAcknowledged = true
	return nil
}

func (api *restAPI) createFollowUp(call *Call) any {
	id, hasPrefix := strings.CutPrefix(call.Request.PathValue("webhook_token"), tokenPrefix)
	press := api.interactions[id]
	switch {
	case !hasPrefix || press == nil || !press.isAcknowledged || call.Request.PathValue("webhook_id") != api.Bot:
		return apiError{http.StatusNotFound, 10015, "Unknown Webhook"}
	case api.getTime().Sub(press.createdAt) > 15*time.Minute:
		return apiError{http.StatusUnauthorized, 50027, "Invalid Webhook Token"}
	}
	request, errorResponse := api.parseMessageRequest(call, flagSuppressEmbeds|flagEphemeral)
	if errorResponse != nil {
		return errorResponse
	}
	message := &Message{}
	if request.Flags&flagEphemeral != 0 {
		message.OnlyFor = press.user
	}
	return api.storeBotMessage(call, press.channel, request, message)
}
