package eventbus_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
)

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first only demotes what is pooled
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAQueueGivesBackWhatABurstMadeItTake(t *testing.T) {
	const burst, allowance = 50_000, 64 << 10
	byID := eventbus.Key(func(p payload) int64 { return p.ID })
	for name, opts := range map[string][]eventbus.SubscribeOption{
		"ring":         nil,
		"with stamps":  {eventbus.MaxAge(1 << 62)},
		"with workers": {eventbus.Workers(2), byID},
		"coalescing":   {eventbus.Coalesce(), byID},
	} {
		t.Run(name, func(t *testing.T) {
			bus, topic := newTopic(t)
			var gate chan struct{}
			sub, err := topic.Subscribe(func(context.Context, payload) error {
				<-gate
				return nil
			}, append(opts, eventbus.Async(burst))...)
			require.NoError(t, err)
			ctx, before := requestContext(t), heapInUse()

			for _, size := range []int64{burst, 1, burst} {
				gate = make(chan struct{})
				for id := range size {
					_, err = topic.Publish(ctx, payload{ID: id})
				}
				require.NoError(t, err)
				require.Equal(t, size == burst, heapInUse()-before > allowance)
				close(gate)
				require.NoError(t, bus.Flush(t.Context()))
				require.Less(t, heapInUse()-before, int64(allowance))
			}
			require.Equal(t, eventbus.Counts{Succeeded: 2*burst + 1}, sub.Stats().Counts)
		})
	}
}

func TestAKeptContextKeepsAtMostFifteenOthersAlive(t *testing.T) {
	for name, opts := range map[string][]eventbus.SubscribeOption{"sync": nil, "queued": {eventbus.Buffered(1000)}} {
		t.Run(name, func(t *testing.T) {
			bus, topic := newTopic(t)
			inner := eventbus.MustTopic[payload](bus, "inner")
			subscribe(t, 1, inner, ignore[payload])
			var kept context.Context
			sub, err := topic.Subscribe(func(ctx context.Context, p payload) error {
				if p.ID == 900 {
					kept = ctx
				}
				_, err := inner.Publish(context.WithValue(ctx, requestKey{}, nil), p) // must not chain the blocks
				return err
			}, opts...)
			require.NoError(t, err)

			var requests []weak.Pointer[[64]byte]
			for id := range int64(1000) {
				request := new([64]byte)
				requests = append(requests, weak.Make(request))
				_, err = topic.Publish(context.WithValue(context.Background(), requestKey{}, request), payload{ID: id})
				require.NoError(t, err)
			}
			if opts != nil {
				_, err = bus.Drain(t.Context(), sub.ID(), 1000)
				require.NoError(t, err)
			}
			runtime.GC()
			require.Same(t, requests[900].Value(), kept.Value(requestKey{}))
			alive := slices.DeleteFunc(requests, func(p weak.Pointer[[64]byte]) bool { return p.Value() == nil })
			require.LessOrEqual(t, len(alive), 16)
			runtime.KeepAlive(kept)
		})
	}
}
