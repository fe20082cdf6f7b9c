package stream_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

func skip(t *testing.T, g *stream.Group[int], p stream.Position) {
	t.Helper()
	skipped, err := g.Skip(t.Context(), p)
	require.NoError(t, err)
	require.True(t, skipped)
}

func TestMemberEvictedByAPauseCannotCommitEvenIfItNoticesNothing(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0)
		stale := join(t, a.group)
		r := poll(t, stale)
		resumed := make(chan struct{})
		a.link.Set(faulty.Faults{Before: func(string, string) error { <-resumed; return nil }})
		commit := start(func() error { return stale.Commit(t.Context(), r.Position) })

		began := time.Now()
		require.NoError(t, b.group.Pause(t.Context()))
		require.Equal(t, timeout, time.Since(began))
		close(resumed)
		require.ErrorIs(t, commit(), stream.ErrNotOwner)
		require.EqualValues(t, 1, groupStats(t, b.stream).Lag)
	})
}

func TestPauseThatIsOvertakenByAResumeSaysSo(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0)
		poll(t, join(t, a.group))
		paused := start(func() error { return b.group.Pause(t.Context()) })
		require.NoError(t, a.group.Resume(t.Context()))
		require.ErrorIs(t, paused(), stream.ErrGroupActive)
	})
}

func TestPauseOutlastsARestartOnAnExclusiveStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(memory.Driver)
		crashed := newProcess(t, store, 1, config{}, groupConfig{})
		appendTo(t, crashed.stream, 0, 0)
		join(t, crashed.group)
		require.NoError(t, crashed.group.Pause(t.Context()))
		require.NoError(t, crashed.link.Close())

		s := open(t, closeLater(t, stream.NewEngine(exclusive{faulty.NewLink(store, 2)}, quiet)), config{})
		g := group(t, s, groupConfig{})
		consume(t, g, succeed)
		time.Sleep(time.Hour)
		require.True(t, groupStats(t, s).Paused)
		require.EqualValues(t, 1, groupStats(t, s).Lag)
		require.NoError(t, g.Resume(t.Context()))
		require.NoError(t, g.Flush(t.Context()))
	})
}

func TestMoverThatStallsLosesItsPartitionsAndChangesNothingLater(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		consume(t, a.group, succeed)
		release := b.holdAt("Swap", "cursor")
		moved := start(func() error { return b.group.Move(t.Context(), at(0, 0)) })
		b.link.Stall()
		appendTo(t, a.stream, 0, 0)
		require.NoError(t, a.group.Flush(t.Context()))
		release()
		b.link.Resume()
		require.ErrorIs(t, moved(), stream.ErrNotOwner)
		require.Zero(t, groupStats(t, a.stream).Lag)
	})
}

func TestMovesOfOverlappingPartitionsTakeTurns(t *testing.T) {
	twoProcesses(t, config{Partitions: 3}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 1, 0, 1, 2)
		release := a.holdAt("Swap", "cursor")
		first := start(func() error { return a.group.Move(t.Context(), at(0, 0), at(1, 1)) })
		second := start(func() error { return b.group.Move(t.Context(), at(1, 2), at(2, 0)) })
		require.NoError(t, b.group.Pause(t.Context()))
		release()
		require.NoError(t, first())
		require.NoError(t, second())
		require.Equal(t, at(1, 2), groupStats(t, a.stream).Positions[1].Position)
		require.True(t, groupStats(t, a.stream).Paused)
	})
}

func TestMoveBackStopsATrimThatHasNotBegun(t *testing.T) {
	twoProcesses(t, config{MaxEvents: 1}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0)
		require.NoError(t, a.group.Move(t.Context(), at(0, 1)))
		release := a.holdAt("Swap", "floor")
		appended := start(func() error { return errOf(a.stream.Append(t.Context(), 1)) })
		require.NoError(t, b.group.Move(t.Context(), at(0, 0)))
		release()
		require.ErrorIs(t, appended(), stream.ErrFull)
	})
}

func TestRequeuedLetterThatKillsItsMembersIsGivenUpAndKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(memory.Driver)
		operator := newProcess(t, store, 0, config{}, groupConfig{})
		appendTo(t, operator.stream, 0, -1, 1)
		skip(t, operator.group, at(0, 0))
		require.NoError(t, errOf(operator.group.Requeue(t.Context(), at(0, 0))))
		for range 3 {
			p := newProcess(t, store, 1, config{}, groupConfig{})
			require.Equal(t, -1, poll(t, join(t, p.group)).Value)
			require.NoError(t, p.link.Close())
		}
		require.Equal(t, 1, poll(t, join(t, operator.group)).Value)
		dead, err := operator.group.DeadLetter(t.Context(), at(0, 0))
		require.NoError(t, err)
		require.Contains(t, dead.Cause, "3 members died")
	})
}

func TestMemberElsewhereAdoptsSettingsWithoutATimer(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		group(t, b.stream, groupConfig{MaxDeadLetters: 1})
		appendTo(t, a.stream, 0, 0, 1)
		consume(t, a.group, func(context.Context, record) error { return stream.Permanent(errBoom) })
		synctest.Wait()
		require.True(t, groupStats(t, b.stream).Positions[0].Blocked)
		group(t, b.stream, groupConfig{MaxDeadLetters: 2})
		synctest.Wait()
		require.Equal(t, 2, groupStats(t, b.stream).DeadLetters)
	})
}

func TestRequeueingCostsBytesInProportionToTheLetters(t *testing.T) {
	written := func(n int) (bytes int64) {
		synctest.Test(t, func(t *testing.T) {
			var total atomic.Int64
			store := &tappedStore{onWrite: func(key string, data []byte) { total.Add(int64(len(key) + len(data))) }}
			s := open(t, closeLater(t, stream.NewEngine(store, quiet)), config{})
			g := group(t, s, groupConfig{Attempts: 1})
			failAll(t, s, g, n)
			total.Store(0)
			require.NoError(t, errOf(g.Requeue(t.Context(), letterPositions(t, g)...)))
			consume(t, g, succeed)
			synctest.Wait()
			require.Zero(t, groupStats(t, s).DeadLetters)
			bytes = total.Load()
		})
		return bytes
	}
	require.Less(t, written(2000), 15*written(200))
}
