package discord

import (
	"context"
	"fmt"
	"slices"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

// GetProfile implements [chat.Surface].
func (a *app) GetProfile(ctx context.Context, user string) (identity.Profile, error) {
	externalProfile := identity.Profile{Account: identity.NewAccount(a.name, user)}
	if !isSnowflake(user) {
		return externalProfile, nil
	}
	m, err := a.getMember(ctx, user)
	if code := getAPICode(err); code == discordgo.ErrCodeUnknownMember || code == discordgo.ErrCodeUnknownUser {
		return externalProfile, nil
	} else if err != nil {
		return externalProfile, err
	}
	g, err := a.getGuild(ctx)
	if err != nil {
		return externalProfile, err
	}
	return g.buildProfile(m), nil
}

func (a *app) getMember(ctx context.Context, user string) (member, error) {
	if m, found := a.members.findMember(user); found {
		return m, nil
	}
	var wire wireMember
	err := a.rest.getJSON(ctx, "/guilds/"+a.guildID+"/members/"+user, &wire)
	return a.newMember(wire), err
}

func (g *guild) buildProfile(m member) identity.Profile {
	status := identity.Guest
	switch {
	case m.isBot:
		status = identity.Bot
	case !m.isProvisional && (g.teamRoleIDs[g.id] || slices.ContainsFunc(m.roles, func(role string) bool { return g.teamRoleIDs[role] })):
		status = identity.Member
	}
	return identity.Profile{Account: m.account, Name: m.name, Status: status}
}

// GetAudience implements [chat.Surface]. Discord has no endpoint that lists a channel's viewers, so it
// computes every member's permissions. With VisibilityTeam, Members contains only guests.
func (a *app) GetAudience(ctx context.Context, channel string) (chat.Audience, error) {
	g, err := a.getGuild(ctx)
	if err != nil {
		return chat.Audience{}, err
	}
	view, err := a.getChannelView(ctx, g, channel)
	if err != nil {
		return chat.Audience{}, err
	}
	bot, err := a.getBotID(ctx)
	if err != nil {
		return chat.Audience{}, err
	}

	audience := chat.Audience{Visibility: view.computeVisibility(a.settings.AdminsMaySee), Profiles: map[string]identity.Profile{}}
	canBotView, rolesByViewer := false, map[string][]string{}
	err = a.members.visitMembers(ctx, func(m member) {
		isGranted, isAdmin := view.checkAccess(m.id, m.roles)
		switch {
		case m.isBot:
			canBotView = canBotView || (m.id == bot && (isGranted || isAdmin))
		case !isGranted && isAdmin && a.settings.AdminsMaySee:
			audience.ExemptUsers = append(audience.ExemptUsers, m.id)
		case isGranted || isAdmin:
			if profile := g.buildProfile(m); audience.Visibility != chat.VisibilityTeam || profile.Status != identity.Member {
				audience.Members = append(audience.Members, m.id)
				audience.Profiles[m.id] = profile
			}
			if audience.Visibility == chat.VisibilityMembers {
				rolesByViewer[m.id] = m.roles
			}
		}
	})
	if err != nil {
		return chat.Audience{}, err
	}
	if !canBotView {
		// Discord's data for a channel that the bot cannot view may be stale or obfuscated.
		return chat.Audience{}, chat.NewError(chat.ChannelUnavailable, fmt.Errorf("the bot can't view channel %s", channel))
	}
	a.viewers.addViewers(channel, view, rolesByViewer)
	return audience, nil
}

// channelView evaluates who can view a channel or thread.
type channelView struct {
	channelPermissions
	// threadMemberIDs is nil except for a private thread.
	threadMemberIDs map[string]bool
}

func (a *app) getChannelView(ctx context.Context, g *guild, id string) (channelView, error) {
	if _, listed := g.channels[id]; !listed {
		a.audienceThreadIDs.Store(id, true)
	}
	channel, err := a.getChannel(ctx, g, id)
	switch {
	case err != nil || supportsThreads(channel.Type):
		return channelView{channelPermissions: g.getChannelPermissions(channel)}, err
	case !isThread(channel.Type):
		return channelView{}, chat.NewError(chat.ChannelUnavailable, fmt.Errorf("channel %s is not a text channel", id))
	}
	parent, err := a.getChannel(ctx, g, channel.ParentID)
	result := channelView{channelPermissions: g.getChannelPermissions(parent)}
	if err == nil && channel.Type == discordgo.ChannelTypeGuildPrivateThread {
		result.threadMemberIDs, err = a.listThreadMembers(ctx, id)
	}
	return result, err
}

func (a *app) listThreadMembers(ctx context.Context, id string) (map[string]bool, error) {
	type threadMember struct {
		UserID string `json:"user_id"`
	}
	memberIDs := map[string]bool{}
	return memberIDs, a.rest.visitPages(ctx, "/channels/"+id+"/thread-members?with_member=true&", pageSize, func(m threadMember) string {
		memberIDs[m.UserID] = true
		return m.UserID
	})
}

// checkAccess reports whether roles and overwrites grant user access, and whether user is the owner or
// an administrator.
func (v channelView) checkAccess(user string, roles []string) (isGranted, isAdmin bool) {
	permissions, isAdmin := v.computeGranted(user, roles)
	isThreadMember := v.threadMemberIDs == nil || v.threadMemberIDs[user] || permissions&discordgo.PermissionManageThreads != 0
	return isThreadMember && permissions&discordgo.PermissionViewChannel != 0, isAdmin
}

// computeVisibility returns VisibilityTeam if a member without roles can view the channel, or if each
// team role can.
func (v channelView) computeVisibility(adminsMaySee bool) chat.Visibility {
	const newMemberID = "newcomer"
	if isGranted, isAdmin := v.checkAccess(newMemberID, nil); isGranted || isAdmin {
		return chat.VisibilityTeam
	}
	visibility := chat.VisibilityMembers
	for role := range v.guild.teamRoleIDs {
		switch isGranted, isAdmin := v.checkAccess(newMemberID, []string{role}); {
		case !isGranted && !isAdmin:
			return chat.VisibilityMembers
		case isGranted || !adminsMaySee:
			// Exempt administrators alone do not give a private channel VisibilityTeam.
			visibility = chat.VisibilityTeam
		}
	}
	return visibility
}

// getBotPermissions returns the bot's permissions in channel, which also apply to its threads.
func (a *app) getBotPermissions(ctx context.Context, g *guild, channel wireChannel) (bitset, error) {
	bot, err := a.getBotID(ctx)
	if err != nil {
		return 0, err
	}
	self, err := a.getMember(ctx, bot)
	return g.getChannelPermissions(channel).computeEffective(self), err
}
