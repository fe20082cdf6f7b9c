package stream_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

// These tests put two engines on one store, and force the races between them.

const timeout = 15 * time.Second // the default for a session

func twoProcesses(t *testing.T, c config, test func(t *testing.T, a, b *process)) {
	synctest.Test(t, func(t *testing.T) {
		store := new(memory.Driver)
		test(t, newProcess(t, store, 1, c, groupConfig{}), newProcess(t, store, 2, c, groupConfig{}))
	})
}

// holdAt makes the process wait before it calls the method on a matching key,
// until release is called.
func (p *process) holdAt(method, keyPart string) (release func()) {
	released := make(chan struct{})
	p.link.Set(faulty.Faults{Before: func(m, key string) error {
		if m == method && strings.Contains(key, keyPart) {
			<-released
		}
		return nil
	}})
	return func() { close(released) }
}

// failAt makes every call of the method on a matching key fail.
func (p *process) failAt(method, keyPart string) {
	p.link.Set(faulty.Faults{Before: func(m, key string) error {
		if m == method && strings.Contains(key, keyPart) {
			return errBoom
		}
		return nil
	}})
}

// start runs f until it blocks, and returns a function that waits for its result.
func start(f func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	synctest.Wait()
	return func() error { return <-done }
}

func TestFormerOwnerCannotCommitEvenIfItNoticesNothing(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0, 1, 2)
		stale := join(t, a.group)
		r := poll(t, stale)
		// Its commit is on its way when the whole process stops.
		resumed := make(chan struct{})
		a.link.Set(faulty.Faults{Before: func(string, string) error { <-resumed; return nil }})
		commit := start(func() error { return stale.Commit(t.Context(), r.Position) })

		began := time.Now()
		require.Equal(t, r.Position, poll(t, join(t, b.group)).Position)
		require.GreaterOrEqual(t, time.Since(began), timeout)
		require.Less(t, time.Since(began), timeout*3/2)
		close(resumed)
		require.ErrorIs(t, commit(), stream.ErrNotOwner)
		require.Zero(t, groupStats(t, b.stream).Positions[0].Offset)
	})
}

func TestCommitMayBeRepeatedAfterItLetThePartitionMove(t *testing.T) {
	twoProcesses(t, config{Partitions: 2}, func(t *testing.T, a, b *process) {
		m, polled := holdingBothPartitions(t, a.stream, a.group)
		other := join(t, b.group)
		for range 2 {
			require.NoError(t, m.Commit(t.Context(), polled...))
			synctest.Wait()
			require.Equal(t, other.ID(), groupStats(t, b.stream).Positions[0].Owner)
		}
	})
}

func TestMemberCutOffFromTheStoreCancelsItsHandlerAndReturnsLater(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, _ *process) {
		appendTo(t, a.stream, 0, 0)
		var calls atomic.Int32
		consume(t, a.group, func(ctx context.Context, r record) error {
			if calls.Add(1) == 1 {
				a.link.Stall()
				<-ctx.Done()
				time.AfterFunc(time.Minute, a.link.Resume)
				return stream.Permanent(ctx.Err())
			}
			return nil
		})
		time.Sleep(2 * time.Minute)
		require.EqualValues(t, 2, calls.Load())
		stats := groupStats(t, a.stream)
		require.Zero(t, stats.Lag)
		require.Zero(t, stats.DeadLetters)
		require.Len(t, stats.Members, 1)
	})
}

func TestOutageShorterThanTheSessionEvictsNobody(t *testing.T) {
	twoProcesses(t, config{Partitions: 2}, func(t *testing.T, a, b *process) {
		for _, p := range []*process{a, b} {
			consume(t, p.group, succeed)
			synctest.Wait()
		}
		before := groupStats(t, a.stream)
		a.link.Stall()
		b.link.Stall()
		time.Sleep(timeout * 3 / 4)
		b.link.Resume()
		a.link.Resume()
		time.Sleep(2 * timeout)
		require.Equal(t, before, groupStats(t, a.stream))
	})
}

func TestManyDeadMembersAreFoundTogether(t *testing.T) {
	twoProcesses(t, config{Partitions: 8}, func(t *testing.T, a, b *process) {
		for range 7 {
			join(t, a.group)
		}
		consume(t, b.group, succeed)
		time.Sleep(timeout / 2)
		require.NoError(t, a.link.Close())
		time.Sleep(timeout * 8 / 5)
		require.Len(t, groupStats(t, b.stream).Members, 1)
	})
}

func TestSeekTellsLiveMembersElsewhereFromDeadOnes(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		ended := start(func() error { return a.group.Consume(t.Context(), succeed) })
		require.ErrorIs(t, b.group.Seek(t.Context(), stream.Oldest()), stream.ErrGroupActive)
		_, err := b.group.Join(t.Context(), stream.Assign(0))
		require.ErrorIs(t, err, stream.ErrConfigMismatch)

		require.NoError(t, a.link.Close())
		require.ErrorIs(t, ended(), stream.ErrClosed)
		require.NoError(t, b.group.Seek(t.Context(), stream.Oldest()))
		require.Empty(t, groupStats(t, b.stream).Members)
	})
}

// exclusive is a store that one engine at a time opens, such as a directory.
type exclusive struct{ *faulty.Link }

func (e exclusive) Traits() driver.Traits {
	t := e.Link.Traits()
	t.Exclusive = true
	return t
}

func TestRestartOnAnExclusiveStoreWaitsForNoSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(memory.Driver)
		crashed := newProcess(t, store, 1, config{}, groupConfig{})
		appendTo(t, crashed.stream, 0, 0)
		poll(t, join(t, crashed.group))
		require.NoError(t, crashed.link.Close())

		began := time.Now()
		s := open(t, closeLater(t, stream.NewEngine(exclusive{faulty.NewLink(store, 2)}, quiet)), config{})
		require.Empty(t, groupStats(t, s).Members)
		require.Zero(t, poll(t, join(t, group(t, s, groupConfig{}))).Offset)
		require.Zero(t, time.Since(began))
	})
}

func TestPauseOnAnExclusiveStoreCancelsNoHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := faulty.NewLink(new(memory.Driver), 1)
		s := open(t, closeLater(t, stream.NewEngine(exclusive{link}, quiet)), config{})
		appendTo(t, s, 0, 0)
		var calls atomic.Int32
		consume(t, group(t, s, groupConfig{}), func(ctx context.Context, _ record) error {
			if calls.Add(1) == 1 {
				link.Stall()
				time.Sleep(2 * timeout)
				link.Resume()
			}
			return ctx.Err()
		})
		time.Sleep(4 * timeout)
		require.EqualValues(t, 1, calls.Load())
		require.Zero(t, groupStats(t, s).Lag)
	})
}

// fullAndHandled leaves a partition of two events that any append will trim.
func fullAndHandled(t *testing.T, p *process) (appendOne func() error) {
	appendTo(t, p.stream, 0, 0, 1)
	require.NoError(t, p.group.Seek(t.Context(), stream.Newest()))
	return func() error {
		_, err := p.stream.Append(t.Context(), 2)
		return err
	}
}

func TestSeekOrNewGroupStopsATrimThatHasNotBegun(t *testing.T) {
	for name, moveBack := range map[string]func(*testing.T, *process) error{
		"seek": func(t *testing.T, p *process) error { return p.group.Seek(t.Context(), stream.Oldest()) },
		"new group": func(t *testing.T, p *process) error {
			_, err := p.stream.Group(t.Context(), "new", groupConfig{})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			twoProcesses(t, config{MaxEvents: 2}, func(t *testing.T, a, b *process) {
				appendOne := fullAndHandled(t, a)
				release := a.holdAt("Swap", "floor")
				appended := start(appendOne)
				require.NoError(t, moveBack(t, b))
				release()
				require.ErrorIs(t, appended(), stream.ErrFull)
			})
		})
	}
}

func TestSeekStartsAfterATrimThatHasBegun(t *testing.T) {
	twoProcesses(t, config{MaxEvents: 2}, func(t *testing.T, a, b *process) {
		appendOne := fullAndHandled(t, a)
		release := a.holdAt("Trim", "")
		appended := start(appendOne)
		require.NoError(t, b.group.Seek(t.Context(), stream.Oldest()))
		release()
		require.NoError(t, appended())
		r := poll(t, join(t, b.group))
		require.Equal(t, 1, r.Value)
		require.Zero(t, r.Lost)
	})
}

func TestInterruptedSeekIsFinishedByTheNextMember(t *testing.T) {
	twoProcesses(t, config{Partitions: 2}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0)
		appendTo(t, a.stream, 1, 1)
		a.failAt("Swap", "cursor.1")
		require.ErrorIs(t, a.group.Seek(t.Context(), stream.Newest()), errBoom)
		require.Zero(t, groupStats(t, b.stream).Lag)
		appendTo(t, b.stream, 1, 2)
		require.Equal(t, 2, poll(t, join(t, b.group)).Value)
	})
}

func TestInterruptedDeletionHoldsNothingBack(t *testing.T) {
	twoProcesses(t, config{MaxEvents: 1}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0)
		_, err := b.stream.Group(t.Context(), "other", groupConfig{Start: stream.Newest()})
		require.NoError(t, err)
		a.failAt("Swap", "floor")
		require.ErrorIs(t, a.group.Delete(t.Context()), errBoom)

		appendTo(t, b.stream, 0, 1)
		require.Equal(t, 1, poll(t, join(t, group(t, b.stream, groupConfig{}))).Value)
	})
}

func TestDeletedGroupLeavesNothingInTheStore(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0)
		m := join(t, a.group)
		require.NoError(t, m.Fail(t.Context(), poll(t, m).Position, stream.Permanent(errBoom)))
		require.NoError(t, a.link.Close())
		require.NoError(t, b.group.Delete(t.Context()))

		stored, err := b.link.Open(t.Context(), "s")
		require.NoError(t, err)
		for _, prefix := range []string{"group.", "state."} {
			keys, err := stored.Table().Keys(t.Context(), prefix)
			require.NoError(t, err)
			require.Empty(t, keys)
		}
	})
}

func TestCrashAfterADeadLetterLeavesOnlyOne(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0)
		hopeless := func(context.Context, record) error {
			a.failAt("Swap", "cursor")
			return stream.Permanent(errBoom)
		}
		ended := start(func() error { return a.group.Consume(t.Context(), hopeless) })
		require.NoError(t, a.link.Close())
		require.ErrorIs(t, ended(), stream.ErrClosed)
		before := groupStats(t, b.stream)

		consume(t, b.group, hopeless)
		time.Sleep(2 * timeout)
		after := groupStats(t, b.stream)
		require.Equal(t, []uint64{1, 0}, []uint64{before.Lag, after.Lag})
		require.Equal(t, []int{1, 1}, []int{before.DeadLetters, after.DeadLetters})
	})
}

func TestFailThatOutlastsItsSessionIsErrNotOwner(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, _ *process) {
		appendTo(t, a.stream, 0, 0)
		m := join(t, a.group)
		r := poll(t, m)
		a.link.Set(faulty.Faults{Before: func(_, key string) error {
			if strings.Contains(key, "letter") {
				return nil
			}
			return errBoom
		}})
		require.ErrorIs(t, m.Fail(t.Context(), r.Position, stream.Permanent(errBoom)), stream.ErrNotOwner)
	})
}

func TestGroupPastTheEndOfAShortenedLogIsWoundBack(t *testing.T) {
	twoProcesses(t, config{}, func(t *testing.T, a, b *process) {
		appendTo(t, a.stream, 0, 0)
		stored, err := a.link.Open(t.Context(), "s")
		require.NoError(t, err)
		keys, err := stored.Table().Keys(t.Context(), "state.")
		require.NoError(t, err)
		item, err := stored.Table().Get(t.Context(), keys[0])
		require.NoError(t, err)
		item.Data = []byte(`{"epoch":1,"next":5}`)
		_, err = stored.Table().Swap(t.Context(), keys[0], item)
		require.NoError(t, err)

		appendTo(t, open(t, b.engine, config{}), 0, 1)
		require.Equal(t, 1, poll(t, join(t, b.group)).Value)
	})
}

func TestIdleMemberWaitsOnASignal(t *testing.T) {
	twoProcesses(t, config{Partitions: 4}, func(t *testing.T, a, b *process) {
		handled := make(chan time.Time, 1)
		consume(t, a.group, func(context.Context, record) error {
			handled <- time.Now()
			return nil
		})
		synctest.Wait()
		var calls sync.Map
		a.link.Set(faulty.Faults{Before: func(method, key string) error {
			if !strings.Contains(key, ".lease.") {
				calls.Store(method, key)
			}
			return nil
		}})
		time.Sleep(time.Hour + time.Millisecond)
		for method, key := range calls.Range {
			t.Errorf("an idle member called %v %v", method, key)
		}
		appended := time.Now()
		appendTo(t, b.stream, 0, 0)
		require.Equal(t, appended, <-handled)
	})
}

// Every call to the store takes up to a millisecond here, as on a cluster.
func TestHandOverPausesOnlyThePartitionsThatMove(t *testing.T) {
	const work, partitions = time.Millisecond, 4
	twoProcesses(t, config{Partitions: partitions}, func(t *testing.T, a, b *process) {
		for p := range partitions {
			appendTo(t, a.stream, p, make([]int, 250)...)
		}
		var mu sync.Mutex
		var last [partitions]time.Time
		var pause [partitions]time.Duration
		var moved [partitions]bool
		member := func(p *process) (stop func()) {
			p.link.Set(faulty.Faults{Delay: time.Millisecond / 2})
			return consume(t, p.group, func(_ context.Context, r record) error {
				mu.Lock()
				if r.Offset > 0 {
					pause[r.Partition] = max(pause[r.Partition], time.Since(last[r.Partition]))
				}
				last[r.Partition] = time.Now().Add(work)
				moved[r.Partition] = moved[r.Partition] || p == b
				mu.Unlock()
				time.Sleep(work)
				return nil
			})
		}
		stop := member(a)
		time.Sleep(50 * time.Millisecond)
		leave := member(b)
		time.Sleep(80 * time.Millisecond)
		leave()
		time.Sleep(time.Second)
		stop()

		require.Zero(t, groupStats(t, a.stream).Lag)
		require.ElementsMatch(t, []bool{true, true, false, false}, moved)
		for p := range partitions {
			if moved[p] {
				require.Less(t, pause[p], 50*time.Millisecond)
			} else {
				require.Zero(t, pause[p])
			}
		}
	})
}
