package natsengine

import (
	"context"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// A cluster drops requests during an election without a word, so attempts
	// are short. Once an election would be over, they lengthen in case the
	// server is only slow.
	firstTimeout  = time.Second
	maxTimeout    = 15 * time.Second
	timeoutGrowth = 8 // an attempt may take this fraction of the time spent so far

	firstPause = 2 * time.Millisecond
	maxPause   = 100 * time.Millisecond
)

// An attempt is one try at something, within the time limit of its context.
type attempt func(context.Context) error

// retry makes attempts until one meets no transient fault or ctx ends. Each
// takes a slot, unless slots is nil, before its time starts to run.
func (c *client) retry(ctx context.Context, slots *semaphore.Weighted, f attempt) error {
	var err error
	for start, pause := time.Now(), firstPause; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		if slots != nil && slots.Acquire(ctx, 1) != nil {
			break
		}
		err = c.try(ctx, min(max(firstTimeout, time.Since(start)/timeoutGrowth), maxTimeout), f)
		if slots != nil {
			slots.Release(1)
		}
		if !transient(err) {
			return err
		}
		if c.fault != nil {
			if fault := c.fault(); fault != nil {
				return fault
			}
		}
		sleep(ctx, pause/2+rand.N(pause/2))
	}
	return interrupted(ctx, err)
}

func (c *client) try(ctx context.Context, timeout time.Duration, f attempt) error {
	// Whatever was sent now would wait in the reconnect buffer, and be stored
	// long after its caller had given up.
	if !c.conn.IsConnected() {
		if c.conn.IsClosed() || c.conn.IsDraining() {
			return errConnectionClosed
		}
		return errDisconnected
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return f(ctx)
}

// sleep returns early if ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
