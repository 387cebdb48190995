package teams

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/roomgate/roomgate/conversation/storage"
	"github.com/roomgate/roomgate/identity"
)

// eraseAccount implements [surfaces.Kind.EraseAccount] for every app id and tenant in values. A
// running app discards its cached copies when [surfaces.Views.GetErasureCount] increases.
func eraseAccount(ctx context.Context, values storage.KeyValueStore, account identity.Account) error {
	stored, err := values.ListByPrefix(ctx, valuesPrefix)
	if err != nil {
		return fmt.Errorf("reading the stored Teams ids: %w", err)
	}
	user := account.User()
	var keys []string
	for key, value := range stored {
		// A key is teams/APP_ID/TENANT_ID/SUFFIX.
		segments := strings.SplitAfterN(key, "/", 4)
		suffix := segments[len(segments)-1]
		var objectID string
		switch teamsID, isObjectID := strings.CutPrefix(suffix, objectIDsPrefix); {
		case suffix == contactsPrefix+user, strings.HasPrefix(suffix, chatThreadsPrefix+user+"/"):
			keys = append(keys, key)
		case isObjectID && json.Unmarshal(value, &objectID) == nil && (objectID == user || teamsID == user):
			// An activity without an object id stores a contact under the "29:" id.
			keys = append(keys, strings.TrimSuffix(key, suffix)+contactsPrefix+teamsID, key)
		}
	}
	for _, key := range keys {
		if err := values.UpdateValue(ctx, key, 0, func([]byte) ([]byte, error) { return nil, nil }); err != nil {
			return fmt.Errorf("deleting a stored Teams id: %w", err)
		}
	}
	return nil
}
