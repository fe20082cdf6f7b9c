// Package pattern matches dot-separated names against patterns with wildcards.
package pattern

import (
	"errors"
	"fmt"
	"strings"
)

// A Pattern is a list of segments: "*" stands for any one, and a final ">" for one or more.
type Pattern []string

// Parse splits text into a pattern. It refuses the forms that are more likely slips than intent:
// an empty segment, and a wildcard that is only part of one.
func Parse(text string) (Pattern, error) {
	p := strings.Split(text, ".")
	for i, segment := range p {
		switch {
		case strings.TrimSpace(segment) == "":
			return nil, fmt.Errorf("segment %d of the pattern is blank", i+1)
		case segment == ">" && i < len(p)-1:
			return nil, errors.New(`">" must be the last segment of the pattern`)
		case len(segment) > 1 && strings.ContainsAny(segment, "*>"):
			return nil, fmt.Errorf("a wildcard must be a whole segment of the pattern, not part of %q", segment)
		}
	}
	return p, nil
}

// Matches reports whether name fits the pattern.
func (p Pattern) Matches(name string) bool {
	more := true
	for _, want := range p {
		if !more || want == ">" {
			return more
		}
		var segment string
		segment, name, more = strings.Cut(name, ".")
		if want != "*" && want != segment {
			return false
		}
	}
	return !more
}
