package slacktest

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

var scopeFamily = map[string]string{"channel": "channels", "group": "groups", "im": "im"}

// findVisibleChannel returns channel_not_found for a private channel of which the bot is not a member.
func (api *webAPI) findVisibleChannel(id string) (*conversation, *apiError) {
	c := api.channels[id]
	if c == nil || c.Private && !c.isMember[api.options.BotUser] {
		return nil, newAPIError("channel_not_found")
	}
	return c, nil
}

// requireChannel returns a handler that calls serve if the bot has the channel's scope for permission, which is
// "read" or "history".
func requireChannel(permission string, serve func(*webAPI, *conversation, arguments) (any, *apiError)) func(*webAPI, arguments) (any, *apiError) {
	return func(api *webAPI, args arguments) (any, *apiError) {
		c, apiErr := api.findVisibleChannel(args.Get("channel"))
		if apiErr != nil {
			return nil, apiErr
		}
		if permission == "history" && !c.isMember[api.options.BotUser] {
			return nil, newAPIError("not_in_channel")
		}
		if apiErr := api.requireScope(scopeFamily[c.getType()] + ":" + permission); apiErr != nil {
			return nil, apiErr
		}
		return serve(api, c, args)
	}
}

func (api *webAPI) getChannelInfo(c *conversation, _ arguments) (any, *apiError) {
	return object{"ok": true, "channel": object{
		"id": c.ID, "name": cmp.Or(c.Name, strings.ToLower(c.ID)), "is_channel": c.directUser == "", "is_im": c.directUser != "",
		"is_private": c.Private, "is_archived": c.Archived, "is_member": c.isMember[api.options.BotUser],
		"is_shared": c.Shared || c.OrgShared, "is_ext_shared": c.Shared, "is_pending_ext_shared": c.Invited, "is_org_shared": c.OrgShared,
	}}, nil
}

func (api *webAPI) listChannelMembers(c *conversation, args arguments) (any, *apiError) {
	members, cursor, apiErr := api.paginateIDs(c.members, args)
	return object{"ok": true, "members": members, "response_metadata": object{"next_cursor": cursor}}, apiErr
}

func (api *webAPI) openDirect(args arguments) (any, *apiError) {
	if api.users[args.Get("users")] == nil {
		return nil, newAPIError("user_not_found")
	}
	return object{"ok": true, "channel": object{"id": api.findOrCreateDirect(args.Get("users")).ID}}, nil
}

func (api *webAPI) getUserInfo(args arguments) (any, *apiError) {
	user := api.users[args.Get("user")]
	if user == nil {
		return nil, newAPIError("user_not_found")
	}
	return object{"ok": true, "user": user.buildPayload(api.hasScope("users:read.email"))}, nil
}

// listUsers omits the users of other workspaces, even if they share a channel.
func (api *webAPI) listUsers(args arguments) (any, *apiError) {
	ids, cursor, apiErr := api.paginateIDs(api.userOrder, args)
	users := []object{}
	for _, id := range ids {
		if user := api.users[id]; user.Team == "" || slices.Contains(user.GridTeams, TeamID) {
			users = append(users, user.buildPayload(api.hasScope("users:read.email")))
		}
	}
	return object{"ok": true, "members": users, "response_metadata": object{"next_cursor": cursor}}, apiErr
}

func (api *webAPI) getPageSize(args arguments) int {
	size, _ := strconv.Atoi(args.Get("limit"))
	return min(cmp.Or(max(size, 0), 100), cmp.Or(api.options.PageSize, 1000))
}

func readCursor(args arguments, length int) (int, *apiError) {
	index, err := strconv.Atoi(strings.TrimPrefix(cmp.Or(args.Get("cursor"), "0"), "next:"))
	if err != nil || index < 0 || index > length {
		return 0, newAPIError("invalid_cursor")
	}
	return index, nil
}

func formatCursor(index int) string { return "next:" + strconv.Itoa(index) }

func (api *webAPI) paginateIDs(ids []string, args arguments) ([]string, string, *apiError) {
	from, apiErr := readCursor(args, len(ids))
	to := min(from+api.getPageSize(args), len(ids))
	return ids[from:to], fakeserver.SelectValue(to < len(ids), formatCursor(to), ""), apiErr
}

// listHistory pages through the top level, newest first.
func (api *webAPI) listHistory(c *conversation, args arguments) (any, *apiError) {
	inRange, apiErr := filterByTimeRange(c.topLevel, args)
	if apiErr != nil {
		return nil, apiErr
	}
	to := len(inRange)
	if args.Get("cursor") != "" {
		if to, apiErr = readCursor(args, len(inRange)); apiErr != nil {
			return nil, apiErr
		}
	}
	from := max(to-api.getPageSize(args), 0)
	page := slices.Clone(inRange[from:to])
	slices.Reverse(page)
	return buildMessagePage(page, fakeserver.SelectValue(from > 0, formatCursor(from), ""), args), nil
}

// listReplies pages through a thread, oldest first. Every page starts with the root, whatever its age.
func (api *webAPI) listReplies(c *conversation, args arguments) (any, *apiError) {
	root := c.byTS[args.Get("ts")]
	if root == nil {
		return nil, newAPIError("thread_not_found")
	}
	inRange, apiErr := filterByTimeRange(root.replies, args)
	if apiErr != nil {
		return nil, apiErr
	}
	from, apiErr := readCursor(args, len(inRange))
	to := min(from+api.getPageSize(args), len(inRange))
	page := append([]*Message{root}, inRange[from:to]...)
	return buildMessagePage(page, fakeserver.SelectValue(to < len(inRange), formatCursor(to), ""), args), apiErr
}

func buildMessagePage(page []*Message, cursor string, args arguments) object {
	messages := make([]Message, 0, len(page))
	for _, stored := range page {
		m := *stored
		if m.Metadata != nil && !isTrue(args.Get("include_all_metadata")) {
			m.Metadata = &Metadata{EventType: m.Metadata.EventType}
		}
		if !m.deleted {
			messages = append(messages, m)
		}
	}
	return object{"ok": true, "messages": messages, "has_more": cursor != "", "response_metadata": object{"next_cursor": cursor}}
}

// filterByTimeRange returns the messages between the arguments oldest and latest.
func filterByTimeRange(messages []*Message, args arguments) ([]*Message, *apiError) {
	oldest, latest := parseMicros(cmp.Or(args.Get("oldest"), "0")), int64(math.MaxInt64-1)
	if args.Get("latest") != "" {
		latest = parseMicros(args.Get("latest"))
	}
	switch {
	case oldest < 0:
		return nil, newAPIError("invalid_ts_oldest")
	case latest < 0:
		return nil, newAPIError("invalid_ts_latest")
	case isTrue(args.Get("inclusive")):
		oldest, latest = oldest-1, latest+1
	}
	findIndex := func(micros int64) int {
		i, _ := slices.BinarySearchFunc(messages, micros, func(m *Message, micros int64) int { return cmp.Compare(parseMicros(m.TS), micros) })
		return i
	}
	from := findIndex(oldest + 1)
	return messages[from:max(from, findIndex(latest))], nil
}

// parseMicros returns ts in microseconds, or -1 if it is invalid.
func parseMicros(ts string) int64 {
	seconds, fraction, _ := strings.Cut(ts, ".")
	value, err := strconv.ParseUint(seconds+(fraction + "000000")[:6], 10, 62)
	if err != nil || len(fraction) > 6 {
		return -1
	}
	return int64(value)
}

func compareTS(a, b string) int { return cmp.Compare(parseMicros(a), parseMicros(b)) }
