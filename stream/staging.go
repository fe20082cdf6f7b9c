package stream

import (
	"context"
	"reflect"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/staging"
)

func init() {
	staging.NewCodec = func(name string, config any) (any, error) {
		return config.(interface{ newStagingCodec(string) (any, error) }).newStagingCodec(name)
	}
}

// A stagingCodec is a [staging.Codec]. Its stream has no store, and is never appended to.
type stagingCodec[T any] struct{ s *Stream[T] }

func (c Config[T]) newStagingCodec(name string) (any, error) {
	if err := firstError(checkName(context.Background(), name), c.check()); err != nil {
		return nil, err
	}
	t := reflect.TypeFor[T]()
	if c.Codec == nil {
		if err := checkJSON(t); err != nil {
			return nil, err
		}
		c.Codec = newJSONCodec[T]()
	}
	c.Router = func(string, int) int { return 0 } // the real append chooses the partition
	return stagingCodec[T]{&Stream[T]{
		store:    &store{engine: Memory(), name: name, partitions: make([]partition, 1)},
		config:   c,
		encodes:  true,
		mayBeNil: t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface,
	}}, nil
}

func (c stagingCodec[T]) Encode(ctx context.Context, e *driver.Entry, v T) error {
	_, err := c.s.prepareMessage(ctx, e, &Message[T]{Key: e.Key, ID: e.ID, Time: e.Time, Headers: e.Headers, Value: v})
	return err
}

func (c stagingCodec[T]) Decode(data []byte) (v T, err error) {
	defer refusePanic(&err)
	if v, err = c.s.unmarshal(&driver.Entry{Data: data}); err != nil {
		return v, invalid("decoding the value: %w", err)
	}
	return v, c.s.validate(v)
}

func (stagingCodec[T]) CheckHeaders(headers map[string]string) error { return checkHeaders(headers) }
