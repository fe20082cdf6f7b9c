package eventbus_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
)

// These benchmarks are for profiling, beside what one would write by hand. The full comparison, with
// other libraries, is in internal/tools/bench.

// A tally fills a cache line, so that handlers on different cores do not slow each other.
type tally struct {
	n int64
	_ [56]byte
}

func counters(n int) ([]tally, []eventbus.Handler[payload]) {
	tallies, handlers := make([]tally, n), make([]eventbus.Handler[payload], n)
	for i := range handlers {
		t := &tallies[i]
		handlers[i] = func(_ context.Context, p payload) error {
			t.n += p.A
			return nil
		}
	}
	return tallies, handlers
}

// A contender delivers b.N events to each handler.
type contender func(ctx context.Context, b *testing.B, handlers []eventbus.Handler[payload])

func compare(b *testing.B, baseline string, byHand, bus contender) {
	for _, n := range []int{1, 10, 100} {
		for _, kind := range []string{"background", "request"} {
			for i, run := range []contender{byHand, bus} {
				b.Run(fmt.Sprintf("%d/%s/%s", n, kind, []string{baseline, "bus"}[i]), func(b *testing.B) {
					ctx := context.Background()
					if kind == "request" {
						ctx = requestContext(b)
					}
					tallies, handlers := counters(n)
					b.ReportAllocs()
					run(ctx, b, handlers)
					b.StopTimer()
					for _, t := range tallies {
						require.EqualValues(b, b.N, t.n)
					}
				})
			}
		}
	}
}

func throughBus(opts ...eventbus.SubscribeOption) contender {
	return func(ctx context.Context, b *testing.B, handlers []eventbus.Handler[payload]) {
		bus, topic := newTopic(b)
		for _, h := range handlers {
			subscribe(b, 1, topic, h, opts...)
		}
		b.ResetTimer()
		for range b.N {
			if _, err := topic.Publish(ctx, payload{A: 1}); err != nil {
				b.Fatal(err)
			}
		}
		require.NoError(b, bus.Flush(ctx))
	}
}

func BenchmarkSync(b *testing.B) {
	compare(b, "loop", func(ctx context.Context, b *testing.B, handlers []eventbus.Handler[payload]) {
		for range b.N {
			for _, h := range handlers {
				if err := h(ctx, payload{A: 1}); err != nil {
					b.Fatal(err)
				}
			}
		}
	}, throughBus())
}

func BenchmarkAsync(b *testing.B) {
	compare(b, "channels", func(ctx context.Context, b *testing.B, handlers []eventbus.Handler[payload]) {
		type message struct {
			ctx context.Context
			payload
		}
		var readers sync.WaitGroup
		channels := make([]chan message, len(handlers))
		for i, h := range handlers {
			c := make(chan message, 1024)
			channels[i] = c
			readers.Go(func() {
				for m := range c {
					_ = h(m.ctx, m.payload)
				}
			})
		}
		b.ResetTimer()
		for range b.N {
			for _, c := range channels {
				c <- message{ctx, payload{A: 1}}
			}
		}
		for _, c := range channels {
			close(c)
		}
		readers.Wait()
	}, throughBus(eventbus.Async(1024), eventbus.OnFull(eventbus.Block)))
}
