package checker

import (
	"slices"
	"strings"
)

// checkThreadSharing checks that an agent thread carries one conversation, unless its agents allow sharing.
func (c *checker) checkThreadSharing() {
	agents := map[string][]string{}
	for _, f := range c.Forwards {
		agents[f.Thread] = append(agents[f.Thread], f.To...)
	}
	for thread, messages := range c.messagesByThread {
		if !slices.ContainsFunc(agents[thread], func(handle string) bool { return !c.SharingAgents[handle] }) {
			continue
		}
		for index, m := range messages {
			// A direct message can continue any held work of its author's.
			isRelated := func(earlier *Message) bool {
				return earlier.Topic == m.Topic || earlier.Person == m.Person && (m.Direct || earlier.Direct)
			}
			c.assertGuarantee(7, index == 0 || slices.ContainsFunc(messages[:index], isRelated),
				"%s went to %s, which carries the unrelated %s to @%s, who does not share threads", m.Marker, thread, messages[0].Marker, agents[thread][0])
		}
	}
}

// checkAddressees checks that a person's follow-up goes to the agent that they named, even after a
// stop. It covers the threads in which nobody else writes and no other message chooses an agent.
func (c *checker) checkAddressees() {
	for _, m := range c.Messages {
		root := c.messages[m.Topic]
		if m == root || root.Agent == "" || len(c.forwardsByMarker[m.Marker]) == 0 || c.getForwardedAt(root.Marker) > m.At {
			continue
		}
		f := c.forwardsByMarker[m.Marker][0]
		isAmbiguous := slices.ContainsFunc(c.topics[m.Topic], func(other *Message) bool {
			return other != root && other.At < f.At && (other.Person != root.Person || other.Agent != "" || other.Private)
		})
		_, isOpened := c.Opened[m.Room]
		if !isAmbiguous && !isOpened && !c.rolledBackTopics[m.Topic] && !c.mayHaveExpired(m.Topic, f.At) && !c.mayBeErased(root) {
			c.assertGuarantee(2, slices.Equal(f.To, []string{root.Agent}), "%s follows a request to @%s, and went to %v", m.Marker, root.Agent, f.To)
		}
	}
}

// checkAttachments checks that a forward includes a readable file, and that the author of an
// unreadable one is told its name.
func (c *checker) checkAttachments() {
	for _, m := range c.Messages {
		if m.File == "" || len(c.forwardsByMarker[m.Marker]) == 0 {
			continue
		}
		f := c.forwardsByMarker[m.Marker][0]
		isReported := slices.ContainsFunc(c.Posts, func(p *Post) bool {
			// A message's copy on another surface also lists its files.
			return strings.Contains(p.SystemText+p.Text, m.File) && !strings.HasPrefix(p.SystemText, "Attached:") && (p.To == m.Person || p.To == "")
		})
		mayBeUnreported := c.Unreachable[m.Person] || !c.isAlwaysEditor(m.Person, f.Room) || c.mayBeStopped(m) || c.mayBeErased(m) || c.isRolledBack(f.At)
		_, isOpened := c.Opened[f.Room]
		isIncluded := strings.Contains(f.Text, "contents of "+m.File)
		c.assertGuarantee(1, isIncluded || isReported || mayBeUnreported || isOpened, "%s was forwarded without %s, and its author was not told", m.Marker, m.File)
		c.assertGuarantee(1, strings.Contains(f.Text, m.File), "%s was forwarded, and its agent was not told of %s", m.Marker, m.File)
	}
}
