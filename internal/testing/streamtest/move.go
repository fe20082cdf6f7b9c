package streamtest

import (
	"context"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var moveTests = []func(*env){
	moveRewindsRunningMembersAndKeepsDeadLetters,
	moveTakesOnlyTheNamedPartitions,
	moveClearsFailuresAndLeavesAPause,
	moveToARemovedOffsetCountsAsLost,
	statsSayWhyAGroupLagsAndSkipGetsItGoing,
	skipNeedsRoomForItsDeadLetter,
	oldestIsWhenTheFirstUnhandledEventWasStored,
}

// stubborn leaves a failed event waiting for longer than any test.
var stubborn = groupConfig{Attempts: stream.Forever, Backoff: time.Hour}

// failing returns a handler that fails the events with a negative number, and sends the rest to the channel.
func failing() (func(context.Context, record) error, chan record) {
	collect, got := collector()
	return func(ctx context.Context, r record) error {
		if r.Value.N < 0 {
			return errBoom
		}
		return collect(ctx, r)
	}, got
}

func hasFailed(p stream.GroupPosition) bool { return p.Failures > 0 }

func (e *env) skip(g *group, p stream.Position) bool {
	e.Helper()
	skipped, err := g.Skip(e.ctx, p)
	require.NoError(e, err)
	return skipped
}

func moveRewindsRunningMembersAndKeepsDeadLetters(e *env) {
	s := e.open(config{})
	e.append(s, 0, -1, 1, 2)
	e.bothWays(s, groupConfig{Attempts: 1}, func(g *group, run runner) {
		h, got := failing()
		run(g, h)
		receive(e, got, 2)
		require.NoError(e, g.Move(e.ctx, at(0, 2)))
		require.Equal(e, []int{2}, numbers(receive(e, got, 1)))
		require.Len(e, deadLetters(e, g), 1)

		oldest, err := s.Positions(e.ctx, stream.Oldest())
		require.NoError(e, err)
		require.NoError(e, g.Move(e.ctx, oldest...))
		require.Equal(e, []int{1, 2}, numbers(receive(e, got, 2)))
		require.NoError(e, g.Flush(e.ctx))
		require.Len(e, deadLetters(e, g), 1, "an event that fails again has one letter")
		require.Empty(e, got)
	})
}

func moveTakesOnlyTheNamedPartitions(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{SessionTimeout: patience})
	e.append(s, 0, 0)
	m := e.join(g)
	e.poll(m, 1)
	require.NoError(e, g.Move(e.ctx), "it names nothing")
	require.NoError(e, g.Move(e.ctx, at(1, 0)), "the record in hand does not hold it up")
	require.ErrorIs(e, g.Move(briefly(e.T), at(0, 1)), context.DeadlineExceeded)
	require.NoError(e, m.Commit(e.ctx, at(0, 0)))
	require.Equal(e, []string{m.ID()}, e.await(balanced(1)).Members)
	e.append(s, 0, 1)
	require.Equal(e, []int{1}, numbers(e.poll(m, 1)), "a Move that gave up has given the partition back")
}

func moveClearsFailuresAndLeavesAPause(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", stubborn)
	e.append(s, 0, -1, 1, 2)
	h, got := failing()
	e.consume(g, h)
	e.awaitPosition(g, hasFailed)
	require.NoError(e, g.Pause(e.ctx))
	require.Equal(e, "boom", e.stats().Groups[0].Positions[0].LastError)

	require.NoError(e, g.Move(e.ctx, at(0, 2)))
	stats := e.stats().Groups[0]
	require.True(e, stats.Paused)
	require.Equal(e, stream.GroupPosition{Position: at(0, 2), Lag: 1, Oldest: stats.Positions[0].Oldest}, stats.Positions[0])
	require.ErrorIs(e, g.Flush(briefly(e.T)), context.DeadlineExceeded)
	require.NoError(e, g.Resume(e.ctx))
	require.Equal(e, []int{2}, numbers(receive(e, got, 1)))
}

func moveToARemovedOffsetCountsAsLost(e *env) {
	s := e.open(config{MaxEvents: 2, OnFull: stream.DropOldest})
	e.append(s, 0, span(0, 5)...)
	g := e.group(s, "g", groupConfig{})
	require.NoError(e, g.Move(e.ctx, at(0, 1)))
	require.EqualValues(e, 2, e.stats().Groups[0].Lost)
	first := e.poll(e.join(g), 1)[0]
	require.Equal(e, at(0, 3), first.Position)
	require.EqualValues(e, 2, first.Lost)
}

func statsSayWhyAGroupLagsAndSkipGetsItGoing(e *env) {
	s := e.open(config{})
	e.append(s, 0, 0, -1, 2)
	e.bothWays(s, stubborn, func(g *group, run runner) {
		h, got := failing()
		began := time.Now()
		run(g, h)
		stuck := e.awaitPosition(g, hasFailed)
		require.Equal(e, at(0, 1), stuck.Position)
		require.Equal(e, "boom", stuck.LastError)
		require.WithinRange(e, stuck.RetryAt, began.Add(time.Hour-time.Minute), time.Now().Add(time.Hour+time.Minute))

		for _, elsewhere := range []uint64{0, 2, 3, 99} {
			require.False(e, e.skip(g, at(0, elsewhere)))
		}
		require.Empty(e, deadLetters(e, g))
		require.True(e, e.skip(g, stuck.Position))
		require.False(e, e.skip(g, stuck.Position), "it has moved on")
		require.Equal(e, []int{0, 2}, numbers(receive(e, got, 2)))

		dead := deadLetters(e, g)
		require.Len(e, dead, 1)
		require.Equal(e, stuck.Position, dead[0].Position)
		require.Equal(e, -1, dead[0].Value.N)
		require.Equal(e, 1, dead[0].Attempt)
		require.Equal(e, "skipped, after: boom", dead[0].Cause)
		done := e.awaitPosition(g, func(p stream.GroupPosition) bool { return p.Lag == 0 })
		require.Equal(e, stream.GroupPosition{Position: at(0, 3), Owner: done.Owner}, done)
	})
}

func skipNeedsRoomForItsDeadLetter(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{MaxDeadLetters: 1})
	e.append(s, 0, 0, 1)
	require.True(e, e.skip(g, at(0, 0)))
	require.ErrorIs(e, errOf(g.Skip(e.ctx, at(0, 1))), stream.ErrFull)
	require.EqualValues(e, 1, e.stats().Groups[0].Lag)
	require.Len(e, deadLetters(e, g), 1)
}

func oldestIsWhenTheFirstUnhandledEventWasStored(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{})
	// An engine may look at large events in another way.
	for p, size := range []int{1, 100_000} {
		in := openAs(e, stream.Config[string]{Codec: verbatim{}}).WithRouter(func(string, int) int { return p })
		for _, happened := range []time.Time{{}, {}, {}, time.Unix(1, 0)} {
			require.NoError(e, errOf(in.AppendMessages(e.ctx, stream.Message[string]{Time: happened, Value: strings.Repeat("x", size)})))
		}
		oldestAt := func(offset uint64) time.Time {
			require.NoError(e, g.Move(e.ctx, at(p, offset)))
			return e.stats().Groups[0].Positions[p].Oldest
		}
		records := readAll(e, in, stream.Oldest(), stream.Only(p))
		for _, r := range records[:3] {
			require.WithinDuration(e, r.Time, oldestAt(r.Offset), 0)
		}
		require.False(e, oldestAt(3).Before(records[2].Time), "the message's own time does not count")
		require.Zero(e, oldestAt(4))
	}
}
