// Package jsonloss finds what encoding/json would lose of a type or a value without reporting an error.
package jsonloss

import (
	"encoding"
	"encoding/json"
	"reflect"
)

// Unrestorable returns the part of t that JSON cannot restore whatever its value, or nil. A field of
// type any passes, as its author has settled for JSON's own types.
func Unrestorable(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Interface {
		return t
	}
	return unrestorable(t, map[reflect.Type]bool{})
}

func unrestorable(t reflect.Type, seen map[reflect.Type]bool) reflect.Type {
	if seen[t] || t.Kind() != reflect.Interface && decodesItself(t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return t
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return t
		}
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return unrestorable(t.Elem(), seen)
	case reflect.Struct:
		visible := false
		for _, f := range reflect.VisibleFields(t) {
			visible = visible || f.IsExported()
			if !f.IsExported() || omitted(t, f.Index) || f.Anonymous && f.Type.Kind() == reflect.Struct {
				continue
			}
			if lost := unrestorable(f.Type, seen); lost != nil {
				return lost
			}
		}
		if !visible && t.Size() > 0 {
			return t
		}
	}
	return nil
}

// omitted reports whether a field, or one that it is promoted through, is tagged to be left out.
func omitted(t reflect.Type, index []int) bool {
	return len(index) > 0 && (t.FieldByIndex(index).Tag.Get("json") == "-" || omitted(t, index[:len(index)-1]))
}

func decodesItself(t reflect.Type) bool {
	return implements(t, reflect.TypeFor[json.Unmarshaler]()) || implements(t, reflect.TypeFor[encoding.TextUnmarshaler]())
}

func encodesItself(t reflect.Type) bool {
	return implements(t, reflect.TypeFor[json.Marshaler]()) || implements(t, reflect.TypeFor[encoding.TextMarshaler]())
}

func implements(t, methods reflect.Type) bool {
	return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
}
