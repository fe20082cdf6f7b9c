package otelbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/eventbus/eventbus/stream"
)

// Engine returns the option that makes a stream engine report to OpenTelemetry.
//
// Each message that is appended has a span, whose context is stored in its headers unless they hold
// one already. Each attempt of Consume or Redrive has a child of the span in the headers, in whichever
// process it runs. Lag and dead letters are read when metrics are collected, until the engine closes.
func Engine(opts ...Option) stream.Option {
	opts = slices.Clone(opts)
	return func(e *stream.Engine) {
		t := newTelemetry(opts)
		hooks := engineHooks{t, t.sending("append"), t.processing(semconv.MessagingConsumerGroupNameKey)}
		stream.WithHooks(stream.Hooks{Start: t.observeEngine, Append: hooks.append, Handle: hooks.handle})(e)
	}
}

type engineHooks struct {
	*telemetry
	appending, processing *operation
}

// format looks at the global propagator each time, as a program may set it after it opens an engine.
func (h engineHooks) format() propagation.TextMapPropagator {
	if h.propagator != nil {
		return h.propagator
	}
	if global := otel.GetTextMapPropagator(); len(global.Fields()) > 0 {
		return global
	}
	return propagation.TraceContext{}
}

// extract returns ctx with the span and baggage that the headers hold, and that span. If they hold
// none, it is not valid, and the context keeps its own.
func extract(ctx context.Context, format propagation.TextMapPropagator, headers map[string]string) (context.Context, trace.SpanContext) {
	own := trace.SpanFromContext(ctx)
	ctx = format.Extract(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), propagation.MapCarrier(headers))
	origin := trace.SpanContextFromContext(ctx)
	if !origin.IsValid() {
		ctx = trace.ContextWithSpan(ctx, own)
	}
	return ctx, origin
}

func (h engineHooks) append(ctx context.Context, e stream.Envelope) func(stream.Receipt, error) {
	format := h.format()
	carried, origin := extract(ctx, format, e.Headers)
	var c call
	if origin.IsValid() {
		// The message was made elsewhere, and this span only passes it on.
		if !trace.SpanContextFromContext(ctx).IsValid() {
			ctx = carried
		}
		c = h.appending.begin(ctx, route{destination: e.Stream}, trace.SpanKindClient, origin)
	} else {
		c = h.appending.begin(ctx, route{destination: e.Stream}, trace.SpanKindProducer)
		format.Inject(c.ctx, propagation.MapCarrier(e.Headers))
	}
	return func(r stream.Receipt, err error) {
		if err == nil && c.span.IsRecording() {
			describeMessage(c.span, e.ID, r.Position)
			c.span.SetAttributes(duplicateKey.Bool(r.Duplicate))
		}
		c.end(err)
	}
}

func (h engineHooks) handle(ctx context.Context, d stream.Delivery) (context.Context, func(error)) {
	carried, origin := extract(ctx, h.format(), d.Headers)
	var ambient trace.SpanContext
	if origin.IsValid() {
		ambient = trace.SpanContextFromContext(ctx)
	}
	c := h.processing.begin(carried, route{d.Stream, d.Group}, trace.SpanKindConsumer, origin, ambient)
	if c.span.IsRecording() {
		describeMessage(c.span, d.ID, d.Position)
		c.span.SetAttributes(attemptKey.Int(d.Attempt))
	}
	return c.ctx, c.end
}

func describeMessage(span trace.Span, id string, p stream.Position) {
	span.SetAttributes(semconv.MessagingDestinationPartitionID(strconv.Itoa(p.Partition)), offsetKey.Int64(int64(p.Offset)))
	if id != "" {
		span.SetAttributes(semconv.MessagingMessageID(text(id)))
	}
}

// The longest that a collection waits for an engine. A Prometheus scrape gives up after ten seconds.
const engineTimeout = 5 * time.Second

// An engineObserver reads the stats of an engine's streams into metrics. What is observed twice with
// the same attributes is added up, which is how the names that there is no room for come together.
type engineObserver struct {
	engine          *stream.Engine
	streams, groups *routes[metric.ObserveOption]

	retained, lag, lost, deadLetters, members, blocked metric.Int64Observable
}

func (t *telemetry) observeEngine(e *stream.Engine) (stop func()) {
	o := &engineObserver{
		engine: e,
		streams: newRoutes(t, func(r route) metric.ObserveOption {
			return metric.WithAttributes(t.with(semconv.MessagingDestinationName(r.destination))...)
		}),
		groups: newRoutes(t, func(r route) metric.ObserveOption {
			return metric.WithAttributes(t.with(
				semconv.MessagingDestinationName(r.destination), semconv.MessagingConsumerGroupName(r.consumer))...)
		}),
		retained:    t.level("eventbus.stream.retained", "{message}", "Events that the stream holds."),
		lag:         t.level("eventbus.group.lag", "{message}", "Events that the group has yet to handle."),
		lost:        t.total("eventbus.group.lost", "Events that were removed before the group read them."),
		deadLetters: t.level("eventbus.group.dead_letters", "{message}", "Dead letters that the group holds."),
		members:     t.level("eventbus.group.members", "{member}", "Members of the group."),
		blocked:     t.level("eventbus.group.blocked", "{partition}", "Partitions that wait for room for a dead letter."),
	}
	return t.observe(o.collect, o.retained, o.lag, o.lost, o.deadLetters, o.members, o.blocked)
}

// collect reports what it can. It returns no error, since then a periodic reader would export nothing
// at all, just when the engine is in trouble.
func (o *engineObserver) collect(ctx context.Context, to metric.Observer) error {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	names, problem := o.engine.Streams(ctx)
	for _, name := range names {
		if stats, err := o.engine.Stats(ctx, name); err == nil {
			o.report(to, stats)
		} else if !errors.Is(err, stream.ErrNotFound) { // which only means that it was deleted meanwhile
			problem = cmp.Or(problem, err)
		}
	}
	if problem != nil {
		otel.Handle(fmt.Errorf("otelbus: some streams are missing from the metrics: %w", problem))
	}
	return nil
}

func (o *engineObserver) report(to metric.Observer, stats stream.Stats) {
	var retained uint64
	for _, b := range stats.Bounds {
		retained += b.Next - b.First
	}
	to.ObserveInt64(o.retained, int64(retained), o.streams.get(route{destination: stats.Name}))
	for _, g := range stats.Groups {
		var blocked int64
		for _, p := range g.Positions {
			if p.Blocked {
				blocked++
			}
		}
		attrs := o.groups.get(route{stats.Name, g.Name})
		to.ObserveInt64(o.lag, int64(g.Lag), attrs)
		to.ObserveInt64(o.lost, int64(g.Lost), attrs)
		to.ObserveInt64(o.deadLetters, int64(g.DeadLetters), attrs)
		to.ObserveInt64(o.members, int64(len(g.Members)), attrs)
		to.ObserveInt64(o.blocked, blocked, attrs)
	}
}
