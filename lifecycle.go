package eventbus

import "fmt"

// How many publishes may nest.
const maxDepth = 32

var errShuttingDown = fmt.Errorf("%w: during Shutdown, only a running handler may publish, with the context that it was given", ErrClosed)

// A lifecycle takes a bus from open, through shutting down, to closed, and says who may publish meanwhile.
// The bus's mutex guards it.
type lifecycle uint8

const (
	stateOpen lifecycle = iota
	stateShuttingDown
	stateClosed
)

func (l lifecycle) open() bool { return l == stateOpen }

// advance moves on to a later state, and reports whether that is a change.
func (l *lifecycle) advance(to lifecycle) bool {
	changed := *l < to
	*l = max(*l, to)
	return changed
}

// admits returns the reason, if there is one, why c may not publish now.
func (l lifecycle) admits(c caller) error {
	switch {
	case l == stateClosed:
		return ErrClosed
	case l == stateShuttingDown && c == nobody:
		return errShuttingDown
	case c.depth() >= maxDepth:
		return ErrDepthExceeded
	}
	return nil
}
