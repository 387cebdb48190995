package teamstest

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

const (
	permissionMessages = "ChannelMessage.Read.Group"
	// maxExpandedReplies is far below Graph's limit, so that tests reach it.
	maxExpandedReplies = 20
)

// graphAPI serves Microsoft Graph. Server.mu guards its fields.
type graphAPI struct {
	*Server
	throttleCount int
}

func (g *graphAPI) registerRoutes(mux *http.ServeMux) {
	addRoute := func(path, name, permission string, handle func(Call, *channel) *Reply) {
		g.registerRoute(mux, "GET /graph/teams/{group}"+path, name, graphScope, func(call Call) *Reply {
			g.mu.Lock()
			defer g.mu.Unlock()
			group := call.Request.PathValue("group")
			owner := g.teams[group]
			if owner == nil || owner.groupID != group {
				return NewErrorReply(http.StatusNotFound, "NotFound")
			}
			if owner.botRemoved || owner.revokedPermissions[permission] {
				return NewErrorReply(http.StatusForbidden, "Forbidden")
			}
			conversation := g.channels[cmp.Or(call.Request.PathValue("channel"), owner.id)]
			if conversation == nil || conversation.team != owner {
				return NewErrorReply(http.StatusNotFound, "NotFound")
			}
			wait := g.reserveCall(&owner.graphReads, graphTeamLimits)
			if wait == 0 && call.Request.PathValue("channel") != "" {
				wait = g.reserveCall(&conversation.graphReads, graphChannelLimits)
			}
			if wait > 0 {
				g.throttleCount++
				reply := newThrottledReply(wait)
				reply.Body = NewErrorReply(reply.Status, "TooManyRequests").Body
				return reply
			}
			return handle(call, conversation)
		})
	}
	const inChannel = "/channels/{channel}"
	addRoute("", "graph-team", "TeamSettings.Read.Group", getGraphTeam)
	addRoute(inChannel, "graph-channel", "ChannelSettings.Read.Group", getGraphChannel)
	addRoute(inChannel+"/allMembers", "graph-members", "ChannelMember.Read.Group", g.listGraphMembers)
	addRoute(inChannel+"/messages", "graph-threads", permissionMessages, g.listGraphThreads)
	addRoute(inChannel+"/messages/{root}", "graph-message", permissionMessages, g.getGraphRoot)
	addRoute(inChannel+"/messages/{root}/replies", "graph-replies", permissionMessages, g.listGraphReplies)
}

func getGraphTeam(_ Call, conversation *channel) *Reply {
	return newOKReply(object{"visibility": fakeserver.SelectValue(conversation.team.private, "private", "public")})
}

func getGraphChannel(call Call, conversation *channel) *Reply {
	if conversation.kind == Shared && !strings.Contains(call.Request.Header.Get("Prefer"), "include-unknown-enum-members") {
		return newOKReply(object{"membershipType": "unknownFutureValue"})
	}
	return newOKReply(object{"membershipType": conversation.kind})
}

func (g *graphAPI) listGraphMembers(call Call, conversation *channel) *Reply {
	return g.buildGraphPage(call, conversation.listSortedMembers(), func(member *user) object {
		return object{"id": "membership-" + member.key, "userId": member.ObjectID, "tenantId": member.TenantID, "displayName": member.Name}
	})
}

func (g *graphAPI) listGraphThreads(call Call, conversation *channel) *Reply {
	query := call.Request.URL.Query()
	start, _ := strconv.Atoi(query.Get("$skiptoken"))
	var roots []*message
	for element := conversation.threads.Front(); element != nil && (g.options.ThreadsByCreation || len(roots) <= start+maxGraphPageSize); element = element.Next() {
		roots = append(roots, element.Value.(*message))
	}
	if g.options.ThreadsByCreation {
		slices.SortFunc(roots, func(left, right *message) int { return cmp.Compare(right.id, left.id) })
	}
	return g.buildGraphPage(call, roots, func(root *message) object {
		described := g.describeMessage(root)
		if query.Get("$expand") == "replies" {
			replies, nextIndex := slicePage(reverseMessages(root.replies), 0, maxExpandedReplies)
			described["replies"] = describeItems(replies, g.describeMessage)
			if nextIndex > 0 {
				described["replies@odata.nextLink"] = g.URL + call.Request.URL.EscapedPath() + "/" + root.id + "/replies?$skiptoken=" + strconv.Itoa(nextIndex)
			}
		}
		return described
	})
}

func (g *graphAPI) getGraphRoot(call Call, conversation *channel) *Reply {
	root := conversation.messages[call.Request.PathValue("root")]
	if root == nil || root.threadElement == nil {
		return NewErrorReply(http.StatusNotFound, "NotFound")
	}
	return newOKReply(g.describeMessage(root))
}

func (g *graphAPI) listGraphReplies(call Call, conversation *channel) *Reply {
	root := conversation.messages[call.Request.PathValue("root")]
	if root == nil || root.threadElement == nil {
		return NewErrorReply(http.StatusNotFound, "NotFound")
	}
	return g.buildGraphPage(call, reverseMessages(root.replies), g.describeMessage)
}

func reverseMessages(messages []*message) []*message {
	reversed := slices.Clone(messages)
	slices.Reverse(reversed)
	return reversed
}

const maxGraphPageSize = 50

func (g *graphAPI) buildGraphPage[T any](call Call, all []T, describeItem func(T) object) *Reply {
	query := call.Request.URL.Query()
	size, err := strconv.Atoi(cmp.Or(query.Get("$top"), "20"))
	if err != nil || size < 1 || size > maxGraphPageSize || query.Has("$filter") || query.Has("$orderby") {
		return NewErrorReply(http.StatusBadRequest, "BadRequest")
	}
	start, _ := strconv.Atoi(query.Get("$skiptoken"))
	items, next := slicePage(all, start, size)
	page := object{"value": describeItems(items, describeItem)}
	if next > 0 {
		query.Set("$skiptoken", strconv.Itoa(next))
		page["@odata.nextLink"] = g.URL + call.Request.URL.EscapedPath() + "?" + query.Encode()
	}
	return newOKReply(page)
}

func describeItems[T any](items []T, describeItem func(T) object) []object {
	described := []object{}
	for _, item := range items {
		described = append(described, describeItem(item))
	}
	return described
}
