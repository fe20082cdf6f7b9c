package jsonloss

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
)

// Check returns an error that names a field which is set in what pointer points to, and which JSON would
// drop. Unexported fields, those tagged "-" and those that a type's own methods leave out do not count.
// The value must be one that json.Marshal accepts, and so have no cycle.
func Check(pointer any) error {
	if l := check(reflect.ValueOf(pointer)); l != nil {
		return fmt.Errorf("JSON would lose the field %s, because %s, or tag it `json:\"-\"`", l.path[1:], l.reason)
	}
	return nil
}

// A loss is a field that would come back as zero. Each name in its path follows a dot.
type loss struct{ path, reason string }

func (l *loss) under(path string) *loss {
	if l != nil {
		l.path = path + l.path
	}
	return l
}

func check(v reflect.Value) *loss {
	if !v.IsValid() || !Possible(v.Type()) {
		return nil
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return check(v.Elem())
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, element := range v.Seq2() {
			if l := check(element); l != nil {
				return l
			}
		}
	case reflect.Struct:
		return checkStruct(addressable(v))
	}
	return nil
}

func checkStruct(v reflect.Value) *loss {
	t := v.Type()
	if encodesItself(t) {
		return checkPromotedEncoder(v)
	}
	decoded := v
	if embedsCodec(t) {
		// A promoted decoder fills in only the struct that it belongs to. One that fails is no silent loss.
		if again := reflect.New(t); json.Unmarshal(encoded(v), again.Interface()) == nil {
			decoded = again.Elem()
		}
	}
	for _, f := range fieldsOf(t) {
		value, err := v.FieldByIndexErr(f.index)
		if err != nil || isEmpty(value) {
			continue
		}
		if f.dropped != "" {
			return &loss{f.path, f.dropped}
		}
		if after, err := decoded.FieldByIndexErr(f.index); (err != nil || after.IsZero()) && !decodesItself(t.Field(f.index[0]).Type) {
			return &loss{f.path, "an embedded field's method decodes the whole of " + t.String() + ": give that field a name"}
		}
		if l := check(readable(value)); l != nil {
			return l.under(f.path)
		}
	}
	return nil
}

// checkPromotedEncoder checks a struct that encodes itself. If the result is just that of an embedded field,
// the method is that field's, and knows nothing of the others.
func checkPromotedEncoder(v reflect.Value) *loss {
	for i := range v.NumField() {
		embedded, value := v.Type().Field(i), v.Field(i)
		if !embedded.Anonymous || !encodesItself(embedded.Type) {
			continue
		}
		value = readable(value)
		set := setBeside(v, embedded.Name)
		if set == "" && !Possible(embedded.Type) || !bytes.Equal(encoded(v), encoded(value)) {
			continue
		}
		if set != "" {
			return &loss{"." + set, fmt.Sprintf("the embedded %v encodes the whole struct: give that field a name", embedded.Type)}
		}
		return check(value).under("." + embedded.Name)
	}
	return nil
}

// setBeside returns the name of a field of v, other than the named one, that is set and meant to be encoded.
func setBeside(v reflect.Value, name string) string {
	for i := range v.NumField() {
		sf, value := v.Type().Field(i), v.Field(i)
		holdsNothing := sf.Anonymous && indirect(sf.Type).Kind() == reflect.Struct &&
			!encodesItself(sf.Type) && len(fieldsOf(indirect(sf.Type))) == 0 // a mutex, say
		if sf.Name != name && eligible(sf) && !holdsNothing && !isEmpty(value) {
			return sf.Name
		}
	}
	return ""
}

func isEmpty(v reflect.Value) bool {
	return v.IsZero() || (v.Kind() == reflect.Slice || v.Kind() == reflect.Map) && v.Len() == 0
}

// encoded returns the JSON of an addressable value, or nil if it has none.
func encoded(v reflect.Value) []byte {
	data, _ := json.Marshal(v.Addr().Interface())
	return data
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

// readable lifts the ban that reflect puts on an embedded field whose type is not exported. JSON uses its methods.
func readable(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}
