package teams

import (
	"context"
	"strings"
	"time"

	"github.com/infracloudio/msbotbuilder-go/schema"
	"golang.org/x/sync/errgroup"
)

// profileRefreshTimeout leaves most of pressTimeout for the commit.
const profileRefreshTimeout = time.Second

func (a *app) recordEvent(ctx context.Context, event *activity) error {
	if event.Type != schema.ConversationUpdate && event.Type != schema.InstallationUpdate {
		return nil
	}
	return a.signalGap(a.applyMembershipEvent(ctx, event))
}

// applyMembershipEvent revokes the access of removed members. Any other change to a team only triggers an
// audience check, because Teams repeats some events and omits others.
func (a *app) applyMembershipEvent(ctx context.Context, event *activity) error {
	if err := a.storeConversationReference(ctx, event); err != nil {
		return err
	}
	if event.isPersonal() || event.Conversation.ConversationType == "groupChat" {
		return nil
	}
	data := event.ChannelData.value
	channels := []string{data.Channel.ID}
	if data.Channel.ID == "" || !strings.HasPrefix(data.EventType, "channel") {
		if data.Team.ID == "" || event.Type == schema.InstallationUpdate {
			// A new team may contain channels whose team was unknown.
			return a.env.Engine.RecheckAudience(ctx, a.env.Name, "")
		}
		var err error
		if channels, err = a.references.listTeamChannels(ctx, data.Team.ID); err != nil {
			return err
		}
	}
	removedUsers, err := a.references.markMembersRemoved(ctx, event)
	if err != nil {
		return err
	}
	var group errgroup.Group
	for _, channel := range channels {
		if len(removedUsers) == 0 || !a.env.Engine.IsChannelServed(a.env.Name, channel) {
			group.Go(func() error { return a.env.Engine.RecheckAudience(ctx, a.env.Name, channel) })
			continue
		}
		for _, user := range removedUsers {
			group.Go(func() error { return a.env.Engine.RemoveMember(ctx, a.env.Name, channel, user) })
		}
	}
	return group.Wait()
}

// listTeamChannels returns the stored channels of teamID. A channel's team is stored before its
// roster is read, so a channel that is missing has granted no access.
func (r *referenceStore) listTeamChannels(ctx context.Context, teamID string) (channels []string, err error) {
	channelTeams, err := r.channelTeams.listValues(ctx)
	if err != nil {
		return nil, err
	}
	teams, err := r.teams.listValues(ctx)
	groupID := teams[teamID].GroupID
	for channel, id := range channelTeams {
		// A private channel that the Connector describes as a team has its parent's group id.
		if id == teamID || groupID != "" && teams[id].GroupID == groupID {
			channels = append(channels, channel)
		}
	}
	return channels, err
}

// markMembersRemoved updates the contacts of event.MembersRemoved, and returns their object ids.
func (r *referenceStore) markMembersRemoved(ctx context.Context, event *activity) (users []string, err error) {
	for _, removed := range event.MembersRemoved {
		user, err := r.resolveObjectID(ctx, removed)
		if err != nil {
			return nil, err
		}
		if user == "" {
			continue
		}
		users = append(users, user)
		err = r.updateContact(ctx, user, func(stored *contact) {
			stored.RosterID, stored.IsRemoved = event.ChannelData.value.Team.ID, true
		})
		if err != nil {
			return nil, err
		}
	}
	return users, nil
}

// refreshProfile replaces the engine's cached profile of user, who was dropped from a roster and has
// now sent an activity, which shows that the account is active. After a failure the cache expires.
func (a *app) refreshProfile(ctx context.Context, user string) {
	ctx, cancel := context.WithTimeout(ctx, profileRefreshTimeout)
	defer cancel()
	profile, err := a.GetProfile(ctx, user)
	if err == nil {
		err = a.env.Engine.UpdateProfile(ctx, profile)
	}
	if err != nil {
		a.env.Log.Warn("cannot refresh the profile of a sender who left a team", "error", err)
	}
}
