package eventbus

import (
	"context"
	"math"
	"sync/atomic"

	"github.com/eventbus/eventbus/internal/roster"
)

// A route takes the events of one topic to one subscription. Every source, mode and option is
// resolved into routes at Subscribe, so that a publish needs to know of nothing else.
type route[T any] struct {
	// until is the sequence number of the last event admitted before the route was closed. It lets
	// a publish tell, with no lock, which routes of its snapshot were open at its admission.
	until atomic.Uint64

	handler[T] // of a sync subscription

	queue   *queue               // of a queued one, which is filled through one of these:
	buffer  *buffer[T]           // if it holds Ts
	forward func(entry[T], note) // if it holds an interface that T implements

	keep  func(T) bool // nil keeps everything
	sub   *Subscription
	topic *Topic[T]
	order uint64 // among the subscriptions of the bus
	once  bool
}

// Gone reports whether the route is closed.
func (r *route[T]) Gone() bool { return r.until.Load() != math.MaxUint64 }

// A handler has one of two forms. The plain one is the user's own function, called with nothing
// in between; the full one is for patterns, hooks and Once, which need more done.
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
func newRoute[T any](b *Bus, source string, t *terms, h handler[T]) (*route[T], error) {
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
		r.full = h.handle
	default:
		r.handler = h
	}
	return r, nil
}

// A tap is where a subscription gets its events: a route on a topic, a route in an index, or a watcher.
type tap interface {
	attachLocked()
	detachLocked()
}

// register brings the route's subscription to life.
func (r *route[T]) register(from tap, handler uintptr) (*Subscription, error) {
	s, b := r.sub, r.sub.bus
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open() {
		return nil, refuseOn("subscribe to", s.source, ErrClosed)
	}
	if s.name == "" {
		s.name = b.funcNameLocked(handler)
	}
	s.id, r.order = b.issued.next(s.mode)
	b.subscriptions.Add((*listing)(s))
	if s.mode == ModeBuffered {
		b.buffered[s.id] = s.queue
	}
	s.tap = from
	from.attachLocked()
	return s, nil
}

// list returns where a route that is in no index belongs on its topic.
func (r *route[T]) list() *roster.List[*route[T]] {
	switch {
	case r.keep != nil || r.once:
		return &r.topic.filtered
	case r.queue != nil:
		return &r.topic.queues
	}
	return &r.topic.handlers
}

func (r *route[T]) attachLocked() {
	r.openLocked()
	list := r.list()
	if list.Add(r); list == &r.topic.filtered {
		r.topic.refreshSelectorsLocked()
	}
}

func (r *route[T]) detachLocked() {
	r.closeLocked()
	list := r.list()
	if list.Left(); list == &r.topic.filtered {
		r.topic.refreshSelectorsLocked()
	}
}

func (r *route[T]) openLocked() {
	r.until.Store(math.MaxUint64)
	r.topic.routes++
}

func (r *route[T]) closeLocked() {
	r.until.Store(r.topic.bus.sequence)
	r.topic.routes--
}

// pushLocked adds an event and its note to the route's queue, which has a free slot.
func (r *route[T]) pushLocked(e entry[T], n note) {
	if r.buffer == nil {
		r.forward(e, n)
		return
	}
	*r.buffer.ring.NextNote() = n
	*r.buffer.ring.Push() = e
}
