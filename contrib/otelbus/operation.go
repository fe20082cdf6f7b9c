package otelbus

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

// The convention's buckets start at 5 ms, and would put nearly every publish in the first.
var buckets = metric.WithExplicitBucketBoundaries(
	1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4,
	1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

// An operation is one kind of work on events: publishing, appending or processing.
type operation struct {
	*telemetry
	name        string
	consumerKey attribute.Key // empty for sending
	identity    []attribute.KeyValue
	count       metric.Int64Counter
	duration    metric.Float64Histogram
	series      *routes[*series]
}

// A series is what all calls of an operation on one route have in common, made once.
type series struct {
	route    route // as metrics name it
	spanName string
	start    trace.SpanStartOption
	attrs    []attribute.KeyValue
	add      []metric.AddOption
	record   []metric.RecordOption
}

func (t *telemetry) sending(name string) *operation {
	return t.complete(&operation{
		name:     name,
		count:    checked(messagingconv.NewClientSentMessages(t.meter)).Inst(),
		duration: checked(messagingconv.NewClientOperationDuration(t.meter, buckets)).Inst(),
	}, semconv.MessagingOperationTypeSend)
}

func (t *telemetry) processing(consumerKey attribute.Key) *operation {
	return t.complete(&operation{
		name:        "process",
		consumerKey: consumerKey,
		count:       checked(messagingconv.NewClientConsumedMessages(t.meter)).Inst(),
		duration:    checked(messagingconv.NewProcessDuration(t.meter, buckets)).Inst(),
	}, semconv.MessagingOperationTypeProcess)
}

func (t *telemetry) complete(op *operation, operationType attribute.KeyValue) *operation {
	op.telemetry = t
	op.identity = t.with(semconv.MessagingSystemNameKey.String("eventbus"), semconv.MessagingOperationName(op.name), operationType)
	op.series = newRoutes(t, op.newSeries)
	return op
}

func (op *operation) describe(r route) []attribute.KeyValue {
	attrs := append(slices.Clip(op.identity), semconv.MessagingDestinationName(text(r.destination)))
	if op.consumerKey != "" {
		attrs = append(attrs, op.consumerKey.String(text(r.consumer)))
	}
	return attrs
}

func (op *operation) newSeries(r route) *series {
	s := &series{route: r, spanName: op.name, attrs: op.describe(r)}
	if r.destination != other {
		s.spanName += " " + r.destination
	}
	set := metric.WithAttributes(s.attrs...)
	s.start, s.add, s.record = trace.WithAttributes(s.attrs...), []metric.AddOption{set}, []metric.RecordOption{set}
	return s
}

// A call is an operation under way.
type call struct {
	op     *operation
	series *series
	ctx    context.Context // holds span
	span   trace.Span
	began  time.Time
}

// begin starts a span under the one in ctx, with a link to each valid one of related.
func (op *operation) begin(ctx context.Context, r route, kind trace.SpanKind, related ...trace.SpanContext) call {
	s := op.series.get(ctx, r)
	opts := append(make([]trace.SpanStartOption, 0, 2+len(related)), s.start, trace.WithSpanKind(kind))
	if s.route != r {
		opts[0] = trace.WithAttributes(op.describe(r)...)
	}
	for _, sc := range related {
		if sc.IsValid() {
			opts = append(opts, trace.WithLinks(trace.Link{SpanContext: sc}))
		}
	}
	ctx, span := op.tracer.Start(ctx, s.spanName, opts...)
	return call{op, s, ctx, span, time.Now()}
}

// end measures the call and ends its span.
func (c call) end(err error) {
	seconds := time.Since(c.began).Seconds()
	add, record := c.series.add, c.series.record
	if err != nil {
		errorType := semconv.ErrorTypeKey.String(c.op.errorTypes.word(classify(err)))
		failed := metric.WithAttributes(append(slices.Clip(c.series.attrs), errorType)...)
		record = []metric.RecordOption{failed}
		if c.op.consumerKey == "" { // a message whose handler fails was consumed all the same
			add = []metric.AddOption{failed}
		}
		if c.span.IsRecording() {
			c.span.SetAttributes(errorType)
			c.span.SetStatus(codes.Error, text(err.Error()))
		}
	}
	c.op.count.Add(c.ctx, 1, add...)
	c.op.duration.Record(c.ctx, seconds, record...)
	c.span.End()
}

var errorTypes = []struct {
	err  error
	name string
}{
	{eventbus.ErrClosed, "closed"},
	{eventbus.ErrInvalid, "invalid"},
	{eventbus.ErrDepthExceeded, "depth_exceeded"},
	{eventbus.ErrWouldDeadlock, "would_deadlock"},
	{stream.ErrClosed, "closed"},
	{stream.ErrFull, "full"},
	{stream.ErrTooLarge, "too_large"},
	{stream.ErrNotFound, "not_found"},
	{context.Canceled, "canceled"},
	{context.DeadlineExceeded, "timeout"},
}

// classify returns the error.type of err.
func classify(err error) string {
	if _, ok := errors.AsType[*eventbus.PanicError](err); ok {
		return "panic"
	}
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return known.name
		}
	}
	return semconv.ErrorType(err).Value.AsString()
}
