package eventbus

import (
	"context"
	"reflect"

	"github.com/eventbus/eventbus/internal/spare"
)

// A slab allocates many at a time, which is several times cheaper. Any one of them keeps its whole block
// alive, with all that the block refers to.
type slab[T any] struct {
	block []T
	used  int
}

func (s *slab[T]) take(blockSize int) *T {
	if s.used == len(s.block) {
		s.block, s.used = make([]T, blockSize), 0
	}
	s.used++
	return &s.block[s.used-1]
}

// How many handler contexts that refer to none of the user's memory share a block.
const plainBlock = 64

// How many handler contexts that refer to publishers' contexts share a block. None of those derives from
// another handler's, or one block could keep an earlier one alive, and that another, without end.
const contextBlock = 16

// scopeSlabs hold the scopes of a bus's publishes and drains.
type scopeSlabs struct {
	bare  slab[bareScope]
	root  spare.Spare[slab[rootScope]] // held weakly, so that the bus keeps no finished request alive
	drain slab[scope]
}

// forDrain returns a scope with the given cancellation, inside outer.
//
// With the background context it seldom allocates. That matters where thousands of goroutines drain a queue
// each, because the garbage collector makes every goroutine that allocates do a share of its work.
func (s *scopeSlabs) forDrain(cancellation context.Context, outer handlerContext) *scope {
	if reflect.TypeOf(cancellation) != backgroundType || outer != nil {
		return &scope{Context: cancellation, outer: outer}
	}
	bare := s.drain.take(plainBlock)
	bare.Context = cancellation
	return bare
}

// eventContexts makes the contexts for the events of one drain.
type eventContexts struct {
	slab slab[eventContext]
	last *eventContext // its values are a pointer: comparing other kinds of context can panic
}

// get returns a context with the values. The drain expects up to count events, this one included.
func (c *eventContexts) get(s *scope, values valuer, count int) (ctx *eventContext) {
	if c.last != nil && c.last.values == values {
		return c.last
	}
	if _, ok := values.(*relayed); ok {
		ctx = new(eventContext)
	} else {
		ctx = c.slab.take(min(count, contextBlock))
	}
	if ctx.scope, ctx.values = s, values; reflect.TypeOf(values).Kind() == reflect.Pointer {
		c.last = ctx
	}
	return ctx
}
