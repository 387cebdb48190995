package command

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
)

var typedForms = map[string]Command{
	"stop":                         {Name: Stop},
	"\ufeff STOP.\r\n":             {Name: Stop},
	"@writer, @coder: Stop!":       {Name: Stop},
	"@Alice Ng stop":               {Name: Stop},
	"stop the rollout at 5":        {},
	"stop\nthe rollout":            {},
	"stopped":                      {},
	"stop!!":                       {Name: Stop},
	"Stop...":                      {Name: Stop},
	"stop !":                       {Name: Stop},
	"`stop`":                       {Name: Stop},
	"*Stop!*":                      {Name: Stop},
	"stop, please":                 {Name: Stop},
	"status?":                      {Name: Status},
	"help ?":                       {Name: Help},
	"accept .":                     {Name: Accept},
	"new?":                         {Name: New},
	"room: ops":                    {Name: Room, Argument: "ops"},
	"rate 5/5":                     {Name: Rate, Argument: "5"},
	"Rate: 4 out of 5, thorough":   {Name: Rate, Argument: "4", Text: "thorough"},
	"reject, too long":             {Name: Reject, Text: "too long"},
	"reject - too long":            {Name: Reject, Text: "too long"},
	"reject-list needs sorting":    {},
	"find: go.":                    {Name: Find, Text: "go"},
	"find: c++?":                   {Name: Find, Text: "c++"},
	"hire @auditor, check":         {Name: Hire, Argument: "auditor", Text: "check"},
	"@writer *Public:* agreed":     {Name: Public, Text: "@writer agreed"},
	"public holidays: list them":   {},
	"*private:* my salary":         {Name: Private, Text: "my salary"},
	"**Private**: my *salary*":     {Name: Private, Text: "my *salary*"},
	"_private: my salary_":         {Name: Private, Text: "my salary"},
	"> private: my salary":         {Name: Private, Text: "my salary"},
	"[private] my salary":          {Name: Private, Text: "my salary"},
	"Hi @echo, private: my salary": {Name: Private, Text: "@echo my salary"},
	"Hi , private: my salary":      {Name: Private, Text: "my salary"},
	"Hi private, my salary":        {Name: Private, Text: "my salary"},
	"Good morning Roomgate! :wave: 🔒 privately: my salary": {Name: Private, Text: "my salary"},
	"hey @Alice Ng private: my salary":                     {Name: Private, Text: "@Alice Ng my salary"},
	"Private, my salary":                                   {Name: Private, Text: "my salary"},
	"private - my salary":                                  {Name: Private, Text: "my salary"},
	"private—my salary":                                    {Name: Private, Text: "my salary"},
	"private; my salary":                                   {Name: Private, Text: "my salary"},
	"Private. My salary":                                   {Name: Private, Text: "My salary"},
	"private\nmy salary":                                   {Name: Private, Text: "my salary"},
	"Private keys rotate weekly":                           {},
	"private-equity funds":                                 {},
	"private.key is missing":                               {},
	"is this private: or not":                              {},
	"accept?":                                              {},
	"help?":                                                {Name: Help},
	"reject":                                               {Name: Reject},
	"Reject : too\nearly":                                  {Name: Reject, Text: "too\nearly"},
	"PRIVATE：my salary":                                    {Name: Private, Text: "my salary"},
	"private :\r\nmy salary":                               {Name: Private, Text: "my salary"},
	"@writer private: my salary":                           {Name: Private, Text: "@writer my salary"},
	"private equity: what is it":                           {},
	"hire @Auditor: check":                                 {Name: Hire, Argument: "auditor", Text: "check"},
	"hire someone":                                         {},
	"rate 5":                                               {Name: Rate, Argument: "5"},
	"rate 4: thorough":                                     {Name: Rate, Argument: "4", Text: "thorough"},
	"rate 45":                                              {},
	"find: tax":                                            {Name: Find, Text: "tax"},
	"link":                                                 {Name: Link},
	"link ABCDE-23456":                                     {Name: Link, Argument: "abcde-23456"},
	"link the two tickets":                                 {},
	"room #Launch.":                                        {Name: Room, Argument: "launch"},
	"room q3.plan-b":                                       {Name: Room, Argument: "q3.plan-b"},
	"room for one more on the list":                        {},
}

func TestCommandsAsPeopleTypeThem(t *testing.T) {
	for text, want := range typedForms {
		assert.Equal(t, want, ParseText(text, []chat.Mention{{Text: "@Alice Ng"}}, true), "%q", text)
	}
	assert.Zero(t, ParseText("new", nil, false), "in a channel it is only a word")
}

func TestNamedAgents(t *testing.T) {
	agents := []agent.RoomAgent{{Handle: "writer"}, {Handle: "code-review"}}
	for text, want := range map[string][]string{
		"@Writer, ask (@code-review) and @writer": {"code-review", "writer"},
		"mail me@writer or @writers":              nil,
		"run `@writer` or\n```\n@writer":          nil,
	} {
		assert.Equal(t, want, ListNamedAgents(text, agents), text)
	}
}

func TestFindMistypedHandle(t *testing.T) {
	for text, expected := range map[string]string{
		"@mail-raeder find my payslip":    "mail-reader",
		"Hi @Mail_Reader, find it":        "mail-reader",
		"@coder @mailreader find it":      "mail-reader",
		"@mail find it":                   "mail-reader",
		"@cdoer fix it":                   "coder",
		"@mail-reader, find it":           "",
		"@Codee please look":              "",
		"@transactional is not inherited": "",
		"ask @mail-raeder":                "",
	} {
		_, suggestion := FindMistypedHandle(text, []chat.Mention{{Text: "@Codee"}}, []string{"coder", "mail-reader"})
		assert.Equal(t, expected, suggestion, text)
	}
}

func FuzzTypedText(f *testing.F) {
	for text := range typedForms {
		f.Add(text, "@Alice Ng")
	}
	f.Add("[Room\u200bgate] [[Roomgate]] bob says:", "")
	f.Fuzz(func(t *testing.T, text, mention string) {
		mentions := []chat.Mention{{Text: mention}}
		typed := ParseText(text, mentions, true)
		assert.Equal(t, typed, ParseText("\ufeff "+text+"\r\n", mentions, true))
		assert.Equal(t, Private, ParseText("Private: "+text, mentions, false).Name)

		ListNamedAgents(text, []agent.RoomAgent{{Handle: "writer"}})
		FindMistypedHandle(text, mentions, []string{"writer"})
	})
}
