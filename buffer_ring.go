package eventbus

import (
	"github.com/eventbus/eventbus/internal/keyed"
	"github.com/eventbus/eventbus/internal/ring"
)

// A ringBuffer is the buffer whose events leave in the order that they came. So every keyed.Choice is the first.
type ringBuffer[T any] struct {
	ring ring.Ring[entry[T], valuer, stamp]
	consumer[T]
}

func newRingBuffer[T any](s *Subscription, o *options) *ringBuffer[T] {
	b := new(ringBuffer[T])
	b.init(s, o, b)
	b.backlog = &b.ring.Cursor
	return b
}

func (b *ringBuffer[T]) sink() sink[T] { return sink[T]{sub: b.sub, ring: b} }

func (b *ringBuffer[T]) push(sequence uint64, v T, values valuer, st stamp, _ keyed.Key) (replaced bool) {
	*b.pushSlot(sequence, values, &st) = v
	return false
}

// pushSlot adds an event, and returns where the caller must put its payload.
func (b *ringBuffer[T]) pushSlot(sequence uint64, values valuer, st *stamp) *T {
	if values != nil {
		b.ring.SetValue(values)
	}
	if b.stamped {
		b.ring.SetStamp(*st)
	}
	e := b.ring.Push()
	e.sequence = sequence
	return &e.value
}

// consume takes the oldest event under the mutex, and borrows those behind it to claim one by one without
// it, so that a busy drain stays out of the publishers' way.
func (b *ringBuffer[T]) consume(d *drain) {
	for d.findNext() {
		var run run[T]
		b.ring.Pop(&run.first.entry, &run.first.values, &run.first.stamp)
		if d.takenLocked(1); b.lendsLocked() {
			b.ring.Lend(&run.rest, &d.ticket, d.budget-1)
		}
		d.unlock()
		b.handle(d, &run)
		d.relock()
		d.settleLocked()
	}
}

// lendsLocked reports whether a drain may take events without the mutex. It may not if somebody else might
// remove or withhold them, or if a publisher waits to hear of the next free slot.
func (b *ringBuffer[T]) lendsLocked() bool {
	alone := b.policy != DropOldest && b.maxAge == 0 && b.workers == 1 && b.linger == nil
	return alone && (!b.hasWaiters() || !b.lacksRoomLocked(newcomer))
}

func (b *ringBuffer[T]) takeMany(dst *events[T], n int) { b.ring.PopMany(dst, n) }
func (b *ringBuffer[T]) stampOf(keyed.Choice) *stamp    { return b.ring.FirstStamp() }
func (b *ringBuffer[T]) rest()                          { b.ring.Rest() }
func (b *ringBuffer[T]) clear()                         { b.ring.Reset() }

func (b *ringBuffer[T]) grow() { b.ring.Grow(int(b.capacity)) }

func (b *ringBuffer[T]) free() {
	b.clear()
	b.handler = handler[T]{}
}

func (b *ringBuffer[T]) evict(_ keyed.Choice, withValue bool) event[any] {
	var e event[T]
	if b.ring.Pop(&e.entry, &e.values, &e.stamp); withValue {
		return e.boxed()
	}
	return event[any]{}
}
