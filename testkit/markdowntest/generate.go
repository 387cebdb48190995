package markdowntest

import (
	"math/rand/v2"
	"strings"
)

var (
	alphabet      = []rune("αβγδεζηθικλμνξπρστφχψω🚀")
	specialTokens = []string{
		"@here", "@channel", "@everyone", "@HERE", "<!channel>", "<!here|here>", "<!subteam^S1>", "<@U0ALICE>",
		"<@80351110224678912>", "<@&300>", "<at>Pat</at>", "&lt;!channel&gt;", "@&#104;ere", `\<!everyone\>`,
		"@every<!-- -->one", "<script>alert(1)</script>", "&", "&&&&&&&&", "&amp;", "<", ">", "a_b_c", "2*3", `\`,
		"https://example.com/a_b?x=1&y=2", "<https://example.com/@everyone>", "||", "-#", "漢字",
	}
)

func pickString(random *rand.Rand, from ...string) string { return from[random.IntN(len(from))] }

func generateWord(random *rand.Rand) string {
	size := 1 + random.IntN(7)
	if random.IntN(150) == 0 {
		size = 400
	}
	letters := make([]rune, size)
	for i := range letters {
		letters[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(letters)
}

func joinGenerated(count int, separator string, item func() string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = item()
	}
	return strings.Join(items, separator)
}

func generateWords(random *rand.Rand, count int) string {
	return joinGenerated(count, " ", func() string {
		if random.IntN(6) == 0 {
			return pickString(random, specialTokens...)
		}
		return generateWord(random)
	})
}

func generateLines(random *rand.Rand, count int) string {
	return joinGenerated(count, "\n", func() string {
		return pickString(random, "", "+", "\t", "- ``` ", "x ````") + generateWords(random, random.IntN(9))
	})
}

func generateInline(random *rand.Rand, depth int) string {
	return joinGenerated(1+random.IntN(4), " ", func() string {
		switch kind := random.IntN(10); {
		case kind < 3 && depth < 3:
			delimiter := pickString(random, "*", "**", "_", "~~", "***")
			return delimiter + generateInline(random, depth+1) + delimiter
		case kind == 3:
			delimiter := pickString(random, "`", "``")
			return generateWord(random) + delimiter + generateWords(random, 2) + delimiter
		case kind == 4:
			address := pickString(random, "https://example.com/a?b=1&c=2", "javascript:alert(1)", "!channel", "@U0ALICE",
				"https://example.com/|@here>", "https://example.com/"+strings.Repeat("x", 300))
			return pickString(random, "[", "![") + generateWords(random, 1+random.IntN(20)) + "](" + address + ")"
		default:
			return generateWords(random, 1+random.IntN(8))
		}
	})
}

func generateDocument(random *rand.Rand, blocks int) string {
	generateText := func() string { return generateWord(random) + " " + generateInline(random, 0) }
	generateRow := func() string {
		return "| " + joinGenerated(2+random.IntN(8)/7, " | ", func() string { return generateWords(random, 2) }) + " |"
	}
	return joinGenerated(blocks, pickString(random, "\n\n", "\r\n\r\n"), func() string {
		switch random.IntN(9) {
		case 0:
			return strings.Repeat("#", 1+random.IntN(6)) + " " + generateText()
		case 1:
			return joinGenerated(1+random.IntN(5), "\n", func() string { return pickString(random, "- ", "  - ", "12. ", "- [ ] ", "- > ") + generateText() })
		case 2:
			return strings.Repeat(pickString(random, "> ", "- ", "> 1. "), 1+random.IntN(12)) + generateText()
		case 3:
			return "~~~" + pickString(random, "", "go", "diff") + "\n" + generateLines(random, random.IntN(20)) + "\n~~~"
		case 4:
			return "| a | b |\n|:-:|--:|\n" + joinGenerated(1+random.IntN(6), "\n", generateRow)
		case 5:
			return pickString(random, "---", "<div>\n"+generateText()+"\n</div>", "<!-- "+generateText()+" -->", "["+generateWord(random)+"]: https://example.com")
		default:
			return joinGenerated(1+random.IntN(3), "\n", generateText)
		}
	})
}
