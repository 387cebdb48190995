package discordtest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// Role is a role of the server.
type Role struct {
	ID, Name    string
	Permissions int64
	// ManagedBy is the bot that the role belongs to, if any.
	ManagedBy string
}

// Member is a user and that user's guild membership.
type Member struct {
	ID, Name, Nick string
	Roles          []string
	Bot            bool
	// A Pending member has not passed membership screening. A Guest has access only to a voice channel.
	Pending, Guest bool
	ClosedDMs      bool
	// Left users are no longer in the server.
	Left bool
}

// ChannelType is Discord's number for a kind of channel.
type ChannelType int

// The kinds of channel.
const (
	Text          ChannelType = 0
	Direct        ChannelType = 1
	Voice         ChannelType = 2
	Announcement  ChannelType = 5
	PublicThread  ChannelType = 11
	PrivateThread ChannelType = 12
	Forum         ChannelType = 15
)

// Overwrite changes the permissions of a role or a member in one channel.
type Overwrite struct {
	ID          string
	Member      bool
	Allow, Deny int64
}

// Channel is a channel or a thread.
type Channel struct {
	ID, Name   string
	Type       ChannelType
	Overwrites []Overwrite
	// The remaining fields apply to threads. Only a private thread has Members.
	Parent           string
	Archived, Locked bool
	Members          []string
}

type channel struct {
	Channel
	recipient   string
	messages    []*Message
	archivedAt  time.Time
	typingCount int
}

func (c *channel) isThread() bool { return c.Type == PublicThread || c.Type == PrivateThread }

// PutRole creates a role, or replaces the one with its id, and returns the id.
func (s *Server) PutRole(role Role) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	role.ID = cmp.Or(role.ID, s.newID())
	event := fakeserver.SelectValue(s.roles[role.ID] != nil, "GUILD_ROLE_UPDATE", "GUILD_ROLE_CREATE")
	s.roles[role.ID] = &role
	s.gateway.dispatchJSON(intentGuilds, event, object{"guild_id": s.Guild, "role": buildRoleBody(&role)})
	return role.ID
}

// DeleteRole deletes a role. As on Discord, no member events are sent.
func (s *Server) DeleteRole(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.roles, id)
	for _, member := range s.users {
		member.Roles = slices.DeleteFunc(slices.Clone(member.Roles), func(role string) bool { return role == id })
	}
	s.gateway.dispatchJSON(intentGuilds, "GUILD_ROLE_DELETE", object{"guild_id": s.Guild, "role_id": id})
}

// SetOwner transfers ownership of the guild to member id.
func (s *Server) SetOwner(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.owner = id
	s.gateway.dispatchJSON(intentGuilds, "GUILD_UPDATE", s.buildGuildBody())
}

// PutMember adds a user, or replaces the one with their id, and returns the id.
func (s *Server) PutMember(member Member) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	member.ID = cmp.Or(member.ID, s.newID())
	wasMember := s.findMember(member.ID) != nil
	s.users[member.ID], s.api.memberOrder = &member, nil
	switch {
	case !member.Left:
		body := buildMemberBody(&member)
		body.GuildID = s.Guild
		s.gateway.dispatchJSON(IntentMembers, fakeserver.SelectValue(wasMember, "GUILD_MEMBER_UPDATE", "GUILD_MEMBER_ADD"), body)
	case wasMember:
		s.gateway.dispatchJSON(IntentMembers, "GUILD_MEMBER_REMOVE", object{"guild_id": s.Guild, "user": buildUserBody(&member)})
	}
	return member.ID
}

// ChangeMember edits a user.
func (s *Server) ChangeMember(id string, change func(*Member)) {
	s.mu.Lock()
	member := *s.users[id]
	s.mu.Unlock()
	member.Roles = slices.Clone(member.Roles)
	change(&member)
	s.PutMember(member)
}

// PutChannel creates a channel or thread, or replaces the one with settings.ID, and returns the ID. A
// thread that was started on a message has that message's ID.
func (s *Server) PutChannel(settings Channel) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.putChannel(settings).ID
}

func (s *Server) putChannel(settings Channel) *channel {
	settings.ID = cmp.Or(settings.ID, s.newID())
	c, existed := s.channels[settings.ID]
	if !existed {
		c = &channel{}
		s.channels[settings.ID] = c
	}
	if !existed || c.Archived != settings.Archived {
		c.archivedAt = s.getTime()
	}
	hasMemberChange := existed && !slices.Equal(c.Members, settings.Members)
	removedIDs := slices.DeleteFunc(slices.Clone(c.Members), func(id string) bool { return slices.Contains(settings.Members, id) })
	c.Channel = settings
	switch {
	case !c.isThread():
		s.gateway.dispatchJSON(intentGuilds, fakeserver.SelectValue(existed, "CHANNEL_UPDATE", "CHANNEL_CREATE"), s.buildChannelBody(c))
	case !s.hasPermissions(s.Bot, c, ViewChannel):
	case hasMemberChange:
		body := object{"id": c.ID, "guild_id": s.Guild, "member_count": len(c.Members)}
		if len(removedIDs) > 0 {
			body["removed_member_ids"] = removedIDs
		}
		s.gateway.dispatchJSON(IntentMembers, "THREAD_MEMBERS_UPDATE", body)
	default:
		s.gateway.dispatchJSON(intentGuilds, fakeserver.SelectValue(existed, "THREAD_UPDATE", "THREAD_CREATE"), s.buildChannelBody(c))
	}
	return c
}

// ChangeChannel edits a channel or thread.
func (s *Server) ChangeChannel(id string, change func(*Channel)) {
	settings, _ := s.GetChannel(id)
	change(&settings)
	s.PutChannel(settings)
}

// GetChannel returns a copy of a channel's or thread's settings.
func (s *Server) GetChannel(id string) (settings Channel, exists bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, exists := s.channels[id]
	if exists {
		settings = c.Channel
		settings.Overwrites, settings.Members = slices.Clone(c.Overwrites), slices.Clone(c.Members)
	}
	return settings, exists
}

// DeleteChannel deletes a thread, or a channel with its threads.
func (s *Server) DeleteChannel(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.channels[id]
	s.gateway.dispatchJSON(intentGuilds, fakeserver.SelectValue(c.isThread(), "THREAD_DELETE", "CHANNEL_DELETE"), s.buildChannelBody(c))
	maps.DeleteFunc(s.channels, func(_ string, other *channel) bool { return other == c || other.Parent == id })
}

// BuildPrivateOverwrites returns the overwrites of a channel that only the bot and members can view.
func (s *Server) BuildPrivateOverwrites(members ...string) []Overwrite {
	overwrites := []Overwrite{{ID: s.Guild, Deny: ViewChannel}, {ID: s.BotRole, Allow: ViewChannel}}
	for _, id := range members {
		overwrites = append(overwrites, Overwrite{ID: id, Member: true, Allow: ViewChannel})
	}
	return overwrites
}

// CanView reports whether a user can see a channel, thread or direct conversation.
func (s *Server) CanView(user, channel string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.channels[channel] != nil && s.hasPermissions(user, s.channels[channel], ViewChannel)
}

func (s *Server) findMember(id string) *Member {
	if member := s.users[id]; member != nil && !member.Left {
		return member
	}
	return nil
}

// hasPermissions reports whether user has all of the required permissions in c.
func (s *Server) hasPermissions(user string, c *channel, required int64) bool {
	if c.Type == Direct {
		return user == s.Bot || user == c.recipient
	}
	if c.isThread() {
		if c.Type == PrivateThread && !slices.Contains(c.Members, user) {
			required |= ManageThreads
		}
		c = s.channels[c.Parent]
	}
	member := s.findMember(user)
	if member == nil {
		return false
	}
	granted := s.roles[s.Guild].Permissions
	for _, id := range member.Roles {
		granted |= s.roles[id].Permissions
	}
	if user == s.owner || granted&Administrator != 0 {
		return true
	}
	var layers [3]Overwrite // @everyone, the member's roles, the member
	for _, overwrite := range c.Overwrites {
		layer := slices.Index([]bool{
			overwrite.ID == s.Guild,
			!overwrite.Member && slices.Contains(member.Roles, overwrite.ID),
			overwrite.Member && overwrite.ID == user,
		}, true)
		if layer >= 0 {
			layers[layer].Allow |= overwrite.Allow
			layers[layer].Deny |= overwrite.Deny
		}
	}
	for _, layer := range layers {
		granted = granted&^layer.Deny | layer.Allow
	}
	required |= ViewChannel
	return granted&required == required
}

type object = map[string]any

type userBody struct {
	ID         string `json:"id"`
	Username   string `json:"username"`
	GlobalName string `json:"global_name"`
	Bot        bool   `json:"bot,omitempty"`
}

func buildUserBody(member *Member) *userBody {
	return &userBody{ID: member.ID, Username: strings.ToLower(member.Name), GlobalName: member.Name, Bot: member.Bot}
}

type memberBody struct {
	GuildID string    `json:"guild_id,omitempty"`
	User    *userBody `json:"user,omitempty"`
	Nick    *string   `json:"nick"`
	Roles   []string  `json:"roles"`
	Pending bool      `json:"pending"`
	Flags   int       `json:"flags"`
}

func buildMemberBody(member *Member) *memberBody {
	body := &memberBody{User: buildUserBody(member), Roles: append([]string{}, member.Roles...), Pending: member.Pending}
	if member.Nick != "" {
		body.Nick = &member.Nick
	}
	if member.Guest {
		body.Flags = 1 << 4
	}
	return body
}

func buildRoleBody(role *Role) object {
	body := object{"id": role.ID, "name": role.Name, "permissions": strconv.FormatInt(role.Permissions, 10), "managed": role.ManagedBy != ""}
	if role.ManagedBy != "" {
		body["tags"] = object{"bot_id": role.ManagedBy}
	}
	return body
}

func (s *Server) buildGuildBody() object {
	roles := []object{}
	for _, role := range s.roles {
		roles = append(roles, buildRoleBody(role))
	}
	return object{"id": s.Guild, "name": "Acme", "owner_id": s.owner, "roles": roles}
}

type channelBody struct {
	ID            string      `json:"id"`
	Type          ChannelType `json:"type"`
	GuildID       string      `json:"guild_id,omitempty"`
	Name          string      `json:"name,omitempty"`
	ParentID      string      `json:"parent_id,omitempty"`
	Flags         int         `json:"flags"`
	LastMessageID *string     `json:"last_message_id"`
	Overwrites    []object    `json:"permission_overwrites,omitempty"`
	Thread        *threadBody `json:"thread_metadata,omitempty"`
}

type threadBody struct {
	Archived   bool      `json:"archived"`
	Locked     bool      `json:"locked"`
	ArchivedAt time.Time `json:"archive_timestamp"`
}

func (s *Server) buildChannelBody(c *channel) channelBody {
	body := channelBody{ID: c.ID, Type: c.Type, Name: c.Name, ParentID: c.Parent}
	if len(c.messages) > 0 {
		body.LastMessageID = &c.messages[len(c.messages)-1].ID
	}
	if c.Type == Direct {
		return body
	}
	body.GuildID = s.Guild
	overwrites := c.Overwrites
	if c.isThread() {
		body.Thread = &threadBody{Archived: c.Archived, Locked: c.Locked, ArchivedAt: c.archivedAt.UTC()}
	} else if !s.hasPermissions(s.Bot, c, ViewChannel) {
		body.Name, body.Flags, overwrites = "___hidden___", 1<<17, []Overwrite{{ID: s.Guild, Deny: ViewChannel}}
	}
	for _, overwrite := range overwrites {
		body.Overwrites = append(body.Overwrites, object{
			"id": overwrite.ID, "type": fakeserver.SelectValue(overwrite.Member, 1, 0),
			"allow": strconv.FormatInt(overwrite.Allow, 10), "deny": strconv.FormatInt(overwrite.Deny, 10),
		})
	}
	return body
}

// listVisibleChannels returns the channels and threads that match isIncluded and that the bot can
// view.
func (s *Server) listVisibleChannels(isIncluded func(*channel) bool) []channelBody {
	bodies := []channelBody{}
	for _, c := range s.channels {
		if c.Type != Direct && isIncluded(c) && s.hasPermissions(s.Bot, c, ViewChannel) {
			bodies = append(bodies, s.buildChannelBody(c))
		}
	}
	return bodies
}

func isActiveThread(c *channel) bool { return c.isThread() && !c.Archived }
