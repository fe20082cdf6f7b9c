package eventbus

import (
	"context"
	"math"
	"sync/atomic"
)

// A route takes the events of one topic to one subscription. Every source, mode and option is
// resolved into routes at Subscribe, so that a publish needs to know of nothing else.
type route[T any] struct {
	// until is the sequence number of the last event admitted before the route was closed. It lets
	// a publish tell, with no lock, which routes of its snapshot were open at its admission.
	until atomic.Uint64

	handler[T] // of a sync subscription

	queue   *queue            // of a queued one, which is filled through one of these:
	buffer  *buffer[T]        // if it holds Ts
	forward func(envelope, T) // if it holds an interface that T implements

	keep  func(T) bool // nil keeps everything
	sub   *Subscription
	order uint64 // among the subscriptions of the bus
	once  bool
}

// Gone reports whether the route is closed.
func (r *route[T]) Gone() bool { return r.until.Load() != math.MaxUint64 }

// A handler has one of two forms. The plain one is the user's own function, called with nothing
// in between; the full one is for patterns and hooks, which need the topic and sequence number.
type handler[T any] struct {
	plain Handler[T]
	full  Handler[Event[T]]
}

func (h handler[T]) handle(ctx context.Context, e Event[T]) error {
	if h.plain != nil {
		return h.plain(ctx, e.Value)
	}
	return h.full(ctx, e)
}

// newRoute makes a subscription, and a route to it. The bus knows of neither until register.
func newRoute[T any](b *Bus, source string, t terms, h handler[T]) (*route[T], error) {
	if t.err != nil {
		return nil, refuseOn("subscribe to", source, t.err)
	}
	s := &Subscription{bus: b, name: t.name, source: source, mode: t.mode}
	r := &route[T]{sub: s, once: t.once}
	h = h.observed(s)
	switch {
	case t.mode != ModeSync:
		r.buffer = newBuffer(s, t, h)
		r.queue = &r.buffer.queue
		s.queue = r.queue
	case t.once:
		r.full = func(ctx context.Context, e Event[T]) error {
			defer s.settleOnce()
			return h.handle(ctx, e)
		}
	default:
		r.handler = h
	}
	return r, nil
}

// register brings the route's subscription to life, with attachLocked to put the route in place.
func (r *route[T]) register(attachLocked func(*route[T]) (detachLocked func())) (*Subscription, error) {
	s, b := r.sub, r.sub.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open() {
		return nil, refuseOn("subscribe to", s.source, ErrClosed)
	}
	s.id, r.order = b.issued.next(s.mode)
	b.subscriptions.Add((*listing)(s))
	if s.mode == ModeBuffered {
		b.buffered[s.id] = s.queue
	}
	s.detachLocked = attachLocked(r)
	return s, nil
}

// attachLocked puts a route that is in no index on the topic.
func (t *Topic[T]) attachLocked(r *route[T]) (detachLocked func()) {
	t.openLocked(r)
	if r.keep != nil || r.once {
		t.filtered.Add(r)
		t.refreshSelectorsLocked()
		return func() {
			t.closeLocked(r)
			t.filtered.Left()
			t.refreshSelectorsLocked()
		}
	}
	list := &t.handlers
	if r.queue != nil {
		list = &t.queues
	}
	list.Add(r)
	return func() {
		t.closeLocked(r)
		list.Left()
	}
}

func (t *Topic[T]) openLocked(r *route[T]) {
	r.until.Store(math.MaxUint64)
	t.countLocked(r.queue, +1)
}

func (t *Topic[T]) closeLocked(r *route[T]) {
	r.until.Store(t.bus.sequence)
	t.countLocked(r.queue, -1)
}

func (t *topic) countLocked(q *queue, routes int) {
	t.routes += routes
	if q != nil && q.policy == Block {
		t.blocking += routes
	}
}

// pushLocked adds an event to the route's queue, which has a free slot.
func (r *route[T]) pushLocked(e envelope, v T) {
	if r.buffer == nil {
		r.forward(e, v)
		return
	}
	*r.buffer.ring.Push() = entry[T]{e, v}
}
