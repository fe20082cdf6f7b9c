// Package celfilter runs filters, which are written in CEL, on JSON events.
//
// cel-go parses a filter, checks its types and supplies the functions on times.
// The evaluator is this package's, for two things that cel-go's cannot do: it
// computes with exact numbers, and it pays for each operation beforehand, by
// the size of its operands, so that a cost limit bounds time and memory.
package celfilter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/containers"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

// A Filter may be used by any number of goroutines.
type Filter struct {
	root          step
	scope         *scope
	patterns      map[string]*pattern // those that are written in the filter
	pool          *Pool
	cost          int
	wholeDivision bool
	bytes         int64
}

// Bytes is roughly how much memory the filter holds.
func (f *Filter) Bytes() int64 { return f.bytes }

// Options say how to compile a filter.
type Options struct {
	Scope Scope
	Cost  int // the limit for one event
	// Legacy is for a filter that was stored before division was exact and compiling
	// had a limit. It drops the remainder whenever both sides are written as integers.
	Legacy bool
}

// A Mistake is why a filter does not compile.
type Mistake struct {
	Line, Column int // from 1, or 0 if it is in no one place
	Message      string
}

func (m *Mistake) Error() string { return m.Message }

const (
	compileCost = 100_000 // for a filter's regular expressions and numbers together
	lightSource = 128     // bytes that are compiled without a slot
	stepBytes   = 128
)

// Compile returns a [*Mistake] for a filter that is wrong.
func (p *Pool) Compile(ctx context.Context, source string, o Options) (*Filter, error) {
	s, err := o.Scope()
	if err != nil {
		return nil, err
	}
	c := &compiler{meter: newMeter(ctx, p.compiling, compileCost), source: []rune(source), filter: &Filter{
		scope: s, patterns: map[string]*pattern{}, pool: p, cost: o.Cost, wholeDivision: o.Legacy, bytes: int64(len(source)),
	}}
	if o.Legacy {
		c.meter = newMeter(ctx, p.compiling, math.MaxInt)
	}
	switch err := c.compile(); {
	case errors.Is(err, ErrCost):
		return nil, &Mistake{Message: fmt.Sprintf("its regular expressions and numbers cost more than the limit of %d to compile", compileCost)}
	case err != nil:
		return nil, err
	}
	return c.filter, nil
}

type compiler struct {
	meter
	filter  *Filter
	source  []rune
	tree    *ast.AST
	masked  map[int32]bool // where numbers begin that are too large for the parser
	locals  []string       // the names of evaluation.locals
	mistake *Mistake
}

func (c *compiler) compile() (err error) {
	defer c.finish(&err)
	if len(c.source) > lightSource {
		c.takeSlot()
	}
	parsed, issues := c.parse()
	if issues.Err() != nil {
		return firstMistake(issues)
	}
	c.tree = parsed.NativeRep()
	c.filter.root = c.plan(c.tree.Expr())
	loosen(c.tree)
	checked, issues := c.filter.scope.env.Check(parsed)
	if issues.Err() != nil {
		return firstMistake(issues)
	}
	if t := checked.OutputType(); !t.IsExactType(cel.BoolType) && !t.IsExactType(cel.DynType) {
		return &Mistake{Message: fmt.Sprintf("it gives %s, and must give true or false", t)}
	}
	if c.mistake != nil {
		return c.mistake
	}
	return nil
}

func firstMistake(issues *cel.Issues) *Mistake {
	first := issues.Errors()[0]
	return &Mistake{max(first.Location.Line(), 1), max(first.Location.Column(), 0) + 1, first.Message}
}

func (c *compiler) refuse(e ast.Expr, message string) step {
	if at := c.tree.SourceInfo().GetStartLocation(e.ID()); c.mistake == nil {
		c.mistake = &Mistake{max(at.Line(), 1), max(at.Column(), 0) + 1, message}
	}
	return nil
}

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

// plan turns an expression into steps, which are not run unless it also passes the type check.
func (c *compiler) plan(e ast.Expr) step {
	c.filter.bytes += stepBytes
	switch e.Kind() {
	case ast.LiteralKind:
		return constant(c.literal(e))
	case ast.IdentKind:
		return c.planName(e, e.AsIdent())
	case ast.SelectKind:
		s := e.AsSelect()
		if name, ok := containers.ToQualifiedName(e); ok && strings.HasPrefix(strings.TrimPrefix(name, "."), "google.protobuf.") {
			return c.planName(e, name)
		}
		return field(c.plan(s.Operand()), s.FieldName(), s.IsTestOnly())
	case ast.ListKind:
		return planCollection[values](c, e.AsList().Elements())
	case ast.MapKind:
		var parts []ast.Expr
		for _, entry := range e.AsMap().Entries() {
			parts = append(parts, entry.AsMapEntry().Key(), entry.AsMapEntry().Value())
		}
		return planCollection[pairs](c, parts)
	case ast.CallKind:
		return c.planCall(e.AsCall())
	case ast.ComprehensionKind:
		return c.planLoop(e.AsComprehension())
	default:
		return c.refuse(e, "a filter cannot build a message")
	}
}

func (c *compiler) planAll(expressions []ast.Expr) (steps []step) {
	for _, e := range expressions {
		steps = append(steps, c.plan(e))
	}
	return steps
}

// planCollection builds a list or a map of literals once, rather than for each event.
func planCollection[Result values | pairs](c *compiler, parts []ast.Expr) step {
	if slices.ContainsFunc(parts, func(e ast.Expr) bool { return e.Kind() != ast.LiteralKind }) {
		return collect[Result](c.planAll(parts))
	}
	c.filter.bytes += int64(len(parts)) * stepBytes / 2
	literals := make([]value, len(parts))
	for i, part := range parts {
		literals[i] = c.literal(part)
	}
	return constant(Result(literals))
}

func (c *compiler) planName(e ast.Expr, name string) step {
	for slot, known := range slices.Backward(c.locals) {
		if known == name {
			return local(slot)
		}
	}
	name = strings.TrimPrefix(name, ".")
	if variable := variables[name]; variable != nil {
		return variable
	}
	if v, found := c.filter.scope.env.CELTypeProvider().FindIdent(name); found {
		return constant(fromCEL(v))
	}
	return c.refuse(e, fmt.Sprintf("undeclared reference to '%s'", name))
}

func (c *compiler) planCall(e ast.CallExpr) step {
	function, args := strings.TrimPrefix(e.FunctionName(), "."), e.Args()
	if e.IsMemberFunction() {
		args = append([]ast.Expr{e.Target()}, args...)
	}
	steps := c.planAll(args)
	switch {
	case len(args) == 1 && args[0].Kind() == ast.LiteralKind && (function == overloads.TypeConvertTimestamp || function == overloads.TypeConvertDuration):
		v := (&evaluation{meter: newMeter(c.ctx, nil, lightCost), filter: c.filter}).unary(function, c.literal(args[0]))
		if failed(v) {
			return c.refuse(args[0], "invalid "+function+" argument")
		}
		return constant(v)
	case len(args) != 2:
	case function == operators.Add && strings.HasPrefix(args[0].AsIdent(), "@") && args[1].Kind() == ast.ListKind:
		return extend(steps[0], steps[1]) // only a macro can write such a name
	case function == overloads.Matches:
		if source, ok := args[1].AsLiteral().(types.String); ok && c.filter.patterns[string(source)] == nil {
			p, wrong := c.compilePattern(string(source))
			if wrong != nil {
				return c.refuse(args[1], wrong.Error())
			}
			c.filter.patterns[string(source)] = p
			c.filter.bytes += p.bytes
		}
	}
	return call(function, steps)
}

func (c *compiler) planLoop(e ast.ComprehensionExpr) step {
	l := loop{over: c.plan(e.IterRange()), start: c.plan(e.AccuInit())}
	c.locals = append(c.locals, e.AccuVar(), e.IterVar())
	l.condition, l.next, l.result = c.plan(e.LoopCondition()), c.plan(e.LoopStep()), c.plan(e.Result())
	c.locals = c.locals[:len(c.locals)-2]
	return l.run
}

// loosen readies a tree for the type check. Every number gets one type. What a
// list, a map or type() is given is dyn unless it is a literal: the checker has no
// limit, and takes minutes over deeply nested types.
func loosen(tree *ast.AST) {
	factory, id := ast.NewExprFactory(), ast.MaxID(tree)
	makeDyn := func(e ast.Expr) {
		if e.Kind() != ast.LiteralKind {
			id++
			inner := factory.NewUnspecifiedExpr(id)
			inner.SetKindCase(e)
			if at, found := tree.SourceInfo().GetOffsetRange(e.ID()); found {
				tree.SourceInfo().SetOffsetRange(id, at)
			}
			e.SetKindCase(factory.NewCall(e.ID(), overloads.TypeConvertDyn, inner))
		}
	}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		switch e.AsLiteral().(type) {
		case types.Int, types.Uint:
			e.SetKindCase(factory.NewLiteral(e.ID(), types.Double(0)))
		}
		if call := e.AsCall(); strings.TrimPrefix(call.FunctionName(), ".") == overloads.TypeConvertType && len(call.Args()) == 1 {
			makeDyn(call.Args()[0])
		}
		for _, element := range e.AsList().Elements() {
			makeDyn(element)
		}
		for _, entry := range e.AsMap().Entries() {
			makeDyn(entry.AsMapEntry().Key())
			makeDyn(entry.AsMapEntry().Value())
		}
	}))
}
