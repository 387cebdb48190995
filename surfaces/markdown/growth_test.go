package markdown_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/roomgate/roomgate/surfaces/markdown"
)

func TestOutputSizeIsProportionalToInputSize(t *testing.T) {
	indented := entityDialect
	indented.Quote, indented.Indent = "&gt; ", "    "
	for name, generate := range inputGenerators {
		source := generate(8 << 10)
		assert.LessOrEqual(t, len(markdown.RenderHTML(source)), 8*len(source)+8<<10, name)
		for _, dialect := range []markdown.Dialect{indented, backslashDialect} {
			maxSize := 4*dialect.MeasureLength(dialect.FormatLiteral(source)) + 8<<10
			parts := markdown.SplitText(source, dialect, 2000)
			assert.LessOrEqual(t, dialect.MeasureLength(strings.Join(parts, "")), maxSize, name)
			assert.LessOrEqual(t, len(parts), maxSize/1000, name)
		}
	}
}

func TestTableWithMostCellsMissingIsText(t *testing.T) {
	for _, source := range []string{formatTable(8, 40, "-", "αβγ\n", 4000), formatTable(60, 1, "-", strings.Repeat("α", 15)+"\n", 1000)} {
		for _, output := range []string{strings.Join(markdown.SplitText(source, entityDialect, 3000), "\n"), markdown.RenderHTML(source)} {
			assert.Less(t, len(output), 2*len(source))
			assert.Equal(t, strings.Count(source, "α"), strings.Count(output, "α"))
		}
	}
	assert.Contains(t, markdown.RenderHTML(formatTable(8, 5, "-", "section\n", 10)), "<table>", "a small table may omit cells")
}

func TestTableIsUnpaddedOnlyIfPaddingExceedsLimit(t *testing.T) {
	small := markdown.SplitText(formatTable(2, 30, "-", "a|b\n", 20), entityDialect, 3000)
	assert.Contains(t, small[0], "\na"+strings.Repeat(" ", 29)+" | b\n")

	large := markdown.SplitText("**Results**\n\n"+formatTable(2, 30, "-", "a|b\n", 1000), entityDialect, 30_000)
	require.Len(t, large, 1)
	assert.Contains(t, large[0], "*Results*\n\n```")
	assert.Equal(t, 1000, strings.Count(large[0], "a | b\n"))
}

func TestOversizedOutputFallsBackToEscapedText(t *testing.T) {
	quotes := strings.Repeat(">>>>>>>><b>\n\n", 2000)
	requireSafeHTML(t, markdown.RenderHTML(quotes))
	assert.Equal(t, 2000, strings.Count(markdown.RenderHTML(quotes), "&gt;&lt;b&gt;<br>"))

	list := "> - - - - - - - <!here> @here\n" + strings.Repeat("α\n", 3000)
	output := strings.Join(markdown.SplitText(list, entityDialect, 3000), "\n")
	assert.False(t, entityRules.HasMention(output))
	assert.Equal(t, 3000, strings.Count(output, "\nα"))
}

func TestTableWidthCountsGraphemeClusters(t *testing.T) {
	for _, cell := range []string{"⚠️", "👍🏽", "👩‍💻", "🇫🇷", "1️⃣", "漢", "e\u0301e\u0301"} {
		actual := markdown.SplitText("name|b\n-|-\n"+cell+"|c", markdown.Dialect{}, 200)
		assert.Equal(t, []string{"name | b\n-----+--\n" + cell + "   | c"}, actual)
	}
}

func TestSplitKeepsGraphemeClustersWhole(t *testing.T) {
	for _, cluster := range []string{"👩‍💻", "🇫🇷", "e\u0301"} {
		for _, part := range markdown.SplitText(strings.Repeat(cluster, 100), markdown.Dialect{}, 70) {
			assert.Empty(t, strings.ReplaceAll(part, cluster, ""))
		}
	}
}

func formatTable(columnCount, headerWidth int, delimiter, row string, rowCount int) string {
	return strings.Repeat("|"+strings.Repeat("h", headerWidth), columnCount) + "|\n" +
		strings.Repeat("|"+delimiter, columnCount) + "|\n" + strings.Repeat(row, rowCount)
}
