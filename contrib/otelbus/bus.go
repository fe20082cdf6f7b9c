package otelbus

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"weak"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/eventbus/eventbus"
)

// Bus returns the option that makes a bus report to OpenTelemetry.
//
// A publish has a span, and each call of a handler has a child of that span, however long the event
// was queued. Depths and drops are read when metrics are collected, until the bus is garbage.
func Bus(opts ...Option) eventbus.Option {
	opts = slices.Clone(opts)
	return func(b *eventbus.Bus) {
		t := newTelemetry(opts)
		hooks := busHooks{t.sending("publish"), t.processing(semconv.MessagingDestinationSubscriptionNameKey)}
		eventbus.WithHooks(eventbus.Hooks{Publish: hooks.publish, Handle: hooks.handle})(b)
		runtime.AddCleanup(b, func(stop func()) { go stop() }, observeBus(t, weak.Make(b)))
	}
}

type busHooks struct{ publishing, processing *operation }

func (h busHooks) publish(ctx context.Context, topic string) (context.Context, func(eventbus.Report, error)) {
	c := h.publishing.begin(ctx, route{destination: topic}, trace.SpanKindProducer)
	return c.ctx, func(r eventbus.Report, err error) {
		if err == nil && c.span.IsRecording() {
			c.span.SetAttributes(sequenceKey.Int64(int64(r.Sequence)),
				succeededKey.Int(r.Succeeded), failedKey.Int(r.Failed), queuedKey.Int(r.Queued), droppedKey.Int(r.Dropped))
		}
		c.end(err)
	}
}

func (h busHooks) handle(ctx context.Context, d eventbus.Delivery) (context.Context, func(error)) {
	c := h.processing.begin(ctx, route{d.Topic, d.Name}, trace.SpanKindConsumer, trace.SpanContextFromContext(ctx))
	if c.span.IsRecording() {
		c.span.SetAttributes(sequenceKey.Int64(int64(d.Sequence)), idKey.Int64(int64(d.Subscription)), modeKey.String(d.Mode.String()))
	}
	return c.ctx, c.end
}

// A busObserver reads the stats of a bus into metrics. It does not keep the bus alive, since a bus
// that is no longer needed may simply be dropped.
type busObserver struct {
	*telemetry
	bus weak.Pointer[eventbus.Bus]

	// Of the bus.
	subscriptions, failed, dropped, expired, discarded, superseded metric.Int64Observable
	// By subscription name.
	depth, capacity, waiting, queueDropped, queueExpired, queueSuperseded metric.Int64Observable

	mu     sync.Mutex // readers may collect at the same time
	queues map[string]*queueTotals
	skips  map[eventbus.SubscriptionID]skipped // at the last collection, of those that had any
}

// skipped counts the events of a queue that never reached its handler.
type skipped struct{ dropped, expired, superseded uint64 }

// queueTotals add up the queues of one name. Counts are added as they grow, so that they do not fall
// when a subscription ends.
type queueTotals struct {
	attrs                    metric.ObserveOption
	depth, capacity, waiting int64
	skipped
}

func observeBus(t *telemetry, bus weak.Pointer[eventbus.Bus]) (stop func()) {
	o := &busObserver{
		telemetry: t, bus: bus, queues: map[string]*queueTotals{},

		subscriptions:   t.level("eventbus.subscriptions", "{subscription}", "Subscriptions that have not ended."),
		failed:          t.total("eventbus.events.failed", "Events that a handler, predicate or key function failed."),
		dropped:         t.total("eventbus.events.dropped", "Events that a full queue or a shutdown dropped."),
		expired:         t.total("eventbus.events.expired", "Events that waited in a queue for too long."),
		discarded:       t.total("eventbus.events.discarded", "Events that were still queued at an unsubscribe."),
		superseded:      t.total("eventbus.events.superseded", "Events that a newer one replaced in a coalescing queue."),
		depth:           t.level("eventbus.queue.depth", "{message}", "Events that are queued."),
		capacity:        t.level("eventbus.queue.capacity", "{message}", "Events that may be queued."),
		waiting:         t.level("eventbus.queue.waiting", "{publisher}", "Publishers that wait for room."),
		queueDropped:    t.total("eventbus.queue.dropped", "Events that were dropped, by subscription name."),
		queueExpired:    t.total("eventbus.queue.expired", "Events that expired, by subscription name."),
		queueSuperseded: t.total("eventbus.queue.superseded", "Events that were superseded, by subscription name."),
	}
	return t.observe(o.collect,
		o.subscriptions, o.failed, o.dropped, o.expired, o.discarded, o.superseded,
		o.depth, o.capacity, o.waiting, o.queueDropped, o.queueExpired, o.queueSuperseded)
}

func (o *busObserver) collect(_ context.Context, to metric.Observer) error {
	bus := o.bus.Value()
	if bus == nil {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tallyLocked(bus)
	for _, q := range o.queues {
		to.ObserveInt64(o.depth, q.depth, q.attrs)
		to.ObserveInt64(o.capacity, q.capacity, q.attrs)
		to.ObserveInt64(o.waiting, q.waiting, q.attrs)
		to.ObserveInt64(o.queueDropped, int64(q.dropped), q.attrs)
		to.ObserveInt64(o.queueExpired, int64(q.expired), q.attrs)
		to.ObserveInt64(o.queueSuperseded, int64(q.superseded), q.attrs)
	}
	stats, attrs := bus.Stats(), metric.WithAttributes(o.attributes...)
	to.ObserveInt64(o.subscriptions, int64(stats.Subscriptions), attrs)
	to.ObserveInt64(o.failed, int64(stats.Failed), attrs)
	to.ObserveInt64(o.dropped, int64(stats.Dropped), attrs)
	to.ObserveInt64(o.expired, int64(stats.Expired), attrs)
	to.ObserveInt64(o.discarded, int64(stats.Discarded), attrs)
	to.ObserveInt64(o.superseded, int64(stats.Superseded), attrs)
	return nil
}

func (o *busObserver) tallyLocked(bus *eventbus.Bus) {
	for _, q := range o.queues {
		q.depth, q.capacity, q.waiting = 0, 0, 0
	}
	skips := make(map[eventbus.SubscriptionID]skipped, len(o.skips))
	for s := range bus.Subscriptions() {
		// A queue that has never had an event would use up a name that a busy one may need.
		if s.Mode == eventbus.ModeSync || s.Depth == 0 && s.Counts == (eventbus.Counts{}) {
			continue
		}
		q := o.totalsLocked(o.consumers.word(s.Name))
		q.depth += int64(s.Depth)
		q.capacity += int64(s.Capacity)
		q.waiting += int64(s.Waiting)
		if now := (skipped{s.Dropped, s.Expired, s.Superseded}); now != (skipped{}) {
			before := o.skips[s.ID]
			q.dropped += now.dropped - before.dropped
			q.expired += now.expired - before.expired
			q.superseded += now.superseded - before.superseded
			skips[s.ID] = now
		}
	}
	o.skips = skips
}

func (o *busObserver) totalsLocked(name string) *queueTotals {
	q := o.queues[name]
	if q == nil {
		q = &queueTotals{attrs: metric.WithAttributes(o.with(semconv.MessagingDestinationSubscriptionName(name))...)}
		o.queues[name] = q
	}
	return q
}
