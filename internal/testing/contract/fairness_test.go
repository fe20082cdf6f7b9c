package contract_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

// taking returns a handler that takes d over each event.
func taking(d time.Duration) Handler[int] {
	return func(context.Context, int) error {
		time.Sleep(d)
		return nil
	}
}

// saturate publishes each value over and over, from a goroutine of its own, until the bus refuses it or the
// test ends. The function that it returns says how many events each goroutine has got in.
func (f *fixture) saturate(values ...int) (shares func() []int) {
	ctx, cancel := context.WithCancel(f.ctx)
	var loops sync.WaitGroup
	admitted := make([]atomic.Int64, len(values))
	for i, v := range values {
		loops.Go(func() {
			for ctx.Err() == nil && errOf(f.topic.Publish(ctx, v)) == nil {
				admitted[i].Add(1)
			}
		})
	}
	synctest.Wait()
	f.t.Cleanup(func() {
		cancel()
		loops.Wait()
	})
	return func() (shares []int) {
		synctest.Wait()
		for i := range admitted {
			shares = append(shares, int(admitted[i].Load()))
		}
		return shares
	}
}

// gains returns how far each share grows during do.
func gains(shares func() []int, do func()) []int {
	before := shares()
	do()
	after := shares()
	for i := range after {
		after[i] -= before[i]
	}
	return after
}

// blockOn subscribes a blocking queue to the events that have the given bit, so an event's value is the set
// of queues that it needs.
func (f *fixture) blockOn(bit int, h Handler[int], queue SubscribeOption) *Subscription {
	f.t.Helper()
	source := f.topic.Where(func(v int) bool { return v&bit != 0 })
	sub := subscribeTo(f, source, h, queue, OnFull(Block), Named(fmt.Sprint("queue", bit)))
	f.t.Cleanup(func() {
		sub.Unsubscribe()
		<-sub.Done()
	})
	return sub
}

const (
	toA = 1 << iota
	toB
	toC
)

func TestPublishersGetEvenSharesOfASaturatedQueue(t *testing.T) {
	for _, n := range []int{1, 2, 3, 8, 70} {
		for _, capacity := range []int{1, 2, 7, 64} {
			t.Run(fmt.Sprintf("%d publishers, capacity %d", n, capacity), func(t *testing.T) {
				scenario(t, func(f *fixture) {
					const turns = 10
					f.logged()
					f.blockOn(toA, taking(time.Second), Async(capacity))
					shares := f.saturate(slices.Repeat([]int{toA}, n)...)
					got := gains(shares, func() { time.Sleep(time.Duration(n*turns) * time.Second) })
					f.Equal(slices.Repeat([]int{turns}, n), got)
				})
			})
		}
	}
}

func TestPublishersGetEvenSharesOfTwoSaturatedQueues(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.blockOn(toA, taking(3*time.Millisecond), Async(4))
		f.blockOn(toB, taking(5*time.Millisecond), Async(2))
		shares := f.saturate(slices.Repeat([]int{toA | toB}, 8)...)
		f.Equal(slices.Repeat([]int{25}, 8), gains(shares, func() { time.Sleep(time.Second) }))
	})
}

func TestADrainSharesOutTheSlotsThatItFrees(t *testing.T) {
	for _, budget := range []int{3, 8, 64} {
		t.Run(fmt.Sprint("budget ", budget), func(t *testing.T) {
			scenario(t, func(f *fixture) {
				sub := f.blockOn(toA, taking(time.Microsecond), Buffered(64))
				shares := f.saturate(slices.Repeat([]int{toA}, 8)...)
				f.Equal(slices.Repeat([]int{budget}, 8), gains(shares, func() {
					for range 8 {
						f.drain(sub, budget)
					}
				}))
			})
		})
	}
}

// Once the waiters are in, the room that they leave over goes to whoever comes first, as with a channel.
func TestADrainThatOutrunsItsPublishersPassesNoneOver(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.blockOn(toA, ignore, Buffered(64))
		shares := f.saturate(slices.Repeat([]int{toA}, 8)...)
		for range 20 {
			f.Positive(slices.Min(gains(shares, func() { f.drain(sub, 64) })))
		}
	})
}

func TestWaitersAreAdmittedInOrderOfArrival(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var got tape[int]
		g := f.gate()
		sub := f.subscribe(g.then(got.handle), queued(3), OnFull(Block))
		f.occupy(sub, 1)
		for v := 2; v <= 40; v++ {
			f.startPublish(f.ctx, v)
		}
		g.open()
		f.Equal(upTo(40), got.take())
	})
}

func TestWaitersKeepTheirOrderAsOthersLeaveAndSubscriptionsChange(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(1), OnFull(Block))
		leaving := f.subscribe(ignore, Buffered(1), OnFull(Block))
		f.publish(1)
		impatient, giveUp := context.WithCancel(f.ctx)
		for v := 2; v <= 12; v++ {
			f.startPublish(impatient, -v)
			f.startPublish(f.ctx, v)
			switch v {
			case 5:
				f.subscribe(ignore, Async(1), OnFull(Block))
			case 8:
				leaving.Unsubscribe()
			}
		}
		giveUp()
		for range 12 {
			synctest.Wait()
			f.drain(sub, 1)
		}
		f.Equal(upTo(12), got.take())
	})
}

func TestANewcomerTakesOnlyTheRoomThatWaitersLeave(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(3), OnFull(Block))
		f.publish(1, 2, 3)
		f.startPublish(f.ctx, 4)
		f.startPublish(f.ctx, 5)
		f.drain(sub, 3)
		f.publish(6) // before the waiters have had time to wake
		late := f.startPublish(f.ctx, 7)
		f.waiting(late)
		f.deliver(sub)
		f.returned(late, nil)
		f.Equal(upTo(7), got.take())
	})
}

func TestAnEventForSeveralBusyQueuesGetsIn(t *testing.T) {
	// The hold starts at a millisecond, and must first grow to the pace of the queues.
	for pace, durations := range map[time.Duration]int{
		100 * time.Microsecond: 6, time.Millisecond: 6, 20 * time.Millisecond: 8, time.Second: 10,
	} {
		for _, queues := range []int{2, 3, 6} {
			for _, capacity := range []int{1, 16} {
				t.Run(fmt.Sprintf("%d queues of %d at %v", queues, capacity, pace), func(t *testing.T) {
					scenario(t, func(f *fixture) {
						f.logged()
						for i := range queues { // out of step, so that no two ever have room at once
							f.blockOn(1<<i, taking(pace), Async(capacity))
							f.saturate(1<<i, 1<<i)
							time.Sleep(pace / time.Duration(queues))
						}
						ctx, cancel := context.WithTimeout(f.ctx, time.Duration(durations)*pace)
						defer cancel()
						start := time.Now()
						f.NoError(errOf(f.topic.Publish(ctx, 1<<queues-1)))
						f.NoError(ctx.Err(), "it got in only as it gave up")
						f.t.Logf("admitted after %.1f handler durations", float64(time.Since(start))/float64(pace))
					})
				})
			}
		}
	}
}

func TestPublishersWithOverlappingNeedsAllGetTurns(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.blockOn(toA, taking(700*time.Microsecond), Async(1))
		f.blockOn(toB, taking(1100*time.Microsecond), Async(2))
		f.blockOn(toC, taking(1300*time.Microsecond), Async(5))
		shares := f.saturate(upTo(toA | toB | toC)...)
		for range 5 {
			// The slowest queue takes 77 events in this time, from four publishers.
			got := gains(shares, func() { time.Sleep(100 * time.Millisecond) })
			f.GreaterOrEqual(slices.Min(got), 10, "%v", got)
		}
	})
}

func TestAStuckQueueHoldsUpOnlyThoseWhoNeedIt(t *testing.T) {
	scenarios(t, map[string]int{"from the start": 0, "after it has moved": 1}, func(f *fixture, moves int) {
		f.blockOn(toA, taking(time.Millisecond), Async(1))
		stuck := f.blockOn(toB, ignore, Buffered(1))
		others := f.saturate(toA, toA)
		f.saturate(toB)
		both := f.startPublish(f.ctx, toA|toB)
		for range moves {
			f.drain(stuck, 1)
		}
		got := gains(others, func() { time.Sleep(time.Second) })
		f.GreaterOrEqual(got[0]+got[1], 995)
		f.waiting(both)

		for range 10 {
			f.drain(stuck, 1)
			time.Sleep(time.Millisecond)
		}
		f.returned(both, nil)
	})
}

// holdRoom has the empty queue that takes toA hold a slot for a waiter, who also needs a queue that has
// moved once and is now stuck. The hold lasts until time passes.
func (f *fixture) holdRoom(a *Subscription) (waiter *pending, stuck *Subscription) {
	f.t.Helper()
	stuck = f.blockOn(toB, ignore, Buffered(1))
	last := f.blockOn(toC, ignore, Buffered(1))
	f.publish(toB | toC)
	waiter = f.startPublish(f.ctx, toA|toB|toC)
	f.drain(stuck, 1)
	f.publish(toB) // takes the slot that the move has freed
	f.drain(last, 1)
	f.NoError(errOf(f.topic.Publish(cancelled(), toA|primer))) // an ended context takes held room
	f.deliver(a)
	f.waiting(waiter)
	return waiter, stuck
}

// primer marks the event that holdRoom has the queue handle during the hold.
const primer = 1 << 10

func TestHeldRoomGoesToItsWaiter(t *testing.T) {
	scenario(t, func(f *fixture) {
		a := f.blockOn(toA, ignore, Buffered(1))
		waiter, stuck := f.holdRoom(a)
		newcomer := f.startPublish(f.ctx, toA)
		f.waiting(newcomer)
		f.Zero(a.Stats().Depth)

		f.drain(stuck, 1)
		f.returned(waiter, nil)
		f.waiting(newcomer)
		f.drain(a, 1)
		f.returned(newcomer, nil)
	})
}

func TestHeldRoomIsFreedWhenItsWaiterLeaves(t *testing.T) {
	scenario(t, func(f *fixture) {
		a := f.blockOn(toA, ignore, Buffered(2))
		waiter, stuck := f.holdRoom(a)
		f.publish(toA)
		newcomer := f.startPublish(f.ctx, toA)
		f.waiting(newcomer)
		stuck.Unsubscribe()
		f.returned(waiter, nil)
		f.drain(a, 1)
		f.returned(newcomer, nil)
	})
}

func TestAQueueCanBeFilledBeforeItIsDrainedWhileAWaiterIsStuck(t *testing.T) {
	scenario(t, func(f *fixture) {
		a := f.blockOn(toA, ignore, Buffered(4))
		waiter, _ := f.holdRoom(a)
		start := time.Now()
		for range 100 {
			f.publish(toA, toA, toA, toA)
			f.Equal(4, f.drain(a, everything).Succeeded)
		}
		f.Equal(time.Millisecond, time.Since(start), "one hold, and no other while the queue is stuck")
		f.waiting(waiter)
	})
}

func TestAHandlerCanFeedItsOwnEmptyQueueWithAFreshContextWhileAWaiterIsStuck(t *testing.T) {
	scenario(t, func(f *fixture) {
		left := 100
		a := f.blockOn(toA, func(context.Context, int) error {
			if left--; left == 0 {
				return nil
			}
			return errOf(f.topic.Publish(context.Background(), toA))
		}, Async(1))
		waiter, _ := f.holdRoom(a)
		time.Sleep(time.Millisecond)
		f.returned(f.startFlush(), nil)
		f.Equal(Counts{Succeeded: 100}, a.Stats().Counts)
		f.waiting(waiter)
	})
}

func TestAPublisherWhoseContextHasEndedTakesHeldRoom(t *testing.T) {
	scenarios(t, map[string]bool{"before the publish": true, "during the wait": false}, func(f *fixture, before bool) {
		a := f.blockOn(toA, ignore, Buffered(1))
		waiter, _ := f.holdRoom(a)
		ctx, cancel := context.WithCancel(f.ctx)
		if before {
			cancel()
		}
		newcomer := f.startPublish(ctx, toA)
		f.Equal(before, signalled(newcomer.done))
		cancel()
		f.returned(newcomer, nil)
		f.Equal(1, a.Stats().Depth)
		f.returned(f.startPublish(ctx, toA), context.Canceled) // now the queue is really full
		f.waiting(waiter)
	})
}

func TestAHandlerTakesHeldRoomInItsOwnQueue(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var errs tape[error]
		start := time.Now()
		a := f.blockOn(toA, func(ctx context.Context, v int) error {
			if v&primer != 0 {
				errs.add(errOf(f.topic.Publish(ctx, toA)))
				errs.add(errOf(f.topic.Publish(ctx, toA)))
			}
			return nil
		}, queued(1))
		f.holdRoom(a)
		got := errs.take()
		require.Len(f.t, got, 2)
		f.NoError(got[0])
		f.ErrorIs(got[1], ErrWouldDeadlock, "the queue is really full")
		f.Zero(time.Since(start))
	})
}

func TestACycleThatAnotherPublisherClosesIsBroken(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		// The handler of A waits for room in A and B. Only B is full, until somebody else fills A.
		a := f.blockOn(toA, func(ctx context.Context, v int) error {
			if v&primer == 0 {
				return nil
			}
			return errOf(f.topic.Publish(ctx, toA|toB))
		}, queued(1))
		f.blockOn(toB, ignore, Buffered(1))
		f.publish(toB)
		f.occupy(a, toA|primer)
		f.Empty(f.failures.take())

		f.publish(toA)
		synctest.Wait()
		f.lost(ErrWouldDeadlock, toA|primer)
		f.Equal(Counts{Succeeded: 1, Failed: 1}, a.Stats().Counts)
	})
}

func TestALongerCycleThatAWaiterClosesIsBroken(t *testing.T) {
	scenario(t, func(f *fixture) {
		// The handler of A waits for B and C, and that of B for A. An earlier waiter then fills B.
		g := f.gate()
		relay := func(to int) Handler[int] {
			return func(ctx context.Context, v int) error {
				if v&primer == 0 {
					return nil
				}
				_ = g.hold(ctx, v)
				return errOf(f.topic.Publish(ctx, to))
			}
		}
		const toD = toC << 1
		f.blockOn(toA, relay(toB|toC), Async(1))
		f.blockOn(toB, relay(toA), Async(1))
		c, d := f.blockOn(toC, ignore, Buffered(1)), f.blockOn(toD, ignore, Buffered(1))
		f.publish(toA|toB|primer, toA|toC|toD)
		filler := f.startPublish(f.ctx, toB|toD)
		g.open()
		f.Empty(f.failures.take())

		f.drain(d, 1)
		f.returned(filler, nil)
		f.ErrorIs(f.onlyFailure(), ErrWouldDeadlock)
		f.drain(c, 1)
		f.returned(f.startFlush(), nil)
	})
}

func TestSlowQueuesDoNotSlowThoseWhoNeedOnlyAFastOne(t *testing.T) {
	for _, slow := range []int{1, 8} {
		t.Run(fmt.Sprint(slow, " slow queues"), func(t *testing.T) {
			scenario(t, func(f *fixture) {
				f.blockOn(toA, taking(time.Millisecond), Async(slow))
				for i := range slow {
					f.blockOn(toB<<i, taking(100*time.Millisecond), Async(1))
					f.saturate(toA|toB<<i, toA|toB<<i, toA|toB<<i)
				}
				fast := f.saturate(toA)
				time.Sleep(2 * time.Second)
				// The fast queue takes 1,000 events a second, and each slow one 10 of them.
				f.GreaterOrEqual(gains(fast, func() { time.Sleep(time.Second) })[0], 900-10*slow)
			})
		})
	}
}
