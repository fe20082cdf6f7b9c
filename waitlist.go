package eventbus

import (
	"fmt"
	"slices"
	"time"

	"github.com/eventbus/eventbus/internal/linked"
)

// A waitList admits the publishers that wait for room, in the order that they arrived, as far as their
// queues allow. Those that need the same queues stand in one line (line.go), so the cost of a freed slot
// does not grow with the number of waiters. The bus's mutex guards it.
type waitList struct {
	bus       *Bus
	clock     uint64   // ticks at each arrival, each move of a queue and each lapse of a hold
	pending   []*queue // for serve to look at
	finished  *waiter  // for serve to wake; the last one first
	spareLine *line
	needs     []*queue // scratch space
	empty     signal   // the last waiter has gone

	byKey        map[queueKey][]*waiter
	replacements []*waiter // whose keys have just been queued, so that they need less room

	// Each waiter is in one of these, in the order of arrival. See stalled.go.
	recent, stalled linked.List[waiter]
	timerSet        bool
}

// A waiter is a publish that waits for room.
type waiter struct {
	publication
	typed interface {
		admitLocked()
		// appendNeedsLocked appends the queues that must have room, in the order of their ids.
		appendNeedsLocked([]*queue) []*queue
		// keysLocked returns the event's keys in blocking queues that coalesce.
		keysLocked() []queueKey
		// staleLocked reports whether a table has a subscription that has yet to be asked about the event.
		staleLocked() bool
	}

	opened         uint64 // of its topic, at the last review
	arrival        uint64
	since          time.Duration
	line           *line
	list           *linked.List[waiter] // recent or stalled
	inLine, inList linked.Link[waiter]
	edge           *waitEdge // nil unless the publisher is a handler

	keys []queueKey

	wake         chan bool // gets true when it has finished, and false when it must select again
	selecting    bool      // its publisher is doing that, so nobody else may look at its recipients
	finished     bool
	nextFinished *waiter
	err          error // nil if it was admitted
}

func (wl *waitList) tick() uint64 {
	wl.clock++
	return wl.clock
}

func (wl *waitList) len() int { return wl.recent.Len() + wl.stalled.Len() }

func (wl *waitList) all() []*waiter {
	return slices.AppendSeq(slices.Collect(wl.stalled.All()), wl.recent.All())
}

// join puts a publish in line, unless it would wait for itself.
func (wl *waitList) join(w *waiter) {
	w.arrival = wl.tick()
	wl.watch(w)
	wl.indexKeys(w)
	wl.review(w)
	if w.caller != nobody && !w.finished {
		wl.addEdge(w)
	}
	wl.serve()
}

// addEdge enters a handler's wait in the wait graph. Only a queue that is really full can be part of a
// deadlock. Where room that is merely held for another would close a cycle, the handler takes it.
func (wl *waitList) addEdge(w *waiter) {
	graph := &wl.bus.waits
	edge := wl.bus.newWaitEdge(w.innermost, func() []node { return nodesOf(w.line.lacking(w.arrival)) })
	edge.publishing = true
	edge.refuse = func() {
		full := names(w.line.full())
		wl.finish(w, fmt.Errorf("%w: a full queue among %q waits for the handler that is publishing", ErrWouldDeadlock, full))
	}
	if len(w.line.full()) == 0 && graph.closesCycle(edge) {
		wl.admit(w)
		return
	}
	edge.awaited = func() []node { return nodesOf(w.line.full()) }
	if graph.add(edge) {
		w.edge = edge
	} else {
		edge.refuse()
	}
}

// giveUp ends the wait of a publisher whose context has ended. It still takes room that is held for another.
func (wl *waitList) giveUp(w *waiter, cause error) {
	defer wl.serve()
	if wl.review(w); w.finished || w.selecting {
		return
	}
	if full := w.line.full(); len(full) > 0 {
		wl.finish(w, fmt.Errorf("waiting for room in %q: %w", full[0].sub.name, cause))
	} else {
		wl.admit(w)
	}
}

// resume follows a publisher's selecting again. If that did not return, the publish is over.
func (wl *waitList) resume(w *waiter, returned bool) {
	defer wl.serve()
	switch w.selecting = false; {
	case w.finished:
	case !returned:
		wl.finish(w, errPublishExited)
	default:
		wl.unindexKeys(w)
		wl.indexKeys(w)
		wl.release(w.line)
		wl.recheck(w.line.blocker)
		w.opened = 0
		wl.review(w)
	}
}

// refuseAll ends the waits that the bus's lifecycle no longer allows.
func (wl *waitList) refuseAll() {
	for _, w := range wl.all() {
		if err := wl.bus.lifecycle.admits(w.caller); err != nil {
			wl.finish(w, err)
		}
	}
	wl.serve()
}

// recheck has the next call of serve look at the lines of q.
func (wl *waitList) recheck(q *queue) {
	if q.hasWaiters() && !q.waiting.pending {
		q.waiting.pending = true
		wl.pending = append(wl.pending, q)
	}
}

// serve admits every waiter whose turn has come. It must not be called in the middle of an admission.
func (wl *waitList) serve() { wl.admitAll().wakeAll() }

// admitAll is serve, but leaves the waking to its caller, who may release the mutex first.
func (wl *waitList) admitAll() (finished *waiter) {
	for i := 0; i < len(wl.pending); i++ { //nolint:intrange // it grows meanwhile
		q := wl.pending[i]
		for j := 0; j < len(q.waiting.blocked); {
			l := q.waiting.blocked[j]
			w := l.first()
			if q.lacksRoomLocked(w.arrival) {
				break
			}
			if wl.review(w); w.line == l && !w.selecting && wl.hasRoom(l) {
				wl.admit(w)
			}
			if w.line == l && l.blocker == q { // it is selecting again
				j++
			}
		}
		q.waiting.pending = false
		wl.reviewReplacements()
		wl.bus.waits.breakCycles(q)
	}
	empty(&wl.pending)
	finished, wl.finished = wl.finished, nil
	return finished
}

// wakeAll wakes w, which may be nil, and those that finished before it. Each is its publisher's from then on.
func (w *waiter) wakeAll() {
	for w != nil {
		next := w.nextFinished
		w.wake <- true
		w = next
	}
}

// hasRoom reports whether every queue has room for the first waiter of l. If not, the line goes on to wait
// for one that has none.
func (wl *waitList) hasRoom(l *line) bool {
	blocker := l.findBlocker()
	if blocker == nil {
		return true
	}
	l.unblock()
	if l.block(blocker); l.slots == 0 && l.moved(blocker) {
		wl.beginHold(l, 1)
	}
	return false
}

// review puts w in the line for the queues that it needs now. They change as subscriptions are added, and
// as keys come and go. A queue that takes no more events may stay among them, as it never lacks room.
func (wl *waitList) review(w *waiter) {
	if w.finished || w.selecting || w.line != nil && w.opened == w.topic.opened && w.keys == nil {
		return
	}
	w.opened, wl.needs = w.topic.opened, w.typed.appendNeedsLocked(wl.needs)
	switch {
	case len(wl.needs) == 0:
		wl.admit(w)
	case w.line == nil:
		wl.enter(w, wl.lineFor(wl.needs))
	case !slices.Equal(wl.needs, w.line.queues):
		l := wl.lineFor(wl.needs)
		wl.leave(w)
		wl.enter(w, l)
		for _, q := range l.queues {
			wl.recheck(q) // for a deadlock
		}
	}
	empty(&wl.needs)
}

// admit admits the event of w, unless its publisher has to select again. Its line then keeps its room.
func (wl *waitList) admit(w *waiter) {
	if w.selecting = w.typed.staleLocked(); w.selecting {
		wl.release(w.line)
		wl.beginHold(w.line, w.line.waiters.Len())
		w.wake <- false
		return
	}
	w.typed.admitLocked()
	if w.startWorker {
		w.startWorker = false
		go wl.bus.scheduler.worker()
	}
	wl.finish(w, nil)
}

// finish takes w off the list. The next call of serve wakes its publisher.
func (wl *waitList) finish(w *waiter, err error) {
	if w.line != nil {
		wl.leave(w)
	}
	if w.edge != nil || w.keys != nil {
		wl.unindex(w)
	}
	if w.list.Remove(&w.inList); wl.len() == 0 {
		wl.empty.fire()
	}
	w.finished, w.err = true, err
	w.nextFinished, wl.finished = wl.finished, w
}

// unindex is kept out of finish, whose frame must leave room on a new worker's stack.
//
//go:noinline
func (wl *waitList) unindex(w *waiter) {
	if wl.unindexKeys(w); w.edge != nil {
		wl.bus.waits.remove(w.edge)
	}
}

func names(queues []*queue) []string {
	names := make([]string, len(queues))
	for i, q := range queues {
		names[i] = q.sub.name
	}
	return names
}
