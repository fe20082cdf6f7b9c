package celfilter

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"
)

var (
	numberLiteral = regexp.MustCompile(`^-?\s*` + decimalSyntax)
	outOfRange    = regexp.MustCompile(`^invalid (int|uint|double) literal`)
)

// literalAt returns the decimal number that begins at an offset of the source, or "".
func (c *compiler) literalAt(offset int32) string {
	if offset < 0 || int(offset) > len(c.source) {
		return ""
	}
	rest := string(c.source[offset:])
	if literal := numberLiteral.FindString(rest); !strings.HasPrefix(strings.ToLower(rest[len(literal):]), "x") {
		return literal
	}
	return ""
}

// parse shows the parser zeros in place of the numbers that do not fit in 64 bits.
func (c *compiler) parse() (*cel.Ast, *cel.Issues) {
	env, source := c.filter.scope.env, common.NewTextSource(string(c.source))
	parsed, issues := env.ParseSource(source)
	if issues.Err() == nil {
		return parsed, nil
	}
	c.masked = map[int32]bool{}
	shown := slices.Clone(c.source)
	for _, issue := range issues.Errors() {
		start, found := source.LocationOffset(issue.Location)
		if !found || !outOfRange.MatchString(issue.Message) {
			return nil, issues
		}
		c.masked[start] = true
		for i, r := range c.literalAt(start) {
			if '0' <= r && r <= '9' {
				shown[int(start)+i] = '0'
			}
		}
	}
	return env.Parse(string(shown))
}

// literal reads a number from the source where the parser has rounded it.
func (c *compiler) literal(e ast.Expr) value {
	switch v := e.AsLiteral().(type) {
	case types.Int, types.Uint, types.Double:
		at, _ := c.tree.SourceInfo().GetOffsetRange(e.ID())
		text, isDouble := fmt.Sprint(v.Value()), v.Type() == types.DoubleType
		if isDouble || c.masked[at.Start] {
			text = cmp.Or(strings.Join(strings.Fields(c.literalAt(at.Start)), ""), text)
		}
		n := c.parseNumber(text)
		if isDouble {
			n.origin = fromFraction
		}
		return n
	default:
		return fromCEL(v)
	}
}
