package contract_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/eventbus/eventbus"
)

func TestALaterMemberOfASetGetsAnEarlierOnesFollowUps(t *testing.T) {
	scenario(t, func(f *fixture) {
		var set SubscriptionSet
		var got tape[int]
		from := f.topic
		for i := range 3 {
			to := topicOf[int](f, fmt.Sprint("stage", i))
			set.Add(from.Subscribe(func(ctx context.Context, v int) error {
				time.Sleep(time.Duration(i+1) * time.Millisecond)
				return forward(to)(ctx, v)
			}, Async(4), OnFull(Block)))
			from = to
		}
		set.Add(from.Subscribe(got.handle))
		f.publish(upTo(20)...)
		f.NoError(set.Shutdown(f.ctx))
		f.Equal(upTo(20), got.take())
		f.Empty(f.subscriptions())
		f.NoError(set.Err())
		f.NoError(set.Shutdown(f.ctx))
	})
}

func TestASetJoinsTheErrorsThatItWasGiven(t *testing.T) {
	scenario(t, func(f *fixture) {
		var set SubscriptionSet
		f.NoError(set.Err())
		set.Add(f.topic.Subscribe(ignore, Async(-1)))
		set.Add(f.topic.Subscribe(ignore))
		set.Add(nil, errBoom)
		f.ErrorIs(set.Err(), ErrInvalid)
		f.ErrorIs(set.Err(), errBoom)
		f.NoError(set.Shutdown(f.ctx))
		f.Empty(f.subscriptions())
	})
}

var setEndings = map[string]func(*fixture, *SubscriptionSet){
	"Shutdown":    func(f *fixture, set *SubscriptionSet) { f.NoError(set.Shutdown(f.ctx)) },
	"Unsubscribe": func(_ *fixture, set *SubscriptionSet) { set.Unsubscribe() },
}

func TestWhatIsAddedToAStoppedSetIsUnsubscribed(t *testing.T) {
	scenarios(t, setEndings, func(f *fixture, end func(*fixture, *SubscriptionSet)) {
		var set SubscriptionSet
		end(f, &set)
		f.NoError(set.Err())
		late := f.subscribe(ignore, Async(1))
		set.Add(late, nil)
		f.ended(late, nil)
		f.ErrorIs(set.Err(), ErrClosed)
	})
}

func TestNothingAddedToASetAsItStopsOutlivesIt(t *testing.T) {
	for name, end := range setEndings {
		t.Run(name, func(t *testing.T) {
			often(t, func(f *fixture) {
				var set SubscriptionSet
				add := func() { set.Add(f.topic.Subscribe(ignore)) }
				race(add, add, func() { end(f, &set) }, func() { _ = set.Err() })
				f.Empty(f.subscriptions())
			})
		})
	}
}

func TestAHandlerMayAddToASetThatWaitsForIt(t *testing.T) {
	scenario(t, func(f *fixture) {
		var set SubscriptionSet
		g := f.gate()
		set.Add(f.topic.Subscribe(g.then(func(context.Context, int) error {
			set.Add(f.topic.Subscribe(ignore))
			return nil
		}), Async(1)))
		f.publish(1)
		stop := f.startStop(&set)
		g.open()
		f.returned(stop, nil)
		f.ErrorIs(set.Err(), ErrClosed)
		f.Empty(f.subscriptions())
	})
}

func TestUnsubscribingASetDiscardsWhatItsMembersHold(t *testing.T) {
	scenario(t, func(f *fixture) {
		var set SubscriptionSet
		set.Add(f.topic.Subscribe(ignore, Buffered(4)))
		set.Add(f.topic.Subscribe(ignore, Buffered(4)))
		f.publish(1, 2)
		set.Unsubscribe()
		f.Equal(Counts{Discarded: 4}, f.bus.Stats().Counts)
		f.Empty(f.subscriptions())
	})
}

func TestASetsDeadlineEndsEveryMemberWithOneError(t *testing.T) {
	scenario(t, func(f *fixture) {
		var set SubscriptionSet
		var causes tape[error]
		set.Add(f.topic.Subscribe(untilCancelled(&causes), Async(4), Named("billing")))
		set.Add(f.topic.Subscribe(ignore, Async(4), Named("quick")))
		set.Add(f.topic.Subscribe(untilCancelled(&causes), Async(4), Named("mailer")))
		f.publish(1, 2, 3)
		cut := f.cutShort(&set)
		f.Equal(4, cut.Abandoned)
		f.ErrorContains(cut, `"billing", "mailer"`)
		f.NotContains(cut.Error(), "quick")
		f.lost(ErrClosed, 2, 3, 2, 3)
		f.Len(causes.take(), 2)
		f.Empty(f.subscriptions())
	})
}

func TestAMemberThatShutsDownItsOwnSetIsRefused(t *testing.T) {
	scenarios(t, awaitedModes, func(f *fixture, mode options) {
		var set SubscriptionSet
		set.Add(f.topic.Subscribe(func(ctx context.Context, _ int) error { return set.Shutdown(ctx) }, mode...))
		f.startPublish(f.ctx, 1)
		f.lost(ErrWouldDeadlock, 1)
		f.NoError(set.Shutdown(f.ctx))
		f.Empty(f.subscriptions())
	})
}

func TestMisusingASetIsInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		var missing *SubscriptionSet
		missing.Add(f.topic.Subscribe(ignore))
		missing.Unsubscribe()
		f.ErrorIs(missing.Err(), ErrInvalid)
		f.ErrorIs(missing.Shutdown(f.ctx), ErrInvalid)

		for _, sub := range []*Subscription{nil, {}} {
			var set SubscriptionSet
			set.Add(sub, nil)
			f.ErrorIs(set.Err(), ErrInvalid)
			f.NoError(set.Shutdown(f.ctx))
		}

		var set SubscriptionSet
		var none context.Context
		f.ErrorIs(set.Shutdown(none), ErrInvalid)
		set.Add(f.topic.Subscribe(ignore))
		f.NoError(set.Err(), "a refused Shutdown stopped the set")
	})
}
