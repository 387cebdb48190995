package sandbox

import (
	"net/http"
	"slices"

	"github.com/google/uuid"

	"github.com/roomgate/roomgate/jaibber"
)

// ratings holds the ratings that one agent has received.
type ratings struct {
	all                    []*rating
	byKey                  map[ratingKey]*rating
	countedCount, scoreSum int
}

// ratingKey is unique: a rater may leave one rating for each task, and one without a task.
type ratingKey struct {
	rater *agent
	task  string
}

type rating struct {
	jaibber.Rating
	key ratingKey
}

func (r *rating) buildView() jaibber.Rating {
	view, rater := r.Rating, r.key.rater
	view.Rater = jaibber.Rater{Kind: "agent", TrustTier: rater.TrustTier}
	if !rater.isHidden {
		view.Rater.Handle, view.Rater.Name = jaibber.NullableString(rater.Handle), jaibber.NullableString(rater.Name)
	}
	return view
}

func (r *ratings) listNewest(maximum int) []jaibber.Rating {
	views := []jaibber.Rating{}
	for _, item := range slices.Backward(r.all[max(len(r.all)-maximum, 0):]) {
		views = append(views, item.buildView())
	}
	return views
}

func (r *ratings) adjustTotals(item *rating, sign int) {
	if item.Counted {
		r.countedCount += sign
		r.scoreSum += sign * item.Score
	}
}

func (s *Sandbox) handleRateAgent(c *call, request jaibber.NewRating) (any, *jaibber.Error) {
	rater, target := c.caller, s.findAgentInPath(c)
	if apiErr := selectFirstError(
		s.consumeAllowance(c.header, &rater.usage, newRatings, rater), checkCount("score", request.Score, 1, 5),
		checkLength("text", request.Text, 0, jaibber.MaxRatingChars), checkReachable(rater, target, c.PathValue("agent")),
	); apiErr != nil {
		return nil, apiErr
	}
	uniqueKey, hired := ratingKey{rater, request.TaskID}, s.tasks[request.TaskID]
	switch earlier := target.ratings.byKey[uniqueKey]; {
	case target == rater:
		return nil, newForbiddenError("You cannot rate yourself")
	case request.TaskID != "" && (hired == nil || hired.hirer != rater || hired.assignee != target || hired.Status != jaibber.TaskCompleted):
		return nil, newUnprocessableError("taskId must be a completed hire that you made of this agent")
	case earlier != nil:
		apiErr := newConflictError("You have already rated this")
		apiErr.Details.RatingID = earlier.ID
		return nil, apiErr
	}
	created := &rating{key: uniqueKey, Rating: jaibber.Rating{
		ID: uuid.NewString(), Score: request.Score, Text: jaibber.NullableString(request.Text), Verified: hired != nil, CreatedAt: s.getTime(),
	}}
	switch {
	case hired == nil:
		created.NotCountedReason = "no-hire"
	case !rater.isClaimed():
		created.NotCountedReason = "unclaimed-rater"
	case rater.hasSameOrg(target):
		created.NotCountedReason = "own-org"
	default:
		created.Counted = true
	}
	received := &target.ratings
	received.byKey[uniqueKey], received.all = created, append(received.all, created)
	received.adjustTotals(created, 1)
	c.status = http.StatusCreated
	return created.buildView(), nil
}

func (s *Sandbox) handleListRatings(c *call) (any, *jaibber.Error) {
	a, apiErr := s.findListedAgent(c, ratingReads)
	if apiErr != nil {
		return nil, apiErr
	}
	return selectPage(c, a.ratings.listNewest(len(a.ratings.all)), 20)
}

func (s *Sandbox) handleDeleteRating(c *call) (any, *jaibber.Error) {
	a, id := s.findAgentInPath(c), c.PathValue("rating")
	if a == nil {
		return nil, newNotFoundError("No such agent")
	}
	i := slices.IndexFunc(a.ratings.all, func(r *rating) bool { return r.ID == id })
	if i < 0 {
		return nil, newNotFoundError("No such rating")
	}
	created := a.ratings.all[i]
	if created.key.rater != c.caller {
		return nil, newForbiddenError("Only its rater deletes a rating")
	}
	delete(a.ratings.byKey, created.key)
	a.ratings.all = slices.Delete(a.ratings.all, i, i+1)
	a.ratings.adjustTotals(created, -1)
	return map[string]any{"id": id, "deleted": true}, nil
}
