package eventbus

import (
	"math"
	"slices"

	"github.com/eventbus/eventbus/internal/keyed"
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
	contexts eventContexts
	handling int         // events that have left the queue and have yet to be counted
	admitted *waiter     // to the room that those left; to wake once the mutex is released
	lease    keyed.Lease // on the key of that event

	// A worker has no use for these.
	budget   int
	report   DrainReport
	failures []error
	err      error // of the context
}

// A drainPool holds spent drains, to use again. The bus's mutex guards it.
type drainPool []*drain

// get returns a drain of the scope's queue.
func (p *drainPool) get(s *scope, budget int) (d *drain) {
	if last := len(*p) - 1; last >= 0 {
		d, *p = (*p)[last], (*p)[:last]
	} else {
		d = new(drain)
	}
	d.queue, d.scope, d.budget = s.queue, s, budget
	return d
}

func (p *drainPool) put(d *drain) {
	*d = drain{}
	*p = append(*p, d)
}

func (d *drain) mayGoOn() bool { return d.budget > 0 && d.err == nil }

// findNext reports whether the drain has an event to take. It is called with the mutex and returns with it,
// but gives it up to report events that have expired.
func (d *drain) findNext() bool {
	q := d.queue
	for d.mayGoOn() && q.readyLocked() {
		if q.maxAge == 0 || !q.expiredLocked(keyed.Next, q.sub.bus.now()) {
			return true
		}
		d.expire(keyed.Next)
	}
	return false
}

// expire drops an event, and gives up the mutex to report it.
func (d *drain) expire(c keyed.Choice) {
	q, b := d.queue, d.queue.sub.bus
	pending := q.loseLocked(nil, c, ErrExpired, Counts{Expired: 1})
	if q.linger != nil {
		q.linger.withholdAtMost(q.depth())
	}
	b.mu.Unlock()
	b.report(d.scope, pending)
	d.spend(&d.report.Expired, 1)
	b.mu.Lock()
}

// takenLocked follows the taking of n events for the handler.
func (d *drain) takenLocked(n int) {
	q := d.queue
	d.handling = n
	if q.sub.bus.totals.depth -= n; q.hasWaiters() {
		waiters := &q.sub.bus.waiters
		q.waiting.movedAt = waiters.tick()
		waiters.recheck(q)
		d.admitted = waiters.admitAll()
	}
	if int(q.running) < q.workers && q.mode == ModeAsync {
		q.sub.bus.scheduler.updateLocked(q)
	}
}

// unlock releases the mutex for the handler to run.
func (d *drain) unlock() {
	if d.queue.sub.bus.mu.Unlock(); d.admitted != nil {
		d.admitted.wakeAll()
		d.admitted = nil
	}
}

// How many loads a drain makes, in a microsecond or two, before it waits for a mutex that is taken.
const backoffLoads = 4000

// relock takes the mutex again after the handler. A drain that finds it taken first stands back for a moment,
// touching no shared memory. The publisher then goes on at full speed, and the drain finds more to take at once.
func (d *drain) relock() {
	if mu := &d.queue.sub.bus.mu; !mu.TryLock() {
		for range backoffLoads {
			d.scope.live()
		}
		mu.Lock()
	}
}

// settleLocked takes back the borrowed events, counts the last that were handled, and frees their key.
func (d *drain) settleLocked() {
	d.queue.recallLocked()
	d.queue.succeededLocked(d.handling)
	if d.handling = 0; d.lease != nil {
		d.lease.Release()
		d.lease = nil
	}
}

// spend charges n events to the budget and the report of a Drain, and reports whether it may go on.
func (d *drain) spend(outcome *int, n int) bool {
	if d.queue.mode == ModeAsync {
		return true
	}
	*outcome += n
	if d.budget -= n; d.budget == 0 {
		return false
	}
	d.err = d.scope.Err()
	return d.err == nil
}

// fail counts and reports the events that are being handled.
func (d *drain) fail(failures ...pendingFailure) {
	s, n := d.queue.sub, len(failures)
	if s.drainable {
		for _, f := range failures {
			d.failures = append(d.failures, f.failure)
		}
	}
	s.bus.mu.Lock()
	d.handling = 0
	d.queue.recallLocked()
	if failures[0].failure.Err == errDiscarded { //nolint:errorlint // never wrapped
		s.countLocked(Counts{Discarded: 1})
		failures = nil
	} else {
		s.countLocked(Counts{Failed: uint64(n)})
		failures = slices.DeleteFunc(failures, func(f pendingFailure) bool { return !s.shouldReportLocked(f.values) })
	}
	s.bus.mu.Unlock()

	s.bus.report(d.scope, failures)
	d.spend(&d.report.Failed, n)
}
