package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/gateway"
)

func (p *program) newServeCommand() *cobra.Command {
	var pprofAddress string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: `Run the gateway until SIGTERM or Ctrl-C. It reloads the config when the file or its .env
changes, and on SIGHUP, and answers /healthz and /readyz. See metrics.listen for /metrics.`,
		Example: "  roomgate serve\n  roomgate serve --config /etc/roomgate/roomgate.yaml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			reloadSignals := make(chan os.Signal, 1)
			signal.Notify(reloadSignals, syscall.SIGHUP)
			defer signal.Stop(reloadSignals)

			source, err := config.ReadSource(p.path)
			if err != nil {
				return err
			}
			cfg, err := source.Parse(p.kinds)
			if err != nil {
				return prependErrorCount(err)
			}
			if pprofAddress != "" {
				url, stop, err := serveProfiles(pprofAddress)
				if err != nil {
					return err
				}
				defer stop()
				printLine(cmd, "Profiles are at %s", url)
			}
			g, err := gateway.Start(cmd.Context(), cfg, gateway.Options{Log: cmd.ErrOrStderr()})
			if err != nil {
				return err
			}
			ctx, stopWatching := context.WithCancel(cmd.Context())
			var watching sync.WaitGroup
			watching.Go(func() { g.WatchConfig(ctx, source, p.kinds, reloadSignals) })
			err = waitForShutdown(ctx, g)
			stopWatching()
			watching.Wait()
			return errors.Join(err, g.Close())
		},
	}
	cmd.Flags().StringVar(&pprofAddress, "pprof", "", "serve CPU and heap profiles on this loopback `address`")
	return cmd
}

func waitForShutdown(ctx context.Context, g *gateway.Gateway) error {
	select {
	case <-ctx.Done():
		return nil
	case err := <-g.GetFailureChannel():
		return err
	}
}
