package discord

import (
	"github.com/bwmarrin/discordgo"
)

const allPermissions bitset = -1

// channelPermissions computes permissions in one channel, in time linear in a member's role count.
type channelPermissions struct {
	guild          *guild
	channelID      string
	roles, members map[string]wireOverwrite
}

// getChannelPermissions requires a channel, not a thread: a thread inherits its parent's permissions.
func (g *guild) getChannelPermissions(channel wireChannel) channelPermissions {
	result := channelPermissions{guild: g, channelID: channel.ID, roles: map[string]wireOverwrite{}, members: map[string]wireOverwrite{}}
	for _, overwrite := range channel.Overwrites {
		if overwrite.Type == discordgo.PermissionOverwriteTypeMember {
			result.members[overwrite.ID] = overwrite
		} else {
			result.roles[overwrite.ID] = overwrite
		}
	}
	return result
}

// computeGranted returns the permissions that roles and overwrites grant user, and separately whether
// user is the owner or an administrator, who have all permissions.
func (g channelPermissions) computeGranted(user string, roles []string) (permissions bitset, isAdmin bool) {
	permissions = g.guild.roles[g.guild.id].Permissions
	var allow, denyPermissions bitset
	for _, id := range roles {
		// Members and overwrites may still name a role that was deleted.
		if role, exists := g.guild.roles[id]; exists && id != g.guild.id {
			overwrite := g.roles[id]
			permissions, allow, denyPermissions = permissions|role.Permissions, allow|overwrite.Allow, denyPermissions|overwrite.Deny
		}
	}
	isAdmin = user == g.guild.ownerID || permissions&discordgo.PermissionAdministrator != 0
	everyone, own := g.roles[g.guild.id], g.members[user]
	permissions = permissions&^everyone.Deny | everyone.Allow
	permissions = permissions&^denyPermissions | allow
	return permissions&^own.Deny | own.Allow, isAdmin
}

// computeEffective returns m's effective permissions in the channel.
func (g channelPermissions) computeEffective(m member) bitset {
	switch permissions, isAdmin := g.computeGranted(m.id, m.roles); {
	case isAdmin:
		return allPermissions
	case permissions&discordgo.PermissionViewChannel == 0:
		return 0
	default:
		return permissions
	}
}
