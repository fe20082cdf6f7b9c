// Package threshold keeps items in the order of a bound, and finds all those on one side of a value.
//
// It is a B+ tree. The items that a search returns lie side by side in memory, which keeps the
// search cheap when the set is far larger than the processor's caches.
package threshold

import (
	"cmp"
	"slices"
	"sort"
)

// The most entries in one node.
const width = 128

// A Set holds items, each under a bound and an id that is unique in the set. No bound may be NaN.
// The zero Set is empty.
type Set[V cmp.Ordered, E any] struct {
	entries  []entry[V, E] // in a branch, entries[i] separates children[i] from those before it
	children []*Set[V, E]  // nil in a leaf
}

type entry[V cmp.Ordered, E any] struct {
	bound V
	id    uint64
	item  E
}

// Empty reports whether the set has no items.
func (s *Set[V, E]) Empty() bool { return len(s.entries) == 0 }

// AppendUpTo appends the items whose bound is at most v.
func (s *Set[V, E]) AppendUpTo(dst []E, v V) []E {
	for i := range s.entries {
		switch e := &s.entries[i]; {
		case s.children != nil && (i == 0 || e.bound <= v):
			dst = s.children[i].AppendUpTo(dst, v)
		case e.bound <= v:
			dst = append(dst, e.item)
		default:
			return dst
		}
	}
	return dst
}

// AppendFrom appends the items whose bound is at least v.
func (s *Set[V, E]) AppendFrom(dst []E, v V) []E {
	for i := len(s.entries) - 1; i >= 0; i-- {
		e := &s.entries[i]
		if s.children != nil {
			dst = s.children[i].AppendFrom(dst, v)
		} else if e.bound >= v {
			dst = append(dst, e.item)
		}
		if e.bound < v {
			break
		}
	}
	return dst
}

// Insert adds an item.
func (s *Set[V, E]) Insert(bound V, id uint64, item E) {
	s.insert(entry[V, E]{bound, id, item})
	if len(s.entries) > width {
		old := *s
		*s = Set[V, E]{entries: []entry[V, E]{old.separator()}, children: []*Set[V, E]{&old}}
		s.split(0)
	}
}

func (s *Set[V, E]) insert(e entry[V, E]) {
	i := s.rank(e.bound, e.id)
	if s.children == nil {
		s.entries = slices.Insert(s.entries, i, e)
		return
	}
	if i == 0 {
		s.entries[0].bound, s.entries[0].id = e.bound, e.id
		i++
	}
	child := s.children[i-1]
	child.insert(e)
	if len(child.entries) > width {
		s.split(i - 1)
	}
}

// Delete removes the item with this bound and id, which must be in the set.
func (s *Set[V, E]) Delete(bound V, id uint64) {
	s.delete(bound, id)
	if len(s.children) == 1 {
		*s = *s.children[0]
	}
}

func (s *Set[V, E]) delete(bound V, id uint64) {
	i := s.rank(bound, id) - 1
	if s.children == nil {
		s.entries = slices.Delete(s.entries, i, i+1)
		return
	}
	s.children[i].delete(bound, id)
	if len(s.children[i].entries) < width/4 {
		s.merge(max(i-1, 0))
	}
}

// rank counts the entries up to and including the one for bound and id.
func (s *Set[V, E]) rank(bound V, id uint64) int {
	return sort.Search(len(s.entries), func(i int) bool {
		e := &s.entries[i]
		return e.bound > bound || e.bound == bound && e.id > id
	})
}

func (s *Set[V, E]) separator() entry[V, E] {
	return entry[V, E]{bound: s.entries[0].bound, id: s.entries[0].id}
}

// split halves children[i].
func (s *Set[V, E]) split(i int) {
	left, right := s.children[i], new(Set[V, E])
	left.entries, right.entries = halve(left.entries)
	left.children, right.children = halve(left.children)
	s.entries = slices.Insert(s.entries, i+1, right.separator())
	s.children = slices.Insert(s.children, i+1, right)
}

// merge joins children[i] to the next, and splits them evenly if they are too many for one node.
func (s *Set[V, E]) merge(i int) {
	left, right := s.children[i], s.children[i+1]
	left.entries = append(left.entries, right.entries...)
	left.children = append(left.children, right.children...)
	s.entries = slices.Delete(s.entries, i+1, i+2)
	s.children = slices.Delete(s.children, i+1, i+2)
	if len(left.entries) > width {
		s.split(i)
	}
}

// halve copies both halves, so that neither keeps the capacity of the whole.
func halve[E any](s []E) (left, right []E) {
	return slices.Clone(s[:len(s)/2]), slices.Clone(s[len(s)/2:])
}
