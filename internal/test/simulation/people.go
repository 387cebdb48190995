package simulation

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation"
	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// performRandomAction has a random person perform one random action.
func (w *simulator) performRandomAction(random randomSource) {
	person := pickItem(random, alice, alice, alice, bob, bob, bob, carol, carol, vera, nina, gus)
	switch roll := random.IntN(100); {
	case roll < 22:
		key := pickItem(random, channels...)
		w.sendRandomMessage(random, key.App(), &checker.Message{Channel: string(key), Room: key.Channel(), Mention: random.drawBool(0.85)}, person)
	case roll < 25:
		w.sendRandomMessage(random, web, &checker.Message{Room: pickItem(random, launch, help, hiring, payroll, payroll), Mention: true}, person)
	case roll < 31:
		w.sendRandomMessage(random, pickItem(random, slack, slack, teams), &checker.Message{Direct: true}, person)
	case roll < 65:
		w.replyInThread(random, person)
	case roll < 92:
		w.pressRandomButton(random, person)
	default:
		w.actors.Go(func() { w.readWebViews(random, person) })
	}
}

// replyInThread writes under a recent message, or under an answer to it on any platform.
func (w *simulator) replyInThread(random randomSource, person string) {
	var threads []*checker.Message
	w.runLocked(func() {
		for _, m := range w.History.Messages {
			if m.Channel != "" && !w.History.Deleted[m.Topic] {
				threads = append(threads, m)
			}
		}
	})
	if len(threads) == 0 {
		return
	}
	parent := pickRecentItem(random, threads, pickItem(random, 2, 12))
	m := &checker.Message{Channel: parent.Channel, Room: parent.Room, Thread: parent.Thread, Topic: parent.Topic, Mention: random.drawBool(0.35)}
	if random.drawBool(0.4) {
		w.runLocked(func() { w.moveToMirroredThread(m, parent.Marker) })
	}
	if random.drawBool(0.15) {
		m.Command, m.Mention = pickItem(random, "stop", "accept", "accept", "release", "status"), true
	}
	w.sendRandomMessage(random, chat.SurfaceKey(m.Channel).App(), m, person)
}

// moveToMirroredThread moves a message to where an answer to another was posted. It needs the lock.
func (w *simulator) moveToMirroredThread(m *checker.Message, asked string) {
	for _, r := range w.History.Replies {
		for i := 0; r.RequestMarker == asked && r.HasParentID && i < len(w.platformState.posts); i++ {
			p := w.platformState.posts[i]
			if destination := p.post.Destination; destination.User == "" && destination.Thread != "" && p.app+":"+destination.Channel != m.Channel && strings.Contains(p.post.Text, r.Marker) {
				m.Channel, m.Thread = p.app+":"+destination.Channel, destination.Thread
				return
			}
		}
	}
}

// messageContent is what a message holds besides its marker.
type messageContent struct {
	isPrivate bool
	// agentHandle is the handle that the text names, if any.
	agentHandle, suffix string
	// fileRef, if not empty, attaches a file with that [chat.File.Ref].
	fileRef string
}

// sendRandomMessage sends m with random content.
func (w *simulator) sendRandomMessage(random randomSource, app string, m *checker.Message, person string) {
	content := messageContent{suffix: pickItem(random, "", "", "", "", "", "", "", "", forgery, forgery, " "+forbidden)}
	if m.Mention && m.Command == "" {
		content.isPrivate = random.drawBool(0.18)
		if !content.isPrivate {
			content.agentHandle = pickItem(random, "", "", "", "", "", "", "", heldAgent, parentless, analyst)
		}
	}
	if app != web && m.Command == "" && random.drawBool(0.08) {
		content.fileRef = pickItem(random, append(slices.Sorted(maps.Keys(fileErrors)), "200")...)
	}
	w.sendMessage(app, m, person, content)
}

func (w *simulator) sendMessage(app string, m *checker.Message, person string, content messageContent) {
	message := chat.Message{App: app, Channel: m.Room, Thread: m.Thread, Account: getAccount(app, person), At: w.getMessageTime(app), MentionsBot: m.Mention}
	if content.isPrivate {
		message.Text = "private: "
	} else if content.agentHandle != "" {
		message.Text = "@" + content.agentHandle + " "
	}
	w.runLocked(func() {
		m.Delivery = checker.Delivery{Marker: w.generateMarker("m"), Person: person, At: w.getElapsed(), AckedAt: checker.Never}
		m.Private, m.IsRejected = content.isPrivate || content.agentHandle == heldAgent, strings.Contains(content.suffix, forbidden)
		m.Searchable, m.Missed, m.Agent, m.ReactedAt = app == slack, w.isDown, content.agentHandle, checker.Never
		// An id is no secret, so it must not match the marker.
		message.ID, message.Text = strings.TrimSuffix(m.Marker, "x"), cmp.Or(m.Command, message.Text+"please "+m.Marker+content.suffix)
		if content.fileRef != "" {
			m.File = "file-" + message.ID + ".txt"
			message.Files = []chat.File{{Name: m.File, Type: "text/plain", Ref: content.fileRef}}
		}
		if m.Topic == "" {
			m.Thread, m.Topic = message.ID, m.Marker
		}
		w.History.Messages = append(w.History.Messages, m)
		w.platformState.messages = append(w.platformState.messages, message)
		w.appendTrace("%s says %s on %s in %q under %q (topic %s), mention %t, file %q: %q",
			person, m.Marker, app, m.Room, message.Thread, m.Topic, m.Mention, content.fileRef, message.Text)
	})
	w.deliverEvent(&m.Delivery, func(ctx context.Context, engine *conversation.Engine) error {
		_, err := engine.Receive(ctx, message)
		return err
	})
}

// deliverEvent sends an event until it is acknowledged, three times at most. Under faults it may be
// reordered, and repeated after its acknowledgement.
func (w *simulator) deliverEvent(delivery *checker.Delivery, event func(context.Context, *conversation.Engine) error) {
	random := w.newRandomSource("deliver " + delivery.Marker)
	if readLocked(w, &w.isDown) {
		return
	}
	w.actors.Go(func() {
		wait := 30 * time.Millisecond
		if random.drawBool(2 * w.plan.FaultRate) {
			wait = 4 * time.Second
		}
		for range 3 {
			time.Sleep(random.drawDuration(wait))
			if wait = 5 * time.Second; !w.sendToGateway(random, event) {
				continue
			}
			w.runLocked(func() {
				delivery.AckedAt = min(delivery.AckedAt, w.getElapsed())
				w.appendTrace("%s is acknowledged", delivery.Marker)
			})
			if !random.drawBool(3 * w.plan.FaultRate) {
				return
			}
		}
	})
}

// pressRandomButton presses a button, which may be stale or somebody else's.
func (w *simulator) pressRandomButton(random randomSource, person string) {
	cards := readLocked(w, &w.platformState.cards)
	if len(cards) == 0 {
		return
	}
	c := pickRecentItem(random, cards, pickItem(random, 3, 8, 50))
	if c.post.Destination.User != "" && random.drawBool(0.75) {
		person = c.post.Destination.User
	}
	w.pressButton(c, c.post.Buttons[pickItem(random, 0, random.IntN(len(c.post.Buttons)))], person)
}

func (w *simulator) pressButton(c *card, button chat.Button, person string) {
	recorded := &checker.Press{Action: string(button.Action), Card: button.Target, CardText: c.post.SystemText + " " + c.post.Text}
	w.runLocked(func() {
		recorded.Delivery = checker.Delivery{Marker: w.generateMarker("p"), Person: person, At: w.getElapsed(), AckedAt: checker.Never}
		w.History.Presses = append(w.History.Presses, recorded)
		w.appendTrace("%s presses %s (%s) on %s: %s", person, button.Action, recorded.Marker, c.app, describePost(c.post))
	})
	press := chat.Press{
		App: c.app, ID: recorded.Marker, Account: getAccount(c.app, person), Action: button.Action, Target: button.Target,
		Channel: c.post.Destination.Channel, Thread: c.post.Destination.Thread, Token: "token",
	}
	w.deliverEvent(&recorded.Delivery, func(ctx context.Context, engine *conversation.Engine) error {
		_, err := engine.Press(ctx, press)
		return err
	})
}

// readWebViews reads each room on the web, and what an admin can read.
func (w *simulator) readWebViews(random randomSource, person string) {
	time.Sleep(random.drawDuration(time.Millisecond))
	w.sendToGateway(random, func(ctx context.Context, engine *conversation.Engine) error {
		for _, room := range rooms {
			at := w.getElapsed()
			// After an error there are no items to record.
			items, _ := engine.ReadFeed(ctx, web, getAccount(web, person), feed.Query{Room: room, Limit: 40})
			if room == launch {
				waiting, _ := engine.ListWaitingItems(ctx, web, getAccount(web, person))
				items = append(items, waiting...)
			}
			audit, _ := engine.ListAuditRecords(ctx, feed.Query{Room: room, Limit: 20})
			w.runLocked(func() {
				var text strings.Builder
				for _, item := range items {
					fmt.Fprintln(&text, item.Text, item.Post.Text, item.Post.SystemText)
					if item.Post.Destination = (chat.Destination{Channel: item.Room}); len(item.Post.Buttons) > 0 && item.HeldFor != "" {
						item.Post.Destination.User = person
						w.platformState.cards = append(w.platformState.cards, &card{app: web, post: item.Post})
					}
				}
				w.History.ReadEvents = append(w.History.ReadEvents,
					&checker.ReadEvent{Began: at, At: w.getElapsed(), Where: "the web view", Person: person, Text: text.String()},
					&checker.ReadEvent{Began: at, At: w.getElapsed(), Where: "the audit trail", Text: fmt.Sprint(audit)})
			})
		}
		return nil
	})
}

// waitUntilIdle runs on without faults until nothing has waited for a minute and a half, which outlasts
// every back-off. An admin retries dead letters, and people say where their messages should go.
func (w *simulator) waitUntilIdle() {
	random, chosen := w.newRandomSource("settle"), map[string]bool{}
	var backlog []string
	for roundIndex, idleRoundCount := 0, 0; roundIndex < 60 && idleRoundCount < 9; roundIndex++ {
		time.Sleep(10 * time.Second)
		backlog = nil
		if !w.sendToGateway(random, func(ctx context.Context, engine *conversation.Engine) (err error) {
			backlog, err = w.readBacklog(ctx, engine)
			return err
		}) {
			backlog = []string{"no gateway answers"}
		}
		for _, c := range slices.Clone(readLocked(w, &w.platformState.cards)) {
			if button := c.post.Buttons[0]; c.post.Text == "" && button.Action == "option-0" && !chosen[button.Target] {
				chosen[button.Target] = true
				backlog = append(backlog, "a choice")
				w.pressButton(c, button, c.post.Destination.User)
			}
		}
		if idleRoundCount++; len(backlog) > 0 || readLocked(w, &w.backend.activeJobCount) > 0 {
			idleRoundCount = 0
		}
	}
	w.runLocked(func() { w.History.Backlog = append(w.History.Backlog, backlog...) })
}

func (w *simulator) readBacklog(ctx context.Context, engine *conversation.Engine) (backlog []string, err error) {
	status, err := engine.GetStatus(ctx)
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(status)
	w.runLocked(func() {
		w.History.ReadEvents = append(w.History.ReadEvents, &checker.ReadEvent{At: w.getElapsed(), Where: "the status", Text: string(text)})
	})
	for _, room := range status.Rooms {
		if room.Forwards+room.Posts+len(room.DeadLetters)+len(room.Pauses) > 0 {
			backlog = append(backlog, fmt.Sprintf("%+v", room))
		}
		if len(room.DeadLetters) > 0 && err == nil {
			err = engine.RetryTasks(ctx, room.Name)
		}
	}
	return backlog, err
}
