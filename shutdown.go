package eventbus

import (
	"context"
	"fmt"
)

var errOwnCaller = fmt.Errorf("%w: it would wait for the handler that called it", ErrWouldDeadlock)

// Flush waits until every [Async] queue is empty and idle at the same moment. That takes in the
// events that their handlers publish meanwhile, and their calls of [OnFailure]. It returns the
// context's error if ctx ends first, and [ErrWouldDeadlock] if ctx is that of a handler which it
// would wait for.
func (b *Bus) Flush(ctx context.Context) error {
	if err := b.check(ctx); err != nil {
		return refuse("flush", err)
	}
	wait := &waitEdge{awaited: func() []*queue { return b.scheduler.busy }}
	wait.held, wait.publishing = b.enclosing(ctx)

	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.scheduler.busy) == 0 {
		return nil
	}
	if !b.waits.add(wait) {
		return refuse("flush", errOwnCaller)
	}
	defer b.waits.remove(wait)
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
// still in their queues with [ErrClosed], and returns a [*ShutdownError]. If ctx is that of a handler
// which it would wait for, it does nothing and returns [ErrWouldDeadlock].
func (b *Bus) Shutdown(ctx context.Context) error {
	if err := b.check(ctx); err != nil {
		return refuse("shutdown", err)
	}
	wait := &waitEdge{awaited: func() []*queue { return append([]*queue{publishes}, b.scheduler.busy...) }}
	wait.held, wait.publishing = b.enclosing(ctx)

	b.mu.Lock()
	if !b.waits.add(wait) {
		b.mu.Unlock()
		return refuse("shutdown", errOwnCaller)
	}
	b.lifecycle.refuse()
	err := b.awaitQuiet(ctx)
	b.waits.remove(wait)
	b.closeLocked()
	if err == nil {
		b.mu.Unlock()
		return nil
	}
	abandoned, pending := b.abandonLocked()
	b.mu.Unlock()

	b.scheduler.cancel(ErrClosed)
	// The deadline has passed, but OnFailure still needs a live context to store what was dropped.
	s := new(bareScope)
	s.who = b.number
	defer s.end()
	b.report(s, pending)
	return &ShutdownError{Abandoned: abandoned, Err: err}
}

// A ShutdownError is what [Bus.Shutdown] returns when its context ends before the work does.
type ShutdownError struct {
	Abandoned int   // events dropped from Async queues; those being handled are not among them
	Err       error // the context's error
}

func (e *ShutdownError) Error() string {
	return fmt.Sprintf("eventbus: shutdown cut short with %d queued events abandoned: %v", e.Abandoned, e.Err)
}

// Unwrap returns the context's error.
func (e *ShutdownError) Unwrap() error { return e.Err }

func (b *Bus) closeLocked() {
	if b.lifecycle.close() {
		for _, l := range b.registry.subscriptions.Snapshot() {
			(*Subscription)(l).sealLocked(ErrClosed)
		}
	}
}

// awaitQuiet waits until no publish and no Async queue is busy. It gives up the mutex meanwhile.
func (b *Bus) awaitQuiet(ctx context.Context) (err error) {
	for {
		switch publishing := b.lifecycle.publishing(); {
		case !publishing && len(b.scheduler.busy) == 0:
			return nil
		case err != nil:
			return err
		case publishing:
			err = b.lifecycle.settled.wait(ctx, &b.mu)
		default:
			err = b.scheduler.idle.wait(ctx, &b.mu)
		}
	}
}

// abandonLocked empties the Async queues.
func (b *Bus) abandonLocked() (abandoned int, pending []pendingFailure) {
	for _, q := range b.scheduler.busy {
		for q.recallLocked(); q.depth() > 0; abandoned++ {
			pending = q.loseLocked(pending, ErrClosed, Counts{Dropped: 1})
			if q.sub.reason == nil {
				q.sub.reason = ErrClosed // a Once that never got to its event
			}
		}
	}
	return abandoned, pending
}
