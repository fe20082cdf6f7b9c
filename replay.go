package eventbus

import (
	"cmp"
	"slices"

	"github.com/eventbus/eventbus/internal/keyed"
	"github.com/eventbus/eventbus/internal/roster"
	"github.com/eventbus/eventbus/internal/table"
)

// A subscription to a table starts in three steps. In one hold of the mutex its routes are attached and
// take snapshots; from then on later events gather in its queue, which nobody may drain yet. Without the
// mutex, Subscribe selects from the snapshots. Then it puts what it has selected at the front of the queue.

// A tableRoute is the place of a route in a table.
type tableRoute[T any, K comparable] struct {
	table *Table[T, K]
	route *route[T]
	key   *K // nil for every key
}

func (r *tableRoute[T, K]) attachLocked() {
	x, kept := r.table, &tableReplay[T, K]{route: r.route}
	r.route.openLocked()
	r.route.queue.loading.replays = append(r.route.queue.loading.replays, kept)
	if r.key == nil {
		x.routes.Add(r.route)
		kept.snapshot = x.entries.Snapshot()
		return
	}
	if x.byKey == nil {
		x.byKey = map[K]*roster.List[*route[T]]{}
	}
	if x.byKey[*r.key] == nil {
		x.byKey[*r.key] = new(roster.List[*route[T]])
	}
	x.byKey[*r.key].Add(r.route)
	if e, ok := x.entries.Get(*r.key); ok {
		kept.entries = append(kept.entries, e)
	}
}

func (r *tableRoute[T, K]) detachLocked() {
	x := r.table
	if r.route.closeLocked(); r.key == nil {
		x.routes.Left()
		return
	}
	list := x.byKey[*r.key]
	if list.Left(); list.Len() == 0 {
		delete(x.byKey, *r.key)
	}
}

// loading is the state of a queue whose Subscribe has yet to add the kept events.
type loading struct {
	replays   []replay
	abandoned bool // a shutdown has run out of time meanwhile
}

// A replay is what one route found kept when it was attached, whatever the types.
type replay interface {
	appendEvents([]keptEvent) []keptEvent
	// offer stages an event in the queue if the route selects it, and returns the failure of user code.
	offer(index int, c *choice) (selected bool, failure *pendingFailure)
}

type keptEvent struct {
	sequence uint64
	replay   replay
	index    int
}

type tableReplay[T any, K comparable] struct {
	route    *route[T]
	snapshot *table.Snapshot[K, T] // nil if entries has all
	entries  []table.Entry[K, T]
}

func (r *tableReplay[T, K]) appendEvents(events []keptEvent) []keptEvent {
	if r.snapshot != nil {
		r.entries = r.snapshot.Read(&r.route.topic.bus.mu)
	}
	events = slices.Grow(events, len(r.entries))
	for i := range r.entries {
		events = append(events, keptEvent{r.entries[i].Sequence, r, i})
	}
	return events
}

func (r *tableReplay[T, K]) offer(index int, c *choice) (selected bool, failure *pendingFailure) {
	e := event[T]{entry: entry[T]{r.entries[index].Sequence, r.entries[index].Value}}
	e.topic, e.kept = &r.route.topic.topic, true
	var err error
	panicked := try(func() { selected, err = r.route.selects(e.value, c) })
	if err = cmp.Or(panicked, err); err != nil {
		f := r.route.sub.failure(e.boxed(), err)
		return false, &f
	}
	if selected {
		r.route.forward(e.sequence, e.value, nil, e.stamp, c.takeKey())
	}
	return selected, nil
}

// beginLoadingLocked counts the queue as busy, so that it neither runs nor ends until load is done.
func (q *queue) beginLoadingLocked() {
	if q.loading = new(loading); q.mode == ModeAsync {
		q.sub.bus.scheduler.wakeLocked(q)
	}
	q.busy = true
}

// load selects from the kept events, and lets the queue run.
func (q *queue) load() {
	var events []keptEvent
	for _, r := range q.loading.replays {
		events = r.appendEvents(events)
	}
	slices.SortStableFunc(events, func(a, b keptEvent) int { return cmp.Compare(a.sequence, b.sequence) })

	var (
		c               choice
		failures        []pendingFailure
		last, decided   uint64
		found, returned bool
	)
	defer func() { q.finishLoading(found, failures, returned) }()
	for _, e := range events {
		if e.sequence == decided { // by another route of a Merge
			continue
		}
		if e.sequence != last {
			c.reset()
		}
		last = e.sequence
		selected, failure := e.replay.offer(e.index, &c)
		if failure != nil {
			failures = append(failures, *failure)
		}
		if selected || failure != nil {
			decided = e.sequence
		}
		if found = found || selected; found && q.sub.once {
			break
		}
	}
	returned = true
}

// finishLoading puts the kept events in line. If user code is exiting the goroutine, Subscribe will never
// return, so the subscription ends.
func (q *queue) finishLoading(found bool, failures []pendingFailure, returned bool) {
	s, b := q.sub, q.sub.bus
	b.mu.Lock()
	if found && s.once {
		for q.occupied() > 0 { // a later event that came during the loading
			q.evictLocked(keyed.First, false, Counts{Discarded: 1})
		}
		s.spendLocked()
	}
	q.keyed.Open()
	b.totals.depth += q.keyed.Seeds()
	s.countLocked(Counts{Failed: uint64(len(failures))})
	failures = slices.DeleteFunc(failures, func(pendingFailure) bool { return !s.shouldReportLocked(nil) })
	if q.loading.abandoned {
		_, failures = q.abandonLocked(failures)
	}
	if !returned {
		s.unsubscribeLocked()
	}
	if q.linger != nil {
		q.linger.withholdAtMost(0)
		q.lingerLocked(q.depth())
	}
	if q.loading = nil; q.mode == ModeAsync {
		b.scheduler.updateLocked(q)
	} else {
		q.restLocked()
		q.remindLocked()
	}
	b.waiters.serve()
	b.mu.Unlock()

	reported := false
	defer func() {
		if !reported { // OnFailure is exiting the goroutine
			s.Unsubscribe()
		}
	}()
	b.reportDetached(failures)
	reported = true
}
