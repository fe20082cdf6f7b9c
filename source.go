package eventbus

import (
	"cmp"
	"context"
	"reflect"
	"slices"
)

// A Handler receives events. An error that it returns, or a panic, is a [Failure] of its own
// subscription and no other. To publish from a handler, pass on the context that it was given.
type Handler[T any] func(context.Context, T) error

// A Source is a selection of events: a [Topic], a [State] or a [Table], or what [Match], [OfType],
// [Merge], an [Index] or a [RangeIndex] returns. It does nothing until Subscribe, which also reports any
// mistake in making it, and it can be used any number of times.
type Source[T any] interface {
	// Where narrows the source to the events for which keep is true. The predicate runs in the
	// publisher's goroutine before the event is admitted, so what it rejects takes no room in a
	// queue. It may run concurrently, and its panic is a failure of the subscription.
	Where(keep func(T) bool) Source[T]

	// Subscribe has h called for each selected event whose publish begins after Subscribe returns.
	// It runs in the publisher's goroutine, unless the options include [Buffered] or [Async].
	Subscribe(h Handler[T], opts ...SubscribeOption) (*Subscription, error)

	resolve() source[T]
}

// A source is what every Source comes down to.
type source[T any] struct {
	origin *origin // may be nil if there is an error
	err    error   // the first mistake in making it

	// connect makes the routes from the source to a subscription. They carry nothing until they are attached.
	connect func(sink[T]) attachment
}

// An origin says where the events of a source are published. It never changes.
type origin struct {
	bus      *Bus
	name     string // for stats and errors
	topics   []*topic
	patterns []topicPattern
	merged   bool // a topic may have several routes to one subscription
	kept     bool // there is a State or a Table
}

// several reports whether the events may be of more than one topic.
func (o *origin) several() bool { return len(o.topics) > 1 || len(o.patterns) > 0 }

// covers reports whether the events may be of t.
func (o *origin) covers(t *topic) bool {
	return slices.Contains(o.topics, t) || slices.ContainsFunc(o.patterns, func(p topicPattern) bool { return p.fits(t) })
}

// topicsLocked returns the topics that it covers so far.
func (o *origin) topicsLocked() []*topic {
	if len(o.patterns) == 0 {
		return o.topics
	}
	return slices.DeleteFunc(slices.Clone(o.bus.registry.topics), func(t *topic) bool { return !o.covers(t) })
}

// resolve is s.resolve for a source that may be nil.
func resolve[T any](s Source[T]) source[T] {
	if s == nil {
		return source[T]{err: invalid("nil source")}
	}
	return s.resolve()
}

func (s source[T]) resolve() source[T] { return s }

// reject records a mistake, unless there is one already.
func (s *source[T]) reject(format string, args ...any) {
	s.err = cmp.Or(s.err, invalid(format, args...))
}

func (s source[T]) Where(keep func(T) bool) Source[T] {
	if keep == nil {
		s.reject("nil predicate")
	}
	connect := s.connect
	s.connect = func(to sink[T]) attachment {
		next := to.keep
		if to.keep = keep; next != nil {
			to.keep = func(v T) bool { return keep(v) && next(v) }
		}
		return connect(to)
	}
	return s
}

// OfType narrows a source to the events whose dynamic type is U, or implements it:
//
//	eventbus.OfType[Placed](domainEvents)
//
// If no T could ever be a U, Subscribe returns [ErrInvalid].
func OfType[U, T any](s Source[T]) Source[U] {
	if s == nil {
		return source[U]{err: invalid("OfType has a nil source")}
	}
	from := s.resolve()
	narrowed := source[U]{origin: from.origin, err: from.err, connect: func(to sink[U]) attachment {
		wide := asserting[T](to)
		wide.keep = func(v T) bool {
			u, ok := any(v).(U)
			return ok && (to.keep == nil || to.keep(u))
		}
		return from.connect(wide)
	}}
	t, u := reflect.TypeFor[T](), reflect.TypeFor[U]()
	bothInterfaces := t.Kind() == reflect.Interface && u.Kind() == reflect.Interface
	if !bothInterfaces && !is(t, u) && !is(u, t) {
		narrowed.reject("OfType: a %v is never a %v", t, u)
	}
	return narrowed
}

// is reports whether t is u, or implements it.
func is(t, u reflect.Type) bool {
	return t == u || u.Kind() == reflect.Interface && t.Implements(u)
}
