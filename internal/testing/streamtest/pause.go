package streamtest

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var pauseTests = []func(*env){
	pauseKeepsMembersAndResumeRepeatsNothing,
	pauseWaitsForHandlersAndPolledRecords,
	pauseEvictsAMemberThatOutlastsItsSession,
	pauseOutlastsMembersAndASeek,
}

func pauseKeepsMembersAndResumeRepeatsNothing(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{})
	h, got := collector()
	e.consume(g, h)
	e.pollInto(g, h)
	e.append(s, 0, 0)
	receive(e, got, 1)
	members := e.await(balanced(2)).Members

	require.NoError(e, g.Pause(e.ctx))
	require.NoError(e, g.Pause(e.ctx), "it may be repeated")
	e.append(s, 0, 1)
	e.append(s, 1, 2)
	other, alsoGot := collector()
	e.consume(e.group(s, "other", groupConfig{}), other)
	receive(e, alsoGot, 3)
	require.ErrorIs(e, g.Flush(briefly(e.T)), context.DeadlineExceeded)
	require.Empty(e, got)
	stats := e.stats().Groups
	require.True(e, stats[0].Paused)
	require.False(e, stats[1].Paused)
	require.Equal(e, members, stats[0].Members)
	require.Equal(e, []string{"", ""}, owners(stats[0]))
	require.EqualValues(e, 2, stats[0].Lag)

	require.NoError(e, g.Resume(e.ctx))
	require.NoError(e, g.Resume(e.ctx), "it may be repeated")
	require.NoError(e, g.Flush(e.ctx))
	require.ElementsMatch(e, []int{1, 2}, numbers(receive(e, got, 2)))
	require.Empty(e, got)
	require.False(e, e.await(balanced(2)).Paused)
}

// blocking returns a handler that tells of each record, and then waits until release is closed.
func blocking() (h func(context.Context, record) error, got chan record, release chan struct{}) {
	got, release = make(chan record, 16), make(chan struct{})
	return func(ctx context.Context, r record) error {
		got <- r
		select {
		case <-release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}, got, release
}

func pauseWaitsForHandlersAndPolledRecords(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{SessionTimeout: patience})
	e.append(s, 0, 0, 1)
	e.append(s, 1, 2, 3)
	h, got, release := blocking()
	e.consume(g, h, stream.Assign(0))
	m := e.join(g, stream.Assign(1))
	receive(e, got, 1)
	e.poll(m, 1)

	paused := background(func() error { return g.Pause(e.ctx) })
	e.await(func(g stream.GroupStats) bool { return g.Paused })
	require.ErrorIs(e, g.Pause(briefly(e.T)), context.DeadlineExceeded)
	close(release)
	require.ErrorIs(e, g.Pause(briefly(e.T)), context.DeadlineExceeded)
	require.NoError(e, m.Commit(e.ctx, at(1, 0)))
	require.NoError(e, <-paused)
	e.pollsNothing(m)
	require.Equal(e, at(1, 1), e.stats().Groups[0].Positions[1].Position)
	require.Positive(e, e.stats().Groups[0].Positions[0].Offset)
}

func pauseEvictsAMemberThatOutlastsItsSession(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{SessionTimeout: session})
	e.append(s, 0, 0)
	h, got, release := blocking()
	e.consume(g, h)
	receive(e, got, 1)

	require.NoError(e, g.Pause(e.ctx))
	require.EqualValues(e, 1, e.await(func(g stream.GroupStats) bool { return len(g.Members) == 1 }).Lag, "it has joined again")
	close(release)
	require.NoError(e, g.Resume(e.ctx))
	again := receive(e, got, 1)[0]
	require.Equal(e, at(0, 0), again.Position)
	require.Equal(e, 1, again.Attempt)
}

func pauseOutlastsMembersAndASeek(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, 0, 1)
	require.NoError(e, g.Pause(e.ctx))
	require.NoError(e, g.Seek(e.ctx, stream.From(at(0, 1))))
	for _, opts := range [][]stream.MemberOption{nil, {stream.Assign(0)}} {
		m := e.join(e.group(s, "g", groupConfig{}), opts...)
		e.pollsNothing(m)
		require.NoError(e, m.Leave(e.ctx))
	}
	require.NoError(e, g.Resume(e.ctx))
	m := e.join(g)
	require.Equal(e, []int{1}, numbers(e.poll(m, 1)))
	require.NoError(e, m.Leave(e.ctx))

	require.NoError(e, g.Pause(e.ctx))
	require.NoError(e, g.Delete(e.ctx))
	for _, err := range []error{g.Pause(e.ctx), g.Resume(e.ctx), g.Move(e.ctx, at(0, 0)), errOf(g.Skip(e.ctx, at(0, 0))), errOf(g.Requeue(e.ctx))} {
		require.ErrorIs(e, err, stream.ErrNotFound)
	}
	e.group(s, "g", groupConfig{})
	require.False(e, e.stats().Groups[0].Paused)
}
