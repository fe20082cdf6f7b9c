package schema

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
)

// Limits on a pattern that needs backtracking.
const (
	maxBacktrackingPattern = 4096 // bytes
	maxBacktrackingGroups  = 200  // nested ones take cubic time to compile
	maxBacktrackingTime    = 250 * time.Millisecond
)

// shortMatch is the product of a program's and a string's lengths up to which
// a match takes about a millisecond at most, and is not watched.
const shortMatch = 100_000

// A pattern is an ECMA-262 regular expression. Go's linear engine runs it if it
// can, which also keeps Go's own syntax working. Lookarounds and backreferences
// go to a backtracking engine, whose clock is a goroutine that ends by itself
// a second or two after the last match.
type pattern struct {
	source       string
	translated   string // for the linear engine
	linear       *regexp.Regexp
	backtracking *regexp2.Regexp

	instructions int
	bytes        int // an estimate of its memory, once compiled
}

func (p *pattern) String() string { return p.source }

// MatchString is for the library's interface. Values go through [Job.match].
func (p *pattern) MatchString(s string) bool {
	if p.linear != nil {
		return p.linear.MatchString(s)
	}
	matched, _ := p.backtracking.MatchString(s)
	return matched
}

var (
	ignoresCase  = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	dotMatchesNL = regexp.MustCompile(`\(\?[a-zA-Z]*s`)
	wideRange    = regexp.MustCompile(`-(\\[xu]|[^\x00-\x7F])`)
)

// parseSteps bounds the cost of parsing a pattern. A Unicode class is copied for
// each use, ignoring case visits every character of a range, and each "[:" starts
// a search to the end.
func parseSteps(source string) int {
	steps := 100 + 40*int64(len(source)) + 10_000*int64(strings.Count(source, `\p`)+strings.Count(source, `\P`))
	steps += int64(strings.Count(source, "[:")) * int64(len(source)) / 200
	if ignoresCase.MatchString(source) {
		steps += 500_000 * int64(len(wideRange.FindAllStringIndex(source, 100)))
	}
	return int(min(steps, maxSteps+1))
}

func (j *Job) parsePattern(source string) (*pattern, error) {
	if !j.spend(parseSteps(source)) {
		return nil, j.err
	}
	defer j.countPatternTime(time.Now())
	p := &pattern{source: source, translated: translate(source)}
	tree, err := syntax.Parse(p.translated, syntax.Perl)
	if err == nil {
		var runes int
		p.instructions, runes = measurePattern(tree)
		p.bytes = 1024 + 150*p.instructions + 8*runes
		return p, nil
	}
	if len(source) > maxBacktrackingPattern || strings.Count(source, "(") > maxBacktrackingGroups {
		return nil, fmt.Errorf("a pattern that is not in RE2 syntax has a limit of %d bytes and %d groups: %.200s",
			maxBacktrackingPattern, maxBacktrackingGroups, err.Error())
	}
	// Without the Unicode flag, needless escapes such as \- and \_ are allowed, but \p is a letter.
	p.backtracking, err = regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode)
	if err != nil && !strings.Contains(strings.ToLower(source), `\p{`) {
		p.backtracking, err = regexp2.Compile(source, regexp2.ECMAScript)
	}
	if err != nil {
		return nil, err
	}
	p.backtracking.MatchTimeout, p.bytes = maxBacktrackingTime, 4096+4*parseSteps(source)
	return p, nil
}

func (p *pattern) compile() (err error) {
	if p.backtracking == nil {
		p.linear, err = regexp.Compile(p.translated)
	}
	return err
}

// measurePattern counts the instructions of a pattern's program, and the runes
// of their classes. The parser has refused a program of over a few million.
func measurePattern(tree *syntax.Regexp) (instructions, runes int) {
	instructions, runes = 1, len(tree.Rune)
	if tree.Op == syntax.OpLiteral {
		instructions = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		i, r := measurePattern(sub)
		instructions, runes = instructions+i, runes+r
	}
	if tree.Op == syntax.OpRepeat {
		times := max(tree.Min, tree.Max, 1)
		// Copies share their classes, but for a one-pass program, which is short.
		if instructions *= times; instructions < 1000 {
			runes *= times
		}
	}
	return min(instructions, 1<<21), min(runes, 1<<21)
}

// The classes in which ECMA-262 differs from Go.
const (
	spaces    = `\t-\r \xA0\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}\x{FEFF}`
	nonSpaces = `\x00-\x08\x0E-\x1F!-\x9F\xA1-\x{167F}\x{1681}-\x{1FFF}\x{200B}-\x{2027}\x{202A}-\x{202E}` +
		`\x{2030}-\x{205E}\x{2060}-\x{2FFF}\x{3001}-\x{FEFE}\x{FF00}-\x{10FFFF}`
	dot = `[^\n\r\x{2028}\x{2029}]`
)

// patternToken matches quoted text, a code point that is not a surrogate, another
// escape, a POSIX class, the opening of a class, or one character.
var patternToken = regexp.MustCompile(`(?s)\\Q.*?(?:\\E|$)|\\u(?:[0-9a-cA-CefEF][[:xdigit:]]|[dD][0-7])[[:xdigit:]]{2}|\\.|\[:\^?[a-z]+:\]|.`)

// translate rewrites for Go's engine what it lacks, or would read otherwise.
func translate(source string) string {
	var b strings.Builder
	classStart, ownDot := -1, dotMatchesNL.MatchString(source)
	tokens := patternToken.FindAllString(source, -1)
	for i, token := range tokens {
		inClass := classStart >= 0
		switch {
		case token == "[" && !inClass:
			classStart = i + 1
		case token == "^" && i == classStart && tokens[i-1] == "[":
			classStart++
		case token == "]" && i > classStart:
			classStart = -1
		case token == "." && !inClass && !ownDot:
			token = dot
		case len(token) == len(`\u0041`) && token[:2] == `\u`:
			token = `\x{` + token[2:] + `}`
		case token == `\s` || token == `\S`:
			token = spaceClass(token, inClass)
		}
		b.WriteString(token)
	}
	return b.String()
}

func spaceClass(escape string, inClass bool) string {
	class := spaces
	if escape == `\S` {
		class = nonSpaces
	}
	if !inClass {
		return "[" + class + "]"
	}
	// Ending in a range keeps a hyphen that follows from starting one.
	if escape == `\s` {
		class += `\t-\r`
	}
	return class
}

func (j *Job) countPatternTime(start time.Time) {
	switch j.patternTime += time.Since(start); {
	case j.patternTime > maxPatternTime:
		j.stop(refuse("the schema's patterns take more than the limit of %v a request", maxPatternTime))
	case j.patternTime > lightPatternTime && j.err == nil:
		j.takeTurn()
	}
}

func (j *Job) match(p *pattern, s string) bool {
	short := p.linear != nil && len(s) <= shortMatch/p.instructions
	if !j.spend(10+len(s)/8) || (!short && !j.takeTurn()) {
		return false
	}
	start := time.Now()
	defer j.countPatternTime(start)
	switch {
	case short:
		return p.linear.MatchString(s)
	case p.linear != nil:
		return p.linear.MatchReader(&watchedText{job: j, rest: s, deadline: start.Add(maxPatternTime - j.patternTime), every: 1 + shortMatch/p.instructions})
	}
	switch matched, err := p.backtracking.MatchString(s); {
	case errors.Is(err, regexp2.ErrMatchTimeout):
		return j.stop(refuse("the pattern %.100q takes more than the limit of %v on one string", p.source, maxBacktrackingTime))
	case err != nil:
		return j.stop(refuse("the pattern %.100q is over the limit of its backtracking stack", p.source))
	default:
		return j.check() && matched
	}
}

// A watchedText ends early when its job must stop.
type watchedText struct {
	job         *Job
	rest        string
	deadline    time.Time
	read, every int
}

func (t *watchedText) ReadRune() (r rune, size int, err error) {
	if t.read++; t.rest == "" || (t.read%t.every == 0 && (!t.job.check() || time.Now().After(t.deadline))) {
		t.rest = ""
		return 0, 0, io.EOF
	}
	r, size = utf8.DecodeRuneInString(t.rest)
	t.rest = t.rest[size:]
	return r, size, nil
}
