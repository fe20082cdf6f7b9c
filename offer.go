package eventbus

import "github.com/eventbus/eventbus/internal/keyed"

// offerLocked gives the event to the queue of each open route. None of them has a Key.
func offerLocked[T any](p *publication, routes []*route[T], v *T) {
	pushed := 0
	for _, r := range routes {
		b := r.ring
		if b == nil || b.ring.Cramped() || b.stamped || r.Gone() {
			r.offerLocked(p, v, nil)
			continue
		}
		// What that would do for a ring with a free slot, without its calls and copies.
		if p.values != nil {
			b.ring.SetValue(p.values)
		}
		e := b.ring.Push()
		e.sequence = p.sequence
		e.value = *v // by itself, or a large payload is copied twice
		if pushed++; !b.attended || b.ring.Cramped() {
			b.pushedLocked(p, nil)
		}
	}
	p.queued += pushed
	p.topic.bus.totals.depth += pushed
}

// offerLocked gives the event to the route's queue, if the route is open.
func (r *route[T]) offerLocked(p *publication, v *T, key keyed.Key) {
	q := r.queue
	if r.Gone() {
		return
	}
	if hasRoom := !q.backlog.Cramped() && q.maxAge == 0; !hasRoom && !q.makeRoomLocked(p, key) {
		if q.refuseLocked(p) {
			p.addPending(p.failure(q.sub, *v, ErrQueueFull))
		}
		return
	}
	if p.queued++; r.ring != nil {
		r.ring.push(p.sequence, *v, p.values, p.stamp, nil)
	} else if r.forward(p.sequence, *v, p.values, p.stamp, key) {
		q.counts.Superseded++
		p.topic.bus.totals.Superseded++
		return
	}
	if p.topic.bus.totals.depth++; !q.attended || q.backlog.Cramped() {
		q.pushedLocked(p, key)
	}
}
