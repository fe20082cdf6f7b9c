package main

import (
	"context"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/eventbus/eventbus"
)

const workers = 8

// An update is a new version of an object. Versions count up from 1 across all objects.
type update struct {
	key     string
	version int
}

type object struct {
	key     string
	latest  atomic.Int64 // for a contender that carries only keys
	_       [128 - 24]byte
	version int // the last that was handled
	calls   int
	_       [128 - 16]byte
}

// A keyedRig updates objects in turn, and checks that each is handled in order and ends on its last version.
type keyedRig struct {
	objects   []*object
	byKey     map[string]*object
	coalesces bool // so versions may be skipped
	patience  time.Duration

	published int
	last      atomic.Int64 // the version at which this run will end
	behind    atomic.Int64 // objects that have yet to reach their last version
	misplaced atomic.Int64 // updates that came out of order, or after a gap
	caughtUp  chan struct{}
}

func newKeyedRig(cfg *config, keys int, coalesces bool) *keyedRig {
	r := &keyedRig{byKey: map[string]*object{}, coalesces: coalesces, patience: cfg.patience, caughtUp: make(chan struct{}, 1)}
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(keys) {
		o := &object{key: fmt.Sprintf("default/object-%d", i)}
		r.objects, r.byKey[o.key] = append(r.objects, o), o
	}
	return r
}

// handle is everyone's handler. Calls for one object must not overlap.
func (r *keyedRig) handle(o *object, version int) {
	o.calls++
	if r.coalesces && version == o.version {
		return // a workqueue's worker read this version before its key was added again
	}
	keys := len(r.objects)
	if version <= o.version || !r.coalesces && version > o.version+keys {
		r.misplaced.Add(1)
	}
	o.version = version
	if int64(version+keys) > r.last.Load() && r.behind.Add(-1) == 0 {
		r.caughtUp <- struct{}{}
	}
}

// run publishes n updates, and waits until every object is at its last version.
func (r *keyedRig) run(n int, publish func(*object, int)) error {
	r.last.Store(int64(r.published + n))
	r.behind.Store(int64(min(n, len(r.objects))))
	for version := r.published + 1; version <= r.published+n; version++ {
		publish(r.objects[version%len(r.objects)], version)
	}
	r.published += n
	select {
	case <-r.caughtUp:
	case <-time.After(r.patience):
		return fmt.Errorf("%w: %d objects never reached their last version", errCount, r.behind.Load())
	}
	if n := r.misplaced.Load(); n > 0 {
		return fmt.Errorf("%w: %d updates were out of place", errCount, n)
	}
	return nil
}

// handledShare is the handler's calls for each update. The workers must have stopped.
func (r *keyedRig) handledShare() float64 {
	calls := 0
	for _, o := range r.objects {
		calls += o.calls
	}
	return float64(calls) / float64(r.published)
}

// A pool hands updates to the workers of a rig.
type pool struct {
	publish func(o *object, version int)
	stop    func() // waits for the workers
}

func busPool(r *keyedRig) pool {
	b := eventbus.New()
	topic := eventbus.MustTopic[update](b, "updates")
	opts := []eventbus.SubscribeOption{
		eventbus.OnFull(eventbus.Block), eventbus.Workers(workers), eventbus.Key(func(u update) string { return u.key }),
	}
	if r.coalesces {
		opts = append(opts, eventbus.Async(len(r.objects)), eventbus.Coalesce())
	} else {
		opts = append(opts, eventbus.Async(workers*queueSize)) // as much as all the shards hold
	}
	must(topic.Subscribe(func(_ context.Context, u update) error {
		r.handle(r.byKey[u.key], u.version)
		return nil
	}, opts...))
	return pool{
		publish: func(o *object, version int) { must(topic.Publish(context.Background(), update{o.key, version})) },
		stop:    func() { check(b.Shutdown(context.Background())) },
	}
}

// workqueuePool uses the plain queue, with no metrics, delays or rate limit. It carries only keys, so
// versions go through the cheapest store there is, an atomic, where a controller has a locked cache.
func workqueuePool(r *keyedRig) pool {
	q := workqueue.NewTyped[string]()
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for key, closed := q.Get(); !closed; key, closed = q.Get() {
				o := r.byKey[key]
				r.handle(o, int(o.latest.Load()))
				q.Done(key)
			}
		})
	}
	return pool{
		publish: func(o *object, version int) {
			o.latest.Store(int64(version))
			q.Add(o.key)
		},
		stop: func() {
			q.ShutDown()
			running.Wait()
		},
	}
}

// shardPool is what one writes by hand: a key's hash picks a channel, which has one reader.
func shardPool(r *keyedRig) pool {
	var (
		shards  [workers]chan update
		running sync.WaitGroup
		seed    = maphash.MakeSeed()
	)
	for i := range shards {
		shards[i] = make(chan update, queueSize)
		running.Go(func() {
			for u := range shards[i] {
				r.handle(r.byKey[u.key], u.version)
			}
		})
	}
	return pool{
		publish: func(o *object, version int) { shards[maphash.String(seed, o.key)%workers] <- update{o.key, version} },
		stop: func() {
			for _, shard := range shards {
				close(shard)
			}
			running.Wait()
		},
	}
}

// keyed compares the bus with a rival on the same keys and workers, for few keys and for many.
func keyed(cfg *config, rival string, rivalPool func(*keyedRig) pool, coalesces bool) ([]finding, error) {
	var findings []finding
	for _, keys := range []int{cfg.crowd / 10, cfg.crowd * 10} {
		theirRig, ourRig := newKeyedRig(cfg, keys, coalesces), newKeyedRig(cfg, keys, coalesces)
		theirPool, ourPool := rivalPool(theirRig), busPool(ourRig)
		size := fmt.Sprintf("%s keys, %d workers: ", formatCount(keys), workers)
		pair, err := compare(cfg,
			variant{size + rival, func(n int) error { return theirRig.run(n, theirPool.publish) }},
			variant{size + ours, func(n int) error { return ourRig.run(n, ourPool.publish) }})
		theirPool.stop()
		ourPool.stop()
		if err != nil {
			return nil, err
		}
		if coalesces { // whoever falls further behind has less to handle, so show how much that was
			pair[0].measured += "; handled " + formatPercent(theirRig.handledShare())
			pair[1].measured += "; handled " + formatPercent(ourRig.handledShare())
		}
		findings = append(findings, pair...)
	}
	return findings, nil
}
