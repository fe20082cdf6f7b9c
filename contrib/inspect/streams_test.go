package inspect_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/inspect"
	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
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
		require.Equal(t, []row{{Name: "rides", Trouble: "healthy", Retained: 4, Appended: 4}}, got.Streams.Rows)
		require.Equal(t, []point{{Appended: 4, Lag: 3}}, got.History)
		owned, unowned := partition{Partition: 0, Offset: 1, Lag: 2, Owner: member.ID()}, partition{Partition: 1, Lag: 1, Trouble: "unattended"}
		require.Equal(t, []group{{
			Name: "billing", Trouble: "unattended", Members: 1, Lag: 3, Worst: unowned, Partitions: table[partition]{2, []partition{owned, unowned}},
		}}, got.Groups.Rows)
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
	require.Equal(t, 99, partitions.Rows[63].Partition)
}

func TestAnEngineThatFailsIsReported(t *testing.T) {
	engine := stream.Memory()
	require.NoError(t, engine.Close())
	got := newViewer(t, inspect.Config{Engine: engine}).view("streams", "")
	require.Contains(t, got.Problem, "closed")
	require.Empty(t, got.History, "an unknown lag is not a lag of 0")
}

func TestTheFirstViewShowsTroubleThatBeganBeforeItAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, engine := t.Context(), stream.Memory()
		defer engine.Close()
		rides := must(stream.Open(ctx, engine, "rides", stream.Config[int]{}))
		must(rides.AppendMessages(ctx, make([]stream.Message[int], 21)...))
		consume := func(name string, c stream.GroupConfig[int], h eventbus.Handler[stream.Record[int]]) {
			g := must(rides.Group(ctx, name, c))
			go func() { _ = g.Consume(ctx, h) }() // ends with the engine
		}
		consume("gave up", stream.GroupConfig[int]{Attempts: 1}, refuse)
		consume("stuck", stream.GroupConfig[int]{}, func(ctx context.Context, _ stream.Record[int]) error {
			<-ctx.Done()
			return ctx.Err()
		})
		consume("retrying", stream.GroupConfig[int]{Backoff: time.Hour, MaxBackoff: time.Hour}, func(context.Context, stream.Record[int]) error {
			return errors.New("no database")
		})
		require.NoError(t, must(rides.Group(ctx, "held", stream.GroupConfig[int]{})).Pause(ctx))
		time.Sleep(20 * time.Second)

		v := newViewer(t, inspect.Config{Engine: engine})
		for _, waited := range []int{20_000, 80_000} {
			got := v.view("streams", "")
			require.Equal(t, []string{"held: paused", "retrying: failing", "stuck: lagging", "gave up: dead letters"}, got.states())
			require.Equal(t, 4, got.Troubled)
			require.Equal(t, "no database", got.Groups.Rows[1].Worst.Error)
			require.Positive(t, got.Groups.Rows[1].Worst.RetryIn)
			require.Equal(t, waited, got.Groups.Rows[2].Worst.Waited)
			time.Sleep(time.Minute)
		}
	})
}

func TestAStreamIsFullExactlyWhenItRefusesAppends(t *testing.T) {
	for name, c := range map[string]struct {
		onFull  stream.Overflow
		events  int
		handled []int // by each group
		heldBy  string
	}{
		"with room":        {events: 2},
		"with no group":    {events: 3},
		"with one behind":  {events: 3, handled: []int{3, 0}, heldBy: "b"},
		"that all read":    {events: 3, handled: []int{3, 1}},
		"that drops":       {onFull: stream.DropOldest, events: 3, handled: []int{0}},
		"that makes await": {onFull: stream.Block, events: 3, handled: []int{0}, heldBy: "a"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, engine := t.Context(), stream.Memory()
				defer engine.Close()
				rides := must(stream.Open(ctx, engine, "rides", stream.Config[int]{MaxEvents: 3, OnFull: c.onFull}))
				must(rides.AppendMessages(ctx, make([]stream.Message[int], c.events)...))
				for i, n := range c.handled {
					member := must(must(rides.Group(ctx, string(rune('a'+i)), stream.GroupConfig[int]{})).Join(ctx))
					if n > 0 {
						require.NoError(t, member.Commit(ctx, must(member.Poll(ctx, n))[n-1].Position))
					}
				}
				got := newViewer(t, inspect.Config{Engine: engine}).view("streams", "")

				ctx, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				_, err := rides.Append(ctx, 1)
				require.Equal(t, errors.Is(err, stream.ErrFull), got.Streams.Rows[0].Trouble == "full", err)
				require.Equal(t, err != nil, got.TroubledStreams == 1)
				require.Equal(t, c.heldBy, got.Streams.Rows[0].HeldBy)
			})
		})
	}
}

func TestTheChartsCountAppendsDeadLettersAndLosses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, engine := t.Context(), stream.Memory()
		defer engine.Close()
		rides := must(stream.Open(ctx, engine, "rides", stream.Config[int]{MaxEvents: 2, OnFull: stream.DropOldest}))
		billing := must(rides.Group(ctx, "billing", stream.GroupConfig[int]{Attempts: 1}))
		v := newViewer(t, inspect.Config{Engine: engine})
		v.view("streams", "")

		for i := range 5 {
			must(rides.Append(ctx, i))
		}
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		require.NoError(t, billing.Consume(ctx, refuse))
		require.Equal(t, []point{{}, {Appended: 5, DeadLetters: 2, Lost: 3}}, v.view("streams", "").History)
	})
}

func TestTheLastRowsAreKeptAndMarkedWhileTheStoreIsOutOfReach(t *testing.T) {
	for name, cut := range map[string]func(*faulty.Link){
		"it fails": func(l *faulty.Link) { l.Set(faulty.Faults{Fail: 1}) },
		"it hangs": (*faulty.Link).Stall,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				link := faulty.NewLink(new(memory.Driver), 1)
				ctx, engine := t.Context(), stream.NewEngine(link)
				defer engine.Close()
				must(must(stream.Open(ctx, engine, "rides", stream.Config[int]{})).Group(ctx, "billing", stream.GroupConfig[int]{}))
				v := newViewer(t, inspect.Config{Engine: engine})
				read := v.view("streams", "").Time

				cut(link)
				time.Sleep(time.Second)
				got := v.view("streams", "")
				require.NotEmpty(t, got.Problem)
				require.Equal(t, []row{{Name: "rides", Trouble: "healthy", StaleSince: read}}, got.Streams.Rows)
				require.Equal(t, read, got.Groups.Rows[0].StaleSince)

				link.Set(faulty.Faults{})
				link.Resume()
				time.Sleep(11 * time.Second)
				got = v.view("streams", "")
				require.Empty(t, got.Problem)
				require.Zero(t, got.Groups.Rows[0].StaleSince)

				require.NoError(t, engine.Delete(ctx, "rides"))
				time.Sleep(time.Second)
				require.Empty(t, v.view("streams", "").Streams.Rows)
			})
		})
	}
}
