package eventbus

import (
	"context"
	"fmt"
)

var errOwnCaller = fmt.Errorf("%w: it would wait for the handler that called it", ErrWouldDeadlock)

// Flush waits until every [Async] queue is empty and idle at the same moment. That takes in the
// events that their handlers publish meanwhile, and their calls of [OnFailure]. It ends any [Linger]. It returns the
// context's error if ctx ends first, and [ErrWouldDeadlock] if ctx is that of a handler which it
// would wait for.
func (b *Bus) Flush(ctx context.Context) error {
	if err := b.check(ctx); err != nil {
		return refuse("flush", err)
	}
	wait := b.newWaitEdge(innermostOf(ctx), func() []node { return nodesOf(b.scheduler.busy) })

	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.scheduler.busy) == 0 {
		return nil
	}
	if !b.waits.add(wait) {
		return refuse("flush", errOwnCaller)
	}
	defer b.waits.remove(wait)
	b.scheduler.flushes++
	defer func() { b.scheduler.flushes-- }()
	b.scheduler.hurryLocked()
	if err := b.scheduler.idle.wait(ctx, &b.mu); err != nil {
		return refuse("flush", err)
	}
	return nil
}

// Close refuses new topics, subscriptions and publishes, waiting ones too, with [ErrClosed]. It does
// not wait: [Async] queues go on to empty and [Buffered] ones can still be drained, but their
// handlers can publish no more. Each subscription ends once it is empty and idle.
//
// Close may be repeated. To wait for work in progress, use [Bus.Shutdown].
func (b *Bus) Close() error {
	if !b.valid() {
		return refuse("close", errNoBus)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closeLocked()
	return nil
}

// Shutdown lets work in progress finish, and then closes the bus.
//
// It refuses new topics, subscriptions and publishes at once, waiting ones too, except for a publish
// made with a handler's context, so that follow-up events are not lost. It waits for running
// publishes and for [Async] queues. It does not wait for [Buffered] queues, which stay drainable.
//
// If ctx ends first, Shutdown closes the bus, cancels the contexts of Async handlers, drops the events
// still in their queues with [ErrClosed], and returns a [*ShutdownError]. The cancelled handlers may
// still be running: call Shutdown again to wait for them, and for [OnFailure] to hear of their events.
//
// If ctx is that of a handler which it would wait for, it does nothing and returns [ErrWouldDeadlock].
func (b *Bus) Shutdown(ctx context.Context) error {
	if err := b.check(ctx); err != nil {
		return refuse("shutdown", err)
	}
	wait := b.newWaitEdge(innermostOf(ctx), func() []node { return append(nodesOf(b.scheduler.busy), allPublishes) })

	b.mu.Lock()
	if !b.waits.add(wait) {
		b.mu.Unlock()
		return refuse("shutdown", errOwnCaller)
	}
	b.lifecycle.advance(stateShuttingDown)
	b.waiters.refuseAll()
	b.scheduler.hurryLocked()
	err := b.awaitQuiet(ctx)
	b.waits.remove(wait)
	if err == nil {
		b.closeLocked()
		b.mu.Unlock()
		return nil
	}
	cut := &ShutdownError{Err: err, busy: b.describeBusyLocked()}
	var cancellations []*cancellation
	for _, s := range b.registry.subscriptions.Snapshot() {
		if s.queue != nil && s.queue.cancellation.Load() != nil {
			cancellations = append(cancellations, s.queue.cancellation.Load())
		}
	}
	b.closeLocked()
	var pending []pendingFailure
	for _, q := range b.scheduler.busy {
		var abandoned int
		abandoned, pending = q.abandonLocked(pending)
		cut.Abandoned += abandoned
	}
	b.mu.Unlock()

	b.scheduler.cancel(ErrClosed)
	for _, c := range cancellations {
		c.cancel(ErrClosed) // as the bus's cancellation would, but before Shutdown returns
	}
	b.reportDetached(pending)
	return cut
}

func (b *Bus) closeLocked() {
	if !b.lifecycle.advance(stateClosed) {
		return
	}
	b.waiters.refuseAll()
	for _, l := range b.registry.subscriptions.Snapshot() {
		(*Subscription)(l).sealLocked(ErrClosed)
	}
}

// awaitQuiet waits until no publish runs or waits, and no Async queue is busy, all at the same moment. It
// gives up the mutex meanwhile.
func (b *Bus) awaitQuiet(ctx context.Context) (err error) {
	for {
		var running []*cohort
		for _, t := range b.registry.topics {
			running = append(running, t.cohorts.running()...)
		}
		switch {
		case len(running) == 0 && len(b.scheduler.busy) == 0 && b.waiters.len() == 0:
			return nil
		case err != nil:
			return err
		case len(b.scheduler.busy) > 0:
			err = b.scheduler.idle.wait(ctx, &b.mu)
		case b.waiters.len() > 0:
			err = b.waiters.empty.wait(ctx, &b.mu)
		default:
			for i := 0; i < len(running) && err == nil; i++ {
				err = running[i].await(ctx, &b.mu)
			}
		}
	}
}
