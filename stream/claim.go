package stream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A partitionClaim is a session's hold on one partition, for the length of one assignment.
type partitionClaim struct {
	session   *session
	partition int
	epoch     uint64
	key       string          // of the cursor
	ctx       context.Context // ends when the partition is to be given up
	revoke    context.CancelFunc
	done      chan struct{}

	saving   gate // guards the next three fields
	saved    cursor
	revision uint64
	scratch  []byte

	mu      sync.Mutex
	at      cursor // what the next save writes
	blocked int    // goroutines waiting for room for a dead letter
}

func (s *session) startClaim(p int, epoch uint64) *partitionClaim {
	l := &partitionClaim{session: s, partition: p, epoch: epoch, key: s.id.cursorKey(p), done: make(chan struct{}), saving: newGate()}
	l.ctx, l.revoke = context.WithCancel(s.open)
	s.store.engine.claims.Store(l.key, l)
	s.running.Add(1)
	go l.run()
	return l
}

func (l *partitionClaim) run() {
	s := l.session
	defer s.claimEnded.raise()
	defer close(l.done)
	defer s.ended()
	defer s.running.Add(-1)
	defer s.store.engine.claims.CompareAndDelete(l.key, l)
	defer l.revoke()

	err := s.store.persist(l.ctx, l.acquire)
	for err == nil && l.ctx.Err() == nil {
		// The work has a goroutine of its own, since user code may end it.
		var wg sync.WaitGroup
		wg.Go(func() { err = s.work(l) })
		wg.Wait()
	}
	if !definite(err) {
		err = l.commit()
	}
	if definite(err) {
		s.abort(err)
	}
}

func (l *partitionClaim) ended() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

func (l *partitionClaim) errNotOwner() error {
	return fmt.Errorf("%w: partition %d has a new owner", ErrNotOwner, l.partition)
}

// acquire fences off earlier holders, and learns where they stopped.
func (l *partitionClaim) acquire() error {
	s := l.session
	if err := l.saving.enter(l.ctx); err != nil {
		return err
	}
	defer l.saving.exit()
	c, revision, err := update(l.ctx, s.store.table, l.key, func(c *cursor, exists bool) error {
		if !exists || c.Epoch > l.epoch {
			return l.errNotOwner()
		}
		c.Epoch, c.Blocked = l.epoch, false
		// The former holder's clock may be ahead of this one.
		c.RetryAt = min(c.RetryAt, uint64(time.Now().UnixNano())+uint64(s.policy.MaxBackoff))
		return nil
	})
	if err == nil {
		l.saved, l.revision = c, revision
		l.set(&c)
	}
	return err
}

func (l *partitionClaim) set(at *cursor) {
	l.mu.Lock()
	l.at = *at
	l.mu.Unlock()
}

func (l *partitionClaim) cursor() cursor {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := l.at
	at.Blocked = l.blocked > 0
	return at
}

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
	if err != nil && definite(err) {
		l.session.abort(err)
	}
	return err
}

// commit is save, repeated for as long as the session lives.
func (l *partitionClaim) commit() error {
	life := l.session.life
	return l.session.store.persist(life, func() error { return l.save(life) })
}

// reader returns a reader at the claim's place.
func (l *partitionClaim) reader() driver.Reader {
	return l.session.store.partitions[l.partition].Reader(l.cursor().Next, driver.NoEnd)
}

// reach moves at up to the entry that was read next.
func (l *partitionClaim) reach(at *cursor, e *driver.Entry) {
	if gap := at.reach(e.Offset); gap > 0 {
		l.session.log().Warn("events were removed before the group read them",
			"partition", l.partition, "offset", e.Offset-gap, "lost", gap)
	}
}

// deadLetter makes a dead letter of the entry at which at stands. If the group has
// no room for it, deadLetter calls onFull, which may be nil, and waits. Only that wait
// gives way to a hand-over, which would otherwise repeat the last attempt.
func (l *partitionClaim) deadLetter(e *driver.Entry, at cursor, cause error, onFull func(error)) error {
	s := l.session
	log := s.log().With("partition", l.partition, "offset", e.Offset)
	for blocked := false; ; blocked = true {
		var revision uint64
		err := s.store.persist(s.open, func() (err error) {
			revision, err = s.addLetter(s.life, Position{l.partition, e.Offset}, e, at, cause)
			return err
		})
		if err == nil {
			log.With("attempts", at.attempt()).Error("an event became a dead letter", failureAttrs(cause)...)
		}
		if !errors.Is(err, ErrFull) {
			return err
		}
		if !blocked {
			l.block(+1)
			defer l.block(-1)
			log.Error("a partition is waiting for room for a dead letter", "error", err)
			if err := l.commit(); err != nil {
				return err
			}
			if onFull != nil {
				onFull(err)
			}
		}
		err = s.store.persist(l.ctx, func() error { return s.store.table.Wait(l.ctx, s.id.lettersKey(), revision) })
		if err != nil {
			return err
		}
	}
}

func (l *partitionClaim) block(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blocked += n
}
