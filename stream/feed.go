package stream

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A feed buffers one claim's records for a [Member], from when they are read
// until they are committed.
type feed[T any] struct {
	member  *Member[T]
	claim   *partitionClaim
	wanted  wakeup // a Poll found too little here
	settled wakeup // a record was committed or failed

	// Guarded by member.mu.
	queue  []pending[T]
	polled int     // how many of the queue's first records have been handed out
	head   cursor  // stands after everything that has been read
	burial *burial // of the queue's first record
}

type pending[T any] struct {
	record Record[T]
	entry  driver.Entry
	at     cursor // stands at this record
}

// A burial is a request from Fail to make a dead letter.
type burial struct {
	cause   error
	outcome chan error
}

// report passes the first outcome to Fail.
func (b *burial) report(err error) {
	select {
	case b.outcome <- err:
	default:
	}
}

// tend is a Member's work on a claim.
func (m *Member[T]) tend(l *partitionClaim) (err error) {
	f := &feed[T]{member: m, claim: l, wanted: newWakeup(), settled: newWakeup(), head: l.cursor()}
	m.mu.Lock()
	m.feeds = append(m.feeds, f)
	m.wakeLocked()
	m.mu.Unlock()
	defer f.close()

	var wg sync.WaitGroup
	defer wg.Wait()
	defer l.revoke()
	wg.Go(func() {
		if err := f.fetch(); definite(err) {
			l.session.abort(err)
		}
	})
	for l.ctx.Err() == nil {
		select {
		case <-f.settled:
			if err := f.deadLetter(); definite(err) {
				return err
			}
		case <-l.ctx.Done():
		}
	}
	return f.awaitHandOver()
}

// awaitHandOver gives the member time to settle what it has polled.
func (f *feed[T]) awaitHandOver() error {
	m, s := f.member, f.claim.session
	revoked := time.Now()
	for s.open.Err() == nil {
		if err := f.deadLetter(); err != nil {
			return err
		}
		m.mu.Lock()
		settled := f.polled == 0 && f.burial == nil
		ignored := time.Since(revoked) >= s.membership.Timeout && (m.polls > 0 || m.lastPoll.After(revoked))
		m.mu.Unlock()
		if settled || ignored {
			break
		}
		select {
		case <-f.settled:
		case <-time.After(s.beat()):
		case <-s.open.Done():
		}
	}
	return nil
}

func (f *feed[T]) close() {
	m := f.member
	m.mu.Lock()
	defer m.mu.Unlock()
	m.feeds = slices.DeleteFunc(m.feeds, func(other *feed[T]) bool { return other == f })
	m.former[f.claim.partition] = f.claim
	if f.burial != nil {
		f.burial.report(firstError(context.Cause(f.claim.session.open), f.claim.errNotOwner()))
	}
}

// fetch reads a batch whenever a Poll wants more.
func (f *feed[T]) fetch() error {
	l := f.claim
	at := l.cursor()
	r := l.reader()
	defer r.Close()
	for {
		select {
		case <-f.wanted:
		case <-l.ctx.Done():
			return nil
		}
		entries, err := l.session.store.next(l.ctx, r)
		if err != nil {
			return err
		}
		batch := make([]pending[T], 0, len(entries))
		for i := range entries {
			e := &entries[i]
			l.reach(&at, e)
			p := pending[T]{entry: *e, at: at}
			keep, unfit := f.member.group.admit(&p.record, l.partition, e, &at)
			if unfit != nil {
				// The burial may have to wait, and what precedes it need not.
				f.add(batch, at)
				batch = batch[:0]
				if err := l.deadLetter(e, at, unfit, nil); err != nil {
					return err
				}
			}
			if keep {
				batch = append(batch, p)
				at.pass()
			} else {
				at.skip()
			}
		}
		if skippedAll := f.add(batch, at); skippedAll {
			if err := l.commit(); err != nil {
				return err
			}
		}
	}
}

// add queues a batch, and reports whether the queue is empty even so.
func (f *feed[T]) add(batch []pending[T], head cursor) (empty bool) {
	f.member.mu.Lock()
	defer f.member.mu.Unlock()
	f.queue, f.head = append(f.queue, batch...), head
	select {
	case <-f.wanted: // this batch answers it
	default:
	}
	f.dropLocked(0)
	return len(f.queue) == 0
}

// dropLocked removes the queue's first n records, and moves the claim to what follows.
func (f *feed[T]) dropLocked(n int) {
	clear(f.queue[:n])
	f.queue, f.polled = f.queue[n:], max(0, f.polled-n)
	if len(f.queue) > 0 {
		f.claim.set(&f.queue[0].at)
	} else {
		f.claim.set(&f.head)
	}
	f.member.wakeLocked()
}

// haltedLocked reports whether the feed hands out nothing, whatever it holds.
func (f *feed[T]) haltedLocked() bool { return f.claim.ctx.Err() != nil || f.burial != nil }

// readyLocked returns how many records could be polled now.
func (f *feed[T]) readyLocked() int {
	if f.haltedLocked() || f.polled == len(f.queue) || f.queue[f.polled].at.pause() > 0 {
		return 0
	}
	return len(f.queue) - f.polled
}

// behindLocked reports whether a read would add to those records without waiting.
func (f *feed[T]) behindLocked(ctx context.Context) bool {
	l, s := f.claim, f.claim.session.store
	retrying := f.readyLocked() < len(f.queue)-f.polled
	if f.haltedLocked() || retrying || len(f.queue) >= s.settings.MaxEvents || l.cursor().Blocked {
		return false
	}
	b, err := s.partitions[l.partition].Bounds(ctx)
	return err == nil && max(f.head.Next, b.First) < b.Next
}

// takeLocked appends the records that are ready, until there are limit. If a
// retry is not yet due, it returns the time that is left.
func (f *feed[T]) takeLocked(records []Record[T], limit int) ([]Record[T], time.Duration) {
	switch {
	case f.haltedLocked():
		return records, 0
	case f.polled == len(f.queue):
		if f.polled < f.claim.session.store.settings.MaxEvents {
			f.wanted.raise()
		}
		return records, 0
	}
	if pause := f.queue[f.polled].at.pause(); pause > 0 {
		return records, pause
	}
	n := min(len(f.queue)-f.polled, limit-len(records))
	records = slices.Grow(records, n)
	for i := range n {
		p := &f.queue[f.polled+i]
		p.record.Attempt, p.record.Headers = p.at.attempt(), cloneMap(p.entry.Headers)
		records = append(records, p.record)
	}
	f.polled += n
	return records, 0
}

// indexLocked returns the place in the queue of the first record at or after offset.
func (f *feed[T]) indexLocked(offset uint64) (i int, found bool) {
	return slices.BinarySearchFunc(f.queue, offset, func(p pending[T], offset uint64) int {
		return cmp.Compare(p.entry.Offset, offset)
	})
}

func (f *feed[T]) errNotPolled(offset uint64) error {
	return invalid("offset %d of partition %d is not among the records polled", offset, f.claim.partition)
}

func (f *feed[T]) commitLocked(offset uint64) error {
	if offset < f.claim.cursor().Next {
		return nil
	}
	i, found := f.indexLocked(offset)
	if i >= f.polled {
		return f.errNotPolled(offset)
	}
	if found {
		i++
	}
	f.dropLocked(i)
	f.settled.raise()
	return nil
}

// failLocked winds the feed back to offset. If that was the record's last
// attempt, it returns the burial to wait for.
func (f *feed[T]) failLocked(offset uint64, cause error) (*burial, error) {
	i, found := f.indexLocked(offset)
	switch {
	case found && f.polled == 0 && f.burial == nil && f.queue[i].at.Failures > 0:
		return nil, nil // a repeat, after a Fail that could not be saved
	case !found || i >= f.polled:
		return nil, f.errNotPolled(offset)
	}
	if !f.queue[i].at.fail(&f.claim.session.policy, cause) {
		f.burial = &burial{cause, make(chan error, 1)}
	}
	f.dropLocked(i)
	f.polled = 0
	f.settled.raise()
	return f.burial, nil
}

// deadLetter carries out the burial that Fail has asked for, if any.
func (f *feed[T]) deadLetter() error {
	m := f.member
	m.mu.Lock()
	b := f.burial
	if b == nil {
		m.mu.Unlock()
		return nil
	}
	p := f.queue[0]
	m.mu.Unlock()

	if err := f.claim.deadLetter(&p.entry, p.at, b.cause, b.report); err != nil {
		return err
	}
	m.mu.Lock()
	f.burial = nil
	f.dropLocked(1)
	m.mu.Unlock()
	err := f.claim.commit()
	if err != nil {
		// If the session has ended, why it did says more than that the commit was cancelled.
		err = firstError(context.Cause(f.claim.session.life), err)
	}
	b.report(err)
	return err
}
