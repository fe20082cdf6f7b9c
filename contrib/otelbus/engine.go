package otelbus

import (
	"context"
	"slices"
	"strconv"

	"go.opentelemetry.io/otel"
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
