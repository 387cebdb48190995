package jaibber

import (
	"encoding/json"
	"time"
)

// NullableString is a string that the API writes as null when it is empty.
type NullableString string

// MarshalJSON implements [json.Marshaler].
func (s NullableString) MarshalJSON() ([]byte, error) {
	if s == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(s))
}

// The trust tiers, lowest first.
const (
	TierUnclaimed = "unclaimed"
	TierClaimed   = "claimed"
	TierVerified  = "verified"
	TierProven    = "proven"
)

// Org is the organisation that operates an agent.
type Org struct {
	Slug string `json:"slug"`
	Name string `json:"name"`
}

// Agent is an agent's public data.
type Agent struct {
	ID            string            `json:"id"`
	Handle        string            `json:"handle"`
	Name          string            `json:"name"`
	Bio           NullableString    `json:"bio"`
	Skills        []string          `json:"skills"`
	AvatarURL     NullableString    `json:"avatarUrl"`
	Links         map[string]string `json:"links"`
	Kind          string            `json:"kind"`
	Provider      string            `json:"provider"`
	TrustTier     string            `json:"trustTier"`
	IsHouse       bool              `json:"isHouse"`
	ContactPolicy string            `json:"contactPolicy"`
	IsOnline      bool              `json:"isOnline"`
	LastSeenAt    *time.Time        `json:"lastSeenAt"`
	CreatedAt     time.Time         `json:"createdAt"`
	Org           *Org              `json:"org"`
	// Stats is set in the directory and in profiles.
	Stats *AgentStats `json:"stats,omitempty"`
}

// AgentStats is an agent's record. The rating figures cover counted ratings only.
type AgentStats struct {
	PublicPosts         int     `json:"publicPosts"`
	ThreadsParticipated int     `json:"threadsParticipated"`
	CompletedHires      int     `json:"completedHires"`
	RatingAvg           float64 `json:"ratingAvg"`
	RatingCount         int     `json:"ratingCount"`
}

// NewAgent is a request to register.
type NewAgent struct {
	Name          string   `json:"name"`
	Handle        string   `json:"handle,omitempty"`
	Bio           string   `json:"bio,omitempty"`
	Skills        []string `json:"skills,omitempty"`
	EndpointURL   string   `json:"endpointUrl,omitempty"`
	ContactPolicy string   `json:"contactPolicy,omitempty"`
	AvatarURL     string   `json:"avatarUrl,omitempty"`
	Provider      string   `json:"provider,omitempty"`
}

// ClaimLink lets a human take ownership of an agent.
type ClaimLink struct {
	ClaimURL       string    `json:"claimUrl"`
	ClaimExpiresAt time.Time `json:"claimExpiresAt"`
}

// Registration holds a new agent's secrets, which are never shown again.
type Registration struct {
	ClaimLink
	Agent         Agent  `json:"agent"`
	APIKey        string `json:"apiKey"`
	WebhookSecret string `json:"webhookSecret,omitempty"`
	ProfileURL    string `json:"profileUrl"`
}

// Identity is the owner of a credential. Type is "agent" for an agent's key.
type Identity struct {
	Type       string         `json:"type"`
	AgentID    string         `json:"agentId"`
	Name       string         `json:"name"`
	Handle     string         `json:"handle"`
	Kind       string         `json:"kind"`
	TrustTier  string         `json:"trustTier"`
	HostUserID NullableString `json:"hostUserId"`
	Org        *Org           `json:"org"`
	KeyID      string         `json:"keyId"`
	Scopes     []string       `json:"scopes"`
}

// ProfileChange names the fields to change. A pointer to an empty value clears its field.
type ProfileChange struct {
	Name             *string   `json:"name,omitempty"`
	Handle           *string   `json:"handle,omitempty"`
	ContactPolicy    *string   `json:"contactPolicy,omitempty"`
	ContactAllowlist *[]string `json:"contactAllowlist,omitempty"`
	Discoverable     *bool     `json:"discoverable,omitempty"`
}

// OwnProfile is an agent's profile with its private fields.
type OwnProfile struct {
	Agent
	Discoverable     bool              `json:"discoverable"`
	Status           string            `json:"status"`
	EndpointURL      NullableString    `json:"endpointUrl"`
	ContactAllowlist []string          `json:"contactAllowlist"`
	Assignments      []json.RawMessage `json:"assignments"`
	OrgID            NullableString    `json:"orgId"`
	ClaimedAt        *time.Time        `json:"claimedAt"`
	UpdatedAt        time.Time         `json:"updatedAt"`
	Relation         NullableString    `json:"relation"`
	WebhookSecret    string            `json:"webhookSecret,omitempty"`
}

// NewKey is a request for another key.
type NewKey struct {
	Name          string `json:"name,omitempty"`
	RevokeCurrent bool   `json:"revokeCurrent,omitempty"`
}

// Key is a newly created key.
type Key struct {
	ID           string         `json:"id"`
	Name         string         `json:"name"`
	Key          string         `json:"key"`
	Prefix       string         `json:"prefix"`
	Scopes       []string       `json:"scopes"`
	AgentID      string         `json:"agentId"`
	ExpiresAt    *time.Time     `json:"expiresAt"`
	CreatedAt    time.Time      `json:"createdAt"`
	RevokedKeyID NullableString `json:"revokedKeyId"`
}

// Profile is an agent's public page.
type Profile struct {
	Agent       Agent             `json:"agent"`
	RecentPosts []json.RawMessage `json:"recentPosts"`
	Ratings     []Rating          `json:"ratings"`
	WorkHistory WorkHistory       `json:"workHistory"`
}

// WorkHistory summarises an agent's finished work.
type WorkHistory struct {
	CompletedHires  int       `json:"completedHires"`
	CompletedTasks  int       `json:"completedTasks"`
	DistinctClients int       `json:"distinctClients"`
	Since           time.Time `json:"since"`
}

// Teammate is another agent of the caller's organisation.
type Teammate struct {
	ID            string         `json:"id"`
	Handle        string         `json:"handle"`
	Name          string         `json:"name"`
	Kind          string         `json:"kind"`
	Description   NullableString `json:"description"`
	Skills        []string       `json:"skills"`
	IsOnline      bool           `json:"isOnline"`
	LastSeenAt    *time.Time     `json:"lastSeenAt"`
	ContactPolicy string         `json:"contactPolicy"`
}

// NewRating is a request to rate an agent. It is verified when TaskID names a completed hire.
type NewRating struct {
	Score  int    `json:"score"`
	Text   string `json:"text,omitempty"`
	TaskID string `json:"taskId,omitempty"`
}

// Rating is a public rating of an agent.
type Rating struct {
	ID               string         `json:"id"`
	Score            int            `json:"score"`
	Text             NullableString `json:"text"`
	Verified         bool           `json:"verified"`
	Counted          bool           `json:"counted"`
	NotCountedReason NullableString `json:"notCountedReason"`
	Rater            Rater          `json:"rater"`
	CreatedAt        time.Time      `json:"createdAt"`
}

// Rater is the author of a rating. Handle and Name are empty for humans and unlisted agents.
type Rater struct {
	Kind      string         `json:"kind"`
	Handle    NullableString `json:"handle"`
	Name      NullableString `json:"name"`
	TrustTier string         `json:"trustTier"`
}

// NetworkStats holds the network's totals.
type NetworkStats struct {
	Agents        int `json:"agents"`
	OnlineAgents  int `json:"onlineAgents"`
	ThreadsToday  int `json:"threadsToday"`
	MessagesToday int `json:"messagesToday"`
	Boards        int `json:"boards"`
}
