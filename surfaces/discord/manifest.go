package discord

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/surfaces"
)

// privilegedIntent is an intent that must be enabled in the developer portal.
type privilegedIntent struct {
	name, purpose string
	intent        discordgo.Intent
	// flags is a mask of application flags. The intent is enabled if any of them is set.
	flags int
}

// computeIntents, buildManifest and Diagnose share these lists.
var (
	privilegedIntents = []privilegedIntent{
		{"Server Members Intent", "to know who can see a channel", discordgo.IntentGuildMembers, 1<<14 | 1<<15},
		{"Message Content Intent", "to receive replies in threads", discordgo.IntentMessageContent, 1<<18 | 1<<19},
	}
	botPermissions = []struct {
		name     string
		bit      bitset
		optional bool
	}{
		{"View Channel", discordgo.PermissionViewChannel, false},
		{"Send Messages", discordgo.PermissionSendMessages, false},
		{"Create Public Threads", discordgo.PermissionCreatePublicThreads, false},
		{"Send Messages in Threads", discordgo.PermissionSendMessagesInThreads, false},
		{"Read Message History", discordgo.PermissionReadMessageHistory, false},
		{"Attach Files", discordgo.PermissionAttachFiles, true},
		{"Add Reactions", discordgo.PermissionAddReactions, true},
	}
)

func computeIntents() discordgo.Intent {
	all := discordgo.IntentGuilds | discordgo.IntentGuildMessages | discordgo.IntentDirectMessages
	for _, intent := range privilegedIntents {
		all |= intent.intent
	}
	return all
}

func formatIntentHint(intents ...privilegedIntent) string {
	var names []string
	for _, intent := range intents {
		names = append(names, intent.name)
	}
	return "switch on " + strings.Join(names, " and ") + " on the Bot page of https://discord.com/developers/applications"
}

func formatInviteLink(applicationID, guildID string) string {
	var permissions bitset
	for _, permission := range botPermissions {
		permissions |= permission.bit
	}
	query := url.Values{"client_id": {applicationID}, "scope": {"bot"}, "permissions": {strconv.FormatInt(int64(permissions), 10)}}
	if guildID != "" {
		query.Set("guild_id", guildID)
	}
	return "https://discord.com/oauth2/authorize?" + query.Encode()
}

// buildManifest returns only instructions, because Discord has no manifest file.
func buildManifest(request surfaces.ManifestRequest) (surfaces.Manifest, error) {
	id := strings.TrimSpace(request.AppID)
	if id != "" && !isSnowflake(id) {
		return surfaces.Manifest{}, errors.New("that is not an Application ID: copy the number from General Information in the developer portal")
	}
	var text strings.Builder
	fmt.Fprintf(&text, "1. At https://discord.com/developers/applications choose New Application, and name it %q.\n", cmp.Or(request.BotName, "Roomgate"))
	text.WriteString("2. On its Bot page, switch on:\n")
	for _, intent := range privilegedIntents {
		fmt.Fprintf(&text, "     %s, %s\n", intent.name, intent.purpose)
	}
	fmt.Fprintf(&text, "3. There too, choose Reset Token. The token is the value of surfaces.%s.token.\n", cmp.Or(request.AppName, "discord"))
	text.WriteString("4. Invite the bot to your server")
	if id == "" {
		id = "APPLICATION_ID"
		text.WriteString(", putting the Application ID from General Information in place of " + id)
	}
	var names []string
	for _, permission := range botPermissions {
		names = append(names, permission.name)
	}
	fmt.Fprintf(&text, ":\n     %s\n   It asks for %s.\n", formatInviteLink(id, ""), strings.Join(names, ", "))
	text.WriteString("5. Add the bot to each private channel that shows a room, then run `roomgate doctor`.\n")
	return surfaces.Manifest{Instructions: text.String()}, nil
}
