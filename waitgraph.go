package eventbus

import "slices"

// A waitGraph finds deadlocks. Its nodes are what handlers hold up, and its edges are their waits: for
// room, for Flush or for a Shutdown. The bus's mutex guards it.
type waitGraph struct {
	from map[node]map[*waitEdge]bool // the waits that hold up each node
}

// A node is a queue, however many workers it has, or a cohort of publishes.
type node struct {
	queue  *queue
	cohort cohortID
}

// allPublishes is the node that Bus.Shutdown waits for.
var allPublishes node

func (f frame) node() node { return node{f.queue, f.mark.cohort} }

// A waitEdge is one wait. It holds up the drains and the publishes that its handler runs for.
type waitEdge struct {
	held       []frame       // for as long as each is live
	publishing bool          // it holds up allPublishes
	awaited    func() []node // what it still waits for
	refuse     func()        // ends it with ErrWouldDeadlock; nil if no cycle can form once it has begun
}

// newWaitEdge describes a wait by the handler, if there is one, that innermost belongs to.
func (b *Bus) newWaitEdge(innermost handlerContext, awaited func() []node) *waitEdge {
	held := slices.Collect(b.frames(innermost))
	return &waitEdge{held: held, awaited: awaited, publishing: slices.ContainsFunc(held, func(f frame) bool { return f.queue == nil })}
}

func (e *waitEdge) holding() (nodes []node) {
	for _, f := range e.held {
		nodes = append(nodes, f.node())
	}
	if e.publishing {
		nodes = append(nodes, allPublishes)
	}
	return nodes
}

func (e *waitEdge) holds(n node) bool {
	if n == allPublishes {
		return e.publishing
	}
	return slices.ContainsFunc(e.held, func(f frame) bool { return f.node() == n && f.mark.live() })
}

// add records a wait that is about to begin, unless it would close a cycle.
func (g *waitGraph) add(e *waitEdge) (ok bool) {
	if g.closesCycle(e) {
		return false
	}
	for _, n := range e.holding() {
		if g.from == nil {
			g.from = map[node]map[*waitEdge]bool{}
		}
		if g.from[n] == nil {
			g.from[n] = map[*waitEdge]bool{}
		}
		g.from[n][e] = true
	}
	return true
}

func (g *waitGraph) remove(e *waitEdge) {
	for _, n := range e.holding() {
		if delete(g.from[n], e); len(g.from[n]) == 0 {
			delete(g.from, n)
		}
	}
}

func (g *waitGraph) closesCycle(e *waitEdge) bool {
	return len(e.held) > 0 && g.search(e, e.holds, map[node]bool{}) != nil
}

// breakCycles refuses each wait for room in q that q is itself waiting for. A cycle can close with no new
// wait, when another publisher fills a queue that a waiter needs.
func (g *waitGraph) breakCycles(q *queue) {
	n := node{queue: q}
	for len(g.from[n]) > 0 {
		last := g.searchFrom(n, func(m node) bool { return m == n }, map[node]bool{})
		if last == nil || last.refuse == nil {
			return
		}
		last.refuse()
	}
}

// search follows e, and the waits that it depends on, until one awaits a goal. It returns that one, or nil.
func (g *waitGraph) search(e *waitEdge, goal func(node) bool, seen map[node]bool) *waitEdge {
	for _, n := range e.awaited() {
		if goal(n) {
			return e
		}
		if last := g.searchFrom(n, goal, seen); last != nil {
			return last
		}
	}
	return nil
}

func (g *waitGraph) searchFrom(n node, goal func(node) bool, seen map[node]bool) *waitEdge {
	if seen[n] {
		return nil
	}
	seen[n] = true
	for e := range g.from[n] {
		if e.holds(n) {
			if last := g.search(e, goal, seen); last != nil {
				return last
			}
		}
	}
	return nil
}

func nodesOf(queues []*queue) []node {
	nodes := make([]node, len(queues))
	for i, q := range queues {
		nodes[i].queue = q
	}
	return nodes
}
