package eventbus

import (
	"cmp"
	"slices"
)

// selectors is a snapshot of the routes that a topic must ask about each event.
type selectors[T any] struct {
	filtered []*route[T]
	indexes  []indexer[T]
}

func (t *Topic[T]) refreshSelectorsLocked() {
	if t.filtered.Len() == 0 && len(t.indexes) == 0 {
		t.selectors.Store(nil)
		return
	}
	t.selectors.Store(&selectors[T]{t.filtered.Snapshot(), t.indexes})
}

// A selection holds the routes that chose one event. Its slices are used again by later publishes.
type selection[T any] struct {
	handlers []*route[T]
	queues   []*route[T]
	scratch  []*route[T]
	faults   []fault[T]
}

// A fault is a panic in the predicate of a route, or in the key function of an index.
type fault[T any] struct {
	route *route[T]
	index indexer[T]
	err   error
}

// choose runs the key functions and predicates. The caller must release the result.
func (t *Topic[T]) choose(from *selectors[T], v T) *selection[T] {
	s, _ := t.selections.Get().(*selection[T])
	if s == nil {
		s = new(selection[T])
	}
	for _, x := range from.indexes {
		if err := try(func() { s.scratch = x.appendMatches(s.scratch, v) }); err != nil {
			s.faults = append(s.faults, fault[T]{index: x, err: err})
		}
	}
	s.consider(from.filtered, v)
	s.consider(s.scratch, v)
	s.scratch = emptied(s.scratch)
	slices.SortFunc(s.handlers, func(a, b *route[T]) int { return cmp.Compare(a.order, b.order) })
	return s
}

func (s *selection[T]) consider(routes []*route[T], v T) {
	for i := 0; i < len(routes); i++ {
		err := try(func() {
			for ; i < len(routes); i++ {
				switch r := routes[i]; {
				case r.Gone() || r.keep != nil && !r.keep(v):
				case r.queue != nil:
					s.queues = append(s.queues, r)
				default:
					s.handlers = append(s.handlers, r)
				}
			}
		})
		if err != nil {
			s.faults = append(s.faults, fault[T]{route: routes[i], err: err})
		}
	}
}

// admitLocked does for the chosen routes what their topic has done for the plain ones.
func (s *selection[T]) admitLocked(p *publication, v *T) {
	for _, f := range s.faults {
		switch {
		case f.index != nil:
			p.failKeyLocked(p.topic.bus.registry.funcName(f.index.keyCode()), *v, f.err)
		case !f.route.Gone():
			p.failLocked(f.route.sub, *v, f.err)
		}
	}
	if len(s.queues) > 0 {
		offerLocked(p, s.queues, v)
	}
	for _, routes := range [...][]*route[T]{s.handlers, s.queues} {
		for _, r := range routes {
			if r.once && !r.Gone() {
				r.sub.spendLocked()
			}
		}
	}
}

// mergeHandlers returns the chosen sync routes and the plain ones, in subscription order.
func (s *selection[T]) mergeHandlers(plain []*route[T]) []*route[T] {
	chosen := s.handlers
	switch {
	case len(chosen) == 0:
		return plain
	case len(plain) == 0:
		return chosen
	}
	for _, r := range plain {
		for len(chosen) > 0 && chosen[0].order < r.order {
			s.scratch, chosen = append(s.scratch, chosen[0]), chosen[1:]
		}
		s.scratch = append(s.scratch, r)
	}
	s.scratch = append(s.scratch, chosen...)
	return s.scratch
}

func (t *Topic[T]) release(s *selection[T]) {
	*s = selection[T]{emptied(s.handlers), emptied(s.queues), emptied(s.scratch), nil}
	t.selections.Put(s)
}

// emptied keeps the capacity of s, and nothing that it pointed to.
func emptied[E any](s []E) []E {
	clear(s)
	return s[:0]
}
