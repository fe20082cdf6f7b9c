package eventbus

import (
	"slices"
	"time"
)

// A hold is the room that the queues of a line keep for it from later publishers.
//
// A waiter that needs several busy queues would never find room in all of them at once, so they hold a slot
// for it. But holding one for ever would let a stuck queue stop the others, and only time tells stuck from
// slow. So a hold begins only when each queue that the waiter lacks has moved, and it lapses. The next waits
// for them to move again, and lasts twice as long, or up to eight times if they took that long to move.
type hold struct {
	slots    int // in each of the queues
	patience time.Duration
	timer    *time.Timer
	lapsed   time.Duration // when the last one did; 0 once a hold has taken that into account
}

// How long the first hold lasts.
const firstHold = time.Millisecond

func (q *queue) holdsRoom() bool { return q.waiting != nil && len(q.waiting.holders) > 0 }

// heldBefore counts the slots held for waiters that arrived earlier, up to the capacity.
func (q *queue) heldBefore(arrival uint64) (held int) {
	for _, l := range q.waiting.holders {
		if l.first().arrival < arrival {
			if held += l.slots; held >= int(q.capacity) {
				break
			}
		}
	}
	return held
}

// beginHold has each queue of l keep some slots for it, for a while.
func (wl *waitList) beginHold(l *line, slots int) {
	b := wl.bus
	b.fills++
	if l.slots = slots; l.lapsed != 0 {
		l.patience, l.lapsed = max(2*l.patience, min(8*l.patience, b.now()-l.lapsed+l.patience)), 0
	}
	for _, q := range l.queues {
		q.waiting.holders = append(q.waiting.holders, l)
	}
	var timer *time.Timer
	timer = time.AfterFunc(l.patience, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if l.timer == timer {
			l.watched, l.lapsed = wl.tick(), b.now()
			wl.release(l)
			wl.serve()
		}
	})
	l.timer = timer
}

// release ends the hold of l, if it has one.
func (wl *waitList) release(l *line) {
	if l.timer == nil {
		return
	}
	l.timer.Stop()
	l.timer, l.slots = nil, 0
	for _, q := range l.queues {
		q.waiting.holders = slices.DeleteFunc(q.waiting.holders, func(other *line) bool { return other == l })
		wl.recheck(q)
	}
}
