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

	subscriptions, failed, dropped, expired, discarded metric.Int64Observable // of the bus
	depth, capacity, queueDropped, queueExpired        metric.Int64Observable // by subscription name

	mu     sync.Mutex // readers may collect at the same time
	queues map[string]*queueTotals
	losses map[eventbus.SubscriptionID]loss // at the last collection, of those that had any
}

type loss struct{ dropped, expired uint64 }

// queueTotals add up the queues of one name. Losses are added as they grow, so that they do not fall
// when a subscription ends.
type queueTotals struct {
	attrs           metric.ObserveOption
	depth, capacity int64
	loss
}

func observeBus(t *telemetry, bus weak.Pointer[eventbus.Bus]) (stop func()) {
	o := &busObserver{
		telemetry: t, bus: bus, queues: map[string]*queueTotals{},

		subscriptions: t.level("eventbus.subscriptions", "{subscription}", "Subscriptions that have not ended."),
		failed:        t.total("eventbus.events.failed", "Events that a handler, predicate or key function failed."),
		dropped:       t.total("eventbus.events.dropped", "Events that a full queue or a shutdown dropped."),
		expired:       t.total("eventbus.events.expired", "Events that waited in a queue for too long."),
		discarded:     t.total("eventbus.events.discarded", "Events that were still queued at an unsubscribe."),
		depth:         t.level("eventbus.queue.depth", "{message}", "Events that are queued."),
		capacity:      t.level("eventbus.queue.capacity", "{message}", "Events that may be queued."),
		queueDropped:  t.total("eventbus.queue.dropped", "Events that were dropped, by subscription name."),
		queueExpired:  t.total("eventbus.queue.expired", "Events that expired, by subscription name."),
	}
	return t.observe(o.collect,
		o.subscriptions, o.failed, o.dropped, o.expired, o.discarded, o.depth, o.capacity, o.queueDropped, o.queueExpired)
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
		to.ObserveInt64(o.queueDropped, int64(q.dropped), q.attrs)
		to.ObserveInt64(o.queueExpired, int64(q.expired), q.attrs)
	}
	stats, attrs := bus.Stats(), metric.WithAttributes(o.attributes...)
	to.ObserveInt64(o.subscriptions, int64(stats.Subscriptions), attrs)
	to.ObserveInt64(o.failed, int64(stats.Failed), attrs)
	to.ObserveInt64(o.dropped, int64(stats.Dropped), attrs)
	to.ObserveInt64(o.expired, int64(stats.Expired), attrs)
	to.ObserveInt64(o.discarded, int64(stats.Discarded), attrs)
	return nil
}

func (o *busObserver) tallyLocked(bus *eventbus.Bus) {
	for _, q := range o.queues {
		q.depth, q.capacity = 0, 0
	}
	losses := make(map[eventbus.SubscriptionID]loss, len(o.losses))
	for s := range bus.Subscriptions() {
		// A queue that has never had an event would use up a name that a busy one may need.
		if s.Mode == eventbus.ModeSync || s.Depth == 0 && s.Counts == (eventbus.Counts{}) {
			continue
		}
		q := o.totalsLocked(o.consumers.word(s.Name))
		q.depth += int64(s.Depth)
		q.capacity += int64(s.Capacity)
		if now := (loss{s.Dropped, s.Expired}); now != (loss{}) {
			before := o.losses[s.ID]
			q.dropped += now.dropped - before.dropped
			q.expired += now.expired - before.expired
			losses[s.ID] = now
		}
	}
	o.losses = losses
}

func (o *busObserver) totalsLocked(name string) *queueTotals {
	q := o.queues[name]
	if q == nil {
		q = &queueTotals{attrs: metric.WithAttributes(o.with(semconv.MessagingDestinationSubscriptionName(name))...)}
		o.queues[name] = q
	}
	return q
}
