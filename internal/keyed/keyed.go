// Package keyed is a first-in, first-out queue whose elements have keys. It can keep only the newest
// element of each key, and it can hand out the elements of a key one at a time.
//
// The owner calls every method under a lock of its own, except [Queue.Seed].
package keyed

import (
	"github.com/eventbus/eventbus/internal/linked"
	"github.com/eventbus/eventbus/internal/spare"
)

// A Queue holds elements of type E. Set its options before its first use.
//
// Elements stand in line in the order that they were pushed, behind any seeds. A cursor walks the line:
// each element that it passes is either ready to be taken, or parked behind the one that has its key's
// turn. So each element is looked at once, however long its key is stuck.
type Queue[K comparable, E any] struct {
	Coalesce  bool // an element replaces the queued one with its key, and takes its place in line
	Exclusive bool // no element is taken while another with its key is leased

	staged, seeds, line segment[K, E]
	byAge               linked.List[node[K, E]] // the line, by the time of the last replacement
	ready               linked.List[node[K, E]]
	unseen              int // elements that the cursor has yet to pass
	closed              bool

	storage *storage[K, E] // nil at rest
	spare   spare.Spare[storage[K, E]]
}

type segment[K comparable, E any] struct {
	linked.List[node[K, E]]
	cursor *node[K, E] // the first that is unseen
}

type node[K comparable, E any] struct {
	inLine, inAge linked.Link[node[K, E]]
	inTurn        linked.Link[node[K, E]] // in the ready list, or among the parked of its key
	state         *keyState[K, E]         // nil if keys play no part, and for a seed that is unseen
	seed, parked  bool
	key           K // of a seed
	element       E
}

// A keyState exists while its key has an element that is queued or leased.
type keyState[K comparable, E any] struct {
	queue       *Queue[K, E]
	key         K
	elements    int
	replaceable *node[K, E]
	taken       bool // an element that is ready or leased has the turn
	parked      linked.List[node[K, E]]
}

// storage is what a queue needs only while it has elements.
type storage[K comparable, E any] struct {
	states     map[K]*keyState[K, E]
	found      *keyState[K, E] // by the last search; it may have been recycled since
	freeNodes  []*node[K, E]
	freeStates []*keyState[K, E]
}

// find returns nil if k has no state. One publish asks for its key up to three times, and hashes it once.
func (s *storage[K, E]) find(k K) *keyState[K, E] {
	if f := s.found; f == nil || f.queue == nil || f.key != k {
		s.found = s.states[k]
	}
	return s.found
}

// Len is the number of elements, not counting seeds.
func (q *Queue[K, E]) Len() int { return q.line.Len() }

// Seeds is the number of seeds in line.
func (q *Queue[K, E]) Seeds() int { return q.seeds.Len() }

// Replaces reports whether an element with this key would replace another.
func (q *Queue[K, E]) Replaces(key Key) bool {
	if !q.Coalesce || q.storage == nil {
		return false
	}
	s := q.storage.find(unbox[K](key))
	return s != nil && s.replaceable != nil
}

// Push adds an element, and reports whether it has replaced another.
func (q *Queue[K, E]) Push(key Key, e *E) (replaced bool) {
	var s *keyState[K, E]
	if q.Coalesce || q.Exclusive {
		s = q.stateOf(unbox[K](key))
	}
	if q.Coalesce && s.replaceable != nil {
		n := s.replaceable
		n.element = *e
		q.byAge.Remove(&n.inAge)
		q.byAge.Push(n, &n.inAge)
		return true
	}
	n := reuse(&q.inUse().freeNodes)
	if n.element, n.state = *e, s; s != nil {
		s.elements++
	}
	if q.Coalesce {
		s.replaceable = n
		q.byAge.Push(n, &n.inAge)
	}
	q.line.push(n)
	q.unseen++
	return false
}

// Seed stages an element to go ahead of all that are pushed, and never to be replaced. It needs no lock,
// as long as one goroutine makes every call, and then calls [Queue.Open].
func (q *Queue[K, E]) Seed(key Key, e *E) {
	q.staged.push(&node[K, E]{seed: true, key: unbox[K](key), element: *e})
}

// Open puts the seeds in line. It must come before the first call of Ready.
func (q *Queue[K, E]) Open() {
	q.seeds, q.staged = q.staged, segment[K, E]{}
	q.unseen += q.seeds.Len()
}

// Ready reports whether an element can be taken, other than the last withheld in line.
func (q *Queue[K, E]) Ready(withheld int) bool {
	for q.ready.Len() == 0 && q.unseen > withheld {
		from := &q.line
		if q.seeds.cursor != nil {
			from = &q.seeds
		}
		n := from.cursor
		from.cursor = n.inLine.Next()
		q.unseen--
		if q.Exclusive && n.seed {
			n.state = q.stateOf(n.key)
			n.state.elements++
		}
		if n.parked = q.Exclusive && n.state.taken; n.parked {
			n.state.parked.Push(n, &n.inTurn)
			continue
		}
		if q.ready.Push(n, &n.inTurn); q.Exclusive {
			n.state.taken = true
		}
	}
	return q.ready.Len() > 0
}

// A Lease is a key's turn. Until it is released, no other element with that key is ready.
type Lease interface{ Release() }

// Take moves the next element to e, after Ready has reported true. The lease is nil unless the queue is
// Exclusive.
func (q *Queue[K, E]) Take(e *E) Lease {
	s := q.unlink(q.ready.First(), e)
	if q.Exclusive {
		return s
	}
	q.forget(s)
	return nil
}

// Release implements [Lease].
func (s *keyState[K, E]) Release() {
	q := s.queue
	if q.closed {
		return
	}
	if n := s.parked.First(); n != nil {
		s.parked.Remove(&n.inTurn)
		q.ready.Push(n, &n.inTurn)
		n.parked = false
	} else {
		s.taken = false
	}
	q.forget(s)
}

// A Choice names one element of a queue that has such an element.
type Choice uint8

// The elements that can be looked at and removed.
const (
	Next    Choice = iota // the one that Take would take
	First                 // the first in line that is no seed
	Stalest               // of those that are no seed, the one pushed longest ago
	Any                   // the first in line
)

func (q *Queue[K, E]) find(c Choice) *node[K, E] {
	switch {
	case c == Next:
		return q.ready.First()
	case c == Stalest && q.Coalesce:
		return q.byAge.First()
	case c == Any && q.seeds.Len() > 0:
		return q.seeds.First()
	}
	return q.line.First()
}

// Peek points at an element.
func (q *Queue[K, E]) Peek(c Choice) *E { return &q.find(c).element }

// Remove moves an element to e.
func (q *Queue[K, E]) Remove(c Choice, e *E) {
	n := q.find(c)
	hadTurn := q.Exclusive && n.inTurn.Listed() && !n.parked
	if s := q.unlink(n, e); hadTurn {
		s.Release()
	} else {
		q.forget(s)
	}
}

// Rest lets the garbage collector have the memory of a queue with no element and no lease.
func (q *Queue[K, E]) Rest() { q.storage = nil }

// Close drops every element. Afterwards the queue takes none, and its leases mean nothing.
func (q *Queue[K, E]) Close() { *q = Queue[K, E]{closed: true} }

// unlink moves the element of n to e, and returns the state of its key, in which it still counts.
func (q *Queue[K, E]) unlink(n *node[K, E], e *E) *keyState[K, E] {
	s, from := n.state, &q.line
	if n.seed {
		from = &q.seeds
	}
	switch {
	case n.parked:
		s.parked.Remove(&n.inTurn)
	case n.inTurn.Listed():
		q.ready.Remove(&n.inTurn)
	default:
		q.unseen--
	}
	if from.cursor == n {
		from.cursor = n.inLine.Next()
	}
	if from.Remove(&n.inLine); n.inAge.Listed() {
		q.byAge.Remove(&n.inAge)
		s.replaceable = nil
	}
	if *e = n.element; !n.seed {
		recycle(&q.storage.freeNodes, n)
	}
	return s
}

func (s *segment[K, E]) push(n *node[K, E]) {
	if s.Push(n, &n.inLine); s.cursor == nil {
		s.cursor = n
	}
}

func (q *Queue[K, E]) inUse() *storage[K, E] {
	if q.storage == nil {
		q.storage = q.spare.Get()
	}
	return q.storage
}

func (q *Queue[K, E]) stateOf(k K) *keyState[K, E] {
	storage := q.inUse()
	s := storage.find(k)
	if s == nil {
		if storage.states == nil {
			storage.states = map[K]*keyState[K, E]{}
		}
		s = reuse(&storage.freeStates)
		s.queue, s.key, storage.states[k] = q, k, s
	}
	return s
}

// forget counts an element out of s, which may be nil.
func (q *Queue[K, E]) forget(s *keyState[K, E]) {
	if s == nil {
		return
	}
	if s.elements--; s.elements == 0 {
		delete(q.storage.states, s.key)
		recycle(&q.storage.freeStates, s)
	}
}

func reuse[T any](free *[]*T) *T {
	last := len(*free) - 1
	if last < 0 {
		return new(T)
	}
	v := (*free)[last]
	(*free)[last], *free = nil, (*free)[:last]
	return v
}

func recycle[T any](free *[]*T, v *T) {
	var zero T
	*v, *free = zero, append(*free, v)
}
