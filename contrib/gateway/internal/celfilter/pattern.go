package celfilter

import (
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxPatternSize keeps a short pattern such as (abc){999} from taking megabytes.
const maxPatternSize = 2000

// A pattern is a compiled regular expression.
type pattern struct {
	regexp *regexp.Regexp
	size   int64 // instructions, each of which may run for each byte of a text
	bytes  int64 // of memory, roughly
}

func (m *meter) compilePattern(source string) (*pattern, *failure) {
	m.spend(int64(len(source)) * 8 * unit)
	m.spend(classCost(source))
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, fail("invalid matches argument: %.200v", err)
	}
	size, runes := measure(tree)
	if size > maxPatternSize {
		return nil, fail("the size of the regular expression is %d, and the limit is %d", size, maxPatternSize)
	}
	m.spend((20 + 5*size) * unit)
	// The empty group keeps package regexp from building its one-pass matcher,
	// which copies a class such as \pL for each repetition.
	compiled, err := regexp.Compile("()" + source)
	if err != nil {
		return nil, fail("invalid matches argument: %.200v", err)
	}
	return &pattern{compiled, size + 1, 512 + 64*size + 8*runes}, nil
}

var (
	foldFlag  = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	wideRange = regexp.MustCompile(`-(?:\\x\{([[:xdigit:]]+)|([^\x00-\x7f]))`)
)

// classCost is for what makes parsing slow: Unicode's tables, and ranges whose
// case is folded one character at a time.
func classCost(source string) int64 {
	tables := int64(strings.Count(source, `\p`) + strings.Count(source, `\P`))
	if !foldFlag.MatchString(source) {
		return tables * 500 * unit
	}
	ticks := tables * 2000 * unit
	for _, end := range wideRange.FindAllStringSubmatch(source, -1) {
		last, err := strconv.ParseInt(end[1], 16, 32)
		if err != nil {
			r, _ := utf8.DecodeRuneInString(end[2])
			last = int64(r)
		}
		ticks += 8 * min(last, 0x20000) // no later character has a case
	}
	return ticks
}

// measure returns about how many instructions a pattern compiles to, and how many runes it holds.
func measure(re *syntax.Regexp) (size, runes int64) {
	for _, sub := range re.Sub {
		s, r := measure(sub)
		size, runes = size+s, runes+r
	}
	switch re.Op {
	case syntax.OpLiteral:
		size = int64(len(re.Rune))
	case syntax.OpRepeat:
		size = size*int64(max(re.Min, re.Max, 1)) + int64(max(re.Max-re.Min, 0))
	case syntax.OpConcat:
	default:
		size++
	}
	return size, runes + int64(len(re.Rune))
}

func (m *meter) match(p *pattern, text string) bool {
	if ticks := int64(len(text)+1) * p.size; ticks <= lightWork {
		m.spend(ticks)
		return p.regexp.MatchString(text)
	}
	// A long match pays as it goes, so that it can be stopped, or end early for less.
	return p.regexp.MatchReader(&meteredReader{strings.NewReader(text), m, p.size})
}

type meteredReader struct {
	text  *strings.Reader
	meter *meter
	ticks int64 // for each rune
}

func (r *meteredReader) ReadRune() (rune, int, error) {
	r.meter.spend(r.ticks)
	return r.text.ReadRune()
}
