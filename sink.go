package eventbus

import (
	"context"

	"github.com/eventbus/eventbus/internal/keyed"
)

// A sink is a subscription as a source of Ts sees it. Subscribe makes one, and each source passes it on
// to the one that it wraps, with its own predicate or conversion in front.
type sink[T any] struct {
	handler[T] // of a sync subscription

	// A queued subscription is filled through one of these.
	ring    *ringBuffer[T] // if its queue is a ring of Ts
	forward pushFunc[T]    // otherwise

	keep func(T) bool                   // the predicates; nil keeps everything
	then func(T, *choice) (bool, error) // what follows them, if there is a Merge or a Key
	sub  *Subscription
}

// selects runs the user's code that decides whether the subscription gets v. It leaves the key, if any, in c.
func (s *sink[T]) selects(v T, c *choice) (bool, error) {
	if s.keep != nil && !s.keep(v) {
		return false, nil
	}
	if s.then == nil {
		return true, nil
	}
	return s.then(v, c)
}

// A pushFunc adds an event to a queue, which has room for it or one to replace. It takes the event in parts, as
// those travel in registers, where a whole one would be copied at each step.
type pushFunc[T any] func(sequence uint64, v T, values valuer, st stamp, key keyed.Key) (replaced bool)

// pusher returns the way to fill the queue.
func (s *sink[T]) pusher() pushFunc[T] {
	if s.ring != nil {
		return s.ring.push
	}
	return s.forward
}

// convert returns a sink that makes a U of each T, and passes it on. Predicates and keys run before an
// event has a sequence number, so for them as is given 0.
func convert[T, U any](to sink[U], as func(v T, sequence uint64) U) sink[T] {
	s := sink[T]{sub: to.sub}
	if to.keep != nil {
		s.keep = func(v T) bool { return to.keep(as(v, 0)) }
	}
	if to.then != nil {
		s.then = func(v T, c *choice) (bool, error) { return to.then(as(v, 0), c) }
	}
	if to.sub.queue != nil {
		push := to.pusher()
		s.forward = func(sequence uint64, v T, values valuer, st stamp, key keyed.Key) bool {
			return push(sequence, as(v, sequence), values, st, key)
		}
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
