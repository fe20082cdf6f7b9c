package eventbus

import (
	"iter"

	"github.com/eventbus/eventbus/internal/keyed"
	"github.com/eventbus/eventbus/internal/roster"
	"github.com/eventbus/eventbus/internal/table"
)

// A Table keeps the last event of a topic for each key, for the life of the bus. It changes as an event is
// admitted, so a handler's Get never sees anything older than its own event. Make one with [NewTable].
//
// A Table is a [Source]. A subscription to it first gets what is kept at that instant, in sequence order, and
// then every later event, with no gap and no repeat. The kept events take none of the queue's capacity, are
// never dropped, expired or superseded, and have no publisher's values; Subscribe runs predicates and keys on
// them. The subscription needs a queue, with [Coalesce] or an explicit [OnFull], because the default would
// leave it stale in silence. [Workers] needs a [Key].
//
// With Coalesce on the table's key, room for every key, no [MaxAge] and no predicate on a field that changes,
// a subscriber always ends on the current values, in bounded memory, and never slows a publisher. Give it that
// key with [Key]: it does not inherit the table's. A removed key takes room until its removal is handled.
type Table[T any, K comparable] struct {
	topic   *Topic[T]
	key     keyFunc[T, K]
	removes func(T) bool
	all     source[T]

	// Guarded by the bus's mutex.
	entries table.Table[K, T]
	routes  roster.List[*route[T]]        // that take every key
	byKey   map[K]*roster.List[*route[T]] // that take one
}

// NewTable makes a table of the events of t whose publish begins from now on. An event for which removes is
// true is delivered like any other, and the table forgets its key; removes may be nil.
//
// Both functions run once for each publish, in the publisher's goroutine. If one panics, or the key holds NaN
// or cannot be hashed, that is one [Failure]: the table and its subscriptions go without the event.
func NewTable[T any, K comparable](t *Topic[T], key func(T) K, removes func(T) bool) *Table[T, K] {
	x := newTable(t, key, removes)
	if x.valid() {
		t.bus.mu.Lock()
		defer t.bus.mu.Unlock()
		t.addTableLocked(x)
	}
	return x
}

func newTable[T any, K comparable](t *Topic[T], key func(T) K, removes func(T) bool) *Table[T, K] {
	x := &Table[T, K]{topic: t, key: key, removes: removes, all: t.resolve()}
	if !t.valid() {
		return x
	}
	from := *x.all.origin
	from.kept, x.all.origin = true, &from
	x.all.connect = func(to sink[T]) attachment { return &tableRoute[T, K]{table: x, route: t.newRoute(to)} }
	if key == nil {
		x.all.reject("the table has a nil key function")
	}
	return x
}

func (t *Topic[T]) addTableLocked(x keeper[T]) {
	t.tables = append(t.tables, x)
	t.refreshSelectorsLocked()
}

func (x *Table[T, K]) valid() bool { return x != nil && x.topic.valid() && x.key != nil }

// usableKey reports whether a map could find k again.
func usableKey[K comparable](k K) (usable bool) {
	_ = try(func() { usable = !holdsNaN(k) }) // one that cannot be hashed panics
	return usable
}

// Get returns the last event with key k, and reports whether there is one.
func (x *Table[T, K]) Get(k K) (v T, ok bool) {
	if !x.valid() || !usableKey(k) {
		return v, false
	}
	x.topic.bus.mu.Lock()
	defer x.topic.bus.mu.Unlock()
	e, ok := x.entries.Get(k)
	return e.Value, ok
}

// Len is the number of keys.
func (x *Table[T, K]) Len() int {
	if !x.valid() {
		return 0
	}
	x.topic.bus.mu.Lock()
	defer x.topic.bus.mu.Unlock()
	return x.entries.Len()
}

// All yields what is kept at the instant that the loop begins, in sequence order. It copies that first, holding
// the bus's mutex for only a few entries at a time, so the loop's body may publish.
func (x *Table[T, K]) All() iter.Seq2[K, T] {
	return func(yield func(K, T) bool) {
		if !x.valid() {
			return
		}
		mu := &x.topic.bus.mu
		mu.Lock()
		snapshot := x.entries.Snapshot()
		mu.Unlock()
		for _, e := range snapshot.Read(mu) {
			if !yield(e.Key, e.Value) {
				return
			}
		}
	}
}

// Equal selects the kept event with key k, and the later ones. Like an [Index], it costs the publishes of other
// keys nothing. If k holds NaN or cannot be hashed, Subscribe returns [ErrInvalid].
func (x *Table[T, K]) Equal(k K) Source[T] {
	s := x.resolve()
	if !usableKey(k) {
		s.reject("a key of type %T that holds NaN or is unhashable can match nothing", k)
	}
	s.connect = func(to sink[T]) attachment { return &tableRoute[T, K]{table: x, route: x.topic.newRoute(to), key: &k} }
	return s
}

// Where returns the events of the table for which keep is true. See [Source].
func (x *Table[T, K]) Where(keep func(T) bool) Source[T] { return x.resolve().Where(keep) }

// Subscribe has h called for each kept event, and then for every later one. See [Table] for what it needs.
func (x *Table[T, K]) Subscribe(h Handler[T], opts ...SubscribeOption) (*Subscription, error) {
	return x.resolve().Subscribe(h, opts...)
}

func (x *Table[T, K]) resolve() source[T] {
	if x == nil || x.topic == nil {
		return source[T]{err: invalid("the State or Table is nil, or has a nil topic")}
	}
	return x.all
}

// A keeper is a table as its topic sees it, whatever its key.
type keeper[T any] interface {
	// prepare runs the user's functions, and may panic.
	prepare(v T, c *choice) (change[T], error)
	keyCode() uintptr
	applyLocked(c change[T], sequence uint64, v T)
	// routesLocked returns those that take every key, and those that take this one, each by order.
	routesLocked(keyed.Key) [2][]*route[T]
}

// A change is what an event will do to a table, if it is admitted.
type change[T any] struct {
	table   keeper[T]
	key     keyed.Key
	removes bool
}

func (x *Table[T, K]) keyCode() uintptr { return codeOf(x.key) }

func (x *Table[T, K]) prepare(v T, c *choice) (change[T], error) {
	if _, err := x.key.choose(v, c); err != nil {
		return change[T]{}, err
	}
	return change[T]{x, c.takeKey(), x.removes != nil && x.removes(v)}, nil
}

func (x *Table[T, K]) applyLocked(c change[T], sequence uint64, v T) {
	if k := c.key.(*keyed.Box[K]).Key; c.removes {
		x.entries.Delete(k)
	} else {
		x.entries.Put(table.Entry[K, T]{Sequence: sequence, Key: k, Value: v})
	}
}

func (x *Table[T, K]) routesLocked(key keyed.Key) (routes [2][]*route[T]) {
	routes[0] = x.routes.Snapshot()
	if list := x.byKey[key.(*keyed.Box[K]).Key]; list != nil {
		routes[1] = list.Snapshot()
	}
	return routes
}
