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

func (c *Cursor) first() int {
	i := c.write - c.length
	if i < 0 {
		i += c.room + 1
	}
	return int(i)
}

// Rewind starts an empty ring again from its first slot, which is the likeliest to be in a cache.
func (c *Cursor) Rewind() {
	if c.length == 0 {
		c.write = 0
	}
}

func (c *Cursor) advance(turn uint64) int {
	claimed := int32(turn - c.seen)
	c.seen = turn
	c.length -= claimed
	return int(claimed)
}

// A Ring holds up to 2^30 elements, any of which may have a note. Notes are kept apart, so that
// elements without one take less room in the processor's caches. The zero Ring is empty.
type Ring[E, Note any] struct {
	Cursor
	// There is one slot more than room, so that no push lands on the element that the borrower
	// has claimed and is still reading.
	slots []E
	notes []Note // nil until an element has one; zero for those that have none
}

// Push adds a slot at the end, for the caller to fill. The ring must not be cramped.
func (r *Ring[E, Note]) Push() *E {
	slot := &r.slots[r.write]
	r.length++
	if r.write++; r.write > r.room {
		r.write = 0
	}
	return slot
}

// NextNote points at the note of the element that will be pushed next, for the caller to fill.
func (r *Ring[E, Note]) NextNote() *Note {
	if r.notes == nil {
		r.notes = make([]Note, len(r.slots))
	}
	return &r.notes[r.write]
}

// FirstNote points at the note of the first element, which must have one.
func (r *Ring[E, Note]) FirstNote() *Note { return &r.notes[r.first()] }

// Pop moves the first element to e, and its note to note. The ring must not be empty.
func (r *Ring[E, Note]) Pop(e *E, note *Note) {
	i := r.first()
	move(e, &r.slots[i])
	if r.notes != nil {
		move(note, &r.notes[i])
	}
	r.length--
}

func move[E any](dst, src *E) {
	var zero E
	*dst = *src
	*src = zero
}

// Grow doubles the slots, or adds as many as make room for limit elements.
func (r *Ring[E, Note]) Grow(limit int) {
	first, room := r.first(), min(2*int64(r.room)+1, int64(limit))
	r.slots = unwrap(r.slots, first, r.Len(), int(room)+1)
	if r.notes != nil {
		r.notes = unwrap(r.notes, first, r.Len(), int(room)+1)
	}
	r.room, r.write = int32(room), r.length
}

func unwrap[E any](old []E, first, length, size int) []E {
	slots := make([]E, size)
	n := copy(slots[:length], old[first:])
	copy(slots[n:length], old)
	return slots
}

// Reset drops every element, and the slots.
func (r *Ring[E, Note]) Reset() { *r = Ring[E, Note]{} }

// Lend fills an empty batch with up to limit of the first elements, for the consumer to claim.
func (r *Ring[E, Note]) Lend(b *Batch[E, Note], t *Ticket, limit int) {
	first := r.first()
	end := first + min(limit, r.Len(), len(r.slots)-first)
	if first == end {
		return
	}
	r.ticket, r.seen = t, t.turn.Load()
	b.slots, b.ticket, b.turn = r.slots[first:end], t, r.seen
	if r.notes != nil {
		b.notes = r.notes[first:end]
	}
}

// A Batch is a run of elements on loan. Each stays in the ring until it is claimed.
type Batch[E, Note any] struct {
	slots  []E
	notes  []Note
	next   int
	ticket *Ticket
	turn   uint64 // of the ticket, when the loan began
}

// Claim takes the next element, or returns nil once the batch is used up or recalled. The note is
// nil or zero if the element has none.
//
// Both stay in their slots, which are the consumer's until it next claims or takes the owner's
// lock. By then it must have cleared the note, and should have cleared the element.
func (b *Batch[E, Note]) Claim() (e *E, note *Note) {
	i := b.next
	if turn := b.turn + uint64(i); i >= len(b.slots) || !b.ticket.turn.CompareAndSwap(turn, turn+1) {
		return nil, nil
	}
	if b.next++; i < len(b.notes) {
		note = &b.notes[i]
	}
	return &b.slots[i], note
}
