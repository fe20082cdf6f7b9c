package stream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// A pollBuffer is the receiver for a [Member]. It holds one claim's records from
// when they are read until they are committed.
type pollBuffer[T any] struct {
	member  *Member[T]
	claim   *partitionClaim
	wanted  wakeup // a Poll found too little here
	settled wakeup // a record was committed or failed
	emptied wakeup // the queue's last record has gone

	// Used only by the delivery's goroutine.
	received []pending[T] // not yet in the queue
	ahead    readAhead

	// Guarded by member.mu.
	queue   []pending[T]
	polled  int             // how many of the queue's first records have been handed out
	head    cursor          // stands after everything in the queue
	failure *pendingFailure // of the queue's first record
}

type pending[T any] struct {
	record Record[T]
	entry  driver.Entry
	at     cursor // stands at this record
	failed bool
}

// A pendingFailure is a call of Fail, until its record may be polled again or is a dead letter.
type pendingFailure struct {
	cause error
	outcome
}

func (b *pollBuffer[T]) close() {
	m, why := b.member, context.Cause(b.claim.session.open)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.buffers = slices.DeleteFunc(m.buffers, func(other *pollBuffer[T]) bool { return other == b })
	m.former[b.claim.partition] = b.claim
	if b.failure != nil {
		b.failure.report(firstError(why, b.claim.errNotOwner()))
	}
	if b.polled > 0 && errors.Is(why, errEvicted) {
		// The caller fell silent with records in hand: it may be a remote one that has died.
		b.claim.abandon(b.queue[b.polled-1].entry.Offset + 1)
	}
}

// tolerance lets a batch be polled again whole after one death, since a caller
// may poll on until it has a certain number of records.
func (*pollBuffer[T]) tolerance() uint8 { return maxUnplaced }

func (b *pollBuffer[T]) awaitDemand() error {
	select {
	case <-b.wanted:
		return b.ahead.reserve(b.head.Next) // only the delivery changes head
	case <-b.claim.ctx.Done():
		return b.claim.ctx.Err()
	}
}

func (b *pollBuffer[T]) receive(r *Record[T], e *driver.Entry, at *cursor) error {
	if b.received == nil && !at.Trying {
		// Room for the rest of the batch, within reason if it has gaps.
		b.received = make([]pending[T], 0, min(b.claim.readCursor().Next-at.Next, 1024))
	}
	b.received = append(b.received, pending[T]{record: *r, entry: *e, at: *at})
	b.ahead.add(e)
	return nil
}

// passed holds the delivery at a record whose call is counted, until it is settled.
// A caller that polls on instead may settle nothing before it has more, so it gets
// them after a heartbeat.
func (b *pollBuffer[T]) passed(at *cursor) error {
	if !b.head.Trying {
		return nil
	}
	b.place(at)
	var overdue <-chan time.Time
	for !b.isEmpty() {
		select {
		case <-b.emptied:
		case <-b.wanted:
			if overdue == nil {
				overdue = time.After(b.claim.session.beat())
			}
		case <-overdue:
			if overdue = nil; b.stopCounting(at) {
				return b.claim.commit()
			}
		case <-b.claim.ctx.Done():
			return b.claim.ctx.Err()
		}
	}
	return nil
}

// stopCounting gives up the search for the event that kills members (see crash.go), unless the one record in
// the queue has been settled. With several in the caller's hands, a death could be charged to none of them.
func (b *pollBuffer[T]) stopCounting(at *cursor) bool {
	b.member.mu.Lock()
	defer b.member.mu.Unlock()
	if b.polled == 0 {
		return false
	}
	at.dropSuspicion()
	b.queue[0].at.dropSuspicion()
	b.head = *at
	b.dropLocked(0)
	return true
}

func (b *pollBuffer[T]) place(at *cursor) {
	b.member.mu.Lock()
	defer b.member.mu.Unlock()
	if len(b.received) > 0 {
		b.wanted.clear() // these records answer it
	}
	if len(b.queue) == 0 {
		b.queue = b.received
	} else {
		b.queue = append(b.queue, b.received...)
	}
	b.received, b.head = nil, *at
	if b.failure == nil {
		b.dropLocked(0)
	}
	if b.polled < len(b.queue) {
		b.ahead.chargeReceived()
	} else {
		b.ahead.release()
	}
}

func (b *pollBuffer[T]) isEmpty() bool {
	b.member.mu.Lock()
	defer b.member.mu.Unlock()
	return len(b.queue) == 0
}

// dropLocked removes the queue's first n records, and moves the claim to what follows.
func (b *pollBuffer[T]) dropLocked(n int) {
	clear(b.queue[:n])
	b.queue, b.polled = b.queue[n:], max(0, b.polled-n)
	if len(b.queue) > 0 {
		b.claim.set(&b.queue[0].at)
	} else {
		b.claim.set(&b.head)
		b.emptied.raise()
	}
	b.member.changed.raise()
}

// haltedLocked reports whether the buffer hands out nothing, whatever it holds.
func (b *pollBuffer[T]) haltedLocked() bool { return b.claim.ctx.Err() != nil || b.failure != nil }

// readyLocked returns how many records could be polled now.
func (b *pollBuffer[T]) readyLocked() int {
	if b.haltedLocked() {
		return 0
	}
	return len(b.queue) - b.polled
}

func (b *pollBuffer[T]) hasReady() bool {
	b.member.mu.Lock()
	defer b.member.mu.Unlock()
	return b.readyLocked() > 0
}

// behindLocked reports whether a read would add to the ready records without waiting.
func (b *pollBuffer[T]) behindLocked(ctx context.Context) bool {
	pc, s := b.claim, b.claim.session.store
	at := pc.cursor()
	if b.haltedLocked() || len(b.queue) >= s.settings.MaxEvents || at.Blocked || at.Trying || b.head.RetryAt != 0 {
		return false
	}
	bounds, err := s.partitions[pc.partition].Bounds(ctx)
	return err == nil && max(b.head.Next, bounds.First) < bounds.Next
}

// takeLocked appends the records that are ready, until there are limit.
func (b *pollBuffer[T]) takeLocked(records []Record[T], limit int) []Record[T] {
	n := min(b.readyLocked(), limit-len(records))
	if n == 0 {
		if !b.haltedLocked() && b.polled < b.claim.session.store.settings.MaxEvents {
			b.wanted.raise()
		}
		return records
	}
	records = slices.Grow(records, n)
	for i := range n {
		p := &b.queue[b.polled+i]
		p.record.Attempt, p.record.Headers = p.at.attempt(), cloneMap(p.entry.Headers)
		records = append(records, p.record)
	}
	if b.polled += n; b.polled == len(b.queue) {
		b.ahead.release()
	}
	return records
}

// indexLocked returns the place in the queue of the first record at or after offset.
func (b *pollBuffer[T]) indexLocked(offset uint64) (i int, found bool) {
	return slices.BinarySearchFunc(b.queue, offset, func(p pending[T], offset uint64) int {
		return cmp.Compare(p.entry.Offset, offset)
	})
}

func (b *pollBuffer[T]) errNotPolled(offset uint64) error {
	return invalid("offset %d of partition %d is not among the records polled", offset, b.claim.partition)
}

func (b *pollBuffer[T]) commitLocked(offset uint64) error {
	if offset < b.claim.cursor().Next {
		return nil
	}
	i, found := b.indexLocked(offset)
	if i >= b.polled {
		return b.errNotPolled(offset)
	}
	if found {
		i++
	}
	b.dropLocked(i)
	b.settled.raise()
	return nil
}

// failLocked winds the buffer back to offset, and returns the failure to wait for, if any.
func (b *pollBuffer[T]) failLocked(offset uint64, cause error) (*pendingFailure, error) {
	i, found := b.indexLocked(offset)
	switch {
	case found && b.polled == 0 && b.queue[i].failed:
		return b.failure, nil // a repeat, after a Fail whose context ended
	case !found || i >= b.polled:
		return nil, b.errNotPolled(offset)
	}
	b.dropLocked(i)
	b.polled, b.queue[0].failed = 0, true
	b.failure = &pendingFailure{cause: cause, outcome: newOutcome()}
	b.settled.raise()
	return b.failure, nil
}

// settleFailure takes a failed record, if there is one, to its next attempt or
// its dead letter. Meanwhile it alone moves the claim.
func (b *pollBuffer[T]) settleFailure() error {
	m, pc := b.member, b.claim
	m.mu.Lock()
	f := b.failure
	if f == nil {
		m.mu.Unlock()
		return nil
	}
	p := b.queue[0]
	m.mu.Unlock()

	a := attempt{entry: &p.entry, at: &p.at, place: pc.set, tolerance: b.tolerance(), report: f.report}
	again, err := pc.fail(&a, f.cause)
	if again && err == nil {
		_, err = pc.begin(&a) // its count of deaths is as it was when it was polled
	}

	m.mu.Lock()
	b.failure, b.queue[0].at = nil, p.at
	b.dropLocked(int(p.at.Next - p.entry.Offset)) // the record, if it is now a dead letter
	m.mu.Unlock()
	if !again && err == nil {
		err = pc.commit()
	}
	if err != nil {
		// If the session has ended, why it did says more than that a call was cancelled.
		f.report(firstError(context.Cause(pc.session.open), err))
	}
	f.report(nil)
	return err
}
