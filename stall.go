package eventbus

import "slices"

// A stall is a handler's wait for room, for Flush or for Shutdown. It holds up the queues and the
// publishes that the handler runs for. Stalls are the edges of a graph in which a cycle is a deadlock.
type stall struct {
	held       []*scope // the drains that it holds up, for as long as they last
	publishing bool     // it holds up a publish

	full     []*queue      // what it needs room in; nil if it needs every Async queue idle
	shutdown bool          // it needs every publish finished too
	recheck  chan struct{} // makes a wait for room look again
}

// In the graph, the nil queue stands for the publishes under way.
var publishes *queue

func (s *stall) holding() (queues []*queue) {
	for _, drain := range s.held {
		queues = append(queues, drain.queue)
	}
	if s.publishing {
		queues = append(queues, publishes)
	}
	return queues
}

func (s *stall) holds(q *queue) bool {
	if q == publishes {
		return s.publishing
	}
	return slices.ContainsFunc(s.held, func(drain *scope) bool { return drain.queue == q && drain.caller() != nobody })
}

// stallLocked records a wait that is about to begin, unless it would close a cycle.
func (b *Bus) stallLocked(s *stall) (ok bool) {
	holding := s.holding()
	if holding != nil && b.reachesLocked(s, s, map[*queue]bool{}) {
		return false
	}
	for _, q := range holding {
		if b.stalls[q] == nil {
			b.stalls[q] = map[*stall]bool{}
		}
		b.stalls[q][s] = true
	}
	return true
}

func (b *Bus) resumeLocked(s *stall) {
	for _, q := range s.holding() {
		if delete(b.stalls[q], s); len(b.stalls[q]) == 0 {
			delete(b.stalls, q)
		}
	}
}

// reachesLocked reports whether from waits for something that to holds up, directly or through others.
func (b *Bus) reachesLocked(from, to *stall, seen map[*queue]bool) bool {
	for _, q := range b.awaitedLocked(from) {
		if seen[q] {
			continue
		}
		if seen[q] = true; to.holds(q) {
			return true
		}
		for next := range b.stalls[q] {
			if next.holds(q) && b.reachesLocked(next, to, seen) {
				return true
			}
		}
	}
	return false
}

// awaitedLocked returns what s still waits for.
func (b *Bus) awaitedLocked(s *stall) (awaited []*queue) {
	if s.full == nil {
		if awaited = b.busyQueuesLocked(); s.shutdown {
			awaited = append(awaited, publishes)
		}
	}
	for _, q := range s.full {
		if q.blocksLocked() {
			awaited = append(awaited, q)
		} else {
			// Another publisher may take that room and so close a cycle, which only s can then find.
			putToken(s.recheck)
		}
	}
	return awaited
}
