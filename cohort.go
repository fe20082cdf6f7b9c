package eventbus

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// A cohort counts the running publishes that one topic admitted in one period: those that have sync
// handlers to call or failures to report. Subscription.Shutdown ends the period, so that it waits for
// the publishes before it and for no later one.
type cohort struct {
	id       cohortID
	watched  atomic.Bool // somebody waits for idle
	started  uint64      // guarded by the bus's mutex
	finished atomic.Uint64
	idle     signal
}

// A cohortID names a cohort in a handler's context, which must not keep the bus alive. It is never 0.
type cohortID uint32

func (c *cohort) runningLocked() bool { return c.started != c.finished.Load() }

// finish counts a publish that is about to return, and reports whether the caller must call wake.
func (c *cohort) finish() (watched bool) {
	c.finished.Add(1)
	return c.watched.Load()
}

func (c *cohort) wake(mu *sync.Mutex) {
	mu.Lock()
	defer mu.Unlock()
	if !c.runningLocked() {
		c.idle.fire()
	}
}

// await waits until none of the publishes runs, or ctx ends. It gives up mu meanwhile.
func (c *cohort) await(ctx context.Context, mu *sync.Mutex) (err error) {
	c.watched.Store(true)
	for c.runningLocked() {
		if err != nil {
			return err
		}
		err = c.idle.wait(ctx, mu)
	}
	return nil
}

// cohorts are those of one topic. The bus's mutex guards them.
type cohorts struct {
	current *cohort
	earlier []*cohort // that may still run
}

// begin starts a new period.
func (c *cohorts) begin(id cohortID) {
	c.earlier, c.current = c.running(), &cohort{id: id}
}

// running returns the cohorts that have a publish running.
func (c *cohorts) running() []*cohort {
	c.earlier = slices.DeleteFunc(c.earlier, func(c *cohort) bool { return !c.runningLocked() })
	running := slices.Clone(c.earlier)
	if c.current != nil && c.current.runningLocked() {
		running = append(running, c.current)
	}
	return running
}
