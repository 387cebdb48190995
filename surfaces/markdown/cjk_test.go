package markdown_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/roomgate/roomgate/surfaces/markdown"
)

func TestMarkBoundarySeparatesMarksFromAdjacentText(t *testing.T) {
	dialect := entityDialect
	dialect.MarkBoundary = func(neighbor rune) string { return "(" + string(neighbor) + ")" }
	for source, expected := range map[string]string{
		"これは**重要**です。":    "これは(は)*重要*(で)です。",
		"请运行`make`命令。":    "请运行(行)`make`(命)命令。",
		"**a** b `c`":     "*a* b `c`",
		"**a`b`c**":       "*a(a)`b`(c)c*",
		"**a**`b`":        "*a*(b)`b`",
		"a<https://x.io>": "a<https://x.io>",
	} {
		assert.Equal(t, []string{expected}, markdown.SplitText(source, dialect, 200), source)
	}
}

func TestPunctuationDoesNotBlockEmphasisInCJKText(t *testing.T) {
	for source, expected := range map[string]string{
		"**注意：**先备份，再**重启**。":   "<strong>注意：</strong>先备份，再<strong>重启</strong>。",
		"**마크다운(Markdown)**의":   "<strong>마크다운(Markdown)</strong>의",
		"これは**「重要」**です":         "これは<strong>「重要」</strong>です",
		"~~删除。~~这":              "<del>删除。</del>这",
		"**「*重要*」**と**~~旧。~~**": "<strong>「<em>重要</em>」</strong>と<strong><del>旧。</del></strong>",
		"变量_名_字 ** 空格 **":       "变量_名_字 ** 空格 **",
		"**Note:**first":        "**Note:**first",
	} {
		assert.Equal(t, "<p>"+expected+"</p>\n", markdown.RenderHTML(source))
	}
}
