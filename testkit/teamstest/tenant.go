package teamstest

import (
	"cmp"
	"container/list"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// ChannelKind is a channel's membership type.
type ChannelKind string

// The kinds of channel.
const (
	Standard ChannelKind = "standard"
	Private  ChannelKind = "private"
	Shared   ChannelKind = "shared"
)

const timestampResolution = 100 * time.Nanosecond

const otherTenantID = "99999999-9999-4999-8999-999999999999"

// Profile is a roster entry.
type Profile struct {
	// ID is the "29:" id. The methods of [Server] identify a user by ObjectID, or by ID for an anonymous user, who
	// has no ObjectID.
	ID                string `json:"id"`
	ObjectID          string `json:"aadObjectId,omitempty"`
	Name              string `json:"name"`
	Email             string `json:"email,omitempty"`
	UserPrincipalName string `json:"userPrincipalName,omitempty"`
	TenantID          string `json:"tenantId,omitempty"`
	UserRole          string `json:"userRole,omitempty"`
}

type user struct {
	Profile
	key  string
	chat *channel
	// teamCount is the number of teams that the user is in. installed is set once they have sent a 1:1 message.
	teamCount     int
	installed     bool
	blocked       bool
	isDeactivated bool
}

type team struct {
	id, groupID        string
	private            bool
	members            map[string]*user
	channels           []*channel
	revokedPermissions map[string]bool
	botRemoved         bool
	graphReads         []time.Time
}

// channel is a team's channel, or with no team, the 1:1 chat of its owner.
type channel struct {
	id, name string
	kind     ChannelKind
	team     *team
	owner    *user
	// members is the team's own map in a standard channel.
	members  map[string]*user
	messages map[string]*message
	// threads lists the root messages, most recently modified first.
	threads list.List
	faults  []surfacetest.Fault
	// sends, memberReads and graphReads are the times of the latest calls that count against a rate limit.
	sends, memberReads, graphReads []time.Time
}

type message struct {
	id                    string
	createdAt, modifiedAt time.Time
	// payload is the activity that the bot last sent for this message.
	payload        []byte
	hasBotReaction bool
	// from is nil for the bot; to is set on a targeted message.
	from, to      *user
	text          string
	mentionsBot   bool
	root          *message
	replies       []*message
	threadElement *list.Element
}

// AddUser implements [surfacetest.Platform]. An [identity.External] user belongs to another tenant.
func (s *Server) AddUser(name string, status identity.AccountStatus) string {
	s.mu.Lock()
	id := s.newGUID()
	s.mu.Unlock()
	address := name + "@acme.example"
	profile := Profile{ID: "29:1" + name + "-" + id[:8], ObjectID: id, Name: name, Email: address, UserPrincipalName: address, TenantID: TenantID, UserRole: "user"}
	switch status {
	case identity.Guest:
		profile.UserRole, profile.UserPrincipalName = "guest", name+"_partner.example#EXT#@acme.example"
	case identity.External:
		profile.TenantID = otherTenantID
	case identity.Bot:
		profile = Profile{ID: "28:" + id, Name: name}
	}
	return s.AddProfile(profile)
}

// AddProfile adds a user with profile, and returns the id that other methods accept.
func (s *Server) AddProfile(profile Profile) string {
	added := &user{Profile: profile, key: cmp.Or(profile.ObjectID, profile.ID)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users[added.key], s.users[profile.ID] = added, added
	return added.key
}

// AddChannel implements [surfacetest.Platform]. It creates a team that has the app, and returns the id of its
// first channel, which is also the team id.
func (s *Server) AddChannel(name string, private bool, members ...string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	owner := &team{groupID: s.newGUID(), private: private, members: map[string]*user{}, revokedPermissions: map[string]bool{}}
	owner.id = s.newChannel(owner, name, Standard, members).id
	s.teams[owner.id], s.teams[owner.groupID] = owner, owner
	return owner.id
}

// AddChannelTo adds a channel to a team, without an event. Its members join the team too, unless
// it is shared.
func (s *Server) AddChannelTo(teamID, name string, kind ChannelKind, members ...string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.newChannel(s.teams[teamID], name, kind, members).id
}

func (s *Server) newChannel(owner *team, name string, kind ChannelKind, members []string) *channel {
	created := &channel{
		id: "19:" + s.newGUID() + "@thread.tacv2", name: name, kind: kind, team: owner,
		members: owner.members, messages: map[string]*message{},
	}
	if kind != Standard {
		created.members = map[string]*user{}
	}
	for _, member := range members {
		created.addMember(s.users[member])
	}
	owner.channels = append(owner.channels, created)
	s.channels[created.id] = created
	return created
}

func (c *channel) addMember(member *user) {
	if c.kind != Shared && c.team.members[member.key] == nil {
		c.team.members[member.key] = member
		member.teamCount++
	}
	c.members[member.key] = member
}

func (c *channel) removeMember(member *user) {
	if c.kind == Standard && c.members[member.key] != nil {
		member.teamCount--
		for _, sibling := range c.team.channels {
			if sibling.kind == Private {
				delete(sibling.members, member.key)
			}
		}
	}
	delete(c.members, member.key)
}

func (c *channel) listSortedMembers() []*user {
	return slices.SortedFunc(maps.Values(c.members), func(left, right *user) int { return cmp.Compare(left.key, right.key) })
}

func (s *Server) getOrCreateChat(owner *user) *channel {
	if owner.chat == nil {
		owner.chat = &channel{id: "a:1" + s.newGUID(), owner: owner, members: map[string]*user{owner.key: owner}, messages: map[string]*message{}}
		s.chats[owner.chat.id] = owner.chat
	}
	return owner.chat
}

// storeMessage adds added to conversation. Its id is its time in Unix milliseconds, incremented until unique.
func (s *Server) storeMessage(conversation *channel, added *message) {
	added.createdAt = s.getPlatformTime()
	if !added.createdAt.After(s.lastCreatedAt) {
		// A fake clock does not advance between messages, but timestamps order a thread.
		added.createdAt = s.lastCreatedAt.Add(timestampResolution)
	}
	added.modifiedAt, s.lastCreatedAt = added.createdAt, added.createdAt
	s.lastID = max(s.lastID+1, added.createdAt.UnixMilli())
	added.id = strconv.FormatInt(s.lastID, 10)
	conversation.messages[added.id] = added
	switch {
	case conversation.team == nil || added.to != nil:
	case added.root == nil:
		added.threadElement = conversation.threads.PushFront(added)
	default:
		added.root.replies = append(added.root.replies, added)
		conversation.threads.MoveToFront(added.root.threadElement)
	}
}

// markModified updates the modification time of modified, which reorders its thread.
func (s *Server) markModified(conversation *channel, modified *message) {
	modified.modifiedAt = slices.MaxFunc([]time.Time{s.getPlatformTime(), s.lastCreatedAt}, time.Time.Compare)
	if root := cmp.Or(modified.root, modified); root.threadElement != nil {
		conversation.threads.MoveToFront(root.threadElement)
	}
}

func (c *channel) isVisibleTo(viewer *user) bool {
	if viewer == nil {
		return false
	}
	mayJoin := !viewer.isDeactivated && c.kind == Standard && !c.team.private && viewer.UserRole == "user" && viewer.TenantID == TenantID
	return mayJoin || c.members[viewer.key] != nil
}

func (s *Server) canView(userID, channelID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	conversation := s.channels[channelID]
	return conversation != nil && conversation.isVisibleTo(s.users[userID])
}

// updateChannel calls edit with s.mu held.
func (s *Server) updateChannel(channelID string, edit func(*channel)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	conversation := s.channels[channelID]
	if conversation == nil {
		return fmt.Errorf("unknown channelID %q", channelID)
	}
	edit(conversation)
	return nil
}

// RevokePermission revokes the app's resource-specific permission in the team of channelID.
func (s *Server) RevokePermission(channelID, permission string) error {
	return s.updateChannel(channelID, func(conversation *channel) { conversation.team.revokedPermissions[permission] = true })
}

// RemoveBot removes the app from a channel's team, without an event.
func (s *Server) RemoveBot(channelID string) error {
	return s.updateChannel(channelID, func(conversation *channel) { conversation.team.botRemoved = true })
}

// DeleteThread deletes a thread's first message, after which nothing can be posted in it.
func (s *Server) DeleteThread(channelID, thread string) error {
	return s.updateChannel(channelID, func(conversation *channel) {
		if root := conversation.messages[thread]; root != nil && root.threadElement != nil {
			conversation.threads.Remove(root.threadElement)
			delete(conversation.messages, thread)
		}
	})
}

// FailNextPost implements [surfacetest.Platform].
func (s *Server) FailNextPost(channelID string, fault surfacetest.Fault) error {
	return s.updateChannel(channelID, func(conversation *channel) { conversation.faults = append(conversation.faults, fault) })
}

// CloseDirectMessages implements [surfacetest.Platform]: the user blocks the bot.
func (s *Server) CloseDirectMessages(userID string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users[userID] == nil {
		return fmt.Errorf("unknown userID %q", userID)
	}
	s.users[userID].blocked = true
	return nil
}

// AddFile stores content as a file of a 1:1 chat, and returns its pre-authenticated download URL.
func (s *Server) AddFile(content []byte) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	id := s.newGUID()
	s.files[id] = content
	return s.URL + "/files/" + id + "?tempauth=granted"
}
