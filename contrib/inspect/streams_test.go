package inspect_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/inspect"
	"github.com/eventbus/eventbus/stream"
)

func byValue(partitions int) stream.Config[int] {
	return stream.Config[int]{
		Partitions: partitions,
		Key:        func(v int) string { return string(rune(v + 1)) },
		Router:     func(key string, _ int) int { return int([]rune(key)[0]) - 1 },
	}
}

func TestPartitionsShowTheirOwnersAndLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, engine := t.Context(), stream.Memory()
		defer engine.Close()
		rides := must(stream.Open(ctx, engine, "rides", byValue(2)))
		for _, p := range []int{0, 0, 0, 1} {
			must(rides.Append(ctx, p))
		}
		member := must(must(rides.Group(ctx, "billing", stream.GroupConfig[int]{})).Join(ctx, stream.Assign(0)))
		require.NoError(t, member.Commit(ctx, must(member.Poll(ctx, 1))[0].Position))

		v := newViewer(t, inspect.Config{Engine: engine})
		got := v.view("streams", "")
		require.Equal(t, []row{{Name: "rides", Retained: 4, Appended: 4}}, got.Streams.Rows)
		require.Equal(t, []point{{Lag: 3}}, got.History)
		require.Equal(t, []group{{Name: "billing", Trouble: "unattended", Members: 1, Lag: 3, Partitions: table[partition]{2, []partition{
			{Partition: 0, Offset: 1, Lag: 2, Owner: member.ID()},
			{Partition: 1, Lag: 1},
		}}}}, got.Groups.Rows)
		require.Equal(t, 1, v.view("streams", member.ID()).Groups.Total)
		require.Zero(t, v.view("streams", "nobody").Groups.Total)
	})
}

func TestTheGroupInTroubleIsOnTop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, engine := t.Context(), stream.Memory()
		defer engine.Close()
		var streams []*stream.Stream[int]
		add := func(name string, capacity int, c stream.GroupConfig[int], h eventbus.Handler[stream.Record[int]]) {
			s := must(stream.Open(ctx, engine, name, stream.Config[int]{MaxEvents: capacity, OnFull: stream.DropOldest}))
			streams = append(streams, s)
			if g := must(s.Group(ctx, name, c)); h != nil {
				go func() { _ = g.Consume(context.WithoutCancel(ctx), h) }() // ends with the engine
			}
		}
		add("a fine", 100, stream.GroupConfig[int]{}, accept)
		add("a slow", 100, stream.GroupConfig[int]{}, func(context.Context, stream.Record[int]) error {
			time.Sleep(8 * time.Second)
			return nil
		})
		add("b idle", 100, stream.GroupConfig[int]{}, nil)
		add("c retrying", 100, stream.GroupConfig[int]{Attempts: 1000}, refuse)
		add("d giving up", 100, stream.GroupConfig[int]{Attempts: 1}, refuse)
		add("e full", 5, stream.GroupConfig[int]{}, nil)
		add("f stuck", 100, stream.GroupConfig[int]{Attempts: 1, MaxDeadLetters: 1}, refuse)
		add("g overrun", 2, stream.GroupConfig[int]{}, nil)
		v := newViewer(t, inspect.Config{Engine: engine})
		require.Zero(t, v.view("streams", "").Troubled)

		for _, s := range streams {
			must(s.AppendMessages(ctx, make([]stream.Message[int], 5)...))
		}
		time.Sleep(time.Second)
		v.view("streams", "")
		time.Sleep(11 * time.Second)
		got := v.view("streams", "")
		require.Equal(t, []string{
			"g overrun: dropping", "f stuck: blocked", "e full: backed up", "d giving up: failing", "c retrying: failing",
			"b idle: unattended", "a slow: lagging", "a fine: healthy",
		}, got.states())
		require.Equal(t, 7, got.Troubled)
	})
}

func TestAWideGroupShowsThePartitionsFurthestBehind(t *testing.T) {
	ctx, engine := t.Context(), stream.Memory()
	defer engine.Close()
	rides := must(stream.Open(ctx, engine, "rides", byValue(100)))
	must(rides.Group(ctx, "billing", stream.GroupConfig[int]{}))
	must(rides.Append(ctx, 99))

	partitions := newViewer(t, inspect.Config{Engine: engine}).view("streams", "").Groups.Rows[0].Partitions
	require.Equal(t, 100, partitions.Total)
	require.Len(t, partitions.Rows, 64)
	require.Equal(t, partition{Partition: 99, Lag: 1}, partitions.Rows[63])
}

func TestAnEngineThatFailsIsReported(t *testing.T) {
	engine := stream.Memory()
	require.NoError(t, engine.Close())
	got := newViewer(t, inspect.Config{Engine: engine}).view("streams", "")
	require.Contains(t, got.Problem, "closed")
	require.Empty(t, got.History, "an unknown lag is not a lag of 0")
}
