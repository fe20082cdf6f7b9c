package stream

import (
	"context"
	"errors"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// commitEvery bounds how long handled events stay uncommitted while their
// batch is still being worked through.
const commitEvery = 50 * time.Millisecond

// save stores the claim's latest place, unless another member has claimed the partition.
func (l *partitionClaim) save(ctx context.Context) error {
	if err := l.saving.enter(ctx); err != nil {
		return err
	}
	defer l.saving.exit()
	at, table := l.cursor(), l.session.store.table
	if at == l.saved {
		return nil
	}
	if err := l.session.flushLetters(ctx, l.partition); err != nil {
		return err
	}
	l.scratch = at.appendJSON(l.scratch[:0])
	l.saved = cursor{} // unknown, until a swap is confirmed
	for {
		revision, err := table.Swap(ctx, l.key, driver.Item{Revision: l.revision, Data: l.scratch})
		if err == nil {
			l.saved, l.revision = at, revision
			l.putOffAt.Store(nil)
			return nil
		}
		if !errors.Is(err, driver.ErrConflict) {
			return err
		}
		// The other writer may be this claim, in a swap whose reply was lost.
		stored, revision, err := load[cursor](ctx, table, l.key)
		if err != nil {
			return err
		}
		if stored.Epoch != l.epoch {
			return l.errNotOwner()
		}
		l.revision = revision
	}
}

// saveOrAbort is save for callers outside the claim's work, who must end the
// session themselves if the partition or the stream is gone.
func (l *partitionClaim) saveOrAbort(ctx context.Context) error {
	err := l.save(ctx)
	if err != nil && terminal(err) {
		l.session.abort(err)
	}
	return err
}

// commit is save, repeated for as long as the session lives.
func (l *partitionClaim) commit() error {
	life := l.session.life
	return l.session.store.retry(life, func() error { return l.save(life) })
}

// commitWithin is commit for a caller that will go on after a pause. The commit
// may be left to the timer.
func (l *partitionClaim) commitWithin(pause time.Duration) error {
	if l.mayPutOff(pause) {
		l.timer.Reset(commitEvery)
		return nil
	}
	return l.commit()
}

// mayPutOff reports whether a commit can wait until after a pause. One that
// lists dead letters rewrites their whole list, so a run of them shares a commit.
func (l *partitionClaim) mayPutOff(pause time.Duration) bool {
	delay := l.session.letterDelay(l.partition)
	if delay == 0 {
		return false
	}
	now := time.Now()
	since := l.putOffAt.Load()
	if since == nil {
		l.putOffAt.Store(&now)
		return pause < delay
	}
	return pause < delay-now.Sub(*since)
}

// beginBatch notes the entries that were read after at, and commits at
// intervals while they are worked through.
func (l *partitionClaim) beginBatch(at *cursor, entries []driver.Entry) {
	next := entries[len(entries)-1].Offset + 1
	l.mu.Lock()
	l.read = cursor{Next: next, Lost: at.Lost + next - at.Next - uint64(len(entries))}
	l.mu.Unlock()
	if len(entries) > 1 {
		l.busy.Store(true)
		l.timer.Reset(commitEvery)
	}
}

func (l *partitionClaim) endBatch() error {
	if l.busy.Swap(false) {
		l.timer.Stop()
	}
	return l.commitWithin(0)
}

// onTimer commits for a claim that is in mid-batch, or has put a commit off.
func (l *partitionClaim) onTimer() {
	var err error
	putOff := l.busy.Load() && l.mayPutOff(0)
	if !putOff {
		err = l.saveOrAbort(l.session.life)
	}
	working := l.busy.Load() && l.resting.Load() == 0
	if (putOff || err != nil || working) && l.session.life.Err() == nil && !l.ended() {
		l.timer.Reset(commitEvery)
	}
}

// rest lets the timer run down while an event waits, perhaps for hours, until the function it returns is called.
func (l *partitionClaim) rest() (resume func()) {
	l.resting.Add(1)
	return func() {
		if l.resting.Add(-1); l.busy.Load() {
			l.timer.Reset(commitEvery)
		}
	}
}
