package otelbus_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/otelbus"
	"github.com/eventbus/eventbus/stream"
)

var untraced = otelbus.WithTracerProvider(noop.NewTracerProvider())

// crowd makes n queues of one event each, all with different names, and overfills them.
func crowd(s *sdk, n int) (*eventbus.Bus, []*eventbus.Subscription) {
	bus := s.bus()
	topic := must(eventbus.NewTopic[int](bus, "prices"))
	subs := make([]*eventbus.Subscription, n)
	for i := range subs {
		subs[i] = must(topic.Subscribe(accept, eventbus.Buffered(1), eventbus.OnFull(eventbus.DropOldest), eventbus.Named(strconv.Itoa(i))))
	}
	must(topic.Publish(s.Context(), 1))
	must(topic.Publish(s.Context(), 2))
	return bus, subs
}

func TestSoakCardinalityIsBoundedWithAMillionNames(t *testing.T) {
	n := 20_000
	if os.Getenv("EVENTBUS_SOAK") != "" {
		n = 1_000_000
	}
	s := newSDK(t, untraced)
	bus, subs := crowd(s, n)
	m := s.collect()
	require.Equal(t, 201, m.series("eventbus.queue.depth"))
	require.EqualValues(t, n, m.total("eventbus.queue.depth"))
	require.EqualValues(t, n-200, m.by("eventbus.queue.dropped", subscription)["_OTHER"])

	for _, sub := range subs {
		must(bus.Drain(t.Context(), sub.ID(), 1))
	}
	m = s.collect()
	for name := range m {
		require.LessOrEqual(t, m.series(name), 201, name)
	}
	require.EqualValues(t, n, m.total("messaging.process.duration"))
	require.Equal(t, map[string]int64{"prices": int64(n)}, m.by("messaging.client.consumed.messages", destination))
}

func TestPairsOfNamesAreBoundedToo(t *testing.T) {
	s := newSDK(t, otelbus.WithMaxNames(10))
	bus := s.bus()
	for i := range 20 {
		must(eventbus.Match[int](bus, ">").Subscribe(accept, eventbus.Named(fmt.Sprint("sub", i))))
	}
	var publishers sync.WaitGroup
	for i := range 20 {
		topic := must(eventbus.NewTopic[int](bus, fmt.Sprint("topic", i)))
		publishers.Go(func() { must(topic.Publish(t.Context(), i)) })
	}
	publishers.Wait()

	m := s.collect()
	require.Equal(t, 11, m.series("messaging.client.sent.messages"))
	require.LessOrEqual(t, m.series("messaging.process.duration"), 41)
	require.EqualValues(t, 400, m.total("messaging.process.duration"))

	require.Len(t, s.spansNamed("publish"), 10, "span names are bounded like metrics")
	pairs := map[[2]any]bool{}
	for _, span := range s.spans.Ended() {
		if attrs := attributesOf(span); attrs[subscription] != nil {
			pairs[[2]any{attrs[destination], attrs[subscription]}] = true
		}
	}
	require.Len(t, pairs, 400, "spans have the real names")
}

func TestIdleQueuesUseUpNoNames(t *testing.T) {
	s := newSDK(t, otelbus.WithMaxNames(1))
	bus := s.bus()
	must(must(eventbus.NewTopic[int](bus, "quiet")).Subscribe(accept, eventbus.Buffered(1), eventbus.Named("idle")))
	s.collect()
	busy := must(eventbus.NewTopic[int](bus, "busy"))
	must(busy.Subscribe(accept, eventbus.Buffered(1), eventbus.Named("busy")))
	must(busy.Publish(t.Context(), 1))
	require.Equal(t, map[string]int64{"busy": 1}, s.collect().by("eventbus.queue.depth", subscription))
}

type codedError int

func (e codedError) Error() string     { return "failed" }
func (e codedError) ErrorType() string { return strconv.Itoa(int(e)) }

func TestErrorTypesAreBounded(t *testing.T) {
	s := newSDK(t, untraced)
	topic := must(eventbus.NewTopic[int](s.bus(), "a"))
	must(topic.Subscribe(func(_ context.Context, i int) error { return codedError(i) }))
	for i := range 100 {
		must(topic.Publish(t.Context(), i))
	}
	byType := s.collect().by("messaging.process.duration", "error.type")
	require.Len(t, byType, 33)
	require.EqualValues(t, 68, byType["_OTHER"])
}

func TestStreamsBeyondTheLimitAreAddedUp(t *testing.T) {
	s := newSDK(t, otelbus.WithMaxNames(1))
	engine := s.engine()
	for _, name := range []string{"a", "b", "c"} {
		events := must(stream.Open(t.Context(), engine, name, stream.Config[int]{}))
		must(events.Group(t.Context(), name, stream.GroupConfig[int]{}))
		must(events.Append(t.Context(), 1))
	}
	m := s.collect()
	require.Equal(t, map[string]int64{"a": 1, "_OTHER": 2}, m.by("eventbus.stream.retained", destination))
	require.Equal(t, map[string]int64{"a": 1, "_OTHER": 2}, m.by("eventbus.group.lag", group))
}

func TestDeletedStreamsAndGroupsGiveTheirNamesBack(t *testing.T) {
	for _, collecting := range []bool{false, true} {
		s := newSDK(t, untraced, otelbus.WithMaxNames(5))
		engine := s.engine()
		use := func(name string) {
			events := must(stream.Open(t.Context(), engine, name, stream.Config[int]{}))
			g := must(events.Group(t.Context(), name+"-group", stream.GroupConfig[int]{}))
			must(events.Append(t.Context(), 1))
			ctx, stop := context.WithCancel(t.Context())
			require.NoError(t, g.Consume(ctx, func(context.Context, stream.Record[int]) error { stop(); return nil }))
		}
		for i := range 25 {
			use(strconv.Itoa(i))
			if collecting {
				s.collect()
			}
			require.NoError(t, engine.Delete(t.Context(), strconv.Itoa(i)))
		}
		use("orders")
		m := s.collect()
		require.EqualValues(t, 1, m.by("messaging.client.sent.messages", destination)["orders"])
		require.EqualValues(t, 1, m.by("messaging.client.consumed.messages", group)["orders-group"])
		require.Equal(t, map[string]int64{"orders": 1}, m.by("eventbus.stream.retained", destination))
		require.Equal(t, map[string]int64{"orders-group": 0}, m.by("eventbus.group.lag", group))
	}
}

func TestLossesThatAreAddedUpDoNotFallWhenAStreamIsDeleted(t *testing.T) {
	s := newSDK(t, untraced, otelbus.WithMaxNames(0))
	engine := s.engine()
	for _, name := range []string{"a", "b"} {
		events := must(stream.Open(t.Context(), engine, name, stream.Config[int]{MaxEvents: 1, OnFull: stream.DropOldest}))
		must(events.Group(t.Context(), "g", stream.GroupConfig[int]{}))
		must(events.AppendMessages(t.Context(), make([]stream.Message[int], 3)...))
	}
	require.EqualValues(t, 4, s.collect().total("eventbus.group.lost"))
	require.NoError(t, engine.Delete(t.Context(), "a"))
	require.EqualValues(t, 4, s.collect().total("eventbus.group.lost"))
}
