package eventbus

import "context"

// A scheduler drains Async queues with workers, which exist only while some queue has events. A worker
// that empties one queue takes the next that is waiting, so a busy bus starts few goroutines. No queue
// waits for another's handler, because while any is waiting, a spare worker is on its way.
type scheduler struct {
	bus    *Bus
	worker func()          // work, bound once, which spares each start an allocation
	ctx    context.Context // the bus's cancellation of all Async handlers
	cancel context.CancelCauseFunc

	// Guarded by bus.mu.
	busy     queueSet // the queues that have events or a running handler
	idle     signal   // busy has become empty
	flushes  int      // calls of Flush that wait, during which nothing lingers
	runQueue runQueue
	spare    int // workers that were started and have yet to run
}

func (s *scheduler) init(b *Bus) {
	s.bus, s.worker = b, s.work
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
}

// wakeLocked counts a queue that has events as busy, and lines it up for a worker if it can use one more. It
// reports whether the caller must start that worker.
func (s *scheduler) wakeLocked(q *queue) (start bool) {
	if !q.busy {
		q.busy, q.attended = true, q.workers == 1 && q.linger == nil
		s.busy.add(q)
	}
	if q.scheduled || int(q.running) >= q.workers || !q.readyLocked() {
		return false
	}
	q.scheduled = true
	s.runQueue.push(q)
	if start = s.spare == 0; start {
		s.spare = 1
	}
	return start
}

// updateLocked follows any change to a busy queue but a push: it gets the queue a worker, or lets it rest.
func (s *scheduler) updateLocked(q *queue) {
	if q.depth() > 0 {
		if s.wakeLocked(q) {
			go s.worker()
		}
	} else if q.running == 0 && !q.scheduled && q.loading == nil {
		q.attended = false
		s.busy.remove(q)
		if q.restLocked(); len(s.busy) == 0 {
			s.idle.fire()
		}
	}
}

// hurryLocked ends the lingering of every queue.
func (s *scheduler) hurryLocked() {
	for _, q := range s.busy {
		q.hurryLocked()
	}
}

// work is the life of a worker.
func (s *scheduler) work() {
	var d *drain
	defer func() {
		if d != nil {
			s.handOver(d)
		}
	}()
	s.bus.mu.Lock()
	s.spare--
	// A new worker that finds queues waiting is a sign of handlers that block. It calls up two more,
	// so that their number grows fast even if each must wait for a processor.
	for spares := 2; s.runQueue.first != nil; spares = 1 {
		q := s.runQueue.pop()
		for ; s.spare < min(spares, s.runQueue.length); s.spare++ {
			go s.worker()
		}
		d = s.beginLocked(q)
		q.store.consume(d)
		s.endLocked(d)
		d = nil
	}
	s.bus.mu.Unlock()
}

func (s *scheduler) beginLocked(q *queue) *drain {
	q.scheduled = false
	if q.running++; q.running == 1 {
		q.scope = s.bus.scopes.drain.take(plainBlock)
		q.scope.Context, q.scope.queue, q.scope.who = (*asyncContext)(q), q, s.bus.number
	}
	return s.bus.drains.get(q.scope, unlimited)
}

func (s *scheduler) endLocked(d *drain) {
	q := d.queue
	s.bus.drains.put(d)
	if q.running--; q.running == 0 {
		q.scope.end()
		q.scope = nil
	}
	s.updateLocked(q)
}

// handOver leaves a queue to a new worker, when user code is exiting the goroutine of its own.
func (s *scheduler) handOver(d *drain) {
	s.bus.mu.Lock()
	defer s.bus.mu.Unlock()
	d.settleLocked()
	s.endLocked(d)
}

// A runQueue is the Async queues that wait for a worker, in the order that they were woken.
type runQueue struct {
	first, last *queue
	length      int
}

func (l *runQueue) push(q *queue) {
	if l.length++; l.first == nil {
		l.first = q
	} else {
		l.last.next = q
	}
	l.last = q
}

func (l *runQueue) pop() *queue {
	q := l.first
	if l.length--; q.next == nil {
		l.last = nil
	}
	l.first, q.next = q.next, nil
	return q
}

// A queueSet holds queues in no order. A queue is in at most one.
type queueSet []*queue

func (s *queueSet) add(q *queue) {
	q.slot = int32(len(*s))
	*s = append(*s, q)
}

func (s *queueSet) remove(q *queue) {
	queues, last := *s, len(*s)-1
	queues[q.slot], queues[last].slot = queues[last], q.slot
	queues[last], *s = nil, queues[:last]
}
