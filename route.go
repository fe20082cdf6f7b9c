package eventbus

import (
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

	sink[T]
	topic *Topic[T]

	// Copied from the subscription, so that a publish need not read it.
	queue *queue
	order uint64
	once  bool
}

func (t *Topic[T]) newRoute(to sink[T]) *route[T] {
	return &route[T]{sink: to, topic: t, queue: to.sub.queue, once: to.sub.once}
}

// Gone reports whether the route is closed.
func (r *route[T]) Gone() bool { return r.until.Load() != math.MaxUint64 }

// An attachment is where a subscription gets its events: a route on a topic or in an index, the watcher
// of a pattern, or several of those.
type attachment interface {
	attachLocked()
	detachLocked()
}

type attachments []attachment

func (all attachments) attachLocked() {
	for _, a := range all {
		a.attachLocked()
	}
}

func (all attachments) detachLocked() {
	for _, a := range all {
		a.detachLocked()
	}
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
	r.order = r.sub.order
	r.until.Store(math.MaxUint64)
	r.topic.routes++
}

func (r *route[T]) closeLocked() {
	r.until.Store(r.topic.bus.sequence)
	r.topic.routes--
}
