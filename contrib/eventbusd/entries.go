package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// An entry is one token or webhook in a YAML file that maps names to fields.
//
// Its methods keep the first mistake in err, so that a caller reads every field and checks once.
// These files hold secrets, so a mistake gives the line and does not quote what may be one.
type entry struct {
	path, kind, name string
	line             int
	fields           map[string]yaml.Node
	err              error
}

// readEntries returns a file's entries in their order. The kind is what messages call one.
func readEntries(path, kind string, known ...string) ([]*entry, error) {
	root, err := readYAML(path)
	switch {
	case err != nil:
		return nil, err
	case root == nil: // as it is for a moment while an editor saves it
		return nil, fmt.Errorf("%s is empty; to have no %ss, write {}", path, kind)
	case root.Kind != yaml.MappingNode:
		return nil, fmt.Errorf("%s:%d: want each %s's name and a colon, with its fields indented below", path, root.Line, kind)
	}
	var entries []*entry
	lines := map[string]int{}
	for pair := range slices.Chunk(root.Content, 2) {
		e := &entry{path: path, kind: kind, name: pair[0].Value, line: pair[0].Line}
		if resolve(pair[1]).Kind != yaml.MappingNode || strings.TrimSpace(e.name) == "" {
			return nil, fmt.Errorf("%s:%d: want a %s's name and a colon, with its fields indented below: %s", path, e.line, kind, strings.Join(known, ", "))
		}
		if first, repeated := lines[e.name]; repeated {
			e.fail(e.line, "line %d has that name too", first)
		}
		lines[e.name] = e.line
		if e.decode(pair[1], known); e.err != nil {
			return nil, e.err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// readYAML returns nil for a file that holds only comments or nothing.
func readYAML(path string) (root *yaml.Node, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(content)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil && strings.Contains(err.Error(), "unknown anchor"): // which would quote the value
			return nil, fmt.Errorf("%s: a value that begins with * needs quotes", path)
		case err != nil:
			return nil, fmt.Errorf("%s: %w (indent with spaces, not tabs or no-break ones; quote values that begin with punctuation; leave out any ```; save as UTF-8)", path, err)
		case isNull(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("%s:%d: a second document begins; remove the ---", path, document.Line)
		default:
			root = document.Content[0]
		}
	}
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func (e *entry) decode(fields *yaml.Node, known []string) {
	err := fields.Decode(&e.fields)
	if mistakes, ok := errors.AsType[*yaml.TypeError](err); ok {
		e.fail(e.line, "%s", mistakes.Errors[0])
	} else if err != nil {
		e.fail(e.line, "its fields must be names with values")
	}
	for _, name := range slices.Sorted(maps.Keys(e.fields)) {
		switch value := e.fields[name]; {
		case slices.Contains(known, name):
		case isNull(&value): // The name may be a secret that has run into its field's name, or the rest of one.
			e.fail(value.Line, "want a field's name, a colon, a space and a value, in quotes if it has a comma")
		default:
			e.fail(value.Line, "unknown field %q; the fields are %s", name, strings.Join(known, ", "))
		}
	}
}

func (e *entry) fail(line int, format string, args ...any) {
	if e.err == nil {
		e.err = fmt.Errorf("%s:%d: %s %q: %s", e.path, line, e.kind, e.name, fmt.Sprintf(format, args...))
	}
}

func (e *entry) has(field string) bool {
	_, given := e.fields[field]
	return given
}

func (e *entry) require(fields ...string) {
	for _, field := range fields {
		if !e.has(field) {
			e.fail(e.line, "%s is missing", field)
		}
	}
}

// one hands a field's value to set, as it was typed, if the field is there.
func (e *entry) one(field string, set func(value string) error) {
	if value, given := e.fields[field]; given {
		e.scalar(field, resolve(&value), set)
	}
}

// each is like one, for a field that is a list or a single value.
func (e *entry) each(field string, add func(value string) error) {
	value, given := e.fields[field]
	switch list := resolve(&value); {
	case !given:
	case list.Kind == yaml.ScalarNode && strings.Contains(list.Value, ","):
		e.fail(list.Line, "%s: write a list in brackets, as [one, two]", field)
	case list.Kind != yaml.SequenceNode:
		e.scalar(field, list, add)
	case len(list.Content) == 0:
		e.fail(list.Line, "%s is empty", field)
	default:
		for _, item := range list.Content {
			e.scalar(field, resolve(item), add)
		}
	}
}

func (e *entry) scalar(field string, n *yaml.Node, set func(value string) error) {
	switch {
	case n.Kind != yaml.ScalarNode:
		e.fail(n.Line, "%s: want a single value, in quotes if it has punctuation", field)
	case isNull(n) || strings.TrimSpace(n.Value) == "":
		e.fail(n.Line, "%s is empty, or needs quotes", field)
	case strings.Contains(n.Value, "${"):
		e.fail(n.Line, "%s: variables such as ${NAME} are not expanded", field)
	case strings.IndexAny(n.Value, "“”‘’„") == 0:
		e.fail(n.Line, `%s: use straight quotes (")`, field)
	default:
		if err := set(n.Value); err != nil {
			e.fail(n.Line, "%s: %v", field, err)
		}
	}
}

// secret hands set the field secret, or the text of the file that secret_file names.
func (e *entry) secret(set func(secret string) error) {
	if e.has("secret") == e.has("secret_file") {
		e.fail(e.line, "give either secret or secret_file")
	}
	e.one("secret", func(secret string) error { return set(strings.TrimSpace(secret)) })
	e.one("secret_file", func(path string) error {
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(e.path), path)
		}
		secret, err := readSecret(path)
		if failure, ok := errors.AsType[*os.PathError](err); ok { // The path may be a secret in the wrong field.
			return fmt.Errorf("%w (a relative path starts at %s)", failure.Err, filepath.Dir(e.path))
		}
		return set(secret)
	})
}

// readSecret returns a file's text, without what editors put around it.
func readSecret(path string) (string, error) {
	content, err := os.ReadFile(path)
	return strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF")), err
}
