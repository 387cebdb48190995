package agenttest

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/roomgate/roomgate/agents/prompt"
	"github.com/roomgate/roomgate/conversation/agent"
)

// HireAgent implements [agent.Marketplace]. It reuses any session that has only the hired agent.
func (b *Backend) HireAgent(ctx context.Context, turn agent.Turn) (*agent.CreatedSession, error) {
	return runCallWithResult(ctx, b, "HireAgent", func() (*agent.CreatedSession, error) {
		var existing *Session
		if index := slices.IndexFunc(b.sessions, func(session *Session) bool { return slices.Equal(session.Handles, turn.Handles) }); index >= 0 {
			existing = b.sessions[index]
		}
		return b.addFirstMessage(turn, existing, Forward{Text: prompt.FormatInput(turn), HireID: b.generateID("task")})
	})
}

// FindHire implements [agent.Marketplace].
func (b *Backend) FindHire(ctx context.Context, turn agent.Turn, _ time.Time) (*agent.CreatedSession, error) {
	return runCallWithResult(ctx, b, "FindHire", func() (*agent.CreatedSession, error) { return b.cloneCreatedSession(turn.ID), nil })
}

// CancelHire implements [agent.Marketplace].
func (b *Backend) CancelHire(ctx context.Context, _ agent.CallOptions, hireID string) error {
	return b.runCall(ctx, "CancelHire", func() error {
		index := slices.IndexFunc(b.forwards, func(forward Forward) bool { return forward.HireID == hireID })
		if index >= 0 && !slices.Contains(b.cancelledHires, hireID) {
			b.cancelledHires = append(b.cancelledHires, hireID)
			b.appendEvent(agent.Event{SessionID: b.forwards[index].SessionID, Hire: &agent.HireUpdate{ID: hireID, Status: agent.HireCancelled}, SelfInitiated: true})
		}
		return nil
	})
}

// RateAgent implements [agent.Marketplace].
func (b *Backend) RateAgent(ctx context.Context, _ agent.CallOptions, rating agent.Rating) error {
	return b.runCall(ctx, "RateAgent", func() error {
		b.ratings = append(slices.DeleteFunc(b.ratings, func(old agent.Rating) bool { return old.HireID == rating.HireID }), rating)
		return nil
	})
}

// DescribeAgents implements [agent.Directory].
func (b *Backend) DescribeAgents(ctx context.Context, _ agent.CallOptions, handles []string) ([]agent.Listing, error) {
	return runCallWithResult(ctx, b, "DescribeAgents", func() (listings []agent.Listing, _ error) {
		for _, handle := range handles {
			listing, isListed := b.listings[handle]
			if !isListed {
				listing = agent.Listing{Handle: handle, Known: true, Name: handle, Online: true, Teammate: true}
			}
			listings = append(listings, listing)
		}
		return listings, nil
	})
}

// SearchAgents implements [agent.Directory].
func (b *Backend) SearchAgents(ctx context.Context, _ agent.CallOptions, skill string) ([]agent.Listing, error) {
	return runCallWithResult(ctx, b, "SearchAgents", func() (listings []agent.Listing, _ error) {
		for _, handle := range slices.Sorted(maps.Keys(b.listings)) {
			if slices.Contains(b.listings[handle].Skills, skill) {
				listings = append(listings, b.listings[handle])
			}
		}
		return listings, nil
	})
}
