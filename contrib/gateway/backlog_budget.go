package gateway

import "sync"

// freeBacklog is how much may wait for a follower without counting against the budget.
const freeBacklog = 32 << 10

// A backlogBudget bounds the live events that wait for clients, over all feeds.
// A crowd counts as the longest queue that any of its listeners has had since
// none was behind.
type backlogBudget struct {
	limit int

	mu     sync.Mutex
	held   int
	crowds map[crowd]*crowdBacklog
}

// A crowd is listeners whose queues share their events: the followers of a
// stream, or the subscribers of a topic that were cut off at about the same event.
type crowd struct {
	feed    *feed
	stretch int64 // of the topic's events, in which they were cut off
}

type crowdBacklog struct {
	longest int
	behind  map[*listener]struct{}
}

func newBacklogBudget(limit int) *backlogBudget {
	return &backlogBudget{limit: limit, crowds: map[crowd]*crowdBacklog{}}
}

// allows reports whether a listener's queue may reach a weight. A listener's crowd must not change.
func (b *backlogBudget) allows(l *listener, in crowd, weight int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.crowds[in]
	if f == nil {
		f = &crowdBacklog{behind: map[*listener]struct{}{}}
	}
	more := max(weight-f.longest, 0)
	if b.held+more > b.limit || l.ctx.Err() != nil { // an ended listener may have been forgotten already
		return false
	}
	b.crowds[in], f.behind[l], l.crowd = f, struct{}{}, in
	b.held, f.longest = b.held+more, f.longest+more
	l.behind.Store(true)
	return true
}

// forget is for a listener whose queue has emptied, or has been thrown away.
func (b *backlogBudget) forget(l *listener) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !l.behind.Swap(false) {
		return
	}
	f := b.crowds[l.crowd]
	if delete(f.behind, l); len(f.behind) == 0 {
		b.held -= f.longest
		delete(b.crowds, l.crowd)
	}
}
