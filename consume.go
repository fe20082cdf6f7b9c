package eventbus

import (
	"context"
	"math"

	"github.com/eventbus/eventbus/internal/ring"
)

// The budget of a worker, which never falls.
const unlimited = math.MaxInt

// A drain is one call of Drain, or a worker's turn at one queue. Only a queue that is being drained
// has one, so what draining needs costs an idle subscription nothing.
type drain struct {
	queue    *queue
	scope    *scope
	ticket   ring.Ticket
	contexts contextCache
	handling bool // an event has left the queue and has yet to be counted

	// A worker has no use for these.
	budget   int
	report   DrainReport
	failures []error
	err      error // of the context
}

// consume is the drain loop. Each turn takes the oldest event under the mutex, and borrows those behind
// it to claim one by one without it, so that a busy drain stays out of the publishers' way. It is called
// with the mutex and returns with it.
func (b *buffer[T]) consume(d *drain) {
	bus := b.sub.bus
	for b.ring.Len() > 0 && d.budget > 0 && d.err == nil {
		if b.maxAge > 0 && b.expiredLocked(bus.now()) {
			d.expire()
			continue
		}
		var run run[T]
		b.ring.Pop(&run.first.entry, &run.first.metadata)
		bus.totals.depth--
		d.handling = true
		if b.hasWaiters() {
			b.movedLocked()
		}
		if b.lendsLocked() {
			b.ring.Lend(&run.rest, &d.ticket, d.budget-1)
		}
		bus.mu.Unlock()
		b.handle(d, &run)
		bus.mu.Lock()
		d.settleLocked()
	}
}

// A run is the events that a drain handles between two holds of the mutex.
type run[T any] struct {
	first event[T]
	rest  ring.Batch[entry[T], metadata]
}

// handle calls the handler for each event of the run, until one fails or the rest are recalled.
//
// It is kept lean, as are its callers: a worker that outgrows its first stack takes several times
// longer to start.
func (b *buffer[T]) handle(d *drain, run *run[T]) {
	var err error
	e, m, returned := &run.first.entry, &run.first.metadata, false
	defer func() {
		if !returned {
			err = interruption(recover())
		}
		if err != nil {
			fail(d, e, m, err)
		}
	}()
	plain, buffered := b.handler.plain, b.mode == ModeBuffered
	for e != nil {
		ctx := context.Context(d.scope)
		if m != nil && m.values != nil {
			ctx = d.contexts.get(d.scope, m.values)
		}
		if plain != nil {
			err = plain(ctx, e.value)
		} else {
			err = b.handleInFull(ctx, e, m)
		}
		if err != nil {
			break
		}
		*e = entry[T]{}
		if m != nil {
			*m = metadata{}
		}
		if buffered && !d.spend(&d.report.Succeeded) {
			break
		}
		e, m = run.rest.Claim()
	}
	returned = true
}

func (b *buffer[T]) handleInFull(ctx context.Context, e *entry[T], m *metadata) error {
	return b.handler.full(ctx, Event[T]{b.sub.topicOf(m), e.sequence, e.value})
}

func fail[T any](d *drain, e *entry[T], m *metadata, err error) {
	if m == nil {
		m = new(metadata)
	}
	s := d.queue.sub
	f := s.failure(event[any]{entry[any]{e.sequence, e.value}, *m}, err)
	*e, *m = entry[T]{}, metadata{}
	s.bus.mu.Lock()
	d.handling = false
	d.settleLocked()
	s.countLocked(Counts{Failed: 1})
	report := s.shouldReportLocked(f.values)
	s.bus.mu.Unlock()

	if report {
		s.bus.report(d.scope, []pendingFailure{f})
	}
	if s.mode == ModeBuffered {
		d.failures = append(d.failures, f.failure)
		d.spend(&d.report.Failed)
	}
}

// expire drops the oldest event, and gives up the mutex to report it.
func (d *drain) expire() {
	b := d.queue.sub.bus
	pending := d.queue.loseLocked(nil, ErrExpired, Counts{Expired: 1})
	b.mu.Unlock()
	b.report(d.scope, pending)
	if d.queue.mode == ModeBuffered {
		d.spend(&d.report.Expired)
	}
	b.mu.Lock()
}

// spend charges an event to the budget and the report of a Drain, and reports whether it may go on.
func (d *drain) spend(outcome *int) bool {
	*outcome++
	if d.budget--; d.budget == 0 {
		return false
	}
	d.err = d.scope.Err()
	return d.err == nil
}

// settleLocked takes back the borrowed events, and counts the last one that was handled.
func (d *drain) settleLocked() {
	d.queue.recallLocked()
	if d.handling {
		d.handling = false
		d.queue.succeededLocked(1)
	}
}
