package eventbus

import (
	"context"
	"time"
)

// An asyncContext is the cancellation of one Async subscription's handlers. The deadline of its own
// Shutdown cancels it, and so does that of the bus's. Most handlers never wait on their context, so what
// that takes is made only on demand.
type asyncContext queue

type cancellation struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	detach func() bool // from the bus's, which would otherwise hold it for ever
}

func (*asyncContext) Deadline() (deadline time.Time, ok bool) { return deadline, false }

func (c *asyncContext) Done() <-chan struct{} { return c.own().ctx.Done() }
func (c *asyncContext) Value(key any) any     { return c.own().ctx.Value(key) }

func (c *asyncContext) Err() error {
	if c.cancellation.Load() == nil {
		return c.sub.bus.scheduler.ctx.Err()
	}
	return c.own().ctx.Err()
}

// String keeps fmt, when it prints a context, from reading fields that change.
func (*asyncContext) String() string { return "eventbus handler context" }

// own returns the subscription's cancellation, brought up to date with the bus's.
func (c *asyncContext) own() *cancellation {
	b, own := c.sub.bus, c.cancellation.Load()
	if own == nil {
		b.mu.Lock()
		own = c.ownLocked()
		b.mu.Unlock()
	}
	if b.scheduler.ctx.Err() != nil {
		own.cancel(ErrClosed)
	}
	return own
}

func (c *asyncContext) ownLocked() *cancellation {
	if own := c.cancellation.Load(); own != nil {
		return own
	}
	scheduler := &c.sub.bus.scheduler
	own := &cancellation{ctx: scheduler.ctx, cancel: scheduler.cancel, detach: func() bool { return false }}
	if !c.sub.ended { // afterwards only the bus can cancel it
		own.ctx, own.cancel = context.WithCancelCause(context.Background())
		own.detach = context.AfterFunc(scheduler.ctx, func() { own.cancel(ErrClosed) })
	}
	c.cancellation.Store(own)
	return own
}
