// Package roomblock parses the fenced `room` and `diff` blocks with which an agent that writes only
// text asks, proposes, reports progress or holds. docs/agents.md specifies them.
package roomblock

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/roomgate/roomgate/conversation/agent"
)

// Instructions tells an agent about the blocks, at the end of a session's first message. It contains
// no block, so an agent that quotes it sends none.
const Instructions = "\n\n[Roomgate] People read your replies in their chat. Set parentMessageId to the message that you answer. " +
	"A fenced diff block makes a proposal.\n" +
	"For more, add a fenced block tagged room, holding JSON with an event and its data: question (options), " +
	"decision (summary), progress (text), or hold, which keeps your output for the asker alone.\n"

var (
	// A fence may be indented, or follow a list marker.
	fenceLine = regexp.MustCompile("^([ \t]*(?:(?:[-*+]|[0-9]{1,9}[.)])[ \t]+)?)(`{3,}|~{3,})[ \t]*([A-Za-z]*)(.*)$")
	// misplacedRoomFence matches a `room` block that starts where no block can, as in a quote or mid-line.
	misplacedRoomFence = regexp.MustCompile("(?i)(```|~~~)[ \t]*room[ \t]*(\\{|$)")
)

type fence struct {
	indent int
	marker string
	// language is the info string's leading letters in lower case, and rest is what follows them.
	language, rest string
}

func parseFence(line string) (fence, bool) {
	match := fenceLine.FindStringSubmatch(line)
	if match == nil || match[2][0] == '`' && strings.Contains(match[4], "`") {
		return fence{}, false
	}
	return fence{indent: len(match[1]), marker: match[2], language: strings.ToLower(match[3]), rest: match[4]}, true
}

func (f fence) hasLanguage(language string) bool {
	return f.language == language && (f.rest == "" || strings.ContainsRune(" \t{", rune(f.rest[0])))
}

func (f fence) isDiff() bool { return f.hasLanguage("diff") || f.hasLanguage("patch") }

// isClosableBy reports whether the marker and indentation of other exclude it from f's content.
func (f fence) isClosableBy(other fence) bool {
	maxExtraIndent := 3
	if f.isDiff() {
		// In a diff of Markdown, a fence that is indented by one space is a context line.
		maxExtraIndent = 0
	}
	return strings.HasPrefix(other.marker, f.marker) && other.indent <= f.indent+maxExtraIndent
}

// ParseReply splits text into prose, a diff and `room` events. A misplaced or invalid `room` block,
// which a Markdown parser would ignore, sets Hold, because it may have been meant as a hold.
func ParseReply(text string) agent.Reply {
	if !strings.Contains(text, "```") && !strings.Contains(text, "~~~") {
		return agent.Reply{Text: strings.TrimSpace(text)}
	}
	var (
		reply              agent.Reply
		prose, diff, block strings.Builder
		openFence          *fence
		blockStart, offset int
		// hasNestedRoomFence reports that a code block contains a `room` fence.
		hasNestedRoomFence bool
	)
	for raw := range strings.Lines(text) {
		line := strings.TrimRight(raw, "\r\n")
		next, isFence := parseFence(line)
		offset += len(raw)
		switch {
		case openFence == nil && isFence:
			openFence, blockStart = &next, offset-len(raw)
			block.Reset()
		case openFence == nil:
			reply.Hold = reply.Hold || misplacedRoomFence.MatchString(line)
			prose.WriteString(raw)
		case isFence && openFence.isClosableBy(next) && strings.TrimSpace(line) == next.marker:
			switch {
			case openFence.isDiff() && strings.TrimSpace(block.String()) != "":
				diff.WriteString(block.String())
			case openFence.hasLanguage("room") && strings.TrimSpace(openFence.rest) == "" && applyEvent(block.String(), &reply):
			default:
				// An invalid block stays in the text, so that the requester can read it.
				reply.Hold = reply.Hold || openFence.hasLanguage("room")
				prose.WriteString(text[blockStart:offset])
			}
			openFence = nil
		default:
			// An unclosed block must not hide a hold that follows it.
			reply.Hold = reply.Hold || isFence && next.hasLanguage("room") && openFence.isClosableBy(next)
			hasNestedRoomFence = hasNestedRoomFence || misplacedRoomFence.MatchString(line)
			indent := len(raw) - len(strings.TrimLeft(raw, " \t"))
			block.WriteString(raw[min(indent, openFence.indent):])
		}
	}
	if openFence != nil {
		// A truncated diff is not a proposal, and an unclosed fence makes the earlier block boundaries uncertain.
		reply.Hold = reply.Hold || openFence.hasLanguage("room") || hasNestedRoomFence
		prose.WriteString(text[blockStart:])
	}
	reply.Text, reply.Diff = strings.TrimSpace(prose.String()), diff.String()
	return reply
}

// applyEvent adds the event in block to reply. It returns false if block is not a valid event.
func applyEvent(block string, reply *agent.Reply) bool {
	var event struct {
		Event string
		Data  struct {
			Summary, Action, Text string
			Options               []string
		}
	}
	if json.Unmarshal([]byte(block), &event) != nil {
		return false
	}
	data := event.Data
	summary, progress := strings.TrimSpace(data.Summary), strings.TrimSpace(data.Text)
	switch {
	case event.Event == "hold":
		reply.Hold = true
	case event.Event == "progress" && progress != "":
		reply.Progress = progress
	case event.Event == "decision" && summary != "" && (data.Action == "" || data.Action == "accept" || data.Action == "reject"):
		reply.Decision = &agent.Decision{Summary: summary, Action: data.Action}
	case event.Event == "question":
		reply.Question = &agent.Question{}
		for _, option := range data.Options {
			if option = strings.TrimSpace(option); option != "" {
				reply.Question.Options = append(reply.Question.Options, option)
			}
		}
	default:
		return false
	}
	return true
}
