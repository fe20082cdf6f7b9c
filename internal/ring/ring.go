// Package ring is a growable first-in, first-out buffer whose one consumer can take a run of
// elements without holding the lock that guards everything else.
//
// The owner calls every method under a lock of its own, except [Batch.Claim]. While a batch is on
// loan, the owner may push, [Cursor.Sync] and [Cursor.Recall]; it must recall the loan before it
// does anything else.
package ring

import "sync/atomic"

// A Ticket counts the claims on a loan. It is written for every element, so it belongs with the
// consumer's memory, away from the cache lines that producers write.
type Ticket struct{ turn atomic.Uint64 }

// A Cursor is the part of a [Ring] that does not depend on its element type.
type Cursor struct {
	length int32 // counts claimed elements until the next Sync
	room   int32 // the greatest length that the present slots allow
	write  int32 // the slot of the next push
	ticket *Ticket
	seen   uint64 // the ticket's turn at the last Sync
}

// Len is the number of elements, as of the last Sync.
func (c *Cursor) Len() int { return int(c.length) }

// Cramped reports whether a push needs a Sync, a Pop or a Grow first.
func (c *Cursor) Cramped() bool { return c.length == c.room }

// Sync removes the elements that have been claimed, and returns how many they were.
func (c *Cursor) Sync() int {
	if c.ticket == nil {
		return 0
	}
	return c.advance(c.ticket.turn.Load())
}

// Recall is Sync, and also ends the loan: the borrower's next claim fails.
func (c *Cursor) Recall() int {
	if c.ticket == nil {
		return 0
	}
	turn := c.ticket.turn.Add(1) - 1
	c.ticket = nil
	return c.advance(turn)
}

func (c *Cursor) advance(turn uint64) int {
	claimed := int32(turn - c.seen)
	c.seen = turn
	c.length -= claimed
	return int(claimed)
}

// A Ring holds up to 2^30 elements. The zero Ring is empty and has no slots.
type Ring[E any] struct {
	Cursor
	// There is one slot more than room, so that no push lands on the element that the borrower
	// has claimed and is still reading.
	slots []E
}

// Push adds a slot at the end, for the caller to fill. The ring must not be cramped.
func (r *Ring[E]) Push() *E {
	slot := &r.slots[r.write]
	r.length++
	if r.write++; r.write > r.room {
		r.write = 0
	}
	return slot
}

// Oldest points at the first element. The ring must not be empty.
func (r *Ring[E]) Oldest() *E { return &r.slots[r.first()] }

// Pop removes and returns the first element. The ring must not be empty.
func (r *Ring[E]) Pop() E {
	var zero E
	slot := r.Oldest()
	e := *slot
	*slot = zero
	r.length--
	return e
}

// Grow doubles the slots, or adds as many as make room for limit elements.
func (r *Ring[E]) Grow(limit int) {
	room := int(min(2*int64(r.room)+1, int64(limit)))
	slots := make([]E, room+1)
	n := copy(slots, r.run(r.Len()))
	copy(slots[n:r.length], r.slots)
	r.slots, r.room, r.write = slots, int32(room), r.length
}

// Reset drops every element, and the slots.
func (r *Ring[E]) Reset() { *r = Ring[E]{} }

// Lend lets the consumer claim up to limit of the first elements.
func (r *Ring[E]) Lend(t *Ticket, limit int) Batch[E] {
	run := r.run(limit)
	if len(run) == 0 {
		return Batch[E]{}
	}
	r.ticket, r.seen = t, t.turn.Load()
	return Batch[E]{slots: run, ticket: t, turn: r.seen}
}

func (r *Ring[E]) first() int {
	i := int(r.write - r.length)
	if i < 0 {
		i += len(r.slots)
	}
	return i
}

// run returns up to limit of the first elements, stopping where the ring wraps.
func (r *Ring[E]) run(limit int) []E {
	rest := r.slots[r.first():]
	return rest[:min(limit, r.Len(), len(rest))]
}

// A Batch is a run of elements on loan. Each stays in the ring until it is claimed.
type Batch[E any] struct {
	slots  []E
	next   int
	ticket *Ticket
	turn   uint64
}

// Claim moves the next element to dst. It fails once the batch is used up or recalled.
func (b *Batch[E]) Claim(dst *E) bool {
	if b.next >= len(b.slots) || !b.ticket.turn.CompareAndSwap(b.turn, b.turn+1) {
		return false
	}
	var zero E
	*dst = b.slots[b.next]
	b.slots[b.next] = zero
	b.next++
	b.turn++
	return true
}
