package discord

import (
	"cmp"
	"encoding/json"
	"errors"
	"time"

	"github.com/bwmarrin/discordgo"
)

// These types have only the fields that the app reads. discordgo's types fail on an unknown component
// type, and lack forwards, role tags and display names in history.

type wireUser struct {
	ID         string `json:"id"`
	Username   string `json:"username"`
	GlobalName string `json:"global_name"`
	Bot        bool   `json:"bot"`
	System     bool   `json:"system"`
}

func (u wireUser) getDisplayName() string { return cmp.Or(u.GlobalName, u.Username) }

type wireMember struct {
	User    wireUser `json:"user"`
	Nick    string   `json:"nick"`
	Roles   []string `json:"roles"`
	Pending bool     `json:"pending"`
	Flags   int      `json:"flags"`
}

const memberIsVoiceGuest = 1 << 4

// bitset holds the low 64 bits of a permission set, which can have any length.
type bitset int64

func (b *bitset) UnmarshalText(text []byte) error {
	var low bitset
	for _, digit := range text {
		if digit < '0' || digit > '9' {
			return errors.New("permissions are not a decimal number")
		}
		low = low*10 + bitset(digit-'0')
	}
	*b = low
	return nil
}

type wireOverwrite struct {
	ID    string                            `json:"id"`
	Type  discordgo.PermissionOverwriteType `json:"type"`
	Allow bitset                            `json:"allow"`
	Deny  bitset                            `json:"deny"`
}

type wireRole struct {
	ID          string `json:"id"`
	Name        string `json:"name"`
	Permissions bitset `json:"permissions"`
	Tags        struct {
		BotID string `json:"bot_id"`
	} `json:"tags"`
}

type wireChannel struct {
	ID            string                `json:"id"`
	GuildID       string                `json:"guild_id"`
	ParentID      string                `json:"parent_id"`
	Name          string                `json:"name"`
	Type          discordgo.ChannelType `json:"type"`
	Flags         int                   `json:"flags"`
	LastMessageID string                `json:"last_message_id"`
	Overwrites    []wireOverwrite       `json:"permission_overwrites"`
	Thread        struct {
		ArchivedAt time.Time `json:"archive_timestamp"`
	} `json:"thread_metadata"`
	// RemovedMemberIDs is set only in THREAD_MEMBERS_UPDATE.
	RemovedMemberIDs []string `json:"removed_member_ids"`
}

// channelIsHidden flags a channel that the bot cannot view. Its overwrites are obfuscated.
const channelIsHidden = 1 << 17

// supportsThreads reports whether a thread can be started on a message in a channel of this kind.
func supportsThreads(kind discordgo.ChannelType) bool {
	return kind == discordgo.ChannelTypeGuildText || kind == discordgo.ChannelTypeGuildNews
}

func isThread(kind discordgo.ChannelType) bool {
	return kind == discordgo.ChannelTypeGuildNewsThread || kind == discordgo.ChannelTypeGuildPublicThread ||
		kind == discordgo.ChannelTypeGuildPrivateThread
}

type wireGuild struct {
	ID          string        `json:"id"`
	Name        string        `json:"name"`
	OwnerID     string        `json:"owner_id"`
	Unavailable bool          `json:"unavailable"`
	Roles       []wireRole    `json:"roles"`
	Channels    []wireChannel `json:"channels"`
	Threads     []wireChannel `json:"threads"`
}

// wireContent holds the fields that a message shares with a forwarded snapshot.
type wireContent struct {
	Content     string           `json:"content"`
	Mentions    []wireUser       `json:"mentions"`
	Attachments []wireAttachment `json:"attachments"`
	Embeds      []struct {
		Title       string `json:"title"`
		Description string `json:"description"`
		Fields      []struct {
			Name  string `json:"name"`
			Value string `json:"value"`
		} `json:"fields"`
	} `json:"embeds"`
}

type wireMessage struct {
	wireContent
	ID           string                 `json:"id"`
	ChannelID    string                 `json:"channel_id"`
	GuildID      string                 `json:"guild_id"`
	ChannelType  *discordgo.ChannelType `json:"channel_type"`
	Type         discordgo.MessageType  `json:"type"`
	Author       wireUser               `json:"author"`
	WebhookID    string                 `json:"webhook_id"`
	Timestamp    time.Time              `json:"timestamp"`
	MentionRoles []string               `json:"mention_roles"`
	Flags        discordgo.MessageFlags `json:"flags"`
	Reactions    []wireReaction         `json:"reactions"`
	Reference    struct {
		MessageID string `json:"message_id"`
	} `json:"message_reference"`
	Referenced *wireMessage `json:"referenced_message"`
	Snapshots  []struct {
		Message wireContent `json:"message"`
	} `json:"message_snapshots"`
}

type wireReaction struct {
	// IsOwn reports that the bot is among those who reacted.
	IsOwn bool `json:"me"`
	Emoji struct {
		Name string `json:"name"`
	} `json:"emoji"`
}

// ignoreFieldTypeError returns nil if err is a type mismatch in one field. Otherwise one such message
// would be lost, and would permanently fail its page of history.
func ignoreFieldTypeError(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return nil
	}
	return err
}

type wireAttachment struct {
	ID          string `json:"id"`
	Filename    string `json:"filename"`
	ContentType string `json:"content_type"`
	Size        int64  `json:"size"`
	URL         string `json:"url"`
}

type wireInteraction struct {
	ID            string                    `json:"id"`
	ApplicationID string                    `json:"application_id"`
	Token         string                    `json:"token"`
	Type          discordgo.InteractionType `json:"type"`
	GuildID       string                    `json:"guild_id"`
	Channel       wireChannel               `json:"channel"`
	ChannelID     string                    `json:"channel_id"`
	// The user is in Member for a guild interaction, and in User for a direct one.
	Member wireMember `json:"member"`
	User   wireUser   `json:"user"`
	Data   struct {
		CustomID string `json:"custom_id"`
	} `json:"data"`
}
