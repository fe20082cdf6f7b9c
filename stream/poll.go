package stream

import (
	"context"
	"slices"
	"time"
)

// Poll waits for at least one record, and returns at most limit. Each partition
// carries on after the last record polled, whether or not that is committed,
// until as many are uncommitted as the partition can hold.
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
		records, changed, pause := m.take(limit)
		if len(records) > 0 {
			return records, nil
		}
		var retry <-chan time.Time
		if pause > 0 {
			retry = time.After(pause)
		}
		select {
		case <-changed:
		case <-retry:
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

// gather waits until the feeds hold limit records, or all that the logs do.
// Each feed reads on its own goroutine, so a Poll would otherwise return only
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

// wantMore asks for more from the feeds that are behind their logs, and returns
// when to look again. It returns nil if there is nothing to wait for.
func (m *Member[T]) wantMore(ctx context.Context, limit int) <-chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range m.feeds {
		if limit -= f.readyLocked(); limit <= 0 {
			return nil
		}
	}
	wait := len(m.feeds) < int(m.session.running.Load()) // some are still starting
	for _, f := range m.feeds {
		if f.behindLocked(ctx) {
			f.wanted.raise()
			wait = true
		}
	}
	if !wait {
		return nil
	}
	return m.changedLocked()
}

// take returns the records that are ready. If there are none, it says when to
// look again: on a change, or after the shortest pause before a retry.
func (m *Member[T]) take(limit int) (records []Record[T], changed <-chan struct{}, pause time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	visited := 0
	for ; visited < len(m.feeds) && len(records) < limit; visited++ {
		var wait time.Duration
		if records, wait = m.feeds[visited].takeLocked(records, limit); wait > 0 && (pause == 0 || wait < pause) {
			pause = wait
		}
	}
	// A busy partition must not starve those behind it.
	if visited < len(m.feeds) {
		m.feeds = slices.Concat(m.feeds[visited:], m.feeds[:visited])
	}
	if len(records) == 0 {
		changed = m.changedLocked()
	}
	return records, changed, pause
}

func (m *Member[T]) changedLocked() <-chan struct{} {
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	return m.changed
}

// wake makes a Poll look again, so that it does not wait for a claim that has ended.
func (m *Member[T]) wake() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wakeLocked()
}

func (m *Member[T]) wakeLocked() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}
