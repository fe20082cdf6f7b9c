package schema

import (
	"fmt"
	"math/big"
	"math/bits"
	"slices"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/message"
)

// A because is a cause for which the library has no words.
type because string

func (because) KeywordPath() []string                     { return nil }
func (b because) LocalizedString(*message.Printer) string { return string(b) }

// failWith is fail for a cause that is costly to make.
func (e *evaluation) failWith(v value, cause func() jsonschema.ErrorKind) bool {
	return e.wantsFaults() && e.fail(v, cause())
}

func excerpt(s string) string {
	if short := fmt.Sprintf("%.60s", s); len(short) < len(s) {
		return short + "…"
	}
	return s
}

// general applies type, const and enum.
func (e *evaluation) general(r *rule, v value) bool {
	if n := &v[0]; r.types != nil && !slices.Contains(r.types, n.typ.String()) {
		if n.typ != numberType || !slices.Contains(r.types, "integer") || !e.spend(2+len(n.text)/8) || !parseDecimal(n.text).isInteger() {
			return e.failWith(v, func() jsonschema.ErrorKind { return &kind.Type{Got: n.typ.String(), Want: r.types} })
		}
	}
	for _, c := range r.constants {
		if name := v[0].text; e.naming && e.spend(3+len(name)) {
			if other, ok := c.folded[fold(name)]; ok && other != name && e.spend(20) {
				e.alike = append(e.alike, other)
			}
		}
		if len(v) > c.largest || !c.keys[string(e.keyOf(v))] {
			return e.fail(v, c.broken)
		}
	}
	return true
}

// keyOf returns v's key, which is good until the next call.
func (e *evaluation) keyOf(v value) []byte {
	e.key = e.key[:0]
	if e.spend(len(v) * (4 + bits.Len(uint(len(v)))/2)) {
		e.key = v.appendKey(e.key)
		e.spend(len(e.key) / 16)
	}
	if v[0].typ != stringType {
		for i := range v {
			if v[i].typ == numberType {
				e.spend(len(v[i].text) / 8)
			}
		}
	}
	return e.key
}

func (e *evaluation) byType(r *rule, v value, m marks) bool {
	switch v[0].typ {
	case numberType:
		return e.number(r, v)
	case stringType:
		return e.string(r, v)
	case arrayType:
		return e.array(r, v, m)
	case objectType:
		return e.object(r, v, m)
	default:
		return true
	}
}

func (e *evaluation) number(r *rule, v value) bool {
	if r.bounds == nil && r.divisor.sign == 0 {
		return true
	}
	text := v[0].text
	got := func() *big.Rat {
		n, _ := new(big.Rat).SetString(text)
		return n
	}
	d, valid := parseDecimal(text), e.spend(3+len(text)/8)
	for _, b := range r.bounds {
		if slices.Contains(b.refused[:], d.compare(b.limit)) {
			valid = e.failWith(v, func() jsonschema.ErrorKind { return b.broken(got()) })
		}
	}
	if r.divisor.sign != 0 && e.spend(4+len(text)+4*len(r.divisor.digits)) && !d.isMultipleOf(r.divisor) {
		return e.failWith(v, func() jsonschema.ErrorKind { return &kind.MultipleOf{Got: got(), Want: r.MultipleOf} })
	}
	return valid
}

func under(n int, limit *int) bool { return limit != nil && n < *limit }
func over(n int, limit *int) bool  { return limit != nil && n > *limit }

func (e *evaluation) string(r *rule, v value) bool {
	s, valid := v[0].text, true
	if r.Format != nil {
		if err := e.format(r.Format, s); err != nil {
			return e.failWith(v, func() jsonschema.ErrorKind { return &kind.Format{Got: excerpt(s), Want: r.Format.Name, Err: err} })
		}
	}
	if (r.MinLength != nil || r.MaxLength != nil) && e.spend(len(s)/8) {
		switch n := utf8.RuneCountInString(s); {
		case under(n, r.MinLength):
			valid = e.fail(v, &kind.MinLength{Got: n, Want: *r.MinLength})
		case over(n, r.MaxLength):
			// Authors count on maxLength to keep long strings from a pattern.
			return e.fail(v, &kind.MaxLength{Got: n, Want: *r.MaxLength})
		}
	}
	if r.pattern != nil && !e.settled(valid) && !e.match(r.pattern, s) {
		return e.failWith(v, func() jsonschema.ErrorKind { return &kind.Pattern{Got: excerpt(s), Want: r.pattern.source} })
	}
	return valid
}

func (e *evaluation) array(r *rule, v value, m marks) bool {
	valid := true
	if r.MinItems != nil || r.MaxItems != nil {
		switch n := v.count(); {
		case !e.spend(n / 2):
		case under(n, r.MinItems):
			valid = e.fail(v, &kind.MinItems{Got: n, Want: *r.MinItems})
		case over(n, r.MaxItems):
			valid = e.fail(v, &kind.MaxItems{Got: n, Want: *r.MaxItems})
		}
	}
	for i, item := range v.children() {
		sub := r.items
		if i < len(r.prefixItems) {
			sub = r.prefixItems[i]
		}
		if sub == nil || e.settled(valid) {
			break
		}
		valid = e.apply(sub, item, nil) && valid
		m.set(i)
	}
	if r.UniqueItems {
		valid = !e.settled(valid) && e.unique(v) && valid
	}
	if r.contains != nil {
		valid = !e.settled(valid) && e.contains(r, v, m) && valid
	}
	return valid
}

func (e *evaluation) unique(v value) bool {
	seen := map[string]int{}
	for i, item := range v.children() {
		key := e.keyOf(item)
		if !e.spend(12) {
			return false
		}
		if first, ok := seen[string(key)]; ok {
			return e.fail(v, &kind.UniqueItems{Duplicates: [2]int{first, i}})
		}
		seen[string(key)] = i
	}
	return true
}

func (e *evaluation) contains(r *rule, v value, m marks) bool {
	matched := 0
	for i, item := range v.children() {
		if e.try(r.contains, item, nil) {
			if matched++; r.DraftVersion >= 2020 {
				m.set(i)
			}
		}
	}
	tell := func(keyword string, want int) bool {
		return e.failWith(v, func() jsonschema.ErrorKind {
			return because(fmt.Sprintf("%s: got %d, want %d", keyword, matched, want))
		})
	}
	switch {
	case r.MinContains == nil && matched == 0:
		return e.fail(v, &kind.Contains{})
	case under(matched, r.MinContains):
		return tell("minContains", *r.MinContains)
	case over(matched, r.MaxContains):
		return tell("maxContains", *r.MaxContains)
	}
	return true
}
