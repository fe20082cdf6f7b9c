package eventbus

import (
	"fmt"
	"sync/atomic"
)

// A lifecycle takes a bus from open, through shutting down, to closed, and counts the publishes that a
// shutdown must wait for. The bus's mutex guards all but its atomics.
type lifecycle struct {
	state    atomic.Int32
	refusing chan struct{} // closed when the bus leaves stateOpen
	closed   chan struct{} // closed when it reaches stateClosed

	started  uint64        // publishes that went on to run user code, or to wait
	finished atomic.Uint64 // how many of them have returned
	settled  signal        // one has finished since the bus left stateOpen
}

const (
	stateOpen = iota
	stateShuttingDown
	stateClosed
)

var errShuttingDown = fmt.Errorf("%w: during Shutdown, only a running handler may publish, with the context that it was given", ErrClosed)

func newLifecycle() lifecycle {
	return lifecycle{refusing: make(chan struct{}), closed: make(chan struct{})}
}

func (l *lifecycle) open() bool { return l.state.Load() == stateOpen }

func (l *lifecycle) publishing() bool { return l.started != l.finished.Load() }

// admits returns the reason, if there is one, why c may not publish now.
func (l *lifecycle) admits(c caller) error {
	switch {
	case l.state.Load() == stateClosed:
		return ErrClosed
	case !l.open() && c == nobody:
		return errShuttingDown
	case c.depth() >= maxDepth:
		return ErrDepthExceeded
	}
	return nil
}

// refuse begins a shutdown.
func (l *lifecycle) refuse() {
	if l.state.CompareAndSwap(stateOpen, stateShuttingDown) {
		close(l.refusing)
	}
}

// close reports whether this call was the one to close the bus.
func (l *lifecycle) close() bool {
	l.refuse()
	first := l.state.CompareAndSwap(stateShuttingDown, stateClosed)
	if first {
		close(l.closed)
	}
	return first
}
