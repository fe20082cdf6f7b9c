package eventbus

import (
	"github.com/eventbus/eventbus/internal/keyed"
	"github.com/eventbus/eventbus/internal/ring"
)

// A keyedBuffer is the buffer for a Key, for Coalesce and for kept events.
type keyedBuffer[T any, K comparable] struct {
	events keyed.Queue[K, event[T]]
	consumer[T]
	key func(T, *choice) (bool, error) // nil without a Key
}

// keyedEvents is what a queue needs of a keyed.Queue, whatever its types.
type keyedEvents interface {
	Len() int
	Seeds() int
	Open()
	Ready(withheld int) bool
	Replaces(keyed.Key) bool
}

// noRing is the backlog of every keyed buffer. It is always cramped, and has nothing on loan.
var noRing ring.Cursor

func newKeyedBuffer[T any, K comparable](s *Subscription, o *options) *keyedBuffer[T, K] {
	b := new(keyedBuffer[T, K])
	b.init(s, o, b)
	b.backlog, b.keyed = &noRing, &b.events
	b.events.Coalesce, b.events.Exclusive = o.coalesce, o.key != nil && o.workers > 1
	if o.key != nil {
		b.key = o.key.(keyer[T]).choose
	}
	return b
}

func (b *keyedBuffer[T, K]) sink() sink[T] { return sink[T]{sub: b.sub, forward: b.push, then: b.key} }

func (b *keyedBuffer[T, K]) push(sequence uint64, v T, values valuer, st stamp, key keyed.Key) (replaced bool) {
	var e event[T]
	e.sequence, e.value, e.values, e.stamp = sequence, v, values, st
	if e.kept {
		b.events.Seed(key, &e)
		return false
	}
	return b.events.Push(key, &e)
}

func (b *keyedBuffer[T, K]) consume(d *drain) {
	for d.findNext() {
		var run run[T]
		d.lease = b.events.Take(&run.first)
		d.takenLocked(1)
		d.unlock()
		b.handle(d, &run)
		d.relock()
		d.settleLocked()
	}
}

func (b *keyedBuffer[T, K]) takeMany(dst *events[T], n int) {
	for ; n > 0 && b.events.Ready(0); n-- {
		var e event[T]
		b.events.Take(&e) // with no Workers there is no lease
		dst.Elements, dst.Values, dst.Stamps = append(dst.Elements, e.entry), append(dst.Values, e.values), append(dst.Stamps, e.stamp)
	}
}

func (b *keyedBuffer[T, K]) stampOf(c keyed.Choice) *stamp { return &b.events.Peek(c).stamp }
func (b *keyedBuffer[T, K]) grow()                         {}
func (b *keyedBuffer[T, K]) rest()                         { b.events.Rest() }
func (b *keyedBuffer[T, K]) clear()                        { b.events.Close() }

func (b *keyedBuffer[T, K]) free() {
	b.clear()
	b.handler, b.key = handler[T]{}, nil
}

func (b *keyedBuffer[T, K]) evict(c keyed.Choice, withValue bool) event[any] {
	var e event[T]
	if b.events.Remove(c, &e); withValue {
		return e.boxed()
	}
	return event[any]{}
}
