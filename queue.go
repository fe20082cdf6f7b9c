package eventbus

import (
	"time"

	"github.com/eventbus/eventbus/internal/ring"
)

// An envelope is what travels with a payload.
type envelope struct {
	values   valuer // of the publisher's context; nil if it has none
	topic    *topic
	sequence uint64
	admitted time.Duration // read only where there is a MaxAge
	echo     bool          // the event follows from a publish by OnFailure
}

type entry[T any] struct {
	envelope
	value T
}

// A queue is the part of a subscription's buffer that does not depend on the payload type.
// What changes in it is guarded by the bus's mutex.
type queue struct {
	backlog  *ring.Cursor
	drain    *drain        // the one under way, if any
	ready    chan struct{} // made on demand
	maxAge   time.Duration
	capacity int32
	policy   Overflow
	mode     Mode

	waiters int           // publishers asleep on room
	room    chan struct{} // holds a token for one of them

	sub    *Subscription
	store  store
	counts Counts
}

// A store is what a queue needs of its typed half.
type store interface {
	consume(*drain)
	grow()
	oldest() *envelope
	pop(withValue bool) (envelope, any)
	clear()
	free()
}

// A buffer is a queue with its events and its handler.
type buffer[T any] struct {
	ring ring.Ring[entry[T]]
	queue
	handler handler[T]
}

func newBuffer[T any](s *Subscription, t terms, h handler[T]) *buffer[T] {
	b := &buffer[T]{handler: h}
	b.queue = queue{
		backlog: &b.ring.Cursor, store: b, sub: s,
		mode: t.mode, capacity: int32(t.capacity), policy: t.policy, maxAge: t.maxAge,
	}
	return b
}

func (b *buffer[T]) grow()             { b.ring.Grow(int(b.capacity)) }
func (b *buffer[T]) oldest() *envelope { return &b.ring.Oldest().envelope }
func (b *buffer[T]) clear()            { b.ring.Reset() }

// free lets go of all that an ended subscription could otherwise keep alive.
func (b *buffer[T]) free() {
	b.clear()
	b.handler = handler[T]{}
}

func (b *buffer[T]) pop(withValue bool) (envelope, any) {
	e := b.ring.Pop()
	if !withValue {
		return e.envelope, nil
	}
	return e.envelope, e.value
}

// evicts reports whether publishers may remove events. A drain can borrow none from such a queue.
func (q *queue) evicts() bool { return q.policy == DropOldest || q.maxAge > 0 }

// syncLocked brings the depth and the counts up to date with a drain that runs unlocked.
func (q *queue) syncLocked() { q.claimedLocked(q.backlog.Sync()) }

// recallLocked is syncLocked, and also makes the drain come back to the mutex for its next event.
func (q *queue) recallLocked() { q.claimedLocked(q.backlog.Recall()) }

// claimedLocked counts events that a drain took unlocked. It takes one only after the one before
// has succeeded, so each claim stands for one success, and handling needs no counter of its own.
func (q *queue) claimedLocked(n int) {
	b := q.sub.bus
	b.depth -= n
	b.counts.Succeeded += uint64(n)
	q.counts.Succeeded += uint64(n)
}

func (q *queue) atCapacity() bool { return q.backlog.Len() >= int(q.capacity) }

// makeRoomLocked frees a slot in a cramped queue if its capacity or its policy allows.
func (q *queue) makeRoomLocked(p *publication) bool {
	if q.syncLocked(); !q.backlog.Cramped() {
		return true
	}
	if !q.atCapacity() {
		q.recallLocked()
		q.store.grow()
		return true
	}
	for q.expiredLocked(p.admitted) {
		p.incidents = q.loseLocked(p.incidents, ErrExpired, Counts{Expired: 1})
	}
	if q.atCapacity() && q.policy == DropOldest {
		p.report.Dropped++
		p.incidents = q.loseLocked(p.incidents, ErrQueueFull, Counts{Dropped: 1})
	}
	return !q.atCapacity()
}

// expiredLocked reports whether the oldest event is past its age.
func (q *queue) expiredLocked(now time.Duration) bool {
	return q.maxAge > 0 && q.backlog.Len() > 0 && now-q.store.oldest().admitted > q.maxAge
}

// loseLocked removes the oldest event unhandled, and appends an incident if anyone is to be told.
func (q *queue) loseLocked(incidents []incident, cause error, count Counts) []incident {
	s := q.sub
	s.bus.depth--
	s.countLocked(count)
	// Evictions are what DropOldest is for, so they are not worth a line in the log.
	routine := s.bus.onFailure == nil && cause == ErrQueueFull //nolint:errorlint // never wrapped here
	tell := !routine && s.tellsLocked(q.store.oldest().echo)
	e, value := q.store.pop(tell)
	if tell {
		incidents = append(incidents, s.incident(e, value, cause))
	}
	return incidents
}

// refuseLocked drops the event that found no room, and reports whether anyone is to be told.
func (q *queue) refuseLocked(p *publication) (tell bool) {
	p.report.Dropped++
	q.sub.countLocked(Counts{Dropped: 1})
	if q.policy == Disconnect {
		q.sub.sealLocked(ErrQueueFull)
	}
	return q.sub.tellsLocked(p.echo)
}

// wakeLocked sees to it that an event just queued gets drained.
func (q *queue) wakeLocked(p *publication) {
	if q.ready != nil || q.drain == nil && q.mode == ModeAsync {
		q.summonLocked(p)
	}
}

func (q *queue) summonLocked(p *publication) {
	if q.mode == ModeBuffered {
		q.remindLocked()
		return
	}
	d := q.beginAsyncLocked()
	d.next, p.woken = p.woken, d
}

// remindLocked sets the Ready token if there are events to drain.
func (q *queue) remindLocked() {
	if q.backlog.Len() > 0 {
		putToken(q.ready)
	}
}

func (q *queue) discardLocked() {
	q.recallLocked()
	n := q.backlog.Len()
	q.sub.bus.depth -= n
	q.sub.countLocked(Counts{Discarded: uint64(n)})
	q.store.clear()
}

// putToken fills a channel of capacity 1, unless it is full or nil.
func putToken(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
