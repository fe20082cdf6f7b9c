package contract_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

func TestAQueueHoldsExactlyItsCapacity(t *testing.T) {
	scenario(t, func(f *fixture) {
		for _, capacity := range []int{1, 2, 3, 4, 7, 8, 9, 63, 64, 65, 1000} {
			got, sub := record(f, f.topic, Buffered(capacity))
			f.Equal(tally{queued: 1}, tallyOf(f.publish(upTo(capacity)...)))
			f.Equal(tally{dropped: 1}, tallyOf(f.publish(-1)))
			f.Equal(capacity, sub.Stats().Depth)
			f.lost(ErrQueueFull, -1)

			f.deliver(sub)
			f.Equal(upTo(capacity), got.take())
			sub.Unsubscribe()
		}
	})
}

func TestAnEventLeavesTheQueueWhenItsHandlerStarts(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		g := f.gate()
		sub := f.subscribe(g.hold, queued(3))
		f.occupy(sub, 0)
		f.Zero(sub.Stats().Depth)
		f.publish(1, 2, 3, 4)
		f.lost(ErrQueueFull, 4)

		for v := 5; v < 25; v += 2 {
			g.pass()
			f.Equal(2, sub.Stats().Depth)
			f.publish(v, v+1)
			f.lost(ErrQueueFull, v+1)
		}
	})
}

func TestAFullQueueAffectsOnlyItself(t *testing.T) {
	policies := map[string]Overflow{"DropNewest": DropNewest, "DropOldest": DropOldest, "Disconnect": Disconnect}
	scenarios(t, policies, func(f *fixture, policy Overflow) {
		f.subscribe(ignore, Buffered(1), OnFull(policy))
		direct, _ := record(f, f.topic)
		queued, sub := record(f, f.topic, Buffered(5))
		f.publish(upTo(5)...)
		f.deliver(sub)
		f.Equal(upTo(5), direct.take())
		f.Equal(upTo(5), queued.take())
	})
}

func TestDropOldestKeepsTheNewestAndCountsTwice(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var got tape[int]
		g := f.gate()
		sub := f.subscribe(g.then(got.handle), queued(3), OnFull(DropOldest))
		f.occupy(sub, 1)
		f.Equal(tally{queued: 1}, tallyOf(f.publish(2, 3, 4)))
		f.Equal(tally{queued: 1, dropped: 1}, tallyOf(f.publish(5)))
		f.EqualValues(2, f.onlyFailure().Sequence, "the failure describes the evicted event")
		g.pass()
		f.publish(6, 7, 8)
		f.lost(ErrQueueFull, 4, 5)

		g.open()
		f.Equal([]int{1, 3, 6, 7, 8}, got.take())
		f.Equal(Counts{Succeeded: 5, Dropped: 3}, sub.Stats().Counts)
	})
}

func TestDisconnectTakesNoMoreAndEndsOnceEmpty(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var got tape[int]
		g := f.gate()
		sub := f.subscribe(g.then(got.handle), queued(2), OnFull(Disconnect))
		f.occupy(sub, 1)
		f.Equal(tally{dropped: 1}, tallyOf(f.publish(2, 3, 4)))
		g.pass()
		f.Equal(tally{}, tallyOf(f.publish(5)), "there is room again, but too late")
		g.pass()
		f.live(sub)

		g.pass()
		f.ended(sub, ErrQueueFull)
		f.Equal([]int{1, 2, 3}, got.take())
		f.lost(ErrQueueFull, 4)
		f.Equal(Counts{Succeeded: 3, Dropped: 1}, sub.Stats().Counts)
		f.Empty(f.subscriptions())
	})
}

func TestAQueueKeepsItsOrderAsItGrowsAndWraps(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(5000))
		for _, v := range upTo(3000) {
			if f.publish(v); v%7 == 0 {
				f.drain(sub, 3)
			}
		}
		f.deliver(sub)
		f.Equal(upTo(3000), got.take())
	})
}

func TestAQueueMayGrowUnderItsOwnHandler(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var got tape[int]
		sub := f.subscribe(func(ctx context.Context, v int) error {
			got.add(v)
			if v >= 512 {
				return nil
			}
			return errors.Join(errOf(f.topic.Publish(ctx, 2*v)), errOf(f.topic.Publish(ctx, 2*v+1)))
		}, queued(512))
		f.publish(1)
		f.deliver(sub)
		f.Equal(upTo(1023), got.take())
	})
}

func TestEveryOfferedEventEndsInOneCount(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(func(_ context.Context, v int) error {
			if v <= 3 {
				return errBoom
			}
			return nil
		}, Buffered(10), MaxAge(time.Second))
		f.publish(1)
		time.Sleep(time.Minute)
		f.publish(2, 3, 4, 5, 6)
		f.drain(sub, 6)
		f.publish(upTo(14)...)
		sub.Unsubscribe()

		want := Counts{Expired: 1, Failed: 2, Succeeded: 3, Dropped: 4, Discarded: 10}
		f.Equal(want, sub.Stats().Counts)
		f.Equal(want, f.bus.Stats().Counts)
	})
}

func TestASyncSubscriptionCountsOnlyFailures(t *testing.T) {
	scenario(t, func(f *fixture) {
		good, bad := f.subscribe(ignore), f.subscribe(fail)
		f.publish(1, 2)
		f.Zero(good.Stats().Counts)
		f.Equal(Counts{Failed: 2}, bad.Stats().Counts)
	})
}

func TestAStaleEventExpiresWhenClaimed(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var got tape[int]
		g := f.gate()
		sub := f.subscribe(g.then(got.handle), queued(8), MaxAge(time.Minute))
		f.occupy(sub, 1)
		f.publish(2)
		time.Sleep(2 * time.Nanosecond)
		f.publish(3, 4)
		time.Sleep(time.Minute - time.Nanosecond)
		f.Equal(3, sub.Stats().Depth, "no timer sweeps the queue")

		g.pass()
		f.lost(ErrExpired, 2)
		time.Sleep(time.Second)
		g.open()
		f.lost(ErrExpired, 4)
		f.Equal([]int{1, 3}, got.take())
		f.Equal(Counts{Succeeded: 2, Expired: 2}, sub.Stats().Counts)
	})
}

func TestAFullQueueShedsStaleEventsBeforeItOverflows(t *testing.T) {
	policies := map[string]Overflow{"DropNewest": DropNewest, "DropOldest": DropOldest, "Disconnect": Disconnect}
	scenarios(t, policies, func(f *fixture, policy Overflow) {
		got, sub := record(f, f.topic, Buffered(2), MaxAge(time.Minute), OnFull(policy))
		f.publish(1)
		time.Sleep(time.Hour)
		f.publish(2)
		f.Empty(f.failures.take())
		f.Equal(tally{queued: 1}, tallyOf(f.publish(3)))
		f.lost(ErrExpired, 1)

		f.deliver(sub)
		f.Equal([]int{2, 3}, got.take())
		f.live(sub)
	})
}

func TestAnExpiredEventUsesBudget(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(ignore, Buffered(8), MaxAge(time.Second))
		f.publish(1, 2, 3)
		time.Sleep(time.Minute)
		f.publish(4, 5)
		f.Equal(drained{expired: 2, remaining: 3}, drainedOf(f.drain(sub, 2)))
		f.Equal(drained{expired: 1, succeeded: 1, remaining: 1}, drainedOf(f.drain(sub, 2)))
	})
}

func TestAgeIsCountedFromAdmission(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(8), MaxAge(time.Second))
		blocking := f.subscribe(ignore, Buffered(1), OnFull(Block))
		f.publish(1)
		waiter := f.startPublish(f.ctx, 2)
		time.Sleep(time.Minute)
		f.drain(blocking, 1)
		f.returned(waiter, nil)
		f.deliver(sub)
		f.Equal([]int{2}, got.take())
	})
}

func TestTheLongestMaxAgeNeverExpires(t *testing.T) {
	scenario(t, func(f *fixture) {
		time.Sleep(time.Hour)
		sub := f.subscribe(ignore, Buffered(1), MaxAge(math.MaxInt64))
		f.publish(1)
		time.Sleep(time.Hour)
		f.Equal(drained{succeeded: 1}, drainedOf(f.drain(sub, 1)))
	})
}

// A bubble fails when a goroutine outlives it, and nothing here closes the bus.
func TestAnIdleSubscriptionHoldsNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		topic, err := NewTopic[int](New(), "numbers")
		require.NoError(t, err)
		sub, err := topic.Subscribe(ignore, Async(8), MaxAge(time.Minute))
		require.NoError(t, err)
		for i := range uint64(3) {
			require.NoError(t, errOf(topic.Publish(t.Context(), 1)))
			synctest.Wait()
			require.Equal(t, i+1, sub.Stats().Succeeded)
		}
	})
}

func TestAnAsyncHandlerRunsOneEventAtATime(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(func(context.Context, int) error {
			time.Sleep(time.Second)
			return nil
		}, Async(8))
		start := time.Now()
		f.publish(upTo(5)...)
		f.Zero(time.Since(start))
		f.NoError(f.bus.Flush(f.ctx))
		f.Equal(5*time.Second, time.Since(start))
	})
}

func TestAStuckHandlerHarmsNoOther(t *testing.T) {
	scenario(t, func(f *fixture) {
		stuck := f.subscribe(f.gate().hold, Async(4))
		got, _ := record(f, f.topic, Async(4), OnFull(Block))
		f.occupy(stuck, 1)
		goroutines := runtime.NumGoroutine()

		f.publish(upTo(1000)[1:]...)
		synctest.Wait()
		f.Equal(upTo(1000), got.take())
		f.Equal(4, stuck.Stats().Depth)
		f.Equal(Counts{Dropped: 995}, stuck.Stats().Counts)
		f.Less(runtime.NumGoroutine(), goroutines+5)
	})
}

func TestAnEventOfExactlyMaxAgeIsStillFresh(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribeAndPublish(ignore, options{Buffered(1), MaxAge(time.Second)})
		time.Sleep(time.Second)
		f.Equal(drained{succeeded: 1}, drainedOf(f.drain(sub, 1)))
	})
}

func TestNoQueueWaitsForAnothersHandler(t *testing.T) {
	scenarios(t, map[string]bool{"blocked": false, "blocked after a Goexit": true}, func(f *fixture, exit bool) {
		const n = 100
		var running tape[int]
		g := f.gate()
		for range n {
			f.subscribe(func(ctx context.Context, v int) error {
				if exit && v == 1 {
					runtime.Goexit()
				}
				running.add(v)
				return g.hold(ctx, v)
			}, Async(2))
		}
		last, _ := record(f, f.topic, Async(2))
		f.publish(1, 2)
		synctest.Wait()
		f.Len(running.take(), n)
		f.Equal([]int{1, 2}, last.take())
	})
}
