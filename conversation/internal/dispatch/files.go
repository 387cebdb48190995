package dispatch

import (
	"cmp"
	"context"
	"fmt"
	"mime"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
)

// A turn's files are read, and the results committed, before it is sent. Every attempt then sends
// the same text, and a download link cannot expire while the turn waits for a quota.

const (
	// maxFileAttempts bounds the attempts to read a turn's files that end in a temporary error.
	maxFileAttempts   = 4
	maxFileRetryDelay = time.Minute
)

// fileResult is a file's text, or its [agent.File.OmissionReason].
type fileResult struct {
	Text     string `json:"text,omitempty"`
	Omission string `json:"omission,omitempty"`
}

var unreadableFile = fileResult{Omission: "it could not be read"}

// readNextFile appends the result for the first unread file of turn, or schedules a retry.
func (s *Turns) readNextFile(turn *Turn) {
	tx, file, limit := s.Tx, turn.Files[len(turn.FileResults)], s.GetMaxInputBytes(turn.Handles)
	reader, _ := tx.Config.Surfaces[turn.Surface.App()].(chat.FileReader)
	s.callForTurn(turn, false, func(ctx context.Context, _ agent.CallOptions) func() {
		result, err := readFile(ctx, reader, file, limit)
		return func() {
			switch code, retryAfter := chat.ClassifyError(err); {
			case turn.IsDone() || turn.Abandoned || tx.IsDraining():
			case err != nil && !code.IsPermanent() && turn.FileFailures+1 < maxFileAttempts:
				turn.FileFailures++
				tx.Tasks.SetError(&turn.Task, turn.Surface.App(), "An attached file can't be downloaded yet: "+err.Error())
				tx.Tasks.Save(&turn.Task)
				tx.Tasks.Postpone(&turn.Task, tx.Now.Add(min(max(retryAfter, time.Second<<turn.FileFailures), maxFileRetryDelay)))
			case err != nil:
				tx.Env.Log.Warn("an attached file could not be read and is omitted", "room", tx.Name, "surface", turn.Surface, "error", err)
				fallthrough
			default:
				s.recordFileResult(turn, result, limit)
			}
		}
	})
}

func (s *Turns) recordFileResult(turn *Turn, result fileResult, limit int) {
	turn.Files[len(turn.FileResults)].Text = ""
	turn.FileResults, turn.Error = append(turn.FileResults, result), nil
	s.Tx.Tasks.Save(&turn.Task)
	size := input.MeasureMessage(&chat.Message{Text: turn.Text, Quotes: turn.Quotes})
	var omissions strings.Builder
	for i, each := range turn.FileResults {
		if size += len(each.Text); each.Omission != "" {
			fmt.Fprintf(&omissions, "- `%s`: %s\n", strings.ReplaceAll(render.FormatFileName(turn.Files[i]), "`", "'"), each.Omission)
		}
	}
	if size > limit {
		s.calls.failCall(turn, render.FormatSizeError(size, limit))
	} else if t := s.Topics.GetTopic(turn.Topic); len(turn.FileResults) == len(turn.Files) && omissions.Len() > 0 && !turn.ContextOnly && t != nil {
		s.Publisher.SendDetails(publish.Requester{Account: turn.From, Surface: turn.Surface, Thread: t.Roots[turn.Surface], Topic: t.ID},
			"Your request goes on without these files. The agent is told their names.", omissions.String())
	}
}

// readFile returns unreadableFile together with any error. reader may be nil.
func readFile(ctx context.Context, reader chat.FileReader, file chat.File, limit int) (fileResult, error) {
	content := []byte(file.Text)
	switch {
	case len(content) > 0:
	case !mayBeText(file):
		return fileResult{Omission: "it is not text"}, nil
	case reader == nil || file.Ref == "":
		return unreadableFile, nil
	default:
		ctx, cancel := context.WithTimeout(ctx, chat.CallTimeout)
		defer cancel()
		var err error
		// Reading to the next KiB lets the rejection state a size above the limit.
		if content, err = reader.ReadFile(ctx, file, (limit>>10+1)<<10); err != nil {
			return unreadableFile, err
		}
	}
	// Content that was truncated at limit may end within a character, and is rejected for its size.
	switch text := strings.TrimPrefix(string(content), "\uFEFF"); {
	case text == "":
		return fileResult{Omission: "it is empty"}, nil
	case slices.Contains(content, 0) || len(content) <= limit && !utf8.Valid(content):
		return fileResult{Omission: "it is not UTF-8 text"}, nil
	case len(content) > limit:
		return fileResult{Text: string(content)}, nil
	default:
		return fileResult{Text: text}, nil
	}
}

// mayBeText excludes the media types that are not worth downloading. The content decides the rest.
func mayBeText(file chat.File) bool {
	kind, _, _ := mime.ParseMediaType(cmp.Or(file.Type, mime.TypeByExtension(path.Ext(file.Name))))
	family, subtype, _ := strings.Cut(kind, "/")
	return !slices.Contains([]string{"image", "audio", "video", "font"}, family) &&
		!slices.Contains([]string{"pdf", "zip", "gzip"}, subtype) && !strings.HasPrefix(subtype, "vnd.")
}
