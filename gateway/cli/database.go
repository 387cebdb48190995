package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/identity"
)

// loadDatabaseConfig loads the config for a command that needs only `database`, and warns of any
// other error in it. A missing SQLite file is an error, since a new one would give an empty result.
func (p *program) loadDatabaseConfig(cmd *cobra.Command) (*config.Config, error) {
	source, err := config.ReadSource(p.path)
	if err != nil {
		return nil, err
	}
	cfg, err := source.ParsePartial(p.kinds)
	if cfg == nil {
		return nil, fmt.Errorf("`database` cannot be determined: %w", prependErrorCount(err))
	}
	if validationErrors, isInvalid := errors.AsType[config.ValidationErrors](err); isInvalid {
		cmd.PrintErrf("warning: %s has %s, so accounts under people may be missing from this result: run `roomgate check`\n", p.path, formatCount(len(validationErrors), "error"))
	}
	if !cfg.UsesPostgres() {
		if _, err := os.Stat(cfg.Database); err != nil {
			return nil, fmt.Errorf("database: %w: `roomgate serve` creates it on its first start", err)
		}
	}
	return cfg, nil
}

// runWithDatabase calls run with a gateway that has no apps, and so needs no platform credentials.
func (p *program) runWithDatabase(cmd *cobra.Command, roomArguments []string, run func(cfg *config.Config, g *gateway.Gateway, rooms []string) error) error {
	cfg, err := p.loadDatabaseConfig(cmd)
	if err != nil {
		return err
	}
	withoutApps := *cfg
	withoutApps.Apps = nil
	return runWithGateway(cmd, &withoutApps, func(g *gateway.Gateway) error {
		rooms, err := resolveRooms(cmd.Context(), g, roomArguments)
		if err != nil {
			return err
		}
		return run(cfg, g, rooms)
	})
}

// listKnownRooms returns the rooms in the config, in its order, then those only in the database.
func listKnownRooms(ctx context.Context, g *gateway.Gateway) ([]string, error) {
	status, err := g.GetEngine().GetStatus(ctx)
	names := listRoomNames(g.GetConfig())
	for _, room := range status.Rooms {
		if _, isConfigured := g.GetConfig().Policy.Rooms[room.Name]; !isConfigured {
			names = append(names, room.Name)
		}
	}
	return names, err
}

// resolveRooms returns the room that each argument names, in the config or in the database.
func resolveRooms(ctx context.Context, g *gateway.Gateway, arguments []string) (rooms []string, err error) {
	known := listRoomNames(g.GetConfig())
	for _, argument := range arguments {
		name := strings.ToLower(strings.TrimSpace(argument))
		if !slices.Contains(known, name) {
			if known, err = listKnownRooms(ctx, g); err != nil {
				return nil, err
			}
		}
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no room %q: %s", argument, config.PrependSuggestion(name, known, "`roomgate status` lists them"))
		}
		rooms = append(rooms, name)
	}
	return rooms, nil
}

// resolvePeople returns the people whom argument names: a current or former key under `people`, an
// account, or an email. An email can match several accounts that were never linked.
func resolvePeople(ctx context.Context, cfg *config.Config, g *gateway.Gateway, argument string) ([]identity.Person, error) {
	var accounts []identity.Account
	account, lookupErr := cfg.ResolveAccount(argument)
	if lookupErr == nil {
		accounts = append(accounts, account)
	} else {
		formerAccount := identity.NewListedAccount(strings.ToLower(strings.TrimPrefix(strings.TrimSpace(argument), "@")))
		if isStored, err := g.GetEngine().HasStoredData(ctx, formerAccount); err != nil {
			return nil, err
		} else if isStored {
			accounts = append(accounts, formerAccount)
		}
	}
	if email, isEmail := config.ParseEmailArgument(argument); isEmail {
		accounts = append(accounts, g.GetEngine().FindAccountsByEmail(email)...)
		lookupErr = fmt.Errorf("no entry under people and no stored profile has the email %q: find the account with `roomgate audit --csv`", email)
	}
	if len(accounts) == 0 {
		return nil, lookupErr
	}
	peopleByID := map[string]identity.Person{}
	for _, account := range accounts {
		person := g.GetEngine().GetPerson(ctx, account)
		peopleByID[person.ID] = person
	}
	return slices.SortedFunc(maps.Values(peopleByID), func(a, b identity.Person) int { return strings.Compare(a.ID, b.ID) }), nil
}
