package room

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roomgate/roomgate/conversation/feed"
	"github.com/roomgate/roomgate/conversation/internal/command"
	"github.com/roomgate/roomgate/conversation/internal/input"
	"github.com/roomgate/roomgate/conversation/internal/process"
	"github.com/roomgate/roomgate/conversation/internal/publish"
	"github.com/roomgate/roomgate/conversation/internal/render"
	"github.com/roomgate/roomgate/conversation/internal/topic"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/internal/textutil"
)

// Linking takes a code and then a confirmation from each account, so neither a stolen code nor one
// that somebody was persuaded to type gives anyone a role unnoticed.

const (
	linkCodeTTL    = 10 * time.Minute
	linkCodeLength = 10
	// maxLinkUses bounds the codes that one account may try, and those that it may request, in an hour.
	maxLinkUses       = 5
	maxLinkedAccounts = 16
)

// linkUsage counts an account's uses of `link` since WindowStart.
type linkUsage struct {
	AttemptCount int       `json:"tries,omitempty"`
	CodeCount    int       `json:"codes,omitempty"`
	WindowStart  time.Time `json:"triesFrom,omitzero"`
}

// linkOffer is the value stored under a link code.
type linkOffer struct {
	input.LinkRequest
	// UsedBy is the key of the input that used the code.
	UsedBy string `json:"usedBy,omitempty"`
}

func formatLinkCodeKey(code string) string {
	return fmt.Sprintf("link/%x", sha256.Sum256([]byte(strings.ToUpper(strings.ReplaceAll(code, "-", "")))))
}

// handleLink redeems code, or issues one if it is empty.
func (r *router) handleLink(requester publish.Requester, code string) {
	tx, usage := r.tx, &r.editState().linkUsage
	if tx.Now.Sub(usage.WindowStart) > time.Hour {
		*usage = linkUsage{WindowStart: tx.Now}
	}
	count := &usage.AttemptCount
	if code == "" {
		count = &usage.CodeCount
	}
	if *count++; *count > maxLinkUses {
		r.publisher.SendRejection(requester, "That is too many tries. You can use `link` again at "+render.FormatTimeUTC(usage.WindowStart.Add(time.Hour))+".")
		return
	}
	if code == "" {
		code = rand.Text()[:linkCodeLength]
		tx.RecordError(tx.Env.Store.UpdateValue(tx.GetContext(), formatLinkCodeKey(code), linkCodeTTL, func([]byte) ([]byte, error) {
			return process.EncodeJSON(input.LinkRequest{Other: r.account, PeerSurface: requester.Surface}), nil
		}))
		r.publisher.SendNotice(requester, "From your other account, send me `link "+code[:5]+"-"+code[5:]+"` in a direct message within 10 minutes. Give this code to nobody.")
		return
	}

	// The code is bound to this input instead of deleted, so it is still valid for the input if this
	// step's commit fails and the input is handled again.
	var offer linkOffer
	tx.RecordError(tx.Env.Store.UpdateValue(tx.GetContext(), formatLinkCodeKey(code), linkCodeTTL, func(stored []byte) ([]byte, error) {
		if offer = (linkOffer{}); json.Unmarshal(stored, &offer) != nil {
			return nil, nil
		}
		offer.UsedBy = cmp.Or(offer.UsedBy, tx.GetInputKey())
		return process.EncodeJSON(offer), nil
	}))
	if offer.LocalSurface = requester.Surface; offer.UsedBy != tx.GetInputKey() {
		r.publisher.SendNotice(requester, "That code is wrong, used or expired. Type `link` from your other account for a new one.")
	} else if reason := r.validateLink(offer.Other); reason != "" {
		r.publisher.SendNotice(requester, reason)
	} else {
		r.requestLinkConfirmation(requester, offer.LinkRequest)
	}
}

func (r *router) requestLinkConfirmation(requester publish.Requester, request input.LinkRequest) {
	r.confirmations.requestConfirmation(requester, nil, nil, &topic.PendingAction{Command: command.Link, LinkRequest: request})
}

// validateLink returns why the account can't be linked to other, or "".
func (r *router) validateLink(other identity.Account) string {
	person, otherPerson := r.people.GetPerson(r.account), r.people.GetPerson(other)
	profile, _ := r.people.GetProfile(r.account)
	otherProfile, _ := r.people.GetProfile(other)
	switch {
	case slices.Contains(person.Accounts, other):
		return "Those accounts are one person already."
	case profile.Status != identity.Member || otherProfile.Status != identity.Member || person.Blocked || otherPerson.Blocked:
		return "Only the accounts of full members can be linked."
	case person.IsListed() && otherPerson.IsListed():
		return "The config lists those accounts as two different people, so only an admin can join them."
	case len(person.Accounts)+len(otherPerson.Accounts) > maxLinkedAccounts:
		return fmt.Sprintf("One person can have %d accounts at most.", maxLinkedAccounts)
	}
	return ""
}

// describeLink names other, and each role that it would gain from this account.
func (r *router) describeLink(other identity.Account) string {
	var gains []string
	for _, name := range r.listRooms(identity.Viewer) {
		if role := r.people.GetRoles(r.account, name).Current; role > r.people.GetRoles(other, name).Current {
			gains = append(gains, role.String()+" in "+name)
		}
	}
	text := fmt.Sprintf("Confirm only if %s (%s) is you. That account will see your private work and act as you.", r.people.GetName(other), other)
	if len(gains) > 0 {
		text += " It will become " + textutil.TruncateToSingleLine(strings.Join(gains, ", "), 1000) + "."
	}
	return text
}

// confirmLink asks the other account for its confirmation or, once both have confirmed, links them.
func (r *router) confirmLink(request input.LinkRequest) {
	requester, otherRoom := publish.Requester{Account: r.account, Surface: request.LocalSurface}, feed.FormatDirectRoomName(request.Other)
	if !request.IsSecond {
		r.tx.RouteInput(otherRoom, &input.Input{Control: &input.Control{
			Link: &input.LinkRequest{Other: r.account, IsSecond: true, LocalSurface: request.PeerSurface, PeerSurface: request.LocalSurface},
		}})
		r.publisher.SendNotice(requester, "Now confirm from your other account too.")
		return
	}
	const text = "Your accounts are linked."
	r.tx.RunAfterCommit(r.people.WriteLink(&r.tx.Change, r.account, request.Other))
	r.publisher.SendNotice(requester, text)
	r.tx.RouteInput(otherRoom, &input.Input{Control: &input.Control{Notice: text, Surface: request.PeerSurface}})
}
