package streamtest

import (
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var retentionTests = []func(*env){
	fullPartitionLetsGoOnlyOfWhatEveryGroupHandled,
	seekingBackProtectsEventsAgain,
	blockWaitsForTheSlowestGroup,
	dropOldestTellsTheGroupWhatItLost,
	maxAgeTellsTheGroupWhatItLost,
}

func (e *env) refused(s *events, because string) {
	e.Helper()
	_, err := s.Append(e.ctx, event{})
	require.ErrorIs(e, err, stream.ErrFull)
	require.ErrorContains(e, err, because)
}

// handle makes a group commit its next n records.
func (e *env) handle(g *group, n int) {
	e.Helper()
	m := e.join(g)
	require.NoError(e, m.Commit(e.ctx, e.poll(m, n)[n-1].Position))
	require.NoError(e, m.Leave(e.ctx))
}

func fullPartitionLetsGoOnlyOfWhatEveryGroupHandled(e *env) {
	s := e.open(config{MaxEvents: 3})
	e.append(s, 0, 0, 1, 2)
	e.refused(s, "DropOldest")

	fast, slow := e.group(s, "fast", groupConfig{}), e.group(s, "slow", groupConfig{})
	e.handle(fast, 3)
	e.refused(s, `"slow"`)
	e.handle(slow, 1)
	e.append(s, 0, 3)
	e.refused(s, `"slow"`)
	require.Equal(e, []int{1, 2, 3}, numbers(readAll(e, s, stream.Oldest())))

	require.NoError(e, slow.Delete(e.ctx))
	e.append(s, 0, 4, 5)
	e.refused(s, `"fast"`)
	require.Equal(e, []stream.Bounds{{First: 3, Next: 6}}, e.stats().Bounds)
}

func seekingBackProtectsEventsAgain(e *env) {
	s := e.open(config{MaxEvents: 2})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, 0, 1)
	e.handle(g, 2)
	e.append(s, 0, 2)
	require.NoError(e, g.Seek(e.ctx, stream.Oldest()))
	e.refused(s, `"g"`)

	require.NoError(e, g.Seek(e.ctx, stream.From(at(0, 0))))
	r := e.poll(e.join(g), 1)[0]
	require.Equal(e, at(0, 1), r.Position)
	require.EqualValues(e, 1, r.Lost)
}

func blockWaitsForTheSlowestGroup(e *env) {
	s := e.open(config{MaxEvents: 4, OnFull: stream.Block})
	g := e.group(s, "g", groupConfig{})
	e.append(s, 0, span(0, 4)...)
	_, err := s.Append(briefly(e.T), event{N: -1})
	require.ErrorIs(e, err, context.DeadlineExceeded)

	h, got := collector()
	e.consume(g, h)
	e.append(s, 0, span(4, 30)...)
	require.Equal(e, span(0, 30), numbers(receive(e, got, 30)))
	require.Zero(e, e.await(caughtUp).Lost)
}

func dropOldestTellsTheGroupWhatItLost(e *env) {
	s := e.open(config{MaxEvents: 3, OnFull: stream.DropOldest})
	g := e.group(s, "g", groupConfig{Filter: func(r record) bool { return r.Value.N != 7 }})
	e.append(s, 0, span(0, 10)...)
	require.Equal(e, stream.GroupPosition{Position: at(0, 0), Lag: 3, Lost: 7}, untimed(e.stats().Groups[0].Positions[0]))

	h, got := collector()
	e.consume(g, h)
	records := receive(e, got, 2)
	require.Equal(e, []int{8, 9}, numbers(records))
	require.EqualValues(e, 7, records[0].Lost, "a filter must not hide the loss")
	require.Zero(e, records[1].Lost)
	require.EqualValues(e, 7, e.await(caughtUp).Lost)
}

func maxAgeTellsTheGroupWhatItLost(e *env) {
	const age = 300 * time.Millisecond
	s := e.open(config{MaxAge: age})
	g := e.group(s, "g", groupConfig{})
	began := time.Now()
	e.append(s, 0, 0, 1)
	e.await(func(g stream.GroupStats) bool { return g.Lost == 2 })
	require.GreaterOrEqual(e, time.Since(began), age)
	require.Empty(e, readAll(e, s, stream.From(at(0, 0))))

	require.Zero(e, e.open(config{MaxAge: -1}).Settings().MaxAge)
	e.append(s, 0, 2)
	r := e.poll(e.join(g), 1)[0]
	require.Equal(e, at(0, 2), r.Position)
	require.EqualValues(e, 2, r.Lost)
}
