package contract_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/eventbus/eventbus"
)

// The tests here let real goroutines race. Most still use a bubble, which leaves the
// scheduling alone and turns a hang into a failure.

// together runs do(0) to do(n-1) at once, and waits for them.
func together(n int, do func(i int)) {
	var wg sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		wg.Go(func() {
			<-start
			do(i)
		})
	}
	close(start)
	wg.Wait()
}

// race runs the contenders at once, and waits for them.
func race(contenders ...func()) {
	together(len(contenders), func(i int) { contenders[i]() })
}

// often repeats a scenario whose outcome depends on the scheduler.
func often(t *testing.T, body func(*fixture)) {
	t.Helper()
	for range 200 {
		scenario(t, body)
	}
}

const publishers, eventsEach = 4, 500

// flood publishes 1 to publishers*eventsEach from several goroutines, and returns the reports.
func (f *fixture) flood() []Report {
	var reports tape[Report]
	together(publishers, func(p int) {
		for i := range eventsEach {
			report, err := f.topic.Publish(f.ctx, p*eventsEach+i+1)
			if err != nil {
				f.t.Error(err)
			}
			reports.add(report)
			if i%8 == 0 {
				runtime.Gosched()
			}
		}
	})
	return reports.take()
}

func sorted[T cmp.Ordered](values []T) []T { return slices.Sorted(slices.Values(values)) }

func TestRacingPublishersTakeEverySequenceOnce(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, _ := record(f, f.topic)
		var sequences []int
		for _, report := range f.flood() {
			sequences = append(sequences, int(report.Sequence))
		}
		f.Equal(upTo(publishers*eventsEach), sorted(sequences))
		f.Equal(upTo(publishers*eventsEach), sorted(got.take()))
	})
}

func TestUnderRacesEveryEventIsAccountedForOnceAndInOrder(t *testing.T) {
	type queue struct {
		queued func(int) SubscribeOption
		size   int
		policy Overflow
	}
	cases := map[string]queue{}
	for mode, queued := range queuedModes {
		for _, policy := range []Overflow{DropNewest, DropOldest, Block} {
			for _, size := range []int{1, 5, 300} {
				cases[fmt.Sprint(mode, " ", policy, " ", size)] = queue{queued, size, policy}
			}
		}
	}
	scenarios(t, cases, func(f *fixture, q queue) {
		var handled []Event[int] // unguarded: the race detector checks that handlers take turns
		var sub *Subscription
		sub = subscribeTo(f, Match[int](f.bus, ">"), func(_ context.Context, e Event[int]) error {
			if handled = append(handled, e); e.Value%16 == 0 {
				f.LessOrEqual(sub.Stats().Depth, q.size)
				runtime.Gosched()
			}
			return nil
		}, q.queued(q.size), OnFull(q.policy))
		drainer := func() {
			if sub.Stats().Mode == ModeBuffered {
				f.ErrorIs(pump(f.bus, sub, 7), ErrClosed)
			}
		}

		var dropped int
		race(drainer, drainer, func() {
			for _, report := range f.flood() {
				dropped += report.Dropped
			}
			f.NoError(f.bus.Shutdown(f.ctx))
		})

		f.True(slices.IsSortedFunc(handled, func(a, b Event[int]) int { return cmp.Compare(a.Sequence, b.Sequence) }))
		var values []int
		for _, e := range handled {
			values = append(values, e.Value)
		}
		for _, failure := range f.failures.take() {
			values = append(values, failure.Value.(int))
		}
		f.Equal(upTo(publishers*eventsEach), sorted(values))
		f.Equal(Counts{Succeeded: uint64(len(handled)), Dropped: uint64(dropped)}, sub.Stats().Counts)
		f.False(q.policy == Block && dropped > 0)
	})
}

func TestOneOfManyDrainersWins(t *testing.T) {
	often(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribeAndPublish(g.hold, options{Buffered(1)})
		var refused atomic.Int32
		all := f.start(func() error {
			together(4, func(int) {
				if errors.Is(errOf(f.bus.Drain(f.ctx, sub.ID(), 1)), ErrAlreadyDraining) {
					refused.Add(1)
				}
			})
			return nil
		})
		f.EqualValues(3, refused.Load())
		g.open()
		f.returned(all, nil)
	})
}

func TestOnceGetsOneEventHoweverManyRace(t *testing.T) {
	often(t, func(f *fixture) {
		var got tape[int]
		var subs []*Subscription
		for _, mode := range everyMode {
			for _, source := range everySource {
				subs = append(subs, subscribeTo(f, source(f), got.handle, append(options{Once()}, mode...)...))
			}
		}
		together(4, func(i int) { f.publish(i) })
		for _, sub := range subs {
			f.deliver(sub)
			f.ended(sub, nil)
		}
		f.Len(got.take(), len(subs))
	})
}

func TestAnEventPublishedAfterSubscribeIsAlwaysOffered(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		s := source(f)
		together(4, func(g int) {
			for i := range 100 {
				mine := 100*g + i
				got, sub := record(f, s.Where(func(v int) bool { return v == mine }))
				f.publish(mine)
				sub.Unsubscribe()
				f.Equal([]int{mine}, got.take())
			}
		})
	})
}

func TestAPatternMissesNoTopicThatRacesWithIt(t *testing.T) {
	often(t, func(f *fixture) {
		var topics [2]*Topic[int]
		var got *tape[Event[int]]
		race(
			func() { topics[0] = topicOf[int](f, "new") },
			func() { got, _ = record(f, Match[int](f.bus, "new")) },
			func() { topics[1] = topicOf[int](f, "new") },
		)
		publishTo(f, topics[0], 1)
		publishTo(f, topics[1], 2)
		f.Len(got.take(), 2)
	})
}

func TestPublishUnsubscribeAndCloseMayRace(t *testing.T) {
	often(t, func(f *fixture) {
		async, buffered := f.subscribe(ignore, Async(2), OnFull(Block)), f.subscribe(ignore, Buffered(64))
		var queued atomic.Uint64
		publish := func() {
			for v := range 10 {
				report, err := f.topic.Publish(f.ctx, v)
				f.True(err == nil || errors.Is(err, ErrClosed))
				queued.Add(uint64(report.Queued))
			}
		}
		leave := func() {
			async.Unsubscribe()
			buffered.Unsubscribe()
		}
		closeBus := func() { f.NoError(f.bus.Close()) }
		contenders := []func(){publish, publish, leave, leave, closeBus, closeBus, func() { f.drain(buffered, 64) }}
		rand.Shuffle(len(contenders), func(i, j int) { contenders[i], contenders[j] = contenders[j], contenders[i] })
		race(contenders...)

		<-async.Done()
		<-buffered.Done()
		f.Equal(queued.Load(), total(async.Stats().Counts)+total(buffered.Stats().Counts))
		f.Equal(queued.Load(), total(f.bus.Stats().Counts))
	})
}

func TestShutdownLosesNoAdmittedEvent(t *testing.T) {
	often(t, func(f *fixture) {
		next := topicOf[int](f, "next")
		f.subscribe(forward(next))
		f.subscribe(forward(next), Async(2), OnFull(Block))
		got, _ := record(f, next, Async(1), OnFull(Block))
		var admitted tape[int]
		var atShutdown []int
		publish := func() {
			for v := 0; v < 20 && errOf(f.topic.Publish(f.ctx, v)) == nil; v++ {
				admitted.add(v)
				admitted.add(v)
			}
		}
		race(publish, publish, func() {
			for range rand.IntN(10) {
				runtime.Gosched()
			}
			f.NoError(f.bus.Shutdown(f.ctx))
			atShutdown = got.take()
		})
		f.Equal(sorted(admitted.take()), sorted(atShutdown))
		f.Empty(f.failures.take())
	})
}

// The worker is always about to go idle as the next event arrives.
func TestAnAsyncQueueNeverSleepsOnAnEvent(t *testing.T) {
	scenario(t, func(f *fixture) {
		echo := make(chan int, 1)
		f.subscribe(func(_ context.Context, v int) error {
			echo <- v
			return nil
		}, Async(1))
		for v := range 5000 {
			if f.publish(v); <-echo != v {
				f.t.Fatal("out of order")
			}
		}
	})
}

func TestFlushSeesEveryEarlierPublish(t *testing.T) {
	scenario(t, func(f *fixture) {
		var latest [4]atomic.Int64
		f.subscribe(func(_ context.Context, v int) error {
			latest[v%4].Store(int64(v))
			return nil
		}, Async(4))
		together(4, func(g int) {
			for v := g; v < 2000; v += 4 {
				f.publish(v)
				f.NoError(f.bus.Flush(f.ctx))
				f.EqualValues(v, latest[g].Load())
			}
		})
	})
}

func TestBlockingQueuesThatFeedEachOtherNeverHang(t *testing.T) {
	scenario(t, func(f *fixture) {
		topics := []*Topic[int]{f.topic, topicOf[int](f, "b"), topicOf[int](f, "c")}
		for i, topic := range topics {
			subscribeTo(f, topic, func(ctx context.Context, v int) error {
				if v == 0 {
					return nil
				}
				return errors.Join(errOf(topics[(i+1)%3].Publish(ctx, v-1)), errOf(topics[(i+v)%3].Publish(ctx, 0)))
			}, Async(1), OnFull(Block))
		}
		together(3, func(i int) { publishTo(f, topics[i], slices.Repeat([]int{5}, 200)...) })
		f.NoError(f.bus.Shutdown(f.ctx))

		stats := f.bus.Stats()
		f.Equal(admittedBy(stats), stats.Succeeded+stats.Failed)
		for _, failure := range f.failures.take() {
			f.ErrorIs(failure, ErrWouldDeadlock)
		}
	})
}

func admittedBy(stats Stats) (n uint64) {
	for _, topic := range stats.Topics {
		n += topic.Published
	}
	return n
}

func TestAPipelineOfBlockingQueuesLosesNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		from := f.topic
		for i := range 3 {
			to := topicOf[int](f, strconv.Itoa(i))
			subscribeTo(f, from, forward(to), Async(i+1), OnFull(Block))
			from = to
		}
		got, _ := record(f, from)
		f.flood()
		f.NoError(f.bus.Flush(f.ctx))
		f.Equal(upTo(publishers*eventsEach), sorted(got.take()))
	})
}

// fell reports whether any count is lower than it was.
func fell(was, now Counts) bool {
	return now.Succeeded < was.Succeeded || now.Failed < was.Failed || now.Dropped < was.Dropped ||
		now.Expired < was.Expired || now.Discarded < was.Discarded
}

func TestCountsNeverFall(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.logged()
		for range 300 { // more than Stats reads in one go
			subscribeTo(f, f.topic.Where(even), ignore, Async(2))
		}
		var finished atomic.Bool
		race(func() {
			defer finished.Store(true)
			for v := range 60 {
				sub := f.subscribe(fail, Async(1))
				f.publish(v, v)
				sub.Unsubscribe()
			}
		}, func() {
			for was := (Counts{}); !finished.Load(); runtime.Gosched() {
				now := f.bus.Stats().Counts
				f.False(fell(was, now), "from %+v to %+v", was, now)
				was = now
			}
		})
	})
}

func TestAFailedOnceIsCountedBeforeItIsDone(t *testing.T) {
	often(t, func(f *fixture) {
		sub := f.subscribe(explode, Once())
		done := sub.Done()
		race(func() { f.publish(1) }, func() {
			<-done
			f.EqualValues(1, sub.Stats().Failed)
		})
	})
}

// The cycle is open for a moment, as b has a free slot. An outsider is woken for that slot, and
// a newcomer takes it first.
func TestACycleIsSeenWhenANewcomerTakesTheSlotThatKeptItOpen(t *testing.T) {
	often(t, func(f *fixture) {
		a, b, g := f.stage("a", Async), topicOf[int](f, "b"), f.gate()
		subscribeTo(f, b, func(ctx context.Context, v int) error {
			if v != 2 {
				return g.hold(ctx, v)
			}
			newcomer := sync.OnceFunc(func() { _, _ = b.Publish(cancelled(), 0) }) // it may come too late
			return forward(a.topic)(doneSpy{ctx, newcomer}, 0)
		}, Async(1), OnFull(Block))
		publishTo(f, b, 1, 2)
		outsider := f.start(func() error { return forward(b)(f.ctx, 0) })
		a.next = forward(b)
		a.gate.open()

		g.open()
		f.returned(outsider, nil)
		f.returned(f.startFlush(), nil)
	})
}

// A doneSpy calls touch when someone is about to wait on it.
type doneSpy struct {
	context.Context
	touch func()
}

func (c doneSpy) Done() <-chan struct{} { c.touch(); return c.Context.Done() }

// The deadline often passes before a worker has come for the event.
func TestAOnceThatShutdownAbandonsEndsWithErrClosed(t *testing.T) {
	often(t, func(f *fixture) {
		sub := f.subscribeAndPublish(ignore, options{Once(), Async(1)})
		var timedOut *ShutdownError
		if errors.As(f.bus.Shutdown(cancelled()), &timedOut) && timedOut.Abandoned == 1 {
			f.ended(sub, ErrClosed)
			f.lost(ErrClosed, 1)
		} else {
			f.Empty(f.failures.take())
			f.ended(sub, nil)
		}
	})
}

func TestNoHandlerStartsAfterShutdownsDeadline(t *testing.T) {
	often(t, func(f *fixture) {
		sub := f.subscribe(f.gate().hold, Async(4))
		f.publish(1, 2, 3)
		f.Error(f.bus.Shutdown(cancelled()))
		f.Zero(sub.Stats().Depth)
	})
}
