package schema

import (
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

const (
	applySteps = 4      // for applying one rule to one value
	maxApplied = 10_000 // rules within one another

	memoSteps = 256 // what a result must have cost to be kept
	maxMemo   = 1 << 15
)

// An evaluation applies a schema to a document once. When its job has stopped,
// its results mean nothing.
type evaluation struct {
	*Job
	doc value

	faults    []fault
	quiet     bool           // only the verdict is wanted, so the first fault settles it
	spellings map[int]string // the schema's, for members whose names differ from them by case
	naming    bool           // the value is a member's name, under propertyNames
	alike     []string       // the constants that differ from that name by case

	depth     int
	following []visit // the references that are being followed
	memo      map[visit]result
	scope     *scope
	scopes    map[scope]*scope
	key       []byte // scratch
}

type visit struct {
	rule   *rule
	node   *node
	scope  *scope
	marked bool // its marks are wanted
}

type result struct {
	valid bool
	marks marks
}

// marks says which children of a value have been evaluated. It is nil unless
// an unevaluatedItems or unevaluatedProperties will ask.
type marks []bool

func (m marks) set(i int) {
	if m != nil {
		m[i] = true
	}
}

func (e *evaluation) newMarks(v value) marks {
	n := v.count()
	if !e.spend(2 + n) {
		return nil
	}
	return make(marks, n)
}

func (m marks) add(other marks) {
	for i, marked := range other {
		if marked {
			m.set(i)
		}
	}
}

// fail notes a fault, and returns false.
func (e *evaluation) fail(v value, cause jsonschema.ErrorKind) bool {
	return e.failAt(v, "", cause)
}

func (e *evaluation) failAt(v value, missing string, cause jsonschema.ErrorKind) bool {
	if e.spend(3) && e.wantsFaults() {
		e.faults = append(e.faults, fault{e.doc.indexOf(v), missing, cause})
	}
	return false
}

func (e *evaluation) wantsFaults() bool {
	return !e.quiet && len(e.faults) < maxFaults && e.err == nil
}

// settled reports whether going on could add nothing to a verdict.
func (e *evaluation) settled(valid bool) bool { return e.err != nil || (!valid && !e.wantsFaults()) }

// try applies a rule whose failure need not be a fault.
func (e *evaluation) try(r *rule, v value, m marks) bool {
	quiet := e.quiet
	e.quiet = true
	valid := e.apply(r, v, m)
	e.quiet = quiet
	return valid
}

// apply reports whether v is valid under r, and if so adds to m what r evaluated.
func (e *evaluation) apply(r *rule, v value, m marks) bool {
	switch {
	case !e.spend(applySteps):
		return false
	case r.Bool != nil:
		return *r.Bool || e.fail(v, &kind.FalseSchema{})
	case e.depth == lightDepth && !e.takeTurn():
		return false
	case e.depth == maxApplied:
		return e.stop(refuse("checking goes through more than the limit of %d subschemas within one another", maxApplied))
	case !e.general(r, v):
		return false
	}
	var unevaluated *rule
	switch v[0].typ {
	case arrayType:
		unevaluated = r.unevaluatedItems
	case objectType:
		unevaluated = r.unevaluatedProperties
	}
	var own marks
	if m != nil || unevaluated != nil {
		own = e.newMarks(v)
	}
	outer := e.scope
	if len(r.resource.anchors) > 0 {
		e.enter(r.resource)
	}
	e.depth++
	valid := e.byType(r, v, own)
	valid = !e.settled(valid) && e.inPlace(r, v, own) && valid
	if valid && unevaluated != nil {
		valid = e.remaining(unevaluated, v, own)
	}
	e.depth, e.scope = e.depth-1, outer
	if valid {
		m.add(own)
	}
	return valid
}

func (e *evaluation) remaining(r *rule, v value, m marks) bool {
	valid := true
	for i, child := range v.children() {
		if e.settled(valid) {
			return false
		}
		valid = (m[i] || e.apply(r, child, nil)) && valid
		m[i] = true
	}
	return valid
}

// inPlace applies the keywords that put other rules to the same value.
func (e *evaluation) inPlace(r *rule, v value, m marks) bool {
	valid := true
	for _, ref := range r.refs {
		if valid = e.follow(e.resolve(ref.anchor, ref.target), v, m) && valid; e.settled(valid) {
			return false
		}
	}
	if r.not != nil && e.try(r.not, v, nil) {
		valid = e.fail(v, &kind.Not{})
	}
	if r.allOf != nil {
		valid = !e.settled(valid) && e.all(r.allOf, v, m) && valid
	}
	if r.anyOf != nil {
		valid = !e.settled(valid) && e.anyOf(r.anyOf, v, m) && valid
	}
	if r.oneOf != nil {
		valid = !e.settled(valid) && e.oneOf(r.oneOf, v, m) && valid
	}
	if r.when == nil || e.settled(valid) {
		return valid
	}
	branch := r.orElse
	if e.try(r.when, v, m) {
		branch = r.then
	}
	return (branch == nil || e.apply(branch, v, m)) && valid
}

func (e *evaluation) all(rules []*rule, v value, m marks) bool {
	valid := true
	for _, r := range rules {
		if valid = e.apply(r, v, m) && valid; e.settled(valid) {
			return false
		}
	}
	return valid
}

func (e *evaluation) anyOf(rules []*rule, v value, m marks) bool {
	valid := false
	for _, r := range rules {
		if valid = e.try(r, v, m) || valid; valid && m == nil {
			break
		}
	}
	return valid || e.noneMatched(rules, v, &kind.AnyOf{})
}

func (e *evaluation) oneOf(rules []*rule, v value, m marks) bool {
	matched := -1
	for i, r := range rules {
		switch {
		case !e.try(r, v, m):
		case matched >= 0:
			return e.fail(v, &kind.OneOf{Subschemas: []int{matched, i}})
		default:
			matched = i
		}
	}
	return matched >= 0 || e.noneMatched(rules, v, &kind.OneOf{})
}

// noneMatched notes the faults of every alternative, and returns false.
func (e *evaluation) noneMatched(rules []*rule, v value, cause jsonschema.ErrorKind) bool {
	before := len(e.faults)
	if e.wantsFaults() {
		e.all(rules, v, nil)
	}
	return len(e.faults) == before && e.fail(v, cause)
}

// follow applies the target of a reference. Only references can bring a rule to
// a value twice, so keeping their results is what avoids exponential work.
func (e *evaluation) follow(r *rule, v value, m marks) bool {
	this := visit{r, &v[0], e.scope, m != nil}
	if known, ok := e.memo[this]; ok && (known.valid || !e.wantsFaults()) {
		m.add(known.marks)
		return e.spend(applySteps+len(known.marks)/8) && known.valid
	}
	for i := len(e.following) - 1; i >= 0 && e.following[i].node == this.node && e.spend(1); i-- {
		if e.following[i].rule == r {
			return e.fail(v, because("the schema's references form a cycle"))
		}
	}
	var own marks
	if m != nil {
		own = e.newMarks(v)
	}
	start := e.steps
	e.following = append(e.following, this)
	valid := e.spend(2) && e.apply(r, v, own)
	e.following = e.following[:len(e.following)-1]
	if e.steps-start >= memoSteps && e.spend(20+2*len(own)) {
		if e.memo == nil || len(e.memo) == maxMemo {
			e.memo = map[visit]result{}
		}
		e.memo[this] = result{valid, own}
	}
	m.add(own)
	return valid
}
