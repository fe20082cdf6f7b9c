package stream

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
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

	timer    *time.Timer               // makes the commits that nobody waits for
	busy     atomic.Bool               // a batch is being worked through
	resting  atomic.Int32              // goroutines whose event waits for a retry or for room
	putOffAt atomic.Pointer[time.Time] // when a commit was first put off, if one is

	// next, when it is further on, stands in for at.Next. It spares a handler the mutex.
	next atomic.Uint64

	mu        sync.Mutex
	at        cursor // what the next save writes
	read      cursor // stands after all that has been read from the log
	blocked   int    // goroutines waiting for room for a dead letter
	abandoned bool   // its member died with records in hand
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

	err := s.store.retry(l.ctx, l.acquire)
	if err == nil && l.ctx.Err() == nil {
		l.timer = time.AfterFunc(time.Hour, l.onTimer)
		l.timer.Stop()
		err = s.work(l)
		l.busy.Store(false)
		l.timer.Stop()
	}
	defer s.store.engine.suspects.exit(l)
	l.letGo()
	if !terminal(err) {
		err = l.commit()
	}
	if terminal(err) {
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

// errNoCursor explains why a partition's cursor is absent.
func (g *group) errNoCursor(ctx context.Context, p int) error {
	return firstError(g.checkExists(ctx),
		invalid("the stored state is damaged: the group has no cursor for partition %d: Seek the group to repair it", p))
}

// acquire fences off earlier holders, and learns where they stopped. A
// revocation does not cut it short: a mark that is left behind would look like a death.
func (l *partitionClaim) acquire() error {
	s, ctx := l.session, l.session.life
	if err := l.ctx.Err(); err != nil {
		return err
	}
	if err := l.saving.enter(ctx); err != nil {
		return err
	}
	defer l.saving.exit()
	c, revision, err := update(ctx, s.store.table, l.key, func(c *cursor, exists bool) error {
		switch {
		case !exists:
			return s.errNoCursor(ctx, l.partition)
		case c.Epoch > l.epoch:
			return l.errNotOwner()
		case c.Epoch < l.epoch && c.Held:
			b, err := s.store.partitions[l.partition].Bounds(ctx)
			if err != nil {
				return err
			}
			c.inheritCrash(b.Next)
		}
		c.Epoch, c.Held, c.Blocked = l.epoch, true, false
		return nil
	})
	if err == nil {
		l.saved, l.revision = c, revision
		l.set(&c)
	}
	return err
}

// abandon leaves the cursor as a dead member would, with the offsets below until in doubt.
func (l *partitionClaim) abandon(until uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.abandoned = true; l.at.Suspect == 0 {
		l.at.Suspect = until
	}
}

// letGo makes the claim's last commit say that its member did not die.
func (l *partitionClaim) letGo() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.at.Blocked = false; !l.abandoned {
		l.at.Held, l.at.Trying = false, false
	}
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
	at.Next = max(at.Next, l.next.Load())
	at.Blocked = at.Blocked || l.blocked > 0
	return at
}

// readCursor returns the Next and Lost that the claim will have once all that it has read is settled.
func (l *partitionClaim) readCursor() cursor {
	at := l.cursor()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.read.Next > at.Next {
		return l.read
	}
	return at
}

// reader returns a reader at the claim's place.
func (l *partitionClaim) reader() driver.Reader {
	return l.session.store.partitions[l.partition].Reader(l.cursor().Next, driver.NoEnd)
}

// reach moves at up to the entry that was read next.
func (l *partitionClaim) reach(at *cursor, e *driver.Entry) {
	if gap := at.reach(e.Offset); gap > 0 {
		l.session.logGap(Position{l.partition, e.Offset}, gap)
	}
}

// logGap tells of the events, if any, that were removed unread just before p.
func (g *group) logGap(p Position, gap uint64) {
	if gap > 0 {
		g.log().Warn("events were removed before the group read them", "partition", p.Partition, "offset", p.Offset-gap, "lost", gap)
	}
}

func (l *partitionClaim) block(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.blocked += n
}
