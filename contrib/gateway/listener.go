package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus"
)

var (
	errBehind   = errors.New("the client is too far behind")
	errPanicked = errors.New("the writing of an event panicked")
)

// An audience is a client, as a listener sees it. It is called by one goroutine at a time.
type audience interface {
	deliver(*event)
	flush() error
	ping()
}

// A listener is one client's queue of the events of a feed. It has every event
// that was published after listen returned, up to the moment that it ends.
//
// The bus's workers write the events, and not the request's goroutine. A flush
// allocates, and the garbage collector makes every goroutine that allocates do
// a share of its work. With thousands of them, each collection would hold up
// all events for as long as it ran.
type listener struct {
	feed   *feed
	sub    *eventbus.Subscription
	queued atomic.Int64 // the weight of the events in the queue
	behind atomic.Bool  // it counts against the feed's budget
	crowd  crowd        // guarded by that budget
	ctx    context.Context
	end    context.CancelCauseFunc
	unlink func() bool

	// lent holds the client while relay runs and nobody writes to it. Before
	// and after, the client is the request's, so lent is empty and then closed.
	lent      chan audience
	client    audience
	unflushed int   // events
	failure   error // of a write, which counts even if the listener had ended before
}

// flushEvery is how many events are written between flushes, when more wait.
const flushEvery = 256

// listen starts to queue events for a client. The caller must close the listener.
func (f *feed) listen(c *call, to audience) (_ *listener, err error) {
	l := &listener{feed: f, client: to, lent: make(chan audience, 1)}
	l.ctx, l.end = context.WithCancelCause(c.ctx)
	l.sub, err = f.byFeed.Equal(f).Where(l.admit).Subscribe(l.handle,
		eventbus.Async(f.hub.capacity()), eventbus.Named(fmt.Sprintf("%s %s: %s", c.Action, c.Name, c.r.RemoteAddr)))
	if err != nil {
		l.end(err)
		return nil, err
	}
	l.unlink = context.AfterFunc(f.ctx, func() { l.end(context.Cause(f.ctx)) })
	// A slow client would keep the queue for long. The store has a stream's
	// events, and a topic's are kept only if the budget has room for them.
	context.AfterFunc(l.ctx, func() {
		if l.fellBehind() && (f.key.stored() || !l.behind.Load()) {
			l.leave()
		}
	})
	return l, nil
}

func (l *listener) admit(e *event) bool {
	weight := int64(e.weight())
	before := l.queued.Add(weight) - weight
	f := l.feed
	counted := f.key.stored() && before > freeBacklog
	if before > int64(f.hub.backlog) || counted && !f.budget.allows(l, crowd{feed: f}, int(before+weight)) {
		l.cutOff(int(before))
		return false
	}
	return true
}

// cutOff ends a listener that has fallen behind by a weight.
func (l *listener) cutOff(weight int) {
	const shut = 1 << 62 // no later event may get in behind the hole
	if l.queued.Swap(shut) >= shut/2 {
		return
	}
	if f := l.feed; !f.key.stored() {
		f.hub.cutOff.Add(1)
		// Until now its events were the topic's latest, which all subscribers share.
		stretch := f.hub.backlog/4 + 1
		f.budget.allows(l, crowd{f, f.published.Load() / int64(stretch)}, weight+stretch)
	}
	l.end(errBehind)
}

func (l *listener) handle(_ context.Context, e *event) error {
	l.write(func(to audience) error {
		last := l.queued.Add(-int64(e.weight())) == 0
		if last && l.behind.Load() {
			l.feed.budget.forget(l)
		}
		to.deliver(e)
		if l.unflushed++; !last && l.unflushed < flushEvery {
			return nil
		}
		l.unflushed = 0
		return to.flush()
	})
	return nil
}

// write waits for its turn at the client, and ends the listener if f fails. It does nothing once that is closed.
func (l *listener) write(f func(audience) error) {
	to, open := <-l.lent
	if !open {
		return
	}
	err := errPanicked
	defer func() {
		if err != nil {
			l.failure = err
			l.end(err)
			l.leave()
		}
		l.lent <- to
	}()
	err = f(to)
}

// relay has events passed on, and returns why that stopped.
func (l *listener) relay() error {
	if err := l.client.flush(); err != nil {
		return err
	}
	l.lent <- l.client
	defer func() { <-l.lent }()
	idle := time.NewTicker(keepAlive)
	defer idle.Stop()
	for {
		select {
		case <-idle.C:
			l.write(func(to audience) error {
				to.ping()
				return to.flush()
			})
		case <-l.ctx.Done():
			_ = l.sub.Shutdown(context.Background()) // only its context could fail it, and writes have deadlines
			return cmp.Or(l.failure, context.Cause(l.ctx))
		}
	}
}

func (l *listener) fellBehind() bool { return errors.Is(context.Cause(l.ctx), errBehind) }

func (l *listener) close() {
	l.unlink()
	l.end(nil)
	l.leave()
	close(l.lent)
	<-l.sub.Done()
}

// leave throws the queue away. The listener must have ended.
func (l *listener) leave() {
	l.sub.Unsubscribe()
	l.feed.budget.forget(l)
}
