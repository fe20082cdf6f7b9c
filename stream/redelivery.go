package stream

import (
	"errors"
	"fmt"
	"sync"
)

// A redelivery takes a claim through its partition's requeued letters, before the claim reads the log.
type redelivery[T any] struct {
	group   *Group[T]
	claim   *partitionClaim
	receive letterReceiver[T]
	removal *letterRemoval
}

// A letterReceiver gives out a requeued letter, and calls settle with its failure, or nil. It returns settle's
// error, or else why it did not call it: errAbandoned if the member died with the record in hand.
type letterReceiver[T any] func(r *Record[T], settle func(failure error) error) error

var errAbandoned = errors.New("the member fell silent with a requeued letter")

// redeliver returns nil once the partition has no requeued letters that were announced before the claim began.
func (g *Group[T]) redeliver(pc *partitionClaim, receive letterReceiver[T]) error {
	s, key := pc.session, g.id.requeuedKey(pc.partition)
	var index requeueIndex
	var revision uint64
	err := s.store.retry(pc.ctx, func() (err error) {
		index, revision, err = load[requeueIndex](pc.ctx, s.store.table, key)
		return err
	})
	if err != nil || revision == 0 {
		return err
	}
	d := redelivery[T]{g, pc, receive, g.newRemoval(len(index.Offsets))}
	for i := 0; i < len(index.Offsets) && err == nil; i++ {
		err = d.run(Position{pc.partition, index.Offsets[i]})
	}
	if err := firstError(err, d.write(func() error { return d.removal.flush(s.life) })); err != nil {
		return err
	}
	return d.write(func() error { return ignoreConflict(s.store.table.Delete(s.life, key, revision)) })
}

// write repeats f for as long as the session lives.
func (d *redelivery[T]) write(f func() error) error {
	s := d.claim.session
	return s.store.retry(s.life, f)
}

// run returns nil when the letter at p is gone or has no mark.
func (d *redelivery[T]) run(p Position) error {
	ctx := d.claim.ctx
	for ctx.Err() == nil {
		var l storedLetter
		err := d.group.store.retry(ctx, func() (err error) {
			l, err = d.group.readLetter(ctx, p)
			return err
		})
		switch {
		case err != nil:
			return err
		case l.revision == 0:
			d.removal.add(p) // an earlier holder may have died before unlisting it
			return nil
		case !l.Requeued:
			return nil
		case l.Calls >= minCrashes:
			err = d.fail(p, l.letter, fmt.Errorf("%d members died while handling the requeued letter", l.Calls))
		default:
			err = d.attempt(p, l.letter)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// attempt delivers a marked letter once. It counts the call first, since a member that dies records nothing.
func (d *redelivery[T]) attempt(p Position, before letter) error {
	l, err := d.update(p, before, func(l *letter) { l.Calls = before.Calls + 1 })
	if err != nil || !l.sameAttempt(before) {
		return err
	}
	s := d.claim.session
	var putOff error // a failure that uses no attempt
	settled := false
	settle := func(failure error) error {
		if failure != nil && s.open.Err() != nil {
			return s.open.Err() // a member that is stopping uses no attempt
		}
		if _, used, _ := s.policy().afterFailure(1, failure); !used {
			putOff = failure
			return nil
		}
		if settled = true; failure != nil {
			return d.fail(p, before, failure)
		}
		return d.succeed(p, before)
	}

	var r Record[T]
	keep, unfit := false, errGoexit
	apart(func() { keep, unfit = d.group.admit(&r, p.Partition, &l.entry, &cursor{Failures: uint64(l.Attempt)}) })
	if keep {
		err = d.receive(&r, settle)
	} else {
		err = settle(Permanent(unfit))
	}
	if settled || errors.Is(err, errAbandoned) {
		return err
	}
	_, uncounting := d.update(p, before, func(l *letter) { l.Calls = before.Calls })
	if err := firstError(err, uncounting); err != nil {
		return err
	}
	pause, _, _ := s.policy().afterFailure(1, putOff)
	s.log().With("partition", p.Partition, "offset", p.Offset).Warn("a requeued letter will be tried again", failureAttrs(putOff)...)
	return sleep(d.claim.ctx, pause)
}

// sameAttempt reports whether l still waits for the attempt that it did before, with the same payload.
func (l *letter) sameAttempt(before letter) bool {
	return l.Requeued && l.Attempt == before.Attempt && l.Amendment == before.Amendment
}

// update changes the letter, unless it has been settled or amended since it was as before.
func (d *redelivery[T]) update(p Position, before letter, change func(*letter)) (l storedLetter, err error) {
	err = d.write(func() (err error) {
		l, err = d.group.updateLetter(d.claim.session.life, p, func(l *storedLetter) {
			if l.sameAttempt(before) {
				change(&l.letter)
			}
		})
		return err
	})
	return l, err
}

func (d *redelivery[T]) fail(p Position, before letter, cause error) error {
	d.group.log().With("partition", p.Partition, "offset", p.Offset).Error("a requeued letter failed, and stays a dead letter", failureAttrs(cause)...)
	_, err := d.update(p, before, func(l *letter) {
		l.Requeued, l.Calls, l.Attempt, l.Cause = false, 0, min(l.Attempt, Forever-2)+1, causeText(cause)
	})
	return err
}

// succeed deletes the letter, unless it has been amended meanwhile.
func (d *redelivery[T]) succeed(p Position, before letter) error {
	life := d.claim.session.life
	return d.write(func() error {
		l, err := d.group.readLetter(life, p)
		if err != nil || l.revision != 0 && l.Amendment != before.Amendment {
			return err
		}
		if err := d.removal.remove(life, p, l.revision); err != nil {
			return err
		}
		return d.removal.flushIfDue(life)
	})
}

// apart runs user code on a goroutine of its own, which that code may end.
func apart(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}
