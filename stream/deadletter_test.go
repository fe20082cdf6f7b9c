package stream_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

func letterPositions(t testing.TB, g *stream.Group[int]) (positions []stream.Position) {
	t.Helper()
	for d, err := range g.DeadLetters(t.Context()) {
		require.NoError(t, err)
		positions = append(positions, d.Position)
	}
	return positions
}

// failAll appends n events, and runs a member that fails each until it has had time for all. It needs a bubble.
func failAll(t *testing.T, s *stream.Stream[int], g *stream.Group[int], n int) {
	_, err := s.AppendMessages(t.Context(), make([]stream.Message[int], n)...)
	require.NoError(t, err)
	stop := consume(t, g, func(context.Context, record) error {
		time.Sleep(10 * time.Microsecond)
		return errBoom
	})
	time.Sleep(5 * time.Second)
	stop()
}

func TestSoakDeadLettersCostBytesInProportionToTheirNumber(t *testing.T) {
	few := 300
	if soakTime(t) > 0 {
		few = 1000
	}
	for _, c := range []struct {
		partitions, attempts int
		discard              bool
	}{{1, 1, false}, {16, 2, true}} {
		cost := func(n int) (making, removing float64) {
			synctest.Test(t, func(t *testing.T) {
				var written atomic.Int64
				store := &tappedStore{onWrite: func(key string, data []byte) { written.Add(int64(len(key) + len(data))) }}
				s := open(t, closeLater(t, stream.NewEngine(store, quiet)), config{Partitions: c.partitions})
				g := group(t, s, groupConfig{Attempts: c.attempts, Backoff: time.Microsecond})
				failAll(t, s, g, n)
				making = float64(written.Swap(0))
				require.Equal(t, n, groupStats(t, s).DeadLetters)

				var removed int
				var err error
				if c.discard {
					removed, err = g.Discard(t.Context(), letterPositions(t, g)...)
				} else {
					removed, err = g.Redrive(t.Context(), func(context.Context, record) error {
						time.Sleep(time.Millisecond)
						return nil
					})
				}
				require.NoError(t, err)
				require.Equal(t, n, removed)
				require.Zero(t, groupStats(t, s).DeadLetters)
				removing = float64(written.Load())
			})
			return making, removing
		}
		making, removing := cost(few)
		making10, removing10 := cost(10 * few)
		t.Logf("%+v: making %.0f and %.0f bytes, removing %.0f and %.0f", c, making, making10, removing, removing10)
		assert.LessOrEqual(t, making10, 15*making, "%+v", c)
		assert.LessOrEqual(t, removing10, 15*removing, "%+v", c)
	}
}

func TestLongListOfDeadLettersStopsExactlyAtItsLimit(t *testing.T) {
	for _, processes := range []int{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			store, gc := new(memory.Driver), groupConfig{Attempts: 1, MaxDeadLetters: 700}
			var p *process
			for i := range processes {
				p = newProcess(t, store, uint64(i), config{Partitions: 6}, gc)
				p.link.Set(faulty.Faults{Delay: time.Millisecond})
				consume(t, p.group, func(context.Context, record) error { return stream.Permanent(errBoom) })
			}
			_, err := p.stream.AppendMessages(t.Context(), make([]stream.Message[int], 1000)...)
			require.NoError(t, err)
			time.Sleep(time.Minute)
			stats := groupStats(t, p.stream)
			require.Equal(t, 700, stats.DeadLetters)
			require.EqualValues(t, 300, stats.Lag)
			require.Len(t, letterPositions(t, p.group), 700)
		})
	}
}

func TestCrashWhileMakingDeadLettersLosesNone(t *testing.T) {
	for _, crashAt := range []int64{130, 200, 257, 400} {
		synctest.Test(t, func(t *testing.T) {
			store := new(memory.Driver)
			doomed := newProcess(t, store, 1, config{Partitions: 2}, groupConfig{Attempts: 1, SessionTimeout: time.Second})
			heir := newProcess(t, store, 2, config{}, groupConfig{})
			_, err := heir.stream.AppendMessages(t.Context(), make([]stream.Message[int], 500)...)
			require.NoError(t, err)
			var calls atomic.Int64
			err = doomed.group.Consume(t.Context(), func(context.Context, record) error {
				if time.Sleep(time.Millisecond); calls.Add(1) == crashAt {
					_ = doomed.link.Close()
				}
				return errBoom
			})
			require.ErrorIs(t, err, stream.ErrClosed)
			failAll(t, heir.stream, heir.group, 0)
			require.Equal(t, 500, groupStats(t, heir.stream).DeadLetters)
			require.Len(t, letterPositions(t, heir.group), 500)
		})
	}
}

func TestDeadLetterIsMadeThoughEveryReplyToItsWriteIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writes atomic.Int64
		store := &tappedStore{repeats: func(key string) bool { return strings.Contains(key, ".letter.") && writes.Add(1) < 100 }}
		s := open(t, closeLater(t, stream.NewEngine(store, quiet)), config{})
		g := group(t, s, groupConfig{Attempts: 1})
		failAll(t, s, g, 1)
		require.Len(t, letterPositions(t, g), 1)
		require.LessOrEqual(t, writes.Load(), int64(2))
	})
}

func TestCrashDuringRedriveRepeatsOnlyTheLetterInHand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(memory.Driver)
		doomed, heir := newProcess(t, store, 1, config{}, groupConfig{Attempts: 1}), newProcess(t, store, 2, config{}, groupConfig{})
		failAll(t, heir.stream, heir.group, 300)
		_, err := doomed.group.Redrive(t.Context(), func(_ context.Context, r record) error {
			if r.Offset == 100 {
				return doomed.link.Close()
			}
			return nil
		})
		require.ErrorIs(t, err, stream.ErrClosed)
		require.Len(t, letterPositions(t, heir.group), 200)
		require.Equal(t, 200, groupStats(t, heir.stream).DeadLetters)
	})
}

// Each of the two is held at each of its calls to the store in turn, while the other runs from start to end.
func TestCountAndListAgreeWhenDiscardMeetsARepeatedFailure(t *testing.T) {
	for _, holdDiscard := range []bool{true, false} {
		for step, reached := int64(1), true; reached; step++ {
			synctest.Test(t, func(t *testing.T) {
				store := new(memory.Driver)
				worker, admin := newProcess(t, store, 1, config{}, groupConfig{Attempts: 1}), newProcess(t, store, 2, config{}, groupConfig{})
				failAll(t, worker.stream, worker.group, 1)
				require.NoError(t, worker.group.Seek(t.Context(), stream.Oldest()))

				first := func() {
					_, err := admin.group.Discard(t.Context(), at(0, 0))
					assert.NoError(t, err)
				}
				second, held := func() { failAll(t, worker.stream, worker.group, 0) }, admin
				if !holdDiscard {
					first, second, held = second, first, worker
				}
				second = sync.OnceFunc(second)
				var calls atomic.Int64
				held.link.Set(faulty.Faults{Before: func(_, key string) error {
					if strings.Contains(key, ".letter") && calls.Add(1) == step {
						second()
					}
					return nil
				}})
				first()
				held.link.Set(faulty.Faults{})
				reached = calls.Load() >= step
				second()

				counted := groupStats(t, admin.stream).DeadLetters
				require.Len(t, letterPositions(t, admin.group), counted, fmt.Sprint(holdDiscard, step))
				if holdDiscard && step == 1 {
					require.Zero(t, counted)
				}
			})
		}
	}
}
