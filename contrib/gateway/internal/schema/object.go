package schema

import (
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

func (e *evaluation) object(r *rule, v value, m marks) bool {
	valid := e.names(r, v)
	if r.fields == nil && r.patterned == nil && r.additional == nil && r.propertyNames == nil {
		return valid
	}
	for i, member := range v.children() {
		if e.settled(valid) || !e.spend(1+len(member[0].name)/64) {
			return false
		}
		f := r.fields[member[0].name]
		memberValid, evaluated := e.member(r, f, member)
		if valid = memberValid && valid; evaluated {
			m.set(i)
		}
		if f != nil && !e.settled(valid) {
			valid = e.require(v, f.needs, member[0].name) && valid
			valid = e.all(f.dependent, v, m) && valid
		}
	}
	return valid && e.twinsMatchAlike(r, v)
}

// names applies the keywords that count members or require them, and notes
// how the members' names compare with those in the rule.
func (e *evaluation) names(r *rule, v value) bool {
	if r.fields == nil && r.MinProperties == nil && r.MaxProperties == nil {
		return true
	}
	n, required := 0, 0
	for _, member := range v.children() {
		name := member[0].name
		if n++; !e.spend(1 + len(name)/64) {
			return false
		}
		if f := r.fields[name]; f != nil {
			if member[0].named = true; f.required {
				required++
			}
		} else if r.fields != nil && !member[0].named && e.spend(3+len(name)) {
			e.noteSpelling(r, member)
		}
	}
	valid := required == len(r.Required) || (e.wantsFaults() && e.require(v, r.Required, ""))
	switch {
	case under(n, r.MinProperties):
		return e.fail(v, &kind.MinProperties{Got: n, Want: *r.MinProperties})
	case over(n, r.MaxProperties):
		return e.fail(v, &kind.MaxProperties{Got: n, Want: *r.MaxProperties})
	}
	return valid
}

func (e *evaluation) noteSpelling(r *rule, member value) {
	if spelling, ok := r.folded[fold(member[0].name)]; ok {
		e.respell(member, spelling)
	}
}

func (e *evaluation) respell(member value, spelling string) {
	if e.spend(20) {
		if e.spellings == nil {
			e.spellings = map[int]string{}
		}
		e.spellings[e.doc.indexOf(member)] = spelling
	}
}

// require checks that an object has some names, for its own sake or that of a member.
func (e *evaluation) require(v value, names []string, dependent string) bool {
	if len(names) == 0 {
		return true
	}
	has := map[string]bool{}
	for _, member := range v.children() {
		has[member[0].name] = e.spend(5 + len(member[0].name)/64)
	}
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !e.spend(2+len(name)/64) || has[name] })
	switch {
	case len(missing) == 0:
		return true
	case dependent != "":
		return e.fail(v, &kind.DependentRequired{Prop: dependent, Missing: missing})
	}
	return e.failAt(v, Step(missing[0]), &kind.Required{Missing: missing})
}

// member applies what r says about one member. Its field is nil if r does not name it.
func (e *evaluation) member(r *rule, f *field, v value) (valid, evaluated bool) {
	name := v[0].name
	valid = true
	if r.propertyNames != nil && !e.allowsName(r.propertyNames, v) {
		valid = e.failWith(v, func() jsonschema.ErrorKind { return &kind.PropertyNames{Property: excerpt(name)} })
	}
	if f != nil && f.rule != nil {
		valid, evaluated = e.apply(f.rule, v, nil) && valid, true
	}
	for _, p := range r.patterned {
		if !e.settled(valid) && e.match(p.pattern, name) {
			valid, evaluated = e.apply(p.rule, v, nil) && valid, true
		}
	}
	switch {
	case evaluated || r.additional == nil:
		return valid, evaluated
	case r.additional.Bool != nil && !*r.additional.Bool:
		return e.failWith(v, func() jsonschema.ErrorKind { return &kind.AdditionalProperties{Properties: []string{excerpt(name)}} }), true
	}
	return e.apply(r.additional, v, nil) && valid, true
}

// allowsName applies propertyNames to a member, and notes a spelling of its name that is listed and forbidden.
func (e *evaluation) allowsName(r *rule, member value) bool {
	allows := func(name string) bool { return e.try(r, value{{typ: stringType, text: name, size: 1}}, nil) }
	e.naming, e.alike = true, e.alike[:0]
	allowed := allows(member[0].name)
	e.naming = false
	if i := slices.IndexFunc(e.alike, func(other string) bool { return allowed && !allows(other) }); i >= 0 {
		e.respell(member, e.alike[i])
	}
	return allowed
}

// twinsMatchAlike stops the job at a member that escapes a pattern which its
// twin matches, with nothing else to constrain it.
func (e *evaluation) twinsMatchAlike(r *rule, v value) bool {
	if r.patterned == nil || r.additional != nil {
		return true
	}
	matched := map[string]bool{}
	var unmatched []value
	for _, member := range v.children() {
		switch name := member[0].name; {
		case !member[0].twin || !e.spend(10+len(name)):
		case slices.ContainsFunc(r.patterned, func(p patternRule) bool { return e.match(p.pattern, name) }):
			matched[fold(name)] = true
		case !member[0].named:
			unmatched = append(unmatched, member)
		}
	}
	for _, member := range unmatched {
		if matched[fold(member[0].name)] {
			return e.stop(e.refuseTwin(e.doc.indexOf(member)))
		}
	}
	return true
}
