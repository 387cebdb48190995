package room

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/chat"
	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/delivery"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/maputil"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

const (
	// RouterStateID is the id of a [RouterState] in the States table.
	RouterStateID   = "router"
	maxPendingCount = 20
	maxListedRooms  = 50
)

// RouterState is the stored state of a direct room.
type RouterState struct {
	// Chosen is the room for new work, and Current the work that the person last wrote in.
	Chosen  string    `json:"chosen,omitempty"`
	Current topic.Ref `json:"current,omitzero"`
	// StartsNewWork applies to the next message.
	StartsNewWork bool `json:"fresh,omitempty"`
	// Pending messages wait for the answer to the card Question, whose options lead to Choices.
	Pending  []*chat.Message `json:"pending,omitempty"`
	Question string          `json:"question,omitempty"`
	Choices  []topic.Ref     `json:"choices,omitempty"`
	linkUsage
}

// GetRecordKey implements [actor.Document].
func (*RouterState) GetRecordKey() (storage.Table, string, string) {
	return storage.States, RouterStateID, ""
}

// router determines which room and which work each of one account's direct messages is for.
type router struct {
	*parts
	account  identity.Account
	state    RouterState
	loadedAt time.Time
}

// editState returns the state, and has the step save it.
func (r *router) editState() *RouterState {
	r.tx.Save(&r.state)
	return &r.state
}

// forgetState erases the state, unless the room loaded after requestedAt and so has only newer state.
func (r *router) forgetState(requestedAt time.Time) {
	if !r.loadedAt.After(requestedAt) {
		*r.editState() = RouterState{}
	}
}

// listRooms returns the sorted names of the rooms in which the account has at least minRole.
func (r *router) listRooms(minRole identity.Role) (names []string) {
	for _, each := range r.tx.Config.Rooms {
		if r.people.GetRoles(r.account, each.Name).Current >= minRole {
			names = append(names, each.Name)
		}
	}
	slices.Sort(names)
	return names
}

// listReachableRooms is listRooms without the rooms that surface's app, if it is a pull app, does not show.
func (r *router) listReachableRooms(surface chat.SurfaceKey, minRole identity.Role) []string {
	return slices.DeleteFunc(r.listRooms(minRole), func(name string) bool {
		return r.tx.Config.IsPullApp(surface.App()) && r.tx.Config.GetRoomOfSurface(chat.NewSurfaceKey(surface.App(), name)) == nil
	})
}

func formatRoomList(rooms []string) string {
	list := "Your rooms: `" + strings.Join(rooms[:min(len(rooms), maxListedRooms)], "`, `") + "`"
	if len(rooms) > maxListedRooms {
		list += fmt.Sprintf(" and %d more", len(rooms)-maxListedRooms)
	}
	return list + "."
}

// handleMessage runs the commands of the direct conversation itself, and routes every other message.
func (r *router) handleMessage(in *input.Input) {
	m := in.Message
	requester, parsed, rooms := publish.NewRequester(m, nil), command.Parse(m), r.listReachableRooms(m.GetSurface(), identity.Viewer)
	profile, _ := r.people.GetProfile(m.Account)
	switch reason := r.getRejectionReason(in); {
	case len(rooms) == 0 && profile.Status != identity.Member:
		r.rejectNonMember(requester)
	case len(rooms) == 0 && (parsed.Name != command.Link || r.people.GetPerson(m.Account).Blocked):
		r.publisher.SendRejection(requester, "You are not a member of any room yet. An admin can add you, or `link` can join this account to one that is.")
	case reason != "":
		r.publisher.SendRejection(requester, reason)
	case parsed.Name == command.Link:
		r.handleLink(requester, parsed.Argument)
	case parsed.Name == command.Login:
		r.sendSignInLink(requester)
	case parsed.Name == command.Help:
		r.publisher.SendDetails(requester, "Everything that you ask here is private until you release it.", command.FormatHelp()+"\n\n"+formatRoomList(rooms))
	case parsed.Name == command.Status:
		r.routeStatus(m, rooms)
	case parsed.Name == command.Room && !r.selectRoom(parsed.Argument, rooms):
		r.publisher.SendDetails(requester, "Choose one of your rooms with `room NAME`.", formatRoomList(rooms))
	case parsed.Name == command.Room && len(r.state.Pending) > 0:
		r.routePending(requester, topic.Ref{Room: r.state.Chosen}, r.state.Chosen)
	case parsed.Name == command.Room:
		r.publisher.SendNotice(requester, "Your next message starts work in "+r.state.Chosen+".")
	case parsed.Name == command.New:
		r.editState().StartsNewWork = true
		r.publisher.SendNotice(requester, "Your next message starts other work.")
	default:
		r.routeMessage(m, parsed.Name, rooms)
	}
}

// selectRoom starts the next message's work in the one of rooms that has name, and reports whether there is one.
func (r *router) selectRoom(name string, rooms []string) bool {
	index := slices.IndexFunc(rooms, func(each string) bool { return strings.EqualFold(each, name) })
	if index >= 0 {
		r.editState().Chosen, r.state.StartsNewWork = rooms[index], true
	}
	return index >= 0
}

// recoverRouting keeps the next message from continuing work that the lost message m had left.
func (r *router) recoverRouting(m *chat.Message) {
	switch parsed := command.Parse(m); parsed.Name {
	case command.New, command.Private:
		r.editState().StartsNewWork = true
	case command.Room:
		r.selectRoom(parsed.Argument, r.listReachableRooms(m.GetSurface(), identity.Viewer))
	}
}

func (r *router) sendSignInLink(requester publish.Requester) {
	switch {
	case r.tx.Config.IsPullApp(requester.Surface.App()):
		r.publisher.SendNotice(requester, "You are signed in already.")
	case r.tx.Config.SignInLink == nil:
		r.publisher.SendNotice(requester, "This gateway has no web page.")
	default:
		entry := r.publisher.AppendNotice(requester, &feed.Entry{SystemText: "This link signs you in to the web page. It works once, and only for a short while."})
		r.publisher.PostNotice(requester, entry, delivery.Post{HasSignInLink: true})
	}
}

// routeStatus routes m to the person's current room, and to each in which something waits for them.
func (r *router) routeStatus(m *chat.Message, rooms []string) {
	targets := []string{r.state.Current.Room, r.state.Chosen}
	if len(rooms) == 1 {
		targets = append(targets, rooms[0])
	}
	cards, err := topic.ListPendingCards(r.tx.GetContext(), r.tx.Env.Store, r.people.GetPerson(m.Account).Accounts)
	r.tx.RecordError(err)
	for _, card := range cards {
		targets = append(targets, card.Room)
	}
	targets = slices.DeleteFunc(maputil.MergeSorted(targets), func(name string) bool { return !slices.Contains(rooms, name) })
	if len(targets) == 0 {
		r.publisher.SendDetails(publish.NewRequester(m, nil), "Nothing waits for you.", formatRoomList(rooms))
	}
	for _, name := range targets {
		r.tx.RouteInput(name, &input.Input{Message: m, Topic: input.FormatMessageKey(m)})
	}
}

func (r *router) readMapping(id string) (ref topic.Ref) {
	r.tx.ReadRecord(storage.ThreadMappings, id, &ref)
	return ref
}

// routeMessage finds the work that m continues: the one that it replies to, else the current one.
// If other work has posted since, it asks.
func (r *router) routeMessage(m *chat.Message, name command.Name, rooms []string) {
	state, requester := r.editState(), publish.NewRequester(m, nil)
	if m.Thread != "" {
		if replied := r.readMapping(m.GetSurface().FormatThreadKey(m.Thread)); slices.Contains(rooms, replied.Room) {
			r.routeToWork(m, replied)
			return
		}
	}
	if retention := r.tx.Config.Retention; retention > 0 {
		r.expirePending(r.tx.Now.Add(-retention))
	}
	// If retention has removed the question, it is asked again below.
	if question := r.topics.GetCard(state.Question); len(state.Pending) > 0 && question != nil && r.tx.GetEntry(question.Seq) != nil {
		if len(state.Pending) >= maxPendingCount {
			r.publisher.SendRejection(requester, render.NotSent+"First say where your earlier messages should go.")
			return
		}
		state.Pending = append(state.Pending, m)
		r.publisher.RepeatEntry(requester, question.Seq)
		return
	}

	var choices []topic.Ref
	var labels []string
	addChoice := func(label string, ref topic.Ref) { choices, labels = append(choices, ref), append(labels, label) }
	if name == "" && !state.StartsNewWork || !slices.Contains([]command.Name{"", command.Private, command.Agents, command.Find, command.Hire}, name) {
		if slices.Contains(rooms, state.Current.Room) {
			addChoice("My last request, in "+state.Current.Room, state.Current)
		}
		if last := r.readMapping(topic.LastDirectRefID); slices.Contains(rooms, last.Room) && last != state.Current {
			if addChoice("The latest message, in "+last.Room, last); name == "" {
				addChoice("New work", topic.Ref{})
			}
		}
	}
	if state.Pending = append(state.Pending, m); len(choices) > 1 {
		r.askForChoice(requester, "Other work has spoken here since. Which is this for? Replying to a message avoids this question.", choices, labels)
	} else {
		r.routePending(requester, cmp.Or(choices...), "")
	}
}

func (r *router) askForChoice(requester publish.Requester, text string, choices []topic.Ref, labels []string) {
	entry := &feed.Entry{Kind: feed.KindQuestion, SystemText: text, HeldFor: requester.Account}
	card := r.topics.CreateCard(topic.CardChoice, nil, nil, entry)
	card.Options, r.editState().Question, r.state.Choices = labels, card.ID, choices
	r.publisher.PostNotice(requester, r.publisher.AppendNotice(requester, entry), delivery.Post{})
}

func (r *router) handleChoice(requester publish.Requester, card *topic.Card, index int) {
	if r.state.Question == card.ID {
		r.routePending(requester, r.state.Choices[index], card.Options[index])
	}
}

// routePending routes the waiting messages to target, which label names. If it has no room, the person may be asked for one.
func (r *router) routePending(requester publish.Requester, target topic.Ref, label string) {
	state := r.editState()
	if question := r.topics.GetCard(state.Question); question.IsOpen() {
		r.publisher.DecideCard(question, "You chose: "+label, requester, "")
	}
	if state.Question, state.Choices = "", nil; target.Room == "" {
		rooms := r.listReachableRooms(requester.Surface, identity.Editor)
		if len(rooms) == 0 {
			rooms = r.listReachableRooms(requester.Surface, identity.Viewer)
		}
		switch {
		case len(rooms) == 0:
			state.Pending = nil
			return
		case slices.Contains(rooms, state.Chosen):
			target.Room = state.Chosen
		case len(rooms) == 1:
			target.Room = rooms[0]
		default:
			choices := make([]topic.Ref, min(len(rooms), topic.MaxOptions))
			for i := range choices {
				choices[i].Room = rooms[i]
			}
			r.askForChoice(requester, "Which room is this for? You can also type `room NAME`.", choices, rooms[:len(choices)])
			return
		}
	}
	if target.Topic == "" {
		state.Chosen = target.Room
	}
	for _, m := range state.Pending {
		target = r.routeToWork(m, target)
	}
	state.Pending = nil
}

// routeToWork routes m to target, and returns target with the topic that m has started, if any.
func (r *router) routeToWork(m *chat.Message, target topic.Ref) topic.Ref {
	topicID := cmp.Or(target.Topic, input.FormatMessageKey(m))
	r.tx.RouteInput(target.Room, &input.Input{Message: m, Topic: topicID})
	if name := command.Parse(m).Name; name == "" || name == command.Private {
		target.Topic = topicID
		r.editState().Current, r.state.StartsNewWork = target, false
		r.topics.MapDirectMessage(m.Account, m.GetSurface(), m.ID, target, true)
	}
	return target
}

// expirePending drops the waiting messages that are older than cutoff.
func (r *router) expirePending(cutoff time.Time) {
	isExpired := func(m *chat.Message) bool { return m.At.Before(cutoff) }
	if !slices.ContainsFunc(r.state.Pending, isExpired) {
		return
	}
	state := r.editState()
	requester, previousCount := publish.Requester{Account: r.account, Surface: state.Pending[0].GetSurface()}, len(state.Pending)
	state.Pending = slices.DeleteFunc(state.Pending, isExpired)
	r.publisher.SendNotice(requester, fmt.Sprintf("You did not say where your earlier messages should go, and this gateway does not keep messages that long. "+
		"Expired and not sent: %d.", previousCount-len(state.Pending)))
	if len(state.Pending) == 0 {
		r.publisher.CloseCard(r.topics.GetCard(state.Question), "This has expired.")
		state.Question, state.Choices = "", nil
	}
}
