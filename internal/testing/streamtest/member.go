package streamtest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var memberTests = []func(*env){
	silentMemberJoinsAgainAtItsNextPoll,
	commitIsCumulativeAndLeaveRepeatsTheRest,
	failCommitsWhatPrecedesAndRewinds,
	partitionMovesOnceItsRecordsAreCommitted,
	partitionsSpreadEvenlyAndFewMove,
	staticMembersTakeOnlyTheirPartitions,
}

func owners(g stream.GroupStats) (all []string) {
	for _, p := range g.Positions {
		all = append(all, p.Owner)
	}
	return all
}

func commitIsCumulativeAndLeaveRepeatsTheRest(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, span(0, 6)...)
	m := e.join(g)
	require.Equal(e, span(0, 2), numbers(e.poll(m, 2)))
	require.Equal(e, span(2, 4), numbers(e.poll(m, 2)))
	require.ErrorIs(e, m.Commit(e.ctx, at(0, 4)), stream.ErrInvalid)
	require.ErrorIs(e, m.Commit(e.ctx, at(1, 0)), stream.ErrInvalid)
	require.NoError(e, m.Commit(e.ctx, at(0, 2)))
	require.NoError(e, m.Commit(e.ctx, at(0, 0), at(0, 2)))
	require.Equal(e, stream.GroupPosition{Position: at(0, 3), Owner: m.ID(), Lag: 3}, untimed(e.stats().Groups[0].Positions[0]))

	require.NoError(e, m.Leave(e.ctx))
	require.NoError(e, m.Leave(e.ctx))
	require.ErrorIs(e, m.Commit(e.ctx, at(0, 3)), stream.ErrNotOwner)
	_, err := m.Poll(e.ctx, 1)
	require.ErrorIs(e, err, stream.ErrClosed)
	rest := e.poll(e.join(g), 3)
	require.Equal(e, span(3, 6), numbers(rest))
	require.Equal(e, 1, rest[0].Attempt)
}

func failCommitsWhatPrecedesAndRewinds(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{Attempts: 3, Backoff: moment})
	e.append(s, 0, span(0, 4)...)
	m := e.join(g)
	e.poll(m, 4)
	failed := time.Now()
	require.NoError(e, m.Fail(e.ctx, at(0, 2), errBoom))
	require.ErrorIs(e, m.Commit(e.ctx, at(0, 3)), stream.ErrInvalid, "that would skip the failure")
	require.Equal(e, stream.GroupPosition{Position: at(0, 2), Owner: m.ID(), Lag: 2, Failures: 1, LastError: "boom"}, untimed(e.stats().Groups[0].Positions[0]))
	again := e.poll(m, 2)
	require.GreaterOrEqual(e, time.Since(failed), moment)
	require.Equal(e, []int{2, 3}, numbers(again))
	require.Equal(e, []int{2, 1}, []int{again[0].Attempt, again[1].Attempt})

	failed = time.Now()
	require.NoError(e, m.Fail(e.ctx, at(0, 2), errBoom))
	require.NoError(e, m.Leave(e.ctx))
	m = e.join(g)
	require.Equal(e, 3, e.poll(m, 1)[0].Attempt, "attempts outlast the member")
	require.GreaterOrEqual(e, time.Since(failed), 2*moment, "and so does the pause")
	require.NoError(e, m.Fail(e.ctx, at(0, 2), errBoom))
	require.Equal(e, 2, deadLetters(e, g)[0].Value.N)
	require.Equal(e, []int{3}, numbers(e.poll(m, 1)))
}

func partitionMovesOnceItsRecordsAreCommitted(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, 0)
	e.append(s, 1, 1)
	first := e.join(g)
	e.poll(first, 2)
	second := e.join(g)
	e.pollsNothing(second)
	require.NoError(e, first.Commit(e.ctx, at(0, 0), at(1, 0)))
	e.await(balanced(2))
	e.append(s, 0, 2)
	e.append(s, 1, 3)
	require.ElementsMatch(e, []int{2, 3}, numbers(append(e.poll(first, 1), e.poll(second, 1)...)))
}

func partitionsSpreadEvenlyAndFewMove(e *env) {
	g := e.group(e.open(config{Partitions: 6}), "g", groupConfig{SessionTimeout: patience})
	members := []*member{e.join(g)}
	before := owners(e.await(balanced(1)))
	moved := func() (n int) {
		after := owners(e.await(balanced(len(members))))
		for p := range after {
			if after[p] != before[p] {
				n++
			}
		}
		before = after
		return n
	}
	for _, want := range []int{3, 2} {
		members = append(members, e.join(g))
		require.Equal(e, want, moved())
	}
	for _, want := range []int{2, 3} {
		require.NoError(e, members[0].Leave(e.ctx))
		members = members[1:]
		require.Equal(e, want, moved())
	}
}

func staticMembersTakeOnlyTheirPartitions(e *env) {
	s := e.open(config{Partitions: 3})
	g := e.group(s, "g", groupConfig{})
	for p := range 3 {
		e.append(s, p, p)
	}
	first, standby := e.join(g, stream.Assign(2)), e.join(g, stream.Assign(0, 2))
	require.Equal(e, []string{standby.ID(), "", first.ID()}, owners(e.stats().Groups[0]))
	require.Equal(e, []int{2}, numbers(e.poll(first, 1)))
	require.Equal(e, []int{0}, numbers(e.poll(standby, 1)))
	require.ErrorIs(e, standby.Commit(e.ctx, at(2, 0), at(0, 0)), stream.ErrNotOwner)
	require.EqualValues(e, 2, e.stats().Groups[0].Lag, "its own partition is committed all the same")

	_, err := g.Join(e.ctx)
	require.ErrorIs(e, err, stream.ErrConfigMismatch)
	_, err = g.Join(e.ctx, stream.Assign(3))
	require.ErrorIs(e, err, stream.ErrInvalid)
	require.NoError(e, first.Leave(e.ctx))
	require.Equal(e, []int{2}, numbers(e.poll(standby, 1)))
	require.NoError(e, standby.Leave(e.ctx))
	require.ElementsMatch(e, []int{1, 2}, numbers(e.poll(e.join(g), 2)))
}

func silentMemberJoinsAgainAtItsNextPoll(e *env) {
	s := e.open(config{})
	e.append(s, 0, 0, 1)
	m := e.join(e.group(s, "g", groupConfig{SessionTimeout: session}))
	e.poll(m, 2)
	spoke := time.Now()
	require.NoError(e, m.Commit(e.ctx, at(0, 0)))
	e.await(func(g stream.GroupStats) bool { return len(g.Members) == 0 })
	require.GreaterOrEqual(e, time.Since(spoke), session)
	require.ErrorIs(e, m.Commit(e.ctx, at(0, 1)), stream.ErrNotOwner)
	require.Equal(e, []int{1}, numbers(e.poll(m, 1)))
	require.NoError(e, m.Commit(e.ctx, at(0, 1)))
}
