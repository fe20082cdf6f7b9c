package streamtest

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var flushTests = []func(*env){
	flushWaitsForTheCommitOfEveryEarlierEvent,
	flushDoesNotWaitForLaterEvents,
	flushEndsWhenTheEventsAreRemoved,
	flushEndsWhenTheGroupIsDeleted,
}

func flushWaitsForTheCommitOfEveryEarlierEvent(e *env) {
	s := e.open(config{Partitions: 3})
	g := e.group(s, "g", groupConfig{Filter: func(r record) bool { return r.Value.N != 2 }})
	require.NoError(e, g.Flush(e.ctx), "there is nothing to wait for")
	e.append(s, 0, 0)
	e.append(s, 2, 1, 2)
	m := e.join(g)
	e.poll(m, 2)
	require.NoError(e, m.Commit(e.ctx, at(0, 0)))
	require.ErrorIs(e, g.Flush(briefly(e.T)), context.DeadlineExceeded)

	flushed := background(func() error { return g.Flush(e.ctx) })
	require.NoError(e, m.Commit(e.ctx, at(2, 0)))
	e.pollsNothing(m)
	require.NoError(e, <-flushed)
	require.Zero(e, e.stats().Groups[0].Lag)
}

// Each event here appends another, so the group is never without lag.
func flushDoesNotWaitForLaterEvents(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, 0)
	e.consume(g, func(ctx context.Context, _ record) error { return errOf(s.Append(ctx, event{})) })
	require.NoError(e, g.Flush(e.ctx))
	require.Positive(e, e.stats().Groups[0].Positions[0].Offset)
}

func flushEndsWhenTheEventsAreRemoved(e *env) {
	s := e.open(config{MaxAge: 3 * moment})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, 0)
	require.NoError(e, g.Flush(e.ctx))
	require.EqualValues(e, 1, e.stats().Groups[0].Lost)
}

func flushEndsWhenTheGroupIsDeleted(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, 0)
	flushed := background(func() error { return g.Flush(e.ctx) })
	require.ErrorIs(e, g.Flush(briefly(e.T)), context.DeadlineExceeded)
	require.NoError(e, g.Delete(e.ctx))
	require.ErrorIs(e, <-flushed, stream.ErrNotFound)
}
