package simulation

import (
	"time"

	"github.com/roomgate/roomgate/internal/test/simulation/checker"
)

// keywordBurst in a request makes its agent send burstSize replies at once.
const (
	keywordBurst = "BURST"
	burstSize    = 5
)

// newReply returns a message in the thread of root that mentions the bot.
func newReply(root *checker.Message, command string) *checker.Message {
	return &checker.Message{Channel: root.Channel, Room: root.Room, Thread: root.Thread, Topic: root.Topic, Mention: true, Command: command}
}

// stopAndContinueWork has one person start work, stop it, and write again in its thread.
func (w *simulator) stopAndContinueWork(random randomSource) {
	key, person := pickItem(random, channels...), pickItem(random, alice, bob)
	root := &checker.Message{Channel: string(key), Room: key.Channel(), Mention: true}
	w.sendMessage(key.App(), root, person, pickItem(random, messageContent{isPrivate: true}, messageContent{agentHandle: heldAgent}, messageContent{agentHandle: analyst}))
	time.Sleep(random.drawDuration(6 * time.Second))
	w.sendMessage(key.App(), newReply(root, "stop"), person, messageContent{})
	time.Sleep(random.drawDuration(6 * time.Second))
	reply := newReply(root, "")
	reply.Mention = random.drawBool(0.5)
	w.sendMessage(key.App(), reply, person, messageContent{})
}

// stopThrottledWork stops work whose replies are queued for a throttled channel.
func (w *simulator) stopThrottledWork(random randomSource) {
	key, person := pickItem(random, channels...), pickItem(random, alice, bob)
	w.runLocked(func() {
		w.platformState.channels[key].throttledUntil = w.getElapsed() + 20*time.Second
		w.appendTrace("%s is throttled for 20s", key)
	})
	root := &checker.Message{Channel: string(key), Room: key.Channel(), Mention: true}
	w.sendMessage(key.App(), root, person, messageContent{suffix: " " + keywordBurst})
	time.Sleep(random.drawDuration(8 * time.Second))
	w.sendMessage(key.App(), newReply(root, "stop"), person, messageContent{})
}
