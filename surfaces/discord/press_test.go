package discord_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/testkit/discordtest"
)

func (f *fixture) postCard(destination Destination) Message {
	receipt := f.sendPost(Post{Destination: destination, Text: "a card", Buttons: []chat.Button{{Action: chat.Confirm, Target: uuid.NewString(), Label: "Confirm"}}})
	return f.waitForPost(receipt.Channel, "a card")
}

func (f *fixture) waitForAcknowledgement(interaction string) {
	f.Helper()
	f.waitUntil("the press to be acknowledged", func() bool {
		isAcknowledged, _ := f.GetAcknowledgement(interaction)
		return isAcknowledged
	})
}

// getPressToken presses a button in the channel as alice, and returns the press token.
func (f *fixture) getPressToken() string {
	f.waitForAcknowledgement(f.pressButton(f.alice, f.postCard(Destination{Channel: f.channel}), "Confirm"))
	presses := f.spy.getRecord().presses
	return presses[len(presses)-1].Token
}

func TestPress_IsNotDelayedByMessagesOrRateLimits(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		thread := f.createThread()
		cards := []Message{f.postCard(Destination{Channel: f.channel}), f.postCard(Destination{Channel: f.channel, Thread: thread}), f.postCard(Destination{User: f.bob})}

		release := make(chan struct{})
		defer close(release)
		f.spy.setCommitHook(func(_ context.Context, subject any) error {
			if _, isMessage := subject.(chat.Message); isMessage {
				<-release
			}
			return nil
		})
		for range 1000 {
			f.sendMention("load")
			f.SendMessage(Message{Channel: thread, Author: f.bob, Content: "load"})
		}
		f.InjectFault(discordtest.RoutePost, 1, Fault{Status: http.StatusTooManyRequests, Global: true, RetryAfter: time.Minute})
		_, err := f.app.SendPost(t.Context(), f.buildPart(Destination{Channel: f.channel}, "hi"))
		assertErrorCode(t, chat.Throttled, err)

		startedAt := time.Now()
		for i, expected := range []Destination{{Channel: f.channel}, {Channel: f.channel, Thread: thread}, {}} {
			f.waitForAcknowledgement(f.pressButton(f.bob, cards[i], "Confirm"))
			actual := f.spy.getRecord().presses[i]
			assert.Equal(t, expected, Destination{Channel: actual.Channel, Thread: actual.Thread})
			assert.Equal(t, newAccount(f.bob), actual.Account)
			assert.Equal(t, cards[i].Buttons[0].CustomID, string(actual.Action)+":"+actual.Target)
		}
		assert.Zero(t, time.Since(startedAt))
	})
}

func TestPress_IsAcknowledgedOnlyAfterCommit(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		card := f.postCard(Destination{Channel: f.channel})
		f.spy.setCommitHook(func(context.Context, any) error { return errors.New("the disk is full") })
		lost := f.pressButton(f.alice, card, "Confirm")
		f.waitUntil("the failure to be logged", func() bool { return f.hasLogged("a press could not be recorded") })
		_, attempts := f.GetAcknowledgement(lost)
		assert.Zero(t, attempts)

		f.spy.setCommitHook(nil)
		f.InjectFault(discordtest.RouteCallback, 1, Fault{})
		retried := f.pressButton(f.alice, card, "Confirm")
		f.waitForAcknowledgement(retried)
		assert.Equal(t, 2, f.GetCallCounts()[discordtest.RouteCallback])
	})
}

func TestPress_UsesFollowUpUntilTokenExpires(t *testing.T) {
	runInBubble(t, func(t *testing.T) {
		f := newFixture(t, Options{})
		f.connectApp()
		notice := Post{Destination: Destination{Channel: f.channel, User: f.alice}, Token: f.getPressToken(), SystemText: "Not for you."}
		f.stop()
		// Any process may send the follow-up.
		f.openApp(nil, nil)
		f.sendPost(notice)
		assert.Equal(t, f.alice, f.waitForPost(f.channel, "Not for you.").OnlyFor)

		f.InjectFault(discordtest.RouteFollowUp, 1, Fault{})
		_, err := f.app.SendPost(t.Context(), notice)
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "secret-of-")

		f.InjectFault(discordtest.RouteFollowUp, 1, Fault{Status: http.StatusNotFound, Code: 10015})
		_, err = f.app.SendPost(t.Context(), notice)
		assertErrorCode(t, chat.Unavailable, err)

		synctest.Sleep(16 * time.Minute)
		f.sendPost(notice)
		assert.Len(t, f.listPosts(f.GetDirectChannel(f.alice), "Not for you."), 1)
		assert.Len(t, f.listPosts(f.channel, "Not for you."), 1)
	})
}
