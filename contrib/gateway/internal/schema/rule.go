package schema

import (
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// ruleBytes estimates the memory of a rule and the library's schema in it.
const ruleBytes = 1400

// A rule is a schema or subschema, with its keywords made ready to apply and
// the differences between drafts removed. Plain keywords are read from Schema.
type rule struct {
	*jsonschema.Schema
	resource *resource

	types     []string
	constants []constants // of const and enum
	bounds    []bound
	divisor   decimal // zero for none
	pattern   *pattern

	refs                []reference
	allOf, anyOf, oneOf []*rule
	not                 *rule
	when, then, orElse  *rule

	prefixItems     []*rule
	items, contains *rule

	fields        map[string]*field // every name that a keyword mentions
	folded        map[string]string // the same names, by their folded form
	patterned     []patternRule
	additional    *rule
	propertyNames *rule

	unevaluatedItems, unevaluatedProperties *rule
}

type constants struct {
	keys    map[string]bool
	folded  map[string]string // the strings among them, by their folded form
	largest int               // in nodes
	broken  jsonschema.ErrorKind
}

// A bound refuses a number whose comparison with the limit gives one of two results.
type bound struct {
	limit   decimal
	refused [2]int
	broken  func(got *big.Rat) jsonschema.ErrorKind
}

type reference struct {
	target *rule
	anchor string // if the dynamic scope may replace the target
}

// A field is what a rule says about one name.
type field struct {
	rule      *rule // for its value
	required  bool
	needs     []string // other names that must come with it
	dependent []*rule  // for the object that has it
}

type patternRule struct {
	pattern *pattern
	rule    *rule
}

func (b *builder) rule(s *jsonschema.Schema) *rule {
	if s == nil || b.rules[s] != nil {
		return b.rules[s]
	}
	r := &rule{Schema: s}
	b.rules[s], b.bytes = r, b.bytes+ruleBytes
	r.resource = b.resourceAt(s.Location)
	r.addAssertions()
	for _, c := range r.constants {
		b.bytes += 80 * len(c.folded)
	}
	b.addReferences(r)
	r.allOf, r.anyOf, r.oneOf = b.list(s.AllOf), b.list(s.AnyOf), b.list(s.OneOf)
	r.not, r.when, r.then, r.orElse = b.rule(s.Not), b.rule(s.If), b.rule(s.Then), b.rule(s.Else)
	r.unevaluatedItems, r.unevaluatedProperties = b.rule(s.UnevaluatedItems), b.rule(s.UnevaluatedProperties)

	r.prefixItems, r.items, r.contains = b.list(s.PrefixItems), b.rule(s.Items2020), b.rule(s.Contains)
	switch items := s.Items.(type) {
	case *jsonschema.Schema:
		r.items = b.rule(items)
	case []*jsonschema.Schema:
		r.prefixItems, r.items = b.list(items), b.additional(r, s.AdditionalItems)
	}
	b.addFields(r)
	return r
}

func (b *builder) list(schemas []*jsonschema.Schema) (rules []*rule) {
	for _, s := range schemas {
		rules = append(rules, b.rule(s))
	}
	return rules
}

// additional converts a keyword that the library holds as a bool or a schema.
func (b *builder) additional(in *rule, keyword any) *rule {
	if allowed, ok := keyword.(bool); ok {
		return b.rule(&jsonschema.Schema{Bool: &allowed, Location: in.Location})
	}
	s, _ := keyword.(*jsonschema.Schema)
	return b.rule(s)
}

func (b *builder) addReferences(r *rule) {
	if r.Ref != nil {
		r.refs = append(r.refs, reference{target: b.rule(r.Ref)})
	}
	if to := r.RecursiveRef; to != nil {
		ref := reference{target: b.rule(to)}
		if to.RecursiveAnchor {
			ref.anchor = recursiveAnchor
		}
		r.refs = append(r.refs, ref)
	}
	if to := r.DynamicRef; to != nil {
		ref := reference{target: b.rule(to.Ref)}
		if to.Ref.DynamicAnchor == to.Anchor {
			ref.anchor = to.Anchor
		}
		r.refs = append(r.refs, ref)
	}
}

func (r *rule) addAssertions() {
	if r.Types != nil {
		r.types = r.Types.ToStrings()
	}
	if r.Const != nil {
		r.addConstants([]any{*r.Const}, &kind.Const{Want: *r.Const})
	}
	if r.Enum != nil {
		r.addConstants(r.Enum.Values, &kind.Enum{Want: r.Enum.Values})
	}
	r.pattern, _ = r.Pattern.(*pattern)
	if r.MultipleOf != nil {
		r.divisor = decimalOf(r.MultipleOf)
	}
	add := func(limit *big.Rat, refused [2]int, broken func(*big.Rat) jsonschema.ErrorKind) {
		if limit != nil {
			r.bounds = append(r.bounds, bound{decimalOf(limit), refused, broken})
		}
	}
	add(r.Minimum, [2]int{-1, -1}, func(got *big.Rat) jsonschema.ErrorKind { return &kind.Minimum{Got: got, Want: r.Minimum} })
	add(r.Maximum, [2]int{1, 1}, func(got *big.Rat) jsonschema.ErrorKind { return &kind.Maximum{Got: got, Want: r.Maximum} })
	add(r.ExclusiveMinimum, [2]int{-1, 0}, func(got *big.Rat) jsonschema.ErrorKind {
		return &kind.ExclusiveMinimum{Got: got, Want: r.ExclusiveMinimum}
	})
	add(r.ExclusiveMaximum, [2]int{1, 0}, func(got *big.Rat) jsonschema.ErrorKind {
		return &kind.ExclusiveMaximum{Got: got, Want: r.ExclusiveMaximum}
	})
}

func (r *rule) addConstants(values []any, broken jsonschema.ErrorKind) {
	c := constants{keys: map[string]bool{}, folded: map[string]string{}, broken: broken}
	for _, v := range values {
		key, size := keyOf(v)
		c.keys[key], c.largest = true, max(c.largest, size)
		if s, ok := v.(string); ok {
			c.folded[fold(s)] = s
		}
	}
	r.constants = append(r.constants, c)
}

func (b *builder) addFields(r *rule) {
	for name, s := range r.Properties {
		r.field(name).rule = b.rule(s)
	}
	for _, name := range r.Required {
		r.field(name).required = true
	}
	for name, needs := range r.DependentRequired {
		r.addNeeds(name, needs)
	}
	for name, s := range r.DependentSchemas {
		r.field(name).dependent = []*rule{b.rule(s)}
	}
	for name, dependency := range r.Dependencies {
		switch f := r.field(name); d := dependency.(type) {
		case []string:
			r.addNeeds(name, d)
		case *jsonschema.Schema:
			f.dependent = append(f.dependent, b.rule(d))
		}
	}
	if r.fields != nil {
		r.folded = map[string]string{}
	}
	for _, name := range slices.Sorted(maps.Keys(r.fields)) {
		r.folded[fold(name)] = name
		b.bytes += 200
	}
	for p, s := range r.PatternProperties {
		if p, ok := p.(*pattern); ok {
			r.patterned = append(r.patterned, patternRule{p, b.rule(s)})
		}
	}
	slices.SortFunc(r.patterned, func(a, b patternRule) int { return strings.Compare(a.pattern.source, b.pattern.source) })
	r.additional, r.propertyNames = b.additional(r, r.AdditionalProperties), b.rule(r.PropertyNames)
}

func (r *rule) addNeeds(name string, needs []string) {
	r.field(name).needs = append(r.field(name).needs, needs...)
	for _, other := range needs {
		r.field(other)
	}
}

func (r *rule) field(name string) *field {
	if r.fields == nil {
		r.fields = map[string]*field{}
	}
	if r.fields[name] == nil {
		r.fields[name] = &field{}
	}
	return r.fields[name]
}
