package eventbus

import (
	"cmp"
	"slices"

	"github.com/eventbus/eventbus/internal/keyed"
)

// selectors is a snapshot of what a topic must ask about each event before it admits it.
type selectors[T any] struct {
	filtered []*route[T]
	indexes  []indexer[T]
	tables   []keeper[T]
}

func (t *Topic[T]) refreshSelectorsLocked() {
	if t.filtered.Len() == 0 && len(t.indexes) == 0 && len(t.tables) == 0 {
		t.selectors.Store(nil)
		return
	}
	t.selectors.Store(&selectors[T]{t.filtered.Snapshot(), t.indexes, t.tables})
}

// A selection holds the routes that chose one event. Its slices are used again by later publishes.
type selection[T any] struct {
	handlers []*route[T]
	queues   []*route[T] // that have no Key
	keyed    []keyedRoute[T]
	changes  []change[T]
	faults   []fault[T]
	asked    uint64 // the routes of tables have been asked up to this order
	scratch  []*route[T]
	choice
}

type keyedRoute[T any] struct {
	*route[T]
	key keyed.Key
}

// A fault is the failure of a route's predicate or key, or of the key function of an index or a table.
type fault[T any] struct {
	route   *route[T] // nil for a key function
	keyCode uintptr
	err     error
}

// choose runs the key functions and predicates. The caller should release the result.
func (t *Topic[T]) choose(from *selectors[T], v *T) *selection[T] {
	s, _ := t.selections.Get().(*selection[T])
	if s == nil {
		s = new(selection[T])
	}
	for _, x := range from.tables {
		var c change[T]
		var err error
		panicked := try(func() { c, err = x.prepare(*v, &s.choice) })
		if panicked != nil || err != nil {
			s.faults, s.key = append(s.faults, fault[T]{keyCode: x.keyCode(), err: cmp.Or(panicked, err)}), nil
		} else {
			s.changes = append(s.changes, c)
		}
	}
	for _, x := range from.indexes {
		if err := try(func() { s.scratch = x.appendMatches(s.scratch, *v) }); err != nil {
			s.faults = append(s.faults, fault[T]{keyCode: x.keyCode(), err: err})
		}
	}
	if s.consider(from.filtered, v); len(s.scratch) > 0 {
		s.consider(s.scratch, v)
		empty(&s.scratch)
		slices.SortFunc(s.handlers, func(a, b *route[T]) int { return cmp.Compare(a.order, b.order) })
	}
	return s
}

// consider asks each route about the event. One recover serves until a route fails.
func (s *selection[T]) consider(routes []*route[T], v *T) {
	for i := 0; i < len(routes); i++ {
		var err error
		panicked := try(func() {
			for ; i < len(routes); i++ {
				r := routes[i]
				if r.Gone() || r.merged && s.visited[r.sub] || r.keep != nil && !r.keep(*v) {
					continue
				}
				selected := true
				if r.then != nil {
					if selected, err = r.then(*v, &s.choice); err != nil {
						return
					}
				}
				if selected {
					s.add(r)
				}
			}
		})
		if panicked != nil || err != nil {
			if s.faults = append(s.faults, fault[T]{route: routes[i], err: cmp.Or(panicked, err)}); routes[i].merged {
				s.firstVisit(routes[i].sub)
			}
		}
	}
}

func (s *selection[T]) add(r *route[T]) {
	switch {
	case s.key != nil:
		s.keyed = append(s.keyed, keyedRoute[T]{r, s.takeKey()})
	case r.queue != nil:
		s.queues = append(s.queues, r)
	default:
		s.handlers = append(s.handlers, r)
	}
	if r.merged {
		s.firstVisit(r.sub)
	}
}

// catchUp asks the routes of the topic's tables that have yet to be asked. One that is attached before the
// event is admitted would otherwise miss it, as it is not in that route's snapshot either. It is called with
// the mutex and returns with it, but gives it up to run predicates and keys.
func (s *selection[T]) catchUp(t *Topic[T], v *T) {
	for len(s.changes) > 0 && s.asked != t.opened {
		for _, c := range s.changes {
			for _, routes := range c.table.routesLocked(c.key) {
				i := len(routes)
				for i > 0 && routes[i-1].order > s.asked {
					i--
				}
				for _, r := range routes[i:] {
					if r.keep == nil && r.then == nil {
						s.add(r)
					} else {
						s.scratch = append(s.scratch, r)
					}
				}
			}
		}
		if s.asked = t.opened; len(s.scratch) > 0 {
			t.bus.mu.Unlock()
			s.consider(s.scratch, v)
			empty(&s.scratch)
			t.bus.mu.Lock()
		}
	}
}

// staleLocked reports whether catchUp has any route to ask.
func (s *selection[T]) staleLocked(t *Topic[T]) bool {
	return s.asked != t.opened && slices.ContainsFunc(s.changes, func(c change[T]) bool {
		for _, routes := range c.table.routesLocked(c.key) {
			if len(routes) > 0 && routes[len(routes)-1].order > s.asked {
				return true
			}
		}
		return false
	})
}

// recipients yields the chosen routes that have a queue, each with its key or nil.
func (s *selection[T]) recipients(yield func(*route[T], keyed.Key) bool) {
	for _, r := range s.queues {
		if !yield(r, nil) {
			return
		}
	}
	for _, r := range s.keyed {
		if !yield(r.route, r.key) {
			return
		}
	}
}

// admitLocked changes the tables, and does for the chosen routes what their topic has done for the plain ones.
func (s *selection[T]) admitLocked(p *publication, v *T) {
	for _, c := range s.changes {
		c.table.applyLocked(c, p.sequence, *v)
	}
	for _, f := range s.faults {
		switch {
		case f.route == nil:
			p.failKeyLocked(p.topic.bus.registry.funcName(f.keyCode), *v, f.err)
		case !f.route.Gone():
			p.failLocked(f.route.sub, *v, f.err)
		}
	}
	if len(s.queues) > 0 {
		offerLocked(p, s.queues, v)
	}
	for _, r := range s.keyed {
		r.offerLocked(p, v, r.key)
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
	empty(&s.handlers)
	empty(&s.queues)
	empty(&s.keyed)
	empty(&s.changes)
	empty(&s.faults)
	empty(&s.scratch)
	s.asked = 0
	s.reset()
	t.selections.Put(s)
}

// empty keeps the capacity of a slice, and nothing that it pointed to.
func empty[E any](s *[]E) {
	if len(*s) > 0 {
		clear(*s)
		*s = (*s)[:0]
	}
}
