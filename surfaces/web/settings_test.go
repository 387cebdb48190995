package web

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestValidationErrorsNameTheirKey(t *testing.T) {
	assert.Empty(t, DefaultSettings().Check())
	for key, invalidate := range map[string]func(*Settings){
		"theme.accent":       func(s *Settings) { s.Theme.Accent = "red; background: url(x)" },
		"theme.mode":         func(s *Settings) { s.Theme.Mode = "sepia" },
		"suggestions":        func(s *Settings) { s.Suggestions = []Suggestion{{Label: "Empty"}} },
		"link_lifetime":      func(s *Settings) { s.LinkLifetime = 15 },
		"embed_origins":      func(s *Settings) { s.EmbedOrigins = []string{"https://*.acme.example"} },
		"trusted_proxies":    func(s *Settings) { s.TrustedProxies = []string{"nginx"} },
		"limits.connections": func(s *Settings) { s.Limits.Connections = 0 },
		"oidc.issuer":        func(s *Settings) { s.OIDC = &OIDC{Issuer: "http://id.acme.example", ClientID: "a", ClientSecret: "b"} },
		"host_tokens.secret": func(s *Settings) { s.HostTokens = &HostTokens{Secret: "hunter2"} },
	} {
		settings := DefaultSettings()
		invalidate(settings)
		if fieldErrors := settings.Check(); assert.Len(t, fieldErrors, 1, key) {
			assert.Equal(t, key, fieldErrors[0].Key)
			assert.NotContains(t, fieldErrors[0].Message, "hunter2")
		}
	}
}
