package gateway

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"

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
	running sync.WaitGroup
	cutOff  atomic.Uint64 // subscribers of topics that fell too far behind

	mu    sync.Mutex
	feeds map[feedKey]*feed
}

// An outlet is a topic of the hub's bus.
type outlet struct {
	events *eventbus.Topic[*event]
	byFeed *eventbus.Index[*event, *feed]
	budget *backlogBudget // all topics share one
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

	published atomic.Int64 // the weight of its events so far

	// heads has, for each partition of a stream, an offset from which on no
	// event has yet been published.
	heads []atomic.Uint64
}

func newHub(topics iter.Seq[string], limits *Limits) (_ *hub, err error) {
	h := &hub{bus: eventbus.New(), topics: map[string]*outlet{}, backlog: limits.Backlog, feeds: map[feedKey]*feed{}}
	budget := newBacklogBudget(limits.Backlogs)
	for name := range topics {
		if h.topics[name], err = h.newOutlet(name, budget); err != nil {
			return nil, err
		}
	}
	h.streams, err = h.newOutlet("gateway.streams", newBacklogBudget(limits.Backlogs))
	return h, err
}

func (h *hub) newOutlet(name string, budget *backlogBudget) (*outlet, error) {
	events, err := eventbus.NewTopic[*event](h.bus, name)
	if err != nil {
		return nil, err
	}
	return &outlet{events, eventbus.NewIndex(events, func(e *event) *feed { return e.feed }), budget}, nil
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
	f.published.Add(int64(e.weight()))
	_, err := f.events.Publish(context.Background(), e)
	return err
}

// capacity is more events than admit lets in, as a queue is bounded by weight.
func (h *hub) capacity() int { return h.backlog/eventOverhead + 2 }
