package stream

import (
	"context"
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

func (s wakeup) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s wakeup) clear() {
	select {
	case <-s:
	default:
	}
}
