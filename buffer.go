package eventbus

import "github.com/eventbus/eventbus/internal/keyed"

// A buffer holds the events of a queue, and its handler. There are two kinds: a ring, and a keyed list for
// what a ring cannot do.
type buffer[T any] interface {
	store
	sink() sink[T]
	setHandler(handler[T])
	// takeMany moves the first n events to dst.
	takeMany(dst *events[T], n int)
}

// A store is what a queue needs of its buffer, whatever the payload type. The caller holds the mutex.
type store interface {
	// consume is the drain loop. It gives up the mutex while the handler runs.
	consume(*drain)
	grow()
	stampOf(keyed.Choice) *stamp
	evict(c keyed.Choice, withValue bool) event[any]
	rest()  // it is idle and empty
	clear() // it takes no more events
	free()  // its subscription has ended
}

// newBuffer makes the queue of s.
func newBuffer[T any](s *Subscription, o *options) buffer[T] {
	switch {
	case o.key != nil:
		copied := *o // so that the options of other subscriptions stay on the stack
		return o.key.(keyer[T]).newBuffer(s, &copied)
	case o.coalesce || s.origin.kept:
		return newKeyedBuffer[T, struct{}](s, o)
	}
	return newRingBuffer[T](s, o)
}
