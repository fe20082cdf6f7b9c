package stream

import (
	"bytes"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/eventbus/eventbus/internal/driver"
)

// A Codec turns values into stored bytes and back. It must be safe for concurrent use.
type Codec[T any] interface {
	Marshal(T) ([]byte, error)
	Unmarshal([]byte) (T, error)
}

type jsonCodec[T any] struct{}

// Marshal takes v's address so that methods with pointer receivers are used.
func (jsonCodec[T]) Marshal(v T) ([]byte, error) { return json.Marshal(&v) }

func (jsonCodec[T]) Unmarshal(data []byte) (v T, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
}

// encode sets the payload of e.
func (s *Stream[T]) encode(e *driver.Entry, v T) (err error) {
	defer refusePanic(&err)
	if !s.encodes {
		kept := v // so that v escapes on this path only
		e.Value = &kept
		return nil
	}
	data, err := s.config.Codec.Marshal(v)
	if err != nil {
		return invalid("encoding the value: %w", err)
	}
	e.Data = s.unshared(data)
	return checkSize("the encoded value", len(data), s.engine.traits.MaxData)
}

// unshared keeps a codec that reuses its buffers away from bytes kept in memory.
func (s *Stream[T]) unshared(data []byte) []byte {
	if s.engine.traits.Local {
		return bytes.Clone(data)
	}
	return data
}

// decode fills in r from e. If that fails, only the Value is missing.
func (s *Stream[T]) decode(r *Record[T], partition int, e *driver.Entry) (err error) {
	r.Key, r.ID, r.Time, r.Headers = e.Key, e.ID, e.Time, cloneMap(e.Headers)
	r.Position = Position{partition, e.Offset}
	if kept, ok := e.Value.(*T); ok {
		r.Value = *kept
	} else if r.Value, err = s.unmarshal(e); err != nil {
		return invalid("decoding the value: %w", err)
	}
	return nil
}

func (s *Stream[T]) unmarshal(e *driver.Entry) (none T, err error) {
	defer catch(&err)
	data, err := payload(e)
	if err != nil {
		return none, err
	}
	v, err := s.config.Codec.Unmarshal(s.unshared(data))
	if err != nil {
		return none, err
	}
	return v, nil
}

// payload returns e's bytes. A value that was kept in memory becomes JSON, so
// that a reader of another type sees what it would on any other engine.
func payload(e *driver.Entry) ([]byte, error) {
	if e.Value != nil {
		return json.Marshal(e.Value)
	}
	return e.Data, nil
}

// checkJSON refuses a type whose values would not survive the default codec.
func checkJSON(t reflect.Type) error {
	lost := t
	if t.Kind() != reflect.Interface {
		lost = lostInJSON(t, map[reflect.Type]bool{})
	}
	if lost != nil {
		return fmt.Errorf("%w: JSON cannot restore %v: use concrete types with exported fields, or set Config.Codec", ErrInvalid, lost)
	}
	return nil
}

// lostInJSON returns the part of t that JSON cannot restore, or nil. A field of
// type any passes, as its author has settled for JSON's own types.
func lostInJSON(t reflect.Type, seen map[reflect.Type]bool) reflect.Type {
	if seen[t] || decodesItself(t) {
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
		return lostInJSON(t.Elem(), seen)
	case reflect.Struct:
		visible := false
		for _, f := range reflect.VisibleFields(t) {
			visible = visible || f.IsExported()
			if !f.IsExported() || omitted(t, f.Index) || f.Anonymous && f.Type.Kind() == reflect.Struct {
				continue
			}
			if lost := lostInJSON(f.Type, seen); lost != nil {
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
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[json.Unmarshaler]()) || p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}
