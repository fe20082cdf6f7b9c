package contract_test

import (
	"context"
	"testing"

	. "github.com/eventbus/eventbus"
)

func TestAMergeIsOneSubscriptionInSequenceOrder(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		other := topicOf[int](f, "other")
		got, sub := record(f, Merge[int](other, f.topic), mode...)
		f.publish(1)
		publishTo(f, other, 2)
		f.publish(3)
		f.deliver(sub)
		f.Equal([]int{1, 2, 3}, got.take())
		f.Equal(1, f.bus.Stats().Subscriptions)
		f.Equal("other, numbers", sub.Stats().Source)
		f.NoError(sub.Shutdown(f.ctx))
		f.Zero(tallyOf(f.publish(4)))
		f.Zero(tallyOf(publishTo(f, other, 5)))
	})
}

func TestAnEventThatSeveralSourcesSelectComesOnce(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		index := NewIndex(f.topic, tens)
		var asked []int
		merged := Merge(f.topic.Where(even), index.Equal(1), Merge(index.Equal(1), f.topic.Where(even))).Where(func(v int) bool {
			asked = append(asked, v)
			return v != 14
		})
		got, sub := record(f, merged, mode...)
		f.Equal(1, f.bus.Stats().Topics[0].Subscriptions)
		f.publish(1, 2, 11, 14)
		report := f.publish(12)
		f.Equal(1, report.Succeeded+report.Queued)
		f.deliver(sub)
		f.Equal([]int{2, 11, 12}, got.take())
		f.Equal([]int{2, 11, 14, 12}, asked)
		f.NoError(sub.Shutdown(f.ctx))
		f.Zero(f.bus.Stats().Topics[0].Subscriptions)
	})
}

func TestAnEventThatAnInnerMergeRejectsMayComeThroughAnotherSource(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, _ := record(f, Merge(Merge[int](f.topic, f.topic).Where(even), f.topic.Where(func(v int) bool { return v > 2 })))
		f.publish(1, 2, 3, 4)
		f.Equal([]int{2, 3, 4}, got.take())
	})
}

func TestOverlappingPatternsGiveAnEventOfALaterTopicOnce(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		got, sub := record(f, Merge(Match[int](f.bus, "a.*"), Match[int](f.bus, "*.b")), mode...)
		publishTo(f, topicOf[int](f, "a.b"), 1)
		publishTo(f, topicOf[int](f, "c.b"), 2)
		f.deliver(sub)
		f.Equal([]Event[int]{{Topic: "a.b", Sequence: 1, Value: 1}, {Topic: "c.b", Sequence: 2, Value: 2}}, got.take())
		f.Equal(1, f.bus.Stats().Topics[1].Subscriptions)
	})
}

func TestDifferentTypesMeetThroughOfType(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		words := topicOf[string](f, "words")
		sub := subscribeTo(f, Merge(OfType[any](f.topic), OfType[any](words)), func(context.Context, any) error { return errBoom }, mode...)
		f.publish(1)
		publishTo(f, words, "two")
		f.deliver(sub)
		var got []any
		for _, failure := range f.failures.take() {
			got = append(got, failure.Topic, failure.Value)
		}
		f.Equal([]any{"numbers", 1, "words", "two"}, got)
	})
}

func TestTheFirstSourceOfAMergeToSelectOrFailDecides(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		faulty := f.topic.Where(func(int) bool { panic(errBoom) })
		got, sub := record(f, Merge(f.topic.Where(even), faulty, faulty, f.topic), mode...)
		f.Equal(tally{failed: 1}, tallyOf(f.publish(1)))
		f.Zero(f.publish(2).Failed)
		f.deliver(sub)
		f.Equal([]int{2}, got.take())
		f.lost(errBoom, 1)
	})
}

func TestOnceTakesOneEventOfAllItsSources(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		other := topicOf[int](f, "other")
		got, sub := record(f, Merge[int](f.topic, other, other), append(mode, Once())...)
		publishTo(f, other, 1, 2)
		f.publish(3)
		f.deliver(sub)
		f.Equal([]int{1}, got.take())
		f.ended(sub, nil)
	})
}

func TestAMergeNeedsOneSlotForAnEvent(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, Merge[int](f.topic, f.topic), Buffered(1), OnFull(Block))
		f.publish(1)
		second := f.startPublish(f.ctx, 2)
		f.Equal(1, sub.Stats().Waiting)
		f.deliver(sub)
		f.returned(second, nil)
		f.Equal([]int{1, 2}, got.take())
	})
}

func TestShutdownOfASyncMergeWaitsForEachOfItsTopics(t *testing.T) {
	scenario(t, func(f *fixture) {
		c := f.crew()
		other := topicOf[int](f, "other")
		sub := subscribeTo(f, Merge[int](f.topic, other, f.topic), c.handle)
		f.startPublish(f.ctx, 1)
		f.start(func() error { return errOf(other.Publish(f.ctx, 2)) })
		shutdown := f.start(func() error { return sub.Shutdown(f.ctx) })
		c.finish(1)
		f.waiting(shutdown)
		c.finish(2)
		f.returned(shutdown, nil)
	})
}
