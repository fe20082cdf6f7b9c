package eventbus

import (
	"context"
	"sync"
)

// A signal is a condition variable whose waits end with their contexts. It has a channel only while
// somebody waits.
type signal struct{ fired chan struct{} }

// fire wakes all who wait. The caller holds the mutex that they gave to wait.
func (s *signal) fire() {
	if s.fired != nil {
		close(s.fired)
		s.fired = nil
	}
}

// wait gives up mu until the signal fires or ctx ends.
func (s *signal) wait(ctx context.Context, mu *sync.Mutex) error {
	if s.fired == nil {
		s.fired = make(chan struct{})
	}
	return awaitClosed(ctx, s.fired, mu)
}

// awaitClosed gives up mu until c is closed or ctx ends.
func awaitClosed(ctx context.Context, c <-chan struct{}, mu *sync.Mutex) error {
	mu.Unlock()
	defer mu.Lock()
	select {
	case <-c:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// putToken fills a channel of capacity 1, unless it is full or nil.
func putToken(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
