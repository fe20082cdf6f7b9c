package contract_test

import (
	"context"
	"testing"
	"time"

	. "github.com/eventbus/eventbus"
)

func TestUnsubscribeRemovesOnlyItsOwnClosure(t *testing.T) {
	scenario(t, func(f *fixture) {
		var calls tape[string]
		f.subscribe(note[int](&calls, "first"))
		second := f.subscribe(note[int](&calls, "second"))
		second.Unsubscribe()
		second.Unsubscribe()
		f.publish(1)
		f.Equal([]string{"first"}, calls.take())
		f.Equal(1, f.bus.Stats().Subscriptions)
	})
}

func TestUnsubscribeDiscardsTheQueueAndLetsTheClaimedEventFinish(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		g := f.gate()
		sub := f.subscribe(g.then(func(ctx context.Context, _ int) error { return ctx.Err() }), queued(8))
		f.occupy(sub, 1)
		f.publish(2, 3, 4, 5)
		g.pass()
		sub.Unsubscribe()
		sub.Unsubscribe()
		f.Zero(sub.Stats().Depth)
		f.Equal(tally{}, tallyOf(f.publish(6)))
		f.live(sub)

		g.pass()
		f.ended(sub, nil)
		f.Equal(Counts{Succeeded: 2, Discarded: 3}, sub.Stats().Counts)
		f.Equal(sub.Stats().Counts, f.bus.Stats().Counts)
		f.Empty(f.failures.take())
	})
}

func TestDoneDoesNotWaitForASyncHandler(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.then(fail))
		f.startPublish(f.ctx, 1)
		sub.Unsubscribe()
		f.ended(sub, nil)
		g.open()
		f.Equal(Counts{Failed: 1}, f.bus.Stats().Counts, "a late failure still counts")
	})
}

func TestDoneClosesWhetherAskedForEarlyOrLate(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		early, late := f.subscribe(ignore, mode...), f.subscribe(ignore, mode...)
		done := early.Done()
		f.False(signalled(done))
		f.NoError(early.Err())
		early.Unsubscribe()
		late.Unsubscribe()
		f.True(signalled(done))
		f.ended(late, nil)
	})
}

func TestAnIDStaysValidAfterUnsubscribe(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.hold, Buffered(4))
		f.publish(1, 2)
		running := f.startDrain(sub)
		sub.Unsubscribe()
		f.ErrorIs(errOf(f.bus.Drain(f.ctx, sub.ID(), 1)), ErrAlreadyDraining)
		g.open()
		f.returned(running, nil)

		f.NotEqual(sub.ID(), f.subscribe(ignore, Buffered(4)).ID())
		f.publish(3)
		f.Equal(drained{}, drainedOf(f.drain(sub, everything)))
	})
}

func TestTheFirstReasonForEndingStands(t *testing.T) {
	scenario(t, func(f *fixture) {
		left := f.subscribe(ignore)
		overflowed := f.subscribe(ignore, Buffered(1), OnFull(Disconnect))
		closed := f.subscribe(ignore)
		f.publish(1, 2)
		left.Unsubscribe()
		f.NoError(f.bus.Close())
		closed.Unsubscribe()
		f.deliver(overflowed)
		f.ended(left, nil)
		f.ended(overflowed, ErrQueueFull)
		f.ended(closed, ErrClosed)
	})
}

// refusesNewWork checks everything that both Close and Shutdown turn away.
func (f *fixture) refusesNewWork() {
	f.t.Helper()
	for range 2 {
		_, err := f.topic.Publish(f.ctx, 9)
		f.ErrorIs(err, ErrClosed)
		f.ErrorContains(err, "numbers")
		f.ErrorIs(errOf(NewTopic[int](f.bus, "fresh")), ErrClosed)
		f.ErrorIs(errOf(Match[int](f.bus, ">").Subscribe(ignore)), ErrClosed)
		for _, source := range everySource {
			f.ErrorIs(errOf(source(f).Subscribe(ignore, Async(1))), ErrClosed)
		}
	}
}

func TestCloseRefusesNewWork(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.NoError(f.bus.Close())
		f.NoError(f.bus.Close())
		f.refusesNewWork()
	})
}

func TestCloseEndsEveryIdleSubscription(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		subs := []*Subscription{subscribeTo(f, Match[int](f.bus, "nothing.>"), ignore, mode...)}
		for _, source := range everySource {
			subs = append(subs, subscribeTo(f, source(f), ignore, mode...))
		}
		f.NoError(f.bus.Close())
		for _, sub := range subs {
			f.ended(sub, ErrClosed)
		}
		f.Zero(f.bus.Stats().Subscriptions)
	})
}

func TestAcceptedEventsStillDrainAfterClose(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		g := f.gate()
		sub := f.subscribe(g.then(func(ctx context.Context, v int) error {
			f.ErrorIs(errOf(f.topic.Publish(ctx, v)), ErrClosed)
			return ctx.Err()
		}), queued(4))
		f.publish(1, 2)
		f.NoError(f.bus.Close())
		f.live(sub)
		f.deliverAside(sub)
		g.pass()
		f.live(sub)
		g.pass()
		f.ended(sub, ErrClosed)
		f.Equal(Counts{Succeeded: 2}, sub.Stats().Counts)
	})
}

func TestASubscriptionEndsWhenDrainSpendsItsBudgetOnTheLastEvent(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(ignore, Buffered(4))
		f.publish(1, 2)
		f.NoError(f.bus.Close())
		f.drain(sub, 1)
		f.live(sub)
		f.drain(sub, 1)
		f.ended(sub, ErrClosed)
	})
}

func TestUnsubscribeAfterCloseDiscardsWhatIsLeft(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(ignore, Buffered(4))
		f.publish(1, 2)
		f.NoError(f.bus.Close())
		sub.Unsubscribe()
		f.True(signalled(sub.Done()))
		f.Equal(Counts{Discarded: 2}, sub.Stats().Counts)
	})
}

func TestFlushIgnoresSyncAndBufferedWork(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.returned(f.startFlush(), nil)
		g := f.gate()
		f.occupy(f.subscribe(g.hold, Buffered(4)), 1)
		f.subscribe(g.hold)
		f.startPublish(f.ctx, 2)
		f.returned(f.startFlush(), nil)
	})
}

func TestFlushWaitsForFollowUpsAndOnFailure(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		f.rebuild(OnFailure(func(ctx context.Context, _ *Failure) { f.NoError(g.hold(ctx, 0)) }))
		next := topicOf[int](f, "next")
		subscribeTo(f, next, g.then(fail), Async(1))
		f.subscribe(g.then(forward(next)), Async(1))

		for range 2 {
			f.publish(1)
			flushes := []*pending{f.startFlush(), f.startFlush()}
			for range 3 {
				f.waiting(flushes[0])
				g.pass()
			}
			f.returned(flushes[0], nil)
			f.returned(flushes[1], nil)
		}
	})
}

func TestFlushWaitsForAHandlerWhoseSubscriptionIsEnding(t *testing.T) {
	endings := map[string]func(*fixture, *Subscription){
		"Unsubscribe": func(_ *fixture, sub *Subscription) { sub.Unsubscribe() },
		"Close":       func(f *fixture, _ *Subscription) { f.NoError(f.bus.Close()) },
	}
	scenarios(t, endings, func(f *fixture, end func(*fixture, *Subscription)) {
		g := f.gate()
		sub := f.subscribe(g.hold, Async(4))
		f.occupy(sub, 1)
		end(f, sub)
		flush := f.startFlush()
		f.waiting(flush)
		g.open()
		f.returned(flush, nil)
	})
}

func TestFlushEndsWithItsContextAndHarmsNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.hold, Async(4))
		f.publish(1, 2)
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		f.ErrorIs(f.bus.Flush(ctx), context.DeadlineExceeded)
		g.open()
		f.Equal(Counts{Succeeded: 2}, sub.Stats().Counts)
	})
}
