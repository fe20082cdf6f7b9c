package eventbus

import (
	"context"
	"reflect"
	"sync/atomic"
)

// For how many queues in a row a value is sure to be carried.
const maxHops = 32

// A valuer is a context of which only the values count.
type valuer interface{ Value(key any) any }

// valuesOf returns the least that has the values of ctx, or nil if it is known to have none.
func valuesOf(ctx context.Context) valuer {
	for {
		switch c := ctx.(type) {
		case *eventContext:
			return c.values
		case *scope:
			if c.queue != nil {
				return nil
			}
			ctx = c.Context
		case *bareScope:
			return nil
		default:
			if ctx == context.Background() {
				return nil
			}
			return ctx
		}
	}
}

// An eventContext is a scope with the values of an event's publisher.
type eventContext struct {
	*scope
	values        valuer // nil if there are none
	hops          uint8  // eventContexts in the chain of values since its last link, this one included
	fromOnFailure bool
}

type (
	hopsKey struct{}
	linkKey struct{}
)

func newEventContext(s *scope, values valuer, fromOnFailure bool) *eventContext {
	c := &eventContext{scope: s, values: values, fromOnFailure: fromOnFailure}
	if values == nil {
		return c
	}
	if c.hops, _ = values.Value(hopsKey{}).(uint8); c.hops == maxHops {
		c.values, c.hops = newLink(values), 0
	}
	c.hops++
	return c
}

func (c *eventContext) Value(key any) any {
	switch key := key.(type) {
	case *callerKey:
		if c.answers(key) {
			return c
		}
		return c.Context.Value(key)
	case hopsKey:
		return c.hops
	}
	switch {
	case isCancelKey(key):
		return c.scope.Value(key)
	case c.values == nil:
		return nil
	}
	return c.values.Value(key)
}

// A link is a place to cut a chain of values. Handlers that each add a value and publish again would
// keep every earlier context alive, so such a chain gets a link every maxHops queues, and each new
// link cuts the one before. A value then lasts between one and two times maxHops, as
// counted along the fastest branch of the chain.
type link struct{ older atomic.Pointer[valuer] }

func newLink(older valuer) *link {
	if previous, ok := older.Value(linkKey{}).(*link); ok {
		previous.older.Store(nil)
	}
	l := new(link)
	l.older.Store(&older)
	return l
}

func (l *link) Value(key any) any {
	switch key.(type) {
	case linkKey:
		return l
	case hopsKey:
		return nil
	}
	if older := l.older.Load(); older != nil {
		return (*older).Value(key)
	}
	return nil
}

// A contextCache lets a drain make one context for a run of events that were published with the same.
type contextCache struct {
	values valuer // a pointer or nil: comparing other kinds of context can panic
	ctx    *eventContext
}

func (c *contextCache) get(s *scope, e *metadata) *eventContext {
	if c.ctx != nil && c.values == e.values && c.ctx.fromOnFailure == e.fromOnFailure {
		return c.ctx
	}
	ctx := newEventContext(s, e.values, e.fromOnFailure)
	if e.values == nil || reflect.TypeOf(e.values).Kind() == reflect.Pointer {
		c.values, c.ctx = e.values, ctx
	}
	return ctx
}
