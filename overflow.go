package eventbus

import (
	"time"

	"github.com/eventbus/eventbus/internal/keyed"
)

// This file has every way for an event to leave a queue unhandled, or to be turned away from one.

// makeRoomLocked reports whether the queue's capacity or its policy let it take the event.
func (q *queue) makeRoomLocked(p *publication, key keyed.Key) bool {
	if q.maxAge > 0 {
		p.admitted = p.topic.bus.now()
	}
	if q.keyed != nil {
		if !q.atCapacity() || q.keyed.Replaces(key) {
			return true
		}
	} else if q.findSlotLocked() {
		return true
	}
	for q.maxAge > 0 && q.occupied() > 0 && q.expiredLocked(keyed.Stalest, p.admitted) {
		p.addPending(q.loseLocked(nil, keyed.Stalest, ErrExpired, Counts{Expired: 1})...)
	}
	if q.atCapacity() && q.policy == DropOldest {
		p.dropped++
		p.addPending(q.loseLocked(nil, keyed.First, ErrQueueFull, Counts{Dropped: 1})...)
	}
	return !q.atCapacity()
}

// findSlotLocked reports whether a ring has a free slot, and grows it if it must and may.
func (q *queue) findSlotLocked() bool {
	if q.backlog.Cramped() {
		q.syncLocked()
	}
	if q.backlog.Cramped() && !q.atCapacity() {
		q.recallLocked()
		q.store.grow()
	}
	return !q.backlog.Cramped()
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

// expiredLocked reports whether an event of a queue with a MaxAge is past it.
func (q *queue) expiredLocked(c keyed.Choice, now time.Duration) bool {
	s := q.store.stampOf(c)
	return !s.kept && now-s.admitted > q.maxAge
}

// loseLocked removes an event, and appends its failure if that is to be reported.
func (q *queue) loseLocked(pending []pendingFailure, c keyed.Choice, cause error, count Counts) []pendingFailure {
	s := q.sub
	// Evictions are what DropOldest is for, so they are not worth a line in the log.
	routine := s.bus.onFailure == nil && cause == ErrQueueFull //nolint:errorlint // never wrapped here
	if e := q.evictLocked(c, !routine, count); !routine && s.shouldReportLocked(e.values) {
		pending = append(pending, s.failure(e, cause))
	}
	return pending
}

func (q *queue) evictLocked(c keyed.Choice, withValue bool, count Counts) event[any] {
	q.sub.bus.totals.depth--
	q.sub.countLocked(count)
	return q.store.evict(c, withValue)
}

// discardLocked empties the queue at Unsubscribe.
func (q *queue) discardLocked() {
	q.recallLocked()
	n := q.depth()
	q.sub.bus.totals.depth -= n
	q.sub.countLocked(Counts{Discarded: uint64(n)})
	if q.store.clear(); q.unsubscribed != nil {
		close(q.unsubscribed)
	}
}

// abandonLocked empties an Async queue at a shutdown's deadline.
func (q *queue) abandonLocked(pending []pendingFailure) (abandoned int, _ []pendingFailure) {
	if q.loading != nil {
		q.loading.abandoned = true
	}
	if q.recallLocked(); q.depth() > 0 {
		q.sub.log = 0 // this is the last chance to log a loss, however recent the last line
	}
	for ; q.depth() > 0; abandoned++ {
		pending = q.loseLocked(pending, keyed.Any, ErrClosed, Counts{Dropped: 1})
		if q.sub.reason == nil {
			q.sub.reason = ErrClosed
		}
	}
	return abandoned, pending
}
