package eventbus

import (
	"time"

	"github.com/eventbus/eventbus/internal/ring"
)

// An entry is an event in a queue.
type entry[T any] struct {
	sequence uint64
	value    T
}

// A note is what else a queue may need to know of an event. Most entries have none.
type note struct {
	values   valuer        // of the publisher's context; nil if it has none
	topic    *topic        // nil will do for a subscription that has only one
	admitted time.Duration // set only where there is a MaxAge
	echo     bool          // the event follows from a publish by OnFailure
}

// A queue is the part of a subscription's buffer that does not depend on the payload type.
// What changes in it is guarded by the bus's mutex.
type queue struct {
	backlog  *ring.Cursor
	ready    chan struct{} // made on demand
	maxAge   time.Duration
	capacity int32
	policy   Overflow
	mode     Mode
	noted    bool   // every entry needs a note
	busy     bool   // it is being drained, or waits for a worker
	next     *queue // in the lineup

	waiters int           // publishers asleep on room
	room    chan struct{} // holds a token for one of them

	sub    *Subscription
	store  store
	counts Counts
}

// A store is what a queue needs of its typed half.
type store interface {
	consumeLocked(*drain)
	grow()
	oldest() *note
	pop(withValue bool) (entry[any], note)
	clear()
	free()
}

// A buffer is a queue with its events and its handler.
type buffer[T any] struct {
	ring ring.Ring[entry[T], note]
	queue
	handler handler[T]
}

func newBuffer[T any](s *Subscription, t *terms, h handler[T]) *buffer[T] {
	b := &buffer[T]{handler: h}
	b.queue = queue{
		backlog: &b.ring.Cursor, store: b, sub: s,
		mode: t.mode, capacity: int32(t.capacity), policy: t.policy, maxAge: t.maxAge,
		noted: t.maxAge > 0,
	}
	return b
}

func (b *buffer[T]) oldest() *note { return b.ring.FirstNote() }
func (b *buffer[T]) grow()         { b.ring.Grow(int(b.capacity)) }
func (b *buffer[T]) clear()        { b.ring.Reset() }

// free lets go of all that an ended subscription could otherwise keep alive.
func (b *buffer[T]) free() {
	b.clear()
	b.handler = handler[T]{}
}

func (b *buffer[T]) pop(withValue bool) (boxed entry[any], n note) {
	var e entry[T]
	if b.ring.Pop(&e, &n); withValue {
		boxed = entry[any]{e.sequence, e.value}
	}
	return boxed, n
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
	q.sub.bus.depth -= n
	q.succeededLocked(n)
}

func (q *queue) succeededLocked(n int) {
	q.sub.bus.counts.Succeeded += uint64(n)
	q.counts.Succeeded += uint64(n)
}

func (q *queue) atCapacity() bool { return q.backlog.Len() >= int(q.capacity) }

// prepareLocked gets a queue ready for the event, and reports whether its capacity or its policy let
// it find a slot.
func (q *queue) prepareLocked(p *publication) bool {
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
		p.tell(q.loseLocked(nil, ErrExpired, Counts{Expired: 1})...)
	}
	if q.atCapacity() && q.policy == DropOldest {
		p.dropped++
		p.tell(q.loseLocked(nil, ErrQueueFull, Counts{Dropped: 1})...)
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
	if e, n := q.store.pop(!routine); !routine && s.tellsLocked(n.echo) {
		incidents = append(incidents, s.incident(e, n, cause))
	}
	return incidents
}

// refuseLocked drops the event that found no room, and reports whether anyone is to be told.
func (q *queue) refuseLocked(p *publication) (tell bool) {
	p.dropped++
	q.sub.countLocked(Counts{Dropped: 1})
	if q.policy == Disconnect {
		q.sub.sealLocked(ErrQueueFull)
	}
	return q.sub.tellsLocked(p.echo)
}

// pushedLocked sees to it that an event just queued gets drained, and that publishers look for room
// if it has filled a blocking queue.
func (q *queue) pushedLocked(p *publication) {
	if q.policy == Block && q.atCapacity() {
		p.topic.bus.fills++
	}
	if q.mode == ModeBuffered {
		q.remindLocked()
	} else if !q.busy {
		q.wakeLocked(p)
	}
}

// restLocked follows a drain.
func (q *queue) restLocked() {
	q.busy = false
	q.backlog.Rewind()
	q.sub.endIfSettledLocked()
	if q.mode == ModeBuffered {
		q.remindLocked()
		return
	}
	b := q.sub.bus
	if b.working--; b.working == 0 {
		b.idle.fireLocked()
	}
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
