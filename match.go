package eventbus

import (
	"reflect"

	"github.com/eventbus/eventbus/internal/keyed"
	"github.com/eventbus/eventbus/internal/pattern"
)

// An Event is a payload with its origin, as [Match] delivers it.
type Event[T any] struct {
	Topic    string
	Sequence uint64 // 0 in a predicate or a Key, which run before the event has one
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
	name := abridge(pattern)
	fit, err := parsePattern[T](pattern)
	if !b.valid() {
		err = errNoBus
	}
	return source[Event[T]]{
		origin: &origin{bus: b, name: name, patterns: []topicPattern{fit}},
		err:    err,
		connect: func(to sink[Event[T]]) attachment {
			return &watcher{bus: b, pattern: fit, sinkFor: func(t *topic) boxer { return wrapping(to, t.name) }}
		},
	}
}

// payload returns the value as it was published.
func (e Event[T]) payload() any { return e.Value }

// wrapping returns a sink that passes each payload on as an Event of the named topic.
func wrapping[T any](to sink[Event[T]], topic string) sink[T] {
	s := convert(to, func(v T, sequence uint64) Event[T] { return Event[T]{topic, sequence, v} })
	if s.forward != nil {
		ring, forward := to.ring, to.forward
		s.forward = func(sequence uint64, v T, values valuer, st stamp, key keyed.Key) bool {
			if st.wrapped = true; ring == nil {
				return forward(sequence, Event[T]{topic, sequence, v}, values, st, key)
			}
			e := ring.pushSlot(sequence, values, &st)
			e.Topic, e.Sequence, e.Value = topic, sequence, v
			return false
		}
	}
	if to.plain != nil {
		s.full = to.plain // which takes an Event already
	}
	return s
}

// A topicPattern is what Match asks of a topic.
type topicPattern struct {
	name    pattern.Pattern
	payload reflect.Type
}

func parsePattern[T any](text string) (topicPattern, error) {
	name, err := pattern.Parse(text)
	if err != nil {
		err = invalid("%v", err)
	} else if len(text) > maxNameBytes {
		err = invalid("the pattern has %d bytes, and the limit is %d", len(text), maxNameBytes)
	}
	return topicPattern{name, reflect.TypeFor[T]()}, err
}

func (p topicPattern) fits(t *topic) bool { return p.name.Matches(t.name) && is(t.payload, p.payload) }

// A watcher puts the routes of one Match on the topics that fit it, present and future.
type watcher struct {
	bus     *Bus
	pattern topicPattern
	sinkFor func(*topic) boxer // nil once the subscription takes no more events
	routes  attachments
}

// A boxer is a sink of any type. A topic of another payload type reaches it through boxed.
type boxer interface{ boxed() sink[any] }

func (s sink[T]) boxed() sink[any] { return asserting[any](s) }

// Gone reports whether the subscription takes no more events.
func (w *watcher) Gone() bool { return w.sinkFor == nil }

func (w *watcher) attachLocked() {
	w.bus.registry.watchers.Add(w)
	for _, t := range w.bus.registry.topics {
		w.considerLocked(t)
	}
}

func (w *watcher) detachLocked() {
	w.routes.detachLocked()
	w.sinkFor, w.routes = nil, nil
	w.bus.registry.watchers.Left()
}

func (w *watcher) considerLocked(t *topic) {
	if !w.Gone() && w.pattern.fits(t) {
		r := t.typed.routeTo(w)
		r.attachLocked()
		w.routes = append(w.routes, r)
	}
}

func (t *Topic[T]) routeTo(w *watcher) attachment {
	made := w.sinkFor(&t.topic)
	to, sameType := made.(sink[T])
	if !sameType {
		to = asserting[T](made.boxed())
	}
	return t.newRoute(to)
}
