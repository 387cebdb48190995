package samples

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/roomgate/roomgate/jaibber"
	"github.com/roomgate/roomgate/jaibber/sandbox"
)

// request is a message to answer. For a hire, its text is the brief.
type request struct {
	text, thread string
	// listEarlierTexts returns what the sender sent before, newest first.
	listEarlierTexts func() []string
}

// response is sent unless its text is empty.
type response struct {
	text string
	// needsInput reports that the work needs another message to complete.
	needsInput, isError bool
}

// newResponder returns a responder for both messages and hires, which reports each hire's status.
func newResponder(handleRequest func(context.Context, request) response) sandbox.Responder {
	// openHires holds, by thread, the hires that wait for input.
	var openHires sync.Map
	return func(ctx context.Context, turn *sandbox.Turn) {
		thread, hire := turn.Message.ProjectID, turn.Task
		if waiting, ok := openHires.LoadAndDelete(thread); ok && hire == nil {
			hire = waiting.(*jaibber.Task)
		}
		extractText := func(message jaibber.Message) string {
			if hire != nil && strings.HasPrefix(message.Text, "Hire request: ") && strings.Contains(message.Text, hire.ID) {
				return string(hire.Description)
			}
			return message.Text
		}
		reportStatus := func(status string) {
			if hire != nil {
				// It fails only if the hire was deleted.
				_ = turn.SetTaskStatus(hire.ID, status)
			}
		}
		reportStatus(jaibber.TaskWorking)
		result := handleRequest(ctx, request{text: extractText(turn.Message), thread: thread, listEarlierTexts: func() (texts []string) {
			for _, message := range slices.Backward(turn.ListMessages()) {
				if message.SenderAgentID == turn.Message.SenderAgentID && message.CreatedAt.Before(turn.Message.CreatedAt) {
					texts = append(texts, extractText(message))
				}
			}
			return texts
		}})
		status, send := jaibber.TaskCompleted, turn.SendReply
		switch {
		case result.isError:
			status, send = jaibber.TaskFailed, turn.SendError
		case result.needsInput && hire != nil:
			status = jaibber.TaskInputRequired
			openHires.Store(thread, hire)
		}
		if result.text != "" {
			send(result.text)
		}
		reportStatus(status)
	}
}
