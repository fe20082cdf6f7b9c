// Package table keeps the last value of each key, in the order of their sequence numbers. A snapshot of
// it is taken in constant time, and read a little at a time while the table goes on changing.
//
// The owner calls every method under a lock of its own, except [Snapshot.Read].
package table

import (
	"cmp"
	"runtime"
	"slices"
	"sync"

	"github.com/eventbus/eventbus/internal/linked"
)

// How many entries Read copies in one hold of the lock.
const chunkSize = 128

// An Entry is a key with its last value.
type Entry[K comparable, V any] struct {
	Sequence uint64
	Key      K
	Value    V
}

type node[K comparable, V any] struct {
	link linked.Link[node[K, V]]
	Entry[K, V]
}

// A Table maps keys to values. The zero Table is empty.
type Table[K comparable, V any] struct {
	nodes     map[K]*node[K, V]
	order     linked.List[node[K, V]] // by sequence
	snapshots []*Snapshot[K, V]       // that are still being read
}

// Len is the number of keys.
func (t *Table[K, V]) Len() int { return len(t.nodes) }

// Get returns the entry of k.
func (t *Table[K, V]) Get(k K) (e Entry[K, V], ok bool) {
	if n := t.nodes[k]; n != nil {
		return n.Entry, true
	}
	return e, false
}

// Put sets the entry of a key. Its sequence must be above all earlier ones.
func (t *Table[K, V]) Put(e Entry[K, V]) {
	n := t.nodes[e.Key]
	if n != nil {
		t.unlink(n)
	} else {
		if t.nodes == nil {
			t.nodes = map[K]*node[K, V]{}
		}
		n = new(node[K, V])
		t.nodes[e.Key] = n
	}
	n.Entry = e
	t.order.Push(n, &n.link)
}

// Delete forgets k.
func (t *Table[K, V]) Delete(k K) {
	if n := t.nodes[k]; n != nil {
		t.unlink(n)
		if delete(t.nodes, k); len(t.nodes) == 0 {
			t.nodes = nil // a map never shrinks
		}
	}
}

// unlink takes n out of the order, once it has given a copy to each snapshot that has yet to read it.
func (t *Table[K, V]) unlink(n *node[K, V]) {
	for _, s := range t.snapshots {
		if s.next != nil && s.next.Sequence <= n.Sequence && n.Sequence <= s.last {
			if s.saved = append(s.saved, n.Entry); s.next == n {
				s.advance()
			}
		}
	}
	t.order.Remove(&n.link)
}

// A Snapshot is a table as it stood at one moment.
type Snapshot[K comparable, V any] struct {
	table *Table[K, V]
	size  int
	last  uint64        // the highest sequence in it
	next  *node[K, V]   // to read; nil at the end
	saved []Entry[K, V] // changed before they were read
}

// Snapshot begins a snapshot, which the caller must go on to read.
func (t *Table[K, V]) Snapshot() *Snapshot[K, V] {
	s := &Snapshot[K, V]{table: t, size: t.Len(), next: t.order.First()}
	if s.next != nil {
		s.last = t.order.Last().Sequence
	}
	t.snapshots = append(t.snapshots, s)
	return s
}

func (s *Snapshot[K, V]) advance() {
	if s.next = s.next.link.Next(); s.next != nil && s.next.Sequence > s.last {
		s.next = nil
	}
}

// Read returns the entries in sequence order. It takes the owner's lock for only a few at a time.
func (s *Snapshot[K, V]) Read(lock sync.Locker) []Entry[K, V] {
	entries, chunk := make([]Entry[K, V], 0, s.size), make([]Entry[K, V], 0, min(s.size, chunkSize))
	for done := false; !done; {
		lock.Lock()
		for chunk = chunk[:0]; s.next != nil && len(chunk) < chunkSize; s.advance() {
			chunk = append(chunk, s.next.Entry)
		}
		saved := s.saved
		if s.saved, done = nil, s.next == nil; done {
			s.table.snapshots = slices.DeleteFunc(s.table.snapshots, func(other *Snapshot[K, V]) bool { return other == s })
		}
		lock.Unlock()

		// The first write to a page is slow, so it is made here, and whoever waits for the lock gets a turn.
		if entries = append(append(entries, chunk...), saved...); !done {
			runtime.Gosched()
		}
	}
	slices.SortFunc(entries, func(a, b Entry[K, V]) int { return cmp.Compare(a.Sequence, b.Sequence) })
	return entries
}
