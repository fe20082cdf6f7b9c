package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// A scope is the variables that a filter may use.
type scope func() (*cel.Env, error)

var (
	topicScope  = newScope()
	streamScope = newScope(
		cel.Variable("key", cel.StringType),
		cel.Variable("id", cel.StringType),
		cel.Variable("time", cel.TimestampType),
		cel.Variable("partition", cel.IntType),
		cel.Variable("offset", cel.IntType),
	)
)

// maxRegexProgram keeps a short pattern such as (a{999}){999} from taking megabytes.
const maxRegexProgram = 2000

func newScope(variables ...cel.EnvOption) scope {
	return sync.OnceValues(func() (*cel.Env, error) {
		return cel.NewEnv(append(variables,
			cel.Variable("value", cel.DynType),
			cel.Variable("headers", cel.MapType(cel.StringType, cel.StringType)),
			cel.CrossTypeNumericComparisons(true),
			cel.RegexProgramSizeLimit(maxRegexProgram),
			cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateDurationLiterals()),
		)...)
	})
}

// A filter selects events. The nil filter takes them all.
type filter struct{ program cel.Program }

func compileFilter(s scope, source string, l *Limits) (*filter, error) {
	if strings.TrimSpace(source) == "" {
		return nil, nil
	}
	if len(source) > l.Filter {
		return nil, invalidFilter.because("the filter takes %d bytes, and the limit is %d", len(source), l.Filter)
	}
	env, err := s()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		line, column := max(first.Location.Line(), 1), max(first.Location.Column(), 0)+1
		p := invalidFilter.because("the filter is wrong at line %d, column %d: %s%s", line, column, first.Message, filterHint(first.Message))
		p.Line, p.Column = line, column
		return nil, p
	}
	if t := ast.OutputType(); !t.IsExactType(cel.BoolType) && !t.IsExactType(cel.DynType) {
		return nil, invalidFilter.because("the filter gives %s, and must give true or false", t)
	}
	program, err := env.Program(ast,
		cel.CostLimit(uint64(l.FilterCost)), cel.OptimizeRegex(interpreter.MatchesRegexOptimization), cel.CustomDecoratorV2(mixNumbers))
	if err != nil {
		return nil, invalidFilter.because("the filter is wrong: %v", err)
	}
	f := &filter{program}
	if f.judge(&event{}) == undecided {
		return nil, invalidFilter.because("the filter costs more than the limit of %d, even for an empty event", l.FilterCost)
	}
	return f, nil
}

// filterHint helps those who write a filter as they would in SQL or jq.
func filterHint(fault string) string {
	switch {
	case strings.HasPrefix(fault, "undeclared reference"):
		return "; a field of the payload is written value.name, and text goes in quotes"
	case strings.HasPrefix(fault, "Syntax error"):
		return `; a filter is CEL, such as value.total > 100 && headers.country == "US"`
	}
	return ""
}

type verdict uint8

const (
	accepted verdict = iota
	rejected
	// undecided means that the filter ran into its cost limit. The event may be
	// wanted, so it is delivered, with a mark.
	undecided
)

// judge rejects an event for which the filter fails, as it does on a missing field.
func (f *filter) judge(e *event) verdict {
	if f == nil {
		return accepted
	}
	result, _, err := f.program.Eval((*variables)(e))
	switch {
	case err == nil && result == types.True:
		return accepted
	case err != nil && errors.As(err, new(interpreter.EvalCancelledError)):
		return undecided
	}
	return rejected
}

// variables shows an event to CEL, and decodes its value only if that is asked for.
type variables event

func (v *variables) Parent() interpreter.Activation { return nil }

func (v *variables) ResolveName(name string) (any, bool) {
	switch name {
	case "value":
		return (*event)(v).value(), true
	case "headers":
		return v.Headers, true
	case "key":
		return v.Key, true
	case "id":
		return v.ID, true
	case "time":
		return v.Time, true
	case "partition":
		return v.Partition, true
	case "offset":
		return int64(v.Offset), true
	}
	return nil, false
}

// decodeForFilter returns null for what is not JSON.
func decodeForFilter(value []byte) any {
	d := json.NewDecoder(bytes.NewReader(value))
	d.UseNumber()
	var v any
	if d.Decode(&v) != nil {
		return nil
	}
	return exactNumbers(v)
}

// exactNumbers makes integers of the numbers that are written as such, so that
// ids above 2^53 stay distinct.
func exactNumbers(v any) any {
	switch v := v.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		if n, err := strconv.ParseUint(string(v), 10, 64); err == nil {
			return n
		}
		n, _ := v.Float64() // out of range, it is infinite
		return n
	case []any:
		for i := range v {
			v[i] = exactNumbers(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = exactNumbers(v[name])
		}
	}
	return v
}

// mixNumbers lets arithmetic take an integer with a double, which CEL does not.
// To JSON both are just numbers, and value.price * 2 must not depend on whether
// a price happens to be whole.
func mixNumbers(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	call, ok := node.(interpreter.InterpretableCall)
	if !ok || arithmetic[call.Function()] == nil {
		return node, nil
	}
	operate := arithmetic[call.Function()]
	return interpreter.NewCall(call.ID(), call.Function(), call.OverloadID(), call.Args(), func(args ...ref.Val) ref.Val {
		a, b := args[0], args[1]
		if a.Type() == types.DoubleType || b.Type() == types.DoubleType {
			a, b = asDouble(a), asDouble(b)
		}
		return operate(a, b)
	}), nil
}

var arithmetic = map[string]func(a, b ref.Val) ref.Val{
	operators.Add:      operator(traits.Adder.Add),
	operators.Subtract: operator(traits.Subtractor.Subtract),
	operators.Multiply: operator(traits.Multiplier.Multiply),
	operators.Divide:   operator(traits.Divider.Divide),
}

func operator[Trait any](method func(Trait, ref.Val) ref.Val) func(a, b ref.Val) ref.Val {
	return func(a, b ref.Val) ref.Val {
		if left, ok := a.(Trait); ok {
			return method(left, b)
		}
		return types.MaybeNoSuchOverloadErr(a)
	}
}

func asDouble(v ref.Val) ref.Val {
	if v.Type() == types.IntType || v.Type() == types.UintType {
		return v.ConvertToType(types.DoubleType)
	}
	return v
}
