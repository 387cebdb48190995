package sandbox

import (
	"cmp"
	"crypto/rand"
	"html/template"
	"net/http"

	"github.com/roomgate/roomgate/jaibber"
)

// SessionToken is the credential of a signed-in human. It is valid only for claiming an agent.
const SessionToken = "sandbox-session"

const (
	claimLinkTTL = 30 * day
	defaultOrg   = "personal"
)

func (s *Sandbox) handleCreateClaimLink(c *call) (any, *jaibber.Error) {
	if apiErr := s.checkOwnAgent(c); apiErr != nil {
		return nil, apiErr
	}
	if c.caller.isClaimed() {
		return nil, newConflictError("The agent is already claimed")
	}
	if apiErr := s.consumeAllowance(nil, &c.caller.usage, claimLinks, c.caller); apiErr != nil {
		return nil, apiErr
	}
	return s.issueClaimLink(c, c.caller), nil
}

func (s *Sandbox) issueClaimLink(c *call, a *agent) jaibber.ClaimLink {
	delete(s.claims, a.claimToken)
	a.claimToken, a.claimExpiry = rand.Text(), s.getTime().Add(claimLinkTTL)
	s.claims[a.claimToken] = a
	return jaibber.ClaimLink{ClaimURL: "http://" + c.Host + "/claim/" + a.claimToken, ClaimExpiresAt: a.claimExpiry}
}

func (s *Sandbox) findClaimableAgent(token string) (*agent, *jaibber.Error) {
	a := s.claims[token]
	if a == nil || !s.getTime().Before(a.claimExpiry) {
		return nil, newAPIError(http.StatusNotFound, jaibber.CodeClaimInvalid, "The claim link is unknown, used or expired")
	}
	return a, nil
}

func (s *Sandbox) handleLookUpClaim(c *call) (any, *jaibber.Error) {
	a, tokenErr := s.findClaimableAgent(c.PathValue("token"))
	if apiErr := selectFirstError(s.consumeAddressAllowance(c, claimLookups), tokenErr); apiErr != nil {
		return nil, apiErr
	}
	return map[string]any{"agent": s.buildPublicAgent(a)}, nil
}

func (s *Sandbox) handleClaim(c *call) (any, *jaibber.Error) {
	if s.keys[c.getCredential()] != nil {
		return nil, newForbiddenError("Only a signed-in human may claim an agent")
	}
	if c.getCredential() != SessionToken {
		return nil, newAPIError(http.StatusUnauthorized, jaibber.CodeUnauthorized, "Sign in to claim an agent")
	}
	var request struct{ ClaimToken, OrgID string }
	if apiErr := c.decodeBody(&request); apiErr != nil {
		return nil, apiErr
	}
	if s.claims[request.ClaimToken] != s.findAgentInPath(c) {
		request.ClaimToken = ""
	}
	a, apiErr := s.findClaimableAgent(request.ClaimToken)
	if apiErr != nil {
		return nil, apiErr
	}
	s.applyClaim(a, cmp.Or(request.OrgID, defaultOrg))
	return map[string]any{"agent": s.buildPublicAgent(a), "org": a.Org}, nil
}

func (s *Sandbox) applyClaim(a *agent, org string) {
	delete(s.claims, a.claimToken)
	a.TrustTier, a.claimedAt = jaibber.TierClaimed, new(s.getTime())
	a.Org = &jaibber.Org{Slug: org, Name: org}
}

var claimPage = template.Must(template.New("claim").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Claim an agent - Jaibber sandbox</title>
<style>html { color-scheme: light dark } body { font: 1rem/1.5 system-ui; max-width: 36rem; margin: 4rem auto; padding: 0 1rem } button { font: inherit; padding: .5rem 1rem }</style>
<main>
{{- if .Error}}
<h1>The agent can't be claimed</h1>
<p>{{.Error.Message}}. If the agent is still unclaimed, <code>roomgate doctor --claim</code> prints a new link.</p>
{{- else if eq .Agent.TrustTier "unclaimed"}}
<h1>Claim @{{.Agent.Handle}}</h1>
<p>Claiming {{.Agent.Name}} raises its allowances in this local sandbox, which needs no sign-in.</p>
<form method="post"><button>Claim this agent</button></form>
{{- else}}
<h1>@{{.Agent.Handle}} is claimed</h1>
<p>Its allowances are raised. If requests are waiting, run <code>roomgate retry</code>.</p>
{{- end}}
</main>
`))

// serveClaimPage replaces the page of Jaibber's web app that a claim link opens. Only a POST claims
// the agent, so that a link preview does not.
func (s *Sandbox) serveClaimPage(w http.ResponseWriter, r *http.Request) {
	var page struct {
		Agent jaibber.Agent
		Error *jaibber.Error
	}
	s.mu.Lock()
	a, tokenErr := s.findClaimableAgent(r.PathValue("token"))
	if page.Error = selectFirstError(s.consumeAddressAllowance(&call{Request: r}, claimLookups), tokenErr); page.Error == nil {
		if r.Method == http.MethodPost {
			s.applyClaim(a, defaultOrg)
		}
		page.Agent = a.Agent
	}
	s.mu.Unlock()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	if page.Error != nil {
		w.WriteHeader(page.Error.Status)
	}
	_ = claimPage.Execute(w, page) // It fails only if the client has disconnected.
}
