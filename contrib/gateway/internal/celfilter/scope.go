package celfilter

import (
	"fmt"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/decls"
	"cel.dev/cel-go/common/functions"
	"cel.dev/cel-go/common/stdlib"
	"cel.dev/cel-go/common/types"
)

// A Scope is the variables that a filter may use.
type Scope func() (*scope, error)

var (
	// Topic has value and headers.
	Topic = newScope()
	// Stream has all that an [Event] does.
	Stream = newScope(
		cel.Variable("key", cel.StringType),
		cel.Variable("id", cel.StringType),
		cel.Variable("time", cel.TimestampType),
		cel.Variable("partition", numberType),
		cel.Variable("offset", numberType),
	)
)

// numberType stands for int, uint and double while types are checked, so that they mix.
var numberType = cel.DoubleType

type scope struct {
	env      *cel.Env
	bindings map[string]*functions.Overload // CEL's own functions, by name
}

func newScope(variables ...cel.EnvOption) Scope {
	return sync.OnceValues(func() (_ *scope, err error) {
		s := &scope{bindings: map[string]*functions.Overload{}}
		options := append([]cel.EnvOption{
			cel.Variable("value", cel.DynType),
			cel.Variable("headers", cel.MapType(cel.StringType, cel.StringType)),
			cel.Macros(cel.StandardMacros...),
			cel.VariableDecls(stdlib.Types()...),
		}, variables...)
		for _, function := range stdlib.Functions() {
			bindings, err := function.Bindings()
			if err != nil {
				return nil, err
			}
			for _, binding := range bindings {
				s.bindings[binding.Operator] = binding
			}
			if !function.IsDeclarationDisabled() {
				options = append(options, declare(function))
			}
		}
		s.env, err = cel.NewCustomEnv(options...)
		return s, err
	})
}

// declare declares a function with numberType in place of each kind of number.
func declare(function *decls.FunctionDecl) cel.EnvOption {
	var merged []cel.FunctionOpt
	seen := map[string]bool{}
	for _, o := range function.OverloadDecls() {
		var args []*cel.Type
		for _, arg := range o.ArgTypes() {
			args = append(args, mergeNumbers(arg))
		}
		overload := cel.Overload
		if o.IsMemberFunction() {
			overload = cel.MemberOverload
		}
		if signature := fmt.Sprint(o.IsMemberFunction(), args); !seen[signature] {
			seen[signature] = true
			merged = append(merged, overload(o.ID(), args, mergeNumbers(o.ResultType())))
		}
	}
	return cel.Function(function.Name(), merged...)
}

func mergeNumbers(t *cel.Type) *cel.Type {
	if t.Kind() == types.IntKind || t.Kind() == types.UintKind {
		return numberType
	}
	return t
}
