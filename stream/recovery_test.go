package stream_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

// runUntilCaughtUp starts a process again each time that a negative event kills
// it, and counts the deaths by event. Other events are slow, so that every
// partition is in a call when the process dies.
func runUntilCaughtUp(t *testing.T, store driver.Driver, c groupConfig, polls bool) (deaths map[int]int, last *process) {
	var mu sync.Mutex
	deaths = map[int]int{}
	for range 40 {
		p := newProcess(t, store, 1, config{}, c)
		var dead atomic.Bool
		h := func(_ context.Context, r record) error {
			if r.Value >= 0 {
				time.Sleep(time.Second)
				return nil
			}
			time.Sleep(time.Duration(-r.Value) * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			if !dead.Swap(true) {
				deaths[r.Value]++
			}
			return p.link.Close()
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		if polls {
			for m := join(t, p.group); ctx.Err() == nil && !dead.Load(); {
				records, _ := m.Poll(ctx, 100)
				for _, r := range records {
					require.NoError(t, h(ctx, r))
				}
				for _, r := range records {
					require.Equal(t, dead.Load(), m.Commit(ctx, r.Position) != nil)
				}
			}
		} else {
			err := p.group.Consume(ctx, h)
			require.Equal(t, dead.Load(), err != nil)
		}
		cancel()
		if !dead.Load() {
			return deaths, p
		}
		time.Sleep(2 * time.Second) // its handlers end
	}
	t.Fatalf("the group is stuck after these deaths: %v", deaths)
	return nil, nil
}

func TestEventThatKillsItsMembersBecomesADeadLetterAndItsNeighboursDoNot(t *testing.T) {
	for _, c := range []struct {
		name       string
		partitions [][]int
		killers    []int
	}{
		{"first", [][]int{{-1, 1, 2}}, []int{-1}},
		{"in mid-batch", [][]int{{1, 2, -1, 3}}, []int{-1}},
		{"beside other partitions", [][]int{{1, 2}, {-1, 3}, {4, 5}}, []int{-1}},
		{"one of several", [][]int{{1, 2}, {-1, -2, 3}, {4, -3}}, []int{-1, -2, -3}},
	} {
		for _, attempts := range []int{1, 5} {
			for _, polls := range []bool{false, true} {
				t.Run(fmt.Sprintf("%s/attempts=%d/polls=%v", c.name, attempts, polls), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						store, gc := new(memory.Driver), groupConfig{Attempts: attempts}
						s := newProcess(t, store, 0, config{Partitions: len(c.partitions)}, gc).stream
						for p, values := range c.partitions {
							appendTo(t, s, p, values...)
						}
						deaths, last := runUntilCaughtUp(t, store, gc, polls)

						var dead []int
						for d, err := range last.group.DeadLetters(t.Context()) {
							require.NoError(t, err)
							dead = append(dead, d.Value)
						}
						require.ElementsMatch(t, c.killers, dead)
						require.Zero(t, groupStats(t, s).Lag)
						if len(c.killers) == 1 {
							require.Equal(t, max(attempts, 3), deaths[-1])
						}
					})
				})
			}
		}
	}
}

func TestCallerThatCollectsABatchBeforeCommittingGetsItAfterAnyNumberOfDeaths(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions, each = 3, 4
		store, gc := new(memory.Driver), groupConfig{Attempts: 1}
		s := newProcess(t, store, 0, config{Partitions: partitions}, gc).stream
		for p := range partitions {
			appendTo(t, s, p, make([]int, each)...)
		}
		for range 8 {
			p := newProcess(t, store, 1, config{}, gc)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			m := join(t, p.group)
			for missing := partitions * each; missing > 0; {
				records, err := m.Poll(ctx, missing)
				require.NoError(t, err)
				missing -= len(records)
			}
			cancel()
			require.NoError(t, p.link.Close())
			time.Sleep(timeout)
		}
		require.Zero(t, groupStats(t, s).DeadLetters)
	})
}

func TestLeavingOrDyingIdleIsChargedToNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, gc := new(memory.Driver), groupConfig{Attempts: 1}
		for range 5 {
			p := newProcess(t, store, 1, config{}, gc)
			join(t, p.group)
			time.Sleep(timeout * 2 / 3)
			require.NoError(t, p.link.Close())
			time.Sleep(timeout)
		}
		p := newProcess(t, store, 1, config{}, gc)
		stop := consume(t, p.group, succeed)
		time.Sleep(2 * timeout)
		stop()
		appendTo(t, p.stream, 0, 0, 1)
		for range 5 {
			m := join(t, p.group)
			records, err := m.Poll(t.Context(), 2)
			require.NoError(t, err)
			require.Len(t, records, 2)
			require.NoError(t, m.Leave(t.Context()))
		}
	})
}

func TestGroupRecoversFromAnOutageThatFilledItsDeadLetters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { recoverFromOutage(t, 150, 8) })
}

func TestSoakGroupRecoversFromAnOutageWithDefaultSettings(t *testing.T) {
	if soakTime(t) == 0 {
		t.Skip("set EVENTBUS_SOAK")
	}
	synctest.Test(t, func(t *testing.T) { recoverFromOutage(t, 0, 300) })
}

func recoverFromOutage(t *testing.T, maxDeadLetters, eventsEach int) {
	const partitions = 64
	s := open(t, newMemory(t), config{Partitions: partitions})
	g := group(t, s, groupConfig{MaxDeadLetters: maxDeadLetters})
	for p := range partitions {
		appendTo(t, s, p, make([]int, eventsEach)...)
	}
	var handled atomic.Int64
	over := time.Now().Add(5 * time.Minute)
	consume(t, g, func(context.Context, record) error {
		if time.Now().Before(over) {
			return errBoom
		}
		handled.Add(1)
		return nil
	})
	time.Sleep(time.Until(over) - time.Second)
	require.True(t, groupStats(t, s).Positions[0].Blocked)

	time.Sleep(g.Settings().MaxBackoff + 2*time.Second)
	stats := groupStats(t, s)
	require.Zero(t, stats.Lag)
	require.Equal(t, stats.MaxDeadLetters, stats.DeadLetters)
	require.EqualValues(t, partitions*eventsEach-stats.DeadLetters, handled.Load())
}

func TestGroupThatLacksACursorSaysSoAndASeekRepairsIt(t *testing.T) {
	twoProcesses(t, config{Partitions: 2}, func(t *testing.T, a, _ *process) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		appendTo(t, a.stream, 1, 7)
		stored, err := a.link.Open(ctx, "s")
		require.NoError(t, err)
		keys, err := stored.Table().Keys(ctx, "state.")
		require.NoError(t, err)
		key := keys[slices.IndexFunc(keys, func(key string) bool { return strings.HasSuffix(key, "cursor.1") })]
		item, err := stored.Table().Get(ctx, key)
		require.NoError(t, err)
		require.NoError(t, stored.Table().Delete(ctx, key, item.Revision))

		stats := groupStats(t, a.stream)
		require.False(t, stats.Positions[0].Damaged)
		require.Equal(t, stream.GroupPosition{Position: at(1, 0), Lag: 1, Damaged: true, Oldest: time.Now().Round(0)}, stats.Positions[1])

		a.link.Set(faulty.Faults{Delay: 100 * time.Millisecond}) // so that a loop lets time pass
		consumed := a.group.Consume(ctx, succeed)
		require.ErrorContains(t, consumed, "no cursor for partition 1")
		m := join(t, a.group)
		for _, err := range []error{consumed, errOf(m.Poll(ctx, 1))} {
			require.ErrorIs(t, err, stream.ErrInvalid)
			require.ErrorContains(t, err, "Seek")
		}
		require.NoError(t, m.Leave(ctx))

		require.NoError(t, a.group.Seek(ctx, stream.Oldest()))
		require.False(t, groupStats(t, a.stream).Positions[1].Damaged)
		require.Equal(t, 7, poll(t, join(t, a.group)).Value)
	})
}

func TestRetryComesOnTimeWhenTheClockSteps(t *testing.T) {
	step := stream.SteppableClock(t)
	synctest.Test(t, func(t *testing.T) {
		s := open(t, newMemory(t), config{})
		appendTo(t, s, 0, 0)
		m := join(t, group(t, s, groupConfig{Backoff: time.Second, MaxBackoff: time.Second}))
		r := poll(t, m)
		for _, d := range []time.Duration{-time.Hour, time.Hour} {
			failed := time.Now()
			require.NoError(t, m.Fail(t.Context(), r.Position, errBoom))
			time.Sleep(time.Second / 2)
			step(d)
			poll(t, m)
			require.Equal(t, time.Second, time.Since(failed))
		}
	})
}

func TestFailWithAttemptsLeftIsLogged(t *testing.T) {
	var log bytes.Buffer
	s := open(t, newMemory(t, stream.WithLogger(slog.New(slog.NewTextHandler(&log, nil)))), config{})
	appendTo(t, s, 0, 0)
	m := join(t, group(t, s, groupConfig{}))
	require.NoError(t, m.Fail(t.Context(), poll(t, m).Position, errBoom))
	require.NoError(t, m.Leave(t.Context()))
	require.Contains(t, log.String(), `tried again" stream=s group=g partition=0 offset=0 attempt=1 error=boom`)
}
