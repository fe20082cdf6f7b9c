package contract_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	. "github.com/eventbus/eventbus"
)

func TestSubscriptionStatsDescribeEachSubscription(t *testing.T) {
	scenario(t, func(f *fixture) {
		direct := f.subscribe(fail)
		buffered := subscribeTo(f, Match[int](f.bus, "*"), ignore, Buffered(5), Named("audit"))
		async := subscribeTo(f, f.topic.Where(even), ignore, Async(7), Named("mail"))
		f.publish(1, 2)
		synctest.Wait()

		f.Contains(direct.Stats().Name, "contract_test.fail")
		f.Equal(ModeSync, direct.Stats().Mode)
		f.Equal("numbers", direct.Stats().Source)
		f.Equal(SubscriptionStats{
			ID: buffered.ID(), Name: "audit", Source: "*", Mode: ModeBuffered, Capacity: 5, Depth: 2,
		}, buffered.Stats())
		f.Equal(ModeAsync, async.Stats().Mode)
		f.Contains(async.Stats().Source, "numbers")
		f.Equal([]SubscriptionStats{direct.Stats(), buffered.Stats(), async.Stats()}, f.subscriptions())
		f.NotZero(direct.ID())
	})
}

func TestTheDefaultNameIsTheHandlersWhateverTheSource(t *testing.T) {
	scenarios(t, everySource, func(f *fixture, source func(*fixture) Source[int]) {
		f.Contains(subscribeTo(f, source(f), explode).Stats().Name, "contract_test.explode")
	})
}

func TestBusStatsAddUpTopicsAndSubscriptions(t *testing.T) {
	scenario(t, func(f *fixture) {
		words := topicOf[string](f, "words")
		f.subscribe(fail)
		subscribeTo(f, NewIndex(f.topic, itself).Equal(1), ignore, Buffered(4))
		all := subscribeTo(f, Match[any](f.bus, ">"), ignore, Buffered(2))
		f.publish(1, 2)
		publishTo(f, words, "three")

		f.Equal(Stats{
			Topics: []TopicStats{
				{Name: "numbers", Type: "int", Subscriptions: 3, Published: 2},
				{Name: "words", Type: "string", Subscriptions: 1, Published: 1},
			},
			Subscriptions: 3, Depth: 3, Counts: Counts{Failed: 2, Dropped: 1},
		}, f.bus.Stats())

		all.Unsubscribe()
		stats := f.bus.Stats()
		f.Equal(Counts{Failed: 2, Dropped: 1, Discarded: 2}, stats.Counts)
		f.Equal([]int{2, 1, 2, 0}, []int{stats.Subscriptions, stats.Depth, stats.Topics[0].Subscriptions, stats.Topics[1].Subscriptions})
	})
}

func TestStatsCoverABusOfAnySize(t *testing.T) {
	const n = 2500
	f := newFixture(t)
	for i := range n {
		topic := topicOf[int](f, strconv.Itoa(i))
		subscribeTo(f, topic, ignore, Buffered(1))
		publishTo(f, topic, 1, 2)
	}
	stats := f.bus.Stats()
	f.Len(stats.Topics, n+1)
	f.Equal(n, stats.Subscriptions)
	f.Equal(n, stats.Depth)
	f.Equal(Counts{Dropped: n}, stats.Counts)
}

func TestSubscriptionsYieldsEachSurvivorOnceWhileTheBusChanges(t *testing.T) {
	f := newFixture(t)
	var leaving []*Subscription
	seen := map[SubscriptionID]int{}
	var survivors []SubscriptionID
	for i := range 3000 {
		if sub := f.subscribe(ignore); i%5 == 0 {
			survivors = append(survivors, sub.ID())
		} else {
			leaving = append(leaving, sub)
		}
	}
	for stats := range f.bus.Subscriptions() {
		seen[stats.ID]++
		for range min(3, len(leaving)) {
			leaving[0].Unsubscribe()
			leaving = leaving[1:]
		}
	}
	for _, id := range survivors {
		require.Equal(t, 1, seen[id])
	}
}

func TestALoopOverSubscriptionsMayStopEarly(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.subscribe(ignore)
		f.subscribe(ignore)
		for range f.bus.Subscriptions() {
			break
		}
		f.Equal(2, f.publish(1).Succeeded)
	})
}

// tracer returns hooks that record their calls and add their name to the context's "trace".
func tracer(name string, calls *tape[string]) Option {
	extend := func(ctx context.Context, step string) context.Context {
		calls.add(step)
		trace, _ := ctx.Value(key("trace")).(string)
		return context.WithValue(ctx, key("trace"), trace+"/"+step)
	}
	return WithHooks(Hooks{
		Publish: func(ctx context.Context, _ string) (context.Context, func(Report, error)) {
			return extend(ctx, "publish "+name), func(Report, error) { calls.add("published " + name) }
		},
		Handle: func(ctx context.Context, _ Delivery) (context.Context, func(error)) {
			return extend(ctx, "handle "+name), func(error) { calls.add("handled " + name) }
		},
	})
}

func TestHooksNestInTheOrderGiven(t *testing.T) {
	scenario(t, func(f *fixture) {
		var calls tape[string]
		f.rebuild(tracer("a", &calls), WithHooks(Hooks{}), tracer("b", &calls))
		f.subscribeAndPublish(note[int](&calls, "handler"), nil)
		f.Equal([]string{
			"publish a", "publish b", "handle a", "handle b", "handler", "handled b", "handled a", "published b", "published a",
		}, calls.take())
	})
}

func TestAHooksContextReachesTheHandler(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		f.rebuild(tracer("a", new(tape[string])))
		var traces tape[any]
		h := func(ctx context.Context, _ int) error { return traces.handle(ctx, ctx.Value(key("trace"))) }
		f.subscribe(h)
		f.deliver(f.subscribeAndPublish(h, mode))
		f.Equal([]any{"/publish a/handle a", "/publish a/handle a"}, traces.take())
	})
}

func TestThePublishHookSeesTheOutcome(t *testing.T) {
	scenario(t, func(f *fixture) {
		var last Report
		var lastErr error
		f.rebuild(f.recordFailures(), WithHooks(Hooks{
			Publish: func(ctx context.Context, topic string) (context.Context, func(Report, error)) {
				f.Equal("numbers", topic)
				return ctx, func(r Report, err error) { last, lastErr = r, err }
			},
		}))
		f.subscribe(fail)
		report := f.publish(1)
		f.Equal(report, last)
		f.NoError(lastErr)

		f.NoError(f.bus.Close())
		f.Error(errOf(f.topic.Publish(f.ctx, 2)))
		f.ErrorIs(lastErr, ErrClosed)
	})
}

func TestTheHandleHookSeesEveryOutcome(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		var deliveries tape[Delivery]
		var outcomes tape[error]
		f.rebuild(f.recordFailures(), WithHooks(Hooks{
			Handle: func(ctx context.Context, d Delivery) (context.Context, func(error)) {
				deliveries.add(d)
				return ctx, outcomes.add
			},
		}))
		script := []Handler[int]{fail, exitOnOne, explode, ignore[int]}
		sub := f.subscribe(func(ctx context.Context, v int) error { return script[v](ctx, v) }, mode...)
		for v := range script {
			f.startPublish(f.ctx, v)
			f.deliverAside(sub)
			stats := sub.Stats()
			f.Equal([]Delivery{
				{Topic: "numbers", Sequence: uint64(v + 1), Subscription: sub.ID(), Name: stats.Name, Mode: stats.Mode},
			}, deliveries.take())
		}

		got := outcomes.take()
		require.Len(f.t, got, 4)
		f.ErrorIs(got[0], errBoom)
		f.Error(got[1])
		f.ErrorAs(got[2], new(*PanicError))
		f.NoError(got[3])
	})
}

func TestHooksDoNotHideDepth(t *testing.T) {
	scenario(t, func(f *fixture) {
		f.rebuild(tracer("a", new(tape[string])))
		f.Equal(maxDepth, f.gauge().room(f.ctx))
	})
}

func TestAHookMayReturnNothing(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		f.rebuild(f.recordFailures(), WithHooks(Hooks{
			Publish: func(context.Context, string) (context.Context, func(Report, error)) { return nil, nil },
			Handle:  func(context.Context, Delivery) (context.Context, func(error)) { return nil, nil },
		}))
		f.deliver(f.subscribeAndPublish(func(ctx context.Context, _ int) error { return errors.Join(ctx.Err(), errBoom) }, mode))
		f.lost(errBoom, 1)
	})
}

func TestAPanicInAHookIsLoggedAndChangesNothing(t *testing.T) {
	scenarios(t, everyMode, func(f *fixture, mode options) {
		lines := f.logged(WithHooks(Hooks{
			Publish: func(context.Context, string) (context.Context, func(Report, error)) { panic("hook") },
			Handle:  func(context.Context, Delivery) (context.Context, func(error)) { panic("hook") },
		}), WithHooks(Hooks{
			Publish: func(context.Context, string) (context.Context, func(Report, error)) {
				return nil, func(Report, error) { panic("hook") }
			},
			Handle: func(context.Context, Delivery) (context.Context, func(error)) {
				return nil, func(error) { panic("hook") }
			},
		}))
		got, sub := record(f, f.topic, mode...)
		f.publish(1)
		f.deliver(sub)
		f.Equal([]int{1}, got.take())
		f.Zero(sub.Stats().Failed)
		f.Len(lines.take(), 4)
	})
}

func TestStatsAreExactWhileManyQueuesAreBeingDrained(t *testing.T) {
	scenario(t, func(f *fixture) {
		const n = 300
		g := f.gate()
		var subs []*Subscription
		for range n {
			subs = append(subs, subscribeTo(f, f.topic, func(ctx context.Context, v int) error {
				if v < 3 {
					return nil
				}
				return g.hold(ctx, v)
			}, Buffered(8)))
		}
		f.publish(1, 2, 3, 4)
		for _, sub := range subs {
			f.startDrain(sub)
		}
		stats := f.bus.Stats()
		f.Equal(n, stats.Depth)
		f.Equal(Counts{Succeeded: 2 * n}, stats.Counts)
	})
}
