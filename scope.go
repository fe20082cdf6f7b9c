package eventbus

import (
	"context"
	"sync/atomic"
	"time"
)

// A caller is what a bus knows of the handler that calls it, in one word: the bus's number, whether
// the handler's event is an echo, and the number of publishes that the handler is nested in.
type caller uint64

const (
	nobody          caller = 0
	callerOnFailure caller = 1 << 8
	callerBus       caller = 1 << 9 // the unit of the bus's number
)

var busCount atomic.Uint64

func newBusNumber() caller { return caller(busCount.Add(1)) * callerBus }

func (c caller) depth() uint8        { return uint8(c) }
func (c caller) fromOnFailure() bool { return c&callerOnFailure != 0 }

// nest returns the caller for the handlers of a publish that c makes.
func (b *Bus) nest(c caller) caller { return (b.number | c) + 1 }

// A mark makes a context a handler's until the publish or drain that made it is over. After that it
// is an ordinary context, which a handler may have kept, so no mark is ever used twice.
type mark struct {
	who   caller
	ended atomic.Bool
}

func (m *mark) end() { m.ended.Store(true) }

func (m *mark) caller() caller {
	if m.ended.Load() {
		return nobody
	}
	return m.who
}

// String keeps fmt, when it prints a context, from reading fields that change.
func (*mark) String() string { return "eventbus handler context" }

// A callerKey asks a context for its innermost live scope on one bus.
type callerKey Bus

func (m *mark) answers(b *callerKey) bool { return m.caller()/callerBus*callerBus == b.number }

// A scope is the context that a publish or a drain gives to handlers.
type scope struct {
	context.Context // the publisher's or the drainer's
	mark
	queue *queue // being drained; nil for a publish
}

func (s *scope) Value(key any) any {
	if b, ok := key.(*callerKey); ok {
		if s.answers(b) {
			return s
		}
	} else if s.queue != nil && !isCancelKey(key) {
		return nil // a queued handler has its publisher's values, never its drainer's
	}
	return s.Context.Value(key)
}

// A bareScope is the scope of a publish with the background context. It is small and holds no
// pointer, so it costs next to nothing.
type bareScope struct{ mark }

func (*bareScope) Deadline() (deadline time.Time, ok bool) { return deadline, false }
func (*bareScope) Done() <-chan struct{}                   { return nil }
func (*bareScope) Err() error                              { return nil }

func (s *bareScope) Value(key any) any {
	if b, ok := key.(*callerKey); ok && s.answers(b) {
		return s
	}
	return nil
}

// A slab allocates many at a time. It suits only what keeps none of the user's memory alive.
type slab[T any] struct {
	block *[64]T
	left  int
}

func (s *slab[T]) take() *T {
	if s.left == 0 {
		s.block, s.left = new([64]T), 64
	}
	s.left--
	return &s.block[s.left]
}

// callerOf identifies the handler whose context ctx is.
func (b *Bus) callerOf(ctx context.Context) caller {
	switch s := ctx.Value((*callerKey)(b)).(type) {
	case *bareScope:
		return s.caller()
	case *scope:
		return s.caller()
	case *eventContext:
		if c := s.caller(); c != nobody && s.fromOnFailure {
			return c | callerOnFailure
		}
		return s.caller() &^ callerOnFailure
	}
	return nobody
}

// enclosing returns the drains that cannot go on until the handler whose context ctx is returns, and
// reports whether a publish cannot either.
func (b *Bus) enclosing(ctx context.Context) (drains []*scope, publishing bool) {
	for {
		var s *scope
		switch c := ctx.Value((*callerKey)(b)).(type) {
		case *bareScope:
			return drains, true
		case *scope:
			s = c
		case *eventContext:
			s = c.scope
		default:
			return drains, publishing
		}
		if ctx = s.Context; s.queue != nil {
			drains = append(drains, s)
		} else {
			publishing = true
		}
	}
}

// withoutEndedScopes unwraps the scopes of finished publishes, so that a handler which keeps each
// context to publish the next event with does not build an ever longer chain.
func withoutEndedScopes(ctx context.Context) context.Context {
	for {
		s, ok := ctx.(*scope)
		if !ok || s.queue != nil || s.caller() != nobody {
			return ctx
		}
		ctx = s.Context
	}
}

// cancellationOf does the same for a drain, which has no use for values either.
func cancellationOf(ctx context.Context) context.Context {
	for {
		switch c := ctx.(type) {
		case *eventContext:
			ctx = c.scope
		case *scope:
			if c.caller() != nobody {
				return c
			}
			ctx = c.Context
		default:
			return ctx
		}
	}
}

// Package context finds a context's cause by asking for a value under a key of its own. A context
// that can be cancelled and has no values answers to that key alone.
var cancellable, _ = context.WithCancel(context.Background())

func isCancelKey(key any) bool { return cancellable.Value(key) != nil }
