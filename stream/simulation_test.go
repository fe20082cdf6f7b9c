package stream_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus/internal/driver"
	"github.com/eventbus/eventbus/internal/memory"
	"github.com/eventbus/eventbus/internal/testing/faulty"
	"github.com/eventbus/eventbus/stream"
)

// A seed fixes the faults and the schedule of mishaps, but not how the runtime
// interleaves goroutines, so a failing seed may need several runs to fail again.
func TestSoakUnderFaults(t *testing.T) {
	t.Parallel()
	end := time.Now().Add(soakTime(t))
	for seed := uint64(0); !t.Failed() && (seed < 24 || time.Now().Before(end)); seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { simulate(t, seed) })
		})
	}
}

const (
	simPartitions = 4
	simWriters    = 2
	simEvents     = 120 // by each writer
	simSession    = time.Second
)

var (
	simConfig = config{Partitions: simPartitions, MaxEvents: 8, OnFull: stream.Block, ID: strconv.Itoa}
	simGroup  = groupConfig{Attempts: 3, Backoff: 10 * time.Millisecond, SessionTimeout: simSession}
	simFaults = faulty.Faults{Delay: 8 * time.Millisecond, Fail: 0.04, LoseReply: 0.04}
)

// A simulation is writers and members in processes of their own, on one store,
// behind links that lose requests and replies. Its partitions are small, so
// trimming races with everything else.
type simulation struct {
	t      *testing.T
	store  *memory.Driver
	random *rand.Rand // the test goroutine's own
	// crashes says whether members also stall and vanish. Without that,
	// nothing may be handled twice.
	crashes bool

	mu        sync.Mutex
	acked     map[stream.Position]int
	delivered [simPartitions][]int // values, by offset
	successes map[stream.Position]int
}

func simulate(t *testing.T, seed uint64) {
	s := &simulation{
		t: t, store: new(memory.Driver), random: rand.New(rand.NewPCG(seed, 1)), crashes: seed%3 > 0,
		acked: map[stream.Position]int{}, successes: map[stream.Position]int{},
	}
	observer := newProcess(t, s.store, 0, simConfig, simGroup)

	s.auditCursors()

	var writers sync.WaitGroup
	for w := range simWriters {
		p := s.newProcess()
		writers.Go(func() { s.write(p, w*simEvents) })
	}
	workers := []*worker{s.startWorker(), s.startWorker()}
	for range 25 {
		time.Sleep(time.Duration(s.random.Int64N(int64(simSession))))
		workers = s.disturb(workers)
	}

	s.startWorker()
	writers.Wait()
	for deadline := time.Now().Add(time.Minute); groupStats(t, observer.stream).Lag > 0; time.Sleep(simSession) {
		require.True(t, time.Now().Before(deadline), "the group is stuck: %+v", groupStats(t, observer.stream))
	}
	s.verify(observer)
}

// auditCursors watches every cursor in the store itself. A commit by a former
// owner would show as a step back in its epoch.
func (s *simulation) auditCursors() {
	ctx := s.t.Context()
	stored, err := s.store.Open(ctx, "s")
	require.NoError(s.t, err)
	table := stored.Table()
	keys, err := table.Keys(ctx, "state.")
	require.NoError(s.t, err)
	require.Len(s.t, keys, simPartitions)
	for _, key := range keys {
		go func() {
			var last, now struct{ Epoch, Next uint64 }
			for item := (driver.Item{}); table.Wait(ctx, key, item.Revision) == nil; last = now {
				var err error
				item, err = table.Get(ctx, key)
				assert.NoError(s.t, errors.Join(err, json.Unmarshal(item.Data, &now)))
				assert.GreaterOrEqual(s.t, now.Epoch, last.Epoch, "a former owner has committed")
				assert.GreaterOrEqual(s.t, now.Next, last.Next)
			}
		}()
	}
}

func (s *simulation) newProcess() *process {
	p := newProcess(s.t, s.store, s.random.Uint64(), simConfig, simGroup)
	p.link.Set(simFaults)
	return p
}

func (s *simulation) write(p *process, first int) {
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Minute)
	defer cancel()
	for v := first; v < first+simEvents; v += 3 {
		for rest := []stream.Message[int]{{Value: v}, {Value: v + 1}, {Value: v + 2}}; len(rest) > 0; {
			receipts, err := p.stream.AppendMessages(ctx, rest...)
			if err != nil && !assert.ErrorIs(s.t, err, faulty.ErrInjected) {
				return
			}
			s.mu.Lock()
			for i, r := range receipts {
				s.acked[r.Position] = rest[i].Value
			}
			s.mu.Unlock()
			rest = rest[len(receipts):]
		}
		time.Sleep(200 * time.Millisecond)
	}
}

func poisoned(v int) bool { return v%17 == 0 }

func (s *simulation) handle(_ context.Context, r record) error {
	time.Sleep(time.Duration(r.Value%7) * 5 * time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	assert.Zero(s.t, r.Lost)
	seen := &s.delivered[r.Partition]
	if assert.LessOrEqual(s.t, r.Offset, uint64(len(*seen)), "a first delivery is out of order") && r.Offset == uint64(len(*seen)) {
		*seen = append(*seen, r.Value)
	}
	if poisoned(r.Value) || r.Value%5 == 0 && r.Attempt == 1 {
		return errBoom
	}
	s.successes[r.Position]++
	return nil
}

// A worker is a process with one member, which consumes or polls.
type worker struct {
	*process
	stop func()
}

func (s *simulation) startWorker() *worker {
	p := s.newProcess()
	work := func(ctx context.Context) error { return p.group.Consume(ctx, s.handle) }
	if s.random.IntN(2) == 0 {
		work = func(ctx context.Context) error { return s.pollAndSettle(ctx, p.group) }
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := work(ctx); err != nil {
			// A killed worker is closed, and a stalled one may run out of time to leave.
			gaveUp := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, faulty.ErrInjected)
			assert.True(s.t, s.crashes && (gaveUp || errors.Is(err, stream.ErrClosed)), "%v", err)
		}
	})
	s.t.Cleanup(wg.Wait)
	return &worker{p, func() { cancel(); wg.Wait() }}
}

// insist repeats a call until the link lets it through.
func insist(call func() error) error {
	for {
		if err := call(); !errors.Is(err, faulty.ErrInjected) {
			return err
		}
	}
}

func (s *simulation) pollAndSettle(ctx context.Context, g *stream.Group[int]) error {
	settling := context.WithoutCancel(ctx)
	var m *stream.Member[int]
	if err := insist(func() (err error) { m, err = g.Join(settling); return err }); err != nil {
		return err
	}
	for ctx.Err() == nil {
		records, err := m.Poll(ctx, 3)
		if errors.Is(err, stream.ErrClosed) {
			return err
		}
		var dropped []int
		for _, r := range records {
			if slices.Contains(dropped, r.Partition) {
				continue
			}
			failure := s.handle(ctx, r)
			tries := 0
			err := insist(func() error {
				if tries++; failure != nil {
					return m.Fail(settling, r.Position, failure)
				}
				return m.Commit(settling, r.Position)
			})
			if failure != nil || err != nil {
				dropped = append(dropped, r.Partition)
			}
			// A Fail that seemed lost may have let its partition move.
			if err != nil && (failure == nil || tries == 1) {
				assert.True(s.t, s.crashes && (errors.Is(err, stream.ErrNotOwner) || errors.Is(err, stream.ErrClosed)), "%v", err)
			}
		}
	}
	return m.Leave(settling)
}

// disturb starts, stops, stalls or kills a worker.
func (s *simulation) disturb(workers []*worker) []*worker {
	mishap := s.random.IntN(5)
	if mishap < 2 || len(workers) == 0 {
		return append(workers, s.startWorker())
	}
	i := s.random.IntN(len(workers))
	switch w := workers[i]; {
	case mishap == 2 || !s.crashes:
		w.link.Resume()
		w.stop()
	case mishap == 3:
		w.link.Stall()
		resume := time.AfterFunc(time.Duration(s.random.Int64N(int64(4*simSession))), w.link.Resume)
		s.t.Cleanup(func() { resume.Stop(); w.link.Resume() })
		return workers
	default:
		require.NoError(s.t, w.link.Close())
	}
	return slices.Delete(workers, i, i+1)
}

func (s *simulation) verify(observer *process) {
	dead := map[stream.Position]int{}
	for d, err := range observer.group.DeadLetters(s.t.Context()) {
		require.NoError(s.t, err)
		require.True(s.t, poisoned(d.Value))
		dead[d.Position]++
	}
	require.Zero(s.t, groupStats(s.t, observer.stream).Lost)

	s.mu.Lock()
	defer s.mu.Unlock()
	require.Len(s.t, s.acked, simWriters*simEvents)
	for position, v := range s.acked {
		require.Equal(s.t, v, s.delivered[position.Partition][position.Offset])
		switch {
		case poisoned(v):
			require.Equal(s.t, 1, dead[position], "dead letters for %v", position)
		case s.crashes:
			require.Positive(s.t, s.successes[position], "%v was lost", position)
		default:
			require.Equal(s.t, 1, s.successes[position], "times that %v was handled", position)
		}
	}
}
