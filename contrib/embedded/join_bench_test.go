//go:build unix

package embedded_test

import (
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

func processCPU(t testing.TB) time.Duration {
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkJoin has members join on 8 partitions, a handle each, and then all
// leave. The CPU time includes the server's. The bytes are all that it is sent.
func BenchmarkJoin(b *testing.B) {
	for _, together := range []bool{true, false} {
		for _, n := range []int{20, 200} {
			b.Run(fmt.Sprintf("together=%t/members=%d", together, n), func(b *testing.B) { benchmarkJoin(b, n, together) })
		}
	}
}

func benchmarkJoin(b *testing.B, n int, together bool) {
	conn := dial(b, startServer(b).ClientURL())
	s := openStream(b, newEngine(b, conn), "s", stream.Config[int]{Partitions: 8})
	groups, members := make([]*stream.Group[int], n), make([]*stream.Member[int], n)
	for i := range groups {
		groups[i] = openGroup(b, s, "g")
	}
	cpu, sent := processCPU(b), conn.Stats().OutBytes
	for b.Loop() {
		var calls sync.WaitGroup
		for i, g := range groups {
			calls.Go(func() {
				var err error
				members[i], err = g.Join(b.Context())
				assert.NoError(b, err)
			})
			if !together {
				calls.Wait()
			}
		}
		calls.Wait()
		for _, m := range members {
			calls.Go(func() { assert.NoError(b, m.Leave(b.Context())) })
		}
		calls.Wait()
	}
	b.ReportMetric((processCPU(b)-cpu).Seconds()/float64(b.N), "cpu-s/op")
	b.ReportMetric(float64(conn.Stats().OutBytes-sent)/float64(b.N), "sent-B/op")
}
