package stream_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

// These tests measure the whole process, so none of them is parallel.

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves pools to the second
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Every event has an ID, and one in 1,000 becomes a dead letter and is
// discarded later. The long form ends early at 50,000,000 events.
func TestSoakMemoryFollowsMaxEvents(t *testing.T) {
	const round, longest, slack = 20_000, 50_000_000, 256 << 10
	s := open(t, newMemory(t), config{Partitions: 4, MaxEvents: 500, OnFull: stream.Block, DedupeWindow: time.Hour, ID: strconv.Itoa})
	g := group(t, s, groupConfig{})
	consume(t, g, func(_ context.Context, r record) error {
		if r.Value%1000 == 0 {
			return stream.Permanent(errBoom)
		}
		return nil
	})

	events := 0
	run := func() {
		for end := events + round; events < end; events++ {
			if _, err := s.Append(t.Context(), events); err != nil {
				t.Fatal(err)
			}
		}
		var dead []stream.Position
		for d, err := range g.DeadLetters(t.Context()) {
			require.NoError(t, err)
			dead = append(dead, d.Position)
		}
		require.NotEmpty(t, dead)
		require.NoError(t, errOf(g.Discard(t.Context(), dead...)))
	}
	run()
	before := liveHeap()
	for end := time.Now().Add(soakTime(t)); events < 6*round || events < longest && time.Now().Before(end); {
		run()
	}
	after := liveHeap()
	t.Logf("live heap: %d KiB after %d events, %d KiB after %d", before>>10, round, after>>10, events)
	require.Less(t, after-before, int64(slack))
}

func TestEventCostsLessThanOneAllocation(t *testing.T) {
	s, g := openTrips(t, stream.Block)
	handled := make(chan struct{})
	consume(t, g, func(context.Context, stream.Record[trip]) error {
		handled <- struct{}{}
		return nil
	})
	// One event at a time is the worst case: each is read and committed alone.
	ctx, i := t.Context(), 0
	require.Zero(t, testing.AllocsPerRun(5000, func() {
		if _, err := s.Append(ctx, tripNumber(i)); err != nil {
			t.Fatal(err)
		}
		<-handled
		i++
	}))
}
