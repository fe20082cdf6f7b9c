package contract_test

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

// A stoppable is a bus, a subscription or a set.
type stoppable interface{ Shutdown(context.Context) error }

func (f *fixture) startStop(s stoppable) *pending {
	return f.start(func() error { return s.Shutdown(f.ctx) })
}

// cutShort shuts s down with a deadline that it must miss.
func (f *fixture) cutShort(s stoppable) *ShutdownError {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, time.Second)
	defer cancel()
	err := s.Shutdown(ctx)
	var cut *ShutdownError
	require.ErrorAs(f.t, err, &cut)
	f.ErrorIs(err, context.DeadlineExceeded)
	synctest.Wait()
	return cut
}

// untilCancelled returns a handler that waits for its context to end, and records the cause.
func untilCancelled(causes *tape[error]) Handler[int] {
	return func(ctx context.Context, _ int) error {
		<-ctx.Done()
		causes.add(context.Cause(ctx))
		return nil
	}
}

func TestASubscriptionShutsDownOnceItsBacklogIsHandled(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		var got tape[int]
		g := f.gate()
		sub := subscribeTo(f, source(f), g.then(got.handle), Async(8))
		other, _ := record(f, f.topic)
		f.publish(1, 1, 1)
		stop := f.startStop(sub)
		f.Equal(tally{succeeded: 1}, tallyOf(f.publish(1)))
		for range 3 {
			f.waiting(stop)
			f.live(sub)
			g.pass()
		}
		f.returned(stop, nil)
		f.ended(sub, nil)
		f.Len(got.take(), 3)
		f.Len(other.take(), 4)
		f.Equal(Counts{Succeeded: 3}, sub.Stats().Counts)
	})
}

func TestAnIdleSubscriptionShutsDownAtOnceAndAgain(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		sub := f.subscribe(ignore, mode...)
		f.NoError(sub.Shutdown(cancelled()))
		f.ended(sub, nil)
		f.NoError(sub.Shutdown(f.ctx))
		f.Zero(tallyOf(f.publish(1)))
		f.Empty(f.subscriptions())
		f.NoError(f.bus.Close())
		f.NoError(sub.Shutdown(f.ctx))
		f.NoError(sub.Err())
	})
}

func TestASubscriptionThatShutsDownTakesNoEventsFromItsOwnHandler(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.then(forward(f.topic)), Async(4))
		other, _ := record(f, f.topic)
		f.publish(1)
		stop := f.startStop(sub)
		g.open()
		f.returned(stop, nil)
		f.Equal(Counts{Succeeded: 1}, sub.Stats().Counts)
		f.Equal([]int{1, 1}, other.take())
	})
}

func TestASubscriptionsDeadlineCutsShortThatSubscriptionAlone(t *testing.T) {
	scenario(t, func(f *fixture) {
		var causes, others tape[error]
		sub := f.subscribe(untilCancelled(&causes), Async(4), Named("mailer"))
		other := f.subscribe(untilCancelled(&others), Async(4), Named("indexer"))
		f.publish(1, 2, 3)

		cut := f.cutShort(sub)
		f.Equal(2, cut.Abandoned)
		f.ErrorContains(cut, `"mailer"`)
		f.NotContains(cut.Error(), "indexer")
		f.lost(ErrClosed, 2, 3)
		f.Equal([]error{ErrClosed}, causes.take())
		f.ended(sub, ErrClosed)
		f.Equal(Counts{Succeeded: 1, Dropped: 2}, sub.Stats().Counts)

		f.Empty(others.take())
		f.Equal(tally{queued: 1}, tallyOf(f.publish(4)))
		f.Equal(3, f.cutShort(other).Abandoned)
	})
}

func TestAHandlerThatFirstLooksAfterTheDeadlineFindsItsContextCancelled(t *testing.T) {
	scenarios(t, map[string]bool{"subscription": false, "bus": true}, func(f *fixture, whole bool) {
		var causes tape[error]
		g := f.gate()
		target := stoppable(f.subscribe(g.then(func(ctx context.Context, v int) error {
			f.ErrorIs(ctx.Err(), context.Canceled)
			return untilCancelled(&causes)(ctx, v)
		}), Async(1)))
		if whole {
			target = f.bus
		}
		f.publish(1)
		f.Zero(f.cutShort(target).Abandoned)
		again := f.startStop(target)
		f.waiting(again)
		g.open()
		f.returned(again, nil)
		f.Equal([]error{ErrClosed}, causes.take())
	})
}

func TestTheBussDeadlineCancelsWorkThatAnIdleHandlerLeftRunning(t *testing.T) {
	scenario(t, func(f *fixture) {
		var causes tape[error]
		g := f.gate()
		f.subscribe(g.hold, Async(1))
		f.subscribe(func(ctx context.Context, v int) error {
			ctx, cancel := context.WithCancel(ctx)
			f.t.Cleanup(cancel)
			go func() { _ = untilCancelled(&causes)(ctx, v) }()
			return nil
		}, Async(1))
		f.publish(1)
		f.Zero(f.cutShort(f.bus).Abandoned)
		f.Equal([]error{ErrClosed}, causes.take())
	})
}

func TestABufferedQueueStaysDrainableAfterItsShutdown(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(4))
		f.publish(1, 2)
		f.NoError(sub.Shutdown(cancelled()))
		f.publish(3)
		f.live(sub)
		f.NoError(pump(f.bus, sub, 1))
		f.Equal([]int{1, 2}, got.take())
		f.ended(sub, nil)
	})
}

func TestASyncSubscriptionWaitsForThePublishesAlreadyAdmitted(t *testing.T) {
	for name, source := range everySource {
		t.Run(name, func(t *testing.T) {
			scenarios(t, map[string]bool{"subscribed": false, "unsubscribed": true}, func(f *fixture, unsubscribed bool) {
				g := f.gate()
				f.subscribe(g.hold) // so the handler has yet to start
				got, sub := record(f, source(f))
				f.startPublish(f.ctx, 1)
				f.startPublish(f.ctx, 1)
				if unsubscribed {
					sub.Unsubscribe()
				}
				stop := f.startStop(sub)
				g.pass()
				f.waiting(stop)
				g.pass()
				f.returned(stop, nil)
				f.Len(got.take(), 2)
			})
		})
	}
}

func TestASyncSubscriptionWaitsForNoLaterPublishAndNoOtherTopic(t *testing.T) {
	scenario(t, func(f *fixture) {
		gates := []*gate{f.gate(), f.gate(), f.gate()}
		hold := func(ctx context.Context, v int) error { return gates[v].hold(ctx, v) }
		elsewhere := topicOf[int](f, "elsewhere")
		subscribeTo(f, elsewhere, hold)
		f.start(func() error { return errOf(elsewhere.Publish(f.ctx, 2)) })
		f.subscribe(hold)
		firstGot, first := record(f, f.topic)
		secondGot, second := record(f, f.topic)

		f.startPublish(f.ctx, 0)
		stopFirst := f.startStop(first)
		f.startPublish(f.ctx, 1)
		stopSecond := f.startStop(second)
		f.startPublish(f.ctx, 2)

		gates[0].open()
		f.returned(stopFirst, nil)
		f.waiting(stopSecond)
		gates[1].open()
		f.returned(stopSecond, nil)
		gates[2].open()
		f.Equal([]int{0}, firstGot.take())
		f.Equal([]int{0, 1}, secondGot.take())
	})
}

func TestAPublishThatOutlastsOneShutdownIsAwaitedByTheNext(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.then(func(ctx context.Context, _ int) error { return ctx.Err() }), Named("audit"))
		f.startPublish(f.ctx, 1)
		cut := f.cutShort(sub)
		f.Zero(cut.Abandoned)
		f.ErrorContains(cut, `"audit"`)

		again, all := f.startStop(sub), f.startShutdown()
		f.waiting(again)
		f.waiting(all)
		g.open()
		f.returned(again, nil)
		f.returned(all, nil)
		f.Empty(f.failures.take(), "a sync handler's context was cancelled")
	})
}

func TestAPublishThatWaitsForRoomNeverReachesAHandlerThatHasShutDown(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		full := f.fullQueue()
		got, sub := record(f, source(f))
		waiter := f.startPublish(f.ctx, 1)
		f.returned(f.startStop(sub), nil)
		f.drain(full, 1)
		f.returned(waiter, nil)
		f.Empty(got.take())
	})
}

func TestWaitersGoOnWithoutASubscriptionThatShutsDown(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var got tape[int]
		g := f.gate()
		sub := f.subscribe(g.then(got.handle), queued(1), OnFull(Block))
		other, _ := record(f, f.topic, Async(8))
		f.occupy(sub, 1)
		f.publish(2)
		first, second := f.startPublish(f.ctx, 3), f.startPublish(f.ctx, 4)
		stop := f.startStop(sub)
		f.returned(first, nil)
		f.returned(second, nil)
		g.open()
		f.returned(stop, nil)
		f.Equal([]int{1, 2}, got.take())
		f.Equal(upTo(4), other.take())
		f.Empty(f.failures.take())
	})
}

func TestAnUnsubscribedHandlerIsStillAwaited(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.hold, Async(4))
		f.publish(1, 2)
		before := f.startStop(sub)
		sub.Unsubscribe()
		after := f.startStop(sub)
		f.waiting(before)
		f.waiting(after)
		g.open()
		f.returned(before, nil)
		f.returned(after, nil)
		f.Equal(Counts{Succeeded: 1, Discarded: 1}, sub.Stats().Counts)
	})
}

func TestAHandlerCannotWaitForItsOwnShutdown(t *testing.T) {
	for name, mode := range awaitedModes {
		t.Run(name, func(t *testing.T) {
			scenarios(t, map[string]bool{"directly": false, "through a publish": true}, func(f *fixture, nested bool) {
				var sub *Subscription
				stop := Handler[int](func(ctx context.Context, _ int) error { return sub.Shutdown(ctx) })
				if nested {
					relay := topicOf[int](f, "relay")
					subscribeTo(f, relay, stop)
					stop = forward(relay)
				}
				sub = f.subscribe(stop, mode...)
				f.publish(1, 2) // a refused call changes nothing
				f.live(sub)
				f.lost(ErrWouldDeadlock, 1, 2)
			})
		})
	}
}

func TestAHandlerMayShutDownWhatDoesNotWaitForIt(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		target := subscribeTo(f, topicOf[int](f, "elsewhere"), ignore, mode...)
		var own *Subscription
		f.subscribe(func(ctx context.Context, _ int) error { return target.Shutdown(ctx) })
		own = f.subscribe(func(ctx context.Context, _ int) error { return own.Shutdown(ctx) }, Buffered(1))
		f.publish(1)
		f.deliver(own)
		f.ended(target, nil)
		f.ended(own, nil)
		f.Empty(f.failures.take())
	})
}

func TestHandlersThatShutEachOtherDownDoNotDeadlock(t *testing.T) {
	for name, first := range awaitedModes {
		t.Run(name, func(t *testing.T) {
			scenarios(t, awaitedModes, func(f *fixture, second options) {
				g := f.gate()
				var subs [2]*Subscription
				for i, mode := range []options{first, second} {
					topic := topicOf[int](f, fmt.Sprint("topic", i))
					subs[i] = subscribeTo(f, topic, g.then(func(ctx context.Context, _ int) error { return subs[1-i].Shutdown(ctx) }), mode...)
					f.start(func() error { return errOf(topic.Publish(f.ctx, 0)) })
				}
				g.open()
				f.lost(ErrWouldDeadlock, 0)
				f.returned(f.startShutdown(), nil)
			})
		})
	}
}

func TestACycleOfAShutdownAndAWaitForRoomIsRefused(t *testing.T) {
	for name, mode := range awaitedModes {
		t.Run(name, func(t *testing.T) {
			scenarios(t, map[string]bool{"the shutdown closes it": true, "the publish does": false}, func(f *fixture, stopLast bool) {
				g, stopper := f.gate(), f.stage("stopper", Async)
				sub := f.subscribe(g.then(forward(stopper.topic)), mode...)
				stopper.next = func(ctx context.Context, _ int) error { return sub.Shutdown(ctx) }
				f.startPublish(f.ctx, 0)
				if stopLast {
					g.open()
				}
				stopper.gate.open()
				g.open()
				f.ErrorIs(f.onlyFailure(), ErrWouldDeadlock)
				f.returned(f.startShutdown(), nil)
			})
		})
	}
}

func TestNoHandlerRunsAfterItsShutdownHasReturned(t *testing.T) {
	for name, mode := range map[string]options{"sync": nil, "async": {Async(2), OnFull(Block)}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var over atomic.Bool
			together(4, func(i int) {
				if i > 0 {
					for !over.Load() {
						f.NoError(errOf(f.topic.Publish(f.ctx, i)))
						runtime.Gosched()
					}
					return
				}
				defer over.Store(true)
				for range 300 {
					var component sync.RWMutex
					stopped, called := false, make(chan struct{}, 1)
					sub := f.subscribe(func(context.Context, int) error {
						select {
						case called <- struct{}{}:
						default:
						}
						runtime.Gosched()
						component.RLock()
						defer component.RUnlock()
						f.False(stopped)
						return nil
					}, mode...)
					<-called
					f.NoError(sub.Shutdown(f.ctx))
					component.Lock()
					stopped = true
					component.Unlock()
					f.Zero(sub.Stats().Dropped + sub.Stats().Discarded)
				}
			})
		})
	}
}

func TestAShutdownErrorNamesWhatWasStillBusy(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		f.subscribe(g.hold, Async(4), Named("mailer"))
		f.subscribe(g.hold, Async(4), Named("two\nlines"))
		f.subscribe(ignore, Async(4), Named("quick"))
		f.subscribe(ignore, Buffered(4), Named("undrained"))
		f.subscribe(g.hold, Named("audit"))
		subscribeTo(f, topicOf[int](f, "elsewhere"), ignore, Named("unused"))
		f.startPublish(f.ctx, 1)
		message := f.cutShort(f.bus).Error()
		for _, busy := range []string{`"mailer"`, `"two\nlines"`, `"audit"`} {
			f.Contains(message, busy)
		}
		for _, idle := range []string{"quick", "undrained", "unused"} {
			f.NotContains(message, idle)
		}
	})
}

func TestAShutdownErrorNamesTheBusyTopicAfterAClose(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(f.gate().hold, Named("audit"))
		f.startPublish(f.ctx, 1)
		f.NoError(f.bus.Close())
		f.ErrorContains(f.cutShort(f.bus), `"numbers"`)
	})
}

func TestAShutdownErrorStaysShortWithManyBusySubscriptions(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		for i := range 500 {
			f.subscribe(g.hold, Async(1), Named(fmt.Sprint("client", i)))
		}
		f.publish(1)
		message := f.cutShort(f.bus).Error()
		f.Less(len(message), 1000)
		f.Contains(message, "more")
	})
}

func TestShuttingDownNothingIsInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		var none context.Context
		sub := f.subscribe(ignore)
		f.ErrorIs((*Subscription)(nil).Shutdown(f.ctx), ErrInvalid)
		f.ErrorIs(new(Subscription).Shutdown(f.ctx), ErrInvalid)
		f.ErrorIs(sub.Shutdown(none), ErrInvalid)
		f.live(sub)
		f.NotContains(new(ShutdownError).Error(), "busy")
	})
}

func TestSubscriptionsWhoseHandlersWatchTheirContextsLeaveNoMemory(t *testing.T) {
	scenarios(t, map[string]func(*fixture, *Subscription){
		"Unsubscribe": func(_ *fixture, sub *Subscription) { sub.Unsubscribe() },
		"Shutdown":    func(f *fixture, sub *Subscription) { _ = sub.Shutdown(f.ctx) },
	}, func(f *fixture, end func(*fixture, *Subscription)) {
		watched := make(chan (<-chan struct{}))
		watch := func(ctx context.Context, _ int) error {
			watched <- ctx.Done()
			return nil
		}
		f.bounded(func(int) {
			sub, _ := f.topic.Subscribe(watch, Async(1))
			_, _ = f.topic.Publish(f.ctx, 1)
			<-watched
			end(f, sub)
			<-sub.Done()
		})
	})
}

func TestSyncSubscriptionsThatShutDownDuringPublishesLeaveNoMemory(t *testing.T) {
	scenario(t, func(f *fixture) {
		turn, ended := make(chan struct{}), cancelled()
		f.subscribe(func(context.Context, int) error {
			turn <- struct{}{}
			<-turn
			return nil
		})
		f.bounded(func(int) {
			sub, _ := f.topic.Subscribe(ignore)
			go func() { _, _ = f.topic.Publish(f.ctx, 1) }()
			<-turn
			_ = sub.Shutdown(ended)
			turn <- struct{}{}
			synctest.Wait()
		})
	})
}
