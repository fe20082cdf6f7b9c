package contract_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

func TestShutdownOfAnIdleBusReturnsAtOnce(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.returned(f.start(func() error { return New().Shutdown(f.ctx) }), nil)

		sub := f.subscribe(ignore, Async(1))
		f.NoError(f.bus.Shutdown(cancelled()), "there was nothing to wait for")
		f.returned(f.startShutdown(), nil)
		f.ended(sub, ErrClosed)
		f.refusesNewWork()
	})
}

var awaitedModes = map[string]options{"sync": nil, "async": {Async(4)}}

func TestShutdownWaitsForRunningWorkAndRefusesMore(t *testing.T) {
	scenarios(t, awaitedModes, func(f *fixture, mode options) {
		g := f.gate()
		busy := f.subscribe(g.hold, mode...)
		idle := subscribeTo(f, topicOf[int](f, "quiet"), ignore, Async(1))
		f.startPublish(f.ctx, 1)
		first, second := f.startShutdown(), f.startShutdown()
		f.refusesNewWork()
		f.waiting(first)
		f.waiting(second)
		f.live(idle)
		f.live(busy)

		g.open()
		f.returned(first, nil)
		f.returned(second, nil)
		f.ended(idle, ErrClosed)
		f.ended(busy, ErrClosed)
	})
}

func TestShutdownWaitsForAPublishThatIsReportingADrop(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		var dead *Topic[int]
		f.rebuild(OnFailure(func(ctx context.Context, _ *Failure) { f.NoError(g.then(forward(dead))(ctx, 2)) }))
		dead = topicOf[int](f, "dead")
		got, _ := record(f, dead)
		f.subscribe(ignore, Buffered(1))
		f.publish(1)
		f.startPublish(f.ctx, 2)

		shutdown := f.startShutdown()
		f.waiting(shutdown)
		g.open()
		f.returned(shutdown, nil)
		f.Equal([]int{2}, got.take())
	})
}

func TestShutdownAfterCloseStillWaits(t *testing.T) {
	scenarios(t, awaitedModes, func(f *fixture, mode options) {
		g := f.gate()
		f.subscribe(g.then(func(ctx context.Context, v int) error {
			f.ErrorIs(errOf(f.topic.Publish(ctx, v)), ErrClosed, "Shutdown does not reopen the bus")
			return nil
		}), mode...)
		f.startPublish(f.ctx, 1)
		f.NoError(f.bus.Close())
		shutdown := f.startShutdown()
		f.waiting(shutdown)
		g.open()
		f.returned(shutdown, nil)
	})
}

func TestShutdownFailsOutsidePublishersThatAreWaiting(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.occupy(f.subscribe(f.gate().hold, Async(1), OnFull(Block)), 1)
		f.publish(2)
		waiter := f.startPublish(f.ctx, 3)
		f.waiting(f.startShutdown())
		f.returned(waiter, ErrClosed)
	})
}

func TestShutdownAdmitsFollowUpsFromEveryKindOfHandler(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		anchor, g := f.gate(), f.gate()
		subscribeTo(f, f.topic, anchor.hold, Async(1))
		second, third := topicOf[int](f, "second"), topicOf[int](f, "third")
		sub := f.subscribe(g.then(forward(second)), mode...)
		subscribeTo(f, second, forward(third), Async(1))
		got, _ := record(f, third, Async(1))
		f.startPublish(f.ctx, 1)
		f.deliverAside(sub)

		shutdown := f.startShutdown()
		g.open()
		anchor.open()
		f.returned(shutdown, nil)
		f.Equal([]int{1}, got.take())
	})
}

func TestShutdownOutlastsAChainOfFollowUps(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		relay := topicOf[int](f, "relay")
		subscribeTo(f, relay, f.countDown, Async(1))
		sub := f.subscribe(g.then(forward(relay)), Async(1))
		f.publish(200)
		shutdown := f.startShutdown()
		g.open()
		f.returned(shutdown, nil)
		f.Equal(Counts{Succeeded: 200}, sub.Stats().Counts)
	})
}

func TestAFollowUpWaitsForRoomDuringShutdown(t *testing.T) {
	scenarios(t, map[string]bool{"already waiting": true, "waiting later": false}, func(f *fixture, early bool) {
		a, b := f.stage("a", Async), f.stage("b", Async)
		a.next = forward(b.topic)
		if early {
			a.gate.open()
		}
		shutdown := f.startShutdown()
		a.gate.open()
		f.waiting(shutdown)
		b.gate.open()
		f.returned(shutdown, nil)
		f.Equal(Counts{Succeeded: 5}, f.bus.Stats().Counts)
	})
}

func TestAnotherBusesHandlerIsAnOutsider(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.occupy(f.subscribe(f.gate().hold, Async(1)), 1)
		f.startShutdown()
		other := newFixture(f.t)
		other.subscribe(forward(f.topic))
		f.ErrorIs(other.publish(1).Err(), ErrClosed)
	})
}

func TestBufferedQueuesStayDrainableAfterShutdown(t *testing.T) {
	scenarios(t, map[string]bool{"in time": false, "past its deadline": true}, func(f *fixture, late bool) {
		sub := f.subscribe(func(ctx context.Context, _ int) error { return ctx.Err() }, Buffered(4))
		if late {
			f.subscribe(f.gate().hold, Async(4))
		}
		f.publish(1, 2)
		f.Equal(late, f.shutdownWithin(time.Second) != nil)
		f.live(sub)
		f.Equal(drained{succeeded: 2}, drainedOf(f.drain(sub, everything)))
		f.ended(sub, ErrClosed)
	})
}

func (f *fixture) shutdownWithin(d time.Duration) error {
	ctx, cancel := context.WithTimeout(f.ctx, d)
	defer cancel()
	return f.bus.Shutdown(ctx)
}

func TestShutdownsDeadlineAbandonsAsyncLeftovers(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.hold, Async(8))
		f.publish(1, 2, 3, 4, 5)
		g.pass()

		start := time.Now()
		err := f.shutdownWithin(time.Second)
		f.Equal(time.Second, time.Since(start))
		f.ErrorIs(err, context.DeadlineExceeded)
		var timedOut *ShutdownError
		require.ErrorAs(f.t, err, &timedOut)
		f.Equal(3, timedOut.Abandoned)
		f.lost(ErrClosed, 3, 4, 5)
		f.refusesNewWork()
		f.live(sub)

		g.open()
		f.ended(sub, ErrClosed)
		f.Equal(Counts{Succeeded: 2, Dropped: 3}, sub.Stats().Counts)
		f.returned(f.startShutdown(), nil)
	})
}

func TestShutdownsDeadlineCancelsAsyncHandlers(t *testing.T) {
	scenarios(t, map[string]bool{"subscribed": false, "unsubscribed": true}, func(f *fixture, leave bool) {
		start := time.Now()
		sub := f.subscribe(func(ctx context.Context, _ int) error {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			<-child.Done()
			f.Equal(time.Second, time.Since(start))
			return ctx.Err()
		}, Async(1))
		f.ctx = context.WithValue(f.ctx, key("user"), "ann")
		f.occupy(sub, 1)
		if leave {
			sub.Unsubscribe()
		}
		f.ErrorIs(f.shutdownWithin(time.Second), context.DeadlineExceeded)
		synctest.Wait()
		f.lost(context.Canceled, 1)
	})
}

func TestShutdownsDeadlineEndsTheWaitOfASyncHandler(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.fullQueue()
		entry := topicOf[int](f, "entry")
		subscribeTo(f, entry, forward(f.topic))
		publish := f.start(func() error { return errOf(entry.Publish(f.ctx, 2)) })

		var timedOut *ShutdownError
		require.ErrorAs(f.t, f.shutdownWithin(time.Second), &timedOut)
		f.Zero(timedOut.Abandoned)
		f.returned(publish, nil)
		f.lost(ErrClosed, 2)
	})
}

func TestAKeptAsyncContextSurvivesATimelyShutdown(t *testing.T) {
	scenario(t, func(f *fixture) {
		kept := f.keepContext(Async(1))
		f.NoError(f.bus.Shutdown(f.ctx))
		f.NoError(kept.Err())
	})
}

func TestWaitingForOneselfIsRefused(t *testing.T) {
	type calls struct {
		chain           []options // from the outermost handler to the one that calls
		flush, shutdown error
	}
	direct, buffered, async := options(nil), options{Buffered(1)}, options{Async(1)}
	scenarios(t, map[string]calls{
		"sync":              {[]options{direct}, nil, ErrWouldDeadlock},
		"buffered":          {[]options{buffered}, nil, nil},
		"async":             {[]options{async}, ErrWouldDeadlock, ErrWouldDeadlock},
		"sync in async":     {[]options{async, direct}, ErrWouldDeadlock, ErrWouldDeadlock},
		"buffered in async": {[]options{async, buffered}, ErrWouldDeadlock, ErrWouldDeadlock},
		"buffered in sync":  {[]options{direct, buffered}, nil, ErrWouldDeadlock},
		"sync in buffered":  {[]options{buffered, direct}, nil, ErrWouldDeadlock},
	}, func(f *fixture, c calls) {
		var results tape[error]
		enter := func(ctx context.Context, _ int) error {
			results.add(f.bus.Flush(ctx))
			results.add(f.bus.Shutdown(ctx))
			return nil
		}
		for i, mode := range slices.Backward(c.chain) {
			topic := topicOf[int](f, strconv.Itoa(i))
			sub := subscribeTo(f, topic, enter, mode...)
			enter = func(ctx context.Context, v int) error {
				_, err := topic.Publish(ctx, v)
				if err == nil && sub.Stats().Mode == ModeBuffered {
					_, err = f.bus.Drain(ctx, sub.ID(), 1)
				}
				return err
			}
		}
		f.returned(f.start(func() error { return enter(f.ctx, 0) }), nil)

		got := results.take()
		require.Len(f.t, got, 2)
		f.ErrorIs(got[0], c.flush)
		f.ErrorIs(got[1], c.shutdown)
		if c.shutdown != nil {
			f.NoError(errOf(f.topic.Publish(f.ctx, 1)), "a refused Shutdown changes nothing")
		}
	})
}

func TestAHandlerMayFlushAndShutDownAnotherBus(t *testing.T) {
	scenario(t, func(f *fixture) {
		other := newFixture(f.t)
		sub := f.subscribe(func(ctx context.Context, _ int) error {
			return errors.Join(other.bus.Flush(ctx), other.bus.Shutdown(ctx))
		}, Async(1))
		f.occupy(sub, 1)
		f.Equal(Counts{Succeeded: 1}, sub.Stats().Counts)
	})
}

func TestShutdownsDeadlineSparesABufferedQueueThatIsBeingDrained(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.hold, Buffered(4))
		f.subscribe(g.hold, Async(1), Once())
		f.occupy(sub, 1)
		f.publish(2)
		f.Error(f.shutdownWithin(time.Second))
		g.open()
		f.Equal(Counts{Succeeded: 2}, sub.Stats().Counts)
	})
}

func TestShutdownWaitsForAFollowUpThatWaitsForABufferedQueue(t *testing.T) {
	scenarios(t, map[string]bool{"until there is room": true, "until it gives up": false}, func(f *fixture, room bool) {
		full := f.fullQueue()
		entry := topicOf[int](f, "entry")
		sub := subscribeTo(f, entry, func(ctx context.Context, v int) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return forward(f.topic)(ctx, v)
		}, Buffered(1))
		publishTo(f, entry, 2)
		f.startDrain(sub)

		shutdown := f.startShutdown()
		f.waiting(shutdown)
		if room {
			f.drain(full, 1)
		} else {
			time.Sleep(time.Minute)
		}
		f.returned(shutdown, nil)
		f.Equal(room, sub.Stats().Succeeded == 1)
	})
}

func TestFlushIsNoPartOfACycleOfWaits(t *testing.T) {
	scenarios(t, map[string]bool{"Flush waits first": true, "the publish waits first": false}, func(f *fixture, flushFirst bool) {
		buffered, async := f.stage("buffered", Buffered), f.stage("async", Async)
		buffered.next = func(ctx context.Context, _ int) error { return f.bus.Flush(ctx) }
		async.next = forward(buffered.topic)
		if flushFirst {
			buffered.gate.open()
		}
		async.gate.open()
		buffered.gate.open()
		f.lost(ErrWouldDeadlock, 1)
	})
}

func TestTheContextOfAnAbandonedEventBecomesOrdinary(t *testing.T) {
	scenario(t, func(f *fixture) {
		var kept context.Context
		f.rebuild(OnFailure(func(ctx context.Context, _ *Failure) { kept = ctx }))
		g := f.gate()
		f.subscribe(g.hold, Async(2))
		f.publish(1, 2)
		f.Error(f.shutdownWithin(time.Second))
		g.open()
		f.NoError(kept.Err())
		f.NoError(f.bus.Shutdown(kept))
	})
}

// A handler may hand its context to a goroutine. What was around that handler may then end
// before the goroutine's own publish does, and nothing waits for it any more.
func TestAHandlerMayWaitForWhatItHasOutlived(t *testing.T) {
	scenarios(t, awaitedModes, func(f *fixture, mode options) {
		g := f.gate()
		jobs, chores := topicOf[int](f, "jobs"), topicOf[int](f, "chores")
		job := subscribeTo(f, jobs, g.then(func(ctx context.Context, _ int) error { return f.bus.Shutdown(ctx) }), Buffered(1))
		subscribeTo(f, chores, g.hold, Async(1))
		publishTo(f, jobs, 0)
		publishTo(f, chores, 0)

		parent := f.gate()
		f.subscribe(func(ctx context.Context, v int) error {
			go func() { f.NoError(errOf(f.bus.Drain(ctx, job.ID(), 1))) }()
			return parent.hold(ctx, v)
		}, mode...)
		f.startPublish(f.ctx, 1)
		parent.open()
		g.open()
		f.ended(job, ErrClosed)
		f.Empty(f.failures.take())
	})
}

func TestShutdownNeverWaitsForAPublishThatWaitsForItsCaller(t *testing.T) {
	scenarios(t, map[string]bool{"the publish waits first": true, "Shutdown waits first": false}, func(f *fixture, publishFirst bool) {
		a, g := f.stage("a", Buffered), f.gate()
		a.next = func(ctx context.Context, _ int) error { return f.bus.Shutdown(ctx) }
		f.subscribe(g.then(forward(a.topic)))
		publish := f.startPublish(f.ctx, 0)
		if publishFirst {
			g.open()
		}
		a.gate.open()
		g.open()
		f.returned(publish, nil)
		f.ErrorIs(f.onlyFailure(), ErrWouldDeadlock)
	})
}
