// Package command parses what people type. One table defines each command's grammar, its scope and
// its help text. The handlers are in package room.
package command

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
)

// Name identifies a command. A message that is no command has the empty name.
type Name string

// The commands.
const (
	Private Name = "private"
	Public  Name = "public"
	Stop    Name = "stop"
	Accept  Name = "accept"
	Reject  Name = "reject"
	Release Name = "release"
	Discard Name = "discard"
	Resume  Name = "resume"
	Hire    Name = "hire"
	Rate    Name = "rate"
	Help    Name = "help"
	Status  Name = "status"
	Agents  Name = "agents"
	Find    Name = "find"
	Link    Name = "link"
	Login   Name = "login"
	Room    Name = "room"
	New     Name = "new"
)

// The parts of the grammars.
const (
	trailingMarks = "\\s.!…。！*_~`\"'”’\\p{So}\\p{Sk}\\x{FE0F}"
	// end matches the punctuation, closing Markdown and emoji after a command. questionEnd also
	// accepts a question mark, which a decision does not.
	end         = "[" + trailingMarks + "]*(?::[a-z0-9_+-]+:)*$"
	questionEnd = "[?？" + trailingMarks + "]*(?::[a-z0-9_+-]+:)*$"
	// separatedText matches a reason or a brief, with the punctuation that introduces it.
	separatedText  = `(?:\s*[:：,，;；—–]|\s+-+\s|\.\s)\s*(?P<text>.*)$`
	optionalText   = `(?:` + end + `|` + separatedText + `)`
	beforeArgument = `(?:\s*[:：]\s*|\s+)`
)

type definition struct {
	name Name
	// grammar matches what follows the name. It is nil for a prefix that cutAudiencePrefix parses.
	grammar *regexp.Regexp
	// isDirectOnly lists the command under direct messages in the help.
	isDirectOnly bool
	// isWordInChannel makes the name an ordinary word outside a direct conversation.
	isWordInChannel bool
	help            string
}

func compileGrammar(pattern string) *regexp.Regexp { return regexp.MustCompile(`(?is)^` + pattern) }

var definitions = []definition{
	{name: Private, help: "`private: TEXT` keeps the answers to you until you release them"},
	{name: Public, help: "`public: TEXT` replies to the room from a thread where your replies are private"},
	{name: Stop, grammar: compileGrammar(`(?:[\s,]+(?:please|pls))?` + questionEnd), help: "`stop` ends this thread's work"},
	{name: Accept, grammar: compileGrammar(end), help: "`accept`, `reject: REASON` decide the open proposal"},
	{name: Reject, grammar: compileGrammar(optionalText)},
	{name: Release, grammar: compileGrammar(end), help: "`release`, `discard` decide what is held for you"},
	{name: Discard, grammar: compileGrammar(end)},
	{name: Resume, grammar: compileGrammar(end), help: "`resume` lifts a pause"},
	{name: Hire, grammar: compileGrammar(beforeArgument + `@(?P<argument>[a-z0-9-]+)` + separatedText),
		help: "`hire @AGENT: BRIEF`, `rate 1-5: TEXT` hire an agent, and rate the result in public"},
	{name: Rate, grammar: compileGrammar(beforeArgument + `(?P<argument>[1-5])(?:\s*/\s*5|\s+out of 5|\s+stars?)?` + optionalText)},
	{name: Help, grammar: compileGrammar(questionEnd)},
	{name: Status, grammar: compileGrammar(questionEnd), help: "`status` shows what waits for you"},
	{name: Agents, grammar: compileGrammar(questionEnd), help: "`agents`, `find: SKILL` list this room's agents, and search for others"},
	{name: Find, grammar: compileGrammar(`\s*[:：]\s*(?P<text>.*)$`)},
	{name: Room, grammar: compileGrammar(`(?:` + beforeArgument + `#?(?P<argument>[\pL\pN](?:[\pL\pN_.-]*[\pL\pN-])?))?` + questionEnd),
		isDirectOnly: true, isWordInChannel: true, help: "`room NAME`, `new` to choose the room, and to start other work"},
	{name: New, grammar: compileGrammar(questionEnd), isDirectOnly: true, isWordInChannel: true},
	{name: Login, grammar: compileGrammar(questionEnd), isDirectOnly: true, help: "`login` for a link to the web page"},
	{name: Link, grammar: compileGrammar(`(?:` + beforeArgument + `(?P<argument>[a-z0-9]{5}-?[a-z0-9]{5}))?` + questionEnd),
		isDirectOnly: true, help: "`link` to join this account to another of yours"},
}

// FormatHelp returns the list of commands, in Markdown.
func FormatHelp() string {
	lists := map[bool]string{}
	for _, each := range definitions {
		if each.help != "" {
			lists[each.isDirectOnly] += "\n- " + each.help
		}
	}
	return "Mention me with a request, and reply in its thread to go on. Name an agent with its @handle.\n" + lists[false] +
		"\n\nIn a direct message all work is private, and there you can also type:\n" + lists[true]
}

// Command is a parsed message.
type Command struct {
	Name Name
	// Argument is a handle, a score, a code or a room's name, in lower case. Text is what follows the separator.
	Argument, Text string
}

// IsRequest reports whether the message is text for an agent.
func (c Command) IsRequest() bool { return c.Name == "" || c.Name == Private || c.Name == Public }

// Parse returns the command that m is, after its leading mentions.
func Parse(m *chat.Message) Command { return ParseText(m.Text, m.Mentions, m.Channel == "") }

// ParseText is Parse for the parts of a message.
func ParseText(text string, mentions []chat.Mention, isDirect bool) Command {
	if request, name := cutAudiencePrefix(text, mentions); name != "" {
		return Command{Name: name, Text: request}
	}
	rest := strings.TrimLeft(skipMentions(text, mentions), "\"'“‘")
	unformatted := strings.TrimLeft(rest, markdownMarks)
	marks, suffix := rest[:len(rest)-len(unformatted)], strings.TrimLeftFunc(unformatted, unicode.IsLetter)
	parsed := Command{Name: Name(strings.ToLower(unformatted[:len(unformatted)-len(suffix)]))}
	index := slices.IndexFunc(definitions, func(each definition) bool { return each.name == parsed.Name && each.grammar != nil })
	if index < 0 || definitions[index].isWordInChannel && !isDirect {
		return Command{}
	}
	grammar := definitions[index].grammar
	match := grammar.FindStringSubmatch(removeClosingMarks(suffix, marks))
	if match == nil {
		return Command{}
	}
	if i := grammar.SubexpIndex("argument"); i >= 0 {
		parsed.Argument = strings.ToLower(match[i])
	}
	if i := grammar.SubexpIndex("text"); i >= 0 {
		parsed.Text = match[i]
	}
	if parsed.Name == Find {
		parsed.Text = strings.Trim(strings.TrimRight(parsed.Text, " .!?…。！？"), "\"'“”`")
	}
	return parsed
}

// ExpectsAnswer reports whether m is a request, other than a remark to a colleague.
func ExpectsAnswer(m *chat.Message) bool {
	return Parse(m).IsRequest() && (m.MentionsBot || m.Channel == "" || len(m.Mentions) == 0)
}

// MayStartHeldWork reports whether m, a message in a room with agents, is held whatever its thread contains.
func MayStartHeldWork(m *chat.Message, agents []agent.RoomAgent) bool {
	named := ListNamedAgents(m.Text, agents)
	if len(named) == 0 && len(agents) > 0 {
		named = []string{agents[0].Handle}
	}
	return Parse(m).Name == Private ||
		slices.ContainsFunc(agents, func(each agent.RoomAgent) bool { return each.Held && slices.Contains(named, each.Handle) })
}
