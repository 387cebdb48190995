package discord

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/roomgate/roomgate/internal/retry"

	"github.com/bwmarrin/discordgo"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces"
	"github.com/roomgate/roomgate/surfaces/internal/apiutil"
)

const (
	// maxPendingMessages limits the messages that wait for a commit. At the limit the socket is not
	// read, which also delays presses, so it is far above any expected burst.
	maxPendingMessages = 50_000
	// drainTimeout limits the time at shutdown to commit received events. A press or a user's first
	// direct message cannot be recovered from history.
	drainTimeout = 3 * time.Second
	// retryTimeout exceeds the lifetime of the engine's cached profiles, so a role change that could
	// not be recorded is read from Discord before the messages that waited for it are handled.
	retryTimeout            = 10 * time.Minute
	maxUnrecognizedAttempts = 3
)

var eventBackoff = retry.Backoff{Min: 50 * time.Millisecond, Max: 3200 * time.Millisecond}

// listener passes gateway events to the engine. Its handlers run on the read loop, so they pass
// blocking work to executor or to a goroutine.
type listener struct {
	*app
	// ctx is cancelled drainTimeout after Run's context.
	ctx               context.Context
	cancel            context.CancelFunc
	executor          *surfaces.KeyedExecutor
	changes           *changeReporter
	presses, reporter sync.WaitGroup
	// isGuildAvailable reports that this session has received GUILD_CREATE, and no GUILD_DELETE since.
	isGuildAvailable bool

	mu sync.Mutex
	// The app is reported as connected while isReceiving is true and retryingCount is zero.
	isReceiving, isReportedConnected bool
	retryingCount                    int
}

func newListener(ctx context.Context, a *app) *listener {
	l := &listener{app: a, executor: surfaces.NewKeyedExecutor(maxPendingMessages), changes: newChangeReporter(a)}
	l.ctx, l.cancel = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(drainTimeout, l.cancel) })
	l.reporter.Go(func() { l.changes.runReportLoop(l.ctx, l.retryStep) })
	return l
}

// drainEvents returns when every received event is committed, or after drainTimeout.
func (l *listener) drainEvents() {
	l.executor.Wait()
	l.presses.Wait()
	l.changes.wrapJob(l.ctx, func() {})()
	l.cancel()
	l.reporter.Wait()
	l.members.resetCache(false)
}

func (l *listener) updateConnectionState(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	isConnected := l.isReceiving && l.retryingCount == 0 && l.ctx.Err() == nil
	switch {
	case isConnected && !l.isReportedConnected:
		l.activeThreads.clearCache()
		l.env.Engine.MarkConnected(l.name)
	case !isConnected && l.isReportedConnected:
		l.env.Engine.MarkDisconnected(l.name)
	}
	l.isReportedConnected = isConnected
}

func (l *listener) setReceiving(isReceiving bool) {
	l.guildCache.setLive(isReceiving)
	l.members.setConnected(isReceiving)
	l.updateConnectionState(func() { l.isReceiving = isReceiving })
}

// handleReady starts a new session, in which the guild is unavailable until GUILD_CREATE.
func (l *listener) handleReady(bot string, guilds []wireGuild) {
	l.botID.Store(&bot)
	l.isGuildAvailable = false
	if !slices.ContainsFunc(guilds, func(g wireGuild) bool { return g.ID == l.guildID }) {
		l.logMissingGuild()
	}
}

func (l *listener) logMissingGuild() {
	l.log.Error("the bot is not in the server: check guild, or invite it", "guild", l.guildID, "link", formatInviteLink(*l.botID.Load(), l.guildID))
}

func (l *listener) handleEvent(event string, data []byte) {
	var err error
	switch event {
	case "MESSAGE_CREATE":
		var wire wireMessage
		if err = ignoreFieldTypeError(json.Unmarshal(data, &wire)); err == nil {
			l.handleMessage(&wire)
		}
	case "INTERACTION_CREATE":
		err = decodeEvent(data, func(wire *wireInteraction) {
			if wire.Type == discordgo.InteractionMessageComponent && (wire.GuildID == "" || wire.GuildID == l.guildID) {
				l.presses.Go(l.changes.wrapJob(l.ctx, func() { l.handlePress(l.ctx, *wire) }))
			}
		})
	case "RESUMED":
		l.setReceiving(l.isGuildAvailable)
	default:
		if err = l.handleGuildEvent(event, data); err != nil {
			l.invalidateCaches()
		}
	}
	if err != nil {
		l.log.Warn("skipped an event that could not be decoded", "event", event, "error", err)
	}
}

func decodeEvent[T any](data []byte, use func(*T)) error {
	value := new(T)
	err := json.Unmarshal(data, value)
	if err == nil {
		use(value)
	}
	return err
}

// handleMessage enqueues a message after the earlier messages of its thread.
func (l *listener) handleMessage(wire *wireMessage) {
	g, _ := l.guildCache.getSnapshot()
	bot := l.botID.Load()
	if bot == nil || !wire.isUserMessage() || (wire.GuildID != "" && wire.GuildID != l.guildID) {
		return
	}
	if g == nil {
		g = &guild{}
	}
	r := messageConverter{app: l.name, botID: *bot, guild: g}
	_, isChannel := g.channels[wire.ChannelID]
	known, isKnown := l.threads.Get(wire.ChannelID)
	switch {
	case wire.GuildID == "":
		l.directChannels.Add(wire.Author.ID, wire.ChannelID)
		l.enqueueJob(wire.ChannelID, func() { l.receiveMessage(r, wire, chat.Destination{}) })
	case isKnown:
		l.enqueueJob(wire.ChannelID, func() { l.receiveReply(r, wire, known) })
	case l.env.Engine.IsChannelServed(l.name, wire.ChannelID):
		// A thread has its root message's ID, so this key orders replies after the root, and other roots
		// run concurrently.
		l.enqueueJob(wire.ID, func() { l.receiveMessage(r, wire, chat.Destination{Channel: wire.ChannelID}) })
	case !isChannel && (wire.ChannelType == nil || isThread(*wire.ChannelType)):
		l.enqueueJob(wire.ChannelID, func() {
			l.retryStep(func() error { return l.lookUpThread(l.ctx, wire.ChannelID) })
			if found, ok := l.threads.Get(wire.ChannelID); ok {
				l.receiveReply(r, wire, found)
			}
		})
	}
}

func (l *listener) enqueueJob(queueKey string, job func()) {
	l.executor.Go(l.ctx, queueKey, l.changes.wrapJob(l.ctx, job))
}

func (l *listener) receiveReply(r messageConverter, wire *wireMessage, in thread) {
	switch {
	case !l.env.Engine.IsChannelServed(l.name, in.parentID):
	case !in.isPrivate:
		l.receiveMessage(r, wire, chat.Destination{Channel: in.parentID, Thread: wire.ChannelID})
	default:
		// The room's feed would disclose a private thread to non-members.
		if message, _ := r.convertMessage(wire, chat.Destination{}); message.MentionsBot {
			_ = l.addReaction(l.ctx, wire.ChannelID, wire.ID, "🔒")
		}
	}
}

func (l *listener) receiveMessage(r messageConverter, wire *wireMessage, destination chat.Destination) {
	message, hasContent := r.convertMessage(wire, destination)
	if !hasContent {
		return
	}
	l.retryStep(func() error {
		_, err := l.env.Engine.Receive(l.ctx, message)
		if errors.Is(err, chat.ErrInvalid) {
			l.log.Warn("the engine rejected a message as invalid", "id", message.ID, "error", err)
			return nil
		}
		return err
	})
}

// retryStep retries step, which commits an event, because Discord never redelivers one. During the
// retries the app is reported as disconnected, so after a crash the backfill starts before the event.
// It stops after retryTimeout or maxUnrecognizedAttempts: the backfill on reconnection then reads the
// message from history and rechecks every audience.
func (l *listener) retryStep(step func() error) {
	err := step()
	if err == nil {
		return
	}
	deadline := time.Now().Add(retryTimeout)
	l.updateConnectionState(func() {
		if l.retryingCount++; l.retryingCount == 1 && l.ctx.Err() == nil {
			l.log.Warn("recording a Discord event failed, and will be retried", "timeout", retryTimeout, "error", err)
		}
	})
	defer l.updateConnectionState(func() { l.retryingCount-- })
	for attemptCount := 1; err != nil && retry.Sleep(l.ctx, eventBackoff.ComputeDelay(attemptCount)); attemptCount++ {
		if !time.Now().Before(deadline) || attemptCount >= maxUnrecognizedAttempts && apiutil.HasErrorCode(err, chat.Unrecognized) {
			l.log.Error("recording a Discord event failed, so the backfill will recover it", "attempts", attemptCount, "error", err)
			return
		}
		err = step()
	}
}
