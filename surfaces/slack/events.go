package slack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	slackapi "github.com/slack-go/slack"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
)

// commitTimeout bounds a commit. Shutdown does not cancel a commit, so that its event can be acknowledged.
const commitTimeout = 10 * time.Second

const (
	memberLeft       = "member_left_channel"
	userChanged      = "user_change"
	channelIDChanged = "channel_id_changed"
	tokensRevoked    = "tokens_revoked"
	appUninstalled   = "app_uninstalled"
)

// audienceEvents are the event types that may change the audience of their channel.
var audienceEvents = []string{
	"member_joined_channel", memberLeft, "channel_shared", "channel_unshared", "channel_left", "group_left",
	"channel_archive", "group_archive", "channel_unarchive", "group_unarchive", "channel_deleted", "group_deleted",
}

// payload is an event or a press. Socket Mode and HTTP use the same format.
type payload struct {
	Type      string `json:"type"`
	Challenge string `json:"challenge"`
	Event     event  `json:"event"`

	User struct {
		ID string `json:"id"`
	} `json:"user"`
	Container struct {
		Channel   string `json:"channel_id"`
		Thread    string `json:"thread_ts"`
		Ephemeral bool   `json:"is_ephemeral"`
	} `json:"container"`
	// Message contains the pressed button. Its Thread is used if Container.Thread is empty.
	Message struct {
		Thread string `json:"thread_ts"`
	} `json:"message"`
	Actions []struct {
		ID    string `json:"action_id"`
		Value string `json:"value"`
		TS    string `json:"action_ts"`
	} `json:"actions"`
	ResponseURL string `json:"response_url"`
}

// event has the fields that the app uses from all event types and from history messages.
type event struct {
	Type        string          `json:"type"`
	Subtype     string          `json:"subtype"`
	Channel     string          `json:"channel"`
	ChannelType string          `json:"channel_type"`
	User        eventUser       `json:"user"`
	BotID       string          `json:"bot_id"`
	AppID       string          `json:"app_id"`
	TS          string          `json:"ts"`
	Thread      string          `json:"thread_ts"`
	Text        string          `json:"text"`
	Edited      *struct{}       `json:"edited"`
	Blocks      json.RawMessage `json:"blocks"`
	Files       []file          `json:"files"`
	Attachments []attachment    `json:"attachments"`
	OldChannel  string          `json:"old_channel_id"`
	NewChannel  string          `json:"new_channel_id"`
}

// eventUser is a user id in most events, and a user object in user_change.
type eventUser struct {
	id     string
	object *slackapi.User
}

func (u *eventUser) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return decodeLeniently(data, &u.object)
	}
	// A user id contains no JSON escapes.
	if data[0] == '"' {
		u.id = string(data[1 : len(data)-1])
	}
	return nil
}

// decodeLeniently ignores fields of an unexpected type, because unknown event types reuse field names.
func decodeLeniently(data []byte, target any) error {
	err := json.Unmarshal(data, target)
	if _, isTypeError := errors.AsType[*json.UnmarshalTypeError](err); isTypeError {
		return nil
	}
	return err
}

// handlePayload commits p, in order within its thread. It calls done exactly once, with true if p must be
// acknowledged.
func (a *App) handlePayload(ctx context.Context, p *payload, done func(isCommitted bool)) {
	queueKey, commit := a.parsePayload(p)
	if commit == nil {
		done(true)
		return
	}
	isQueued := a.executor.Go(ctx, queueKey, func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
		defer cancel()
		err := commit(ctx)
		switch {
		case errors.Is(err, chat.ErrInvalid):
			a.env.Log.Warn("dropped an event from Slack", "error", err)
			err = nil
		case err != nil:
			a.env.Log.Error("cannot commit an event from Slack; it is not acknowledged", "error", err)
		}
		done(err == nil)
	})
	if !isQueued {
		done(false)
	}
}

type commitFunc func(context.Context) error

// parsePayload returns a nil commit for a payload that the app ignores. It makes no call to Slack.
func (a *App) parsePayload(p *payload) (queueKey string, commit commitFunc) {
	e := &p.Event
	switch {
	case p.Type == "block_actions":
		return a.preparePressCommit(p)
	case e.Type == memberLeft && e.User.id != "" && a.env.Engine.IsChannelServed(a.env.Name, e.Channel):
		return e.Channel, a.wrapAccessChange(func(ctx context.Context) error {
			return a.env.Engine.RemoveMember(ctx, a.env.Name, e.Channel, e.User.id)
		})
	case e.Subtype == "channel_convert_to_public" || e.Subtype == "channel_convert_to_private" || slices.Contains(audienceEvents, e.Type):
		return a.prepareAudienceRecheck(e.Channel)
	case e.Type == "message" || e.Type == "app_mention":
		return a.prepareMessageCommit(e)
	case e.Type == userChanged && e.User.object != nil:
		profile := a.convertUser(e.User.object, a.client.botIdentity.Load())
		return string(profile.Account), a.wrapAccessChange(func(ctx context.Context) error { return a.commitProfileChange(ctx, profile) })
	case e.Type == channelIDChanged && a.env.Engine.IsChannelServed(a.env.Name, e.OldChannel):
		a.env.Log.Error("Slack gave a room's channel a new id, as it does before sharing one with another organisation",
			"old", e.OldChannel, "new", e.NewChannel, "remedy", "stop sharing it, and put the new id in the config")
		return a.prepareAudienceRecheck(e.OldChannel)
	case e.Type == tokensRevoked || e.Type == appUninstalled:
		a.env.Log.Error("Slack reports "+e.Type, "remedy", "reinstall the app and give the gateway its new tokens")
		return "", a.wrapAccessChange(func(ctx context.Context) error { return a.env.Engine.RecheckAudience(ctx, a.env.Name, "") })
	case p.Type == "app_rate_limited":
		a.env.Log.Warn("Slack is dropping events: the limit of 30,000 per hour is exceeded", "remedy", "remove the bot from busy channels that no room uses")
		a.connections.scheduleResync()
	}
	return "", nil
}

func (a *App) prepareAudienceRecheck(channel string) (string, commitFunc) {
	if !a.env.Engine.IsChannelServed(a.env.Name, channel) {
		return "", nil
	}
	return channel, a.wrapAccessChange(func(ctx context.Context) error { return a.env.Engine.RecheckAudience(ctx, a.env.Name, channel) })
}

// wrapAccessChange schedules a resynchronization if commit fails. Slack stops redelivering an event
// after five minutes, and the engine backfills only after a failed Receive.
func (a *App) wrapAccessChange(commit commitFunc) commitFunc {
	return func(ctx context.Context) error {
		err := commit(ctx)
		if err != nil && !errors.Is(err, chat.ErrInvalid) {
			a.connections.scheduleResync()
		}
		return err
	}
}

type messageKey struct{ channel, ts string }

func (a *App) prepareMessageCommit(e *event) (string, commitFunc) {
	// An edit sends app_mention again, with the original ts.
	if e.Edited != nil {
		return "", nil
	}
	message, ok := a.parseMessage(e, a.client.botIdentity.Load().UserID)
	if !ok || message.ViaApp && message.Channel != "" && !a.env.Engine.IsChannelServed(a.env.Name, message.Channel) {
		return "", nil
	}
	queueKey := e.Channel + cmp.Or(message.Thread, message.ID)
	if message.Channel == "" {
		// A direct conversation has one queue for all of its threads.
		queueKey = e.Channel
		a.client.directChannels.Add(e.User.id, e.Channel)
	}
	key := messageKey{e.Channel, e.TS}
	return queueKey, func(ctx context.Context) error {
		if a.committedMessages.Contains(key) || a.isFromBot(ctx, &message) {
			return nil
		}
		isNew, err := a.env.Engine.Receive(ctx, message)
		// If isNew is false the engine may have dropped the message, so a redelivery must reach it again.
		if isNew && err == nil {
			a.committedMessages.Add(key, struct{}{})
		}
		return err
	}
}

func (a *App) preparePressCommit(p *payload) (string, commitFunc) {
	if len(p.Actions) == 0 || p.User.ID == "" {
		return "", nil
	}
	action := p.Actions[0]
	press := chat.Press{
		App: a.env.Name, ID: p.User.ID + "-" + action.TS, Account: identity.NewAccount(a.env.Name, p.User.ID),
		Action: chat.Action(action.ID), Target: action.Value, Thread: cmp.Or(p.Container.Thread, p.Message.Thread),
		Token: p.ResponseURL,
	}
	if p.Container.Ephemeral {
		press.Token = ephemeralPrefix + p.ResponseURL
	}
	if !isDirect(p.Container.Channel) {
		press.Channel = p.Container.Channel
	}
	return press.Target, func(ctx context.Context) error {
		_, err := a.env.Engine.Press(ctx, press)
		return err
	}
}
