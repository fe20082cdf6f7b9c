package eventbus

import (
	"context"
	"errors"
	"runtime"
)

// Chan subscribes a channel to s, for a loop that selects over several things. It is a [Buffered] subscription
// of that capacity which its reader drains: an event has succeeded when it is received. It takes the options
// [OnFull], [MaxAge], [Key], [Coalesce], [Once] and [Named]; its default name is that of the calling function.
//
// When ctx ends it is unsubscribed, so a reader that leaves must cancel ctx. The channel is closed when the
// subscription has ended, and [Subscription.Err] then says why. After [Bus.Close] or a shutdown, that is once
// the reader has had everything; neither Flush nor a Shutdown waits for the reader.
//
// A Chan has a goroutine, which offers one event at a time. That event has left the queue: it is never
// replaced or expired, and at Unsubscribe it is Discarded. So under Coalesce a slow reader gets one stale
// value before the current one. The bus cannot tell who reads: a reader that publishes to its own full
// channel under [Block] waits until its context ends, and gets no [ErrWouldDeadlock].
func Chan[T any](ctx context.Context, s Source[T], capacity int, opts ...SubscribeOption) (<-chan T, *Subscription, error) {
	from, o := resolve(s), optionsOf(opts)
	o.forChan(capacity)
	if ctx == nil {
		o.reject("nil context")
	}
	sub, err := from.newSubscription(&o)
	if err != nil {
		return nil, nil, err
	}
	c, buffer := &channel[T]{ctx: ctx, out: make(chan T), sub: sub}, newBuffer[T](sub, &o)
	buffer.setHandler(handler[T]{plain: c.offer})
	caller, _, _, _ := runtime.Caller(1)
	if _, err := sub.start(from.connect(buffer.sink()), caller); err != nil {
		return nil, nil, err
	}
	if ctx.Err() != nil {
		sub.Unsubscribe()
	}
	go c.pump()
	return c.out, sub, nil
}

func (o *options) forChan(capacity int) {
	switch {
	case o.mode != ModeSync:
		o.reject("Chan takes neither Buffered nor Async: remove it, as the capacity is an argument")
	case o.workers != 0:
		o.reject("Chan does not take Workers: remove it, and read the channel from several goroutines")
	case o.linger != 0:
		o.reject("Chan does not take Linger: remove it, or use an Async handler")
	case o.timeout != 0:
		o.reject("Chan has no handler for HandlerTimeout: remove it")
	case o.attempts != 0:
		o.reject("Chan has no handler to Retry: remove it, or use an Async handler")
	}
	*o = Buffered(capacity)(*o)
	o.channel = true
}

// errDiscarded is the outcome of the event that a channel was offering when it was unsubscribed.
var errDiscarded = errors.New("discarded")

type channel[T any] struct {
	ctx context.Context
	out chan T
	sub *Subscription
}

// pump drains the queue into the channel until the subscription ends.
func (c *channel[T]) pump() {
	ended := false
	defer func() {
		if !ended { // OnFailure, told of an expired event, is exiting the goroutine
			go c.pump()
		}
	}()
	b, q, done, cancelled := c.sub.bus, c.sub.queue, c.sub.Done(), c.ctx.Done()
	for !ended {
		select {
		case <-q.ready:
			b.mu.Lock()
			s := b.scopes.forDrain(context.Background(), nil)
			s.queue, s.who = q, b.number
			_, _ = q.drainAndUnlock(b.drains.get(s, unlimited)) // only its context could fail it
		case <-cancelled:
			c.sub.Unsubscribe()
		case <-done:
			ended = true
		}
	}
	close(c.out)
}

// offer is the subscription's handler.
func (c *channel[T]) offer(_ context.Context, v T) error {
	unsubscribed, cancelled := c.sub.queue.unsubscribed, c.ctx.Done()
	if !isClosed(unsubscribed) && !isClosed(cancelled) {
		select {
		case c.out <- v: // the reader is waiting, which is quicker to find out alone
			return nil
		default:
		}
		select {
		case c.out <- v:
			return nil
		case <-unsubscribed:
		case <-cancelled:
		}
	}
	c.sub.Unsubscribe()
	return errDiscarded
}
