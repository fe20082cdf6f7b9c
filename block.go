package eventbus

import (
	"fmt"
	"slices"
)

// awaitRoomLocked returns when every blocking recipient has room at the same moment, or when the
// publish must fail. It lets go of the mutex while it waits.
func (t *Topic[T]) awaitRoomLocked(p *publication, chosen *selection[T]) error {
	for {
		full := appendFullLocked(nil, t.queues.Snapshot())
		if chosen != nil {
			full = appendFullLocked(full, chosen.queues)
		}
		if full == nil {
			return nil
		}
		if err := p.sleepLocked(full); err != nil {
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

// sleepLocked waits for room in the first of the full queues.
func (p *publication) sleepLocked(full []*queue) error {
	b, q := p.topic.bus, full[0]
	resumeLocked, ok := b.stallLocked(p.caller, full)
	if !ok {
		return fmt.Errorf("%w: a full queue among %q waits for the handler that is publishing", ErrWouldDeadlock, names(full))
	}
	if q.room == nil {
		q.room = make(chan struct{}, 1)
	}
	room, refused := q.room, b.refusing
	if p.caller != nil {
		refused = b.closed
	}
	q.waiters++
	b.started++
	b.mu.Unlock()

	var err error
	select {
	case <-room:
	case <-refused:
	case <-p.ctx.Done():
		err = fmt.Errorf("waiting for room in %q: %w", q.sub.name, p.ctx.Err())
	}

	b.mu.Lock()
	resumeLocked()
	q.waiters--
	q.offerRoomLocked()
	b.finished.Add(1)
	b.settled.fireLocked()
	if refusal := p.admissibleLocked(); refusal != nil {
		return refusal
	}
	return err
}

func names(queues []*queue) []string {
	names := make([]string, len(queues))
	for i, q := range queues {
		names[i] = q.sub.name
	}
	return names
}

// A stall is a wait by a queued handler. It holds up the queue of that handler, and of any handler
// that it is nested in. Stalls are the edges of the graph in which a cycle is a deadlock.
type stall struct {
	caller *scope
	full   []*queue // what it needs room in; nil if it needs every Async queue idle
}

// stallLocked records that caller is about to wait, unless the wait would close a cycle.
func (b *Bus) stallLocked(caller *scope, full []*queue) (resumeLocked func(), ok bool) {
	held := caller.queues()
	if held == nil {
		return func() {}, true
	}
	s := &stall{caller, full}
	if b.reachesLocked(s, held, map[*queue]bool{}) {
		return nil, false
	}
	for _, q := range held {
		b.stalls[q] = append(b.stalls[q], s)
	}
	return func() {
		for _, q := range held {
			b.stalls[q] = slices.DeleteFunc(b.stalls[q], func(other *stall) bool { return other == s })
			if len(b.stalls[q]) == 0 {
				delete(b.stalls, q)
			}
		}
	}, true
}

// reachesLocked reports whether s waits for one of the held queues, directly or through others.
func (b *Bus) reachesLocked(s *stall, held []*queue, seen map[*queue]bool) bool {
	for _, q := range b.awaitedLocked(s) {
		if slices.Contains(held, q) {
			return true
		}
		if seen[q] {
			continue
		}
		seen[q] = true
		for _, next := range b.stalls[q] {
			if slices.Contains(next.caller.queues(), q) && b.reachesLocked(next, held, seen) {
				return true
			}
		}
	}
	return false
}

// awaitedLocked returns the queues that s still waits for.
func (b *Bus) awaitedLocked(s *stall) (awaited []*queue) {
	for _, q := range s.full {
		if q.blocksLocked() {
			awaited = append(awaited, q)
		}
	}
	if s.full == nil {
		for _, d := range b.drains {
			if d.queue.mode == ModeAsync {
				awaited = append(awaited, d.queue)
			}
		}
	}
	return awaited
}
