package otelbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/eventbus/eventbus/stream"
)

const (
	// The longest that a collection waits for an engine. A Prometheus scrape gives up after ten seconds.
	engineTimeout = 5 * time.Second
	// The longest that an append or a handler waits to learn which names are free.
	reclaimTimeout = 250 * time.Millisecond
)

// An engineObserver reads the stats of an engine's streams into metrics. What is observed twice with
// the same attributes is added up, which is how the names that there is no room for come together.
type engineObserver struct {
	*telemetry
	engine  *stream.Engine
	streams *routes[metric.ObserveOption]
	groups  *routes[*groupSeries]

	retained, lag, lost, deadLetters, members, blocked metric.Int64Observable

	// crowded is set while reclaim runs, and stays set if it frees nothing, until a collection does.
	crowded atomic.Bool

	mu     sync.Mutex       // readers may collect at the same time
	losses map[route]uint64 // of each group, when it was last seen
}

// A groupSeries stands for one group, or for all that share "_OTHER". Their losses are added as they grow,
// so that the counter does not fall when one is deleted.
type groupSeries struct {
	attrs metric.ObserveOption
	lost  uint64 // guarded by engineObserver.mu
}

func (t *telemetry) observeEngine(e *stream.Engine) (stop func()) {
	o := &engineObserver{
		telemetry: t, engine: e, losses: map[route]uint64{},
		streams: newRoutes(t, func(r route) metric.ObserveOption {
			return metric.WithAttributes(t.with(semconv.MessagingDestinationName(r.destination))...)
		}),
		groups: newRoutes(t, func(r route) *groupSeries {
			return &groupSeries{attrs: metric.WithAttributes(t.with(
				semconv.MessagingDestinationName(r.destination), semconv.MessagingConsumerGroupName(r.consumer))...)}
		}),
		retained:    t.level("eventbus.stream.retained", "{message}", "Events that the stream holds."),
		lag:         t.level("eventbus.group.lag", "{message}", "Events that the group has yet to handle."),
		lost:        t.total("eventbus.group.lost", "Events that were removed before the group read them."),
		deadLetters: t.level("eventbus.group.dead_letters", "{message}", "Dead letters that the group holds."),
		members:     t.level("eventbus.group.members", "{member}", "Members of the group."),
		blocked:     t.level("eventbus.group.blocked", "{partition}", "Partitions that wait for room for a dead letter."),
	}
	t.reclaim = o.reclaimNames
	return t.observe(o.collect, o.retained, o.lag, o.lost, o.deadLetters, o.members, o.blocked)
}

// collect reports what it can. It returns no error, since then a periodic reader would export nothing
// at all, just when the engine is in trouble.
func (o *engineObserver) collect(ctx context.Context, to metric.Observer) error {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	o.mu.Lock()
	defer o.mu.Unlock()
	all, err := o.survey(ctx)
	if err != nil {
		otel.Handle(fmt.Errorf("otelbus: some streams are missing from the metrics: %w", err))
	} else {
		live := routesOf(all)
		maps.DeleteFunc(o.losses, func(r route, _ uint64) bool { return !live[r] })
		if o.retainNames(live) {
			o.crowded.Store(false)
		}
	}
	seen := map[*groupSeries]bool{}
	for _, stats := range all {
		o.reportLocked(to, stats, seen)
	}
	for series := range seen {
		to.ObserveInt64(o.lost, int64(series.lost), series.attrs)
	}
	return nil
}

// survey returns the stats of every stream that it can, and the first error.
func (o *engineObserver) survey(ctx context.Context) (all []stream.Stats, problem error) {
	names, problem := o.engine.Streams(ctx)
	for _, name := range names {
		if stats, err := o.engine.Stats(ctx, name); err == nil {
			all = append(all, stats)
		} else if !errors.Is(err, stream.ErrNotFound) { // which only means that it was deleted meanwhile
			problem = cmp.Or(problem, err)
		}
	}
	return all, problem
}

// routesOf returns a route for each stream, and for each of its groups.
func routesOf(all []stream.Stats) map[route]bool {
	live := map[route]bool{}
	for _, stats := range all {
		live[route{destination: stats.Name}] = true
		for _, g := range stats.Groups {
			live[route{stats.Name, g.Name}] = true
		}
	}
	return live
}

// reclaimNames takes back the names of deleted streams and groups, for one that cannot wait for a collection.
func (o *engineObserver) reclaimNames(ctx context.Context) (freed bool) {
	if o.crowded.Load() || o.crowded.Swap(true) {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reclaimTimeout)
	defer cancel()
	all, err := o.survey(ctx)
	if freed = err == nil && o.retainNames(routesOf(all)); freed {
		o.crowded.Store(false)
	}
	return freed
}

func (o *engineObserver) reportLocked(to metric.Observer, stats stream.Stats, seen map[*groupSeries]bool) {
	var retained uint64
	for _, b := range stats.Bounds {
		retained += b.Next - b.First
	}
	attrs, _ := o.streams.find(route{destination: stats.Name})
	to.ObserveInt64(o.retained, int64(retained), attrs)
	for _, g := range stats.Groups {
		var blocked int64
		for _, p := range g.Positions {
			if p.Blocked {
				blocked++
			}
		}
		r := route{stats.Name, g.Name}
		series, _ := o.groups.find(r)
		if g.Lost < o.losses[r] { // the group has been made again
			delete(o.losses, r)
		}
		series.lost += g.Lost - o.losses[r]
		o.losses[r], seen[series] = g.Lost, true

		attrs := series.attrs
		to.ObserveInt64(o.lag, int64(g.Lag), attrs)
		to.ObserveInt64(o.deadLetters, int64(g.DeadLetters), attrs)
		to.ObserveInt64(o.members, int64(len(g.Members)), attrs)
		to.ObserveInt64(o.blocked, blocked, attrs)
	}
}
