package discord

import "strings"

// route identifies a request for rate limiting.
type route struct {
	// template is the method and the path without its parameters.
	template string
	// resource is the top-level channel, guild or webhook, for which Discord counts separately.
	resource string
}

func parseRoute(method, path string) route {
	path, _, _ = strings.Cut(path, "?")
	segments := strings.Split(strings.TrimPrefix(path, "/"), "/")
	parameterCount := 0
	switch segments[0] {
	case "channels", "guilds":
		parameterCount = 1
	case "webhooks", "interactions":
		parameterCount = 2
	}
	parameterCount = min(parameterCount, len(segments)-1)
	resource := strings.Join(segments[1:1+parameterCount], "/")
	for index := 1; index < len(segments); index++ {
		if index <= parameterCount || isSnowflake(segments[index]) || segments[index-1] == "reactions" {
			segments[index] = "*"
		}
	}
	return route{template: method + " " + strings.Join(segments, "/"), resource: resource}
}
