package eventbus

import (
	"context"
	"errors"
	"fmt"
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
	innermost, cancelled := innermostOf(ctx), ctx.Err()

	b.mu.Lock()
	q := b.registry.buffered[id]
	switch {
	case q == nil:
		defer b.mu.Unlock()
		return DrainReport{}, refuseDrain(id, b.registry.ids.checkBuffered(id))
	case q.busy:
		b.mu.Unlock()
		return DrainReport{}, refuseOn("drain", q.sub.name, ErrAlreadyDraining)
	case q.depth() == 0 && cancelled == nil: // so that polling does not allocate
		b.mu.Unlock()
		return DrainReport{}, nil
	}
	s := b.scopes.forDrain(cancellationOf(ctx), firstLive(innermost))
	s.queue, s.who = q, b.number|caller(b.callerOf(innermost).depth())
	d := b.drains.get(s, budget)
	d.err = cancelled
	report, err := q.drainAndUnlock(d)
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

// drainAndUnlock carries out a call of Drain. It releases the mutex, even if user code exits the goroutine.
func (q *queue) drainAndUnlock(d *drain) (report DrainReport, err error) {
	b, returned := q.sub.bus, false
	q.busy = true
	b.draining.add(q)
	defer func() {
		if !returned {
			b.mu.Lock()
		}
		defer b.mu.Unlock()
		d.settleLocked()
		report, err = d.report, d.err
		report.Remaining, report.err = q.depth(), errors.Join(d.failures...)
		d.scope.end()
		b.drains.put(d)
		b.draining.remove(q)
		q.restLocked()
		q.remindLocked()
	}()
	q.store.consume(d)
	returned = true
	return report, err
}
