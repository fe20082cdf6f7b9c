package natsengine

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/eventbus/eventbus/internal/driver"
)

// An appender merges the appends to one log. It keeps one write in flight, and
// whatever arrives meanwhile goes into the next, so batches grow with the load
// and share one sync, with no timer. Its goroutine runs only while calls wait.
type appender struct {
	life   lifetime
	spawn  func(func())
	writer *writer // used only by the goroutine

	mu       sync.Mutex
	queue    []*appendCall // those in flight first
	inFlight int           // calls that have events in the current write, and still wait
	abort    func()        // ends the current write; nil when no goroutine runs
	fault    error         // what holds the current write up
}

// An appendCall is one call of append. Its fields are guarded by the appender's mutex.
type appendCall struct {
	entries   []driver.Entry // the caller's; nil once the caller has left
	unsent    []event
	confirmed int
	sending   int // how many of unsent are in the current write
	err       error
	done      chan struct{}
}

func (a *appender) append(ctx context.Context, entries []driver.Entry) (int, error) {
	if err := errors.Join(a.life.err(), ctx.Err()); err != nil || len(entries) == 0 {
		return 0, err
	}
	call := &appendCall{entries: entries, unsent: make([]event, len(entries)), done: make(chan struct{})}
	for i := range entries {
		call.unsent[i] = encodeEntry(&entries[i])
	}
	a.mu.Lock()
	a.queue = append(a.queue, call)
	idle := a.abort == nil
	if idle {
		a.abort = func() {}
	}
	a.mu.Unlock()
	if idle {
		a.spawn(a.run)
	}

	select {
	case <-call.done:
		return call.confirmed, call.err
	case <-ctx.Done():
		return a.leave(ctx, call)
	case <-a.life.ctx.Done():
		return a.leave(a.life.ctx, call)
	}
}

// leave withdraws a call whose context has ended. What it has in flight may yet be stored.
func (a *appender) leave(ctx context.Context, call *appendCall) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if call.finished() {
		return call.confirmed, call.err
	}
	call.entries, call.unsent = nil, nil
	if call.sending == 0 {
		a.queue = slices.DeleteFunc(a.queue, func(c *appendCall) bool { return c == call })
	} else if a.inFlight--; a.inFlight == 0 {
		a.abort()
	}
	return call.confirmed, interrupted(ctx, a.fault)
}

func (c *appendCall) finished() bool { return c.err != nil || len(c.unsent) == 0 }

func (a *appender) run() {
	var batch []event
	for {
		ctx, abort := context.WithCancel(a.life.ctx)
		if batch = a.gather(batch[:0], abort); len(batch) == 0 {
			abort()
			return
		}
		stored, err := a.writer.write(ctx, batch, a.recordFault)
		a.settle(stored, err)
		abort()
		// The callers just answered are likely to be back at once. Let them join the next write.
		runtime.Gosched()
	}
}

func (a *appender) recordFault(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fault = err
}

// gather takes the next write from the front of the queue. If there is none, the appender is idle.
func (a *appender) gather(batch []event, abort func()) []event {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.queue) == 0 || a.life.err() != nil {
		a.queue, a.abort = nil, nil
		return nil
	}
	a.abort, a.inFlight = abort, 0
	waiting := 0
	for _, call := range a.queue {
		if waiting += len(call.unsent); waiting >= maxBatch {
			break
		}
	}
	count, room := a.writer.batchSize(waiting), maxBatchBytes
	for _, call := range a.queue {
		for ; call.sending < len(call.unsent) && len(batch) < count && room > 0; call.sending++ {
			batch = append(batch, call.unsent[call.sending])
			room -= call.unsent[call.sending].size()
		}
		if call.sending == 0 {
			break
		}
		a.inFlight++
	}
	return batch
}

// settle hands the outcome of a write to its calls, and keeps those with events left in the queue.
func (a *appender) settle(stored receipt, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err == nil {
		a.fault = nil
	}
	if a.life.err() != nil && err != nil {
		err = a.life.err()
	}
	a.queue = slices.DeleteFunc(a.queue, func(call *appendCall) bool {
		if call.sending == 0 {
			return false
		}
		offset, n := stored.first, min(call.sending, stored.count)
		stored.first, stored.count, call.sending = stored.first+uint64(n), stored.count-n, 0
		if call.entries == nil {
			return true
		}
		for i := range n {
			entry := &call.entries[call.confirmed+i]
			entry.Offset, entry.Duplicate = offset+uint64(i), stored.duplicate
		}
		call.confirmed, call.unsent, call.err = call.confirmed+n, call.unsent[n:], err
		if call.finished() {
			close(call.done)
		}
		return call.finished()
	})
}
