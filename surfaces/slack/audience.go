package slack

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	slackapi "github.com/slack-go/slack"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

const (
	memberPageSize = 1000
	// botLookupTimeout leaves time for a commit within Slack's 3-second acknowledgement deadline.
	botLookupTimeout = time.Second
)

// GetProfile implements [chat.Surface].
func (a *App) GetProfile(ctx context.Context, user string) (identity.Profile, error) {
	self, err := a.client.getBotIdentity(ctx)
	if err != nil {
		return identity.Profile{}, err
	}
	var found *slackapi.User
	err = a.client.callReadMethod(ctx, "users.info", func(ctx context.Context) (err error) {
		found, err = a.client.api.GetUserInfoContext(ctx, user)
		return err
	})
	profile := identity.Profile{}
	if err == nil {
		profile = a.convertUser(found, self)
	} else if code := getSlackCode(err); code != "user_not_found" && code != "user_not_visible" {
		return profile, err
	}
	// On Enterprise Grid, the response may contain a different id of the same person.
	profile.Account = identity.NewAccount(a.env.Name, user)
	return profile, nil
}

// isFromBot reports whether the author of a ViaApp message is a bot user. It returns false if the
// lookup fails, which is safe because the engine never acts on a ViaApp message.
func (a *App) isFromBot(ctx context.Context, message *chat.Message) bool {
	if !message.ViaApp {
		return false
	}
	user := message.Account.User()
	if isBot, isCached := a.botUsers.Get(user); isCached {
		return isBot
	}
	ctx, cancel := context.WithTimeout(ctx, botLookupTimeout)
	defer cancel()
	profile, err := a.GetProfile(ctx, user)
	if err != nil {
		return false
	}
	isBot := profile.Status == identity.Bot
	a.botUsers.Add(user, isBot)
	return isBot
}

func (a *App) convertUser(user *slackapi.User, self *slackapi.AuthTestResponse) identity.Profile {
	profile := identity.Profile{
		Account: identity.NewAccount(a.env.Name, user.ID),
		Name:    cmp.Or(user.Profile.RealName, user.RealName, user.Profile.DisplayName, user.Name),
	}
	// is_stranger is false for an external user who shares a channel with the bot, so compare team ids.
	isInWorkspace := user.TeamID == self.TeamID ||
		self.EnterpriseID != "" && user.Enterprise.EnterpriseID == self.EnterpriseID && slices.Contains(user.Enterprise.Teams, self.TeamID)
	switch {
	case user.Deleted:
		profile.Status = identity.Deactivated
	case user.IsBot || user.IsWorkflowBot || user.IsConnectorBot || slices.Contains(systemUsers, user.ID):
		profile.Status = identity.Bot
	case !isInWorkspace || user.IsStranger:
		profile.Status = identity.External
	case user.IsRestricted || user.IsUltraRestricted:
		profile.Status = identity.Guest
	default:
		profile.Status = identity.Member
	}
	// An external user's email is not trusted, because another organisation's admins control it.
	if isInWorkspace && user.IsEmailConfirmed {
		profile.Email = user.Profile.Email
	}
	return profile
}

// GetAudience implements [chat.Surface]. A public channel's members are listed too, since
// guests can be among them.
func (a *App) GetAudience(ctx context.Context, channel string) (chat.Audience, error) {
	self, err := a.client.getBotIdentity(ctx)
	if err != nil {
		return chat.Audience{}, err
	}
	info, err := a.client.getChannelInfo(ctx, channel)
	if err != nil {
		return chat.Audience{}, err
	}
	audience := chat.Audience{Visibility: getVisibility(info)}
	if audience.Visibility == chat.VisibilityExternal {
		return audience, nil
	}
	for cursor, hasMore := "", true; hasMore; hasMore = cursor != "" {
		err := a.client.callReadMethod(ctx, "conversations.members", func(ctx context.Context) error {
			page, next, err := a.client.api.GetUsersInConversationContext(ctx, &slackapi.GetUsersInConversationParameters{ChannelID: channel, Cursor: cursor, Limit: memberPageSize})
			if err == nil && next != "" && next == cursor {
				return errors.New("next_cursor did not advance")
			}
			audience.Members, cursor = append(audience.Members, page...), next
			return err
		})
		if err != nil {
			return chat.Audience{}, err
		}
	}
	audience.Members = slices.DeleteFunc(audience.Members, func(member string) bool { return member == self.UserID })
	if audience.Profiles, err = a.listProfiles(ctx, audience.Members, self); err != nil {
		return chat.Audience{}, err
	}
	return audience, nil
}

// getChannelInfo fails if channel is archived or the bot is not a member.
func (c *apiClient) getChannelInfo(ctx context.Context, channel string) (*slackapi.Channel, error) {
	var info *slackapi.Channel
	err := c.callReadMethod(ctx, "conversations.info", func(ctx context.Context) (err error) {
		info, err = c.api.GetConversationInfoContext(ctx, &slackapi.GetConversationInfoInput{ChannelID: channel})
		switch {
		case err != nil:
			return err
		case info.IsArchived:
			return slackapi.SlackErrorResponse{Err: "is_archived"}
		case !info.IsMember:
			return slackapi.SlackErrorResponse{Err: "not_in_channel"}
		}
		return nil
	})
	return info, err
}

func getVisibility(info *slackapi.Channel) chat.Visibility {
	isGridShared := info.IsOrgShared || info.IsGlobalShared
	switch {
	case info.IsExtShared || info.IsPendingExtShared || len(info.PendingShared) > 0 || info.IsShared && !isGridShared:
		return chat.VisibilityExternal
	case info.IsPrivate:
		return chat.VisibilityMembers
	case isGridShared:
		// Anyone in the Grid's other workspaces can read it without joining.
		return chat.VisibilityExternal
	}
	return chat.VisibilityTeam
}
