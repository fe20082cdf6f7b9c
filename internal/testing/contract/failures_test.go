package contract_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

// failuresIn returns every *Failure that is joined in err.
func failuresIn(err error) (failures []*Failure) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			failures = append(failures, failuresIn(err)...)
		}
	} else if failure := (*Failure)(nil); errors.As(err, &failure) {
		failures = append(failures, failure)
	}
	return failures
}

func TestEachFailureNamesItsSubscription(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(explode, Named("alpha"))
		f.subscribe(fail, Named("bravo"))
		subscribeTo(f, f.topic.Where(func(int) bool { panic("picky") }), ignore, Named("charlie"))
		got, _ := record(f, f.topic)

		report := f.publish(7)
		f.Equal([]int{7}, got.take())
		f.Equal(tally{succeeded: 1, failed: 3}, tallyOf(report))
		failures := f.failures.take()
		f.ElementsMatch(failures, failuresIn(report.Err()))
		causes := map[string]string{"alpha": "kaboom", "bravo": "boom", "charlie": "picky"}
		for _, failure := range failures {
			f.ErrorContains(failure, failure.Name)
			f.ErrorContains(failure, "numbers")
			f.ErrorContains(failure, causes[failure.Name])
			delete(causes, failure.Name)
		}
		f.Empty(causes)
	})
}

func TestAFailureDescribesItsDelivery(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		f.publish(0, 0)
		sub := f.subscribe(fail, append(options{Named("billing")}, mode...)...)
		f.publish(7)
		f.deliver(sub)
		f.Equal(&Failure{
			Delivery: Delivery{Topic: "numbers", Sequence: 3, Subscription: sub.ID(), Name: "billing", Mode: sub.Stats().Mode},
			Value:    7,
			Err:      errBoom,
		}, f.onlyFailure())
	})
}

func TestAFailureUnderAPatternNamesTheRealTopic(t *testing.T) {
	scenario(t, func(f *fixture) {
		first, second := topicOf[int](f, "a.first"), topicOf[string](f, "a.second")
		sub := subscribeTo(f, Match[any](f.bus, "a.*"), func(context.Context, Event[any]) error { return errBoom },
			Buffered(1), OnFull(DropOldest))
		publishTo(f, first, 1)
		publishTo(f, second, "two")
		f.Equal("a.first", f.onlyFailure().Topic)
		f.deliver(sub)
		f.Equal("a.second", f.onlyFailure().Topic)
	})
}

func TestDrainReportsEachFailure(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(fail, Buffered(4))
		f.publish(1, 2, 3)
		report := f.drain(sub, 3)
		f.Equal(drained{failed: 3}, drainedOf(report))
		f.Equal(f.failures.take(), failuresIn(report.Err()))
	})
}

func TestAPanicCarriesItsValueAndStack(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		f.deliver(f.subscribeAndPublish(explode, mode))
		var panicked *PanicError
		require.ErrorAs(f.t, f.onlyFailure(), &panicked)
		f.Equal("kaboom", panicked.Value)
		f.Contains(string(panicked.Stack), "contract_test.explode")
		f.NoError(errors.Unwrap(panicked))
	})
}

func (f *fixture) subscribeAndPublish(h Handler[int], mode options) *Subscription {
	sub := f.subscribe(h, mode...)
	f.publish(1)
	return sub
}

func TestAPanicWithAnErrorUnwrapsToIt(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		f.deliver(f.subscribeAndPublish(func(context.Context, int) error { panic(errBoom) }, mode))
		f.lost(errBoom, 1)
	})
}

func TestOnFailureRunsOnTheGoroutineThatFoundTheFailure(t *testing.T) {
	scenario(t, func(f *fixture) {
		var stacks tape[string]
		f.rebuild(OnFailure(func(context.Context, *Failure) { stacks.add(string(debug.Stack())) }))
		f.subscribe(fail)
		sub := f.subscribe(fail, Buffered(1))
		f.publish(1, 2)
		f.drain(sub, 1)

		got := stacks.take()
		require.Len(f.t, got, 4)
		for i, caller := range []string{"publish", "publish", "publish", "drain"} {
			f.Contains(got[i], "(*fixture)."+caller)
		}
	})
}

func TestOnFailureSeesThePublishersValues(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		var users tape[any]
		f.rebuild(OnFailure(func(ctx context.Context, _ *Failure) { users.add(ctx.Value(key("user"))) }))
		sub := f.subscribe(fail, mode...)
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("user"), "ann"), 1)))
		f.deliver(sub)
		f.Equal([]any{"ann"}, users.take())
	})
}

func TestOnFailureCountsAsAHandler(t *testing.T) {
	scenarios(t, awaitedModes, func(f *fixture, mode options) {
		g := f.gate()
		var dead *Topic[int]
		f.rebuild(OnFailure(func(ctx context.Context, _ *Failure) {
			f.ErrorIs(f.bus.Shutdown(ctx), ErrWouldDeadlock)
			f.NoError(g.then(forward(dead))(ctx, 1))
		}))
		dead = topicOf[int](f, "dead")
		got, _ := record(f, dead, Async(1))
		f.subscribe(fail, mode...)
		f.startPublish(f.ctx, 1)

		shutdown := f.startShutdown()
		g.open()
		f.returned(shutdown, nil)
		f.Equal([]int{1}, got.take())
	})
}

// A logTape holds a log's lines.
type logTape struct{ tape[string] }

func (l *logTape) Write(p []byte) (int, error) {
	l.add(string(p))
	return len(p), nil
}

func (l *logTape) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// logged rebuilds the bus with a log and these options.
func (f *fixture) logged(opts ...Option) *logTape {
	lines := new(logTape)
	f.rebuild(append(opts, WithLogger(lines.logger()))...)
	return lines
}

func (f *fixture) oneLine(lines *logTape, words ...string) {
	f.t.Helper()
	got := lines.take()
	require.Len(f.t, got, 1)
	for _, word := range words {
		f.Contains(got[0], word)
	}
}

func TestAPanicInOnFailureIsLoggedAndHarmsNothing(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		var calls atomic.Int32
		lines := f.logged(OnFailure(func(context.Context, *Failure) {
			if calls.Add(1) == 1 {
				panic("broken outlet")
			}
		}))
		first, second := f.subscribe(fail, mode...), f.subscribe(fail, mode...)
		f.publish(1, 2)
		f.deliver(first)
		f.deliver(second)
		f.EqualValues(4, calls.Load())
		f.oneLine(lines, "broken outlet")
		f.returned(f.startShutdown(), nil)
	})
}

func TestGoexitInOnFailureStrandsNothing(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		f.logged(OnFailure(func(context.Context, *Failure) { runtime.Goexit() }))
		sub := f.subscribe(fail, mode...)
		for v := range 2 {
			f.startPublish(f.ctx, v)
			f.deliverAside(sub)
		}
		f.Equal(Counts{Failed: 2}, sub.Stats().Counts)
		f.returned(f.startShutdown(), nil)
		f.ended(sub, ErrClosed)
	})
}

func TestFailuresThatDescendFromOnFailureAreOnlyLogged(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		var dead *Topic[int]
		lines := f.logged(OnFailure(func(ctx context.Context, failure *Failure) {
			if f.failures.add(failure); failure.Sequence < 1000 {
				f.NoError(errOf(dead.Publish(ctx, 100)))
			}
		}))
		dead = topicOf[int](f, "dead")
		grave := topicOf[int](f, "grave")
		// The failure comes a hundred queues later: further than context values are carried.
		chain := subscribeTo(f, dead, func(ctx context.Context, v int) error {
			if v == 0 {
				return errOf(grave.Publish(ctx, v))
			}
			return errOf(dead.Publish(ctx, v-1))
		}, Async(1))
		last := subscribeTo(f, grave, fail, append(options{Named("undertaker")}, mode...)...)

		f.subscribeAndPublish(fail, nil)
		f.deliver(chain)
		f.deliver(last)
		f.lost(errBoom, 1)
		f.oneLine(lines, "undertaker")
	})
}

func TestADropThatDescendsFromOnFailureIsOnlyLogged(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged(OnFailure(func(ctx context.Context, failure *Failure) {
			f.failures.add(failure)
			f.NoError(errOf(f.topic.Publish(ctx, 3)))
		}))
		sub := f.subscribe(ignore, Buffered(1), Named("audit"))
		f.publish(1, 2)
		f.lost(ErrQueueFull, 2)
		f.oneLine(lines, "audit")
		f.EqualValues(2, sub.Stats().Dropped)
	})
}

func TestOnFailureCannotEvictInCircles(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.logged(OnFailure(func(ctx context.Context, failure *Failure) {
			f.failures.add(failure)
			f.NoError(errOf(f.topic.Publish(ctx, -1)))
		}))
		f.subscribe(ignore, Buffered(2), OnFull(DropOldest))
		f.publish(1, 2, 3)
		f.lost(ErrQueueFull, 1, 2, 3)
	})
}

func TestADeadLetterDoesNotTaintItsNeighbours(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		f.logged(OnFailure(func(ctx context.Context, failure *Failure) {
			f.failures.add(failure)
			if failure.Value == 1 {
				f.NoError(errOf(f.topic.Publish(ctx, -1)))
				f.publish(3)
			}
		}))
		g := f.gate()
		sub := f.subscribe(g.then(fail), queued(8))
		f.publish(1, 2)
		g.open()
		f.deliver(sub)
		f.lost(errBoom, 1, 2, 3)
		f.EqualValues(4, sub.Stats().Failed)
	})
}

func TestOnFailureReplacesTheLog(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged(f.recordFailures())
		f.subscribeAndPublish(fail, nil)
		f.lost(errBoom, 1)
		f.Empty(lines.take())
	})
}

func TestWithoutOnFailureFailuresAreLogged(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		lines := f.logged()
		f.deliver(f.subscribeAndPublish(fail, append(options{Named("billing")}, mode...)))
		f.oneLine(lines, "billing", "numbers", "boom")
	})
}

func TestTheLogIsRateLimitedPerSubscription(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged()
		f.subscribe(fail, Named("noisy"))
		f.publish(upTo(1000)...)
		f.Less(len(lines.take()), 20)

		f.subscribeAndPublish(fail, options{Named("quiet"), Once()})
		f.oneLine(lines, "quiet")

		time.Sleep(time.Hour)
		f.publish(1)
		f.oneLine(lines, "noisy")
	})
}

func TestEvictionsAreCountedButNotLogged(t *testing.T) {
	scenario(t, func(f *fixture) {
		lines := f.logged()
		sub := f.subscribe(ignore, Buffered(1), OnFull(DropOldest), MaxAge(time.Second), Named("latest"))
		f.publish(1, 2, 3)
		f.EqualValues(2, sub.Stats().Dropped)
		f.Empty(lines.take())

		time.Sleep(time.Minute)
		f.deliver(sub)
		f.oneLine(lines, "latest")
	})
}

func TestDropsAreVisibleWithoutAnySetUp(t *testing.T) {
	var lines logTape
	defer log.SetFlags(log.Flags()) // slog.SetDefault also redirects package log
	defer log.SetOutput(log.Writer())
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(lines.logger())

	scenario(t, func(f *fixture) {
		f.rebuild()
		sub := f.subscribe(ignore, Buffered(4), Named("audit"))
		f.publish(upTo(10)...)
		f.deliver(sub)
		f.Equal(Counts{Succeeded: 4, Dropped: 6}, sub.Stats().Counts)
		f.Contains(strings.Join(lines.take(), ""), "audit")
	})
}

func TestGoexitInOnFailureHidesNoLaterFailure(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.logged(OnFailure(func(_ context.Context, failure *Failure) {
			f.failures.add(failure)
			runtime.Goexit()
		}))
		f.subscribe(fail)
		f.subscribe(fail)
		f.startPublish(f.ctx, 1)
		f.lost(errBoom, 1, 1)
	})
}

func TestADeadLetterWithTheValuesOfItsNeighbourIsStillKnown(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.logged(OnFailure(func(ctx context.Context, failure *Failure) {
			f.failures.add(failure)
			f.NoError(forward(f.topic)(ctx, -1))
		}))
		grave := topicOf[int](f, "grave")
		subscribeTo(f, grave, fail)
		sub := f.subscribe(forward(grave), Buffered(8))
		f.ctx = context.WithValue(f.ctx, key("user"), "ann")
		f.publish(1)
		f.drain(sub, 5)
		f.lost(errBoom, 1)
	})
}

func TestOnFailureMayShutDownWhereItsHandlerMay(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.rebuild(OnFailure(func(ctx context.Context, _ *Failure) { f.NoError(f.bus.Shutdown(ctx)) }))
		sub := f.subscribeAndPublish(fail, options{Buffered(1)})
		f.deliver(sub)
		f.ended(sub, ErrClosed)
	})
}
