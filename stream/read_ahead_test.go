package stream_test

import (
	"context"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

// sizeCodec stores a number as that many bytes, and counts those that it decodes.
type sizeCodec struct{ decoded *atomic.Int64 }

func (sizeCodec) Marshal(size int) ([]byte, error) { return make([]byte, size), nil }

func (c sizeCodec) Unmarshal(data []byte) (int, error) {
	c.decoded.Add(int64(len(data)))
	return len(data), nil
}

func TestSoakMembersOfAnEngineShareOneBudgetForPollingAndAllAreServed(t *testing.T) {
	const partitions, budget = 64, 16 << 20
	groups := 8
	if soakTime(t) > 0 {
		groups = 100
	}
	for _, size := range []int{50 << 10, 300 << 10} {
		synctest.Test(t, func(t *testing.T) {
			var decoded atomic.Int64
			e := closeLater(t, stream.NewEngine(faulty.NewLink(new(memory.Driver), 1), quiet))
			s := open(t, e, config{Partitions: partitions, Codec: sizeCodec{&decoded}})
			for p := range partitions {
				appendTo(t, s, p, size)
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			polled, peak := 0, 0
			pollOne := func(m *stream.Member[int]) {
				began := time.Now()
				require.NoError(t, errOf(m.Poll(ctx, 1)))
				require.Zero(t, time.Since(began))
				synctest.Wait()
				polled++
				peak = max(peak, int(decoded.Load())-polled*size)
				require.LessOrEqual(t, peak, budget+groups*size, "each member may be one event beyond the budget")
			}

			var m *stream.Member[int]
			for i := range groups {
				g, err := s.Group(ctx, strconv.Itoa(i), groupConfig{})
				require.NoError(t, err)
				m = join(t, g)
				synctest.Wait()
				pollOne(m)
			}
			time.Sleep(3 * time.Second)
			for range partitions - 1 { // while the others keep the whole budget
				pollOne(m)
			}
			t.Logf("with %d groups and events of %d KiB, at most %.1f MiB waited to be polled", groups, size>>10, float64(peak)/(1<<20))
		})
	}
}
