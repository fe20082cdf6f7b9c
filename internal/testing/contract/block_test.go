package contract_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/eventbus/eventbus"
)

// fullQueue returns a Buffered, blocking subscription that is full with the event 1.
func (f *fixture) fullQueue() *Subscription {
	sub := f.subscribe(ignore, Buffered(1), OnFull(Block))
	f.publish(1)
	return sub
}

func TestBlockWaitsUntilAHandlerStarts(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		var got tape[int]
		g := f.gate()
		sub := f.subscribe(g.then(got.handle), queued(4), OnFull(Block))
		f.occupy(sub, 1)
		f.publish(2, 3, 4, 5)
		for v := 6; v <= 12; v++ {
			waiter := f.startPublish(f.ctx, v)
			f.waiting(waiter)
			g.pass()
			f.returned(waiter, nil)
		}
		g.open()
		f.Equal(upTo(12), got.take())
	})
}

func TestAWaitingPublisherHoldsUpNoOneElse(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := subscribeTo(f, f.topic.Where(even), ignore, Buffered(1), OnFull(Block))
		f.publish(2)
		waiter := f.startPublish(f.ctx, 4)
		f.EqualValues(2, f.publish(3).Sequence, "the waiter has taken no sequence")
		f.EqualValues(3, publishTo(f, topicOf[int](f, "other"), 1).Sequence)
		f.waiting(waiter)
		f.deliver(sub)
		f.returned(waiter, nil)
	})
}

func TestBlockAdmitsToAllAtOnce(t *testing.T) {
	scenarios(t, map[string]int{"first frees first": 0, "last frees first": 1}, func(f *fixture, first int) {
		direct, _ := record(f, f.topic)
		roomy := f.subscribe(ignore, Buffered(8))
		blocking := []*Subscription{
			f.subscribe(ignore, Buffered(1), OnFull(Block)),
			f.subscribe(ignore, Buffered(1), OnFull(Block)),
		}
		f.publish(1)
		waiter := f.startPublish(f.ctx, 2)

		f.drain(blocking[first], 1)
		f.waiting(waiter)
		f.Zero(blocking[first].Stats().Depth)
		f.Equal(1, roomy.Stats().Depth)
		f.Equal([]int{1}, direct.take())

		f.drain(blocking[1-first], 1)
		f.returned(waiter, nil)
		f.Equal(4, f.bus.Stats().Depth)
		f.Equal([]int{2}, direct.take())
	})
}

func TestEachFreedSlotAdmitsOneWaiter(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.fullQueue()
		for v := range 10 {
			f.startPublish(f.ctx, v)
		}
		for admitted := range 10 {
			f.drain(sub, 1)
			synctest.Wait()
			f.Equal(1, sub.Stats().Depth)
			f.EqualValues(admitted+2, f.bus.Stats().Topics[0].Published)
		}
	})
}

func TestAWaiterThatCannotUseASlotLeavesItToAnother(t *testing.T) {
	scenario(t, func(f *fixture) {
		shared := f.subscribe(ignore, Buffered(1), OnFull(Block))
		subscribeTo(f, f.topic.Where(even), ignore, Buffered(1), OnFull(Block))
		f.publish(0)
		before, able, after := f.startPublish(f.ctx, 2), f.startPublish(f.ctx, 3), f.startPublish(f.ctx, 4)
		f.drain(shared, 1)
		f.returned(able, nil)
		f.waiting(before)
		f.waiting(after)
	})
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.fullQueue()
		patient := f.startPublish(f.ctx, 2)
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		_, err := f.topic.Publish(ctx, 3)
		f.ErrorIs(err, context.DeadlineExceeded)
		f.ErrorContains(err, "numbers")

		f.waiting(patient)
		f.drain(sub, 1)
		f.returned(patient, nil)
		f.Zero(sub.Stats().Dropped)
	})
}

func TestCloseFailsEveryWaiter(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.fullQueue()
		first, second := f.startPublish(f.ctx, 2), f.startPublish(f.ctx, 3)
		f.NoError(f.bus.Close())
		f.returned(first, ErrClosed)
		f.returned(second, ErrClosed)
		f.Equal(drained{succeeded: 1}, drainedOf(f.drain(sub, everything)))
	})
}

func TestAWaiterGoesOnWithoutASubscriptionThatEnds(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.fullQueue()
		got, _ := record(f, f.topic)
		first, second := f.startPublish(f.ctx, 2), f.startPublish(f.ctx, 3)
		sub.Unsubscribe()
		f.returned(first, nil)
		f.returned(second, nil)
		f.ElementsMatch([]int{2, 3}, got.take())
		f.Equal(Counts{Discarded: 1}, sub.Stats().Counts)
	})
}

func TestOneRemovedDuringAWaitGetsNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		blocking := f.fullQueue()
		got, sub := record(f, f.topic)
		waiter := f.startPublish(f.ctx, 2)
		sub.Unsubscribe()
		f.drain(blocking, 1)
		f.returned(waiter, nil)
		f.Empty(got.take())
	})
}

func TestAPublisherMayHoldALockThatItsHandlerNeeds(t *testing.T) {
	outcomes := map[string]Overflow{"a drop is reported": DropNewest, "the context ends the wait": Block}
	scenarios(t, outcomes, func(f *fixture, policy Overflow) {
		lock := f.gate() // a sync.Mutex would stop the bubble's clock
		f.occupy(f.subscribe(lock.hold, Async(1), OnFull(policy)), 1)
		f.publish(2)
		ctx, cancel := context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		report, err := f.topic.Publish(ctx, 3)
		if policy == Block {
			f.ErrorIs(err, context.DeadlineExceeded)
		} else {
			f.NoError(err)
			f.Equal(tally{dropped: 1}, tallyOf(report))
		}
	})
}

func TestAHandlerNeverWaitsForItsOwnQueue(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		sub := f.subscribe(func(ctx context.Context, v int) error {
			if v > 0 {
				return nil
			}
			f.NoError(errOf(f.topic.Publish(ctx, 1)))
			for range 9 {
				_, err := f.topic.Publish(ctx, 2)
				f.ErrorIs(err, ErrWouldDeadlock)
				f.ErrorContains(err, "numbers")
			}
			return nil
		}, queued(1), OnFull(Block))
		f.occupy(sub, 0)
		f.Equal(Counts{Succeeded: 2}, sub.Stats().Counts)
	})
}

// A stage is a blocking queue of one whose handler is held at a gate, with another event waiting.
// Once past the gate, the handler runs next.
type stage struct {
	topic *Topic[int]
	sub   *Subscription
	gate  *gate
	next  Handler[int]
}

func (f *fixture) stage(name string, queued func(int) SubscribeOption) *stage {
	s := &stage{topic: topicOf[int](f, name), gate: f.gate(), next: ignore[int]}
	s.sub = subscribeTo(f, s.topic, func(ctx context.Context, v int) error {
		if v != 1 {
			return nil
		}
		<-s.gate.tokens
		return s.next(ctx, 0)
	}, queued(1), OnFull(Block), Named(name))
	publishTo(f, s.topic, 1)
	f.deliverAside(s.sub)
	publishTo(f, s.topic, 2)
	return s
}

func TestTheWaitThatWouldCloseACycleIsRefused(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		for length := 1; length <= 5; length++ {
			var ring []*stage
			for i := range length {
				ring = append(ring, f.stage(fmt.Sprint("ring", length, ".", i), queued))
			}
			for i, s := range ring {
				f.Empty(f.failures.take())
				s.next = forward(ring[(i+1)%length].topic)
				s.gate.open()
			}
			failure := f.onlyFailure()
			f.ErrorIs(failure, ErrWouldDeadlock)
			f.Equal(ring[length-1].sub.ID(), failure.Subscription)
			f.returned(f.startFlush(), nil)
		}
	})
}

func TestACycleIsSeenThroughNestedPublishes(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		a, b := f.stage("a", queued), f.stage("b", queued)
		via := func(name string, to *Topic[int]) *Topic[int] {
			relay := topicOf[int](f, name)
			subscribeTo(f, relay, forward(to))
			return relay
		}
		a.next = forward(via("a1", via("a2", b.topic)))
		b.next = forward(via("b1", a.topic))
		a.gate.open()
		b.gate.open()
		f.lost(ErrWouldDeadlock, 0)
	})
}

func TestACycleIsSeenThroughANestedDrain(t *testing.T) {
	scenarios(t, map[string]bool{"inner closes it": true, "inner waits": false}, func(f *fixture, innerLast bool) {
		a, b := f.stage("a", Async), f.stage("b", Async)
		inner := f.subscribe(forward(b.topic), Buffered(1))
		f.publish(0)
		a.next = func(ctx context.Context, _ int) error { return errOf(f.bus.Drain(ctx, inner.ID(), 1)) }
		b.next = forward(a.topic)
		if innerLast {
			b.gate.open()
		}
		a.gate.open()
		b.gate.open()
		f.ErrorIs(f.onlyFailure(), ErrWouldDeadlock)
	})
}

func TestACycleIsSeenThroughAnotherBus(t *testing.T) {
	scenario(t, func(f *fixture) {
		other := newFixture(f.t)
		a := f.stage("a", Async)
		a.next = forward(other.topic)
		other.subscribe(forward(a.topic))
		a.gate.open()
		other.lost(ErrWouldDeadlock, 0)
	})
}

func TestACycleIsSeenBehindAnotherFullQueue(t *testing.T) {
	scenarios(t, map[string]bool{"at the waiter": true, "at the closer": false}, func(f *fixture, atWaiter bool) {
		decoy := topicOf[int](f, "b")
		subscribeTo(f, decoy, ignore, Buffered(2), OnFull(Block))
		a, b := f.stage("a", Async), f.stage("b", Async)
		a.next, b.next = forward(b.topic), forward(a.topic)
		if atWaiter {
			a.gate.open()
		}
		b.gate.open()
		a.gate.open()
		f.ErrorIs(f.onlyFailure(), ErrWouldDeadlock)
	})
}

func TestWaitsThatFormNoCycleAreNotRefused(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, queued func(int) SubscribeOption) {
		top, left, right, bottom := f.stage("top", queued), f.stage("left", queued), f.stage("right", queued), f.stage("bottom", queued)
		top.next, left.next, right.next = forward(left.topic), forward(bottom.topic), forward(bottom.topic)
		for _, s := range []*stage{left, right, top, bottom} {
			s.gate.open()
		}
		f.Empty(f.failures.take())
		f.returned(f.startFlush(), nil)
	})
}

func TestAWaitThatHasEndedIsNoPartOfACycle(t *testing.T) {
	scenario(t, func(f *fixture) {
		a, b := f.stage("a", Async), f.stage("b", Async)
		rest := f.gate()
		a.next = func(ctx context.Context, v int) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			f.ErrorIs(errOf(b.topic.Publish(ctx, v)), context.DeadlineExceeded)
			return rest.hold(ctx, v)
		}
		b.next = forward(a.topic)
		a.gate.open()
		time.Sleep(time.Minute)
		b.gate.open()
		rest.open()
		f.Empty(f.failures.take())
		f.EqualValues(3, a.sub.Stats().Succeeded)
	})
}

func TestAnAsyncHandlerMayWaitForTheQueueThatFedIt(t *testing.T) {
	scenario(t, func(f *fixture) {
		a := f.stage("a", Async)
		rest := f.gate()
		f.subscribe(forward(a.topic), Async(1))
		a.next = func(ctx context.Context, v int) error {
			return errors.Join(errOf(f.topic.Publish(ctx, v)), rest.hold(ctx, v))
		}
		a.gate.open()
		rest.open()
		f.Empty(f.failures.take())
		f.EqualValues(3, a.sub.Stats().Succeeded)
	})
}

func TestAWaitThatOutlivesItsHandlerIsNoPartOfACycle(t *testing.T) {
	scenarios(t, map[string]bool{"it began earlier": true, "it begins later": false}, func(f *fixture, early bool) {
		b := f.stage("b", Async)
		a := topicOf[int](f, "a")
		first, later, straggler := f.gate(), f.gate(), f.gate()
		f.subscribe(straggler.then(forward(b.topic)))
		sub := subscribeTo(f, a, func(ctx context.Context, v int) error {
			if v != 1 {
				return later.hold(ctx, v)
			}
			go func() { f.NoError(forward(f.topic)(ctx, 0)) }()
			return first.hold(ctx, v)
		}, Async(1), OnFull(Block))
		publishTo(f, a, 1)
		synctest.Wait()
		if early {
			straggler.open()
		}
		first.open()

		publishTo(f, a, 2, 3)
		b.next = forward(a)
		b.gate.open()
		straggler.open()
		later.open()
		f.Empty(f.failures.take())
		f.EqualValues(4, sub.Stats().Succeeded)
	})
}

func TestAQueueThatHasRoomAgainIsNoPartOfACycle(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		slow := subscribeTo(f, f.topic.Where(even), ignore, Buffered(1), OnFull(Block))
		a := f.stage("a", Async)
		f.subscribe(g.then(func(ctx context.Context, v int) error {
			if v != 2 {
				return nil
			}
			return forward(a.topic)(ctx, v)
		}), Async(1), OnFull(Block))
		f.publish(1, 2)
		a.next = forward(f.topic)
		a.gate.open() // it waits for both queues
		g.open()      // and now only for the slow one

		f.deliver(slow)
		f.Empty(f.failures.take())
		f.EqualValues(3, a.sub.Stats().Succeeded)
	})
}

func TestOneBlockingQueueHoldsUpEveryTopicOfItsPattern(t *testing.T) {
	scenario(t, func(f *fixture) {
		words := topicOf[string](f, "words")
		got, sub := record(f, Match[any](f.bus, "*"), Buffered(2), OnFull(Block))
		publishTo(f, words, "one")
		f.publish(2)
		f.ErrorIs(errOf(words.Publish(cancelled(), "three")), context.Canceled)
		f.ErrorIs(errOf(topicOf[int](f, "later").Publish(cancelled(), 4)), context.Canceled)

		f.drain(sub, 1)
		publishTo(f, words, "five")
		f.ErrorIs(errOf(f.topic.Publish(cancelled(), 6)), context.Canceled)
		f.deliver(sub)
		f.Len(got.take(), 3)
	})
}
