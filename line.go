package eventbus

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/eventbus/eventbus/internal/linked"
)

// How long queues hold room for a line the first time.
const firstHold = time.Millisecond

// The arrival of a publisher that is behind every waiter.
const newcomer = math.MaxUint64

// A line is the waiters that need room in the same queues, in the order that they arrived.
//
// A waiter that needs several busy queues would never find room in all of them at once, so they hold a slot
// for it. But holding one for ever would let a stuck queue stop the others, and only time tells stuck from
// slow. So a hold begins only when each queue that the waiter lacks has moved, and it lapses; the next
// waits for them to move again, and lasts longer: twice as long, or up to eight times if they took that long
// to move.
type line struct {
	queues  []*queue
	waiters linked.List[waiter]
	blocker *queue // one that lacked room for the first waiter at the last look

	held     int // slots, in each of the queues
	patience time.Duration
	timer    *time.Timer
	lapsedAt uint64        // by the wait list's clock
	lapsed   time.Duration // the same by the bus's; 0 once a hold has taken it into account
}

// queueWaiters is what a queue knows of those who need its room. It is made at the first wait.
type queueWaiters struct {
	lines   []*line // by the arrival of their first waiters
	held    int     // for all of them together
	movedAt uint64  // when an event last left the queue
	pending bool    // it is in waitList.pending
	log     throttle
}

func (q *queue) hasWaiters() bool { return q.waiting != nil && len(q.waiting.lines) > 0 }

// lacksRoomLocked reports whether the queue has no room for a publisher, other than what it holds for earlier
// ones. If so, its drain will take the next event under the mutex, and will see who waits.
func (q *queue) lacksRoomLocked(arrival uint64) bool {
	room := int(q.capacity) - q.heldBefore(arrival)
	if q.occupied() < room || q.sub.sealedLocked() {
		return false
	}
	if q.syncLocked(); q.occupied() >= room {
		q.recallLocked()
	}
	return q.occupied() >= room
}

func (q *queue) heldBefore(arrival uint64) (held int) {
	if q.waiting == nil || q.waiting.held == 0 {
		return 0
	}
	for _, l := range q.waiting.lines {
		if l.first().arrival >= arrival {
			break
		}
		held += l.held
	}
	return held
}

// movedLocked follows the taking of events from a queue that has waiters.
func (q *queue) movedLocked() {
	wl := &q.sub.bus.waiters
	q.waiting.movedAt = wl.tick()
	wl.recheck(q)
	wl.serve()
}

// waitingLocked counts the publishers for which this queue has no room.
func (q *queue) waitingLocked() (n int) {
	if q.waiting == nil {
		return 0
	}
	for _, l := range q.waiting.lines {
		if q.lacksRoomLocked(l.first().arrival) {
			n += l.waiters.Len()
		}
	}
	return n
}

// lineFor returns the line for exactly these queues, or a new one.
func lineFor(queues []*queue) *line {
	for _, q := range queues {
		if q.waiting == nil {
			q.waiting = new(queueWaiters)
		}
	}
	quietest := slices.MinFunc(queues, func(a, b *queue) int { return cmp.Compare(len(a.waiting.lines), len(b.waiting.lines)) })
	for _, l := range quietest.waiting.lines {
		if slices.Equal(l.queues, queues) {
			return l
		}
	}
	return &line{queues: slices.Clone(queues), patience: firstHold}
}

func (l *line) first() *waiter { return l.waiters.First() }

// lacking returns the queues that have no room for a publisher that arrived then.
func (l *line) lacking(arrival uint64) (lacking []*queue) {
	for _, q := range l.queues {
		if q.lacksRoomLocked(arrival) {
			lacking = append(lacking, q)
		}
	}
	return lacking
}

// full returns the queues that have no room for anybody.
func (l *line) full() []*queue { return l.lacking(0) }

// moved reports whether q has taken an event since the first waiter arrived, and since the last lapse.
func (l *line) moved(q *queue) bool { return q.waiting.movedAt > max(l.first().arrival, l.lapsedAt) }

// findBlocker looks for a queue that has no room for the first waiter, and prefers one that has not moved.
func (l *line) findBlocker() {
	l.blocker = nil
	for _, q := range l.queues {
		if q.lacksRoomLocked(l.first().arrival) {
			if l.blocker = q; !l.moved(q) {
				return
			}
		}
	}
}

// enter gives w its place in l, by its arrival.
func (wl *waitList) enter(w *waiter, l *line) {
	w.line = l
	before := l.waiters.Last()
	for before != nil && before.arrival > w.arrival {
		before = before.inLine.Prev()
	}
	if before != nil {
		l.waiters.InsertAfter(&before.inLine, w, &w.inLine)
	} else {
		wl.changeFirst(l, func() { l.waiters.InsertAfter(nil, w, &w.inLine) })
	}
}

func (wl *waitList) leave(w *waiter) {
	l := w.line
	if w.line = nil; w != l.first() {
		l.waiters.Remove(&w.inLine)
	} else {
		wl.changeFirst(l, func() { l.waiters.Remove(&w.inLine) })
	}
}

// changeFirst makes a change to the front of l, and keeps the lines of its queues in order.
func (wl *waitList) changeFirst(l *line, change func()) {
	place := func(q *queue) int {
		i, _ := slices.BinarySearchFunc(q.waiting.lines, l.first().arrival, func(other *line, arrival uint64) int {
			return cmp.Compare(other.first().arrival, arrival)
		})
		return i
	}
	if l.waiters.Len() > 0 {
		wl.release(l)
		for _, q := range l.queues {
			i := place(q)
			q.waiting.lines = slices.Delete(q.waiting.lines, i, i+1)
		}
	}
	if change(); l.waiters.Len() > 0 {
		for _, q := range l.queues {
			q.waiting.lines = slices.Insert(q.waiting.lines, place(q), l)
		}
	}
}

func (wl *waitList) recheckLine(l *line) {
	for _, q := range l.queues {
		wl.recheck(q)
	}
}

// hold has each queue of l keep some slots from later publishers, for a while.
func (wl *waitList) hold(l *line, slots int) {
	b := wl.bus
	b.fills++
	l.setHeld(slots)
	if l.lapsed != 0 {
		l.patience, l.lapsed = max(2*l.patience, min(8*l.patience, b.now()-l.lapsed+l.patience)), 0
	}
	var timer *time.Timer
	timer = time.AfterFunc(l.patience, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if l.timer == timer {
			l.lapsedAt, l.lapsed = wl.tick(), b.now()
			wl.release(l)
			wl.serve()
		}
	})
	l.timer = timer
}

func (wl *waitList) release(l *line) {
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
		l.setHeld(0)
		wl.recheckLine(l)
	}
}

func (l *line) setHeld(slots int) {
	for _, q := range l.queues {
		q.waiting.held += slots - l.held
	}
	l.held = slots
}
