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
// and, unless there are [Workers], one at a time. The subscription has a goroutine only while it has events.
// The queue grows as it is needed, and never past 2^30 events.
func Async(capacity int) SubscribeOption { return queued(ModeAsync, capacity) }

func queued(mode Mode, capacity int) SubscribeOption {
	return func(o options) options {
		if capacity < 1 {
			o.reject("capacity %d is below 1", capacity)
		}
		set(&o, "mode", &o.mode, mode)
		set(&o, "capacity", &o.capacity, min(capacity, maxCapacity))
		return o
	}
}

// OnFull sets what a full queue does. It needs [Buffered] or [Async].
func OnFull(policy Overflow) SubscribeOption {
	return func(o options) options {
		if policy > Block {
			o.reject("unknown overflow policy %d", policy)
		}
		if o.hasPolicy && o.policy != policy {
			o.reject("conflicting options: the overflow policy is both %v and %v", o.policy, policy)
		}
		o.policy, o.hasPolicy = policy, true
		return o
	}
}

// MaxAge expires an event that has been queued for longer than d, instead of handling it. Age is
// checked when the event's turn comes, where it uses the budget of a Drain, and when its queue is
// full. No timer runs.
// It needs [Buffered] or [Async], and cannot be used with [Block].
func MaxAge(d time.Duration) SubscribeOption {
	return func(o options) options {
		if d <= 0 {
			o.reject("MaxAge %v is not positive", d)
		}
		set(&o, "MaxAge", &o.maxAge, d)
		return o
	}
}

// Once gives the subscription the first event that it selects and no other, however many
// publishers race. It ends when that event has been handled, has failed or has expired; its
// stats say which.
func Once() SubscribeOption {
	return func(o options) options {
		o.once = true
		return o
	}
}

// Named sets the name that failures, logs and stats give the subscription. It need not be unique.
// The default is the name of the handler's function.
func Named(name string) SubscribeOption {
	return func(o options) options {
		set(&o, "name", &o.name, name)
		return o
	}
}

// options are what a subscriber asked for, or the first mistake in asking.
type options struct {
	name      string
	capacity  int
	workers   int
	attempts  int
	batch     int // the size, for SubscribeBatch
	maxAge    time.Duration
	linger    time.Duration
	timeout   time.Duration
	backoff   time.Duration
	key       keyOption
	mode      Mode
	policy    Overflow
	hasPolicy bool
	once      bool
	coalesce  bool
	channel   bool // for Chan
	err       error
}

func optionsOf(opts []SubscribeOption) (o options) {
	for _, opt := range opts {
		if opt == nil {
			o.reject("nil option")
			return o
		}
		o = opt(o)
	}
	return o
}

// checkCombination rejects options that do not go together, or with the source.
func (o *options) checkCombination(from *origin) {
	sync, async, keyed := o.mode == ModeSync, o.mode == ModeAsync, o.key != nil
	switch {
	case sync && o.hasPolicy:
		o.reject("OnFull needs a queue: add Buffered or Async")
	case sync && o.maxAge != 0:
		o.reject("MaxAge needs a queue: add Buffered or Async")
	case sync && o.coalesce:
		o.reject("Coalesce needs a queue: add Buffered or Async")
	case sync && o.batch != 0:
		o.reject("SubscribeBatch needs a queue: add Buffered or Async")
	case sync && from.kept:
		o.reject("a subscription to a State or a Table needs a queue: add Buffered or Async, with Coalesce or OnFull")
	case !async && o.workers != 0:
		o.reject("Workers needs Async: add it, in place of any Buffered")
	case !async && o.linger != 0:
		o.reject("Linger needs Async: add it, in place of any Buffered")
	case !async && o.attempts != 0:
		o.reject("Retry needs Async: add it, in place of any Buffered")

	case o.policy == Block && o.maxAge != 0:
		o.reject("MaxAge conflicts with Block, which loses no event")
	case o.maxAge != 0 && o.maxAge <= o.linger:
		o.reject("MaxAge %v would expire events while they Linger for %v: make it the longer", o.maxAge, o.linger)
	case o.once && o.workers != 0:
		o.reject("Once conflicts with Workers, as there is only one event: remove either")
	case o.once && o.coalesce:
		o.reject("Once conflicts with Coalesce, as there is only one event: remove either")
	case o.once && o.linger != 0:
		o.reject("Once conflicts with Linger, as there is only one event: remove either")
	case o.once && o.batch != 0:
		o.reject("Once conflicts with SubscribeBatch, as there is only one event: use Subscribe")
	case o.workers != 0 && o.batch != 0:
		o.reject("Workers conflicts with SubscribeBatch: remove it, or share out each batch in the handler")

	case keyed && o.workers == 0 && !o.coalesce:
		o.reject("Key does nothing alone: add Workers or Coalesce")
	case !keyed && o.coalesce && (o.capacity != 1 || o.workers != 0):
		o.reject("Coalesce without a Key keeps one event in all: add a Key, even on a Table, " +
			"or if only the last event matters, ask for capacity 1 and no Workers")
	case from.kept && !o.coalesce && !o.hasPolicy:
		o.reject("a subscription to a State or a Table would go stale in silence when its queue is full: add Coalesce or OnFull")
	case from.kept && o.workers != 0 && !keyed:
		o.reject("Workers could handle an older value of a State or a Table after a newer: add a Key")
	}
}

func (o *options) reject(format string, args ...any) {
	if o.err == nil {
		o.err = invalid(format, args...)
	}
}

// set gives an option its value, unless an earlier option gave it another.
func set[V comparable](o *options, what string, field *V, v V) {
	var unset V
	if *field != unset && *field != v {
		o.reject("conflicting options: the %s is both %v and %v", what, *field, v)
	}
	*field = v
}
