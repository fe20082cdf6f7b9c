package stream

import (
	"context"
	"slices"
	"time"
)

// Poll waits for at least one record, and returns at most limit, perhaps fewer than
// there are: on [Memory] it takes what it can read within 5 ms. Each partition
// carries on after the last record polled, whether or not that is committed,
// until as many are uncommitted as the partition can hold.
//
// After two members have died with the same records in hand, their partition
// gives them out one at a time, each once the last is committed or failed. A caller
// that polls on instead gets the rest after a fifth of the session timeout, and its
// death is then charged to no record.
//
// A dead letter from [Group.Requeue] comes with its old position, and its partition
// gives out nothing else until exactly that position is committed or failed.
func (m *Member[T]) Poll(ctx context.Context, limit int) (_ []Record[T], err error) {
	if m.unmade() {
		return nil, errNoMember
	}
	defer m.group.annotate(&err, "poll")
	if limit < 1 {
		return nil, invalid("the limit is %d, and must be at least 1", limit)
	}
	if err := checkContext(ctx); err != nil {
		return nil, err
	}
	defer m.call()()
	m.notePoll(+1)
	defer m.notePoll(-1)
	for {
		s, err := m.join(ctx)
		if err != nil {
			return nil, err
		}
		if s.store.engine.inMemory() {
			m.gather(ctx, limit)
		}
		records, changed := m.take(limit)
		if len(records) > 0 {
			return records, nil
		}
		select {
		case <-changed:
		case <-s.open.Done():
		case <-ctx.Done():
		}
	}
}

func (m *Member[T]) notePoll(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.polls += n
	if n > 0 {
		m.lastPoll = time.Now()
	}
}

// gatherFor bounds how long a partition with a slow filter or codec holds up the others.
const gatherFor = 5 * time.Millisecond

// gather waits until the buffers hold limit records, or all that the logs do.
// Each buffer reads on its own goroutine, so a Poll would otherwise return only
// what the quickest had found.
func (m *Member[T]) gather(ctx context.Context, limit int) {
	var overdue <-chan time.Time
	for changed := m.wantMore(ctx, limit); changed != nil; changed = m.wantMore(ctx, limit) {
		if overdue == nil {
			overdue = time.After(gatherFor)
		}
		select {
		case <-changed:
		case <-overdue:
			return
		case <-ctx.Done():
			return
		}
	}
}

// wantMore asks for more from the buffers that are behind their logs, and returns
// when to look again. It returns nil if there is nothing to wait for.
func (m *Member[T]) wantMore(ctx context.Context, limit int) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, b := range m.buffers {
		if limit -= b.readyLocked(); limit <= 0 {
			return nil
		}
	}
	wait := len(m.buffers)+len(m.offers) < int(m.session.running.Load()) // some are still starting
	for _, b := range m.buffers {
		if b.behindLocked(ctx) {
			b.wanted.raise()
			wait = true
		}
	}
	if !wait {
		return nil
	}
	return m.changed.next()
}

// take returns the records that are ready. If there are none, it says when to look again.
func (m *Member[T]) take(limit int) (records []Record[T], changed <-chan struct{}) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.overdraft.polled.raise()
	records = m.takeOffersLocked(limit)
	visited := 0
	for ; visited < len(m.buffers) && len(records) < limit; visited++ {
		records = m.buffers[visited].takeLocked(records, limit)
	}
	// A busy partition must not starve those behind it.
	if visited < len(m.buffers) {
		m.buffers = slices.Concat(m.buffers[visited:], m.buffers[:visited])
	}
	if len(records) == 0 {
		changed = m.changed.next()
	}
	return records, changed
}

// wake makes a Poll look again, so that it does not wait for a claim that has ended.
func (m *Member[T]) wake() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.changed.raise()
}
