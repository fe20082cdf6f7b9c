package contract_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	. "github.com/eventbus/eventbus"
)

// A spyContext calls touch from every method.
type spyContext struct {
	context.Context
	touch func()
}

func (c spyContext) Deadline() (time.Time, bool) { c.touch(); return c.Context.Deadline() }
func (c spyContext) Done() <-chan struct{}       { c.touch(); return c.Context.Done() }
func (c spyContext) Err() error                  { c.touch(); return c.Context.Err() }
func (c spyContext) Value(k any) any             { c.touch(); return c.Context.Value(k) }

// A spyError calls itself to describe itself.
type spyError func()

func (e spyError) Error() string { e(); return "spy" }

// A spyWriter calls itself on every write.
type spyWriter func()

func (w spyWriter) Write(p []byte) (int, error) { w(); return len(p), nil }

// Every piece of user code here takes the bus's mutex, so it hangs if the bus holds it.
func TestNoUserCodeRunsUnderTheMutex(t *testing.T) {
	scenarios(t, map[string]bool{"with OnFailure": true, "with the log": false}, func(f *fixture, outlet bool) {
		var touched tape[string]
		spy := func(who string) func() {
			return func() {
				_, _ = NewTopic[int](f.bus, "numbers") // only the locking matters
				f.bus.Stats()
				touched.add(who)
			}
		}
		opts := []Option{
			WithLogger(slog.New(slog.NewTextHandler(spyWriter(spy("outlet")), nil))),
			WithHooks(Hooks{
				Publish: func(ctx context.Context, _ string) (context.Context, func(Report, error)) {
					spy("publish hook")()
					return ctx, func(Report, error) { spy("publish hook's end")() }
				},
				Handle: func(ctx context.Context, _ Delivery) (context.Context, func(error)) {
					spy("handle hook")()
					return ctx, func(error) { spy("handle hook's end")() }
				},
			}),
		}
		if outlet {
			opts = append(opts, OnFailure(func(context.Context, *Failure) { spy("outlet")() }))
		}
		f.rebuild(opts...)
		timeout := func() context.Context {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			f.t.Cleanup(cancel)
			return spyContext{ctx, spy("context")}
		}

		source := NewIndex(f.topic, func(int) int { spy("key")(); return 0 }).Equal(0).
			Where(func(int) bool { spy("predicate")(); return true })
		handler := func(context.Context, int) error { return spyError(spy("handler")) }
		subscribeTo(f, source, func(context.Context, int) error { spy("handler")(); return nil })
		subscribeTo(f, source, handler)
		subscribeTo(f, source, handler, Async(1))
		subscribeTo(f, source, handler, Buffered(1), MaxAge(time.Second))
		subscribeTo(f, source, handler, Buffered(1), OnFull(Disconnect))
		subscribeTo(f, source, f.gate().hold, Async(8))
		blocking := subscribeTo(f, source, handler, Buffered(1), OnFull(Block))

		f.NoError(errOf(f.topic.Publish(timeout(), 1)))
		f.ErrorIs(errOf(f.topic.Publish(timeout(), 2)), context.DeadlineExceeded)
		waiter := f.startPublish(timeout(), 3)
		f.NoError(errOf(f.bus.Drain(timeout(), blocking.ID(), 1)))
		f.returned(waiter, nil)
		f.ErrorIs(f.bus.Flush(timeout()), context.DeadlineExceeded)
		f.ErrorIs(f.bus.Shutdown(timeout()), context.DeadlineExceeded)
		for range f.bus.Subscriptions() {
			spy("loop body")()
		}

		f.Subset(touched.take(), []string{
			"handler", "predicate", "key", "outlet", "context", "loop body",
			"publish hook", "publish hook's end", "handle hook", "handle hook's end",
		})
	})
}

func TestAHandlerMayPublishSubscribeAndUnsubscribeItself(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		var self *Subscription
		var successor tape[int]
		self = f.subscribe(func(ctx context.Context, _ int) error {
			f.subscribe(successor.handle)
			self.Unsubscribe()
			return errOf(f.topic.Publish(ctx, 2))
		}, mode...)

		f.publish(1)
		f.deliver(self)
		f.ended(self, nil)
		f.Equal([]int{2}, successor.take())
		f.Empty(f.failures.take())
	})
}

func TestAHandlerMayCloseTheBus(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		sub := f.subscribe(func(context.Context, int) error { return f.bus.Close() }, mode...)
		later, _ := record(f, f.topic)
		f.publish(1)
		f.deliver(sub)
		f.ended(sub, ErrClosed)
		f.Equal([]int{1}, later.take())
		f.Empty(f.failures.take())
	})
}

// countDown publishes v-1 until it reaches 1.
func (f *fixture) countDown(ctx context.Context, v int) error {
	if v == 1 {
		return nil
	}
	return errOf(f.topic.Publish(ctx, v-1))
}

// A gauge measures how many more publishes may nest under a context.
type gauge struct{ topic *Topic[*int] }

func (f *fixture) gauge() gauge {
	g := gauge{topicOf[*int](f, "gauge")}
	subscribeTo(f, g.topic, func(ctx context.Context, n *int) error {
		if *n++; *n <= 2*maxDepth {
			if _, err := g.topic.Publish(ctx, n); !errors.Is(err, ErrDepthExceeded) {
				return err
			}
		}
		return nil
	})
	return g
}

func (g gauge) room(ctx context.Context) (n int) {
	_, _ = g.topic.Publish(ctx, &n) // a refusal leaves n at 0
	return n
}

// report returns a handler that records the room under its own context.
func (g gauge) report(to *tape[int]) Handler[int] {
	return func(ctx context.Context, _ int) error { return to.handle(ctx, g.room(ctx)) }
}

func TestThirtyTwoPublishesMayNestAndNoMore(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		subscribeTo(f, source(f), f.countDown)
		f.publish(maxDepth)
		f.Empty(f.failures.take())

		f.publish(maxDepth + 1)
		failure := f.onlyFailure()
		f.ErrorIs(failure, ErrDepthExceeded)
		f.ErrorContains(failure.Err, "numbers")
		f.EqualValues(2*maxDepth+1, f.publish(1).Sequence)
	})
}

func TestDepthSurvivesDerivedContexts(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gauge()
		var room tape[int]
		f.subscribe(func(ctx context.Context, v int) error {
			ctx, cancel := context.WithCancel(context.WithoutCancel(context.WithValue(ctx, key("k"), v)))
			defer cancel()
			return g.report(&room)(ctx, v)
		})
		f.publish(1)
		f.Equal([]int{maxDepth - 1}, room.take())
	})
}

func TestDepthIsCountedPerBus(t *testing.T) {
	scenario(t, func(f *fixture) {
		other := newFixture(f.t)
		var room tape[int]
		f.subscribe(forward(other.topic))
		other.subscribe(f.gauge().report(&room))
		f.subscribe(other.gauge().report(&room))
		f.publish(1)
		f.Equal([]int{maxDepth - 1, maxDepth}, room.take())
	})
}

func TestABufferedHandlerStartsFromItsDrainersDepth(t *testing.T) {
	scenario(t, func(f *fixture) {
		var room tape[int]
		queue := f.subscribe(f.gauge().report(&room), Buffered(4))
		entry, drainer := topicOf[int](f, "entry"), topicOf[int](f, "drainer")
		subscribeTo(f, entry, forward(f.topic))
		subscribeTo(f, drainer, func(ctx context.Context, _ int) error { return errOf(f.bus.Drain(ctx, queue.ID(), 1)) })

		publishTo(f, entry, 1, 2)
		f.drain(queue, 1)
		publishTo(f, drainer, 0)
		f.Equal([]int{maxDepth, maxDepth - 1}, room.take())
	})
}

func TestAnAsyncHandlerStartsFromDepthZero(t *testing.T) {
	scenario(t, func(f *fixture) {
		var room tape[int]
		f.subscribe(f.gauge().report(&room), Async(1))
		entry := topicOf[int](f, "entry")
		subscribeTo(f, entry, forward(f.topic))
		subscribeTo(f, entry, func(ctx context.Context, _ int) error { return f.bus.Flush(ctx) })
		f.NoError(publishTo(f, entry, 1).Err())
		f.Equal([]int{maxDepth}, room.take())
	})
}

func TestQueuedChainsHaveNoDepthLimit(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		sub := f.subscribe(f.countDown, queued(1))
		f.publish(10 * maxDepth)
		f.deliver(sub)
		f.Equal(Counts{Succeeded: 10 * maxDepth}, sub.Stats().Counts)
	})
}

func TestRecursionThroughAFreshContextIsNotCounted(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(func(_ context.Context, v int) error { return f.countDown(context.Background(), v) })
		f.publish(3 * maxDepth)
		f.Empty(f.failures.take())
	})
}

// keepContext returns the context of a handler that has finished.
func (f *fixture) keepContext(mode ...SubscribeOption) (kept context.Context) {
	sub := f.subscribe(func(ctx context.Context, _ int) error {
		kept = ctx
		return nil
	}, mode...)
	defer sub.Unsubscribe()
	f.publish(0)
	f.deliver(sub)
	return kept
}

func TestAKeptContextBecomesOrdinary(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		f.ctx = context.WithValue(f.ctx, key("user"), "ann")
		kept := f.keepContext(mode...)
		f.NoError(kept.Err())
		f.Equal("ann", kept.Value(key("user")))
		f.Equal(maxDepth, f.gauge().room(kept))
		f.NoError(f.bus.Flush(kept))

		f.occupy(f.subscribe(f.gate().hold, Async(1)), 1)
		f.waiting(f.start(func() error { return f.bus.Shutdown(kept) }))
		f.ErrorIs(errOf(f.topic.Publish(kept, 2)), ErrClosed)
	})
}

func TestAKeptContextMayPublishForEver(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		for range 10 * maxDepth {
			f.ctx = f.keepContext(mode...)
		}
		f.Equal(maxDepth, f.gauge().room(f.ctx))
	})
}

func TestAKeptContextStaysOrdinaryWhenItsQueueRunsAgain(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var contexts tape[context.Context]
		g := f.gate()
		sub := f.subscribe(func(ctx context.Context, v int) error {
			contexts.add(ctx)
			return g.hold(ctx, v)
		}, queued(1), OnFull(Block))
		f.occupy(sub, 1)
		g.pass()
		f.occupy(sub, 2)
		f.publish(3)

		seen := contexts.take()
		f.ErrorIs(errOf(f.topic.Publish(seen[1], 4)), ErrWouldDeadlock)
		waiter := f.startPublish(seen[0], 4)
		f.waiting(waiter)
		g.open()
		f.returned(waiter, nil)
	})
}

func TestAContextIsAHandlersUntilItsPublishReturns(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gauge()
		var kept context.Context
		f.subscribe(func(ctx context.Context, _ int) error {
			kept = ctx
			return nil
		})
		f.subscribe(func(context.Context, int) error {
			f.Equal(maxDepth-1, g.room(kept))
			return nil
		})
		f.Equal(2, f.publish(1).Succeeded)
		f.Equal(maxDepth, g.room(kept))
	})
}
