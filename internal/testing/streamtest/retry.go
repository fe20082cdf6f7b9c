package streamtest

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/stream"
)

var retryTests = []func(*env){
	foreverOutlastsAnOutageButNotAPermanentError,
	retryAfterWaitsAndUsesNoAttempt,
	handOverCutsRetryAfterToMaxBackoff,
	partitionWithNoRoomForADeadLetterRecoversByItself,
	permanentFailureWithNoRoomIsNotTriedAgain,
	goexitInAFilterUsesAnAttempt,
	eventThatSilencesItsMembersBecomesADeadLetter,
}

// A runner starts a member that gives each record to a handler.
type runner func(g *group, h eventbus.Handler[record]) (stop func())

// bothWays runs a test on a group that consumes, and then on one that polls.
func (e *env) bothWays(s *events, c groupConfig, test func(g *group, run runner)) {
	test(e.group(s, "consumed", c), func(g *group, h eventbus.Handler[record]) func() { return e.consume(g, h) })
	test(e.group(s, "polled", c), e.pollInto)
}

// pollInto is consume for a member that polls.
func (e *env) pollInto(g *group, h eventbus.Handler[record]) (stop func()) {
	ctx, cancel := context.WithCancel(e.ctx)
	m := e.join(g)
	done := background(func() error {
		for ctx.Err() == nil {
			records, err := m.Poll(ctx, 1)
			if err != nil {
				assert.ErrorIs(e, err, context.Canceled)
				break
			}
			if failure := h(ctx, records[0]); failure == nil {
				assert.NoError(e, m.Commit(e.ctx, records[0].Position))
			} else if err := m.Fail(e.ctx, records[0].Position, failure); err != nil {
				assert.ErrorIs(e, err, stream.ErrFull)
			}
		}
		return m.Leave(e.ctx)
	})
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(e, <-done)
	})
	e.Cleanup(stop)
	return stop
}

// awaitPosition returns a group's place in partition 0 once it meets the condition.
func (e *env) awaitPosition(g *group, met func(stream.GroupPosition) bool) (p stream.GroupPosition) {
	e.Helper()
	eventually(e.ctx, e.T, func() bool {
		for _, stats := range e.stats().Groups {
			if stats.Name == g.Name() {
				p = stats.Positions[0]
			}
		}
		return met(p)
	})
	return p
}

func foreverOutlastsAnOutageButNotAPermanentError(e *env) {
	s := e.open(config{})
	e.append(s, 0, 0, 1, 2, 3)
	e.bothWays(s, groupConfig{Attempts: stream.Forever, Backoff: time.Millisecond, MaxBackoff: time.Millisecond}, func(g *group, run runner) {
		run(g, func(_ context.Context, r record) error {
			switch {
			case r.Value.N == 0 && r.Attempt < 12:
				return errBoom
			case r.Value.N == 1:
				return stream.Permanent(stream.RetryAfter(errBoom, time.Hour))
			case r.Value.N == 2:
				return stream.RetryAfter(stream.Permanent(errBoom), time.Hour)
			}
			return nil
		})
		require.NoError(e, g.Flush(e.ctx))
		dead := deadLetters(e, g)
		require.Len(e, dead, 2)
		require.Equal(e, []int{1, 2}, []int{dead[0].Value.N, dead[1].Value.N})
	})
}

func retryAfterWaitsAndUsesNoAttempt(e *env) {
	const wait = 30 * time.Millisecond
	s := e.open(config{})
	e.append(s, 0, 0, 1)
	e.bothWays(s, groupConfig{Attempts: 1, Backoff: time.Millisecond, MaxBackoff: time.Millisecond}, func(g *group, run runner) {
		calls, n := make(chan record, 8), 0
		run(g, func(_ context.Context, r record) error {
			r.Time = time.Now()
			calls <- r
			if n++; n < 3 {
				return fmt.Errorf("wrapped: %w", stream.RetryAfter(errBoom, wait))
			}
			return nil
		})
		got := receive(e, calls, 4)
		require.Equal(e, []int{0, 0, 0, 1}, numbers(got))
		require.Equal(e, 1, got[2].Attempt)
		require.GreaterOrEqual(e, got[2].Time.Sub(got[0].Time), 2*wait)
		require.Empty(e, deadLetters(e, g))
	})
}

func handOverCutsRetryAfterToMaxBackoff(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{MaxBackoff: moment})
	e.append(s, 0, 0)
	m := e.join(g)
	require.NoError(e, m.Fail(e.ctx, e.poll(m, 1)[0].Position, stream.RetryAfter(errBoom, time.Hour)))
	e.append(s, 1, 1)
	require.Equal(e, []int{1}, numbers(e.poll(m, 1)), "only its own partition waits")
	require.NoError(e, m.Commit(e.ctx, at(1, 0)))
	e.pollsNothing(m)
	require.NoError(e, m.Leave(e.ctx))

	began := time.Now()
	require.Equal(e, 1, e.poll(e.join(g), 1)[0].Attempt)
	require.GreaterOrEqual(e, time.Since(began), moment)
}

var roomForOne = groupConfig{Attempts: 1, MaxDeadLetters: 1, Backoff: time.Millisecond, MaxBackoff: 10 * time.Millisecond}

func partitionWithNoRoomForADeadLetterRecoversByItself(e *env) {
	s := e.open(config{})
	e.append(s, 0, 0, 1, 2)
	e.bothWays(s, roomForOne, func(g *group, run runner) {
		var over atomic.Bool
		run(g, func(context.Context, record) error {
			if over.Load() {
				return nil
			}
			return errBoom
		})
		require.True(e, e.awaitPosition(g, func(p stream.GroupPosition) bool { return p.Failures >= 2 }).Blocked)
		over.Store(true)
		require.False(e, e.awaitPosition(g, func(p stream.GroupPosition) bool { return p.Lag == 0 }).Blocked)
		require.Len(e, deadLetters(e, g), 1)
	})
}

func permanentFailureWithNoRoomIsNotTriedAgain(e *env) {
	s := e.open(config{})
	e.append(s, 0, 0, 1)
	e.bothWays(s, roomForOne, func(g *group, run runner) {
		var calls atomic.Int32
		run(g, func(context.Context, record) error {
			calls.Add(1)
			return stream.Permanent(errBoom)
		})
		e.awaitPosition(g, func(p stream.GroupPosition) bool { return p.Blocked })
		require.ErrorIs(e, g.Flush(briefly(e.T)), context.DeadlineExceeded)
		e.discard(g, at(0, 0))
		require.NoError(e, g.Flush(e.ctx))
		require.EqualValues(e, 2, calls.Load())
	})
}

func goexitInAFilterUsesAnAttempt(e *env) {
	s := e.open(config{})
	e.append(s, 0, 0, 1, 2)
	c := groupConfig{Attempts: 2, Backoff: time.Millisecond, Filter: func(r record) bool {
		if r.Value.N == 1 {
			runtime.Goexit()
		}
		return true
	}}
	e.bothWays(s, c, func(g *group, run runner) {
		h, got := collector()
		run(g, h)
		require.Equal(e, []int{0, 2}, numbers(receive(e, got, 2)))
		dead := deadLetters(e, g)
		require.Len(e, dead, 1)
		require.Equal(e, 2, dead[0].Attempt)
		require.Contains(e, dead[0].Cause, "Goexit")
	})
	require.Equal(e, []int{0, 2}, numbers(e.poll(e.join(e.group(s, "uncommitted", c)), 2)))
}

// Falling silent is the one way to die that every engine has.
func eventThatSilencesItsMembersBecomesADeadLetter(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{Attempts: 1, SessionTimeout: session})
	e.append(s, 0, 0, 1, 2)
	for range 2 {
		require.Equal(e, []int{0, 1, 2}, numbers(e.poll(e.join(g), 3)))
	}
	m := e.join(g)
	require.NoError(e, m.Commit(e.ctx, e.poll(m, 1)[0].Position))
	records, err := m.Poll(e.ctx, 3)
	require.NoError(e, err)
	require.Equal(e, []int{1}, numbers(records), "suspects come one at a time")

	require.Equal(e, []int{2}, numbers(e.poll(e.join(g), 1)))
	dead := deadLetters(e, g)
	require.Len(e, dead, 1)
	require.Equal(e, at(0, 1), dead[0].Position)
	require.Contains(e, dead[0].Cause, "3 members died")
}
