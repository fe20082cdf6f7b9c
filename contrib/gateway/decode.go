package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// decodeStrict decodes valid JSON, and refuses what would be lost by it.
func decodeStrict(value []byte, into any, k kind) *problem {
	d := json.NewDecoder(bytes.NewReader(value))
	d.DisallowUnknownFields()
	d.UseNumber()
	err := d.Decode(into)
	if err == nil {
		return nil
	}
	var mismatch *json.UnmarshalTypeError
	if !errors.As(err, &mismatch) {
		return k.because("%s", strings.TrimPrefix(err.Error(), "json: "))
	}
	if mismatch.Field == "" {
		return k.because("got %s, want %s", mismatch.Value, describeType(mismatch.Type))
	}
	path := locate(value, mismatch)
	p := k.because("field %q: got %s, want %s", strings.Join(path, "."), mismatch.Value, describeType(mismatch.Type))
	p.Field = pointer(path)
	return p
}

// maxLocated is how many bytes of a value are searched for a field that did not
// fit. Beyond them the decoder's own path must do.
const maxLocated = 256 << 10

// locate finds the value that did not fit. The error's own path has the names
// of embedded Go structs, and lacks the indexes of arrays and the keys of maps.
func locate(value []byte, mismatch *json.UnmarshalTypeError) []string {
	field := "." + strings.ToLower(mismatch.Field)
	isField := func(step string) bool { return strings.HasSuffix(field, "."+strings.ToLower(step)) }
	var named []string
	for n := range nodes(value[:min(len(value), maxLocated)]) {
		if n.end == mismatch.Offset && slices.ContainsFunc(n.path, isField) {
			return slices.Clone(n.path)
		}
		// A type that decodes itself gives no offset.
		if named == nil && len(n.path) > 0 && len(value) <= maxLocated && isField(n.path[len(n.path)-1]) {
			named = slices.Clone(n.path)
		}
	}
	if named == nil {
		return strings.Split(mismatch.Field, ".")
	}
	return named
}

// describeFields lists the JSON fields of one of this package's requests.
func describeFields(t reflect.Type) string {
	var names []string
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if f.Type.Kind() == reflect.Slice && f.Type.Elem().Kind() == reflect.Struct {
			name += ", each with only " + describeFields(f.Type.Elem())
		}
		if name != "" {
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// describeType names a Go type for those who see only its JSON.
func describeType(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[duration]():
		return `a positive duration such as "500ms", "30s" or "168h"`
	case t == reflect.TypeFor[timestamp]():
		return "a time with its zone, such as " + strconv.Quote(exampleTime)
	case zero.CanInt():
		return fmt.Sprintf("an integer of at most %d bits", t.Bits())
	case zero.CanUint():
		return fmt.Sprintf("an unsigned integer of at most %d bits", t.Bits())
	case zero.CanFloat():
		return "a number"
	}
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Slice, reflect.Array:
		return "an array"
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	}
	return t.String()
}

// misfit returns the error to which the decoder adds the field's name.
func misfit[T any](data []byte) error {
	return &json.UnmarshalTypeError{Value: fmt.Sprintf("%.40s", data), Type: reflect.TypeFor[T]()}
}

// A duration is a string with a unit, since a bare number could mean any.
type duration time.Duration

func (d duration) String() string { return time.Duration(d).String() }

func (d duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d *duration) UnmarshalJSON(data []byte) error {
	var s string
	if err := json.Unmarshal(data, &s); err == nil && s == "" {
		return nil
	}
	parsed, err := time.ParseDuration(s)
	if err != nil || parsed < 0 {
		return misfit[duration](data)
	}
	*d = duration(parsed)
	return nil
}

type timestamp time.Time

func (t *timestamp) UnmarshalJSON(data []byte) error {
	var s string
	if err := json.Unmarshal(data, &s); err == nil && s == "" {
		return nil
	}
	parsed, ok := parseTime(s)
	if !ok {
		return misfit[timestamp](data)
	}
	*t = timestamp(parsed)
	return nil
}

// A text is a string, for which a number or a boolean stands as it is written.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '{', '[':
		return misfit[text](data)
	case '"', 'n':
		return json.Unmarshal(data, (*string)(t))
	}
	*t = text(data)
	return nil
}
