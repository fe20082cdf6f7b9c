package stream

import (
	"context"
	"iter"
)

// A rosterView is one version of a roster. It is shared, so nobody changes it.
type rosterView struct {
	roster
	revision uint64
	index    map[string]int // of Members, by lease

	// retries ends with the first later version whose policy does not have the sameRetries.
	retries    context.Context
	endRetries context.CancelFunc
}

// untilNewRetries returns a context that also ends when the settings for waiting records have left those of the view.
func (v *rosterView) untilNewRetries(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(v.retries, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// after yields the other members, starting behind the one with the lease and wrapping around.
func (v *rosterView) after(lease string) iter.Seq[membership] {
	return func(yield func(membership) bool) {
		i, listed := v.index[lease]
		for n := 1; listed && n < len(v.Members); n++ {
			if !yield(v.Members[(i+n)%len(v.Members)]) {
				return
			}
		}
	}
}
