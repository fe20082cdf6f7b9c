package streamtest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/stream"
)

var groupTests = []func(*env){
	slowHandlersKeepTheirPartitions,
	successorFinishesWhatADeadMemberBegan,
	everyGroupGetsEveryEvent,
	reopenedGroupStartsWhereItStopped,
	handOversRepeatNothingAndKeepOrder,
	partitionsAreHandledConcurrently,
	stopWaitsForHandlersAndUsesNoAttempt,
	filteredRecordsAreCommittedUnhandled,
	seekAndDeleteWaitForMembersToLeave,
	deletingTheStreamEndsItsReaders,
	closingTheEngineEndsItsReaders,
}

func everyGroupGetsEveryEvent(e *env) {
	s := e.open(config{Partitions: 2})
	e.append(s, 0, 0, 1)
	early := e.group(s, "early", groupConfig{})
	late := e.group(s, "late", groupConfig{Start: stream.Newest()})
	e.append(s, 1, 2, 3, 4)

	groups := e.stats().Groups
	require.Equal(e, "early", groups[0].Name)
	require.EqualValues(e, 5, groups[0].Lag)
	require.Equal(e, []stream.GroupPosition{{Position: at(0, 2)}, {Position: at(1, 0), Lag: 3}}, allUntimed(groups[1].Positions))

	for g, want := range map[*group][]int{early: span(0, 5), late: span(2, 5)} {
		h, got := collector()
		e.consume(g, h)
		require.ElementsMatch(e, want, numbers(receive(e, got, len(want))))
	}
}

func reopenedGroupStartsWhereItStopped(e *env) {
	s := e.open(config{})
	e.append(s, 0, span(1, 11)...)
	ctx, stop := context.WithCancel(e.ctx)
	defer stop()
	var handled []int
	require.NoError(e, e.group(s, "g", groupConfig{}).Consume(ctx, func(_ context.Context, r record) error {
		if handled = append(handled, r.Value.N); len(handled) == 5 {
			stop()
		}
		return nil
	}))
	require.Equal(e, span(1, 6), handled)

	h, got := collector()
	e.consume(e.group(e.open(config{}), "g", groupConfig{Start: stream.Newest()}), h)
	require.Equal(e, span(6, 11), numbers(receive(e, got, 5)))
}

func handOversRepeatNothingAndKeepOrder(e *env) {
	const partitions, burst = 3, 20
	s := e.open(config{Partitions: partitions})
	g := e.group(s, "g", groupConfig{})
	var busy [partitions]atomic.Bool
	var next [partitions]atomic.Uint64
	h := func(_ context.Context, r record) error {
		assert.False(e, busy[r.Partition].Swap(true), "two members are in one partition")
		defer busy[r.Partition].Store(false)
		assert.Equal(e, next[r.Partition].Add(1)-1, r.Offset)
		time.Sleep(time.Millisecond)
		return nil
	}

	var stops []func()
	steps := []int{+1, +1, +1, -1, +1, -1, -1}
	for _, step := range steps {
		_, err := s.AppendMessages(e.ctx, make([]message, partitions*burst)...)
		require.NoError(e, err)
		if step > 0 {
			stops = append(stops, e.consume(g, h))
		} else {
			stops[0]()
			stops = stops[1:]
		}
		e.await(balanced(len(stops)))
	}
	e.await(caughtUp)
	for p := range next {
		require.EqualValues(e, len(steps)*burst, next[p].Load())
	}
}

func partitionsAreHandledConcurrently(e *env) {
	s := e.open(config{Partitions: 2})
	e.append(s, 0, 0)
	e.append(s, 1, 1)
	var both sync.WaitGroup
	both.Add(2)
	e.consume(e.group(s, "g", groupConfig{}), func(context.Context, record) error {
		both.Done()
		both.Wait()
		return nil
	})
	e.await(caughtUp)
}

func slowHandlersKeepTheirPartitions(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{SessionTimeout: session})
	collect, got := collector()
	for range 2 {
		e.consume(g, func(ctx context.Context, r record) error {
			time.Sleep(session * 3 / 2)
			assert.NoError(e, ctx.Err())
			return collect(ctx, r)
		})
	}
	before := e.await(balanced(2))
	e.append(s, 0, 0)
	e.append(s, 1, 1)
	after := e.await(caughtUp)
	require.Len(e, got, 2)
	require.Equal(e, owners(before), owners(after))
}

func successorFinishesWhatADeadMemberBegan(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{SessionTimeout: session})
	e.append(s, 0, 1, 2, 3)
	dead := e.join(g, stream.Assign(0))
	begun := e.poll(dead, 1)[0]

	h, got := collector()
	e.append(s, 1, 10)
	e.consume(g, h, stream.Assign(0, 1))
	require.Equal(e, []int{10, 1, 2, 3}, numbers(receive(e, got, 4)))
	require.ErrorIs(e, dead.Commit(e.ctx, begun.Position), stream.ErrNotOwner)
	require.ErrorIs(e, dead.Fail(e.ctx, begun.Position, errBoom), stream.ErrNotOwner)
}

func stopWaitsForHandlersAndUsesNoAttempt(e *env) {
	s := e.open(config{Partitions: 2})
	g := e.group(s, "g", groupConfig{Attempts: 1})
	e.append(s, 0, 0, 1)
	e.append(s, 1, 2)
	ctx, stop := context.WithCancel(e.ctx)
	defer stop()
	started := make(chan record, 3)
	done := background(func() error {
		return g.Consume(ctx, func(handling context.Context, r record) error {
			started <- r
			<-ctx.Done()
			time.Sleep(moment)
			assert.NoError(e, handling.Err())
			if r.Partition == 1 {
				return errors.New("interrupted")
			}
			return nil
		})
	})
	receive(e, started, 2)
	stop()
	require.NoError(e, <-done)

	stats := e.stats().Groups[0]
	require.Empty(e, stats.Members)
	require.Zero(e, stats.DeadLetters)
	require.Equal(e, []stream.GroupPosition{{Position: at(0, 1), Lag: 1}, {Position: at(1, 0), Lag: 1}}, allUntimed(stats.Positions))
}

func filteredRecordsAreCommittedUnhandled(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{Filter: func(r record) bool { return r.Value.N%3 == 1 }})
	e.append(s, 0, span(0, 7)...)
	h, got := collector()
	stop := e.consume(g, h)
	e.await(caughtUp)
	stop()
	require.Len(e, got, 2)
	require.Equal(e, []int{1, 4}, numbers(receive(e, got, 2)))

	e.append(s, 0, 9, 10, 11)
	m := e.join(g)
	r := e.poll(m, 1)[0]
	require.Equal(e, 10, r.Value.N)
	require.NoError(e, m.Commit(e.ctx, r.Position))
	e.append(s, 0, 12)
	e.await(func(g stream.GroupStats) bool {
		e.pollsNothing(m)
		return caughtUp(g)
	})
}

func seekAndDeleteWaitForMembersToLeave(e *env) {
	s := e.open(config{})
	g := e.group(s, "g", groupConfig{Attempts: 1})
	e.append(s, 0, span(0, 4)...)
	m := e.join(g)
	require.NoError(e, m.Fail(e.ctx, e.poll(m, 4)[3].Position, errBoom))
	require.ErrorIs(e, g.Seek(e.ctx, stream.Oldest()), stream.ErrGroupActive)
	require.ErrorIs(e, g.Delete(e.ctx), stream.ErrGroupActive)
	require.NoError(e, m.Leave(e.ctx))

	require.ErrorIs(e, g.Seek(e.ctx, stream.From(at(0, 5))), stream.ErrInvalid)
	require.NoError(e, g.Seek(e.ctx, stream.From(at(0, 2))))
	m = e.join(g)
	require.Equal(e, []int{2, 3}, numbers(e.poll(m, 2)))
	require.NoError(e, m.Leave(e.ctx))
	require.NoError(e, g.Seek(e.ctx, stream.Newest()))
	require.Zero(e, e.stats().Groups[0].Lag)

	require.NoError(e, g.Delete(e.ctx))
	require.Empty(e, e.stats().Groups)
	_, err := s.Group(e.ctx, "g", groupConfig{MustExist: true})
	require.ErrorIs(e, err, stream.ErrNotFound)
	require.Empty(e, deadLetters(e, e.group(s, "g", groupConfig{})))
	require.EqualValues(e, 4, e.stats().Groups[0].Lag)
	require.ErrorIs(e, g.Consume(e.ctx, failAll), stream.ErrNotFound)
	require.ErrorIs(e, g.Delete(e.ctx), stream.ErrNotFound)
}

// waiters starts a Consume, a Poll and a Read, and returns how each ends.
func (e *env) waiters(s *events) []<-chan error {
	h, got := collector()
	g, m := e.group(s, "consumed", groupConfig{}), e.join(e.group(s, "polled", groupConfig{}))
	consuming := background(func() error { return g.Consume(e.ctx, h) })
	records, reading := e.follow(s, stream.Oldest())
	e.append(s, 0, 0)
	receive(e, got, 1)
	receive(e, records, 1)
	e.poll(m, 1)
	return []<-chan error{consuming, reading, background(func() error {
		_, err := m.Poll(e.ctx, 1)
		return err
	})}
}

func deletingTheStreamEndsItsReaders(e *env) {
	s := e.open(config{})
	waiters := e.waiters(s)
	require.NoError(e, e.engine.Delete(e.ctx, e.name))
	require.ErrorIs(e, e.engine.Delete(e.ctx, e.name), stream.ErrNotFound)
	again := e.open(config{})
	for _, ended := range waiters {
		require.ErrorIs(e, <-ended, stream.ErrNotFound)
	}
	_, err := s.Append(e.ctx, event{})
	require.ErrorIs(e, err, stream.ErrNotFound)
	require.ErrorContains(e, err, fmt.Sprintf("%q", e.name))
	require.Empty(e, readAll(e, again, stream.Oldest()))
	require.Empty(e, e.stats().Groups)
}

func closingTheEngineEndsItsReaders(e *env) {
	s := e.open(config{})
	waiters := e.waiters(s)
	require.NoError(e, e.engine.Close())
	for _, ended := range waiters {
		require.ErrorIs(e, <-ended, stream.ErrClosed)
	}
	_, err := s.Append(e.ctx, event{})
	require.ErrorIs(e, err, stream.ErrClosed)
	_, err = stream.Open(e.ctx, e.engine, e.name, config{})
	require.ErrorIs(e, err, stream.ErrClosed)
	_, err = e.engine.Streams(e.ctx)
	require.ErrorIs(e, err, stream.ErrClosed)
}
