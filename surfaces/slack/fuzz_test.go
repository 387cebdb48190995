package slack

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces"
)

const sampleFrame = `{"envelope_id":"e1","type":"events_api","payload":{"type":"event_callback","team_id":"T1","event_id":"Ev1","event":{
"type":"message","user":"U1","channel":"C1","channel_type":"group","ts":"1767224888.280449","text":"<@UBOT> what changed in <https://example.com|the plan>?",
"blocks":[{"type":"rich_text","elements":[{"type":"rich_text_section","elements":[{"type":"user","user_id":"UBOT"},{"type":"text","text":" what changed in "}]}]}]}}}`

func FuzzParseText(f *testing.F) {
	f.Add("<@UBOT> a &amp;lt; `<@UBOT>` ```<http://a|b>``` <!subteam^S1|@x> <#C1|> <")
	f.Fuzz(func(t *testing.T, text string) {
		typed := parseText(escapeText(text), "slack", "UBOT")
		require.Equal(t, parsedText{text: strings.TrimSpace(text)}, typed, "escaped text round-trips without mentions")
		parsed := parseText(text, "slack", "UBOT")
		require.True(t, !parsed.mentionsBot || strings.Contains(text, "<@UBOT"))
	})
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte(sampleFrame))
	f.Add([]byte(`{"payload":{"event":{"user":{"id":"U1"},"attachments":[{"blocks":[{"rows":[[{"text":"a"}],[]]}]}]}}}`))
	app := &App{env: surfaces.Env{Name: "slack"}}
	f.Fuzz(func(t *testing.T, data []byte) {
		var decoded frame
		if decodeLeniently(data, &decoded) != nil {
			return
		}
		if message, ok := app.parseMessage(&decoded.Payload.Event, "UBOT"); ok {
			require.NotEqual(t, message.ID, message.Thread)
			require.NotContains(t, []string{"", "UBOT"}, message.Account.User())
		}
	})
}

func FuzzChannelID(f *testing.F) {
	f.Add("https://acme.slack.com/archives/C0LAUNCH/p1")
	f.Add("<#c0launch|x>")
	f.Fuzz(func(t *testing.T, input string) {
		if id, err := parseChannelID(input); err == nil {
			again, err := parseChannelID(id)
			require.NoError(t, err)
			require.Equal(t, id, again)
		}
	})
}

func BenchmarkParseMention(b *testing.B) {
	app, data := &App{env: surfaces.Env{Name: "slack"}}, []byte(sampleFrame)
	for b.Loop() {
		var decoded frame
		require.NoError(b, decodeLeniently(data, &decoded))
		app.parseMessage(&decoded.Payload.Event, "UBOT")
	}
}

func BenchmarkRenderAnswer(b *testing.B) {
	post := chat.Post{Author: "@writer", Text: "The **plan** moved to [Friday](https://example.com)."}
	for b.Loop() {
		renderPost(layout.SplitPost(post)[0])
	}
}
