package memory

import (
	"context"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// maxBatch bounds how long a reader holds the log's lock.
const maxBatch = 256

type reader struct {
	log         *log
	next, until uint64
	slots       []slot // copied under the log's lock, and unpacked outside it
	batch       []driver.Entry
	wake        chan struct{}
	listed      bool // in log.waiting; guarded by log.mu
}

func (r *reader) Next(ctx context.Context) ([]driver.Entry, error) {
	r.linger()
	for {
		if err := r.fill(); err != nil {
			return nil, err
		}
		if r.unpack(); len(r.batch) > 0 {
			return r.batch, nil
		}
		select {
		case <-r.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// linger lets a batch build up behind a writer that is appending as fast as
// this reader reads. Otherwise the two pass the log's cache lines back and forth
// for every few entries, at the writer's expense.
func (r *reader) linger() {
	const yields, longest = 256, 100 * time.Microsecond
	if len(r.batch) < 2 || len(r.batch) > maxBatch/2 {
		return
	}
	began := time.Now()
	for i := 0; i < yields && time.Since(began) < longest; i++ {
		runtime.Gosched()
	}
}

// fill copies what is ready into r.slots, or else asks to be woken.
func (r *reader) fill() error {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refreshLocked(); err != nil {
		return err
	}
	r.next = max(r.next, l.first)
	if r.next >= r.until {
		return io.EOF
	}
	if r.next >= l.next {
		if !r.listed {
			r.listed, l.waiting = true, append(l.waiting, r)
		}
		return nil
	}

	until := min(l.next, r.until, r.next+maxBatch)
	r.slots = append(r.slots, l.runLocked(r.next, until)...)
	r.slots = append(r.slots, l.runLocked(r.next+uint64(len(r.slots)), until)...)
	return nil
}

// unpack moves r.slots into the batch.
func (r *reader) unpack() {
	clear(r.batch[min(len(r.slots), len(r.batch)):])
	r.batch = slices.Grow(r.batch[:0], len(r.slots))[:len(r.slots)]
	for i := range r.batch {
		r.slots[i].unpack(&r.batch[i])
		r.batch[i].Offset = r.next
		r.next++
	}
	clear(r.slots)
	r.slots = r.slots[:0]
}

func (r *reader) Close() {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = slices.DeleteFunc(l.waiting, func(other *reader) bool { return other == r })
}
