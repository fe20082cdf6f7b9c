package stream

import (
	"encoding/json"
	"reflect"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/jsonloss"
)

// A Codec turns values into stored bytes and back. It must be safe for concurrent use.
type Codec[T any] interface {
	Marshal(T) ([]byte, error)
	Unmarshal([]byte) (T, error)
}

type jsonCodec[T any] struct {
	checked bool // JSON might drop a field of some values of T
}

func newJSONCodec[T any]() jsonCodec[T] { return jsonCodec[T]{jsonloss.Possible(reflect.TypeFor[T]())} }

// Marshal takes v's address so that methods with pointer receivers are used.
func (c jsonCodec[T]) Marshal(v T) ([]byte, error) {
	data, err := json.Marshal(&v)
	if err == nil && c.checked {
		err = jsonloss.Check(&v)
	}
	return data, err
}

// checkJSON refuses a type whose values would not survive the default codec.
func checkJSON(t reflect.Type) error {
	if lost := jsonloss.Unrestorable(t); lost != nil {
		return invalid("JSON cannot restore %v: use concrete types with exported fields, or set Config.Codec", lost)
	}
	return nil
}

func (jsonCodec[T]) Unmarshal(data []byte) (v T, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
}

// encode sets the payload of e.
func (s *Stream[T]) encode(e *driver.Entry, v T) (err error) {
	defer refusePanic(&err)
	if !s.encodes {
		keepValue(e, v)
		return nil
	}
	data, err := s.config.Codec.Marshal(v)
	if err != nil {
		return invalid("encoding the value: %w", err)
	}
	e.Data = s.engine.unshared(data)
	return checkSize("the encoded value", len(data), s.engine.traits.MaxData)
}

// decode fills in r from e. If that fails, only the Value is missing.
func (s *Stream[T]) decode(r *Record[T], partition int, e *driver.Entry) (err error) {
	r.Key, r.ID, r.Time, r.Headers = e.Key, e.ID, e.Time, cloneMap(e.Headers)
	r.Position = Position{partition, e.Offset}
	if kept, ok := keptValue[T](e); ok {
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
	v, err := s.config.Codec.Unmarshal(s.engine.unshared(data))
	if err != nil {
		return none, err
	}
	return v, nil
}
