package teams_test

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/teams"
	"github.com/roomgate/roomgate/testkit/teamstest"
)

func parseContent(t *testing.T, text, html string, entities ...any) chat.Message {
	activity := teamstest.Activity{Type: "message", Text: text, Entities: entities, Recipient: teamstest.Account{ID: teamstest.BotID}}
	if html != "" {
		activity.Attachments = []teamstest.Attachment{{ContentType: "text/html", Content: html}}
	}
	message, ok := teams.ReadActivity(activity.EncodeJSON())
	require.True(t, ok)
	return message
}

func newBotMention(name string) teamstest.Mention  { return teamstest.NewMention(teamstest.BotID, name) }
func newUserMention(name string) teamstest.Mention { return teamstest.NewMention("29:pat", name) }

func removeMentionText(mention teamstest.Mention) teamstest.Mention {
	mention.Text = ""
	return mention
}

func TestMentions(t *testing.T) {
	t.Parallel()
	sam := teamstest.NewMention("29:sam", "Sam")
	for _, testCase := range []struct {
		text        string
		entities    []any
		expected    string
		mentionsBot bool
		mentions    []chat.Mention
	}{
		{"<at>Bot</at> ask <at>Pat</at> about List<T>", []any{newBotMention("Bot"), newUserMention("Pat")}, "ask @Pat about List<T>", true, []chat.Mention{{Text: "@Pat"}}},
		{"<at>Bot</at> ask <at>Pat</at>", []any{newUserMention("Pat"), newBotMention("Bot")}, "ask @Pat", true, []chat.Mention{{Text: "@Pat"}}},
		{"<at>Pat</at> <at>Example</at>?", []any{newUserMention("Pat"), newUserMention("Example")}, "@Pat Example?", false, []chat.Mention{{Text: "@Pat Example"}}},
		{"<at>Ng,</at>\u00a0<at>Pat</at>\u00a0<at>(HR)</at>", []any{newUserMention("Ng,"), newUserMention("Pat"), newUserMention("(HR)")}, "@Ng, Pat (HR)", false, []chat.Mention{{Text: "@Ng, Pat (HR)"}}},
		{"<at>Pat</at> <at>Sam</at>", []any{newUserMention("Pat"), sam}, "@Pat @Sam", false, []chat.Mention{{Text: "@Pat"}, {Text: "@Sam"}}},
		{"<at>Room</at> <at>Gate</at>\u00a0stop\r\n", []any{newBotMention("Room"), newBotMention("Gate")}, "stop", true, nil},
		{"so <at>Bot</at> do it <at>Bot</at>", []any{newBotMention("Bot"), newBotMention("Bot")}, "so do it", true, nil},
		{"<at>R&amp;D Bot</at> help", []any{removeMentionText(newBotMention("R&D Bot"))}, "help", true, nil},
		{"<at>Short</at> help", []any{removeMentionText(newBotMention("A longer name"))}, "help", true, nil},
		{"<at>Bot</at> hi", []any{newUserMention("Bot")}, "@Bot hi", false, []chat.Mention{{Text: "@Bot"}}},
		{"<at>Bot</at> typed by hand", nil, "<at>Bot</at> typed by hand", false, nil},
		{"<at>Bot</at> what is <at>x</at> or &lt;b>?", []any{newBotMention("Bot")}, "what is <at>x</at> or &lt;b>?", true, nil},
	} {
		message := parseContent(t, testCase.text, "", testCase.entities...)
		assert.Equal(t, chat.Message{Text: testCase.expected, MentionsBot: testCase.mentionsBot, Mentions: testCase.mentions}, message, testCase.text)
	}
}

const (
	botSpan   = `<span itemtype="http://schema.skype.com/Mention" itemscope="" itemid="0">Bot</span>`
	replyHTML = `<blockquote itemscope="" itemtype="http://schema.skype.com/Reply" itemid="9"><strong itemprop="mri">Sam</strong><span itemprop="time"></span><p itemprop="preview">Ship Friday</p></blockquote>`
)

func TestQuotesAndForwardsAreSeparatedFromText(t *testing.T) {
	t.Parallel()
	entity := map[string]any{"type": "quotedReply", "quotedReply": map[string]string{"messageId": "9", "senderName": "Sam", "preview": "Ship Friday"}}
	expected := chat.Message{Text: "why?", MentionsBot: true, Quotes: []chat.Quote{{Author: "Sam", Text: "Ship Friday"}}}
	html := replyHTML + "<p>" + botSpan + "&nbsp;why?</p>"
	assert.Equal(t, expected, parseContent(t, `<quoted messageId="9"/><at>Bot</at> why?`, "", newBotMention("Bot"), entity))
	assert.Equal(t, expected, parseContent(t, `<quoted messageId="9"/><at>Bot</at> why?`, html, newBotMention("Bot"), entity))
	assert.Equal(t, expected, parseContent(t, "Sam\r\nShip Friday\r\n<at>Bot</at> why?", html, newBotMention("Bot")))

	forward := `<blockquote itemtype="http://schema.skype.com/Forward">` + "\r\n<p>accept " + botSpan + "</p><blockquote>inner</blockquote><p>end</p></blockquote>"
	assert.Equal(t,
		chat.Message{Text: "see this", Quotes: []chat.Quote{{Text: "accept @Bot\n> inner\nend", Forwarded: true}}},
		parseContent(t, "see this accept Bot inner end", "<p>see this</p>"+forward))
	assert.Empty(t, parseContent(t, "accept", forward).Text, "forwarded text is not parsed as a command")
}

func TestHTMLOnlyContentIsPreserved(t *testing.T) {
	t.Parallel()
	for html, expected := range map[string]string{
		`<p>read <a href="https://a.example/x?y=1&amp;z">the plan</a></p>`:              "read the plan (https://a.example/x?y=1&z)",
		`<p><a href="https://a.example/">https://a.example</a></p>`:                     "https://a.example",
		`<p>run <code>ls &lt;dir&gt;</code></p>`:                                        "run `ls <dir>`",
		`<p>fix</p><pre><code>if a {<br>&nbsp;&nbsp;b<br>}</code></pre><p>ok</p>`:       "fix\n```\nif a {\n  b\n}\n```\nok",
		`<ul><li>one</li><li>two <emoji alt="🙂"></emoji></li></ul>`:                     "- one\n- two 🙂",
		`<table><tr><td><p>a</p></td><td><p>b</p></td></tr><tr><td>c</td></tr></table>`: "| a | b \n| c",
		`<p>nothing that the plain text lacks</p>`:                                      "the plain text",
	} {
		assert.Equal(t, expected, parseContent(t, "the plain text", html).Text)
	}
}

func FuzzContent(f *testing.F) {
	f.Add(`<quoted messageId="9"/><at>Bot</at> <at>Pat</at> <at>Pat</at>`, "")
	f.Add("", replyHTML+botSpan+`<a href="x"><pre><at>Pat</at></a></blockquote>`)
	f.Fuzz(func(t *testing.T, text, html string) {
		message := parseContent(t, text, html, newBotMention("Bot"), newUserMention("Pat"), removeMentionText(newUserMention("Example")))
		require.True(t, utf8.ValidString(message.Text))
		require.LessOrEqual(t, len(message.Mentions), 2)
	})
}
