package discord

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces"
)

// cacheSize is the capacity of the thread cache and of the direct channel cache. A guild has at most
// about 1,000 active threads.
const cacheSize = 16384

type app struct {
	surfaces.ServerClock

	name     string
	guildID  string
	settings Settings
	env      surfaces.Env
	log      *slog.Logger
	rest     *restClient
	shares   *shareStore

	botID      atomic.Pointer[string]
	guildCache guildCache
	members    *memberCache
	threads    *lru.Cache[string, thread]
	// directChannels maps a user ID to the ID of that user's direct channel.
	directChannels *lru.Cache[string, string]
	// audienceThreadIDs holds the IDs of the threads that were passed to GetAudience.
	audienceThreadIDs sync.Map
	activeThreads     activeThreadCache
	viewers           viewerIndex
	// pendingAcknowledgements maps a press token to a channel that is closed when the acknowledgement
	// ends.
	pendingAcknowledgements sync.Map
}

var _ interface {
	surfaces.App
	surfaces.Doctor
	chat.Splitter
	chat.Finder
	chat.Editor
	chat.Acknowledger
	chat.FileReader
	chat.HistoryReader
	chat.PlatformClock
} = (*app)(nil)

// Open implements [surfaces.Settings].
func (s *Settings) Open(env surfaces.Env) (surfaces.App, error) {
	if fieldErrors := s.Check(); len(fieldErrors) > 0 {
		return nil, fmt.Errorf("%s: %s", fieldErrors[0].Key, fieldErrors[0].Message)
	}
	a := &app{name: env.Name, settings: *s, env: env, log: env.Log}

	a.shares, a.viewers.sets = newShareStore(s, env.Values, a.log), map[string]*viewerSet{}
	a.rest = newRESTClient(s, env.Transport, newRateLimiter(newGlobalLimiter(s.RequestsPerSecond, a.shares)), &a.ServerClock)
	// These calls fail only for settings that Check rejects, or for a cache size below 1.
	a.guildID, _ = parseGuildID(s.Guild)
	a.threads, _ = lru.New[string, thread](cacheSize)
	a.directChannels, _ = lru.New[string, string](cacheSize)
	a.members = &memberCache{listMembers: a.listMembers}
	a.activeThreads.clearCache()
	return a, nil
}

// getBotID returns the bot's user ID, which it caches.
func (a *app) getBotID(ctx context.Context) (string, error) {
	if id := a.botID.Load(); id != nil {
		return *id, nil
	}
	var self wireUser
	if err := a.rest.getJSON(ctx, "/users/@me", &self); err != nil {
		return "", err
	}
	a.botID.Store(&self.ID)
	return self.ID, nil
}

// getDirectChannel returns the ID of user's direct channel with the bot.
func (a *app) getDirectChannel(ctx context.Context, user string) (string, error) {
	if id, known := a.directChannels.Get(user); known {
		return id, nil
	}
	var opened wireChannel
	err := a.rest.sendRequest(ctx, request{
		method: http.MethodPost, path: "/users/@me/channels", body: map[string]string{"recipient_id": user},
	}, &opened)
	if err != nil {
		return "", err
	}
	a.directChannels.Add(user, opened.ID)
	return opened.ID, nil
}
