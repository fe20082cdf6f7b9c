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
	pc := &partitionClaim{session: s, partition: p, epoch: epoch, key: s.id.cursorKey(p), done: make(chan struct{}), saving: newGate()}
	pc.ctx, pc.revoke = context.WithCancel(s.open)
	s.store.engine.claims.Store(pc.key, pc)
	s.running.Add(1)
	go pc.run()
	return pc
}

func (pc *partitionClaim) run() {
	s := pc.session
	defer s.changed.raise()
	defer close(pc.done)
	defer s.ended()
	defer s.running.Add(-1)
	defer s.store.engine.claims.CompareAndDelete(pc.key, pc)
	defer pc.revoke()

	err := s.store.retry(pc.ctx, pc.acquire)
	if err == nil && pc.ctx.Err() == nil {
		pc.timer = time.AfterFunc(time.Hour, pc.onTimer)
		pc.timer.Stop()
		err = s.work(pc)
		pc.busy.Store(false)
		pc.timer.Stop()
	}
	defer s.store.engine.suspects.exit(pc)
	pc.letGo()
	if !terminal(err) {
		err = pc.commit()
	}
	if terminal(err) {
		s.abort(err)
	}
}

func (pc *partitionClaim) ended() bool {
	select {
	case <-pc.done:
		return true
	default:
		return false
	}
}

func (pc *partitionClaim) errNotOwner() error {
	return fmt.Errorf("%w: partition %d has a new owner", ErrNotOwner, pc.partition)
}

// errNoCursor explains why a partition's cursor is absent.
func (g *group) errNoCursor(ctx context.Context, p int) error {
	return firstError(g.checkExists(ctx),
		invalid("the stored state is damaged: the group has no cursor for partition %d: Seek the group to repair it", p))
}

// acquire fences off earlier holders, and learns where they stopped. A
// revocation does not cut it short: a mark that is left behind would look like a death.
func (pc *partitionClaim) acquire() error {
	s, ctx := pc.session, pc.session.life
	if err := pc.ctx.Err(); err != nil {
		return err
	}
	if err := pc.saving.enter(ctx); err != nil {
		return err
	}
	defer pc.saving.exit()
	c, revision, err := update(ctx, s.store.table, pc.key, func(c *cursor, exists bool) error {
		switch {
		case !exists:
			return s.errNoCursor(ctx, pc.partition)
		case c.Epoch > pc.epoch:
			return pc.errNotOwner()
		case c.Epoch < pc.epoch && c.Held:
			b, err := s.store.partitions[pc.partition].Bounds(ctx)
			if err != nil {
				return err
			}
			c.inheritCrash(b.Next)
		}
		c.Epoch, c.Held, c.Blocked = pc.epoch, true, false
		return nil
	})
	if err == nil {
		pc.saved, pc.revision = c, revision
		pc.set(&c)
	}
	return err
}

// abandon leaves the cursor as a dead member would, with the offsets below until in doubt.
func (pc *partitionClaim) abandon(until uint64) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	if pc.abandoned = true; pc.at.Suspect == 0 {
		pc.at.Suspect = until
	}
}

// letGo makes the claim's last commit say that its member did not die.
func (pc *partitionClaim) letGo() {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	if pc.at.Blocked = false; !pc.abandoned {
		pc.at.Held, pc.at.Trying = false, false
	}
}

func (pc *partitionClaim) set(at *cursor) {
	pc.mu.Lock()
	pc.at = *at
	pc.mu.Unlock()
}

func (pc *partitionClaim) cursor() cursor {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	at := pc.at
	at.Next = max(at.Next, pc.next.Load())
	at.Blocked = at.Blocked || pc.blocked > 0
	return at
}

// readCursor returns the Next and Lost that the claim will have once all that it has read is settled.
func (pc *partitionClaim) readCursor() cursor {
	at := pc.cursor()
	pc.mu.Lock()
	defer pc.mu.Unlock()
	if pc.read.Next > at.Next {
		return pc.read
	}
	return at
}

// reader returns a reader at the claim's place.
func (pc *partitionClaim) reader() driver.Reader {
	return pc.session.store.partitions[pc.partition].Reader(pc.cursor().Next, driver.NoEnd)
}

// reach moves at up to the entry that was read next.
func (pc *partitionClaim) reach(at *cursor, e *driver.Entry) {
	if gap := at.reach(e.Offset); gap > 0 {
		pc.session.logGap(Position{pc.partition, e.Offset}, gap)
	}
}

// logGap tells of the events, if any, that were removed unread just before p.
func (g *group) logGap(p Position, gap uint64) {
	if gap > 0 {
		g.log().Warn("events were removed before the group read them", "partition", p.Partition, "offset", p.Offset-gap, "lost", gap)
	}
}

func (pc *partitionClaim) block(n int) {
	pc.mu.Lock()
	defer pc.mu.Unlock()
	pc.blocked += n
}
