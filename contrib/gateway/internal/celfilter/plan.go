package celfilter

import (
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/containers"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
)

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
