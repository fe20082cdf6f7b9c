package stream

import (
	"context"
	"errors"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/internal/driver"
)

// Consume joins the group and calls h for each record until ctx ends. The
// partitions it holds are handled concurrently, each in order. A handler may
// take as long as it needs. If it returns an error or panics, it is tried again
// after a pause; after the last attempt the record becomes a [DeadLetter].
// The defaults give up after about 1.5 s: see [Forever] and [RetryAfter].
//
// When ctx ends, Consume waits for running handlers, commits, leaves and
// returns nil. A handler that fails meanwhile uses up no attempt. Handlers get
// the values of ctx, but are cancelled only once that wait has lasted for the
// session timeout, or when the member has lost its partitions.
//
// Consume outlasts faults in the store, and joins again if it is evicted. It
// returns [ErrNotFound] if the stream or group is deleted, [ErrClosed] if the
// engine is closed, and [ErrInvalid] if the group's stored state is damaged.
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
	work := func(pc *partitionClaim) error {
		c := &consumer[T]{group: g, handler: h, claim: pc}
		if err := g.redeliver(pc, c.receiveLetter); err != nil {
			return err
		}
		return g.deliver(pc, c)
	}

	for ctx.Err() == nil {
		var s *session
		err := g.store.retry(ctx, func() (err error) {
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

// A consumer is the receiver that runs a handler.
type consumer[T any] struct {
	group   *Group[T]
	handler eventbus.Handler[Record[T]]
	claim   *partitionClaim

	// plain means that the claim's cursor holds nothing that passing a record would clear.
	plain bool
	lost  uint64 // as in that cursor
}

func (*consumer[T]) tolerance() uint8   { return 1 }
func (*consumer[T]) awaitDemand() error { return nil }

func (c *consumer[T]) place(at *cursor) {
	c.claim.set(at)
	c.plain, c.lost = *at == cursor{Epoch: at.Epoch, Next: at.Next, Lost: at.Lost, Held: true}, at.Lost
}

func (c *consumer[T]) receive(r *Record[T], _ *driver.Entry, _ *cursor) error {
	return c.group.handle(c.claim.session.life, c.handler, r)
}

func (c *consumer[T]) receiveLetter(r *Record[T], settle func(failure error) error) error {
	if err := c.claim.ctx.Err(); err != nil {
		return err
	}
	failure := errGoexit
	apart(func() { failure = c.receive(r, nil, nil) })
	return settle(failure)
}

func (c *consumer[T]) passed(at *cursor) error {
	if c.plain && at.Lost == c.lost {
		c.claim.next.Store(at.Next)
	} else {
		c.place(at)
	}
	return nil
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
