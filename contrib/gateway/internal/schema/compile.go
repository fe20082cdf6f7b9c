package schema

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Limits on a new schema. The library's compiler cannot be stopped, so these
// bound what it is given.
const (
	maxSchemaDepth = 128
	maxSubschemas  = 5000
	maxWeight      = 1 << 20
	maxCompiled    = 16 << 20 // estimated bytes
)

const schemaURL = "stream:///schema.json"

// A Schema is compiled, and safe for concurrent use.
type Schema struct {
	root  *rule
	bytes int // an estimate of its memory
}

// noLoader replaces the library's default, which would read the server's files.
type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema may refer only to its own parts")
}

// Accept checks a new schema.
func (j *Job) Accept(source string) error {
	_, err := j.compile(source, false)
	return err
}

func (j *Job) compile(source string, stored bool) (*Schema, error) {
	if !json.Valid([]byte(source)) {
		return nil, refuse("it is not JSON")
	}
	depthLimit := maxSchemaDepth
	if stored {
		depthLimit = len(source)
	}
	v, err := parse(source, depthLimit)
	if err != nil {
		return nil, err
	}
	s := shapeOf(source, v)
	switch {
	case stored:
	case s.subschemas > maxSubschemas:
		return nil, refuse("it has %d objects and booleans, and the limit is %d", s.subschemas, maxSubschemas)
	case s.weight > maxWeight:
		return nil, refuse("its parts are too many for their depth and references: they weigh %d, and the limit is %d", s.weight, maxWeight)
	}
	if !j.takeTurn() || !j.spend(len(source)) {
		return nil, j.err
	}

	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(source))
	if err != nil {
		return nil, err
	}
	b := newBuilder(j, stored)
	b.bytes = 32*len(source) + 2*int(min(s.weight, maxCached))
	root, err := b.build(doc)
	switch {
	case j.err != nil:
		return nil, j.err
	case err != nil:
		return nil, refuse("%s", describe(err))
	}
	return &Schema{root, b.bytes}, nil
}

// describe is short where the library's text lists every fault.
func describe(err error) string {
	var invalid *jsonschema.SchemaValidationError
	var faults *jsonschema.ValidationError
	if !errors.As(err, &invalid) || !errors.As(invalid.Err, &faults) {
		return fmt.Sprintf("%.500s", err.Error())
	}
	return "it breaks its metaschema: " + strings.Join(appendCauses(nil, faults), "; ")
}

func appendCauses(causes []string, e *jsonschema.ValidationError) []string {
	if len(e.Causes) == 0 {
		field := ""
		for _, name := range e.InstanceLocation {
			field += Step(name)
		}
		return append(causes, fmt.Sprintf("%.200s: %.200s", cmp.Or(field, "the schema"), e.ErrorKind.LocalizedString(english)))
	}
	for _, cause := range e.Causes {
		if len(causes) < maxReports {
			causes = appendCauses(causes, cause)
		}
	}
	return causes
}

// A builder turns the library's compiled schemas into rules.
type builder struct {
	job      *Job
	stored   bool
	compiler *jsonschema.Compiler
	bytes    int

	rules     map[*jsonschema.Schema]*rule
	patterns  map[string]*pattern
	resources map[string]*resource // by location
}

func newBuilder(j *Job, stored bool) *builder {
	b := &builder{
		job: j, stored: stored, compiler: jsonschema.NewCompiler(),
		rules: map[*jsonschema.Schema]*rule{}, patterns: map[string]*pattern{}, resources: map[string]*resource{},
	}
	b.compiler.UseLoader(noLoader{})
	b.compiler.UseRegexpEngine(b.pattern)
	b.compiler.AssertFormat()
	return b
}

func (b *builder) build(doc any) (*rule, error) {
	if err := b.compiler.AddResource(schemaURL, doc); err != nil {
		return nil, err
	}
	compiled, err := b.compiler.Compile(schemaURL)
	if err != nil {
		return nil, err
	}
	b.findResources(doc, schemaURL+"#", nil)
	root := b.rule(compiled)
	b.bindAnchors()
	return root, nil
}

func (b *builder) pattern(source string) (jsonschema.Regexp, error) {
	if p := b.patterns[source]; p != nil {
		return p, nil
	}
	j := b.job
	if b.stored {
		j = &Job{ctx: j.ctx, hasTurn: true, nextCheck: math.MaxInt, patternTime: math.MinInt64} // with no limits
	}
	p, err := j.parsePattern(source)
	if err != nil {
		b.job.stop(cmp.Or(j.err, error(refuse("the pattern %.100q: %.300s", source, err.Error()))))
		return nil, err
	}
	if b.bytes += p.bytes; b.bytes > maxCompiled && !b.stored {
		b.job.stop(refuse("with its patterns it takes more than the limit of %d MiB of memory", maxCompiled>>20))
		return nil, b.job.err
	}
	b.patterns[source] = p
	return p, p.compile()
}

// keyOf returns the key and the size of a value in a schema.
func keyOf(constant any) (key string, size int) {
	text, err := json.Marshal(constant)
	if err != nil {
		panic(fmt.Sprintf("schema: encoding what was decoded: %v", err))
	}
	v, _ := parse(string(text), len(text)) // the whole schema has passed
	return string(v.appendKey(nil)), len(v)
}
