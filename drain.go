package eventbus

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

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
// a closed bus, and finds a subscription that has ended empty.
func (b *Bus) Drain(ctx context.Context, id SubscriptionID, budget int) (DrainReport, error) {
	d, err := b.beginDrain(ctx, id, budget)
	if err != nil {
		return DrainReport{}, refuse(fmt.Sprintf("drain subscription %d", id), err)
	}
	if d == nil {
		return DrainReport{}, nil
	}
	defer d.recycle()
	d.run()
	d.report.err = errors.Join(d.failures...)
	if d.err != nil {
		return d.report, refuseOn("drain", d.queue.sub.name, d.err)
	}
	return d.report, nil
}

// beginDrain returns neither a drain nor an error for a subscription that has ended.
func (b *Bus) beginDrain(ctx context.Context, id SubscriptionID, budget int) (*drain, error) {
	if err := b.check(ctx); err != nil {
		return nil, err
	}
	if budget < 1 {
		return nil, invalid("budget %d is below 1", budget)
	}
	caller, _ := b.callerOf(ctx)
	parent := cancellationOf(ctx)

	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.buffered[id]
	switch {
	case q == nil:
		return nil, b.issued.checkBuffered(id)
	case q.drain != nil:
		return nil, fmt.Errorf("%q is %w", q.sub.name, ErrAlreadyDraining)
	}
	var s *scope
	if parent == background {
		s = b.newScopeLocked()
	} else {
		s = &scope{Context: parent, bus: b, outer: caller, depth: caller.nesting()}
	}
	return q.beginLocked(s, budget), nil
}

// A drain is one call of Drain, or the life of one Async goroutine. Only a queue that is being
// drained has one, so what draining needs costs an idle subscription nothing.
type drain struct {
	queue    *queue
	scope    *scope
	ticket   ring.Ticket
	contexts contextCache
	budget   int
	handling bool // an event has left the queue and has yet to be counted
	report   DrainReport
	failures []error
	err      error

	slot int    // in bus.drains
	next *drain // in publication.woken
	work func() // runs it in the background; kept, since making it would allocate
}

var drainPool sync.Pool

func (q *queue) beginAsyncLocked() *drain {
	b := q.sub.bus
	b.working++
	s := b.newScopeLocked()
	s.Context = b.async
	return q.beginLocked(s, math.MaxInt)
}

func (q *queue) beginLocked(s *scope, budget int) *drain {
	d, _ := drainPool.Get().(*drain)
	if d == nil {
		d = new(drain)
		d.work = func() {
			d.run()
			d.recycle()
		}
	}
	b := s.bus
	s.queue, q.drain = q, d
	d.queue, d.scope, d.budget, d.slot = q, s, budget, len(b.drains)
	b.drains = append(b.drains, d)
	return d
}

// startAll starts a list of Async drains.
func (d *drain) startAll() {
	for d != nil {
		next := d.next
		go d.work()
		d = next
	}
}

func (d *drain) recycle() {
	*d = drain{work: d.work}
	drainPool.Put(d)
}

// run drains to the end. If user code exits the goroutine, a Drain stops there, and an Async drain
// goes on in another.
func (d *drain) run() {
	returned := false
	defer func() {
		switch {
		case returned:
		case d.queue.mode == ModeAsync:
			go d.work()
		default:
			d.scope.bus.mu.Lock()
			defer d.scope.bus.mu.Unlock()
			d.endLocked()
		}
	}()
	d.queue.store.consume(d)
	returned = true
}

// consume is the one drain loop. Each turn takes the oldest event under the mutex, and borrows those
// behind it to claim one by one without it, so that a busy drain stays out of the publishers' way.
func (b *buffer[T]) consume(d *drain) {
	bus := b.sub.bus
	for {
		cancelled := d.cancelled()
		bus.mu.Lock()
		d.settleLocked(Counts{Succeeded: 1})
		if cancelled || d.budget == 0 || b.ring.Len() == 0 {
			d.endLocked()
			bus.mu.Unlock()
			return
		}
		if b.maxAge > 0 && b.expiredLocked(bus.now()) {
			incidents := b.loseLocked(nil, ErrExpired, Counts{Expired: 1})
			bus.mu.Unlock()
			d.spend(&d.report.Expired)
			d.scope.tell(incidents)
			continue
		}
		e := b.ring.Pop()
		bus.depth--
		d.handling = true
		b.offerRoomLocked()
		var batch ring.Batch[entry[T]]
		if !b.evicts() {
			batch = b.ring.Lend(&d.ticket, d.budget-1)
		}
		bus.mu.Unlock()

		if err := b.handle(d, &e, &batch); err != nil {
			d.fail(e.envelope, e.value, err)
		}
	}
}

// handle calls the handler for e, and then for each event that it can claim into e, until one fails.
func (b *buffer[T]) handle(d *drain, e *entry[T], batch *ring.Batch[entry[T]]) (err error) {
	returned := false
	defer func() {
		if returned {
			return
		}
		cause := recover()
		if err = interruption(cause); cause == nil {
			d.fail(e.envelope, e.value, err) // the goroutine is exiting, so this is the last chance
			err = nil
		}
	}()
	h, async := b.handler, b.mode == ModeAsync
	for {
		ctx := context.Context(d.scope)
		if e.values != nil || e.echo {
			ctx = d.contexts.get(d.scope, &e.envelope)
		}
		if h.plain != nil {
			err = h.plain(ctx, e.value)
		} else {
			err = h.full(ctx, Event[T]{e.topic.name, e.sequence, e.value})
		}
		if err != nil {
			break
		}
		if !async {
			if d.spend(&d.report.Succeeded); d.cancelled() {
				break
			}
		}
		if !batch.Claim(e) {
			break
		}
	}
	returned = true
	return err
}

// spend charges an event to the budget and the report. An Async drain has neither.
func (d *drain) spend(outcome *int) {
	if d.queue.mode == ModeBuffered {
		d.budget--
		*outcome++
	}
}

// cancelled reports whether the context of a Drain has cut it short.
func (d *drain) cancelled() bool {
	if d.queue.mode == ModeBuffered && d.budget > 0 && d.err == nil {
		d.err = d.scope.Err()
	}
	return d.err != nil
}

// settleLocked takes back the borrowed events, and counts the last one that was handled.
func (d *drain) settleLocked(outcome Counts) {
	d.queue.recallLocked()
	if d.handling {
		d.handling = false
		d.queue.sub.countLocked(outcome)
	}
}

func (d *drain) fail(e envelope, value any, err error) {
	s := d.queue.sub
	in := s.incident(e, value, err)
	s.bus.mu.Lock()
	d.settleLocked(Counts{Failed: 1})
	tell := s.tellsLocked(e.echo)
	s.bus.mu.Unlock()

	d.spend(&d.report.Failed)
	if s.mode == ModeBuffered {
		d.failures = append(d.failures, in.failure)
	}
	if tell {
		d.scope.tell([]incident{in})
	}
}

func (d *drain) endLocked() {
	q, b := d.queue, d.scope.bus
	d.scope.ended.Store(true)
	d.report.Remaining = q.backlog.Len()
	q.drain = nil

	last := len(b.drains) - 1
	b.drains[d.slot] = b.drains[last]
	b.drains[d.slot].slot = d.slot
	b.drains[last] = nil
	b.drains = b.drains[:last]

	q.remindLocked()
	q.sub.endIfSettledLocked()
	if q.mode == ModeAsync {
		if b.working--; b.working == 0 {
			b.idle.fireLocked()
		}
	}
}
