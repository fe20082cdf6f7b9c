// Package otelbus reports a bus and a stream engine to OpenTelemetry. Each takes one option:
//
//	bus := eventbus.New(otelbus.Bus())
//	engine := stream.Memory(otelbus.Engine())
//
// Every publish, append and call of a handler then has a span, and a trace follows its event through
// queues and streams. No payload, key or header is recorded.
//
// # Conventions
//
// Spans, and the metrics whose names begin with "messaging.", follow version 1.45.0 of the semantic
// conventions for messaging. Queue depth, drops, lag and dead letters have no convention, and their
// names begin with "eventbus.". The page docs/observability.md lists them all.
//
// # Cardinality
//
// Metrics tell subscriptions apart by name, never by id, and know only so many names: see [WithMaxNames].
package otelbus

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
)

const scopeName = "github.com/eventbus/eventbus/contrib/otelbus"

// The attributes that have no convention.
const (
	sequenceKey  = attribute.Key("eventbus.sequence")
	succeededKey = attribute.Key("eventbus.report.succeeded")
	failedKey    = attribute.Key("eventbus.report.failed")
	queuedKey    = attribute.Key("eventbus.report.queued")
	droppedKey   = attribute.Key("eventbus.report.dropped")
	modeKey      = attribute.Key("eventbus.subscription.mode")
	idKey        = attribute.Key("eventbus.subscription.id")
	offsetKey    = attribute.Key("eventbus.offset")
	duplicateKey = attribute.Key("eventbus.duplicate")
	attemptKey   = attribute.Key("eventbus.attempt")
)

// An Option configures [Bus] or [Engine]. One that is nil, or is given nil, changes nothing.
type Option func(*config)

type config struct {
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
	attributes []attribute.KeyValue
	maxNames   int
}

// WithTracerProvider sets where spans go. The default is the global provider.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(c *config) {
		if p != nil {
			c.tracers = p
		}
	}
}

// WithMeterProvider sets where metrics go. The default is the global provider.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(c *config) {
		if p != nil {
			c.meters = p
		}
	}
}

// WithPropagator sets how a trace is written into the headers of a stream's messages. The default is
// the global propagator, or W3C Trace Context while that has no fields. A bus needs none.
func WithPropagator(p propagation.TextMapPropagator) Option {
	return func(c *config) {
		if p != nil {
			c.propagator = p
		}
	}
}

// WithAttributes adds attributes to every span and measurement. Use it to tell apart two buses or two
// engines that report to one provider.
func WithAttributes(attrs ...attribute.KeyValue) Option {
	attrs = slices.Clone(attrs)
	return func(c *config) { c.attributes = append(c.attributes, attrs...) }
}

// WithMaxNames sets how many names of topics or streams appear in metrics, and how many of
// subscriptions or groups. The default is 200, and less than 0 counts as 0.
//
// The first to be used keep their names, and the rest are counted together as "_OTHER". So are the
// pairs of one of each, after four times as many. The attributes of a span always have the real names.
// A stream or group that is deleted gives its name back.
func WithMaxNames(n int) Option {
	return func(c *config) { c.maxNames = min(max(n, 0), 1<<28) }
}

// A telemetry is what one bus or engine reports through.
type telemetry struct {
	config
	tracer trace.Tracer
	meter  metric.Meter

	destinations, consumers, errorTypes *vocabulary

	// These are set up before the first event.
	retainRoutes []func(keep func(route) bool) (freed bool) // one for each table of routes
	reclaim      func(context.Context) (freed bool)         // takes back unused names; nil on a bus
}

const (
	defaultMaxNames = 200
	maxErrorTypes   = 32
)

func newTelemetry(opts []Option) *telemetry {
	c := config{tracers: otel.GetTracerProvider(), meters: otel.GetMeterProvider(), maxNames: defaultMaxNames}
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	return &telemetry{
		config:       c,
		tracer:       c.tracers.Tracer(scopeName, trace.WithSchemaURL(semconv.SchemaURL)),
		meter:        c.meters.Meter(scopeName, metric.WithSchemaURL(semconv.SchemaURL)),
		destinations: newVocabulary(c.maxNames),
		consumers:    newVocabulary(c.maxNames),
		errorTypes:   newVocabulary(maxErrorTypes),
	}
}

// with returns attrs after those of [WithAttributes].
func (t *telemetry) with(attrs ...attribute.KeyValue) []attribute.KeyValue {
	return slices.Concat(t.attributes, attrs)
}

// level makes an instrument for an amount that rises and falls.
func (t *telemetry) level(name, unit, description string) metric.Int64Observable {
	return checked(t.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

// total makes an instrument for a number of events that only rises.
func (t *telemetry) total(name, description string) metric.Int64Observable {
	return checked(t.meter.Int64ObservableCounter(name, metric.WithUnit("{message}"), metric.WithDescription(description)))
}

// observe has the callback run at each collection, until stop is called.
func (t *telemetry) observe(callback metric.Callback, instruments ...metric.Observable) (stop func()) {
	registration := checked(t.meter.RegisterCallback(callback, instruments...))
	return func() {
		if registration == nil {
			return
		}
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}
}

// checked hands an error to OpenTelemetry's own handler, since an option has nobody to return it to.
func checked[T any](v T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return v
}
