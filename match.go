package eventbus

import (
	"context"
	"reflect"

	"github.com/eventbus/eventbus/internal/pattern"
)

// An Event is a payload with its origin, as [Match] delivers it.
type Event[T any] struct {
	Topic    string
	Sequence uint64 // 0 in a predicate, which runs before the event has one
	Value    T
}

// Match selects the events of every topic, present or future, whose name fits the pattern and whose
// payload type is T or implements it. That is the topic's type, not each event's: for a topic of an
// interface type, match the interface or any. A queued subscription has one queue for them all.
//
// In a pattern, * stands for one dot-separated segment, and a final > for one or more:
//
//	      a    a.b  a.b.c
//	*     yes  no   no
//	a.*   no   yes  no
//	a.>   no   yes  yes
//	>     yes  yes  yes
//
// A blank segment, or a wildcard that is only part of one, makes Subscribe return [ErrInvalid].
// Patterns are resolved when topics and subscriptions are made, so they cost other topics nothing.
func Match[T any](b *Bus, pattern string) Source[Event[T]] {
	return source[Event[T]](func(req request[Event[T]]) (*Subscription, error) {
		return watch(b, pattern, req)
	})
}

// A watcher puts the routes of one Match subscription on the topics that it covers.
type watcher struct {
	bus     *Bus
	pattern pattern.Pattern
	payload reflect.Type
	// route makes a route from the named topic; it is nil once the subscription takes no more.
	// Its result is a *route[T], which a topic of another payload type must box.
	route func(topic string) interface{ boxed() *route[any] }
	taps  []tap
}

// Gone reports whether the subscription takes no more events.
func (w *watcher) Gone() bool { return w.route == nil }

func watch[T any](b *Bus, text string, req request[Event[T]]) (*Subscription, error) {
	if !b.valid() {
		return nil, refuseOn("subscribe to", abridge(text), errNoBus)
	}
	p, err := pattern.Parse(text)
	if err != nil {
		req.reject("%v", err)
	} else if len(text) > maxNameBytes {
		req.reject("the pattern has %d bytes, and the limit is %d", len(text), maxNameBytes)
	}
	model, err := newRoute(b, abridge(text), &req.terms, handler[T]{full: req.handle})
	if err != nil {
		return nil, err
	}
	if model.queue != nil {
		model.queue.noted = true
	}
	keep := req.keep
	w := &watcher{bus: b, pattern: p, payload: reflect.TypeFor[T]()}
	w.route = func(topic string) interface{ boxed() *route[any] } {
		r := sibling[T](model)
		r.handler, r.buffer = model.handler, model.buffer
		if keep != nil {
			r.keep = func(v T) bool { return keep(Event[T]{Topic: topic, Value: v}) }
		}
		return r
	}
	return model.register(w, req.code)
}

func (w *watcher) attachLocked() {
	w.bus.watchers.Add(w)
	for _, t := range w.bus.topics {
		w.considerLocked(t)
	}
}

func (w *watcher) detachLocked() {
	for _, r := range w.taps {
		r.detachLocked()
	}
	w.route, w.taps = nil, nil
	w.bus.watchers.Left()
}

func (w *watcher) considerLocked(t *topic) {
	if !w.Gone() && w.pattern.Matches(t.name) && is(t.payload, w.payload) {
		t.typed.adoptLocked(w)
	}
}

func (t *Topic[T]) adoptLocked(w *watcher) {
	made := w.route(t.name)
	r, sameType := made.(*route[T])
	if !sameType {
		r = convert[T](made.boxed())
	}
	r.topic = t
	r.attachLocked()
	w.taps = append(w.taps, r)
}

func (r *route[T]) boxed() *route[any] { return convert[any](r) }

// sibling starts another route to the subscription of r.
func sibling[T, U any](r *route[U]) *route[T] {
	return &route[T]{sub: r.sub, queue: r.queue, order: r.order, once: r.once}
}

// convert makes a route that passes each T on to r. Every T that it is given must be a U.
func convert[T, U any](r *route[U]) *route[T] {
	c := sibling[T](r)
	if r.keep != nil {
		c.keep = func(v T) bool { return r.keep(any(v).(U)) }
	}
	if r.queue != nil {
		c.forward = func(e entry[T], n note) { r.pushLocked(entry[U]{e.sequence, any(e.value).(U)}, n) }
		return c
	}
	c.full = func(ctx context.Context, e Event[T]) error {
		return r.full(ctx, Event[U]{e.Topic, e.Sequence, any(e.Value).(U)})
	}
	return c
}
