package eventbus

import (
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus/internal/keyed"
	"github.com/eventbus/eventbus/internal/ring"
)

// A queue is the part of a subscription's buffer that does not depend on the payload type.
// What changes in it is guarded by the bus's mutex.
type queue struct {
	attended  bool // a push need not wake anybody
	stamped   bool // its events need stamps
	busy      bool // it is being drained; an Async queue is busy from its first event until it is empty and idle
	scheduled bool // it is in the run queue
	policy    Overflow
	mode      Mode
	capacity  int32
	waiting   *queueWaiters // nil until a publisher has had to wait

	backlog *ring.Cursor
	sub     *Subscription
	store   store
	ready   chan struct{} // made on demand
	counts  Counts
	*features

	// For the scheduler.
	next         *queue // in the run queue
	slot         int32  // in its queueSet
	running      int32  // workers that drain it
	scope        *scope // of those workers
	cancellation atomic.Pointer[cancellation]
}

// features are what few queues use. All the others share plain, and never write to it.
type features struct {
	maxAge       time.Duration
	workers      int
	keyed        keyedEvents // nil for a ring
	coalesces    bool
	singleKey    bool // it coalesces with no Key, so it never lacks room
	linger       *linger
	loading      *loading
	unsubscribed chan struct{} // for a Chan, and for Retry
}

var plain = features{workers: 1}

func (q *queue) init(s *Subscription, o *options, events store) {
	s.queue = q
	q.sub, q.store, q.features = s, events, &plain
	q.mode, q.policy, q.capacity = o.mode, o.policy, int32(o.capacity)
	q.stamped, q.attended = o.maxAge > 0 || s.origin.several(), s.drainable
	if o.channel {
		q.ready = make(chan struct{}, 1)
	}

	f := features{maxAge: o.maxAge, workers: max(o.workers, 1), coalesces: o.coalesce, singleKey: o.coalesce && o.key == nil}
	if o.linger > 0 {
		f.linger = &linger{wait: o.linger, batch: o.batch}
	}
	if o.channel || o.attempts > 1 {
		f.unsubscribed = make(chan struct{})
	}
	if f != plain || o.key != nil || s.origin.kept {
		own := f
		q.features = &own
	}
}

// occupied is how much of the capacity is in use, as of the last syncLocked.
func (q *queue) occupied() int {
	if q.keyed != nil {
		return q.keyed.Len()
	}
	return q.backlog.Len()
}

// depth also counts the kept events, which take none of the capacity.
func (q *queue) depth() int {
	if q.keyed != nil {
		return q.keyed.Len() + q.keyed.Seeds()
	}
	return q.backlog.Len()
}

func (q *queue) atCapacity() bool { return q.occupied() >= int(q.capacity) }

// readyLocked reports whether a drain could take an event now.
func (q *queue) readyLocked() bool {
	if q.keyed != nil {
		return q.loading == nil && q.keyed.Ready(q.withheld())
	}
	return q.backlog.Len() > q.withheld()
}

// syncLocked brings the depth and the counts up to date with a drain that runs unlocked.
func (q *queue) syncLocked() { q.claimedLocked(q.backlog.Sync()) }

// recallLocked is syncLocked, and also makes the drain come back to the mutex for its next event.
func (q *queue) recallLocked() { q.claimedLocked(q.backlog.Recall()) }

// claimedLocked counts events that a drain took unlocked. It takes one only after the one before
// has succeeded, so each claim stands for one success, and handling needs no counter of its own.
func (q *queue) claimedLocked(n int) {
	if n > 0 {
		q.sub.bus.totals.depth -= n
		q.succeededLocked(n)
	}
}

func (q *queue) succeededLocked(n int) {
	q.sub.bus.totals.Succeeded += uint64(n)
	q.counts.Succeeded += uint64(n)
}

// pushedLocked follows the queueing of an event that replaced none.
func (q *queue) pushedLocked(p *publication, key keyed.Key) {
	b := p.topic.bus
	if q.policy == Block {
		if q.atCapacity() {
			b.fills++
			b.waiters.recheck(q) // for a deadlock
		}
		if q.coalesces {
			b.waiters.keyQueued(q, key)
		}
	}
	if q.linger != nil {
		q.lingerLocked(1)
	}
	if q.mode == ModeBuffered {
		putToken(q.ready)
	} else if b.scheduler.wakeLocked(q) {
		p.startWorker = true
	}
}

// restLocked follows the last drain.
func (q *queue) restLocked() {
	if q.busy = false; q.depth() == 0 {
		q.store.rest()
	}
	q.sub.endIfSettledLocked()
}

// remindLocked sets the Ready token if there are events to drain.
func (q *queue) remindLocked() {
	if q.depth() > 0 {
		putToken(q.ready)
	}
}

// freeLocked lets go of all that an ended subscription could otherwise keep alive.
func (q *queue) freeLocked() {
	q.store.free()
	// A bus that is closing may yet have to cancel work that a handler left running.
	if c := q.cancellation.Load(); c != nil && q.sub.bus.lifecycle.open() {
		c.detach()
	}
}
