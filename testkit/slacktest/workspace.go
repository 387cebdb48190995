package slacktest

import (
	"cmp"
	"slices"

	"github.com/roomgate/roomgate/testkit/internal/fakeserver"
)

// User is an account. With only an ID it is a full member.
type User struct {
	ID, Name, Email string
	// Team is the user's workspace, if it is not [TeamID]. Slack does not set is_stranger for such a user.
	Team string
	// GridTeams lists the user's workspaces in the Enterprise Grid [EnterpriseID].
	GridTeams                               []string
	Guest, SingleChannelGuest, Bot, Deleted bool
	UnconfirmedEmail                        bool
	// NoDirectMessages makes every direct message to the user fail.
	NoDirectMessages bool
}

// Channel is a channel's settings.
type Channel struct {
	ID, Name          string
	Private, Archived bool
	// Shared means that another organisation is in the channel, and Invited that one has been invited.
	Shared, Invited bool
	// OrgShared opens the channel to other workspaces of the Grid.
	OrgShared bool
}

type conversation struct {
	Channel
	// directUser is set for a direct conversation.
	directUser string
	members    []string
	isMember   map[string]bool
	// topLevel holds the top level and broadcast replies, oldest first.
	topLevel   []*Message
	byTS       map[string]*Message
	messages   []*Message
	ephemerals []*Message
}

type object = map[string]any

func newConversation(channel Channel) *conversation {
	return &conversation{Channel: channel, isMember: map[string]bool{}, byTS: map[string]*Message{}}
}

func (c *conversation) addMember(user string) bool {
	if c.isMember[user] {
		return false
	}
	c.isMember[user] = true
	c.members = append(c.members, user)
	return true
}

// getType is the channel_type of a message, and decides which scopes apply.
func (c *conversation) getType() string {
	switch {
	case c.directUser != "":
		return "im"
	case c.Private:
		return "group"
	}
	return "channel"
}

// PutUser adds a user, or changes one and sends user_change.
func (s *Server) PutUser(user User) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, known := s.users[user.ID]
	s.users[user.ID] = &user
	if known {
		s.delivery.emitEvent(object{"type": "user_change", "user": user.buildPayload(true)})
		return
	}
	s.userOrder = append(s.userOrder, user.ID)
}

// GetUser returns a copy of the user with id.
func (s *Server) GetUser(id string) User {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *s.mustGetUser(id)
}

// CreateChannel adds a channel with the bot and these members in it. It sends no event.
func (s *Server) CreateChannel(channel Channel, members ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := newConversation(channel)
	s.channels[channel.ID] = c
	c.addMember(s.options.BotUser)
	for _, member := range members {
		c.addMember(s.mustGetUser(member).ID)
	}
}

// ChangeChannel applies change and sends the corresponding events. Slack has no event for Invited.
func (s *Server) ChangeChannel(id string, change func(*Channel)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustGetChannel(id)
	before := c.Channel
	change(&c.Channel)
	if c.Private != before.Private {
		s.publishMessage(c, &Message{User: "USLACKBOT", Subtype: "channel_convert_to_" + fakeserver.SelectValue(c.Private, "private", "public")})
	}
	if c.Shared != before.Shared {
		s.delivery.emitEvent(object{"type": fakeserver.SelectValue(c.Shared, "channel_shared", "channel_unshared"), "channel": id})
	}
	if c.Archived != before.Archived {
		s.delivery.emitEvent(object{"type": c.getType() + fakeserver.SelectValue(c.Archived, "_archive", "_unarchive"), "channel": id})
	}
}

// JoinChannel adds a user, who may be the bot, to a channel.
func (s *Server) JoinChannel(channel, user string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.mustGetChannel(channel); c.addMember(s.mustGetUser(user).ID) {
		s.emitMembership("member_joined_channel", c, user)
		s.publishMessage(c, &Message{User: user, Subtype: "channel_join", Text: "<@" + user + "> has joined the channel"})
	}
}

// LeaveChannel removes a user, who may be the bot, from a channel.
func (s *Server) LeaveChannel(channel, user string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.mustGetChannel(channel)
	delete(c.isMember, user)
	c.members = slices.DeleteFunc(c.members, func(member string) bool { return member == user })
	if user == s.options.BotUser {
		s.delivery.emitEvent(object{"type": c.getType() + "_left", "channel": channel})
	}
	s.emitMembership("member_left_channel", c, user)
}

func (s *Server) emitMembership(kind string, c *conversation, user string) {
	if c.isMember[s.options.BotUser] {
		s.delivery.emitEvent(object{"type": kind, "user": user, "channel": c.ID, "channel_type": fakeserver.SelectValue(c.Private, "G", "C"), "team": TeamID})
	}
}

// UninstallApp revokes both tokens.
func (s *Server) UninstallApp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.api.isRevoked = true
	s.delivery.emitEvent(object{"type": "app_uninstalled"})
}

// GetDirectChannel returns the id of a user's direct conversation with the bot.
func (s *Server) GetDirectChannel(user string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.findOrCreateDirect(s.mustGetUser(user).ID).ID
}

func (s *Server) findOrCreateDirect(user string) *conversation {
	c := s.directChannels[user]
	if c == nil {
		c = newConversation(Channel{ID: s.newID("D"), Private: true})
		c.directUser = user
		c.addMember(user)
		c.addMember(s.options.BotUser)
		s.directChannels[user], s.channels[c.ID] = c, c
	}
	return c
}

func (s *Server) mustGetUser(id string) *User {
	if s.users[id] == nil {
		panic("slacktest: no user " + id)
	}
	return s.users[id]
}

func (s *Server) mustGetChannel(id string) *conversation {
	if s.channels[id] == nil {
		panic("slacktest: no channel " + id)
	}
	return s.channels[id]
}

func (u *User) buildPayload(withEmail bool) object {
	name := cmp.Or(u.Name, u.ID)
	profile := object{"real_name": name, "display_name": ""}
	if withEmail && u.Email != "" {
		profile["email"] = u.Email
	}
	payload := object{
		"id": u.ID, "team_id": cmp.Or(u.Team, TeamID), "name": u.ID, "real_name": name, "profile": profile,
		"deleted": u.Deleted, "is_bot": u.Bot,
		"is_restricted": u.Guest || u.SingleChannelGuest, "is_ultra_restricted": u.SingleChannelGuest,
	}
	if !u.UnconfirmedEmail {
		payload["is_email_confirmed"] = true
	}
	if u.GridTeams != nil {
		payload["enterprise_user"] = object{"id": u.ID, "enterprise_id": EnterpriseID, "teams": u.GridTeams}
	}
	return payload
}
