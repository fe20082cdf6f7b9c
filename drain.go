package eventbus

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/eventbus/eventbus/internal/ring"
)

// Drain hands the events of a [Buffered] subscription to its handler, oldest first, in the caller's
// goroutine. It stops at the budget, which expired events use too, or at an empty queue. If ctx is
// done before that, it returns the context's error with the report so far. The rest stays queued.
//
// A handler's failure is in the report, and is never the error. The handler's context has the values
// of the event's publisher, and the cancellation and deadline of ctx.
//
// One Drain of a subscription runs at a time, and another gets [ErrAlreadyDraining]. Drain works on
// a closed bus, and returns an empty report for a subscription that has ended. The id must be from this
// bus: another's may name a different subscription here.
func (b *Bus) Drain(ctx context.Context, id SubscriptionID, budget int) (DrainReport, error) {
	err := b.check(ctx)
	if err == nil && budget < 1 {
		err = invalid("budget %d is below 1", budget)
	}
	if err != nil {
		return DrainReport{}, refuseDrain(id, err)
	}
	depth, cancelled := b.callerOf(ctx).depth(), ctx.Err()

	b.mu.Lock()
	q := b.buffered[id]
	switch {
	case q == nil:
		defer b.mu.Unlock()
		return DrainReport{}, refuseDrain(id, b.issued.checkBuffered(id))
	case q.busy:
		b.mu.Unlock()
		return DrainReport{}, refuseOn("drain", q.sub.name, ErrAlreadyDraining)
	case q.backlog.Len() == 0 && cancelled == nil: // so that polling does not allocate
		b.mu.Unlock()
		return DrainReport{}, nil
	}
	q.busy = true
	d := q.beginLocked(&scope{Context: cancellationOf(ctx)}, b.number|caller(depth))
	d.budget, d.err = budget, cancelled
	report, err := d.runLocked()
	if err != nil {
		return report, refuseOn("drain", q.sub.name, err)
	}
	return report, nil
}

func refuseDrain(id SubscriptionID, cause error) error {
	if cause == nil {
		return nil
	}
	return refuse(fmt.Sprintf("drain subscription %d", id), cause)
}

// A drain is one call of Drain, or a worker's turn at one queue. Only a queue that is being drained
// has one, so what draining needs costs an idle subscription nothing.
type drain struct {
	queue    *queue
	scope    *scope
	slot     int // in bus.drains
	ticket   ring.Ticket
	contexts contextCache
	handling bool // an event has left the queue and has yet to be counted

	// A worker has no use for these, and its budget never falls.
	budget   int
	report   DrainReport
	failures []error
	err      error // of the context
}

func (q *queue) beginLocked(s *scope, c caller) *drain {
	b := q.sub.bus
	if b.draining == len(b.drains) {
		b.drains = append(b.drains, &drain{slot: b.draining})
	}
	d := b.drains[b.draining]
	b.draining++
	s.queue, s.who = q, c
	d.queue, d.scope, d.budget = q, s, math.MaxInt
	return d
}

func (d *drain) endLocked() {
	b := d.queue.sub.bus
	d.scope.end()
	b.draining--
	last := b.drains[b.draining]
	b.drains[d.slot], b.drains[last.slot] = last, d
	d.slot, last.slot = last.slot, d.slot
	*d = drain{slot: d.slot}
}

// runLocked carries out a call of Drain, and lets go of the mutex, even if user code exits the goroutine.
func (d *drain) runLocked() (report DrainReport, err error) {
	q, locked := d.queue, false
	defer func() {
		if !locked {
			q.sub.bus.mu.Lock()
		}
		d.settleLocked()
		report, err = d.report, d.err
		report.Remaining, report.err = q.backlog.Len(), errors.Join(d.failures...)
		d.endLocked()
		q.restLocked()
		q.sub.bus.mu.Unlock()
	}()
	q.store.consumeLocked(d)
	locked = true
	return report, err
}

// consumeLocked is the one drain loop. Each turn takes the oldest event under the mutex, and borrows those
// behind it to claim one by one without it, so that a busy drain stays out of the publishers' way.
func (b *buffer[T]) consumeLocked(d *drain) {
	bus := b.sub.bus
	for b.ring.Len() > 0 && d.budget > 0 && d.err == nil {
		if b.maxAge > 0 && b.expiredLocked(bus.now()) {
			d.expireLocked()
			continue
		}
		var run run[T]
		b.ring.Pop(&run.first, &run.note)
		bus.depth--
		d.handling = true
		b.offerRoomLocked()
		if !b.evicts() {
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
	first entry[T]
	note  note
	rest  ring.Batch[entry[T], note]
}

// handle calls the handler for each event of the run, until one fails or the rest are recalled.
//
// It is kept lean, as are its callers: a worker that outgrows its first stack takes several times
// longer to start.
func (b *buffer[T]) handle(d *drain, run *run[T]) {
	var err error
	e, n, returned := &run.first, &run.note, false
	defer func() {
		if !returned {
			err = interruption(recover())
		}
		if err != nil {
			fail(d, e, n, err)
		}
	}()
	plain, buffered := b.handler.plain, b.mode == ModeBuffered
	for e != nil {
		ctx := context.Context(d.scope)
		if n != nil && (n.values != nil || n.echo) {
			ctx = d.contexts.get(d.scope, n)
		}
		if plain != nil {
			err = plain(ctx, e.value)
		} else {
			err = b.handleInFull(ctx, e, n)
		}
		if err != nil {
			break
		}
		*e = entry[T]{}
		if n != nil {
			*n = note{}
		}
		if buffered && !d.spend(&d.report.Succeeded) {
			break
		}
		e, n = run.rest.Claim()
	}
	returned = true
}

func (b *buffer[T]) handleInFull(ctx context.Context, e *entry[T], n *note) error {
	return b.handler.full(ctx, Event[T]{b.sub.topicOf(n), e.sequence, e.value})
}

func fail[T any](d *drain, e *entry[T], n *note, err error) {
	if n == nil {
		n = new(note)
	}
	s := d.queue.sub
	in := s.incident(entry[any]{e.sequence, e.value}, *n, err)
	*e, *n = entry[T]{}, note{}
	s.bus.mu.Lock()
	d.handling = false
	d.settleLocked()
	s.countLocked(Counts{Failed: 1})
	tell := s.tellsLocked(in.echo)
	s.bus.mu.Unlock()

	if tell {
		s.bus.tell(d.scope, []incident{in})
	}
	if s.mode == ModeBuffered {
		d.failures = append(d.failures, in.failure)
		d.spend(&d.report.Failed)
	}
}

// expireLocked drops the oldest event, and lets go of the mutex to tell of it.
func (d *drain) expireLocked() {
	b := d.queue.sub.bus
	incidents := d.queue.loseLocked(nil, ErrExpired, Counts{Expired: 1})
	b.mu.Unlock()
	b.tell(d.scope, incidents)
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
