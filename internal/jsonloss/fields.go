package jsonloss

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// A field is one that JSON would encode, if no other had its name.
type field struct {
	index  []int
	path   string // in Go, through embedded structs
	name   string // in JSON
	tagged bool
	// dropped says why JSON leaves the field out, and is empty if it does not.
	dropped string
}

var fieldCache sync.Map // reflect.Type → []field

// fieldsOf returns the fields of a struct that does not encode itself, with those of the structs it embeds.
func fieldsOf(t reflect.Type) []field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]field)
	}
	fields := flatten(t, field{}, nil)
	for i := range fields {
		f := &fields[i]
		for j, rival := range fields {
			if j != i && rival.name == f.name && f.name != "" && !f.beats(rival) {
				f.dropped = "it has the same JSON name as " + rival.path[1:] + ": give each a json tag of its own"
			}
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// beats reports whether f keeps a name that it shares: the shallower field does, or else the only tagged one.
func (f field) beats(rival field) bool {
	if len(f.index) != len(rival.index) {
		return len(f.index) < len(rival.index)
	}
	return f.tagged && !rival.tagged
}

// flatten returns the fields of t, which is embedded at parent, inside the outer types.
func flatten(t reflect.Type, parent field, outer []reflect.Type) (fields []field) {
	outer = append(outer, t)
	for i := range t.NumField() {
		sf := t.Field(i)
		if !eligible(sf) {
			continue
		}
		tag, _, _ := strings.Cut(sf.Tag.Get("json"), ",")
		f := field{index: slices.Concat(parent.index, sf.Index), path: parent.path + "." + sf.Name}
		inner := indirect(sf.Type)
		if !sf.Anonymous || tag != "" || inner.Kind() != reflect.Struct {
			f.name, f.tagged = cmp.Or(tag, sf.Name), tag != ""
			fields = append(fields, f)
			continue
		}
		if slices.Contains(outer, inner) {
			f.dropped = "it is embedded in its own type: give the field a name"
			fields = append(fields, f)
			continue
		}
		promoted := flatten(inner, f, outer)
		if len(promoted) == 0 && encodesItself(inner) {
			f.dropped = "its encoding method is not promoted: give the field a name"
			promoted = []field{f}
		}
		fields = append(fields, promoted...)
	}
	return fields
}

// eligible reports whether a field is meant to be encoded.
func eligible(sf reflect.StructField) bool {
	return sf.Tag.Get("json") != "-" && (sf.IsExported() || sf.Anonymous && indirect(sf.Type).Kind() == reflect.Struct)
}

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// embedsCodec reports whether a struct may have an encoding or decoding method by promotion.
func embedsCodec(t reflect.Type) bool {
	for i := range t.NumField() {
		sf := t.Field(i)
		if sf.Anonymous && (encodesItself(t) && encodesItself(sf.Type) || decodesItself(t) && decodesItself(sf.Type)) {
			return true
		}
	}
	return false
}

var possibleCache sync.Map // reflect.Type → bool

// Possible reports whether [Check] could fail for some value of t.
func Possible(t reflect.Type) bool {
	if cached, ok := possibleCache.Load(t); ok {
		return cached.(bool)
	}
	found := possible(t, map[reflect.Type]bool{})
	possibleCache.Store(t, found)
	return found
}

func possible(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Interface:
		return true
	case reflect.Pointer:
		return possible(t.Elem(), seen)
	case reflect.Slice, reflect.Array, reflect.Map:
		return !encodesItself(t) && possible(t.Elem(), seen)
	case reflect.Struct:
		return embedsCodec(t) || !encodesItself(t) && slices.ContainsFunc(fieldsOf(t), func(f field) bool {
			return f.dropped != "" || possible(t.FieldByIndex(f.index).Type, seen)
		})
	}
	return false
}
