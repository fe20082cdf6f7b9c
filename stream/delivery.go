package stream

import (
	"errors"

	"github.com/eventbus/eventbus/internal/driver"
)

var errGoexit = errors.New("the handler called runtime.Goexit")

// A delivery takes one claim's events, in order, through these states:
//
//	read ─▶ begin ─▶ admit ─▶ receive ─▶ passed
//	          ▲        │         │         ▲
//	          │        ▼         │         │
//	          └───── fail ◀──────┘         │
//	      after a      └─▶ dead letter ────┘
//	      pause
//
// The steps begin and fail, in attempt.go, decide everything about retries and
// dead letters. Consume and Poll differ only in their receiver.
type delivery[T any] struct {
	group    *Group[T]
	claim    *partitionClaim
	receiver receiver[T]

	reader  driver.Reader
	batch   []driver.Entry // read, and not yet passed
	at      cursor         // stands at the batch's first entry
	record  Record[T]
	calling bool // user code is running, or has ended its goroutine
}

// A receiver is where a delivery's records go.
type receiver[T any] interface {
	// awaitDemand returns when another batch should be read.
	awaitDemand() error
	// receive is given the record at which the cursor stands, and returns its
	// failure. A receiver that learns of a failure later calls fail itself.
	receive(r *Record[T], e *driver.Entry, at *cursor) error
	// passed is told of each record that was received or filtered out.
	passed(at *cursor) error
	// place makes at the claim's place, as soon as all before it is settled.
	place(at *cursor)
	// tolerance is how many deaths at an unknown event it takes before records
	// are received one at a time, to find which.
	tolerance() uint8
}

// deliver gives the claim's records to a receiver until the claim is revoked.
func (g *Group[T]) deliver(pc *partitionClaim, to receiver[T]) (err error) {
	d := &delivery[T]{group: g, claim: pc, receiver: to, reader: pc.reader(), at: pc.cursor()}
	defer d.reader.Close()
	d.at.Unplaced = min(d.at.Unplaced, to.tolerance())
	// User code may end the goroutine. The next carries on from the same event.
	for returned := false; !returned; {
		apart(func() { err, returned = d.run(), true })
	}
	return err
}

func (d *delivery[T]) run() error {
	a := attempt{at: &d.at, place: d.receiver.place, tolerance: d.receiver.tolerance()}
	for {
		if len(d.batch) == 0 {
			if err := d.read(); err != nil {
				return err
			}
		}
		for ; len(d.batch) > 0; d.batch = d.batch[1:] {
			a.entry = &d.batch[0]
			if err := d.settle(&a); err != nil {
				return err
			}
		}
		d.receiver.place(&d.at)
		if err := d.claim.endBatch(); err != nil {
			return err
		}
	}
}

func (d *delivery[T]) read() (err error) {
	if err := d.receiver.awaitDemand(); err != nil {
		return err
	}
	if d.batch, err = d.claim.session.store.next(d.claim.ctx, d.reader); err != nil {
		return err
	}
	d.claim.beginBatch(&d.at, d.batch)
	return nil
}

// settle returns nil once the entry has been received, filtered out or made a dead letter.
func (d *delivery[T]) settle(a *attempt) error {
	pc := d.claim
	pc.reach(&d.at, a.entry)
	for {
		counted, failure, err := false, errGoexit, error(nil)
		if a.unseen = false; !d.calling {
			if failure, err = pc.begin(a); err != nil {
				return err
			}
			if counted = d.at.Trying; failure == nil {
				failure = d.call(a)
			}
		}
		d.calling = false
		if failure == nil {
			if err := d.receiver.passed(&d.at); err != nil || !counted {
				return err
			}
			return pc.endCountedCall()
		}
		if again, err := pc.fail(a, failure); err != nil || !again {
			return err
		}
	}
}

// call runs the users' codec, filter and handler. Unless one fails, it moves the cursor on.
func (d *delivery[T]) call(a *attempt) (failure error) {
	d.calling = true
	keep, unfit := d.group.admit(&d.record, d.claim.partition, a.entry, &d.at)
	switch {
	case unfit != nil:
		a.unseen = true
		return Permanent(unfit)
	case !keep:
		d.at.skip()
		return nil
	}
	if failure = d.receiver.receive(&d.record, a.entry, &d.at); failure == nil {
		d.at.pass()
	}
	return failure
}

// admit makes r the record for e, at which the cursor stands, and reports
// whether the group wants it. An error means that it never could be handled.
func (g *Group[T]) admit(r *Record[T], partition int, e *driver.Entry, at *cursor) (keep bool, err error) {
	r.Attempt, r.Lost = at.attempt(), at.Unreported
	if err := g.stream.decode(r, partition, e); err != nil {
		return false, err
	}
	if g.filter == nil {
		return true, nil
	}
	defer catch(&err)
	return g.filter(*r), nil
}
