package web

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
	"github.com/roomgate/roomgate/surfaces/web/wire"
)

// erasureIDKey holds a random value that each `forget` replaces. A client compares it across
// connections to detect an erasure that happened while it was offline.
const erasureIDKey = valueKeyPrefix + "erasure"

// eraseAccount deletes the sessions, sign-in links, read marks and stored claims of account from
// every web app, including apps that are no longer configured.
func eraseAccount(ctx context.Context, values storage.KeyValueStore, account identity.Account) error {
	stored, err := values.ListByPrefix(ctx, valueKeyPrefix)
	if err != nil {
		return err
	}
	for key, value := range stored {
		if isAccountValue(account, key, value) {
			if err := values.UpdateValue(ctx, key, 0, func([]byte) ([]byte, error) { return nil, nil }); err != nil {
				return err
			}
		}
	}
	return values.UpdateValue(ctx, erasureIDKey, 0, func([]byte) ([]byte, error) { return []byte(rand.Text()), nil })
}

// isAccountValue reports whether a value, whose key is web/APP/CATEGORY/NAME, belongs to account.
func isAccountValue(account identity.Account, key string, value []byte) bool {
	app, rest, _ := strings.Cut(strings.TrimPrefix(key, valueKeyPrefix), "/")
	switch category, name, _ := strings.Cut(rest, "/"); category {
	case "session", "link":
		var stored session
		return json.Unmarshal(value, &stored) == nil && stored.Account == account
	case "profile":
		return identity.NewAccount(app, name) == account
	case "read":
		// A person's ID is their key in the config, or else one of their accounts.
		personIDs := []string{string(account)}
		if account == identity.NewListedAccount(account.User()) {
			personIDs = append(personIDs, account.User())
		}
		return slices.ContainsFunc(personIDs, func(id string) bool { return strings.HasPrefix(name, hashPersonID(id)+"/") })
	}
	return false
}

// reportErasure tells the client to discard its entries if `forget` has run since the last call.
func (c *connection) reportErasure() error {
	erasureCount := c.app.env.Views.GetErasureCount()
	if erasureCount == c.state.erasureCount {
		return nil
	}
	c.state.erasureCount = erasureCount
	if isValid, err := c.revalidateSession(); !isValid {
		return err
	}
	c.sendFrame(wire.NewEvent(wire.EventErased, struct{}{}))
	return c.sendWaiting()
}
