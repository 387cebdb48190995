package config

import "go.yaml.in/yaml/v4"

// document is the file's structure before validation. The JSON Schema is generated from these types and their
// tags.
type document struct {
	Team      scalar                  `yaml:"team" required:"true" doc:"The name of the team that this gateway serves."`
	Listen    scalar                  `yaml:"listen" doc:"The address to serve HTTP on. The default is 127.0.0.1:8080; port 0 picks a free one."`
	PublicURL scalar                  `yaml:"public_url" doc:"Where people and platforms reach the gateway, for links, Teams and webhooks."`
	Database  scalar                  `yaml:"database" doc:"A SQLite file, relative to this one, or a postgres:// URL. The default is roomgate.db."`
	Retention scalar                  `yaml:"retention" doc:"How long messages are kept, such as 90d. The default is forever."`
	Log       logSection              `yaml:"log" doc:"What is written to standard error."`
	Metrics   metricsSection          `yaml:"metrics" doc:"Where /metrics is served. With neither key it is not served."`
	Jaibber   jaibberSection          `yaml:"jaibber" doc:"The connection to Jaibber."`
	Surfaces  orderedMap[*yaml.Node]  `yaml:"surfaces" required:"true" doc:"The apps. Each key is the app's type, unless the entry sets type."`
	People    orderedMap[personEntry] `yaml:"people" doc:"Names, and which accounts are one person."`
	Rooms     orderedMap[roomEntry]   `yaml:"rooms" required:"true" doc:"The rooms, by name."`
}

type logSection struct {
	Level  scalar `yaml:"level" enum:"debug,info,warn,error" doc:"The least severe lines to write. The default is info."`
	Format scalar `yaml:"format" enum:"text,json" doc:"The default is text."`
}

type metricsSection struct {
	Listen scalar `yaml:"listen" doc:"A separate address that serves only /metrics, such as 127.0.0.1:9464."`
	Token  scalar `yaml:"token" doc:"The bearer token that /metrics requires. Without metrics.listen, it enables /metrics on listen."`
}

type jaibberSection struct {
	URL           scalar `yaml:"url" doc:"The default is https://api.jaibber.com."`
	Key           scalar `yaml:"key" doc:"The API key of the room agent, for rooms with no jaibber_key."`
	WebhookSecret scalar `yaml:"webhook_secret" doc:"That agent's webhook secret. It turns on /jaibber/webhook."`
}

type personEntry struct {
	Name     scalar               `yaml:"name" doc:"The name that others see."`
	Email    scalar               `yaml:"email" doc:"An account whose platform has verified this address is this person."`
	Blocked  bool                 `yaml:"blocked" doc:"Overrides every grant."`
	Accounts orderedMap[[]scalar] `yaml:",inline" doc:"The person's id on the app of this name."`
}

type roomEntry struct {
	Visibility  scalar             `yaml:"visibility" enum:"private,team" doc:"private, the default, admits only members; team admits every full member."`
	TeamRole    scalar             `yaml:"team_role" enum:"viewer,editor,owner" doc:"Every full member's role in a team room. The default is editor."`
	Members     orderedMap[scalar] `yaml:"members" enum:"viewer,editor,owner" doc:"Keys from people, each with a role."`
	MembersFrom scalar             `yaml:"members_from" doc:"A private channel whose full members are editors."`
	Agents      []agentEntry       `yaml:"agents" required:"true" doc:"The agents that the room may use. The first is the default."`
	Channels    channelList        `yaml:"channels" required:"true" doc:"Where the room is shown: app:id, a channel's link, or web."`
	JaibberKey  scalar             `yaml:"jaibber_key" doc:"The API key of this room's own room agent, instead of jaibber.key."`
	HireKey     scalar             `yaml:"hire_key" doc:"The key of an agent that is used only for this room's hires."`
}

// channelList also accepts "slack: C0LAUNCH", which YAML parses as a mapping because of the space.
type channelList []scalar

func joinPairs(node *yaml.Node) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range listItems(node) {
		if item.Kind != yaml.MappingNode {
			list.Content = append(list.Content, item)
			continue
		}
		for app, channels := range iteratePairs(item) {
			for _, channel := range listItems(channels) {
				joined := *channel
				if joined.Value = app.Value + ":" + channel.Value; joined.Tag == tagNull {
					joined.Tag = ""
				}
				list.Content = append(list.Content, &joined)
			}
		}
	}
	return list
}

type agentEntry struct {
	Handle       scalar `yaml:"handle" required:"true" doc:"The agent's handle on Jaibber."`
	Held         bool   `yaml:"held" doc:"Keeps all work with this agent private to the person who asks."`
	About        scalar `yaml:"about" doc:"One line on what the agent does, shown by help."`
	ShareThreads bool   `yaml:"share_threads" doc:"Lets unrelated requests share a Jaibber thread when the thread allowance is spent. Only for an agent that separates work by conversation id."`
}

func (agentEntry) getMainKey() string { return "handle" }
