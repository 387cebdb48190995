package web_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/internal/test/storetest"
	"github.com/roomgate/roomgate/internal/test/webfixture"
	"github.com/roomgate/roomgate/surfaces/web"
	"github.com/roomgate/roomgate/surfaces/web/wire"
	"github.com/roomgate/roomgate/testkit/webtest"
)

func trustHost(s *web.Settings) {
	s.HostTokens = &web.HostTokens{Secret: hostSecret, TrustMember: true, TrustEmail: true}
	raiseRateLimit(s)
}

// dialAsAlice connects a host token's session for the owner of "launch" and "secret", restricted to "launch".
func dialAsAlice(t *testing.T, g *webfixture.Gateway) *webfixture.Client {
	t.Helper()
	session, err := signInWithHostToken(t, g, "42", map[string]any{"email": "alice@acme.example", "email_verified": true, "member": true, "rooms": "launch"})
	require.NoError(t, err)
	return g.Dial(session)
}

func TestHostSessionReachesOnlyItsClaimedRooms(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		g := webfixture.Start(t, webfixture.Options{Database: dsn, Settings: trustHost})
		alice := g.JoinRoom("alice", "secret")
		alice.PostMessage("secret", "private: echo earlier")
		alice.WaitForEvent(wire.EventWaiting, "heard earlier")

		restricted := dialAsAlice(t, g)
		assert.Equal(t, []string{"launch"}, listRoomNames(restricted.Hello))
		for _, room := range []string{"secret", "helpdesk"} {
			for _, request := range []wire.Frame{
				{Type: wire.ContextChange}, {Type: wire.Continue}, {Type: wire.User, Content: "echo refused"},
				{Type: wire.Suggestion, Content: "release", Target: "card"}, {Type: wire.Suggestion, Content: wire.CommandSearch, Query: "earlier"},
				newCommand(wire.CommandHistory, ""), newCommand(wire.CommandRead, ""), newCommand(wire.CommandStatus, ""), newCommand(wire.CommandAudit, ""),
			} {
				request.Room = room
				assert.Contains(t, restricted.RequireError(request).Note, "may not see it", "%s", request.Bytes())
			}
		}
		directRoom := restricted.Hello.DirectRoom
		assert.Empty(t, restricted.RequireResponse(wire.Frame{Type: wire.ContextChange, Room: directRoom}).Frames)
		for _, request := range []wire.Frame{
			{Type: wire.User, Content: "room secret"}, {Type: wire.User, Content: "link"}, {Type: wire.Suggestion, Content: "release", Target: "card"},
		} {
			request.Room = directRoom
			assert.Contains(t, restricted.RequireError(request).Note, "Direct messages are not available")
		}

		alice.PostMessage("secret", "private: echo later")
		alice.WaitForEvent(wire.EventWaiting, "heard later")
		alice.PostMessage("launch", "private: echo claimed")
		restricted.WaitForEvent(wire.EventWaiting, "heard claimed")
		restricted.RequireResponse(newCommand(wire.CommandStatus, "launch"))
		for _, text := range []string{"secret", "helpdesk", "earlier", "later"} {
			assert.NotContains(t, restricted.GetTranscript(), text)
		}
	})
}

func TestHostSessionCannotPressACardOfAnotherRoom(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: trustHost})
		alice := g.JoinRoom("alice", "secret")
		alice.PostMessage("secret", "private: echo held")
		card := alice.WaitForEvent(wire.EventCard, "heard held")
		card.Room = "launch"
		dialAsAlice(t, g).PressLabel(card, "Release")
		card.Room = "secret"
		alice.PressLabel(card, "Discard")
		assert.Contains(t, alice.WaitForEvent(wire.EventSettled, "").Content, "Discarded")
	})
}

func TestVisitorSessionsHaveSeparateRoomsClaims(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: trustHost})
		dial := func(room string) *webfixture.Client {
			session, err := signInWithHostToken(t, g, "42", map[string]any{"rooms": []string{room, "unknown"}})
			require.NoError(t, err)
			return g.Dial(session)
		}
		first, second := dial("launch"), dial("helpdesk")
		require.Equal(t, []string{"helpdesk"}, listRoomNames(second.Hello))
		assert.True(t, second.Hello.Rooms[0].Visitor)
		first.RequireResponse(wire.Frame{Type: wire.ContextChange, Room: "launch"})
		first.PostMessage("launch", "echo mine")
		first.WaitForText("heard mine")
		assert.Contains(t, first.RequireError(newCommand(wire.CommandAudit, "launch")).Note, "Only the room's owners")
		assert.Contains(t, second.RequireError(newCommand(wire.CommandHistory, "launch")).Note, "may not see it")
		assert.NotContains(t, second.GetTranscript(), "launch")
	})
}

func TestStoredSessionsWithoutAMethodEndUnlessStartedByLink(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		g := webfixture.Start(t, webfixture.Options{Database: dsn, Settings: func(s *web.Settings) {
			trustHost(s)
			s.OIDC = &web.OIDC{Issuer: "http://127.0.0.1", ClientID: "id", ClientSecret: "secret"}
		}})
		computeFingerprint := func(fields string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(fields+"\n")))[:8] }
		for account, fingerprint := range map[string]string{
			"web:host/42": computeFingerprint(hostSecret + " true true"), "web:oidc/s1": computeFingerprint("http://127.0.0.1 id false [] []"), "person:bob": "",
		} {
			session := webtest.Session{PageURL: g.PageURL, Secret: "secret-of-" + account}
			stored := fmt.Appendf(nil, `{"account":%q,"expires":%q,"voucher":%q}`, account, time.Now().Add(100*time.Hour).Format(time.RFC3339), fingerprint)
			key := fmt.Sprintf("web/web/session/%x", sha256.Sum256([]byte(session.Secret)))
			require.NoError(t, g.Store.UpdateValue(t.Context(), key, 0, func([]byte) ([]byte, error) { return stored, nil }))
			if fingerprint == "" {
				assert.Equal(t, account, g.Dial(session).Hello.Account)
				continue
			}
			_, err := session.Dial(t.Context(), nil)
			assert.EqualValues(t, wire.CloseSignedOut, websocket.CloseStatus(err), account)
		}
	})
}

func TestEraseAccountDeletesOnlyThatAccountsValues(t *testing.T) {
	t.Parallel()
	storetest.Each(t, func(t *testing.T, dsn string) {
		g := webfixture.Start(t, webfixture.Options{Database: dsn, Settings: trustHost})
		listValues := func() map[string][]byte {
			values, err := g.Store.ListByPrefix(t.Context(), "web/web/")
			require.NoError(t, err)
			maps.DeleteFunc(values, func(key string, _ []byte) bool { return strings.HasPrefix(key, "web/web/token/") })
			return values
		}
		markRead := wire.Frame{Type: wire.Suggestion, Content: wire.CommandRead, Room: "launch", Seq: 1}
		bob := g.JoinRoom("bob", "launch")
		bob.RequireResponse(markRead)
		g.CreateLink("bob")
		expected := listValues()

		alice, restricted := g.JoinRoom("alice", "launch"), dialAsAlice(t, g)
		alice.RequireResponse(markRead)
		g.CreateLink("alice")
		require.Len(t, listValues(), len(expected)+5, "two sessions, a link, a profile and a read mark")
		g.ForgetPerson("alice")
		assert.Equal(t, expected, listValues())
		assert.EqualValues(t, wire.CloseSignedOut, alice.WaitForClose())
		assert.EqualValues(t, wire.CloseSignedOut, restricted.WaitForClose())
		bob.WaitForEvent(wire.EventErased, "")
	})
}

func TestPagesAndWaitingListsAreLimitedByRenderedBytes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		g := webfixture.Start(t, webfixture.Options{InMemory: true, Settings: raiseRateLimit})
		bob := g.JoinRoom("bob", "launch")
		bob.PostMessage("launch", "private: write")
		// Each ampersand is rendered as five bytes.
		const answerCount = 10
		for i := range answerCount {
			g.Agent.SendReplies(g.WaitForForward("write"), agent.Reply{Text: fmt.Sprintf("#%d; %s", i, strings.Repeat("&", 30000))})
		}
		history := newCommand(wire.CommandHistory, "launch")
		history.Thread = bob.WaitForText("#9;").Thread
		for _, request := range []wire.Frame{history, {Type: wire.Suggestion, Content: wire.CommandSearch, Room: "launch", Query: "&&"}} {
			page := bob.RequireResponse(request)
			assert.True(t, page.More)
			assert.NotEmpty(t, page.Frames)
			assert.Less(t, len(page.Bytes()), 256<<10)
		}
		waiting := bob.WaitForFrame(func(frame wire.Frame) bool { return frame.ID == "" && len(frame.Frames) == answerCount })
		assert.Less(t, len(waiting.Bytes()), 1<<20+256<<10)
		first, _ := waiting.Frames[0].ParseEntry()
		last, _ := waiting.Frames[answerCount-1].ParseEntry()
		assert.NotEmpty(t, first.Buttons)
		assert.Empty(t, last.Buttons)
		assert.Equal(t, "Open the thread to read this.", last.Note)
	})
}
