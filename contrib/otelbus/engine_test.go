package otelbus_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/otelbus"
	"github.com/eventbus/eventbus/stream"
)

func openRides(t *testing.T, e *stream.Engine) *stream.Stream[int] {
	return must(stream.Open(t.Context(), e, "rides", stream.Config[int]{Codec: asJSON{}}))
}

// consume runs the group "billing" for a minute of a bubble's time.
func consume(ctx context.Context, t *testing.T, s *stream.Stream[int], c stream.GroupConfig[int], h eventbus.Handler[stream.Record[int]]) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	require.NoError(t, must(s.Group(ctx, "billing", c)).Consume(ctx, h))
}

func storedHeaders(t *testing.T, s *stream.Stream[int]) (headers []map[string]string) {
	for r, err := range s.Read(t.Context(), stream.Oldest(), stream.UntilEnd()) {
		require.NoError(t, err)
		headers = append(headers, r.Headers)
	}
	return headers
}

// The second engine stands for another process: it has its own SDK, and gets only what was stored.
func TestATraceCrossesAStreamInItsHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		here, there := newSDK(t), newSDK(t)
		rides, copied := openRides(t, here.engine()), openRides(t, there.engine())
		ctx, request := here.tracer.Start(t.Context(), "request")
		must(rides.Append(ctx, 1))
		request.End()
		must(copied.AppendMessages(t.Context(), stream.Message[int]{ID: "r1", Headers: storedHeaders(t, rides)[0]}))

		ctx, worker := there.tracer.Start(t.Context(), "worker")
		consume(ctx, t, copied, stream.GroupConfig[int]{}, func(ctx context.Context, _ stream.Record[int]) error {
			_, span := there.tracer.Start(ctx, "work")
			span.End()
			return nil
		})

		produced, relayed, process := here.span("append rides"), there.span("append rides"), there.span("process rides")
		requireChild(t, here.span("request"), produced)
		requireChild(t, produced, relayed)
		requireChild(t, produced, process)
		requireChild(t, process, there.span("work"))
		require.Equal(t, storedHeaders(t, rides), storedHeaders(t, copied), "a message keeps the context that it came with")
		require.Equal(t, trace.SpanKindProducer, produced.SpanKind())
		require.Equal(t, trace.SpanKindClient, relayed.SpanKind())
		require.Equal(t, []trace.SpanID{produced.SpanContext().SpanID(), worker.SpanContext().SpanID()}, linksOf(process))
		require.Equal(t, map[string]any{
			"messaging.system.name": "eventbus", "messaging.operation.name": "append", "messaging.operation.type": "send",
			destination: "rides", "messaging.destination.partition.id": "0", "eventbus.offset": int64(0), "eventbus.duplicate": false,
		}, attributesOf(produced))
		require.Equal(t, map[string]any{
			"messaging.system.name": "eventbus", "messaging.operation.name": "process", "messaging.operation.type": "process",
			destination: "rides", group: "billing", "messaging.message.id": "r1",
			"messaging.destination.partition.id": "0", "eventbus.offset": int64(0), "eventbus.attempt": int64(1),
		}, attributesOf(process))
	})
}

func TestEveryAttemptAndRedriveJoinsTheTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		rides := openRides(t, s.engine())
		must(rides.Append(t.Context(), 1))
		consume(t.Context(), t, rides, stream.GroupConfig[int]{Attempts: 2}, func(_ context.Context, r stream.Record[int]) error {
			if r.Attempt == 1 {
				panic("boom")
			}
			return errors.New("declined")
		})
		m := s.collect()
		require.Equal(t, map[string]int64{"billing": 1}, m.by("eventbus.group.dead_letters", group))
		require.Equal(t, map[string]int64{"panic": 1, "*errors.errorString": 1}, m.by("messaging.process.duration", "error.type"))

		must(must(rides.Group(t.Context(), "billing", stream.GroupConfig[int]{})).Redrive(t.Context(), accept))
		var statuses []codes.Code
		for _, span := range s.spansNamed("process rides") {
			requireChild(t, s.span("append rides"), span)
			statuses = append(statuses, span.Status().Code)
		}
		require.Equal(t, []codes.Code{codes.Error, codes.Error, codes.Unset}, statuses)
		require.Zero(t, s.collect().total("eventbus.group.dead_letters"))
	})
}

func TestThePropagatorChoosesTheHeaders(t *testing.T) {
	both := propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	crossing := func(t *testing.T, opts ...otelbus.Option) (tenant string, headers int) {
		synctest.Test(t, func(t *testing.T) {
			rides := openRides(t, newSDK(t, opts...).engine())
			must(rides.Append(baggage.ContextWithBaggage(t.Context(), must(baggage.Parse("tenant=acme"))), 1))
			consume(t.Context(), t, rides, stream.GroupConfig[int]{}, func(ctx context.Context, r stream.Record[int]) error {
				tenant, headers = baggage.FromContext(ctx).Member("tenant").Value(), len(r.Headers)
				return nil
			})
		})
		return tenant, headers
	}
	for _, c := range []struct {
		name          string
		global, given propagation.TextMapPropagator
		tenant        string
		headers       int
	}{
		{name: "default", headers: 1},
		{name: "given", given: both, tenant: "acme", headers: 2},
		{name: "global", global: both, tenant: "acme", headers: 2},
		{name: "none", global: both, given: propagation.NewCompositeTextMapPropagator()},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.global != nil {
				otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator())
				otel.SetTextMapPropagator(c.global)
				defer otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator())
			}
			tenant, headers := crossing(t, otelbus.WithPropagator(c.given))
			require.Equal(t, c.tenant, tenant)
			require.Equal(t, c.headers, headers)
		})
	}
}

func TestTracingRefusesNoMessage(t *testing.T) {
	s := newSDK(t)
	rides := openRides(t, s.engine())
	crowded := map[string]string{}
	for i := range 64 {
		crowded[fmt.Sprint(i)] = ""
	}
	_, err := rides.AppendMessages(t.Context(),
		stream.Message[int]{Headers: crowded}, stream.Message[int]{Headers: map[string]string{"traceparent": "nonsense"}})
	require.NoError(t, err)
	stored := storedHeaders(t, rides)
	require.Equal(t, crowded, stored[0])
	require.Contains(t, stored[1]["traceparent"], s.spansNamed("append rides")[1].SpanContext().SpanID().String())
}

func TestGroupsAreReportedUntilTheEngineCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSDK(t)
		engine := s.engine()
		rides := must(stream.Open(t.Context(), engine, "rides", stream.Config[int]{MaxEvents: 4, OnFull: stream.DropOldest}))
		must(rides.Group(t.Context(), "idle", stream.GroupConfig[int]{}))
		for i := range 10 {
			must(rides.Append(t.Context(), i))
		}
		go consume(t.Context(), t, rides, stream.GroupConfig[int]{Attempts: 1, MaxDeadLetters: 1},
			func(context.Context, stream.Record[int]) error { return errors.New("declined") })
		time.Sleep(time.Minute / 2)

		m := s.collect()
		require.Equal(t, map[string]int64{"rides": 10}, m.by("messaging.client.sent.messages", destination))
		require.Equal(t, map[string]int64{"rides": 4}, m.by("eventbus.stream.retained", destination))
		require.Equal(t, map[string]int64{"idle": 4, "billing": 3}, m.by("eventbus.group.lag", group))
		require.Equal(t, map[string]int64{"idle": 6, "billing": 0}, m.by("eventbus.group.lost", group))
		require.Equal(t, map[string]int64{"idle": 0, "billing": 1}, m.by("eventbus.group.members", group))
		require.Equal(t, map[string]int64{"idle": 0, "billing": 1}, m.by("eventbus.group.blocked", group))

		time.Sleep(time.Minute)
		require.NoError(t, engine.Close())
		require.NotContains(t, s.collect(), "eventbus.group.lag")
	})
}

func TestARefusedAppendIsAnError(t *testing.T) {
	s := newSDK(t)
	rides := must(stream.Open(t.Context(), s.engine(), "rides", stream.Config[int]{MaxEvents: 1}))
	_, err := rides.AppendMessages(t.Context(), stream.Message[int]{}, stream.Message[int]{})
	require.ErrorIs(t, err, stream.ErrFull)
	require.Equal(t, map[string]int64{"": 1, "full": 1}, s.collect().by("messaging.client.sent.messages", "error.type"))
	require.Equal(t, codes.Error, s.spansNamed("append rides")[1].Status().Code)
}
