package discord

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/roomgate/roomgate/internal/retry"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

// acknowledgementTimeout is Discord's time limit for acknowledging an interaction.
const acknowledgementTimeout = 3 * time.Second

// handlePress commits a press and then acknowledges it. Every process receives the event, and only the
// one that inserted it acknowledges.
func (a *app) handlePress(ctx context.Context, wire wireInteraction) {
	action, target, _ := strings.Cut(wire.Data.CustomID, ":")
	webhook := "/webhooks/" + url.PathEscape(wire.ApplicationID) + "/" + url.PathEscape(wire.Token)
	press := chat.Press{
		App: a.name, ID: wire.ID, Action: chat.Action(action), Target: target,
		Account: identity.NewAccount(a.name, cmp.Or(wire.Member.User.ID, wire.User.ID)),
		Token:   fmt.Sprintf("%d %s", time.Now().UnixMilli(), webhook),
	}
	if isThread(wire.Channel.Type) {
		press.Channel, press.Thread = wire.Channel.ParentID, wire.ChannelID
	} else if wire.GuildID != "" {
		press.Channel = wire.ChannelID
	}

	acknowledged := make(chan struct{})
	if _, repeated := a.pendingAcknowledgements.LoadOrStore(press.Token, acknowledged); repeated {
		return
	}
	defer a.pendingAcknowledgements.Delete(press.Token)
	defer close(acknowledged)

	isNew, err := a.env.Engine.Press(ctx, press)
	if err != nil && !errors.Is(err, chat.ErrInvalid) {
		// Without an acknowledgement, Discord shows the user that the press failed.
		a.log.Warn("a press could not be recorded", "error", err)
	} else if isNew || err != nil {
		a.acknowledgePress(ctx, wire)
	}
}

// acknowledgePress sends a deferred update response, which is safe to retry.
func (a *app) acknowledgePress(ctx context.Context, wire wireInteraction) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), acknowledgementTimeout)
	defer cancel()
	for failureCount := 1; ; failureCount++ {
		err := a.rest.sendRequest(ctx, request{
			method: http.MethodPost, path: "/interactions/" + url.PathEscape(wire.ID) + "/" + url.PathEscape(wire.Token) + "/callback",
			body: discordgo.InteractionResponse{Type: discordgo.InteractionResponseDeferredMessageUpdate}, priority: priorityExempt,
		}, nil)
		if err == nil || getAPICode(err) == discordgo.ErrCodeInteractionHasAlreadyBeenAcknowledged {
			return
		}
		if getAPICode(err) != 0 || !retry.Sleep(ctx, eventBackoff.ComputeDelay(failureCount)) {
			a.log.Warn("a press was recorded, but Discord will show it as failed", "error", err)
			return
		}
	}
}

// sendFollowUp sends post as an ephemeral message. DestinationNotFound means that post.Token is
// invalid or expired.
func (a *app) sendFollowUp(ctx context.Context, post chat.Post) error {
	input, webhook, _ := strings.Cut(post.Token, " ")
	pressedAt, err := strconv.ParseInt(input, 10, 64)
	if err != nil || !strings.HasPrefix(webhook, "/webhooks/") {
		return chat.NewError(chat.DestinationNotFound, errors.New("the token is not from a Discord press"))
	}
	if acknowledged, pending := a.pendingAcknowledgements.Load(post.Token); pending {
		select {
		case <-acknowledged.(chan struct{}):
		case <-ctx.Done():
		}
	}
	body := newMessageBody(post)
	body.Flags |= discordgo.MessageFlagsEphemeral
	err = a.rest.sendRequest(ctx, request{method: http.MethodPost, path: webhook, body: body, file: buildUpload(post), priority: priorityExempt}, nil)
	if getAPICode(err) == discordgo.ErrCodeUnknownWebhook && time.Since(time.UnixMilli(pressedAt)) < acknowledgementTimeout {
		// Another process committed the press, and its acknowledgement is still in flight.
		return overrideErrorCode(chat.Unavailable, err)
	}
	return apiutil.ReplaceErrorCode(err, chat.ChannelUnavailable, chat.DestinationNotFound)
}
