package eventbus

import (
	"context"
	"sync/atomic"
)

// For how many queues in a row a value is sure to be carried.
const maxHops = 32

// A valuer is a context of which only the values count. A publish works out one for its event, which all
// the event's queues share. It is nil if there are no values.
type valuer interface{ Value(key any) any }

// An eventContext is a scope with the values of an event's publisher.
type eventContext struct {
	*scope
	values valuer // never nil
}

func (c *eventContext) frame() frame {
	f := frame{mark: &c.mark, who: c.who &^ callerOnFailure, queue: c.queue, outer: c.outer}
	if r, ok := c.values.(*relayed); ok {
		if f.lineage = r.lineage; r.fromOnFailure {
			f.who |= callerOnFailure
		}
	}
	f.lineage.hops++
	return f
}

func (c *eventContext) Value(key any) any {
	if _, ok := key.(handlerKey); ok {
		return c
	}
	if isCancelKey(key) {
		return c.scope.Value(key)
	}
	return c.values.Value(key)
}

// relayed values are those of an event whose publisher was itself given an event's values: a queued
// handler, or OnFailure. The values of other events are simply their publisher's context.
type relayed struct {
	values        valuer // may be nil
	lineage       lineage
	fromOnFailure bool
}

func (r *relayed) Value(key any) any {
	if r.values == nil {
		return nil
	}
	return r.values.Value(key)
}

// fromOnFailure reports whether the event with these values follows from a publish by OnFailure.
func fromOnFailure(values valuer) bool {
	r, ok := values.(*relayed)
	return ok && r.fromOnFailure
}

// withOnFailure returns the same values, for which fromOnFailure is as given.
func withOnFailure(values valuer, from bool) valuer {
	if fromOnFailure(values) == from {
		return values
	}
	marked := relayed{values: values}
	if r, ok := values.(*relayed); ok {
		marked = *r
	}
	marked.fromOnFailure = from
	return &marked
}

// valuesOf returns the least that has the values of ctx, which derives from innermost or its parent.
func valuesOf(ctx context.Context, innermost handlerContext) valuer {
	switch c := ctx.(type) {
	case *eventContext:
		return c.values
	case *scope: // of a drain
		return nil
	}
	switch l := innermost.frame().lineage; {
	case ctx == context.Background():
		return nil
	case l.hops == 0:
		return ctx
	case l.hops > maxHops:
		cut := l.cut(ctx)
		return &relayed{values: cut, lineage: lineage{link: cut}}
	default:
		return &relayed{values: ctx, lineage: l}
	}
}

// A lineage says how many queues a chain of values has crossed since its last link.
//
// Handlers that each add a value and publish again would keep every earlier context alive. So such a chain
// gets a link after every maxHops queues, and each new link cuts the chain at the one before. A value then
// lasts between one and two times maxHops, as counted along the fastest branch of the chain.
type lineage struct {
	link *link
	hops uint8
}

// A link is a place where a chain of values can be cut.
type link struct{ older atomic.Pointer[valuer] }

// cut lets go of what is older than the last link, and returns a new link to values.
func (l lineage) cut(values valuer) *link {
	if l.link != nil {
		l.link.older.Store(nil)
	}
	next := new(link)
	next.older.Store(&values)
	return next
}

func (l *link) Value(key any) any {
	if older := l.older.Load(); older != nil {
		return (*older).Value(key)
	}
	return nil
}
