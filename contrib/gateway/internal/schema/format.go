package schema

import "github.com/santhosh-tekuri/jsonschema/v6"

// format checks s with the library's function, except that a pattern is read as ECMA-262.
func (j *Job) format(f *jsonschema.Format, s string) error {
	switch {
	case !j.spend(20 + 2*len(s)):
		return j.err
	case f.Name == "regex":
		_, err := j.parsePattern(s)
		return err
	}
	return f.Validate(s)
}
