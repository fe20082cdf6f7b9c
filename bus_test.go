package eventbus_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/eventbus/eventbus"
)

// The contract is tested in internal/testing/contract. The tests here pin what the bus costs in memory.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type payload struct{ ID, A, B, C int64 }

func ignore[T any](context.Context, T) error { return nil }

func newTopic(tb testing.TB) (*eventbus.Bus, *eventbus.Topic[payload]) {
	bus := eventbus.New(eventbus.WithLogger(slog.New(slog.DiscardHandler)))
	topic, err := eventbus.NewTopic[payload](bus, "t")
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, bus.Shutdown(context.Background())) })
	return bus, topic
}

func subscribe[T any](tb testing.TB, n int, s eventbus.Source[T], h eventbus.Handler[T], opts ...eventbus.SubscribeOption) {
	for range n {
		_, err := s.Subscribe(h, opts...)
		require.NoError(tb, err)
	}
}

type requestKey struct{}

func requestContext(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), requestKey{}, "r1"), time.Hour)
	tb.Cleanup(cancel)
	return ctx
}

func allocsPerPublish(ctx context.Context, t *testing.T, topic *eventbus.Topic[payload]) (allocs float64, last eventbus.Report) {
	var err error
	allocs = testing.AllocsPerRun(1000, func() { last, err = topic.Publish(ctx, payload{ID: 1000}) })
	require.NoError(t, err)
	return allocs, last
}

func TestASyncPublishAllocatesAtMostOnceWhateverTheFanOut(t *testing.T) {
	for _, n := range []int{1, 10, 1000} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			bus, topic := newTopic(t)
			subscribe(t, n, topic, ignore[payload])
			subscribe(t, n, eventbus.Match[payload](bus, ">"), ignore[eventbus.Event[payload]])

			allocs, report := allocsPerPublish(context.Background(), t, topic)
			require.Zero(t, allocs)
			require.Equal(t, 2*n, report.Succeeded)
			allocs, _ = allocsPerPublish(requestContext(t), t, topic)
			require.LessOrEqual(t, allocs, 1.0)
		})
	}
}

func TestAQueueOnlyPublishDoesNotAllocate(t *testing.T) {
	for name, opts := range map[string][]eventbus.SubscribeOption{
		"buffered":      {eventbus.Buffered(4096)},
		"async":         {eventbus.Async(4096)},
		"with max age":  {eventbus.Buffered(4096), eventbus.MaxAge(time.Hour)},
		"blocking":      {eventbus.Buffered(4096), eventbus.OnFull(eventbus.Block)},
		"dropping":      {eventbus.Buffered(1)},
		"dropping olds": {eventbus.Buffered(1), eventbus.OnFull(eventbus.DropOldest)},
	} {
		t.Run(name, func(t *testing.T) {
			_, topic := newTopic(t)
			subscribe(t, 10, topic, ignore[payload], opts...)
			for _, ctx := range []context.Context{context.Background(), requestContext(t)} {
				allocs, report := allocsPerPublish(ctx, t, topic)
				require.Zero(t, allocs)
				require.Equal(t, 10, max(report.Queued, report.Dropped))
			}
		})
	}
}

func TestSelectingDoesNotAllocate(t *testing.T) {
	_, topic := newTopic(t)
	byID := eventbus.NewIndex(topic, func(p payload) int64 { return p.ID })
	subscribe(t, 1, byID.Equal(1000), ignore[payload])
	subscribe(t, 100, byID.Equal(1), ignore[payload])
	subscribe(t, 100, topic.Where(func(p payload) bool { return p.ID == 1 }), ignore[payload])

	allocs, report := allocsPerPublish(context.Background(), t, topic)
	require.Zero(t, allocs)
	require.Equal(t, 1, report.Succeeded)
}

func TestDrainingAnEmptyQueueDoesNotAllocate(t *testing.T) {
	bus, topic := newTopic(t)
	sub, err := topic.Subscribe(ignore[payload], eventbus.Buffered(1))
	require.NoError(t, err)

	require.Zero(t, testing.AllocsPerRun(100, func() { _, err = bus.Drain(t.Context(), sub.ID(), 1) }))
	require.NoError(t, err)
}

func TestAnIdleSubscriptionIsSmall(t *testing.T) {
	const n = 10_000
	for _, c := range []struct {
		name  string
		opts  []eventbus.SubscribeOption
		limit int64
	}{
		{"sync", nil, 300},
		{"buffered", []eventbus.SubscribeOption{eventbus.Buffered(1024)}, 600},
		{"async", []eventbus.SubscribeOption{eventbus.Async(1024)}, 600},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, topic := newTopic(t)
			before := heapInUse()
			subscribe(t, n, topic, ignore[payload], c.opts...)
			require.LessOrEqual(t, (heapInUse()-before)/n, c.limit)
			runtime.KeepAlive(topic)
		})
	}
}
