package stream

import (
	"sync"
	"time"
)

// serve is a Member's work on a claim. The delivery may be waiting for the log,
// so failures are seen to by another goroutine.
func (m *Member[T]) serve(pc *partitionClaim) error {
	err := m.group.redeliver(pc, func(r *Record[T], settle func(error) error) error { return m.offer(pc, r, settle) })
	if err != nil {
		return err
	}
	b := &pollBuffer[T]{member: m, claim: pc, wanted: newWakeup(), settled: newWakeup(), emptied: newWakeup(), head: pc.cursor()}
	b.ahead = readAhead{claim: pc, budget: &pc.session.store.engine.pollBudget, overdraft: &m.overdraft, inUse: b.hasReady, bytes: firstGuess}
	m.mu.Lock()
	m.buffers = append(m.buffers, b)
	m.changed.raise()
	m.mu.Unlock()
	defer b.close()

	var wg sync.WaitGroup
	defer wg.Wait()
	defer pc.revoke()
	wg.Go(func() {
		defer b.ahead.release()
		if err := m.group.deliver(pc, b); terminal(err) {
			pc.session.abort(err)
		}
	})
	for pc.ctx.Err() == nil {
		select {
		case <-b.settled:
			if err := b.settleFailure(); terminal(err) {
				return err
			}
		case <-pc.ctx.Done():
		}
	}
	return m.awaitHandOver(pc, b.settled, b.settleFailure, func() bool { return b.polled == 0 && b.failure == nil })
}

// awaitHandOver gives the member time to settle what it has polled of a revoked claim. It calls
// attend, and then settledLocked, whenever progress is raised.
func (m *Member[T]) awaitHandOver(pc *partitionClaim, progress wakeup, attend func() error, settledLocked func() bool) error {
	s := pc.session
	revoked := time.Now()
	for s.open.Err() == nil {
		if err := attend(); err != nil {
			return err
		}
		m.mu.Lock()
		settled := settledLocked()
		ignored := time.Since(revoked) >= s.membership.Timeout && (m.polls > 0 || m.lastPoll.After(revoked))
		m.mu.Unlock()
		if settled || ignored {
			break
		}
		select {
		case <-progress:
		case <-time.After(s.beat()):
		case <-s.open.Done():
		}
	}
	return nil
}
