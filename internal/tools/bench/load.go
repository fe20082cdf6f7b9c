package main

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	"github.com/eventbus/eventbus"
)

// A rig is a new bus, with a counting handler ready for each subscriber.
type rig[P any] struct {
	bus[P]
	*tally
	handlers []eventbus.Handler[P]
	subs     []subscription // nil where a handler is not subscribed
}

func newRig[P any](cfg *config, b bus[P], p payload[P], subscribers int) *rig[P] {
	r := &rig[P]{
		bus:      b,
		tally:    newTally(subscribers, cfg.patience+10*cfg.sample),
		handlers: make([]eventbus.Handler[P], subscribers),
		subs:     make([]subscription, subscribers),
	}
	for i := range r.handlers {
		r.handlers[i] = p.handler(r.counters[i])
	}
	return r
}

// subscribeAll deals the subscribers out among the topics.
func (r *rig[P]) subscribeAll(topics int) {
	for i, h := range r.handlers {
		r.subs[i] = r.subscribe(i%topics, h)
	}
}

// ping publishes one event on the first topic, and waits until every subscriber has handled it.
func (r *rig[P]) ping(ctxs *contexts, v P) error {
	for i, s := range r.subs {
		if s != nil {
			r.expect(i, 0, 1)
		}
	}
	r.publish(ctxs, 0, v, 1)
	return r.wait()
}

// close tears the bus down before it verifies the counts, so a late duplicate shows too.
func (r *rig[P]) close() error {
	for _, s := range r.subs {
		if s != nil {
			s.Unsubscribe()
		}
	}
	r.bus.close()
	return r.tally.close()
}

// A load is a pattern of publishing.
type load struct {
	mode        mode
	subscribers int  // on each topic
	publishers  int  // 1 if unset
	topics      int  // 1 if unset; publishers are dealt out among them
	roundTrip   bool // each event is handled before the next is published
	request     bool // publish each event with a different request's context
}

// loadTurn returns the nanoseconds per event, from the first publish to the last handler.
func loadTurn[P any](cfg *config, b bus[P], p payload[P], l load, watch *stopwatch) (float64, error) {
	publishers, topics := max(l.publishers, 1), max(l.topics, 1)
	r := newRig(cfg, b, p, l.subscribers*topics)
	r.subscribeAll(topics)
	ctxs := make([]*contexts, publishers)
	for i := range ctxs {
		c, release := newContexts(l.request)
		defer release()
		ctxs[i] = c
	}

	op := func(n int) error {
		for pub := range publishers {
			for sub := pub % topics; sub < len(r.subs); sub += topics {
				r.expect(sub, pub, n)
			}
		}
		var wg sync.WaitGroup
		for pub, c := range ctxs {
			wg.Go(func() { r.publish(c, pub%topics, p.from(pub), n) })
		}
		wg.Wait()
		return r.wait()
	}
	if l.roundTrip {
		op = func(n int) (err error) {
			v := p.from(0)
			for i := 0; i < n && err == nil; i++ {
				err = r.ping(ctxs[0], v)
			}
			return err
		}
	}
	each, err := watch.time(op)
	return each / float64(publishers), cmp.Or(err, r.close())
}

// churnTurn returns the nanoseconds to add a subscriber to a crowd and remove the oldest.
func churnTurn(cfg *config, b bus[small], watch *stopwatch) (float64, error) {
	r := newRig(cfg, b, smallPayload, cfg.crowd+1)
	for i := range cfg.crowd {
		r.subs[i] = r.subscribe(0, r.handlers[i])
	}
	// An event beforehand has every reader running; one afterwards shows who is subscribed.
	ping := func() error { return r.ping(background(), smallPayload.from(0)) }
	if err := ping(); err != nil {
		return 0, cmp.Or(err, r.close())
	}
	vacant := cfg.crowd
	each, err := watch.time(func(n int) error {
		for range n {
			r.subs[vacant] = r.subscribe(0, r.handlers[vacant])
			vacant = (vacant + 1) % len(r.subs)
			r.subs[vacant].Unsubscribe()
			r.subs[vacant] = nil
		}
		return nil
	})
	return each, cmp.Or(err, ping(), r.close())
}

// idleTurn returns the bytes of a new subscriber; then, once it has handled an
// event, its bytes and its goroutines, and the share of a core that the crowd uses.
// The handlers are made beforehand, and do not count.
func idleTurn(cfg *config, b bus[small]) ([]float64, error) {
	r := newRig(cfg, b, smallPayload, cfg.crowd)
	bytes, goroutines, crowd := liveBytes(), runtime.NumGoroutine(), float64(cfg.crowd)
	r.subscribeAll(1)
	fresh := liveBytes() - bytes
	err := r.ping(background(), smallPayload.from(0))

	debug.FreeOSMemory() // or the runtime would do it in the background, on the contender's bill
	start, cpu := time.Now(), cpuTime()
	time.Sleep(3 * cfg.sample)
	busy := float64(cpuTime()-cpu) / float64(time.Since(start))

	used := liveBytes() - bytes
	running := max(runtime.NumGoroutine()-goroutines, 0)
	return []float64{fresh / crowd, used / crowd, float64(running) / crowd, busy}, cmp.Or(err, r.close())
}
