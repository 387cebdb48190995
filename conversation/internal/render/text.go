package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/internal/textutil"
)

// MaxNameRunes bounds a person's name in the gateway's text.
const MaxNameRunes = 64

// ActorPlaceholder stands for a person's name in [feed.Entry.SystemText].
const ActorPlaceholder = "{actor}"

// NotSent starts the explanation of why a message did not reach an agent.
const NotSent = "That was not sent. "

// FormatTimeUTC rounds t up to the minute. It includes the date if the time alone would be ambiguous.
func FormatTimeUTC(t time.Time) string {
	layout := "15:04 UTC"
	if time.Until(t) >= 23*time.Hour {
		layout += " on 2 January"
	}
	return t.Add(time.Minute - 1).UTC().Format(layout)
}

// FormatHandles returns handles as a list of mentions.
func FormatHandles(handles []string) string { return "@" + strings.Join(handles, ", @") }

// FormatPlatformName returns the name of surface's app, capitalised.
func FormatPlatformName(surface chat.SurfaceKey) string {
	first, size := utf8.DecodeRuneInString(surface.App())
	return string(unicode.ToUpper(first)) + surface.App()[size:]
}

// FormatFileName returns a name for file that fits in one line.
func FormatFileName(file chat.File) string {
	return cmp.Or(textutil.TruncateToSingleLine(file.Name, 100), "file")
}

// FormatSizeError explains that a message of size bytes exceeds limit.
func FormatSizeError(size, limit int) string {
	return fmt.Sprintf("With its attachments it is %d KiB or more, and an agent can take %d KiB in one message. "+
		"Shorten it, or send it in parts.", size>>10, limit>>10)
}

// FormatListings returns a Markdown list of listings. It marks those that are held among agents.
func FormatListings(listings []agent.Listing, agents []agent.RoomAgent) string {
	// An agent's own text goes in a code span, where it can't become a link or a heading.
	formatCode := func(text string, limit int) string {
		return "`" + strings.ReplaceAll(textutil.TruncateToSingleLine(text, limit), "`", "'") + "`"
	}
	var list strings.Builder
	for _, each := range listings {
		details := []string{"offline", each.TrustTier, "no ratings yet"}
		if each.Online {
			details[0] = "online"
		}
		if each.RatingCount > 0 {
			details[2] = fmt.Sprintf("rated %.1f from %d", each.RatingAvg, each.RatingCount)
		}
		if !each.Known {
			details = []string{"not listed on the network"}
		}
		if each.Teammate {
			details = append(details, "teammate")
		}
		if slices.ContainsFunc(agents, func(other agent.RoomAgent) bool { return other.Held && other.Handle == each.Handle }) {
			details = append(details, "always private")
		}
		details = slices.DeleteFunc(details, func(detail string) bool { return detail == "" })
		fmt.Fprintf(&list, "- %s (%s)", formatCode("@"+each.Handle, 50), textutil.TruncateToSingleLine(strings.Join(details, ", "), 200))
		if strings.TrimSpace(each.Bio) != "" {
			list.WriteString(" " + formatCode(each.Bio, 160))
		}
		list.WriteString("\n")
	}
	return list.String()
}
