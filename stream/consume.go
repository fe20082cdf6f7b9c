package stream

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/driver"
)

// commitEvery bounds how long handled events stay uncommitted while their
// batch is still being worked through.
const commitEvery = 50 * time.Millisecond

var errGoexit = errors.New("the handler called runtime.Goexit")

// Consume joins the group and calls h for each record until ctx ends. The
// partitions it holds are handled concurrently, each in order. A handler may
// take as long as it needs. If it returns an error or panics, it is tried again
// after a pause; after the last attempt the record becomes a [DeadLetter].
//
// When ctx ends, Consume waits for running handlers, commits, leaves and
// returns nil. A handler that fails meanwhile uses up no attempt. Handlers get
// the values of ctx, but are cancelled only once that wait has lasted for the
// session timeout, or when the member has lost its partitions.
//
// Consume outlasts faults in the store, and joins again if it is evicted. It
// returns [ErrNotFound] if the stream or group is deleted, and [ErrClosed] if
// the engine is closed.
func (g *Group[T]) Consume(ctx context.Context, h eventbus.Handler[Record[T]], opts ...MemberOption) (err error) {
	if g.unmade() {
		return errNoGroup
	}
	defer g.annotate(&err, "consume")
	membership, err := g.newMembership(opts)
	switch {
	case err != nil:
		return err
	case ctx == nil:
		return errNilContext
	case h == nil:
		return invalid("nil handler")
	}
	work := func(l *partitionClaim) error { return (&consumer[T]{group: g, handler: h, claim: l}).run() }

	for ctx.Err() == nil {
		var s *session
		err := g.store.persist(ctx, func() (err error) {
			s, err = g.join(ctx, ctx, membership, work, func() {})
			return err
		})
		if err == nil {
			<-s.done
			err = context.Cause(s.open)
		}
		if ctx.Err() != nil {
			break
		}
		if !errors.Is(err, ErrNotOwner) {
			return err
		}
		g.log().Warn("a member lost its partitions and is joining again", "member", membership.Member, "error", err)
	}
	return nil
}

// A consumer runs a handler on one claim.
type consumer[T any] struct {
	group   *Group[T]
	handler eventbus.Handler[Record[T]]
	claim   *partitionClaim

	at      cursor
	record  Record[T]
	current *driver.Entry // set while user code runs
}

func (c *consumer[T]) run() (err error) {
	l := c.claim
	c.at = l.cursor()
	r := l.reader()
	defer r.Close()

	var busy atomic.Bool
	var timer *time.Timer
	timer = time.AfterFunc(time.Hour, func() {
		_ = l.saveOrAbort(l.session.life) // a later commit makes up for a passing fault
		if busy.Load() {
			timer.Reset(commitEvery)
		}
	})
	timer.Stop()
	defer func() {
		busy.Store(false)
		timer.Stop()
		if c.current != nil {
			// The claim runs the work again, which meets any lasting error.
			_, _ = c.fail(c.current, errGoexit)
		}
	}()

	for {
		entries, err := l.session.store.next(l.ctx, r)
		if err != nil {
			return err
		}
		if len(entries) > 1 {
			busy.Store(true)
			timer.Reset(commitEvery)
		}
		for i := range entries {
			if err := c.deliver(&entries[i]); err != nil {
				return err
			}
		}
		if busy.Swap(false) {
			timer.Stop()
		}
		if err := l.commit(); err != nil {
			return err
		}
	}
}

// deliver returns nil once e has been handled, filtered out or buried.
func (c *consumer[T]) deliver(e *driver.Entry) error {
	l := c.claim
	l.reach(&c.at, e)
	for {
		if err := sleep(l.ctx, c.at.pause()); err != nil {
			return err
		}
		c.current = e
		keep, unfit := c.group.admit(&c.record, l.partition, e, &c.at)
		var failure error
		if keep {
			failure = c.group.handle(l.session.life, c.handler, &c.record)
		}
		c.current = nil

		switch {
		case unfit != nil:
			if err := l.deadLetter(e, c.at, unfit, nil); err != nil {
				return err
			}
			c.at.skip()
			l.set(&c.at)
			return l.commit()
		case !keep:
			c.at.skip()
		case failure == nil:
			c.at.pass()
		default:
			if retry, err := c.fail(e, failure); err != nil || !retry {
				return err
			}
			continue
		}
		l.set(&c.at)
		return nil
	}
}

// fail commits the failure of an attempt at e, or its burial if that was the last.
func (c *consumer[T]) fail(e *driver.Entry, cause error) (retry bool, err error) {
	l := c.claim
	if err := l.session.open.Err(); err != nil {
		return false, err
	}
	if retry = c.at.fail(&l.session.policy, cause); retry {
		l.session.log().With("partition", l.partition, "offset", e.Offset, "attempt", c.at.Failures).
			Warn("a handler failed and will be tried again", failureAttrs(cause)...)
	} else {
		if err := l.deadLetter(e, c.at, cause, nil); err != nil {
			return false, err
		}
		c.at.pass()
	}
	l.set(&c.at)
	return retry, l.commit()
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

// handle calls h inside the hooks, and returns a panic in either as an error.
func (g *Group[T]) handle(ctx context.Context, h eventbus.Handler[Record[T]], r *Record[T]) (err error) {
	defer catch(&err)
	hooks := &g.store.engine.hooks
	if !hooks.observeHandlers() {
		return h(ctx, *r)
	}
	d := Delivery{Envelope{g.store.name, r.Key, r.ID, r.Headers}, r.Position, g.name, r.Attempt}
	return hooks.handle(ctx, d, func(ctx context.Context) (err error) {
		defer catch(&err)
		return h(ctx, *r)
	})
}
