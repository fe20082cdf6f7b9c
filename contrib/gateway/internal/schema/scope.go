package schema

import (
	"net/url"
	"strconv"
	"strings"
)

// A resource is a document, or a part of one that has its own $id. The library
// does not export its own, which $dynamicRef and $recursiveRef need.
type resource struct {
	locations map[string]string // of its dynamic anchors, by name
	anchors   map[string]*rule
}

// recursiveAnchor is the name under which $recursiveAnchor counts as a dynamic one.
const recursiveAnchor = "$recursive"

func (b *builder) addResource(location string) *resource {
	r := &resource{locations: map[string]string{}, anchors: map[string]*rule{}}
	b.resources[location] = r
	return r
}

// findResources notes the resources and the dynamic anchors in a part of the schema.
func (b *builder) findResources(part any, location string, in *resource) {
	object, _ := part.(map[string]any)
	if id, _ := object["$id"].(string); in == nil || (id != "" && id[0] != '#') {
		in = b.addResource(location)
		if object["$recursiveAnchor"] == true {
			in.locations[recursiveAnchor] = location
		}
	}
	if name, ok := object["$dynamicAnchor"].(string); ok {
		in.locations[name] = location
	}
	for keyword, child := range object {
		switch keyword {
		case "properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions":
			named, _ := child.(map[string]any)
			for name, sub := range named {
				b.findResources(sub, below(below(location, keyword), name), in)
			}
		case "const", "enum", "default", "examples":
		default:
			b.findResources(child, below(location, keyword), in)
		}
	}
	list, _ := part.([]any)
	for i, sub := range list {
		if _, ok := sub.(map[string]any); ok {
			b.findResources(sub, below(location, strconv.Itoa(i)), in)
		}
	}
}

func below(location, name string) string {
	return location + "/" + url.PathEscape(pointerEscaper.Replace(name))
}

// resourceAt returns the innermost resource around a location.
func (b *builder) resourceAt(location string) *resource {
	for b.resources[location] == nil && !strings.HasSuffix(location, "#") {
		location = location[:strings.LastIndexByte(location, '/')]
	}
	if r := b.resources[location]; r != nil {
		return r
	}
	// It is a metaschema, which has an anchor at its root or none.
	r := b.addResource(location)
	switch root, err := b.compiler.Compile(location); {
	case err != nil:
	case root.RecursiveAnchor:
		r.anchors[recursiveAnchor] = b.rule(root)
	case root.DynamicAnchor != "":
		r.anchors[root.DynamicAnchor] = b.rule(root)
	}
	return r
}

func (b *builder) bindAnchors() {
	for _, r := range b.resources {
		for name, location := range r.locations {
			// What only looks like an anchor, in another draft or under an unknown keyword, may not compile.
			if s, err := b.compiler.Compile(location); err == nil && (s.DynamicAnchor == name || s.RecursiveAnchor) {
				r.anchors[name] = b.rule(s)
			}
		}
	}
}

// A scope lists the resources with dynamic anchors that an evaluation is
// inside, each once. Equal lists are one scope, so that results can be reused.
type scope struct {
	resource *resource
	outer    *scope
}

func (e *evaluation) enter(r *resource) {
	for s := e.scope; s != nil && e.spend(1); s = s.outer {
		if s.resource == r {
			return
		}
	}
	key := scope{r, e.scope}
	if e.scopes[key] == nil && e.spend(100) {
		if e.scopes == nil {
			e.scopes = map[scope]*scope{}
		}
		e.scopes[key] = &scope{r, e.scope}
	}
	e.scope = e.scopes[key]
}

// resolve returns the outermost anchor of a name, or else target.
func (e *evaluation) resolve(anchor string, target *rule) *rule {
	for s := e.scope; anchor != "" && s != nil && e.spend(1+len(anchor)/64); s = s.outer {
		if r := s.resource.anchors[anchor]; r != nil {
			target = r
		}
	}
	return target
}
