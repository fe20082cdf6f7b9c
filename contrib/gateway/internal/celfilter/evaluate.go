package celfilter

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// An Event is what a filter sees.
type Event struct {
	Value     []byte
	Payload   *Payload // one for each Value
	Headers   map[string]string
	Key, ID   string
	Time      time.Time
	Partition int
	Offset    uint64
}

// Match reports whether the filter wants an event. The error is [ErrCost], the
// cause of the context's end, or why the filter has no answer, such as a missing field.
func (f *Filter) Match(ctx context.Context, event Event) (matched bool, err error) {
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	matched, err = f.run(newMeter(ctx, f.pool.indexing, min(f.cost, lightCost)), event)
	if f.cost <= lightCost || !errors.Is(err, ErrCost) {
		return matched, err
	}
	// It starts afresh, so that it holds no memory while it waits for its turn.
	return f.run(newMeter(ctx, f.pool.evaluating, f.cost), event)
}

func (f *Filter) run(m meter, event Event) (matched bool, err error) {
	e := &evaluation{meter: m, filter: f, event: event}
	defer e.finish(&err)
	if m.limit > lightWork {
		e.takeSlot()
	}
	switch result := e.eval(f.root).(type) {
	case bool:
		return result, nil
	case *failure:
		return false, result
	default:
		return false, fail("the filter gives %s, and must give true or false", e.typeOf(result).TypeName())
	}
}

// An evaluation is one run of a filter.
type evaluation struct {
	meter
	filter *Filter
	event  Event

	payload     value
	hasPayload  bool
	locals      []value // two for each loop that is running: its result so far, and its element
	lastPattern *pattern
	lastSource  string
}

// A step computes the value of one node of a filter's syntax tree.
type step func(*evaluation) value

func (e *evaluation) eval(s step) value {
	e.spend(unit / 8)
	return s(e)
}

func constant(v value) step { return func(*evaluation) value { return v } }

func local(slot int) step { return func(e *evaluation) value { return e.locals[slot] } }

var variables = map[string]step{
	"headers":   func(e *evaluation) value { return headers(e.event.Headers) },
	"key":       func(e *evaluation) value { return e.event.Key },
	"id":        func(e *evaluation) value { return e.event.ID },
	"time":      func(e *evaluation) value { return types.Timestamp{Time: e.event.Time} },
	"partition": func(e *evaluation) value { return integer(int64(e.event.Partition)) },
	"offset":    func(e *evaluation) value { return integer(int64(e.event.Offset)) },
	"value": func(e *evaluation) value {
		if !e.hasPayload {
			e.payload, e.hasPayload = e.event.Payload.value(&e.meter, e.event.Value), true
		}
		return e.payload
	},
}

// field is operand.name, or has(operand.name) if test is set.
func field(operand step, name value, test bool) step {
	return func(e *evaluation) value {
		e.spend(unit)
		v := e.eval(operand)
		if failed(v) {
			return v
		}
		if _, isList := v.(list); !test || isList {
			return e.index(v, name)
		}
		o, found := v.(object)
		if found {
			_, found = o.find(&e.meter, name)
		}
		return found
	}
}

// collect evaluates the parts of a list, or of a map.
func collect[Result values | pairs](parts []step) step {
	return func(e *evaluation) value {
		e.spend(int64(2+len(parts)) * unit / 2)
		result := make([]value, len(parts))
		for i, part := range parts {
			if result[i] = e.eval(part); failed(result[i]) {
				return result[i]
			}
		}
		return Result(result)
	}
}

func call(function string, args []step) step {
	switch function {
	case operators.LogicalAnd, operators.LogicalOr:
		return logical(function, args)
	case operators.Conditional:
		return conditional(args[0], args[1], args[2])
	case operators.NotStrictlyFalse:
		return func(e *evaluation) value {
			b, ok := e.eval(args[0]).(bool)
			return b || !ok
		}
	}
	return func(e *evaluation) value {
		e.spend(unit)
		a := e.eval(args[0])
		if failed(a) {
			return a
		}
		if len(args) == 1 {
			return e.unary(function, a)
		}
		b := e.eval(args[1])
		if failed(b) {
			return b
		}
		return e.binary(function, a, b)
	}
}

// logical is && or ||. A term that decides the result does so even if another fails.
func logical(function string, terms []step) step {
	decisive := function == operators.LogicalOr
	return func(e *evaluation) value {
		var result value = !decisive
		for _, term := range terms {
			v := e.eval(term)
			switch b, ok := v.(bool); {
			case ok && b == decisive:
				return b
			case ok || failed(result):
			case failed(v):
				result = v
			default:
				result = e.mismatch(function, v)
			}
		}
		return result
	}
}

func conditional(condition, then, otherwise step) step {
	return func(e *evaluation) value {
		switch v := e.eval(condition).(type) {
		case *failure:
			return v
		case bool:
			if v {
				return e.eval(then)
			}
			return e.eval(otherwise)
		default:
			return e.mismatch("?:", v)
		}
	}
}

// extend adds to the list that map or filter is building. Nothing else can see
// that list, so it grows in place.
func extend(built, more step) step {
	return func(e *evaluation) value {
		a, b := e.eval(built), e.eval(more)
		if failed(a) {
			return a
		}
		if failed(b) {
			return b
		}
		return slices.AppendSeq(a.(values), elements(&e.meter, b.(list)))
	}
}

// A loop is what the macros all, exists, exists_one, map and filter expand to.
type loop struct{ over, start, condition, next, result step }

func (l loop) run(e *evaluation) value {
	var each iter.Seq[value]
	switch over := e.eval(l.over).(type) {
	case list:
		each = elements(&e.meter, over)
	case object:
		each = over.keys(&e.meter)
	case *failure:
		return over
	default:
		return e.mismatch("a loop", over)
	}
	e.spend(unit)
	start, slot := e.eval(l.start), len(e.locals)
	e.locals = append(e.locals, start, nil)
	for element := range each {
		e.spend(unit)
		e.locals[slot+1] = element
		if goOn, ok := e.eval(l.condition).(bool); ok && !goOn {
			break
		}
		next := e.eval(l.next)
		e.locals[slot] = next
	}
	result := e.eval(l.result)
	e.locals = e.locals[:slot]
	return result
}
