package celfilter

import (
	"context"
	"errors"
	"runtime"

	"golang.org/x/sync/semaphore"
)

// ErrCost means that a filter was stopped at its cost limit.
var ErrCost = errors.New("the filter reached its cost limit")

// Work is counted in ticks. A tick is about what it takes to read a byte of a
// string, and a unit of cost is one operation, such as a comparison.
const (
	unit = 64
	// lightCost is how much may be spent between two looks at the context, and without a slot.
	lightCost = 2000
	lightWork = lightCost * unit
)

// A Pool bounds how many filters do heavy work at once, and so the CPU and memory
// that they take together. Light work never waits for it, and each kind of heavy
// work has its own slots, so that costly filters hold up only each other.
type Pool struct{ compiling, indexing, evaluating *semaphore.Weighted }

// NewPool returns a pool with a slot of each kind for every two processors.
func NewPool() *Pool {
	n := int64(max(1, runtime.GOMAXPROCS(0)/2))
	return &Pool{semaphore.NewWeighted(n), semaphore.NewWeighted(n), semaphore.NewWeighted(n)}
}

// A meter is charged before work is done, and stops the work that it cannot pay for.
type meter struct {
	ctx          context.Context
	slots        *semaphore.Weighted
	spent, limit int64 // ticks
	checked      int64 // what had been spent at the last look at the context
	hasSlot      bool
}

// A stop unwinds an evaluation. Unlike a failure, no operator can absorb it.
type stop struct{ err error }

func newMeter(ctx context.Context, slots *semaphore.Weighted, cost int) meter {
	return meter{ctx: ctx, slots: slots, limit: min(int64(cost), 1<<50) * unit}
}

func (m *meter) spend(ticks int64) {
	if ticks > m.limit-m.spent {
		panic(stop{ErrCost})
	}
	if m.spent += ticks; m.spent-m.checked > lightWork {
		m.checked = m.spent
		m.takeSlot()
	}
}

func (m *meter) spendBytes(n int) { m.spend(int64(n)) }

// takeSlot waits for the right to do heavy work, unless the meter has it.
func (m *meter) takeSlot() {
	if !m.hasSlot {
		m.hasSlot = m.slots.Acquire(m.ctx, 1) == nil
	}
	if m.ctx.Err() != nil {
		panic(stop{context.Cause(m.ctx)})
	}
}

// finish must be deferred. It gives back the slot, and turns a stop into its error.
func (m *meter) finish(err *error) {
	if m.hasSlot {
		m.slots.Release(1)
	}
	switch r := recover().(type) {
	case nil:
	case stop:
		*err = r.err
	default:
		panic(r)
	}
}
