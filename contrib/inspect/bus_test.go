package inspect_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
	"github.com/eventbus/eventbus/contrib/inspect"
)

func TestTheSubscriberInTroubleIsOnTopUntilItRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New()
		topic := must(eventbus.NewTopic[int](bus, "orders"))
		must(topic.Subscribe(accept, eventbus.Named("fine")))
		must(topic.Subscribe(refuse, eventbus.Named("broken")))
		slow := must(topic.Subscribe(accept, eventbus.Named("slow"), eventbus.Buffered(10)))
		tiny := must(topic.Subscribe(accept, eventbus.Named("tiny"), eventbus.Buffered(1)))
		v := newViewer(t, inspect.Config{Bus: bus})
		require.Zero(t, v.view("bus", "").Troubled)

		for i := range 8 {
			must(topic.Publish(t.Context(), i))
		}
		for _, wait := range []time.Duration{time.Second, 10 * time.Second} {
			time.Sleep(wait)
			got := v.view("bus", "")
			require.Equal(t, []string{"tiny: dropping", "slow: backed up", "broken: failing", "fine: healthy"}, got.states())
			require.Equal(t, 3, got.Troubled)
		}

		must(bus.Drain(t.Context(), slow.ID(), 10))
		must(bus.Drain(t.Context(), tiny.ID(), 10))
		time.Sleep(10 * time.Second)
		require.Equal(t, []string{"broken: healthy", "tiny: healthy", "fine: healthy", "slow: healthy"}, v.view("bus", "").states())
	})
}

func TestWaitingPublishersAreTroubleAndSupersededEventsAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New()
		topic := must(eventbus.NewTopic[int](bus, "prices"))
		must(topic.Subscribe(accept, eventbus.Named("screen"), eventbus.Buffered(1), eventbus.Coalesce()))
		ledger := must(topic.Subscribe(accept, eventbus.Named("ledger"), eventbus.Buffered(4), eventbus.OnFull(eventbus.Block)))
		for i := range 6 {
			go func() { must(topic.Publish(t.Context(), i)) }()
		}
		synctest.Wait()
		v := newViewer(t, inspect.Config{Bus: bus})

		got := v.view("bus", "")
		require.Equal(t, []string{"ledger: backed up", "screen: healthy"}, got.states())
		require.Equal(t, 2, got.Subscriptions.Rows[0].Waiting)
		require.Equal(t, 3, got.Subscriptions.Rows[1].Superseded)

		ledger.Unsubscribe()
		time.Sleep(11 * time.Second)
		require.Equal(t, []string{"screen: lagging"}, v.view("bus", "").states(), "nobody has drained it")
	})
}

func TestOldFailuresAreNotTakenForNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New()
		topic := must(eventbus.NewTopic[int](bus, "orders"))
		must(topic.Subscribe(refuse))
		v := newViewer(t, inspect.Config{Bus: bus})
		for range 2 { // before the first visit, and between two
			must(topic.Publish(t.Context(), 1))
			time.Sleep(time.Minute)
			require.Zero(t, v.view("bus", "").Troubled)
		}
	})
}

func TestThePageOpensWithFiveMinutesOfHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New()
		topic := must(eventbus.NewTopic[int](bus, "orders"))
		must(topic.Subscribe(refuse))
		must(topic.Subscribe(accept, eventbus.Buffered(2)))
		v := newViewer(t, inspect.Config{Bus: bus})
		time.Sleep(10*time.Minute + time.Second/2)
		for i := range 5 {
			must(topic.Publish(t.Context(), i))
		}
		time.Sleep(time.Minute)

		history := v.view("bus", "").History
		require.Len(t, history, 300)
		require.Equal(t, []point{{}, {Published: 5, Depth: 2, Dropped: 3, Failed: 5}}, history[239:241])
	})
}

// crowd makes n queues with different names.
func crowd(bus *eventbus.Bus, n int) *eventbus.Topic[int] {
	topic := must(eventbus.NewTopic[int](bus, "prices"))
	for i := range n {
		must(topic.Subscribe(accept, eventbus.Buffered(1), eventbus.OnFull(eventbus.DropOldest), eventbus.Named(fmt.Sprint("user-", i))))
	}
	return topic
}

func TestSoakOneSubscriberIsFoundAmongAMillion(t *testing.T) {
	n := 20_000
	if os.Getenv("EVENTBUS_SOAK") != "" {
		n = 1_000_000
	}
	bus := eventbus.New()
	crowd(bus, n)
	orders := must(eventbus.NewTopic[int](bus, "orders"))
	stuck := must(orders.Subscribe(accept, eventbus.Buffered(1), eventbus.Named("Stuck")))
	must(orders.Publish(t.Context(), 1))
	v := newViewer(t, inspect.Config{Bus: bus})

	require.Less(t, v.get("bus", "").Body.Len(), 50_000)
	got := v.view("bus", "")
	require.Equal(t, n+1, got.Subscriptions.Total)
	require.Len(t, got.Subscriptions.Rows, 50)
	require.Equal(t, []string{"Stuck: backed up", "user-0: healthy", "user-1: healthy"}, got.states()[:3])

	for search, want := range map[string][]string{
		fmt.Sprint(" USER-", n-1):   {fmt.Sprint("user-", n-1, ": healthy")},
		"orders":                    {"Stuck: backed up"},
		fmt.Sprint("#", stuck.ID()): {"Stuck: backed up"},
		"nobody":                    nil,
	} {
		require.Equal(t, want, v.view("bus", search).states(), search)
	}
}

func TestTheBusiestTopicsAreKept(t *testing.T) {
	bus := eventbus.New()
	for i := range 211 {
		events := i * 100 % 211 // each number once, out of order
		topic := must(eventbus.NewTopic[int](bus, fmt.Sprint(events)))
		for range events {
			must(topic.Publish(t.Context(), 1))
		}
	}
	topics := newViewer(t, inspect.Config{Bus: bus}).view("bus", "").Topics
	require.Equal(t, 211, topics.Total)
	require.Len(t, topics.Rows, 50)
	for i, topic := range topics.Rows {
		require.Equal(t, fmt.Sprint(210-i), topic.Name)
	}
}

func TestLongAndBrokenNamesAreShown(t *testing.T) {
	bus := eventbus.New()
	topic := must(eventbus.NewTopic[int](bus, "a\xff"))
	must(topic.Subscribe(accept, eventbus.Named(strings.Repeat("€", 1<<20))))
	got := newViewer(t, inspect.Config{Bus: bus}).view("bus", "")
	require.Equal(t, "a\uFFFD", got.Topics.Rows[0].Name)
	require.Equal(t, strings.Repeat("€", 85)+"…", got.Subscriptions.Rows[0].Name)
}

func TestAQueueLagsOnlyIfItsEventsWaitLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New()
		topic := must(eventbus.NewTopic[int](bus, "orders"))
		steady := must(topic.Subscribe(accept, eventbus.Named("steady"), eventbus.Buffered(1000)))
		stuck := must(topic.Subscribe(accept, eventbus.Named("stuck"), eventbus.Buffered(1000)))
		v := newViewer(t, inspect.Config{Bus: bus})
		for i := range 14 {
			must(topic.Publish(t.Context(), i))
			if i > 2 {
				must(bus.Drain(t.Context(), steady.ID(), 1))
			}
			require.Equal(t, i >= 10, v.view("bus", "").Troubled == 1, "after %d s", i)
			time.Sleep(time.Second)
		}
		require.Equal(t, []string{"stuck: lagging", "steady: healthy"}, v.view("bus", "").states())

		must(bus.Drain(t.Context(), stuck.ID(), 1000))
		time.Sleep(time.Second)
		require.Zero(t, v.view("bus", "").Troubled)
	})
}

func TestAFullCoalescingQueueAndKeptEventsAreNoTrouble(t *testing.T) {
	bus, self := eventbus.New(), func(n int) int { return n }
	topic := must(eventbus.NewTopic[int](bus, "prices"))
	prices := eventbus.NewTable(topic, self, nil)
	must(topic.Subscribe(accept, eventbus.Named("screen"), eventbus.Buffered(10), eventbus.Key(self), eventbus.Coalesce()))
	for i := range 11 {
		must(topic.Publish(t.Context(), i%10))
	}
	must(prices.Subscribe(accept, eventbus.Named("late"), eventbus.Buffered(4), eventbus.OnFull(eventbus.DropOldest)))
	require.Equal(t, []string{"screen: healthy", "late: healthy"}, newViewer(t, inspect.Config{Bus: bus}).view("bus", "").states())
}

func TestASearchIgnoresCaseAndAccents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New()
		names := map[string]string{
			"munchen": "München", "ZÜRICH": "zurich", "caf\u00e9": "Cafe\u0301", "strasse": "Straße", "lodz": "Łódź",
			"tromso": "TROMSØ", "istanbul": "İstanbul", "οδος": "ΟΔΌΣ", "wide": "ｗｉｄｅ", "東京": "東京都",
		}
		for _, name := range names {
			must(eventbus.NewTopic[int](bus, name))
		}
		v := newViewer(t, inspect.Config{Bus: bus})
		for search, name := range names {
			require.Equal(t, []row{{Name: name}}, v.view("bus", search).Topics.Rows, search)
		}
	})
}

func TestAQueueThatFillsByDesignOrInBurstsIsNotBackedUp(t *testing.T) {
	slowly := func(context.Context, int) error {
		time.Sleep(100 * time.Millisecond)
		return nil
	}
	for name, c := range map[string]struct {
		burst int
		opts  []eventbus.SubscribeOption
	}{
		"busy":       {10, []eventbus.SubscribeOption{eventbus.Async(10)}},
		"blocking":   {8, []eventbus.SubscribeOption{eventbus.Async(2), eventbus.OnFull(eventbus.Block)}},
		"lingering":  {9, []eventbus.SubscribeOption{eventbus.Async(10), eventbus.Linger(8 * time.Second)}},
		"coalescing": {1, []eventbus.SubscribeOption{eventbus.Async(1), eventbus.Coalesce(), eventbus.Linger(5 * time.Second)}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				bus := eventbus.New()
				topic := must(eventbus.NewTopic[int](bus, "orders"))
				must(topic.Subscribe(slowly, c.opts...))
				defer time.Sleep(time.Minute) // lets a burst end, if the test fails during one
				v := newViewer(t, inspect.Config{Bus: bus})
				require.Zero(t, v.view("bus", "").Troubled)
				for range 3 {
					go func() {
						for i := range c.burst {
							must(topic.Publish(t.Context(), i))
						}
					}()
					time.Sleep(150 * time.Millisecond)
					for second := range 12 {
						require.Zero(t, v.view("bus", "").Troubled, "%d s after a burst", second)
						time.Sleep(time.Second)
					}
				}
			})
		})
	}
}

func TestAQueueThatStaysShortOfRoomIsBackedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus := eventbus.New()
		topic := must(eventbus.NewTopic[int](bus, "orders"))
		hangsAtSecond := func(_ context.Context, n int) error {
			if n > 0 {
				<-t.Context().Done()
			}
			return nil
		}
		must(topic.Subscribe(hangsAtSecond, eventbus.Named("blocking"), eventbus.Async(8), eventbus.OnFull(eventbus.Block)))
		must(topic.Subscribe(hangsAtSecond, eventbus.Named("async"), eventbus.Async(10)))
		drained := must(topic.Subscribe(accept, eventbus.Named("drained once"), eventbus.Buffered(10)))
		v, began := newViewer(t, inspect.Config{Bus: bus}), map[string]int{}
		require.Zero(t, v.view("bus", "").Troubled)
		time.Sleep(time.Second)
		for i := range 10 {
			must(topic.Publish(t.Context(), i))
		}
		must(bus.Drain(t.Context(), drained.ID(), 1))
		go func() { _, _ = topic.Publish(t.Context(), 10) }()
		synctest.Wait()

		require.Equal(t, 3, newViewer(t, inspect.Config{Bus: bus}).view("bus", "").Troubled, "a page that is opened now cannot wait to see")
		for second := range 11 {
			for _, row := range v.view("bus", "").Subscriptions.Rows {
				if _, seen := began[row.Name]; !seen && row.Trouble == "backed up" {
					began[row.Name] = second
				}
			}
			time.Sleep(time.Second)
		}
		require.Equal(t, map[string]int{"blocking": 2, "drained once": 2, "async": 10}, began)
	})
}
