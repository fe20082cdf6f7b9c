package gateway

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eventbus/eventbus"
)

// A hub shares events among live clients. Each topic or stream that has any has
// one feed, which encodes its events and publishes them on the hub's bus, where
// each client has a queue.
type hub struct {
	bus     *eventbus.Bus
	topics  map[string]*outlet // named as the exposed ones are, for an inspector's sake
	streams *outlet            // one for all, since a bus never forgets a topic
	backlog int
	budget  backlogBudget
	running sync.WaitGroup
	cutOff  atomic.Uint64 // subscribers of topics that fell too far behind

	mu    sync.Mutex
	feeds map[feedKey]*feed
}

// An outlet is a topic of the hub's bus.
type outlet struct {
	events *eventbus.Topic[*event]
	byFeed *eventbus.Index[*event, *feed]
}

type feedKey struct {
	name  string
	epoch string // empty for a topic
}

// stored reports whether a client can get from the store what it misses of the feed.
func (k feedKey) stored() bool { return k.epoch != "" }

type feed struct {
	*outlet
	hub   *hub
	key   feedKey
	users int // guarded by hub.mu
	ctx   context.Context
	stop  context.CancelCauseFunc

	// heads has, for each partition of a stream, an offset from which on no
	// event has yet been published.
	heads []atomic.Uint64
}

func newHub(topics iter.Seq[string], limits *Limits) (_ *hub, err error) {
	h := &hub{bus: eventbus.New(), topics: map[string]*outlet{}, backlog: limits.Backlog, feeds: map[feedKey]*feed{}}
	h.budget = backlogBudget{limit: limits.Backlogs, feeds: map[*feed]*feedBacklog{}}
	for name := range topics {
		if h.topics[name], err = h.newOutlet(name); err != nil {
			return nil, err
		}
	}
	h.streams, err = h.newOutlet("gateway.streams")
	return h, err
}

func (h *hub) newOutlet(name string) (*outlet, error) {
	events, err := eventbus.NewTopic[*event](h.bus, name)
	if err != nil {
		return nil, err
	}
	return &outlet{events, eventbus.NewIndex(events, func(e *event) *feed { return e.feed })}, nil
}

func (h *hub) outletFor(key feedKey) *outlet {
	if !key.stored() {
		return h.topics[key.name]
	}
	return h.streams
}

// A source readies a new feed, without waiting for anything. It returns the
// function that runs the feed until its context ends, or says why it cannot.
type source func(*feed) (run func() error, err error)

// acquire returns the feed for a key, starting it if need be. The caller must release it.
func (h *hub) acquire(key feedKey, start source) (*feed, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.feeds[key]
	if f == nil || f.ctx.Err() != nil {
		f = &feed{outlet: h.outletFor(key), hub: h, key: key}
		f.ctx, f.stop = context.WithCancelCause(context.Background())
		run, err := start(f)
		if err != nil {
			f.stop(err)
			return nil, err
		}
		h.feeds[key] = f
		h.running.Go(func() { f.stop(run()) })
	}
	f.users++
	return f, nil
}

func (f *feed) release() {
	h := f.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if f.users--; f.users > 0 {
		return
	}
	f.stop(nil)
	if h.feeds[f.key] == f {
		delete(h.feeds, f.key)
	}
}

// wait returns when the feeds, which must all have been released, have stopped.
func (h *hub) wait() { h.running.Wait() }

func (f *feed) publish(e *event) error {
	e.feed = f
	_, err := f.events.Publish(context.Background(), e)
	return err
}

var errBehind = errors.New("the client is too far behind")

// An audience is a client, as a listener sees it.
type audience interface {
	deliver(*event)
	flush() error
	ping()
}

// A listener is one client's queue of the events of a feed. It has every event
// that was published after listen returned, up to the moment that it ends.
type listener struct {
	feed   *feed
	to     audience
	sub    *eventbus.Subscription
	queued atomic.Int64 // the weight of the events in the queue
	behind atomic.Bool  // it counts against the hub's budget
	ctx    context.Context
	end    context.CancelCauseFunc
	unlink func() bool
}

// drainBudget is how many events are written between flushes, when more wait.
const drainBudget = 256

// listen starts to queue events for a client. The caller must close the listener.
func (f *feed) listen(c *call, to audience) (_ *listener, err error) {
	l := &listener{feed: f, to: to}
	l.ctx, l.end = context.WithCancelCause(c.ctx)
	l.sub, err = f.byFeed.Equal(f).Where(l.admit).Subscribe(l.handle,
		eventbus.Buffered(f.hub.capacity()), eventbus.Named(fmt.Sprintf("%s %s: %s", c.Action, c.Name, c.r.RemoteAddr)))
	if err != nil {
		l.end(err)
		return nil, err
	}
	l.unlink = context.AfterFunc(f.ctx, func() { l.end(context.Cause(f.ctx)) })
	if f.key.stored() {
		// A stalled write would keep the queue for long, and the store has its events.
		context.AfterFunc(l.ctx, func() {
			if l.fellBehind() {
				l.leave()
			}
		})
	}
	return l, nil
}

// capacity is more events than admit lets in, as a queue is bounded by weight.
func (h *hub) capacity() int { return h.backlog/eventOverhead + 2 }

func (l *listener) admit(e *event) bool {
	weight := int64(e.weight())
	before := l.queued.Add(weight) - weight
	h, counted := l.feed.hub, l.feed.key.stored() && before > freeBacklog
	if before > int64(h.backlog) || counted && !h.budget.allows(l, int(before+weight)) {
		const shut = 1 << 62 // no later event may get in behind the hole
		if l.queued.Swap(shut) < shut/2 && !l.feed.key.stored() {
			h.cutOff.Add(1)
		}
		l.end(errBehind)
		return false
	}
	return true
}

func (l *listener) handle(_ context.Context, e *event) error {
	if l.queued.Add(-int64(e.weight())) == 0 && l.behind.Load() {
		l.feed.hub.budget.forget(l)
	}
	l.to.deliver(e)
	return nil
}

// relay passes events on, in the caller's goroutine, and returns why it stopped.
func (l *listener) relay() error {
	idle := time.NewTicker(keepAlive)
	defer idle.Stop()
	for {
		err := l.to.flush()
		if err != nil {
			return err
		}
		select {
		case <-l.sub.Ready():
			err = l.drain(drainBudget)
		case <-idle.C:
			l.to.ping()
		case <-l.ctx.Done():
			if err = l.drain(l.feed.hub.capacity()); err == nil {
				err = context.Cause(l.ctx)
			}
		}
		if err != nil && l.fellBehind() {
			return errBehind // and not that its queue is gone
		} else if err != nil {
			return err
		}
	}
}

func (l *listener) fellBehind() bool { return errors.Is(context.Cause(l.ctx), errBehind) }

func (l *listener) drain(budget int) error {
	report, err := l.feed.hub.bus.Drain(context.Background(), l.sub.ID(), budget)
	return errors.Join(err, report.Err())
}

func (l *listener) close() {
	l.unlink()
	l.end(nil)
	l.leave()
}

// leave throws the queue away. The listener must have ended.
func (l *listener) leave() {
	l.sub.Unsubscribe()
	l.feed.hub.budget.forget(l)
}
