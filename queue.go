package eventbus

import (
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus/internal/ring"
)

// A queue is the part of a subscription's buffer that does not depend on the payload type.
// What changes in it is guarded by the bus's mutex.
type queue struct {
	backlog       *ring.Cursor
	ready         chan struct{} // made on demand
	maxAge        time.Duration
	capacity      int32
	policy        Overflow
	mode          Mode
	needsMetadata bool   // for every event
	busy          bool   // it is being drained, or waits for a worker
	next          *queue // in the run queue
	slot          int32  // in its queueSet

	waiting      *queueWaiters // nil until a publisher has had to wait
	cancellation atomic.Pointer[cancellation]

	sub    *Subscription
	store  store
	counts Counts
}

func (q *queue) depth() int { return q.backlog.Len() }

// occupied is how much of the capacity is in use, as of the last syncLocked.
func (q *queue) occupied() int { return q.backlog.Len() }

// lendsLocked reports whether a drain may take events without the mutex. With DropOldest or MaxAge a
// publisher may remove events, and a publisher that waits must hear of each freed slot, so then it may not.
func (q *queue) lendsLocked() bool {
	return q.policy != DropOldest && q.maxAge == 0 && (!q.hasWaiters() || !q.lacksRoomLocked(newcomer))
}

// syncLocked brings the depth and the counts up to date with a drain that runs unlocked.
func (q *queue) syncLocked() { q.claimedLocked(q.backlog.Sync()) }

// recallLocked is syncLocked, and also makes the drain come back to the mutex for its next event.
func (q *queue) recallLocked() { q.claimedLocked(q.backlog.Recall()) }

// claimedLocked counts events that a drain took unlocked. It takes one only after the one before
// has succeeded, so each claim stands for one success, and handling needs no counter of its own.
func (q *queue) claimedLocked(n int) {
	q.sub.bus.totals.depth -= n
	q.succeededLocked(n)
}

func (q *queue) succeededLocked(n int) {
	q.sub.bus.totals.Succeeded += uint64(n)
	q.counts.Succeeded += uint64(n)
}

func (q *queue) atCapacity() bool { return q.occupied() >= int(q.capacity) }

// makeRoomLocked reports whether the queue's capacity or its policy let it take the event.
func (q *queue) makeRoomLocked(p *publication) bool {
	if q.maxAge > 0 {
		p.admitted = p.topic.bus.now()
	}
	if !q.backlog.Cramped() {
		return true
	}
	if q.syncLocked(); !q.backlog.Cramped() {
		return true
	}
	if !q.atCapacity() {
		q.recallLocked()
		q.store.grow()
		return true
	}
	for q.expiredLocked(p.admitted) {
		p.addPending(q.loseLocked(nil, ErrExpired, Counts{Expired: 1})...)
	}
	if q.atCapacity() && q.policy == DropOldest {
		p.dropped++
		p.addPending(q.loseLocked(nil, ErrQueueFull, Counts{Dropped: 1})...)
	}
	return !q.atCapacity()
}

// expiredLocked reports whether the oldest event is past its age.
func (q *queue) expiredLocked(now time.Duration) bool {
	return q.maxAge > 0 && q.depth() > 0 && now-q.store.oldest().admitted > q.maxAge
}

// loseLocked removes the oldest event unhandled, and appends its failure if that is to be reported.
func (q *queue) loseLocked(pending []pendingFailure, cause error, count Counts) []pendingFailure {
	s := q.sub
	s.bus.totals.depth--
	s.countLocked(count)
	// Evictions are what DropOldest is for, so they are not worth a line in the log.
	routine := s.bus.onFailure == nil && cause == ErrQueueFull //nolint:errorlint // never wrapped here
	if e := q.store.evict(!routine); !routine && s.shouldReportLocked(e.values) {
		pending = append(pending, s.failure(e, cause))
	}
	return pending
}

// refuseLocked drops the event that found no room, and says whether that is to be reported.
func (q *queue) refuseLocked(p *publication) (report bool) {
	p.dropped++
	q.sub.countLocked(Counts{Dropped: 1})
	if q.policy == Disconnect {
		q.sub.sealLocked(ErrQueueFull)
	}
	return q.sub.shouldReportLocked(p.values)
}

// pushedLocked sees to it that an event just queued gets drained, and that publishers look for room
// if it has filled a blocking queue.
func (q *queue) pushedLocked(p *publication) {
	b := p.topic.bus
	if q.policy == Block && q.atCapacity() {
		b.fills++
		b.waiters.recheck(q) // for a deadlock
	}
	if q.mode == ModeBuffered {
		q.remindLocked()
	} else if !q.busy && b.scheduler.wakeLocked(q) {
		p.startWorker = true
	}
}

// restLocked follows a drain.
func (q *queue) restLocked() {
	q.busy = false
	q.backlog.Rewind()
	q.sub.endIfSettledLocked()
}

// remindLocked sets the Ready token if there are events to drain.
func (q *queue) remindLocked() {
	if q.depth() > 0 {
		putToken(q.ready)
	}
}

func (q *queue) discardLocked() {
	q.recallLocked()
	n := q.depth()
	q.sub.bus.totals.depth -= n
	q.sub.countLocked(Counts{Discarded: uint64(n)})
	q.store.clear()
}

// abandonLocked empties an Async queue at a shutdown's deadline.
func (q *queue) abandonLocked(pending []pendingFailure) (abandoned int, _ []pendingFailure) {
	for q.recallLocked(); q.depth() > 0; abandoned++ {
		pending = q.loseLocked(pending, ErrClosed, Counts{Dropped: 1})
		if q.sub.reason == nil {
			q.sub.reason = ErrClosed
		}
	}
	return abandoned, pending
}

// freeLocked lets go of all that an ended subscription could otherwise keep alive.
func (q *queue) freeLocked() {
	q.store.free()
	if c := q.cancellation.Load(); c != nil {
		c.detach()
	}
}
