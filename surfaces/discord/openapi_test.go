package discord_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/testkit/discordtest"
)

func requireRecordings(t *testing.T) {
	t.Helper()
	if os.Getenv("ROOMGATE_RECORDED") == "" {
		t.Skip("set ROOMGATE_RECORDED to the directory that contains discord.json and discord-openapi.json")
	}
}

func readRecorded(name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(os.Getenv("ROOMGATE_RECORDED"), name))
}

// openAPISpec is Discord's own OpenAPI 3.1 document, whose schemas are JSON Schema 2020-12.
type openAPISpec struct {
	Paths map[string]map[string]json.RawMessage `json:"paths"`

	mu       sync.Mutex
	compiler *jsonschema.Compiler
	schemas  map[string]*jsonschema.Schema
}

const specURL = "urn:discord"

var loadSpec = sync.OnceValues(func() (*openAPISpec, error) {
	raw, err := readRecorded("discord-openapi.json")
	if err != nil {
		return nil, err
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(raw))
	if err != nil {
		return nil, err
	}
	d := &openAPISpec{compiler: jsonschema.NewCompiler(), schemas: map[string]*jsonschema.Schema{}}
	d.compiler.AssertFormat()
	return d, errors.Join(json.Unmarshal(raw, d), d.compiler.AddResource(specURL, document))
})

// validateValue also rejects a field that the schema does not define, which Discord would ignore.
func (d *openAPISpec) validateValue(pointer string, value any) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.schemas[pointer] == nil {
		name := fmt.Sprintf("urn:closed:%d", len(d.schemas))
		err := d.compiler.AddResource(name, map[string]any{"$ref": specURL + "#" + pointer, "unevaluatedProperties": false})
		if err != nil {
			return err
		}
		if d.schemas[pointer], err = d.compiler.Compile(name); err != nil {
			return err
		}
	}
	return d.schemas[pointer].Validate(value)
}

// checkCall validates call's route, query and body against the OpenAPI document.
func checkCall(call *discordtest.Call) error {
	d, err := loadSpec()
	if err != nil {
		return err
	}
	method, path, _ := strings.Cut(call.Route, " ")
	method = strings.ToLower(method)
	type parameter struct {
		Name   string
		Schema struct{ Type string }
	}
	var operation struct {
		Parameters  []parameter
		RequestBody struct{ Required bool }
	}
	if json.Unmarshal(d.Paths[path][method], &operation) != nil {
		return errors.New("no such operation")
	}
	pointer := "/paths/" + url.PathEscape(strings.ReplaceAll(path, "/", "~1")) + "/" + method
	for name, values := range call.Request.URL.Query() {
		index := slices.IndexFunc(operation.Parameters, func(p parameter) bool { return p.Name == name })
		if index < 0 {
			return fmt.Errorf("no parameter %q", name)
		}
		var value any = values[0]
		if kind := operation.Parameters[index].Schema.Type; kind == "integer" || kind == "boolean" {
			value, err = jsonschema.UnmarshalJSON(strings.NewReader(values[0]))
		}
		if err := errors.Join(err, d.validateValue(fmt.Sprintf("%s/parameters/%d/schema", pointer, index), value)); err != nil {
			return err
		}
	}
	if len(call.Body) == 0 && !operation.RequestBody.Required {
		return nil
	}
	body, err := jsonschema.UnmarshalJSON(bytes.NewReader(call.Body))
	if err != nil {
		return err
	}
	mediaType := "application~1json"
	if len(call.Files) > 0 {
		mediaType = "multipart~1form-data"
	}
	return d.validateValue(pointer+"/requestBody/content/"+mediaType+"/schema", body)
}

// newPlatform starts an in-memory fake server that validates every call with checkCall.
func newPlatform(t testing.TB, options Options) *discordtest.Platform {
	before := options.Before
	_, benchmark := t.(*testing.B)
	options.Before = func(call *discordtest.Call) *discordtest.Fault {
		if os.Getenv("ROOMGATE_RECORDED") != "" && !benchmark {
			assert.NoError(t, checkCall(call), "%s %s", call.Route, call.Body)
		}
		if before == nil {
			return nil
		}
		return before(call)
	}
	platform := discordtest.NewInMemoryPlatform(t, options)
	t.Cleanup(func() { assert.Empty(t, platform.Server.ListViolations()) })
	return platform
}

func TestCheckCall_RejectsInvalidCalls(t *testing.T) {
	t.Parallel()
	requireRecordings(t)
	check := func(route, query, body string) error {
		return checkCall(&discordtest.Call{Route: route, Request: httptest.NewRequest("", "/?"+query, nil), Body: []byte(body)})
	}
	require.NoError(t, check(discordtest.RoutePost, "", `{"content":"hi"}`))
	for name, err := range map[string]error{
		"a long nonce":      check(discordtest.RoutePost, "", `{"nonce":"`+strings.Repeat("n", 26)+`"}`),
		"a misspelt field":  check(discordtest.RoutePost, "", `{"enforce_nonse":true}`),
		"an empty row":      check(discordtest.RoutePost, "", `{"components":[{"type":1,"components":[]}]}`),
		"no body":           check(discordtest.RoutePost, "", ""),
		"a nameless thread": check(discordtest.RouteStartThread, "", `{"name":""}`),
		"a large page":      check(discordtest.RouteHistory, "limit=101", ""),
		"a removed route":   check("GET /channels/{channel_id}/threads/active", "", ""),
	} {
		assert.Error(t, err, name)
	}
}
