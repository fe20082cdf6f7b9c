package eventbus

import (
	"cmp"
	"context"
	"slices"

	"github.com/eventbus/eventbus/internal/keyed"
)

// This file is a publisher's side of waiting for room in queues that asked for Block. waitlist.go decides
// whose turn it is.

// mustWaitLocked reports whether some blocking recipient has no room for a publisher that has just arrived.
func (t *Topic[T]) mustWaitLocked(chosen *selection[T]) bool {
	if b := t.bus; t.fillsSeen != b.fills {
		held := false
		for _, r := range t.queues.Snapshot() {
			q := r.queue
			if q.singleKey || !q.mayLackRoom() {
				continue
			}
			if q.lacksRoomLocked(newcomer) {
				return true
			}
			held = held || q.holdsRoom()
		}
		if !held {
			t.fillsSeen = b.fills
		}
	}
	if chosen != nil {
		for r, key := range chosen.recipients {
			if r.queue.mayLackRoom() && r.needsRoomLocked(key) && r.queue.lacksRoomLocked(newcomer) {
				return true
			}
		}
	}
	return false
}

// mayLackRoom is a quick test that passes over most queues.
func (q *queue) mayLackRoom() bool { return q.policy == Block && (q.waiting != nil || q.atCapacity()) }

// needsRoomLocked reports whether an event for this route cannot be admitted while its queue is full.
func (r *route[T]) needsRoomLocked(key keyed.Key) bool {
	q := r.queue
	return q.policy == Block && !r.Gone() && !q.singleKey && (q.keyed == nil || !q.keyed.Replaces(key))
}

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
	w, _ := t.blocked.Get().(*blockedPublish[T])
	if w == nil {
		w = &blockedPublish[T]{waiter: waiter{wake: make(chan bool, 2)}}
	}
	w.publication, w.typed, w.topic, w.value, w.chosen = *p, w, t, *v, chosen
	t.bus.waiters.join(&w.waiter)
	t.bus.mu.Unlock()

	for !w.sleep(p.ctx) {
		w.selectAgain()
	}
	*p, handlers, err = w.publication, w.handlers, w.err
	wake := w.wake
	*w = blockedPublish[T]{}
	w.wake = wake
	t.blocked.Put(w)
	return handlers, err
}

// sleep reports true when the wait has finished, and false when there are new subscriptions to ask first.
func (w *blockedPublish[T]) sleep(ctx context.Context) (finished bool) {
	done := ctx.Done()
	if done == nil {
		return <-w.wake
	}
	select {
	case finished = <-w.wake:
		return finished
	case <-done:
	}
	b, cause := w.topic.bus, ctx.Err()
	b.mu.Lock()
	b.waiters.giveUp(&w.waiter, cause)
	b.mu.Unlock()
	return <-w.wake
}

// selectAgain runs the predicates and keys of those who have subscribed to a table during the wait.
func (w *blockedPublish[T]) selectAgain() {
	b, returned := w.topic.bus, false
	defer func() {
		if !returned { // user code is exiting the goroutine
			b.mu.Lock()
		}
		defer b.mu.Unlock()
		b.waiters.resume(&w.waiter, returned)
	}()
	b.mu.Lock()
	w.chosen.catchUp(w.topic, &w.value)
	returned = true
}

func (w *blockedPublish[T]) staleLocked() bool {
	return w.chosen != nil && w.chosen.staleLocked(w.topic)
}

func (w *blockedPublish[T]) keysLocked() (keys []queueKey) {
	if w.chosen != nil {
		for r, key := range w.chosen.recipients {
			if key != nil && r.queue.policy == Block && r.queue.coalesces {
				keys = append(keys, queueKey{r.queue, key.Value()})
			}
		}
	}
	return keys
}

func (w *blockedPublish[T]) admitLocked() {
	w.handlers = w.topic.admitLocked(&w.publication, &w.value, w.chosen)
}

func (w *blockedPublish[T]) appendNeedsLocked(needs []*queue) []*queue {
	for _, r := range w.topic.queues.Snapshot() {
		if r.needsRoomLocked(nil) {
			needs = append(needs, r.queue)
		}
	}
	if w.chosen != nil {
		for r, key := range w.chosen.recipients {
			if r.needsRoomLocked(key) {
				needs = append(needs, r.queue)
			}
		}
	}
	slices.SortFunc(needs, func(a, b *queue) int { return cmp.Compare(a.sub.id, b.sub.id) })
	return needs
}
