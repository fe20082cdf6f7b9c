package eventbus

import (
	"context"
	"iter"
	"sync/atomic"
)

// A caller is what a bus knows of the handler that calls it, in one word: the bus's number, whether the
// handler's event follows from OnFailure, and the number of publishes that the handler is nested in.
type caller uint64

const (
	nobody          caller = 0
	callerOnFailure caller = 1 << 8
	callerBus       caller = 1 << 9 // the unit of the bus's number
)

var busCount atomic.Uint64

func newBusNumber() caller { return caller(busCount.Add(1)) * callerBus }

func (c caller) bus() caller         { return c &^ (callerBus - 1) }
func (c caller) depth() uint8        { return uint8(c) }
func (c caller) fromOnFailure() bool { return c&callerOnFailure != 0 }

// nest returns the caller for the handlers of a publish that c makes.
func (b *Bus) nest(c caller) caller { return (b.number | c) + 1 }

// A mark makes a context a handler's until the publish or drain that made it is over. After that it
// is an ordinary context, which a handler may have kept, so no mark is ever used twice.
type mark struct {
	who    caller
	cohort cohortID // of a publish
	ended  atomic.Bool
}

func (m *mark) end()       { m.ended.Store(true) }
func (m *mark) live() bool { return !m.ended.Load() }

// String keeps fmt, when it prints a context, from reading fields that change.
func (*mark) String() string { return "eventbus handler context" }

// A handlerContext is a context that some bus has given to a handler.
type handlerContext interface {
	context.Context
	frame() frame
}

// A frame describes a handlerContext. Frames link to each other directly, so however long a chain of
// contexts has grown, the bus walks it only as far as the first handlerContext.
type frame struct {
	mark    *mark
	who     caller
	queue   *queue          // that is being drained; nil for a publish
	parent  context.Context // that was given to Publish; nil for a drain or a queued event
	outer   handlerContext  // the innermost one that was live when this one was made
	lineage lineage
}

// handlerKey asks a context for its innermost handlerContext, live or not, of any bus.
type handlerKey struct{}

// innermostOf returns nil for a context that has never been near a handler.
func innermostOf(ctx context.Context) handlerContext {
	c, _ := ctx.Value(handlerKey{}).(handlerContext)
	return c
}

// firstLive returns c, or else the nearest around it that is still a handler's, or nil.
func firstLive(c handlerContext) handlerContext {
	for c != nil {
		f := c.frame()
		if f.mark.live() {
			break
		}
		c = f.outer
	}
	return c
}

// frames yields the publishes and drains of this bus that c is inside, innermost first.
func (b *Bus) frames(c handlerContext) iter.Seq[frame] {
	return func(yield func(frame) bool) {
		for c != nil {
			f := c.frame()
			if f.mark.live() && f.who.bus() == b.number && !yield(f) {
				return
			}
			c = f.outer
		}
	}
}

// callerOf identifies the handler of this bus, if there is one, that c is inside.
func (b *Bus) callerOf(c handlerContext) caller {
	for f := range b.frames(c) {
		return f.who
	}
	return nobody
}
