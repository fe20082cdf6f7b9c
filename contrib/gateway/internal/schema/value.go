package schema

import (
	"encoding/json"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on a document.
const (
	maxDepth    = 1000
	maxValues   = 500_000 // more than fit in an event of the default size
	maxDigits   = 1000
	maxExponent = 999
)

type jsonType uint8

const (
	nullType jsonType = iota
	booleanType
	numberType
	stringType
	arrayType
	objectType
)

func (t jsonType) String() string {
	return [...]string{"null", "boolean", "number", "string", "array", "object"}[t]
}

// A value is its own node, followed by those of all that it contains, in the
// order of the text. That takes a fraction of the memory of maps and slices.
type value []node

type node struct {
	name  string // if it is a member of an object
	text  string // a string's content, or another scalar as it is written
	size  int32  // of its value, in nodes
	typ   jsonType
	twin  bool // another member's name differs from its own only by case
	named bool // a schema that was applied to its object has its exact name
}

// children yields the items of an array or the members of an object.
func (v value) children() iter.Seq2[int, value] {
	return func(yield func(int, value) bool) {
		for i, rest := 0, v[1:]; len(rest) > 0; i++ {
			size := rest[0].size
			if !yield(i, rest[:size]) {
				return
			}
			rest = rest[size:]
		}
	}
}

func (v value) count() (n int) {
	for range v.children() {
		n++
	}
	return n
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Step returns the part of a JSON Pointer that selects a member or an item.
func Step(name string) string { return "/" + pointerEscaper.Replace(name) }

const maxPointer = 2048

// pointerTo returns the JSON Pointer of the node at an index, or that of a
// value around it if its own is very long.
func (v value) pointerTo(index int) string {
	var b strings.Builder
	for at := 0; at < index; {
		parent, i := at, 0
		for at++; at+int(v[at].size) <= index; i++ {
			at += int(v[at].size)
		}
		if b.Len()+len(v[at].name) > maxPointer {
			break
		}
		if v[parent].typ == objectType {
			b.WriteString(Step(v[at].name))
		} else {
			b.WriteString(Step(strconv.Itoa(i)))
		}
	}
	return b.String()
}

// indexOf returns where a part of v starts. All parts share the end of v's array.
func (v value) indexOf(part value) int { return cap(v) - cap(part) }

// parse reads a document, which must be valid JSON. It refuses what is over a
// limit, and a repeated name, of which readers take the first, the last or both.
func parse(doc string, depthLimit int) (value, error) {
	p := parser{rest: doc, depthLimit: depthLimit}
	p.nodes = make(value, 0, min(maxValues, len(doc)/2, strings.Count(doc, ",")+strings.Count(doc, "[")+strings.Count(doc, "{"))+1)
	if !p.value("", 0) {
		return nil, p.refusal
	}
	return p.nodes, nil
}

type parser struct {
	rest       string
	nodes      value
	depthLimit int
	refusal    *Refusal
	members    []foldedName // scratch
}

type foldedName struct {
	folded string
	at     int
}

// peek skips white space and separators, and returns the next byte.
func (p *parser) peek() byte {
	for {
		switch c := p.rest[0]; c {
		case ' ', '\t', '\r', '\n', ',', ':':
			p.rest = p.rest[1:]
		default:
			return c
		}
	}
}

func (p *parser) value(name string, depth int) bool {
	at := len(p.nodes)
	if at == maxValues {
		return p.refuse(0, refuse("there are more values than a schema's limit of %d", maxValues))
	}
	// Until its end is known, a value holds all that follows.
	p.nodes = append(p.nodes, node{name: name, size: 1 << 30})
	switch n := &p.nodes[at]; p.peek() {
	case '{', '[':
		if !p.container(at, depth+1) {
			return false
		}
	case '"':
		n.typ, n.text = stringType, p.string()
	case 'n':
		n.typ, n.text = nullType, p.literal()
	case 't', 'f':
		n.typ, n.text = booleanType, p.literal()
	default:
		if n.typ, n.text = numberType, p.literal(); !withinLimits(n.text) {
			return p.refuse(at, refuse("the number %.40s is over a schema's limit of 1,000 digits, or of %d for an exponent", n.text, maxExponent))
		}
	}
	p.nodes[at].size = int32(len(p.nodes) - at)
	return true
}

func (p *parser) refuse(at int, r *Refusal) bool {
	p.refusal = r.at(p.nodes.pointerTo(at))
	return false
}

func (p *parser) container(at, depth int) bool {
	if depth > p.depthLimit {
		return p.refuse(at, refuse("objects and arrays are nested deeper than the limit of %d", p.depthLimit))
	}
	isObject := p.rest[0] == '{'
	if p.nodes[at].typ = arrayType; isObject {
		p.nodes[at].typ = objectType
	}
	for p.rest = p.rest[1:]; p.peek() != '}' && p.peek() != ']'; {
		name := ""
		if isObject {
			name = p.string()
		}
		if !p.value(name, depth) {
			return false
		}
	}
	p.rest = p.rest[1:]
	return !isObject || p.compareNames(p.nodes[at:])
}

// compareNames marks an object's twins, and refuses a repeated name.
func (p *parser) compareNames(object value) bool {
	p.members = slices.Grow(p.members[:0], object.count())
	for _, m := range object.children() {
		p.members = append(p.members, foldedName{fold(m[0].name), p.nodes.indexOf(m)})
	}
	slices.SortFunc(p.members, func(a, b foldedName) int {
		if order := strings.Compare(a.folded, b.folded); order != 0 {
			return order
		}
		return strings.Compare(p.nodes[a.at].name, p.nodes[b.at].name)
	})
	for i := 1; i < len(p.members); i++ {
		a, b := p.members[i-1], p.members[i]
		if p.nodes[a.at].name == p.nodes[b.at].name {
			return p.refuse(b.at, refuse("the field %.200s is given twice", p.nodes.pointerTo(b.at)))
		}
		if a.folded == b.folded {
			p.nodes[a.at].twin, p.nodes[b.at].twin = true, true
		}
	}
	return true
}

func (p *parser) literal() string {
	end := 0
	for end < len(p.rest) && p.rest[end] > ' ' && p.rest[end] != ',' && p.rest[end] != ']' && p.rest[end] != '}' {
		end++
	}
	text := p.rest[:end]
	p.rest = p.rest[end:]
	return text
}

func (p *parser) string() string {
	end, escaped := 1, false
	for ; p.rest[end] != '"'; end++ {
		if p.rest[end] == '\\' {
			end, escaped = end+1, true
		}
	}
	quoted := p.rest[:end+1]
	if p.rest = p.rest[end+1:]; !escaped {
		return quoted[1:end]
	}
	var s string
	_ = json.Unmarshal([]byte(quoted), &s) // it is valid
	return s
}

// fold returns one string for all the names that encoding/json takes for the same.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		// SimpleFold goes round the cases of a letter, and steps down only to the least.
		for r >= utf8.RuneSelf {
			previous := r
			if r = unicode.SimpleFold(r); r <= previous {
				break
			}
		}
		if r < utf8.RuneSelf {
			return unicode.ToLower(r)
		}
		return r
	}, name)
}

// appendKey appends bytes that are the same for two values if and only if
// JSON Schema calls them equal.
func (v value) appendKey(key []byte) []byte {
	key = append(key, byte(v[0].typ))
	switch v[0].typ {
	case numberType:
		d := parseDecimal(v[0].text)
		key = strconv.AppendInt(append(append(key, byte(d.sign)), d.digits+"e"...), int64(d.exponent), 10)
	case arrayType:
		for _, item := range v.children() {
			key = item.appendKey(key)
		}
	case objectType:
		var members []value
		for _, member := range v.children() {
			members = append(members, member)
		}
		slices.SortFunc(members, func(a, b value) int { return strings.Compare(a[0].name, b[0].name) })
		for _, member := range members {
			key = member.appendKey(append(append(key, member[0].name...), endOfKey))
		}
		key = append(key, endOfObject)
	default:
		key = append(key, v[0].text...)
	}
	return append(key, endOfKey)
}

// Bytes that UTF-8 never has.
const endOfKey, endOfObject = 0xFF, 0xFE
