package eventbus_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/eventbus/eventbus"
)

func idOf(p payload) int64 { return p.ID }

// publishKeys publishes n events whose IDs go round so many keys.
func publishKeys(t *testing.T, topic *eventbus.Topic[payload], n, keys int) {
	for i := range n {
		if _, err := topic.Publish(context.Background(), payload{ID: int64(i % keys)}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestABatchHandlerAllocatesNothingForAnEvent(t *testing.T) {
	const events = 2000
	bus, topic := newTopic(t)
	sub, err := eventbus.SubscribeBatch(topic, 10, ignore[[]payload], eventbus.Buffered(events))
	require.NoError(t, err)

	var report eventbus.DrainReport
	allocs := testing.AllocsPerRun(10, func() {
		publishKeys(t, topic, events, events)
		report, err = bus.Drain(context.Background(), sub.ID(), events)
	})
	require.NoError(t, err)
	require.Equal(t, events, report.Succeeded)
	require.Less(t, allocs, 20.0, "a Drain may allocate, but not for each of its 200 batches")
}

func TestADrainWithTheBackgroundContextSeldomAllocates(t *testing.T) {
	const drains = 1000
	bus, topic := newTopic(t)
	sub, err := topic.Subscribe(ignore[payload], eventbus.Buffered(1))
	require.NoError(t, err)

	allocs := testing.AllocsPerRun(1, func() {
		for range drains {
			publishKeys(t, topic, 1, 1)
			_, err = bus.Drain(context.Background(), sub.ID(), 1)
		}
	})
	require.NoError(t, err)
	require.EqualValues(t, 2*drains, sub.Stats().Succeeded, "with the run that warms up")
	require.Less(t, allocs, drains/20.0)
}

func TestCoalescingSubscribersThatNeverReadHoldOnlyTheirKeys(t *testing.T) {
	const subscribers, keys, rounds = 1000, 10, 10
	bus, topic := newTopic(t)
	subscribe(t, subscribers, topic, ignore[payload],
		eventbus.Buffered(keys), eventbus.OnFull(eventbus.Block), eventbus.Key(idOf), eventbus.Coalesce())
	publishKeys(t, topic, keys, keys)
	before := heapInUse()

	cannotWait, cancel := context.WithCancel(context.Background())
	cancel()
	for i := range rounds * keys {
		_, err := topic.Publish(cannotWait, payload{ID: int64(i % keys)})
		require.NoError(t, err)
	}
	require.Less(t, heapInUse()-before, int64(subscribers*keys*rounds), "a byte for each event")
	require.Equal(t, subscribers*keys, bus.Stats().Depth)
	require.Equal(t, eventbus.Counts{Superseded: subscribers * keys * rounds}, bus.Stats().Counts)
}

func checkTableMemory(t *testing.T, keys, updates int) {
	_, topic := newTopic(t)
	table := eventbus.NewTable(topic, idOf, nil)
	empty := heapInUse()
	publishKeys(t, topic, keys, keys)
	full := heapInUse()
	publishKeys(t, topic, updates, keys)
	growth := heapInUse() - full

	overhead := (full-empty)/int64(keys) - int64(unsafe.Sizeof(payload{})+unsafe.Sizeof(int64(0)))
	t.Logf("%d B for each key beyond key and value; %d B more in all after %d updates", overhead, growth, updates)
	require.LessOrEqual(t, overhead, int64(150))
	require.Less(t, growth, (full-empty)/20)
	require.Equal(t, keys, table.Len())
}

func TestATablesMemoryFollowsItsKeys(t *testing.T) { checkTableMemory(t, 20_000, 60_000) }

func TestSoakATablesMemoryFollowsItsKeys(t *testing.T) {
	if os.Getenv("EVENTBUS_SOAK") == "" {
		t.Skip("set EVENTBUS_SOAK to run it")
	}
	checkTableMemory(t, 1_000_000, 50_000_000)
}

type parcel struct{ label *[64]byte }

func labelOf(p parcel) *[64]byte { return p.label }

// subscribeEveryKind makes a subscription of each kind, and counts the goroutines of the channels and their readers.
func subscribeEveryKind(t *testing.T, topic *eventbus.Topic[parcel]) (goroutines int) {
	async, key, coalesce, linger := eventbus.Async(8), eventbus.Key(labelOf), eventbus.Coalesce(), eventbus.Linger(time.Hour)
	table := eventbus.NewTable(topic, labelOf, func(p parcel) bool { return p.label[0] == 1 })
	fail := func(context.Context, parcel) error { return errors.New("boom") }
	for _, s := range []eventbus.Source[parcel]{topic, eventbus.Merge[parcel](topic, table)} {
		block := eventbus.OnFull(eventbus.Block)
		subscribe(t, 1, s, ignore[parcel], async, block, eventbus.Workers(4), key)
		subscribe(t, 1, s, ignore[parcel], async, key, coalesce, linger)
		subscribe(t, 1, s, ignore[parcel], eventbus.Async(1), coalesce)
		subscribe(t, 1, s, fail, async, block, eventbus.Retry(2, time.Second), eventbus.HandlerTimeout(time.Hour))
		_, err := eventbus.SubscribeBatch(s, 4, ignore[[]parcel], async, block, linger)
		require.NoError(t, err)
		c, _, err := eventbus.Chan(t.Context(), s, 8, block)
		require.NoError(t, err)
		go func() {
			for range c {
				continue
			}
		}()
		goroutines += 2
	}
	subscribe(t, 1, topic, ignore[parcel], async, eventbus.Workers(4))
	return goroutines
}

func TestAnIdleSubscriberHasNoGoroutineAndKeepsNoEventKeyOrContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bus, _ := newTopic(t)
		topic := eventbus.MustTopic[parcel](bus, "parcels")
		goroutines := runtime.NumGoroutine()
		goroutines += subscribeEveryKind(t, topic)

		var settled []weak.Pointer[[64]byte]
		for range 3 {
			label, value := new([64]byte), new([64]byte)
			settled = append(settled, weak.Make(label), weak.Make(value))
			for removes := range byte(2) { // the table keeps it, and then forgets it
				label[0] = removes
				_, err := topic.Publish(context.WithValue(context.Background(), requestKey{}, value), parcel{label})
				require.NoError(t, err)
			}
		}
		require.NoError(t, bus.Flush(t.Context()))
		time.Sleep(2 * time.Hour) // until then, the runtime may hold the stopped timer of a HandlerTimeout
		synctest.Wait()
		heapInUse()
		for i, p := range settled {
			require.Nil(t, p.Value(), "pointer %d", i)
		}
		// A goroutine that has exited is counted for a moment longer.
		for i := 0; i < 1_000_000 && runtime.NumGoroutine() > goroutines; i++ {
			runtime.Gosched()
		}
		require.LessOrEqual(t, runtime.NumGoroutine(), goroutines)
	})
}

// A timer that was left running would keep its subscription, and so the bus, alive.
func TestAnIdleSubscriberHasNoTimer(t *testing.T) {
	bus := eventbus.New()
	topic := eventbus.MustTopic[payload](bus, "t")
	subscribe(t, 1, topic, ignore[payload], eventbus.Async(8), eventbus.Linger(time.Hour), eventbus.Retry(2, time.Hour))
	publishKeys(t, topic, 2, 2)
	require.NoError(t, bus.Flush(t.Context()))

	forgotten := weak.Make(bus)
	require.Eventually(t, func() bool {
		runtime.GC()
		return forgotten.Value() == nil
	}, time.Minute, time.Millisecond)
}
