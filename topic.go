package eventbus

import (
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/eventbus/eventbus/internal/roster"
)

const maxNameBytes = 1024

// A Topic is a named channel of events with payloads of type T. Make one with [NewTopic].
// It is the [Source] of all its events.
type Topic[T any] struct {
	topic
	isNil func(T) bool // nil if no T is a nil pointer or a nil interface

	all source[T] // its events

	selectors  atomic.Pointer[selectors[T]] // nil while no route needs selecting
	selections sync.Pool                    // of *selection[T]
	blocked    sync.Pool                    // of *blockedPublish[T]

	// Guarded by bus.mu.
	handlers roster.List[*route[T]] // sync routes that take every event
	queues   roster.List[*route[T]] // queued routes that take every event
	filtered roster.List[*route[T]] // routes that must be asked about each event
	indexes  []indexer[T]           // those that hold a route; replaced, never changed
	tables   []keeper[T]            // only appended to
	state    Source[T]              // a *State[T], which as an interface is compiled only into programs that use one
}

// topic is the part of a Topic that does not depend on its payload type.
type topic struct {
	bus     *Bus
	name    string
	payload reflect.Type
	typed   interface{ routeTo(*watcher) attachment } // the Topic itself

	// Guarded by bus.mu.
	published      uint64
	cohorts        cohorts
	subscriptions  int
	opened         uint64 // routes, ever
	lastSubscriber SubscriptionID
	fillsSeen      uint64   // bus.fills when each of its plain queues last had room
	keyLog         throttle // for the failures of key functions
}

// NewTopic returns the topic of that name, and makes it if it is new.
//
// A name is any text that is not blank, up to 1,024 bytes; dots divide it into the segments that
// [Match] sees, and * and > are no wildcards here.
//
// A name keeps its payload type for the life of the bus, and another type gets
// [ErrTypeMismatch]. Topics are never removed: to route by user or by order, use an [Index].
func NewTopic[T any](b *Bus, name string) (*Topic[T], error) {
	const action = "new topic"
	if err := checkName(name); err != nil {
		return nil, refuseOn(action, abridge(name), err)
	}
	if !b.valid() {
		return nil, refuseOn(action, name, errNoBus)
	}
	payload := reflect.TypeFor[T]()

	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.lifecycle.open() {
		return nil, refuseOn(action, name, ErrClosed)
	}
	if known := b.registry.byName[name]; known != nil {
		if t, ok := known.typed.(*Topic[T]); ok {
			return t, nil
		}
		return nil, refuseOn(action, name, fmt.Errorf("%w: it carries %v, not %v", ErrTypeMismatch, known.payload, payload))
	}
	t := &Topic[T]{topic: topic{bus: b, name: name, payload: payload}, isNil: nilTest[T]()}
	t.typed = t
	t.all = source[T]{
		origin:  &origin{bus: b, name: name, topics: []*topic{&t.topic}},
		connect: func(to sink[T]) attachment { return t.newRoute(to) },
	}
	b.registry.addTopic(&t.topic)
	return t, nil
}

// MustTopic is [NewTopic] for a program's start-up, where a mistake is a bug: it panics with the error.
func MustTopic[T any](b *Bus, name string) *Topic[T] {
	t, err := NewTopic[T](b, name)
	if err != nil {
		panic(err)
	}
	return t
}

// Name returns the topic's name.
func (t *Topic[T]) Name() string {
	if t == nil {
		return ""
	}
	return t.name
}

// Where returns the events of the topic for which keep is true. See [Source].
func (t *Topic[T]) Where(keep func(T) bool) Source[T] { return t.resolve().Where(keep) }

// Subscribe has h called for every event of the topic. See [Source].
func (t *Topic[T]) Subscribe(h Handler[T], opts ...SubscribeOption) (*Subscription, error) {
	return t.resolve().Subscribe(h, opts...)
}

func (t *Topic[T]) resolve() source[T] {
	if !t.valid() {
		return source[T]{err: errNoTopic}
	}
	return t.all
}

func (t *Topic[T]) valid() bool { return t != nil && t.bus != nil }

func checkName(name string) error {
	switch {
	case strings.TrimSpace(name) == "":
		return invalid("the name is blank")
	case len(name) > maxNameBytes:
		return invalid("the name has %d bytes, and the limit is %d", len(name), maxNameBytes)
	}
	return nil
}

// abridge keeps an overlong name from flooding the message that refuses it.
func abridge(name string) string {
	if len(name) > maxNameBytes {
		return fmt.Sprintf("%.40s...", name)
	}
	return name
}

// nilTest settles, once for a topic, how to tell that a payload is missing.
func nilTest[T any]() func(T) bool {
	switch reflect.TypeFor[T]().Kind() {
	case reflect.Pointer, reflect.UnsafePointer:
		var zero T
		return func(v T) bool { return any(v) == any(zero) }
	case reflect.Interface:
		return func(v T) bool {
			inside := reflect.ValueOf(v)
			return !inside.IsValid() || inside.Kind() == reflect.Pointer && inside.IsNil()
		}
	default:
		return nil
	}
}
