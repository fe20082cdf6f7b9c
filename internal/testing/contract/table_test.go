package contract_test

import (
	"context"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/eventbus/eventbus"
)

// endsInZero is what removes a key of a table by tens.
func endsInZero(v int) bool { return v%10 == 0 }

func (f *fixture) table() *Table[int, int] { return NewTable(f.topic, tens, endsInZero) }

func keptIn[T any, K comparable](x *Table[T, K]) (values []T) {
	for _, v := range x.All() {
		values = append(values, v)
	}
	return values
}

func TestATableKeepsTheLastEventOfEachKeySinceItWasMade(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.publish(91)
		x := f.table()
		f.publish(11, 21, 31, 12, 30, 40)
		f.NoError(f.bus.Close())
		f.ErrorIs(errOf(f.topic.Publish(f.ctx, 13)), ErrClosed)
		f.Equal([]int{21, 12}, keptIn(x))
		f.Equal(map[int]int{1: 12, 2: 21}, maps.Collect(x.All()))
		f.Equal(2, x.Len())
		for k, want := range map[int]int{1: 12, 3: 0, 9: 0} {
			v, ok := x.Get(k)
			f.Equal(want, v)
			f.Equal(want != 0, ok)
		}
	})
}

func TestATopicHasOneState(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.publish(1)
		state := NewState(f.topic)
		_, ok := state.Get()
		f.False(ok)
		f.publish(2, 0)
		f.Same(state, NewState(topicOf[int](f, "numbers")))
		v, ok := state.Get()
		f.True(ok)
		f.Zero(v)

		got, sub := record(f, state, Buffered(1), Coalesce())
		f.publish(3, 4)
		f.deliver(sub)
		f.Equal([]int{0, 4}, got.take())
	})
}

func TestATableChangesAtAdmission(t *testing.T) {
	scenario(t, func(f *fixture) {
		var x *Table[int, int]
		var seen tape[int]
		f.subscribe(func(_ context.Context, v int) error {
			kept, _ := x.Get(tens(v))
			seen.add(kept)
			return nil
		})
		x = f.table()
		f.subscribe(ignore, Buffered(1), OnFull(Block))
		f.publish(11)
		ctx, cancel := context.WithCancel(f.ctx)
		refused := f.startPublish(ctx, 12)
		f.Equal([]int{11}, keptIn(x))
		cancel()
		f.returned(refused, context.Canceled)
		f.Equal([]int{11}, keptIn(x))
		f.Equal([]int{11}, seen.take())
	})
}

func TestAllYieldsOneInstantAndItsBodyMayPublish(t *testing.T) {
	scenario(t, func(f *fixture) {
		x := f.table()
		all := x.All()
		f.publish(11, 21, 31)
		var got []int
		for _, v := range all {
			got = append(got, v)
			f.publish(10, 20, 32, 41)
		}
		f.Equal([]int{11, 21, 31}, got)
		for _, v := range all {
			f.Equal(32, v)
			break
		}
	})
}

func TestASubscriberGetsWhatIsKeptAndThenEveryLaterEvent(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, mode func(int) SubscribeOption) {
		x := f.table()
		f.publish(11, 21, 31, 12, 30)
		all, allSub := record(f, x, mode(4), OnFull(Block))
		one, oneSub := record(f, x.Equal(1), mode(4), OnFull(Block))
		absent, absentSub := record(f, x.Equal(3), mode(4), OnFull(Block))
		evens, evensSub := record(f, x.Where(even), mode(4), OnFull(Block))
		f.publish(13, 10, 31)
		for _, sub := range []*Subscription{allSub, oneSub, absentSub, evensSub} {
			f.deliver(sub)
		}
		f.Equal([]int{21, 12, 13, 10, 31}, all.take())
		f.Equal([]int{12, 13, 10}, one.take())
		f.Equal([]int{31}, absent.take())
		f.Equal([]int{12, 10}, evens.take())
	})
}

func TestKeptEventsOfAMergeComeOnceInSequenceOrder(t *testing.T) {
	scenario(t, func(f *fixture) {
		other := topicOf[int](f, "other")
		x, state := f.table(), NewState(other)
		f.publish(11)
		publishTo(f, other, 1, 2)
		f.publish(22, 31)
		merged := Merge(x.Equal(3), x.Where(even), state, x, NewState(f.topic), f.topic)
		got, sub := record(f, merged, Buffered(1), OnFull(Block))
		f.publish(32)
		f.deliver(sub)
		f.Equal([]int{11, 2, 22, 31, 32}, got.take())
	})
}

func TestKeptEventsTakeNoRoomAndAreNeverLost(t *testing.T) {
	scenario(t, func(f *fixture) {
		x := f.table()
		f.publish(11, 21, 31)
		got, sub := record(f, x, Buffered(1), Key(tens), Coalesce(), OnFull(DropOldest), MaxAge(time.Second))
		f.True(signalled(sub.Ready()))
		f.Equal(3, sub.Stats().Depth)
		f.Equal(tally{queued: 1}, tallyOf(f.publish(12)))
		f.publish(13, 22)
		f.lost(ErrQueueFull, 13)
		f.Equal(4, f.bus.Stats().Depth)
		time.Sleep(time.Minute)
		f.Equal(drained{succeeded: 1, remaining: 3}, drainedOf(f.drain(sub, 1)))
		f.deliver(sub)
		f.Equal([]int{11, 21, 31}, got.take())
		f.counted(sub, Counts{Succeeded: 3, Superseded: 1, Dropped: 1, Expired: 1})
	})
}

func TestAKeptEventHasItsTopicAndSequenceButNoValues(t *testing.T) {
	scenario(t, func(f *fixture) {
		state := NewState(f.topic)
		f.publish(1)
		f.NoError(errOf(f.topic.Publish(context.WithValue(f.ctx, key("from"), "a"), 7)))
		f.deliver(subscribeTo(f, state, func(ctx context.Context, _ int) error {
			f.Nil(ctx.Value(key("from")))
			return errBoom
		}, Async(1), Coalesce()))
		failure := f.onlyFailure()
		f.Equal([]any{"numbers", uint64(2), 7}, []any{failure.Topic, failure.Sequence, failure.Value})
	})
}

func TestWorkersHandleAKeptEventBeforeItsKeysNext(t *testing.T) {
	scenario(t, func(f *fixture) {
		x, c := f.table(), f.crew()
		f.publish(11, 21)
		subscribeTo(f, x, c.handle, Async(4), Workers(4), Key(tens), Coalesce())
		f.publish(12, 31)
		f.Equal([]int{11, 21, 31}, c.begun())
		f.Equal([]int{12}, c.finish(11))
	})
}

func TestKeptEventsLingerAndFillBatches(t *testing.T) {
	scenario(t, func(f *fixture) {
		x := f.table()
		f.publish(11, 21, 31)
		full, _ := recordBatches(f, x, 2, Async(1), OnFull(Block), Linger(time.Second))
		roomy, _ := recordBatches(f, x, 8, Async(8), OnFull(Block), Linger(time.Second))
		f.Equal([][]int{{11, 21}, {31}}, full.after(0))
		f.publish(12)
		f.Equal([][]int{{11, 21, 31, 12}}, roomy.after(time.Second))
	})
}

func TestOnceTakesTheFirstKeptEventThatItSelects(t *testing.T) {
	scenarios(t, queuedModes, func(f *fixture, mode func(int) SubscribeOption) {
		x := f.table()
		f.publish(11, 22, 32)
		kept, keptSub := record(f, x.Where(even), mode(1), OnFull(Block), Once())
		later, laterSub := record(f, x.Equal(4), mode(1), OnFull(Block), Once())
		f.publish(42, 44)
		f.deliver(keptSub)
		f.deliver(laterSub)
		f.Equal([]int{22}, kept.take())
		f.Equal([]int{42}, later.take())
		f.ended(keptSub, nil)
		f.ended(laterSub, nil)
	})
}

func TestKeptEventsAreDiscardedOrAbandonedLikeAnyOther(t *testing.T) {
	scenario(t, func(f *fixture) {
		x := f.table()
		f.publish(11, 21, 31)
		_, left := record(f, x, Buffered(1), OnFull(Block))
		left.Unsubscribe()
		f.counted(left, Counts{Discarded: 3})
		cut := subscribeTo(f, x, f.crew().handle, Async(1), OnFull(Block), Workers(2), Key(func(int) int { return 0 }))
		synctest.Wait()
		f.Error(cut.Shutdown(cancelled()))
		f.counted(cut, Counts{Failed: 1, Dropped: 2})
		f.Zero(f.bus.Stats().Depth)
	})
}

func TestABadKeyOfATableIsOneFailure(t *testing.T) {
	scenarios(t, badKeys, func(f *fixture, keyOf func(int) any) {
		x := NewTable(f.topic, keyOf, nil)
		got, sub := record(f, x, Buffered(4), OnFull(Block))
		record(f, x, Buffered(4), OnFull(Block))
		record(f, f.topic)
		f.publish(12)
		f.Equal(tally{succeeded: 1, failed: 1}, tallyOf(f.publish(13)))
		f.Equal(13, f.onlyFailure().Value)
		f.deliver(sub)
		f.Equal([]int{12}, got.take())
		f.Equal([]int{12}, keptIn(x))
	})
}

func TestAFaultyRemovesLeavesTheTableAsItWas(t *testing.T) {
	scenario(t, func(f *fixture) {
		panics := NewTable(f.topic, tens, func(v int) bool { return 1/(v-12) > 1 })
		exits := NewTable(f.topic, tens, exitAt13[bool])
		f.publish(11)
		f.Equal(tally{failed: 1}, tallyOf(f.publish(12)))
		f.startPublish(f.ctx, 13)
		f.Equal([]int{11}, keptIn(panics))
		f.Equal([]int{12}, keptIn(exits))
	})
}

func TestATablesFunctionsRunOnceForEachPublishOutsideTheMutex(t *testing.T) {
	scenario(t, func(f *fixture) {
		var x *Table[int, int]
		var keys, removals int
		x = NewTable(f.topic, func(v int) int { keys++; return v + x.Len()*0 }, func(int) bool { removals++; return x.Len() < 0 })
		f.publish(1)
		record(f, x, Buffered(4), OnFull(Block))
		record(f, x.Equal(2), Buffered(4), OnFull(Block))
		f.publish(2)
		f.Equal([]int{2, 2}, []int{keys, removals})
	})
}
