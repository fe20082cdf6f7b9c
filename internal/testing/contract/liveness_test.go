package contract_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	. "github.com/eventbus/eventbus"
)

// TestNoWaiterIsPassedForEver saturates queues of any pace with publishers that need any of them. Queues
// get stuck, move again and shut down. Whoever needs no stuck queue must keep getting in.
func TestNoWaiterIsPassedForEver(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			const slowest = 3 * time.Millisecond
			bus := New()
			topic, err := NewTopic[int](bus, "needs")
			require.NoError(t, err)

			var (
				stuck  atomic.Int64 // a bit for each queue
				subs   []*Subscription
				queues = rapid.IntRange(2, 4).Draw(t, "queues")
			)
			for i := range queues {
				pace := time.Duration(rapid.Int64Range(int64(slowest/3), int64(slowest)).Draw(t, "pace"))
				sub, err := topic.Where(func(v int) bool { return v&(1<<i) != 0 }).Subscribe(func(context.Context, int) error {
					for time.Sleep(pace); stuck.Load()&(1<<i) != 0; {
						time.Sleep(slowest)
					}
					return nil
				}, Async(rapid.IntRange(1, 3).Draw(t, "capacity")), OnFull(Block))
				require.NoError(t, err)
				subs = append(subs, sub)
			}

			needs := rapid.SliceOfN(rapid.IntRange(1, 1<<queues-1), 2, 6).Draw(t, "needs")
			admitted := make([]atomic.Int64, len(needs))
			var loops sync.WaitGroup
			for i, v := range needs {
				loops.Go(func() {
					for errOf(topic.Publish(context.Background(), v)) == nil {
						admitted[i].Add(1)
						time.Sleep(slowest / 4)
					}
				})
			}
			defer func() {
				stuck.Store(0)
				assert.NoError(t, bus.Shutdown(context.Background()))
				loops.Wait()
			}()

			for range 3 {
				if i := rapid.IntRange(0, 4*queues).Draw(t, "to shut down"); i < queues {
					stuck.Store(0)
					require.NoError(t, subs[i].Shutdown(context.Background()))
				}
				stuck.Store(rapid.Int64Range(0, 1<<queues-1).Draw(t, "stuck") & rapid.Int64Range(0, 1<<queues-1).Draw(t, "and stuck"))
				for i, v := range needs {
					was, start := admitted[i].Load(), time.Now()
					for int64(v)&stuck.Load() == 0 && admitted[i].Load() < was+2 {
						require.Less(t, time.Since(start), 60*slowest, "publisher %d is passed over", i)
						elapse(slowest)
					}
				}
			}
		})
	})
}

// rush is the same promise on real time: publishers with overlapping needs keep some queues full until the
// last of them has had its turns.
func rush(t *testing.T) {
	const queues, turns = 4, 5
	bus := New(WithLogger(slog.New(slog.DiscardHandler)))
	topic, err := NewTopic[int](bus, "needs")
	require.NoError(t, err)
	var needs []int
	for i := range queues {
		_, err := topic.Where(func(v int) bool { return v&(1<<i) != 0 }).Subscribe(func(context.Context, int) error {
			time.Sleep(moment())
			return nil
		}, Async(pick(1, 2, 7)), OnFull(Block))
		require.NoError(t, err)
		needs = append(needs, 1<<i, 1<<i, 1<<i, 1+rand.IntN(1<<queues-1))
	}
	needs = append(needs, 1<<queues-1)

	var unserved atomic.Int64
	unserved.Store(int64(len(needs)))
	deadline := time.Now().Add(hangAfter / 4)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	together(len(needs), func(i int) {
		for n := 1; unserved.Load() > 0 && ctx.Err() == nil && errOf(topic.Publish(ctx, needs[i])) == nil; n++ {
			if n == turns {
				unserved.Add(-1)
			}
		}
	})
	assert.Zero(t, unserved.Load(), "publishers were passed over")
	assert.NoError(t, bus.Shutdown(context.Background()))
}

// Each waiter is woken once, and neither its predicates nor its context are consulted again as others get in.
func TestAdmittingWaitersCostsTheSameForEach(t *testing.T) {
	type cost struct{ calls, bytes int64 }
	costPerWaiter := func(waiters int) (c cost) {
		scenario(t, func(f *fixture) {
			var calls atomic.Int64
			touch := func() { calls.Add(1) }
			counted := f.topic.Where(func(int) bool { touch(); return true })
			a := subscribeTo(f, counted, ignore, Buffered(1), OnFull(Block))
			b := f.subscribe(ignore, Buffered(1), OnFull(Block))
			f.publish(0)
			ctx := spyContext{f.ctx, touch}
			for range waiters {
				go func() { _, _ = f.topic.Publish(ctx, 0) }()
			}
			synctest.Wait()

			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for range waiters {
				for _, sub := range []*Subscription{a, b} {
					_, _ = f.bus.Drain(f.ctx, sub.ID(), 1)
					synctest.Wait()
				}
			}
			runtime.ReadMemStats(&after)
			f.Equal(uint64(waiters+1), admittedBy(f.bus.Stats()))
			c = cost{calls.Load() / int64(waiters), int64(after.TotalAlloc-before.TotalAlloc) / int64(waiters)}
		})
		return c
	}
	few, many := costPerWaiter(50), costPerWaiter(1000)
	assert.LessOrEqual(t, many.calls, few.calls+1)
	assert.LessOrEqual(t, many.bytes, 2*few.bytes)
}
