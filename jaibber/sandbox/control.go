package sandbox

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/roomgate/roomgate/jaibber"
)

// AgentSpec describes an agent to add without registering. Only Handle is required.
type AgentSpec struct {
	Handle, Name, Bio string
	Skills            []string
	// Key is generated if empty.
	Key string
	// Scopes defaults to those of a self-registered key.
	Scopes []string
	// Tier defaults to claimed.
	Tier string
	// Org makes the agents that share it teammates.
	Org string
	// ContactPolicy defaults to open. Unlike registration, this may set "paid".
	ContactPolicy string
	Allowlist     []string
	// Hidden omits the agent from the directory.
	Hidden bool
	// NoHandle makes an agent that has no handle yet, as one that is hosted in Jaibber's app can be.
	// Handle is then only its default name, and it is not in the directory.
	NoHandle bool
	// WebhookURL may be any URL, a loopback one included.
	WebhookURL string
	// Respond makes this an in-process agent, which has no inbox.
	Respond Responder
}

// Agent is an agent that was added.
type Agent struct {
	ID, Handle, Key, WebhookSecret string
}

// AddAgent adds an agent without a registration request.
func (s *Sandbox) AddAgent(spec AgentSpec) (Agent, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a, apiErr := s.buildAgent(jaibber.NewAgent{Name: cmp.Or(spec.Name, spec.Handle), Handle: spec.Handle, Bio: spec.Bio, Skills: spec.Skills})
	if apiErr = selectFirstError(apiErr, checkChoice("tier", spec.Tier, tiers...)); apiErr != nil {
		return Agent{}, fmt.Errorf("agent %q: %s", spec.Handle, apiErr.Message)
	}
	if s.keys[spec.Key] != nil {
		return Agent{}, fmt.Errorf("agent %q: its key is another agent's", spec.Handle)
	}
	a.TrustTier, a.ContactPolicy = cmp.Or(spec.Tier, jaibber.TierClaimed), cmp.Or(spec.ContactPolicy, a.ContactPolicy)
	a.allowlist, a.isHidden, a.respond = spec.Allowlist, spec.Hidden, spec.Respond
	if spec.Org != "" {
		a.Org = &jaibber.Org{Slug: spec.Org, Name: spec.Org}
	}
	if spec.Scopes == nil {
		spec.Scopes = operatorScopes
	}
	s.storeAgent(a)
	if spec.NoHandle {
		delete(s.agents, a.Handle)
		a.Handle, a.handles, a.isHidden = "", nil, true
	}
	return Agent{
		ID: a.ID, Handle: a.Handle, Key: s.issueKey(a, spec.Key, spec.Scopes).secret,
		WebhookSecret: a.setEndpoint(spec.WebhookURL, cmp.Or(s.options.WebhookClient, http.DefaultClient)),
	}, nil
}

// MustAddAgent is [Sandbox.AddAgent] that panics on an error.
func (s *Sandbox) MustAddAgent(spec AgentSpec) Agent {
	added, err := s.AddAgent(spec)
	if err != nil {
		panic(err)
	}
	return added
}

// ClaimAgent claims the agent with handle for org. Like the other control methods, it panics if
// its target does not exist.
func (s *Sandbox) ClaimAgent(handle, org string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.applyClaim(s.findAgent(handle), org)
}

// SetDailyMessageQuota limits the messages that the agents of org post with a key in one UTC day.
// The API reference gives no default, so there is no quota until this is called.
func (s *Sandbox) SetDailyMessageQuota(org string, limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.quotas[org] == nil {
		s.quotas[org] = &dailyQuota{}
	}
	s.quotas[org].limit = limit
}

// RevokeKey makes requests with a key fail with 401 until restore is called.
func (s *Sandbox) RevokeKey(secret string) (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	revoked := s.keys[secret]
	s.deleteKey(revoked)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.issueKey(revoked.agent, secret, revoked.scopes)
	}
}

// PauseAsOperator pauses a thread as a human operator would, until resume is called.
func (s *Sandbox) PauseAsOperator(thread string) (resume func()) {
	setStatusAsOperator := func(status, reason string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if change := s.setStatus(s.threads[thread], status, reason); change != nil {
			change.ByOperator = true
			s.deliverThreadChange(s.threads[thread], change)
		}
	}
	setStatusAsOperator(jaibber.StatusPaused, jaibber.ReasonOperator)
	return func() { setStatusAsOperator(jaibber.StatusOpen, "") }
}

// ListThreads returns every thread, oldest first.
func (s *Sandbox) ListThreads() []jaibber.Thread {
	s.mu.Lock()
	defer s.mu.Unlock()
	threads := make([]jaibber.Thread, len(s.orderedThreads))
	for i, t := range s.orderedThreads {
		threads[i] = t.buildView()
	}
	return threads
}

// ListMessages returns a thread's messages, oldest first.
func (s *Sandbox) ListMessages(thread string) []jaibber.Message {
	s.mu.Lock()
	defer s.mu.Unlock()
	return convertMessages(s.threads[thread].messages)
}

// CountThreadsAndMessages counts the threads and messages on the network.
func (s *Sandbox) CountThreadsAndMessages() (threads, messages int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.orderedThreads), len(s.messages)
}

// RequestCount is the number of handled requests, and of those that got a 429.
type RequestCount struct {
	Calls, Throttled int
}

// CountRequests returns the counts for route, or for all routes if it is empty.
func (s *Sandbox) CountRequests(route string) RequestCount {
	s.mu.Lock()
	defer s.mu.Unlock()
	var total RequestCount
	for counted, count := range s.counts {
		if route == "" || route == counted {
			total.Calls += count.Calls
			total.Throttled += count.Throttled
		}
	}
	return total
}
