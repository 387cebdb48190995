package config

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/roomgate/roomgate/surfaces"
)

type object = map[string]any

// GenerateSchema returns a JSON Schema, for editors, of a config that may use kinds. It describes only the
// canonical spelling of each key; [Load] accepts more spellings and validates more.
func GenerateSchema(kinds []surfaces.Kind) ([]byte, error) {
	byType, definitions := object{}, object{}
	var renamed []any
	for _, kind := range kinds {
		settings := buildSchema(reflect.TypeOf(kind.NewSettings()).Elem(), "")
		settings["properties"].(object)["type"] = object{"type": "string", "description": "The type of app, if the entry's key is not it."}
		definitions[kind.Type] = settings
		reference := object{"$ref": "#/definitions/" + kind.Type}
		byType[kind.Type] = reference
		renamed = append(renamed, object{"allOf": []any{reference}, "required": []string{"type"}, "properties": object{"type": object{"const": kind.Type}}})
	}
	root := buildSchema(reflect.TypeFor[document](), "")
	apps := root["properties"].(object)["surfaces"].(object)
	apps["properties"], apps["additionalProperties"] = byType, object{"anyOf": renamed}
	root["$schema"] = "http://json-schema.org/draft-07/schema#"
	root["title"] = "Roomgate config"
	root["definitions"] = definitions
	root["patternProperties"] = object{"^x-": object{"description": "Holds YAML anchors, and is otherwise ignored."}}
	encoded, err := json.MarshalIndent(root, "", "  ")
	return append(encoded, '\n'), err
}

// buildSchema returns the schema of valueType. tag is the struct tag of the field of that type.
func buildSchema(valueType reflect.Type, tag reflect.StructTag) object {
	switch target := reflect.New(valueType).Interface().(type) {
	case **yaml.Node, yaml.Unmarshaler:
		return object{}
	case *scalar, encoding.TextUnmarshaler, *time.Duration:
		return buildScalarSchema(tag)
	case entryCollector:
		return object{"type": []string{"object", "null"}, "additionalProperties": buildSchema(target.getElementType(), tag)}
	case shorthand:
		return object{"anyOf": []any{buildScalarSchema(""), buildStructSchema(valueType)}}
	}
	switch value := reflect.Zero(valueType); {
	case valueType.Kind() == reflect.Pointer:
		return buildSchema(valueType.Elem(), tag)
	case valueType.Kind() == reflect.Struct:
		return buildStructSchema(valueType)
	case valueType.Kind() == reflect.Slice:
		item := buildSchema(valueType.Elem(), tag)
		return object{"anyOf": []any{object{"type": "array", "items": item}, item}}
	case valueType.Kind() == reflect.Map:
		return object{"type": "object", "additionalProperties": buildSchema(valueType.Elem(), tag)}
	case valueType.Kind() == reflect.Bool:
		return allowVariable(object{"type": "boolean"})
	case value.CanInt() || value.CanUint() || value.CanFloat():
		return allowVariable(object{"type": "number"})
	}
	return buildScalarSchema(tag)
}

func buildScalarSchema(tag reflect.StructTag) object {
	if choices := tag.Get("enum"); choices != "" {
		return allowVariable(object{"enum": strings.Split(choices, ",")})
	}
	// Editors parse an unquoted ID as a number.
	return object{"type": []string{"string", "number"}}
}

func allowVariable(schema object) object {
	return object{"anyOf": []any{schema, object{"type": "string", "pattern": `\$\{`}}}
}

func buildStructSchema(valueType reflect.Type) object {
	l, properties := getStructLayout(valueType), object{}
	schema := object{"type": []string{"object", "null"}, "properties": properties, "additionalProperties": false}
	var required []string
	for _, name := range l.names {
		member := l.fields[foldKey(name)]
		properties[name] = addDescription(buildSchema(member.Type, member.Tag), member.Tag)
		if member.Tag.Get("required") == "true" {
			required = append(required, name)
		}
	}
	if required != nil {
		schema["required"] = required
	}
	if l.inlineIndex != nil {
		rest := valueType.FieldByIndex(l.inlineIndex)
		if valueSchema, ok := buildSchema(rest.Type, rest.Tag)["additionalProperties"].(object); ok {
			schema["additionalProperties"] = addDescription(valueSchema, rest.Tag)
		}
	}
	return schema
}

func addDescription(schema object, tag reflect.StructTag) object {
	if doc := tag.Get("doc"); doc != "" {
		schema["description"] = doc
	}
	return schema
}
