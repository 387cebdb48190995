package gateway

import "runtime/debug"

const modulePath = "github.com/roomgate/roomgate"

// GetVersion returns Roomgate's module version from the build info: a tag, or a commit and its time.
func GetVersion() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append([]*debug.Module{&build.Main}, build.Deps...) {
			if module.Path == modulePath && module.Version != "" {
				return module.Version
			}
		}
	}
	return "(devel)"
}
