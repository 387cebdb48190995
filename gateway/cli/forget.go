package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/identity"
)

func (p *program) newForgetCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "forget PERSON",
		Short: "Erase what is stored about a person",
		Long: `Erase a person's messages, held work, profiles and sessions from the database, for all of their accounts.
It can't be undone. Copies on the chat platforms, on Jaibber and in backups remain.`,
		Example:           "  roomgate forget alice\n  roomgate forget alice@acme.example\n  roomgate forget slack:U0123ABCD --yes",
		Args:              requireOneArgument,
		ValidArgsFunction: p.newCompletionFunc(listPersonKeys),
		RunE: func(cmd *cobra.Command, args []string) error {
			return p.runWithDatabase(cmd, nil, func(cfg *config.Config, g *gateway.Gateway, _ []string) error {
				people, err := resolvePeople(cmd.Context(), cfg, g, args[0])
				if err != nil {
					return err
				}
				if !yes {
					if confirmed, err := newPrompter(cmd).promptConfirmation("Erase " + describePeople(people...) + " permanently?"); err != nil || !confirmed {
						return errors.Join(err, errors.New("nothing was erased: answer y, or add --yes"))
					}
				}
				for _, person := range people {
					hadData, err := p.erasePerson(cmd.Context(), g, person)
					if err != nil {
						return fmt.Errorf("erasing %s did not finish, so run this command again: %w", describePeople(person), err)
					}
					_, isListed := cfg.Policy.People[person.ID]
					switch {
					case hadData:
						printLine(cmd, "Erased %s.", describePeople(person))
					case isListed:
						printLine(cmd, "No messages or profiles were stored for %s.", describePeople(person))
					default:
						return fmt.Errorf("nothing is stored about %s: if you expected otherwise, find their account with `roomgate audit --csv`", describePeople(person))
					}
					if isListed {
						printLine(cmd, "%s still lists %s: remove them there to end their access.", p.path, person.ID)
					} else {
						printLine(cmd, "They are not under people, so any other account of theirs that was never linked needs its own `forget`.")
					}
				}
				return nil
			})
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "don't ask first")
	return cmd
}

// erasePerson reports whether the engine stored anything about person. Apps erase their data first,
// because Forget deletes the links that a second run would need to find the same accounts.
func (p *program) erasePerson(ctx context.Context, g *gateway.Gateway, person identity.Person) (hadData bool, err error) {
	if hadData, err = g.GetEngine().HasStoredData(ctx, person.Accounts[0]); err != nil {
		return false, err
	}
	for _, kind := range p.kinds {
		if kind.EraseAccount == nil {
			continue
		}
		for _, account := range person.Accounts {
			if err := kind.EraseAccount(ctx, g.GetKeyValueStore(), account); err != nil {
				return false, fmt.Errorf("%s: %w", kind.Type, err)
			}
		}
	}
	return hadData, g.GetEngine().ForgetPerson(ctx, person.Accounts[0])
}

func describePeople(people ...identity.Person) string {
	descriptions := make([]string, len(people))
	for index, person := range people {
		descriptions[index] = strings.TrimSpace(fmt.Sprintf("%s %v", person.Name, person.Accounts))
	}
	return replaceControlCharacters(strings.Join(descriptions, " and "))
}
