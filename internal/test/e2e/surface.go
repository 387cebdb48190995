package e2e

import (
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/testkit/surfacetest"
)

// Surface is one platform of a [Fixture], with the users and channels that the fixture added to it.
type Surface struct {
	Platform surfacetest.Platform
	// App is the platform's key in the config.
	App string
	// Users is keyed by name. UserIDs and Channels are in order of creation.
	Users    map[string]*surfacetest.User
	UserIDs  []string
	Channels []string
	t        T
}

// AddUser adds a full member to the platform, and leaves the config unchanged. The user's default
// channel is the surface's first.
func (s *Surface) AddUser(name string) *surfacetest.User {
	user := &surfacetest.User{T: s.t, Platform: s.Platform, ID: s.Platform.AddUser(name, identity.Member)}
	if len(s.Channels) > 0 {
		user.Channel = s.Channels[0]
	}
	s.Users[name], s.UserIDs = user, append(s.UserIDs, user.ID)
	return user
}

// addChannel adds a channel that contains every user, and returns its entry for a room's `channels`.
func (s *Surface) addChannel(name string, isPrivate bool) string {
	channel := s.Platform.AddChannel(name, isPrivate, s.UserIDs...)
	if s.Channels = append(s.Channels, channel); len(s.Channels) == 1 {
		for _, user := range s.Users {
			user.Channel = channel
		}
	}
	if s.Platform.GetKind().ParseChannel == nil {
		return s.App
	}
	return s.App + ":" + channel
}

// AddPerson adds a user to every platform, and lists entry with those accounts under `people:`.
func (f *Fixture) AddPerson(name string, entry Map) {
	for _, surface := range f.Surfaces {
		entry[surface.App] = surface.AddUser(name).ID
	}
	f.SetPerson(name, entry)
}

// AddRoom lists entry under `rooms:`, with the agent [AgentHandle] and a new channel on each of
// surfaces. The channels contain every user, and are private unless entry has `visibility: team`.
func (f *Fixture) AddRoom(name string, entry Map, surfaces ...*Surface) {
	var channels []string
	for _, surface := range surfaces {
		channels = append(channels, surface.addChannel(name, entry["visibility"] != "team"))
	}
	entry["agents"], entry["channels"] = []string{AgentHandle}, channels
	f.SetRoom(name, entry)
}

// WaitForMessage waits until the user with userID sees a message that contains text, and returns the first.
func WaitForMessage(t T, platform surfacetest.Platform, userID, text string) surfacetest.Message {
	t.Helper()
	return (&surfacetest.User{T: t, Platform: platform, ID: userID}).WaitForMessage(text)
}
