package conversation_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/agent"
	"github.com/roomgate/roomgate/conversation/chat"
)

// turnHandler runs one turn of a syncBackend. callIndex is the number of earlier calls of RunTurn.
type turnHandler func(ctx context.Context, callIndex int, turn agent.Turn, sink agent.Sink) error

// syncBackend implements agent.Backend and no optional interface, so a turn ends when RunTurn returns.
type syncBackend struct {
	capabilities agent.Capabilities
	handleTurn   turnHandler

	mu            sync.Mutex
	turns         []agent.Turn
	endedSessions []agent.Session
}

func (b *syncBackend) GetCapabilities() agent.Capabilities { return b.capabilities }

func (b *syncBackend) RunTurn(ctx context.Context, turn agent.Turn, sink agent.Sink) (agent.Result, error) {
	b.mu.Lock()
	callIndex := len(b.turns)
	b.turns = append(b.turns, turn)
	b.mu.Unlock()
	return agent.Result{}, b.handleTurn(ctx, callIndex, turn, sink)
}

func (b *syncBackend) EndSession(_ context.Context, _ agent.CallOptions, session agent.Session) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.endedSessions = append(b.endedSessions, session)
	return nil
}

func (b *syncBackend) listEndedSessions() []agent.Session {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.endedSessions)
}

// requireTurns returns the argument of each call of RunTurn, of which there must be expectedCount.
func (b *syncBackend) requireTurns(f *engineFixture, expectedCount int) []agent.Turn {
	f.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	require.Len(f, b.turns, expectedCount)
	return slices.Clone(b.turns)
}

// addSyncAgent makes handle, on a new syncBackend, the default agent of the room.
func (f *engineFixture) addSyncAgent(handle string, capabilities agent.Capabilities, handleTurn turnHandler) *syncBackend {
	backend := &syncBackend{capabilities: capabilities, handleTurn: handleTurn}
	f.updateSetup(func(setup *conversation.Setup) {
		added := agent.RoomAgent{Handle: handle, About: "Answers handbook questions", Backend: backend}
		setup.Rooms[0].Agents = append([]agent.RoomAgent{added}, setup.Rooms[0].Agents...)
	})
	return backend
}

func (f *engineFixture) assertNoPendingWork() {
	f.Helper()
	status := f.getRoomStatus()
	assert.Zero(f, status.AwaitingReply)
	assert.Empty(f, status.Errors)
}

func commitReply(ctx context.Context, sink agent.Sink, content reply) error {
	return sink.Commit(ctx, agent.Update{Events: []agent.Event{{Reply: &content}}})
}

func echoInput(ctx context.Context, _ int, turn agent.Turn, sink agent.Sink) error {
	return commitReply(ctx, sink, reply{ID: turn.ID, Text: turn.Handles[0] + " answers " + turn.Input.Text})
}

// overrideFirstTurn runs handleFirst for the first call of RunTurn, and echoInput for later ones.
func overrideFirstTurn(handleFirst func(ctx context.Context, sink agent.Sink) error) turnHandler {
	return func(ctx context.Context, callIndex int, turn agent.Turn, sink agent.Sink) error {
		if callIndex == 0 {
			return handleFirst(ctx, sink)
		}
		return echoInput(ctx, callIndex, turn, sink)
	}
}

func replyToFirstTurn(content reply) turnHandler {
	return overrideFirstTurn(func(ctx context.Context, sink agent.Sink) error { return commitReply(ctx, sink, content) })
}

// blockAfterCheckpoint commits a checkpoint and progress, and returns when ctx ends.
func blockAfterCheckpoint(ctx context.Context, sink agent.Sink) error {
	err := sink.Commit(ctx, agent.Update{
		Checkpoint: []byte("step-1"), SessionData: []byte("context-1"),
		Events: []agent.Event{{Reply: &reply{ID: "progress", Progress: "reading the handbook"}}},
	})
	<-ctx.Done()
	return errors.Join(err, ctx.Err())
}

func formatHistory(turn agent.Turn) (lines []string) {
	for _, message := range turn.History {
		lines = append(lines, message.Author+": "+message.Text)
	}
	return lines
}

func TestSyncBackendReplies(t *testing.T) {
	testCases{
		"an answer is posted, and the next turn has the same session and its data": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{}, overrideFirstTurn(func(ctx context.Context, sink agent.Sink) error {
				buffer := []byte("context-1")
				err := sink.Commit(ctx, agent.Update{Checkpoint: buffer, SessionData: buffer})
				clear(buffer)
				answer := reply{ID: "answer", Text: "ten days"}
				return errors.Join(err, commitReply(ctx, sink, answer), commitReply(ctx, sink, answer))
			}))
			thread := f.sendMention("alice", "how much leave?")
			assert.Equal(f, thread, f.requireVisible("vera", "ten days").Thread, "a repeated reply id is posted once")
			f.sendReply("bob", thread, "and in May?")
			f.restartEngine()
			f.sendReply("bob", thread, "and in June?")
			f.requireVisible("vera", "helper answers and in June?")

			turns := backend.requireTurns(f, 3)
			assert.Equal(f, agent.Input{Text: "how much leave?"}, turns[0].Input)
			assert.Equal(f, []string{"alice", "editor"}, []string{turns[0].Requester.Name, turns[0].Requester.Role})
			assert.NotEmpty(f, turns[0].Session.ID)
			for _, later := range turns[1:] {
				assert.Equal(f, turns[0].Session.ID, later.Session.ID)
				assert.Equal(f, turns[0].ConversationID, later.ConversationID)
				assert.NotEqual(f, turns[0].ID, later.ID)
				assert.Equal(f, "context-1", string(later.Session.Data))
				assert.Empty(f, later.Checkpoint, "a checkpoint belongs to one turn")
				assert.Empty(f, later.History)
			}
			f.assertNotVisible("alice", "ended this work")
			f.assertNoPendingWork()
		},
		"an accepted proposal is reported": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{}, replyToFirstTurn(reply{Text: "a proposal", Diff: diff}))
			f.sendMention("alice", "move the launch")
			f.pressButton("bob", f.requireCard("bob", "Accept"), "Accept")
			report := backend.requireTurns(f, 2)[1]
			assert.Equal(f, agent.InputReport, report.Input.Kind)
			assert.Contains(f, report.Input.Report, "accepted")
			assert.Equal(f, "bob", report.Requester.Name)
			f.assertNoPendingWork()
		},
		"the selected option of a question is the next turn": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{},
				replyToFirstTurn(reply{Text: "which day?", Question: &agent.Question{Options: []string{"Monday", "Friday"}}}))
			f.sendMention("alice", "move the launch")
			f.pressButton("bob", f.requireCard("bob", "Friday"), "Friday")
			assert.Contains(f, backend.requireTurns(f, 2)[1].Input.Text, "Friday")
			f.assertNoPendingWork()
		},
		"only the requester confirms a decision": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{}, replyToFirstTurn(reply{Decision: &agent.Decision{Summary: "delete the draft"}}))
			f.sendMention("alice", "clean up")
			assert.Empty(f, f.findCards("bob", "Confirm"))
			f.pressConfirm("alice")
			report := backend.requireTurns(f, 2)[1]
			assert.Equal(f, agent.InputReport, report.Input.Kind)
			assert.Contains(f, report.Input.Report, "confirmed")
			f.assertNotVisible("alice", "ended this work")
		},
		"a hold makes the work and its session private": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{NeedsHistory: true}, replyToFirstTurn(reply{Text: "secret salary", Hold: true}))
			thread := f.sendMention("alice", "what do I earn?")
			f.requireVisible("alice", "secret salary")
			f.sendReply("alice", thread, "secret follow-up")
			f.sendMessage(userMessage{User: "bob", Channel: launch, Thread: thread, Text: "and the launch?", Mention: true})
			f.assertNotVisible("bob", "secret salary")
			f.assertNotVisible("bob", "answers secret")
			f.requireVisible("vera", "helper answers and the launch?")

			turns := backend.requireTurns(f, 3)
			assert.True(f, turns[1].IsHeld)
			assert.Equal(f, turns[0].Session.ID, turns[1].Session.ID)
			assert.Equal(f, []string{"alice: what do I earn?", "@helper: secret salary"}, formatHistory(turns[1]))
			assert.False(f, turns[2].IsHeld)
			assert.NotEqual(f, turns[0].Session.ID, turns[2].Session.ID)
			assert.NotContains(f, strings.Join(formatHistory(turns[2]), "\n"), "secret")
		},
		"a turn without an answer closes its progress and is reported": func(f *engineFixture) {
			f.addSyncAgent("helper", agent.Capabilities{}, replyToFirstTurn(reply{Progress: "reading the handbook"}))
			f.sendMention("alice", "how much leave?")
			f.requireVisible("alice", "The agent has ended this work.")
			f.advanceClock(6 * time.Minute)
			assert.Contains(f, f.requireVisible("alice", "reading the handbook").Text, "Finished.")
			f.assertNotVisible("alice", "said nothing")
			f.assertNoPendingWork()
		},
	}.runCases(t)
}

func TestSyncBackendRecovery(t *testing.T) {
	cases := testCases{}
	for name, interrupt := range map[string]func(f *engineFixture){
		"restart": (*engineFixture).restartEngine,
		"crash": func(f *engineFixture) {
			f.isCrashed.Store(true)
			f.restartEngine()
			f.advanceClock(11 * time.Minute)
		},
	} {
		cases["RecoverNever reports a "+name] = func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{Recovery: agent.RecoverNever}, overrideFirstTurn(blockAfterCheckpoint))
			thread := f.sendMention("alice", "deploy")
			f.sendReply("bob", thread, "queued request")
			interrupt(f)
			f.advanceClock(time.Minute)
			assert.NotContains(f, f.requireVisible("alice", "interrupted").Text, "not have been sent")
			assert.Contains(f, f.requireVisible("alice", "reading the handbook").Text, "Failed.")
			assert.Equal(f, "queued request", backend.requireTurns(f, 2)[1].Input.Text)
			f.assertNoPendingWork()
		}
		cases["RecoverByRetry resumes after a "+name] = func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{Recovery: agent.RecoverByRetry},
				func(ctx context.Context, callIndex int, turn agent.Turn, sink agent.Sink) error {
					if callIndex == 1 {
						return &agent.Error{Code: agent.Unavailable}
					}
					if err := commitReply(ctx, sink, reply{ID: "part-1", Text: "the first part"}); err != nil {
						return err
					}
					return overrideFirstTurn(blockAfterCheckpoint)(ctx, callIndex, turn, sink)
				})
			f.sendMention("alice", "summarize")
			interrupt(f)
			f.advanceClock(time.Minute)
			f.requireVisible("alice", "the first part")
			f.requireVisible("alice", "helper answers summarize")
			turns := backend.requireTurns(f, 3)
			assert.False(f, turns[0].IsRetry)
			for _, retried := range turns[1:] {
				assert.True(f, retried.IsRetry)
				assert.Equal(f, turns[0].ID, retried.ID)
				assert.Equal(f, turns[0].Session.ID, retried.Session.ID)
				assert.Equal(f, "step-1", string(retried.Checkpoint))
				assert.Equal(f, "context-1", string(retried.Session.Data))
			}
			f.assertNoPendingWork()
		}
	}
	cases["Commit returns after a crash even if its context never ends"] = func(f *engineFixture) {
		commitErrors := make(chan error, 1)
		f.addSyncAgent("helper", agent.Capabilities{}, overrideFirstTurn(func(ctx context.Context, sink agent.Sink) error {
			time.Sleep(time.Second)
			detachedCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Hour)
			defer cancel()
			commitErrors <- commitReply(detachedCtx, sink, reply{Text: "never stored"})
			return ctx.Err()
		}))
		f.sendMention("alice", "deploy")
		f.isCrashed.Store(true)
		f.advanceClock(2 * time.Second)
		require.Len(f, commitErrors, 1)
		assert.Error(f, <-commitErrors)
	}
	cases.runCases(t)
}

func TestSyncBackendErrors(t *testing.T) {
	failFirstTurn := func(cause error) turnHandler {
		return overrideFirstTurn(func(context.Context, agent.Sink) error { return cause })
	}
	testCases{
		"Unavailable is retried under RecoverNever": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{}, failFirstTurn(&agent.Error{Code: agent.Unavailable}))
			f.sendMention("alice", "deploy")
			f.advanceClock(time.Minute)
			f.requireVisible("alice", "helper answers deploy")
			assert.False(f, backend.requireTurns(f, 2)[1].IsRetry)
			f.assertNoPendingWork()
		},
		"OutcomeUnknown is reported with its reason under RecoverNever": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{}, failFirstTurn(&agent.Error{Code: agent.OutcomeUnknown, Reason: "The command timed out."}))
			f.sendMention("alice", "deploy")
			f.advanceClock(time.Minute)
			assert.Contains(f, f.requireVisible("alice", "interrupted").Text, "The command timed out.")
			backend.requireTurns(f, 1)
		},
		"an unclassified error is retried under RecoverByRetry": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{Recovery: agent.RecoverByRetry}, failFirstTurn(errors.New("connection reset")))
			f.sendMention("alice", "summarize")
			f.advanceClock(time.Minute)
			f.requireVisible("alice", "helper answers summarize")
			assert.True(f, backend.requireTurns(f, 2)[1].IsRetry)
		},
		"Rejected is reported and not retried": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{Recovery: agent.RecoverByRetry},
				failFirstTurn(&agent.Error{Code: agent.Rejected, Reason: "The model does not exist.", Hint: "Correct the model name.", Err: errors.New("status 404")}))
			thread := f.sendMention("alice", "summarize")
			f.advanceClock(time.Minute)
			f.requireVisible("alice", "The model does not exist.")
			backend.requireTurns(f, 1)
			require.Len(f, f.getRoomStatus().Errors, 1)
			assert.Contains(f, f.getRoomStatus().Errors[0].Reason, "Correct the model name.")
			f.sendReply("alice", thread, "try again")
			f.assertNoPendingWork()
		},
		"SessionGone continues in a new session, with back-off if that is gone too": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{}, func(ctx context.Context, callIndex int, turn agent.Turn, sink agent.Sink) error {
				if callIndex == 1 || callIndex == 2 {
					return &agent.Error{Code: agent.SessionGone}
				}
				return echoInput(ctx, callIndex, turn, sink)
			})
			f.sendReply("alice", f.sendMention("alice", "first"), "second")
			backend.requireTurns(f, 3)
			f.advanceClock(time.Minute)
			f.requireVisible("alice", "helper answers second")
			turns := backend.requireTurns(f, 4)
			assert.NotEqual(f, turns[0].Session.ID, turns[3].Session.ID)
			assert.Equal(f, []string{"alice: first", "@helper: helper answers first"}, formatHistory(turns[3]))
		},
	}.runCases(t)
}

func TestSyncBackendScheduling(t *testing.T) {
	testCases{
		"a running turn blocks only its own thread, until stop cancels it": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{Recovery: agent.RecoverByRetry}, overrideFirstTurn(func(ctx context.Context, sink agent.Sink) error {
				return errors.Join(blockAfterCheckpoint(ctx, sink), commitReply(context.WithoutCancel(ctx), sink, reply{Text: "a late answer"}))
			}))
			thread := f.sendMention("alice", "slow request")
			f.requireVisible("vera", "reading the handbook")
			f.sendReply("alice", thread, "queued request")
			f.advanceClock(15 * time.Minute)
			f.sendMention("bob", "quick request")
			f.requireVisible("bob", "helper answers quick request")
			assert.Empty(f, backend.listEndedSessions())

			f.sendReply("alice", thread, "stop")
			f.advanceClock(time.Minute)
			turns, ended := backend.requireTurns(f, 2), backend.listEndedSessions()
			require.Len(f, ended, 1)
			assert.Equal(f, []string{turns[0].Session.ID, "context-1"}, []string{ended[0].ID, string(ended[0].Data)})
			f.assertNotVisible("alice", "a late answer")
			f.assertNotVisible("alice", "interrupted")
			f.assertNoPendingWork()
		},
		"one message reaches each back end that it names": func(f *engineFixture) {
			helper, billing := f.addSyncAgent("helper", agent.Capabilities{}, echoInput), f.addSyncAgent("billing", agent.Capabilities{}, echoInput)
			thread := f.sendMention("alice", "@helper @writer @billing review this")
			f.sendAgentReplies(f.requireOneForward("review this"), reply{Text: "writer answers"})
			for _, handle := range []string{"helper", "writer", "billing"} {
				f.requireVisible("vera", handle+" answers")
			}
			assert.Equal(f, []string{"billing"}, billing.requireTurns(f, 1)[0].Handles)
			f.sendReply("alice", thread, "@helper compare them")
			history := strings.Join(formatHistory(helper.requireTurns(f, 2)[1]), "\n")
			assert.Contains(f, history, "billing answers")
			assert.Contains(f, history, "writer answers")
			assert.NotContains(f, history, "helper answers")
			f.assertNotVisible("alice", "ended this work")
			f.assertNoPendingWork()
		},
		"the end of a context turn keeps the deadline of another back end": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{}, func(ctx context.Context, callIndex int, turn agent.Turn, sink agent.Sink) error {
				if turn.Input.Kind == agent.InputContext {
					return nil
				}
				return echoInput(ctx, callIndex, turn, sink)
			})
			thread := f.sendMention("alice", "@helper review this")
			f.sendReply("alice", thread, "@helper @writer and this")
			f.receiveMessage(chat.Message{
				App: "chat", Channel: launch, Thread: thread, ID: "context", Account: "chat:alice", At: time.Now(),
				Text: "<bob> have a look", Mentions: []chat.Mention{{Account: "chat:bob", Text: "<bob>"}},
			})
			assert.Equal(f, agent.InputContext, backend.requireTurns(f, 3)[2].Input.Kind)
			f.assertNotVisible("alice", "ended this work")
			assert.Equal(f, 1, f.getRoomStatus().AwaitingReply)
		},
	}.runCases(t)
}

func TestSyncBackendCapabilities(t *testing.T) {
	testCases{
		"NeedsHistory includes the previous answer and omits other people's held work": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{NeedsHistory: true}, overrideFirstTurn(func(ctx context.Context, sink agent.Sink) error {
				time.Sleep(time.Second)
				return commitReply(ctx, sink, reply{Text: "ten days"})
			}))
			thread := f.sendMention("alice", "how much leave?")
			f.sendReply("bob", thread, "and in May?")
			f.advanceClock(time.Minute)
			f.sendReply("alice", thread, "private: secret of alice")
			f.sendReply("olga", thread, "private: secret of olga")
			f.sendReply("bob", thread, "and in June?")

			turns := backend.requireTurns(f, 5)
			assert.Empty(f, turns[0].History)
			assert.Equal(f, []string{"alice: how much leave?", "@helper: ten days"}, formatHistory(turns[1]))
			for _, turn := range turns[2:] {
				assert.Equal(f, []string{"alice: how much leave?", "bob: and in May?", "@helper: ten days", "@helper: helper answers and in May?"}, formatHistory(turn))
			}
		},
		"MaxInputBytes above 32 KiB": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{MaxInputBytes: 100_000}, replyToFirstTurn(reply{Text: "received"}))
			text := strings.Repeat("x", 100_000)
			f.sendMention("alice", text)
			assert.Len(f, backend.requireTurns(f, 1)[0].Input.Text, len(text))
			assert.Contains(f, f.requirePrivateReply("alice", func() { f.sendMention("alice", text+"x") }), "not sent")
			backend.requireTurns(f, 1)
		},
		"MaxInputBytes below 32 KiB counts text, quotes and files together": func(f *engineFixture) {
			backend := f.addSyncAgent("helper", agent.Capabilities{MaxInputBytes: 1000}, replyToFirstTurn(reply{Text: "received"}))
			f.sendMention("alice", strings.Repeat("x", 1000))
			assert.Contains(f, f.requirePrivateReply("alice", func() { f.sendMention("alice", strings.Repeat("x", 1001)) }), "not sent")
			notes := f.chat.AddFile("notes.txt", "text/plain", []byte(strings.Repeat("x", 600)))
			f.receiveMessage(f.chat.RecordMessage(userMessage{User: "bob", Channel: launch, Text: "compare", Mention: true}, func(m *chat.Message) {
				m.Quotes = []chat.Quote{{Text: strings.Repeat("x", 600)}}
				m.Files = []chat.File{notes}
			}))
			f.requireVisible("bob", "not sent")
			backend.requireTurns(f, 1)
		},
		"agents describes a back end that is no Directory from the config": func(f *engineFixture) {
			f.addSyncAgent("helper", agent.Capabilities{}, echoInput)
			listing := f.requirePrivateReply("alice", func() { f.sendMention("alice", "agents") })
			assert.Regexp(f, "@helper.*online.*Answers handbook questions", listing)
			assert.Contains(f, listing, "@writer")
		},
	}.runCases(t)
}
