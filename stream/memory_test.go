package stream_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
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

func TestDeadLetterDoesNotKeepItsNeighboursAlive(t *testing.T) {
	type blob [1024]byte
	ctx := t.Context()
	s := open(t, newMemory(t), stream.Config[*blob]{MaxEvents: 1, OnFull: stream.DropOldest})
	g := group(t, s, stream.GroupConfig[*blob]{Attempts: 1})
	m, err := g.Join(ctx)
	require.NoError(t, err)
	require.NoError(t, errOf(s.Append(ctx, &blob{7})))
	require.NoError(t, errOf(m.Poll(ctx, 1)))
	require.NoError(t, m.Fail(ctx, at(0, 0), errBoom))
	require.NoError(t, m.Leave(ctx))

	neighbour := new(blob)
	held := weak.Make(neighbour)
	require.NoError(t, errOf(s.Append(ctx, neighbour)))
	for range 1000 {
		require.NoError(t, errOf(s.Append(ctx, new(blob))))
	}
	runtime.GC()
	require.Nil(t, held.Value())
	n, err := g.Redrive(ctx, func(_ context.Context, r stream.Record[*blob]) error {
		assert.Equal(t, &blob{7}, r.Value)
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, 1, n)
}
