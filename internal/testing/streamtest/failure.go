package streamtest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var failureTests = []func(*env){
	failingHandlerIsRetriedAndThenPassedOver,
	everyAttemptStartsWithALiveContext,
	panicGoexitAndPermanentErrorsBecomeDeadLetters,
	undecodablePayloadIsADeadLetterAtOnce,
	partitionWaitsForRoomForADeadLetter,
	failWaitsForRoomForADeadLetter,
	redriveGoesOldestFirstAndKeepsFailures,
}

var errBoom = errors.New("boom")

func failAll(context.Context, record) error { return errBoom }

func failingHandlerIsRetriedAndThenPassedOver(e *env) {
	const backoff = 30 * time.Millisecond
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{Attempts: 3, Backoff: backoff})
	e.append(s, 0, 0, 1)
	calls := make(chan record, 8)
	e.consume(g, func(_ context.Context, r record) error {
		r.Time = time.Now()
		if calls <- r; r.Value.N == 0 {
			return errBoom
		}
		return nil
	})
	got := receive(e, calls, 4)
	require.Equal(e, []int{0, 0, 0, 1}, numbers(got))
	for i, attempt := range []int{1, 2, 3, 1} {
		require.Equal(e, attempt, got[i].Attempt)
	}
	require.GreaterOrEqual(e, got[1].Time.Sub(got[0].Time), backoff)
	require.GreaterOrEqual(e, got[2].Time.Sub(got[1].Time), 2*backoff)

	require.Equal(e, 1, e.await(caughtUp).DeadLetters)
	dead := deadLetters(e, g)[0]
	require.Equal(e, at(0, 0), dead.Position)
	require.Equal(e, 3, dead.Attempt)
	require.Equal(e, "boom", dead.Cause)
	require.Nil(e, dead.Raw)
}

func everyAttemptStartsWithALiveContext(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{Attempts: 3, Backoff: time.Millisecond})
	e.append(s, 0, 0)
	e.consume(g, func(ctx context.Context, _ record) error {
		assert.NoError(e, ctx.Err())
		ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		<-ctx.Done()
		return ctx.Err()
	})
	e.await(caughtUp)
	dead := deadLetters(e, g)[0]
	require.Equal(e, 3, dead.Attempt)
	require.Equal(e, context.DeadlineExceeded.Error(), dead.Cause)
}

func panicGoexitAndPermanentErrorsBecomeDeadLetters(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{Attempts: 2, Backoff: time.Millisecond, Filter: func(r record) bool {
		if r.Value.N == 3 {
			panic("bad filter")
		}
		return true
	}})
	e.append(s, 0, span(0, 5)...)
	e.consume(g, func(_ context.Context, r record) error {
		switch r.Value.N {
		case 0:
			panic("bad handler")
		case 1:
			runtime.Goexit()
		case 2:
			return fmt.Errorf("wrapped: %w", stream.Permanent(errBoom))
		}
		return nil
	})
	e.await(caughtUp)
	dead := deadLetters(e, g)
	require.Len(e, dead, 4)
	for i, cause := range []string{"bad handler", "Goexit", "wrapped: boom", "bad filter"} {
		require.Contains(e, dead[i].Cause, cause)
		require.Equal(e, []int{2, 2, 1, 1}[i], dead[i].Attempt)
	}
}

func undecodablePayloadIsADeadLetterAtOnce(e *env) {
	const garbage = "\xff{\n"
	s := e.open(config{})
	e.appendBytes(`{"N":1}`, garbage, `{"N":2}`)
	consumed, polled := e.group(s, "consumed", groupConfig{}), e.group(s, "polled", groupConfig{})
	h, got := collector()
	e.consume(consumed, h)
	require.Equal(e, []int{1, 2}, numbers(receive(e, got, 2)))
	require.Equal(e, []int{1, 2}, numbers(e.poll(e.join(polled), 2)))

	for _, g := range []*group{consumed, polled} {
		n, err := g.Redrive(e.ctx, h)
		require.Zero(e, n)
		require.ErrorIs(e, err, stream.ErrInvalid)
		dead := deadLetters(e, g)
		require.Len(e, dead, 1)
		require.Equal(e, at(0, 1), dead[0].Position)
		require.Equal(e, []byte(garbage), dead[0].Raw)
		require.Equal(e, 1, dead[0].Attempt)
		require.Contains(e, dead[0].Cause, "decoding")
	}
}

func (e *env) discard(g *group, ps ...stream.Position) int {
	e.Helper()
	n, err := g.Discard(e.ctx, ps...)
	require.NoError(e, err)
	return n
}

func partitionWaitsForRoomForADeadLetter(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{Attempts: 1, MaxDeadLetters: 2})
	e.append(s, 0, 0, 1, 2)
	e.consume(g, func(ctx context.Context, r record) error {
		if r.Partition == 0 {
			return errBoom
		}
		return nil
	})
	stats := e.await(func(g stream.GroupStats) bool { return g.Positions[0].Blocked })
	require.Equal(e, 2, stats.DeadLetters)
	require.Equal(e, at(0, 2), stats.Positions[0].Position)
	e.append(s, 1, 3)
	e.await(func(g stream.GroupStats) bool { return g.Positions[1].Offset == 1 })

	require.Equal(e, 1, e.discard(g, at(0, 0)))
	stats = e.await(caughtUp)
	require.False(e, stats.Positions[0].Blocked)
	require.Equal(e, 2, stats.DeadLetters)
}

func failWaitsForRoomForADeadLetter(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{Attempts: 1, MaxDeadLetters: 1})
	e.append(s, 0, 0, 1, 2)
	m := e.join(g)
	require.NoError(e, m.Fail(e.ctx, e.poll(m, 1)[0].Position, errBoom))
	require.ErrorIs(e, m.Fail(e.ctx, e.poll(m, 1)[0].Position, errBoom), stream.ErrFull)
	require.True(e, e.stats().Groups[0].Positions[0].Blocked)
	e.pollsNothing(m)

	e.discard(g, at(0, 0))
	require.Equal(e, []int{2}, numbers(e.poll(m, 1)))
	require.Equal(e, 1, deadLetters(e, g)[0].Value.N)
}

func redriveGoesOldestFirstAndKeepsFailures(e *env) {
	s := e.open(config{Partitions: 2, MaxEvents: 1})
	g := e.group(s, "g", groupConfig{Attempts: 1})
	stop := e.consume(g, failAll)
	for n := range 6 {
		e.append(s, (n+1)%2, n) // each trims the one before: dead letters are copies
		e.await(caughtUp)
	}
	stop()

	var seen []record
	h := func(_ context.Context, r record) error {
		if seen = append(seen, r); r.Value.N == 1 {
			return errBoom
		}
		return nil
	}
	n, err := g.Redrive(e.ctx, h, at(0, 2), at(1, 1), at(1, 99))
	require.NoError(e, err)
	require.Equal(e, 2, n)
	require.Zero(e, e.discard(g))
	require.Equal(e, 1, e.discard(g, at(0, 1), at(0, 1), at(0, 2)))
	n, err = g.Redrive(e.ctx, h)
	require.ErrorIs(e, err, errBoom)
	require.Equal(e, 2, n)
	require.Equal(e, []int{2, 5, 0, 1, 4}, numbers(seen))
	require.Equal(e, 2, seen[0].Attempt)

	dead := deadLetters(e, g)
	require.Len(e, dead, 1)
	require.Equal(e, 1, dead[0].Value.N)
}
