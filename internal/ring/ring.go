// Package ring is a growable first-in, first-out buffer whose one consumer can take a run of
// elements without holding the lock that guards everything else.
//
// The owner calls every method under a lock of its own, except [Loan.Claim]. During a loan, the owner
// may push, [Cursor.Sync] and [Cursor.Recall]; it must recall the loan before it does anything else.
package ring

import (
	"reflect"
	"sync/atomic"

	"github.com/eventbus/eventbus/internal/spare"
)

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

func (c *Cursor) advance(turn uint64) int {
	claimed := int32(turn - c.seen)
	c.seen = turn
	c.length -= claimed
	return int(claimed)
}

// Columns hold a run of elements. Each may have a V and an S, which are kept apart, so that elements
// without them take less room in the processor's caches. A column that no element needs is empty.
type Columns[E, V, S any] struct {
	Elements []E
	Values   []V
	Stamps   []S
}

// Reset empties the columns and keeps their capacity.
func (c *Columns[E, V, S]) Reset() {
	clear(c.Elements)
	clear(c.Values)
	*c = Columns[E, V, S]{c.Elements[:0], c.Values[:0], c.Stamps[:0]}
}

// A Ring holds up to 2^30 elements. Any may have a value, and either all or none have a stamp. The zero
// Ring is empty.
type Ring[E, V, S any] struct {
	Cursor
	// There is one slot more than room, so that no push lands on the element that the borrower
	// has claimed and is still reading.
	elements []E
	values   []V // nil until an element has one; zero for those that have none
	more     *more[E, V, S]
}

// more is what only some rings need.
type more[E, V, S any] struct {
	stamps []S

	// A ring that has outgrown smallBytes goes back to its small slots when it rests. It takes up the large
	// ones again for the next burst, unless the garbage collector has had them meanwhile.
	small Columns[E, V, S]
	large *Columns[E, V, S] // nil while the small slots are in use
	spare spare.Spare[Columns[E, V, S]]
}

// How much an idle ring may keep for its elements.
const smallBytes = 2 << 10

// Push adds a slot at the end, for the caller to fill. The ring must not be cramped.
func (r *Ring[E, V, S]) Push() *E {
	slot := &r.elements[r.write]
	r.length++
	if r.write++; r.write > r.room {
		r.write = 0
	}
	return slot
}

// SetValue gives a value to the element that will be pushed next.
func (r *Ring[E, V, S]) SetValue(v V) {
	if r.values == nil {
		r.values = make([]V, len(r.elements))
	}
	r.values[r.write] = v
}

// SetStamp gives a stamp to the element that will be pushed next.
func (r *Ring[E, V, S]) SetStamp(s S) {
	if r.stamps() == nil {
		r.makeMore().stamps = make([]S, len(r.elements))
	}
	r.more.stamps[r.write] = s
}

func (r *Ring[E, V, S]) stamps() []S {
	if r.more == nil {
		return nil
	}
	return r.more.stamps
}

func (r *Ring[E, V, S]) makeMore() *more[E, V, S] {
	if r.more == nil {
		r.more = new(more[E, V, S])
	}
	return r.more
}

// FirstStamp points at the stamp of the first element, which must have one.
func (r *Ring[E, V, S]) FirstStamp() *S { return &r.more.stamps[r.first()] }

// Pop moves the first element out, with what it has. The ring must not be empty.
func (r *Ring[E, V, S]) Pop(e *E, v *V, s *S) {
	i := r.first()
	move(e, &r.elements[i])
	if r.values != nil {
		move(v, &r.values[i])
	}
	if stamps := r.stamps(); stamps != nil {
		*s = stamps[i]
	}
	r.length--
}

func move[E any](dst, src *E) {
	var zero E
	*dst = *src
	*src = zero
}

// PopMany moves the first n elements to the end of dst.
func (r *Ring[E, V, S]) PopMany(dst *Columns[E, V, S], n int) {
	first := r.first()
	dst.Elements = moveRun(dst.Elements, r.elements, first, n)
	if r.values != nil {
		dst.Values = moveRun(dst.Values, r.values, first, n)
	}
	if stamps := r.stamps(); stamps != nil {
		dst.Stamps = moveRun(dst.Stamps, stamps, first, n)
	}
	r.length -= int32(n)
}

// moveRun appends n slots of a column to dst, wrapping round its end, and clears them.
func moveRun[E any](dst, column []E, first, n int) []E {
	head := column[first:min(first+n, len(column))]
	tail := column[:n-len(head)]
	dst = append(append(dst, head...), tail...)
	clear(head)
	clear(tail)
	return dst
}

// Grow at least doubles the slots, or adds as many as make room for limit elements.
func (r *Ring[E, V, S]) Grow(limit int) {
	var to Columns[E, V, S]
	size := int(min(2*int64(r.room)+1, int64(limit))) + 1
	if small := smallBytes / max(int(reflect.TypeFor[E]().Size()), 1); size > max(small, 2) && r.makeMore().large == nil {
		r.more.small, r.more.large = r.columns(), r.more.spare.Get()
		to, *r.more.large = *r.more.large, Columns[E, V, S]{}
		size = max(size, len(to.Elements))
	}
	if to.Elements == nil {
		to.Elements = make([]E, size)
	}
	first, n := r.first(), r.Len()
	r.use(Columns[E, V, S]{
		regrow(to.Elements, size, r.elements, first, n),
		regrow(to.Values, size, r.values, first, n),
		regrow(to.Stamps, size, r.stamps(), first, n),
	})
	r.room, r.write = int32(size-1), r.length
}

// regrow moves n slots of a column to the start of one of the given size, which is to if that is such a one.
func regrow[E any](to []E, size int, column []E, first, n int) []E {
	if len(to) != size {
		to = nil
	}
	switch {
	case column == nil:
		return to
	case to == nil:
		to = make([]E, size)
	}
	return moveRun(to[:0], column, first, n)[:size]
}

func (r *Ring[E, V, S]) columns() Columns[E, V, S] {
	return Columns[E, V, S]{r.elements, r.values, r.stamps()}
}

func (r *Ring[E, V, S]) use(c Columns[E, V, S]) {
	if r.elements, r.values = c.Elements, c.Values; r.more != nil {
		r.more.stamps = c.Stamps
	}
}

// Rest is for a ring that is empty, and whose consumer has finished with its last element. The ring starts
// again from its first slot, which is the likeliest to be in a cache, and lets go of what a burst made it take.
func (r *Ring[E, V, S]) Rest() {
	if r.write = 0; r.more != nil && r.more.large != nil {
		*r.more.large, r.more.large = r.columns(), nil
		r.use(r.more.small)
		r.room = int32(len(r.elements) - 1)
	}
}

// Reset drops every element, and the slots.
func (r *Ring[E, V, S]) Reset() { *r = Ring[E, V, S]{} }

// Lend fills an empty loan with up to limit of the first elements, for the consumer to claim.
func (r *Ring[E, V, S]) Lend(l *Loan[E, V, S], t *Ticket, limit int) {
	first := r.first()
	end := first + min(limit, r.Len(), len(r.elements)-first)
	if first == end {
		return
	}
	r.ticket, r.seen = t, t.turn.Load()
	l.Elements, l.ticket, l.turn = r.elements[first:end], t, r.seen
	if r.values != nil {
		l.Values = r.values[first:end]
	}
	if stamps := r.stamps(); stamps != nil {
		l.Stamps = stamps[first:end]
	}
}

// A Loan is a run of elements that the consumer may claim in order. Each stays in the ring until then.
type Loan[E, V, S any] struct {
	Columns[E, V, S]
	ticket *Ticket
	turn   uint64 // of the ticket, when the loan began
}

// Claim takes element i, which must be the next, and reports false once the loan is used up or recalled.
//
// The element stays in its slots, which are the consumer's until it next claims or takes the owner's
// lock. By then it must have cleared the value, and should have cleared the element.
func (l *Loan[E, V, S]) Claim(i int) bool {
	turn := l.turn + uint64(i)
	return i < len(l.Elements) && l.ticket.turn.CompareAndSwap(turn, turn+1)
}
