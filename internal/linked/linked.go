// Package linked is a doubly linked list whose links live inside its elements, so that it allocates
// nothing, and an element can be in several lists at once.
package linked

import "iter"

// A Link is an element's place in one [List].
type Link[E any] struct {
	prev, next *Link[E]
	element    *E // nil while it is in no list
}

// Listed reports whether the link is in a list.
func (l *Link[E]) Listed() bool { return l.element != nil }

// Next returns the element after this one, or nil.
func (l *Link[E]) Next() *E { return l.next.get() }

// Prev returns the element before this one, or nil.
func (l *Link[E]) Prev() *E { return l.prev.get() }

func (l *Link[E]) get() *E {
	if l == nil {
		return nil
	}
	return l.element
}

// A List holds elements in order. The zero List is empty.
type List[E any] struct {
	first, last *Link[E]
	length      int
}

// Len is the number of elements.
func (l *List[E]) Len() int { return l.length }

// First returns the first element, or nil.
func (l *List[E]) First() *E { return l.first.get() }

// Last returns the last element, or nil.
func (l *List[E]) Last() *E { return l.last.get() }

// Push adds e at the end, by a link of its own that is in no list.
func (l *List[E]) Push(e *E, link *Link[E]) { l.InsertAfter(l.last, e, link) }

// InsertAfter adds e behind prev, or at the front if prev is nil.
func (l *List[E]) InsertAfter(prev *Link[E], e *E, link *Link[E]) {
	link.element, link.prev = e, prev
	if prev == nil {
		link.next, l.first = l.first, link
	} else {
		link.next, prev.next = prev.next, link
	}
	if link.next == nil {
		l.last = link
	} else {
		link.next.prev = link
	}
	l.length++
}

// Remove takes out the element of link, which must be in this list.
func (l *List[E]) Remove(link *Link[E]) {
	if link.prev == nil {
		l.first = link.next
	} else {
		link.prev.next = link.next
	}
	if link.next == nil {
		l.last = link.prev
	} else {
		link.next.prev = link.prev
	}
	*link = Link[E]{}
	l.length--
}

// All yields the elements in order. The list must not change meanwhile.
func (l *List[E]) All() iter.Seq[*E] {
	return func(yield func(*E) bool) {
		for link := l.first; link != nil && yield(link.element); {
			link = link.next
		}
	}
}
