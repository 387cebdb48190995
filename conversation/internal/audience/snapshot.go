package audience

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/directory"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/retry"
)

const (
	// fetchTimeout allows for paging through a large channel.
	fetchTimeout          = 2 * time.Minute
	maxProfileFetches     = 8
	maxUnauthorizedListed = 20
)

// snapshot is a channel's audience as its platform reported it.
type snapshot struct {
	visibility chat.Visibility
	// profiles excludes the exempt users.
	profiles []identity.Profile
	err      error
}

func fetchAudience(ctx context.Context, config *process.Config, people *directory.Cache, key chat.SurfaceKey) snapshot {
	surface := config.Surfaces[key.App()]
	if surface == nil {
		return snapshot{err: errors.New("the config has no such app")}
	}
	fetchCtx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	reported, err := surface.GetAudience(fetchCtx, key.Channel())
	if err == nil && reported.Visibility == chat.VisibilityUnknown {
		err = errors.New("the platform did not say who can see it")
	}
	if err != nil {
		return snapshot{err: err}
	}
	result := snapshot{visibility: reported.Visibility}
	if result.visibility == chat.VisibilityExternal {
		return result
	}
	isExempt := make(map[string]bool, len(reported.ExemptUsers))
	for _, user := range reported.ExemptUsers {
		isExempt[user] = true
	}
	members := slices.DeleteFunc(slices.Clone(reported.Members), func(user string) bool { return isExempt[user] })
	result.profiles = make([]identity.Profile, len(members))
	fetches, ctx := errgroup.WithContext(ctx)
	fetches.SetLimit(maxProfileFetches)
	for i, user := range members {
		account := identity.NewAccount(key.App(), user)
		profile, isKnown := reported.Profiles[user]
		if !isKnown {
			profile, isKnown = people.GetRecentProfile(account)
		}
		if profile.Account = account; isKnown {
			result.profiles[i] = profile
			continue
		}
		fetches.Go(func() (err error) {
			for {
				result.profiles[i], err = people.FetchProfile(ctx, account)
				if code, retryAfter := chat.ClassifyError(err); code != chat.Throttled || !retry.Sleep(ctx, process.ClampRetryAfter(retryAfter)) {
					return err
				}
			}
		})
	}
	if err := fetches.Wait(); err != nil {
		return snapshot{err: err}
	}
	return result
}

// listViewers returns the profiles of the people, as opposed to bots and deactivated accounts.
func (s snapshot) listViewers() []identity.Profile {
	return slices.DeleteFunc(slices.Clone(s.profiles), func(profile identity.Profile) bool {
		return profile.Status == identity.Bot || profile.Status == identity.Deactivated
	})
}

// evaluateAudience returns why room may not be shown on key to s's audience, or nil. allowsPrivateEntries
// reports that they may also see what was written while the room was private.
func evaluateAudience(config *process.Config, people *directory.Cache, room string, key chat.SurfaceKey, s snapshot) (pause *feed.Pause, allowsPrivateEntries bool) {
	pause = &feed.Pause{Surface: key, Since: time.Now()}
	switch {
	case s.err != nil:
		pause.Unknown, pause.Reason, pause.Detail = true, "I can't find out who can see this channel.", s.err.Error()
	case s.visibility == chat.VisibilityExternal:
		pause.Reason = "This channel is shared with another organisation."
	case s.visibility == chat.VisibilityTeam && config.IsPrivate(room):
		pause.Reason = "This room is private, and this channel is not."
	case s.visibility == chat.VisibilityMembers && !config.IsPrivate(room):
		pause.Reason = "This channel is private, and its room is open to the whole team, who could read what is asked here."
		pause.Hint = fmt.Sprintf("In room %q, replace `visibility: team` with `members_from: %q`, or use a public channel.", room, key)
	}
	if pause.Reason != "" {
		return pause, false
	}
	unauthorizedCount := 0
	for _, profile := range s.listViewers() {
		if people.GetProfileRoles(profile, room).Current != identity.NoRole {
			continue
		}
		if people.GetPerson(profile.Account).Blocked {
			pause.Hint = "Someone who is blocked can still see the channel. Remove them from it, or deactivate their account. Add anyone else listed to the room's `members`."
		}
		if unauthorizedCount++; unauthorizedCount <= maxUnauthorizedListed {
			profile.Email = ""
			pause.UnauthorizedViewers = append(pause.UnauthorizedViewers, profile)
		}
	}
	switch unauthorizedCount {
	case 0:
		return nil, config.IsPrivate(room)
	case 1:
		pause.Reason = "Someone who can see this channel is not a member of its room."
	default:
		pause.Reason = fmt.Sprintf("%d people who can see this channel are not members of its room.", unauthorizedCount)
	}
	return pause, false
}

// listGrantees returns the sorted full members who get a role, given those who had one. A public
// channel adds nobody.
func (s snapshot) listGrantees(previous []identity.Account) (accounts []identity.Account) {
	// Where the whole team can see a channel, a platform may list only those outside the team.
	if s.visibility == chat.VisibilityTeam && !slices.ContainsFunc(s.profiles, func(p identity.Profile) bool { return p.Status == identity.Member }) {
		return previous
	}
	for _, profile := range s.profiles {
		_, wasGranted := slices.BinarySearch(previous, profile.Account)
		if profile.Status == identity.Member && (wasGranted || s.visibility == chat.VisibilityMembers) {
			accounts = append(accounts, profile.Account)
		}
	}
	slices.Sort(accounts)
	return accounts
}

// CheckOnce asks key's platform who can see it now, and returns why its room may not be shown there,
// or nil. It stores nothing.
func CheckOnce(ctx context.Context, env *process.Env, people *directory.Cache, key chat.SurfaceKey) *feed.Pause {
	config := env.GetConfig()
	room := config.GetRoomOfSurface(key)
	if room == nil || config.IsPullApp(key.App()) {
		return nil
	}
	// A running engine keeps its grants current, but a command has only those that were last stored.
	if from := config.GetMembersFrom(room.Name); from != "" && !env.IsStarted.Load() {
		if source := fetchAudience(ctx, config, people, from); source.visibility == chat.VisibilityMembers {
			people.SetGrant(room.Name, string(from), source.listGrantees(nil))
		}
	}
	pause, _ := evaluateAudience(config, people, room.Name, key, fetchAudience(ctx, config, people, key))
	return pause
}
