package celfilter

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// unary applies a function whose cost or exactness CEL's own would not keep, or else CEL's own.
func (e *evaluation) unary(function string, v value) value {
	switch function {
	case overloads.TypeConvertDyn:
		return v
	case overloads.TypeConvertType:
		return e.typeOf(v)
	}
	switch v := v.(type) {
	case bool:
		if function == operators.LogicalNot {
			return !v
		}
	case number:
		return e.unaryNumber(function, v)
	case string:
		return e.unaryString(function, v)
	case interface{ size() int }:
		if function == overloads.Size {
			return integer(int64(v.size()))
		}
	}
	return e.standard(function, v)
}

func (e *evaluation) unaryNumber(function string, n number) value {
	switch function {
	case operators.Negate:
		e.spend(n.digits())
		return n.negated()
	case overloads.TypeConvertDouble:
		n.origin = fromFraction
		return n
	case overloads.TypeConvertInt, overloads.TypeConvertUint:
		if function == overloads.TypeConvertUint && n.sign() < 0 {
			return fail("uint is given a negative number")
		}
		n = e.truncate(n)
		n.origin = fromInteger
		return n
	case overloads.TypeConvertString:
		return e.format(n)
	}
	return e.standard(function, n)
}

func (e *evaluation) unaryString(function, s string) value {
	switch function {
	case overloads.Size:
		e.spendBytes(len(s))
		return integer(int64(utf8.RuneCountInString(s)))
	case overloads.TypeConvertInt, overloads.TypeConvertUint, overloads.TypeConvertDouble:
		e.spend(8 * int64(len(s)))
		isDouble := function == overloads.TypeConvertDouble
		if decimalText.MatchString(s) {
			if n := e.parseNumber(s); isDouble || e.isWhole(n) {
				return e.unaryNumber(function, n)
			}
		} else if name := strings.ToLower(strings.TrimLeft(s, "+-")); isDouble && (name == "inf" || name == "infinity") {
			return e.parseNumber(s[:len(s)-len(name)] + "1e" + strconv.FormatInt(maxExponent, 10)) // beyond every other
		}
		return fail("%s cannot convert %.60q", function, s)
	case overloads.TypeConvertTimestamp, overloads.TypeConvertDuration:
		e.spend(16 * int64(len(s)))
	}
	return e.standard(function, s)
}

func (e *evaluation) binary(function string, a, b value) value {
	switch function {
	case operators.Equals:
		return e.equal(a, b)
	case operators.NotEquals:
		return !e.equal(a, b)
	case operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals:
		return e.ordered(function, a, b)
	case operators.In:
		return e.contains(b, a)
	case operators.Index:
		return e.index(a, b)
	}
	switch a := a.(type) {
	case number:
		if b, ok := b.(number); ok {
			return e.arithmetic(function, a, b)
		}
	case string:
		if b, ok := b.(string); ok {
			return e.binaryString(function, a, b)
		}
	case list:
		if b, ok := b.(list); ok && function == operators.Add {
			e.spend(int64(a.size()+b.size()) * unit / 2)
			return slices.AppendSeq(values(slices.Collect(elements(&e.meter, a))), elements(&e.meter, b))
		}
	case types.Timestamp:
		if zone, ok := b.(string); ok && !strings.Contains(zone, ":") {
			return e.inZone(function, a, zone)
		}
	}
	return e.standard(function, a, b)
}

func (e *evaluation) ordered(function string, a, b value) value {
	order, ok := e.compare(a, b)
	switch {
	case !ok:
		return e.mismatch(function, a, b)
	case order == 0:
		return function == operators.LessEquals || function == operators.GreaterEquals
	}
	return (order < 0) == (function == operators.Less || function == operators.LessEquals)
}

func (e *evaluation) contains(container, v value) value {
	switch container := container.(type) {
	case list:
		for i := range container.size() {
			if e.equal(v, container.at(&e.meter, i)) {
				return true
			}
		}
		return false
	case object:
		_, found := container.find(&e.meter, v)
		return found
	}
	return e.mismatch(operators.In, v, container)
}

func (e *evaluation) index(container, key value) value {
	if o, ok := container.(object); ok {
		if v, found := o.find(&e.meter, key); found {
			return v
		}
	}
	l, isList := container.(list)
	switch key := key.(type) {
	case string:
		return fail("no such key: %.60q", key)
	case number:
		if i, ok := e.toInt64(key); isList && ok && i >= 0 && i < int64(l.size()) {
			return l.at(&e.meter, int(i))
		}
		return fail("the %s has no such index", e.typeOf(container).TypeName())
	}
	return e.mismatch(operators.Index, container, key)
}

func (e *evaluation) arithmetic(function string, a, b number) value {
	var n number
	from := a.origin | b.origin
	if b.sign() == 0 && (function == operators.Divide || function == operators.Modulo) {
		return fail("division by zero")
	}
	switch function {
	case operators.Add:
		n = e.add(a, b)
	case operators.Subtract:
		n = e.add(a, b.negated())
	case operators.Multiply:
		n = e.multiply(a, b)
	case operators.Modulo:
		n = e.remainder(a, b)
	case operators.Divide:
		if n = e.divide(a, b); e.dividesWhole(from) {
			n = e.truncate(n)
		}
	default:
		return e.mismatch(function, a, b)
	}
	n.origin = from
	return n
}

// dividesWhole reports whether a division drops its remainder. It does among
// what can only be integers, as in offset / 10 and int(value.n) / 10.
func (e *evaluation) dividesWhole(from origin) bool {
	return from == fromInteger || e.filter.wholeDivision && from&fromFraction == 0
}

func (e *evaluation) binaryString(function, a, b string) value {
	switch function {
	case operators.Add:
		e.spendBytes(len(a) + len(b))
		return a + b
	case overloads.Contains:
		e.spendBytes(len(a))
		return strings.Contains(a, b)
	case overloads.StartsWith:
		e.spendBytes(min(len(a), len(b)))
		return strings.HasPrefix(a, b)
	case overloads.EndsWith:
		e.spendBytes(min(len(a), len(b)))
		return strings.HasSuffix(a, b)
	case overloads.Matches:
		e.spendBytes(len(b))
		if p := e.filter.patterns[b]; p != nil {
			return e.match(p, a)
		}
		if e.lastPattern == nil || e.lastSource != b {
			p, wrong := e.compilePattern(b)
			if wrong != nil {
				return wrong
			}
			e.lastPattern, e.lastSource = p, b
		}
		return e.match(e.lastPattern, a)
	}
	return e.mismatch(function, a, b)
}

// inZone pays for a time zone by name, which CEL reads from a file each time.
func (e *evaluation) inZone(function string, t types.Timestamp, zone string) value {
	e.spend(100 * unit)
	return e.standard(function, t, zone)
}

// standard calls CEL's own function, which takes time in proportion to its arguments.
func (e *evaluation) standard(function string, args ...value) value {
	e.spend(unit)
	converted := make([]ref.Val, len(args))
	for i, arg := range args {
		var ok bool
		if converted[i], ok = e.toCEL(arg); !ok {
			return e.mismatch(function, args...)
		}
	}
	binding, first := e.filter.scope.bindings[function], converted[0]
	switch {
	case binding == nil || binding.OperandTrait != 0 && !first.Type().HasTrait(binding.OperandTrait):
		if receiver, ok := first.(traits.Receiver); ok {
			return fromCEL(receiver.Receive(function, "", converted[1:]))
		}
	case len(args) == 1 && binding.Unary != nil:
		return fromCEL(binding.Unary(first))
	case len(args) == 2 && binding.Binary != nil:
		return fromCEL(binding.Binary(first, converted[1]))
	case binding.Function != nil:
		return fromCEL(binding.Function(converted...))
	}
	return e.mismatch(function, args...)
}

func (e *evaluation) mismatch(function string, args ...value) *failure {
	if operator, _ := operators.FindReverse(function); operator != "" {
		function = operator
	}
	names := make([]string, len(args))
	for i, arg := range args {
		names[i] = e.typeOf(arg).TypeName()
	}
	return fail("%s does not apply to %s", function, strings.Join(names, " and "))
}
