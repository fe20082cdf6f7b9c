package streamtest

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var requeueTests = []func(*env){
	amendReplacesOnlyTheLettersPayload,
	requeuedLetterGetsOneAttemptInItsGroupAlone,
	requeuedLetterIsPolledByItself,
	requeuedLetterWaitsForAResumeAndAMember,
	requeuedLetterPassesAWaitingEventAndMakesRoom,
	requeuedLetterSurvivesPanicsAndHonoursRetryAfter,
	letterAmendedInFlightIsNotLost,
}

func (e *env) requeue(g *group, ps ...stream.Position) int {
	e.Helper()
	n, err := g.Requeue(e.ctx, ps...)
	require.NoError(e, err)
	return n
}

func (e *env) deadLetter(g *group, p stream.Position) stream.DeadLetter[event] {
	e.Helper()
	d, err := g.DeadLetter(e.ctx, p)
	require.NoError(e, err)
	return d
}

func (e *env) awaitAttempt(g *group, p stream.Position, attempt int) stream.DeadLetter[event] {
	e.Helper()
	eventually(e.ctx, e.T, func() bool { return e.deadLetter(g, p).Attempt == attempt })
	return e.deadLetter(g, p)
}

func (e *env) awaitLetters(g *group, n int) {
	e.Helper()
	eventually(e.ctx, e.T, func() bool { return len(deadLetters(e, g)) == n })
}

func amendReplacesOnlyTheLettersPayload(e *env) {
	s := e.open(config{Validate: func(v event) error {
		if v.N < 0 {
			return errBoom
		}
		return nil
	}})
	g, other := e.group(s, "g", groupConfig{}), e.group(s, "other", groupConfig{})
	garbage := stream.Message[string]{Key: "k", ID: "id", Time: time.Unix(5, 0), Headers: awkwardMap(), Value: "\xff{\n"}
	raw := openAs(e, stream.Config[string]{Codec: verbatim{}})
	require.NoError(e, errOf(raw.AppendMessages(e.ctx, garbage)))
	require.ErrorIs(e, errOf(g.DeadLetter(e.ctx, at(0, 0))), stream.ErrNotFound)
	require.ErrorIs(e, g.Amend(e.ctx, at(0, 0), event{}), stream.ErrNotFound)
	require.True(e, e.skip(g, at(0, 0)))
	require.True(e, e.skip(other, at(0, 0)))

	want := e.deadLetter(g, at(0, 0))
	require.Equal(e, []byte(garbage.Value), want.Raw)
	require.Equal(e, garbage.Headers, want.Headers)
	require.ErrorIs(e, g.Amend(e.ctx, at(0, 0), event{N: -1}), stream.ErrInvalid)
	require.Equal(e, want, e.deadLetter(g, at(0, 0)))
	for n := range 2 {
		want.Raw, want.Value = nil, event{K: "another", N: n}
		require.NoError(e, g.Amend(e.ctx, at(0, 0), want.Value))
		require.Equal(e, []stream.DeadLetter[event]{want}, deadLetters(e, g))
	}
	require.Equal(e, []byte(garbage.Value), e.deadLetter(other, at(0, 0)).Raw)
	require.Equal(e, garbage.Value, readAll(e, raw, stream.Oldest())[0].Value)
}

func requeuedLetterGetsOneAttemptInItsGroupAlone(e *env) {
	s := e.open(config{})
	e.append(s, 0, -1, -2, 2)
	collect, bystander := collector()
	e.consume(e.group(s, "bystander", groupConfig{}), collect)
	e.bothWays(s, groupConfig{Attempts: 3}, func(g *group, run runner) {
		require.True(e, e.skip(g, at(0, 0)))
		require.True(e, e.skip(g, at(0, 1)))
		h, got := failing()
		run(g, h)
		receive(e, got, 1)
		require.Zero(e, e.requeue(g))
		require.Equal(e, 1, e.requeue(g, at(0, 0), at(0, 0), at(0, 2), at(7, 0)))
		require.Equal(e, "boom", e.awaitAttempt(g, at(0, 0), 2).Cause)

		require.NoError(e, g.Amend(e.ctx, at(0, 1), event{N: 1}))
		require.Equal(e, 1, e.requeue(g, at(0, 1)))
		r := receive(e, got, 1)[0]
		require.Equal(e, []any{at(0, 1), 1, 2}, []any{r.Position, r.Value.N, r.Attempt})
		e.awaitLetters(g, 1)
		require.Equal(e, 2, e.deadLetter(g, at(0, 0)).Attempt, "it was tried once")
		require.Empty(e, got)
	})
	require.Equal(e, []int{-1, -2, 2}, numbers(receive(e, bystander, 3)))
	require.Empty(e, bystander)
}

func requeuedLetterIsPolledByItself(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{SessionTimeout: patience})
	e.append(s, 0, 0, 1, 2)
	require.True(e, e.skip(g, at(0, 0)))
	require.True(e, e.skip(g, at(0, 1)))
	m := e.join(g)
	e.poll(m, 1)
	require.Equal(e, 2, e.requeue(g, at(0, 1), at(0, 0)))
	e.pollsNothing(m)
	require.NoError(e, m.Commit(e.ctx, at(0, 2)))

	require.Equal(e, at(0, 0), e.poll(m, 1)[0].Position)
	e.append(s, 0, 3)
	e.append(s, 1, 4)
	require.Equal(e, []int{4}, numbers(e.poll(m, 1)), "other partitions go on")
	require.NoError(e, m.Commit(e.ctx, at(0, 2)), "a repeated commit does not cover the letter")
	require.ErrorIs(e, m.Commit(e.ctx, at(0, 3)), stream.ErrInvalid)
	e.pollsNothing(m)
	require.Len(e, deadLetters(e, g), 2)

	require.NoError(e, m.Commit(e.ctx, at(0, 0)))
	require.Equal(e, 1, e.stats().Groups[0].DeadLetters)
	require.NoError(e, m.Commit(e.ctx, at(0, 0)), "it may be repeated")
	require.Equal(e, at(0, 1), e.poll(m, 1)[0].Position)
	require.NoError(e, m.Fail(e.ctx, at(0, 1), errBoom))
	require.Equal(e, "boom", e.deadLetter(g, at(0, 1)).Cause)
	require.Equal(e, []int{3}, numbers(e.poll(m, 1)))
}

func requeuedLetterWaitsForAResumeAndAMember(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, 0, 1)
	require.True(e, e.skip(g, at(0, 0)))
	require.True(e, e.skip(g, at(0, 1)))
	require.NoError(e, g.Pause(e.ctx))
	require.Equal(e, 2, e.requeue(g, at(0, 0), at(0, 1)))
	require.NoError(e, g.Flush(e.ctx), "it ignores requeued letters")
	require.Equal(e, 1, e.discard(g, at(0, 0)))
	require.NoError(e, g.Resume(e.ctx))

	// Leaving with it in hand is neither a failure nor a death.
	for range 5 {
		m := e.join(g)
		r := e.poll(m, 1)[0]
		require.Equal(e, []any{at(0, 1), 2}, []any{r.Position, r.Attempt})
		require.NoError(e, m.Leave(e.ctx))
	}
}

func requeuedLetterPassesAWaitingEventAndMakesRoom(e *env) {
	s := e.open(config{})
	e.append(s, 0, -1, -2, 2)
	e.bothWays(s, groupConfig{Attempts: 1, MaxDeadLetters: 1, MaxBackoff: time.Hour}, func(g *group, run runner) {
		h, got := failing()
		run(g, h)
		require.Equal(e, "boom", e.awaitPosition(g, func(p stream.GroupPosition) bool { return p.Blocked }).LastError)
		require.NoError(e, g.Amend(e.ctx, at(0, 0), event{}))
		require.Equal(e, 1, e.requeue(g, at(0, 0)))
		require.Equal(e, []int{0, 2}, numbers(receive(e, got, 2)))
		require.Equal(e, -2, e.deadLetter(g, at(0, 1)).Value.N)
	})
}

func requeuedLetterSurvivesPanicsAndHonoursRetryAfter(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, 0)
	require.True(e, e.skip(g, at(0, 0)))
	var calls atomic.Int32
	e.consume(g, func(_ context.Context, r record) error {
		switch {
		case r.Attempt == 2:
			panic("boom")
		case r.Attempt == 3:
			runtime.Goexit()
		case calls.Add(1) <= 5:
			return stream.RetryAfter(errors.New("busy"), time.Millisecond)
		}
		return nil
	})
	for i, cause := range []string{"boom", "Goexit"} {
		e.requeue(g, at(0, 0))
		require.Contains(e, e.awaitAttempt(g, at(0, 0), 2+i).Cause, cause)
	}
	e.requeue(g, at(0, 0))
	e.awaitLetters(g, 0)
	require.EqualValues(e, 6, calls.Load())
}

func letterAmendedInFlightIsNotLost(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, 0)
	require.True(e, e.skip(g, at(0, 0)))
	e.requeue(g, at(0, 0))
	m := e.join(g)
	require.Equal(e, []int{0}, numbers(e.poll(m, 1)))
	require.NoError(e, g.Amend(e.ctx, at(0, 0), event{N: 1}))
	require.NoError(e, m.Fail(e.ctx, at(0, 0), errBoom))
	require.Equal(e, []int{1}, numbers(e.poll(m, 1)))
	require.NoError(e, g.Amend(e.ctx, at(0, 0), event{N: 2}))
	require.NoError(e, m.Commit(e.ctx, at(0, 0)))
	require.Equal(e, []int{2}, numbers(e.poll(m, 1)))
	require.NoError(e, m.Commit(e.ctx, at(0, 0)))
	require.Empty(e, deadLetters(e, g))
}
