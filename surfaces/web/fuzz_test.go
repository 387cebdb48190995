package web

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/surfaces/web/wire"
)

func FuzzParseRequest(f *testing.F) {
	f.Add([]byte(`{"message_type":1,"id":"a","room":"launch","content":"hi","files":[{"name":"a","text":"b"}]}`))
	f.Add([]byte(`{"message_type":5,"thread":"\u0000","before":-1,"frames":[{}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		request, err := parseRequest(data)
		assert.True(t, request.ID == "" || idPattern.MatchString(request.ID))
		if err != nil {
			return
		}
		assert.False(t, strings.ContainsRune(request.Thread+request.Target+request.Query, 0))
		assert.Empty(t, request.Frames)
		reparsed, err := parseRequest(request.Bytes())
		assert.NoError(t, err)
		assert.Equal(t, request.Bytes(), reparsed.Bytes())
	})
}

func FuzzForwardedFor(f *testing.F) {
	for _, claimed := range []string{"", "192.0.2.9", "10.0.0.2, junk,,", "::ffff:10.0.0.3", "fe80::1%eth0"} {
		f.Add(claimed)
	}
	limit := newSignInLimiter(1, []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")})
	getPrefix := func(peer string, forwarded ...string) string {
		return limit.getClientPrefix(&http.Request{RemoteAddr: peer, Header: http.Header{"X-Forwarded-For": forwarded}}).String()
	}
	f.Fuzz(func(t *testing.T, claimed string) {
		assert.Equal(t, "192.0.2.1/32", getPrefix("192.0.2.1:1", claimed), "a direct client is not trusted")
		assert.Equal(t, "192.0.2.1/32", getPrefix("10.0.0.1:1", claimed+", 192.0.2.1"))
		assert.Equal(t, "2001:db8::/64", getPrefix("10.0.0.1:1", claimed, "2001:db8::7, 10.0.0.2"))
		assert.NotEqual(t, netip.Prefix{}.String(), getPrefix("10.0.0.1:1", claimed))
	})
}

func FuzzBearer(f *testing.F) {
	f.Add(wire.Protocol)
	f.Add(" ,, " + wire.BearerProtocol)
	f.Fuzz(func(t *testing.T, others string) {
		parseProtocols := func(protocols string) string {
			return getBearerSecret(&http.Request{Header: http.Header{"Sec-Websocket-Protocol": {protocols}}})
		}
		assert.Equal(t, "SECRET", parseProtocols(wire.BearerProtocol+"SECRET,"+others))
		if !strings.Contains(others, wire.BearerProtocol) {
			assert.Empty(t, parseProtocols(others))
			assert.Equal(t, "SECRET", parseProtocols(others+", "+wire.BearerProtocol+"SECRET"))
		}
	})
}

// An origin goes into the content policy as it is.
func FuzzEmbedOrigin(f *testing.F) {
	for _, origin := range []string{" HTTPS://App.acme.example:443/", "http://[::1]:8090", "https://a; script-src *", "https://a\nb"} {
		f.Add(origin)
	}
	f.Fuzz(func(t *testing.T, origin string) {
		settings := DefaultSettings()
		if settings.EmbedOrigins = []string{origin}; len(settings.Check()) == 0 {
			assert.False(t, strings.ContainsAny(normalizeOrigin(origin), " \t\r\n;,*'"), origin)
		}
	})
}
