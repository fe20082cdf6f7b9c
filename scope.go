package eventbus

import (
	"context"
	"reflect"
	"time"
)

// A scope is the context that a publish or a drain gives to handlers.
type scope struct {
	context.Context // the publisher's or the drainer's
	mark
	queue   *queue // that is being drained; nil for a publish
	outer   handlerContext
	lineage lineage
}

func (s *scope) frame() frame {
	f := frame{mark: &s.mark, who: s.who, queue: s.queue, outer: s.outer, lineage: s.lineage}
	if s.queue == nil {
		f.parent = s.Context
	}
	return f
}

func (s *scope) Value(key any) any {
	if _, ok := key.(handlerKey); ok {
		return s
	}
	if s.queue != nil && !isCancelKey(key) {
		return nil // a queued handler has its publisher's values, never its drainer's
	}
	return s.Context.Value(key)
}

// newPublishScope makes the scope of a publish whose context is parent, inside innermost.
func newPublishScope(parent context.Context, innermost handlerContext) *scope {
	s := &scope{Context: parent}
	if innermost != nil {
		s.outer, s.lineage = firstLive(innermost), innermost.frame().lineage
	}
	return s
}

// A rootScope is the scope of a publish whose context has never been near a handler, as a request's has not.
type rootScope struct {
	context.Context
	mark
}

func (s *rootScope) frame() frame { return frame{mark: &s.mark, who: s.who, parent: s.Context} }

func (s *rootScope) Value(key any) any {
	if _, ok := key.(handlerKey); ok {
		return s
	}
	return s.Context.Value(key)
}

// A bareScope is the scope of a publish with the background context. It is small and holds no
// pointer, so it costs next to nothing.
type bareScope struct{ mark }

func (s *bareScope) frame() frame {
	return frame{mark: &s.mark, who: s.who, parent: context.Background()}
}

func (*bareScope) Deadline() (deadline time.Time, ok bool) { return deadline, false }
func (*bareScope) Done() <-chan struct{}                   { return nil }
func (*bareScope) Err() error                              { return nil }

func (s *bareScope) Value(key any) any {
	if _, ok := key.(handlerKey); ok {
		return s
	}
	return nil
}

// withoutPublishScope returns a context with the values and the cancellation of ctx, but if it can, without
// the scope of the publish that ctx came from. So handlers that each publish the next event with their own
// context, detached or not, build no chain of contexts.
func withoutPublishScope(ctx context.Context, innermost handlerContext) context.Context {
	switch parent := innermost.frame().parent; {
	case parent == nil:
		return ctx
	case ctx == innermost:
		return parent
	case ctx != context.WithoutCancel(innermost):
		return ctx
	case reflect.TypeOf(parent) == reflect.TypeOf(ctx): // it is detached already
		return parent
	default:
		return context.WithoutCancel(parent)
	}
}

// cancellationOf does the same for a drain, which has no use for values either.
func cancellationOf(ctx context.Context) context.Context {
	for {
		switch c := ctx.(type) {
		case *eventContext:
			ctx = c.scope
		case *scope:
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
