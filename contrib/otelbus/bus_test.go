package otelbus_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/otelbus"
)

func TestATraceReachesAHandlerInEveryMode(t *testing.T) {
	for mode, queue := range map[string][]eventbus.SubscribeOption{
		"sync": nil, "async": {eventbus.Async(1)}, "buffered": {eventbus.Buffered(1)},
	} {
		t.Run(mode, func(t *testing.T) {
			s := newSDK(t)
			bus := s.bus()
			orders := must(eventbus.NewTopic[int](bus, "orders"))
			sub := must(orders.Subscribe(func(ctx context.Context, _ int) error {
				_, span := s.tracer.Start(ctx, "work")
				span.End()
				return nil
			}, append(queue, eventbus.Named("bill"))...))

			ctx, request := s.tracer.Start(t.Context(), "request")
			report := must(orders.Publish(ctx, 1))
			request.End()
			if mode == "buffered" {
				ctx, drainer := s.tracer.Start(t.Context(), "drainer")
				must(bus.Drain(ctx, sub.ID(), 1))
				drainer.End()
			}
			require.NoError(t, bus.Flush(t.Context()))

			publish, process := s.span("publish orders"), s.span("process orders")
			requireChild(t, s.span("request"), publish)
			requireChild(t, publish, process)
			requireChild(t, process, s.span("work"))
			require.Equal(t, []trace.SpanID{publish.SpanContext().SpanID()}, linksOf(process))
			require.Equal(t, trace.SpanKindProducer, publish.SpanKind())
			require.Equal(t, trace.SpanKindConsumer, process.SpanKind())
			require.Equal(t, map[string]any{
				"messaging.system.name": "eventbus", "messaging.operation.name": "publish", "messaging.operation.type": "send",
				destination: "orders", "eventbus.sequence": int64(1),
				"eventbus.report.succeeded": int64(report.Succeeded), "eventbus.report.queued": int64(report.Queued),
				"eventbus.report.failed": int64(0), "eventbus.report.dropped": int64(0),
			}, attributesOf(publish))
			require.Equal(t, map[string]any{
				"messaging.system.name": "eventbus", "messaging.operation.name": "process", "messaging.operation.type": "process",
				destination: "orders", subscription: "bill", "eventbus.sequence": int64(1),
				"eventbus.subscription.id": int64(sub.ID()), "eventbus.subscription.mode": mode,
			}, attributesOf(process))
		})
	}
}

func TestFailuresAreClassified(t *testing.T) {
	s := newSDK(t)
	bus := s.bus()
	jobs := must(eventbus.NewTopic[func() error](bus, "jobs"))
	must(jobs.Subscribe(func(_ context.Context, job func() error) error { return job() }))
	must(jobs.Publish(t.Context(), func() error { return fmt.Errorf("reading: %w", &fs.PathError{Err: fs.ErrNotExist}) }))
	must(jobs.Publish(t.Context(), func() error { return context.DeadlineExceeded }))
	must(jobs.Publish(t.Context(), func() error { panic("boom") }))
	must(jobs.Publish(t.Context(), func() error { return nil }))
	bus.Close()
	_, err := jobs.Publish(t.Context(), func() error { return nil })
	require.ErrorIs(t, err, eventbus.ErrClosed)

	m := s.collect()
	require.Equal(t, map[string]int64{"*fs.PathError": 1, "timeout": 1, "panic": 1, "": 1}, m.by("messaging.process.duration", "error.type"))
	require.Equal(t, map[string]int64{"": 4}, m.by("messaging.client.consumed.messages", "error.type"))
	require.Equal(t, map[string]int64{"": 4, "closed": 1}, m.by("messaging.client.sent.messages", "error.type"))
	require.Equal(t, map[string]int64{"": 4, "closed": 1}, m.by("messaging.client.operation.duration", "error.type"))
	require.EqualValues(t, 3, m.total("eventbus.events.failed"))

	panicked := s.spansNamed("process jobs")[2]
	require.Equal(t, codes.Error, panicked.Status().Code)
	require.Equal(t, "panic: boom", panicked.Status().Description)
	require.Equal(t, "panic", attributesOf(panicked)["error.type"])
	publishes := s.spansNamed("publish jobs")
	require.Equal(t, codes.Unset, publishes[2].Status().Code, "a handler's failure is not the publish's")
	require.Equal(t, codes.Error, publishes[4].Status().Code)
}

func TestBucketsTellMicrosecondsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		naps := must(eventbus.NewTopic[time.Duration](s.bus(), "naps"))
		must(naps.Subscribe(func(_ context.Context, d time.Duration) error {
			time.Sleep(d)
			return nil
		}))
		for _, d := range []time.Duration{500, 2_000, 8_000, 30_000, time.Millisecond, time.Second} {
			must(naps.Publish(t.Context(), d))
		}
		for _, name := range []string{"messaging.process.duration", "messaging.client.operation.duration"} {
			m := s.collect()[name]
			require.Equal(t, "s", m.Unit)
			point := m.Data.(metricdata.Histogram[float64]).DataPoints[0]
			require.InDelta(t, 1.0010405, point.Sum, 1e-9)
			for _, n := range point.BucketCounts {
				require.LessOrEqual(t, n, uint64(1), "%s: %v", name, point.BucketCounts)
			}
		}
	})
}

func TestQueuesAreReportedByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		bus := s.bus()
		ticks := must(eventbus.NewTopic[int](bus, "ticks"))
		first := must(ticks.Subscribe(accept, eventbus.Buffered(2), eventbus.Named("screen")))
		must(ticks.Subscribe(accept, eventbus.Buffered(3), eventbus.Named("screen")))
		stale := must(ticks.Subscribe(accept, eventbus.Buffered(9), eventbus.MaxAge(time.Second), eventbus.Named("stale")))
		for i := range 5 {
			must(ticks.Publish(t.Context(), i))
		}
		time.Sleep(time.Minute)
		must(bus.Drain(t.Context(), stale.ID(), 4))

		m := s.collect()
		require.Equal(t, map[string]int64{"screen": 5, "stale": 1}, m.by("eventbus.queue.depth", subscription))
		require.Equal(t, map[string]int64{"screen": 5, "stale": 9}, m.by("eventbus.queue.capacity", subscription))
		require.Equal(t, map[string]int64{"screen": 5, "stale": 0}, m.by("eventbus.queue.dropped", subscription))
		require.Equal(t, map[string]int64{"screen": 0, "stale": 4}, m.by("eventbus.queue.expired", subscription))
		require.EqualValues(t, 3, m.total("eventbus.subscriptions"))
		require.EqualValues(t, 4, m.total("eventbus.events.expired"))

		first.Unsubscribe()
		must(ticks.Publish(t.Context(), 5))
		m = s.collect()
		require.EqualValues(t, 3, m.by("eventbus.queue.depth", subscription)["screen"])
		require.EqualValues(t, 6, m.by("eventbus.queue.dropped", subscription)["screen"], "a counter must not fall")
		require.EqualValues(t, 6, m.total("eventbus.events.dropped"))
		require.EqualValues(t, 2, m.total("eventbus.events.discarded"))
	})
}

func TestSupersededEventsAndWaitingPublishersAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		bus := s.bus()
		ticks := must(eventbus.NewTopic[int](bus, "ticks"))
		screen := must(ticks.Subscribe(accept, eventbus.Buffered(1), eventbus.Coalesce(), eventbus.Named("screen")))
		ledger := must(ticks.Subscribe(accept, eventbus.Buffered(3), eventbus.OnFull(eventbus.Block), eventbus.Named("ledger")))
		for i := range 5 {
			go func() { must(ticks.Publish(t.Context(), i)) }()
		}
		synctest.Wait()

		m := s.collect()
		require.Equal(t, map[string]int64{"screen": 0, "ledger": 2}, m.by("eventbus.queue.waiting", subscription))
		require.Equal(t, map[string]int64{"screen": 2, "ledger": 0}, m.by("eventbus.queue.superseded", subscription))
		require.Zero(t, m.total("eventbus.events.dropped"))

		ledger.Unsubscribe()
		synctest.Wait()
		require.Zero(t, s.collect().total("eventbus.queue.waiting"))
		screen.Unsubscribe()
		m = s.collect()
		require.EqualValues(t, 4, m.total("eventbus.queue.superseded"), "a counter must not fall")
		require.EqualValues(t, 4, m.total("eventbus.events.superseded"))
	})
}

func TestAttributesTellTwoBusesApart(t *testing.T) {
	s := newSDK(t)
	for name, subscribers := range map[string]int{"a": 1, "b": 2} {
		bus := eventbus.New(otelbus.Bus(append(s.opts, otelbus.WithAttributes(attribute.String("bus", name)))...))
		defer bus.Close()
		topic := must(eventbus.NewTopic[int](bus, name))
		for range subscribers {
			must(topic.Subscribe(accept, eventbus.Buffered(1)))
		}
		must(topic.Publish(t.Context(), 1))
		require.Equal(t, name, attributesOf(s.span("publish " + name))["bus"])
	}
	m := s.collect()
	require.Equal(t, map[string]int64{"a": 1, "b": 2}, m.by("eventbus.subscriptions", "bus"))
	require.Equal(t, map[string]int64{"a": 1, "b": 2}, m.by("eventbus.queue.depth", "bus"))
	require.Equal(t, map[string]int64{"a": 1, "b": 1}, m.by("messaging.client.sent.messages", "bus"))
}

func TestADroppedBusIsNotKeptAlive(t *testing.T) {
	s := newSDK(t)
	bus := eventbus.New(otelbus.Bus(s.opts...))
	require.Contains(t, s.collect(), "eventbus.subscriptions")
	pointer := weak.Make(bus)
	require.Eventually(t, func() bool {
		runtime.GC()
		return pointer.Value() == nil
	}, time.Minute, time.Millisecond)
	require.Empty(t, s.collect())
}

func TestWhatIsExportedIsUTF8(t *testing.T) {
	s := newSDK(t)
	topic := must(eventbus.NewTopic[int](s.bus(), "a\xff"))
	must(topic.Subscribe(func(context.Context, int) error { return errors.New("c\xff") }, eventbus.Named("b\xff")))
	must(topic.Publish(t.Context(), 1))

	span := s.span("process a\uFFFD")
	require.Equal(t, "b\uFFFD", attributesOf(span)[subscription])
	require.Equal(t, "c\uFFFD", span.Status().Description)
	require.Equal(t, map[string]int64{"a\uFFFD": 1}, s.collect().by("messaging.process.duration", destination))
}

func TestNilOptionsChangeNothing(t *testing.T) {
	s := newSDK(t, nil, otelbus.WithTracerProvider(nil), otelbus.WithMeterProvider(nil), otelbus.WithPropagator(nil))
	must(must(eventbus.NewTopic[int](s.bus(), "a")).Publish(t.Context(), 1))
	s.span("publish a")
	require.EqualValues(t, 1, s.collect().total("messaging.client.sent.messages"))
}
