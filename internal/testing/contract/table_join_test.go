package contract_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	. "github.com/eventbus/eventbus"
)

// These are the moments at which a subscription to a table could get a gap or a repeat.

// pausedAt returns a predicate that selects everything, and waits at the gate when it is asked about v.
func (g *gate) pausedAt(v int) func(int) bool {
	return func(asked int) bool {
		if asked == v {
			<-g.tokens
		}
		return true
	}
}

// joinings are ways to subscribe to key 1 of a table, which differ in what a publisher must ask.
var joinings = map[string]func(*fixture, *Table[int, int]) (*tape[int], *Subscription){
	"plain": func(f *fixture, x *Table[int, int]) (*tape[int], *Subscription) {
		return record(f, x, Buffered(4), OnFull(Block))
	},
	"equal": func(f *fixture, x *Table[int, int]) (*tape[int], *Subscription) {
		return record(f, x.Equal(1), Buffered(4), OnFull(Block))
	},
	"predicate": func(f *fixture, x *Table[int, int]) (*tape[int], *Subscription) {
		return record(f, x.Where(func(int) bool { return x.Len() > 0 }), Buffered(4), OnFull(Block))
	},
	"key": func(f *fixture, x *Table[int, int]) (*tape[int], *Subscription) {
		return record(f, x, Buffered(4), Coalesce(), Key(func(v int) int { return v + x.Len() }))
	},
	"merge": func(f *fixture, x *Table[int, int]) (*tape[int], *Subscription) {
		return record(f, Merge(f.topic, x.Equal(1), x), Buffered(4), OnFull(Block))
	},
}

func TestASubscriberGetsAnEventThatChoseItsRecipientsEarlier(t *testing.T) {
	scenarios(t, joinings, func(f *fixture, join func(*fixture, *Table[int, int]) (*tape[int], *Subscription)) {
		x, g := f.table(), f.gate()
		record(f, f.topic.Where(g.pausedAt(12)))
		f.publish(11)
		slow := f.startPublish(f.ctx, 12)
		got, sub := join(f, x)
		g.open()
		f.returned(slow, nil)
		f.deliver(sub)
		f.Equal([]int{11, 12}, got.take())
	})
}

func TestASubscriberGetsTheEventsThatWaitedForRoomAsItJoined(t *testing.T) {
	scenarios(t, joinings, func(f *fixture, join func(*fixture, *Table[int, int]) (*tape[int], *Subscription)) {
		x := f.table()
		_, full := record(f, f.topic, Buffered(1), OnFull(Block))
		f.publish(11)
		first, second := f.startPublish(f.ctx, 12), f.startPublish(f.ctx, 13)
		got, sub := join(f, x)
		for _, waiter := range []*pending{first, second} {
			f.drain(full, 1)
			f.returned(waiter, nil)
		}
		f.deliver(sub)
		f.Equal([]int{11, 12, 13}, got.take())
	})
}

func TestWaitersAlsoWaitForASubscriberThatJoinedMeanwhile(t *testing.T) {
	scenario(t, func(f *fixture) {
		x := f.table()
		_, full := record(f, f.topic, Buffered(1), OnFull(Block))
		f.publish(11)
		first, second := f.startPublish(f.ctx, 12), f.startPublish(f.ctx, 13)
		got, sub := record(f, x, Buffered(1), OnFull(Block))
		full.Unsubscribe()
		f.returned(first, nil)
		f.waiting(second)
		f.deliver(sub)
		f.returned(second, nil)
		f.Equal([]int{11, 12, 13}, got.take())
	})
}

func TestAWaiterMayEndWhileItAsksANewSubscriber(t *testing.T) {
	scenarios(t, map[string]error{"cancel": nil, "close": ErrClosed}, func(f *fixture, want error) {
		x, g := f.table(), f.gate()
		_, full := record(f, f.topic, Buffered(1), OnFull(Block))
		f.publish(11)
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		waiter := f.startPublish(ctx, 12)
		record(f, x.Where(g.pausedAt(12)), Buffered(4), OnFull(Block))
		f.drain(full, 1)
		f.waiting(waiter)
		if cancel(); want != nil {
			f.NoError(f.bus.Close())
		}
		g.open()
		f.returned(waiter, want)
	})
}

func TestAWaiterWhoseGoroutineExitsInANewPredicateLeavesTheLine(t *testing.T) {
	scenario(t, func(f *fixture) {
		x := f.table()
		_, full := record(f, f.topic, Buffered(1), OnFull(Block))
		f.publish(11)
		f.startPublish(f.ctx, 13)
		next := f.startPublish(f.ctx, 14)
		record(f, x.Where(exitAt13[bool]), Buffered(4), OnFull(Block))
		f.drain(full, 1)
		f.returned(next, nil)
		f.Equal([]int{14}, keptIn(x))
		f.returned(f.startShutdown(), nil)
	})
}

// startLoading subscribes to x with a predicate that waits at the gate on the kept event 11.
func (f *fixture) startLoading(x *Table[int, int], g *gate, opts ...SubscribeOption) (got *tape[int], loaded func() *Subscription) {
	var sub *Subscription
	got = new(tape[int])
	call := f.start(func() (err error) {
		sub, err = x.Where(g.pausedAt(11)).Subscribe(got.handle, opts...)
		return err
	})
	f.waiting(call)
	return got, func() *Subscription {
		g.open()
		f.returned(call, nil)
		f.deliver(sub)
		return sub
	}
}

func TestEventsThatComeDuringSubscribeFollowTheKeptOnes(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, mode func(int) SubscribeOption) {
		x := f.table()
		f.publish(11, 21)
		got, loaded := f.startLoading(x, f.gate(), mode(2), OnFull(Block))
		f.publish(22, 10)
		third := f.startPublish(f.ctx, 23)
		f.waiting(third)
		f.Empty(got.take())
		loaded()
		f.returned(third, nil)
		f.Equal([]int{11, 21, 22, 10, 23}, got.take())
	})
}

func TestOnceDiscardsAnEventThatCameDuringSubscribe(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, mode func(int) SubscribeOption) {
		x := f.table()
		f.publish(11)
		got, loaded := f.startLoading(x, f.gate(), mode(2), OnFull(Block), Once())
		f.publish(12, 13)
		f.counted(loaded(), Counts{Succeeded: 1, Discarded: 1})
		f.Equal([]int{11}, got.take())
	})
}

func TestAShutdownDuringSubscribeLosesNoKeptEvent(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, mode func(int) SubscribeOption) {
		x := f.table()
		f.publish(11, 21)
		got, loaded := f.startLoading(x, f.gate(), mode(2), OnFull(Block))
		shutdown := f.startShutdown()
		f.ended(loaded(), ErrClosed)
		f.returned(shutdown, nil)
		f.Equal([]int{11, 21}, got.take())
	})
}

func TestADeadlineDuringSubscribeReportsEveryKeptEvent(t *testing.T) {
	scenario(t, func(f *fixture) {
		x := f.table()
		f.publish(11, 21)
		got, loaded := f.startLoading(x, f.gate(), Async(4), OnFull(Block), Linger(time.Second))
		f.publish(31)
		f.Error(f.bus.Shutdown(cancelled()))
		f.ended(loaded(), ErrClosed)
		f.lost(ErrClosed, 31, 11, 21)
		f.Empty(got.take())
		f.Zero(f.bus.Stats().Depth)
	})
}

func TestABadKeyFailsOneKeptEvent(t *testing.T) {
	scenarios(t, badKeys, func(f *fixture, keyOf func(int) any) {
		x := NewTable(f.topic, itself, nil)
		f.publish(12, 13, 14)
		got, sub := record(f, Merge[int](x, x), Async(1), Coalesce(), Key(keyOf))
		f.counted(sub, Counts{Succeeded: 2, Failed: 1})
		f.Equal([]int{12, 14}, got.take())
		f.Equal(13, f.onlyFailure().Value)
	})
}

func TestASubscribeThatNeverReturnsLeavesNoSubscription(t *testing.T) {
	exits := map[string]func(int) bool{
		"in the predicate": exitAt13[bool],
		"in OnFailure":     func(v int) bool { return 1/(v-13) < 1 },
	}
	scenarios(t, exits, func(f *fixture, keep func(int) bool) {
		f.rebuild(OnFailure(func(context.Context, *Failure) { runtime.Goexit() }))
		x := NewTable(f.topic, itself, nil)
		f.publish(12, 13)
		for _, mode := range queuedModes {
			f.start(func() error { return errOf(x.Where(keep).Subscribe(ignore, mode(1), OnFull(Block))) })
			f.start(func() error {
				_, _, err := Chan(f.ctx, x.Where(keep), 1, OnFull(Block))
				return err
			})
		}
		f.Zero(f.bus.Stats().Subscriptions)
		f.Zero(f.bus.Stats().Depth)
		f.returned(f.startFlush(), nil)
	})
}
