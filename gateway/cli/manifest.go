package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/roomgate/roomgate/surfaces"
)

func (p *program) newManifestCommand() *cobra.Command {
	var request surfaces.ManifestRequest
	var output string
	var types []string
	for _, kind := range p.kinds {
		if kind.BuildManifest != nil {
			types = append(types, kind.Type)
		}
	}
	cmd := &cobra.Command{
		Use:   "manifest " + strings.Join(types, "|"),
		Short: "Print what a platform needs to create the app",
		Long: `Print the steps that create the app on a platform, with exactly the permissions that Roomgate
uses. The steps go to standard error and a text manifest to standard output; an archive is
written to a file. No config is needed.`,
		Example: `  roomgate manifest slack
  roomgate manifest discord --app-id 1234567890123456789
  roomgate manifest teams --app-id 11111111-2222-3333-4444-555555555555 --public-url https://rooms.example.com`,
		ValidArgs: types,
		Args:      requireOneArgument,
		RunE: func(cmd *cobra.Command, args []string) error {
			index := slices.IndexFunc(p.kinds, func(kind surfaces.Kind) bool {
				return kind.BuildManifest != nil && strings.EqualFold(kind.Type, args[0])
			})
			if index < 0 {
				return fmt.Errorf("there is no manifest for %q: choose from %s", args[0], strings.Join(types, ", "))
			}
			request.AppName = cmp.Or(request.AppName, p.kinds[index].Type)
			request.PublicURL = strings.TrimRight(request.PublicURL, "/")
			manifest, err := p.kinds[index].BuildManifest(request)
			if err != nil {
				return err
			}
			if len(manifest.Content) == 0 {
				printLine(cmd, "%s", strings.TrimSpace(manifest.Instructions))
				return nil
			}
			if output == "" && utf8.Valid(manifest.Content) {
				printLine(cmd, "%s", strings.TrimSpace(string(manifest.Content)))
			} else {
				output = cmp.Or(output, manifest.FileName)
				if err := writeNewFile(output, manifest.Content, 0o644); err != nil {
					return err
				}
				cmd.PrintErrf("Wrote %s.\n", output)
			}
			cmd.PrintErrf("\n%s\n", strings.TrimSpace(manifest.Instructions))
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.BotName, "name", "Roomgate", "the `name` that people see")
	flags.StringVar(&request.AppName, "app", "", "the app's `key` under surfaces, if it is not its type")
	flags.StringVar(&request.AppID, "app-id", "", "the platform's `id` for the application (Discord and Teams)")
	flags.StringVar(&request.PublicURL, "public-url", "", "the `URL` at which the platform reaches the gateway")
	flags.StringVarP(&output, "output", "o", "", "write the manifest to this new `file`")
	return cmd
}

func createNewFile(path string, mode fs.FileMode) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("%s already exists and was not changed: move it, or choose another path", path)
	}
	return file, err
}

func writeNewFile(path string, content []byte, mode fs.FileMode) error {
	file, err := createNewFile(path, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
