package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	violation "github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	locale "golang.org/x/text/message"
)

const schemaURL = "stream:///schema.json"

// noLoader replaces the library's default, which would read the server's files.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema may refer only to its own parts")
}

func compileSchema(source string) (*jsonschema.Schema, error) {
	doc, err := parseDocument([]byte(source))
	if err != nil {
		return nil, err
	}
	c := jsonschema.NewCompiler()
	c.UseLoader(noLoader{})
	c.AssertFormat()
	if err := c.AddResource(schemaURL, doc); err != nil {
		return nil, err
	}
	return c.Compile(schemaURL)
}

// validate checks a value, which is JSON, against the stream's schema.
func (s *openStream) validate(value []byte) error {
	if s.schema == nil {
		return nil
	}
	schema, err := s.schema()
	if err != nil {
		return internal.because("the stream's stored schema does not compile: %v", err)
	}
	doc, err := parseDocument(value)
	if err != nil {
		return err
	}
	var broken *jsonschema.ValidationError
	if err := schema.Validate(doc); !errors.As(err, &broken) {
		return err
	}

	faults := faultsOf(broken, nil)
	slices.SortStableFunc(faults, func(a, b fault) int { return cmp.Compare(a.field, b.field) })
	var causes []string
	for _, f := range faults[:min(len(faults), 5)] {
		causes = append(causes, fmt.Sprintf("%s: %.200s", cmp.Or(f.field, "the value"), f.cause.LocalizedString(english)))
	}
	p := invalidEvent.because("the value breaks the stream's schema: %s", strings.Join(causes, "; "))
	p.Field = faults[0].field
	return p
}

var english = locale.NewPrinter(language.English)

type fault struct {
	field string
	cause jsonschema.ErrorKind
}

// faultsOf appends the innermost causes of e.
func faultsOf(e *jsonschema.ValidationError, faults []fault) []fault {
	for _, cause := range e.Causes {
		faults = faultsOf(cause, faults)
	}
	if len(e.Causes) > 0 {
		return faults
	}
	field := pointer(e.InstanceLocation)
	switch k := e.ErrorKind.(type) {
	case *violation.Required:
		field += pointer(k.Missing[:1])
	case *violation.AdditionalProperties:
		field += pointer([]string{slices.Min(k.Properties)})
	}
	return append(faults, fault{field, e.ErrorKind})
}

// parseDocument reads a schema, or a value for one to judge.
func parseDocument(text []byte) (any, error) {
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	for n := range nodes(text) {
		if p := unfitForSchema(n); p != nil {
			p.Field = pointer(n.path)
			return nil, p
		}
	}
	return doc, nil
}

func unfitForSchema(n node) *problem {
	// The library sees only the last of them, but all would be stored.
	if n.repeated {
		return invalidEvent.because("the field %.200s is given twice", pointer(n.path))
	}
	// It compares exactly, so it would spend time and memory on every digit of 1e999999.
	number, _ := n.token.(json.Number)
	_, exponent, _ := strings.Cut(strings.ToLower(string(number)), "e")
	if len(number) > 1000 || len(strings.TrimLeft(exponent, "+-0")) > 3 {
		return invalidEvent.because("the number %.40s has over 1,000 digits, too many for a schema", number)
	}
	return nil
}
