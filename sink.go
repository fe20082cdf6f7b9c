package eventbus

import "context"

// A sink is a subscription as a source of Ts sees it. Subscribe makes one, and each source passes it on
// to the one that it wraps, with its own predicate or conversion in front.
type sink[T any] struct {
	handler[T] // of a sync subscription

	// A queued subscription is filled through one of these.
	buffer  *buffer[T]     // if its queue holds Ts
	forward func(event[T]) // if they must be converted

	keep func(T) bool // the predicates; nil keeps everything
	sub  *Subscription
}

// push adds an event to the queue, which has room for it.
func (s *sink[T]) push(e event[T]) {
	if s.buffer != nil {
		s.buffer.push(e)
	} else {
		s.forward(e)
	}
}

// convert returns a sink that makes a U of each T, and passes it on. Predicates run before an event has
// a sequence number, so for them as is given 0.
func convert[T, U any](to sink[U], as func(v T, sequence uint64) U) sink[T] {
	s := sink[T]{sub: to.sub}
	if to.keep != nil {
		s.keep = func(v T) bool { return to.keep(as(v, 0)) }
	}
	if to.sub.queue != nil {
		s.forward = func(e event[T]) { to.push(event[U]{entry[U]{e.sequence, as(e.value, e.sequence)}, e.metadata}) }
	} else {
		s.full = func(ctx context.Context, e Event[T]) error {
			return to.handle(ctx, Event[U]{e.Topic, e.Sequence, as(e.Value, e.Sequence)})
		}
	}
	return s
}

// asserting is convert by a type assertion. Every T that the result is given must be a U.
func asserting[T, U any](to sink[U]) sink[T] {
	return convert(to, func(v T, _ uint64) U { return any(v).(U) })
}

// A handler has one of two forms. The plain one is the user's own function, called with nothing in
// between. The full one is for wrappers, such as hooks, which need to know the topic and the sequence.
type handler[T any] struct {
	plain Handler[T]
	full  Handler[Event[T]]
}

func (h handler[T]) handle(ctx context.Context, e Event[T]) error {
	if h.plain != nil {
		return h.plain(ctx, e.Value)
	}
	return h.full(ctx, e)
}
