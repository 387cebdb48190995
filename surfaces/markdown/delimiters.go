package markdown

import (
	"bytes"
	"unicode"
	"unicode/utf8"

	"github.com/yuin/goldmark/v2/ast"
	extast "github.com/yuin/goldmark/v2/extension/ast"
	"github.com/yuin/goldmark/v2/parser"
	"github.com/yuin/goldmark/v2/text"
)

// parseDelimiter follows CommonMark, except that punctuation does not stop a run of "*" or "~" next
// to a CJK character from opening or closing: CJK text has no spaces around a styled phrase.
func parseDelimiter(block text.Reader, minLength int, processor parser.DelimiterProcessor, pc parser.Context) ast.Node {
	line, _ := block.PeekLine()
	next, _ := utf8.DecodeRune(bytes.TrimLeft(line, string(line[:1])))
	if line[0] != '_' && (isCJK(block.PrecedingCharacter()) || isCJK(next)) {
		return parser.ParseDelimiterSimple(block, minLength, processor, pc)
	}
	return parser.ParseDelimiter(block, minLength, processor, pc)
}

// cjkSymbols has CJK punctuation, the kana marks that belong to no script, and the full-width forms.
var cjkSymbols = &unicode.RangeTable{R16: []unicode.Range16{{Lo: 0x3001, Hi: 0x30ff, Stride: 1}, {Lo: 0xff01, Hi: 0xffee, Stride: 1}}}

func isCJK(character rune) bool {
	return character >= utf8.RuneSelf && unicode.In(character, unicode.Han, unicode.Hangul, unicode.Bopomofo, cjkSymbols)
}

// strikethroughParser parses one or two tildes as a delimiter. goldmark's extension cannot be
// wrapped in a limit, and ignores its WithParseDelimiterFunc option.
type strikethroughParser struct{}

func (strikethroughParser) Trigger() []byte { return []byte{'~'} }

func (s strikethroughParser) Parse(_ ast.Node, block text.Reader, pc parser.Context) ast.Node {
	if line, _ := block.PeekLine(); block.PrecedingCharacter() == '~' || bytes.HasPrefix(line, []byte("~~~")) {
		return nil
	}
	return parseDelimiter(block, 1, s, pc)
}

func (strikethroughParser) IsDelimiter(character byte) bool { return character == '~' }

func (strikethroughParser) CanOpenCloser(opener, closer *parser.Delimiter) bool {
	return opener.Char == closer.Char
}

func (strikethroughParser) OnMatch(int) ast.Node { return extast.NewStrikethrough() }
