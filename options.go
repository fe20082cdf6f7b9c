package eventbus

import (
	"fmt"
	"time"
)

const maxCapacity = 1 << 30

// A Mode says where a subscription's handler runs.
type Mode uint8

const (
	// ModeSync runs it in the publisher's goroutine, before Publish returns.
	ModeSync Mode = iota
	// ModeBuffered runs it in the goroutine that calls [Bus.Drain].
	ModeBuffered
	// ModeAsync runs it in the background.
	ModeAsync
)

// String returns "sync", "buffered" or "async".
func (m Mode) String() string { return enumName(m, "Mode", "sync", "buffered", "async") }

// An Overflow says what happens to an event that finds its queue full.
type Overflow uint8

const (
	// DropNewest drops the event. It is the default.
	DropNewest Overflow = iota
	// DropOldest drops the event that has waited longest, and queues the new one.
	DropOldest
	// Disconnect drops the event and takes no more. The subscription ends with [ErrQueueFull]
	// once the events that it holds have been handled.
	Disconnect
	// Block makes the publisher wait until every blocking recipient has room, and then admits the
	// event to all its recipients at once. Publishers that wait for the same queues are admitted in order.
	// The wait fails when the publisher's context ends or the bus closes, and with [ErrWouldDeadlock] if
	// the queue is itself waiting, however indirectly, for the handler that publishes. A wait that
	// has lasted five seconds is logged.
	Block
)

// String returns "drop-newest", "drop-oldest", "disconnect" or "block".
func (o Overflow) String() string {
	return enumName(o, "Overflow", "drop-newest", "drop-oldest", "disconnect", "block")
}

func enumName[E ~uint8](e E, kind string, names ...string) string {
	if int(e) < len(names) {
		return names[e]
	}
	return fmt.Sprintf("%s(%d)", kind, uint8(e))
}

// A SubscribeOption configures a subscription. Options that contradict each other make Subscribe
// return [ErrInvalid].
type SubscribeOption func(options) options

// Buffered queues up to capacity events until [Bus.Drain] hands them to the handler.
// The queue grows as it is needed, and never past 2^30 events.
func Buffered(capacity int) SubscribeOption { return queued(ModeBuffered, capacity) }

// Async queues up to capacity events, and hands them to the handler in the background, in order
// and one at a time. The subscription has a goroutine only while it has events.
// The queue grows as it is needed, and never past 2^30 events.
func Async(capacity int) SubscribeOption { return queued(ModeAsync, capacity) }

func queued(mode Mode, capacity int) SubscribeOption {
	return func(t options) options {
		if capacity < 1 {
			t.reject("capacity %d is below 1", capacity)
		}
		set(&t, "mode", &t.mode, mode)
		set(&t, "capacity", &t.capacity, min(capacity, maxCapacity))
		return t
	}
}

// OnFull sets what a full queue does. It needs [Buffered] or [Async].
func OnFull(policy Overflow) SubscribeOption {
	return func(t options) options {
		if policy > Block {
			t.reject("unknown overflow policy %d", policy)
		}
		if t.hasPolicy && t.policy != policy {
			t.reject("conflicting options: the overflow policy is both %v and %v", t.policy, policy)
		}
		t.policy, t.hasPolicy = policy, true
		return t
	}
}

// MaxAge expires an event that has been queued for longer than d, instead of handling it. Age is
// checked when the event's turn comes, where it uses the budget of a Drain, and when its queue is
// full. No timer runs.
// It needs [Buffered] or [Async], and cannot be used with [Block].
func MaxAge(d time.Duration) SubscribeOption {
	return func(t options) options {
		if d <= 0 {
			t.reject("MaxAge %v is not positive", d)
		}
		set(&t, "MaxAge", &t.maxAge, d)
		return t
	}
}

// Once gives the subscription the first event that it selects and no other, however many
// publishers race. It ends when that event has been handled, has failed or has expired; its
// stats say which.
func Once() SubscribeOption {
	return func(t options) options {
		t.once = true
		return t
	}
}

// Named sets the name that failures, logs and stats give the subscription. It need not be unique.
// The default is the name of the handler's function.
func Named(name string) SubscribeOption {
	return func(t options) options {
		set(&t, "name", &t.name, name)
		return t
	}
}

// options are what a subscriber asked for, or the first mistake in asking.
type options struct {
	name      string
	capacity  int
	maxAge    time.Duration
	mode      Mode
	policy    Overflow
	hasPolicy bool
	once      bool
	err       error
}

func optionsOf(opts []SubscribeOption) (t options) {
	for _, opt := range opts {
		if opt == nil {
			t.reject("nil option")
			return t
		}
		t = opt(t)
	}
	switch {
	case t.mode == ModeSync && t.hasPolicy:
		t.reject("OnFull needs a queue: add Buffered or Async")
	case t.mode == ModeSync && t.maxAge != 0:
		t.reject("MaxAge needs a queue: add Buffered or Async")
	case t.policy == Block && t.maxAge != 0:
		t.reject("MaxAge conflicts with Block, which loses no event")
	}
	return t
}

func (t *options) reject(format string, args ...any) {
	if t.err == nil {
		t.err = invalid(format, args...)
	}
}

// set gives a term its value, unless an earlier option gave it another.
func set[V comparable](t *options, what string, term *V, v V) {
	var unset V
	if *term != unset && *term != v {
		t.reject("conflicting options: the %s is both %v and %v", what, *term, v)
	}
	*term = v
}
