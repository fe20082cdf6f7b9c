package contract_test

import (
	"context"
	"testing"
	"time"

	. "github.com/eventbus/eventbus"
)

func TestAReplacementTakesThePlaceOfItsKeyAndNeedsNoRoom(t *testing.T) {
	policies := map[string]Overflow{"newest": DropNewest, "oldest": DropOldest, "disconnect": Disconnect, "block": Block}
	scenarios(t, policies, func(f *fixture, policy Overflow) {
		got, sub := record(f, f.topic, Buffered(2), Key(tens), Coalesce(), OnFull(policy))
		f.publish(11, 21, 22)
		f.Equal(tally{queued: 1}, tallyOf(f.publish(12)))
		f.Equal(2, f.bus.Stats().Depth)
		f.deliver(sub)
		f.Equal([]int{12, 22}, got.take())
		f.counted(sub, Counts{Succeeded: 2, Superseded: 2})
		f.Equal(sub.Stats().Counts, f.bus.Stats().Counts)
		f.Empty(f.failures.take())
		f.live(sub)
	})
}

func TestANewKeyThatFindsNoRoomMeetsThePolicy(t *testing.T) {
	type outcome struct {
		policy  Overflow
		lost    int
		handled []int
	}
	scenarios(t, map[string]outcome{
		"newest":     {DropNewest, 31, []int{12, 21}},
		"oldest":     {DropOldest, 12, []int{21, 31}},
		"disconnect": {Disconnect, 31, []int{12, 21}},
	}, func(f *fixture, want outcome) {
		got, sub := record(f, f.topic, Buffered(2), Key(tens), Coalesce(), OnFull(want.policy))
		f.publish(11, 21, 12, 31)
		f.lost(ErrQueueFull, want.lost)
		f.deliver(sub)
		f.Equal(want.handled, got.take())
		f.Equal(want.policy == Disconnect, signalled(sub.Done()))
	})
}

func TestAReplacementHasItsOwnSequenceValuesAndAge(t *testing.T) {
	scenario(t, func(f *fixture) {
		var from []any
		sub := f.subscribe(func(ctx context.Context, _ int) error {
			from = append(from, ctx.Value(key("from")))
			return errBoom
		}, Buffered(4), Key(tens), Coalesce(), MaxAge(3*time.Second))
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("from"), "old"), 11)))
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("from"), "old"), 21)))
		f.publish(31)
		time.Sleep(2 * time.Second)
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("from"), "new"), 12)))
		f.publish(22)
		time.Sleep(2 * time.Second)
		f.Equal(drained{failed: 1, remaining: 2}, drainedOf(f.drain(sub, 1)))
		f.EqualValues(4, f.onlyFailure().Sequence)
		f.Equal(drained{failed: 1, expired: 1}, drainedOf(f.drain(sub, everything)))
		f.Equal([]any{"new", nil}, from)
	})
}

func TestAFullQueueExpiresAnEventBehindAFreshReplacement(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(2), Key(tens), Coalesce(), MaxAge(3*time.Second))
		f.publish(11, 21)
		time.Sleep(2 * time.Second)
		f.publish(12)
		time.Sleep(2 * time.Second)
		f.publish(31)
		f.lost(ErrExpired, 21)
		f.deliver(sub)
		f.Equal([]int{12, 31}, got.take())
	})
}

func TestAnEventInAHandlersHandsIsNeverReplaced(t *testing.T) {
	scenarios(t, map[string]options{
		"no key":  {Async(1)},
		"key":     {Async(4), Key(tens)},
		"workers": {Async(4), Key(tens), Workers(4)},
	}, func(f *fixture, opts options) {
		c := f.crew()
		sub := f.subscribe(c.handle, append(opts, Coalesce())...)
		f.publish(11)
		f.Equal([]int{11}, c.begun())
		f.publish(12, 13)
		f.Empty(c.begun())
		f.Equal([]int{13}, c.finish(11))
		f.Empty(c.finish(13))
		f.counted(sub, Counts{Succeeded: 2, Superseded: 1})
	})
}

func TestCoalescingWithoutAKeyNeverWaits(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(1), Coalesce(), OnFull(Block))
		f.publish(1, 2, 3)
		f.deliver(sub)
		f.Equal([]int{3}, got.take())
	})
}

func TestAWaiterNeedsNoRoomOnceItsKeyIsQueued(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, sub := record(f, f.topic, Buffered(1), Key(tens), Coalesce(), OnFull(Block))
		f.publish(11)
		first, other, second := f.startPublish(f.ctx, 21), f.startPublish(f.ctx, 31), f.startPublish(f.ctx, 22)
		f.Equal(3, sub.Stats().Waiting)
		f.publish(12)
		f.drain(sub, 1)
		f.returned(first, nil)
		f.returned(second, nil)
		f.waiting(other)
		f.deliver(sub)
		f.returned(other, nil)
		f.Equal([]int{12, 22, 31}, got.take())
	})
}

func TestAWaiterNeedsRoomAgainOnceItsKeyHasLeft(t *testing.T) {
	scenario(t, func(f *fixture) {
		got, coalescing := record(f, f.topic, Buffered(1), Key(tens), Coalesce(), OnFull(Block))
		_, plain := record(f, f.topic.Where(func(v int) bool { return v < 20 }), Buffered(1), OnFull(Block))
		f.publish(11)
		waiter := f.startPublish(f.ctx, 12)
		f.drain(coalescing, 1)
		f.publish(21)
		f.drain(plain, 1)
		f.waiting(waiter)
		f.deliver(coalescing)
		f.returned(waiter, nil)
		f.Equal([]int{11, 21, 12}, got.take())
		f.Empty(f.failures.take())
	})
}

func TestAHandlerMayReplaceAnEventInItsOwnFullQueue(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribe(func(ctx context.Context, v int) error {
			if v == 1 {
				f.NoError(errOf(f.topic.Publish(ctx, 11)))
				f.NoError(errOf(f.topic.Publish(ctx, 12)))
				f.ErrorIs(errOf(f.topic.Publish(ctx, 21)), ErrWouldDeadlock)
			}
			return nil
		}, Async(1), Key(tens), Coalesce(), OnFull(Block))
		f.publish(1)
		f.counted(sub, Counts{Succeeded: 2, Superseded: 1})
	})
}
