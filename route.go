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
	order uint64 // among the routes of the topic, which is that of their subscriptions
	first bool   // of its subscription's routes on the topic

	// Copied from the subscription, so that a publish need not read it.
	once, merged bool
	queue        *queue
}

func (t *Topic[T]) newRoute(to sink[T]) *route[T] {
	return &route[T]{sink: to, topic: t, queue: to.sub.queue, once: to.sub.once, merged: to.sub.origin.merged}
}

// Gone reports whether the route is closed.
func (r *route[T]) Gone() bool { return r.until.Load() != math.MaxUint64 }

// An attachment is where a subscription gets its events: a route on a topic, in an index or in a table,
// the watcher of a pattern, or several of those.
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

// list returns where a route that is in no index or table belongs on its topic.
func (r *route[T]) list() *roster.List[*route[T]] {
	switch {
	case r.keep != nil || r.then != nil || r.once:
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
	t := r.topic
	t.opened++
	r.order = t.opened
	r.until.Store(math.MaxUint64)
	// The routes of a subscription on one topic are opened one after another.
	if r.first = t.lastSubscriber != r.sub.id; r.first {
		t.lastSubscriber = r.sub.id
		t.subscriptions++
	}
}

func (r *route[T]) closeLocked() {
	if r.until.Store(r.topic.bus.sequence); r.first {
		r.topic.subscriptions--
	}
}
