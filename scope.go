package eventbus

import (
	"context"
	"sync/atomic"
)

var background = context.Background()

// A scope is the context that a publish or a drain gives to handlers. While it lasts, it tells the
// bus who is calling: how deeply nested, and on behalf of which queues. Afterwards it is an ordinary
// context, which a handler may have kept, so a scope is never used twice.
type scope struct {
	context.Context // the publisher's or the drainer's

	bus   *Bus
	outer *scope // of the handler that began the publish or drain, if one did
	queue *queue // being drained; nil for a publish
	ended atomic.Bool
	depth uint8 // publishes under way, this one included
	echo  bool  // see envelope
}

// A callerKey asks a context for its innermost live scope on one bus.
type callerKey Bus

func (s *scope) Value(key any) any {
	if b, ok := key.(*callerKey); ok {
		return s.answer(b, s)
	}
	if s.queue != nil && !isCancelKey(key) {
		return nil // a queued handler has its publisher's values, never its drainer's
	}
	return s.Context.Value(key)
}

// answer resolves a callerKey for asked, which is s or a context within it.
func (s *scope) answer(b *callerKey, asked context.Context) any {
	if s.bus == (*Bus)(b) && !s.ended.Load() {
		return asked
	}
	return s.Context.Value(b)
}

// callerOf returns the scope of the handler whose context ctx is, or nil.
func (b *Bus) callerOf(ctx context.Context) (caller *scope, echo bool) {
	switch c := ctx.Value((*callerKey)(b)).(type) {
	case *scope:
		return c, c.echo
	case *eventContext:
		return c.scope, c.echo
	}
	return nil, false
}

// newScopeLocked returns a scope with the background context for its parent. Such scopes keep none
// of the user's memory alive, so they can be allocated many at a time.
func (b *Bus) newScopeLocked() *scope {
	if len(b.scopes) == 0 {
		b.scopes = make([]scope, 42) // fills a size class of the allocator
	}
	s := &b.scopes[0]
	b.scopes = b.scopes[1:]
	s.Context, s.bus = background, b
	return s
}

// nesting is the depth of a scope that may be nil.
func (s *scope) nesting() uint8 {
	if s == nil {
		return 0
	}
	return s.depth
}

// queues returns the queues that cannot move on until a handler in this scope returns.
func (s *scope) queues() (held []*queue) {
	for ; s != nil; s = s.outer {
		if s.queue != nil && !s.ended.Load() {
			held = append(held, s.queue)
		}
	}
	return held
}

// publishing reports whether a publish cannot return until a handler in this scope does.
func (s *scope) publishing() bool {
	for ; s != nil; s = s.outer {
		if s.queue == nil && !s.ended.Load() {
			return true
		}
	}
	return false
}

// withoutEndedScopes unwraps the scopes of finished publishes, so that a handler which keeps each
// context to publish the next event with does not build an ever longer chain.
func withoutEndedScopes(ctx context.Context) context.Context {
	for {
		s, ok := ctx.(*scope)
		if !ok || s.queue != nil || !s.ended.Load() {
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
			if !c.ended.Load() {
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
var cancellable, _ = context.WithCancel(background)

func isCancelKey(key any) bool { return cancellable.Value(key) != nil }
