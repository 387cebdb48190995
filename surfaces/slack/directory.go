package slack

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	slackapi "github.com/slack-go/slack"
	"golang.org/x/sync/semaphore"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

const (
	userPageSize = 1000
	// minUsersPerPage is the number of users.info calls that a users.list page must replace, since
	// users.list has one of Slack's lowest rate limits.
	minUsersPerPage = 20
	// A listing expires directoryIdleTTL after its last page or directoryMaxAge after its first.
	// changeMarkerTTL exceeds both.
	directoryIdleTTL = 4 * time.Minute
	directoryMaxAge  = 30 * time.Minute
	changeMarkerTTL  = 2 * directoryMaxAge
	// generationKey is stored among the change markers. A new value invalidates every listing.
	generationKey = "*"
)

// directory caches the users.list pages read so far, for all channels. Calling users.info for 10,000
// members would take over an hour. A throttled listing resumes from cursor at the next call.
type directory struct {
	// isStale is set if events may have been lost since firstPageAt.
	isStale atomic.Bool
	// semaphore guards the remaining fields, and is held during calls to Slack.
	semaphore *semaphore.Weighted

	profiles                map[string]identity.Profile
	cursor                  string
	pageCount               int
	generation              string
	firstPageAt, lastPageAt time.Time
}

// listProfiles returns the profiles of those users for whom users.list is cheaper than users.info.
func (a *App) listProfiles(ctx context.Context, users []string, self *slackapi.AuthTestResponse) (map[string]identity.Profile, error) {
	if len(users) < minUsersPerPage {
		return nil, nil
	}
	d := &a.directory
	if err := d.semaphore.Acquire(ctx, 1); err != nil {
		return nil, chat.NewError(chat.Unavailable, fmt.Errorf("users.list: %w", err))
	}
	defer d.semaphore.Release(1)
	generation, err := a.env.Values.GetValue(ctx, a.getChangesPrefix()+generationKey)
	if err != nil {
		return nil, chat.NewError(chat.Unavailable, fmt.Errorf("reading changed profiles: %w", err))
	}
	if d.isStale.Swap(false) || string(generation) != d.generation || time.Since(d.lastPageAt) > directoryIdleTTL || time.Since(d.firstPageAt) > directoryMaxAge {
		d.generation = string(generation)
		d.profiles, d.cursor, d.pageCount, d.firstPageAt, d.lastPageAt = map[string]identity.Profile{}, "", 0, time.Now(), time.Now()
	}
	found := make(map[string]identity.Profile, len(users))
	for {
		for _, user := range users {
			if profile, listed := d.profiles[user]; listed {
				found[user] = profile
			}
		}
		missingCount := len(users) - len(found)
		if missingCount < minUsersPerPage || d.pageCount > 0 && d.cursor == "" || d.pageCount*minUsersPerPage > len(users) {
			return found, a.removeChangedProfiles(ctx, found)
		}
		page, err := a.client.fetchUserPage(ctx, d.cursor)
		if getSlackCode(err) == "invalid_cursor" {
			d.isStale.Store(true)
		}
		if err != nil {
			return nil, err
		}
		for i := range page.Users {
			d.profiles[page.Users[i].ID] = a.convertUser(&page.Users[i], self)
		}
		d.cursor, d.pageCount, d.lastPageAt = page.Cursor, d.pageCount+1, time.Now()
	}
}

func (c *apiClient) fetchUserPage(ctx context.Context, cursor string) (page slackapi.UserPagination, err error) {
	err = c.callReadMethod(ctx, "users.list", func(ctx context.Context) (err error) {
		page, err = c.api.GetUsersPaginated(slackapi.GetUsersOptionLimit(userPageSize), slackapi.GetUsersOptionCursor(cursor), slackapi.GetUsersOptionIncludeLocale(false)).Next(ctx)
		return err
	})
	return page, err
}

func formatChangesPrefix(app string) string { return "slack/" + app + "/changed/" }

func (a *App) getChangesPrefix() string { return formatChangesPrefix(a.env.Name) }

// eraseAccount deletes account's change marker, the only value that names a user. The marker stops
// an older listing from restoring a deactivated account, so every process's listing is invalidated first.
func eraseAccount(ctx context.Context, values storage.KeyValueStore, account identity.Account) error {
	prefix := formatChangesPrefix(account.App())
	marker, err := values.GetValue(ctx, prefix+account.User())
	if err != nil || marker == nil {
		return err
	}
	err = values.UpdateValue(ctx, prefix+generationKey, changeMarkerTTL, func([]byte) ([]byte, error) { return []byte(rand.Text()), nil })
	if err != nil {
		return err
	}
	return values.UpdateValue(ctx, prefix+account.User(), 0, func([]byte) ([]byte, error) { return nil, nil })
}

// commitProfileChange stores a change marker for all processes before it updates the engine, so that an
// older listing cannot restore a deactivated account.
func (a *App) commitProfileChange(ctx context.Context, profile identity.Profile) error {
	err := a.env.Values.UpdateValue(ctx, a.getChangesPrefix()+profile.Account.User(), changeMarkerTTL, func([]byte) ([]byte, error) { return []byte("changed"), nil })
	if err != nil {
		return err
	}
	return a.env.Engine.UpdateProfile(ctx, profile)
}

// removeChangedProfiles deletes from found each user with a change marker, whose profile in the engine may
// be newer.
func (a *App) removeChangedProfiles(ctx context.Context, found map[string]identity.Profile) error {
	changes, err := a.env.Values.ListByPrefix(ctx, a.getChangesPrefix())
	if err != nil {
		return chat.NewError(chat.Unavailable, fmt.Errorf("reading changed profiles: %w", err))
	}
	if string(changes[a.getChangesPrefix()+generationKey]) != a.directory.generation {
		return chat.NewError(chat.Unavailable, errors.New("users.list: the listing was invalidated while it was read"))
	}
	for key := range changes {
		delete(found, key[len(a.getChangesPrefix()):])
	}
	return nil
}
