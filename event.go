package eventbus

import (
	"time"

	"github.com/eventbus/eventbus/internal/ring"
)

// An event is all that a queue knows of one. A ring keeps its parts in separate columns, because most
// queues need only the first.
type event[T any] struct {
	entry[T]
	metadata
}

type entry[T any] struct {
	sequence uint64
	value    T
}

type metadata struct {
	values valuer // of the publisher's context; nil if it has none
	stamp
}

// A stamp is what only a queue with a MaxAge, or with several topics, must know of each event.
type stamp struct {
	topic    *topic        // may be nil if the subscription has only one
	admitted time.Duration // set only where there is a MaxAge
	wrapped  bool          // the value is an Event that Match made of the payload
	kept     bool          // it comes from a State or a Table, and was published before the subscription
}

// events are a run of them, in columns.
type events[T any] = ring.Columns[entry[T], valuer, stamp]

func (e *event[T]) boxed() event[any] { return event[any]{entry[any]{e.sequence, e.value}, e.metadata} }
