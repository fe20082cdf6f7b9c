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
	wait := new(stall)
	wait.held, wait.publishing = b.enclosing(ctx)

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.working == 0 {
		return nil
	}
	if !b.stallLocked(wait) {
		return refuse("flush", errOwnCaller)
	}
	defer b.resumeLocked(wait)
	if err := b.awaitLocked(ctx, &b.idle); err != nil {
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
	wait := &stall{shutdown: true}
	wait.held, wait.publishing = b.enclosing(ctx)

	b.mu.Lock()
	if !b.stallLocked(wait) {
		b.mu.Unlock()
		return refuse("shutdown", errOwnCaller)
	}
	b.refuseLocked()
	err := b.quiesceLocked(ctx)
	b.resumeLocked(wait)
	b.closeLocked()
	if err == nil {
		b.mu.Unlock()
		return nil
	}
	abandoned, incidents := b.abandonLocked()
	b.mu.Unlock()

	b.cancelAsync(ErrClosed)
	// The deadline has passed, but OnFailure still needs a live context to store what was dropped.
	s := new(bareScope)
	s.who = b.number
	defer s.end()
	b.tell(s, incidents)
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

func (b *Bus) refuseLocked() {
	if b.state.CompareAndSwap(stateOpen, stateShuttingDown) {
		close(b.refusing)
	}
}

func (b *Bus) closeLocked() {
	b.refuseLocked()
	if !b.state.CompareAndSwap(stateShuttingDown, stateClosed) {
		return
	}
	close(b.closed)
	for _, l := range b.subscriptions.Snapshot() {
		(*Subscription)(l).sealLocked(ErrClosed)
	}
}

// quiesceLocked waits until no publish and no Async drain is under way.
func (b *Bus) quiesceLocked(ctx context.Context) (err error) {
	for {
		switch publishing := b.started != b.finished.Load(); {
		case !publishing && b.working == 0:
			return nil
		case err != nil:
			return err
		case publishing:
			err = b.awaitLocked(ctx, &b.settled)
		default:
			err = b.awaitLocked(ctx, &b.idle)
		}
	}
}

// abandonLocked empties the Async queues.
func (b *Bus) abandonLocked() (abandoned int, incidents []incident) {
	for _, q := range b.busyQueuesLocked() {
		for q.recallLocked(); q.backlog.Len() > 0; abandoned++ {
			incidents = q.loseLocked(incidents, ErrClosed, Counts{Dropped: 1})
			if q.sub.reason == nil {
				q.sub.reason = ErrClosed // a Once that never got to its event
			}
		}
	}
	return abandoned, incidents
}

// A signal wakes all who wait for it. It has a channel only while somebody does.
type signal struct{ fired chan struct{} }

func (s *signal) fireLocked() {
	if s.fired != nil {
		close(s.fired)
		s.fired = nil
	}
}

// awaitLocked lets go of the mutex until s fires or ctx ends.
func (b *Bus) awaitLocked(ctx context.Context, s *signal) error {
	if s.fired == nil {
		s.fired = make(chan struct{})
	}
	fired := s.fired
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-fired:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
