package eventbus

import "slices"

// A waitGraph finds deadlocks. Its nodes are what handlers hold up, and its edges are their waits: for
// room, for Flush or for Shutdown. The bus's mutex guards it.
type waitGraph struct {
	from map[*queue]map[*waitEdge]bool // the waits that hold up each node
}

// In the graph, the nil queue stands for the publishes under way.
var publishes *queue

// A waitEdge is one wait. It holds up the drains and the publishes that its handler runs for.
type waitEdge struct {
	held       []*scope // the drains, for as long as they last
	publishing bool
	awaited    func() []*queue // what it still waits for
}

func (e *waitEdge) holding() (queues []*queue) {
	for _, drain := range e.held {
		queues = append(queues, drain.queue)
	}
	if e.publishing {
		queues = append(queues, publishes)
	}
	return queues
}

func (e *waitEdge) holds(q *queue) bool {
	if q == publishes {
		return e.publishing
	}
	return slices.ContainsFunc(e.held, func(drain *scope) bool { return drain.queue == q && drain.caller() != nobody })
}

// add records a wait that is about to begin, unless it would close a cycle.
func (g *waitGraph) add(e *waitEdge) (ok bool) {
	holding := e.holding()
	if holding != nil && g.reaches(e, e, map[*queue]bool{}) {
		return false
	}
	for _, q := range holding {
		if g.from == nil {
			g.from = map[*queue]map[*waitEdge]bool{}
		}
		if g.from[q] == nil {
			g.from[q] = map[*waitEdge]bool{}
		}
		g.from[q][e] = true
	}
	return true
}

func (g *waitGraph) remove(e *waitEdge) {
	for _, q := range e.holding() {
		if delete(g.from[q], e); len(g.from[q]) == 0 {
			delete(g.from, q)
		}
	}
}

// reaches reports whether from waits for something that to holds up, directly or through others.
func (g *waitGraph) reaches(from, to *waitEdge, seen map[*queue]bool) bool {
	for _, q := range from.awaited() {
		if seen[q] {
			continue
		}
		if seen[q] = true; to.holds(q) {
			return true
		}
		for next := range g.from[q] {
			if next.holds(q) && g.reaches(next, to, seen) {
				return true
			}
		}
	}
	return false
}
