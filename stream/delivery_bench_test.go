package stream_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

// BenchmarkCatchUp times delivery alone: a group reads events that are already stored.
func BenchmarkCatchUp(b *testing.B) {
	const events = 100_000
	run := func(name string, catchUp func(*testing.B, *stream.Group[int])) {
		b.Run(name, func(b *testing.B) {
			s := open(b, newMemory(b), config{MaxEvents: events})
			appendTo(b, s, 0, make([]int, events)...)
			g := group(b, s, groupConfig{})
			for b.Loop() {
				catchUp(b, g)
				require.Zero(b, groupStats(b, s).Lag)
				require.NoError(b, g.Seek(b.Context(), stream.Oldest()))
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*events), "ns/event")
		})
	}
	run("consume", func(b *testing.B, g *stream.Group[int]) {
		ctx, stop := context.WithCancel(b.Context())
		defer stop()
		require.NoError(b, g.Consume(ctx, func(_ context.Context, r record) error {
			if r.Offset == events-1 {
				stop()
			}
			return nil
		}))
	})
	run("poll", func(b *testing.B, g *stream.Group[int]) {
		m := join(b, g)
		for n := 0; n < events; {
			records, err := m.Poll(b.Context(), 100)
			require.NoError(b, err)
			n += len(records)
			require.NoError(b, m.Commit(b.Context(), records[len(records)-1].Position))
		}
		require.NoError(b, m.Leave(b.Context()))
	})
}
