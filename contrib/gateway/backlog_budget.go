package gateway

import "sync"

// freeBacklog is how much may wait for a follower without counting against the budget.
const freeBacklog = 32 << 10

// A backlogBudget bounds the live events that wait for followers, over all
// streams. The followers of a stream share its events, so a stream counts as
// the longest queue that any of them has had since none was behind.
type backlogBudget struct {
	limit int

	mu    sync.Mutex
	held  int
	feeds map[*feed]*feedBacklog
}

type feedBacklog struct {
	longest int
	behind  map[*listener]struct{}
}

// allows reports whether a listener's queue may reach a weight.
func (b *backlogBudget) allows(l *listener, weight int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.feeds[l.feed]
	if f == nil {
		f = &feedBacklog{behind: map[*listener]struct{}{}}
	}
	more := max(weight-f.longest, 0)
	if b.held+more > b.limit || l.ctx.Err() != nil { // an ended listener may have been forgotten already
		return false
	}
	b.feeds[l.feed], f.behind[l] = f, struct{}{}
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
	f := b.feeds[l.feed]
	if delete(f.behind, l); len(f.behind) == 0 {
		b.held -= f.longest
		delete(b.feeds, l.feed)
	}
}
