package eventbus

import (
	"cmp"
	"slices"
)

// This file is a publisher's side of waiting for room in queues that asked for Block. waitlist.go decides
// whose turn it is.

// mustWaitLocked reports whether some blocking recipient has no room for a publisher that has just arrived.
func (t *Topic[T]) mustWaitLocked(chosen *selection[T]) bool {
	if b := t.bus; t.fillsSeen != b.fills {
		held := false
		for _, r := range t.queues.Snapshot() {
			q := r.queue
			if q.policy != Block || q.waiting == nil && !q.atCapacity() {
				continue
			}
			if q.lacksRoomLocked(newcomer) {
				return true
			}
			held = held || q.waiting != nil && q.waiting.held > 0
		}
		if !held {
			t.fillsSeen = b.fills
		}
	}
	return chosen != nil && slices.ContainsFunc(chosen.queues, func(r *route[T]) bool {
		return r.needsRoomLocked() && r.queue.lacksRoomLocked(newcomer)
	})
}

// needsRoomLocked reports whether an event for this route cannot be admitted while its queue is full.
func (r *route[T]) needsRoomLocked() bool { return r.queue.policy == Block && !r.Gone() }

// A blockedPublish is a publish that waits. It has moved from the publisher's stack to the heap, because
// the goroutine that makes room for it also admits it, as a channel's receiver does for a waiting sender.
type blockedPublish[T any] struct {
	waiter
	topic    *Topic[T]
	value    T
	chosen   *selection[T]
	handlers []*route[T] // its sync recipients, once it is admitted
}

// unlockAndWait releases the mutex, and returns when the event has been admitted or refused.
func (t *Topic[T]) unlockAndWait(p *publication, v *T, chosen *selection[T]) (handlers []*route[T], err error) {
	w := &blockedPublish[T]{waiter: waiter{publication: *p}, topic: t, value: *v, chosen: chosen}
	w.typed = w
	t.bus.waiters.join(&w.waiter)
	t.bus.mu.Unlock()

	select {
	case <-w.wake:
	case <-p.ctx.Done():
		cause := p.ctx.Err()
		t.bus.mu.Lock()
		t.bus.waiters.giveUp(&w.waiter, cause)
		t.bus.mu.Unlock()
	}
	*p = w.publication
	return w.handlers, w.err
}

func (w *blockedPublish[T]) admitLocked() {
	w.handlers = w.topic.admitLocked(&w.publication, &w.value, w.chosen)
}

func (w *blockedPublish[T]) appendNeedsLocked(needs []*queue) []*queue {
	for _, r := range w.topic.queues.Snapshot() {
		if r.needsRoomLocked() {
			needs = append(needs, r.queue)
		}
	}
	if w.chosen != nil {
		for _, r := range w.chosen.queues {
			if r.needsRoomLocked() {
				needs = append(needs, r.queue)
			}
		}
		slices.SortFunc(needs, func(a, b *queue) int { return cmp.Compare(a.sub.order, b.sub.order) })
	}
	return needs
}
