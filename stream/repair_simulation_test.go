package stream_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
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

// As in TestSoakUnderFaults, a failing seed may need several runs to fail again.
func TestSoakRepairsUnderFaults(t *testing.T) {
	t.Parallel()
	end := time.Now().Add(soakTime(t))
	for seed := uint64(0); !t.Failed() && (seed < 6 || time.Now().Before(end)); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { simulateRepairs(t, seed) })
		})
	}
}

const (
	repairRounds = 28
	// amendment is added to a poisoned value to mend it.
	amendment = 1_000_000
)

var (
	repairConfig = config{Partitions: 3}
	repairGroup  = groupConfig{Attempts: 3, Backoff: 50 * time.Millisecond, SessionTimeout: simSession}
)

// A repairSimulation repairs one group while its workers run behind faulty links, and
// sometimes die. Each repair is first tried by an operator who dies at one of its calls
// to the store, and then repeated by another. A second group looks on.
type repairSimulation struct {
	t        *testing.T
	store    *memory.Driver
	random   *rand.Rand // the test goroutine's own
	observer *process   // has a perfect link
	workers  []*process
	values   map[stream.Position]int // as appended

	mu        sync.Mutex
	successes map[stream.Position]int
	onlooker  map[stream.Position][]int // the values that the second group was given
}

func simulateRepairs(t *testing.T, seed uint64) {
	s := &repairSimulation{
		t: t, store: new(memory.Driver), random: rand.New(rand.NewPCG(seed, 2)),
		values: map[stream.Position]int{}, successes: map[stream.Position]int{}, onlooker: map[stream.Position][]int{},
	}
	s.observer = newProcess(t, s.store, 0, repairConfig, repairGroup)
	onlooker, err := s.observer.stream.Group(t.Context(), "onlooker", groupConfig{})
	require.NoError(t, err)
	consume(t, onlooker, s.lookOn)
	s.workers = []*process{s.startWorker(false), s.startWorker(true)}

	repairs := []func(){s.pauseAndResume, s.rewind, s.skip, s.amendAndRequeue, s.changeSettings, s.rewind, s.amendAndRequeue}
	for round := range repairRounds {
		s.appendSome()
		if i := s.random.IntN(4 * len(s.workers)); i < len(s.workers) {
			dying := s.workers[i]
			time.AfterFunc(time.Duration(s.random.IntN(300))*time.Millisecond, func() { _ = dying.link.Close() })
			s.workers[i] = s.startWorker(i == 1)
		}
		repairs[round%len(repairs)]()

		began := time.Now()
		require.NoError(t, onlooker.Flush(t.Context()))
		require.Zero(t, time.Since(began), "the other group was held up")
	}
	s.settle()
	s.verify()
}

func (s *repairSimulation) appendSome() {
	for range 6 {
		v := len(s.values)
		r, err := s.observer.stream.WithRouter(to(v%repairConfig.Partitions)).Append(s.t.Context(), v)
		require.NoError(s.t, err)
		s.values[r.Position] = v
	}
}

func (s *repairSimulation) lookOn(_ context.Context, r record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onlooker[r.Position] = append(s.onlooker[r.Position], r.Value)
	return nil
}

func needsAmending(v int) bool { return v < amendment && v%7 == 0 }

func (s *repairSimulation) handle(_ context.Context, r record) error {
	time.Sleep(time.Duration(r.Value%5) * 10 * time.Millisecond)
	assert.Zero(s.t, r.Lost)
	if needsAmending(r.Value) {
		return errBoom
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.successes[r.Position]++
	return nil
}

func (s *repairSimulation) successesAt(p stream.Position) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.successes[p]
}

func (s *repairSimulation) startWorker(polls bool) *process {
	p := newProcess(s.t, s.store, s.random.Uint64(), repairConfig, groupConfig{})
	p.link.Set(simFaults)
	var wg sync.WaitGroup
	s.t.Cleanup(wg.Wait)
	wg.Go(func() {
		if polls {
			s.pollUntilClosed(p.group)
		} else if err := p.group.Consume(s.t.Context(), s.handle); err != nil {
			assert.ErrorIs(s.t, err, stream.ErrClosed)
		}
	})
	return p
}

func (s *repairSimulation) pollUntilClosed(g *stream.Group[int]) {
	ctx := s.t.Context()
	var m *stream.Member[int]
	err := insist(func() (err error) { m, err = g.Join(ctx); return err })
	for m != nil && !errors.Is(err, stream.ErrClosed) && ctx.Err() == nil {
		var records []record
		if records, err = m.Poll(ctx, 1); err != nil {
			continue
		}
		failure := s.handle(ctx, records[0])
		err = insist(func() error {
			if failure != nil {
				return m.Fail(ctx, records[0].Position, failure)
			}
			return m.Commit(ctx, records[0].Position)
		})
	}
}

// operate has a repair cut short by a crash, and then repeats it over a faulty link until it succeeds.
func (s *repairSimulation) operate(repair func(context.Context, *process) error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 10*time.Minute)
	defer cancel()
	doomed := newProcess(s.t, s.store, s.random.Uint64(), repairConfig, groupConfig{})
	var calls atomic.Int64
	last := 1 + s.random.Int64N(1<<(1+s.random.IntN(5)))
	doomed.link.Set(faulty.Faults{Delay: simFaults.Delay, Before: func(string, string) error {
		if calls.Add(1) < last {
			return nil
		}
		return errors.Join(doomed.link.Close(), stream.ErrClosed)
	}})
	if err := repair(ctx, doomed); err != nil {
		require.ErrorIs(s.t, err, stream.ErrClosed)
	}

	p := newProcess(s.t, s.store, s.random.Uint64(), repairConfig, groupConfig{})
	p.link.Set(simFaults)
	for err := repair(ctx, p); err != nil; err = repair(ctx, p) {
		require.True(s.t, errors.Is(err, faulty.ErrInjected) || errors.Is(err, stream.ErrNotOwner), "%v", err)
	}
}

func (s *repairSimulation) stats() stream.GroupStats { return groupStats(s.t, s.observer.stream) }

func (s *repairSimulation) places() (all []stream.Position) {
	for _, p := range s.stats().Positions {
		all = append(all, p.Position)
	}
	return all
}

func (s *repairSimulation) pauseAndResume() {
	s.operate(func(ctx context.Context, p *process) error { return p.group.Pause(ctx) })
	before := s.places()
	s.appendSome()
	time.Sleep(3 * simSession)
	require.Equal(s.t, before, s.places(), "a paused group has moved")
	s.operate(func(ctx context.Context, p *process) error { return p.group.Resume(ctx) })
}

// rewind moves two partitions back, and checks that what they had handled comes again.
func (s *repairSimulation) rewind() {
	back := s.places()[s.random.IntN(2):][:2]
	for i := range back {
		back[i].Offset -= min(back[i].Offset, s.random.Uint64N(4))
	}
	before, handled := s.places(), s.successesAt(back[0])
	s.operate(func(ctx context.Context, p *process) error { return p.group.Move(ctx, back...) })
	s.flush()
	if back[0].Offset < before[back[0].Partition].Offset && !needsAmending(s.values[back[0]]) {
		require.Greater(s.t, s.successesAt(back[0]), handled)
	}
}

// skip pauses the group first half of the time, since it otherwise seldom stands still for long enough.
func (s *repairSimulation) skip() {
	paused := s.random.IntN(2) == 0
	if paused {
		require.NoError(s.t, s.observer.group.Pause(s.t.Context()))
		s.appendSome()
	}
	at := s.places()[s.random.IntN(repairConfig.Partitions)]
	s.operate(func(ctx context.Context, p *process) error { return errOf(p.group.Skip(ctx, at)) })
	if paused {
		require.Equal(s.t, at.Offset+1, s.places()[at.Partition].Offset)
		require.Contains(s.t, letterPositions(s.t, s.observer.group), at)
		require.NoError(s.t, s.observer.group.Resume(s.t.Context()))
	}
}

func (s *repairSimulation) amendAndRequeue() {
	letters := letterPositions(s.t, s.observer.group)
	for _, at := range letters {
		s.operate(func(ctx context.Context, p *process) error {
			if err := p.group.Amend(ctx, at, s.values[at]+amendment); !errors.Is(err, stream.ErrNotFound) {
				return err
			}
			return nil // it was requeued earlier, and has succeeded
		})
	}
	s.operate(func(ctx context.Context, p *process) error { return errOf(p.group.Requeue(ctx, letters...)) })
}

func (s *repairSimulation) changeSettings() {
	n := 2 + s.random.IntN(3)
	s.operate(func(ctx context.Context, p *process) error {
		if err := p.stream.SetMetadata(ctx, "attempts", strconv.Itoa(n)); err != nil {
			return err
		}
		return errOf(p.stream.Group(ctx, "g", groupConfig{MustExist: true, Attempts: n}))
	})
	require.Equal(s.t, n, s.stats().Attempts)
	require.Equal(s.t, strconv.Itoa(n), open(s.t, s.observer.engine, config{}).Settings().Metadata["attempts"])
}

func (s *repairSimulation) flush() {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	require.NoError(s.t, s.observer.group.Flush(ctx), "the group is stuck: %+v", s.stats())
}

// settle mends the letters that are left, once. No worker dies from here on.
func (s *repairSimulation) settle() {
	time.Sleep(3 * simSession)
	s.flush()
	s.amendAndRequeue()
	for deadline := time.Now().Add(time.Minute); len(letterPositions(s.t, s.observer.group)) > 0; time.Sleep(simSession) {
		require.True(s.t, time.Now().Before(deadline), "requeued letters are stuck: %+v", s.stats())
	}
}

func (s *repairSimulation) verify() {
	stats := s.stats()
	require.Zero(s.t, stats.Lost)
	require.Zero(s.t, stats.DeadLetters)
	s.mu.Lock()
	defer s.mu.Unlock()
	for position, v := range s.values {
		require.Positive(s.t, s.successes[position], "%v was lost", position)
		require.Equal(s.t, []int{v}, s.onlooker[position], "what the other group was given at %v", position)
	}
}
