package config

import (
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"go.yaml.in/yaml/v4"
)

// The YAML library's decoder stops at a type's first error, quotes values that may be secret and omits line
// numbers. This file therefore traverses the Go types and uses that decoder only for leaf values.

// scalar is a YAML scalar and its position.
type scalar struct {
	value string
	// line is zero if the key is absent.
	line                  int
	isInvalid, isExpanded bool
}

func (t scalar) isSet() bool { return t.value != "" || t.isInvalid }

func (t scalar) toLower() string { return strings.ToLower(t.value) }

func (t scalar) String() string {
	if t.isExpanded {
		return "the variable's value"
	}
	return quoteRedacted(t.value)
}

func newScalar(node *yaml.Node) scalar {
	return scalar{value: node.Value, line: node.Line, isInvalid: node.Tag == tagInvalid, isExpanded: node.Tag == tagExpanded}
}

var (
	secretKeyPattern   = regexp.MustCompile(`token|secret|password|key$`)
	secretValuePattern = regexp.MustCompile(`(?i)(jb_|whsec_|xox[a-z]-|xapp-|:[^:/@]+@|(token|secret|password|key) ?[:= ]).+|[\w~.-]{48,}`)
)

// IsSecretKey reports whether the value of an app setting with this name is treated as a secret.
func IsSecretKey(name string) bool { return secretKeyPattern.MatchString(name) }

// quoteRedacted quotes raw, with anything that resembles a secret removed.
func quoteRedacted(raw string) string {
	return fmt.Sprintf("%.80q", secretValuePattern.ReplaceAllString(raw, "$1..."))
}

// orderedMap is a mapping with user-defined keys, in file order.
type orderedMap[T any] []mapEntry[T]

type mapEntry[T any] struct {
	key   scalar
	value T
}

func (n *orderedMap[T]) addEntry(key *yaml.Node) any {
	*n = append(*n, mapEntry[T]{key: newScalar(key)})
	return &(*n)[len(*n)-1].value
}

func (*orderedMap[T]) getElementType() reflect.Type { return reflect.TypeFor[T]() }

type entryCollector interface {
	addEntry(key *yaml.Node) (target any)
	getElementType() reflect.Type
}

// shorthand is a struct that may be written as the value of just one of its keys.
type shorthand interface{ getMainKey() string }

type structField struct {
	name     string
	index    []int
	isSecret bool
	reflect.StructField
}

type structLayout struct {
	names  []string
	fields map[string]structField
	// inlineIndex, if not nil, is the index of the field that receives all unmatched keys.
	inlineIndex []int
}

var layoutCache sync.Map

func getStructLayout(structType reflect.Type) *structLayout {
	if known, ok := layoutCache.Load(structType); ok {
		return known.(*structLayout)
	}
	l := &structLayout{fields: map[string]structField{}}
	l.addFields(structType, nil)
	layoutCache.Store(structType, l)
	return l
}

func (l *structLayout) addFields(structType reflect.Type, prefix []int) {
	for member := range structType.Fields() {
		name, options, _ := strings.Cut(member.Tag.Get("yaml"), ",")
		index := slices.Concat(prefix, member.Index)
		switch inline := strings.Contains(options, "inline"); {
		case inline && member.Type.Kind() == reflect.Struct:
			l.addFields(member.Type, index)
		case inline:
			l.inlineIndex = index
		case name != "-" && member.IsExported():
			name = cmp.Or(name, strings.ToLower(member.Name))
			l.names = append(l.names, name)
			l.fields[foldKey(name)] = structField{name, index, IsSecretKey(name), member}
		}
	}
}

var keySeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// foldKey maps bot_token, Bot-Token and botToken to the same key.
func foldKey(key string) string { return keySeparators.Replace(strings.ToLower(key)) }

// decodeNode decodes node into the pointer target. label identifies node in errors.
func (r *reader) decodeNode(node *yaml.Node, target any, label string) {
	value := reflect.ValueOf(target).Elem()
	switch target := target.(type) {
	case **yaml.Node:
		*target = node
		return
	case *scalar:
		if *target = (scalar{line: node.Line}); node.Tag != tagNull {
			*target = newScalar(node)
			target.isInvalid = !r.expectKind(node, yaml.ScalarNode, label)
		}
		return
	case *bool:
		var isValid bool
		if *target, isValid = parseBool(node.Value); !isValid {
			r.rejectValue(newScalar(node), label+" is neither true nor false", "write true or false")
		}
		return
	}
	// An invalid value stays in its list, so that it is not also reported as missing.
	_, isShorthand := target.(shorthand)
	if node.Tag == tagNull || node.Tag == tagInvalid && !isShorthand && value.Kind() != reflect.Slice {
		return
	}
	switch target := target.(type) {
	case entryCollector:
		if r.expectKind(node, yaml.MappingNode, label) {
			for key, child := range iteratePairs(node) {
				r.decodeNode(child, target.addEntry(key), key.Value)
			}
		}
		return
	case yaml.Unmarshaler, encoding.TextUnmarshaler:
		r.decodeLeaf(node, target, label)
		return
	case *channelList:
		node = joinPairs(node)
	case shorthand:
		if node.Kind == yaml.ScalarNode {
			node = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{{Value: target.getMainKey(), Line: node.Line}, node}}
		}
	}
	r.decodeByKind(node, value, label)
}

func (r *reader) decodeByKind(node *yaml.Node, value reflect.Value, label string) {
	switch value.Kind() {
	case reflect.Pointer:
		if value.IsNil() {
			value.Set(reflect.New(value.Type().Elem()))
		}
		r.decodeNode(node, value.Interface(), label)
	case reflect.Struct:
		if r.expectKind(node, yaml.MappingNode, label) {
			r.decodeStruct(node, value, label)
		}
	case reflect.Slice:
		list := reflect.MakeSlice(value.Type(), 0, len(node.Content))
		for _, item := range listItems(node) {
			if item.Kind == yaml.ScalarNode && item.Tag != tagInvalid && (item.Tag == tagNull || item.Value == "") {
				r.reportError(item.Line, quoteRedacted(label)+" has an empty entry", "fill it in or remove it; # starts a comment unless it is in quotes")
				continue
			}
			list = reflect.Append(list, reflect.Zero(value.Type().Elem()))
			r.decodeNode(item, list.Index(list.Len()-1).Addr().Interface(), label)
		}
		value.Set(list)
	case reflect.String:
		if r.expectKind(node, yaml.ScalarNode, label) {
			value.SetString(node.Value)
		}
	default:
		r.decodeLeaf(node, value.Addr().Interface(), label)
	}
}

func (r *reader) decodeStruct(node *yaml.Node, value reflect.Value, label string) {
	l := getStructLayout(value.Type())
	lines := map[string]int{}
	for key, child := range iteratePairs(node) {
		member, known := l.fields[foldKey(key.Value)]
		if !known && l.inlineIndex != nil {
			r.decodeNode(&yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{key, child}}, value.FieldByIndex(l.inlineIndex).Addr().Interface(), label)
			continue
		}
		if !known {
			suggestion := r.suggestCandidate(key.Value, l.names)
			r.reportError(key.Line, fmt.Sprintf("%s is not a key of %s", quoteRedacted(key.Value), label),
				formatSuggestion(suggestion, "check its indentation; the keys here are "+cmp.Or(strings.Join(l.names, ", "), "none")))
			// Decoding under the suggested key finds nested errors and avoids spurious "missing" errors.
			if member, known = l.fields[foldKey(suggestion)]; !known || findValue(node, suggestion) != nil {
				continue
			}
		}
		if first, isDuplicate := lines[member.name]; isDuplicate {
			r.reportDuplicateKey(key, first)
			continue
		}
		lines[member.name] = key.Line
		if child.Kind == yaml.ScalarNode && member.isSecret {
			r.secrets = append(r.secrets, child.Value)
		}
		r.decodeNode(child, value.FieldByIndex(member.index).Addr().Interface(), member.name)
	}
}

func parseBool(raw string) (value, valid bool) {
	switch strings.ToLower(raw) {
	case "true", "yes", "on", "y", "1":
		return true, true
	case "false", "no", "off", "n", "0":
		return false, true
	}
	return false, false
}

func (r *reader) decodeLeaf(node *yaml.Node, target any, label string) {
	plain := *node
	if plain.Kind == yaml.ScalarNode {
		plain.Tag, plain.Style = "", 0
	}
	err := plain.Decode(target)
	if _, mismatch := errors.AsType[*yaml.LoadErrors](err); mismatch {
		hint := "write it as the app's documentation shows"
		if _, isDuration := target.(*time.Duration); isDuration {
			hint = "write a duration with its unit, such as 30s, 5m or 12h"
		} else if value := reflect.ValueOf(target).Elem(); value.CanInt() || value.CanUint() || value.CanFloat() {
			hint = "write a number"
		}
		r.reportError(node.Line, label+" has a value of the wrong type", hint)
	} else if err != nil {
		r.reportError(node.Line, label+" cannot be parsed", err.Error())
	}
}

func (r *reader) expectKind(node *yaml.Node, kind yaml.Kind, label string) bool {
	switch {
	case node.Tag == tagInvalid:
	case node.Kind == kind:
		return true
	case kind == yaml.ScalarNode:
		r.reportError(node.Line, quoteRedacted(label)+" takes a single value", "remove the list or the nested keys; quote a value that holds a colon or brackets")
	case label == "members":
		r.reportError(node.Line, "members needs a role for each person", "write members: {alice: owner, bob: editor}")
	default:
		r.reportError(node.Line, quoteRedacted(label)+" takes keys and values", "write one `key: value` a line, indented, with a space after the colon and no dash before it")
	}
	return false
}

// findValue returns the value of the key name in mapping, or nil.
func findValue(mapping *yaml.Node, name string) *yaml.Node {
	if mapping.Kind == yaml.MappingNode {
		for key, value := range iteratePairs(mapping) {
			if foldKey(key.Value) == foldKey(name) {
				return value
			}
		}
	}
	return nil
}
