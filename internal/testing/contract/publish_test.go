package contract_test

import (
	"context"
	"os"
	"reflect"
	"runtime"
	"slices"
	"testing"

	. "github.com/eventbus/eventbus"
)

func TestARefusedPublishLeavesNoTrace(t *testing.T) {
	scenario(t, func(f *fixture) {
		called, _ := record(f, f.topic)
		roomy := f.subscribe(ignore, Buffered(8))
		full := f.subscribe(ignore, Buffered(1), OnFull(Block))
		f.publish(1)
		before := f.bus.Stats()

		report, err := f.topic.Publish(cancelled(), 2)
		f.ErrorIs(err, context.Canceled)
		f.Zero(report)
		f.Equal(before, f.bus.Stats())
		f.Equal(1, roomy.Stats().Depth)
		f.Equal([]int{1}, called.take())
		f.Empty(f.failures.take())

		f.deliver(full)
		f.EqualValues(2, f.publish(3).Sequence)
	})
}

func TestAHandlerCannotVeto(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(func(context.Context, int) error { return ErrClosed })
		f.subscribe(ignore)
		f.subscribe(ignore, Buffered(1))

		report := f.publish(1)
		f.Equal(tally{succeeded: 1, failed: 1, queued: 1}, tallyOf(report))
		f.ErrorIs(report.Err(), ErrClosed)
	})
}

func TestAReportWithoutFailuresHasNoError(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.Equal(tally{}, tallyOf(f.publish(1)))
		f.subscribe(ignore)
		sub := f.subscribe(ignore, Buffered(1))
		f.NoError(f.publish(2).Err())
		f.NoError(f.publish(3).Err(), "a drop is not a handler's failure")
		f.NoError(f.drain(sub, 1).Err())
		f.NoError(Report{}.Err())
		f.NoError(DrainReport{}.Err())
	})
}

func TestSequencesArePerBusFromOneWithoutHoles(t *testing.T) {
	scenario(t, func(f *fixture) {
		pointers := topicOf[*int](f, "pointers")
		f.EqualValues(1, f.publish(0).Sequence)
		f.EqualValues(2, publishTo(f, pointers, new(int)).Sequence)
		f.Error(errOf(pointers.Publish(f.ctx, nil)))
		f.EqualValues(3, f.publish(0).Sequence)
	})
}

func TestAQueueTakesAnEventBeforeItsFollowUps(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(f.countDown)
		got, sub := record(f, f.topic, Buffered(8))
		f.EqualValues(1, f.publish(3).Sequence)
		f.deliver(sub)
		f.Equal([]int{3, 2, 1}, got.take())
	})
}

func TestSyncHandlersRunInSubscriptionOrderHoweverSelected(t *testing.T) {
	scenario(t, func(f *fixture) {
		byValue := NewIndex(f.topic, itself)
		bySize := NewRangeIndex(f.topic, func(v int) (string, int) { return "k", v })
		var order tape[int]
		for _, i := range upTo(28) {
			switch h := note[int](&order, i); i % 7 {
			case 0:
				subscribeTo(f, f.topic, h)
			case 1:
				subscribeTo(f, bySize.AtLeast("k", 100-i), h)
			case 2:
				subscribeTo(f, Match[int](f.bus, ">"), note[Event[int]](&order, i))
			case 3:
				subscribeTo(f, byValue.Equal(100), h)
			case 4:
				subscribeTo(f, f.topic.Where(even), h)
			case 5:
				subscribeTo(f, bySize.AtMost("k", 100+i*i%11), h)
			case 6:
				subscribeTo(f, OfType[any](f.topic), note[any](&order, i))
			}
		}
		for range 10 {
			f.publish(100)
			f.Equal(upTo(28), order.take())
		}
	})
}

func TestPatternsKeepTheirOrderOnALaterTopic(t *testing.T) {
	scenario(t, func(f *fixture) {
		var order tape[int]
		for i, pattern := range slices.Repeat([]string{"a.*", ">", "*.b", "a.b", "a.>"}, 4) {
			subscribeTo(f, Match[any](f.bus, pattern), note[Event[any]](&order, i+1))
		}
		late := topicOf[int](f, "a.b")
		subscribeTo(f, late, note[int](&order, 21))
		publishTo(f, late, 0)
		f.Equal(upTo(21), order.take())
	})
}

func TestOrderSurvivesMassUnsubscription(t *testing.T) {
	scenario(t, func(f *fixture) {
		var order tape[int]
		var leaving []*Subscription
		var want []int
		for _, i := range upTo(200) {
			if sub := f.subscribe(note[int](&order, i)); i%9 == 0 {
				want = append(want, i)
			} else {
				leaving = append(leaving, sub)
			}
		}
		for _, sub := range slices.Backward(leaving) {
			sub.Unsubscribe()
		}
		f.publish(0)
		f.Equal(want, order.take())
	})
}

// everySource lists the ways to select every event of the fixture's topic.
var everySource = map[string]func(*fixture) Source[int]{
	"topic":  func(f *fixture) Source[int] { return f.topic },
	"where":  func(f *fixture) Source[int] { return f.topic.Where(func(int) bool { return true }) },
	"oftype": func(f *fixture) Source[int] { return OfType[int](OfType[any](f.topic)) },
	"index":  func(f *fixture) Source[int] { return NewIndex(f.topic, func(int) bool { return true }).Equal(true) },
	"range": func(f *fixture) Source[int] {
		return NewRangeIndex(f.topic, func(v int) (bool, int) { return true, v }).AtLeast(true, 0)
	},
}

func TestSyncRecipientsAreFixedAtAdmission(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		s := source(f)
		var removed []*Subscription
		var calls tape[string]
		subscribeTo(f, s, func(context.Context, int) error {
			for _, sub := range removed {
				sub.Unsubscribe()
			}
			return errOf(s.Subscribe(note[int](&calls, "added")))
		}, Once())
		for range 40 {
			removed = append(removed, subscribeTo(f, s, note[int](&calls, "removed")))
		}

		f.Equal(tally{succeeded: 41}, tallyOf(f.publish(1)))
		f.Equal(slices.Repeat([]string{"removed"}, 40), calls.take())
		f.publish(2)
		f.Equal([]string{"added"}, calls.take())
	})
}

func TestOneRemovedBeforeAdmissionGetsNothing(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		got, sub := record(f, f.topic.Where(even), mode...)
		subscribeTo(f, f.topic.Where(func(int) bool {
			sub.Unsubscribe()
			return false
		}), ignore)

		f.Equal(tally{}, tallyOf(f.publish(2)))
		f.deliver(sub)
		f.Empty(got.take())
	})
}

func TestLaterHandlersRunAfterErrorsAndPanics(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		s := source(f)
		var order tape[int]
		for i, h := range []Handler[int]{explode, ignore[int], fail, explode, explode, ignore[int], fail, explode} {
			subscribeTo(f, s, func(ctx context.Context, v int) error {
				order.add(i + 1)
				return h(ctx, v)
			})
		}
		f.Equal(tally{succeeded: 2, failed: 6}, tallyOf(f.publish(1)))
		f.Equal(upTo(8), order.take())
		f.Equal(Counts{Failed: 6}, f.bus.Stats().Counts)
	})
}

func TestAQueueCarriesOnAfterErrorsAndPanics(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		script := []Handler[int]{explode, explode, ignore[int], fail, ignore[int], explode}
		sub := f.subscribe(func(ctx context.Context, v int) error { return script[v](ctx, v) }, queued(8))
		f.publish(0, 1, 2, 3, 4, 5)
		f.deliver(sub)
		f.Equal(Counts{Succeeded: 2, Failed: 4}, sub.Stats().Counts)
	})
}

func exitOnOne(_ context.Context, v int) error {
	if v == 1 {
		runtime.Goexit()
	}
	return nil
}

func TestGoexitIsAFailureThatStrandsNothing(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		sub := f.subscribe(exitOnOne, mode...)
		f.startPublish(f.ctx, 1)
		f.deliverAside(sub)
		f.EqualValues(1, sub.Stats().Failed)
		f.Equal(1, f.onlyFailure().Value)

		f.publish(2)
		f.deliver(sub)
		f.Zero(sub.Stats().Depth)
		f.returned(f.startShutdown(), nil)
		f.ended(sub, ErrClosed)
	})
}

func TestAnAsyncQueueCarriesOnAfterGoexit(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		sub := f.subscribe(g.then(exitOnOne), Async(8))
		f.publish(1, 2, 1, 1, 3)
		flush := f.startFlush()
		g.open()
		f.returned(flush, nil)
		f.Equal(Counts{Succeeded: 2, Failed: 3}, sub.Stats().Counts)
	})
}

func TestGoexitUnwindsNestedPublishesAndDrains(t *testing.T) {
	scenario(t, func(f *fixture) {
		inner := topicOf[int](f, "inner")
		subscribeTo(f, inner, exitOnOne)
		queue := f.subscribe(forward(inner), Buffered(4))
		f.subscribe(func(ctx context.Context, _ int) error { return errOf(f.bus.Drain(ctx, queue.ID(), 1)) })

		f.startPublish(f.ctx, 1)
		f.Equal(Counts{Failed: 3}, f.bus.Stats().Counts)
		f.NoError(f.publish(2).Err())
		f.returned(f.startShutdown(), nil)
	})
}

func TestGoexitDoesNotStrandALaterOnce(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(exitOnOne)
		once := f.subscribe(ignore, Once())
		f.startPublish(f.ctx, 1)
		f.publish(2)
		f.ended(once, nil)
	})
}

func TestGoexitDoesNotHideADrop(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(exitOnOne)
		f.subscribe(ignore, Buffered(1))
		f.publish(0)
		f.startPublish(f.ctx, 1)
		f.Len(f.failures.take(), 2)
	})
}

func TestACancelledContextStopsNoPublish(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		got, sub := record(f, f.topic, mode...)
		f.subscribe(ignore, Buffered(1), OnFull(Block))
		f.NoError(errOf(f.topic.Publish(cancelled(), 1)))
		f.deliver(sub)
		f.Equal([]int{1}, got.take())
	})
}

func TestCancellingMidPublishSkipsNoHandler(t *testing.T) {
	scenario(t, func(f *fixture) {
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		f.subscribe(func(context.Context, int) error {
			cancel()
			return nil
		})
		f.subscribe(func(ctx context.Context, _ int) error { return ctx.Err() })

		report, err := f.topic.Publish(ctx, 1)
		f.NoError(err)
		f.Equal(tally{succeeded: 1, failed: 1}, tallyOf(report))
		f.ErrorIs(report.Err(), context.Canceled)
	})
}

func offer[T any](f *fixture, v T) error {
	topic := topicOf[T](f, reflect.TypeFor[T]().String())
	sub := subscribeTo(f, topic, ignore)
	defer sub.Unsubscribe()
	report, err := topic.Publish(f.ctx, v)
	f.Equal(err == nil, report.Succeeded == 1)
	return err
}

func TestNilPointersAndInterfacesAreInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		type handle *int
		f.ErrorIs(offer[*int](f, nil), ErrInvalid)
		f.ErrorIs(offer[handle](f, nil), ErrInvalid)
		f.ErrorIs(offer[any](f, nil), ErrInvalid)
		f.ErrorIs(offer[error](f, nil), ErrInvalid)
		f.ErrorIs(offer[any](f, (*int)(nil)), ErrInvalid)
		f.ErrorIs(offer[error](f, (*os.PathError)(nil)), ErrInvalid)
	})
}

func TestOtherZeroValuesAreDelivered(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.NoError(offer[[]int](f, nil))
		f.NoError(offer[map[int]int](f, nil))
		f.NoError(offer(f, 0))
		f.NoError(offer(f, ""))
		f.NoError(offer(f, struct{}{}))
		f.NoError(offer(f, struct{ p *int }{}))
		f.NoError(offer[any](f, 0))
		f.NoError(offer[any](f, []int(nil)))
		f.NoError(offer[any](f, map[int]int(nil)))
		f.NoError(offer[any](f, struct{ p *int }{}))
	})
}

func TestPayloadsAreNotCopiedDeeply(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		topic := topicOf[[]int](f, "slices")
		got, sub := record(f, topic, mode...)
		payload := []int{1}
		publishTo(f, topic, payload)
		f.deliver(sub)
		f.Same(&payload[0], &got.take()[0][0])
	})
}

func TestAPanicDuringGoexitIsOneFailureThatStrandsNothing(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		sub := f.subscribe(func(_ context.Context, v int) error {
			if v == 1 {
				defer panic("in a deferred call")
				runtime.Goexit()
			}
			return nil
		}, mode...)
		once := subscribeTo(f, f.topic.Where(func(v int) bool { return v == 1 }), ignore, Once())
		for _, v := range []int{0, 0, 1, 2, 3} {
			f.startPublish(f.ctx, v)
		}
		f.deliverAside(sub)
		f.deliver(sub)
		f.EqualValues(1, sub.Stats().Failed)
		f.Zero(sub.Stats().Depth)
		f.Equal(1, f.onlyFailure().Value)
		f.ended(once, nil)
	})
}
