package stream

import (
	"errors"
	"fmt"
	"iter"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/retry"
	"github.com/eventbus/eventbus/internal/usercode"
)

// Test for these with [errors.Is]. The errors that wrap them name the stream,
// the group and the cause.
var (
	// ErrClosed means that the engine is closed, or that the member has left.
	// It is not [eventbus.ErrClosed], which is about a bus.
	ErrClosed = driver.ErrClosed
	// ErrInvalid means a bad argument, an event that failed validation, or
	// data that cannot be encoded or decoded. It is the bus's error too.
	ErrInvalid = eventbus.ErrInvalid
	// ErrFull means that a partition, or a group's store of dead letters, has no room.
	ErrFull = driver.ErrFull
	// ErrTooLarge means that a payload, key, ID, set of headers or metadata exceeds its limit.
	ErrTooLarge = driver.ErrTooLarge
	// ErrNotFound means that the stream or group does not exist. A handle to a
	// deleted one keeps returning it, even after the name is used again.
	ErrNotFound = driver.ErrNotFound
	// ErrConfigMismatch means another partition count than the stream has, or
	// a static member among dynamic ones or the reverse.
	ErrConfigMismatch = errors.New("configuration mismatch")
	// ErrNotOwner means that the member does not hold the partition, so its
	// uncommitted records will be delivered again.
	ErrNotOwner = errors.New("not the owner")
	// ErrGroupActive means that the group has live members.
	ErrGroupActive = errors.New("group has live members")
)

var (
	errNilContext = invalid("nil context")
	errNoEngine   = invalid("the engine is nil or has no store")
	errNoStream   = invalid("the stream is nil or was not made by Open")
	errNoGroup    = invalid("the group is nil or was not made by Stream.Group")
	errNoMember   = invalid("the member is nil or was not made by Group.Join")
)

// A handle is unmade if it is nil or zero, as after an error that was ignored.

func (e *Engine) unmade() bool    { return e == nil || e.driver == nil }
func (s *Stream[T]) unmade() bool { return s == nil || s.store == nil }
func (g *Group[T]) unmade() bool  { return g == nil || g.group == nil }
func (m *Member[T]) unmade() bool { return m == nil || m.group == nil }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrInvalid, fmt.Errorf(format, args...))
}

// terminal reports whether err is one that asking again would not change.
func terminal(err error) bool {
	for _, answer := range []error{ErrClosed, ErrInvalid, ErrFull, ErrTooLarge, ErrNotFound, ErrConfigMismatch, ErrNotOwner} {
		if errors.Is(err, answer) {
			return true
		}
	}
	return false
}

// annotate says in a non-nil *err what was being done, and to which stream.
func annotate(err *error, stream, op string) {
	if *err != nil {
		*err = fmt.Errorf("stream %.*q: %s: %w", driver.MaxName, stream, op, *err)
	}
}

// onlyError returns a sequence that yields err and ends.
func onlyError[V any](err error) iter.Seq2[V, error] {
	return func(yield func(V, error) bool) { yield(*new(V), err) }
}

// Permanent marks err as a failure that another attempt would not mend: the
// event becomes a dead letter at once. Permanent(nil) is nil.
func Permanent(err error) error { return retry.Permanent(err) }

func isPermanent(err error) bool { return retry.IsPermanent(err) }

// catch, when deferred, turns a panic into *err.
func catch(err *error) {
	if v := recover(); v != nil {
		*err = panicked(v)
	}
}

// refusePanic, when deferred, turns a panic into an *err that is [ErrInvalid].
func refusePanic(err *error) {
	if v := recover(); v != nil {
		*err = invalid("%w", panicked(v))
	}
}

func panicked(v any) error { return (*eventbus.PanicError)(usercode.Recovered(v)) }

// failureAttrs describes a handler's failure to a logger, with the stack of a panic.
func failureAttrs(cause error) []any {
	attrs := []any{"error", cause}
	if p := new(eventbus.PanicError); errors.As(cause, &p) {
		attrs = append(attrs, "stack", string(p.Stack))
	}
	return attrs
}
