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
func (pc *partitionClaim) save(ctx context.Context) error {
	if err := pc.saving.enter(ctx); err != nil {
		return err
	}
	defer pc.saving.exit()
	at, table := pc.cursor(), pc.session.store.table
	if at == pc.saved {
		return nil
	}
	if err := pc.session.flushLetters(ctx, pc.partition); err != nil {
		return err
	}
	pc.scratch = at.appendJSON(pc.scratch[:0])
	pc.saved = cursor{} // unknown, until a swap is confirmed
	for {
		revision, err := table.Swap(ctx, pc.key, driver.Item{Revision: pc.revision, Data: pc.scratch})
		if err == nil {
			pc.saved, pc.revision = at, revision
			pc.putOffAt.Store(nil)
			return nil
		}
		if !errors.Is(err, driver.ErrConflict) {
			return err
		}
		// The other writer may be this claim, in a swap whose reply was lost.
		stored, revision, err := load[cursor](ctx, table, pc.key)
		if err != nil {
			return err
		}
		if stored.Epoch != pc.epoch {
			return pc.errNotOwner()
		}
		pc.revision = revision
	}
}

// saveOrAbort is save for callers outside the claim's work, who must end the
// session themselves if the partition or the stream is gone.
func (pc *partitionClaim) saveOrAbort(ctx context.Context) error {
	err := pc.save(ctx)
	if err != nil && terminal(err) {
		pc.session.abort(err)
	}
	return err
}

// commit is save, repeated for as long as the session lives.
func (pc *partitionClaim) commit() error {
	life := pc.session.life
	return pc.session.store.retry(life, func() error { return pc.save(life) })
}

// commitWithin is commit for a caller that will go on after a pause. The commit
// may be left to the timer.
func (pc *partitionClaim) commitWithin(pause time.Duration) error {
	if pc.mayPutOff(pause) {
		pc.timer.Reset(commitEvery)
		return nil
	}
	return pc.commit()
}

// mayPutOff reports whether a commit can wait until after a pause. One that
// lists dead letters rewrites their whole list, so a run of them shares a commit.
func (pc *partitionClaim) mayPutOff(pause time.Duration) bool {
	delay := pc.session.letterDelay(pc.partition)
	if delay == 0 {
		return false
	}
	now := time.Now()
	since := pc.putOffAt.Load()
	if since == nil {
		pc.putOffAt.Store(&now)
		return pause < delay
	}
	return pause < delay-now.Sub(*since)
}

// beginBatch notes the entries that were read after at, and commits at
// intervals while they are worked through.
func (pc *partitionClaim) beginBatch(at *cursor, entries []driver.Entry) {
	next := entries[len(entries)-1].Offset + 1
	pc.mu.Lock()
	pc.read = cursor{Next: next, Lost: at.Lost + next - at.Next - uint64(len(entries))}
	pc.mu.Unlock()
	if len(entries) > 1 {
		pc.busy.Store(true)
		pc.timer.Reset(commitEvery)
	}
}

func (pc *partitionClaim) endBatch() error {
	if pc.busy.Swap(false) {
		pc.timer.Stop()
	}
	return pc.commitWithin(0)
}

// onTimer commits for a claim that is in mid-batch, or has put a commit off.
func (pc *partitionClaim) onTimer() {
	var err error
	putOff := pc.busy.Load() && pc.mayPutOff(0)
	if !putOff {
		err = pc.saveOrAbort(pc.session.life)
	}
	working := pc.busy.Load() && pc.resting.Load() == 0
	if (putOff || err != nil || working) && pc.session.life.Err() == nil && !pc.ended() {
		pc.timer.Reset(commitEvery)
	}
}

// rest lets the timer run down while an event waits, perhaps for hours, until the function it returns is called.
func (pc *partitionClaim) rest() (resume func()) {
	pc.resting.Add(1)
	return func() {
		if pc.resting.Add(-1); pc.busy.Load() {
			pc.timer.Reset(commitEvery)
		}
	}
}
