package stream_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

// BenchmarkDeadLetters makes n dead letters and redrives them. The time should grow as n does.
func BenchmarkDeadLetters(b *testing.B) {
	for _, n := range []int{1000, 3000, 10_000, 30_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				e := stream.Memory(quiet)
				s := open(b, e, config{})
				g := group(b, s, groupConfig{Attempts: 1, MaxDeadLetters: 30_000})
				_, err := s.AppendMessages(b.Context(), make([]stream.Message[int], n+1)...)
				require.NoError(b, err)
				ctx, stop := context.WithCancel(b.Context())
				require.NoError(b, g.Consume(ctx, func(_ context.Context, r record) error {
					if r.Offset == uint64(n) {
						stop()
						return nil
					}
					return errBoom
				}))
				redriven, err := g.Redrive(b.Context(), succeed)
				require.NoError(b, err)
				require.Equal(b, n, redriven)
				require.NoError(b, e.Close())
			}
		})
	}
}
