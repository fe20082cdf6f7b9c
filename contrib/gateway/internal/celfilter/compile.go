// Package celfilter runs filters, which are written in CEL, on JSON events.
//
// cel-go parses a filter, checks its types and supplies the functions on times.
// The evaluator is this package's, for two things that cel-go's cannot do: it
// computes with exact numbers, and it pays for each operation beforehand, by
// the size of its operands, so that a cost limit bounds time and memory.
package celfilter

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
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
