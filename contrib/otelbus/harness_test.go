package otelbus_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/otelbus"
	"github.com/eventbus/eventbus/stream"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

const (
	destination  = "messaging.destination.name"
	subscription = "messaging.destination.subscription.name"
	group        = "messaging.consumer.group.name"
)

// An sdk is the real SDK, with its own limit on cardinality turned off so that it hides nothing.
type sdk struct {
	testing.TB
	spans  *tracetest.SpanRecorder
	tracer trace.Tracer
	reader *sdkmetric.ManualReader
	opts   []otelbus.Option
}

func newSDK(tb testing.TB, opts ...otelbus.Option) *sdk {
	s := &sdk{TB: tb, spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(s.spans))
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(s.reader), sdkmetric.WithCardinalityLimit(0))
	s.tracer = tracers.Tracer("test")
	s.opts = append([]otelbus.Option{otelbus.WithTracerProvider(tracers), otelbus.WithMeterProvider(meters)}, opts...)
	return s
}

func (s *sdk) bus() *eventbus.Bus {
	bus := eventbus.New(otelbus.Bus(s.opts...))
	s.Cleanup(func() { bus.Close() })
	return bus
}

func (s *sdk) engine() *stream.Engine {
	engine := stream.Memory(otelbus.Engine(s.opts...))
	s.Cleanup(func() { engine.Close() })
	return engine
}

// span returns the one ended span of that name.
func (s *sdk) span(name string) sdktrace.ReadOnlySpan {
	s.Helper()
	found := s.spansNamed(name)
	require.Len(s, found, 1, "spans named %q", name)
	return found[0]
}

func (s *sdk) spansNamed(name string) (found []sdktrace.ReadOnlySpan) {
	for _, span := range s.spans.Ended() {
		if span.Name() == name {
			found = append(found, span)
		}
	}
	return found
}

type metrics map[string]metricdata.Metrics

func (s *sdk) collect() metrics {
	var collected metricdata.ResourceMetrics
	require.NoError(s, s.reader.Collect(context.Background(), &collected))
	byName := metrics{}
	for _, scope := range collected.ScopeMetrics {
		require.Equal(s, "https://opentelemetry.io/schemas/1.45.0", scope.Scope.SchemaURL)
		for _, m := range scope.Metrics {
			byName[m.Name] = m
		}
	}
	return byName
}

// each yields the value of each series of a sum, or the count of each series of a histogram.
func (ms metrics) each(name string, yield func(attribute.Set, int64)) {
	switch data := ms[name].Data.(type) {
	case metricdata.Sum[int64]:
		for _, p := range data.DataPoints {
			yield(p.Attributes, p.Value)
		}
	case metricdata.Histogram[float64]:
		for _, p := range data.DataPoints {
			yield(p.Attributes, int64(p.Count))
		}
	}
}

// by adds up the series of a metric by the value of one attribute.
func (ms metrics) by(name string, key attribute.Key) map[string]int64 {
	sums := map[string]int64{}
	ms.each(name, func(attrs attribute.Set, n int64) {
		value, _ := attrs.Value(key)
		sums[value.AsString()] += n
	})
	return sums
}

func (ms metrics) total(name string) int64 { return ms.by(name, "")[""] }

func (ms metrics) series(name string) (n int) {
	ms.each(name, func(attribute.Set, int64) { n++ })
	return n
}

func attributesOf(span sdktrace.ReadOnlySpan) map[string]any {
	attrs := map[string]any{}
	for _, kv := range span.Attributes() {
		attrs[string(kv.Key)] = kv.Value.AsInterface()
	}
	return attrs
}

func linksOf(span sdktrace.ReadOnlySpan) (ids []trace.SpanID) {
	for _, link := range span.Links() {
		ids = append(ids, link.SpanContext.SpanID())
	}
	return ids
}

func requireChild(t *testing.T, parent, child sdktrace.ReadOnlySpan) {
	t.Helper()
	require.Equal(t, parent.SpanContext().TraceID(), child.SpanContext().TraceID())
	require.Equal(t, parent.SpanContext().SpanID(), child.Parent().SpanID(), "%q under %q", child.Name(), parent.Name())
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func accept[T any](context.Context, T) error { return nil }

// asJSON makes the memory engine store bytes, as the durable ones do.
type asJSON struct{}

func (asJSON) Marshal(v int) ([]byte, error) { return json.Marshal(v) }

func (asJSON) Unmarshal(data []byte) (v int, err error) {
	err = json.Unmarshal(data, &v)
	return v, err
}
