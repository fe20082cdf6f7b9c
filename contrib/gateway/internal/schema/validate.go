package schema

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

const (
	maxFaults  = 32 // at which an evaluation stops looking for more
	maxReports = 5
)

type fault struct {
	at      int    // the index of a node
	missing string // the step to a member that it lacks
	cause   jsonschema.ErrorKind
}

// Validate checks a document, which must be valid JSON.
//
// encoding/json gives a struct's field the member "Cents" as readily as "cents".
// So if a member's name differs only by case from one in the schema, the
// document must be valid under the schema's spelling too.
func (j *Job) Validate(s *Schema, doc []byte) error {
	// Parsing is quick, but the nodes of a short document can take 20 times its size.
	if !j.spend(min(len(doc), lightSteps) + len(doc)/2) {
		return j.err
	}
	v, err := parse(string(doc), maxDepth)
	if err != nil {
		return err
	}
	written := map[int]string{} // the names that have been respelled, by node
	for {
		e := evaluation{Job: j, doc: v}
		if valid := e.apply(s.root, v, nil); !valid || j.err != nil {
			return e.refusal(written)
		}
		before := len(written)
		for _, at := range slices.Sorted(maps.Keys(e.spellings)) {
			switch n := &v[at]; {
			case n.named:
			case n.twin:
				return e.refuseTwin(at)
			default:
				written[at], n.name, n.named = n.name, e.spellings[at], true
			}
		}
		if len(written) == before {
			return nil
		}
	}
}

func (e *evaluation) refuseTwin(at int) *Refusal {
	field := e.doc.pointerTo(at)
	return refuse("the field %.200s is given twice, in names that differ only by case, which a Go reader takes for one", field).at(field)
}

var english = message.NewPrinter(language.English)

// refusal describes the first faults, in the order of their fields.
func (e *evaluation) refusal(written map[int]string) error {
	if len(e.faults) == 0 {
		return e.err
	}
	for at, name := range written {
		e.doc[at].name = name
	}
	type report struct {
		field string
		cause jsonschema.ErrorKind
	}
	reports := make([]report, len(e.faults))
	for i, f := range e.faults {
		reports[i] = report{e.doc.pointerTo(f.at) + f.missing, f.cause}
	}
	slices.SortStableFunc(reports, func(a, b report) int { return cmp.Compare(a.field, b.field) })
	var causes []string
	for _, r := range reports[:min(len(reports), maxReports)] {
		causes = append(causes, fmt.Sprintf("%.200s: %.200s", cmp.Or(r.field, "the value"), r.cause.LocalizedString(english)))
	}
	how := ""
	if len(written) > 0 {
		how = " as Go reads it, ignoring the case of names"
	}
	return refuse("the value breaks the stream's schema%s: %s", how, strings.Join(causes, "; ")).at(reports[0].field)
}
