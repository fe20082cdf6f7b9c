package eventbus

import (
	"cmp"
	"slices"

	"github.com/eventbus/eventbus/internal/threshold"
)

// An Index finds the subscriptions to a topic that want an event's key. It selects what a Where on
// that key would, but a publish touches only the subscriptions that match. Make one with [NewIndex].
type Index[T any, K comparable] struct {
	// An index of equality is a range index in which every bound and every value is zero.
	ranges *RangeIndex[T, K, uint8]
}

// NewIndex makes an index of t. While the index has subscriptions, key runs once for each publish,
// in the publisher's goroutine. If it panics, or returns a key that cannot be hashed, that is one
// [Failure], and the topic's other subscriptions are unharmed. A key that holds NaN matches nothing.
func NewIndex[T any, K comparable](t *Topic[T], key func(T) K) *Index[T, K] {
	ranges := &RangeIndex[T, K, uint8]{topic: t}
	if key != nil {
		ranges.code = codeOf(key)
		ranges.key = func(v T) (K, uint8) { return key(v), 0 }
	}
	return &Index[T, K]{ranges}
}

// Equal selects the events whose key is k. If k holds NaN or cannot be hashed, Subscribe returns
// [ErrInvalid].
func (x *Index[T, K]) Equal(k K) Source[T] {
	var ranges *RangeIndex[T, K, uint8]
	if x != nil {
		ranges = x.ranges
	}
	return ranges.AtLeast(k, 0)
}

// A RangeIndex is an [Index] whose subscriptions also set a bound on an ordered value of the event.
// Make one with [NewRangeIndex].
//
// Among n subscriptions, adding or removing one costs O(log n), and a publish that matches m of
// them costs O(log n + m log m).
type RangeIndex[T any, K comparable, V cmp.Ordered] struct {
	topic *Topic[T]
	key   func(T) (K, V)
	code  uintptr // of the key function

	bounds [2]map[K]*threshold.Set[V, *route[T]] // by side; guarded by the bus's mutex
}

// A side says which end of a range a bound is.
type side uint8

const (
	lower side = iota
	upper
)

// NewRangeIndex makes an index of t by key and value. The key function runs as in [NewIndex].
func NewRangeIndex[T any, K comparable, V cmp.Ordered](t *Topic[T], key func(T) (K, V)) *RangeIndex[T, K, V] {
	return &RangeIndex[T, K, V]{topic: t, key: key, code: codeOf(key)}
}

// AtLeast selects the events whose key is k and whose value is v or more. If either holds NaN, or k
// cannot be hashed, Subscribe returns [ErrInvalid].
func (x *RangeIndex[T, K, V]) AtLeast(k K, v V) Source[T] { return x.source(lower, k, v) }

// AtMost selects the events whose key is k and whose value is v or less. If either holds NaN, or k
// cannot be hashed, Subscribe returns [ErrInvalid].
func (x *RangeIndex[T, K, V]) AtMost(k K, v V) Source[T] { return x.source(upper, k, v) }

func (x *RangeIndex[T, K, V]) source(s side, k K, v V) Source[T] {
	if x == nil || x.topic == nil {
		return source[T]{err: invalid("the index is nil, or has a nil topic")}
	}
	selected := x.topic.resolve()
	selected.connect = func(to sink[T]) attachment { return &bound[T, K, V]{x, x.topic.newRoute(to), k, v, s} }
	var nan bool
	switch err := try(func() { nan = holdsNaN(k) || holdsNaN(v) }); {
	case x.key == nil:
		selected.reject("the index has a nil key function")
	case err != nil:
		selected.reject("a key of type %T is unhashable", k)
	case nan:
		selected.reject("a key or bound that holds NaN can match nothing")
	}
	return selected
}

// holdsNaN reports whether v differs from itself. It panics on a value that a map would panic on,
// which lets that happen outside the mutex.
func holdsNaN[V comparable](v V) bool {
	same := v
	return v != same
}

func (x *RangeIndex[T, K, V]) empty() bool { return x.bounds[lower] == nil && x.bounds[upper] == nil }

// A bound is the place of a route in an index.
type bound[T any, K comparable, V cmp.Ordered] struct {
	index *RangeIndex[T, K, V]
	route *route[T]
	key   K
	value V
	side  side
}

func (b *bound[T, K, V]) attachLocked() {
	x, t := b.index, b.index.topic
	if x.empty() {
		t.indexes = append(slices.Clip(t.indexes), x)
		t.refreshSelectorsLocked()
	}
	if x.bounds[b.side] == nil {
		x.bounds[b.side] = map[K]*threshold.Set[V, *route[T]]{}
	}
	set := x.bounds[b.side][b.key]
	if set == nil {
		set = new(threshold.Set[V, *route[T]])
		x.bounds[b.side][b.key] = set
	}
	b.route.openLocked()
	set.Insert(b.value, b.route.order, b.route)
}

func (b *bound[T, K, V]) detachLocked() {
	x, t := b.index, b.index.topic
	b.route.closeLocked()
	set := x.bounds[b.side][b.key]
	if set.Delete(b.value, b.route.order); set.Empty() {
		delete(x.bounds[b.side], b.key)
	}
	if len(x.bounds[b.side]) == 0 {
		x.bounds[b.side] = nil
	}
	if x.empty() {
		i := slices.Index(t.indexes, indexer[T](x))
		t.indexes = slices.Concat(t.indexes[:i], t.indexes[i+1:])
		t.refreshSelectorsLocked()
	}
}

// An indexer is an index as its topic sees it, whatever its key.
type indexer[T any] interface {
	// appendMatches may panic, as it runs the key function.
	appendMatches(dst []*route[T], event T) []*route[T]
	keyCode() uintptr
}

func (x *RangeIndex[T, K, V]) keyCode() uintptr { return x.code }

func (x *RangeIndex[T, K, V]) appendMatches(dst []*route[T], event T) []*route[T] {
	k, v := x.key(event)
	if holdsNaN(k) || holdsNaN(v) {
		return dst
	}
	b := x.topic.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if set := x.bounds[lower][k]; set != nil {
		dst = set.AppendUpTo(dst, v)
	}
	if set := x.bounds[upper][k]; set != nil {
		dst = set.AppendFrom(dst, v)
	}
	return dst
}
