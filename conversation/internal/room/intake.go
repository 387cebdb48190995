package room

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/backfill"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/timeutil"
	"github.com/roomgate/roomgate/identity"
)

const (
	// orphanTTL exceeds a platform's last redelivery of the mention that a reply may follow.
	orphanTTL = 10 * time.Minute
	// maxOrphanCount also bounds the remembered gaps.
	maxOrphanCount = 5000
	// profileRetryTimeout bounds how long an unreadable profile may block its input's thread.
	profileRetryTimeout = 15 * time.Minute
	profileErrorPrefix  = "profile/"
)

// filledGap identifies a gap that has been read. epoch changes when the app reconnects.
type filledGap struct {
	since time.Time
	epoch int64
}

// intake fetches what an input needs before it can be handled: missed messages, profiles and audiences.
type intake struct {
	*parts
	// orphans are replies, oldest first, whose thread is not known to be work.
	orphans []*input.Input
	// filledGaps holds the last gap that was read, by queue key.
	filledGaps map[string]filledGap
	// expiryNotified holds the accounts that have been told that their messages wait for the room's grant.
	expiryNotified map[identity.Account]bool
}

// ensurePrerequisites reports whether in can be handled now, and otherwise starts to fetch what it lacks.
func (i *intake) ensurePrerequisites(in *input.Input) bool {
	m, account := in.Message, in.GetAccount()
	if m == nil && in.Press == nil {
		return in.Event == nil || !i.agents.Hires.IsHireInFlight(in.Event.SessionID) && i.areAuthorsKnown(in)
	}
	if in.MayBeUnrelatedReply() {
		if t := i.messages.findTopic(in); t == nil || t.MentionsOnly {
			i.addOrphan(in)
			return false
		}
	}
	if m != nil && !in.Prerequisites.IsHistoryChecked {
		if gapStart := i.findUnreadGap(in); !gapStart.IsZero() || in.PredatesProcess {
			i.fillGap(in, gapStart)
			return false
		}
	}
	if in.Prerequisites.IsProfileUnreadable {
		return true
	}
	if !i.people.IsProfileFresh(account) || m != nil && !in.Prerequisites.HasNames && len(m.Mentions) > 0 {
		i.fetchProfiles(in)
		return false
	}
	return i.isAuthorRoleKnown(in) && (i.getRole(account) == identity.NoRole || i.isSourceApproved(m))
}

// areAuthorsKnown returns false while in is a reply for one person that names no parent, and the
// first backfill may yet show that a restore has lost a second author of its work.
func (i *intake) areAuthorsKnown(in *input.Input) bool {
	reply := in.Event.Reply
	if reply == nil || reply.Parent != "" || !reply.Hold && reply.Decision == nil || i.tx.Now.Sub(in.Received) >= orphanTTL {
		return true
	}
	if !slices.ContainsFunc(i.tx.Room.Surfaces, func(key chat.SurfaceKey) bool { return i.backfill.GetApp(key.App()).MayHaveLostMessages() }) {
		// Another process may have committed the lost messages.
		i.tx.Inputs.Refetch()
		if i.tx.Inputs.Fetch(); !slices.ContainsFunc(i.tx.Inputs.List(), func(other *input.Input) bool {
			return other.PriorOutcome != "" && !slices.Contains(i.orphans, other)
		}) {
			return true
		}
	}
	time.AfterFunc(time.Second, func() { i.tx.Post(func() { i.tx.Inputs.MarkReady(in) }) })
	return false
}

// isAuthorRoleKnown tells in's author once if their role is unknown until the platform recovers.
func (i *intake) isAuthorRoleKnown(in *input.Input) bool {
	account := in.GetAccount()
	if !i.audience.EnsureMembersCurrent() {
		return false
	}
	if !i.audience.HasExpiredGrant(account) {
		delete(i.expiryNotified, account)
		return true
	}
	if in.Message != nil && !i.expiryNotified[account] {
		maputil.Set(&i.expiryNotified, account, true)
		i.publisher.SendRejection(publish.NewRequester(in.Message, nil), "I can't check who belongs to this room at the moment. Your message is kept, and will be handled when I can.")
	}
	return false
}

// isSourceApproved reports whether m, which may be nil, may enter the feed. In a team room, text
// does so only from a channel that the whole team can see.
func (i *intake) isSourceApproved(m *chat.Message) bool {
	if tx := i.tx; m == nil || !tx.Config.IsInSharedChannel(m) || tx.Config.IsPrivate(tx.Name) || !tx.Room.HasSurface(m.GetSurface()) {
		return true
	}
	if i.audience.IsVisibleToTeam(m.GetSurface()) {
		return true
	}
	parsed := command.Parse(m)
	return !parsed.IsRequest() && parsed.Name != command.Hire
}

// fetchPrerequisite blocks in's queue during call, and for a back-off more unless isSettled accepts its result.
func (i *intake) fetchPrerequisite(in *input.Input, call func(context.Context) error, isSettled func(error) bool) {
	in.IsBusy = true
	unblock := func() {
		in.IsBusy = false
		i.tx.Inputs.MarkReady(in)
	}
	i.tx.CallAfterCommit(func(ctx context.Context) func() {
		err := call(ctx)
		return func() {
			if isSettled(err) {
				unblock()
				return
			}
			if in.Prerequisites.FailureCount++; in.Prerequisites.FailureCount == 1 {
				i.tx.Env.Log.Warn("a message waits for the platform", "room", i.tx.Name, "account", in.GetAccount(), "error", err)
			}
			_, retryAfter := chat.ClassifyError(err)
			time.AfterFunc(max(retryAfter, process.Backoff.ComputeDelay(in.Prerequisites.FailureCount)), func() { i.tx.Post(unblock) })
		}
	})
}

// fetchProfiles reads the profiles of in's author and of the people whom it mentions. It stops retrying
// the author's after profileRetryTimeout, or after [backfill.MaxReadRetries] for an error that is not transient.
func (i *intake) fetchProfiles(in *input.Input) {
	account, state := in.GetAccount(), &in.Prerequisites
	var mentions []chat.Mention
	if in.Message != nil && !state.HasNames {
		mentions = in.Message.Mentions[:min(len(in.Message.Mentions), command.MaxMentions)]
	}
	i.fetchPrerequisite(in, func(ctx context.Context) error {
		for _, mention := range mentions {
			if mention.Account != "" {
				_, _ = i.people.FetchProfile(ctx, mention.Account) // Without a name the agent gets the id.
			}
		}
		return i.people.RefreshProfile(ctx, account)
	}, func(err error) bool {
		if state.HasNames = true; err == nil {
			return true
		}
		code, _ := chat.ClassifyError(err)
		state.ProfileFailedAt = cmp.Or(state.ProfileFailedAt, i.tx.Now)
		state.IsProfileUnreadable = i.tx.Now.Sub(state.ProfileFailedAt) >= profileRetryTimeout ||
			state.FailureCount >= backfill.MaxReadRetries && (code == chat.Unrecognized || backfill.IsPermanentReadError(err))
		if subject := "profile of " + string(account); state.IsProfileUnreadable {
			i.tx.Errors.ReportLoss(subject, "It could not be read, so a message or button press was rejected and its author was told.")
		} else {
			i.tx.Errors.Set(profileErrorPrefix+string(account), subject, "It cannot be read, so a message or button press waits: "+err.Error())
		}
		return state.IsProfileUnreadable
	})
}

func (i *intake) clearProfileError(in *input.Input) {
	if len(i.tx.Errors.ByKey) > 0 {
		i.tx.Errors.Clear(profileErrorPrefix + string(in.GetAccount()))
	}
}

// rejectUnverifiedInput tells in's author that nothing was done. A cached profile is not used
// instead, because it may give a role that the account no longer has.
func (i *intake) rejectUnverifiedInput(in *input.Input) {
	const reason = "The chat platform did not let me check your account. Try again; if this repeats, ask an admin to run `roomgate doctor`."
	if in.Press != nil {
		i.publisher.SendRejection(publish.NewPressRequester(in.Press), "That button did nothing. "+reason)
		return
	}
	i.publisher.SendRejection(publish.NewRequester(in.Message, nil), render.NotSent+reason)
	if i.tx.Room != nil && command.MayStartHeldWork(in.Message, i.tx.Room.Agents) {
		// The author's next attempt in this thread must be held too.
		in.PriorOutcome = input.OutcomeAnswered
		i.messages.recoverLostMessage(in)
	}
}

// findUnreadGap returns the platform time from which in's conversation may have messages that the
// database lacks, or zero if there is no such gap or the room has already read it.
func (i *intake) findUnreadGap(in *input.Input) time.Time {
	m, since := in.Message, in.Gap
	if m.Channel != "" && m.Thread != "" && in.PriorOutcome == "" {
		// Backfill cannot list every old thread, and a restore may have lost a held request in this one.
		if restoredFrom := i.backfill.GetApp(m.App).GetRestoredFrom(); !restoredFrom.IsZero() && i.messages.findTopic(in) == nil {
			since = timeutil.GetEarliest(since, restoredFrom)
		}
	}
	if filled := i.filledGaps[in.Queue]; since.IsZero() || filled.since.Equal(since) && filled.epoch == i.tx.Env.GetAudienceEpoch(m.App) {
		return time.Time{}
	}
	return since
}

// fillGap receives the messages of in's conversation from gapStart, so that they are handled before in.
func (i *intake) fillGap(in *input.Input, gapStart time.Time) {
	state, app := &in.Prerequisites, i.backfill.GetApp(in.Message.App)
	gap := filledGap{gapStart, i.tx.Env.GetAudienceEpoch(in.Message.App)}
	request := backfill.GapRequest{Message: in.Message, Since: gapStart, MayBeRedelivery: in.PredatesProcess, IsLastAttempt: state.FailureCount >= backfill.MaxReadRetries}
	var result backfill.GapResult
	i.fetchPrerequisite(in, func(ctx context.Context) (err error) {
		result, err = app.ReadGap(ctx, request)
		return err
	}, func(err error) bool {
		if err != nil {
			return false
		}
		state.IsHistoryChecked, state.HasUnreadGap, state.FailureCount = true, result.IsDeferred, 0
		if in.PriorOutcome = cmp.Or(result.PriorOutcome, in.PriorOutcome); !result.IsDeferred && !gapStart.IsZero() {
			if len(i.filledGaps) >= maxOrphanCount {
				clear(i.filledGaps)
			}
			maputil.Set(&i.filledGaps, in.Queue, gap)
		}
		// Another process may have received some of the messages a moment before.
		i.tx.Inputs.Refetch()
		return true
	})
}

func (i *intake) addOrphan(in *input.Input) {
	i.tx.Inputs.Dequeue(in)
	if i.orphans = append(i.orphans, in); len(i.orphans) > maxOrphanCount {
		i.tx.Inputs.Complete(i.orphans[0], false)
		i.orphans = i.orphans[1:]
	}
}

// requeueOrphans handles the replies of a thread that has become work.
func (i *intake) requeueOrphans(threadKey string) {
	i.orphans = slices.DeleteFunc(i.orphans, func(in *input.Input) bool {
		isInThread := in.Queue == formatThreadQueueKey(threadKey)
		if isInThread {
			i.tx.Inputs.Enqueue(in)
		}
		return isInThread
	})
}

func (i *intake) getNextOrphanExpiry() time.Time {
	if len(i.orphans) == 0 {
		return time.Time{}
	}
	return i.orphans[0].Received.Add(orphanTTL)
}

func (i *intake) dropExpiredOrphans() {
	i.orphans = slices.DeleteFunc(i.orphans, func(in *input.Input) bool {
		isExpired := i.tx.Now.Sub(in.Received) >= orphanTTL && !i.backfill.GetApp(in.Message.App).HasGap()
		if isExpired {
			i.tx.Inputs.Complete(in, false)
		}
		return isExpired
	})
}

// dropInputs removes the unhandled inputs that match, and returns those that were not orphans.
func (i *intake) dropInputs(matches func(*input.Input) bool) (dropped []*input.Input) {
	for _, in := range i.tx.Inputs.List() {
		if matches(in) {
			if i.tx.Inputs.Complete(in, true); !slices.Contains(i.orphans, in) {
				dropped = append(dropped, in)
			}
			i.clearProfileError(in)
		}
	}
	i.orphans = slices.DeleteFunc(i.orphans, matches)
	return dropped
}
