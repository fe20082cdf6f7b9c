package eventbus

import (
	"cmp"
	"context"
	"fmt"
)

// awaitRoom returns when every blocking recipient has room at the same moment, or when the
// publish must fail. It lets go of the mutex while it waits.
func (t *Topic[T]) awaitRoom(ctx context.Context, c caller, chosen *selection[T]) error {
	var held []*scope
	for heldKnown := c == nobody; ; {
		full := appendFullLocked(nil, t.queues.Snapshot())
		if chosen != nil {
			full = appendFullLocked(full, chosen.queues)
		}
		var err error
		switch b := t.bus; {
		case full == nil:
			t.fillsSeen = b.fills
			return nil
		case !heldKnown:
			b.unlocked(func() { held, _ = b.enclosing(ctx) })
			heldKnown = true
		default:
			err = b.sleep(ctx, held, c != nobody, full)
		}
		if err = cmp.Or(t.bus.lifecycle.admits(c), err); err != nil {
			return err
		}
	}
}

func appendFullLocked[T any](full []*queue, routes []*route[T]) []*queue {
	for _, r := range routes {
		if r.queue.atCapacity() && r.queue.blocksLocked() {
			full = append(full, r.queue)
		}
	}
	return full
}

// blocksLocked reports whether a publisher must wait for the queue. If so, its drain will take the
// next event under the mutex, and will see who waits.
func (q *queue) blocksLocked() bool {
	if q.policy != Block || !q.atCapacity() || q.sub.sealedLocked() {
		return false
	}
	if q.syncLocked(); q.atCapacity() {
		q.recallLocked()
	}
	return q.atCapacity()
}

// offerRoomLocked wakes one waiting publisher, if it need wait no more. Each one wakes the next, so
// one free slot does not stir thousands.
func (q *queue) offerRoomLocked() {
	if q.waiters > 0 && !q.blocksLocked() {
		putToken(q.room)
	}
}

// sleep waits for room in the first of the full queues. It gives up the mutex meanwhile.
func (b *Bus) sleep(ctx context.Context, held []*scope, handler bool, full []*queue) (err error) {
	recheck := make(chan struct{}, 1)
	s := &waitEdge{held: held, publishing: handler, awaited: func() (awaited []*queue) {
		for _, q := range full {
			if q.blocksLocked() {
				awaited = append(awaited, q)
			} else {
				putToken(recheck) // another publisher may take that room, and so close a cycle
			}
		}
		return awaited
	}}
	if !b.waits.add(s) {
		return fmt.Errorf("%w: a full queue among %q waits for the handler that is publishing", ErrWouldDeadlock, names(full))
	}
	q := full[0]
	if q.room == nil {
		q.room = make(chan struct{}, 1)
	}
	room, refused := q.room, b.lifecycle.refusing
	if handler {
		refused = b.lifecycle.closed
	}
	q.waiters++
	b.unlocked(func() {
		select {
		case <-room:
		case <-recheck:
		case <-refused:
		case <-ctx.Done():
			err = fmt.Errorf("waiting for room in %q: %w", q.sub.name, ctx.Err())
		}
	})
	q.waiters--
	q.offerRoomLocked()
	b.waits.remove(s)
	return err
}

// unlocked lets go of the mutex for f, which is part of a publish that Shutdown must wait for.
func (b *Bus) unlocked(f func()) {
	b.lifecycle.started++
	b.mu.Unlock()
	f()
	b.mu.Lock()
	b.lifecycle.finished.Add(1)
	b.lifecycle.settled.fire()
}

func names(queues []*queue) []string {
	names := make([]string, len(queues))
	for i, q := range queues {
		names[i] = q.sub.name
	}
	return names
}
