package contract_test

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

// tens is a key function: 11 and 12 are two events of key 1.
func tens(v int) int { return v / 10 }

// A crew is a handler whose calls each last until the test finishes them.
type crew struct {
	started tape[int]
	mu      sync.Mutex
	calls   map[int]chan error
	over    chan struct{}
}

func (f *fixture) crew() *crew {
	c := &crew{calls: map[int]chan error{}, over: make(chan struct{})}
	f.t.Cleanup(func() {
		close(c.over)
		synctest.Wait()
	})
	return c
}

func (c *crew) call(v int) chan error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls[v] == nil {
		c.calls[v] = make(chan error)
	}
	return c.calls[v]
}

func (c *crew) handle(ctx context.Context, v int) error {
	c.started.add(v)
	select {
	case err := <-c.call(v):
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.over:
		return nil
	}
}

// begun returns the events whose calls have started since the last look, sorted.
func (c *crew) begun() []int {
	synctest.Wait()
	return slices.Sorted(slices.Values(c.started.take()))
}

// finish lets the call for v succeed, and returns the events that start as a result.
func (c *crew) finish(v int) []int {
	c.call(v) <- nil
	return c.begun()
}

func (f *fixture) counted(sub *Subscription, want Counts) {
	f.t.Helper()
	synctest.Wait()
	f.Equal(want, sub.Stats().Counts)
}

func TestWorkersRunUpToTheirNumberAndStartInOrder(t *testing.T) {
	scenario(t, func(f *fixture) {
		c := f.crew()
		sub := f.subscribe(c.handle, Async(8), Workers(3))
		f.publish(1, 2, 3, 4, 5)
		f.Equal([]int{1, 2, 3}, c.begun())
		f.Equal(2, sub.Stats().Depth)
		f.Equal([]int{4}, c.finish(2))
		f.Equal([]int{5}, c.finish(4))
		f.counted(sub, Counts{Succeeded: 2})
	})
}

func TestWorkersShareOneCapacity(t *testing.T) {
	scenarios(t, map[string]options{"plain": nil, "keyed": {Key(itself[int])}}, func(f *fixture, opts options) {
		c := f.crew()
		f.subscribe(c.handle, append(opts, Async(2), Workers(2))...)
		f.publish(1, 2)
		f.Equal([]int{1, 2}, c.begun())
		f.publish(3, 4, 5)
		f.lost(ErrQueueFull, 5)
	})
}

func TestAKeysEventsRunOneAtATimeAndHoldUpNoOtherKey(t *testing.T) {
	scenario(t, func(f *fixture) {
		c := f.crew()
		f.subscribe(c.handle, Async(16), Workers(2), Key(tens))
		f.publish(11, 12, 13, 21, 22, 31)
		f.Equal([]int{11, 21}, c.begun())
		f.Equal([]int{22}, c.finish(21))
		f.Equal([]int{31}, c.finish(22))
		f.Empty(c.finish(31))
		f.publish(41)
		f.Equal([]int{41}, c.begun())
		f.Equal([]int{12}, c.finish(11))
		f.Empty(c.finish(41))
		f.Equal([]int{13}, c.finish(12))
	})
}

func TestBusyKeysLeaveANewKeyItsTurn(t *testing.T) {
	scenario(t, func(f *fixture) {
		var calls, callsBefore atomic.Int64
		f.subscribe(func(ctx context.Context, v int) error {
			if calls.Add(1); v == 99 {
				callsBefore.Store(calls.Load())
			}
			time.Sleep(time.Millisecond)
			if v == 99 || calls.Load() > 200 {
				return nil
			}
			return errOf(f.topic.Publish(ctx, v))
		}, Async(16), Workers(2), Key(tens))
		f.publish(11, 12, 21, 22, 99)
		f.NoError(f.bus.Flush(f.ctx))
		f.Positive(callsBefore.Load())
		f.Less(callsBefore.Load(), int64(10))
	})
}

func TestAKeyGoesOnAfterItsHandlerFailsInAnyWay(t *testing.T) {
	endings := map[string]func(){"panic": func() { panic("kaboom") }, "goexit": runtime.Goexit}
	scenarios(t, endings, func(f *fixture, end func()) {
		var got tape[int]
		sub := f.subscribe(func(_ context.Context, v int) error {
			if got.add(v); v < 13 {
				end()
			}
			return nil
		}, Async(8), Workers(4), Key(tens))
		f.publish(11, 12, 13)
		f.counted(sub, Counts{Succeeded: 1, Failed: 2})
		f.Equal([]int{11, 12, 13}, got.take())
	})
}

func TestDropOldestTakesAnEventThatWaitsForItsKey(t *testing.T) {
	scenario(t, func(f *fixture) {
		c := f.crew()
		f.subscribe(c.handle, Async(2), Workers(2), Key(tens), OnFull(DropOldest))
		f.publish(11)
		f.Equal([]int{11}, c.begun())
		f.publish(12, 13, 21)
		f.lost(ErrQueueFull, 12)
		f.Equal([]int{21}, c.begun())
		f.Equal([]int{13}, c.finish(11))
	})
}

func TestAnEventExpiresWhileItWaitsForItsKey(t *testing.T) {
	scenario(t, func(f *fixture) {
		c := f.crew()
		f.subscribe(c.handle, Async(8), Workers(2), Key(tens), MaxAge(time.Second))
		f.publish(11, 12)
		f.Equal([]int{11}, c.begun())
		time.Sleep(2 * time.Second)
		f.publish(13)
		f.Equal([]int{13}, c.finish(11))
		f.lost(ErrExpired, 12)
	})
}

func TestASubscriptionEndsWithItsLastWorker(t *testing.T) {
	scenario(t, func(f *fixture) {
		c := f.crew()
		sub := f.subscribe(c.handle, Async(8), Workers(2), Key(tens))
		f.publish(11, 12, 21, 31)
		f.Equal([]int{11, 21}, c.begun())
		sub.Unsubscribe()
		flush := f.startFlush()
		f.Empty(c.finish(11))
		f.live(sub)
		f.waiting(flush)
		f.Empty(c.finish(21))
		f.ended(sub, nil)
		f.returned(flush, nil)
		f.counted(sub, Counts{Succeeded: 2, Discarded: 2})
	})
}

// eitherShutdown has the two ways to shut down a fixture's only subscription.
var eitherShutdown = map[string]func(context.Context, *fixture, *Subscription) error{
	"bus":          func(ctx context.Context, f *fixture, _ *Subscription) error { return f.bus.Shutdown(ctx) },
	"subscription": func(ctx context.Context, _ *fixture, sub *Subscription) error { return sub.Shutdown(ctx) },
}

func TestAShutdownsDeadlineCancelsEveryWorkerAndDropsTheRest(t *testing.T) {
	scenarios(t, eitherShutdown, func(f *fixture, shutDown func(context.Context, *fixture, *Subscription) error) {
		sub := f.subscribe(f.crew().handle, Async(8), Workers(2), Key(tens))
		f.publish(11, 12, 21, 31)
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		var cut *ShutdownError
		require.ErrorAs(f.t, shutDown(ctx, f, sub), &cut)
		f.Equal(2, cut.Abandoned)
		f.ended(sub, ErrClosed)
		f.counted(sub, Counts{Failed: 2, Dropped: 2})
	})
}

func TestAWorkerCannotWaitForItsOwnQueue(t *testing.T) {
	scenario(t, func(f *fixture) {
		var sub *Subscription
		var errs tape[error]
		sub = f.subscribe(func(ctx context.Context, v int) error {
			if v == 11 {
				f.NoError(errOf(f.topic.Publish(ctx, 12)))
				errs.add(errOf(f.topic.Publish(ctx, 13)))
				errs.add(f.bus.Flush(ctx))
				errs.add(sub.Shutdown(ctx))
			}
			return nil
		}, Async(1), OnFull(Block), Workers(4), Key(tens))
		f.publish(11)
		f.counted(sub, Counts{Succeeded: 2})
		for _, err := range errs.take() {
			f.ErrorIs(err, ErrWouldDeadlock)
		}
	})
}

// badKeys are key functions that fail for 13 alone.
var badKeys = map[string]func(int) any{
	"panic":      func(v int) any { return 1 / (v - 13) * 0 },
	"NaN":        keyOf13(math.NaN()),
	"NaN inside": keyOf13(struct{ f [1]float64 }{[1]float64{math.NaN()}}),
	"slice":      keyOf13([]int{1}),
	"map inside": keyOf13(struct{ v any }{map[int]int{}}),
}

func keyOf13(bad any) func(int) any {
	return func(v int) any {
		if v == 13 {
			return bad
		}
		return nil
	}
}

func TestABadKeyFailsItsEventForThatSubscriptionAlone(t *testing.T) {
	scenarios(t, badKeys, func(f *fixture, keyOf func(int) any) {
		got, sub := record(f, f.topic, Async(8), Workers(2), Key(keyOf))
		other, _ := record(f, f.topic, Async(8), Workers(2), Key(tens))
		f.publish(12)
		report := f.publish(13)
		f.Equal(tally{failed: 1, queued: 1}, tallyOf(report))
		f.Error(report.Err())
		f.publish(14)
		f.counted(sub, Counts{Succeeded: 2, Failed: 1})
		f.Equal([]int{12, 14}, got.take())
		f.Equal([]int{12, 13, 14}, other.take())
		failure := f.onlyFailure()
		f.Equal(sub.ID(), failure.Subscription)
		f.Equal(13, failure.Value)
	})
}

func TestAKeyRunsOnceBeforeAdmissionAndOnlyForSelectedEvents(t *testing.T) {
	scenario(t, func(f *fixture) {
		var asked []int
		record(f, f.topic.Where(even), Buffered(8), Coalesce(), Key(func(v int) int {
			asked = append(asked, v)
			f.EqualValues(v-1, f.bus.Stats().Topics[0].Published) // which also takes the mutex
			return v
		}))
		f.publish(1, 2, 3, 4)
		f.Equal([]int{2, 4}, asked)
	})
}

func TestAKeyThatExitsTheGoroutineAdmitsNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(8), Coalesce(), Key(exitAt13[int]))
		f.startPublish(f.ctx, 13)
		f.EqualValues(1, f.publish(14).Sequence)
		f.deliver(sub)
		f.Equal([]int{14}, got.take())
	})
}

func exitAt13[R any](v int) (zero R) {
	if v == 13 {
		runtime.Goexit()
	}
	return zero
}

func TestAKeyOfAMatchTakesTheEvent(t *testing.T) {
	scenario(t, func(f *fixture) {
		other := topicOf[int](f, "other")
		got, sub := record(f, Match[int](f.bus, "*"), Buffered(8), Coalesce(), Key(func(e Event[int]) string { return e.Topic }))
		f.publish(1)
		publishTo(f, other, 2)
		f.publish(3)
		f.deliver(sub)
		f.Equal([]Event[int]{{Topic: "numbers", Sequence: 3, Value: 3}, {Topic: "other", Sequence: 2, Value: 2}}, got.take())
	})
}
