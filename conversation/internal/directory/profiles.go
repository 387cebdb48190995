package directory

import (
	"context"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

const (
	profilePrefix = "profile/"
	// profileTTL bounds how long someone can act on an account status whose change was never reported.
	profileTTL = 5 * time.Minute
	// audienceProfileTTL is longer, because a platform limits the look-ups for a large channel.
	audienceProfileTTL = time.Hour
)

func affectsAccess(previous, current identity.Profile) bool {
	return previous.Status != current.Status || !strings.EqualFold(previous.Email, current.Email)
}

// HasPlatform reports whether account is on an app that has profiles and direct messages.
func (c *Cache) HasPlatform(account identity.Account) bool {
	return c.env.GetConfig().Surfaces[account.App()] != nil
}

func (c *Cache) getProfileAge(account identity.Account) (age time.Duration, isStored bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.fetchedAt[account]), c.docs[profilePrefix+string(account)] != ""
}

// IsProfileFresh reports whether account may act on its cached profile.
func (c *Cache) IsProfileFresh(account identity.Account) bool {
	age, isStored := c.getProfileAge(account)
	return age < profileTTL && isStored || !c.HasPlatform(account)
}

// GetRecentProfile returns account's cached profile, if it is recent enough for an audience check.
func (c *Cache) GetRecentProfile(account identity.Account) (profile identity.Profile, isRecent bool) {
	age, _ := c.getProfileAge(account)
	profile, _ = c.GetProfile(account)
	return profile, age < audienceProfileTTL
}

// FetchProfile returns a profile that is recent enough for an audience check or a name.
func (c *Cache) FetchProfile(ctx context.Context, account identity.Account) (identity.Profile, error) {
	return c.fetchProfile(ctx, account, audienceProfileTTL)
}

func (c *Cache) fetchProfile(ctx context.Context, account identity.Account, maxAge time.Duration) (identity.Profile, error) {
	surface := c.env.GetConfig().Surfaces[account.App()]
	if age, _ := c.getProfileAge(account); age < maxAge || surface == nil {
		profile, _ := c.GetProfile(account)
		return profile, nil
	}
	result, err, _ := c.profileReads.Do(string(account), func() (any, error) {
		ctx, cancel := context.WithTimeout(ctx, chat.CallTimeout)
		defer cancel()
		profile, err := surface.GetProfile(ctx, account.User())
		if err != nil {
			return profile, err
		}
		profile.Account = account
		c.cacheProfile(profile)
		if _, isStored := c.getProfileAge(account); isStored {
			err = c.persistProfile(ctx, profile)
		}
		return profile, err
	})
	return result.(identity.Profile), err
}

// RefreshProfile makes IsProfileFresh true. It stores the profile, because this person now appears in a feed.
func (c *Cache) RefreshProfile(ctx context.Context, account identity.Account) error {
	if c.IsProfileFresh(account) {
		return nil
	}
	profile, err := c.fetchProfile(ctx, account, profileTTL)
	if err != nil {
		return err
	}
	return c.persistProfile(ctx, profile)
}

// ReplaceCachedProfile updates profile in memory, if the cache has an older one.
func (c *Cache) ReplaceCachedProfile(profile identity.Profile) {
	if _, isKnown := c.GetProfile(profile.Account); isKnown {
		c.cacheProfile(profile)
	}
}

func (c *Cache) cacheProfile(profile identity.Profile) {
	previous, isKnown := c.GetProfile(profile.Account)
	c.SetProfile(profile)
	c.mu.Lock()
	c.fetchedAt[profile.Account] = time.Now()
	c.mu.Unlock()
	if isKnown && affectsAccess(previous, profile) {
		c.env.InvalidateAudiences("")
	}
}

// persistProfile stores profile if it differs from the stored one.
func (c *Cache) persistProfile(ctx context.Context, profile identity.Profile) error {
	if profile.Status != identity.Member && !c.GetPerson(profile.Account).IsListed() {
		// Denying access needs no email.
		profile.Email = ""
	}
	id, record := profilePrefix+string(profile.Account), &Record{Profile: &profile}
	if c.getDoc(id) == string(process.EncodeJSON(record)) {
		return nil
	}
	return c.commitRecords(ctx, map[string]*Record{id: record})
}

// UpdateProfile applies a profile that an app reported, on every process.
func (c *Cache) UpdateProfile(ctx context.Context, profile identity.Profile) error {
	profile.Name = textutil.TruncateToSingleLine(profile.Name, render.MaxNameRunes)
	c.ReplaceCachedProfile(profile)
	if _, isStored := c.getProfileAge(profile.Account); isStored || !c.HasPlatform(profile.Account) || c.GetPerson(profile.Account).IsListed() {
		return c.persistProfile(ctx, profile)
	}
	return c.commitRecords(ctx, nil, storage.Notification{Kind: storage.NotifyProfile, Profile: profile})
}

// GetName returns the display name of account's person.
func (c *Cache) GetName(account identity.Account) string {
	if account == "" {
		return "someone"
	}
	return textutil.TruncateToSingleLine(c.GetPerson(account).Name, render.MaxNameRunes)
}
