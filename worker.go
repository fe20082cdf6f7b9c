package eventbus

// Async queues are drained by workers, which exist only while some queue has events. A worker that
// empties one queue takes the next that is waiting, so a busy bus starts few goroutines. No queue waits
// for another's handler, because while any is waiting, a spare worker is on its way.

// A lineup is the Async queues that wait for a worker, in the order that they were woken.
type lineup struct {
	first, last *queue
	length      int
}

func (l *lineup) push(q *queue) {
	if l.length++; l.first == nil {
		l.first = q
	} else {
		l.last.next = q
	}
	l.last = q
}

func (l *lineup) pop() *queue {
	q := l.first
	if l.length--; q.next == nil {
		l.last = nil
	}
	l.first, q.next = q.next, nil
	return q
}

// wakeLocked lines an idle Async queue up for a worker.
func (q *queue) wakeLocked(p *publication) {
	b := p.topic.bus
	q.busy = true
	b.working++
	b.waiting.push(q)
	if b.spare == 0 {
		b.spare, p.launch = 1, true
	}
}

// work is the life of a worker. It is called through Bus.worker, which spares each start an allocation.
func (b *Bus) work() {
	var d *drain
	defer func() {
		if d != nil {
			b.handOver(d)
		}
	}()
	b.mu.Lock()
	b.spare--
	// A new worker that finds queues waiting is a sign of handlers that block. It calls up two more,
	// so that their number grows fast even if each must wait for a processor.
	for spares := 2; b.waiting.first != nil; spares = 1 {
		q := b.waiting.pop()
		for ; b.spare < min(spares, b.waiting.length); b.spare++ {
			go b.worker()
		}
		s := b.asyncScopes.take()
		s.Context = b.async
		d = q.beginLocked(s, b.number)
		q.store.consumeLocked(d)
		d.endLocked()
		d = nil
		q.restLocked()
	}
	b.mu.Unlock()
}

// handOver leaves a queue to a new worker, when user code is exiting the goroutine of its own.
func (b *Bus) handOver(d *drain) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting.push(d.queue)
	d.endLocked()
	b.spare++
	go b.worker()
}

// busyQueuesLocked returns the Async queues that are being drained, or are waiting to be.
func (b *Bus) busyQueuesLocked() (busy []*queue) {
	for _, d := range b.drains[:b.draining] {
		if d.queue.mode == ModeAsync {
			busy = append(busy, d.queue)
		}
	}
	for q := b.waiting.first; q != nil; q = q.next {
		busy = append(busy, q)
	}
	return busy
}
