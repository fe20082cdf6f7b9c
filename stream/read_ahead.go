package stream

import (
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

const (
	// A member that is catching up holds at most largeBatches batches of more
	// than smallBatch bytes that nobody has polled, however many partitions it has.
	largeBatches = 4
	smallBatch   = 64 << 10
	// slotPatience is how long a partition with nothing to poll keeps the others waiting.
	slotPatience = time.Second
)

// A readAhead makes a polled partition take one of its member's slots before a
// read that may be large: its first, or one that follows a large one. A driver
// bounds its batches, but returns at least one event for each partition.
type readAhead struct {
	claim *partitionClaim
	slots chan struct{} // the member's
	inUse func() bool   // reports whether the partition has records to poll

	// The delivery's own.
	bytes int // received since the last read began
	large bool

	mu    sync.Mutex
	lapse *time.Timer // nil unless it holds a slot
}

// reserve returns when the partition may read from the given offset.
func (r *readAhead) reserve(next uint64) error {
	l, s := r.claim, r.claim.session.store
	r.release()
	large := r.large
	if r.bytes, r.large = 0, false; !large || s.engine.inMemory() {
		return nil
	}
	// A read that waits for new events must not hold a slot.
	var b driver.Bounds
	err := s.retry(l.ctx, func() (err error) {
		b, err = s.partitions[l.partition].Bounds(l.ctx)
		return err
	})
	if err != nil || max(next, b.First) >= b.Next {
		return err
	}
	select {
	case r.slots <- struct{}{}:
	case <-l.ctx.Done():
		return l.ctx.Err()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lapse = time.AfterFunc(slotPatience, r.releaseIfStuck)
	return nil
}

func (r *readAhead) add(e *driver.Entry) {
	r.bytes += len(e.Key) + len(e.ID) + len(e.Data)
	for name, value := range e.Headers {
		r.bytes += len(name) + len(value)
	}
	r.large = r.bytes > smallBatch
}

func (r *readAhead) releaseIfSmall() {
	if !r.large {
		r.release()
	}
}

// releaseIfStuck gives up the slot of a partition that waits for a retry, a filter or its store.
func (r *readAhead) releaseIfStuck() {
	if !r.inUse() {
		r.release()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lapse != nil {
		r.lapse.Reset(slotPatience)
	}
}

func (r *readAhead) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lapse != nil {
		r.lapse.Stop()
		r.lapse = nil
		<-r.slots
	}
}
