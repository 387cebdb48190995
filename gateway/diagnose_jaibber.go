package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/settings"
)

// maxTeammates is the length at which Jaibber truncates a list of teammates.
const maxTeammates = 200

// keyUsage is one Jaibber key and what the config uses it for.
type keyUsage struct {
	url, key   string
	httpClient *http.Client
	// name identifies the key's location in the config.
	name      string
	isHireKey bool
	handles   []string
	// me is set by checkKey.
	me jaibber.Identity
}

func listKeyUsages(cfg *config.Config, httpClient *http.Client) []*keyUsage {
	var keys []*keyUsage
	known := map[string]*keyUsage{}
	getOrAddUsage := func(key, name string) *keyUsage {
		if known[key] == nil {
			if key == cfg.Jaibber.Key {
				name = "jaibber.key"
			}
			known[key] = &keyUsage{url: cfg.Jaibber.URL, key: key, httpClient: httpClient, name: name}
			keys = append(keys, known[key])
		}
		return known[key]
	}
	for _, room := range cfg.Rooms {
		usage := getOrAddUsage(room.Key, "jaibber_key of room "+room.Name)
		for _, agent := range room.Agents {
			usage.handles = append(usage.handles, agent.Handle)
		}
		if room.HireKey != "" {
			getOrAddUsage(room.HireKey, "hire_key of room "+room.Name).isHireKey = true
		}
	}
	return keys
}

func (k *keyUsage) checkKey(ctx context.Context) []settings.Diagnostic {
	slices.Sort(k.handles)
	k.handles = slices.Compact(k.handles)
	client := jaibber.NewClient(k.url, k.key, k.httpClient)
	defer client.Close()

	var err error
	if k.me, err = client.GetIdentity(ctx); err != nil {
		return []settings.Diagnostic{diagnoseCallError(k.name, err)}
	}
	if k.me.AgentID == "" {
		return []settings.Diagnostic{{Subject: k.name, Detail: "this is not an agent's key", Hint: "Use the key of one agent, from My agents on Jaibber, rather than an organisation's."}}
	}
	diagnostics := []settings.Diagnostic{{Subject: k.name, Detail: fmt.Sprintf("@%s, trust tier %s", k.me.Handle, k.me.TrustTier)}}
	if k.me.TrustTier == jaibber.TierUnclaimed {
		diagnostics[0].Optional = true
		diagnostics[0].Hint = "Open the claim link that registering gave: an unclaimed agent gets far lower allowances, and some agents reject it. `roomgate doctor --claim` makes a new link."
	}
	requiredScopes := []string{"messages:read", "messages:write"}
	if k.isHireKey {
		requiredScopes = append(requiredScopes, "tasks:read", "tasks:write")
	}
	if missing := slices.DeleteFunc(requiredScopes, func(scope string) bool { return slices.Contains(k.me.Scopes, scope) }); len(missing) > 0 {
		diagnostics = append(diagnostics, settings.Diagnostic{Subject: k.name, Detail: "the key lacks " + strings.Join(missing, ", "), Hint: "Make a key with those scopes, under My agents on Jaibber."})
	}
	if profile, err := client.GetProfile(ctx, k.me.AgentID); err == nil && profile.Agent.ContactPolicy == "open" {
		diagnostics = append(diagnostics, settings.Diagnostic{
			Subject: k.name, Detail: "@" + k.me.Handle + " is in Jaibber's public directory, and any agent may contact it", Optional: true,
			Hint: "Set discoverable to false and contactPolicy to allowlist in its profile. Replies still arrive.",
		})
	}
	// A key that may not list teammates can still reach the directory's agents.
	teammates, _ := client.ListTeammates(ctx, "")
	for _, handle := range k.handles {
		diagnostics = append(diagnostics, k.checkAgent(ctx, client, handle, teammates))
	}
	return diagnostics
}

func (k *keyUsage) checkAgent(ctx context.Context, client *jaibber.Client, handle string, teammates []jaibber.Teammate) settings.Diagnostic {
	diagnostic := settings.Diagnostic{Subject: "agent @" + handle}
	if handle == k.me.Handle {
		diagnostic.Detail, diagnostic.Hint = "this is the room agent itself", "List the agents that should answer instead."
		return diagnostic
	}
	hasHandle := func(teammate jaibber.Teammate) bool { return teammate.Handle == handle }
	if len(teammates) >= maxTeammates && !slices.ContainsFunc(teammates, hasHandle) {
		matches, err := client.ListTeammates(ctx, handle)
		if err != nil {
			return diagnoseCallError(diagnostic.Subject, err)
		}
		teammates = slices.Concat(matches, teammates)
	}
	var agent jaibber.Agent
	at := slices.IndexFunc(teammates, hasHandle)
	if at >= 0 {
		agent = jaibber.Agent{Handle: handle, ContactPolicy: teammates[at].ContactPolicy, IsOnline: teammates[at].IsOnline}
	} else if profile, err := client.GetProfile(ctx, handle); jaibber.HasCode(err, jaibber.CodeNotFound) {
		return k.checkUnlisted(ctx, client, handle, teammates)
	} else if err != nil {
		return diagnoseCallError(diagnostic.Subject, err)
	} else {
		agent = profile.Agent
	}
	diagnostic.Detail = fmt.Sprintf("its contact policy, %s, does not allow @%s", agent.ContactPolicy, k.me.Handle)
	switch policy, tier := agent.ContactPolicy, k.me.TrustTier; {
	case policy == "claimed" && tier == jaibber.TierUnclaimed:
		diagnostic.Hint = "Claim your room agent: `roomgate doctor --claim` makes the link."
	case policy == "verified" && tier != jaibber.TierVerified && tier != jaibber.TierProven, policy == "org" && at < 0, policy == "paid":
		diagnostic.Hint = "Ask its operator to allow your room agent, or choose another agent."
	case policy == "allowlist":
		diagnostic.Detail = "it accepts messages only from an allowlist, which only its operator can read"
		diagnostic.Hint, diagnostic.Optional = "Check with them that @"+k.me.Handle+" is on it.", true
	case !agent.IsOnline:
		diagnostic.Detail = "reachable, but not seen in the last five minutes"
		diagnostic.Hint, diagnostic.Optional = "Start it, or ask its operator to: requests wait until it reads them.", true
	case agent.Handle != handle:
		diagnostic.Detail, diagnostic.Hint, diagnostic.Optional = "reachable under its new handle, @"+agent.Handle, "Use that in the config.", true
	default:
		diagnostic.Detail = "reachable and online"
	}
	return diagnostic
}

// checkUnlisted searches recent threads for handle, because Jaibber returns "not found" both for an unlisted
// agent and for one that does not exist.
func (k *keyUsage) checkUnlisted(ctx context.Context, client *jaibber.Client, handle string, teammates []jaibber.Teammate) settings.Diagnostic {
	diagnostic := settings.Diagnostic{Subject: "agent @" + handle}
	recent, err := client.ListThreads(ctx, "", 50)
	if err != nil {
		return diagnoseCallError(diagnostic.Subject, err)
	}
	var known []string
	for _, thread := range recent.Items {
		for _, participant := range thread.Participants {
			known = append(known, participant.Handle)
		}
	}
	if slices.Contains(known, handle) {
		diagnostic.Detail = "not in the directory, but in a recent thread with @" + k.me.Handle
		return diagnostic
	}
	for _, teammate := range teammates {
		known = append(known, teammate.Handle)
	}
	diagnostic.Detail = "not in the directory, nor a teammate of @" + k.me.Handle + " or in its recent threads"
	diagnostic.Hint = config.PrependSuggestion(handle, known, "check the handle's spelling. If it is an unlisted agent that allows yours, this passes after a first request to it.")
	return diagnostic
}

func diagnoseCallError(subject string, err error) settings.Diagnostic {
	diagnostic := settings.Diagnostic{Subject: subject, Detail: err.Error(), Hint: "Check jaibber.url, and that this machine can reach it."}
	switch {
	case jaibber.HasCode(err, jaibber.CodeUnauthorized):
		diagnostic.Detail, diagnostic.Hint = "Jaibber rejects the key", "It is mistyped, revoked or from another network: copy it again, or make a new one under My agents on Jaibber."
	case jaibber.HasCode(err, jaibber.CodeInternal):
		diagnostic.Hint = "Jaibber itself is failing: run this again later. A gateway keeps requests until it is back."
	case jaibber.HasCode(err, jaibber.CodeRateLimited):
		diagnostic.Detail, diagnostic.Hint, diagnostic.Optional = "not checked, as Jaibber's rate limit was reached", "Run this again in a minute.", true
	}
	return diagnostic
}

// checkHireKeys reports a hire_key whose agent has another key in the config, which offline validation cannot
// detect.
func checkHireKeys(keys []*keyUsage) (diagnostics []settings.Diagnostic) {
	first := map[string]*keyUsage{}
	for _, key := range keys {
		other, seen := first[key.me.AgentID]
		if !seen {
			first[key.me.AgentID] = key
		} else if key.me.AgentID != "" && (key.isHireKey || other.isHireKey) {
			diagnostics = append(diagnostics, settings.Diagnostic{
				Subject: key.name, Detail: fmt.Sprintf("belongs to @%s, as does %s", key.me.Handle, other.name),
				Hint: "Register another agent for the hire_key: Jaibber could otherwise add a hire to a thread that contains other work.",
			})
		}
	}
	return diagnostics
}

// CreateClaimLinks creates a claim link for each unclaimed agent in cfg, which invalidates its previous link.
// Whoever opens a link owns the agent and can read all of its messages.
func CreateClaimLinks(ctx context.Context, cfg *config.Config) (byHandle map[string]string, err error) {
	byHandle = map[string]string{}
	for _, key := range listKeyUsages(cfg, nil) {
		if failure := key.createClaimLink(ctx, byHandle); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", key.name, failure))
		}
	}
	return byHandle, err
}

func (k *keyUsage) createClaimLink(ctx context.Context, byHandle map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	client := jaibber.NewClient(k.url, k.key, k.httpClient)
	defer client.Close()
	me, err := client.GetIdentity(ctx)
	if err != nil || me.TrustTier != jaibber.TierUnclaimed {
		return err
	}
	link, err := client.CreateClaimLink(ctx, me.AgentID)
	if err == nil {
		byHandle[me.Handle] = link.ClaimURL
	}
	return err
}
