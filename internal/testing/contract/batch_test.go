package contract_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

func subscribeBatch[T any](f *fixture, s Source[T], size int, h Handler[[]T], opts ...SubscribeOption) *Subscription {
	f.t.Helper()
	sub, err := SubscribeBatch(s, size, h, opts...)
	require.NoError(f.t, err)
	return sub
}

// recordBatches subscribes a tape of batches to s.
func recordBatches[T any](f *fixture, s Source[T], size int, opts ...SubscribeOption) (*tape[[]T], *Subscription) {
	f.t.Helper()
	got := new(tape[[]T])
	return got, subscribeBatch(f, s, size, func(ctx context.Context, batch []T) error {
		return got.handle(ctx, slices.Clone(batch))
	}, opts...)
}

// bothBuffers has options that lead to each kind of buffer, and behave alike for distinct events.
var bothBuffers = map[string]options{"plain": nil, "keyed": {Key(itself[int]), Coalesce()}}

func TestABatchIsWhatIsQueuedUpToItsSize(t *testing.T) {
	scenarios(t, bothBuffers, func(f *fixture, opts options) {
		var got tape[[]int]
		g := f.gate()
		sub := subscribeBatch(f, f.topic, 3, func(ctx context.Context, batch []int) error {
			got.add(slices.Clone(batch))
			return g.hold(ctx, 0)
		}, append(opts, Async(8))...)
		f.occupy(sub, 1)
		f.publish(2, 3, 4, 5, 6)
		g.open()
		f.Equal([][]int{{1}, {2, 3, 4}, {5, 6}}, got.take())
		f.counted(sub, Counts{Succeeded: 6})
	})
}

func TestABudgetCountsTheEventsOfBatches(t *testing.T) {
	scenarios(t, bothBuffers, func(f *fixture, opts options) {
		got, sub := recordBatches(f, f.topic, 3, append(opts, Buffered(16), MaxAge(time.Second))...)
		f.publish(1)
		time.Sleep(2 * time.Second)
		f.publish(2, 3, 4, 5, 6, 7, 8)
		f.Equal(drained{succeeded: 5, expired: 1, remaining: 2}, drainedOf(f.drain(sub, 6)))
		f.Equal([][]int{{2, 3, 4}, {5, 6}}, got.take())
		f.lost(ErrExpired, 1)
	})
}

func TestAFailedBatchFailsEachOfItsEventsAsPublished(t *testing.T) {
	scenarios(t, map[string]func() error{
		"error":  func() error { return errBoom },
		"panic":  func() error { panic(errBoom) },
		"goexit": func() error { return exitAt13[error](13) },
	}, func(f *fixture, end func() error) {
		other := topicOf[int](f, "other")
		sub := subscribeBatch(f, Merge[int](f.topic, other), 2, func(_ context.Context, batch []int) error {
			if len(batch) == 1 {
				return nil
			}
			clear(batch)
			return end()
		}, Async(3), Linger(time.Second))
		f.publish(1)
		publishTo(f, other, 2)
		synctest.Wait()
		f.publish(3)
		f.NoError(f.bus.Flush(f.ctx))
		f.counted(sub, Counts{Succeeded: 1, Failed: 2})
		var got []string
		for _, failure := range f.failures.take() {
			got = append(got, fmt.Sprint(failure.Topic, " ", failure.Sequence, failure.Value))
		}
		f.Equal([]string{"numbers 1 1", "other 2 2"}, got)
	})
}

func TestADrainReportsEachEventOfAFailedBatch(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := subscribeBatch(f, Match[int](f.bus, ">"), 2, func(context.Context, []Event[int]) error { return errBoom }, Buffered(4))
		f.publish(1, 2, 3)
		report := f.drain(sub, everything)
		f.Equal(drained{failed: 3}, drainedOf(report))
		f.ErrorIs(report.Err(), errBoom)
		f.lost(errBoom, 1, 2, 3)
	})
}

func TestABatchHasNoPublishersValuesButItsFailuresDo(t *testing.T) {
	scenarios(t, bothBuffers, func(f *fixture, opts options) {
		var from []any
		f.rebuild(OnFailure(func(ctx context.Context, _ *Failure) { from = append(from, ctx.Value(key("from"))) }))
		sub := subscribeBatch(f, f.topic, 4, func(ctx context.Context, _ []int) error {
			f.Nil(ctx.Value(key("from")))
			return errBoom
		}, append(opts, Buffered(4))...)
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("from"), "a"), 1)))
		f.publish(2)
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("from"), "c"), 3)))
		f.deliver(sub)
		f.Equal([]any{"a", nil, "c"}, from)
	})
}

func TestHooksSeeABatchAsItsFirstEvent(t *testing.T) {
	scenario(t, func(f *fixture) {
		var seen []Delivery
		f.rebuild(WithHooks(Hooks{Handle: func(ctx context.Context, d Delivery) (context.Context, func(error)) {
			seen = append(seen, d)
			return ctx, nil
		}}))
		_, sub := recordBatches(f, f.topic.Where(even), 8, Buffered(8), Named("batches"))
		f.publish(1, 2, 3, 4)
		f.deliver(sub)
		f.Equal([]Delivery{{Topic: "numbers", Sequence: 2, Subscription: sub.ID(), Name: "batches", Mode: ModeBuffered}}, seen)
	})
}

func TestEachAttemptGetsTheWholeBatchAgain(t *testing.T) {
	scenario(t, func(f *fixture) {
		var got tape[[]int]
		sub := subscribeBatch(f, f.topic, 2, func(_ context.Context, batch []int) error {
			got.add(slices.Clone(batch))
			clear(batch)
			return errBoom
		}, Async(4), Linger(time.Hour), Retry(2, time.Second))
		f.publish(1, 2)
		f.NoError(f.bus.Flush(f.ctx))
		f.Equal([][]int{{1, 2}, {1, 2}}, got.take())
		f.counted(sub, Counts{Failed: 2})
	})
}

func TestABatchMakesRoomForAsManyWaiters(t *testing.T) {
	scenarios(t, bothBuffers, func(f *fixture, opts options) {
		_, sub := recordBatches(f, f.topic, 2, append(opts, Buffered(2), OnFull(Block))...)
		f.publish(1, 2)
		third, fourth, fifth := f.startPublish(f.ctx, 3), f.startPublish(f.ctx, 4), f.startPublish(f.ctx, 5)
		f.drain(sub, 2)
		f.returned(third, nil)
		f.returned(fourth, nil)
		f.waiting(fifth)
		f.deliver(sub)
		f.returned(fifth, nil)
	})
}
