package roomblock

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/agent"
)

// insertBackticks lets the cases write ' for a backtick.
func insertBackticks(text string) string { return strings.ReplaceAll(text, "'", "`") }

const holdBlock = "'''room\n{\"event\":\"hold\"}\n'''"

func TestParseReplyExtractsBlocks(t *testing.T) {
	t.Parallel()
	type reply = agent.Reply
	for text, expected := range map[string]reply{
		" plain \n":                                           {Text: "plain"},
		"a\n" + holdBlock + "\nb":                             {Text: "a\nb", Hold: true},
		"~~~ROOM\r\n{\"event\":\"hold\"}\r\n~~~":              {Hold: true},
		"- a\n  - '''room\n    {\"event\":\"hold\"}\n    '''": {Text: "- a", Hold: true},
		"Which?\n'''room\n{\"event\":\"question\",\"data\":{\"options\":[\" a \",\"\",\"b\"]}}\n'''":   {Text: "Which?", Question: &agent.Question{Options: []string{"a", "b"}}},
		"'''room\n{\"event\":\"question\"}\n'''":                                                       {Question: &agent.Question{}},
		"'''room\n{\"event\":\"progress\",\"data\":{\"text\":\"half\"}}\n'''":                          {Progress: "half"},
		"'''room\n{\"event\":\"decision\",\"data\":{\"summary\":\"Ship\",\"action\":\"accept\"}}\n'''": {Decision: &agent.Decision{Summary: "Ship", Action: "accept"}},
		"Fix:\n'''diff\n-a\n+b\n'''\nand\n'''patch title=x\n+c\n'''":                                   {Text: "Fix:\nand", Diff: "-a\n+b\n+c\n"},
		"'''diff\n '''\n '''room\n+x\n'''":                                                             {Diff: insertBackticks(" '''\n '''room\n+x\n")},
		"1. x\n   '''diff\n    same\n   -a\n   '''":                                                    {Text: "1. x", Diff: " same\n-a\n"},
	} {
		assert.Equal(t, expected, ParseReply(insertBackticks(text)), text)
	}
}

func TestParseReplyKeepsOtherFencesAsText(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"''''md\n" + holdBlock + "\n''''", "~~~\n" + holdBlock + "\n~~~", "''''\n'''diff\n+a\n'''\n''''",
		"'''roomy\nx\n'''", "'''diff\n+cut short", "'''diff\n'''", "Send a '''room block to ask.", Instructions,
	} {
		assert.Equal(t, agent.Reply{Text: strings.TrimSpace(insertBackticks(text))}, ParseReply(insertBackticks(text)))
	}
}

func TestInvalidRoomBlockSetsHold(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		"'''room\n'''", "'''room\n{\"event\":\"hold\"\n'''", "'''room\n{\"event\":\"whisper\"}\n'''", "'''room\n{\"event\":\"question\"}",
		"'''room\n{\"event\":\"decision\"}\n'''", "'''room\n{\"event\":\"decision\",\"data\":{\"summary\":\"x\",\"action\":\"merge\"}}\n'''",
		"'''room {\"event\":\"hold\"}'''", "'''room {\"event\":\"hold\"}\n'''", "secret '''room\n{\"event\":\"hold\"}\n'''",
		"> '''room\n> {\"event\":\"question\"}\n> '''", "'''go\nleft open\n" + holdBlock,
		"'''go\nx\n~~~room\n{\"event\":\"hold\"}\n~~~", "''''go\nx\n" + holdBlock, "~~~\nx\n" + holdBlock,
		"'''diff\n+x\n  '''room\n  {\"event\":\"hold\"}\n  '''",
	} {
		assert.Equal(t, agent.Reply{Text: insertBackticks(text), Hold: true}, ParseReply(insertBackticks(text)))
	}
}

func FuzzParseReply(f *testing.F) {
	for _, seed := range []string{"", "'''go\nx", "''''\n'''\n", "~~~diff\n+a\n~~~", " - '''room\n{}\n'''", holdBlock} {
		f.Add(insertBackticks(seed))
	}
	f.Fuzz(func(t *testing.T, text string) {
		reply := ParseReply(text)
		assert.LessOrEqual(t, len(reply.Text)+len(reply.Diff), len(text))
		assert.True(t, ParseReply(insertBackticks(holdBlock)+"\n"+text).Hold, "later text does not cancel a hold")
		assert.True(t, ParseReply(text+"\n"+insertBackticks(holdBlock)).Hold, "an unclosed fence does not hide a hold")
	})
}
