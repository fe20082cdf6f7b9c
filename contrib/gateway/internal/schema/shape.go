package schema

import (
	"slices"
	"strings"
)

// A shape holds the measures of a schema that the compiler's work grows with.
type shape struct {
	uniqueEnums bool // it may be of a draft whose metaschema compares an enum's values
	subschemas  int

	// weight is mostly the sum, over the subschemas, of the lengths of their
	// addresses. The compiler builds, compares and follows those many times.
	weight int64
}

const levelWeight = 16

func shapeOf(source string, v value) shape {
	s := shape{uniqueEnums: strings.Contains(source, "draft-0")}
	s.measure(v, "", 0)

	// For each target that is not where a draft keeps subschemas, the compiler
	// copies its tables, and checks again all that lies below.
	targets, levels, ids := map[string]bool{}, 0, 0
	for _, n := range v {
		switch {
		case n.typ != stringType:
		case n.name == "$id" || n.name == "id" || n.name == "$anchor" || n.name == "$dynamicAnchor":
			ids++
		case (n.name == "$ref" || n.name == "$dynamicRef" || n.name == "$recursiveRef") && !targets[n.text]:
			_, fragment, _ := strings.Cut(n.text, "#")
			targets[n.text] = true
			levels += strings.Count(fragment, "/") + strings.Count(fragment, "%2")
		}
	}
	s.weight += int64(levels) * int64(s.subschemas+8*ids) / 8
	return s
}

func (s *shape) measure(v value, parent string, address int) {
	switch v[0].typ {
	case objectType, booleanType:
		s.subschemas++
		s.weight += int64(address)
	default:
		s.weight += int64(address / 4) // for the error that it may cause
	}
	if isPlainList(v, parent) {
		return
	}
	containers := 0
	for _, child := range v.children() {
		if child[0].name == "$id" || child[0].name == "id" {
			address += len(child[0].text)
		}
		if child[0].typ == arrayType || child[0].typ == objectType {
			containers++
		}
	}
	if v[0].typ == arrayType && s.mayBeCompared(v[0].name) {
		s.weight += 4 * int64(containers) * int64(len(v))
	}
	for _, child := range v.children() {
		s.measure(child, v[0].name, address+levelWeight+len(child[0].name))
	}
}

// isPlainList reports whether v lists strings and numbers that the compiler only copies.
func isPlainList(v value, parent string) bool {
	return v[0].typ == arrayType && (v[0].name == "enum" || v[0].name == "examples") &&
		parent != "dependencies" && parent != "dependentRequired" &&
		!slices.ContainsFunc(v[1:], func(n node) bool { return n.typ != stringType && n.typ != numberType })
}

// mayBeCompared reports whether a metaschema may want the items of a list to be
// unique. The library's hash collides for containers, which it then compares in pairs.
func (s *shape) mayBeCompared(keyword string) bool {
	switch keyword {
	case "", "allOf", "anyOf", "oneOf", "prefixItems", "items", "examples", "default", "const":
		return false
	case "enum":
		return s.uniqueEnums
	}
	return true
}
