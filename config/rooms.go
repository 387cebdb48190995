package config

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

var agentHandlePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`)

// channelUsage is the first room and line that list a channel.
type channelUsage struct {
	room string
	line int
}

func (b *builder) buildRooms(entries orderedMap[roomEntry], teamKey scalar) {
	if len(entries) == 0 {
		b.reportError(1, "there are no rooms", "add `rooms:`, at the start of its line, with at least one room below it")
	}
	b.Policy.Rooms = make(map[string]identity.Access, len(entries))
	b.Rooms = make([]Room, 0, len(entries))
	channelUsages := map[chat.SurfaceKey]channelUsage{}
	hasReportedMissingKey := false
	for _, entry := range entries {
		name, raw := entry.key.toLower(), entry.value
		if !isName(name, "._-") {
			b.rejectValue(entry.key, entry.key.String()+" is not a valid room name", "use up to 64 letters, digits, dots, - and _, with no spaces")
		}
		if !raw.JaibberKey.isSet() && !teamKey.isSet() && !hasReportedMissingKey {
			hasReportedMissingKey = true
			b.reportError(cmp.Or(teamKey.line, entry.key.line), fmt.Sprintf("room %s has no Jaibber key", entry.key),
				"add `key: ${JAIBBER_API_KEY}` under `jaibber:`; `roomgate init` can register one, and `roomgate sandbox` prints one to try")
		}
		b.Policy.Rooms[name] = b.buildAccess(entry.key, raw)
		b.Rooms = append(b.Rooms, Room{
			Name:     name,
			Agents:   b.buildAgents(entry.key, raw.Agents),
			Surfaces: b.buildSurfaces(entry.key, raw.Channels, channelUsages),
			Key:      cmp.Or(b.parseSecret(raw.JaibberKey, "jaibber_key"), teamKey.value),
			HireKey:  b.parseSecret(raw.HireKey, "hire_key"),
		})
	}
	b.checkHireKeys(entries, teamKey)
}

// checkHireKeys requires each hire_key to be unique, because Jaibber adds a hire to the existing thread
// between the two agents.
func (b *builder) checkHireKeys(entries orderedMap[roomEntry], teamKey scalar) {
	lines := map[string]int{teamKey.value: teamKey.line}
	for _, entry := range entries {
		lines[entry.value.JaibberKey.value] = entry.value.JaibberKey.line
	}
	for _, entry := range entries {
		key := entry.value.HireKey
		if line, used := lines[key.value]; used && key.isSet() {
			b.rejectValue(key, fmt.Sprintf("the hire_key of room %s is also the key on line %d", entry.key, line),
				"register another agent for it: Jaibber could otherwise add a hire to a thread that contains other work")
		}
		lines[key.value] = key.line
	}
}

func (b *builder) parseRole(raw scalar) identity.Role {
	var role identity.Role
	if name := b.parseChoice(raw, "a role", "viewer", "editor", "owner"); name != "" {
		_ = role.UnmarshalText([]byte(name))
	}
	return role
}

func (b *builder) buildAccess(name scalar, raw roomEntry) identity.Access {
	var access identity.Access
	visibility := b.parseChoice(raw.Visibility, "a visibility", "private", "team")
	private := visibility == "private" || !raw.Visibility.isSet()
	switch {
	case visibility == "team":
		access.TeamRole = cmp.Or(b.parseRole(raw.TeamRole), identity.Editor)
	case private && raw.TeamRole.isSet():
		b.rejectValue(raw.TeamRole, fmt.Sprintf("room %s is private, so its team_role has no effect", name), "add `visibility: team` to open it to everyone, or remove team_role")
	case private && len(raw.Members) == 0 && !raw.MembersFrom.isSet():
		b.rejectValue(name, fmt.Sprintf("room %s is private and has no members", name), "add `members`, or `members_from` with a private channel, or `visibility: team`")
	}
	if len(raw.Members) > 0 {
		access.Members = make(map[string]identity.Role, len(raw.Members))
	}
	for _, member := range raw.Members {
		key := normalizePersonKey(member.key.value)
		if _, listed := b.Policy.People[key]; !listed {
			b.rejectValue(member.key, fmt.Sprintf("member %s is not under people", member.key), formatSuggestion(b.suggestKey(key, b.Policy.People), "add them there, with their accounts"))
		} else if _, isDuplicate := access.Members[key]; isDuplicate {
			b.rejectValue(member.key, member.key.String()+" is defined twice", "keep one")
		}
		if !member.value.isSet() {
			b.rejectValue(member.key, fmt.Sprintf("member %s has no role", member.key), "write `name: role`, with viewer, editor or owner")
		}
		access.Members[key] = b.parseRole(member.value)
	}
	if raw.MembersFrom.isSet() {
		if app, channel := b.parseChannel(raw.MembersFrom); app != nil && app.Kind.ParseChannel == nil {
			b.rejectValue(raw.MembersFrom, app.Name+" has no channels to take members from", "name a private channel, like slack:C0123ABCD")
		} else if app != nil {
			access.MembersFrom = string(chat.NewSurfaceKey(app.Name, channel))
		}
	}
	return access
}

func (b *builder) buildAgents(name scalar, raw []agentEntry) []agent.RoomAgent {
	if len(raw) == 0 {
		b.rejectValue(name, fmt.Sprintf("room %s has no agents", name), "add their Jaibber handles, as in `agents: [writer]`")
	}
	agents := make([]agent.RoomAgent, 0, len(raw))
	listed := map[string]bool{}
	for _, entry := range raw {
		handle := strings.TrimPrefix(entry.Handle.toLower(), "@")
		switch {
		case !entry.Handle.isSet():
			b.rejectValue(name, fmt.Sprintf("an agent of room %s has no handle", name), "write it like {handle: mail-reader, held: true}")
		case !agentHandlePattern.MatchString(handle) || strings.HasPrefix(handle, "jb_"):
			b.rejectValue(entry.Handle, entry.Handle.String()+" is not an agent's handle", "a handle is letters, digits, - and _; write several as [writer, reviewer]")
		case listed[handle]:
			b.rejectValue(entry.Handle, fmt.Sprintf("agent %s is listed twice in room %s", entry.Handle, name), "keep one")
		}
		listed[handle] = true
		agents = append(agents, agent.RoomAgent{
			Handle: handle, Held: entry.Held, ShareThreads: entry.ShareThreads, About: strings.Join(strings.Fields(entry.About.value), " "),
		})
	}
	return agents
}

func (b *builder) buildSurfaces(name scalar, channels []scalar, channelUsages map[chat.SurfaceKey]channelUsage) []chat.SurfaceKey {
	if channels == nil {
		b.rejectValue(name, fmt.Sprintf("room %s has no channels", name), "add `channels: [slack:C0123ABCD]`, or `channels: []` for a room that takes only direct messages")
	}
	keys := make([]chat.SurfaceKey, 0, len(channels))
	for _, raw := range channels {
		app, channel := b.parseChannel(raw)
		if app == nil {
			continue
		}
		if app.Kind.ParseChannel == nil {
			if channel != "" && !strings.EqualFold(channel, name.value) {
				b.rejectValue(raw, app.Name+" has no channels of its own", "write just "+app.Name)
			}
			channel = name.toLower()
		}
		key := chat.NewSurfaceKey(app.Name, channel)
		switch first, exists := channelUsages[key]; {
		case !exists:
			channelUsages[key] = channelUsage{name.toLower(), raw.line}
			keys = append(keys, key)
		case first.room != name.toLower():
			b.rejectValue(raw, fmt.Sprintf("channel %s is in two rooms, %q (line %d) and %s", key, first.room, first.line, name), "a channel belongs to one room: remove it from the other")
		}
	}
	return keys
}

// parseChannel parses "app:id", "app:link", "app" or a link. The app is nil if an error was reported.
func (b *builder) parseChannel(raw scalar) (*App, string) {
	name, rest, _ := strings.Cut(raw.value, ":")
	name, rest = strings.ToLower(trimSpace(name)), trimSpace(rest)
	app, known := b.apps[name]
	switch {
	case raw.isInvalid || known && app == nil:
		return nil, ""
	case !known && strings.HasPrefix(rest, "//"):
		return b.parseChannelLink(raw)
	case !known:
		b.rejectValue(raw, fmt.Sprintf("channel %s does not start with an app under surfaces", raw),
			formatSuggestion(b.suggestKey(name, b.apps), "add the app there, or write the channel's link, or app:id with "+formatAlternatives(listSortedKeys(b.apps))))
		return nil, ""
	case app.Kind.ParseChannel == nil:
		return app, rest
	case rest == "":
		b.rejectValue(raw, "a channel of "+name+" needs its id", "write "+name+":ID with no space, or paste the channel's link")
		return nil, ""
	}
	channel, err := app.Kind.ParseChannel(rest)
	if err != nil {
		b.rejectValue(raw, fmt.Sprintf("%s is not a channel of %s", raw, name), formatRedactedError(err, scalar{value: rest, isExpanded: raw.isExpanded}))
		return nil, ""
	}
	return app, channel
}

func (b *builder) parseChannelLink(link scalar) (found *App, channel string) {
	for _, app := range b.Apps {
		if app.Kind.ParseChannel == nil {
			continue
		}
		id, err := app.Kind.ParseChannel(link.value)
		if err != nil {
			continue
		}
		if found != nil {
			b.rejectValue(link, fmt.Sprintf("this link could be a channel of %s or of %s", found.Name, app.Name), "put the app before it, as in "+app.Name+":https://...")
			return nil, ""
		}
		found, channel = b.apps[app.Name], id
	}
	if found == nil {
		b.rejectValue(link, "no app under surfaces recognizes this link as a channel", "add the app, or copy the link of the channel itself, or write app:id")
	}
	return found, channel
}
