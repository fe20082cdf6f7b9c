package eventbus

import "github.com/eventbus/eventbus/internal/ring"

// A buffer is a queue with its events and its handler.
type buffer[T any] struct {
	ring ring.Ring[entry[T], metadata]
	queue
	handler handler[T]
}

// A store is what a queue needs of its buffer, whatever the payload type.
type store interface {
	consume(*drain)
	grow()
	oldest() *metadata
	evict(withValue bool) event[any]
	clear()
	free()
}

// newBuffer makes the queue of s.
func newBuffer[T any](s *Subscription, o *options, h handler[T]) *buffer[T] {
	b := &buffer[T]{handler: h}
	b.queue = queue{
		backlog: &b.ring.Cursor, store: b, sub: s,
		mode: o.mode, capacity: int32(o.capacity), policy: o.policy, maxAge: o.maxAge,
		needsMetadata: o.maxAge > 0 || s.origin.several(),
	}
	s.queue = &b.queue
	return b
}

func (b *buffer[T]) push(e event[T]) {
	if b.needsMetadata || e.values != nil {
		*b.ring.NextNote() = e.metadata
	}
	*b.ring.Push() = e.entry
}

func (b *buffer[T]) oldest() *metadata { return b.ring.FirstNote() }
func (b *buffer[T]) grow()             { b.ring.Grow(int(b.capacity)) }
func (b *buffer[T]) clear()            { b.ring.Reset() }

func (b *buffer[T]) free() {
	b.clear()
	b.handler = handler[T]{}
}

func (b *buffer[T]) evict(withValue bool) event[any] {
	var e event[T]
	if b.ring.Pop(&e.entry, &e.metadata); withValue {
		return e.boxed()
	}
	return event[any]{}
}
