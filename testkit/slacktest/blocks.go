package slacktest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

const (
	maxBlocks        = 50
	maxBlockChars    = 13_200
	maxMarkdownChars = 12_000
	maxTextChars     = 3_000
)

// node is a block, an element or a text object.
type node struct {
	Type     string   `json:"type"`
	BlockID  string   `json:"block_id"`
	Text     nodeText `json:"text"`
	Verbatim *bool    `json:"verbatim"`
	ActionID string   `json:"action_id"`
	Value    string   `json:"value"`
	Style    any      `json:"style"`
	Elements []node   `json:"elements"`
	Fields   []node   `json:"fields"`
}

// nodeText is a string in a text object, and a text object elsewhere.
type nodeText struct {
	value  string
	object *node
}

func (t *nodeText) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, &t.object)
	}
	if data[0] == '"' && bytes.IndexByte(data, '\\') < 0 {
		t.value = string(data[1 : len(data)-1])
		return nil
	}
	return json.Unmarshal(data, &t.value)
}

// visitNodes visits a node and everything in it, in reading order.
func (n *node) visitNodes(visit func(*node)) {
	visit(n)
	if n.Text.object != nil {
		n.Text.object.visitNodes(visit)
	}
	for _, children := range [][]node{n.Fields, n.Elements} {
		for i := range children {
			children[i].visitNodes(visit)
		}
	}
}

func checkBlocks(blocks []node) *apiError {
	if len(blocks) > maxBlocks {
		return &apiError{Code: "invalid_blocks", Errors: []string{"no more than 50 items allowed [json-pointer:/blocks]"}}
	}
	total, markdown, ids := 0, 0, map[string]bool{}
	for i, block := range blocks {
		err := block.checkBlock()
		if block.BlockID != "" && ids[block.BlockID] || len(block.BlockID) > 255 {
			err = errors.New("block_id must be unique and at most 255 characters")
		}
		if err != nil {
			return &apiError{Code: "invalid_blocks", Errors: []string{fmt.Sprintf("%v [json-pointer:/blocks/%d]", err, i)}}
		}
		ids[block.BlockID] = true
		block.visitNodes(func(n *node) { total += utf8.RuneCountInString(n.Text.value) })
		markdown += utf8.RuneCountInString(block.Text.value)
	}
	if total > maxBlockChars || markdown > maxMarkdownChars {
		return newAPIError("msg_blocks_too_long")
	}
	return nil
}

func (n *node) checkBlock() error {
	switch n.Type {
	case "divider", "markdown", "table", "image":
		return nil
	case "header":
		return n.Text.object.checkText(150, false)
	case "section":
		if n.Text.object == nil || len(n.Fields) > 0 {
			if err := checkEach(n.Fields, 10, func(field *node) error { return field.checkText(2000, true) }); err != nil || n.Text.object == nil {
				return err
			}
		}
		return n.Text.object.checkText(maxTextChars, true)
	case "context":
		return checkEach(n.Elements, 10, func(element *node) error {
			if element.Type == "image" {
				return nil
			}
			return element.checkText(maxTextChars, true)
		})
	case "actions":
		ids := map[string]bool{}
		return checkEach(n.Elements, 25, func(button *node) error {
			switch {
			case ids[button.ActionID] || len(button.ActionID) > 255:
				return errors.New("action_id must be unique and at most 255 characters")
			case utf8.RuneCountInString(button.Value) > 2000:
				return errors.New("value must be at most 2000 characters")
			case button.Style != nil && button.Style != "primary" && button.Style != "danger":
				return errors.New("style must be primary or danger")
			}
			ids[button.ActionID] = true
			return button.Text.object.checkText(75, false)
		})
	case "rich_text":
		var err error
		n.visitNodes(func(inner *node) {
			if inner.Type == "text" && inner.Text.value == "" {
				err = errors.New("text must be more than 0 characters")
			}
		})
		return err
	}
	return fmt.Errorf("unsupported type: %s", n.Type)
}

func checkEach(nodes []node, maxCount int, check func(*node) error) error {
	if len(nodes) == 0 || len(nodes) > maxCount {
		return fmt.Errorf("must provide 1 to %d items", maxCount)
	}
	for i := range nodes {
		if err := check(&nodes[i]); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) checkText(maxChars int, mayFormat bool) error {
	switch {
	case n == nil:
		return errors.New("missing required field: text")
	case n.Type != "plain_text" && (n.Type != "mrkdwn" || !mayFormat):
		return fmt.Errorf("unsupported text type: %s", n.Type)
	case n.Type == "plain_text" && n.Verbatim != nil:
		return errors.New("invalid additional property: verbatim")
	case n.Text.value == "" || utf8.RuneCountInString(n.Text.value) > maxChars:
		return fmt.Errorf("text must be 1 to %d characters", maxChars)
	}
	return nil
}
