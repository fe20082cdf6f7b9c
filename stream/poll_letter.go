package stream

import (
	"context"
	"errors"
)

// A letterOffer is a requeued letter that waits to be polled and settled. While
// a partition has one, it has no pollBuffer.
type letterOffer[T any] struct {
	claim  *partitionClaim
	record *Record[T]

	// Guarded by member.mu.
	polled  bool
	settled bool
	failure error // final once settled

	answered wakeup // it has been settled
	stored   outcome
}

// offer is a Member's letterReceiver.
func (m *Member[T]) offer(pc *partitionClaim, r *Record[T], settle func(failure error) error) error {
	o := &letterOffer[T]{claim: pc, record: r, answered: newWakeup(), stored: newOutcome()}
	m.mu.Lock()
	m.offers[pc.partition] = o
	m.changed.raise()
	m.mu.Unlock()

	select {
	case <-o.answered:
	case <-pc.ctx.Done():
		_ = m.awaitHandOver(pc, o.answered, func() error { return nil }, func() bool { return !o.polled || o.settled })
	}

	// Until its outcome is stored, the offer stays for a Commit or Fail that is repeated.
	m.mu.Lock()
	polled, settled := o.polled, o.settled
	if !settled {
		m.withdrawLocked(o)
	}
	m.mu.Unlock()
	switch open := pc.session.open; {
	case settled:
		err := settle(o.failure)
		m.mu.Lock()
		m.withdrawLocked(o)
		m.mu.Unlock()
		if err != nil {
			o.stored.report(firstError(context.Cause(open), err))
		}
		o.stored.report(nil)
		return err
	case polled && errors.Is(context.Cause(open), errEvicted):
		return errAbandoned
	}
	return pc.ctx.Err()
}

func (m *Member[T]) withdrawLocked(o *letterOffer[T]) {
	if m.offers[o.claim.partition] == o {
		delete(m.offers, o.claim.partition)
	}
}

// takeOffersLocked returns up to limit letters that have not been polled.
func (m *Member[T]) takeOffersLocked(limit int) (records []Record[T]) {
	for _, o := range m.offers {
		if len(records) < limit && !o.polled && o.claim.ctx.Err() == nil {
			o.polled, records = true, append(records, *o.record)
		}
	}
	return records
}

// settleOfferLocked gives the polled letter at p its failure, which is nil for a commit, and
// returns the outcome to wait for. It returns nil if there is no such letter.
func (m *Member[T]) settleOfferLocked(p Position, failure error) *outcome {
	o := m.offers[p.Partition]
	if o == nil || !o.polled || o.record.Offset != p.Offset || o.claim.session != m.session || m.errLocked() != nil {
		return nil
	}
	if !o.settled {
		o.settled, o.failure = true, failure
		o.answered.raise()
	}
	return &o.stored
}
