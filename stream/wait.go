package stream

import (
	"context"
	"sync"
	"time"
)

// sleep returns nil after d, or the error of a context that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		t := time.NewTimer(d)
		defer t.Stop()
		select {
		case <-t.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// A gate is a lock that is held across calls to the store, so a context must
// be able to end the wait for it.
type gate chan struct{}

func newGate() gate { return make(gate, 1) }

func (g gate) enter(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case g <- struct{}{}:
		return nil
	default:
	}
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) exit() { <-g }

// A wakeup wakes one goroutine, and is remembered if that is busy.
type wakeup chan struct{}

func newWakeup() wakeup { return make(wakeup, 1) }

func (w wakeup) raise() {
	select {
	case w <- struct{}{}:
	default:
	}
}

func (w wakeup) clear() {
	select {
	case <-w:
	default:
	}
}

// A broadcast wakes all who wait for a change. Its owner's mutex guards it, and the zero value is ready for use.
type broadcast struct {
	waiting chan struct{} // nil unless one waits
}

// next returns a channel that the next raise closes.
func (b *broadcast) next() <-chan struct{} {
	if b.waiting == nil {
		b.waiting = make(chan struct{})
	}
	return b.waiting
}

func (b *broadcast) raise() {
	if b.waiting != nil {
		close(b.waiting)
		b.waiting = nil
	}
}

// An outcome passes the result of another goroutine's work to those who wait for it.
type outcome struct {
	once     sync.Once
	reported chan struct{}
	err      error // set before reported is closed
}

func newOutcome() outcome { return outcome{reported: make(chan struct{})} }

// report sets the result, the first time that it is called.
func (o *outcome) report(err error) {
	o.once.Do(func() {
		o.err = err
		close(o.reported)
	})
}

func (o *outcome) wait(ctx context.Context) error {
	select {
	case <-o.reported:
		return o.err
	case <-ctx.Done():
		return ctx.Err()
	}
}
