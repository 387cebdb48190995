package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/gateway"
	"github.com/roomgate/roomgate/store"
)

func (p *program) newLoginCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "login PERSON",
		Short:             "Print a one-time link that signs a person in to the web page",
		Example:           "  roomgate login alice\n  roomgate login slack:U0123ABCD",
		Args:              requireOneArgument,
		ValidArgsFunction: p.newCompletionFunc(listPersonKeys),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := p.loadConfig()
			if err != nil {
				return err
			}
			account, err := cfg.ResolveAccount(args[0])
			if err != nil {
				return err
			}
			return runWithGateway(cmd, cfg, func(g *gateway.Gateway) error {
				if g.GetEngine().GetPerson(cmd.Context(), account).Blocked {
					return fmt.Errorf("%s is blocked in the config, or deactivated on a platform", args[0])
				}
				link, err := g.CreateSignInLink(cmd.Context(), account)
				if err == nil {
					printLine(cmd, "%s", link)
				}
				return err
			})
		},
	}
}

func (p *program) newRetryCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "retry [ROOM...]",
		Short:             "Retry dead letters and delayed tasks",
		Long:              "Requeue dead letters and immediately retry tasks that are backing off, in the named rooms or in all rooms.",
		Example:           "  roomgate retry\n  roomgate retry launch",
		ValidArgsFunction: p.newCompletionFunc(listRoomNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			return p.runWithDatabase(cmd, args, func(_ *config.Config, g *gateway.Gateway, rooms []string) error {
				status, err := g.GetEngine().GetStatus(cmd.Context(), rooms...)
				if err != nil {
					return err
				}
				if len(rooms) == 0 {
					rooms = []string{""} // RetryTasks treats an empty name as every room.
				}
				for _, room := range rooms {
					if err := g.GetEngine().RetryTasks(cmd.Context(), room); err != nil {
						return err
					}
				}
				deadLetterCount, waitingCount := 0, 0
				for _, room := range status.Rooms {
					deadLetterCount, waitingCount = deadLetterCount+len(room.DeadLetters), waitingCount+room.Posts+room.Forwards
				}
				printLine(cmd, "Requeued %s.", formatCount(deadLetterCount, "dead letter"))
				if waitingCount > 0 {
					printLine(cmd, "Asked the gateway to retry %s. `roomgate status` shows the result.", formatCount(waitingCount, "waiting message"))
				}
				return nil
			})
		},
	}
}

func (p *program) newBackupCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "backup FILE",
		Short:   "Copy the SQLite database, while it is in use, to a new file",
		Example: "  roomgate backup /backups/roomgate-monday.db",
		Args:    requireOneArgument,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := p.loadDatabaseConfig(cmd)
			if err != nil {
				return err
			}
			if cfg.UsesPostgres() {
				return errors.New("`backup` supports only SQLite: back up PostgreSQL with `pg_dump --format=custom --file=FILE URL`")
			}
			if err := store.BackupSQLite(cmd.Context(), cfg.Database, args[0]); err != nil {
				return err
			}
			printLine(cmd, "Wrote %s.", args[0])
			return nil
		},
	}
}
