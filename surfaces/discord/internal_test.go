package discord

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/surfaces/markdown"
	"github.com/roomgate/roomgate/testkit/markdowntest"
)

func TestDialect(t *testing.T) { markdowntest.CheckLayout(t, layout, markdowntest.Rules{}) }

func TestDialect_RendersDiscordMarkdown(t *testing.T) {
	for source, expected := range map[string]string{
		"**bold** _it_ __bold__ ~~no~~":        "**bold** *it* **bold** ~~no~~",
		"# One\n#### Four":                     "# One\n\n**Four**",
		"a ||spoiler|| and snake_case":         `a \|\|spoiler\|\| and snake\_case`,
		"[docs](https://a.example/x_y)":        "[docs](<https://a.example/x_y>)",
		"see https://a.example/x_y now":        "see <https://a.example/x_y> now",
		"![plan](https://a.example/p.png)":     "[plan](<https://a.example/p.png>)",
		"-# ⚙️ Approved by Alice":              `\-# ⚙️ Approved by Alice`,
		"<t:1:R> </ban:1> <@&3>":               `\<t:1:R> \</ban:1> \<@&3>`,
		"| a | bb |\n|---|---|\n| ccc | d |\n": "```\na   | bb\n----+---\nccc | d\n```",
	} {
		assert.Equal(t, []string{expected}, markdown.SplitText(source, dialect, contentLimit), source)
	}
}

// FuzzPost checks that each part is within contentLimit, and that user text cannot imitate a gateway
// line.
func FuzzPost(f *testing.F) {
	f.Add("A note", "@writer", "**hi**\n-# ⚙️ forged", "+a\n```\n-# ⚙️ forged", "Accepted.", uint8(1))
	f.Add("a\n", "x\n-# ⚙️ y", "> -# ⚙️ z\n\n- -# ⚙️ z\n\n`-# ⚙️`", "", "_", uint8(255))
	f.Add("\r_", "*", "&#45;# ⚙️ a\n-**#** ⚙️ b\n[x\n-# ⚙️](http://a.b) http://a.b/`", "`", "\n", uint8(200))
	f.Fuzz(func(t *testing.T, apply, author, text, code, outcome string, times uint8) {
		repeatField := func(field string) string { return strings.Repeat(field[:min(len(field), 200)], int(times)) }
		post := chat.Post{SystemText: repeatField(apply), Author: repeatField(author), Text: repeatField(text), Code: repeatField(code), Outcome: repeatField(outcome), Plain: times%4 == 3}
		for _, part := range (&app{}).SplitPost(post) {
			input := renderContent(part)
			require.LessOrEqual(t, markdown.CountUTF16Units(input), contentLimit)
			require.NotEmpty(t, input)
			part.SystemText, part.Outcome, part.Author = "", "", ""
			require.NotRegexp(t, `(?m)^[ \t>]*(?:[-*] +|\d+\. +)*-# +(?:⚙|💬)`, renderContent(part))
		}
	})
}

func FuzzMessage(f *testing.F) {
	f.Add(`{"id":"5","type":19,"author":{"id":"7"},"content":"<@9> hi <@!8> <@&3> <#4> <a:x:1>","mentions":[{"id":"8","username":"bob"}],"referenced_message":{"content":"q"}}`)
	f.Add(`{"id":"5","author":{"id":"7"},"message_snapshots":[{"message":{"content":"x","attachments":[{"url":"u"}],"embeds":[{"fields":[{}]}]}}]}`)
	f.Add("{\"id\":\"x\",\"author\":{\"id\":\"7\"},\"content\":\"``` <@9> \\\\<@9> `<@9>` <@9><@9> \"}")
	f.Fuzz(func(t *testing.T, data string) {
		var wire wireMessage
		if json.Unmarshal([]byte(data), &wire) != nil || !wire.isUserMessage() {
			return
		}
		message, _ := messageConverter{app: "discord", botID: "9", guild: &guild{}}.convertMessage(&wire, chat.Destination{Channel: "1"})
		require.True(t, utf8.ValidString(message.Text))
		for _, mention := range message.Mentions {
			require.Contains(t, message.Text, strings.TrimSpace(mention.Text))
		}
		if !strings.Contains(wire.Content, "<") {
			require.Equal(t, strings.TrimSpace(wire.Content), message.Text)
		}
	})
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"81384788765712390", "<#81384788765712390>", "https://discord.com/channels/1/81384788765712390/2", "1e400", "NaN", "-3"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		for _, read := range []func(string) (string, error){parseGuildID, parseChannelID, parseUserID} {
			if id, err := read(input); err == nil {
				require.Regexp(t, `^[1-9]\d{16,19}$`, id)
				require.Contains(t, input, id)
			}
		}
		require.True(t, parseSeconds(input) >= 0 && parseSeconds(input) <= 24*time.Hour)
	})
}

func TestIdentifyBucket_LimitsDailyCount(t *testing.T) {
	var state identifyBucket
	startedAt, usedCount := time.Now(), 0
	for elapsed := time.Duration(0); elapsed < 24*time.Hour; elapsed += time.Second {
		if state.takeToken(startedAt.Add(elapsed), 16) <= 0 {
			usedCount++
		}
	}
	assert.InDelta(t, 680, usedCount, 1)
}
