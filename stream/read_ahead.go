package stream

import (
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A driver bounds what it fetches, but gives at least one event to each reader
// that asks, and one Poll asks on every partition. So the records that wait to
// be polled have a budget of their own, in stored bytes, for the whole engine.

const (
	pollBudgetBytes = 16 << 20
	// firstGuess is charged for a partition's first batch until it arrives. For a later one, the last is the guess.
	firstGuess = 1 << 20
	// smallBatch is the size up to which a guess is charged without a look at whether there is anything to read.
	smallBatch = 64 << 10
	// chargePatience is how long a partition with nothing to poll keeps the others waiting.
	chargePatience = time.Second
)

// A pollBudget counts the bytes that an engine's members have read and not handed out.
type pollBudget struct {
	mu    sync.Mutex
	used  int
	freed broadcast // used has fallen
}

// tryTake returns nil if it has taken the bytes, and otherwise a channel that says when to try again.
func (b *pollBudget) tryTake(bytes int) <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used+bytes <= pollBudgetBytes {
		b.used += bytes
		return nil
	}
	return b.freed.next()
}

// add counts bytes whether or not they fit. A negative number gives them back.
func (b *pollBudget) add(bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.used += bytes; bytes < 0 {
		b.freed.raise()
	}
}

// An overdraft lets a member that polls read one batch at a time beyond the
// budget, which members that do not poll may keep for as long as they live.
type overdraft struct {
	turn   gate   // the member's partitions queue here
	polled wakeup // a Poll has looked for records
	wake   func() // makes a waiting Poll look again
}

// A readAhead charges one partition's batch to the budget, from before it is read until it is all polled.
type readAhead struct {
	claim     *partitionClaim
	budget    *pollBudget
	overdraft *overdraft
	inUse     func() bool // reports whether the partition has records to poll
	bytes     int         // received since the last read began; used only by the delivery's goroutine

	mu      sync.Mutex
	charged int
	hasTurn bool
	lapse   *time.Timer // nil unless it has a charge or the turn
}

// reserve returns when the partition may read from the given offset.
func (r *readAhead) reserve(next uint64) error {
	pc, s, guess := r.claim, r.claim.session.store, r.bytes
	r.release()
	if r.bytes = 0; s.engine.inMemory() || guess <= smallBatch && r.tryCharge(guess) == nil {
		return nil
	}
	// A read that waits for new events must not keep others waiting.
	var b driver.Bounds
	err := s.retry(pc.ctx, func() (err error) {
		b, err = s.partitions[pc.partition].Bounds(pc.ctx)
		return err
	})
	if err != nil || max(next, b.First) >= b.Next || r.tryCharge(guess) == nil {
		return err
	}
	return r.awaitRoom(guess)
}

// awaitRoom returns when the bytes fit the budget, or it is the partition's turn and the member polls.
func (r *readAhead) awaitRoom(bytes int) error {
	ctx, o := r.claim.ctx, r.overdraft
	if err := o.turn.enter(ctx); err != nil {
		return err
	}
	o.polled.clear()
	o.wake()
	for freed := r.tryCharge(bytes); freed != nil && ctx.Err() == nil; freed = r.tryCharge(bytes) {
		select {
		case <-o.polled:
			r.hold(0, true)
			return nil
		case <-freed:
		case <-ctx.Done():
		}
	}
	o.turn.exit()
	return ctx.Err()
}

// tryCharge is tryTake on the partition's behalf.
func (r *readAhead) tryCharge(bytes int) <-chan struct{} {
	freed := r.budget.tryTake(bytes)
	if freed == nil {
		r.hold(bytes, false)
	}
	return freed
}

// hold notes what a partition that held nothing has taken.
func (r *readAhead) hold(bytes int, turn bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.charged, r.hasTurn, r.lapse = bytes, turn, time.AfterFunc(chargePatience, r.releaseIfStuck)
}

func (r *readAhead) add(e *driver.Entry) {
	r.bytes += len(e.Key) + len(e.ID) + len(e.Data)
	for name, value := range e.Headers {
		r.bytes += len(name) + len(value)
	}
}

// chargeReceived replaces the guess with what has been received.
func (r *readAhead) chargeReceived() {
	if r.claim.session.store.engine.inMemory() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.budget.add(r.bytes - r.charged)
	if r.charged = r.bytes; r.lapse == nil {
		r.lapse = time.AfterFunc(chargePatience, r.releaseIfStuck)
	}
}

// releaseIfStuck releases a partition that waits for events, a retry, a filter or its store.
func (r *readAhead) releaseIfStuck() {
	if !r.inUse() {
		r.release()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lapse != nil {
		r.lapse.Reset(chargePatience)
	}
}

func (r *readAhead) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lapse == nil {
		return
	}
	r.lapse.Stop()
	r.budget.add(-r.charged)
	if r.hasTurn {
		r.overdraft.turn.exit()
	}
	r.charged, r.hasTurn, r.lapse = 0, false, nil
}
