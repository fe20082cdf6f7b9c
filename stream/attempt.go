package stream

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/eventbus/eventbus/internal/driver"
)

// An attempt is a try at one event, whether a handler makes it or a caller of Poll.
type attempt struct {
	entry     *driver.Entry
	at        *cursor       // stands at the entry; begin and fail change it
	place     func(*cursor) // see receiver.place
	tolerance uint8         // see receiver.tolerance
	unseen    bool          // it failed before it reached the receiver
	// report, if it is set, is told when the event begins to wait: nil for a
	// retry, or ErrFull for room. The wait has been committed by then.
	report func(error)
}

func (pc *partitionClaim) logAttempt(a *attempt) *slog.Logger {
	return pc.session.log().With("partition", pc.partition, "offset", a.entry.Offset)
}

// begin returns when the attempt may be made. If it must not be, because the
// event has killed too many members, begin returns that as its failure.
func (pc *partitionClaim) begin(a *attempt) (failure, err error) {
	if a.at.RetryAt != 0 {
		// A former holder left this pause, and its clock may be ahead of this one.
		pause := min(a.at.untilRetry(), pc.session.policy().MaxBackoff)
		if err := pc.awaitRetry(a, time.Now().Add(pause), true); err != nil {
			return nil, err
		}
	}
	if a.at.suspected(a.tolerance) {
		return pc.beginCountedCall(a)
	}
	return nil, pc.ctx.Err()
}

// awaitRetry waits on the monotonic clock. RetryAt serves only a later holder.
// A backoff is cut short if MaxBackoff is lowered meanwhile.
func (pc *partitionClaim) awaitRetry(a *attempt, until time.Time, backoff bool) error {
	defer pc.rest()()
	for left := time.Until(until); left > 0 && pc.ctx.Err() == nil; left = time.Until(until) {
		view := pc.session.roster.latest()
		if backoff && left > view.Policy.MaxBackoff {
			left, until = view.Policy.MaxBackoff, time.Now().Add(view.Policy.MaxBackoff)
		}
		waiting, cancel := view.untilNewRetries(pc.ctx)
		_ = sleep(waiting, left)
		cancel()
	}
	if err := pc.ctx.Err(); err != nil {
		return err
	}
	a.at.RetryAt = 0
	a.place(a.at)
	return nil
}

// fail records the failure of an attempt. It returns when the next is due, or
// else when the event is a dead letter and the cursor has passed it.
func (pc *partitionClaim) fail(a *attempt, cause error) (again bool, err error) {
	s := pc.session
	if err := s.open.Err(); err != nil {
		return false, err // a member that is stopping uses no attempt
	}
	counted := a.at.Trying
	a.at.Trying, a.at.LastError = false, causeText(cause)
	a.place(a.at)
	if counted {
		if err := pc.endCountedCall(); err != nil {
			return false, err
		}
	}

	pause, used, again := s.policy().afterFailure(a.at.attempt(), cause)
	if !again {
		return pc.giveUp(a, cause)
	}
	due := time.Now().Add(pause)
	pc.logAttempt(a).With("attempt", a.at.attempt()).Warn("a handler failed and will be tried again", failureAttrs(cause)...)
	if used {
		a.at.countFailure()
	}
	a.at.retryAfter(pause)
	a.place(a.at)
	if a.report == nil {
		err = pc.commitWithin(pause)
	} else if err = pc.commit(); err == nil {
		a.report(nil)
	}
	if err != nil {
		return false, err
	}
	return true, pc.awaitRetry(a, due, used)
}

// giveUp is fail for the last attempt.
func (pc *partitionClaim) giveUp(a *attempt, cause error) (again bool, err error) {
	stored, err := pc.deadLetter(a, cause)
	if err != nil {
		return false, err
	}
	if !stored {
		a.at.countFailure()
		a.place(a.at)
		return true, nil
	}
	pc.logAttempt(a).With("attempts", a.at.attempt()).Error("an event became a dead letter", failureAttrs(cause)...)
	if a.unseen {
		a.at.skip()
	} else {
		a.at.pass()
	}
	a.place(a.at)
	return false, pc.commitWithin(0)
}

// deadLetter stores the entry as a dead letter. If the group has no room for it,
// deadLetter waits: for ever after a permanent failure, and otherwise until it
// is time to try the event again. Only that wait gives way to a hand-over,
// which would otherwise repeat the last attempt.
func (pc *partitionClaim) deadLetter(a *attempt, cause error) (stored bool, err error) {
	s := pc.session
	waiting := pc.ctx
	for blocked := false; ; blocked = true {
		view := s.roster.latest()
		var revision uint64
		err := s.store.retry(s.open, func() (err error) {
			revision, err = s.addLetter(s.life, Position{pc.partition, a.entry.Offset}, a.entry, *a.at, cause)
			return err
		})
		if !errors.Is(err, ErrFull) {
			return err == nil, err
		}
		if !blocked {
			if !isPermanent(cause) {
				var cancel context.CancelFunc
				waiting, cancel = context.WithTimeout(pc.ctx, view.Policy.MaxBackoff)
				defer cancel()
			}
			pc.block(+1)
			defer pc.block(-1)
			defer pc.rest()()
			if err := pc.announceBlock(a, cause, err); err != nil {
				return false, err
			}
		}
		err = s.awaitLetterRoom(waiting, view, revision)
		if waiting.Err() != nil {
			return false, pc.ctx.Err()
		}
		if err != nil {
			return false, err
		}
	}
}

// awaitLetterRoom returns when the list of dead letters has left the revision, or its limit may have left the view's.
func (s *session) awaitLetterRoom(ctx context.Context, view *rosterView, revision uint64) error {
	ctx, cancel := view.untilNewRetries(ctx)
	defer cancel()
	err := s.store.retry(ctx, func() error { return s.store.table.Wait(ctx, s.id.lettersKey(), revision) })
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// announceBlock makes it known that the partition waits for room for a dead letter.
func (pc *partitionClaim) announceBlock(a *attempt, cause, full error) error {
	if log := pc.logAttempt(a); a.at.Blocked {
		log.With("attempt", a.at.attempt()).Warn("a handler failed again, and there is still no room for a dead letter", failureAttrs(cause)...)
	} else {
		log.Error("a partition is waiting for room for a dead letter", "error", full, "cause", cause)
	}
	a.at.Blocked = true
	a.place(a.at)
	err := pc.commit()
	if err == nil && a.report != nil {
		a.report(full)
	}
	return err
}
