package discordtest

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// restAPI serves the app's REST calls and downloads. Server.mu guards its fields.
type restAPI struct {
	*Server

	// memberOrder caches the members by id. It is nil after one joins or leaves.
	memberOrder []*Member
	nonces      map[string]*Message
	windows     fakeserver.RateWindows
}

func (api *restAPI) registerRoutes(mux *http.ServeMux) {
	for route, handle := range map[string]handler{
		"GET /gateway/bot":      api.gateway.getGateway,
		"GET /users/@me":        func(*Call) any { return buildUserBody(api.users[api.Bot]) },
		"GET /applications/@me": api.getApplication,

		RouteGuild:   api.requireGuild(func(*Call) any { return api.buildGuildBody() }),
		RouteMembers: api.requireGuild(api.listMembers),
		"GET /guilds/{guild_id}/members/{user_id}": api.requireGuild(api.getMember),
		"GET /guilds/{guild_id}/channels": api.requireGuild(func(*Call) any {
			return api.listVisibleChannels(func(c *channel) bool { return !c.isThread() })
		}),
		RouteActiveThreads: api.requireGuild(func(*Call) any {
			return object{"threads": api.listVisibleChannels(isActiveThread), "members": []object{}}
		}),

		RouteChannel:     api.requireChannel(func(_ *Call, c *channel) any { return api.buildChannelBody(c) }),
		RouteUnarchive:   api.requireChannel(api.unarchiveThread),
		RouteHistory:     api.requireChannel(api.listMessages),
		RoutePost:        api.requireChannel(api.createMessage),
		RouteMessage:     api.requireMessage(api.getMessage),
		RouteEdit:        api.requireMessage(api.editMessage),
		RouteStartThread: api.requireMessage(api.startThread),

		"PUT /channels/{channel_id}/messages/{message_id}/reactions/{emoji_name}/@me": api.requireMessage(api.addReaction),
		"POST /channels/{channel_id}/typing":                                          api.requireChannel(func(_ *Call, c *channel) any { c.typingCount++; return nil }),
		"GET /channels/{channel_id}/threads/archived/public":                          api.requireChannel(api.listArchivedThreads),
		"GET /channels/{channel_id}/thread-members":                                   api.requireChannel(api.listThreadMembers),

		"POST /users/@me/channels": api.openDirectChannel,
		RouteCallback:              api.acknowledgeInteraction,
		RouteFollowUp:              api.createFollowUp,
	} {
		mux.Handle(strings.Replace(route, " ", " "+apiPrefix, 1), api.wrapHandler(route, handle))
	}
	mux.Handle("/", api.wrapHandler("unknown", func(call *Call) any {
		api.recordViolation(call, call.Request.Method+" "+call.Request.URL.Path)
		return apiError{http.StatusNotFound, 0, "404: Not Found"}
	}))
	mux.HandleFunc(RouteDownload, api.serveFile)
	mux.HandleFunc("GET /gateway/{kind}", api.gateway.serveGateway)
}

func (api *restAPI) requireGuild(handle handler) handler {
	return func(call *Call) any {
		if call.Request.PathValue("guild_id") != api.Guild || api.findMember(api.Bot) == nil {
			return unknownGuild
		}
		return handle(call)
	}
}

func (api *restAPI) requireChannel(handle func(*Call, *channel) any) handler {
	return func(call *Call) any {
		c := api.channels[call.Request.PathValue("channel_id")]
		switch {
		case c == nil:
			return unknownChannel
		case !api.hasPermissions(api.Bot, c, ViewChannel):
			return noAccess
		}
		return handle(call, c)
	}
}

func (api *restAPI) requireMessage(handle func(*Call, *channel, *Message) any) handler {
	return api.requireChannel(func(call *Call, c *channel) any {
		message := c.findMessage(call.Request.PathValue("message_id"))
		if message == nil || message.OnlyFor != "" {
			return unknownMessage
		}
		return handle(call, c, message)
	})
}

func (api *restAPI) getApplication(*Call) any {
	flags := 0
	if api.options.IntentsOff&IntentMembers == 0 {
		flags |= 1 << 15
	}
	if api.options.IntentsOff&IntentContent == 0 {
		flags |= 1 << 19
	}
	application := object{"id": api.Bot, "name": "Roomgate", "flags": flags, "interactions_endpoint_url": nil}
	if api.options.InteractionsEndpoint != "" {
		application["interactions_endpoint_url"] = api.options.InteractionsEndpoint
	}
	return application
}

func (api *restAPI) getMember(call *Call) any {
	if member := api.findMember(call.Request.PathValue("user_id")); member != nil {
		return buildMemberBody(member)
	}
	return apiError{http.StatusNotFound, 10007, "Unknown Member"}
}

func (api *restAPI) listMembers(call *Call) any {
	limit, ok := call.parseLimit(1, 1000)
	switch {
	case !ok:
		return api.recordViolation(call, "limit must be from 1 to 1000")
	case api.options.IntentsOff&IntentMembers != 0:
		return noAccess
	}
	if api.memberOrder == nil {
		for _, member := range api.users {
			if !member.Left {
				api.memberOrder = append(api.memberOrder, member)
			}
		}
		slices.SortFunc(api.memberOrder, func(a, b *Member) int { return compareIDs(a.ID, b.ID) })
	}
	page := []*memberBody{}
	for _, member := range selectPage(api.memberOrder, call, limit, func(member *Member) string { return member.ID }) {
		page = append(page, buildMemberBody(member))
	}
	return page
}

func (api *restAPI) listThreadMembers(call *Call, c *channel) any {
	limit, ok := call.parseLimit(100, 100)
	if !ok {
		return api.recordViolation(call, "limit must be from 1 to 100")
	}
	page := []object{}
	for _, id := range selectPage(slices.SortedFunc(slices.Values(c.Members), compareIDs), call, limit, func(id string) string { return id }) {
		page = append(page, object{"id": c.ID, "user_id": id})
	}
	return page
}

func selectPage[T any](sorted []T, call *Call, limit int, getID func(T) string) []T {
	start, found := slices.BinarySearchFunc(sorted, call.Request.URL.Query().Get("after"), func(item T, id string) int {
		return compareIDs(getID(item), id)
	})
	if found {
		start++
	}
	return sorted[start:min(start+limit, len(sorted))]
}

// listMessages returns the page of messages directly after the cursor, newest first.
func (api *restAPI) listMessages(call *Call, c *channel) any {
	limit, ok := call.parseLimit(50, 100)
	query := call.Request.URL.Query()
	if !ok || !query.Has("after") || query.Has("before") || query.Has("around") || strings.Trim(query.Get("after"), "0123456789") != "" {
		return api.recordViolation(call, "the fake server supports only after, with a limit from 1 to 100")
	}
	page := []json.RawMessage{}
	if !api.hasPermissions(api.Bot, c, ReadHistory) {
		return page
	}
	for _, message := range selectPage(c.messages, call, len(c.messages), func(message *Message) string { return message.ID }) {
		if len(page) == limit {
			break
		}
		if message.OnlyFor == "" {
			page = append(page, api.encodeMessage(c, message))
		}
	}
	slices.Reverse(page)
	return page
}

func (api *restAPI) getMessage(_ *Call, c *channel, message *Message) any {
	if !api.hasPermissions(api.Bot, c, ReadHistory) {
		return noAccess
	}
	return api.encodeMessage(c, message)
}

// listArchivedThreads returns parent's archived public threads, most recently archived first.
func (api *restAPI) listArchivedThreads(call *Call, parent *channel) any {
	limit, ok := call.parseLimit(50, 100)
	var before time.Time
	if rawTime := call.Request.URL.Query().Get("before"); rawTime != "" {
		ok = ok && before.UnmarshalText([]byte(rawTime)) == nil
	}
	switch {
	case !ok:
		return api.recordViolation(call, "before must be a time, and limit at most 100")
	case !api.hasPermissions(api.Bot, parent, ReadHistory):
		return noAccess
	}
	threads := api.listVisibleChannels(func(c *channel) bool {
		return c.Parent == parent.ID && c.Type == PublicThread && c.Archived && (before.IsZero() || c.archivedAt.Before(before))
	})
	slices.SortFunc(threads, func(a, b channelBody) int { return b.Thread.ArchivedAt.Compare(a.Thread.ArchivedAt) })
	return object{"threads": threads[:min(limit, len(threads))], "members": []object{}, "has_more": len(threads) > limit}
}
