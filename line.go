package eventbus

import (
	"cmp"
	"math"
	"slices"

	"github.com/eventbus/eventbus/internal/linked"
)

// The arrival of a publisher that is behind every waiter.
const newcomer = math.MaxUint64

// A line is the waiters that need room in the same queues, in the order that they arrived. At any time it
// waits for one of those queues, its blocker, and the others need not look at it when they free a slot.
type line struct {
	queues  []*queue
	places  []linked.Link[line] // in the lines of each
	waiters linked.List[waiter]
	blocker *queue
	watched uint64 // since when the moves of its queues count, by the wait list's clock
	hold
}

// queueWaiters is what a queue knows of those who need its room. It is made at the first wait.
type queueWaiters struct {
	lines   linked.List[line]
	blocked []*line // those whose blocker it is, by the arrival of their first waiters
	holders []*line // those that it holds room for
	movedAt uint64  // when an event last left the queue
	pending bool    // it is in waitList.pending
	log     throttle
}

func (q *queue) hasWaiters() bool { return q.waiting != nil && q.waiting.lines.Len() > 0 }

// lacksRoomLocked reports whether the queue has no room for a publisher, other than what it holds for earlier
// ones. If so, its drain will take the next event under the mutex, and will see who waits.
func (q *queue) lacksRoomLocked(arrival uint64) bool {
	room := int(q.capacity)
	if q.holdsRoom() {
		room -= q.heldBefore(arrival)
	}
	if q.occupied() < room || q.sub.sealedLocked() {
		return false
	}
	if q.syncLocked(); q.occupied() >= room {
		q.recallLocked()
	}
	return q.occupied() >= room
}

// waitingLocked counts the publishers for which this queue has no room.
func (q *queue) waitingLocked() (n int) {
	if q.waiting == nil {
		return 0
	}
	for l := range q.waiting.lines.All() {
		if q.lacksRoomLocked(l.first().arrival) {
			n += l.waiters.Len()
		}
	}
	return n
}

// lineFor returns the line for exactly these queues, or a new one.
func (wl *waitList) lineFor(queues []*queue) *line {
	var quietest *queueWaiters
	for _, q := range queues {
		if q.waiting == nil {
			q.waiting = new(queueWaiters)
		}
		if quietest == nil || q.waiting.lines.Len() < quietest.lines.Len() {
			quietest = q.waiting
		}
	}
	for l := range quietest.lines.All() {
		if slices.Equal(l.queues, queues) {
			return l
		}
	}
	l := wl.spareLine
	if wl.spareLine = nil; l == nil {
		l = new(line)
	}
	l.queues, l.places = append(l.queues, queues...), slices.Grow(l.places, len(queues))[:len(queues)]
	l.blocker, l.patience = queues[0], firstHold
	for i, q := range queues {
		q.waiting.lines.Push(l, &l.places[i])
	}
	return l
}

// retire takes apart a line that has become empty.
func (wl *waitList) retire(l *line) {
	for i, q := range l.queues {
		q.waiting.lines.Remove(&l.places[i])
	}
	empty(&l.queues)
	l.places, l.blocker, l.hold = l.places[:0], nil, hold{}
	wl.spareLine = l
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

// moved reports whether q has taken an event since the first waiter became first, and since the last lapse.
func (l *line) moved(q *queue) bool { return q.waiting.movedAt > l.watched }

// findBlocker returns a queue that has no room for the first waiter, or nil. It prefers one that has not moved.
func (l *line) findBlocker() (blocker *queue) {
	for _, q := range l.queues {
		if q.lacksRoomLocked(l.first().arrival) {
			if blocker = q; !l.moved(q) {
				break
			}
		}
	}
	return blocker
}

// place returns where l belongs among the lines that its blocker blocks.
func (l *line) place() int {
	blocked := l.blocker.waiting.blocked
	if len(blocked) == 0 || blocked[0] == l {
		return 0
	}
	i, _ := slices.BinarySearchFunc(blocked, l.first().arrival, func(other *line, arrival uint64) int {
		return cmp.Compare(other.first().arrival, arrival)
	})
	return i
}

func (l *line) block(by *queue) {
	l.blocker = by
	by.waiting.blocked = slices.Insert(by.waiting.blocked, l.place(), l)
}

func (l *line) unblock() {
	i, w := l.place(), l.blocker.waiting
	w.blocked = slices.Delete(w.blocked, i, i+1)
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
		return
	}
	if l.waiters.Len() > 0 {
		wl.release(l)
		l.unblock()
	}
	l.waiters.InsertAfter(nil, w, &w.inLine)
	wl.startTurn(l)
}

func (wl *waitList) leave(w *waiter) {
	l := w.line
	if w.line = nil; w != l.first() {
		l.waiters.Remove(&w.inLine)
		return
	}
	wl.release(l)
	l.unblock()
	if l.waiters.Remove(&w.inLine); l.waiters.Len() > 0 {
		wl.startTurn(l)
	} else {
		wl.retire(l)
	}
}

// startTurn follows a change of the first waiter.
func (wl *waitList) startTurn(l *line) {
	l.watched = wl.tick()
	l.block(l.blocker)
	wl.recheck(l.blocker)
}
