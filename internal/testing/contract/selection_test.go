package contract_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	. "github.com/eventbus/eventbus"
)

func TestWhereNarrowsWithoutChangingItsSource(t *testing.T) {
	scenario(t, func(f *fixture) {
		multipleOf := func(n int) func(int) bool { return func(v int) bool { return v%n == 0 } }
		evens := f.topic.Where(even).Where(even).Where(even)
		bySix, byTen := evens.Where(multipleOf(3)), evens.Where(multipleOf(5))
		sixes, _ := record(f, bySix)
		tens, _ := record(f, byTen)
		twos, _ := record(f, evens)
		f.publish(upTo(12)...)
		f.Equal([]int{6, 12}, sixes.take())
		f.Equal([]int{10}, tens.take())
		f.Equal([]int{2, 4, 6, 8, 10, 12}, twos.take())
	})
}

func TestALaterPredicateSeesOnlyWhatEarlierOnesKept(t *testing.T) {
	scenario(t, func(f *fixture) {
		var asked tape[int]
		record(f, f.topic.Where(even).Where(func(v int) bool { asked.add(v); return true }))
		f.publish(1, 2, 3, 4)
		f.Equal([]int{2, 4}, asked.take())
	})
}

func TestARejectedEventTakesNoRoomAndIsNotCounted(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := subscribeTo(f, f.topic.Where(even), ignore, Buffered(1), OnFull(Block))
		f.Equal(tally{}, tallyOf(f.publish(1, 2, 3)))
		f.deliver(sub)
		f.Equal(Counts{Succeeded: 1}, sub.Stats().Counts)
	})
}

func TestPredicatesAndKeysRunOncePerPublishEvenAcrossAWait(t *testing.T) {
	scenario(t, func(f *fixture) {
		blocking := f.fullQueue()
		var calls tape[string]
		index := NewIndex(f.topic, func(int) int { calls.add("key"); return 0 })
		ranges := NewRangeIndex(f.topic, func(v int) (int, int) { calls.add("range"); return 0, v })
		for _, mode := range everyMode {
			record(f, f.topic.Where(func(int) bool { calls.add("where"); return true }), mode...)
			record(f, index.Equal(0), mode...)
			record(f, ranges.AtLeast(0, 0), mode...)
			record(f, ranges.AtMost(0, 9), mode...)
		}

		waiter := f.startPublish(f.ctx, 2)
		f.ElementsMatch([]string{"key", "range", "where", "where", "where"}, calls.take())
		record(f, f.topic)
		f.drain(blocking, 1)
		f.returned(waiter, nil)
		f.Empty(calls.take())
	})
}

func TestAPredicateRunsBeforeTheEventHasASequence(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		var asked tape[Event[int]]
		got, sub := record(f, Match[int](f.bus, "*").Where(func(e Event[int]) bool { asked.add(e); return true }), mode...)
		f.publish(7)
		f.deliver(sub)
		f.Equal([]Event[int]{{Topic: "numbers", Value: 7}}, asked.take())
		f.Equal([]Event[int]{{Topic: "numbers", Sequence: 1, Value: 7}}, got.take())
	})
}

func TestAPanickingPredicateHarmsNoOtherRecipient(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		picky := f.topic.Where(func(int) bool { panic(errBoom) })
		before, _ := record(f, f.topic.Where(even))
		got, sub := record(f, picky, mode...)
		record(f, picky, mode...)
		after, _ := record(f, f.topic.Where(even))

		f.Equal(tally{succeeded: 2, failed: 2}, tallyOf(f.publish(2)))
		f.deliver(sub)
		f.Empty(got.take())
		f.Equal([]int{2}, before.take())
		f.Equal([]int{2}, after.take())
		f.Equal(Counts{Failed: 1}, sub.Stats().Counts)
		f.lost(errBoom, 2, 2)
	})
}

func TestAPanickingPredicateIsNoFailureOfARefusedPublish(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.fullQueue()
		_, sub := record(f, f.topic.Where(func(int) bool { panic(errBoom) }))
		f.Error(errOf(f.topic.Publish(cancelled(), 2)))
		f.Empty(f.failures.take())
		f.Zero(sub.Stats().Counts)
	})
}

func TestGoexitInAPredicateStrandsNothing(t *testing.T) {
	scenario(t, func(f *fixture) {
		record(f, f.topic.Where(func(v int) bool { return exitOnOne(f.ctx, v) == nil }))
		f.startPublish(f.ctx, 1)
		f.Equal(tally{succeeded: 1}, tallyOf(f.publish(2)))
		f.returned(f.startShutdown(), nil)
	})
}

func TestAPredicateMayPublish(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		s := source(f)
		evens, _ := record(f, s.Where(even))
		record(f, s.Where(func(v int) bool { return f.countDown(f.ctx, v) != nil }))
		odds, _ := record(f, s.Where(func(v int) bool { return !even(v) }))
		f.publish(4)
		f.Equal([]int{2, 4}, evens.take())
		f.Equal([]int{1, 3}, odds.take())
	})
}

func TestManyPredicatesEachDecideForThemselves(t *testing.T) {
	scenario(t, func(f *fixture) {
		var order tape[int]
		for _, i := range upTo(300) {
			subscribeTo(f, f.topic.Where(func(v int) bool { return i <= v }), note[int](&order, i))
		}
		for _, v := range []int{300, 1, 65, 8, 129, 64} {
			f.publish(v)
			f.Equal(upTo(v), order.take())
		}
	})
}

type (
	domainEvent interface{ order() int }
	placed      struct{ id int }
	shipped     struct{ id int }
)

func (e placed) order() int       { return e.id }
func (e *shipped) order() int     { return e.id }
func (e *shipped) String() string { return "shipped" }

func TestAConcreteEventOnAnInterfaceTopicReachesOfTypeAndMatch(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		events := topicOf[domainEvent](f, "orders")
		byStruct, a := record(f, OfType[placed](events), mode...)
		byInterface, b := record(f, OfType[fmt.Stringer](events), mode...)
		narrowed, c := record(f, OfType[placed](events.Where(func(e domainEvent) bool { return e.order() > 1 })).
			Where(func(e placed) bool { return e.id < 4 }), mode...)
		matched, d := record(f, Match[domainEvent](f.bus, "orders"), mode...)

		publishTo[domainEvent](f, events, placed{1}, &shipped{2}, placed{3}, placed{4})
		for _, sub := range []*Subscription{a, b, c, d} {
			f.deliver(sub)
		}
		f.Equal([]placed{{1}, {3}, {4}}, byStruct.take())
		f.Equal([]fmt.Stringer{&shipped{2}}, byInterface.take())
		f.Equal([]placed{{3}}, narrowed.take())
		f.Len(matched.take(), 4)
	})
}

func TestOfTypeOverAPatternKeepsTheSequence(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		got, sub := record(f, OfType[any](Match[int](f.bus, ">")), mode...)
		f.publish(7)
		f.deliver(sub)
		f.Equal([]any{Event[int]{Topic: "numbers", Sequence: 1, Value: 7}}, got.take())
	})
}

func TestWildcardsMatchSegments(t *testing.T) {
	names := []string{"a", "a.b", "a.b.c", "ab", "b.b"}
	for pattern, want := range map[string][]string{
		"*":     {"a", "ab"},
		"a.*":   {"a.b"},
		"a.>":   {"a.b", "a.b.c"},
		">":     names,
		"a":     {"a"},
		"*.b":   {"a.b", "b.b"},
		"*.*.>": {"a.b.c"},
		"c.>":   nil,
	} {
		scenario(t, func(f *fixture) {
			events, _ := record(f, Match[int](f.bus, pattern))
			for _, name := range names {
				publishTo(f, topicOf[int](f, name), 0)
			}
			var got []string
			for _, e := range events.take() {
				got = append(got, e.Topic)
			}
			f.Equal(want, got, pattern)
		})
	}
}

// naiveMatch is the definition of a pattern.
func naiveMatch(pattern, name string) bool {
	want, got := strings.Split(pattern, "."), strings.Split(name, ".")
	for i, segment := range want {
		switch {
		case i == len(got):
			return false
		case segment == ">":
			return true
		case segment != "*" && segment != got[i]:
			return false
		}
	}
	return len(want) == len(got)
}

func TestPatternsAgreeWithANaiveMatcher(t *testing.T) {
	dotted := func(least int, segments ...string) *rapid.Generator[[]string] {
		return rapid.SliceOfN(rapid.SampledFrom(segments), least, 3)
	}
	rapid.Check(t, func(t *rapid.T) {
		type listener struct {
			pattern string
			number  int
			sub     *Subscription
		}
		bus := New()
		var listeners []listener
		var heard tape[int]
		made := 0
		t.Repeat(map[string]func(*rapid.T){
			"subscribe": func(t *rapid.T) {
				segments := dotted(0, "a", "b", "ab", "*").Draw(t, "pattern")
				if len(segments) == 0 || rapid.Bool().Draw(t, "open") {
					segments = append(segments, ">")
				}
				made++
				pattern := strings.Join(segments, ".")
				sub, err := Match[int](bus, pattern).Subscribe(note[Event[int]](&heard, made))
				require.NoError(t, err)
				listeners = append(listeners, listener{pattern, made, sub})
			},
			"unsubscribe": func(t *rapid.T) {
				i := pickIndex(t, len(listeners))
				listeners[i].sub.Unsubscribe()
				listeners = slices.Delete(listeners, i, i+1)
			},
			"publish": func(t *rapid.T) {
				name := strings.Join(dotted(1, "a", "b", "ab", "*", ">").Draw(t, "name"), ".")
				topic, err := NewTopic[int](bus, name)
				require.NoError(t, err)
				require.NoError(t, errOf(topic.Publish(context.Background(), 0)))
				var want []int
				for _, l := range listeners {
					if naiveMatch(l.pattern, name) {
						want = append(want, l.number)
					}
				}
				require.Equal(t, want, heard.take())
			},
		})
	})
}

// pickIndex draws an index below n, or skips the action if there is none.
func pickIndex(t *rapid.T, n int) int {
	if n == 0 {
		t.Skip("nothing to pick")
	}
	return rapid.IntRange(0, n-1).Draw(t, "pick")
}

func TestMatchCoversPresentAndFutureTopicsThroughOneQueue(t *testing.T) {
	scenario(t, func(f *fixture) {
		present := topicOf[int](f, "a.present")
		got, sub := record(f, Match[any](f.bus, "a.*"), Buffered(3))
		future := topicOf[string](f, "a.future")
		publishTo(f, future, "one")
		publishTo(f, present, 2)
		publishTo(f, future, "three")
		f.Equal(tally{dropped: 1}, tallyOf(publishTo(f, present, 4)))

		f.deliver(sub)
		f.Equal([]Event[any]{
			{Topic: "a.future", Sequence: 1, Value: "one"},
			{Topic: "a.present", Sequence: 2, Value: 2},
			{Topic: "a.future", Sequence: 3, Value: "three"},
		}, got.take())

		sub.Unsubscribe()
		for _, topic := range []*Topic[int]{present, topicOf[int](f, "a.later")} {
			f.Equal(tally{}, tallyOf(publishTo(f, topic, 5)))
		}
		f.Equal(tally{}, tallyOf(publishTo(f, future, "six")))
	})
}

func TestMatchCoversOnlyTopicsOfItsType(t *testing.T) {
	scenario(t, func(f *fixture) {
		type ints []int
		exact, _ := record(f, Match[placed](f.bus, ">"))
		implementing, _ := record(f, Match[domainEvent](f.bus, ">"))
		assignable, _ := record(f, Match[[]int](f.bus, ">"))
		f.publish(1)
		publishTo(f, topicOf[placed](f, "placed"), placed{2})
		publishTo(f, topicOf[*shipped](f, "shipped"), &shipped{3})
		publishTo(f, topicOf[shipped](f, "no methods"), shipped{4})
		publishTo[any](f, topicOf[any](f, "anything"), placed{5})
		publishTo(f, topicOf[ints](f, "ints"), ints{6})

		f.Equal([]Event[placed]{{Topic: "placed", Sequence: 2, Value: placed{2}}}, exact.take())
		f.Equal([]Event[domainEvent]{
			{Topic: "placed", Sequence: 2, Value: placed{2}},
			{Topic: "shipped", Sequence: 3, Value: &shipped{3}},
		}, implementing.take())
		f.Empty(assignable.take())
		f.Empty(f.failures.take())
	})
}

func TestOnceGetsOneEventAndEndsWhenItIsSettled(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		g := f.gate()
		sub := subscribeTo(f, f.topic.Where(even), g.then(fail), append(options{Once()}, mode...)...)
		f.publish(1)
		f.startPublish(f.ctx, 2)
		f.Equal(tally{}, tallyOf(f.publish(4)))
		f.live(sub)
		f.deliverAside(sub)
		f.live(sub)

		g.open()
		f.ended(sub, nil)
		f.lost(errBoom, 2)
		f.Empty(f.subscriptions())
	})
}

func TestOnceIsNotReenteredByItsOwnPublish(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		subscribeTo(f, source(f), f.countDown, Once())
		f.publish(5)
		f.EqualValues(2, f.bus.Stats().Topics[0].Published)
	})
}

func TestOnceIsOnceAcrossTheTopicsOfAPattern(t *testing.T) {
	scenario(t, func(f *fixture) {
		present := topicOf[int](f, "present")
		got, sub := record(f, Match[int](f.bus, "*"), Once(), Buffered(4))
		f.publish(1)
		publishTo(f, present, 2)
		publishTo(f, topicOf[int](f, "future"), 3)
		f.deliver(sub)
		f.Len(got.take(), 1)
	})
}

func TestOnceIsNotSpentByAFailedPublishOrPredicate(t *testing.T) {
	scenario(t, func(f *fixture) {
		blocking := f.fullQueue()
		got, _ := record(f, f.topic.Where(func(v int) bool { return 1/v >= 0 }), Once())
		f.Error(errOf(f.topic.Publish(cancelled(), 2)))
		blocking.Unsubscribe()
		f.Equal(tally{failed: 1}, tallyOf(f.publish(0)))
		f.publish(3, 4)
		f.Equal([]int{3}, got.take())
	})
}

func TestASpentOnceBlocksNoOne(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(ignore, Once(), Buffered(1), OnFull(Block))
		f.publish(1)
		f.returned(f.startPublish(f.ctx, 2), nil)
	})
}

func TestOnceEndsWhenItsEventExpires(t *testing.T) {
	scenario(t, func(f *fixture) {
		sub := f.subscribeAndPublish(ignore, options{Once(), Buffered(1), MaxAge(time.Second)})
		time.Sleep(time.Minute)
		f.Equal(drained{expired: 1}, drainedOf(f.drain(sub, 1)))
		f.ended(sub, nil)
	})
}

func TestAPredicateThatPanicsAfterUnsubscribeIsNoFailure(t *testing.T) {
	scenario(t, func(f *fixture) {
		var sub *Subscription
		sub = subscribeTo(f, f.topic.Where(func(int) bool {
			sub.Unsubscribe()
			panic(errBoom)
		}), ignore)
		f.Equal(tally{}, tallyOf(f.publish(1)))
	})
}

func TestAOnceThatIsSpentDuringASelectionStillEnds(t *testing.T) {
	scenario(t, func(f *fixture) {
		g := f.gate()
		got, sub := record(f, f.topic.Where(func(v int) bool { return v == 1 || g.hold(f.ctx, v) == nil }), Once())
		slow := f.startPublish(f.ctx, 2)
		f.publish(1)
		g.open()
		f.returned(slow, nil)
		f.Equal([]int{1}, got.take())
		f.ended(sub, nil)
	})
}

func TestOfTypeThatCanSelectNothingIsInvalid(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.invalid(errOf(OfType[string](f.topic).Subscribe(ignore)), "string")
		f.invalid(errOf(OfType[shipped](topicOf[domainEvent](f, "orders")).Subscribe(ignore)), "shipped")
	})
}
