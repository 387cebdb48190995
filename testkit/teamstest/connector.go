package teamstest

import (
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/testkit/surfacetest"
)

const threadSuffix = ";messageid="

// connectorAPI serves the Bot Framework Connector.
type connectorAPI struct{ *Server }

func (api *connectorAPI) registerRoutes(mux *http.ServeMux, base string) {
	const conversation = "conversations/{conversation}/"
	addRoute := func(method, path, name string, handle func(Call) *Reply) {
		api.registerRoute(mux, method+" "+base+path, name, botScope, handle)
	}
	addRoute("POST", conversation+"activities", "send", api.wrapActivityHandler(api.sendActivity))
	// As in Teams, the {activity} segment does not select a thread.
	addRoute("POST", conversation+"activities/{activity}", "send", api.wrapActivityHandler(api.sendActivity))
	addRoute("POST", conversation+"replyChains/{root}", "send", api.wrapActivityHandler(api.sendToReplyChain))
	addRoute("PUT", conversation+"activities/{activity}", "edit", api.wrapActivityHandler(api.updateActivity))
	addRoute("PUT", conversation+"activities/{activity}/reactions/{reaction}", "react", api.wrapConversationHandler(api.addReaction))
	addRoute("GET", conversation+"pagedmembers", "roster", api.wrapConversationHandler(api.listMembers))
	addRoute("GET", conversation+"members/{member}", "member", api.wrapConversationHandler(api.getMember))
	addRoute("POST", "conversations", "open", api.openChat)
	addRoute("GET", "teams/{conversation}", "team", api.wrapConversationHandler(api.getTeamDetails))
	addRoute("GET", "teams/{conversation}/conversations", "channels", api.wrapConversationHandler(api.listChannels))
}

// conversationRef is the channel or chat of a call, and its thread's root if any.
type conversationRef struct {
	*channel
	root *message
}

// wrapConversationHandler returns a handler that calls handle with api.mu held, if the bot is in the call's
// conversation.
func (api *connectorAPI) wrapConversationHandler(handle func(Call, conversationRef) *Reply) func(Call) *Reply {
	return func(call Call) *Reply {
		id, thread, hasThread := strings.Cut(call.Conversation, threadSuffix)
		api.mu.Lock()
		defer api.mu.Unlock()
		if chat := api.chats[call.Conversation]; chat != nil {
			return handle(call, conversationRef{channel: chat})
		}
		if chatThread, exists := api.chatThreads[call.Conversation]; exists {
			return handle(call, chatThread)
		}
		conversation := api.channels[id]
		switch {
		case conversation == nil:
			return NewErrorReply(http.StatusNotFound, "ConversationNotFound")
		case conversation.team.botRemoved:
			return NewErrorReply(http.StatusForbidden, "BotNotInConversationRoster")
		case !hasThread:
			return handle(call, conversationRef{channel: conversation})
		case conversation.messages[thread] == nil || conversation.messages[thread].threadElement == nil:
			return NewErrorReply(http.StatusNotFound, "ConversationNotFound")
		}
		return handle(call, conversationRef{conversation, conversation.messages[thread]})
	}
}

// wrapActivityHandler returns a handler that parses the activity before locking api.mu, and adds the result to the
// transcript after unlocking it.
func (api *connectorAPI) wrapActivityHandler(handle func(Call, conversationRef, *botActivity) (*message, *Reply)) func(Call) *Reply {
	return func(call Call) *Reply {
		activity, errorReply := parseBotActivity(call)
		if errorReply != nil {
			return errorReply
		}
		var visible *surfacetest.Message
		reply := api.wrapConversationHandler(func(call Call, destination conversationRef) *Reply {
			if destination.owner != nil && destination.owner.blocked {
				return &Reply{Status: http.StatusForbidden, Body: object{"errorCode": 209, "message": `{"subCode":"MessageWritesBlocked"}`}}
			}
			if wait := api.reserveCall(&destination.sends, sendLimits); wait > 0 {
				return newThrottledReply(wait)
			}
			stored, reply := handle(call, destination, activity)
			if stored != nil {
				visible = activity.buildTranscriptMessage(destination.channel, stored)
			}
			return reply
		})(call)
		if visible != nil {
			api.RecordPost(*visible)
		}
		return reply
	}
}

func isTargeted(call Call) bool {
	return call.Request.URL.RawQuery != "" && call.Request.URL.Query().Get("isTargetedActivity") == "true"
}

func (api *connectorAPI) sendActivity(call Call, destination conversationRef, activity *botActivity) (*message, *Reply) {
	if activity.Type == "typing" {
		return nil, &Reply{Status: http.StatusAccepted}
	}
	stored := &message{root: destination.root, text: activity.renderedText, payload: call.Body}
	// Without isTargetedActivity a message is public, regardless of its recipient.
	if isTargeted(call) {
		if api.options.NoTargetedMessages || destination.team == nil || activity.Recipient == nil {
			return nil, NewErrorReply(http.StatusBadRequest, "BadArgument")
		}
		if stored.to = api.users[activity.Recipient.ID]; stored.to == nil || stored.to.ID != activity.Recipient.ID || !destination.isVisibleTo(stored.to) {
			return nil, NewErrorReply(http.StatusNotFound, "MemberNotFoundInConversation")
		}
	}
	var fault surfacetest.Fault
	if len(destination.faults) > 0 {
		fault, destination.faults = destination.faults[0], destination.faults[1:]
	}
	switch fault {
	case surfacetest.RejectContent:
		return nil, NewErrorReply(http.StatusBadRequest, "BadSyntax")
	case surfacetest.Throttle:
		return nil, newThrottledReply(time.Second)
	}
	api.storeMessage(destination.channel, stored)
	return stored, &Reply{Status: http.StatusCreated, Body: []byte(`{"id":"` + stored.id + `"}`), Drop: fault == surfacetest.AcceptThenDrop}
}

func (api *connectorAPI) sendToReplyChain(call Call, destination conversationRef, activity *botActivity) (*message, *Reply) {
	if destination.root = destination.messages[call.Request.PathValue("root")]; destination.root == nil {
		return nil, NewErrorReply(http.StatusNotFound, "ConversationNotFound")
	}
	return api.sendActivity(call, destination, activity)
}

func (api *connectorAPI) updateActivity(call Call, conversation conversationRef, activity *botActivity) (*message, *Reply) {
	stored := conversation.messages[call.Request.PathValue("activity")]
	switch {
	case stored == nil || isTargeted(call) != (stored.to != nil):
		return nil, NewErrorReply(http.StatusNotFound, "ActivityNotFoundInConversation")
	case stored.from != nil:
		return nil, NewErrorReply(http.StatusForbidden, "NotEnoughPermissions")
	case activity.Type != "message" || stored.to != nil && activity.Recipient != nil:
		return nil, NewErrorReply(http.StatusBadRequest, "BadArgument")
	}
	stored.text, stored.payload = activity.renderedText, call.Body
	api.markModified(conversation.channel, stored)
	return stored, newOKReply(object{"id": stored.id})
}

func (api *connectorAPI) addReaction(call Call, conversation conversationRef) *Reply {
	stored := conversation.messages[call.Request.PathValue("activity")]
	if stored == nil {
		return NewErrorReply(http.StatusNotFound, "ActivityNotFoundInConversation")
	}
	stored.hasBotReaction = true
	api.markModified(conversation.channel, stored)
	return newOKReply(nil)
}

func (api *connectorAPI) checkRosterAccess(conversation conversationRef) *Reply {
	if conversation.kind == Shared {
		return NewErrorReply(http.StatusForbidden, "Forbidden")
	}
	if wait := api.reserveCall(&conversation.memberReads, memberLimits); wait > 0 {
		return newThrottledReply(wait)
	}
	return nil
}

func (api *connectorAPI) listMembers(call Call, conversation conversationRef) *Reply {
	if errorReply := api.checkRosterAccess(conversation); errorReply != nil {
		return errorReply
	}
	query := call.Request.URL.Query()
	size, err := strconv.Atoi(query.Get("pageSize"))
	if err != nil {
		size = 200
	}
	// Like a real continuation token, this one contains characters that need URL escaping.
	start, _ := strconv.Atoi(strings.TrimPrefix(query.Get("continuationToken"), "+/="))
	members, next := slicePage(conversation.listSortedMembers(), start, min(max(size, 50), 500))
	profiles := []Profile{}
	for _, member := range members {
		profiles = append(profiles, member.Profile)
	}
	page := object{"members": profiles}
	if next > 0 {
		page["continuationToken"] = "+/=" + strconv.Itoa(next)
	}
	return newOKReply(page)
}

// slicePage returns up to size items from index start, and the index of the next page, or zero after the last
// page.
func slicePage[T any](all []T, start, size int) ([]T, int) {
	if start = min(max(start, 0), len(all)); start+size >= len(all) {
		return all[start:], 0
	}
	return all[start : start+size], start + size
}

func (api *connectorAPI) getMember(call Call, conversation conversationRef) *Reply {
	if errorReply := api.checkRosterAccess(conversation); errorReply != nil {
		return errorReply
	}
	found := api.users[call.Request.PathValue("member")]
	// Any full member counts as a member of a public team, because posting there requires joining it.
	if !conversation.isVisibleTo(found) {
		return NewErrorReply(http.StatusNotFound, "MemberNotFoundInConversation")
	}
	// This endpoint returns the object id as objectId, not aadObjectId.
	profile := found.Profile
	profile.ObjectID = ""
	return newOKReply(struct {
		Profile
		Object string `json:"objectId,omitempty"`
	}{profile, found.ObjectID})
}

func (api *connectorAPI) openChat(call Call) *Reply {
	var request struct {
		IsGroup     bool
		Bot         Reference
		Members     []Reference
		ChannelData struct{ Tenant Reference }
	}
	if json.Unmarshal(call.Body, &request) != nil || request.IsGroup || len(request.Members) != 1 ||
		request.Bot.ID != BotID || request.ChannelData.Tenant.ID != TenantID {
		return NewErrorReply(http.StatusBadRequest, "BadSyntax")
	}
	api.mu.Lock()
	defer api.mu.Unlock()
	switch peer := api.users[request.Members[0].ID]; {
	case peer == nil:
		return NewErrorReply(http.StatusBadRequest, "BadArgument")
	case peer.TenantID != TenantID, !peer.installed && (peer.teamCount == 0 || peer.ID != request.Members[0].ID):
		return NewErrorReply(http.StatusForbidden, "BadArgument")
	default:
		return &Reply{Status: http.StatusCreated, Body: Reference{api.getOrCreateChat(peer).id}}
	}
}

func (t conversationRef) isTeam() bool { return t.team != nil && t.team.id == t.id }

var teamTypes = map[ChannelKind]string{Standard: "standard", Private: "privateChannel", Shared: "sharedChannel"}

func (api *connectorAPI) getTeamDetails(_ Call, conversation conversationRef) *Reply {
	if !conversation.isTeam() && (conversation.team == nil || conversation.kind == Standard || !api.options.ChannelsAsTeams) {
		return NewErrorReply(http.StatusNotFound, "NotFound")
	}
	details := object{"id": conversation.id, "name": conversation.name, "aadGroupId": conversation.team.groupID}
	if !api.options.UntypedChannels {
		details["type"] = teamTypes[conversation.kind]
	}
	return newOKReply(details)
}

func (api *connectorAPI) listChannels(_ Call, conversation conversationRef) *Reply {
	if !conversation.isTeam() {
		return NewErrorReply(http.StatusNotFound, "NotFound")
	}
	var listed []object
	for _, listedChannel := range conversation.team.channels {
		entry := object{"id": listedChannel.id, "name": listedChannel.name}
		if listedChannel.id == conversation.id {
			entry["name"] = nil
		}
		if !api.options.UntypedChannels {
			entry["type"] = listedChannel.kind
		}
		listed = append(listed, entry)
	}
	return newOKReply(object{"conversations": listed})
}

func (s *Server) downloadFile(call Call) *Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	content, found := s.files[call.Request.PathValue("id")]
	// SharePoint takes the address's own grant, and no bot's token.
	if !found || call.Request.URL.Query().Get("tempauth") != "granted" || call.Request.Header.Get("Authorization") != "" {
		return NewErrorReply(http.StatusUnauthorized, "Unauthenticated")
	}
	return newOKReply(content)
}
