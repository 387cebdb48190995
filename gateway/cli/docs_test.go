package cli

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/roomgate/roomgate/config"
	"github.com/roomgate/roomgate/gateway"
)

const repository = "../../"

func readRepositoryFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(repository + path)
	require.NoError(t, err)
	return string(content)
}

func TestEveryCommandAndFlagIsInTheDocs(t *testing.T) {
	t.Parallel()
	docs := readRepositoryFile(t, "docs/cli.md")
	for _, command := range NewRootCommand().Commands() {
		assert.NotEmpty(t, command.Example, command.Name())
		_, section, found := strings.Cut(docs, "### `roomgate "+command.Name())
		assert.True(t, found, command.Name())
		section, _, _ = strings.Cut(section, "\n##")
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			assert.True(t, strings.Contains(section, "`--"+flag.Name), "%s --%s", command.Name(), flag.Name)
		})
	}
}

func TestThePublishedSchemaIsCurrent(t *testing.T) {
	t.Parallel()
	schema, err := runCommand(t, "", "schema")
	require.NoError(t, err)
	assert.True(t, schema == readRepositoryFile(t, "docs/roomgate.schema.json"), "run `go run ./cmd/roomgate schema > docs/roomgate.schema.json`")
}

func TestEveryKeyIsInTheDocs(t *testing.T) {
	t.Parallel()
	encoded, err := config.GenerateSchema(gateway.ListKinds())
	require.NoError(t, err)
	var schema map[string]any
	require.NoError(t, json.Unmarshal(encoded, &schema))
	var checkKeys func(node any, page, docs string)
	checkKeys = func(node any, page, docs string) {
		switch node := node.(type) {
		case []any:
			for _, child := range node {
				checkKeys(child, page, docs)
			}
		case map[string]any:
			keys, _ := node["properties"].(map[string]any)
			for key, child := range keys {
				if _, isApp := child.(map[string]any)["$ref"]; !isApp && key != "type" {
					assert.True(t, regexp.MustCompile("[`.]"+key+"[`.:]").MatchString(docs), "%s lacks %s", page, key)
				}
				checkKeys(child, page, docs)
			}
			for _, nested := range []string{"additionalProperties", "items", "anyOf"} {
				checkKeys(node[nested], page, docs)
			}
		}
	}
	checkKeys(schema, "config.md", readRepositoryFile(t, "docs/config.md"))
	for app, settings := range schema["definitions"].(map[string]any) {
		checkKeys(settings, app+".md", readRepositoryFile(t, "docs/"+app+".md"))
	}
}

// getExampleValue returns a value in the format that the variable name implies.
func getExampleValue(name string) string {
	for suffix, value := range map[string]string{
		"BOT_TOKEN": "xoxb-1", "APP_TOKEN": "xapp-1", "APP_ID": "11111111-2222-3333-4444-555555555555",
		"TENANT_ID": "66666666-2222-3333-4444-555555555555", "DATABASE_URL": "postgres://127.0.0.1/roomgate",
	} {
		if strings.HasSuffix(name, suffix) {
			return value
		}
	}
	return "jb_0123456789abcdef0123456789abcdef_" + name
}

// baseConfig provides the keys that a config fragment omits.
const baseConfig = `team: acme
public_url: https://rooms.example.com
jaibber: {key: jb_team}
surfaces:
  slack: {bot_token: xoxb-1, app_token: xapp-1}
  web: {}
people: {alice: {}, bob: {}}
rooms:
  other: {visibility: team, agents: writer, channels: []}
`

// completeFragment merges example into baseConfig, entry by entry.
func completeFragment(t *testing.T, example string) []byte {
	var completeConfig, fragment map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(baseConfig), &completeConfig))
	require.NoError(t, yaml.Unmarshal([]byte(example), &fragment))
	if _, isComplete := fragment["team"]; isComplete {
		return []byte(example)
	}
	for key, value := range fragment {
		section, isSection := completeConfig[key].(map[string]any)
		if entries, ok := value.(map[string]any); ok && isSection {
			maps.Copy(section, entries)
		} else {
			completeConfig[key] = value
		}
	}
	completed, err := yaml.Marshal(completeConfig)
	require.NoError(t, err)
	return completed
}

func TestEveryConfigExampleLoadsAndMatchesSchema(t *testing.T) {
	t.Parallel()
	encoded, err := config.GenerateSchema(gateway.ListKinds())
	require.NoError(t, err)
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("schema.json", document))
	schema, err := compiler.Compile("schema.json")
	require.NoError(t, err)

	examples := map[string][]string{}
	for _, path := range []string{"deploy/compose/config/roomgate.yaml", "deploy/kubernetes/roomgate.yaml"} {
		examples[path] = []string{readRepositoryFile(t, path)}
	}
	pages, _ := filepath.Glob(repository + "docs/*.md")
	readme, _ := filepath.Glob(repository + "README.md")
	block := regexp.MustCompile("(?ms)^ *```ya?ml\n(.*?)^ *```")
	for _, page := range append(pages, readme...) {
		page = strings.TrimPrefix(filepath.ToSlash(page), repository)
		// Its examples select an app that only examples/ has, and that module's tests load them.
		if page == "docs/adding-a-surface.md" {
			continue
		}
		for _, match := range block.FindAllStringSubmatch(readRepositoryFile(t, page), -1) {
			examples[page] = append(examples[page], match[1])
		}
	}
	require.NotEmpty(t, examples["docs/config.md"])
	for page, list := range examples {
		for _, example := range list {
			t.Run(page, func(t *testing.T) {
				file := completeFragment(t, example)
				_, err := config.Source{Path: page, YAML: file, Getenv: getExampleValue}.Parse(gateway.ListKinds())
				require.NoError(t, err, example)
				var plain any
				require.NoError(t, yaml.Unmarshal(file, &plain))
				require.NoError(t, schema.Validate(plain), example)
			})
		}
	}
}
